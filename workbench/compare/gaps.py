"""The part of an output's storage that lies outside its view, which a kernel must leave alone."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from workbench.case import Layout, Output
from workbench.case.dtypes import bits_of
from workbench.compare.geometry import BLOCK
from workbench.errors import MAX_RANK
from workbench.formula.evaluation.selection import addresses, blocks, pick


@dataclass(frozen=True)
class Gaps:
    """Gaps lie between the view's elements, and guards before and after them."""

    total: int
    changed: int | None  # None if the storage before the run is unknown
    first: int | None = None  # the lowest place in the storage that changed


def gaps_of(output: Output) -> Gaps:
    total = changed = 0
    firsts = []
    for layout, inside in _outside(output):
        total += layout.size if inside is None else int(np.count_nonzero(~inside))
        if output.before is None or output.storage is None or not layout.size:
            continue
        after, before = layout.over(bits_of(output.storage)), layout.over(bits_of(output.before))
        for _, block in blocks(layout.shape, BLOCK):
            differs = pick(after, block) != pick(before, block)
            if inside is not None:
                differs &= ~pick(inside, block)
            if count := int(np.count_nonzero(differs)):
                changed += count
                firsts.append(int(addresses(block, layout.strides, layout.offset).flat[differs.argmax()]))
    return Gaps(total, None if output.before is None else changed, min(firsts, default=None))


def in_view(output: Output, places: np.ndarray) -> np.ndarray:
    """Whether each of these places in the storage belongs to the view."""
    if (axes := _nested(output)) is None:
        return _view_mask(output)[places]
    rest = places - output.offset
    inside = rest >= 0
    for length, step in axes:
        index, rest = np.divmod(rest, step)
        inside &= index < length
    return inside & (rest == 0)


def _outside(output: Output) -> Iterator[tuple[Layout, np.ndarray | None]]:
    """Views that together cover the rest of the storage. Where that cannot be done: all of it, and a mask."""
    dtype, size = output.dtype, output.storage_size
    if (axes := _nested(output)) is None:
        yield Layout(dtype, (size,), (1,), 0), _view_mask(output)
        return
    yield Layout(dtype, (output.offset,), (1,), 0), None
    yield Layout(dtype, (size - output.extent,), (1,), output.extent), None
    for number, (length, step) in enumerate(axes):
        inner = _span(axes[number + 1 :])
        shape, strides = zip(*axes[:number], (length - 1, step), (step - inner, 1))
        yield Layout(dtype, shape, strides, output.offset + inner), None


def _nested(output: Output) -> list[tuple[int, int]] | None:
    """Lengths and strides, widest first, if each step clears all the narrower axes. None for other views."""
    axes = [(length, step) for length, step in zip(output.shape, output.strides) if length > 1 and step]
    axes.sort(key=lambda axis: -axis[1])
    clear = all(step >= _span(axes[number + 1 :]) for number, (_, step) in enumerate(axes))
    return axes if clear and output.size and len(axes) < MAX_RANK else None  # the gaps take one more axis


def _span(axes: list[tuple[int, int]]) -> int:
    return 1 + sum((length - 1) * step for length, step in axes)


def _view_mask(output: Output) -> np.ndarray:
    mask = np.zeros(output.storage_size, bool)
    output.over(mask)[...] = True
    return mask
