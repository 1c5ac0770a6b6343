"""A wrong output is never correct, and a cause needs evidence."""

import json
import os
import subprocess
import sys
import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import workbench as wb
from workbench.edits.mechanisms import same_kind
from workbench.solve import budget

f16, bf16, f32, f64 = np.float16, ml_dtypes.bfloat16, np.float32, np.float64


def normal(*shape, seed=0, dtype=f32):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def chopped(x, bits):
    dropped = 23 - bits
    return (x.view(np.uint32) >> dropped << dropped).view(f32)


def verdict(*args, allow=(), **details):
    return wb.diagnose(wb.Case(*args, **details), allow=allow, budget=1).verdict


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e8m0fnu, ml_dtypes.float8_e4m3fn, ml_dtypes.float4_e2m1fn, bf16])
@pytest.mark.parametrize("count", [1, 600])
def test_the_last_step_is_not_forgiven_without_a_formula(dtype, count):
    golden = np.exp2(np.arange(600) % 3 - 1.0).astype(dtype)
    y = golden.copy()
    y.view(f"u{y.itemsize}")[:count] += 1
    tipped_by_noise = dtype == bf16 and count == 1
    assert (verdict(None, {}, y, golden=golden) == "correct") == tipped_by_noise


def test_small_results_are_judged_on_their_own_scale():
    golden = normal(3000)
    golden[::300] = 1e-9
    assert verdict(None, {}, np.where(golden == f32(1e-9), 0, golden), golden=golden) != "correct"


def test_a_product_agrees_with_its_golden_although_some_results_cancel():
    a, b = normal(60, 500), normal(500, 60)
    assert verdict(None, {}, a @ b, golden=f32(a.astype(f64) @ b)) == "correct"


def test_a_kernel_may_do_what_its_reference_does_or_better():
    def reference(x):
        return np.cumsum(x, dtype=x.dtype)

    x = normal(3000, dtype=f16)
    wide = np.cumsum(x, dtype=f32).astype(f16)
    assert verdict(None, {"x": x}, reference(x), reference=reference) == "correct"
    assert verdict(None, {"x": x}, wide, reference=reference) == "correct"
    assert verdict(None, {"x": x}, np.where(np.arange(3000) % 2, wide, reference(x)), reference=reference) != "correct"


@np.errstate(over="ignore")
def test_an_overflow_is_wrong_unless_the_reference_has_it_too():
    def naive(x):
        return np.sqrt(x * x + 1)

    x = np.append(normal(300), f32([3e19, -1e30]))
    diagnosis = wb.diagnose(wb.Case("sqrt(x * x + 1)", {"x": x}, naive(x)))
    assert (diagnosis.verdict, diagnosis.summary) == ("defect", "x * x overflows float32")
    assert verdict("sqrt(x * x + 1)", {"x": x}, naive(x), reference=naive) == "correct"
    assert verdict("x / sqrt(x * x + 1)", {"x": x}, x / naive(x)) == "defect"


def test_exact_steps_have_no_noise():
    x = np.exp2(np.arange(-20, 20, dtype=f32))
    y = np.arange(107, 147, dtype=np.uint8)
    assert verdict("floor(log2(x)) + 127", {"x": x}, y) == "correct"
    y[5] -= 1
    assert verdict("floor(log2(x)) + 127", {"x": x}, y) == "unexplained"
    whole = np.rint(normal(9, 20000) * 8)
    assert verdict("sum(x, 1)", {"x": whole}, whole.sum(1) + f32(2.0**-12)) != "correct"
    assert verdict("x.T", {"x": f32([[-0.0, 1]])}, f32([[0.0], [1]])) != "correct"


@pytest.mark.parametrize("seed", range(12))
def test_a_random_number_in_place_of_a_16_bit_loss_gets_no_cause(seed):
    x, t = normal(200, seed=seed, dtype=f16), normal(200, seed=seed + 50, dtype=f16)
    loss = np.square(f32(x) - f32(t)).mean() * np.random.default_rng(seed).uniform(1.02, 1.9) ** (-1) ** seed
    assert verdict("mean(square(x - t))", {"x": x, "t": t}, np.array(loss, f16)) == "unexplained"


@pytest.mark.parametrize("rows", [1, 30])
def test_nan_gets_no_cause_but_the_steps_that_can_make_it(rows):
    t = np.random.default_rng(0).dirichlet(np.ones(50), rows).astype(f32)
    case = wb.Case("sum(t * (log(t) - p), -1)", {"t": t, "p": np.log(t[:, ::-1].copy())}, np.full(rows, np.nan, f32))
    diagnosis = wb.diagnose(case)
    assert (diagnosis.verdict, diagnosis.partial) == ("unexplained", None)
    assert any("padding lanes" in clue and "log(t) is -inf" in clue for clue in diagnosis.clues)


def test_nan_that_the_output_held_before_shows_a_lost_write():
    before = np.full(500, np.nan, f32)
    assert (
        wb.diagnose(wb.Case("-x", {"x": normal(500)}, before.copy(), before=before)).finding.formula == "y = unwritten"
    )


@pytest.mark.parametrize(("formula", "bits"), [("a @ b", 3), ("a @ b", 7), ("a * b", 10)])
def test_allowing_tf32_allows_nothing_else(formula, bits):
    a, b = normal(48, 48), normal(48, 48, seed=1)
    y = (np.matmul if "@" in formula else np.multiply)(chopped(a, bits), chopped(b, bits))
    assert wb.diagnose(wb.Case(formula, {"a": a, "b": b}, y), allow="tf32").verdict == "defect"


@pytest.mark.parametrize(("factor", "expected"), [(3.5, "correct"), (0, "defect"), (7, "defect")])
def test_an_unrecorded_scalar_is_solved_within_its_range(factor, expected):
    x, s = normal(400), wb.Scalar(None, np.dtype(f32), limits=(2, 5))
    assert wb.diagnose(wb.Case("x * s", {"x": x, "s": s}, x * f32(factor))).verdict == expected


def test_an_unrecorded_scalar_does_not_excuse_an_output_that_any_value_could_give():
    x, s = normal(400), wb.Scalar.of(None, "float32")
    assert verdict("x * s", {"x": x, "s": s}, x * 0) == "undecided"
    assert verdict("x * s", {"x": x, "s": s}, x.copy(), inplace="x") == "undecided"
    assert verdict("sum(x) * s", {"x": x, "s": s}, f32([123.4])) == "undecided"


def top_three(x, values, indices):
    case = wb.Case(None, {"x": x, "k": 3}, {"values": values, "indices": indices}, op="torch.topk")
    return wb.diagnose(case, budget=1).verdict


def test_top_k_with_ties_is_judged_by_the_values_that_its_indices_point_to():
    x = np.random.default_rng(0).integers(1, 5, (30, 40)).astype(f16)
    indices = np.lexsort((normal(30, 40), -x))[:, :3].copy()
    values = np.take_along_axis(x, indices, 1)
    assert top_three(x, values, indices) == "correct"
    assert top_three(x, values * 0, indices * 0) in ("defect", "unexplained")
    for wrong in (indices[4, 0], x[4].argmin(), 40):
        changed = indices.copy()
        changed[4, 1] = wrong
        assert top_three(x, values, changed) == "unexplained"


def test_a_kernel_that_agrees_with_its_golden_makes_the_catalogue_the_suspect():
    x = normal(500)
    y = np.maximum(x, x * f32(0.2))
    assert verdict(None, {"x": x}, y, op="torch.leaky_relu", golden=y) == "undecided"
    assert verdict("maximum(x, x * 0.01)", {"x": x}, y, golden=y) == "defect"


def test_what_the_dump_lacks_is_not_called_correct():
    x = normal(100)
    assert verdict("-x", {"x": x}, -x, undumped=("y_1",)) == "undecided"
    assert verdict("before + x", {"x": x}, x) == "undecided"
    zeros = np.zeros(100, np.int32)
    assert verdict("a // b", {"a": zeros + 7, "b": zeros}, zeros - 1) == "undecided"


def noisy_product():
    a, b = normal(30, 90), normal(90, 20)
    return wb.Case("tanh(a @ b * 0.1)", {"a": a, "b": b}, np.tanh(a @ b * f32(0.1)) + normal(30, 20) / 100)


def test_only_a_finished_search_rules_anything_out():
    finished, cut = (wb.diagnose(noisy_product(), budget=seconds) for seconds in (60, 0.02))
    assert not finished.timed_out and "wrong address" in finished.ruled_out
    assert cut.timed_out and not cut.ruled_out


def test_the_kind_of_the_finding_is_not_ruled_out():
    x = normal(20, 300)
    diagnosis = wb.diagnose(wb.Case("exp(x)", {"x": x}, np.exp(x + f32(0.37))))
    named = same_kind({cause.mechanism for cause in diagnosis.finding.causes})
    assert diagnosis.ruled_out and named.isdisjoint(diagnosis.ruled_out)


def test_the_search_stops_at_the_same_point_in_every_process(tmp_path):
    folder = wb.save(noisy_product(), tmp_path / "case")
    script = (
        "import sys, workbench as wb; from workbench.solve import step; tried = []; start = step.Step.children;"
        "step.Step.children = lambda self: tried.append(len(self.edits)) or start(self);"
        "assert wb.diagnose(wb.load(sys.argv[1]), budget=0.15).timed_out; print(tried)"
    )
    runs = [
        subprocess.run([sys.executable, "-c", script, folder], env=os.environ | {"PYTHONHASHSEED": seed}, stdout=-1)
        for seed in "12"
    ]
    assert json.loads(runs[0].stdout) == json.loads(runs[1].stdout) != []


def test_the_clock_is_a_backstop_that_is_reported(monkeypatch):
    monkeypatch.setattr(budget, "BACKSTOP", 0)
    diagnosis = wb.diagnose(noisy_product())
    assert diagnosis.timed_out and any("timed out" in caveat for caveat in diagnosis.caveats)


def peak_megabytes(case):
    tracemalloc.start()
    try:
        return wb.diagnose(case, budget=0.5).verdict, tracemalloc.get_traced_memory()[1] >> 20
    finally:
        tracemalloc.stop()


def test_long_rows_are_checked_in_bounded_memory():
    x = normal(2, 151_936)
    y = np.exp(x) / np.exp(x).sum(1, keepdims=True)
    y[1, 77] *= 2
    found, megabytes = peak_megabytes(wb.Case("softmax(x)", {"x": x}, y))
    assert found == "unexplained" and megabytes < 400


def test_a_loss_over_a_large_vocabulary_is_checked_in_bounded_memory():
    x, t = np.random.default_rng(0).random((1280, 32_000), f32), np.arange(1280)
    loss = np.mean([np.log(np.exp(row).sum()) - row[k] for k, row in enumerate(x)], dtype=f32)
    found, megabytes = peak_megabytes(wb.Case(None, {"x0": x, "x1": t}, np.array(loss), op="torch.cross_entropy"))
    assert found == "correct" and megabytes < 500


def test_a_near_tie_that_went_the_other_way_is_no_evidence():
    a, b = f32([1, 9]), f32([0.1, 2])  # 1 / 0.1f is just below 10, and rounds to it
    assert verdict("trunc_divide(a, b)", {"a": a, "b": b}, np.trunc(a / b)) == "correct"
    assert verdict("floor(a / b) * 1000", {"a": a, "b": b}, np.floor(a / b) * 1000) == "correct"


@pytest.mark.parametrize("seed", range(4))
def test_the_error_of_one_sum_is_one_observation_however_many_elements_share_it(seed):
    x = normal(1, 60_000, seed=seed)
    weights = np.exp(x - x.max())
    assert verdict("softmax(x)", {"x": x}, weights / np.cumsum(weights[0, ::-1])[-1]) == "correct"
    assert verdict("log_softmax(x)", {"x": x}, x - x.max() - np.log(weights.sum() * f32(1 + 8e-6))) == "correct"


def test_a_result_that_is_rounded_twice_is_correct_against_a_reference():
    x = normal(200_000, dtype=f16)
    twice = np.cumsum(x, dtype=f64).astype(f32).astype(f16)
    assert (twice != np.cumsum(x, dtype=f64).astype(f16)).any()
    assert verdict(None, {"x": x}, twice, reference=lambda x: np.cumsum(x)) == "correct"


def test_a_convolution_may_round_a_computed_operand():
    x, w = normal(2, 3, 20, dtype=f16), normal(4, 3, 3, dtype=f16)
    windows = np.lib.stride_tricks.sliding_window_view(np.exp(x).astype(f32), 3, axis=-1)[:, :, ::2]
    y = np.einsum("ncli,oci->nol", windows, w.astype(f32)).astype(f16)
    assert verdict("conv1d(exp(x), w, stride=2)", {"x": x, "w": w}, y) == "correct"


def test_a_library_function_that_leans_toward_zero_is_not_a_rounding_mode():
    from scipy.special import erf

    x = normal(4000, dtype=f16) * f16(3)
    exact = erf(x.astype(f64) / np.sqrt(2))
    nearest = exact.astype(f32)
    leaning = np.where(abs(nearest) > abs(exact), np.nextafter(nearest, f32(0)), nearest)
    assert verdict("gelu(x)", {"x": x}, (x.astype(f32) / 2 * (1 + leaning)).astype(f16)) == "correct"


def test_a_value_that_meets_a_copy_of_itself_is_an_exact_tie():
    x = np.random.default_rng(0).standard_normal((30, 50)).astype(np.float32)
    u = x / np.float32(0.7)
    formula = "u = x / 0.7; softmax(where(u >= sort(u, axis=-1)[:, -5:-4], u, -inf), axis=-1)"

    def verdict(count):
        e = np.where(u >= np.sort(u)[:, -count, None], np.exp(u), 0)
        return wb.diagnose(wb.Case(formula, {"x": x}, e / e.sum(1, keepdims=True))).verdict

    assert (verdict(5), verdict(4)) == ("correct", "defect")


def test_an_activation_may_not_err_by_much_once_that_is_magnified():
    x = (np.random.default_rng(0).standard_normal((40, 16)) - 14).astype(np.float32)
    p = 0.5 + 0.5 * np.tanh(x / 2)
    assert wb.diagnose(wb.Case("sigmoid(x)", {"x": x}, p)).verdict == "correct"
    weights = wb.Case("p = sigmoid(x); p / sum(p, axis=1, keepdims=True)", {"x": x}, p / p.sum(1, keepdims=True))
    assert wb.diagnose(weights).verdict in ("defect", "unexplained")


def test_attention_with_huge_scores_is_correct_if_it_needs_no_narrow_operands():
    q, k, v = np.random.default_rng(0).standard_normal((3, 40, 16)).astype(np.float16)
    q[::5, 0], k[:, 0] = 400, -400
    s = q.astype(float) @ k.astype(float).T * 0.2
    e = np.exp(s - s.max(1, keepdims=True)).astype(np.float32)
    y = (e @ v.astype(np.float32) / e.sum(1, keepdims=True)).astype(np.float16)
    y[0] = np.nextafter(y[0], np.float16(9))
    assert wb.diagnose(wb.Case("softmax(q @ k.T * 0.2) @ v", {"q": q, "k": k, "v": v}, y)).verdict == "correct"


def test_sums_of_the_wrong_terms_are_not_called_garbage():
    random = np.random.default_rng(0)
    a, b = random.standard_normal((2, 48, 48)).astype(np.float32)
    y = a @ b
    y[32:] = a[32:, random.permutation(48)] @ b
    assert wb.diagnose(wb.Case("a @ b", {"a": a, "b": b}, y)).verdict == "unexplained"


@np.errstate(all="ignore")
def test_a_step_is_blamed_for_nan_in_a_region_only_if_it_says_which_elements_are_nan():
    x, in_tail = normal(60, 64), (np.arange(60) >= 48)[:, None]
    some = wb.diagnose(wb.Case("sqrt(abs(x))", {"x": x}, np.sqrt(np.where(in_tail, x, abs(x)))))
    assert some.summary.startswith("abs is not applied to x in the last 12 of the 60 rows")
    every = wb.diagnose(wb.Case("sqrt(abs(x))", {"x": x}, np.sqrt(np.where(in_tail, -abs(x), abs(x)))))
    assert [cause.mechanism for cause in every.finding.causes] == ["garbage"]


def test_weights_that_are_rounded_for_a_product_are_not_called_flushed():
    x, codes = normal(12, 128, dtype=f16), np.random.default_rng(0).integers(0, 16, (128, 60), np.uint8)
    scales = abs(normal(60, dtype=f16)) / f16(50)
    y = x.astype(f32) @ (codes * scales.astype(f32)).astype(f16).astype(f32)
    assert verdict("x @ (codes * scales)", {"x": x, "codes": codes, "scales": scales}, y.astype(f16)) == "correct"


def hidden_ratio(x, y):
    return np.array((x / y).tolist())  # a list cannot be traced


DECISIONS = {
    "list": lambda ratio: np.flatnonzero(ratio > 1)[:600],
    "index": lambda ratio: ratio.reshape(-1, 5).argmax(-1),
}


@pytest.mark.parametrize(("kind", "seed"), [("list", 1), ("list", 3), ("list", 6), ("list", 24), ("index", 3)])
def test_a_few_close_decisions_of_a_hidden_step_are_not_blamed_on_an_input(kind, seed):
    x, y = np.random.default_rng(seed).uniform(1, 2, (2, 1500)).astype(f32)
    output = DECISIONS[kind](hidden_ratio(x, y).astype(bf16).astype(f32))
    case = wb.Case(None, {"x": x, "y": y}, output, reference=lambda x, y: DECISIONS[kind](hidden_ratio(x, y)))
    assert wb.diagnose(case).verdict in ("unexplained", "undecided")


def test_many_close_decisions_show_the_rounding_of_an_input():
    def reference(x, y):
        return np.rint(40 * hidden_ratio(x, y)).astype(np.int8)

    x, y = np.random.default_rng(0).uniform(1, 2, (2, 1500)).astype(f32)
    case = wb.Case(None, {"x": x, "y": y}, reference(x.astype(bf16).astype(f32), y), reference=reference)
    assert "bfloat16(x)" in wb.diagnose(case).finding.formula
