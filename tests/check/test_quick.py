"""The float32 pass over a large output accepts nothing that the full check refuses."""

import numpy as np
import pytest
from kernels.parts import bf16, f16, f32, normal, softmax

import workbench as wb
from workbench.check.cases import check, checker_of
from workbench.check.elements import Element
from workbench.check.quick import QuickCheck
from workbench.check.tally import tally
from workbench.formula.program import expected


def long_softmax(values):
    x = normal(values, 130, 4100)
    return "softmax(x)", {"x": x}, softmax(x, -1)


def norm(values):
    x = normal(values, 600, 900, dtype=bf16)
    wide = x.astype(f32)
    y = wide / np.sqrt((wide * wide).mean(-1, keepdims=True))
    return "x * rsqrt(mean(x * x, axis=-1, keepdims=True))", {"x": x}, y.astype(bf16)


def product(values):
    a, b = normal(values, 800, 64, dtype=f16), normal(values, 64, 700, dtype=f16)
    return "a @ b", {"a": a, "b": b}, (a.astype(f32) @ b.astype(f32)).astype(f16)


def attention(values):
    q, k, v = (normal(values, 2, 520, 16, dtype=f16) for _ in range(3))
    weights = softmax(q.astype(f32) @ k.astype(f32).swapaxes(1, 2) / 4, -1).astype(f16)
    y = weights.astype(f32) @ v.astype(f32)
    return "softmax(q @ swapaxes(k, 1, 2) / 4) @ v", {"q": q, "k": k, "v": v}, y.astype(f16)


@pytest.mark.parametrize("kernel", [long_softmax, norm, product, attention])
def test_small_damage_is_found_wherever_the_full_check_finds_it(kernel):
    values = np.random.default_rng(9)
    formula, inputs, y = kernel(values)
    assert wb.diagnose(wb.Case(formula, inputs, y)).verdict == "correct"
    places = values.choice(y.size, 40, replace=False)
    steps = values.integers(*(1000, 4000) if y.dtype == f32 else (1, 30), 40)
    y.reshape(-1).view(f"u{y.itemsize}")[places] += steps.astype(f"u{y.itemsize}")
    y.flat[places[:2]] = np.nan, np.inf
    case = wb.Case(formula, inputs, y)
    checker = checker_of(case, "y", expected(case)["y"])
    with np.errstate(all="ignore"):
        assert QuickCheck.of(checker) is not None
        assert tally(checker).wrong == np.count_nonzero(check(case)["y"] == Element.WRONG) > 20
