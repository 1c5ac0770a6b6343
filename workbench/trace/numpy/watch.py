"""Calls that NumPy does not announce, such as `np.asarray(x)`, `np.zeros(n)`, `float(x)` and `TABLE[index]`.

Nothing that the user's modules hold is changed. While a trace runs, a library's module gives recording functions to
the user's code in that thread, and its own to everyone else.
"""

from __future__ import annotations

import dis
import functools
import re
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CellType, CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from workbench.formula.language import FUNCTIONS, SYNONYMS
from workbench.formula.tree import call
from workbench.trace import frames, numbers
from workbench.trace.numpy.array import Array, RecordedFunction, for_torch, mapped, this_thread

_ARRAY_MODULES = re.compile(r"numpy(\.(linalg|fft|random|lib\.stride_tricks))?|scipy\.[a-z]+|ml_dtypes|en_dtypes")
_TO_TORCH = ("from_numpy", "tensor", "as_tensor", "asarray")
_watchers: Counter[ModuleType] = Counter()
_lock = threading.Lock()


class _Watched(ModuleType):
    def __getattribute__(self, name: str) -> Any:
        value = ModuleType.__getattribute__(self, name)
        if this_thread.tracer is None or name.startswith("_"):
            return value
        caller = sys._getframe(1)
        is_plugin_call = str(caller.f_globals.get("__name__")).startswith("workbench.readers")
        if not is_plugin_call and not frames.is_users(caller.f_globals, caller.f_code):
            return value
        # Compiled code has no frame of its own, and would crash on a stand-in.
        is_asked_for = _attributes_read(caller.f_code).get(caller.f_lasti) == name
        return _recording(value) if is_asked_for and not _is_importing(caller) else value


def _is_importing(frame: FrameType | None) -> bool:
    """A module that is imported during a trace would keep its stand-ins for good."""
    while frame is not None and frame.f_globals.get("__name__") != "workbench.trace.run":
        if frame.f_code.co_name == "<module>":
            return True
        frame = frame.f_back
    return False


@functools.lru_cache(maxsize=256)
def _attributes_read(code: CodeType) -> dict[int, str]:
    reading = ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM")
    return {step.offset: step.argval for step in dis.get_instructions(code) if step.opname in reading}


@contextmanager
def watching() -> Iterator[None]:
    names = [name for name in list(sys.modules) if _ARRAY_MODULES.fullmatch(name) or name in ("torch", "math")]
    modules = [sys.modules[name] for name in names if type(sys.modules[name]) in (ModuleType, _Watched)]
    with _lock:
        for module in modules:
            _watchers[module] += 1
            module.__class__ = _Watched
    try:
        yield
    finally:
        with _lock:
            for module in modules:
                _watchers[module] -= 1
                module.__class__ = _Watched if _watchers[module] else ModuleType


def _recording(value: Any) -> Any:
    """What stands in for a library's function."""
    if isinstance(value, type):
        is_scalar = issubclass(value, np.generic) and not value.__subclasses__()
        return RecordedFunction("array", value) if is_scalar else value
    if not callable(value) or type(value) is RecordedFunction:
        return value
    name, module = getattr(value, "__name__", ""), str(getattr(value, "__module__", None))
    if isinstance(value, np.ufunc) or module.partition(".")[0] in ("numpy", "scipy"):
        return RecordedFunction(name, value)
    if name in _TO_TORCH and module.partition(".")[0] == "torch":
        return functools.partial(_to_torch, value)
    return functools.partial(_math, value) if module == "math" else value


def _to_torch(function: Callable[..., Any], data: Any, *args: Any, **keywords: Any) -> Any:
    if type(data) is not Array:
        return function(mapped(for_torch, data), *args, **keywords)
    if function.__name__ == "from_numpy":
        return function(data.value)
    tensor, dtype = sys.modules["torch"].from_numpy(data.array), keywords.get("dtype", args[0] if args else None)
    copies = function.__name__ == "tensor" or bool(keywords.get("copy"))
    return tensor.to(dtype or tensor.dtype, copy=copies).requires_grad_(keywords.get("requires_grad", False))


def _math(function: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
    name = SYNONYMS.get(function.__name__, function.__name__)
    if name in ("isnan", "isinf", "isfinite") and type(args[0]) is Array:
        return bool(getattr(np, name)(args[0]))
    if (
        name not in FUNCTIONS
        or name in ("floor", "ceil", "trunc", "prod")
        or len(args) != len(FUNCTIONS[name].operands)
    ):
        return function(*args, **keywords)
    args = tuple(x.item() if type(x) is Array else x for x in args)
    if not any(isinstance(x, numbers.Number) for x in args):
        return function(*args)
    return numbers.traced(function(*args), call(name, *(getattr(x, "node", x) for x in args)))


class _FloatFunction(RecordedFunction):
    def __call__(self, value: Any = 0.0, /) -> Any:  # type: ignore[override]
        if hasattr(value, "dtype"):
            value = value.item()
        if not isinstance(value, numbers.Number):
            return float(value)
        return (
            value
            if isinstance(value, float)
            else numbers.traced(float(numbers.plain(value)), call("float64", value.node))
        )


class _Globals(dict):
    """A module's variables, as a traced function sees them."""

    def __getitem__(self, name: str) -> Any:
        if name == "float" and name not in self:
            return _FloatFunction("float", float)
        return followed(super().__getitem__(name))


def followed(value: Any) -> Any:
    """A function that sees stand-ins for the arrays and functions around it, or such a stand-in."""
    if (tracer := this_thread.tracer) is None or type(value) is Array:
        return value
    if isinstance(value, np.ndarray | np.floating):
        return tracer.stand_in(value)
    if isinstance(value, functools.partial):
        return functools.partial(followed(value.func), *value.args, **value.keywords)
    if isinstance(value, MethodType):
        return MethodType(followed(value.__func__), value.__self__)
    if not isinstance(value, FunctionType) or not frames.is_users(value.__globals__, value.__code__):
        return _recording(value)
    if type(value.__globals__) is _Globals:
        return value
    cells = tuple(map(_cell, value.__closure__ or ()))
    twin = FunctionType(value.__code__, _Globals(value.__globals__), value.__name__, value.__defaults__, cells)
    twin.__kwdefaults__, twin.__dict__ = value.__kwdefaults__, value.__dict__
    return twin


def _cell(cell: CellType) -> CellType:
    try:
        value = cell.cell_contents
    except ValueError:  # it has no value yet
        return cell
    if isinstance(value, FunctionType):  # it may be in its own closure, so it is followed only when it is called
        return CellType(functools.wraps(value)(lambda *args, **keywords: followed(value)(*args, **keywords)))
    return cell if (seen := followed(value)) is value else CellType(seen)
