"""The number types in which formulas are worked out, so that integers never overflow by accident."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np

from workbench.case.dtypes import widen
from workbench.errors import InputError
from workbench.messages import tr

_MAX_INTEGER = 2.0**1000
_to_fractions = np.frompyfunc(Fraction, 1, 1)


def as_real(values: np.ndarray, real: np.dtype) -> np.ndarray:
    """Values in the working type for real numbers: float64, long double, or object for fractions."""
    values = widen(values)
    return _to_fractions(values.astype(object)) if real.kind == "O" else values.astype(real, copy=False)


def magnitude(values: np.ndarray) -> float:
    """No integer in `values` is further from zero than this."""
    if values.dtype != object and values.itemsize < 4:
        return 65536.0
    return float(max(-int(values.min()), int(values.max()))) if values.size else 0.0


def as_integers(operands: Sequence[np.ndarray], growth: Callable[..., float]) -> list[np.ndarray]:
    """The operands as int64 if the result is sure to fit, and as Python integers otherwise."""
    sizes = [magnitude(values) for values in operands]
    try:
        largest = max(growth(*sizes, 0.0) if growth is max else growth(*sizes), *sizes)
    except OverflowError:
        largest = np.inf
    if largest > _MAX_INTEGER:
        raise InputError(tr("an integer in the formula exceeds 1,000 bits; convert it to a dtype so that it wraps"))
    return [widen(values).astype(np.int64 if largest < 2.0**63 else object, copy=False) for values in operands]


def held_exactly(operands: Sequence[np.ndarray], dtype: np.dtype) -> list[np.ndarray] | None:
    """The operands in a float dtype, or None if that might change one of them."""
    held = []
    for values in operands:
        if values.dtype.kind == "f" and values.itemsize <= dtype.itemsize:
            held.append(values.astype(dtype, copy=False))
        elif values.size == 1 and values.dtype != object and values.astype(dtype).item() == values.item():
            held.append(values.astype(dtype))
        else:
            return None
    return held
