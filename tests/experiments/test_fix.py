"""A partial fix is never verified, and a whole one is."""

import itertools
import runpy

import numpy as np
import pytest

import workbench as wb
from workbench.backends.function import FunctionBackend
from workbench.cli import main
from workbench.experiments import saved


def scaling(mended):
    """A kernel that loses the tail of each row, except on the calls that `mended` accepts."""

    def kernel(out, x, s):
        n = x.shape[1] if mended(x, s) else x.shape[1] // 16 * 16
        out[:, :n] = x[:, :n].astype(np.float64) * s

    return kernel


faulty, whole_fix = scaling(lambda x, s: False), scaling(lambda x, s: True)
PARTIAL_FIXES = {
    "short tails": lambda x, s: x.shape[1] % 16 < 4,
    "positive scalars": lambda x, s: s > 0,
    "contiguous inputs": lambda x, s: x.flags.c_contiguous,
    "short rows": lambda x, s: x.shape[1] < 3000,
    "few rows": lambda x, s: len(x) < 200,
    "one dtype": lambda x, s: x.dtype == np.float32,
    "inputs with a positive value": lambda x, s: (x > 0).any(),
}


def dump(formula="x * s", kernel=faulty, **details):
    x, y = np.random.default_rng(0).standard_normal((6, 35)).astype(np.float32), np.full((6, 35), -777, np.float32)
    return wb.backend(kernel).run(wb.Case(formula, {"x": x, "s": 1.5}, y, before=y, **details).with_inputs()).case


@pytest.fixture(scope="module")
def found():
    return wb.investigate(dump(), faulty)


@pytest.fixture(scope="module")
def short():
    return wb.investigate(dump(), faulty, runs=3)


@pytest.fixture(scope="module")
def reopened(found, tmp_path_factory):
    return wb.load_investigation(found.save(tmp_path_factory.mktemp("fix") / "saved"))


@pytest.mark.parametrize("name", PARTIAL_FIXES)
def test_a_partial_fix_is_not_verified(reopened, name):
    assert reopened.verify_fix(scaling(PARTIAL_FIXES[name])).fixed is False


def test_a_whole_fix_is_verified(found, reopened):
    assert (reopened.failures, reopened.baseline, reopened.rule) == (found.failures, found.baseline, found.rule)
    assert reopened.verify_fix(whole_fix).fixed is True


def test_every_failure_that_was_seen_is_run_again(tmp_path):
    failed, rerun = set(), set()

    def investigated(out, x, s):
        faulty(out, x, s)
        if x.shape[1] % 16 and (out[:, -1] != x[:, -1] * s).any() and np.isfinite(x[:, -1] * s).all() and s:
            failed.add((x.tobytes(), x.strides, s))

    def fixed(out, x, s):
        whole_fix(out, x, s)
        rerun.add((x.tobytes(), x.strides, s))

    def forget_the_dump(seen):
        if seen.experiment == "reproduce":
            failed.clear()

    found = wb.investigate(dump(), investigated, runs=200, max_elements=2000, progress=forget_the_dump)
    wb.load_investigation(found.save(tmp_path / "saved")).verify_fix(fixed)
    assert len(failed) > 50 and failed <= rerun


@pytest.mark.parametrize("name", PARTIAL_FIXES)
def test_the_search_finds_what_a_short_investigation_never_saw(short, name):
    checked = short.verify_fix(scaling(PARTIAL_FIXES[name]))
    assert checked.fixed is False and "a new search" in checked.link("after the fix").observation


def test_the_search_makes_two_dimensions_long_together(short):
    assert short.verify_fix(scaling(lambda x, s: min(x.shape) < 300)).fixed is False


def test_a_verified_fix_says_what_was_not_tried(short):
    assert "did not try ranks above 2" in short.verify_fix(whole_fix).link("after the fix").observation


def test_a_wrong_golden_has_the_exit_status_of_a_diagnosis(tmp_path):
    x = np.linspace(1, 2, 40, dtype=np.float32)
    for name, golden, status in [("right", -x, 0), ("wrong", x, 1)]:
        wb.save(wb.Case("-x", {"x": x}, -x, golden=golden), tmp_path / name)
        assert main(["diagnose", str(tmp_path / name)]) == status
        assert main(["investigate", str(tmp_path / name), "--backend", "emulator", "--runs", "5"]) == status


def test_a_fix_that_fails_now_and_then_is_not_verified(found):
    calls = itertools.count(1)
    assert found.verify_fix(scaling(lambda x, s: next(calls) % 97)).fixed is False


def test_a_fix_that_changes_its_input_on_some_calls_is_not_verified(found):
    def fix(out, x, s):
        whole_fix(out, x, s)
        if len(x) > 200:
            x[0] = 0

    assert found.verify_fix(fix).fixed is False


def test_early_rounding_in_another_dtype_is_named_and_does_not_hide_the_fix():
    def summing(step):
        def kernel(out, x):
            out[...] = x[: len(x) // step * step].sum(0)

        return kernel

    x, y = np.random.default_rng(0).standard_normal((70, 40)).astype(np.float32), np.zeros(40, np.float32)
    case = wb.backend(summing(8)).run(wb.Case("sum(x, axis=0)", {"x": x}, y)).case
    checked = wb.investigate(case, summing(8), runs=150, fix=summing(1))
    assert checked.fixed is True and "rounds too early" in checked.link("after the fix").observation

    def only_in_float32(out, x):
        summing(1 if x.dtype == np.float32 else 8)(out, x)

    assert checked.verify_fix(only_in_float32).fixed is False


def test_a_reference_function_is_not_needed_to_rerun_the_saved_failures(tmp_path):
    def reference(x, s):
        return x.astype(np.float64) * s

    found = wb.investigate(dump(None, reference=reference), faulty, runs=200, max_elements=2000)
    folder = found.save(tmp_path / "saved")
    for reopened in (wb.load_investigation(folder), wb.load_investigation(folder, reference=reference)):
        assert reopened.verify_fix(scaling(PARTIAL_FIXES["positive scalars"])).fixed is False
        assert reopened.verify_fix(whole_fix).fixed is True


def test_a_backend_that_sees_only_dense_copies_cannot_verify_a_layout_fix():
    def kernel(out, x, s):
        out[...] = x * s if x.flags.c_contiguous else 0

    x = np.arange(1, 25, dtype=np.float32).reshape(4, 6).T
    case = wb.Case("x * s", {"x": x, "s": 2.0}, wb.Output.blank("float32", x.shape))
    dense = FunctionBackend(lambda out, x, s: kernel(out, np.ascontiguousarray(x, np.float64), s))
    dense.keeps_layout = False
    assert wb.investigate(case, kernel, runs=200, fix=dense).fixed is None


def test_the_command_takes_the_reference_function_again(tmp_path, monkeypatch):
    monkeypatch.setattr(saved, "_MOST_BUILT_BYTES", 1)
    (source := tmp_path / "right.py").write_text("def scale(x, s):\n    return x.astype(float) * s\n")
    found = wb.investigate(dump(None, reference=runpy.run_path(source)["scale"]), faulty, runs=100, max_elements=2000)
    words = ["investigate", str(found.save(tmp_path / "saved")), "--fix", f"python:{source}:scale"]
    assert main(words) == 3
    assert main([*words, "--reference", f"{source}:scale"]) == 0
