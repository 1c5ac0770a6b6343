"""What every probe keeps of the user's case, so that it is a call which the kernel promises to handle."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from workbench.case import Case, Shape, Tensor
from workbench.case.dtypes import kind_of, widen
from workbench.errors import InputError
from workbench.experiments.cases.axes import Axis
from workbench.formula.primitives.convert import convert
from workbench.messages import later, listed, tr
from workbench.trace.reference import returned_by

INVALID = "invalid"  # in a built case's provenance: why it must not be run


class InputPattern(NamedTuple):
    words: str
    impose: Callable[[np.ndarray], np.ndarray]  # along the last axis; values that have the pattern stay as they are
    step: int = 1  # the last axis is a multiple of this
    tolerance: float = 0


def _distinct(values: np.ndarray) -> np.ndarray:
    """Repeated integers give way to the smallest that are not used."""
    flat = values.flatten()
    repeated = np.setdiff1d(np.arange(flat.size), np.unique(flat, return_index=True)[1])
    flat[repeated] = np.setdiff1d(np.arange(flat.size), flat)[: repeated.size]
    return flat.reshape(values.shape)


PATTERNS = {
    "halves": InputPattern(later("{name} has equal halves"), lambda x: np.tile(x[..., : x.shape[-1] // 2], 2), step=2),
    "pairs": InputPattern(later("{name} repeats in pairs"), lambda x: np.repeat(x[..., ::2], 2, -1), step=2),
    "distinct": InputPattern(later("{name} has no value twice"), _distinct),
    "rising": InputPattern(later("{name} is sorted"), lambda x: np.sort(x, -1)),
    "falling": InputPattern(later("{name} is sorted, largest first"), lambda x: np.sort(x, -1)[..., ::-1]),
    "shares": InputPattern(
        later("the rows of {name} sum to 1"), lambda x: np.abs(x) / np.abs(x).sum(-1, keepdims=True), tolerance=0.01
    ),
}


@dataclass(frozen=True)
class ValidCalls:
    patterns: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # by input, keys of `PATTERNS`
    own_data: tuple[str, ...] = ()  # inputs that are only cut from the case's own values, or repeat them
    fixed_axes: tuple[Axis, ...] = ()  # they keep their lengths
    tied_axes: tuple[tuple[Axis, Axis], ...] = ()  # they change together, although the formula does not ask it
    max_elements: int | None = None  # in a tensor
    generate: Any = None  # a function that takes a case's inputs, and returns those to use in their place
    control: Any = None  # a backend that is known to be right; a probe that it does not pass is no valid call

    def allows(self, shapes: Mapping[str, Shape]) -> bool:
        steps = ((shapes[name], PATTERNS[key].step) for name, keys in self.patterns.items() for key in keys)
        return all(shape and shape[-1] % step == 0 for shape, step in steps)

    def without_functions(self, case: Case) -> ValidCalls:
        """What can be saved. Only the case's own inputs are then known to be valid."""
        if self.generate is None and self.control is None:
            return self
        axes = tuple((name, axis) for name, tensor in case.tensors.items() for axis in range(len(tensor.shape)))
        return replace(self, own_data=tuple(case.tensors), fixed_axes=axes, generate=None, control=None)


@np.errstate(all="ignore")
def with_patterns(values: np.ndarray, keys: Iterable[str]) -> np.ndarray:
    for key in keys:
        if values.shape[-1] % PATTERNS[key].step == 0 and (key != "shares" or kind_of(values.dtype) == "float"):
            values = convert(PATTERNS[key].impose(widen(values)), values.dtype)
    return values


def patterns_in(tensor: Tensor) -> tuple[str, ...]:
    """Those that the values have, and would not have by chance."""
    if tensor.size < 4 or tensor.shape[-1] < 2 or kind_of(tensor.dtype) == "bool":
        return ()
    rows = tensor.array.reshape(-1, tensor.shape[-1])[:64]
    whole = kind_of(tensor.dtype) == "int"
    if whole and np.array_equal(rows.ravel(), np.arange(rows.size)):
        return ("distinct",)  # the identity is the laziest test of a table, and says nothing of its order
    random = np.random.default_rng(0)
    by_chance = [random.choice(rows.ravel(), rows.shape) for _ in range(20)]

    def holds(key: str, values: np.ndarray) -> bool:
        imposed = widen(with_patterns(values, [key]))
        return np.allclose(imposed, widen(values), PATTERNS[key].tolerance, 0, equal_nan=True)

    keys = [key for key in PATTERNS if key != "distinct"]
    found = [key for key in keys if holds(key, rows) and not any(holds(key, values) for values in by_chance)]
    if whole and rows.min() >= 0 and rows.size**2 > 10 * int(rows.max()) and holds("distinct", rows):
        found.insert(0, "distinct")
    return tuple(found)


def plain_inputs(case: Case) -> dict[str, Any]:
    return {name: value.array if isinstance(value, Tensor) else value.value for name, value in case.inputs.items()}


def holding(case: Case, values: Mapping[str, Any]) -> Case:
    """The same call, with other values in these inputs' views."""
    inputs = dict(values)
    for name in values.keys() & case.tensors.keys():
        inputs[name] = tensor = replace(case.tensors[name], storage=case.tensors[name].storage.copy())
        tensor.array[...] = convert(Tensor.of(values[name]).array, tensor.dtype)
    return case.with_inputs(**inputs)


def generated(case: Case, generate: Callable[..., Any]) -> Case:
    """The case with the inputs that the user's generator gives for it. If that raises, the case is marked invalid."""
    try:
        values = returned_by(case.replace(reference=generate), plain_inputs(case))[2]
    except InputError as error:
        return _invalid(case, tr("the generator raised {error!r}", error=error.__cause__))
    if not isinstance(values, Mapping) or not values.keys() <= case.inputs.keys():
        raise InputError(tr("the generator must return a dict with some of: {names}", names=listed(case.inputs)))
    for name in values.keys() & case.tensors.keys():
        if (shape := Tensor.of(values[name]).shape) != case.tensors[name].shape:
            return _invalid(case, tr("the generator changed the shape of {name} to {shape}", name=name, shape=shape))
    return holding(case, values)


def _invalid(case: Case, why: str) -> Case:
    return case.replace(provenance=case.provenance | {INVALID: why})
