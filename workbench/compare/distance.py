"""How far apart two values of one dtype are."""

from __future__ import annotations

import numpy as np

from workbench.case.dtypes import bit_width, bits_of, kind_of, widen


def same_bits(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Any NaN equals any NaN, and -0.0 differs from +0.0."""
    same = bits_of(a) == bits_of(b)
    if kind_of(a.dtype) == "float" and not same.all():
        same |= np.isnan(widen(a)) & np.isnan(widen(b))
    return same


def ordinals(values: np.ndarray) -> np.ndarray:
    """Integers that count the dtype's values in order. Both zeros are 0."""
    if kind_of(values.dtype) != "float":
        return widen(values).astype(np.int64)
    bits = bits_of(values).astype(np.int64)
    sign = bit_width(values.dtype) - 1
    if values.dtype.name.startswith("float8_e8m0"):  # the one float without a sign
        return bits
    size = bits & (1 << sign) - 1
    return np.where(bits == size, size, -size)


def ulps(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Steps from one value to the other, as float64; infinite where only one is NaN."""
    first, second = ordinals(a), ordinals(b)
    steps = (np.maximum(first, second) - np.minimum(first, second)).view(np.uint64).astype(np.float64)
    if kind_of(a.dtype) == "float":
        nan_a, nan_b = np.isnan(widen(a)), np.isnan(widen(b))
        if nan_a.any() or nan_b.any():
            steps = np.where(nan_a | nan_b, np.where(nan_a & nan_b, 0, np.inf), steps)
    return steps
