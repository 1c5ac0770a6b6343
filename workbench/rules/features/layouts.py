"""Features of the strides and offsets."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from workbench.case import Layout
from workbench.rules.condition import Feature
from workbench.rules.features.outline import Measured, Outline
from workbench.rules.features.shapes import MOST_PAIRED_ARGUMENTS

_ASKED_OF_GROUPS = ("last_axes_swapped", "transposed", "broadcast", "has_gaps", "has_offset")
ViewKinds = dict[str, bool]  # by the property's key


def layout_features(outline: Outline) -> Measured:
    layouts = outline.layouts
    kinds = {name: view_kinds(layout) for name, layout in layouts.items()}
    for name, layout in layouts.items():
        yield from ((Feature(key, name), holds) for key, holds in kinds[name].items())
        yield Feature("has_room", name), outline.rooms[name] > 0
        yield from _numbers(name, layout)
    read = [kinds[name] for name in layouts if name not in outline.written]
    written = [kinds[name] for name in layouts if name in outline.written]
    groups = {
        ("every_input", "some_input"): read,
        ("every_written", "some_written"): written,
        ("every_argument", "some_argument"): read + written,
    }
    for (every, some), members in groups.items():
        if len(members) > 1:
            yield from group_features(members, every, some)
    for first, second in itertools.combinations(list(layouts)[:MOST_PAIRED_ARGUMENTS], 2):
        a = layouts[first]
        b = layouts[second]
        same = all(p == q for p, q, n in zip(a.strides[::-1], b.strides[::-1], a.shape[::-1]) if n > 1)
        yield Feature("equal_strides", details=(first, second)), same


def group_features(members: Sequence[ViewKinds], every: str, some: str) -> Measured:
    """`every` and `some` are the two subjects that name the group."""
    yield Feature("contiguous", subject=every), all(kinds["contiguous"] for kinds in members)
    for key in _ASKED_OF_GROUPS:
        yield Feature(key, subject=some), any(kinds[key] for kinds in members)


def view_kinds(layout: Layout) -> ViewKinds:
    shape = layout.shape
    strides = layout.strides
    long_axes = [axis for axis, length in enumerate(shape) if length > 1]
    steps = [strides[axis] for axis in long_axes if strides[axis]]
    distinct = math.prod(shape[axis] for axis in long_axes if strides[axis])
    has_gaps = layout.extent - layout.offset > distinct
    smallest_step = min(steps, default=1)
    return {
        "contiguous": layout.contiguous,
        "transposed": steps != sorted(steps, reverse=True),
        "last_axes_swapped": len(shape) > 2 and min(shape[-2:]) > 1 and 0 < strides[-2] < strides[-1],
        "broadcast": len(steps) < len(long_axes),
        "has_gaps": has_gaps,
        "stepped": smallest_step > 1,
        "unit_last_stride": len(shape) - 1 not in long_axes or strides[-1] == 1,
        "padded_rows": has_gaps and smallest_step == 1,
        "has_offset": layout.offset > 0,
    }


def _numbers(name: str, layout: Layout) -> Measured:
    itemsize = layout.dtype.itemsize
    yield Feature("offset", name), layout.offset
    yield Feature("offset_bytes", name), layout.offset * itemsize
    yield Feature("span", name), layout.extent - layout.offset
    yield Feature("end", name), layout.extent
    for axis, length in enumerate(layout.shape):
        # No kernel steps along an axis of length 1, so its stride counts as 0.
        stride = layout.strides[axis] if length > 1 else 0
        yield Feature("stride", name, (axis,)), stride
        yield Feature("stride_bytes", name, (axis,)), stride * itemsize
        if axis + 1 < len(layout.shape):
            row = layout.shape[axis + 1] * layout.strides[axis + 1]
            yield Feature("gap", name, (axis,)), max(stride - row, 0)
