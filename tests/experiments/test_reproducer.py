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

def negates_both(x):
    for member in x:
        np.negative(member, out=member)

def negates_the_first(x):
    negates_both(x[:1])

def splits(x):
    return {"total": x.sum(), "positive": x > 0}

def splits_off_by_one(x):
    return x.sum() + 1, x > 0

def splits_at_one(total, positive, x):
    total[...], positive[...] = x.sum(), x > 1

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


def test_a_list_that_is_changed_in_place(status):
    x = [X[::2], X[:5].copy()]
    case = wb.Case("-x", {"x": x}, {"y": x}, inplace="x").with_inputs()
    assert status(case, "negates_the_first", "negates_both") == [1, 0]


def test_several_outputs_that_are_not_floats(status):
    outputs = {"total": wb.Output.blank("int64", ()), "positive": wb.Output.blank("bool", (3,))}
    case = wb.Case("total = sum(x); positive = x > 0", {"x": np.array([2**60, 1, -5])}, outputs)
    assert status(case, "splits_off_by_one", "splits_at_one", "splits") == [1, 1, 0]


def test_a_case_with_only_a_golden(status):
    case = wb.Case(None, {"x": X}, wb.Output.blank("float32", X.shape), golden=np.exp(X.astype(np.float64)))
    assert status(case, "loses_the_largest", "loses_the_smallest", "sound") == [1, 1, 0]
