"""No command and no method writes over what it was given to read."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from fixtures.dump_files import write_raw, write_table

import workbench as wb
from workbench import files
from workbench.cli import main

X = np.linspace(-3, 3, 40, dtype=np.float32)
ROW = {
    "op_name": "abs",
    "input_shapes": "(40,)",
    "input_dtypes": "f32",
    "output_shapes": "(40,)",
    "output_dtypes": "f32",
}


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))
    monkeypatch.setattr(files, "_inputs", set())
    wb.save(wb.Case("x * x", {"x": X}, X + X), "dump")
    write_table(Path("ttk/cases.csv"), ROW | {"manual_input_binaries": "('x.dat',)"})
    write_raw(Path("ttk/x.dat"), X)
    write_raw(Path("raw.md"), X)
    Path("kernel.py").write_text("def run(x):\n    return x + x\n")
    Path("alias").symlink_to("dump")
    for name in ("link.html", "link.csv", "link.ipynb"):
        Path(name).symlink_to("dump/y.bin")
    Path("table.md").symlink_to("ttk/cases.csv")
    Path("kernel.md").hardlink_to("kernel.py")


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        "triage dump --csv dump/case.json",
        "triage dump --csv dump/x.bin",
        "triage dump/case.json --csv ttk/../alias/y.bin",
        "triage dump --csv link.csv",
        "triage dump --report link.html",
        "triage ttk --csv ttk/cases.csv",
        "triage ttk --csv ttk/x.dat",
        "triage dump --reference kernel.py:run --csv ./kernel.py",
        "triage ttk --plugin kernel.py --csv kernel.py",
        "triage ttk --backend python:kernel.py:run --csv kernel.py",
        "triage dump --csv both.md --report ./both.md",
        "diagnose x=dump/x.bin:float32:40 y=raw.md:float32:40 --formula x --report raw.md",
        "diagnose ttk --report table.md",
        "list ttk --report table.md",
        "investigate dump --backend python:kernel.py:run --report kernel.md",
        "investigate dump --backend emulator --save dump",
        "investigate dump --backend emulator --save dump/case.json",
        "order dump --backend emulator --report link.html",
        "routes ttk/cases.csv --report table.md",
        "notebook dump --force -o link.ipynb",
        "export raw.md -o link.html",
    ],
)
def test_a_command_refuses_before_it_starts(command, capsys):
    before = contents()
    assert main(command.split()) == 2
    printed = capsys.readouterr()
    assert not printed.out and "name" in printed.err and "JupyterLab" not in printed.err
    assert contents() == before and Path("link.html").is_symlink()


def test_earlier_results_among_the_inputs_are_replaced():
    for _ in range(2):
        assert main(["diagnose", "dump", "--report", "dump/report.md"]) == 1
        assert main(["triage", "dump", "--backend", "emulator", "--csv", "dump/t.csv", "--report", "dump/t.md"]) == 1


def test_methods_refuse_too():
    before = contents()
    with ThreadPoolExecutor(1) as executor:
        triage = wb.triage("ttk", executor=executor)
    case = wb.load({"x": "raw.md:float32:40", "y": "dump/y.bin:float32:40"}, reference="kernel.py:run")
    for write, target in [
        (triage.to_csv, "ttk/cases.csv"),
        (triage.report, "table.md"),
        (case.report, "raw.md"),
        (case.report, "kernel.md"),
        (lambda path: wb.save(case, path), "dump"),
        (lambda path: wb.save(case, path), "alias"),
        (lambda path: wb.save(case, path), "raw.md"),
    ]:
        with pytest.raises(wb.InputError, match="choose another"):
            write(target)
    assert contents() == before
