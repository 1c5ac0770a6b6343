"""A triage exits with 0 only if it judged everything that looks like a dump, and found it right."""

import dataclasses
import os
import pickle
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openpyxl
import psutil
import pytest
from fixtures.dump_files import write_atb, write_cann, write_msprobe, write_polygraphy, write_pt, write_raw, write_table
from numpy.lib.stride_tricks import as_strided

import workbench as wb
from workbench import campaign
from workbench.backends.function import FunctionBackend
from workbench.campaign.journal import stamp
from workbench.cli import main
from workbench.present.describe.triage import data

X = np.linspace(-3, 3, 40, dtype=np.float32)
ROW = {
    "testcase_name": "a", "op_name": "abs", "input_shapes": "(40,)", "input_dtypes": "f32", "output_shapes": "(40,)",
    "output_dtypes": "f32",
}  # fmt: skip


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))


def verdicts(path, **options):
    with ThreadPoolExecutor(1) as executor:
        found = data(wb.triage(path, executor=executor, **options))
    return found["verdict"], {case["name"]: case["verdict"] for case in found["cases"]}


def dump(folder, name, output):
    write_raw(folder / f"{name}_dyn_input_0.bin", X)
    write_raw(folder / f"{name}_dyn_output_0.bin", output)


def overruns(x0, out):
    as_strided(out, (48,))[:] = np.pad(abs(x0), (0, 8))


def clobbers(x0):
    return np.abs(x0, out=x0)


def clobbers_and_errs(x0):
    return np.negative(x0, out=x0)


@pytest.mark.parametrize(
    ("kernel", "mechanism", "words"),
    [
        (overruns, "overrun", "32 bytes past the end of y"),
        (clobbers, "changed input", "its input x0"),
        (clobbers_and_errs, "changed input", "its input x0"),
    ],
)
def test_what_only_the_backend_sees_fails_the_case(tmp_path, kernel, mechanism, words):
    result = wb.triage(write_table(tmp_path / "t.csv", ROW), backend=kernel)
    (group,) = result.groups
    assert result.counts == {"defect": 1} and mechanism in group.explanation.mechanisms
    assert words in result.records()[0]["summary"] and words in " ".join(str(result).split())
    assert bool(group.explanation.computed) == (kernel is clobbers_and_errs)


def test_right_values_from_a_run_that_may_race_are_undecided(tmp_path):
    class Racing(FunctionBackend):
        def run(self, case, **switches):
            return dataclasses.replace(super().run(case, **switches), hazards=("it may race",))

    table = write_table(tmp_path / "t.csv", ROW)
    assert wb.triage(table, backend=FunctionBackend(lambda x0: abs(x0))).counts == {"correct": 1}
    assert wb.triage(table, backend=Racing(lambda x0: abs(x0))).counts == {"undecided": 1}


def test_a_reported_failure_is_not_cleared_by_another_run(tmp_path):
    table = write_table(tmp_path / "t.csv", ROW | {"precision_status": "FAIL"}, ROW | {"testcase_name": "b"})
    assert main(["triage", str(table), "--backend", "emulator"]) == 1


def test_a_reported_pass_is_not_a_verdict(tmp_path):
    write_table(tmp_path / "t.csv", ROW, ROW | {"testcase_name": "b", "precision_status": "PASS"})
    dump(tmp_path, "a", abs(X))
    assert verdicts(tmp_path) == ("undecided", {"a": "correct", "b": "not run"})


def test_what_a_backend_ran_is_run_again_after_an_interruption(tmp_path, monkeypatch):
    table, examine = write_table(tmp_path / "t.csv", ROW, ROW | {"testcase_name": "b"}), campaign.examine

    build = {"function": np.abs}

    def kernel(x0):
        return build["function"](x0)

    def interrupted(entry, **settings):
        if entry.name == "b":
            raise KeyboardInterrupt
        return examine(entry, **settings)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(campaign, "examine", interrupted)
        wb.triage(table, backend=kernel)
    build["function"] = np.negative
    assert wb.triage(table, backend=kernel).counts == {"defect": 2}


BESIDE = {
    "bad.npz": lambda path: np.savez(path, x=X, y=X),
    "below/bad.npz": lambda path: np.savez(path, x=X, y=X),
    "good/bad.npz": lambda path: np.savez(path, x=X, y=X),
    "arrays": lambda path: [write_raw(path / name, X) for name in ("x.npy", "y.npy")],
    "good/rerun": lambda path: [write_raw(path / name, X) for name in ("x.npy", "y.npy")],
    "__mul__": lambda path: wb.save(wb.Case("x", {"x": X}, X), path),
    "/".join("d" * 40): lambda path: wb.save(wb.Case("x", {"x": X}, X), path),
}
UNREADABLE = {
    "cut.npz": lambda path: path.write_bytes(b"PK"),
    "cut.pt": lambda path: path.write_bytes(b""),
    "lost_manifest": lambda path: write_raw(path / "y.bin", X),
    "no_outputs": lambda path: write_atb(path / "before" / "intensor0.bin", X),
    "no_table": lambda path: dump(path, "a", X),
    "more.tar.gz": lambda path: path.write_bytes(b""),
    "more.pt.gz": lambda path: path.write_bytes(b""),
    "saved.ckpt": lambda path: write_pt(path, X),
    "good/saved.ckpt": lambda path: write_pt(path, X),
    "saved.pkl": lambda path: path.write_bytes(pickle.dumps({"x": X, "y": X})),
    "old.xls": lambda path: path.write_bytes(b""),
    "link": lambda path: path.symlink_to("unmounted"),
    "no_shapes.csv": lambda path: write_table(path, {"testcase_name": "a", "op_name": "abs"}),
}


@pytest.mark.parametrize("name", [*BESIDE, *UNREADABLE])
def test_nothing_beside_the_case_folders_is_skipped(tmp_path, name):
    wb.save(wb.Case("x * x", {"x": X}, X * X), tmp_path / "good")
    (tmp_path / "notes.txt").write_text("not a dump")
    write_table(tmp_path / "timings.csv", {"name": "a", "seconds": 1})
    assert verdicts(tmp_path, formula="x * x") == ("correct", {"good": "correct"})
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (BESIDE | UNREADABLE)[name](tmp_path / name)
    verdict, cases = verdicts(tmp_path, formula="x * x")
    assert cases.pop("good") == "correct"
    assert (verdict, list(cases.values())) == (("defect", ["defect"]) if name in BESIDE else ("undecided", ["error"]))


def test_files_that_belong_to_a_case_are_not_cases(tmp_path):
    write_table(tmp_path / "t.csv", ROW)
    dump(tmp_path / "dump", "a", abs(X))
    for name in ("a_dyn_output_0.npy", "a_tiling.bin", "a_workspace.bin"):
        write_raw(tmp_path / "dump" / name, abs(X))
    assert verdicts(tmp_path) == ("correct", {"a": "correct"})
    dump(tmp_path / "dump", "removed_row", X)
    assert verdicts(tmp_path) == ("undecided", {"a": "correct", "removed_row_dyn_output_0.bin": "error"})


def test_a_case_folder_may_keep_its_data_in_a_subfolder(tmp_path):
    manifest = wb.save(wb.Case("x", {"x": X}, X), tmp_path / "c") / "case.json"
    for name in ("x.bin", "y.bin"):
        os.renames(manifest.parent / name, manifest.parent / "data" / name)
        manifest.write_text(manifest.read_text().replace(name, f"data/{name}"))
    assert verdicts(tmp_path) == ("correct", {"c": "correct"})
    assert str(manifest.parent / "data" / "y.bin") in wb.cases(tmp_path)[0].files


@pytest.mark.parametrize(
    ("cells", "verdict", "passed"),
    [
        ({"precision_status": "PASS", "dyn_oob_result": "OK,OK", "cst_oob_result": "UNKNOWN"}, "correct", True),
        ({"precision_status": "SKIP", "memory_oob_status": "SKIP"}, "correct", None),
        ({"precision_status": "FAIL", "dyn_precision": "99.5%", "cst_precision": "CST_OFF"}, "correct", False),
        ({"precision_status": "PASS", "memory_oob_status": "FAIL"}, "undecided", False),
        ({"precision_status": "PASS", "dyn_oob_result": "OK,FAIL"}, "undecided", False),
        ({"precision_status": "FAIL", "dyn_precision": "AIC_ERROR"}, "undecided", False),
        ({"precision_status": "PROFILE_CRASH: signal 11"}, "undecided", False),
    ],
)
def test_right_values_do_not_clear_an_overrun_or_a_crash(tmp_path, cells, verdict, passed):
    write_table(tmp_path / "t.csv", ROW | cells)
    dump(tmp_path, "a", abs(X))
    (entry,) = wb.cases(tmp_path)
    assert (wb.diagnose(entry.load()).verdict, entry.passed) == (verdict, passed)


@pytest.mark.parametrize("name", ["a_dyn_output_0.npy", "a_dyn_output_1.bin"])
def test_no_output_file_of_a_row_is_passed_over(tmp_path, name):
    write_table(tmp_path / "t.csv", ROW)
    dump(tmp_path, "a", X)
    write_raw(tmp_path / name, abs(X))
    with pytest.raises(wb.InputError, match=name):
        wb.load(tmp_path)


def test_an_in_place_e2e_call_dumps_its_result_twice(tmp_path):
    row = {"testcase_name": "a", "api_name": "torch.abs_", "tensor_view_shapes": "((40,),)", "tensor_dtypes": "f32"}
    write_table(tmp_path / "t.csv", row)
    for name, values in (("input_0", X), ("output_0", abs(X)), ("output_1", abs(X))):
        write_raw(tmp_path / f"a_{name}.npy", values)
    assert verdicts(tmp_path) == ("correct", {"a": "correct"})
    write_raw(tmp_path / "a_output_1.npy", X)
    with pytest.raises(wb.InputError, match="different results"):
        wb.load(tmp_path)


@pytest.mark.parametrize(
    "name", ["Abs.layers.0.abs.1.2.1767225600000001", "Abs.a.1.2.1767225600000001.bin", "1234567890"]
)
def test_a_cann_file_is_found_under_any_of_its_names(tmp_path, name):
    tensor = X, 1, 2, X.shape
    write_cann(tmp_path / name, [tensor], [tensor])
    (tmp_path / "2027").write_text("a log, not a dump")
    assert verdicts(tmp_path, formula="abs(x0)") == ("defect", {name: "defect"})


def test_an_input_that_an_atb_operation_changed_must_be_judged(tmp_path):
    half = X.astype(np.float16)
    for name, values in (("before/intensor0", half), ("after/intensor0", half), ("after/outtensor0", -half)):
        write_atb(tmp_path / "0_Op" / f"{name}.bin", values)
    assert verdicts(tmp_path, formula="-x0")[0] == "correct"
    write_atb(tmp_path / "0_Op/after/intensor0.bin", 2 * half)
    assert verdicts(tmp_path, formula="-x0")[0] == "undecided"
    assert verdicts(tmp_path, formula="y = -x0; x0_after = 2 * x0")[0] == "correct"
    write_atb(tmp_path / "0_Op/after/intensor0.bin", -half)
    write_atb(tmp_path / "0_Op/1_Op/before/intensor0.bin", half)
    write_atb(tmp_path / "0_Op/1_Op/after/intensor0.bin", 2 * half)
    assert verdicts(tmp_path, formula="-x0") == ("defect", {"0_Op": "correct", "1_Op": "defect"})


def test_what_a_polygraphy_runner_lacks_is_not_passed_over(tmp_path):
    both = {"a": -X, "b": X}
    path = write_polygraphy(tmp_path, [{"x": X}] * 2, {"trt": [{"a": -X}], "ort": [both, both]})
    found = verdicts(tmp_path, formula="t = -x; a = t; b = x")[1]
    assert found == {"trt.0": "undecided", "trt": "error", "ort.0": "correct", "ort.1": "correct"}
    assert wb.load(path, "ort.0", formula="a = -x; B = x").undumped == ("B",)
    chosen = wb.diagnose(wb.load(path, "ort.0", formula="a = -x"))
    assert chosen.verdict == "correct" and any("not judged: b." in caveat for caveat in chosen.caveats)


def test_a_dump_that_is_replaced_under_its_old_date_is_judged_again(tmp_path):
    path = tmp_path / "y.bin"
    write_raw(path, X)
    old = path.stat()
    before = stamp(path)
    time.sleep(0.02)  # a file system's clock ticks coarsely
    write_raw(path, -X)
    os.utime(path, ns=(old.st_atime_ns, old.st_mtime_ns))
    assert stamp(path) != before


def test_every_sheet_of_a_workbook_is_read(tmp_path):
    book = openpyxl.Workbook()
    for sheet, name, output in ((book.active, "a", abs(X)), (book.create_sheet("later"), "b", X)):
        sheet.append(list(ROW))
        sheet.append(list((ROW | {"testcase_name": name}).values()))
        dump(tmp_path, name, output)
    book.save(tmp_path / "t.xlsx")
    assert verdicts(tmp_path / "t.xlsx") == ("defect", {"a": "correct", "b": "defect"})
    assert verdicts(tmp_path / "t.xlsx", sheet="later") == ("defect", {"b": "defect"})


def test_a_call_with_an_unknown_form_of_name_is_listed(tmp_path):
    write_msprobe(tmp_path, {"Torch.abs.0.forward": ([X], {}, [abs(X)]), "Torch_abs_1_forward": ([X], {}, [X])})
    assert verdicts(tmp_path) == ("undecided", {"Torch.abs.0.forward": "correct", "Torch_abs_1_forward": "undecided"})


def test_a_scalar_that_acts_as_itself_in_part_of_the_output_does_not_pass(tmp_path):
    path = wb.save(wb.Case("x * s", {"x": X, "s": 3.0}, np.where(X < 2, X * 3, X)), tmp_path / "case")
    assert main(["diagnose", str(path), "--scalar", "s"]) == 3


def has_ended(pid):
    """A process that has ended may stay in the table until something collects it."""
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_a_killed_triage_leaves_no_workers(tmp_path):
    wb.save(wb.Case("x", {"x": X}, X), tmp_path / "cases" / "a")
    source = "import os, time\ndef f(x):\n    open(f'{os.getpid()}.pid', 'w')\n    time.sleep(300)\n"
    (tmp_path / "slow.py").write_text(source)
    command = [sys.executable, "-m", "workbench", "triage", "cases", "--reference", "slow.py:f"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as triage:
        try:
            wait_until(lambda: list(tmp_path.glob("*.pid")))
        finally:
            triage.kill()
    worker = int(next(tmp_path.glob("*.pid")).stem)
    try:
        wait_until(lambda: has_ended(worker))
    except AssertionError:
        os.kill(worker, signal.SIGKILL)
        raise
