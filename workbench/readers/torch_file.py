"""`torch.save` files, read without torch. The pickle can name only the stand-ins listed here, so it runs nothing."""

from __future__ import annotations

import io
import pickle
import pickletools
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from workbench.case import Tensor, dense_strides
from workbench.errors import MAX_HEADER_BYTES, InputError
from workbench.readers.archive import member_bytes
from workbench.readers.elements import element_type, is_packed, unpack

_STORAGES = {
    "Float": "float32", "Double": "float64", "Half": "float16", "BFloat16": "bfloat16", "Long": "int64",
    "Int": "int32", "Short": "int16", "Char": "int8", "Byte": "uint8", "Bool": "bool", "Untyped": "uint8",
    "ComplexFloat": "complex64", "ComplexDouble": "complex128",
}  # fmt: skip
_MAX_TENSORS, _MAX_NESTED = 100_000, 5_000


class _Mapping(dict):
    """Stands for OrderedDict. A state dict carries attributes, which a plain dict cannot take."""


def _rebuild(storage: tuple[str, np.ndarray], offset: int, shape: Any, strides: Any, *rest: Any) -> Tensor:
    name, raw = storage
    name = rest[2] if len(rest) > 2 and isinstance(rest[2], str) else name
    shape, strides = tuple(int(n) for n in shape), tuple(int(n) for n in strides)
    if name.endswith("_x2"):  # each element is a pair along the last axis
        if strides[-1:] != (1,):
            raise InputError("holds a strided view of packed 4-bit values; save a contiguous one")
        shape, strides, offset = (*shape[:-1], shape[-1] * 2), (*(n * 2 for n in strides[:-1]), 1), offset * 2
    dtype = element_type(name.removesuffix("_x2"))
    return Tensor(dtype, shape, strides, int(offset), unpack(raw, dtype))


_STAND_INS: dict[str, Callable[..., Any]] = {
    "torch._utils._rebuild_tensor_v2": _rebuild,
    "torch._utils._rebuild_tensor_v3": _rebuild,
    "torch._utils._rebuild_parameter": lambda tensor, *rest: tensor,
    "torch.Size": lambda sizes: tuple(sizes),
    "collections.OrderedDict": lambda: _Mapping(),
}


class _Unpickler(pickle.Unpickler):
    def __init__(self, program: bytes, archive: zipfile.ZipFile, folder: str) -> None:
        super().__init__(io.BytesIO(program))
        self.archive, self.folder = archive, folder
        self.storages: dict[str, np.ndarray] = {}

    def find_class(self, module: str, name: str) -> Any:
        if (stand_in := _STAND_INS.get(f"{module}.{name}")) is not None:
            return lambda *arguments: stand_in(*arguments)  # a fresh function, as a pickle can set its attributes
        if module in ("torch", "torch.storage") and name.removesuffix("Storage") in _STORAGES:
            return _STORAGES[name.removesuffix("Storage")]
        if module == "torch" and name.startswith(("float", "bfloat", "int", "uint", "bool", "complex")):
            return name
        raise InputError(
            f"names {f'{module}.{name}'[:80]!r}, which is not a tensor and is never run; save plain tensors"
        )

    def persistent_load(self, identity: Any) -> tuple[str, np.ndarray]:
        _, dtype, key, *_ = identity
        if key not in self.storages:
            self.storages[key] = member_bytes(self.archive, f"{self.folder}data/{key:s}")
        return dtype, self.storages[key]


# What torch.save writes. BUILD is dropped from the program, so that a pickle cannot alter a checked tensor.
_OPCODES = set(
    [
        "PROTO",
        "FRAME",
        "STOP",
        "MARK",
        "GLOBAL",
        "STACK_GLOBAL",
        "REDUCE",
        "BINPERSID",
        "BINPUT",
        "LONG_BINPUT",
        "MEMOIZE",
        "BINGET",
        "LONG_BINGET",
        "NONE",
        "NEWTRUE",
        "NEWFALSE",
        "BININT",
        "BININT1",
        "BININT2",
        "LONG1",
        "BINFLOAT",
        "BINUNICODE",
        "SHORT_BINUNICODE",
        "EMPTY_TUPLE",
        "TUPLE",
        "TUPLE1",
        "TUPLE2",
        "TUPLE3",
        "EMPTY_LIST",
        "APPEND",
        "APPENDS",
        "EMPTY_DICT",
        "SETITEM",
        "SETITEMS",
        "BUILD",
    ]
)


def _vetted(program: bytes) -> bytes:
    """The pickle, checked for what would make the unpickler allocate, recurse or hash without bound.

    The walk keeps, in place of each value, how many values hashing it would visit.
    """
    vetted, stack, marks, memo = bytearray(program), list[int](), list[int](), dict[int, int]()
    for opcode, argument, position in pickletools.genops(program):
        name = opcode.name
        if name not in _OPCODES or name.endswith(("PUT", "FRAME")) and int(argument or 0) > len(program):
            raise InputError(f"uses the pickle instruction {name}, which no tensor needs; save plain tensors")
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
            # A call's result may be, or hold, its arguments. Lists and dicts cannot be hashed.
            weight = 1 if name.startswith(("APPEND", "SETITEM")) else 1 + sum(stack[start:])
            stack[start:] = [weight] * len(opcode.stack_after)
            if weight > _MAX_NESTED:
                raise InputError(f"holds a tuple of over {_MAX_NESTED:,} values; save a list or dict of tensors")
        if name == "BUILD":
            vetted[position or 0] = pickle.POP[0]
    return bytes(vetted)


def read_tensors(source: Path | io.BytesIO, dtype: np.dtype | None = None) -> dict[str, Tensor]:
    """Each tensor with its whole storage and strides, named by its place: "" alone, or such as "layer.0"."""
    if not zipfile.is_zipfile(source):
        if isinstance(source, Path):
            source.stat()
        raise InputError("is not the zip archive that torch.save has written since version 1.6; save it again")
    with zipfile.ZipFile(source) as archive:
        names = archive.namelist()
        folder = names[0].partition("/")[0] + "/"
        if archive.getinfo(f"{folder}data.pkl").file_size > MAX_HEADER_BYTES:
            raise InputError(f"its index is larger than {MAX_HEADER_BYTES >> 20} MiB; save fewer tensors")
        if f"{folder}byteorder" in names and bytes(member_bytes(archive, f"{folder}byteorder")) != b"little":
            raise InputError("is big-endian; save it again on a little-endian machine")
        saved = _Unpickler(_vetted(bytes(member_bytes(archive, f"{folder}data.pkl"))), archive, folder).load()
    if isinstance(saved, dict) and "ttk_raw_bytes" in saved:
        return {"": _raw_dict(saved, dtype)}
    return _flatten(saved)


def _raw_dict(saved: dict[str, Any], dtype: np.dtype | None) -> Tensor:
    """TTK's form for dtypes that torch lacks: one byte for each element."""
    if dtype is None:
        raise InputError("does not record its dtype; add it, as :int4")
    raw, shape = saved["ttk_raw_bytes"].array.reshape(-1), tuple(int(n) for n in saved["ttk_shape"])
    return Tensor(dtype, shape, dense_strides(shape), 0, (raw & 15 if is_packed(dtype) else raw).view(dtype))


def _flatten(saved: Any) -> dict[str, Tensor]:
    found, pending = {}, [("", saved)]
    for name, value in pending:
        if isinstance(value, Tensor):
            found[name] = value
        elif isinstance(value, dict | list | tuple):
            parts = value.items() if isinstance(value, dict) else enumerate(value)
            pending += [(f"{name}.{key}".lstrip(".")[:200], part) for key, part in parts if isinstance(key, str | int)]
        if len(pending) > _MAX_TENSORS:
            raise InputError(f"holds more than {_MAX_TENSORS:,} values; save only the operator's tensors")
    return found
