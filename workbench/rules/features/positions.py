"""Integer inputs that count or point along another input's axis: lengths, offsets, labels and ids.

Random values there are no valid call. At other shapes these inputs keep their own values, scaled along with that axis.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from workbench.case import Case, Shape
from workbench.case.dtypes import kind_of

_POSITION_TYPES = ("int32", "int64", "uint32")


def _axes_of_the_data(case: Case, name: str, shapes: Mapping[str, Shape]) -> list[tuple[int, int]]:
    """The length of each axis of the other inputs, in the case and in `shapes`."""
    data = [key for key, other in case.tensors.items() if kind_of(other.dtype) == "float" or other.dtype.itemsize < 4]
    if case.tensors[name].dtype.name not in _POSITION_TYPES or not case.tensors[name].size:
        return []
    return [pair for key in data for pair in zip(case.tensors[key].shape[::-1], shapes[key][::-1])]


def holds_positions(case: Case, name: str) -> bool:
    axes = _axes_of_the_data(case, name, {key: tensor.shape for key, tensor in case.tensors.items()})
    return bool(axes) and 0 < case.tensors[name].array.max() <= max(axes)[0]


def positions_for(case: Case, name: str, shapes: Mapping[str, Shape], drawn: np.ndarray) -> np.ndarray | None:
    """`drawn` holds the input's own values, in its new shape. None if these shapes allow no such values."""
    own = case.tensors[name].array.astype(np.int64)
    axes = _axes_of_the_data(case, name, shapes)
    if all(old == new for old, new in axes) and drawn.shape == own.shape and _segments(own, axes) is None:
        return drawn
    if (segments := _segments(own, axes)) is not None:
        return _other_segments(own, *segments, drawn.size)
    top = int(own.max())
    limits = sorted((old, new) for old, new in axes if old >= top and old not in own.shape)
    values = drawn.astype(np.int64)
    if limits and 2 * top > limits[0][0]:
        old, new = limits[0]
        values = np.where(values > 0, -(-values * new // old), values)
    for old, new in limits:
        values = np.minimum(values, new - (top < old))
    return values


def _segments(own: np.ndarray, axes: list[tuple[int, int]]) -> tuple[np.ndarray, int] | None:
    """If the values cut a whole axis into segments: their edges from 0, and the axis's new length."""
    if own.ndim != 1 or own.min() < 0:
        return None
    lengths = dict(axes[::-1])
    rising = (np.diff(own) >= 0).all()
    if rising and own[-1] in lengths:
        return (own if own[0] == 0 else np.append(0, own)), lengths[own[-1]]
    if own.sum() in lengths:
        return np.append(0, own.cumsum()), lengths[own.sum()]
    return None


def _other_segments(own: np.ndarray, edges: np.ndarray, total: int, size: int) -> np.ndarray | None:
    count = size + len(edges) - len(own)
    stretched = np.interp(np.linspace(0, 1, count), np.linspace(0, 1, len(edges)), edges)
    new = np.rint(stretched * total / edges[-1]).astype(np.int64)
    if count < 2 or np.diff(edges).all() and not np.diff(new).all():  # the example has no empty segment
        return None
    return new[count - size :] if own[-1] == edges[-1] and (np.diff(own) >= 0).all() else np.diff(new)
