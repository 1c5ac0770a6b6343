import json

import numpy as np
import pytest
from kernels.summing import (
    bisected,
    exact_adder,
    fused_dot64,
    fused_matmul,
    in_lanes,
    kahan,
    partial_sums,
    random_tree,
    sequential,
    truncating_adder,
)
from ml_dtypes import bfloat16, float8_e4m3fn

import workbench as wb
from workbench.cli import main
from workbench.experiments.summation_order.arithmetic import region

f16, f32, f64 = np.float16, np.float32, np.float64
ROWS = "sum(x, axis=-1)"
SCATTERED = random_tree(300, 2)


def case_of(kernel, formula, dtype=f32, *, seed=0, **shapes):
    random = np.random.default_rng(seed)
    inputs = {name: random.standard_normal(shape).astype(dtype) for name, shape in shapes.items()}
    return wb.Case(formula, inputs, np.array(kernel(**inputs)))


def recovered(kernel, formula, dtype=f32, **shapes):
    """The finding, once it has predicted data that it never saw."""
    found = wb.summation_order(case_of(kernel, formula, dtype, **shapes), backend=kernel)
    assert found.verdict == "recovered", found.summary
    for seed in (1, 2):
        fresh = case_of(kernel, formula, dtype, seed=seed, **shapes)
        assert wb.emulate(fresh, found.formula)["y"].data.tobytes() == fresh.outputs["y"].array.tobytes()
    return found


def products(a, b, dtype=f32):
    return a.astype(dtype)[:, None, :] * b.T.astype(dtype)


def test_numpy_sum_takes_a_tenth_of_the_calls_of_one_probe_each():
    calls = []
    found = recovered(lambda x: calls.append(1) or x.sum(-1), ROWS, x=(64, 1024))
    assert found.summary == "8 lanes, blocks of 128, then pairwise; accumulated in float32"
    assert found.runs == len(calls) - 3 <= 403
    assert found.explains_dump and found.links[0].status == "implicated"


@pytest.mark.parametrize(("dtype", "terms"), [(bfloat16, 4096), (f16, 2500)])
def test_a_narrow_output_cannot_hide_the_order_of_a_long_sum(dtype, terms):
    found = recovered(lambda x: in_lanes(x.astype(f32), 4).astype(dtype), ROWS, dtype, x=(64, terms))
    assert found.summary == "4 lanes; accumulated in float32"


@pytest.mark.parametrize(
    ("kernel", "dtype", "words"),
    [
        (lambda x: sequential(x[:, ::-1]), f32, "from the end"),
        (lambda x: bisected(x), f64, "cut in two again and again; accumulated in float64"),
        (lambda x: sequential(x), bfloat16, "in sequence; accumulated in bfloat16"),
        (lambda x: in_lanes(x, 16), f16, "the first 288 terms: 16 lanes; then the rest in sequence"),
        (lambda x: in_lanes(x.astype(f64), 4).astype(f32), f32, "4 lanes; accumulated in float64"),
        (lambda x: in_lanes(x.astype(f64), 4).astype(f16), f16, "no order shows"),
        (lambda x: sequential(partial_sums(x, 64)), f32, "blocks of 64"),
        (lambda x: sequential(partial_sums(x, 30).astype(f32)), f16, "in float16, blocks of 30"),
        (lambda x: sequential(partial_sums(x, 50).astype(f16).astype(f32)), f32, "terms rounded to float16"),
        (lambda x: in_lanes(np.where(abs(x) < 2**-14, 0, x).astype(f32), 4), f16, "subnormals flushed"),
        (lambda x: kahan(x), f32, "Kahan"),
        (lambda x: exact_adder(x, 8), f32, "8 terms at a time, added to the total exactly"),
        (random_tree(300, 1), f32, "irregular"),
        (lambda x: SCATTERED(x.astype(f32)).astype(bfloat16), bfloat16, "irregular"),
    ],
)
def test_row_sums(kernel, dtype, words):
    assert words in recovered(kernel, ROWS, dtype, x=(24, 300)).summary


@pytest.mark.parametrize(
    ("kernel", "formula", "shape"),
    [
        (lambda x: x.sum(0), "sum(x, axis=0)", (100, 7)),
        (lambda x: x.sum(1, keepdims=True), "sum(x, axis=1, keepdims=True)", (3, 50, 4)),
        (lambda x: x.sum((0, 2)), "sum(x, axis=(0, 2))", (4, 6, 20)),
        (lambda x: x.sum(), "sum(x)", (20, 100)),
        (lambda x: x.mean(-1), "mean(x, axis=-1)", (8, 100)),
        (lambda x: x.sum(-1) * f32(1 / 100), "mean(x, axis=-1)", (8, 100)),
        (random_tree(40, 3), "sum(x)", (40,)),
        (lambda x: x.sum(-1), ROWS, (3, 2)),
    ],
)
def test_any_axes_and_any_number_of_rows(kernel, formula, shape):
    recovered(kernel, formula, x=shape)


@pytest.mark.parametrize(
    ("kernel", "dtype", "words"),
    [
        (fused_matmul, f32, "float32 with fused multiply-add"),
        (lambda a, b: sequential(products(a, b)), f32, "in sequence; accumulated in float32"),
        (lambda a, b: sequential(products(a, b, f16).astype(f32)), f16, "accumulated in float32"),
        (
            lambda a, b: exact_adder(products(a, b, f64), 8),
            f16,
            "exactly; accumulated in float32 with fused multiply-add",
        ),
        (lambda a, b: fused_matmul(a.astype(bfloat16), b.astype(bfloat16)), f32, "operands rounded to bfloat16"),
        (lambda a, b: a @ b, f32, ""),
        (lambda a, b: a @ b, f64, ""),
    ],
)
def test_matrix_products(kernel, dtype, words):
    assert recovered(kernel, "a @ b", dtype, a=(13, 70), b=(70, 5)).summary.endswith(words)


@pytest.mark.parametrize("working", [f32, f64])
@pytest.mark.parametrize("lanes", [1, 2])
def test_a_float16_accumulator_that_rounds_twice_is_told_from_one_that_rounds_once(working, lanes):
    def kernel(a, b):
        totals = np.zeros((len(a), b.shape[1], lanes), f16)
        for terms in np.split(products(a, b, working), len(b) // lanes, axis=-1):
            totals = (totals + terms).astype(f16)
        return sequential(totals)

    formula = recovered(kernel, "a @ b", f16, a=(8, 12), b=(12, 2)).formula
    assert ("float32" in formula or "+sh" in formula) == (working == f32)


def test_float8_products_that_never_round_get_no_tree():
    found = recovered(
        lambda a, b: products(a, b, f64).sum(-1).astype(f32), "a @ b", float8_e4m3fn, a=(32, 600), b=(600, 6)
    )
    assert found.regions[0].arithmetic.order == "exact"


def test_an_adder_that_aligns_and_truncates():
    found = recovered(lambda a, b: truncating_adder(products(a, b, f64), 8), "a @ b", f16, a=(8, 32), b=(32, 2))
    assert found.regions[0].arithmetic.order == ("steps", 8, ("aligned", 24, "zero"))


def test_dot_products_and_a_bias():
    assert "fused" in recovered(fused_dot64, "sum(a * b)", f64, a=20, b=20).summary
    assert "fused" not in recovered(lambda a, b: (a * b).sum(-1), "sum(a * b, -1)", f64, a=(9, 50), b=(50,)).summary
    recovered(lambda a, b, c: fused_matmul(a, b.T) + c, "a @ b.T + c", a=(9, 40), b=(5, 40), c=5)


def test_rows_that_are_summed_differently_each_get_their_order():
    found = recovered(lambda x: np.where(np.arange(20) % 4 == 1, sequential(x), bisected(x)), ROWS, x=(20, 64))
    assert [(each.outputs, each.arithmetic.order) for each in found.regions] == [(15, "pairwise"), (5, "sequential")]


def test_a_region_is_spelled_as_a_condition_on_position():
    random = np.random.default_rng(0)
    for mask in (random.random((5, 9)) < 0.5, np.arange(200).reshape(2, 100) % 12 < 5, np.tri(4, 6, dtype=bool)):
        case = wb.Case(region(mask), {}, wb.Output.blank("bool", mask.shape))
        assert np.array_equal(wb.emulate(case)["y"], mask.ravel())


def test_one_stray_addition_is_not_taken_for_the_common_order():
    swapped = np.arange(512)
    swapped[[301, 302]] = 302, 301
    found = recovered(lambda x: bisected_rows(x[..., swapped]).astype(bfloat16), ROWS, x=(2, 512))
    assert found.regions[0].arithmetic.order != "pairwise"


def bisected_rows(x):
    while x.shape[-1] > 1:
        x = x[..., ::2] + x[..., 1::2]
    return x[..., 0]


def test_the_layout_is_kept_since_the_order_follows_it():
    x = np.asfortranarray(np.ones((8, 200), f32))
    found = wb.summation_order(wb.Case(ROWS, {"x": x}, x.sum(-1)), backend=lambda x: x.sum(-1))
    assert found.summary.startswith("in sequence")


@pytest.mark.parametrize("chance", [1, 0.1])
def test_no_fixed_order_is_reported_as_such(chance):
    random = np.random.default_rng(0)

    def kernel(x):
        parts = partial_sums(x, 16)
        return sequential(parts[:, random.permutation(8)] if random.random() < chance else parts)

    found = wb.summation_order(case_of(kernel, ROWS, x=(16, 128)), backend=kernel)
    assert (found.verdict, found.formula, found.matched) == ("no fixed order", None, 0)


@pytest.mark.parametrize(
    "kernel",
    [lambda x: sequential(np.sort(x)), lambda x: x[:, :-1].sum(-1), lambda x: x.max(-1), lambda x: x[:, 0] * np.nan],
)
def test_no_tree_is_stated_for_a_kernel_that_has_none(kernel):
    found = wb.summation_order(case_of(kernel, ROWS, x=(16, 40)), backend=kernel)
    assert (found.verdict, found.formula) == ("unexplained", None)


def test_a_refusal_or_a_spent_budget_ends_the_search():
    case = case_of(lambda x: x.sum(-1), ROWS, x=(4, 100))
    assert "refused" in wb.summation_order(case, backend=lambda x: 1 / 0).summary
    short = wb.summation_order(case, backend=lambda x: x.sum(-1), max_runs=30)
    assert (short.runs, short.formula) == (30, None)


@pytest.mark.parametrize(
    ("formula", "dtype", "cause"),
    [
        ("max(x, axis=-1)", f32, "0 sums"),
        ("sum(exp(x), axis=-1)", f32, "computes its terms"),
        (ROWS, np.int32, "integ"),
    ],
)
def test_a_case_that_is_not_a_float_sum_is_refused(formula, dtype, cause):
    with pytest.raises(wb.InputError, match=cause):
        wb.summation_order(case_of(lambda x: x.sum(-1), formula, dtype, x=(4, 8)), backend=lambda x: x.sum(-1))


def test_pytorch_sums_and_products():
    torch = pytest.importorskip("torch")
    recovered(lambda x: torch.tensor(x).sum(0).numpy(), "sum(x, axis=0)", x=(100, 77))
    recovered(lambda a, b: (torch.tensor(a) @ torch.tensor(b)).numpy(), "a @ b", a=(19, 90), b=(90, 11))


def test_the_command_gives_json_and_a_report_with_the_tree(tmp_path, capsys):
    wb.save(case_of(lambda x: x.sum(-1), ROWS, x=(16, 64)), tmp_path / "case")
    backend = 'emulator:sum(x, axis=-1, accumulate=float32, order="halving")'
    page = tmp_path / "order.html"
    assert main(["order", str(tmp_path / "case"), "--backend", backend, "--json", "--report", str(page)]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["regions"][0]["order"], result["explains_dump"]) == ("halving", False)
    assert "(emulated)" in page.read_text() and "How its first 32 terms are added" in page.read_text()


@pytest.mark.parametrize(
    "options",
    ["accumulate=float16", 'order=("blocks", 8, ("in", "float16", "sequential"), "sequential"), accumulate=float32'],
)
def test_a_narrow_accumulator_is_not_exit_status_0(tmp_path, options):
    wb.save(case_of(lambda x: x.sum(-1), ROWS, f16, x=(16, 64)), tmp_path / "case")
    assert main(["order", str(tmp_path / "case"), "--backend", f"emulator:sum(x, axis=-1, {options})"]) == 1


def test_a_kernel_that_changes_its_input_has_no_recovered_order():
    found = wb.summation_order(case_of(lambda x: x.sum(-1), ROWS, x=(16, 64)), lambda x: x.cumsum(-1, out=x)[:, -1])
    assert found.verdict == "unexplained" and "outside its output" in found.summary
