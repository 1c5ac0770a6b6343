import csv
import json
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from fixtures.dump_files import write_msprobe, write_table
from ml_dtypes import bfloat16

import workbench as wb
from workbench import campaign
from workbench.campaign.emulated import write_campaign
from workbench.campaign.separate import separate
from workbench.cli import main
from workbench.rules.features.summary import summary_features

X = np.linspace(-3, 3, 64, dtype=np.float32)


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder := tmp_path_factory.mktemp("cache")))
    return folder


def in_process(path, **options):
    with ThreadPoolExecutor(1) as executor:
        return wb.triage(path, executor=executor, **options)


def saved(folder, **results):
    for name, result in results.items():
        wb.save(wb.Case("x * x", {"x": X}, result), folder / name)
    return folder


def test_the_emulated_campaign_has_one_cause_which_follows_the_scalar(tmp_path):
    folder = write_campaign(tmp_path / "campaign")
    result = wb.triage(folder, jobs=2)
    (group,) = result.groups
    assert result.counts == {"correct": 98, "defect": 2} and group.names == ["foreach_mul_017", "foreach_mul_062"]
    assert "float32" in group.summary and group.separation.blamed == ["scalars"]
    assert "layout" in group.separation.cleared and not any(
        t.contiguous for t in result.case(group.names[0]).tensors.values()
    )
    assert result.diagnose(group.names[0]).finding.formula == group.explanation.computed
    assert result.table.passed.sum() == 98 and "(emulated)" in str(result)

    # With --dump-on-fail, the passing cases are known only from their rows.
    for dump in (folder / "dump").iterdir():
        if dump.name not in group.names:
            shutil.rmtree(dump)
    (again,) = in_process(folder).groups
    assert again.separation.rule == group.separation.rule and "layout" in again.separation.cleared


def test_a_model_dump_names_the_first_faulty_operator_and_clears_its_heirs(tmp_path):
    wrong = (X * X).astype(np.float16).astype(np.float32)
    calls = {
        "Torch.neg.0.forward": ([-X], {}, [X]),
        "Torch.mul.0.forward": ([X, X], {}, [wrong]),
        "Torch.add.0.forward": ([wrong, X], {}, [wrong + X]),
        "Torch.neg.1.forward": ([wrong + X], {}, [-(wrong + X)]),
        "Torch.abs.0.forward": ([X], {}, [abs(X)]),
    }
    result = in_process(write_msprobe(tmp_path, calls))
    assert result.first_faulty.name == "Torch.mul.0.forward" and result.counts == {"correct": 4, "defect": 1}
    assert [bool(outcome.inherits) for outcome in result.outcomes] == [False, False, True, True, False]


def test_a_wrong_golden_and_a_strict_standard_are_not_the_kernels_fault(tmp_path):
    wb.save(wb.Case("x * x", {"x": X}, X * X, golden=X + X, standard={"name": "binary"}), tmp_path / "golden")
    y = np.exp(X.astype(np.float64)).astype(np.float32)
    nearly = np.where(np.arange(64) % 7 == 3, np.nextafter(y, 0), y)
    wb.save(wb.Case("exp(x)", {"x": X}, nearly, golden=y, standard={"name": "binary"}), tmp_path / "strict")
    assert [(group.kind, group.names) for group in in_process(tmp_path).groups] == [
        ("golden", ["golden"]),
        ("standard", ["strict"]),
    ]


def negation_traits(dtype, length, step=1):
    x = np.ones(length * step, dtype)[::step]
    return summary_features(wb.Case("-x", {"x": x}, -x))


def test_a_trigger_of_two_conditions():
    grid = [(dtype, length, 1 + length % 2) for dtype in ("float16", "float32") for length in range(10, 20)]
    failing = [point for point in grid if point[0] == "float16" and point[1] >= 16]
    passing = [point for point in grid if point not in failing]
    found = separate(*([negation_traits(*point) for point in points] for points in (failing, passing)))
    assert set(found.rule.split(" and ")) == {"the inputs are float16", "the output's element count >= 16"}
    assert (found.exceptions, found.cleared) == (0, ["layout"])


def test_a_feature_that_a_passing_case_does_not_record_separates_nothing():
    x = np.array([1, np.nan], np.float32)
    case = wb.Case("-x", {"x": x}, -x)
    found = separate([summary_features(case)], [summary_features(case, values=False), negation_traits("float32", 2)])
    assert (found.rule, found.exceptions) == ("some input has a NaN", 1)


def test_groups_follow_the_change_to_the_formula(tmp_path):
    x, s = np.linspace(1, 3, 64, dtype=np.float32), 0.1234567
    through_float16, through_bfloat16 = np.float32(np.float16(s)), np.float32(bfloat16(s))
    wb.save(wb.Case("tail * tile", {"tail": x, "tile": s}, x * through_float16), tmp_path / "a")
    wb.save(wb.Case("view / stride", {"view": x, "stride": s}, x / through_float16), tmp_path / "b")
    wb.save(wb.Case("x + s", {"x": x, "s": s}, x + through_bfloat16), tmp_path / "c")
    assert [group.names for group in in_process(tmp_path).groups] == [["a", "b"], ["c"]]


def test_the_command_writes_text_that_stays_text(tmp_path, capsys):
    folder = saved(tmp_path / "cases", **{"=1+1": X + X, "<script>alert(1)": X + X, "good": X * X, "cut": X})
    (folder / "cut" / "x.bin").write_bytes(b"abc")
    outputs = ["--csv", str(tmp_path / "t.csv"), "--report", str(tmp_path / "t.html")]
    assert main(["triage", str(folder), "--json", "--jobs", "1", *outputs]) == 1
    assert json.loads(capsys.readouterr().out)["counts"] == {"defect": 2, "correct": 1, "error": 1}
    rows = {row["name"]: row for row in csv.DictReader((tmp_path / "t.csv").open(encoding="utf-8-sig"))}
    assert rows["'=1+1"]["cause"] == "1" and "x.bin" in rows["cut"]["summary"] and rows["good"]["verdict"] == "correct"
    page = (tmp_path / "t.html").read_text()
    assert "<script>alert" not in page and "&lt;script&gt;alert" in page


def test_rows_without_dumps_are_undecided_until_a_backend_runs_them(tmp_path, capsys):
    row = {
        "op_name": "abs",
        "input_shapes": "(40,)",
        "input_dtypes": "f32",
        "output_shapes": "(40,)",
        "output_dtypes": "f32",
    }
    table = str(write_table(tmp_path / "t.csv", row, row | {"is_enabled": "FALSE"}))
    assert main(["triage", table, "--csv", table]) == 2
    assert main(["triage", table, "--backend", "emulator"]) == 0
    assert in_process(table).counts == {"not run": 1, "disabled": 1} and "none of 2 cases" in str(in_process(table))
    assert wb.triage(table, backend=lambda x0: -x0).counts == {"defect": 1, "disabled": 1}


def test_an_interrupted_run_resumes_except_for_what_changed(tmp_path, monkeypatch, cache):
    folder, examined, examine = saved(tmp_path, a=X * X, b=X * X, c=X + X, d=X * X), [], campaign.examine

    def interrupted(entry, **settings):
        examined.append(entry.name)
        if examined == list("abcd"):
            raise KeyboardInterrupt
        return examine(entry, **settings)

    monkeypatch.setattr(campaign, "examine", interrupted)
    with pytest.raises(KeyboardInterrupt):
        wb.triage(folder, backend="emulator")
    (folder / "b" / "y.bin").unlink()
    (X + X).tofile(folder / "b" / "y.bin")
    result = wb.triage(folder, backend="emulator")
    assert examined[4:] == ["b", "d"] and result.resumed == 2 and result.groups[0].names == ["b", "c"]
    assert not list(cache.rglob("*.jsonl"))


def test_a_killed_worker_costs_one_case(tmp_path):
    def square(x):
        if x.size == 3:
            os.kill(os.getpid(), signal.SIGKILL)
        return x * x

    wb.save(wb.Case("x * x", {"x": X[:3]}, X[:3]), saved(tmp_path, a=X * X, c=X * X, d=X * X) / "b")
    result = wb.triage(tmp_path, jobs=1, reference=square)
    assert [outcome.verdict for outcome in result.outcomes] == ["correct", "error", "correct", "correct"]
    assert "b: its worker was lost" in str(result)


def test_a_local_dask_cluster(tmp_path):
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **local) as cluster:
        result = wb.triage(saved(tmp_path, a=X * X, b=X + X), scheduler=cluster.scheduler_address)
    assert result.counts == {"correct": 1, "defect": 1}


def test_one_cause_is_one_group_whatever_its_arguments_are_called(tmp_path):
    x, s = np.arange(1, 40, dtype=np.int32), 2**24 + 1
    wb.save(wb.Case("x * s", {"x": x, "s": s}, x * (s - 1)), tmp_path / "one")
    outputs = {"scaled": x * (s - 1), "negated": -x}
    wb.save(wb.Case("scaled = x * alpha; negated = -x", {"x": x, "alpha": s}, outputs), tmp_path / "two")
    assert [group.names for group in in_process(tmp_path).groups] == [["one", "two"]]
