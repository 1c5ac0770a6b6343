"""An in-place kernel that returns a copy has lost its result. A functional kernel has not."""

import runpy
import sys

import numpy as np
import pytest

import workbench as wb

KERNELS = """
import numpy as np

def forgets(x, s):
    x = np.ascontiguousarray(x)
    x *= s

def returns_the_copy(x, s):
    x = np.ascontiguousarray(x)
    x *= s
    return x

def writes_back(x, s):
    x[...] = result = returns_the_copy(x, s)
    return result

def functional(x, s):
    return x * s

def uses_x_as_scratch(x, s):
    return returns_the_copy(x, 2 * s) / 2

def takes_only_views(x, s):
    assert not x.flags.c_contiguous
    return x * s
"""
X = np.random.default_rng(0).standard_normal((4, 32), np.float32)[:, ::2]
CASE = wb.Case("x * s", {"x": X, "s": 3.0}, X, inplace="x").with_inputs()


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    (path := tmp_path_factory.mktemp("kernels") / "kernels.py").write_text(KERNELS)
    return path


@pytest.fixture(scope="module")
def kernels(source):
    return runpy.run_path(source)


@pytest.fixture(scope="module")
def found(kernels):
    return wb.investigate(CASE, kernels["forgets"], runs=1, max_elements=500)


@pytest.mark.parametrize(
    "name", ["returns_the_copy", "writes_back", "functional", "uses_x_as_scratch", "takes_only_views"]
)
def test_a_run_and_the_reproducer_agree(name, source, kernels, found, tmp_path, monkeypatch):
    lost = name == "returns_the_copy"
    run = wb.backend(kernels[name]).run(CASE)
    assert np.array_equal(run.case.outputs["y"].array, X if lost else X * 3)
    monkeypatch.setattr(sys, "argv", ["reproduce.py", f"{source}:{name}"])
    assert runpy.run_path(found.reproducer(tmp_path / "reproduce.py"))["main"]() == lost


def test_returning_the_copy_is_no_fix(found, kernels):
    assert found.verify_fix(kernels["returns_the_copy"]).fixed is False
    checked = found.verify_fix(kernels["functional"])
    assert checked.fixed and "no write-back was tested" in checked.link("after the fix").observation


def test_the_same_on_the_torch_backend():
    pytest.importorskip("torch")
    from workbench.backends.pytorch.runtime import PyTorch

    device = PyTorch(function=lambda x, s: x.contiguous().mul_(s))
    assert np.array_equal(device.run(CASE).case.outputs["y"].array, X)
    assert np.array_equal(device.run(CASE, contiguous=True).case.outputs["y"].array, X * 3)


def test_a_hunt_was_not_told_that_the_kernel_works_in_place(kernels):
    found = wb.hunt(kernels["returns_the_copy"], "x * s", {"x": X.copy(), "s": 3.0}, runs=120, max_elements=500)
    assert found.outcome == "passes" and any("no write-back was tested" in caveat for caveat in found.caveats)
