"""Conversions between element types, rounded exactly once."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from workbench.case.dtypes import DTYPES, bit_width, bits_of, float_format, integer_range, kind_of, widen
from workbench.errors import InputError
from workbench.messages import listed, tr

_FLOAT16, _BFLOAT16, _FLOAT32, _FLOAT64 = (DTYPES[name] for name in ("float16", "bfloat16", "float32", "float64"))


def _ties_away(x: np.ndarray) -> np.ndarray:
    whole = np.trunc(x)
    return np.copysign(abs(whole) + (abs(x - whole) >= 0.5), x)


def _to_odd(x: np.ndarray) -> np.ndarray:
    return np.where(x == np.trunc(x), x, np.copysign(2 * np.floor(np.abs(x) / 2) + 1, x))


ROUNDINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "even": np.rint, "away": _ties_away, "zero": np.trunc, "up": np.ceil, "down": np.floor, "odd": _to_odd,
}  # fmt: skip


def convert(
    values: Any,
    dtype: np.dtype,
    *,
    round: str | None = None,
    saturate: bool | str = False,
    flush: bool = False,
    mantissa: int | None = None,
) -> np.ndarray:
    """`values` (any dtype, Python integers or fractions) as `dtype`.

    To a float: NaN stays NaN and zero keeps its sign. Overflow gives infinity, or NaN in a type without one;
    `saturate` gives the largest finite value instead, for infinity too. `flush` turns subnormal results into zero.
    `mantissa` keeps only that many fraction bits. Ties go to even by default.

    To an integer: truncates by default, and NaN gives 0. Out-of-range values wrap (infinity gives 0);
    `saturate=True` clamps them, and `saturate="lowest"` gives the lowest value for them and for NaN, as x86 does.
    """
    if round is not None and round not in ROUNDINGS:
        raise InputError(tr("unknown rounding {round!r}; use one of {names}", round=round, names=listed(ROUNDINGS)))
    if saturate not in (False, True, "lowest"):
        raise InputError(tr('saturate={saturate!r} has no meaning; use True, False or "lowest"', saturate=saturate))
    values = np.asarray(values)
    if values.dtype == dtype and not (saturate or flush or mantissa is not None):
        return values
    flat, kind = widen(np.atleast_1d(values)), kind_of(dtype)
    with np.errstate(all="ignore"):
        if kind == "bool":
            result = flat != 0
        elif kind == "int":
            result = _to_integer(flat, dtype, round or "zero", saturate)
        else:
            result = _to_float(flat, dtype, round or "even", bool(saturate), mantissa)
            if flush:
                wide = widen(result)
                result = np.where(np.abs(wide) < 2.0 ** float_format(dtype).min_exponent, wide * 0, wide).astype(dtype)
    return result.reshape(values.shape)


def _to_float(x: np.ndarray, dtype: np.dtype, mode: str, saturate: bool, mantissa: int | None) -> np.ndarray:
    form = float_format(dtype)
    bits = form.mantissa if mantissa is None else mantissa
    if not 0 <= bits <= form.mantissa:
        raise InputError(
            tr(
                "{dtype} has {mantissa} mantissa bits; mantissa={other_mantissa} is out of range",
                dtype=dtype.name,
                mantissa=form.mantissa,
                other_mantissa=mantissa,
            )
        )
    if mode == "even" and bits == form.mantissa and not saturate and x.dtype != object:
        if dtype in (_FLOAT32, _FLOAT64) or x.dtype == _FLOAT32 and dtype in (_FLOAT16, _BFLOAT16):
            return x.astype(dtype)
        if x.dtype == _FLOAT64 and dtype == _FLOAT16:
            return x.astype(dtype)
        if x.dtype == _FLOAT64 and dtype == _BFLOAT16:
            # The cast goes through float32, which does harm only where that lands on a tie.
            single = x.astype(_FLOAT32)
            result, ties = single.astype(dtype), bits_of(single) & 0xFFFF == 0x8000
            result[ties] = _round_to_grid(x[ties], bits, form.min_exponent, mode).astype(dtype)
            return result
    top = math.frexp(form.largest)[1] - 1
    largest = math.ldexp(math.floor(math.ldexp(form.largest, bits - top)), top - bits)
    if x.dtype in (_FLOAT32, _FLOAT64) and bits and (dropped := np.finfo(x.dtype).nmant - bits) > 0 and x.size > 64:
        size = np.abs(x)
        result = _round_bits(x, dropped, mode).astype(dtype, copy=False)
        unusual = ~(size <= largest)
        if form.min_exponent > np.finfo(x.dtype).minexp:  # otherwise subnormal numbers lose the same bits
            unusual |= (size < 2.0**form.min_exponent) & (size > 0)
        if unusual.any():
            result[unusual] = _by_arithmetic(x[unusual], dtype, mode, saturate, bits, largest)
        return result
    return _by_arithmetic(x, dtype, mode, saturate, bits, largest)


def _round_bits(x: np.ndarray, dropped: int, mode: str) -> np.ndarray:
    """Round away the lowest bits of normal numbers: add what makes the right ones carry, then clear them."""
    pattern = bits_of(x)
    low = pattern.dtype.type((1 << dropped) - 1)
    if mode == "even":
        pattern = pattern + (low >> 1) + (pattern >> dropped & 1)
    elif mode == "away":
        pattern = pattern + ((low >> 1) + 1)
    elif mode == "odd":
        pattern = pattern | (pattern & low) + low
    elif mode != "zero":
        pattern = pattern + low * (np.signbit(x) == (mode == "down"))
    return (pattern & ~low).view(x.dtype)


def _by_arithmetic(x: np.ndarray, dtype: np.dtype, mode: str, saturate: bool, bits: int, largest: float) -> np.ndarray:
    form = float_format(dtype)
    if x.dtype == object or x.dtype.kind in "iu" and x.size and max(-int(x.min()), int(x.max())) > 1 << 53:
        exact = np.frompyfunc(lambda value: _round_rational(value, bits, form.min_exponent, mode), 1, 1)
        rounded, finite = exact(x.astype(object)).astype(_FLOAT64), np.True_
    else:
        x = x if x.dtype == np.longdouble else x.astype(_FLOAT64)
        rounded, finite = _round_to_grid(x, bits, form.min_exponent, mode), np.isfinite(x)
    if (over := np.abs(rounded) > largest).any():
        inward = {"zero": True, "odd": True, "up": rounded < 0, "down": rounded > 0}.get(mode, False)
        limit = np.where(saturate | inward & finite, largest, form.overflow)
        rounded = np.where(over, np.copysign(limit, rounded), rounded)
    return rounded.astype(_FLOAT64, copy=False).astype(dtype)


def _round_to_grid(x: np.ndarray, bits: int, min_exponent: int, mode: str) -> np.ndarray:
    spacing = np.maximum(np.frexp(x)[1] - 1, min_exponent) - bits
    return np.where(np.isinf(x), x, np.ldexp(ROUNDINGS[mode](np.ldexp(x, -spacing)), spacing))


def _round_rational(value: Any, bits: int, min_exponent: int, mode: str) -> float:
    if value == 0:
        return 0.0
    value = Fraction(value)  # a part of a joined tensor may have stayed in floats, being exact in them
    exponent = value.numerator.bit_length() - value.denominator.bit_length()
    exponent -= abs(value) < Fraction(2) ** exponent
    spacing = max(exponent, min_exponent) - bits
    steps = _round_to_whole(value / Fraction(2) ** spacing, mode)
    size = math.inf if spacing + steps.bit_length() > 1024 else math.ldexp(abs(steps), spacing)
    return size if value > 0 else -size


def _round_to_whole(value: Any, mode: str) -> int:
    # A small stand-in with the same sign, parity and side of the tie lets one table of roundings serve both.
    pairs, rest = divmod(abs(value), 2)
    quarters = 2 * math.floor(2 * rest) + (2 * rest % 1 != 0)
    sign = -1 if value < 0 else 1
    return sign * 2 * pairs + int(ROUNDINGS[mode](np.array(sign * quarters / 4)))


def _to_integer(x: np.ndarray, dtype: np.dtype, mode: str, saturate: bool | str) -> np.ndarray:
    low, high = integer_range(dtype)
    above: Any
    if x.dtype.kind == "f":
        x = ROUNDINGS[mode](x if x.dtype == np.longdouble else x.astype(_FLOAT64))
        wrapped = _wrap_floats(x)
        above = x >= float(high + 1)
    elif x.dtype == object:
        x = np.frompyfunc(lambda value: value if isinstance(value, int) else _round_to_whole(value, mode), 1, 1)(x)
        wrapped, above = (x % (1 << 64)).astype(np.uint64), x > high
    else:
        wrapped = x = x.astype(np.int8) if x.dtype.kind == "b" else x
        above = x > high if saturate else np.False_
    if bit_width(dtype) < 8:
        wrapped = ((wrapped.astype(np.int64) - low) % (high - low + 1) + low).astype(np.int8)
    result = wrapped.astype(dtype)
    if saturate:
        result[above] = low if saturate == "lowest" else high
        result[~(x >= low) if saturate == "lowest" else x < low] = low
    return result


def _wrap_floats(whole: np.ndarray) -> np.ndarray:
    if (np.abs(whole) < 2.0**63).all():
        return whole.astype(np.int64)
    rest = np.where(np.isfinite(whole), np.fmod(whole, 2.0**64), 0)
    return np.where(rest >= 2.0**63, rest - 2.0**64, np.where(rest < -(2.0**63), rest + 2.0**64, rest)).astype(np.int64)
