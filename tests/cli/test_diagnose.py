import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from workbench import demo
from workbench.cli import main

DUMPS = Path(__file__).parents[2] / "dumps"
MEASURED = DUMPS / "foreach_mul_scalar_list_measured"


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *words: (main([str(word) for word in words]), *capsys.readouterr())


def strict(text):
    return json.loads(text, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))


def test_json_keeps_the_contract(run):
    status, out, _ = run("diagnose", DUMPS / "foreach_mul_scalar_list", "--json", "--report", "out/report.md")
    result = strict(out)
    assert (status, result["verdict"], result["golden"]["verdict"]) == (1, "defect", "defect")
    assert [result["finding"][key] for key in ("fit", "matched", "total")] == ["exact", 65344, 65344]
    assert "--json --report out/report.md" in Path("out/report.md").read_text(encoding="utf-8")


def test_loose_files_and_a_scalar_that_json_cannot_hold(run):
    x = np.float32([1, -2, 3])
    np.save("x.npy", x)
    np.save("y.npy", x * np.inf)
    status, out, _ = run("diagnose", "x=x.npy", "--formula", "x * s", "s=inf", "y=y.npy", "--json")
    assert (status, strict(out)["verdict"], strict(out)["case"]["inputs"]["s"]["value"]) == (0, "correct", "inf")


def test_loose_files_are_named_by_their_stems(run):
    np.save("x.npy", np.float32([1, -2]))
    np.save("y.npy", np.float32([-1, 2]))
    assert run("diagnose", "x.npy", "y.npy", "--formula", "-x")[0] == 0
    assert run("diagnose", "x.npy", "y.npy")[0] == 3
    assert "given twice" in run("diagnose", "x.npy", "y.npy", "y=x.npy")[2]


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_is_one_line():
    with open("/dev/full", "w") as full:
        done = subprocess.run(
            [sys.executable, "-m", "workbench", "list", MEASURED], stdout=full, stderr=subprocess.PIPE
        )
    assert done.returncode == 2 and done.stderr.count(b"\n") == 1 and b"free some space" in done.stderr


def test_an_unknown_operator_is_undecided(run):
    wb.save(wb.Case(None, {"x": np.ones(3)}, np.ones(3), op="NoSuchOperator"), "case")
    status, out, _ = run("diagnose", "case")
    assert status == 3 and out.startswith("undecided: ")


def test_the_standard_stands_beside_the_verdict(run):
    status, out, _ = run("diagnose", MEASURED, "--standard", "allclose,atol=1e10")
    assert status == 1 and out.startswith("defect: ") and "passes allclose" in out


def test_an_allowed_mechanism_is_not_a_defect(run):
    (cause,) = strict(run("diagnose", MEASURED, "--json")[1])["finding"]["causes"]
    assert run("diagnose", MEASURED, "--allow", cause["mechanism"])[0] == 0


def test_source_leads_follow_the_diagnosis(run):
    Path("op_host").mkdir()
    Path("op_host/muls_def.cpp").write_text(
        'class Muls : public OpDef { Muls(const char* n) : OpDef(n) { this->Input("x"); this->Output("y"); } };'
    )
    status, out, _ = run("diagnose", MEASURED, "--source", ".")
    assert status == 1 and out.startswith("defect: ") and "Possible causes in the source" in out
    assert "source" in strict(run("diagnose", MEASURED, "--source", ".", "--json")[1])


def test_what_a_scalar_acted_as(run):
    status, out, _ = run("diagnose", MEASURED, "--scalar", "s")
    assert status == 1 and "1605116160" in out and "float32(s)" in out
    assert strict(run("diagnose", MEASURED, "--scalar", "s", "--json")[1])["value"] == 1605116160


@pytest.mark.parametrize(
    ("words", "named"),
    [
        (["diagnose", "missing"], "missing"),
        (["diagnose"], "PATH"),
        (["diagnoze", "a"], "diagnoze"),
        (["diagnose", MEASURED, "--report", "a.pdf"], "a.pdf"),
        (["diagnose", MEASURED, "--budget", "nan"], "--budget"),
        (["diagnose", MEASURED, "--formula", "frobnicate(x)"], "frobnicate"),
        (["diagnose", MEASURED, "--formula", "concatenate([x, x])"], MEASURED.name),
        (["diagnose", MEASURED, "--scalar", "t"], "'t'"),
        (["diagnose", MEASURED, "--source", "nowhere"], "nowhere"),
    ],
)
def test_unusable_input_gets_one_line(run, words, named):
    status, out, error = run(*words)
    assert (status, out, error.count("\n")) == (2, "", 1) and named in error


@pytest.mark.parametrize(("error", "status"), [(KeyboardInterrupt, 130), (ZeroDivisionError, 3)])
def test_an_interrupt_or_a_crash_is_not_taken_for_a_defect(run, monkeypatch, error, status):
    def fails(*_, **__):
        raise error

    monkeypatch.setattr("workbench.cli.diagnose.diagnose", fails)
    assert run("diagnose", MEASURED, "--report", "report.html")[0] == status and not os.listdir()


def test_a_closed_pipe_is_quiet_and_nothing_slow_is_imported():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-X", "importtime", "-m", "workbench", "diagnose", MEASURED]
    with os.fdopen(writer, "w") as pipe:
        done = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, text=True)
    lines = done.stderr.splitlines()
    assert done.returncode == 141 and all(line.startswith("import time:") for line in lines)
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "numpy" in imported and not imported & {"matplotlib", "pandas", "scipy", "torch", "IPython"}


def test_demo(run):
    status, out, _ = run("demo")
    assert status == 0 and out.count("\ndefect: ") == 3
    assert all(words in out for words in ("acts as 1605116160", "never written", "gaps intact"))
    assert sorted(os.listdir("reports")) == sorted(case.name + end for case in demo.cases() for end in (".html", ".md"))


def test_the_emulated_kernel_and_golden_agree_with_python_integers():
    case, measured = demo.narrowed_scalar(), demo.narrowed_scalar_measured()
    x, y = case.inputs["x"].array.ravel().tolist(), case.outputs["y"]

    def wrap(value):
        return (value + 2**31) % 2**32 - 2**31

    assert y.array.ravel().tolist() == [wrap(value * 1605116160) for value in x]
    assert y.golden.ravel().tolist() == [wrap(int(float(value * 1605116159))) for value in x]
    assert y.array[0, :4].tolist() == measured.outputs["y"].array.tolist()


def test_the_script_writes_the_committed_dumps(tmp_path):
    subprocess.run([sys.executable, DUMPS / "make_emulated.py", tmp_path], check=True, capture_output=True)
    for case in demo.cases():
        written, committed = (
            {f.name: f.read_bytes() for f in (top / case.name).iterdir()} for top in (tmp_path, DUMPS)
        )
        assert written == committed


def test_a_wrong_golden_is_something_wrong_though_the_kernel_is_correct(run):
    x, s = np.arange(1, 40, dtype=np.int32), 2**24 + 1
    wb.save(wb.Case("x * s", {"x": x, "s": s}, x * s, golden=x * (s - 1)), "case")
    status, out, _ = run("diagnose", "case")
    assert status == 1 and out.startswith("correct: the kernel is correct, but the test's golden is wrong")
    assert run("diagnose", "case", "--allow", "narrowed scalar")[0] == 0


@pytest.mark.parametrize(("formula", "cause"), [("frob(x)", "unknown function"), ("sum(x)", "gives shape")])
def test_every_command_blames_the_file_for_its_formula(run, formula, cause):
    wb.save(wb.Case(formula, {"x": np.ones(3)}, -np.ones(3)), "case")
    for command in ("diagnose", "triage"):
        status, _, error = run(command, "case")
        assert status == 2 and "case.json" in error and cause in error and error.count("\n") == 1
    assert cause in strict(run("list", "case", "--json")[1])[0]["error"]
    assert run("diagnose", "case", "--formula=-x")[0] == 0


def test_a_case_written_by_hand_may_use_plain_values(run):
    np.float32([1, 2]).tofile("x.bin")
    np.float32(6).tofile("y.bin")
    inputs = {"x": {"file": "x.bin", "dtype": "float32", "shape": [2]}, "s": 2, "axes": [0]}
    outputs = {"y": {"file": "y.bin", "dtype": "float32", "shape": []}}
    entries = {"version": 1, "formula": "sum(x, axis=axes) * s", "provenance": "board 3", "standard": "binary"}
    Path("case.json").write_text(json.dumps(entries | {"inputs": inputs, "outputs": outputs}))
    status, out, _ = run("diagnose", ".", "--json")
    assert status == 0 and strict(out)["standard"]["passed"] and "board 3" in out
