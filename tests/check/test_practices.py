"""Standard ways to write a kernel are correct and are named. Each has a look-alike that is not."""

import ml_dtypes
import numpy as np
import pytest

import workbench as wb
from workbench.check.cases import is_sound, wrong_elements

f16, bf16, f32, f64 = np.float16, ml_dtypes.bfloat16, np.float32, np.float64
ATTENTION = "softmax(where(keep, q @ k.T * scale, -inf)) @ v"


def normal(*shape, seed=0, dtype=f32):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def flash(q, k, v, scale, keep, scale_first=False):
    """Online softmax over tiles of 16 keys, with the weights rounded for the matrix unit."""
    narrow, (q, k, v) = q.dtype, (x.astype(f32) for x in (q, k, v))
    if scale_first:
        q, scale = (q * f32(scale)).astype(narrow).astype(f32), 1
    top, total, out = np.full((len(q), 1), -1e30, f32), f32(0), f32(0)
    for at in range(0, len(k), 16):
        scores = np.where(keep[:, at : at + 16], q @ k[at : at + 16].T * f32(scale), f32(-np.inf))
        higher = np.maximum(top, scores.max(1, keepdims=True))
        weights, carry, top = np.exp(scores - higher), np.exp(top - higher), higher
        total = total * carry + weights.sum(1, keepdims=True)
        out = out * carry + weights.astype(narrow).astype(f32) @ v[at : at + 16]
    return (out / np.where(total > 0, total, 1)).astype(narrow)


def attention_inputs(dtype, size=1.0, offset=0.0):
    q, k, v = (normal(n, 24, seed=seed) for seed, n in enumerate((40, 80, 80)))
    tensors = {"q": q * size, "k": k * size, "v": v + offset}
    return {name: x.astype(dtype) for name, x in tensors.items()} | {"scale": 0.21, "keep": np.tri(40, 80, 30, bool)}


@pytest.mark.parametrize("dtype", [f16, bf16])
@pytest.mark.parametrize(("size", "offset"), [(1, 0), (3, 0), (0.03, 2)])
@pytest.mark.parametrize("scale_first", [False, True])
def test_flash_attention_is_correct(dtype, size, offset, scale_first):
    inputs = attention_inputs(dtype, size, offset)
    diagnosis = wb.diagnose(wb.Case(ATTENTION, inputs, flash(**inputs, scale_first=scale_first)))
    assert diagnosis.verdict == "correct"
    assert any("16-bit" in practice for practice in diagnosis.practices) and "16-bit" in diagnosis.summary


def test_a_fault_is_found_beneath_the_rounded_operands():
    inputs = attention_inputs(bf16)
    diagnosis = wb.diagnose(wb.Case(ATTENTION, inputs, flash(**inputs | {"scale": 0.21**2})))
    assert diagnosis.verdict == "defect" and diagnosis.finding.formula.count("scale") == 2


def test_float32_attention_may_not_round_its_weights():
    inputs = attention_inputs(f32)
    scores = np.where(inputs["keep"], inputs["q"] @ inputs["k"].T * f32(0.21), -np.inf)
    weights = np.exp(scores) / np.exp(scores).sum(1, keepdims=True)
    assert is_sound(wb.Case(ATTENTION, inputs, weights @ inputs["v"]))
    assert not is_sound(wb.Case(ATTENTION, inputs, weights.astype(f16).astype(f32) @ inputs["v"]))


def test_a_wholly_masked_row_of_attention_may_be_zero_but_nothing_else():
    inputs = attention_inputs(f16)
    inputs["keep"][:3] = False
    y = flash(**inputs)
    diagnosis = wb.diagnose(wb.Case(ATTENTION, inputs, y))
    assert diagnosis.verdict == "correct" and any("masked" in practice for practice in diagnosis.practices)
    y[:3] = inputs["v"].astype(f32).mean(0)
    assert not is_sound(wb.Case(ATTENTION, inputs, y))


def test_a_named_activation_may_err_absolutely_but_log1p_may_not():
    x = normal(4000) * 8
    by_tanh = f32(0.5) + f32(0.5) * np.tanh(x / 2)
    diagnosis = wb.diagnose(wb.Case("sigmoid(x)", {"x": x}, by_tanh))
    assert diagnosis.verdict == "correct" and any("absolute" in practice for practice in diagnosis.practices)
    small = abs(x) / 1e4
    assert wb.diagnose(wb.Case("log1p(x)", {"x": small}, np.log(1 + small))).verdict == "defect"


@pytest.mark.parametrize("terms", [np.full(50000, 0.1, f32), np.sort(normal(50000)), 100 + normal(50000) / 100])
def test_a_sequential_sum_of_terms_that_do_not_err_at_random_is_correct(terms):
    assert is_sound(wb.Case("sum(x)", {"x": terms}, np.cumsum(terms)[-1:]))


def test_a_careful_kernel_cannot_hide_one_element_behind_a_careless_order():
    x = normal(40, 100_000)
    y, sequential = x.sum(1), np.cumsum(x, 1)[:, -1].copy()
    assert is_sound(wb.Case("sum(x, 1)", {"x": x}, y)) and is_sound(wb.Case("sum(x, 1)", {"x": x}, sequential))
    y[7] += abs(sequential - x.sum(1, f64)).max()
    assert np.flatnonzero(wrong_elements(wb.Case("sum(x, 1)", {"x": x}, y))["y"]).tolist() == [7]


def test_errors_of_the_size_of_noise_are_wrong_if_they_all_go_one_way():
    x = normal(64, 100_000)
    exact = x.sum(1, f64)
    size = abs(np.cumsum(x, 1)[:, -1] - exact).max()
    assert is_sound(wb.Case("sum(x, 1)", {"x": x}, f32(exact + size * np.sign(normal(64)))))
    assert not is_sound(wb.Case("sum(x, 1)", {"x": x}, f32(exact + size)))


def test_only_errors_toward_zero_pass_for_a_truncating_accumulator():
    a, b = normal(20, 6000), normal(6000, 20)
    result = np.zeros((20, 20), f32)
    for at in range(0, 6000, 4):
        exact = result + a[:, at : at + 4].astype(f64) @ b[at : at + 4]
        result = (exact.view(np.uint64) >> 29 << 29).view(f64).astype(f32)
    diagnosis = wb.diagnose(wb.Case("a @ b", {"a": a, "b": b}, result))
    assert diagnosis.verdict == "correct" and any("truncates" in practice for practice in diagnosis.practices)
    exact = a.astype(f64) @ b
    assert not is_sound(wb.Case("a @ b", {"a": a, "b": b}, f32(exact + (result - exact) * np.sign(normal(20, 20)))))


def test_a_float32_operand_keeps_the_other_one_wide():
    x, scale, w = normal(30, 64), normal(64, dtype=f16), normal(64, 20)
    y = (x * scale).astype(f16).astype(f32) @ w
    assert not is_sound(wb.Case("(x * scale) @ w", {"x": x, "scale": scale, "w": w}, y))


def test_a_result_that_is_exact_before_a_floor_still_has_noise_in_its_other_uses():
    x = normal(200)
    place = np.arange(297, dtype=f32) * f32(1 / 1.5)
    low = place.astype(np.int32)
    y = x[low] + (place - low.astype(f32)) * (x[low + 1] - x[low])
    formula = "p = position() / 1.5; i = int32(floor(p)); x[i] + (p - i) * (x[i + 1] - x[i])"
    assert is_sound(wb.Case(formula, {"x": x}, y))


def test_a_quantiser_may_multiply_by_a_reciprocal_but_must_round_exact_ties_as_stated():
    x = normal(256, 512, dtype=bf16)
    wide, fp8 = x.astype(f32), ml_dtypes.float8_e4m3fn
    y = np.clip(wide * (448 / abs(wide).max(1, keepdims=True)), -448, 448).astype(fp8)
    assert is_sound(wb.Case("float8_e4m3fn(x / (max(abs(x), 1, True) / 448), saturate=True)", {"x": x}, y))
    assert not is_sound(wb.Case("rint(x / 4)", {"x": f32([10])}, np.int8([3])))
    assert not is_sound(wb.Case("floor(x / 3)", {"x": f32([6])}, np.int8([1])))


def test_experts_chosen_at_a_near_tie_may_be_either():
    scores = f32([[1, 1 + 2.0**-22, -5]])
    formula = "take_along_axis(w, argsort(exp(s / 9), axis=1, descending=True)[:, :1], axis=1)"
    passes = [is_sound(wb.Case(formula, {"s": scores, "w": f32([[3, 4, 9]])}, f32([[y]]))) for y in (3, 4, 9)]
    assert passes == [True, True, False]


@pytest.mark.parametrize("scale_first", [False, True])
def test_attention_with_large_scores_is_still_judged(scale_first):
    inputs = attention_inputs(bf16, size=12)
    y = flash(**inputs, scale_first=scale_first)
    assert wb.diagnose(wb.Case(ATTENTION, inputs, y)).verdict == "correct"
    y[:] = np.roll(y, 1, axis=1)
    assert wrong_elements(wb.Case(ATTENTION, inputs, y))["y"].mean() > 0.8
