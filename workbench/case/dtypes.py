"""The element types, by name, and what each can hold."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import ml_dtypes
import numpy as np

from workbench.errors import InputError
from workbench.messages import listed, tr

Kind = Literal["bool", "int", "float"]

_NUMPY = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64"
_ML_DTYPES = (  # not a message
    "int4 uint4 bfloat16 float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz float8_e4m3b11fnuz "
    "float8_e4m3 float8_e3m4 float8_e8m0fnu float6_e2m3fn float6_e3m2fn float4_e2m1fn"
)
DTYPES: dict[str, np.dtype] = {name: np.dtype(name) for name in _NUMPY.split()} | {
    name: np.dtype(getattr(ml_dtypes, name)) for name in _ML_DTYPES.split()
}
_ALIASES = {
    "half": "float16", "fp16": "float16", "f16": "float16", "bf16": "bfloat16",
    "float": "float32", "fp32": "float32", "f32": "float32", "double": "float64", "fp64": "float64", "f64": "float64",
    "float8_e8m0": "float8_e8m0fnu", "float4_e2m1": "float4_e2m1fn",
}  # fmt: skip
_KNOWN = {dtype: dtype for dtype in DTYPES.values()}


def dtype_named(name: Any) -> np.dtype:
    """The dtype for a name in any letter case ("BF16", "torch.float16"), a NumPy type or a torch dtype."""
    if isinstance(name, np.dtype) and name in _KNOWN:  # asking NumPy for its name is slow
        return _KNOWN[name]
    text = np.dtype(name).name if isinstance(name, type | np.dtype) else str(name)
    text = text.strip().lower().removeprefix("torch.")
    if (found := DTYPES.get(_ALIASES.get(text, text))) is None:
        raise InputError(tr("unknown dtype {name!r}; use one of {dtypes}", name=str(name)[:40], dtypes=listed(DTYPES)))
    return found


@cache
def kind_of(dtype: np.dtype) -> Kind:
    return "bool" if dtype.kind == "b" else "float" if "float" in dtype.name else "int"


@cache
def integer_range(dtype: np.dtype) -> tuple[int, int]:
    if dtype.kind == "b":
        return 0, 1
    info = ml_dtypes.iinfo(dtype)
    return int(info.min), int(info.max)


@dataclass(frozen=True)
class FloatFormat:
    mantissa: int  # stored fraction bits
    min_exponent: int  # of the smallest normal number
    largest: float
    overflow: float  # what a value past `largest` becomes: infinity, NaN, or `largest` where there is neither


@cache
def float_format(dtype: np.dtype) -> FloatFormat:
    info = ml_dtypes.finfo(dtype)
    with np.errstate(all="ignore"):
        overflow = float(np.array(np.inf).astype(dtype))
    return FloatFormat(int(info.nmant), int(info.minexp), float(info.max), overflow)


@cache
def bit_width(dtype: np.dtype) -> int:
    if dtype.kind == "b":
        return 1
    return int((ml_dtypes.finfo if kind_of(dtype) == "float" else ml_dtypes.iinfo)(dtype).bits)


def bits_of(values: np.ndarray) -> np.ndarray:
    """The same memory as unsigned integers."""
    return values.view(f"u{values.itemsize}")


def bytes_of(values: np.ndarray) -> np.ndarray:
    """The elements' bytes in row-major order, without a copy if they lie so."""
    return np.ascontiguousarray(values).reshape(-1).view(np.uint8)


def widen(values: np.ndarray) -> np.ndarray:
    """The same numbers in a dtype that NumPy computes with natively: float32 for the narrow floats."""
    dtype = values.dtype
    if kind_of(dtype) == "float" and dtype.itemsize < 4:
        if dtype == DTYPES["bfloat16"]:
            return np.asarray(np.left_shift(bits_of(values), 16, dtype=np.uint32)).view(np.float32)
        return _decoded(dtype).take(bits_of(values), mode="wrap")
    return values if dtype.kind in "biufO" else values.astype(np.int8)


@cache
def _decoded(dtype: np.dtype) -> np.ndarray:
    """Every value of a narrow float, by bit pattern: a look-up is several times faster than NumPy's cast."""
    with np.errstate(invalid="ignore"):
        return np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype).astype(np.float32)
