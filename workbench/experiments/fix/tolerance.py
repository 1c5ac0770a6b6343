"""For each element of an output, the range of values that the workbench accepts as rounding error."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from workbench.case import Case, Output
from workbench.case.dtypes import float_format, integer_range, kind_of, widen
from workbench.check.cases import wrong_elements
from workbench.formula.primitives.convert import convert

_STEPS = 14  # of bisection: enough to find a float64 limit within a tenth of its distance
Values = dict[str, np.ndarray]  # by output, in the shape of its view


@dataclass(frozen=True)
class AcceptedRange:
    lowest: np.ndarray
    highest: np.ndarray
    signed: np.ndarray  # true where the result is a zero whose sign matters


def accepted_ranges(case: Case, right: Mapping[str, np.ndarray]) -> dict[str, AcceptedRange]:
    """Found by asking the usual check about trial outputs, so that the two cannot disagree.

    `right` holds each output's whole storage with the expected values in it.
    """
    exact = {name: output.over(right[name]).copy() for name, output in case.outputs.items()}
    one_side, other_side = (_furthest(case, right, exact, direction) for direction in (1, -1))
    zeros = {name: widen(values) == 0 for name, values in exact.items()}
    flipped = {name: np.where(zeros[name], _negated(values), values) for name, values in exact.items()}
    signed = _rejected(case, right, flipped)
    ranges = {}
    for name in case.outputs:
        a = one_side[name]
        b = other_side[name]
        with np.errstate(invalid="ignore"):
            in_order = widen(a) <= widen(b)
        ranges[name] = AcceptedRange(np.where(in_order, a, b), np.where(in_order, b, a), signed[name] & zeros[name])
    return ranges


def _negated(values: np.ndarray) -> np.ndarray:
    return convert(-widen(values), values.dtype) if kind_of(values.dtype) == "float" else values


def _rejected(case: Case, right: Mapping[str, np.ndarray], trial: Values) -> Values:
    storages = {name: storage.copy() for name, storage in right.items()}
    for name, output in case.outputs.items():
        output.over(storages[name])[...] = trial[name]
    return wrong_elements(case.with_results(storages))


def _furthest(case: Case, right: Mapping[str, np.ndarray], exact: Values, direction: int) -> Values:
    """Bisect the logarithm of each element's error, all elements at once."""
    furthest = dict(exact)
    ends = {name: _exponent_range(output) for name, output in case.outputs.items()}
    for _ in range(_STEPS):
        middles = {name: (low + high) / 2 for name, (low, high) in ends.items()}
        trial = {name: _moved(exact[name], middles[name], direction) for name in exact}
        for name, rejected in _rejected(case, right, trial).items():
            low, high = ends[name]
            ends[name] = np.where(rejected, low, middles[name]), np.where(rejected, middles[name], high)
            furthest[name] = np.where(rejected, furthest[name], trial[name])
    return furthest


def _exponent_range(output: Output) -> tuple[np.ndarray, np.ndarray]:
    """The logarithms of an error too small to change any value, and of the largest error."""
    low, high = -1.0, 64.0
    if kind_of(output.dtype) == "float":
        form = float_format(output.dtype)
        low, high = form.min_exponent - form.mantissa - 2, np.log2(form.largest)
    return np.full(output.shape, low, float), np.full(output.shape, high, float)


def _moved(values: np.ndarray, exponents: np.ndarray, direction: int) -> np.ndarray:
    """Neighbours move in opposite directions, so that the errors do not look like a bias."""
    signs = direction * (1 - 2 * (np.arange(values.size) % 2)).reshape(values.shape)
    with np.errstate(all="ignore"):
        if kind_of(values.dtype) == "float":
            return convert(widen(values).astype(np.float64) + signs * 2.0**exponents, values.dtype)
        moved = widen(values).astype(np.longdouble) + signs * np.floor(2.0**exponents)
        return np.asarray(np.clip(moved, *integer_range(values.dtype))).astype(widen(values).dtype).astype(values.dtype)
