"""Inputs for a row that has no dump, drawn by TTK's rules. They are not the values that TTK itself would draw."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.case.dtypes import float_format, integer_range, kind_of

_BLOCK = 1 << 20
_PLANTED_SHARE, _PLANTED_UP_TO = 0.25, 10_000_000


def cast(value: int | float, dtype: np.dtype) -> int | float:
    """The number as that dtype holds it. Integers truncate and saturate, and NaN is their 0."""
    if kind_of(dtype) == "float":
        with np.errstate(all="ignore"):
            return float(np.array(float(value)).astype(dtype))
    if kind_of(dtype) == "bool":
        return bool(value)
    low, high = integer_range(dtype)
    return 0 if value != value else int(min(max(value, low), high))


def fixed(bounds: Sequence[Any]) -> int | float | None:
    """The one value that a range allows, if it allows only one."""
    same = (
        bounds and None not in bounds and all(repr(end) == repr(bounds[0]) or end == bounds[0] != 0 for end in bounds)
    )
    return bounds[0] if same else None


def limits(dtype: np.dtype, bounds: Sequence[Any]) -> tuple[float, float] | None:
    """The lowest and the highest value that TTK can draw. None if no bound is stated, or if one is NaN."""
    stated = [end for end in bounds if end is not None]
    if not stated or any(end != end for end in stated):
        return None
    ends = [cast(end, dtype) for end in (*_ends(bounds), *stated)]
    return min(ends), max(ends)


def _ends(bounds: Sequence[Any]) -> list[Any]:
    return [usual if end is None else end for end, usual in zip((*bounds, None, None), (-2, 2))]


def draw(dtype: np.dtype, count: int, bounds: Sequence[Any], random: np.random.Generator) -> np.ndarray:
    """Uniform between the first two bounds, with every bound then planted in about a quarter of the elements."""
    if (only := fixed(bounds)) is not None:
        return np.full(count, cast(only, dtype), dtype)
    ends = _ends(bounds)
    values = np.empty(count, dtype)
    with np.errstate(all="ignore"):
        for start in range(0, count, _BLOCK):
            values[start : start + _BLOCK] = _uniform(dtype, min(_BLOCK, count - start), ends, random)
    planted = np.array([cast(end, dtype) for end in bounds if end is not None], dtype)
    if planted.size and count <= _PLANTED_UP_TO:
        places = np.flatnonzero(random.random(count, np.float32) < _PLANTED_SHARE)
        values[places] = np.tile(planted, -(-places.size // planted.size))[: places.size]
    return values


def _uniform(dtype: np.dtype, count: int, ends: Sequence[Any], random: np.random.Generator) -> np.ndarray:
    if kind_of(dtype) != "float":
        low, high = sorted(int(cast(end, dtype)) for end in ends)
        low = 0 if kind_of(dtype) == "bool" and min(ends) <= 0 else low
        return random.integers(low, high, count, np.uint64 if high >> 63 > 0 else np.int64, endpoint=True).astype(dtype)
    form = float_format(dtype)
    bottom, top = sorted(0.0 if math.isnan(end) else min(max(end, -form.largest), form.largest) for end in ends)
    if (bottom, top) == (-form.largest, form.largest):  # uniform values would all be huge
        sizes = np.exp2(random.uniform(form.min_exponent, math.log2(form.largest), count))
        return (np.minimum(sizes, top) * random.choice((-1, 1), count)).astype(dtype)
    shares = random.random(count)
    return (bottom * (1 - shares) + top * shares).astype(dtype)
