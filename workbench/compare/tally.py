"""Every metric of one block of elements, in few passes and without leaving the cache."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from workbench.case.dtypes import DTYPES, bit_width, bits_of, kind_of, widen
from workbench.compare.distance import ulps
from workbench.messages import later

ULP_EDGES = (0, 1, 2, 4, 16, 256, 65536)
_FLOAT16 = DTYPES["float16"]
# The names of classes are identifiers, which only a report translates.
_BOTH_NAN, _BOTH_INFINITE = later("NaN in both"), later("infinity in both")
_PIECE = 8192
_FEW = 24  # at most one element in this many


@dataclass
class BlockMetrics:
    """Distances and sums cover the pairs in which both values are finite; `classes` counts the others."""

    differing: int = 0
    finite: int = 0
    beyond: tuple[int, ...] = (0,) * len(ULP_EDGES)  # pairs further apart than each edge
    worst: dict[str, tuple[Any, int]] = field(default_factory=dict)  # by metric: its largest value, and where
    sums: tuple[Any, ...] = (0.0,) * 4  # of actual^2, expected^2, actual * expected and (actual - expected)^2
    classes: dict[str, int] = field(default_factory=dict)


def measure_block(actual: np.ndarray, expected: np.ndarray) -> tuple[BlockMetrics, np.ndarray]:
    """The metrics of two flat, contiguous arrays of one dtype, and the mask of the elements that differ."""
    differs = bits_of(actual) != bits_of(expected)
    differing = int(np.count_nonzero(differs))
    if (result := _measure_finite(actual, expected, differing)) is not None:
        return result, differs
    finite = _finite(actual) & _finite(expected)
    count = int(np.count_nonzero(finite))
    # The other pairs become zeros, which add to no sum and no distance. A few are cheaper to visit one by one.
    others: Any = np.flatnonzero(~finite) if finite.size - count < finite.size // _FEW else slice(None)
    classes, both_nan = _classes(actual[others], expected[others])
    if classes[_BOTH_NAN]:
        differs[others] &= ~both_nan
        differing = int(np.count_nonzero(differs))
    alike = classes[_BOTH_NAN] + classes[_BOTH_INFINITE]
    actual, expected = (_zeroed(values, finite, others) for values in (actual, expected))
    result = _measure_finite(actual, expected, differing - (finite.size - count - alike), checked=True)
    assert result is not None
    result.differing = differing
    result.finite = count
    result.classes |= classes
    return result, differs


def _finite(values: np.ndarray) -> np.ndarray:
    if values.itemsize > 2:
        return np.isfinite(values)
    size, infinity = _magnitudes(values)
    return size < infinity


def _zeroed(values: np.ndarray, kept: np.ndarray, others: np.ndarray | slice) -> np.ndarray:
    if isinstance(others, slice):
        return (bits_of(values) * kept).view(values.dtype)
    bits = bits_of(values).copy()
    bits[others] = 0
    return bits.view(values.dtype)


def _classes(actual: np.ndarray, expected: np.ndarray) -> tuple[dict[str, int], np.ndarray]:
    """How many pairs that are not both finite are of each kind, and the mask of those that are both NaN."""
    (size, infinity), (wanted_size, _) = _magnitudes(actual), _magnitudes(expected)
    nan, wanted_nan = size > infinity, wanted_size > infinity
    both = nan & wanted_nan
    masks = {later("unexpected NaN"): nan ^ both, later("missing NaN"): wanted_nan ^ both, _BOTH_NAN: both}
    infinite, wanted_infinite = size == infinity, wanted_size == infinity
    if infinite.any() or wanted_infinite.any():
        same = bits_of(actual) == bits_of(expected)
        masks[later("unexpected infinity")] = infinite & (wanted_size < infinity)
        masks[later("missing infinity")] = wanted_infinite & (size < infinity)
        masks[later("infinity of the other sign")] = infinite & wanted_infinite & ~same
        masks[_BOTH_INFINITE] = infinite & same
    return Counter({name: int(np.count_nonzero(mask)) for name, mask in masks.items()}), both


def _magnitudes(values: np.ndarray) -> tuple[np.ndarray, int]:
    """The bits without the sign, and those of infinity, above which are the NaNs."""
    values = widen(values) if values.itemsize == 1 else values
    infinity = int(bits_of(np.array(np.inf, values.dtype)))
    return bits_of(values) & (1 << 8 * values.itemsize - 1) - 1, infinity


def _measure_finite(
    actual: np.ndarray, expected: np.ndarray, differing: int, checked: bool = False
) -> BlockMetrics | None:
    """None if a value is not finite; `checked` says that all are."""
    if (got := _reals(actual)) is None or (wanted := _reals(expected)) is None:
        return None
    floats = kind_of(actual.dtype) == "float"
    squares = _dot(got, got), _dot(wanted, wanted)
    doubted = not checked and not math.isfinite(sum(squares))
    if doubted and (math.isnan(sum(squares)) or not (np.isfinite(got).all() and np.isfinite(wanted).all())):
        return None
    steps = _steps(actual, expected) if differing else np.zeros(1, np.uint8)
    # Squares overflow and underflow long before the values do.
    if fits := all(1e-25 < total < 1e37 or total == 0 and not v.any() for total, v in zip(squares, (got, wanted))):
        error = got - wanted if floats else _as_real(steps, got.dtype)
        sums: tuple[Any, ...] = (*squares, _dot(got, wanted), _dot(error, error))
    if not fits or floats and differing and not 1e-30 < sums[3] < 1e37:
        wider: Any = np.float64 if got.dtype == np.float32 else np.longdouble
        wide, wanted = got.astype(wider), wanted.astype(wider)
        sums = (_dot(wide, wide), _dot(wanted, wanted), _dot(wide, wanted))
        error = np.subtract(wide, wanted, out=wide) if floats else _as_real(steps, wider)
        sums += (_dot(error, error),)
    result = BlockMetrics(differing, actual.size, sums=sums)
    if differing:
        result.worst["ulp"] = _largest(steps)
        result.beyond = _beyond(steps, result.worst["ulp"][0])
        result.worst["absolute"] = _largest(np.abs(error, out=error)) if floats else result.worst["ulp"]
        result.worst["relative"] = _largest_ratio(error, wanted)
        result.classes[later("zero of the other sign")] = differing - result.beyond[0]
    return result


def _dot(first: np.ndarray, second: np.ndarray) -> Any:
    if first.itemsize == 4:
        return first @ second
    # OpenBLAS starts threads for a long float64 product, and they fight the threads that take the blocks.
    whole = first.size // _PIECE * _PIECE
    pieces = np.vecdot(first[:whole].reshape(-1, _PIECE), second[:whole].reshape(-1, _PIECE))
    return pieces.sum() + first[whole:] @ second[whole:]


def _reals(values: np.ndarray) -> np.ndarray | None:
    """The values as floats that the processor computes with. None may be given if one is not finite."""
    if values.dtype == _FLOAT16:
        # Moving the fields into place is several times faster than NumPy's cast or a table.
        size, infinity = _magnitudes(values)
        if size.max() >= infinity:
            return None
        fields = values.view(np.int16).astype(np.int32)
        fields <<= 13
        fields &= -0x70000001
        scaled = fields.view(np.float32)
        scaled *= 2.0**112
        return scaled
    return widen(values).astype(np.float64 if values.itemsize == 8 else np.float32, copy=False)


def _as_real(steps: np.ndarray, dtype: np.dtype) -> np.ndarray:
    # Processors convert signed integers in bulk, and unsigned ones singly.
    signed = steps.view(f"i{steps.itemsize}")
    return (signed if signed.min() >= 0 else steps).astype(dtype)


def _steps(actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """`distance.ulps` of finite values, exactly and in unsigned integers of their own width."""
    dtype = actual.dtype
    if dtype.kind in "iu":
        steps = np.maximum(actual, expected)
        steps -= np.minimum(actual, expected)
        return bits_of(steps)
    if bit_width(dtype) < 16:
        return ulps(actual, expected).astype(np.uint16)
    first, second = actual.view(f"i{dtype.itemsize}"), expected.view(f"i{dtype.itemsize}")
    opposite = first ^ second
    if opposite.min() >= 0:
        steps = np.subtract(first, second, out=opposite)
        return bits_of(np.abs(steps, out=steps))
    sign = bit_width(dtype) - 1
    opposite >>= sign
    first, second = first & (1 << sign) - 1, second & (1 << sign) - 1
    smaller = np.minimum(first, second)
    smaller ^= opposite  # negated where the signs are opposite, so that it is added
    smaller -= opposite
    steps = np.maximum(first, second, out=first)
    steps -= smaller
    return bits_of(steps)


def _beyond(steps: np.ndarray, most: int) -> tuple[int, ...]:
    least = int(steps.min())
    return tuple(
        steps.size if edge < least else 0 if edge >= most else int(np.count_nonzero(steps > edge)) for edge in ULP_EDGES
    )


def _largest(values: np.ndarray) -> tuple[Any, int]:
    place = int(values.argmax())
    return values[place].item(), place


def _largest_ratio(error: np.ndarray, wanted: np.ndarray) -> tuple[Any, int]:
    """Elements that should be zero have no relative error."""
    size = np.abs(wanted)
    ratio = np.divide(error, size, out=size)
    if not math.isfinite((found := _largest(ratio))[0]):
        if ratio.itemsize > 8:
            return _largest(np.where(wanted != 0, ratio, 0))
        bits = bits_of(ratio)
        bits *= wanted != 0
        if math.isinf((found := _largest(ratio))[0]) and ratio.dtype == np.float32:
            return _largest_ratio(error.astype(np.float64), wanted.astype(np.float64))
    return found
