"""`pytest --diagnose` on a file of tests that know nothing of it."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import workbench as wb

ROOT = Path(wb.__file__).parents[1]


def run_pytest(folder, *options):
    command = [sys.executable, "-m", "pytest", "-p", "workbench.testing.plugin", "-rA", *options]
    settings = os.environ | {"PYTHONPATH": str(ROOT), "COLUMNS": "200", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    return subprocess.run(command, cwd=folder, env=settings, capture_output=True, text=True).stdout


def diagnoses(printed):
    reports = re.findall(r"_ (test_\w+)\S* _+\n(.*?)(?=\n_+ test|\n=====)", printed, re.S)
    return {name: text.partition("- diagnosis -")[2] for name, text in reports}


def test_five_kinds_of_comparison_are_diagnosed_in_a_worker(tmp_path):
    pytest.importorskip("torch")
    shutil.copy(ROOT / "tests/fixtures/user_tests.py", tmp_path / "test_user.py")
    printed = run_pytest(tmp_path, "-p", "xdist.plugin", "-n", "1", "--diagnose-save", "kept")
    said = diagnoses(printed)
    for name, phrases in {
        "test_assert_close": [
            "defect:",
            "after the square root",
            "return x * torch.rsqrt",
            ": assert_close(rms_norm_kernel",
        ],
        "test_allclose_with_the_reference_first": ["defect:", "drops the last 6 of its 70 terms", "a @ b"],
        "test_kernel_written_in_torch": ["defect:", "is tanh-GELU, not GELU"],
        "test_numpy": ["defect:", "zero in the last 4", "the golden alone"],
        "test_tolerance_too_tight": ["correct:", "tolerances are too tight"],
    }.items():
        assert all(phrase in said[name] for phrase in phrases), said[name]
    assert not said["test_another_assertion"]
    assert "6 failed, 1 passed" in printed
    (saved,) = (tmp_path / "kept").glob("*test_assert_close*")
    assert (saved / "report.html").exists() and set(wb.load(saved).inputs) == {"x", "weight"}
    assert "after the square root" in wb.diagnose(wb.load(saved)).summary


def test_tolerances_are_blamed_only_for_rounding(tmp_path):
    pytest.importorskip("torch")
    shutil.copy(ROOT / "tests/fixtures/not_only_rounding.py", tmp_path / "test_user.py")
    said = diagnoses(run_pytest(tmp_path, "--diagnose"))
    assert len(said) == 13 and "zero in the last 8" in said.pop("test_first_call")
    for name, text in said.items():
        assert ("too tight" if name.startswith("test_tight") else "not put down to rounding") in text, (name, text)


def test_nothing_heavy_is_imported_without_the_option(tmp_path):
    (tmp_path / "test_light.py").write_text("import sys\ndef test(): assert 'numpy' not in sys.modules")
    assert "1 passed" in run_pytest(tmp_path)
