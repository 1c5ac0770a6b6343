"""The blocked comparison against a slow, obvious one in Python's own numbers."""

import math
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest

import workbench as wb
from workbench.case.dtypes import DTYPES, bit_width, kind_of
from workbench.compare import metrics
from workbench.compare.tally import ULP_EDGES


def any_values(random, dtype, size):
    bits = random.integers(0, 2 ** bit_width(dtype), size, np.uint64, endpoint=False)
    return bits.astype(f"u{dtype.itemsize}").view(dtype)


def rank(value):
    """The value's place among its dtype's values, from sign and magnitude."""
    if kind_of(value.dtype) != "float":
        return int(value)
    bits, top = int(np.array(value).view(f"u{value.itemsize}")), 2 ** (bit_width(value.dtype) - 1)
    return bits if bits < top or "e8m0" in value.dtype.name else top - bits


def slow(actual, expected):
    exact = (lambda value: Fraction(float(value))) if kind_of(actual.dtype) == "float" else int
    differing, steps, errors, ratios, pairs, classes = 0, [], [], [], [], Counter()
    for a, e in zip(actual, expected):
        nans = math.isnan(a) + math.isnan(e)
        differs = a.tobytes() != e.tobytes() and nans < 2
        differing += differs
        if math.isfinite(a) and math.isfinite(e):
            pairs.append((exact(a), exact(e)))
            steps.append(abs(rank(a) - rank(e)))
            errors.append(abs(exact(a) - exact(e)))
            ratios.append(Fraction(errors[-1]) / abs(exact(e)) if exact(e) else 0)
            classes["zero of the other sign"] += differs and not errors[-1]
        elif nans:
            classes["NaN in both" if nans == 2 else "unexpected NaN" if math.isnan(a) else "missing NaN"] += 1
        elif math.isinf(a) and math.isinf(e):
            classes["infinity of the other sign" if differs else "infinity in both"] += 1
        else:
            classes["unexpected infinity" if math.isinf(a) else "missing infinity"] += 1
    return differing, steps, errors, ratios, pairs, dict(+classes)


def near(found, wanted):
    wanted = float(wanted) if wanted < 1.7e308 else math.inf
    return (found.value if found else 0) == pytest.approx(wanted, rel=1e-6, abs=0)


@pytest.mark.parametrize("kind", ["unrelated", "neighbours", "ordinary"])
@pytest.mark.parametrize("name", DTYPES)
def test_every_metric_agrees_with_exact_arithmetic(name, kind, monkeypatch):
    monkeypatch.setattr(metrics, "BLOCK", 64)
    random, dtype = np.random.default_rng(len(name)), DTYPES[name]
    actual, expected = any_values(random, dtype, 300), any_values(random, dtype, 300)
    with np.errstate(all="ignore"):
        if kind == "neighbours":
            bits = expected.view(f"u{dtype.itemsize}")
            actual = (bits ^ random.integers(0, min(4, 2 ** bit_width(dtype)), 300).astype(bits.dtype)).view(dtype)
        elif kind == "ordinary":
            actual, expected = (
                np.maximum(random.normal(size=(2, 300)) * 3, 0) * random.choice([-1, 1], (2, 300))
            ).astype(dtype)
        if kind_of(dtype) == "float":
            specials = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, 1]).astype(dtype)
            actual[:36], expected[:36] = specials.repeat(6), np.tile(specials, 6)
        differing, steps, errors, ratios, pairs, classes = slow(actual, expected)

    found = wb.comparison(actual, expected)["y"]

    assert (found.differing, found.geometry.count, found.classes) == (differing, differing, classes)
    assert found.max_ulp.value == max(steps) == abs(rank(actual[p := found.max_ulp.position]) - rank(expected[p]))
    assert near(found.max_absolute, max(errors)) and near(found.max_relative, max(ratios))
    bins = Counter(sum(step > edge for edge in ULP_EDGES) for step in steps)
    assert found.ulp_histogram == tuple(bins[n] for n in range(len(ULP_EDGES) + 1))
    product, norms = sum(a * e for a, e in pairs), sum(a * a for a, _ in pairs) * sum(e * e for _, e in pairs)
    cosine = math.sqrt(Fraction(product**2) / norms) * (1 if product > 0 else -1)
    assert found.cosine == pytest.approx(cosine, abs=1e-5)
    assert float(Fraction(found.rms) ** 2 * len(errors) / sum(error**2 for error in errors)) == pytest.approx(1, 1e-5)


@pytest.mark.parametrize("scale", [1e-42, 1e-25, 1e25, 1e38])
def test_values_whose_squares_leave_float32(scale):
    expected = (np.array([1, 2, -3]) * scale).astype(np.float32)
    found = wb.comparison(-expected, expected)["y"]
    assert found.cosine == pytest.approx(-1)
    assert found.max_absolute.value == pytest.approx(6 * scale, rel=1e-3, abs=0)


def test_layout_does_not_change_the_result(monkeypatch):
    monkeypatch.setattr(metrics, "BLOCK", 100)
    expected = np.random.default_rng(0).normal(size=(7, 9, 31)).astype(np.float32)
    actual = expected.copy()
    actual[5, 2, 30] += 1
    for arranged in (actual, np.asfortranarray(actual), actual.repeat(2, axis=2)[..., ::2]):
        found = wb.comparison(arranged, expected)["y"]
        assert (found.differing, found.max_ulp.position) == (1, np.ravel_multi_index((5, 2, 30), actual.shape))
        assert found.sample.positions[found.sample.marked].tolist() == [found.max_ulp.position]


def test_a_case_is_compared_with_its_formula_or_its_golden():
    x = np.arange(6, dtype=np.int32).reshape(2, 3)
    case = wb.Case("sum(x, axis=1)", {"x": x}, np.array([3, 13], np.int32), golden=np.array([3, 13], np.int32))
    assert (wb.comparison(case).against, wb.comparison(case).differing) == ("reference", 1)
    assert wb.comparison(case, against="golden").equal
    assert wb.comparison(case.replace(formula=None)).against == "golden"


def test_a_golden_is_rounded_to_a_float_output_but_never_wrapped_to_an_integer_one():
    assert wb.comparison(np.float16([0.1]), np.float64([0.1])).equal
    assert not wb.comparison(np.int8([-56]), np.int32([200])).equal
    assert not wb.comparison(np.int32([1]), np.float64([1.5])).equal


@pytest.mark.parametrize("shape", [(), (0,), (3, 0)])
def test_empty_and_zero_dimensional(shape):
    result = wb.comparison(np.ones(shape, np.float32), np.zeros(shape, np.float32))
    assert result.differing == result.total == math.prod(shape)


def test_unusable_arguments_are_refused():
    case = wb.Case("-x", {"x": np.ones(3)}, np.ones(3))
    with pytest.raises(wb.InputError, match="shape"):
        wb.comparison(np.ones(3), np.ones(4))
    with pytest.raises(wb.InputError, match="no golden"):
        wb.comparison(case, against="golden")
    with pytest.raises(wb.InputError, match="has not run"):
        wb.comparison(case.with_inputs())


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float32", "float64"])
def test_a_few_special_values_among_many(name):
    actual, expected = np.random.default_rng(0).normal(size=(2, 9000)).astype(DTYPES[name])
    specials = np.array([np.inf, -np.inf, np.nan, -np.nan, 1, 0]).astype(DTYPES[name])
    actual[::250], expected[::250] = specials.repeat(6), np.tile(specials, 6)
    differing, steps, errors, _, _, classes = slow(actual, expected)
    found = wb.comparison(actual, expected)["y"]
    assert (found.differing, found.geometry.count, found.classes) == (differing, differing, classes)
    assert found.max_ulp.value == max(steps) and sum(found.ulp_histogram) == len(steps)
    assert found.rms == pytest.approx(math.sqrt(sum(float(error) ** 2 for error in errors) / len(errors)), 1e-5)
