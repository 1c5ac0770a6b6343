"""An investigation never says "passes" or "ruled out" without the evidence for it."""

import dataclasses
import functools

import numpy as np
import pytest

import workbench as wb
from workbench.backends import Run
from workbench.backends.function import FunctionBackend
from workbench.experiments import planner
from workbench.experiments.judge import KnownDefect, judge

X = np.random.default_rng(0).standard_normal(203).astype(np.float32)
NEGATION = wb.Case("-x", {"x": X}, wb.Output.blank("float32", X.shape))


def loses_the_tail(out, x):
    whole = x.size // 16 * 16
    out[:whole] = -x[:whole]


@pytest.mark.parametrize("status", ["crashed", "timed out", "refused"])
def test_a_case_that_stops_only_now_and_then_does_not_pass(status):
    random = np.random.default_rng(1)

    class Unreliable(FunctionBackend):
        def run(self, case, **switches):
            run = super().run(case, **switches)
            return dataclasses.replace(run, status=status, case=case) if random.random() < 0.2 else run

    found = wb.investigate(NEGATION, Unreliable(lambda x: -x), runs=80)
    assert found.observations[0].outcome == "passes"
    assert (found.outcome, found.symptom) == ("reproduced", status)


def test_a_defect_as_small_as_one_rounding_is_found_in_a_case_that_has_not_run():
    case = wb.Case("x * s", {"x": X.astype(np.float16), "s": 1.0003}, wb.Output.blank("float16", X.shape))
    found = wb.investigate(case, lambda x, s: x * np.float16(s), runs=60)
    assert (found.outcome, found.diagnosis.verdict) == ("reproduced", "defect")


def test_a_suspect_is_not_ruled_out_by_an_experiment_that_was_cut_short(monkeypatch):
    dump = wb.backend(loses_the_tail).run(NEGATION).case
    monkeypatch.setattr(planner, "diagnose", functools.cache(planner.diagnose))  # it is the same dump each time
    for runs in range(50, 100, 3):
        assert wb.investigate(dump, loses_the_tail, runs=runs, max_elements=2000).link("shape").status != "ruled out"


def test_a_route_with_the_same_race_is_not_implicated_by_a_lucky_run():
    def racing(seed):
        random = np.random.default_rng(seed)
        return lambda x: -x * (random.random() > 0.3)

    found = wb.investigate(NEGATION, racing(0), routes={"other": racing(1)}, runs=150)
    assert "chance" in found.depends_on and found.link("route").status == "ruled out"


def test_a_sibling_that_was_refused_is_not_ruled_out():
    class OnlyNegates(FunctionBackend):
        def run(self, case, **switches):
            kernel = {"-x": loses_the_tail, "abs(x)": lambda x: abs(x)}.get(case.formula, lambda x: 1 / 0)
            return FunctionBackend(kernel).run(case)

    found = wb.investigate(NEGATION, OnlyNegates(loses_the_tail), siblings=["abs(x)", "x * x"], runs=60)
    assert found.link("siblings").status == "not tested"


def test_an_answer_beyond_what_was_tested_comes_with_a_warning():
    found = wb.investigate(NEGATION, loses_the_tail)
    huge = wb.Case("-x", {"x": np.ones(1 << 18, np.float32)}, wb.Output.blank("float32", (1 << 18,)))
    with pytest.warns(UserWarning, match="no tensor that was tried had more than 131,072 elements"):
        found.fails(huge)
    with pytest.warns(UserWarning, match="not confirmed"):
        wb.investigate(NEGATION, loses_the_tail, runs=90).fails(NEGATION)


@np.errstate(all="ignore")
def test_a_sum_of_the_largest_floats_tests_nothing_unless_that_is_the_defect():
    x = np.tile(np.float32([3e38, 3e38, -3e38, -2e38]), (40, 1)) * np.linspace(0.8, 1, 40, dtype=np.float32)[:, None]
    overflowed = wb.Case("sum(x, axis=1)", {"x": x}, np.cumsum(x, axis=1)[:, -1].copy())
    assert judge(Run("ok", overflowed)).outcome == "not tested"
    assert judge(Run("ok", overflowed), KnownDefect("sum(x, axis=1)", False, True, overflows=True)).outcome == "fails"
    ordinary = wb.Case("sum(x, axis=1)", {"x": x / 8}, np.full(40, np.inf, np.float32))
    assert judge(Run("ok", ordinary)).outcome == "fails"
