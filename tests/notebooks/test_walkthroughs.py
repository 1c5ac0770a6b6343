"""Every notebook runs in a real kernel and reaches its conclusion. On another dump, it concludes about that dump."""

import functools
import re
from pathlib import Path

import nbformat
import numpy as np
import pytest

import workbench as wb
from workbench.cli.export import execute
from workbench.examples import strided_mul
from workbench.present.describe.routes import as_fix
from workbench.present.notebook import notebook_for

ROOT = Path(__file__).parents[2]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
# What the conclusion must say, and what must hold in the kernel afterwards.
EXPECTED = {
    "00": (["passes through float32", "65,344 of 65,344"], "result.golden.verdict == 'defect'"),
    "01": (
        ["float32 cannot hold s"],
        "found.fixed and found.boundaries['s'] == (2**24, 2**24 + 1) and found.link('layout').status == 'ruled out' "
        "and 'float64' in diagnosis.golden.summary and found.link('siblings').status == 'implicated'",
    ),
    "02": (
        ["x is not contiguous", "never written; gaps intact"],
        "found.fixed and set(affected['x sliced with a step']) == {'fails'} "
        "and set(affected['other sliced with a step']) == {'', 'passes'}",
    ),
    "03": (
        ["slow route", "cost model", "verified: the fix is faster in 2 of 2"],
        "all(map(study.rule.reroutes, cases))",
    ),
    "04": (["mode=2"], "found.fixed and 'rounded once' in policy.summary and mended.verdict == 'correct'"),
    "05": (
        ["refused", "dynamic is on", "float16(a @ b)"],
        "found.fixed and 'layout' in found.depends_on and mended.verdict == 'correct' "
        "and 'another defect' not in str(found) and 'float16(a @ b)' in open(REPORT).read()",
    ),
    "06": (["x.shape[1] % 32 != 0", "unwritten"], "found.fixed and 'wraps' in limit.summary"),
    "07": (
        ["not shifted by the maximum"],
        "found.fixed and 'values' in found.depends_on and 'NaN' in swallowed.summary",
    ),
    "08": (["intermittently"], "found.fixed and found.depends_on == ('chance',) and stale.depends_on == ('history',)"),
    "09": (["2 of 100 cases fail, in 1 cause", "float32 cannot hold"], "found.fixed"),
    "10": (["accumulates in float16"], "found.fixed and all(other.verdict == 'defect' for other in recorded)"),
    "11": (["k.shape[0] % 32 != 0"], "found.fixed and found.kernel_lines[0].source.startswith('k = tl.load')"),
    "12": (
        ["line inside = (rounded >= -128) & (rounded <= 127)", "(rounded < 127)"],
        "found.fixed and diagnosis.evidence == 'trace' and diagnosis.finding.lines[0][1] == 7",
    ),
}
AFTERWARDS = """import sys, time
assert time.process_time() < (120 if "triton" in dir() else 60), "too slow"
assert "triton" in dir() or not {"torch", "onnxruntime", "dask"} & sys.modules.keys(), "needs an optional library"
assert """


@pytest.fixture
def folder(tmp_path):
    """A place beside the dumps, where a notebook can write its report."""
    (tmp_path / "dumps").symlink_to(ROOT / "dumps")
    (tmp_path / "notebooks").mkdir()
    return tmp_path / "notebooks"


def code_of(notebook):
    return [cell.source for cell in notebook.cells if cell.cell_type == "code"]


def is_conclusion(cell):
    return "conclusion" in cell.metadata.get("tags", ())


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_reaches_its_conclusion(path, folder):
    if "triton" in path.name:
        pytest.importorskip("torch")
        pytest.importorskip("triton")
    notebook, (phrases, claim) = nbformat.read(path, 4), EXPECTED[path.name[:2]]
    assert notebook.cells[0].metadata.tags == ["parameters"]
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)
    notebook.cells.append(nbformat.v4.new_code_cell(AFTERWARDS + claim))
    execute(notebook, folder)
    ((shown,),) = (cell.outputs for cell in notebook.cells if is_conclusion(cell))
    for phrase in phrases:
        assert phrase in " ".join(shown.data["text/plain"].split())
    assert ("emulated" in shown.data["text/html"]) == (path.name[:2] not in ("10", "11"))
    everything = nbformat.writes(notebook)
    assert not re.findall(
        "has nothing under.{30}|cannot be used.{80}|has no factor|not a suspect|stderr.{200}", everything
    )
    assert path.name[:2] == "00" or len(list(folder.glob("reports/*.html"))) == 1


def test_start_here_is_the_generated_notebook_and_links_to_every_other():
    start = nbformat.read(NOTEBOOKS[0], 4)
    assert code_of(start)[1:] == code_of(notebook_for("", ""))[1:]
    assert re.findall(r"\((\S+\.ipynb)\)", start.cells[-1].source) == [path.name for path in NOTEBOOKS[1:]]
    assert len(NOTEBOOKS) == len(EXPECTED)


def conclusion_with(path, **parameters):
    """Runs the cells in this process, which is quicker than a kernel."""
    first, *rest = (cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code")
    names = {}
    exec(first.source, names)
    names |= parameters
    for cell in rest:
        exec(f"shown = {cell.source}" if is_conclusion(cell) else cell.source, names)
    return " ".join(repr(names["shown"]).split())


def swapped(a, b):
    return b - a


def subtracted(a, b):
    return a - b


def mended_for_short_tensors(a, b):
    return a - b if a.size <= 64 else b - a


@pytest.fixture
def own_dump(folder, monkeypatch, blank_plots):
    monkeypatch.chdir(folder)
    a, b = np.random.default_rng(0).standard_normal((2, 40), np.float32)
    investigate = wb.investigate
    monkeypatch.setattr(wb, "investigate", lambda *given, **options: investigate(*given, **options | {"runs": 40}))
    return str(wb.save(wb.Case("a - b", {"a": a, "b": b}, swapped(a, b), name="mine"), folder / "mine"))


ABOUT_VALUES = [path for path in NOTEBOOKS[1:] if path.name[:2] not in ("03", "11")]


@pytest.mark.parametrize("path", ABOUT_VALUES, ids=lambda path: path.stem)
def test_another_dump_never_meets_the_example_device(path, own_dump):
    said = conclusion_with(path, DUMP=own_dump, FIXED=subtracted)
    assert wb.diagnose(wb.load(own_dump)).summary in said
    assert "not tested: the backend did not run the case" in said and "BACKEND is not set" in said
    assert "fix not tested" in said and "not reproduced" not in said
    assert "emulated" not in said and "verified" not in said


@pytest.mark.parametrize("path", ABOUT_VALUES, ids=lambda path: path.stem)
def test_another_dump_with_its_own_backend_and_a_partial_fix(path, own_dump):
    said = conclusion_with(path, DUMP=own_dump, BACKEND=swapped, FIXED=mended_for_short_tensors)
    assert "reproduced: fails" in said and "fix not verified" in said and "emulated" not in said
    assert "emulated" not in next(Path("reports").glob("*.html")).read_text()


def test_another_dump_is_judged_by_its_own_reference(own_dump):
    assert "diagnosis correct" in conclusion_with(NOTEBOOKS[12], DUMP=own_dump, REFERENCE=swapped)


def test_another_dump_with_a_real_fix(own_dump):
    said = conclusion_with(NOTEBOOKS[1], DUMP=own_dump, BACKEND=swapped, FIXED=subtracted)
    assert said.startswith("reproduced") and "fix verified" in said


@pytest.mark.parametrize("rule", [None, "numel >= 1000 and factor >= 8", "numel >= 1"], ids=["none", "one case", "all"])
def test_a_route_fix_that_misses_a_case_or_slows_a_control_is_not_verified(rule):
    builds = {"the release": strided_mul.ModelledMul(), "the fix": strided_mul.ModelledMul(rule, seed=1)}
    study = wb.study_routes(strided_mul.slow_cases(), builds, controls=strided_mul.controls((16, 96, 160))[1], sweep=0)
    assert (as_fix(study).verdict, as_fix(study).status) == ("not verified", "bad")


def test_slow_route_notebook_takes_a_case_and_a_python_kernel(own_dump, monkeypatch):
    monkeypatch.setattr(wb, "study_routes", functools.partial(wb.study_routes, sweep=0))
    case = wb.load(own_dump)
    said = conclusion_with(NOTEBOOKS[3], DUMP=case, BACKEND=subtracted, FIXED=swapped)
    assert "measured" in said and "not verified" in said and "different results" in said and "emulated" not in said
    for dump in (case, own_dump):
        with pytest.raises(wb.InputError, match="set BACKEND"):
            conclusion_with(NOTEBOOKS[3], DUMP=dump)


def test_slow_route_notebook_takes_a_table_of_timings(folder, monkeypatch):
    monkeypatch.chdir(folder)
    rows = [f"table,{route},{time + n / 10}" for route, time in (("strided", 80), ("contiguous", 20)) for n in range(9)]
    Path("timings.csv").write_text("\n".join(["case,route,time_us", *rows]))
    said = conclusion_with(NOTEBOOKS[3], DUMP="timings.csv")
    assert said.startswith("slow route") and "cost model" not in said
