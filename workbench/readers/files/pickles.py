"""The values in a pickle. Every name in it is replaced by a stand-in from this package, so nothing is run."""

from __future__ import annotations

import functools
import io
import pickle
import pickletools
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NoReturn

import numpy as np

from workbench.case import Scalar, Tensor
from workbench.errors import MAX_HEADER_BYTES, InputError
from workbench.messages import tr
from workbench.readers.files.elements import element_type

Members = dict[str, Callable[[], Tensor | Scalar]]  # how to read each value of a file, by name
_MAX_VALUES = 100_000
_MAX_NESTED = 5_000
_MAX_NAMES = 1_000
_OPCODES = {
    "PROTO", "FRAME", "STOP", "MARK", "GLOBAL", "STACK_GLOBAL", "REDUCE", "NEWOBJ", "BUILD", "BINPERSID", "BINPUT",
    "LONG_BINPUT", "MEMOIZE", "BINGET", "LONG_BINGET", "NONE", "NEWTRUE", "NEWFALSE", "BININT", "BININT1", "BININT2",
    "LONG1", "BINFLOAT", "BINUNICODE", "SHORT_BINUNICODE", "BINBYTES", "SHORT_BINBYTES", "EMPTY_TUPLE", "TUPLE",
    "TUPLE1", "TUPLE2", "TUPLE3", "EMPTY_LIST", "APPEND", "APPENDS", "EMPTY_DICT", "SETITEM", "SETITEMS",
    "EMPTY_SET", "ADDITEMS", "FROZENSET",
}  # fmt: skip


class Deferred:
    """A value that is made after loading, so that the pickle cannot alter it and a fault in it costs only itself."""

    __slots__ = ("make", "state")

    def __init__(self, make: Callable[[Any], Any]) -> None:
        self.make = make
        self.state: Any = None

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def append(self, *_: Any) -> None:
        """What a pickle puts into an unknown container is dropped."""

    __setitem__ = append

    def value(self) -> Any:
        return self.make(self.state)


class _Mapping(dict):
    """Stands for OrderedDict. The attributes that a state dict carries are dropped."""

    def __setstate__(self, state: Any) -> None:
        pass


def _refuse(name: str, *_: Any) -> NoReturn:
    message = tr(
        "names {name!r}, which is not a tensor and is never run; save plain tensors and numbers", name=name[:80]
    )
    raise InputError(message)


def _dtype(spelling: Any, *_: Any) -> Deferred:
    if isinstance(spelling, type):  # one of ml_dtypes' types
        return Deferred(lambda state: element_type(spelling.__name__))
    return Deferred(lambda state: np.dtype(f"{state[1]:s}{spelling:s}".replace("O8", "O")))


def _array(raw: Any, dtype: Deferred, shape: tuple[int, ...], fortran: bool) -> Any:
    if dtype.value().hasobject:  # then `raw` is the list of its members
        return raw if shape else raw[0]
    values = np.frombuffer(raw, dtype.value()).reshape(shape, order="F" if fortran else "C")
    return Tensor.of(values) if values.dtype.kind not in "US" else text_scalar(values)


def _scalar(dtype: Deferred, raw: bytes) -> Deferred:
    def make(state: Any) -> Scalar:
        values = np.frombuffer(raw, dtype.value())
        return text_scalar(values) if values.dtype.kind in "US" else Scalar.of(values[0])

    return Deferred(make)


def text_scalar(values: np.ndarray) -> Scalar:
    """A NumPy array of strings as one string."""
    texts = np.strings.decode(values, "utf-8", "replace") if values.dtype.kind == "S" else values
    return Scalar.of(", ".join(texts.ravel().tolist()))


_STAND_INS: dict[str, Callable[..., Any]] = {
    "collections.OrderedDict": lambda: _Mapping(),
    "collections.defaultdict": lambda *_: _Mapping(),
    "__builtin__.bytes": lambda: b"",
    "numpy.dtype": _dtype,
    "numpy.core.multiarray.scalar": _scalar,
    "numpy.core.multiarray._reconstruct": lambda *_: Deferred(lambda s: _array(s[4], s[2], s[1], s[3])),
}


class Unpickler(pickle.Unpickler):
    def __init__(self, program: bytes, stand_ins: Mapping[str, Callable[..., Any]]) -> None:
        _check(program)
        super().__init__(io.BytesIO(program))
        encode = functools.cache(lambda text, encoding: text.encode("latin-1"))  # how protocol 2 writes bytes
        self._stand_ins: dict[str, Callable[..., Any]] = {**_STAND_INS, "_codecs.encode": encode, **stand_ins}
        self._classes: dict[str, type] = {}

    def find_class(self, module: str, name: str) -> Any:
        """A new class, because a pickle can set the attributes of what it names. Calling it calls the stand-in."""
        full = f"{module.replace('numpy._core', 'numpy.core')}.{name}"
        if full not in self._classes:
            if len(self._classes) > _MAX_NAMES:
                message = tr("names more than {limit:,} classes; save plain tensors and numbers", limit=_MAX_NAMES)
                raise InputError(message)
            stand_in = self.stand_in(full)
            self._classes[full] = type(name, (), {"__new__": lambda _, *arguments: stand_in(*arguments)})
        return self._classes[full]

    def stand_in(self, name: str) -> Callable[..., Any]:
        return self._stand_ins.get(name, lambda *_: Deferred(partial(_refuse, name)))


def _check(program: bytes) -> None:
    """Refuse what would make the unpickler allocate, recurse or hash without bound.

    The walk keeps, in place of each value, how many values hashing it would visit.
    """
    if len(program) > MAX_HEADER_BYTES:
        raise InputError(tr("its pickle is larger than {limit} MiB; save fewer values", limit=MAX_HEADER_BYTES >> 20))
    stack: list[int] = []
    marks: list[int] = []
    memo: dict[int, int] = {}
    for opcode, argument, _ in pickletools.genops(program):
        name = opcode.name
        if name not in _OPCODES or name.endswith(("PUT", "FRAME")) and int(argument or 0) > len(program):
            message = tr("uses the pickle instruction {name}, which no tensor needs; save plain tensors", name=name)
            raise InputError(message)
        if name == "MARK":
            marks.append(len(stack))
        elif name.endswith(("PUT", "MEMOIZE")):
            memo[len(memo) if argument is None else argument] = stack[-1]
        elif name.endswith("GET"):
            stack.append(memo[argument or 0])
        else:
            before = opcode.stack_before
            marked = pickletools.markobject in before
            start = marks.pop() - before.index(pickletools.markobject) if marked else len(stack) - len(before)
            # A call's result may be, or hold, its arguments. Lists, dicts and sets cannot be hashed.
            weight = 1 if name.startswith(("APPEND", "SETITEM", "ADDITEMS")) else 1 + sum(stack[start:])
            stack[start:] = [weight] * len(opcode.stack_after)
            if weight > _MAX_NESTED:
                message = tr(
                    "holds a tuple of over {limit:,} values; save a list or dict of tensors", limit=_MAX_NESTED
                )
                raise InputError(message)


def members_of(saved: Any, name: str = "") -> Members:
    """Each tensor and each other value, named by its place: "" alone, or such as "layer.0"."""
    found: Members = {}
    pending = [(name, saved)]
    for place, value in pending:
        if isinstance(value, dict | list | tuple) and not _is_numbers(value):
            parts = value.items() if isinstance(value, dict) else enumerate(value)
            pending += [(f"{place}.{key}".lstrip(".")[:200], part) for key, part in parts if isinstance(key, str | int)]
        else:
            found[place] = partial(_argument, value)
        if len(pending) > _MAX_VALUES:
            message = tr("holds more than {limit:,} values; save only the operator's arguments", limit=_MAX_VALUES)
            raise InputError(message)
    return found


def _is_numbers(value: dict | list | tuple) -> bool:
    if isinstance(value, dict) or len(value) > _MAX_NESTED:
        return False
    return all(isinstance(member, int | float) for member in value)


def _argument(value: Any) -> Tensor | Scalar:
    if isinstance(value, Deferred):
        value = value.value()
    if isinstance(value, type):
        _refuse(value.__name__)
    if isinstance(value, Tensor | Scalar):
        return value
    if value is None or isinstance(value, int | float | str) or isinstance(value, list | tuple) and _is_numbers(value):
        return Scalar.of(value)
    raise InputError(tr("holds bytes or objects, which are not numbers; save plain tensors and numbers"))
