"""Wrong outputs that the dtype, the shape or a wide estimate of noise could hide, each beside its correct twin."""

import dataclasses

import ml_dtypes
import numpy as np
import pytest

import workbench as wb
from workbench.check.cases import is_sound, reproduces

f16, f32, f64 = np.float16, np.float32, np.float64
RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((16, 1000), f32)


def verdict(y, reference, **inputs):
    formula, function = (reference, None) if isinstance(reference, str) else (None, reference)
    return wb.diagnose(wb.Case(formula, inputs, y, reference=function), budget=1).verdict


def by_golden(y, golden, **inputs):
    output = dataclasses.replace(wb.Output.blank(y.dtype, y.shape).holding(y.ravel()), golden=golden)
    return wb.diagnose(wb.Case(None, inputs, {"y": output}), budget=1)


def untraced(x):
    return np.exp(np.frombuffer(x.tobytes(), f32).reshape(x.shape))


@pytest.mark.parametrize(
    ("reference", "kernel"),
    [
        (np.expm1, lambda x: np.exp(x) - 1),
        (lambda x: np.floor(x * 2**20), lambda x: np.floor(x * 2**20) + 1),
        (lambda x: np.maximum(x, 0), lambda x: np.maximum(x, f32(1e-7))),
        (lambda x: x.T.copy(), lambda x: np.ascontiguousarray(np.nextafter(x.T, f32(9)))),
    ],
)
def test_a_traced_reference_has_only_the_noise_of_its_steps(reference, kernel):
    assert is_sound(wb.Case(None, {"x": X}, reference(X), reference=reference))
    assert not is_sound(wb.Case(None, {"x": X}, kernel(X), reference=reference))


def test_the_overflow_of_a_traced_reference_is_permitted_beside_noise():
    x = X * 40
    with np.errstate(over="ignore", invalid="ignore"):
        y = np.exp(x) * (1 / (1 + np.exp(x)))
    assert np.isnan(y).any()
    assert verdict(y, lambda x: np.exp(x) / (1 + np.exp(x)), x=x) == "correct"


@pytest.mark.parametrize(
    ("reference", "holds", "loses"),
    [
        (lambda x: x.argmax(-1), np.int16, np.uint8),
        (lambda x: np.floor(x * 4) / 2, f16, np.int32),
        (lambda x: (x * x).sum(-1) * 100, ml_dtypes.bfloat16, f16),
    ],
)
@np.errstate(over="ignore")
def test_an_output_whose_dtype_loses_the_expected_values_is_undecided(reference, holds, loses):
    wanted = reference(X)
    for dtype, outcome in ((holds, "correct"), (loses, "undecided")):
        assert verdict(wanted.astype(dtype), reference, x=X) == outcome
        assert by_golden(wanted.astype(dtype), wanted, x=X).verdict == outcome
    assert verdict(wanted.astype(loses), lambda x: reference(x).astype(loses), x=X) == "correct"


def test_every_result_of_a_reference_has_to_be_given():
    def moments(x):
        return x.mean(-1), x.var(-1)

    wb.assert_correct(moments(X), moments, {"x": X})
    for given in (X.mean(-1), (X.mean(-1), None)):
        with pytest.raises(AssertionError, match="more results"):
            wb.assert_correct(given, moments, {"x": X})


@pytest.mark.parametrize("reference", [np.exp, untraced])
def test_a_result_may_join_axes_but_not_exchange_or_lose_them(reference):
    y = np.exp(X)
    assert verdict(y.ravel(), reference, x=X) == verdict(y.reshape(4, 4, 1000), reference, x=X) == "correct"
    for other in (y.reshape(1000, 16), y[:0]):
        with pytest.raises(wb.InputError, match="shape"):
            verdict(other, reference, x=X)


def test_a_reference_that_exits_is_an_error():
    def reference(x):
        raise SystemExit(0)

    with pytest.raises(wb.InputError, match="SystemExit"):
        verdict(X, reference, x=X)


@pytest.mark.parametrize(
    "reference",
    [
        lambda x: np.isinf((x * 2e4).astype(f16)).any(-1),
        lambda x: ((x * 1e-7).astype(f16) == 0).sum(-1),
        lambda x: x - x.astype(f16).astype(f32),
    ],
)
@np.errstate(over="ignore")
def test_a_reference_that_inspects_a_rounding_means_it(reference):
    y = reference(X)
    assert verdict(y, reference, x=X) == "correct"
    assert verdict(np.zeros_like(y), reference, x=X) != "correct"


def test_a_small_output_may_not_err_far_more_than_its_16_bit_reference():
    torch = pytest.importorskip("torch")

    def variance(x):
        return (x * x).mean(-1) - x.mean(-1) ** 2

    x = (torch.randn(1, 512, generator=torch.Generator().manual_seed(0)) + 10).bfloat16()
    real = variance(x.double())
    assert abs(variance(x) / real - 1) < 0.1
    assert verdict(variance(x), variance, x=x) == verdict(real.bfloat16(), variance, x=x) == "correct"
    assert verdict(2 * real.bfloat16(), variance, x=x) != "correct"


def test_an_element_without_a_definite_value_may_not_be_huge():
    q, k, v = (RANDOM.standard_normal((rows, 8), f32) for rows in (2048, 32, 32))
    mask = np.zeros((2048, 32), f32)
    mask[10] = -1e9
    scores = q @ k.T + mask
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    y = weights / weights.sum(-1, keepdims=True) @ v
    assert verdict(y, "softmax(q @ k.T + mask) @ v", q=q, k=k, v=v, mask=mask) == "correct"
    y[10] = 1e30
    assert verdict(y, "softmax(q @ k.T + mask) @ v", q=q, k=k, v=v, mask=mask) == "undecided"


def test_the_drift_of_equal_terms_does_not_excuse_lost_ones():
    x = np.full(4_000_000, 0.1, f32)
    assert verdict(np.cumsum(x)[-1], "sum(x)", x=x) == verdict(x.sum(), "sum(x)", x=x) == "correct"
    assert verdict(x[:3_920_123].sum(), "sum(x)", x=x) != "correct"


def test_an_output_that_equals_its_golden_elsewhere_gets_no_noise_of_sums():
    golden = abs(X) + 1
    golden[3, 3] = 3e-7
    y = golden.copy()
    y[3, 3] = 0
    assert by_golden(y, golden, x=X).verdict != "correct"


def test_a_small_step_that_is_not_taken_is_seen_without_a_formula():
    p, step = X[0, :6] * 100, X[1, :6] * f32(1e-4)
    assert by_golden(p.copy(), p - step, p=p, step=step).finding.formula == "y = p"


def test_a_golden_with_a_fault_still_gives_the_unrecorded_scalar():
    golden = X * 2
    golden[3, 3] = 9
    output = dataclasses.replace(wb.Output.blank(f32, X.shape).holding(X.ravel()), golden=golden)
    found = wb.diagnose(wb.Case("x * s", {"x": X, "s": None}, {"y": output}), budget=1)
    assert (found.verdict, found.scalars) == ("defect", {"s": 2})


def test_exact_zeros_show_that_a_normalisation_is_not_folded():
    x, y = X.reshape(-1, 1) + 50, np.zeros((X.size, 1), f32)
    formula = "(x - mean(x, -1, True)) / sqrt(var(x, -1, 0, True) + 1e-5)"
    assert is_sound(wb.Case(formula, {"x": x}, y))
    y[5] = 1e-6
    assert not is_sound(wb.Case(formula, {"x": x}, y))


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


@pytest.mark.parametrize(
    ("formula", "kernel"),
    [
        ("softmax(x) @ transpose(w)", lambda x, w: softmax(x.astype(f32)) @ w.T.astype(f32)),
        ("sum(x * w, -1)", lambda x, w: np.cumsum(x.astype(f32) * w.astype(f32), -1)[:, -1]),
        ("softmax(x) * w", lambda x, w: softmax(x.astype(f32)) * w),
    ],
)
def test_a_float64_kernel_that_works_in_float32_is_explained(formula, kernel):
    def case_of(seed, kernel):
        x, w = np.random.default_rng(seed).standard_normal((2, 40, 300))
        return wb.Case(formula, {"x": x, "w": w}, kernel(x, w).astype(f64))

    finding = wb.diagnose(case_of(0, kernel)).finding
    assert {cause.mechanism for cause in finding.causes if not cause.sound} <= {
        "intermediate precision",
        "narrow accumulator",
    }
    assert reproduces(case_of(1, kernel), finding.formula)
    assert not reproduces(case_of(1, lambda x, w: kernel(x, w) * 1.0001), finding.formula)


def test_codes_and_their_scale_must_round_alike():
    torch = pytest.importorskip("torch")

    def quantised(x):
        exponent = torch.floor(torch.log2(x.abs().amax(-1, keepdim=True))) - 8
        return (x / 2**exponent).clamp(-448, 448).to(torch.float8_e4m3fn), (exponent + 127).to(torch.uint8)

    x = torch.tensor(X.reshape(-1, 32) / 100).bfloat16()
    narrow, wide = quantised(x), quantised(x.float())
    assert (narrow[1] != wide[1]).any()
    for both in (narrow, wide):
        wb.assert_correct(both, quantised, {"x": x})
    with pytest.raises(AssertionError, match="same near ties"):
        wb.assert_correct((narrow[0], wide[1]), quantised, {"x": x})


def test_an_index_between_two_near_ties_is_not_one_of_them():
    x = X.copy()
    x[:, 100], x[:, 900] = 9, np.nextafter(f32(9), f32(0))
    formula = "argmax(exp(x), -1) + 4000"
    assert verdict(np.full(16, 4100), formula, x=x) == verdict(np.full(16, 4900), formula, x=x) == "correct"
    assert verdict(np.full(16, 4500), formula, x=x) != "correct"


def test_the_order_of_equal_values_stays_free_after_further_steps():
    torch = pytest.importorskip("torch")

    def chosen(x):
        return x.topk(8)[1].sort()[0]

    x = torch.tensor(X.reshape(-1, 125)).bfloat16()

    def in_order(order):
        return order[x[:, order].sort(dim=-1, descending=True, stable=True)[1][:, :8]].sort()[0]

    backwards, shuffled = torch.arange(124, -1, -1), torch.tensor(np.random.default_rng(1).permutation(125))
    assert verdict(in_order(backwards), chosen, x=x) == "correct"
    assert verdict(in_order(shuffled), chosen, x=x) in ("correct", "undecided")
    assert verdict(chosen(-x), chosen, x=x) in ("defect", "unexplained")


@pytest.mark.parametrize("scale", [0.5, 0.3])
def test_narrow_operands_do_not_hide_a_bias_or_a_narrow_result(scale):
    a, b = X.reshape(2, 40, 200).astype(ml_dtypes.bfloat16)
    formula, scaled = f"(a * {scale}) @ transpose(b)", a.astype(f32) * f32(scale)
    y = scaled @ b.T.astype(f32)
    narrow = scaled.astype(a.dtype).astype(f32) @ b.T.astype(f32)
    assert verdict(y, formula, a=a, b=b) == verdict(narrow, formula, a=a, b=b) == "correct"
    for wrong in (y * f32(1.002), y.astype(a.dtype).astype(f32)):
        assert verdict(wrong, formula, a=a, b=b) != "correct"


def test_a_division_may_not_magnify_the_absolute_error_of_a_sigmoid():
    def gate(x, lowest):
        weights = 1 / (1 + np.exp(-np.maximum(x, lowest)))
        return weights / weights.sum(-1, keepdims=True)

    x = np.tile(f32([-7, -8, -9, -17]), (16, 1)) + X[:, :4] / 10
    formula = "sigmoid(x) / sum(sigmoid(x), -1, True)"
    assert is_sound(wb.Case(formula, {"x": x}, gate(x, -99)))
    assert not is_sound(wb.Case(formula, {"x": x}, gate(x, -15)))


def test_a_golden_that_differs_only_in_one_rows_order_of_summation_is_matched():
    a, b = X.reshape(-1, 16), X[:, :64]
    terms = a[:, :, None] * b
    golden = np.cumsum(terms, 1)[:, -1]
    y = np.vstack([golden[:-1], np.cumsum(terms[-1, ::-1], 0)[-1]])
    assert (y != golden).any() and by_golden(y, golden, a=a, b=b).verdict == "correct"


def test_another_order_inside_an_opaque_sum_is_not_a_defect():
    torch = pytest.importorskip("torch")

    def bags(table, index):
        return torch.nn.functional.embedding_bag(index, table, mode="sum")

    table, index = torch.tensor(X.reshape(-1, 32)), torch.tensor(np.random.default_rng(1).integers(8, 500, (512, 8)))
    table[:8] *= 1e-6
    index[0] = torch.arange(8)
    assert verdict(bags(table, index.flip(1)), bags, table=table, index=index) in ("correct", "undecided")


def test_integers_that_pass_64_bits_on_the_way_are_judged_to_the_last_unit():
    a, b = np.random.default_rng(1).integers(2**62, 2**63, (2, 40))
    y = np.array([2 * int(x) // (int(z) >> 60) for x, z in zip(a, b)])
    assert is_sound(wb.Case("trunc_divide(a * 2, b >> 60)", {"a": a, "b": b}, y))
    y[3] += 1
    assert not is_sound(wb.Case("trunc_divide(a * 2, b >> 60)", {"a": a, "b": b}, y))


def test_a_fused_addition_in_a_narrow_accumulator_may_pass_through_float32():
    parts = np.random.default_rng(1).standard_normal((7, 20000), f32)
    y = once = parts[0].astype(f16)
    for part in parts[1:]:
        y, once = (y + part).astype(f16), (once + part.astype(f64)).astype(f16)
    assert (y != once).any()
    assert reproduces(wb.Case("sum(parts, 0)", {"parts": parts}, y), "sum(parts, 0, accumulate=float16, fused=True)")
