"""Features of the shapes."""

from __future__ import annotations

import itertools
import math

from workbench.case import Layout, Shape
from workbench.rules.condition import Feature
from workbench.rules.features.outline import Dimensions, Measured, Outline

# The number of features grows with the square of these, or faster.
_MOST_PAIRED_DIMENSIONS = 8
_MOST_MULTIPLIED_DIMENSIONS = 5
_MOST_INPUTS = 3
MOST_PAIRED_ARGUMENTS = 4


def shape_features(outline: Outline, dimensions: Dimensions) -> Measured:
    layouts = outline.layouts
    lengths = {}
    for name, (tensor, axis, rank) in dimensions.items():
        if tensor in layouts:
            lengths[name] = _length(layouts[tensor].shape, axis, rank)
            yield Feature("dimension", name), lengths[name]
            yield Feature("dimension_power_of_two", name), lengths[name].bit_count() == 1
            yield Feature("dimension_bytes", name), lengths[name] * layouts[tensor].dtype.itemsize
    yield from _combinations(lengths, next(iter(layouts.values())).dtype.itemsize)
    yield Feature("rank"), max(len(layout.shape) for layout in layouts.values())
    yield Feature("terms"), outline.terms
    for number, (name, layout) in enumerate(layouts.items()):
        if number < _MOST_INPUTS or name in outline.written:
            yield Feature("size" if number == 0 or name in outline.written else "other_size", name), layout.size
            yield from _of_one_tensor(name, layout)
    for first, second in itertools.combinations(list(layouts)[:MOST_PAIRED_ARGUMENTS], 2):
        yield Feature("equal_shapes", details=(first, second)), layouts[first].shape == layouts[second].shape


def _length(shape: Shape, axis: int, rank: int) -> int:
    """An axis of a tensor of that rank. Further leading axes count as part of the first; missing ones as 1."""
    extra = len(shape) - rank
    if axis == 0 and extra > 0:
        return math.prod(shape[: extra + 1])
    return shape[axis + extra] if axis + extra >= 0 else 1


def _combinations(lengths: dict[str, int], itemsize: int) -> Measured:
    names = list(lengths)[:_MOST_PAIRED_DIMENSIONS]
    for pair in itertools.combinations(names, 2):
        first, second = (lengths[name] for name in pair)
        yield Feature("equal_dimensions", details=pair), first == second
        yield Feature("longer", details=pair), first > second
        yield Feature("shorter", details=pair), first < second
    counts = {2, 3, max(len(names), 2)} if len(names) <= _MOST_MULTIPLIED_DIMENSIONS else {2}
    for count in sorted(counts):
        for chosen in itertools.combinations(names, count):
            product = math.prod(lengths[name] for name in chosen)
            yield Feature("product", details=chosen), product
            yield Feature("product_bytes", details=chosen), product * itemsize


def _of_one_tensor(name: str, layout: Layout) -> Measured:
    yield Feature("bytes", name), layout.size * layout.dtype.itemsize
    yield Feature("size_power_of_two", name), layout.size.bit_count() == 1
    for count in range(2, len(layout.shape)):
        yield Feature("leading_axes", name, (count,)), math.prod(layout.shape[:count])
        yield Feature("trailing_axes", name, (count,)), math.prod(layout.shape[-count:])
    for axis, length in enumerate(layout.shape):
        yield Feature("axis", name, (axis,)), length
