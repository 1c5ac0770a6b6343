"""The script fails every kernel that is wrong on its case, and passes a sound one."""

import runpy
import sys

import numpy as np
import pytest

import workbench as wb

KERNELS = """
import itertools
import numpy as np
from numpy.lib.stride_tricks import as_strided

def sound(out, x):
    out[...] = np.exp(x)

def in_float64(x):
    return np.exp(x.astype(np.float64))

def overruns(out, x):
    sound(out, x)
    as_strided(out, (out.size + 1,))[-1] = 0

def clobbers(out, x):
    sound(out, x)
    x[0] = 0

def loses_the_largest(out, x):
    out[...] = np.where(x > 10, 0, np.exp(x))

def loses_the_smallest(out, x):
    out[...] = np.where(x < -10, 0, np.exp(x))

def nearly_mended(out, x):
    out[...] = np.exp(x) * np.where(x > 10, 0.9, 1)

def imprecise(out, x):
    out[...] = np.exp(x) * 1.0001

calls = itertools.count()

def races(out, x, random=np.random.default_rng(1)):
    out[...] = np.exp(x) * (random.random() > 0.2)

def keeps_the_longest(out, x, seen=[0]):
    out[...] = np.exp(x) * (len(x) >= seen[0])
    seen[0] = len(x)

def scaled(x, s):
    return x.astype(np.float32) * np.float32(s)

def narrowed(x, s):
    return x.astype(np.float32) * np.float16(s)
"""
X = np.linspace(-20, 20, 41, dtype=np.float32)


@pytest.fixture
def status(tmp_path, monkeypatch):
    """Investigates one kernel, and gives the exit status of its reproducer for each of the others."""
    (source := tmp_path / "kernels.py").write_text(KERNELS)

    def statuses(case, investigated, *others, runs=1):
        found = wb.investigate(case, runpy.run_path(source)[investigated], runs=runs)
        script = runpy.run_path(found.reproducer(tmp_path / "reproduce.py"))
        results = []
        for name in (investigated, *others):
            monkeypatch.setattr(sys, "argv", ["reproduce.py", f"{source}:{name}"])
            with np.errstate(over="ignore"):
                results.append(script["main"]())
        return results

    return statuses


def exponentials(dtype="float32"):
    return wb.Case("exp(x)", {"x": X.astype(dtype)}, wb.Output.blank(dtype, X.shape))


@pytest.mark.parametrize("investigated", ["overruns", "clobbers", "loses_the_largest"])
def test_any_wrong_kernel_fails_and_a_sound_one_passes(status, investigated):
    wrong = ["overruns", "clobbers", "loses_the_smallest", "nearly_mended", "imprecise"]
    assert status(exponentials(), investigated, *wrong, "sound", "in_float64") == [1] * 6 + [0, 0]


@pytest.mark.parametrize("dtype", ["bfloat16", "float64"])
def test_other_dtypes(status, dtype):
    assert status(exponentials(dtype), "loses_the_largest", "loses_the_smallest", "in_float64") == [1, 1, 0]


@pytest.mark.parametrize("investigated", ["races", "keeps_the_longest"])
def test_a_failure_that_needs_chance_or_an_earlier_call_is_reproduced(status, investigated):
    assert status(exponentials(), investigated, "sound", runs=300) == [1, 0]


def test_a_defect_as_small_as_one_rounding_fails(status):
    x = np.random.default_rng(0).standard_normal(400).astype(np.float16)
    case = wb.Case("x * s", {"x": x, "s": 0.1234567}, (x.astype(np.float32) * np.float16(0.1234567)).astype(np.float16))
    assert status(case, "narrowed", "scaled") == [1, 0]
