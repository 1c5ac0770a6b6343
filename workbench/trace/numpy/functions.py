"""NumPy's functions and methods, as formulas.

An entry takes the call's own arguments. It gives a tree, or computes with other NumPy functions, whose steps are then
recorded. If it gives None or does not take the arguments, the call is a view or one opaque step.
"""

from __future__ import annotations

import functools
import math
import re
import string
from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.case.dtypes import kind_of
from workbench.formula.language import FUNCTIONS, SYNONYMS
from workbench.formula.tree import Node, call, constant
from workbench.trace.numpy import indexing
from workbench.trace.numpy.array import apply, real, this_thread
from workbench.trace.numpy.indexing import tree

DESCRIBING = {
    "shape", "ndim", "size", "result_type", "can_cast", "issubdtype", "isscalar", "iscomplexobj", "isrealobj",
    "promote_types", "broadcast_shapes", "shares_memory", "may_share_memory", "seterr", "array2string",
}  # fmt: skip
# Each gives the same values in the same order, as a view or as a copy.
KEEPING_VALUES = {
    "array", "asarray", "asanyarray", "ascontiguousarray", "asfortranarray", "copy", "astype", "reshape", "ravel",
    "flatten", "real", "positive", "conjugate", "conj", "require", "getitem", "einsum", "squeeze", "expand_dims",
    "atleast_1d", "broadcast_to",
}  # fmt: skip
_COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
_UFUNCS = {
    "reciprocal": "1 / a", "expit": "sigmoid(a)", "psi": "digamma(a)", "logit": "log(a / (1 - a))",
    "ndtr": "0.5 * erfc(-a / sqrt(2))", "log_expit": "-logaddexp(0, -a)", "xlogy": "where(a == 0, 0, a * log(b))",
    "float_power": "a ** float64(b)", "ldexp": "a * exp2(b)", "heaviside": "where(a == 0, b, maximum(sign(a), 0))",
    "deg2rad": "a * (pi / 180)", "radians": "a * (pi / 180)", "rad2deg": "a * (180 / pi)", "degrees": "a * (180 / pi)",
    "isposinf": "a == inf", "isneginf": "a == -inf", "lcm": "abs(a // gcd(a, b) * b)", "matmul": "a @ b",
    "vecdot": "sum(a * b, -1)", "outer": "outer(a, b)", "vdot": "sum(ravel(a) * ravel(b))",
    "sinc": "where(a == 0, 1, sin(pi * a) / (pi * a))", "where": "where(a, b, c)",
}  # fmt: skip
_REDUCTIONS = {
    "add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min", "logical_or": "any", "logical_and": "all",
}  # fmt: skip


def _array(value: Any, dtype: Any = None) -> Any:
    return apply("asarray", np.asarray, value, dtype)


def _elementwise(text: str) -> Callable[..., Any]:
    count = len(set(re.findall(r"\b[abc]\b", text)))

    def entry(*operands: Any, dtype: Any = None, casting: Any = None, where: Any = True, out: Any = None) -> Any:
        if len(operands) != count:
            return None
        node = tree(text, *(x if dtype is None else _array(x, dtype) for x in operands))
        return node if where is True else tree("where(a, b, c)", where, node, out[0] if type(out) is tuple else out)

    return entry


def _comparison(name: str) -> Callable[..., Any]:
    """NumPy rounds a number to the array's dtype first, which decides the result where the two are then equal."""

    def entry(a: Any, b: Any) -> Node:
        dtype = np.result_type(*(x if np.isscalar(x) else np.asarray(x) for x in real((a, b))))

        def side(x: Any) -> Node:
            node = tree("a", x)
            if not np.isscalar(real(x)) or node.args or kind_of(dtype) != "float" or dtype.itemsize == 8:
                return node
            is_exact = float(dtype.type(real(x))) == node.get("value", float(real(x)))
            return node if is_exact else call(dtype.name, node)

        return call(name, side(a), side(b))

    return entry


def _reduction(name: str, usual_axis: int | None = None) -> Callable[..., Any]:
    def entry(a: Any, axis: Any = usual_axis, dtype: Any = None, *, keepdims: bool = False, **more: Any) -> Any:
        node = tree(f"{name}(a, axis, keepdims=keep)", _array(a, dtype), axis=axis, keep=keepdims)
        if name in ("max", "min") and more.keys() == {"initial"}:
            return tree(f"{name}imum(a, b)", node if np.size(a) else more["initial"], more["initial"])
        return None if more else node

    return entry


def _scan(name: str, usual_axis: int | None = None) -> Callable[..., Any]:
    return lambda a, axis=usual_axis, dtype=None: tree(f"{name}(a, axis)", _array(a, dtype), axis=axis)


def _spread(name: str) -> Callable[..., Any]:
    return lambda a, axis=None, dtype=None, *, ddof=0, keepdims=False: tree(
        f"{name}(a, axis, ddof, keep)", a, axis=axis, ddof=ddof, keep=keepdims
    )


def _same_values(a: Any, *more: Any, order: Any = "C", **rest: Any) -> Node | None:
    return tree("array(a)", a)


def _reshaped(a: Any, *more: Any, order: str = "C", **rest: Any) -> Node | None:
    is_row_major = order == "C" and not any(isinstance(x, str) and x != "C" for x in more)
    return _same_values(a) if is_row_major else None


def _arange(*ends: Any, dtype: Any = None) -> Node:
    plain = this_thread.tracer.option(ends)  # type: ignore[union-attr]
    start, _, step = (0, *plain, 1) if len(plain) == 1 else (*plain, 1)[:3]
    return tree("arange(n) * a + b", step, start, n=len(np.arange(*plain)))


def _diagonals(test: str) -> Callable[..., Any]:
    return lambda N, M=None, k=0, dtype=None: tree(
        f"arange(m) {test} expand_dims(arange(n), 1) + k", n=N, m=N if M is None else M, k=k
    )


def _joined(at_least: Callable[..., Any], axis: int) -> Callable[..., Any]:
    def entry(arrays: Any) -> Any:
        parts = [at_least(_array(x)) for x in arrays]
        return np.concatenate(parts, min(axis, parts[0].ndim - 1))

    return entry


def _dot(a: Any, b: Any) -> Any:
    return tree("a * b", a, b) if not np.ndim(a) * np.ndim(b) else tree("a @ b", a, b) if np.ndim(b) < 3 else None


def _tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    inner = (range(np.ndim(a) - axes, np.ndim(a)), range(axes)) if isinstance(axes, int) else map(np.ravel, axes)
    left, right = list(string.ascii_lowercase[: np.ndim(a)]), list(string.ascii_uppercase[: np.ndim(b)])
    for first, second in zip(*inner):
        right[second] = left[first]
    kept = [letter for letter in left + right if (letter in left) != (letter in right)]
    return _einsum(f"{''.join(left)},{''.join(right)}->{''.join(kept)}", a, b)


def _einsum(subscripts: str, *operands: Any, optimize: Any = None, dtype: Any = None) -> Node:
    given, arrow, wanted = str.replace(subscripts, " ", "").partition("->")
    terms = given.split(",")
    counts = [np.ndim(x) - len(term) + 3 if "..." in term else 0 for term, x in zip(terms, operands)]
    batch = "".join(letter for letter in string.ascii_letters if letter not in subscripts)[: max(counts)]
    if not arrow:
        wanted = "..." + "".join(sorted(letter for letter in given if letter.isalpha() and given.count(letter) == 1))
    terms = [term.replace("...", batch[len(batch) - count :]) for term, count in zip(terms, counts)]
    form = f"{','.join(terms)}->{wanted.replace('...', batch)}"
    return tree(f"einsum(form, {', '.join(string.ascii_lowercase[: len(operands)])})", *operands, form=form)


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Node:
    return tree("clip(a, b, c)", a, min if a_min is None else a_min, max if a_max is None else a_max)


def _nan_to_num(x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Node:
    if np.result_type(real(x)).kind != "f":  # NumPy leaves the other types as they are
        return tree("a", x)
    largest = float(np.finfo(np.result_type(real(x))).max)
    ends = (largest if posinf is None else posinf), (-largest if neginf is None else neginf)
    return tree("where(isnan(a), b, where(a == inf, c, where(a == -inf, d, a)))", x, nan, *ends)


def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Node:
    near = "(abs(a - b) <= d + c * abs(b)) & isfinite(b) | (a == b)"
    return tree(f"{near} | isnan(a) & isnan(b)" if equal_nan else near, a, b, rtol, atol)


def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Node | None:
    if ord not in (None, "fro") and np.size(axis if axis is not None else np.shape(x)) != 1:
        return None
    texts: dict[Any, str] = {1: "sum(abs(a), axis, keep)", math.inf: "max(abs(a), axis, keep)"}
    texts |= dict.fromkeys((None, "fro", 2), "sqrt(sum(a * a, axis, keep))") | {0: "sum(a != 0, axis, keep)"}
    texts[-math.inf] = "min(abs(a), axis, keep)"
    return tree(texts.get(ord, "sum(abs(a) ** b, axis, keep) ** (1 / b)"), x, ord, axis=axis, keep=keepdims)


def _average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Any:
    if weights is None:
        return np.mean(a, axis, keepdims=keepdims)
    text = "sum(a * b, axis, keep) / sum(b, axis, keep)"
    return tree(text, a, weights, axis=axis, keep=keepdims) if np.shape(weights) == np.shape(a) else None


def _diff(a: Any, n: int = 1, axis: int = -1) -> Any:
    before = (slice(None),) * (axis % np.ndim(a))
    return a[(*before, slice(1, None))] - a[(*before, slice(-1))] if n == 1 else None


def _repeat(a: Any, repeats: Any, axis: Any = None) -> Node | None:
    return None if np.ndim(repeats) else tree("repeat(a, count, axis)", a, count=repeats, axis=axis)


def _pad(array: Any, pad_width: Any, mode: str = "constant", constant_values: Any = 0) -> Node | None:
    if mode not in ("constant", "edge", "wrap", "reflect", "symmetric"):
        return None
    (fill,) = [constant_values] if not np.ndim(constant_values) else set(np.ravel(constant_values).tolist())
    return tree("pad(a, widths, mode, b)", array, fill, widths=pad_width, mode=mode) if np.any(pad_width) else array


def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    pairs = reversed(list(zip(condlist, choicelist)))
    return functools.reduce(lambda rest, pair: tree("where(a, b, c)", *pair, rest), pairs, default)


def _bincount(x: Any, weights: Any = None, minlength: int = 0) -> Node:
    length = max(int(np.max(x, initial=-1)) + 1, int(minlength))
    return tree("index_add(broadcast_to(0, n), a, b)", x, 1 if weights is None else weights, n=(length,))


def _unpackbits(a: Any, axis: Any = None, bitorder: str = "big") -> Node | None:
    shifts = "7 - arange(8)" if bitorder == "big" else "arange(8)"
    return tree(f"expand_dims(a, -1) >> {shifts} & 1", a) if axis in (None, -1, np.ndim(a) - 1) else None


def _diag(v: Any, k: int = 0) -> Node | None:
    return tree("where(expand_dims(arange(n), 1) == arange(n), a, 0)", v, n=len(v)) if v.ndim == 1 and not k else None


def _frexp(a: Any) -> tuple[Node, Node]:
    exponent = tree("where((a == 0) | ~isfinite(a), 0, floor(log2(abs(a))) + 1)", a)
    return tree("a / exp2(b)", a, exponent), exponent


def _sorting(name: str) -> Callable[..., Any]:
    return lambda a, axis=-1, kind=None, *, stable=None: tree(f"{name}(a, axis)", a, axis=axis)


def _filled(value: int) -> Callable[..., Any]:
    return lambda *args, **keywords: constant(value)


_MAPS = {name: function for name, function in FUNCTIONS.items() if function.family == "map" and not function.options}
_TEXTS = {name: f"{name}({', '.join('abc'[: len(function.operands)])})" for name, function in _MAPS.items()}
_TEXTS |= {name: _TEXTS[ours] for name, ours in SYNONYMS.items() if ours in _TEXTS} | _UFUNCS
_ENTRIES: dict[str, Callable[..., Any]] = {
    **{name: _elementwise(text) for name, text in _TEXTS.items()},
    **{name: _comparison(name) for name in _COMPARISONS},
    **dict.fromkeys(KEEPING_VALUES, _same_values),
    **dict.fromkeys(("reshape", "ravel", "flatten"), _reshaped),
    **{name: _reduction(name) for name in (*_REDUCTIONS.values(), "mean", "nansum", "nanmax", "nanmin")},
    **{name: _reduction(name) for name in ("argmax", "argmin", "count_nonzero")},
    **{f"a{name}": _reduction(name) for name in ("max", "min")},
    **{f"{ufunc}.reduce": _reduction(name, 0) for ufunc, name in _REDUCTIONS.items()},
    **{f"{ufunc}.accumulate": _scan(f"cum{name}", 0) for ufunc, name in list(_REDUCTIONS.items())[:4]},
    **{name: _scan(name) for name in ("cumsum", "cumprod")},
    **{name: _spread(name) for name in ("var", "std")},
    **{name: _sorting(name) for name in ("sort", "argsort")},
    **dict.fromkeys(("zeros", "zeros_like", "empty", "empty_like"), _filled(0)),
    **dict.fromkeys(("ones", "ones_like"), _filled(1)),
    **dict.fromkeys(("full", "full_like"), lambda shape, fill_value, dtype=None: tree("array(a)", fill_value)),
    **dict.fromkeys(("fill", "copyto"), lambda a, value, casting=None: tree("array(a)", value)),
    **dict.fromkeys(
        ("round", "around"), lambda a, decimals=0: tree("round(a, n)" if decimals else "rint(a)", a, n=decimals)
    ),
    "arange": _arange,
    "tri": _diagonals("<="),
    "eye": _diagonals("=="),
    "tril": lambda m, k=0: tree("tril(a, k)", m, k=k) if np.ndim(m) > 1 else None,
    "triu": lambda m, k=0: tree("triu(a, k)", m, k=k) if np.ndim(m) > 1 else None,
    "concatenate": lambda arrays, axis=0, dtype=None: tree(
        "concatenate(a, axis)", list(map(_array, arrays)), axis=axis
    ),
    "stack": lambda arrays, axis=0, dtype=None: tree("stack(a, axis)", list(map(_array, arrays)), axis=axis),
    "append": lambda arr, values, axis=None: np.concatenate([_array(arr), _array(values)], axis),
    "hstack": _joined(np.atleast_1d, 1),
    "vstack": _joined(np.atleast_2d, 0),
    "dstack": _joined(np.atleast_3d, 2),
    "column_stack": _joined(lambda x: x if x.ndim > 1 else x[:, None], 1),
    "tile": lambda A, reps: tree("tile(a, reps)", A, reps=reps),
    "roll": lambda a, shift, axis=None: tree("roll(a, shift, axis)", a, shift=shift, axis=axis),
    "repeat": _repeat,
    "pad": _pad,
    "take": lambda a, indices, axis=None, *, mode="raise": tree(
        "take(a, b, axis, mode)", a, indices, axis=axis, mode=mode
    ),
    "take_along_axis": lambda arr, indices, axis=-1: tree("take_along_axis(a, b, axis)", arr, indices, axis=axis),
    "put_along_axis": lambda arr, indices, values, axis: tree(
        "scatter(a, b, c, axis)", arr, indices, values, axis=axis
    ),
    "unpackbits": _unpackbits,
    "diag": _diag,
    "bincount": _bincount,
    "getitem": indexing.read,
    "setitem": indexing.written,
    "add.at": functools.partial(indexing.written, adds=True),
    "dot": _dot,
    "inner": lambda a, b: _tensordot(a, b, (-1, -1)),
    "tensordot": _tensordot,
    "einsum": _einsum,
    "trace": lambda a, offset=0, axis1=0, axis2=1: np.diagonal(a, offset, axis1, axis2).sum(-1),
    "clip": _clip,
    "select": _select,
    "nan_to_num": _nan_to_num,
    "isclose": _isclose,
    "divmod": lambda a, b: (tree("a // b", a, b), tree("a % b", a, b)),
    "modf": lambda a: (tree("a - trunc(a)", a), tree("trunc(a)", a)),
    "frexp": _frexp,
    "norm": _norm,
    "average": _average,
    "diff": _diff,
    "ptp": lambda a, axis=None, *, keepdims=False: (
        np.max(a, axis, keepdims=keepdims) - np.min(a, axis, keepdims=keepdims)
    ),
    "nanmean": lambda a, axis=None, *, keepdims=False: tree(
        "nansum(a, axis, keep) / sum(~isnan(a), axis, keep)", a, axis=axis, keep=keepdims
    ),
    "softmax": lambda x, axis=None: tree("softmax(a, axis)", x, axis=axis),
    "log_softmax": lambda x, axis=None: tree("log_softmax(a, axis)", x, axis=axis),
    "logsumexp": lambda a, axis=None, *, keepdims=False: tree("logsumexp(a, axis, keep)", a, axis=axis, keep=keepdims),
}


def translated(name: str, args: Any, keywords: dict[str, Any]) -> Any:
    """A tree for each result of a call, or None. A method has the entry of the function of its name."""
    entry = _ENTRIES.get(name)
    if "where" not in keywords:
        keywords = {key: value for key, value in keywords.items() if key != "out"}
    try:
        found = entry and entry(*args, **keywords)
        if found is None or isinstance(found, indexing.Write):
            return found
        return [tree("a", member) for member in (found if isinstance(found, tuple) else (found,))]
    except (TypeError, ValueError, IndexError, AttributeError):  # NumPy itself will say if the call is wrong
        return None
