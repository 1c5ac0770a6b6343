"""What the function holds in place of each array and NumPy scalar."""

from __future__ import annotations

import functools
import operator
import sys
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.trace import numbers
from workbench.trace.frames import StandIn

if TYPE_CHECKING:
    from workbench.trace.numpy.tracer import Tracer

_BINARY = {
    "add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "floordiv": "floor_divide",
    "mod": "remainder", "pow": "power", "matmul": "matmul", "and": "bitwise_and", "or": "bitwise_or",
    "xor": "bitwise_xor", "lshift": "left_shift", "rshift": "right_shift",
}  # fmt: skip
_OTHER = {
    "lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal", "eq": "equal", "ne": "not_equal",
    "neg": "negative", "pos": "positive", "abs": "absolute", "invert": "invert",
}  # fmt: skip
_DESCRIPTIONS = ("shape", "dtype", "ndim", "size", "itemsize", "nbytes", "strides", "flags", "device")


class _Thread(threading.local):
    tracer: Tracer | None = None  # None too while the tracer itself is at work


this_thread = _Thread()


def mapped(change: Callable[[Any], Any], value: Any) -> Any:
    """Change each member of nested lists, tuples, dicts and slices."""
    if type(value) in (list, tuple):
        return type(value)(mapped(change, member) for member in value)
    if type(value) is dict:
        return {key: mapped(change, member) for key, member in value.items()}
    if type(value) is slice:
        return slice(*mapped(change, (value.start, value.stop, value.step)))
    return change(value)


def leaves(value: Any) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, value)
    return found


def real(value: Any) -> Any:
    """What NumPy would have had without the trace."""
    return mapped(lambda leaf: leaf.value if type(leaf) in (Array, RecordedFunction) else numbers.plain(leaf), value)


def for_torch(value: Any) -> Any:
    """A tensor shares the array's memory, and so its tree."""
    if type(value) is not Array:
        return value
    return sys.modules["torch"].from_numpy(value.array) if isinstance(value, np.ndarray) else value.item()


def apply(name: str, function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    if this_thread.tracer is not None:
        return this_thread.tracer.apply(name, function, args, keywords)
    for leaf in leaves((args, keywords)):
        if type(leaf) is Array:
            leaf.tracer.used_elsewhere()
    return function(*real(args), **real(keywords))


class RecordedFunction:
    """A function of NumPy, or one of its scalar types, whose calls are recorded."""

    def __init__(self, name: str, value: Any) -> None:
        self.name, self.value = name, value
        if isinstance(value, type):
            self.name, self.dtype = "array", np.dtype(value)

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        return apply(self.name, self.value, *args, **keywords)

    def __getattr__(self, name: str) -> Any:
        found = getattr(object.__getattribute__(self, "value"), name)
        is_method = isinstance(self.value, np.ufunc) and callable(found)
        return RecordedFunction(f"{self.name}.{name}", found) if is_method else found

    def __eq__(self, other: object) -> bool:
        return bool(self.value == real(other))

    def __hash__(self) -> int:
        return hash(self.value)

    def __repr__(self) -> str:
        return repr(self.value)

    def __instancecheck__(self, instance: Any) -> bool:
        return isinstance(instance, self.value)


class Array(StandIn):
    __slots__ = ("tracer", "value", "unmasked")

    def __init__(self, tracer: Tracer, value: Any) -> None:
        self.tracer, self.value = tracer, value
        self.array = np.asarray(value)  # a scalar needs memory of its own, by which the recorder knows it
        self.unmasked: Any = None  # see indexing.py

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For `isinstance(x, np.ndarray)`."""
        return type(self.value)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *args: Any, **keywords: Any) -> Any:
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        return apply(name, getattr(ufunc, method), *args, **keywords)

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Any:
        return apply(function.__name__, function, *args, **keywords)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), keywords: Any = None) -> Any:
        return function(*mapped(for_torch, args), **mapped(for_torch, keywords or {}))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        found = getattr(self.value, name)
        if name in _DESCRIPTIONS:
            return found
        if name == "flat":
            return self.reshape(-1)
        if callable(found):
            return functools.partial(apply, name, lambda x, *a, **k: getattr(x, name)(*a, **k), self)
        return apply(name, operator.attrgetter(name), self)

    def __len__(self) -> int:
        return len(self.value)

    def __iter__(self) -> Iterator[Any]:
        return (self[number] for number in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        return apply("getitem", operator.getitem, self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        apply("setitem", operator.setitem, self, key, value)

    def __deepcopy__(self, memo: Any = None) -> Any:
        return self.copy()

    __copy__ = __deepcopy__

    def __round__(self, digits: int | None = None) -> Any:
        return int(self.round()) if digits is None else self.round(digits)

    def item(self, *key: Any) -> Any:
        if key:
            return (self.reshape(-1)[key] if len(key) == 1 and not isinstance(key[0], tuple) else self[key]).item()
        return self.tracer.looked(self, self.value.item())

    def tolist(self) -> Any:
        return self.tracer.looked(self, self.value.tolist())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        self.tracer.escaped(self)
        return np.array(self.value, dtype, copy=copy)

    def __repr__(self) -> str:
        return repr(self.value)

    def __format__(self, spec: str) -> str:
        return format(self.value, spec)


def _operator(name: str, function: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    return lambda *operands: apply(name, function, *(operands[::-1] if reflected else operands))


def _conversion(function: Callable[[Any], Any]) -> Callable[[Array], Any]:
    def convert(array: Array) -> Any:
        result = function(array.value)
        array.tracer.escaped(array, decides=function is bool)
        return result

    return convert


for _name, _ufunc in (_BINARY | _OTHER).items():
    setattr(Array, f"__{_name}__", _operator(_ufunc, getattr(operator, f"__{_name}__")))
for _name, _ufunc in _BINARY.items():
    setattr(Array, f"__r{_name}__", _operator(_ufunc, getattr(operator, f"__{_name}__"), reflected=True))
    setattr(Array, f"__i{_name}__", _operator(_ufunc, getattr(operator, f"__i{_name}__")))
setattr(Array, "__divmod__", _operator("divmod", divmod))  # noqa: B010
for _function in (bool, int, float, hash, operator.index):
    setattr(Array, f"__{_function.__name__}__", _conversion(_function))  # type: ignore[arg-type]
