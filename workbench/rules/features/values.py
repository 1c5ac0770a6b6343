"""Features of the values in a tensor, in the memory around it, and in the exact result."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from workbench.case import Case, Output
from workbench.case.dtypes import float_format, integer_range, kind_of, widen
from workbench.errors import InputError
from workbench.formula.evaluation.emulate import emulate
from workbench.rules.condition import Feature, Features, Measured
from workbench.rules.features.inference import infer_own
from workbench.rules.features.outline import arguments_of, outside
from workbench.rules.features.scalars import carriers_of
from workbench.rules.priors import VECTOR_WIDTHS


def class_features(values: np.ndarray, argument: str, subject: str) -> Measured:
    """The classes and limits that any array of numbers has."""
    finite = np.isfinite(values)
    numbers = values[finite].astype(np.float64)
    found = {
        "nan": np.isnan(values).any(),
        "infinity": np.isinf(values).any(),
        "not_finite": not finite.all(),
        "negative_value": (values < 0).any(),
        "nonzero": (values != 0).any(),
        "zero": (values == 0).any(),
        "positive_value": (values > 0).any(),
        "largest_magnitude": np.abs(numbers).max(initial=0),
        "maximum": numbers.max(initial=-np.inf),
        "minimum": numbers.min(initial=np.inf),
    }
    yield from ((Feature(key, argument, subject=subject), float(value)) for key, value in found.items())


def has_subnormal(stored: np.ndarray) -> bool:
    if kind_of(stored.dtype) != "float":
        return False
    sizes = np.abs(widen(stored))
    return bool(((sizes > 0) & (sizes < 2.0 ** float_format(stored.dtype).min_exponent)).any())


def value_features(name: str, stored: np.ndarray) -> Measured:
    values = widen(np.atleast_1d(stored))
    yield from class_features(values, name, "argument")
    flat = values.ravel()
    finite = flat[np.isfinite(flat)].astype(np.float64)
    found = {
        "smallest_magnitude": np.abs(finite[finite != 0]).min(initial=np.inf),
        "repeats": np.unique(flat).size < flat.size,
        "equal_neighbours": (flat[1:] == flat[:-1]).any(),
        "sorted": (flat[1:] >= flat[:-1]).all(),
    }
    for line, axis in (("row", -1), ("column", 0)):
        top = values.max(axis, keepdims=True)
        bottom = values.min(axis, keepdims=True)
        found[f"negative_{line}"] = (top < 0).any()
        found[f"positive_{line}"] = (bottom > 0).any()
        found[f"tied_{line}_maximum"] = ((values == top).sum(axis) > 1).any()
        found[f"tied_{line}_minimum"] = ((values == bottom).sum(axis) > 1).any()
    if kind_of(stored.dtype) == "float":
        found["subnormal"] = has_subnormal(np.atleast_1d(stored))
        found["negative_zero"] = (np.signbit(flat) & (flat == 0)).any()
        found["negative_infinity"] = (flat == -np.inf).any()
        found["positive_infinity"] = (flat == np.inf).any()
        found["fraction"] = (finite % 1 != 0).any()
        found["half"] = (finite % 1 == 0.5).any()
        yield from _places_of_special_values(name, values)
    elif kind_of(stored.dtype) == "int":
        found["lowest_integer"] = (flat == integer_range(stored.dtype)[0]).any()
    yield from ((Feature(key, name), float(value)) for key, value in found.items())
    yield from ((Feature("values_fit", name, (carrier,)), fits) for carrier, fits in carriers_of(values).items())


def _places_of_special_values(name: str, values: np.ndarray) -> Measured:
    """The tail of a row often has code of its own."""
    columns = np.flatnonzero(~np.isfinite(values).all(tuple(range(values.ndim - 1))))
    for block in VECTOR_WIDTHS:
        tail = values.shape[-1] // block * block
        yield Feature("not_finite_in_tail", name, (block,)), bool((columns >= tail).any())
        yield Feature("not_finite_in_block", name, (block,)), bool((columns < tail).any())


def address_features(case: Case) -> Measured:
    """Where the last row that a gather reads starts, in elements and in bytes."""
    if any(kind_of(tensor.dtype) == "int" for tensor in case.tensors.values()) and (inferred := infer_own(case)):
        for name, (elements, size_in_bytes) in inferred.pitches.items():
            last = int(case.tensors[name].array.max(initial=0))
            yield Feature("address", name), last * elements
            yield Feature("address_bytes", name), last * size_in_bytes


def result_features(case: Case) -> Measured:
    """Overflow and underflow depend on several inputs together."""
    name, output = next(iter(case.outputs.items()))
    whole = kind_of(output.dtype) == "int"
    wide = Output.blank("float64" if whole else "float32", output.shape)
    try:
        values = emulate(case.replace(outputs=case.outputs | {name: wide}), exactly=False)[name].data
    except InputError:
        return
    yield from class_features(values, "", "result")
    yield Feature("smallest_result"), float(np.nanmin(np.abs(values[values != 0]), initial=np.inf))
    if whole:
        low, high = integer_range(output.dtype)
        yield Feature("overflow", details=(output.dtype.name,)), bool(((values < low) | (values > high)).any())


def measure_data(case: Case, suspects: Collection[str], watched: Collection[str]) -> Features:
    """The features of the suspects "values" and "memory". Values are measured only in the `watched` inputs."""
    found: Features = {}
    with np.errstate(all="ignore"):
        if "values" in suspects:
            for name, tensor in case.tensors.items():
                if name in watched and tensor.size:
                    found.update(value_features(name, tensor.array))
            if len(case.inputs) > 1:
                found.update(result_features(case))
                found.update(address_features(case))
        if "memory" in suspects:
            for name, argument in arguments_of(case).items():
                if isinstance(argument, Output):
                    held = np.zeros(1) if argument.before is None else widen(argument.over(argument.before))
                    found.update(class_features(held, name, "before"))
                else:
                    found.update(class_features(widen(outside(argument)), name, "gaps"))
    return found
