"""Bytes to elements and back: packed types, and the names that Ascend tools give to dtypes."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from workbench.case import Layout
from workbench.case.dtypes import DTYPES, bit_width, bytes_of, dtype_named
from workbench.case.folder import as_elements, map_file
from workbench.errors import InputError
from workbench.messages import tr

# Dtypes that tables and dumps name but that have no arithmetic here.
UNSUPPORTED = ("complex32", "complex64", "complex128", "hifloat8", "hifloat4", "float4_e1m2", "uint1", "int2", "uint2")

_SPELLINGS = {
    "bfp16": "bfloat16", "s4": "int4", "s8": "int8", "s16": "int16", "s32": "int32", "s64": "int64", "long": "int64",
    "u8": "uint8", "u16": "uint16", "u32": "uint32", "u64": "uint64", "u1": "uint1", "s1": "uint1", "int1": "uint1",
    "c32": "complex32", "c64": "complex64", "c128": "complex128", "hif8": "hifloat8", "hifp8": "hifloat8",
    "float4_e1m2fn": "float4_e1m2",
    "float6_e3m2": "float6_e3m2fn", "float6_e2m3": "float6_e2m3fn",
}  # fmt: skip
TTK_NAMES = {"float8_e8m0fnu": "float8_e8m0", "float4_e2m1fn": "float4_e2m1"}  # as the package en_dtypes has them
_PREFIXES = {"fp8": "float8", "f8": "float8", "fp4": "float4", "f4": "float4"}


def canonical(spelling: object) -> str:
    """The usual name of a dtype, which may be one of `UNSUPPORTED`."""
    text = str(spelling).strip().lower().removeprefix("torch.")
    prefix, mark, rest = text.partition("_")
    text = _PREFIXES.get(prefix, prefix) + mark + rest
    text = _SPELLINGS.get(text, text)
    return text if text in UNSUPPORTED else dtype_named(text).name


def element_type(spelling: object) -> np.dtype:
    if (name := canonical(spelling)) in UNSUPPORTED:
        message = tr(
            "{name} tensors are not supported, so this case cannot be diagnosed; run it in another dtype", name=name
        )
        raise InputError(message)
    return DTYPES[name]


def is_packed(dtype: np.dtype) -> bool:
    return bit_width(dtype) == 4


def byte_count(dtype: np.dtype, count: int) -> int:
    return (count + 1) // 2 if is_packed(dtype) else count * dtype.itemsize


def has_count(values: np.ndarray | Layout, count: int) -> bool:
    """An odd number of packed elements comes with one more, which fills the last byte."""
    return values.size == count or is_packed(values.dtype) and values.size == count + count % 2


def unpack(raw: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Raw bytes as elements. Four-bit types come two to a byte, low nibble first."""
    if is_packed(dtype):
        return np.stack([raw & 15, raw >> 4], axis=-1).reshape(-1).view(dtype)
    return as_elements(raw, dtype)


def pack(values: np.ndarray) -> np.ndarray:
    """The bytes that `unpack` reads."""
    raw = bytes_of(values)
    if not is_packed(values.dtype):
        return raw
    nibbles = np.pad(raw & 15, (0, raw.size % 2))
    return nibbles[0::2] | nibbles[1::2] << 4


def file_bytes(path: Path) -> np.ndarray:
    """A file's bytes, mapped read-only."""
    return map_file(path, np.dtype(np.uint8))
