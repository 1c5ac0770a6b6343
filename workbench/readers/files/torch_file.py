"""`torch.save` files, read without torch."""

from __future__ import annotations

import functools
import io
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from workbench.case import Tensor, dense_strides
from workbench.errors import MAX_HEADER_BYTES, InputError
from workbench.messages import tr
from workbench.readers.files.archive import member_bytes
from workbench.readers.files.elements import element_type, is_packed, unpack
from workbench.readers.files.pickles import Deferred, Members, Unpickler, members_of

_STORAGES = {
    "Float": "float32", "Double": "float64", "Half": "float16", "BFloat16": "bfloat16", "Long": "int64",
    "Int": "int32", "Short": "int16", "Char": "int8", "Byte": "uint8", "Bool": "bool", "Untyped": "uint8",
    "ComplexFloat": "complex64", "ComplexDouble": "complex128",
}  # fmt: skip


class _Storage(NamedTuple):
    dtype: str
    key: str
    read: Callable[[str], np.ndarray]


def _tensor(storage: _Storage, name: str, offset: int, shape: Any, strides: Any, flags: Any) -> Tensor:
    shape = tuple(int(n) for n in shape)
    strides = tuple(int(n) for n in strides)
    if name.endswith("_x2"):  # each element is a pair along the last axis
        if strides[-1:] != (1,):
            raise InputError(tr("holds a strided view of packed 4-bit values; save a contiguous one"))
        shape = (*shape[:-1], shape[-1] * 2)
        strides = (*(n * 2 for n in strides[:-1]), 1)
        offset = offset * 2
    dtype = element_type(name.removesuffix("_x2"))
    values = unpack(storage.read(storage.key), dtype)
    if flags and flags.get("neg"):  # torch negates such a view only when it is read
        values = np.negative(values)
    return Tensor(dtype, shape, strides, int(offset), values)


def _rebuild_v2(storage: _Storage, offset: int, shape: Any, strides: Any, *rest: Any) -> Deferred:
    flags = rest[2] if len(rest) > 2 else None
    return Deferred(lambda _: _tensor(storage, storage.dtype, offset, shape, strides, flags))


def _rebuild_v3(storage: _Storage, offset: int, shape: Any, strides: Any, *rest: Any) -> Deferred:
    flags = rest[3] if len(rest) > 3 else None
    return Deferred(lambda _: _tensor(storage, rest[2], offset, shape, strides, flags))


def _first(value: Any, *_: Any) -> Any:
    return value


_STAND_INS: dict[str, Callable[..., Any]] = {
    "torch._utils._rebuild_tensor_v2": _rebuild_v2,
    "torch._utils._rebuild_tensor_v3": _rebuild_v3,
    "torch._utils._rebuild_parameter": _first,
    "torch._utils._rebuild_parameter_with_state": _first,
    "torch._tensor._rebuild_from_type_v2": lambda rebuild, kind, arguments, state: rebuild(*arguments),
    "torch.Size": _first,
    # These cannot change a result. An empty dict has no members, so they are left out.
    "torch.device": lambda *_: {},
    "torch.torch_version.TorchVersion": lambda *_: {},
}


class _TorchUnpickler(Unpickler):
    def __init__(self, program: bytes, read: Callable[[str], np.ndarray]) -> None:
        super().__init__(program, _STAND_INS)
        self._read = read

    def find_class(self, module: str, name: str) -> Any:
        if module in ("torch", "torch.storage") and name.removesuffix("Storage") in _STORAGES:
            return _STORAGES[name.removesuffix("Storage")]
        if module == "torch" and name.startswith(("float", "bfloat", "int", "uint", "bool", "complex")):
            return name
        return super().find_class(module, name)

    def stand_in(self, name: str) -> Callable[..., Any]:
        return _first if name.startswith("torch.return_types.") else super().stand_in(name)

    def persistent_load(self, identity: Any) -> _Storage:
        _, dtype, key, *_ = identity
        return _Storage(dtype, key, self._read)


def members(archive: zipfile.ZipFile, dtype: np.dtype | None = None) -> Members:
    """Each tensor keeps its whole storage and strides. They can be read while the archive is open."""
    names = archive.namelist()
    folder = names[0].partition("/")[0] + "/"
    if archive.getinfo(f"{folder}data.pkl").file_size > MAX_HEADER_BYTES:
        raise InputError(tr("its index is larger than {limit} MiB; save fewer tensors", limit=MAX_HEADER_BYTES >> 20))
    if f"{folder}byteorder" in names and bytes(member_bytes(archive, f"{folder}byteorder")) != b"little":
        raise InputError(tr("is big-endian; save it again on a little-endian machine"))
    read = functools.cache(lambda key: member_bytes(archive, f"{folder}data/{key:s}"))
    saved = _TorchUnpickler(bytes(member_bytes(archive, f"{folder}data.pkl")), read).load()
    if isinstance(saved, dict) and "ttk_raw_bytes" in saved:
        return {"": lambda: _raw_dict(saved, dtype)}
    return members_of(saved)


def open_archive(source: Path | io.BytesIO) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(source)
    except zipfile.BadZipFile as error:
        why = tr("is not the zip archive that torch.save has written since version 1.6; save it again")
        raise InputError(why) from error


def _raw_dict(saved: dict[str, Any], dtype: np.dtype | None) -> Tensor:
    """TTK's form for dtypes that torch lacks: one byte for each element."""
    if dtype is None:
        raise InputError(tr("does not record its dtype; add it, as :int4"))
    raw = saved["ttk_raw_bytes"].value().array.reshape(-1)
    shape = tuple(int(n) for n in saved["ttk_shape"])
    return Tensor(dtype, shape, dense_strides(shape), 0, (raw & 15 if is_packed(dtype) else raw).view(dtype))
