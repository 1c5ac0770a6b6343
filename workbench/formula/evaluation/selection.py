"""Parts of a tensor: a block of it, scattered elements of it, or a row through each of those elements.

A selection has one entry per axis: a `range`, or `Points` that are zipped with the other axes' points.
Values on a selection have a leading axis that counts the points (length 1 if there are none), then one axis per
entry (length 1 for points). So the same code evaluates a block and a witness with its slice of the inputs.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.case import Shape

MOST_VALUES = 1 << 21  # that one step of a formula works on at once


@dataclass(frozen=True, eq=False)
class Points:
    indexes: np.ndarray


Selection = tuple[range | Points, ...]


def whole(shape: Shape) -> Selection:
    return tuple(range(n) for n in shape)


def scattered(shape: Shape, positions: np.ndarray) -> Selection:
    """The elements at these row-major positions."""
    return tuple(Points(indexes) for indexes in np.unravel_index(positions, shape)) if shape else ()


def lengths(selection: Selection) -> Shape:
    """The shape of the values on a selection."""
    points = max((len(part.indexes) for part in selection if isinstance(part, Points)), default=1)
    return (points, *(len(part) if isinstance(part, range) else 1 for part in selection))


def broadcasts_to(shape: Shape, target: Shape) -> bool:
    return len(shape) <= len(target) and all(n in (1, m) for n, m in zip(shape[::-1], target[::-1]))


def narrow(selection: Selection, shape: Shape) -> Selection:
    """The part of an operand of this shape that is broadcast to the selection."""
    return tuple([range(1) if n == 1 else part for n, part in zip(shape, selection[len(selection) - len(shape) :])])


def with_rank(values: np.ndarray, rank: int) -> np.ndarray:
    """Align an operand's values for broadcasting against a selection of this rank."""
    missing = rank + 1 - values.ndim
    return values.reshape(values.shape[:1] + (1,) * missing + values.shape[1:]) if missing else values


def pick(array: np.ndarray, selection: Selection) -> np.ndarray:
    spans: list[Any] = [slice(part.start, part.stop) for part in selection if isinstance(part, range)]
    if len(spans) == len(selection):
        return array[(None, *spans)]
    points_first = sorted(range(len(selection)), key=lambda axis: isinstance(selection[axis], range))
    points = [part.indexes for part in selection if isinstance(part, Points)]
    return array.transpose(points_first)[(*points, *spans)].reshape(lengths(selection))


def coordinates(selection: Selection) -> list[np.ndarray]:
    """The index along each axis, as arrays that broadcast to the selection."""
    grids = []
    for axis, part in enumerate(selection):
        shape = [1] * (len(selection) + 1)
        indexes = part.indexes if isinstance(part, Points) else np.arange(part.start, part.stop)
        shape[0 if isinstance(part, Points) else axis + 1] = len(indexes)
        grids.append(indexes.reshape(shape))
    return grids


def addresses(selection: Selection, strides: Shape, offset: int = 0) -> np.ndarray:
    start = np.full((1,) * (len(selection) + 1), offset)
    return sum((grid * step for grid, step in zip(coordinates(selection), strides)), start)


def blocks(shape: Shape, size: int) -> Iterator[tuple[int, Selection]]:
    """Consecutive blocks of at most `size` elements, each with the row-major position of its first element."""
    if math.prod(shape) <= size:
        yield 0, whole(shape)
        return
    axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= size)
    inner, start = math.prod(shape[axis + 1 :]), 0
    step = size // inner
    for outer in itertools.product(*(range(n) for n in shape[:axis])):
        for first in range(0, shape[axis], step):
            span = range(first, min(first + step, shape[axis]))
            yield start, (*(range(i, i + 1) for i in outer), span, *whole(shape[axis + 1 :]))
            start += len(span) * inner
