"""The properties of a case that a trigger can be stated in."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from workbench.case import Case, Layout, Output, Scalar, Tensor
from workbench.case.dtypes import DTYPES, float_format, integer_range, kind_of, widen
from workbench.errors import InputError
from workbench.experiments.axes import infer
from workbench.formula.convert import convert
from workbench.formula.emulate import emulate

Dimensions = Mapping[str, tuple[str, int, int]]  # each one's tensor, axis and that tensor's rank
CARRIERS = ("float32", "float16", "bfloat16", "int32", "int16", "int8")
BY_PLACE = "has a NaN or infinity in a"  # block of the last axis, which makes it a matter of the shape too
_SHARED_CLAIMS = (
    "is transposed",
    "has its last two axes swapped",
    "is a stride-0 broadcast",
    "has gaps",
    "has an offset",
)


class Feature(NamedTuple):
    text: str
    suspect: str
    kind: str  # "length" and "count" have residues, the first of more kinds; "number" only thresholds; or "flag"
    cost: float  # what it adds to a rule's length: plainer and commoner properties are cheaper
    argument: str = ""
    opposite: str = ""  # how a flag reads when it is false


Measured = Iterator[tuple[Feature, float]]


@dataclass(frozen=True)
class Outline:
    """A case without its data."""

    layouts: Mapping[str, Layout]
    rooms: Mapping[str, int]
    scalars: Mapping[str, Scalar]
    switches: Mapping[str, Any]
    terms: int
    written: frozenset[str]

    @staticmethod
    def of(case: Case, switches: Mapping[str, Any]) -> Outline:
        layouts = arguments_of(case)
        rooms = {
            n: (a.storage_size if isinstance(a, Output) else a.storage.size) - a.extent for n, a in layouts.items()
        }
        found = infer(case, {name: tensor.shape for name, tensor in case.tensors.items()}, case.scalars)
        written = frozenset(output.inplace or name for name, output in case.outputs.items())
        return Outline(layouts, rooms, case.scalars, switches, found.terms if found else 1, written)


def arguments_of(case: Case) -> dict[str, Tensor | Output]:
    """Every tensor once: an input that is overwritten stands for its output too."""
    return {**case.tensors, **{name: output for name, output in case.outputs.items() if not output.inplace}}


def outside(tensor: Tensor) -> np.ndarray:
    """The elements of the storage that the view leaves out."""
    if tensor.contiguous:
        return np.concatenate([tensor.storage[: tensor.offset], tensor.storage[tensor.extent :]])
    mask = np.ones(tensor.storage.size, bool)
    tensor.over(mask)[...] = False
    return tensor.storage[mask]


def _flag(subject: str, claim: str, suspect: str, cost: float, argument: str = "") -> Feature:
    verb, _, rest = claim.partition(" ")
    denial = f"is not {rest}" if verb == "is" else re.sub(r"^has (?!its)(an? )?", "has no ", claim)
    denial = denial.replace("has its", "does not have its")
    return Feature(f"{subject} {claim}", suspect, "flag", cost, argument, f"{subject} {denial}")


def _equal(left: str, right: object, suspect: str, cost: float, argument: str = "") -> Feature:
    return Feature(f"{left} == {right}", suspect, "flag", cost, argument, f"{left} != {right}")


def measure_outline(outline: Outline, dimensions: Dimensions) -> dict[Feature, float]:
    found = dict(_shape(outline, dimensions))
    for name, layout in outline.layouts.items():
        found.update(_layout(name, layout, outline.rooms[name]))
        found[_flag(name, f"is {layout.dtype.name}", "dtype", 2)] = True
        found[Feature(f"{name}.itemsize", "dtype", "number", 2)] = layout.dtype.itemsize
    found.update(_across_arguments(outline, found))
    for name, scalar in outline.scalars.items():
        found.update(_scalar(name, scalar.value))
    for number, carrier in enumerate(CARRIERS if len(outline.scalars) > 1 else ()):
        held = [value for feature, value in found.items() if feature.text.startswith(f"{carrier} can hold")]
        words = f"{carrier} can hold every scalar", f"{carrier} cannot hold some scalar"
        found[Feature(words[0], "scalars", "flag", 2.2 + 0.05 * number, "", words[1])] = all(held)
    for name, setting in outline.switches.items():
        if isinstance(setting, bool):
            found[Feature(f"{name} is on", "switches", "flag", 1, name, f"{name} is off")] = setting
        else:
            found[_equal(name, repr(setting), "switches", 1, name)] = True
    return found


def _length(shape: Sequence[int], axis: int, rank: int) -> int:
    """An axis of a tensor of that rank; further leading axes count as part of the first."""
    extra = len(shape) - rank
    return math.prod(shape[: extra + 1]) if axis == 0 and extra > 0 else shape[axis + extra] if axis + extra >= 0 else 1


def _shape(outline: Outline, dimensions: Dimensions) -> Measured:
    layouts = outline.layouts
    sizes = {name: _length(layouts[t].shape, a, rank) for name, (t, a, rank) in dimensions.items() if t in layouts}
    itemsize = next(iter(layouts.values())).dtype.itemsize
    for name, n in sizes.items():
        yield Feature(name, "shape", "length", 1), n
        yield Feature(f"{name} in bytes", "shape", "count", 1.6), n * layouts[dimensions[name][0]].dtype.itemsize
    few = list(sizes.items())[:8]
    for (first, a), (second, b) in itertools.combinations(few, 2):
        yield _equal(first, second, "shape", 3), a == b
        yield Feature(f"{first} > {second}", "shape", "flag", 3.5, "", f"{first} <= {second}"), a > b
        yield Feature(f"{first} < {second}", "shape", "flag", 3.5, "", f"{first} >= {second}"), a < b
    for count in {2, 3, len(few)} - {0, 1} if len(few) <= 5 else (2,):
        for chosen in itertools.combinations(few, count):
            text, product = " * ".join(name for name, _ in chosen), math.prod(n for _, n in chosen)
            yield Feature(text, "shape", "count", 1.4 + 0.3 * count), product
            yield Feature(f"{text} in bytes", "shape", "number", 2 + 0.3 * count), product * itemsize
    yield Feature("the rank", "shape", "number", 1), max(len(layout.shape) for layout in layouts.values())
    yield Feature("terms per result", "shape", "count", 2.2), outline.terms
    for number, (name, layout) in enumerate(layouts.items()):
        shape, written = layout.shape, name in outline.written
        if number < 3 or written:
            yield Feature(f"{name}.size", "shape", "length" if number == 0 or written else "count", 1.4), layout.size
            yield Feature(f"{name}.nbytes", "shape", "count", 1.8), layout.size * layout.dtype.itemsize
            for cut in range(2, len(shape)):
                yield Feature(f"prod({name}.shape[:{cut}])", "shape", "count", 2.2), math.prod(shape[:cut])
                yield Feature(f"prod({name}.shape[-{cut}:])", "shape", "count", 2.2), math.prod(shape[-cut:])
        for axis, n in enumerate(shape):
            if f"{name}.shape[{axis}]" not in sizes and (number < 3 or written):
                yield Feature(f"{name}.shape[{axis}]", "shape", "count", 1.7), n


def _swapped(layout: Layout) -> bool:
    return min(layout.shape[-2:]) > 1 and 0 < layout.strides[-2] < layout.strides[-1]


def _layout(name: str, layout: Layout, room: int) -> Measured:
    long = [(axis, step) for axis, (n, step) in enumerate(zip(layout.shape, layout.strides)) if n > 1]
    steps, width = [step for _, step in long if step], layout.dtype.itemsize
    distinct = math.prod(layout.shape[axis] for axis, step in long if step)
    claims = {
        "is contiguous": (layout.contiguous, 1),
        "is transposed": (steps != sorted(steps, reverse=True), 1.3),
        "has its last two axes swapped": (len(layout.shape) > 2 and _swapped(layout), 1.6),
        "is a stride-0 broadcast": (len(steps) < len(long), 1.3),
        "has gaps": (layout.extent - layout.offset > distinct, 1.5),
        "is stepped": (min(steps, default=1) > 1, 1.6),
        "has a unit last stride": (not long or long[-1][0] < len(layout.shape) - 1 or long[-1][1] == 1, 1.5),
        "has padded rows": (layout.extent - layout.offset > distinct and min(steps, default=1) == 1, 2),
        "has an offset": (layout.offset > 0, 1.3),
        "has storage after its end": (room > 0, 2.5),
    }
    for claim, (value, cost) in claims.items():
        yield _flag(name, claim, "layout", cost, name), value
    yield Feature(f"{name}.offset", "layout", "count", 1.3, name), layout.offset
    yield Feature(f"{name}.offset in bytes", "layout", "count", 1.6, name), layout.offset * width
    yield Feature(f"{name}.span", "layout", "number", 2.4, name), layout.extent - layout.offset
    yield Feature(f"{name}.offset + {name}.span", "layout", "number", 3, name), layout.extent
    # No kernel steps along an axis of length 1, so its stride counts as 0.
    for axis, step in ({axis: 0 for axis in range(len(layout.shape))} | dict(long)).items():
        yield Feature(f"{name}.strides[{axis}]", "layout", "count", 1.8, name), step
        yield Feature(f"{name}.strides[{axis}] in bytes", "layout", "count", 2.1, name), step * width
        if axis < len(layout.shape) - 1:
            gap = max(step - layout.shape[axis + 1] * layout.strides[axis + 1], 0)
            yield Feature(f"the gap along {name}'s axis {axis}", "layout", "number", 3, name), gap


def _across_arguments(outline: Outline, found: Mapping[Feature, float]) -> list[tuple[Feature, float]]:
    flags = {feature.text: value for feature, value in found.items() if feature.suspect == "layout"}
    inputs, added = [name for name in outline.layouts if name not in outline.written], []
    groups = {"input": inputs, "argument": list(outline.layouts), "written tensor": sorted(outline.written)}
    for noun, names in groups.items():
        if len(names) > 1:
            every = Feature(f"every {noun} is contiguous", "layout", "flag", 2.2, "", f"some {noun} is not contiguous")
            added.append((every, float(all(flags[f"{name} is contiguous"] for name in names))))
            cost = 2.5 + 0.05 * (noun == "argument")  # where the runs fit both, the narrower claim is made
            for claim in _SHARED_CLAIMS:
                some = Feature(f"some {noun} {claim}", "layout", "flag", cost, "", f"no {noun} {claim}")
                added.append((some, any(flags[f"{name} {claim}"] for name in names)))
    for (first, a), (second, b) in itertools.combinations(list(outline.layouts.items())[:4], 2):
        added.append((_equal(f"{first}.shape", f"{second}.shape", "shape", 3), a.shape == b.shape))
        same = all(p == q for p, q, n in zip(a.strides[::-1], b.strides[::-1], a.shape[::-1]) if n > 1)
        added.append((_equal(f"{first}.strides", f"{second}.strides", "layout", 3), same))
    return added


def holds(dtype: np.dtype, values: np.ndarray) -> bool:
    """Whether the dtype can carry these values unchanged."""
    with np.errstate(all="ignore"):
        carried, exact = widen(convert(values, dtype)).astype(np.longdouble), values.astype(np.longdouble)
    return bool(((carried == exact) | (exact != exact) & (kind_of(dtype) == "float")).all())


def _carried(name: str, values: np.ndarray, suspect: str, cost: float) -> Measured:
    for number, carrier in enumerate(CARRIERS):
        if "float" in carrier or values.dtype.kind != "f":
            words = f"{carrier} can hold {name}", f"{carrier} cannot hold {name}"
            feature = Feature(words[0], suspect, "flag", cost + 0.05 * number, name, words[1])
            yield feature, holds(DTYPES[carrier], values)


def _scalar(name: str, value: Any) -> Measured:
    if isinstance(value, tuple):
        for number, member in enumerate(value):
            yield from _scalar(f"{name}[{number}]", member)
    if isinstance(value, bool) or not isinstance(value, int | float):
        yield _equal(name, repr(value), "scalars", 1.5, name), True
        return
    if abs(value) <= 8 and value == int(value):
        yield _equal(name, int(value), "scalars", 1.8, name), True
    yield Feature(name, "scalars", "count" if isinstance(value, int) else "number", 1.2, name), float(value)
    yield Feature(f"abs({name})", "scalars", "number", 1.4, name), abs(float(value))
    yield _flag(name, "is negative", "scalars", 1.4, name), value < 0
    yield _flag(name, "is a whole number", "scalars", 1.6, name), float(value).is_integer()
    yield _flag(name, "is finite", "scalars", 2, name), math.isfinite(value)
    yield _flag(name, "is a power of two", "scalars", 2.2, name), abs(math.frexp(value)[0]) == 0.5
    if isinstance(value, float) or -(1 << 63) <= value < 1 << 64:
        yield from _carried(name, np.array([value]), "scalars", 1.5)


def measure_data(case: Case, suspects: Collection[str], watched: Collection[str]) -> dict[Feature, float]:
    """The features that need a pass over the data, for the suspects "values" and "memory"."""
    found: dict[Feature, float] = {}
    with np.errstate(all="ignore"):
        for name, argument in arguments_of(case).items():
            if "values" in suspects and name in watched and isinstance(argument, Tensor) and argument.size:
                found.update(value_features(name, argument.array))
            if "memory" in suspects and isinstance(argument, Tensor):
                found.update(_classes(f"the storage around {name}", widen(outside(argument)), "memory", name))
            elif "memory" in suspects and isinstance(argument, Output):
                held = np.zeros(1) if argument.before is None else widen(argument.over(argument.before))
                found.update(_classes(f"{name} beforehand", held, "memory", name))
        if "values" in suspects and len(case.inputs) > 1:
            found.update(_exact_result(case))
            found.update(_addresses(case))
    return found


def address_features(index: str) -> tuple[Feature, Feature]:
    """Where the last row that is gathered starts, in elements and in bytes."""
    text = f"max({index}) * the row length"
    return Feature(text, "values", "number", 1.8, index), Feature(f"{text} in bytes", "values", "number", 2, index)


def _addresses(case: Case) -> Measured:
    if any(kind_of(tensor.dtype) == "int" for tensor in case.tensors.values()):
        found = infer(case, {name: tensor.shape for name, tensor in case.tensors.items()}, case.scalars)
        for name, pitches in found.pitches.items() if found else ():
            last = int(case.tensors[name].array.max(initial=0))
            yield from zip(address_features(name), (last * pitch for pitch in pitches))


def _exact_result(case: Case) -> Measured:
    """Overflow and underflow belong to no one input."""
    name, output = next(iter(case.outputs.items()))
    wide = Output.blank("float64" if kind_of(output.dtype) == "int" else "float32", output.shape)
    try:
        values = emulate(case.replace(outputs=case.outputs | {name: wide}))[name].data
    except InputError:
        return
    yield from ((f._replace(cost=f.cost + 1), v) for f, v in _classes("the exact result", values, "values", ""))
    sizes = np.abs(values[values != 0])
    yield Feature("the smallest nonzero result", "values", "number", 3), float(np.nanmin(sizes, initial=np.inf))
    if kind_of(output.dtype) == "int":
        (low, high), words = integer_range(output.dtype), f"the exact result {{}} {output.dtype.name}"
        overflows = Feature(words.format("overflows"), "values", "flag", 2, "", words.format("fits"))
        yield overflows, bool(((values < low) | (values > high)).any())


def _classes(subject: str, values: np.ndarray, suspect: str, argument: str) -> Measured:
    finite = np.isfinite(values)
    claims = {
        "has a NaN": (np.isnan(values), 1.2),
        "has an infinity": (np.isinf(values), 1.2),
        "has a NaN or infinity": (~finite, 1.4),
        "has a nonzero value": (values != 0, 1.5),
        "has a zero": (values == 0, 1.5),
        "has a negative value": (values < 0, 1.5),
        "has a positive value": (values > 0, 1.7),
    }
    for claim, (mask, cost) in claims.items():
        yield _flag(subject, claim, suspect, cost, argument), bool(mask.any())
    numbers = values[finite].astype(np.float64)
    largest = float(np.abs(numbers).max(initial=0))
    yield Feature(f"max(abs({subject}))", suspect, "number", 1.5, argument), largest
    yield Feature(f"max({subject})", suspect, "number", 1.4, argument), float(numbers.max(initial=-np.inf))
    yield Feature(f"min({subject})", suspect, "number", 1.6, argument), float(numbers.min(initial=np.inf))


def value_features(name: str, stored: np.ndarray) -> Measured:
    values = widen(np.atleast_1d(stored))
    yield from _classes(name, values, "values", name)
    finite = values[np.isfinite(values)].astype(np.float64)
    smallest = float(np.abs(finite[finite != 0]).min(initial=np.inf))
    yield Feature(f"the smallest nonzero abs({name})", "values", "number", 2.2, name), smallest
    claims = {"has a repeated value": (np.unique(values).size < values.size, 1.8)}
    claims["has a value twice in a row"] = bool((values.ravel()[1:] == values.ravel()[:-1]).any()), 2.2
    claims["is sorted"] = bool((values.ravel()[1:] >= values.ravel()[:-1]).all()), 2.5
    for noun, axis in {"row": -1, "column": 0}.items():
        top, bottom = values.max(axis, keepdims=True), values.min(axis, keepdims=True)
        cost = 2.2 - 0.2 * (axis == -1)
        claims[f"has a {noun} that is all negative"] = (top < 0).any(), cost
        claims[f"has a {noun} that is all positive"] = (bottom > 0).any(), cost + 0.2
        claims[f"has a {noun} with a tied maximum"] = ((values == top).sum(axis) > 1).any(), cost
        claims[f"has a {noun} with a tied minimum"] = ((values == bottom).sum(axis) > 1).any(), cost + 0.2
    if kind_of(stored.dtype) == "float":
        claims["has a subnormal"] = smallest < 2.0 ** float_format(stored.dtype).min_exponent, 1.6
        claims["has a negative zero"] = (np.signbit(values) & (values == 0)).any(), 1.8
        claims["has a negative infinity"] = (values == -np.inf).any(), 1.8
        claims["has a positive infinity"] = (values == np.inf).any(), 1.8
        special = np.flatnonzero(~np.isfinite(values).all(tuple(range(values.ndim - 1))))
        for block in (8, 16, 32, 64, 128, 256):
            whole = values.shape[-1] // block * block
            claims[f"{BY_PLACE} last, partial block of {block}"] = (special >= whole).any(), 3
            claims[f"{BY_PLACE} whole block of {block}"] = (special < whole).any(), 3
        claims["has a fraction"] = (finite % 1 != 0).any(), 2
        claims["has a value halfway between integers"] = (finite % 1 == 0.5).any(), 2
    elif kind_of(stored.dtype) == "int":
        claims["has a value that is its dtype's lowest"] = (values == integer_range(stored.dtype)[0]).any(), 1.8
    for claim, (value, cost) in claims.items():
        yield _flag(name, claim, "values", cost, name), bool(value)
    yield from _carried(name, values, "values", 1.9)
