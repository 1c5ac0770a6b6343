"""Dtypes that have no arithmetic here, held exactly in one that has. `Case.carried` names each such tensor's own dtype.

A complex tensor gets a last axis of 2, the real part first. HiFloat8 and float4_e1m2 are held as their values.
"""

from __future__ import annotations

import math

import numpy as np

from workbench.messages import later

COMPLEX = {"complex32": "float16", "complex64": "float32", "complex128": "float64"}
CODED = {"hifloat8": "uint8", "float4_e1m2": "uint4"}  # the dtype of their bit patterns
CARRIERS = COMPLEX | dict.fromkeys(CODED, "float32")
_PREFIXES = ("0001", "001", "01", "10", "11")  # of HiFloat8, for exponents of 0 to 4 bits
NOT_RUN = later("a case with {dtype} tensors can be diagnosed but not run; use another dtype")


def _hifloat8(code: int) -> float:
    """After the sign, a prefix says how many of the other bits are the exponent, which has a sign and a hidden 1."""
    bits = f"{code:07b}"
    if bits.startswith("0000"):
        return 2.0 ** (code - 23) if code else 0.0
    prefix = next(prefix for prefix in _PREFIXES if bits.startswith(prefix))
    width = _PREFIXES.index(prefix)
    exponent, fraction = bits[len(prefix) :][:width], bits[len(prefix) + width :]
    power = (-1) ** int(exponent[0]) * int("1" + exponent[1:], 2) if width else 0
    value = math.ldexp(int("1" + fraction, 2), power - len(fraction))
    return value if value <= 2**15 else math.inf


_SIZES = {"hifloat8": [_hifloat8(code) for code in range(128)], "float4_e1m2": [code / 4 for code in range(8)]}
VALUES = {name: np.array([*sizes, *np.negative(sizes)], np.float32) for name, sizes in _SIZES.items()}  # by bit pattern
VALUES["hifloat8"][128] = np.nan  # in place of -0


def codes_of(values: np.ndarray, name: str) -> np.ndarray:
    """The bit pattern of the nearest value, with ties away from zero."""
    sizes = np.minimum(_SIZES[name], 1.5 * 2**15)
    order = np.argsort(sizes)
    codes = order[np.searchsorted((sizes[order][1:] + sizes[order][:-1]) / 2, abs(values), "right")]
    if name == "hifloat8":
        return np.where(np.isnan(values), 128, codes + 128 * (np.signbit(values) & (codes > 0))).astype(np.uint8)
    return (codes + 8 * np.signbit(values)).astype(np.uint8)


def values_of(values: np.ndarray, name: str) -> np.ndarray:
    """From bit patterns, which take one byte each, or from wider numbers, which are rounded."""
    return VALUES[name][values.view(np.uint8) if values.itemsize == 1 else codes_of(values, name)]


def as_pairs(values: np.ndarray) -> np.ndarray:
    return np.stack([values.real, values.imag], -1)
