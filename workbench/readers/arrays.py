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

from workbench.case import Layout, Shape, Tensor, dense_strides
from workbench.case.dtypes import dtype_named
from workbench.case.folder import blaming
from workbench.errors import MAX_HEADER_BYTES, InputError
from workbench.readers import atb, torch_file
from workbench.readers.archive import member_bytes
from workbench.readers.elements import byte_count, element_type, file_bytes, is_packed, unpack
from workbench.readers.guard import reading

TORCH_SUFFIXES = (".pt", ".pth")
DESCRIBED_SUFFIXES = (".npy", ".npz", ".safetensors", *TORCH_SUFFIXES)
_SAFETENSORS = {"F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2", "F8_E8M0": "float8_e8m0", "F4": "float4_e2m1"}


def dense(values: np.ndarray, shape: Shape) -> Tensor:
    """A row-major tensor over exactly these elements."""
    layout = Layout(values.dtype, shape, (0,) * len(shape), 0)
    if values.size != layout.size and not (is_packed(values.dtype) and values.size == layout.size + layout.size % 2):
        raise InputError(
            f"it holds {values.size:,} {values.dtype.name} elements but shape {shape} has {layout.size:,}; "
            "correct the dtype or the shape"
        )
    return Tensor(values.dtype, shape, dense_strides(shape), 0, values[: layout.size])


def npy_tensor(raw: np.ndarray, dtype: np.dtype | None = None) -> Tensor:
    """The bytes of a .npy file. `dtype` names the elements where the file cannot, as with bfloat16.

    The header is read here because NumPy refuses `<f1`, which is how it saves float8_e5m2.
    """
    if bytes(raw[:6]) != b"\x93NUMPY":
        raise InputError("is not a .npy file; for raw bytes, use the extension .bin and give a dtype and shape")
    start = 10 if raw[6] == 1 else 12
    end = start + min(int.from_bytes(raw[8:start], "little"), 1 << 16)
    header = ast.literal_eval(bytes(raw[start:end]).decode("latin-1").strip())
    shape, spelled = tuple(int(n) for n in header["shape"]), header["descr"]
    if not isinstance(spelled, str) or not re.fullmatch(r"[<>|=]?[biufcV]\d\d?", spelled):
        raise InputError(f"holds {str(spelled)[:30]!r} elements, which are not numbers; save a plain numeric array")
    stored = dtype_named("float8_e5m2") if spelled[1:] == "f1" else np.dtype(spelled)
    if stored.kind == "V" and spelled[1:] != "f1":
        if dtype is None or dtype.itemsize != stored.itemsize:
            example = "bfloat16" if stored.itemsize == 2 else "float8_e4m3fn"
            raise InputError(f"does not record the dtype of its {stored.itemsize}-byte elements; add it, as :{example}")
        stored = dtype
    payload = raw[end : end + max(math.prod(shape), 0) * stored.itemsize]
    values = payload[: payload.size - payload.size % stored.itemsize].view(stored)
    values = values.astype(element_type(stored.name), copy=False)
    if not header["fortran_order"]:
        return dense(values, shape)
    return Tensor(values.dtype, shape, dense(values, shape[::-1]).strides[::-1], 0, values)


@contextmanager
def _members(path: Path, dtype: np.dtype | None) -> Iterator[dict[str, Callable[[], Tensor]]]:
    """How to read each tensor of a file that describes its own contents, by name."""
    suffix = path.suffix.lower()
    if suffix == ".npz":
        with zipfile.ZipFile(path) as archive:
            yield {
                name.removesuffix(".npy"): partial(lambda n: npy_tensor(member_bytes(archive, n), dtype), name)
                for name in archive.namelist()
            }
    elif suffix == ".safetensors":
        import safetensors

        if int.from_bytes(file_bytes(path)[:8], "little") > MAX_HEADER_BYTES:
            raise InputError(f"its header is damaged or larger than {MAX_HEADER_BYTES >> 20} MiB; save it again")
        yield {name: partial(_safetensor, entry) for name, entry in safetensors.deserialize(path.read_bytes())}
    elif suffix in TORCH_SUFFIXES:
        yield {name: partial(Tensor.of, tensor) for name, tensor in torch_file.read_tensors(path, dtype).items()}
    else:
        yield {"": partial(npy_tensor, file_bytes(path), dtype) if suffix == ".npy" else partial(atb.read_tensor, path)}


def _safetensor(entry: dict[str, Any]) -> Tensor:
    name = _SAFETENSORS.get(entry["dtype"]) or re.sub("^I", "int", entry["dtype"])
    return dense(unpack(np.frombuffer(entry["data"], np.uint8), element_type(name)), tuple(entry["shape"]))


def describes_itself(path: Path) -> bool:
    return path.suffix.lower() in DESCRIBED_SUFFIXES or atb.is_tensor(path)


def read_all(path: Path) -> dict[str, Tensor]:
    """Every tensor of a .npz, .safetensors or .pt file, by name."""
    with reading(path), _members(path, None) as members:
        return {name: _named(name, read) for name, read in members.items()}


def _named(name: str, read: Callable[[], Tensor]) -> Tensor:
    with blaming(repr(name)):
        return read()


def read_tensor(path: str | Path, dtype: Any = None, shape: Shape | None = None, key: str | None = None) -> Tensor:
    """One tensor. Raw bytes need `dtype`, and are flat without `shape`. Other files keep their own dtype and shape."""
    path, dtype = Path(path), None if dtype is None else element_type(dtype)
    with reading(path):
        if not describes_itself(path):
            raw = file_bytes(path)
            if dtype is None:
                raise InputError(f"is raw bytes with no dtype or shape; add them, as {path.name}:float16:64x1021")
            values = unpack(raw, dtype)
            return dense(values, (values.size,) if shape is None else shape)
        with _members(path, dtype) as members:
            if key is None and len(members) == 1:
                key = next(iter(members))
            if key not in members:
                names = ", ".join(list(members)[:12]) or "no tensor"
                raise InputError(f"holds {names}; choose one, as {path.name}#NAME")
            return members[key]()


def as_dtype(tensor: Tensor, dtype: np.dtype) -> Tensor:
    """The tensor as `dtype`, where a tool had to save that dtype as unsigned bytes or words."""
    if tensor.dtype == dtype:
        return tensor
    if tensor.dtype.kind not in "ui" or dtype.kind in "iub" or tensor.dtype.itemsize != dtype.itemsize:
        raise InputError(f"holds {tensor.dtype.name}, not {dtype.name}; correct the dtype")
    storage = tensor.storage & 15 if byte_count(dtype, 2) == 1 else tensor.storage
    return Tensor(dtype, tensor.shape, tensor.strides, tensor.offset, storage.view(dtype))
