"""Features of the scalars and attributes."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from workbench.case import Scalar
from workbench.case.dtypes import DTYPES, kind_of, widen
from workbench.formula.primitives.convert import convert
from workbench.rules.condition import Feature, Measured
from workbench.rules.priors import CARRIERS

_SMALL = 8  # a whole number up to this may be a mode or an axis


def scalar_features(scalars: Mapping[str, Scalar]) -> Measured:
    found = [pair for name, scalar in scalars.items() for pair in features_of_value(name, scalar.value)]
    yield from found
    if len(scalars) > 1:
        for carrier in CARRIERS:
            fits = (value for feature, value in found if feature.key == "scalar_fits" and feature.details == (carrier,))
            yield Feature("scalar_fits", details=(carrier,), subject="every_scalar"), all(fits)


def features_of_value(name: str, value: Any) -> Measured:
    if isinstance(value, tuple):
        for number, member in enumerate(value):
            yield from features_of_value(f"{name}[{number}]", member)
    if isinstance(value, bool) or not isinstance(value, int | float):
        yield Feature("choice", name, (repr(value),)), True
        return
    if abs(value) <= _SMALL and value == int(value):
        yield Feature("small_value", name, (int(value),)), True
    yield Feature("value", name), float(value)
    yield Feature("magnitude", name), abs(float(value))
    yield Feature("negative", name), value < 0
    yield Feature("whole", name), float(value).is_integer()
    yield Feature("finite", name), math.isfinite(value)
    yield Feature("power_of_two", name), abs(math.frexp(value)[0]) == 0.5
    if isinstance(value, float) or -(1 << 63) <= value < 1 << 64:
        for carrier, fits in carriers_of(np.array([value])).items():
            yield Feature("scalar_fits", name, (carrier,)), fits


def carriers_of(values: np.ndarray) -> dict[str, bool]:
    """For each type that might carry these values, whether it leaves them unchanged."""
    exact = values.astype(np.longdouble)
    fits = {}
    with np.errstate(all="ignore"):
        for carrier in CARRIERS:
            if kind_of(DTYPES[carrier]) == "float" or values.dtype.kind != "f":
                carried = widen(convert(values, DTYPES[carrier])).astype(np.longdouble)
                fits[carrier] = bool(((carried == exact) | np.isnan(exact)).all())
    return fits
