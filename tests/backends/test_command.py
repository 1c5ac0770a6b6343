import json
import shlex
import sys

import numpy as np
import pytest
from fixtures.aclnn import Cann

import workbench as wb
from workbench.cli import main

# Uses nothing of the workbench's: negates int8 bytes, and misbehaves according to the scalar `how`.
PROGRAM = """
import json, os, pathlib, sys, time
folder = pathlib.Path(sys.argv[-1])
case = json.loads((folder / "case.json").read_text())
x, y, how = case["inputs"]["x"], case["outputs"]["y"], case["inputs"]["how"]["value"]
print(json.dumps([sys.argv[1:-1], json.loads((folder / "switches.json").read_text())]), flush=True)
data, out = (folder / x["file"]).read_bytes(), bytearray((folder / y["before"]).read_bytes())
for i in range(y["shape"][0]):
    out[y["offset"] + i * y["strides"][0]] = -data[x["offset"] + i * x["strides"][0]] % 256
if how == "refuse": sys.exit("odd lengths only")
if how == "crash": os.kill(os.getpid(), 11)
if how == "hang": time.sleep(600)
if how == "scribble": (folder / x["file"]).write_bytes(bytes(len(data)))
if how != "forget": (folder / "y.bin").write_bytes(out[:2] if how == "short" else out)
(folder / "seconds.txt").write_text("soon" if how == "vague" else "0.25\\n")
"""


def case(how):
    out = np.full(6, 9, np.int8)[1::2]
    return wb.Case("-x", {"x": np.arange(7, dtype=np.int8)[2::2], "how": how}, out, before=out)


@pytest.fixture
def command(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    return "command:" + shlex.join([sys.executable, "-S", str(tmp_path / "program.py")])


def test_a_program_gets_its_arguments_untouched_and_gives_whole_storages(command):
    with wb.backend(f"{command} '$HOME; echo' * > x", switches={"fast": (False, True)}) as device:
        run = device.run(case("work"), fast=True)
        assert run.case.outputs["y"].storage.tolist() == [9, -2, 9, -4, 9, -6] and run.seconds == 0.25
        assert json.loads(run.log) == [["$HOME; echo", "*", ">", "x"], {"fast": True}]
        assert not run.changed_inputs and list(device.run(case("scribble")).changed_inputs) == ["x"]


def test_each_way_of_going_wrong_is_told_apart(command):
    with wb.backend(command, timeout=2) as device:
        for how, status, message in [
            ("refuse", "refused", "status 1: odd lengths only"),
            ("forget", "refused", "wrote no y.bin"),
            ("short", "refused", "left 2 int8 elements for y, whose whole storage holds 6"),
            ("vague", "refused", "seconds.txt must hold one number"),
            ("crash", "crashed", "signal 11"),
            ("hang", "timed out", "within 2 s"),
            ("work", "ok", ""),
        ]:
            run = device.run(case(how))
            assert run.status == status and message in run.message


@pytest.mark.parametrize(("text", "message"), [("./no-such-program", "not found"), ("sh 'open", "check its quotes")])
def test_an_unusable_command(text, message):
    with pytest.raises(wb.InputError, match=message):
        wb.backend(f"command:{text}", isolate=False)


def test_doctor_passes_sound_backends(monkeypatch, tmp_path, capsys):
    cann = Cann(monkeypatch, tmp_path)
    assert main(["doctor", "emulator", "aclnn", "--json"]) == 0
    rows = json.loads(capsys.readouterr().out)
    assert [check["outcome"] for row in rows for check in row["checks"]] == ["passed"] * 12
    assert "test fixture" in rows[1]["detail"]
    cann.assert_clean()


def test_doctor_fails_a_wrong_backend_and_does_not_pass_a_refusal(monkeypatch, capsys):
    assert main(["doctor", "emulator:where(position() == 3, unwritten, right)"]) == 1
    assert "1 of the 30 elements in the storage of y are wrong" in capsys.readouterr().out
    assert main(["doctor", "emulator:absent"]) == 3
    monkeypatch.delenv("ASCEND_HOME_PATH", raising=False)
    assert main(["doctor", "aclnn"]) == 2
    assert "set_env.sh" in capsys.readouterr().err
