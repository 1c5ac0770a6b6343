"""Each limit in docs/limits.md through the command line, under caps on memory and CPU time; full disks; interrupts."""

import json
import math
import os
import signal
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from fixtures.capped import cap, capped
from fixtures.dump_files import torch_archive

import workbench as wb
from workbench import errors
from workbench.cli import main
from workbench.readers import guard

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap on memory")
HEADER = "testcase_name,api_name,tensor_view_shapes,tensor_dtypes,output_tensor_indexes"
ROW = 'm,aclnnAbs,"(({0},),({0},))","(\'float32\',)","(1,)"'
HUGE = 100_000


def script(folder, code, arguments, **caps):
    command = [sys.executable, "-B", "-c", code, *arguments.split()]
    settings = {"env": os.environ | {"XDG_CACHE_HOME": str(folder / "cache")}, "preexec_fn": lambda: cap(**caps)}
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, **settings)


def case(formula, x=(4,), y=(4,), stride=1):
    """Four stored elements behind each view."""

    def write(folder):
        np.arange(4, dtype=np.float32).tofile(folder / "data.bin")
        x_view, y_view = (
            {"file": "data.bin", "dtype": "float32", "shape": shape, "strides": [stride] * len(shape)}
            for shape in (x, y)
        )
        entries = {"version": 1, "formula": formula, "inputs": {"x": x_view}, "outputs": {"y": y_view}}
        (folder / "case.json").write_text(json.dumps(entries))
        return ["diagnose", "."]

    return write


def sparse(name, size, *command, start=b""):
    def write(folder):
        (folder / name).write_bytes(start)
        os.truncate(folder / name, size)
        return command or ["diagnose", name]

    return write


def table(*lines):
    def write(folder):
        (folder / "cases.csv").write_text("\n".join(lines))
        return ["diagnose", "cases.csv"]

    return write


def zipped(name, member, size):
    """An archive whose directory claims a size, so that the test need not compress that much."""

    def write(folder):
        with zipfile.ZipFile(folder / name, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(member, b"\0" * 1000)
            archive.getinfo(member).file_size = size
        return ["diagnose", name, "--formula", "x"]

    return write


def pickled(program):
    def write(folder):
        torch_archive(folder / "t.pt", b"\x80\x02" + program)
        return ["diagnose", "t.pt", "--formula", "x"]

    return write


def zeros(formula, shape):
    """An input and an output in one sparse file."""

    def write(folder):
        sparse("data.bin", math.prod(shape))(folder)
        view = {"file": "data.bin", "dtype": "int8", "shape": shape}
        entries = {"version": 1, "formula": formula, "inputs": {"x": view}, "outputs": {"y": view}}
        (folder / "case.json").write_text(json.dumps(entries))
        return ["diagnose", "."]

    return write


def long_product(folder):
    wb.save(wb.Case("prod(x)", {"x": np.full(600, 2**40)}, np.zeros(())), folder / "case")
    return ["diagnose", "case"]


def long_sum(folder):
    case("sum(x)", ((1 << 20) + 1,), (), stride=0)(folder)
    return ["order", ".", "--backend", "emulator"]


LONG_HEADER = (errors.MAX_HEADER_BYTES + 1).to_bytes(8, "little")
REFUSALS = {
    "formula length": (case("x" + " + x" * (errors.MAX_FORMULA_LENGTH // 4)), "1,000,000 characters"),
    "nested calls": (case("abs(" * 151 + "x" + ")" * 151), "150 deep"),
    "nested past Python's parser": (case("-" * 20_000 + "x"), "deep"),
    "chained assignments": (case("t = x; " + "t = abs(t); " * 1001 + "t"), "1000 deep"),
    "rank": (case("x", x=(1,) * 17), "16 axes"),
    "elements": (case("x", x=(1 << 20, 1 << 20), stride=0), "68,719,476,736 elements"),
    "elements of an intermediate": (case("sum(broadcast_to(x, (2**40, 4)), axis=0)"), "68,719,476,736 elements"),
    "a view larger than its file": (case("x", x=(HUGE, HUGE)), "the storage holds 4"),
    "an output of stride 0": (case("x * 2", (HUGE, HUGE), (HUGE, HUGE), stride=0), "expand"),
    "an input of stride 0": (case("sum(x)", (HUGE, HUGE), (), stride=0), "expand"),
    "an outer product": (case("sum(x[:, None] * x[None, :])", (HUGE,), (), stride=0), "expand"),
    "a formula that broadcasts": (case("sum(broadcast_to(x, (2500000000, 4)), axis=0)"), "expand"),
    "a tower of powers": (case("x * 9**9**9**9"), "1,000 bits"),
    "an integer product": (long_product, "20,000 bits"),
    "a sort": (zeros("sort(x)", (errors.MAX_HELD_ELEMENTS + 1,)), "536,870,912 elements"),
    "case.json": (sparse("case.json", errors.MAX_HEADER_BYTES + 1), "16 MiB"),
    "safetensors header": (sparse("t.safetensors", 32 << 20, start=LONG_HEADER), "16 MiB"),
    "CANN header": (sparse("Abs.a.1.2.1767225600000001", 32 << 20, start=LONG_HEADER), "not a dump in a known"),
    ".pt index": (zipped("t.pt", "saved/data.pkl", errors.MAX_HEADER_BYTES + 1), "16 MiB"),
    ".pt values": (pickled(b"](" + b"K\x01" * (HUGE + 2) + b"e."), "100,000 values"),
    ".pt tuple": (pickled(b"(" + b"K\x01" * 5002 + b"t."), "5,000 values"),
    ".pt classes": (pickled(b"](" + b"".join(b"cm\nC%d\n" % n for n in range(1002)) + b"e."), "1,000 classes"),
    "saved investigation": (sparse("investigation.json", errors.MAX_HEADER_BYTES + 1, "investigate", "."), "16 MiB"),
    "JSON dump": (sparse("dump.json", guard.MAX_JSON_BYTES + 1), "512 MiB"),
    "compressed tensor": (zipped("t.npz", "x.npy", guard.MAX_INFLATED_BYTES + 1), "2 GiB"),
    "table size": (sparse("cases.csv", guard.MAX_TABLE_BYTES + 1), "64 MiB"),
    "workbook size": (zipped("cases.xlsx", "xl/workbook.xml", 1 << 30), "256 MiB"),
    "table rows": (table(HEADER, *["m,aclnnAbs"] * (guard.MAX_TABLE_ROWS + 1)), "200,000 rows"),
    "table columns": (table(HEADER + ",more" * guard.MAX_TABLE_COLUMNS, ROW.format(4)), "1,000 columns"),
    "table cell": (table(HEADER, ROW.format("1," * 30_000 + "1")), "100,000 characters"),
    "table cell past the CSV reader": (table(HEADER, ROW.format("1," * HUGE + "1")), "100,000 characters"),
    "data drawn for a row": (table(HEADER, ROW.format(10**10)), "2 GiB"),
    "notebook": (sparse("n.ipynb", (256 << 20) + 1, "export", "n.ipynb"), "256 MiB"),
    "source file": (sparse("abs_def.cpp", (16 << 20) + 1, "check-source", "."), "16 MiB"),
    "terms of a sum": (long_sum, "1,048,576 terms"),
}


@pytest.mark.parametrize("name", REFUSALS)
def test_past_a_limit_comes_one_line_that_names_it(name, tmp_path):
    write, said = REFUSALS[name]
    done = capped(tmp_path, *write(tmp_path))
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1), done.stderr
    assert said in done.stderr


def test_too_many_folders_are_refused(tmp_path, monkeypatch, capsys):
    """With a lower limit, since 200,000 folders take long to make."""
    monkeypatch.setattr("workbench.readers.discover.MAX_FOLDERS", 3)
    (tmp_path / "a/b/c").mkdir(parents=True)
    assert main(["list", str(tmp_path)]) == 2
    assert "more than 3 folders" in capsys.readouterr().err


def test_a_dump_that_cannot_be_mapped_is_out_of_memory(tmp_path):
    done = capped(tmp_path, *zeros("x", (4 << 30,))(tmp_path))
    assert (done.returncode, done.stderr.count("\n")) == (3, 1) and "out of memory" in done.stderr


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("for _ in range(1001):\n        x = abs(x)\n    return x", "more than 1,000 of its steps"),
        ("return [x * n for n in range(30_000)][1]", "more than 2,500 arrays"),
    ],
)
def test_past_a_limit_of_traces_the_reference_is_a_black_box(body, said, tmp_path):
    (tmp_path / "right.py").write_text(f"def f(x):\n    {body}")
    done = capped(tmp_path, *case(None)(tmp_path), "--reference", "right.py:f")
    assert (done.returncode, done.stderr) == (0, "") and said in " ".join(done.stdout.split())


@pytest.mark.parametrize("formula", ["abs(" * 140 + "x" + ")" * 140, "t = x; " + "t = maximum(t, t); " * 60 + "t"])
def test_a_formula_within_the_limits_is_judged(formula, tmp_path):
    done = capped(tmp_path, *case(formula)(tmp_path))
    assert (done.returncode, done.stderr) == (0, "")


def test_the_highest_rank_is_diagnosed(tmp_path):
    x = np.random.default_rng(0).standard_normal((2,) * errors.MAX_RANK, np.float32)
    done = capped(tmp_path, "diagnose", wb.save(wb.Case("x * 2", {"x": x}, x), tmp_path / "case"))
    assert (done.returncode, done.stderr) == (1, "") and done.stdout.startswith("defect")


@pytest.fixture
def campaign(tmp_path):
    x = np.random.default_rng(0).standard_normal(3000, np.float32)
    for number in range(2):
        wb.save(wb.Case("x * 3", {"x": x}, x * 3 * (1 - 2 * number)), tmp_path / "campaign" / f"case_{number}")
    (tmp_path / "out").mkdir()
    return tmp_path


MAIN = "from workbench.cli import main; raise SystemExit(main())"
WRITERS = {
    "report.md": (MAIN, "diagnose campaign/case_1 --report out/report.md"),
    "triage.csv": (MAIN, "triage campaign --jobs 1 --csv out/triage.csv"),
    "case": ("import workbench as wb; wb.save(wb.load('campaign/case_1'), 'out/case')", ""),
}
# Ctrl-C at the worst moment: the result is written, and about to be given its name.
INTERRUPT = """
import signal, sys
def hook(event, arguments):
    if event == "os.rename" and str(arguments[1]).startswith("out/"):
        signal.raise_signal(signal.SIGINT)
sys.addaudithook(hook)
"""


def earlier_result(folder, name):
    if "." in name:
        (folder / "out" / name).write_text("earlier")
    return results(folder)


def results(folder):
    return {path.name: path.is_file() and path.read_text() for path in (folder / "out").iterdir()}


@pytest.mark.parametrize("name", WRITERS)
def test_a_full_disk_leaves_what_was_there(name, campaign):
    earlier, (code, arguments) = earlier_result(campaign, name), WRITERS[name]
    done = script(campaign, code, arguments, file_size=100)
    assert done.returncode == (2 if arguments else 1) and f"out/{name}: cannot be written" in done.stderr
    assert results(campaign) == earlier


@pytest.mark.parametrize("name", WRITERS)
def test_an_interrupt_leaves_what_was_there(name, campaign):
    earlier, (code, arguments) = earlier_result(campaign, name), WRITERS[name]
    done = script(campaign, INTERRUPT + code, arguments)
    assert done.returncode == (130 if arguments else -signal.SIGINT), done.stderr
    assert results(campaign) == earlier
