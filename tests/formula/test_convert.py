"""Conversions against gfloat and Python's integers and fractions."""

import math
from dataclasses import replace
from fractions import Fraction

import gfloat
import numpy as np
import pytest
from gfloat import formats

from workbench.case.dtypes import DTYPES, bit_width, integer_range, kind_of, widen
from workbench.errors import InputError
from workbench.formula.primitives.convert import ROUNDINGS, convert

RANDOM = np.random.default_rng(0)
FORMATS = {
    "float16": formats.format_info_binary16,
    "bfloat16": formats.format_info_bfloat16,
    "float8_e5m2": formats.format_info_ocp_e5m2,
    "float8_e4m3fn": formats.format_info_ocp_e4m3,
    "float6_e2m3fn": formats.format_info_ocp_e2m3,
    "float6_e3m2fn": formats.format_info_ocp_e3m2,
    "float4_e2m1fn": formats.format_info_ocp_e2m1,
}
MODES = {
    "even": gfloat.RoundMode.TiesToEven,
    "away": gfloat.RoundMode.TiesToAway,
    "zero": gfloat.RoundMode.TowardZero,
    "up": gfloat.RoundMode.TowardPositive,
    "down": gfloat.RoundMode.TowardNegative,
}
NARROW = [name for name, dtype in DTYPES.items() if kind_of(dtype) == "float" and dtype.itemsize < 4]
INTEGERS = [name for name, dtype in DTYPES.items() if kind_of(dtype) == "int"]
WHOLE = {
    "even": round, "zero": math.trunc, "up": math.ceil, "down": math.floor,
    "away": lambda q: math.floor(abs(q) + Fraction(1, 2)) * (1 if q > 0 else -1),
    "odd": lambda q: int(q) if q == int(q) else math.floor(q) | 1,
}  # fmt: skip

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def every_value(name):
    dtype = DTYPES[name]
    return np.arange(1 << bit_width(dtype)).astype(f"u{dtype.itemsize}").view(dtype)


def grid(name):
    values = every_value(name).astype(np.float64)
    return np.unique(values[np.isfinite(values)])


def probes(points, dtype=np.float64):
    """Each point and each midpoint with its two neighbours, the overflow threshold, and the special values."""
    past = 2 * points[-1] - points[-2]
    points = np.concatenate([[-past], points, [past]])
    centres = np.concatenate([points, (points[1:] + points[:-1]) / 2]).astype(dtype)
    special = np.array([-0.0, np.inf, -np.inf, np.nan, 3e38, -3e38], dtype)
    return np.concatenate(
        [centres, np.nextafter(centres, dtype(np.inf)), np.nextafter(centres, dtype(-np.inf)), special]
    )


def assert_identical(actual, expected):
    actual, expected = np.asarray(actual).astype(np.float64), np.asarray(expected, np.float64)
    np.testing.assert_array_equal(actual, expected)
    assert (np.signbit(actual) == np.signbit(expected))[expected == 0].all()


@pytest.mark.parametrize("name", FORMATS)
def test_every_bit_pattern_decodes(name):
    codes = np.arange(1 << bit_width(DTYPES[name]))
    assert_identical(widen(every_value(name)), gfloat.decode_ndarray(FORMATS[name], codes))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", FORMATS)
def test_rounding_around_every_value_and_tie(name, mode):
    form = FORMATS[name]
    for source in (np.float64, np.float32):
        x = probes(grid(name), source)
        x = x if form.num_nans else x[x == x]
        for saturate in (False, True):
            expected = gfloat.round_ndarray(form, x.astype(np.float64), MODES[mode], saturate or not form.num_nans)
            assert_identical(convert(x, DTYPES[name], round=mode, saturate=saturate), expected)


@pytest.mark.parametrize("name", NARROW)
def test_every_narrow_type_picks_the_right_neighbour(name):
    """Also for the types and the mode that gfloat lacks: by search in the sorted list of values."""
    points = grid(name)
    x = probes(points)
    x = x[(x >= points[0]) & (x <= points[-1])]
    below, above = points[np.searchsorted(points, x, "right") - 1], points[np.searchsorted(points, x)]
    inward, outward = np.where(x > 0, below, above), np.where(x > 0, above, below)
    odd = inward.astype(DTYPES[name]).view(f"u{DTYPES[name].itemsize}") & 1
    nearer = np.sign(abs(x - inward) - abs(outward - x))
    expected = {"down": below, "up": above, "zero": inward, "away": np.where(nearer < 0, inward, outward)}
    if name != "float8_e8m0fnu":  # it has no fraction bit to be even or odd
        expected |= {"odd": np.where(odd, inward, outward), "even": np.where(nearer + odd > 0, outward, inward)}
        expected["even"] = np.where(nearer < 0, inward, expected["even"])
    for mode, values in expected.items():
        np.testing.assert_array_equal(convert(x, DTYPES[name], round=mode).astype(np.float64), values, mode)


@pytest.mark.parametrize("source", ["float16", "bfloat16", "int16", "uint8"])
@pytest.mark.parametrize("name", ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_every_narrow_source_value(source, name):
    x = every_value(source)
    for mode in MODES:
        expected = gfloat.round_ndarray(FORMATS[name], x.astype(np.float64), MODES[mode])
        assert_identical(convert(x, DTYPES[name], round=mode), expected)


@pytest.mark.parametrize("mantissa", [2, 7, 10, 11, 22, 23])
def test_mantissa_widths(mantissa):
    form = replace(formats.format_info_binary32, k=9 + mantissa, precision=mantissa + 1, num_high_nans=2**mantissa - 1)
    bits = RANDOM.integers(0, 1 << 32, 4000, np.uint32)
    ties = bits >> (23 - mantissa) << (23 - mantissa) | (1 << 23 - mantissa >> 1)
    x = np.concatenate([bits, ties, bits >> 9, np.uint32([0x7F7FFFFF])]).view(np.float32)
    for mode in MODES:
        expected = gfloat.round_ndarray(form, x.astype(np.float64), MODES[mode])
        assert_identical(convert(x, DTYPES["float32"], round=mode, mantissa=mantissa), expected)


@pytest.mark.parametrize("mode", ROUNDINGS)
@pytest.mark.parametrize(("name", "precision"), [("bfloat16", 8), ("float32", 24), ("float64", 53)])
def test_wide_integers_round_once(name, precision, mode):
    numbers = []
    for width in (precision + 2, 31, 53, 54, 63):
        step = 1 << max(width - precision, 1)
        ties = [(int(n) | 1 << width - 1) // step * step + step // 2 for n in RANDOM.integers(0, 1 << width - 1, 8)]
        numbers = [sign * (tie + nudge) for tie in ties for nudge in (-1, 0, 1) for sign in (1, -1)]
        steps = [1 << max(n.bit_length() - precision, 0) for n in numbers]
        expected = [WHOLE[mode](Fraction(n, step)) * step for n, step in zip(numbers, steps)]
        for dtype in (np.int64, object):
            result = convert(np.array(numbers, dtype), DTYPES[name], round=mode)
            assert [int(value) for value in result.astype(np.float64)] == expected


def test_a_hair_past_a_tie_is_not_rounded_twice():
    for value in (1 + 2**-8 + 2**-40, np.array(1 + Fraction(1, 256) + Fraction(1, 10**40), object)):
        assert float(convert(value, DTYPES["bfloat16"])) == 1 + 2**-7
    if np.finfo(np.longdouble).nmant > 60:
        assert float(convert(np.longdouble(1 + 2**-11) + 2.0**-60, DTYPES["float16"])) == 1 + 2**-10
        assert float(convert(np.longdouble(1 + 2**-24) + 2.0**-60, DTYPES["float32"])) == 1 + 2**-23


def test_flush_keeps_the_sign_and_spares_normal_numbers():
    x = np.array([2.0**-14, 2.0**-15, -(2.0**-24), np.inf, np.nan])
    assert_identical(convert(x, DTYPES["float16"], flush=True), [2.0**-14, 0.0, -0.0, np.inf, np.nan])


def fitted(n, name, saturate):
    low, high = integer_range(DTYPES[name])
    if saturate == "lowest":
        return n if low <= n <= high else low
    return min(max(n, low), high) if saturate else (n - low) % (high - low + 1) + low


@pytest.mark.parametrize("saturate", [False, True, "lowest"])
@pytest.mark.parametrize("name", INTEGERS)
def test_to_integers(name, saturate):
    edges = [
        sign * 2**bits + nudge
        for bits in (0, 3, 4, 7, 8, 15, 31, 32, 63, 64, 70)
        for sign in (1, -1)
        for nudge in (-1, 0, 1)
    ]
    floats = np.array([float(n) + half for n in edges for half in (0, 0.25, 0.5, -0.5)])
    for mode in ROUNDINGS:
        for x in (floats, floats.astype(np.float32)):
            expected = [fitted(WHOLE[mode](Fraction(float(value))), name, saturate) for value in x]
            assert widen(convert(x, DTYPES[name], round=mode, saturate=saturate)).tolist() == expected
    for source in ("int8", "uint8", "int32", "int64", "uint64", None):
        held = [n for n in edges if source is None or fitted(n, source, True) == n]
        result = convert(np.array(held, source or object), DTYPES[name], saturate=saturate)
        assert widen(result).tolist() == [fitted(n, name, saturate) for n in held]


def test_special_values_to_integers():
    x, int8 = np.array([np.nan, np.inf, -np.inf]), DTYPES["int8"]
    assert convert(x, int8).tolist() == [0, 0, 0]
    assert convert(x, int8, saturate=True).tolist() == [0, 127, -128]
    assert convert(x, int8, saturate="lowest").tolist() == [-128] * 3
    assert convert(x, DTYPES["bool"]).all()


@pytest.mark.parametrize("options", [{"round": "nearest"}, {"mantissa": 11}, {"mantissa": -1}, {"saturate": "no"}])
def test_bad_options_are_refused(options):
    with pytest.raises(InputError):
        convert(np.ones(2), DTYPES["float16"], **options)
