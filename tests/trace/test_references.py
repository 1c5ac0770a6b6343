"""What a user sees of a reference function: how it is called, what its trace says, and how that is saved."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from workbench.case import Output
from workbench.errors import InputError
from workbench.formula.program import expected, format_program, listing_of

torch = pytest.importorskip("torch")
RANDOM = np.random.default_rng(0)
X, W = RANDOM.standard_normal((12, 40), np.float32), RANDOM.standard_normal(40, np.float32)


def case_of(reference, **inputs):
    """With the reference's own result as the output."""
    given = {name: torch.tensor(x) if isinstance(x, np.ndarray) else x for name, x in inputs.items()}
    return wb.Case(None, inputs, reference(**given).detach(), reference=reference)


def text_of(case):
    return format_program(case, expected(case))


def squares(x):
    return x.pow(2).mean(-1, keepdim=True)


def rms_norm(x, weight, eps):
    variance = squares(x.float())
    x = x * torch.rsqrt(variance + eps)
    return x.half() * weight


def test_a_listing_has_the_names_lines_and_roundings():
    listing = listing_of(case_of(rms_norm, x=X, weight=W, eps=1e-6))
    nodes = {name: node for node, name in listing.names.items()}
    assert [(name, node.op) for name, node in nodes.items()] == [("variance", "mean"), ("x_2", "multiply")]
    lines = [line.text.strip() for line in listing.lines[nodes["variance"]]]
    assert lines == ["return x.pow(2).mean(-1, keepdim=True)", "variance = squares(x.float())"]
    assert listing.rounded == {nodes["x_2"]: "float16"}


def test_the_example_in_the_readme_prints_its_comments(tmp_path):
    readme = (Path(__file__).parents[2] / "README.md").read_text(encoding="utf-8")
    code = re.findall(r"```python\n(.*?)```", readme, re.DOTALL)[0].partition("print(wb.investigate")[0]  # slow
    (tmp_path / "example.py").write_text(code)
    done = subprocess.run([sys.executable, tmp_path / "example.py"], capture_output=True, text=True, check=True)
    assert done.stdout.splitlines() == re.findall(r"^# (.*)", code, re.MULTILINE)


@pytest.mark.parametrize(
    ("reference", "formula"),
    [
        (lambda x, s: torch.add(x * (1 - s), x.clone().double(), alpha=1), "x * (1 - s) + x"),
        (lambda x, s: torch.mul(x * s, 0.25), "x * s * 0.25"),
        (lambda x, s: torch.sin(x).view(-1).view(4, 3, 40).reshape(12, 40) + x[0].expand(12, 40), "sin(x) + x[:1]"),
        (lambda x, s: torch.zeros(12, 40).add_(x.exp()).div_(s), "exp(x) / s"),
    ],
)
def test_formulas_read_as_they_were_written(reference, formula):
    case = case_of(reference, x=X, s=0.25)
    assert text_of(case) == f"y = {formula}"


def test_a_fault_in_a_module_is_found_and_saved(tmp_path):
    torch.manual_seed(0)
    layer = torch.nn.Linear(40, 16)
    case = wb.Case(None, {"x": X}, X @ layer.weight.detach().numpy().T, reference=layer)
    found = wb.diagnose(case)
    assert (found.verdict, found.evidence) == ("defect", "trace")
    assert "bias" in found.summary
    other = case.with_inputs(x=X[::-1].copy())
    predicted = wb.emulate(other, found.finding.formula)["y"].reshape(12, 16)
    np.testing.assert_allclose(predicted, case.outputs["y"].array[::-1], atol=1e-5)
    opened = wb.load(wb.save(case, tmp_path / "case"))
    assert (opened.reference, wb.diagnose(opened).finding) == (None, found.finding)


def test_a_saved_trace_is_whole_and_needs_no_torch(tmp_path):
    case = case_of(rms_norm, x=X, weight=W, eps=1e-6)
    opened = wb.load(wb.save(case, tmp_path / "case"))
    assert vars(listing_of(opened)) == vars(listing_of(case))
    assert listing_of(opened.with_inputs(x=X[:5])) is None
    code = "import sys, workbench as wb; print(wb.diagnose(wb.load(sys.argv[1])).verdict, 'torch' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", code, tmp_path / "case"], capture_output=True, text=True)
    assert done.stdout == "correct False\n", done.stderr
    entries = json.loads((tmp_path / "case/case.json").read_text())
    del entries["trace"]["outputs"]
    (tmp_path / "case/case.json").write_text(json.dumps(entries))
    with pytest.raises(InputError, match="damaged"):
        wb.diagnose(wb.load(tmp_path / "case"))


def test_an_unknown_operation_runs_on_edited_operands(tmp_path):
    def reference(x, w):
        return torch.logcumsumexp(x * w + 1, -1)

    case = wb.Case(None, {"x": X, "w": W}, torch.logcumsumexp(torch.tensor(X * W), -1), reference=reference)
    found = wb.diagnose(case)
    assert (found.verdict, found.evidence) == ("defect", "partial trace")
    assert any("logcumsumexp" in caveat for caveat in found.caveats)
    sound = wb.diagnose(wb.load(wb.save(case_of(reference, x=X, w=W), tmp_path / "case")))
    assert (sound.verdict, sound.evidence) == ("correct", "partial trace")


def test_a_formula_is_refused_where_python_saw_other_values():
    def reference(x, lengths):
        return torch.stack([row[:n].sum() for row, n in zip(x, lengths.tolist())])

    case = case_of(reference, x=X[:2], lengths=np.array([3, 9]))
    predicted = wb.emulate(case.with_inputs(x=X[2:4]), text_of(case))["y"]
    np.testing.assert_allclose(predicted, [X[2, :3].sum(), X[3, :9].sum()], rtol=1e-5)
    with pytest.raises(InputError, match="other steps"):
        wb.emulate(case.with_inputs(lengths=np.array([3, 8])), text_of(case))


def behind_its_back(x):
    y = torch.exp(x)
    np.ctypeslib.ctypes.memset(y.data_ptr(), 0, 4)
    return y + 1


@pytest.mark.parametrize(
    ("reference", "reason"),
    [
        (behind_its_back, "does not give its result"),
        (lambda x: x + torch.rand(12, 40), "other results each time"),
        (lambda x: torch.tensor([int(row.argmax()) for row in x]), "in Python"),
        (lambda x: torch.add(x, 1.5 * 2**23) - 1.5 * 2**23, "rounding of its steps"),
        (lambda x: sum([torch.sin(x)] * 30), "more than 20 of its steps"),
    ],
)
def test_without_a_true_trace_the_function_is_a_black_box(reference, reason, monkeypatch):
    monkeypatch.setattr("workbench.trace.recorder.MAX_FORMULA_DEPTH", 20)
    found = wb.diagnose(case_of(reference, x=X), budget=0.1)
    assert found.evidence == "reference function"
    assert any(reason in caveat for caveat in found.caveats), found.caveats


def test_a_sum_that_cancels_keeps_its_trace():
    def bias_gradient(g):  # of a bias before a batch norm: zero, but for rounding errors
        return (g - g.mean(0)).sum(0)

    g = RANDOM.standard_normal((3000, 40), np.float32) + 5
    y = np.cumsum(g - g.mean(0, np.float64).astype(np.float32), 0)[-1]
    found = wb.diagnose(wb.Case(None, {"g": torch.tensor(g)}, y, reference=bias_gradient))
    assert (found.verdict, found.evidence) == ("correct", "trace")
    y[7] += 50 * abs(y).max()
    assert wb.diagnose(wb.Case(None, {"g": g}, y, reference=bias_gradient), budget=0.1).verdict != "correct"


def test_a_long_chain_has_a_text_that_runs():
    case = case_of(lambda x: torch.nn.Sequential(*[torch.nn.Tanh()] * 250)(x), x=W)
    np.testing.assert_allclose(wb.emulate(case, text_of(case))["y"], case.outputs["y"].array, rtol=1e-5)


def test_strides_within_a_reference_do_not_depend_on_the_dump():
    case = case_of(lambda x: torch.clone(x.unfold(0, 4, 2)), x=W[:20].copy())
    predicted = wb.emulate(case.with_inputs(x=W[1::2]), text_of(case))["y"]
    np.testing.assert_array_equal(predicted.reshape(9, 4), np.lib.stride_tricks.sliding_window_view(W[1::2], 4)[::2])


def test_ties_in_16_bits_do_not_spoil_a_trace():
    def reference(x):
        return (torch.softmax(x, -1) * 900).round().topk(8).indices

    x = torch.tensor(X).bfloat16()
    assert "argsort" in text_of(wb.Case(None, {"x": x}, reference(x), reference=reference))


def test_every_kind_of_argument_and_result():
    def reference(xs, total, mode, bias):
        assert (mode, bias) == ("double", None)
        total.add_(torch.stack(xs).sum(0))
        xs[0].zero_()
        return {"last": -xs[1], "both": [xs[1] * 2, xs[1] * 3]}

    inputs = {"xs": [W.copy(), W + 1], "total": W.copy(), "mode": "double", "bias": None}
    outputs = {"total": W + (W + (W + 1)), "both": [(W + 1) * 2, (W + 1) * 3], "last": -(W + 1)}
    found = wb.diagnose(wb.Case(None, inputs, outputs, inplace="total", reference=reference))
    assert (found.verdict, found.evidence) == ("correct", "trace")
    assert np.array_equal(inputs["xs"][0], W) and np.array_equal(inputs["total"], W)


@pytest.mark.parametrize("built_with", [np.array, torch.tensor])
@pytest.mark.parametrize(("reference", "ddof"), [(lambda x: np.var(x, 1), 0), (lambda x: torch.abs(x.var(1)), 1)])
def test_a_reference_gets_the_arrays_that_it_was_written_for(built_with, reference, ddof):
    case = wb.Case(None, {"x": built_with(X)}, Output.blank("float32", (12,)), reference=reference)
    np.testing.assert_allclose(wb.emulate(case)["y"], X.var(1, ddof=ddof), rtol=1e-5)
    halves = X.astype(np.float16).astype(np.float32)
    np.testing.assert_allclose(wb.emulate(case, "reference(x=float16(x))")["y"], halves.var(1, ddof=ddof), rtol=1e-5)


def test_an_investigation_traces_each_shape_and_keeps_the_weights(tmp_path):
    table = torch.tensor(W)

    def reference(x):
        return torch.cumsum(x, 0) * table[: x.shape[1]]

    def kernel(x):
        y = np.cumsum(x.astype(np.float32), 0) * W[: x.shape[1]]
        y[len(x) // 8 * 8 :] = 0
        return y

    found = wb.investigate(wb.Case(None, {"x": X}, kernel(X), reference=reference), backend=kernel, runs=80)
    assert found.outcome == "reproduced" and found.minimal.tensors["x"].size < X.size
    opened = wb.load_investigation(found.save(tmp_path / "saved"))
    assert "table" in opened.report(tmp_path / "report.md").read_text()
