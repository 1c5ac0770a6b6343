"""Files that hold plain tensors: .npy, .npz, .safetensors, .pt, ATB tensors and raw bytes."""

from __future__ import annotations

import ast
import math
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from workbench.case import Layout, Scalar, Shape, Tensor
from workbench.case.carried import as_pairs
from workbench.case.dtypes import dtype_named
from workbench.errors import MAX_HEADER_BYTES, InputError
from workbench.messages import listed, tr
from workbench.readers.files import torch_file
from workbench.readers.files.archive import member_bytes
from workbench.readers.files.elements import element_type, file_bytes, has_count, is_packed, unpack
from workbench.readers.files.pickles import Members, Unpickler, members_of, text_scalar
from workbench.readers.formats import atb
from workbench.readers.guard import natural, reading
from workbench.readers.literal import literal_or_text

TORCH_SUFFIXES = (".pt", ".pth")
ARCHIVE_SUFFIXES = (".npz", ".safetensors", *TORCH_SUFFIXES)
DESCRIBED_SUFFIXES = (".npy", *ARCHIVE_SUFFIXES)
_SAFETENSORS = {"F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2", "F8_E8M0": "float8_e8m0", "F4": "float4_e2m1"}


def dense(values: np.ndarray, shape: Shape) -> Tensor:
    """A row-major tensor over exactly these elements."""
    layout = Layout.dense(values.dtype, shape)
    if not has_count(values, layout.size):
        message = tr(
            "it holds {count:,} {dtype} elements but shape {shape} has {expected:,}; correct the dtype or the shape",
            count=values.size,
            dtype=values.dtype.name,
            shape=shape,
            expected=layout.size,
        )
        raise InputError(message)
    return Tensor(**vars(layout), storage=values[: layout.size])


def _npy_parts(raw: np.ndarray) -> tuple[dict[str, Any], np.ndarray]:
    """The header is read here because NumPy refuses `<f1`, which is how it saves float8_e5m2."""
    if bytes(raw[:6]) != b"\x93NUMPY":
        raise InputError(tr("is not a .npy file; for raw bytes, use the extension .bin and give a dtype and shape"))
    start = 10 if raw[6] == 1 else 12
    end = start + min(int.from_bytes(raw[8:start], "little"), 1 << 16)
    return ast.literal_eval(bytes(raw[start:end]).decode("latin-1").strip()), raw[end:]


def _npy_value(raw: np.ndarray, dtype: np.dtype | None) -> Tensor | Scalar:
    header, payload = _npy_parts(raw)
    if re.fullmatch(r"[<>|][US]\d+", str(header["descr"])):
        return text_scalar(np.frombuffer(payload, header["descr"]))
    return npy_tensor(raw, dtype)


def npy_tensor(raw: np.ndarray, dtype: np.dtype | None = None, pairs: bool = False) -> Tensor:
    """The bytes of a .npy file. `dtype` names the elements where the file cannot, as with bfloat16."""
    header, payload = _npy_parts(raw)
    shape = tuple(int(n) for n in header["shape"])
    spelled = header["descr"]
    if not isinstance(spelled, str) or not re.fullmatch(r"[<>|=]?[biufcV]\d\d?", spelled):
        message = tr(
            "holds {spelled!r} elements, which are not numbers; save a plain numeric array", spelled=str(spelled)[:30]
        )
        raise InputError(message)
    stored = dtype_named("float8_e5m2") if spelled[1:] == "f1" else np.dtype(spelled)
    if stored.kind == "V" and spelled[1:] != "f1":
        if dtype is None or dtype.itemsize != stored.itemsize:
            example = "bfloat16" if stored.itemsize == 2 else "float8_e4m3fn"
            message = tr(
                "does not record the dtype of its {size}-byte elements; add it, as :{example}",
                size=stored.itemsize,
                example=example,
            )
            raise InputError(message)
        stored = dtype
    payload = payload[: max(math.prod(shape), 0) * stored.itemsize]
    values = payload[: payload.size - payload.size % stored.itemsize].view(stored)
    if stored.kind == "c" and pairs:
        return Tensor.of(as_pairs(values.reshape(shape, order="F" if header["fortran_order"] else "C")))
    values = values.astype(element_type(stored.name), copy=False)
    if not header["fortran_order"]:
        return dense(values, shape)
    return Tensor(values.dtype, shape, dense(values, shape[::-1]).strides[::-1], 0, values)


@contextmanager
def _members(path: Path, dtype: np.dtype | None) -> Iterator[Members]:
    """How to read each value of a file that describes its own contents, by name."""
    suffix = path.suffix.lower()
    if suffix == ".npz":
        with zipfile.ZipFile(path) as archive:
            yield {key: read for name in archive.namelist() for key, read in _npz_members(archive, name, dtype).items()}
    elif suffix == ".safetensors":
        yield _safetensors_members(path)
    elif suffix in TORCH_SUFFIXES:
        with torch_file.open_archive(path) as archive:
            yield torch_file.members(archive, dtype)
    else:
        yield {"": partial(_npy_value, file_bytes(path), dtype) if suffix == ".npy" else partial(atb.read_tensor, path)}


def _npz_members(archive: zipfile.ZipFile, name: str, dtype: np.dtype | None) -> Members:
    """NumPy pickles what is not an array, such as None or a dict of attributes."""
    key = name.removesuffix(".npy")
    with archive.open(name) as member:
        pickled = b"'descr': '|O'" in member.read(64)
    if not pickled:
        return {key: lambda: _npy_value(member_bytes(archive, name), dtype)}
    program = bytes(_npy_parts(member_bytes(archive, name))[1])
    return members_of(Unpickler(program, {}).load().value(), key)


def _safetensors_members(path: Path) -> Members:
    import safetensors

    if int.from_bytes(file_bytes(path)[:8], "little") > MAX_HEADER_BYTES:
        message = tr("its header is damaged or larger than {limit} MiB; save it again", limit=MAX_HEADER_BYTES >> 20)
        raise InputError(message)
    with safetensors.safe_open(path, "numpy") as file:
        metadata = file.metadata() or {}
    entries = dict(safetensors.deserialize(path.read_bytes()))  # in a new order each time
    values = members_of({key: literal_or_text(metadata[key]) for key in sorted(metadata.keys() - entries.keys())})
    return {name: partial(_safetensor, entries[name]) for name in sorted(entries, key=natural)} | values


def _safetensor(entry: dict[str, Any]) -> Tensor:
    name = _SAFETENSORS.get(entry["dtype"]) or re.sub("^I", "int", entry["dtype"])
    return dense(unpack(np.frombuffer(entry["data"], np.uint8), element_type(name)), tuple(entry["shape"]))


def describes_itself(path: Path) -> bool:
    return path.suffix.lower() in DESCRIBED_SUFFIXES or atb.is_tensor(path)


def read_all(path: Path) -> dict[str, Tensor | Scalar | InputError]:
    """Every value of a .npz, .safetensors or .pt file by name, or why it cannot be read."""
    with reading(path), _members(path, None) as members:
        return {name: _value_or_error(read) for name, read in members.items()}


def _value_or_error(read: Callable[[], Tensor | Scalar]) -> Tensor | Scalar | InputError:
    try:
        return read()
    except InputError as error:
        return error


def read_value(path: Path, dtype: np.dtype | None = None, key: str | None = None) -> Tensor | Scalar:
    """One value of a file that describes its own contents. Without a key, its only value or its only tensor."""
    with reading(path), _members(path, dtype) as members:
        if key in members:
            return members[key]()
        if key is None and len(members) == 1:
            return next(iter(members.values()))()
        if key is None:
            values = [value for value in map(_value_or_error, members.values()) if not isinstance(value, Scalar)]
            if len(values) == 1 and isinstance(values[0], Tensor):
                return values[0]
        names = listed(list(members)[:12]) or tr("no tensor")
        raise InputError(tr("holds {names}; choose one, as {file}#NAME", names=names, file=path.name))


def read_tensor(path: str | Path, dtype: Any = None, shape: Shape | None = None, key: str | None = None) -> Tensor:
    """One tensor. Raw bytes need `dtype`, and are flat without `shape`. Other files keep their own dtype and shape."""
    path = Path(path)
    dtype = None if dtype is None else element_type(dtype)
    if describes_itself(path):
        if isinstance(value := read_value(path, dtype, key), Scalar):
            message = tr(
                "{path}: holds the value {value!r}, not a tensor; name a tensor", path=path, value=str(value.value)[:30]
            )
            raise InputError(message)
        return value
    with reading(path):
        raw = file_bytes(path)
        if dtype is None:
            message = tr("is raw bytes with no dtype or shape; add them, as {file}:float16:64x1021", file=path.name)
            raise InputError(message)
        values = unpack(raw, dtype)
        return dense(values, (values.size,) if shape is None else shape)


def as_dtype(tensor: Tensor, dtype: np.dtype) -> Tensor:
    """The tensor as `dtype`, where a tool had to save that dtype as unsigned bytes or words."""
    if tensor.dtype == dtype:
        return tensor
    if tensor.dtype.kind not in "ui" or dtype.kind in "iub" or tensor.dtype.itemsize != dtype.itemsize:
        message = tr("holds {stored}, not {dtype}; correct the dtype", stored=tensor.dtype.name, dtype=dtype.name)
        raise InputError(message)
    storage = tensor.storage & 15 if is_packed(dtype) else tensor.storage
    return Tensor(dtype, tensor.shape, tensor.strides, tensor.offset, storage.view(dtype))
