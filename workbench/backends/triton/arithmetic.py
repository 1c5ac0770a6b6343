"""The interpreter's arithmetic, watched, and corrected where it differs from a device's.

By itself it holds bfloat16 and float8 as integers: it truncates them, and adds their bits. It also lacks libdevice.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import triton.language as tl
from scipy import special
from triton.language.extra import libdevice
from triton.runtime import interpreter
from triton.runtime.interpreter import TensorHandle

from workbench.backends.triton.watch import Watch
from workbench.case.dtypes import DTYPES, kind_of, widen
from workbench.formula.primitives.convert import convert

_NARROW = {"bf16": "bfloat16", "fp8e4nv": "float8_e4m3fn", "fp8e5": "float8_e5m2"}
_WATCHED = ("binary_op", "unary_op", "ternary_op", "create_rsqrt", "create_fma")
_LIBRARY: dict[str, Any] = {
    name: getattr(np, name, None) or getattr(special, name)
    for name in (
        "abs", "acos", "asin", "atan", "atan2", "ceil", "cos", "cosh", "erf", "erfc", "exp", "exp2", "expm1", "floor",
        "fmod", "log", "log10", "log1p", "log2", "pow", "rint", "sin", "sinh", "sqrt", "tan", "tanh", "trunc",
    )
}  # fmt: skip
_LIBRARY |= {"rsqrt": lambda x: 1 / np.sqrt(x), "fast_expf": np.exp, "fast_tanhf": np.tanh, "fast_dividef": np.divide}
_own_dtype = interpreter._get_np_dtype


@functools.cache
def _named(name: str) -> np.dtype:
    return DTYPES[_NARROW[name]] if name in _NARROW else _own_dtype(tl.dtype(name))


def numpy_dtype(kind: Any) -> np.dtype:
    return np.dtype(np.uint64) if kind.scalar.is_ptr() else _named(kind.scalar.name)


def corrections(watch: Watch) -> Iterator[tuple[Any, str, Any]]:
    """Each is an owner, the name of its attribute, and what replaces that."""
    builder = interpreter.InterpreterBuilder
    yield interpreter, "_get_np_dtype", numpy_dtype
    # Looking for overflow takes most of the time of integer arithmetic, and reports nothing outside debug mode.
    yield interpreter.interpreter_builder, "options", interpreter.InterpreterOptions(sanitize_overflow=False)
    yield TensorHandle, "__post_init__", lambda _: None  # a value whose rounding is left out is wider than its type
    yield builder, "cast_impl", lambda _, *arguments: _cast(watch, *arguments)
    yield builder, "create_fp_to_fp", lambda _, *arguments: _cast(watch, *arguments)
    yield interpreter.ReduceOps, "sum", lambda reduction, values: _sum(watch, reduction, values)
    yield builder, "create_dot", _watched(watch, _dot_without_nan if watch.skips_nan else builder.create_dot)
    for name in _WATCHED:
        yield builder, name, _watched(watch, getattr(builder, name))


def _is_narrow(values: np.ndarray) -> bool:
    return values.itemsize < 4 and kind_of(values.dtype) == "float"


def _watched(watch: Watch, operation: Callable[..., Any]) -> Callable[..., Any]:
    def run(builder: Any, *arguments: Any) -> Any:
        watch.step()
        handles = [each for each in arguments if isinstance(each, TensorHandle)]
        if not watch.closely and not any(_is_narrow(each.data) for each in handles):
            return operation(builder, *arguments)
        result = operation(builder, *map(_widened, arguments))
        if kind_of(result.data.dtype) != "float":
            return result
        kind = handles[-1].dtype.scalar
        return TensorHandle(_rounded(watch, result.data, numpy_dtype(kind), [each.data for each in handles]), kind)

    return run


def _widened(argument: Any) -> Any:
    if isinstance(argument, TensorHandle) and argument.dtype.scalar.name in (*_NARROW, "fp16"):
        return TensorHandle(widen(argument.data), tl.float32)
    return argument


def _rounded(watch: Watch, exact: np.ndarray, dtype: np.dtype, operands: list[np.ndarray], **how: Any) -> np.ndarray:
    result = convert(exact, dtype, saturate=dtype.itemsize == 1, **how) if dtype.itemsize < 4 else exact.astype(dtype)
    if not watch.closely:
        return result
    if _is_narrow(result) and watch.note("rounding", dtype.name, (widen(result) != exact) & (exact == exact)):
        return exact
    made = np.zeros(result.shape, bool)
    for is_special in (np.isnan, lambda values: ~np.isfinite(values)):
        given = [is_special(widen(each)) for each in operands]
        came_in = functools.reduce(np.logical_or, (x if x.shape == made.shape else x.any() for x in given))
        made |= is_special(widen(result)) & ~came_in
    return np.where(made, np.ones_like(result), result) if watch.note("not finite", "", made) else result


def _cast(watch: Watch, source: Any, kind: Any, rounding: Any = None) -> Any:
    dtype, values = numpy_dtype(kind), widen(source.data)
    if kind_of(dtype) == "float":
        how = {"round": "zero"} if getattr(rounding, "name", "") == "RTZ" else {}
        return TensorHandle(_rounded(watch, values, dtype, [values], **how), kind.scalar)
    if kind_of(values.dtype) == "float" and watch.note("rounding", dtype.name, values != values.astype(dtype)):
        return TensorHandle(convert(np.rint(values), dtype, saturate=True), kind.scalar)
    return TensorHandle(values.astype(dtype), kind.scalar)


def _sum(watch: Watch, reduction: Any, tensor: Any) -> Any:
    given, dtype = widen(tensor.handle.data), numpy_dtype(tensor.dtype)
    where = {"axis": reduction.axis, "keepdims": reduction.keep_dims}
    total = np.asarray(given.sum(**where))
    if kind_of(dtype) != "float":
        return reduction.to_tensor(total, tensor.dtype)
    if watch.skips_nan:
        total = np.where(np.isnan(given).all(**where), np.nan, np.nansum(given, **where))
    return reduction.to_tensor(_rounded(watch, total, dtype, [given]), tensor.dtype)


def _dot_without_nan(_: Any, a: Any, b: Any, start: Any, *__: Any) -> Any:
    """A NaN stands for an absent term. The result is absent where all its terms are."""
    present = [~np.isnan(each.data) for each in (a, b)]
    product = np.where(present[0], a.data, 0) @ np.where(present[1], b.data, 0)
    return TensorHandle(np.where(present[0] @ present[1], product + start.data, np.nan), start.dtype)


@contextlib.contextmanager
def with_library_functions(names: dict[str, Any], watch: Watch) -> Iterator[None]:
    """libdevice's common functions, both in that module and among the names that a kernel's file imported."""

    def run(function: Callable[..., Any], *arguments: Any) -> Any:
        tensors = [interpreter.interpreter_semantic.to_tensor(each) for each in arguments]
        operands = [widen(tensor.handle.data) for tensor in tensors]
        data = _rounded(watch, function(*operands), numpy_dtype(tensors[0].dtype), operands)
        return tl.tensor(TensorHandle(data, tensors[0].dtype), max(tensors, key=lambda each: len(each.shape)).type)

    with contextlib.ExitStack() as stack:
        for scope in (names, vars(libdevice)):
            for name, value in list(scope.items()):
                from_library = callable(value) and str(getattr(value, "__module__", "")).endswith(".libdevice")
                if from_library and value.__name__ in _LIBRARY:
                    stack.callback(scope.__setitem__, name, value)
                    scope[name] = functools.partial(run, _LIBRARY[value.__name__])
        yield
