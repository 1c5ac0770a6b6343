"""A case without its data, and the features of its shapes, strides and offsets."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.case import Case, Layout, Output, Scalar, Shape, Tensor
from workbench.rules.condition import Feature, Features, Measured
from workbench.rules.features.inference import infer_own
from workbench.rules.features.scalars import scalar_features

Dimensions = Mapping[str, tuple[str, int, int]]  # each one's tensor, axis and that tensor's rank
# The number of features grows with the square of these, or faster.
_MOST_PAIRED_DIMENSIONS = 8
_MOST_MULTIPLIED_DIMENSIONS = 5
_MOST_INPUTS = 3
_MOST_PAIRED_ARGUMENTS = 4
_ASKED_OF_GROUPS = ("last_axes_swapped", "transposed", "broadcast", "has_gaps", "has_offset")
ViewKinds = dict[str, bool]  # by the property's key


@dataclass(frozen=True)
class Outline:
    layouts: Mapping[str, Layout]
    rooms: Mapping[str, int]  # elements of storage after each view's last
    scalars: Mapping[str, Scalar]
    switches: Mapping[str, Any]
    terms: int  # the most terms that go into one result
    written: frozenset[str]

    @staticmethod
    def of(case: Case, switches: Mapping[str, Any]) -> Outline:
        arguments = arguments_of(case)
        rooms = {name: storage_size(argument) - argument.extent for name, argument in arguments.items()}
        inferred = infer_own(case)
        return Outline(arguments, rooms, case.scalars, switches, inferred.terms if inferred else 1, written_by(case))


def arguments_of(case: Case) -> dict[str, Tensor | Output]:
    """Every tensor once: an input that is overwritten stands for its output too."""
    return {**case.tensors, **{name: output for name, output in case.outputs.items() if not output.inplace}}


def members_by_group(case: Case, names: Iterable[str]) -> dict[str, list[str]]:
    """The arguments as a caller sees them: a list with its members, and any other argument with itself."""
    groups = case.grouped({name: name for name in names})
    return {name: members if isinstance(members, list) else [name] for name, members in groups.items()}


def written_by(case: Case) -> frozenset[str]:
    return frozenset(output.inplace or name for name, output in case.outputs.items())


def storage_size(argument: Tensor | Output) -> int:
    return argument.storage_size if isinstance(argument, Output) else argument.storage.size


def outside(tensor: Tensor) -> np.ndarray:
    """The elements of the storage that the view leaves out."""
    if tensor.contiguous:
        return np.concatenate([tensor.storage[: tensor.offset], tensor.storage[tensor.extent :]])
    mask = np.ones(tensor.storage.size, bool)
    tensor.over(mask)[...] = False
    return tensor.storage[mask]


def measure_outline(outline: Outline, dimensions: Dimensions) -> Features:
    """The features that need no pass over the data."""
    found = dict(_shape_features(outline, dimensions))
    found.update(_layout_features(outline))
    found.update(scalar_features(outline.scalars))
    for name, layout in outline.layouts.items():
        found[Feature("dtype", name, (layout.dtype.name,))] = True
        found[Feature("itemsize", name)] = layout.dtype.itemsize
    for name, setting in outline.switches.items():
        if isinstance(setting, bool):
            found[Feature("switch_on", name)] = setting
        else:
            found[Feature("switch", name, (repr(setting),))] = True
    return found


def _shape_features(outline: Outline, dimensions: Dimensions) -> Measured:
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
    for first, second in itertools.combinations(list(layouts)[:_MOST_PAIRED_ARGUMENTS], 2):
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


def _layout_features(outline: Outline) -> Measured:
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
    for first, second in itertools.combinations(list(layouts)[:_MOST_PAIRED_ARGUMENTS], 2):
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
