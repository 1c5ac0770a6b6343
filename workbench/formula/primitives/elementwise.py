"""Functions that work element by element."""

from __future__ import annotations

import importlib
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.case.dtypes import DTYPES, kind_of
from workbench.formula.primitives.convert import ROUNDINGS, convert
from workbench.formula.primitives.function import REQUIRED, Function

_LIBRARY_ULPS = 4
_PAIR = ("a", "b")


def _special(name: str) -> Callable[[np.ndarray], np.ndarray]:
    # SciPy takes longer to import than most diagnoses take to run.
    return lambda x: getattr(importlib.import_module("scipy.special"), name)(x.astype(np.float64))


def _of_floats(function: Callable[[np.ndarray], np.ndarray], otherwise: Callable = np.positive) -> Callable:
    return lambda x: function(x) if x.dtype.kind == "f" else otherwise(x)


def _dividing(function: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> Callable:
    """Integer division by zero is undefined. It gives 0 here, and the check counts the element as unknown."""
    return lambda a, b: function(a, b) if b.dtype.kind == "f" else np.where(b == 0, 0, function(a, b + (b == 0)))


def _remainder_toward_zero(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.sign(a) * (abs(a) % abs(b)) if a.dtype == object else np.fmod(a, b)


def _divide_toward_zero(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.trunc(a / b) if a.dtype.kind == "f" else (a - _remainder_toward_zero(a, b)) // b


def _power(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if a.dtype.kind == "f":
        return np.power(a, b)
    return np.where((b < 0) & (abs(a) != 1), 0, np.power(a, abs(b)))


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


def _conversion(dtype: np.dtype) -> Function:
    options = {"round": None, "saturate": False, "flush": False, "mantissa": None}
    return Function("map", lambda x, **how: convert(x, dtype, **how), options=options, kind=kind_of(dtype))


def _unary(run: Callable, **details: Any) -> Function:
    return Function("map", run, **details)


def _binary(run: Callable, **details: Any) -> Function:
    return Function("map", run, _PAIR, **details)


_LIBRARY = {
    **{name: getattr(np, name) for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "cbrt")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{name: getattr(np, name) for name in ("arcsin", "arccos", "arctan", "arcsinh", "arccosh", "arctanh")},
    **{name: _special(name) for name in ("erf", "erfc", "erfinv", "gammaln", "digamma")},
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": _sigmoid,
}
_COMPARISONS = ("less", "less_equal", "greater", "greater_equal")
_SYMMETRIC_TESTS = ("equal", "not_equal", "logical_and", "logical_or", "logical_xor")

CONVERSIONS = {name: _conversion(dtype) for name, dtype in DTYPES.items()}
ELEMENTWISE: dict[str, Function] = {
    "add": _binary(np.add, ulps=0.5, growth=operator.add, wraps=True, commutative=True),
    "subtract": _binary(np.subtract, ulps=0.5, growth=operator.add, wraps=True),
    "multiply": _binary(np.multiply, ulps=0.5, growth=operator.mul, wraps=True, commutative=True),
    "divide": _binary(np.divide, kind="float", ulps=2),
    "sqrt": _unary(np.sqrt, kind="float", ulps=2),
    "square": _unary(lambda x: x * x, ulps=0.5, growth=lambda x: x * x, wraps=True),
    "power": _binary(_power, ulps=_LIBRARY_ULPS, growth=operator.pow),
    "floor_divide": _binary(_dividing(np.floor_divide), ulps=0.5),
    "trunc_divide": _binary(_dividing(_divide_toward_zero), ulps=0.5),
    "mod": _binary(_dividing(np.mod), ulps=0.5),
    "fmod": _binary(_dividing(_remainder_toward_zero), ulps=0.5),
    "negative": _unary(np.negative, wraps=True),
    "abs": _unary(np.abs),
    "sign": _unary(np.sign),
    "copysign": _binary(np.copysign, kind="float"),
    **{name: _unary(_of_floats(getattr(np, name))) for name in ("rint", "floor", "ceil", "trunc")},
    "round_away": _unary(_of_floats(ROUNDINGS["away"])),
    **{
        name: _binary(getattr(np, name), kind="same", commutative=True)
        for name in ("maximum", "minimum", "fmax", "fmin")
    },
    "clip": Function("map", lambda x, low, high: np.minimum(np.maximum(x, low), high), ("x", "min", "max")),
    "where": Function("map", np.where, ("condition", "a", "b"), kind="same"),
    **{name: _binary(getattr(np, name), kind="bool") for name in _COMPARISONS},
    **{name: _binary(getattr(np, name), kind="bool", commutative=True) for name in _SYMMETRIC_TESTS},
    "logical_not": _unary(np.logical_not, kind="bool"),
    "isnan": _unary(lambda x: x != x, kind="bool"),
    "isinf": _unary(lambda x: abs(x) == np.inf, kind="bool"),
    "isfinite": _unary(lambda x: abs(x) < np.inf, kind="bool"),
    "signbit": _unary(_of_floats(np.signbit, lambda x: x < 0), kind="bool"),
    **{
        name: _binary(getattr(np, name), kind="same", wraps=True, commutative=True)
        for name in ("bitwise_and", "bitwise_or", "bitwise_xor")
    },
    "invert": _unary(np.invert, kind="same", wraps=True),
    "left_shift": _binary(np.left_shift, growth=lambda x, bits: x * 2**bits),
    "right_shift": _binary(np.right_shift),
    "gcd": _binary(np.gcd),
    **{name: _unary(run, kind="float", ulps=_LIBRARY_ULPS) for name, run in _LIBRARY.items()},
    **{name: _binary(getattr(np, name), kind="float", ulps=_LIBRARY_ULPS) for name in ("arctan2", "hypot")},
    "logaddexp": _binary(np.logaddexp, kind="float", ulps=_LIBRARY_ULPS),
    "bitcast": _unary(lambda x, dtype: x.view(dtype), options={"dtype": REQUIRED}),
    **CONVERSIONS,
}
