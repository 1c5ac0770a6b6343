"""Every name that a formula can call."""

from __future__ import annotations

import math

import numpy as np

from workbench.case import Shape, dense_strides
from workbench.formula.evaluation.selection import addresses, coordinates
from workbench.formula.primitives.elementwise import ELEMENTWISE
from workbench.formula.primitives.function import REQUIRED, Call, Function
from workbench.formula.primitives.movement import MOVEMENT
from workbench.formula.primitives.reductions import REDUCTIONS
from workbench.formula.primitives.scans import SCANS
from workbench.formula.primitives.windows import CUT_WINDOWS, WINDOWED
from workbench.formula.tree import Node
from workbench.messages import tr


def _subject(call: Call) -> tuple[Shape, tuple[int, ...]]:
    """The shape that `position` or `size` asks about, and the axes that it names."""
    of, axis = call.options["of"], call.options["axis"]
    shape = call.evaluator.output.shape if of is None else call.evaluator.type(of).shape
    every = axis is None or not shape
    return shape, tuple(range(len(shape))) if every else np.lib.array_utils.normalize_axis_tuple(axis, len(shape))


def _position_shape(call: Call) -> Shape:
    shape, axes = _subject(call)
    return tuple(n if axis in axes else 1 for axis, n in enumerate(shape))


def _position(call: Call) -> np.ndarray:
    axes = _subject(call)[1]
    return (
        coordinates(call.selection)[axes[0]] if len(axes) == 1 else addresses(call.selection, dense_strides(call.shape))
    )


def _size(call: Call) -> np.ndarray:
    shape, axes = _subject(call)
    return np.array([math.prod(shape[axis] for axis in axes)])


def _only_in_rules(call: Call) -> Shape:
    raise ValueError(tr("it has a meaning only inside `times=` and the rule of `remap`"))


_ABOUT = {"axis": None, "of": None}
FUNCTIONS: dict[str, Function] = {
    **ELEMENTWISE,
    **REDUCTIONS,
    **SCANS,
    **WINDOWED,
    **MOVEMENT,
    "windows": CUT_WINDOWS,
    "position": Function("source", _position, (), _ABOUT, _position_shape, "int"),
    "size": Function("source", _size, (), _ABOUT, lambda call: (), "int"),
    "arange": Function(
        "source", lambda call: coordinates(call.selection)[0], (), {"n": REQUIRED}, lambda c: (c.options["n"],), "int"
    ),
    "index": Function("source", _only_in_rules, (), shape=_only_in_rules),
    "length": Function("source", _only_in_rules, (), shape=_only_in_rules),
}

# Written out when parsed, so that edits reach their inner steps.
MACROS = {
    "relu(x)": "maximum(x, 0)",
    "reciprocal(x)": "1 / x",
    "silu(x)": "x * sigmoid(x)",
    "gelu(x)": "0.5 * x * (1 + erf(x / sqrt(2)))",
    "softmax(x, axis=-1)": "e = exp(x - max(x, axis, keepdims=True)); e / sum(e, axis, keepdims=True)",
    "log_softmax(x, axis=-1)": "d = x - max(x, axis, keepdims=True); d - log(sum(exp(d), axis, keepdims=True))",
    "logsumexp(x, axis=None, keepdims=False)": (
        "m = max(x, axis, keepdims); "
        "where(isinf(m), m, log(sum(exp(x - max(x, axis, keepdims=True)), axis, keepdims)) + m)"
    ),
    "var(x, axis=None, ddof=0, keepdims=False)": (
        "sum(square(x - mean(x, axis, keepdims=True)), axis, keepdims) / maximum(size(axis, x) - ddof, 0)"
    ),
    "std(x, axis=None, ddof=0, keepdims=False)": "sqrt(var(x, axis, ddof, keepdims))",
    "nansum(x, axis=None, keepdims=False)": "sum(where(isnan(x), 0, x), axis, keepdims)",
    "count_nonzero(x, axis=None, keepdims=False)": "sum(x != 0, axis, keepdims)",
    "outer(a, b)": "reshape(a, (-1, 1)) * reshape(b, (-1,))",
    "round_decimals(x, decimals=0)": "rint(x * 10.0 ** decimals) / 10.0 ** decimals",
    "float4_e1m2(x)": "where(isnan(x), 0, clip(rint(4 * x), -7, 7) / 4)",
    "hifloat8(x)": (
        "a = abs(x); where(a >= 40960, x * inf, where(a < 2.0 ** -23, 0, where(a < 2.0 ** -22, sign(x) * 2.0 ** -22,"
        "where(a < 2.0 ** -15, float32(x, mantissa=0, round='away'),"
        "where((a < 2.0 ** -7) | (a >= 256), float32(x, mantissa=1, round='away'),"
        "where((a < 0.125) | (a >= 16), float32(x, mantissa=2, round='away'),"
        "float32(x, mantissa=3, round='away')))))))"
    ),
    "ravel(x)": "reshape(x, (-1,))",
    "tril(x, k=0)": "where(position(-1, x) <= position(-2, x) + k, x, 0)",
    "triu(x, k=0)": "where(position(-1, x) >= position(-2, x) + k, x, 0)",
}

SYNONYMS = {
    "absolute": "abs", "fabs": "abs", "round": "rint", "around": "rint", "fix": "trunc", "pow": "power",
    "remainder": "mod", "true_divide": "divide", "dot": "matmul", "amax": "max", "amin": "min", "clamp": "clip",
    "asin": "arcsin", "acos": "arccos", "atan": "arctan", "atan2": "arctan2", "asinh": "arcsinh", "acosh": "arccosh",
    "atanh": "arctanh", "lgamma": "gammaln", "bitwise_not": "invert", "concat": "concatenate", "flatten": "ravel",
    "permute_dims": "transpose", "cat": "concatenate", "unsqueeze": "expand_dims", "asarray": "array", "bool_": "bool",
    "dim": "axis", "keepdim": "keepdims", "a_min": "min", "a_max": "max", "indices": "index",
}  # fmt: skip

# Each operator's function, and how tightly it binds.
OPERATORS = {
    **{symbol: (name, 1) for symbol, name in (("<", "less"), ("<=", "less_equal"), (">", "greater"))},
    **{symbol: (name, 1) for symbol, name in ((">=", "greater_equal"), ("==", "equal"), ("!=", "not_equal"))},
    "|": ("bitwise_or", 2), "^": ("bitwise_xor", 3), "&": ("bitwise_and", 4),
    "<<": ("left_shift", 5), ">>": ("right_shift", 5), "+": ("add", 6), "-": ("subtract", 6),
    "*": ("multiply", 7), "/": ("divide", 7), "//": ("floor_divide", 7), "%": ("mod", 7), "@": ("matmul", 7),
    "**": ("power", 9),
}  # fmt: skip


def family(node: Node) -> str:
    return FUNCTIONS[node.op].family if node.op in FUNCTIONS else "leaf"


def symbol_of(op: str) -> str:
    """As a formula shows it. Words read better than `+`, `-`, `*` and `/` in a sentence."""
    return next((symbol for symbol, (name, binding) in OPERATORS.items() if name == op and binding < 6), op)
