"""A case folder and an investigation that version 0.1.0 wrote open whole. Never write these files again."""

import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from workbench.cli import main

HERE = Path(__file__).parent
X = np.arange(1, 9, dtype=np.int32)


def narrowing(x, s):
    return x * np.int32(np.float32(s))


def mended(x, s):
    return x * np.int64(s).astype(np.int32)


def test_the_case_folder():
    case = wb.load(HERE / "case_0_1")
    assert (case.name, case.op, case.formula, case.emulated) == ("scaled", "example", "y = x * s; parts = z * t", True)
    assert (case.provenance, case.lost) == ({"device": "none"}, ("before",))
    assert case.standard == {"name": "isclose", "rtol": 0.01}
    assert case.lists == {name: (f"{name}_0", f"{name}_1") for name in ("z", "t", "parts")}
    assert {name: (scalar.value, scalar.dtype.name) for name, scalar in case.scalars.items()} == {
        "s": (2.0, "float32"),
        "t_0": (3, "int64"),
        "t_1": (0.5, "float64"),
        "limit": (math.inf, "float64"),
        "mode": ("fast", "float64"),
        "axes": ((0, 1), "int64"),
        "unknown": (None, "int64"),
    }
    x, y = case.inputs["x"], case.outputs["y"]
    assert (x.shape, x.strides, x.offset, x.storage.tolist()) == ((3, 2), (4, 2), 1, list(range(12)))
    assert y.storage.tolist() == [0, 2, 2, 6, 4, 10, 6, 14, 8, 18, 10, 22]
    assert (y.inplace, y.before.tolist()) == ("x", list(range(12)))
    assert (y.golden.dtype, y.golden.tolist()) == (np.float64, [[2, 6], [10, 14], [18, 22]])
    assert (case.inputs["z_0"].dtype.name, case.outputs["parts_1"].array.tolist()) == ("bfloat16", [0.5, 1])
    assert wb.diagnose(case).verdict == "correct"


@pytest.fixture
def folder(tmp_path):
    shutil.unpack_archive(HERE / "investigation_0_1.zip", tmp_path / "saved")
    return tmp_path / "saved"


def test_the_investigation_keeps_its_record(folder):
    found, record = wb.load_investigation(folder), json.loads((folder / "investigation.json").read_text())
    assert (found.outcome, found.backend, found.runs, found.fixed) == ("reproduced", "kernel", 266, True)
    assert str(found.summary) == "fails when abs(s) > 16777216" and found.depends_on == ("scalars",)
    assert found.boundaries == {"s": (16777216, 16777217)}
    assert found.case.inputs["x"].array.tolist() == X.tolist() and found.minimal.scalars["s"].value == 16777217
    assert (len(found.probes()), len(found.regression), len(found.verification)) == (254, 6, 6)
    assert [(link.suspect, link.status, str(link.observation)) for link in found.chain] == [
        (link["suspect"], link["status"], link["observation"]) for link in record["chain"]
    ]
    diagnosis, saved = found.diagnosis, record["diagnosis"]
    assert (diagnosis.verdict, str(diagnosis.summary)) == ("defect", saved["summary"])
    assert [cause.mechanism for cause in diagnosis.finding.causes] == ["narrowed scalar"]
    assert len(diagnosis.alternatives) == len(saved["alternatives"])
    assert wb.emulate(found.case, diagnosis.finding.formula)["y"].tolist() == narrowing(X, 2**24 + 1).tolist()


def test_the_investigation_can_still_be_used(folder, tmp_path):
    found = wb.load_investigation(folder)
    assert [found.fails(found.case.with_inputs(s=s)) for s in (2**24 - 1, 2**25 + 1)] == [False, True]
    assert found.verify_fix(mended).fixed is True and found.verify_fix(narrowing).fixed is False
    assert str(wb.load_investigation(found.save(tmp_path / "again"))) == str(found)
    assert main(["investigate", str(folder), "--report", str(tmp_path / "report.md")]) == 1
    assert "16777216" in (tmp_path / "report.md").read_text()
