import json
import subprocess
import sys

import numpy as np
import pytest

import workbench as wb
from workbench import experiments
from workbench.backends import Backend, Run
from workbench.cli import main
from workbench.experiments.chain import Link

KERNELS = """
def faulty(out, x):
    n = x.size if x.size <= 64 else x.size // 16 * 16
    out[:n] = -x[:n]

def sound(x):
    return -x
"""
exec(KERNELS, kernels := {})
faulty, sound = kernels["faulty"], kernels["sound"]
RULE = "fails when x.shape[0] > 64 and x.shape[0] % 16 != 0"


def dump(kernel=faulty, n=203):
    x, y = np.random.default_rng(0).standard_normal(n).astype(np.float32), np.full(n, -777, np.float32)
    return wb.backend(kernel).run(wb.Case("-x", {"x": x}, y, before=y).with_inputs()).case


@pytest.fixture(scope="module")
def found():
    return wb.investigate(dump(), faulty, fix=sound)


def test_the_same_seed_gives_the_same_probes(found):
    assert found.summary == RULE and found.minimal.outputs["y"].shape == (65,)
    assert wb.investigate(dump(), faulty).observations == found.observations


def test_it_reopens_without_the_backend(found, tmp_path):
    reopened = wb.load_investigation(found.save(tmp_path / "saved"))
    assert str(reopened) == str(found) and reopened.probes().equals(found.probes())
    assert [reopened.fails(dump(n=n)) for n in (63, 65, 4096, 4097)] == [False, True, False, True]
    assert reopened.verify_fix(faulty).fixed is False
    assert {path.suffix for path in (tmp_path / "saved").rglob("*.*")} == {".json", ".bin", ".py"}


@pytest.mark.parametrize("damage", [{"case": "../elsewhere"}, {"version": 9}, {"chain": 3}])
def test_a_damaged_record_is_refused(found, tmp_path, damage):
    manifest = found.save(tmp_path / "saved") / "investigation.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | damage))
    with pytest.raises(wb.InputError, match="investigation.json"):
        wb.load_investigation(manifest)


@pytest.mark.parametrize("kernel, status", [("faulty", 1), ("sound", 0)])
def test_the_reproducer_stands_alone(found, tmp_path, kernel, status):
    script = found.reproducer(tmp_path / "reproduce.py")
    (tmp_path / "kernels.py").write_text(KERNELS)
    result = subprocess.run(
        [sys.executable, script, f"kernels.py:{kernel}"], cwd=tmp_path, capture_output=True, text=True
    )
    assert (result.returncode, result.stderr) == (status, "") and "workbench" not in script.read_text()
    assert ("element 64 is -777.0" in result.stdout) == bool(status)


def test_a_fix_that_refuses_or_moves_the_defect_is_not_verified(found):
    def refusing(x):
        return -x.reshape(-1, 16).ravel()

    def moved(x):
        return x if x.size == 64 else -x

    assert found.fixed and found.verify_fix(refusing).fixed is False and found.verify_fix(moved).fixed is False


def test_reports_hold_the_chain_and_the_boundary(found, tmp_path):
    extended = found.with_links(Link("route", "timing", "copying first is <b>faster</b>", "implicated"))
    assert [link.status for link in extended.chain if link.suspect == "route"] == ["implicated"]
    page = extended.report(tmp_path / "report.html").read_text()
    assert "It passes at 64 and fails at 65" in page and "&lt;b&gt;faster" in page


@pytest.mark.parametrize("after", [1, 20, 120])
def test_interrupting_keeps_the_results_so_far(after):
    calls = iter(range(after, -1, -1))

    def kernel(out, x):
        if not next(calls):
            raise KeyboardInterrupt
        faulty(out, x)

    found = wb.investigate(dump(), kernel)
    assert found.interrupted and found.observations and "interrupted" in str(found)
    assert found.link("shape").status == ("implicated" if after > 100 else "not tested")


@pytest.mark.parametrize("runs", [1, 30, 90])
def test_the_budget_holds_and_no_untested_rule_is_stated(runs):
    calls = []
    found = wb.investigate(dump(), lambda out, x: calls.append(faulty(out, x)), runs=runs)
    assert len(calls) == found.runs <= runs
    assert "no rule was confirmed" in found.summary and "run limit was reached" in found.caveats[0]


def test_a_failure_that_does_not_come_back_blames_nothing():
    found = wb.investigate(dump(), sound)
    assert (found.outcome, found.depends_on) == ("not reproduced", ())
    assert {link.status for link in found.chain} <= {"not tested", "ruled out"} and found.link(
        "shape"
    ).status == "not tested"
    with pytest.raises(wb.InputError, match="no trigger"):
        found.fails(dump())
    assert wb.investigate(dump(sound), sound).outcome == "passes"


def test_refusals_are_no_evidence():
    def kernel(out, x):
        if x.size % 7 == 3 or not x.flags.c_contiguous:
            raise ValueError("unsupported")
        faulty(out, x)

    found = wb.investigate(dump(), kernel)
    assert found.summary == RULE and "refused" in set(found.probes().outcome)


def test_a_golden_alone_allows_only_experiments_that_keep_the_inputs():
    case = dump()
    found = wb.investigate(case.replace(formula=None, golden=-case.tensors["x"].array), faulty)
    assert [found.link(name).status for name in ("shape", "memory", "chance")] == [
        "not tested",
        "ruled out",
        "ruled out",
    ]


def test_pending_probes_are_queued_and_not_believed():
    class Board(Backend):
        name, recorded, queued = "board", True, 0

        def run(self, case, **switches):
            self.queued += 1
            return Run("refused", case, "take it to the board", pending=True)

    found = wb.investigate(dump(), board := Board())
    assert (found.outcome, found.depends_on, found.pending) == ("pending", (), board.queued)
    assert {"prefill", "size sweep", "layout"} <= set(found.probes().experiment)
    assert {found.link(name).status for name in ("shape", "layout", "memory", "chance")} == {"not tested"}


def test_a_changed_input_is_a_failure():
    def kernel(out, x):
        out[...] = np.negative(x, out=x)

    assert set(experiments.vary_memory(dump(), kernel).note) == {"the input x was changed"}


@pytest.mark.parametrize(
    "name, failing, passing",
    [
        ("repeat_runs", "run 12", None),
        ("vary_history", "after a longer call", None),
        ("vary_memory", "the output holds NaN", None),
        ("vary_layout", "x sliced with a step", None),
        ("vary_dtype", "x, y as float16", None),
        ("sweep_values", "ordinary random values", None),
        ("sweep_sizes", "x.shape[0] = 65", "x.shape[0] = 64"),
        ("code_inputs", "x: each element's position", None),
    ],
)
def test_each_experiment_runs_alone(name, failing, passing):
    outcomes = getattr(experiments, name)(dump(), faulty).set_index("change").outcome
    assert outcomes[failing] == "fails" and (passing is None or outcomes[passing] == "passes")
    assert "fails" not in set(getattr(experiments, name)(dump(), sound).outcome)


def test_command_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    wb.save(dump(), "dump")
    (tmp_path / "kernels.py").write_text(KERNELS)
    assert main(["investigate", "dump", "--backend", "python:kernels.py:faulty", "--save", "saved", "--json"]) == 1
    assert json.loads(capsys.readouterr().out)["summary"] == RULE
    assert main(["investigate", "saved", "--fix", "emulator", "--report", "report.md"]) == 0
    assert "verified" in capsys.readouterr().out and "Attribution chain" in (tmp_path / "report.md").read_text()
    for words in (
        ["dump"],
        ["dump", "--backend=emulator", "--save=saved"],
        ["dump", "--backend=emulator", "--switch=a=1"],
    ):
        assert main(["investigate", *words]) == 2


def test_the_scalars_of_a_list_are_swept_together():
    def kernel(x, s):
        return [member * np.int64(np.float32(scalar)) for member, scalar in zip(x, s)]

    inputs = {"x": [np.arange(1, 40), np.arange(5, 30)], "s": [wb.Scalar.of(1605116159)] * 2}
    case = wb.Case("x * s", inputs, {"y": [wb.Output.blank("int64", x.shape) for x in inputs["x"]]})
    found = wb.investigate(case, kernel, max_elements=2000)
    assert found.summary == "fails when float32 cannot hold some scalar"
    assert found.boundaries["s"] == (2**24, 2**24 + 1)


def test_a_golden_is_not_applied_to_a_broadcast_of_its_input():
    case = dump(sound)
    table = experiments.vary_layout(case.replace(formula=None, golden=-case.tensors["x"].array), sound)
    assert set(table.outcome) == {"passes"}
