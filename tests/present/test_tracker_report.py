"""Reports as they are posted: what the published investigations gave, no local path, and a command that works."""

import csv
import html
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from fixtures import source_trees
from fixtures.aclnn import Cann
from fixtures.published import investigated

import workbench as wb
from workbench import demo
from workbench.cli import main
from workbench.examples import eltwise, fused_matmul, lost_write_back, narrowed_scalar, race

DUMPS = Path(__file__).parents[2] / "dumps"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")


def fields(result, **options):
    """The text under each of the tracker's headings."""
    _, *parts = re.split("^## (.*)", wb.report(result, "bug.md", **options).read_text(), flags=re.MULTILINE)
    assert len(parts) == 10
    return dict(zip(("problem", "environment", "steps", "expected", "logs"), parts[1::2]))


def holds(text, *phrases):
    assert [phrase for phrase in phrases if phrase not in text] == []


def test_the_narrowed_scalar_has_all_that_its_authors_gave(tmp_path):
    found = investigated(narrowed_scalar)
    said = fields(found, environment={"CANN": "9.0.0"})
    holds(said["problem"], "float32 cannot hold s", "int32(float32(s), saturate=True)", "**fix:** verified")
    holds(said["environment"], "Ascend 950", "**CANN:** 9.0.0", "emulated")
    holds(said["steps"], "16777217", "routes={'PyTorch'", "ForeachAddScalarList", ".verify_fix(")
    holds(said["expected"], "y = x * s", "| -1273774738 | -281055086 | -1554829824 |", "| 1 | 1605116159 | 1605116160")
    holds(said["logs"], "| layout | ruled out", "int32(float64(x * s))", "per-tensor fallback")
    holds(said["logs"], "| route | aclnn | PyTorch |", "ForeachAddScalarList | ForeachDivScalarList |", "| int32 |")
    holds(said["logs"], "s = 16777216 | passes | passes |")
    assert "after a longer call" not in said["logs"]

    Path("reproduce.py").write_text(re.search("```python\n(.*?)```", said["steps"], re.DOTALL)[1])
    Path("kernels.py").write_text("right = lambda x, s: x * s\nwrong = lambda x, s: x * (s - 1)")
    statuses = [subprocess.call([sys.executable, "reproduce.py", f"kernels.py:{name}"]) for name in ("right", "wrong")]
    assert statuses == [0, 1]


def test_the_lost_write_back_has_all_that_its_authors_gave(tmp_path):
    example = lost_write_back
    names = ("ForeachLogInplace", "ForeachZeroInplace")
    operators = [source_trees.operator(name, source_trees.NO_OUTPUT) for name in names]
    tree = source_trees.write(tmp_path / "ops", operators[0] | operators[1])
    git = ["git", "-C", tree, "-c", "user.name=t", "-c", "user.email=t@example.com"]
    for words in (["init", "-q"], ["commit", "-q", "--allow-empty", "-m", "t"]):
        subprocess.run(git + words, check=True)
    found = investigated(example)
    said = fields(found.with_links(example.matrix_link(example.matrix(example.device()))), source=tree)
    holds(said["problem"], "x is not contiguous", "never written", "**fix:** verified")
    holds(said["environment"], subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip())
    assert said["steps"].count("[1.0, -777.0, 2.0, -777.0, 4.0, -777.0, 8.0, -777.0]") == 2
    holds(said["expected"], "| 0.6931472 | 2.0 |", "none of 4 elements changed")
    holds(said["logs"], *example.OPERATORS, "| route | aclnn | PyTorch |", "float16", "x transposed", "| x contiguous")
    holds(
        said["logs"],
        "other sliced with a step: 0 of 15 fail",
        "ForeachZeroInplace",
        'this->Input("x")',
        ".AutoContiguous()",
    )
    assert re.search(r"^> +\d+ ", said["logs"], re.MULTILINE) and str(tmp_path) not in "".join(said.values())


def test_a_board_gives_its_chip_and_version_and_a_row_for_ttk(monkeypatch, tmp_path):
    Cann(monkeypatch, tmp_path)
    home = tmp_path / "home"
    (home / "share/info/runtime").mkdir(parents=True)
    (home / "share/info/runtime/version.info").write_text("Version=8.5.0\ntimestamp=1\n")
    for name in ("lib64", "include"):
        (home / name).symlink_to(Path(os.environ["ASCEND_HOME_PATH"], name))
    monkeypatch.setenv("ASCEND_HOME_PATH", str(home))
    inputs = {"x": [np.arange(1, 5, dtype=np.int32)], "scalars": [np.int64(2**24 + 1)]}
    case = wb.Case(None, inputs, {"out": [wb.Output.blank("int32", (4,))]}, op="aclnnForeachMulScalarList")
    found = wb.investigate(case, "aclnn", runs=30)
    said = fields(found)
    holds(said["environment"], "**CANN:** 8.5.0", found.minimal.provenance["device"], "**library:** libopapi_nn.so")
    assert "/tmp" not in "".join(said.values()) and "python3 -m ttk aclnn -i case.csv" in said["steps"]
    table = re.search("```csv\n(.*?)```", said["steps"], re.DOTALL)[1]
    Path("case.csv").write_text(table)
    assert next(csv.DictReader(table.splitlines()))["api_name"] == case.op
    assert [scalar.value for scalar in wb.load("case.csv").scalars.values()] == [2**24 + 1]


def test_only_markdown_drops_local_folders(tmp_path):
    case = demo.lost_write_back().replace(formula="log(x) /1/1")
    far, near = (wb.diagnose(wb.load(wb.save(case, tmp_path / name))) for name in ("far/dump", "here/near/dump"))
    assert "workbench diagnose dump\n" in wb.render(far, "markdown") and str(tmp_path) in wb.render(far, "html")
    assert "workbench diagnose near/dump\n" in wb.render(near, "markdown")


def command_in(path):
    (command,) = re.findall("To get this report again</h2><pre>(.*?)</pre>", Path(path).read_text(), re.DOTALL)
    return shlex.split(html.unescape(command))[1:]


def without_command(path):
    return re.sub("\n<section><h2>To get this report again.*?</section>", "", Path(path).read_text(), flags=re.DOTALL)


@pytest.mark.parametrize(
    "words",
    [
        ["diagnose", "dump", "--standard", "isclose,rtol=0.5", "--environment", "CANN=9"],
        ["diagnose", "dump", "--scalar", "s"],
        ["investigate", "dump", "--backend", "emulator:x * (s + 1)", "--runs", "20", "--sibling", "x + s"],
        ["triage", "dump", "--jobs", "1"],
        ["order", "sum", "--backend", "emulator:sum(x, accumulate=float32)"],
        ["routes", "--example", "--sweep", "0"],
        ["check-source", "ops"],
    ],
    ids=lambda words: words[0],
)
@pytest.mark.usefixtures("blank_plots")
def test_a_command_is_in_its_report(words):
    wb.save(demo.narrowed_scalar_measured(), "dump")
    wb.save(wb.Case("sum(x)", {"x": np.ones(4, np.float32)}, np.array(4, np.float32)), "sum")
    source_trees.write(Path("ops"), source_trees.operator("Plain"))
    assert main([*words, "--report", "a.html"]) != 2
    assert command_in("a.html") == [*words, "--report", "a.html"]


def test_the_command_in_a_report_from_python_gives_that_report():
    wb.save(demo.narrowed_scalar_measured(), "dump")
    source_trees.write(Path("ops"), source_trees.operator("Plain"))
    options = {"standard": {"name": "isclose", "rtol": 0.5}, "formula": "s * x"}
    diagnosis = wb.diagnose(wb.load("dump", **options))
    for result in (diagnosis, wb.triage("dump", jobs=1, budget=3, **options), wb.check_source("ops")):
        result.report("python.html")
        main([*command_in("python.html"), "--report", "again.html"])
        assert without_command("again.html") == without_command("python.html")


def test_the_call_in_an_investigation_gives_that_investigation():
    wb.save(fused_matmul.case(), "dump")
    device = fused_matmul.device()
    found = wb.investigate(wb.load("dump"), device, switches=fused_matmul.DYNAMIC, runs=200, seed=3, max_elements=2000)
    loading, call = re.search("case = wb.load.*\n.*", wb.render(found, "markdown"))[0].splitlines()
    exec(loading, names := {"wb": wb, "device": device})
    assert eval(call.replace(repr(device), "device"), names).chain == found.chain
    assert "finishes with fusion=False" in found.link("switches").observation
    assert "passes with fusion=False" not in str(found)


def test_nothing_is_ruled_out_beside_a_finding_of_its_kind():
    diagnosis = wb.diagnose(wb.load(DUMPS / "foreach_mul_scalar_list"))
    assert diagnosis.alternatives and not {"integer through float", "wrong constant"} & set(diagnosis.ruled_out)


def test_no_advice_is_given_by_the_name_of_a_mechanism():
    diagnosis = wb.diagnose(eltwise.many_inputs())
    wb.save(diagnosis.case, "dump")
    for result in (diagnosis, wb.triage("dump", jobs=1)):
        assert "rounded once" in str(result) and "round once" not in wb.render(result, "markdown")


def test_a_race_is_named_only_where_runs_differ_or_no_rule_says_where_the_errors_are():
    assert "look for a race" in str(wb.investigate(race.case(), race.device(), runs=60))
    x = np.linspace(1, 2, 400, dtype=np.float32)
    steady = wb.diagnose(wb.Case("exp(x)", {"x": x}, np.exp(x) + np.sin(37 * x * x) / 50), budget=1)
    assert steady.verdict == "unexplained" and steady.next_steps and "race" not in str(steady)


def test_goldens_by_name_and_a_blank_in_place_output():
    x = np.arange(1, 9, dtype=np.float32)[::2]
    case = wb.Case("a = x; b = -x", {"x": x}, {"a": x, "b": -x}, golden={"b": -x, "a": x + 1})
    assert case.outputs["a"].golden.tolist() == [2, 4, 6, 8] and case.outputs["b"].golden.tolist() == [-1, -3, -5, -7]
    with pytest.raises(wb.InputError, match="golden for 'c'"):
        wb.Case("x", {"x": x}, x, golden={"c": x})
    blank = wb.Case("-x", {"x": x}, wb.Output.blank("float32", (4,)), inplace="x")
    assert wb.run_emulated(blank).outputs["y"].storage.tolist() == [-1, 2, -3, 4, -5, 6, -7, 8]
