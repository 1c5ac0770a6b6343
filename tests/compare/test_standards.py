import ml_dtypes
import numpy as np
import pytest

import workbench as wb
from workbench.compare import standards
from workbench.compare.standards import compare, judge, parse_standard

NAN, INF = float("nan"), float("inf")


def one_off(value, count=1000):
    return [value] + [1.0] * (count - 1), [1.0] * count


@pytest.mark.parametrize(
    ("standard", "dtype", "actual", "golden", "passed"),
    [
        ("binary", "float32", [NAN, 0.0], [-NAN, 0.0], True),
        ("binary", "float32", [-0.0], [0.0], False),
        ("cosine", "int32", [2**30, 1], [2**30 + 1, 1], False),
        ("isclose", "float16", *one_off(9.0), True),
        ("isclose", "float16", *one_off(9.0, 999), False),
        ("isclose", "float32", *one_off(1.0002), False),
        ("isclose,rtol=0.001", "float32", *one_off(1.0002), True),
        ("stat_rel_err", "float32", *one_off(1 + 9 * 2**-13), True),
        ("stat_rel_err", "float32", *one_off(1 + 11 * 2**-13), False),
        ("stat_rel_err", "float32", [1 + 2**-12], [1.0], False),
        ("stat_rel_err", "float32", [INF, 1], [-INF, 1], False),
        ("mixed", "float16", *one_off(1.09, 100), True),
        ("mixed", "float16", *one_off(1.09, 99), False),
        ("mixed", "float16", *one_off(1.11), False),
        ("mixed", "float16", [4100.0], [4096.0], True),
        ("mixed", "float16", *one_off(NAN), False),
        ("cosine", "float32", [1.0, 0.14], [1.0, 0.0], True),
        ("cosine", "float32", [1.0, 0.15], [1.0, 0.0], False),
        ("cosine", "float32", [0.0], [0.0], False),
        ("requant", ml_dtypes.float8_e4m3fn, [1.125, -2.0], [1.0, 2.0], True),
        ("requant", ml_dtypes.float8_e4m3fn, [1.25], [1.0], False),
        ("quant", "int8", [127, -128], [126, -127], True),
        ("quant", "int8", [127], [-128], False),
        ("polygraphy", "float32", [NAN], [NAN], False),
        ("allclose,atol=0.5", "float32", [1.4, NAN], [1.0, NAN], True),
    ],
)
def test_thresholds(standard, dtype, actual, golden, passed, monkeypatch):
    monkeypatch.setattr(standards, "_BLOCK", 64)
    assert compare(np.array(actual, dtype), np.array(golden, dtype), parse_standard(standard)).passed == passed


def test_an_overflow_matches_a_wider_golden_that_overflows_too():
    assert compare(np.float16([INF]), np.float32([70000]), {"name": "mixed"}).passed
    assert not compare(np.float16([INF]), np.float32([60000]), {"name": "mixed"}).passed


def test_a_case_is_judged_against_its_golden_or_else_its_formula():
    x = np.float32([[1, 2], [3, 4]])
    case = wb.Case("x + 1", {"x": x}, x.T)
    assert judge(case) is None
    assert judge(case.replace(standard={"name": "binary"})).detail == "3 of 4 elements differ"
    assert judge(wb.Case("x + 1", {"x": x}, x.T, golden=x.T.copy(), standard={"name": "binary"})).passed


@pytest.mark.parametrize("text", ["", "nearly", "isclose,rtoll=1", "isclose,rtol=-1", "isclose,rtol=nan"])
def test_a_misspelt_standard_is_refused(text):
    with pytest.raises(wb.InputError):
        parse_standard(text)
