"""`pytest --diagnose`: find the comparison behind a test's failure, and add its diagnosis to the report.

The test first runs untouched, and that run decides its outcome. Only after a comparison of tensors has failed does it
run once more, while it is recorded.
"""

from __future__ import annotations

import contextlib
import io
import linecache
import random
import re
import sys
import uuid
from collections.abc import Generator
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import workbench
from workbench.case import Case
from workbench.messages import tr
from workbench.present.describe.diagnosis import golden_is_wrong
from workbench.testing.assertion import diagnosed
from workbench.testing.comparison import FailedComparison, comparison_behind, fingerprint, fingerprints_in, frames_of
from workbench.testing.recording import PREDICATES, TestRecorder

_STATES = pytest.StashKey[tuple]()


class Diagnoser:
    def __init__(self, folder: Path | None) -> None:
        self._folder = folder

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self, item: Any) -> None:
        item.stash[_STATES] = _random_states()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: Any, call: Any) -> Generator[None, Any, Any]:
        report = yield
        states = item.stash.get(_STATES, None)
        if call.when == "call" and report.failed and call.excinfo and call.excinfo.errisinstance(AssertionError):
            try:
                text = self._explained(item, call.excinfo.value, states)
            except Exception as error:  # whatever goes wrong here, the test's own result stands
                text = tr("there is no diagnosis: {error!r}", error=error)
            if text and hasattr(report.longrepr, "addsection"):
                report.longrepr.addsection(str(tr("diagnosis")), str(text))
        if call.when == "teardown" and states:
            del item.stash[_STATES]
        return report

    def _explained(self, item: Any, error: AssertionError, states: tuple) -> str:
        if diagnosis := getattr(error, "diagnosis", None):  # `assert_correct` has printed it
            return self._saved(item, diagnosis)
        cases, other_cause = _failure(item, error, states)
        if not cases:
            return ""
        frame, number = frames_of(error)[0]
        file = Path(frame.f_code.co_filename)
        place = f"{file.name}:{number}: {linecache.getline(str(file), number).strip()}"
        return "\n".join(filter(None, [place, *self._verdict(item, cases, other_cause)]))

    def _verdict(self, item: Any, cases: list[Case], other_cause: str) -> list[str]:
        differing = []
        for case in cases:
            diagnosis = diagnosed(case)
            if diagnosis.verdict != "correct" or golden_is_wrong(diagnosis):
                return [str(diagnosis), self._saved(item, diagnosis)]
            if len(set(_fingerprints(case))) > 1:
                differing.append(diagnosis)
        if other_cause or not differing:
            why = other_cause or tr("the arrays that it compared are equal")
            return [tr("This failure is not put down to rounding: {why}.", why=why)]
        too_tight = tr("The errors are only rounding, so the test's tolerances are too tight.")
        return [str(differing[0]), too_tight, self._saved(item, differing[0])]

    def _saved(self, item: Any, diagnosis: Any) -> str:
        if self._folder is None:
            return ""
        name = re.sub(r"[^\w.-]+", "_", item.nodeid)[-120:].strip("._")
        folder = self._folder / f"{name}-{uuid.uuid4().hex[:8]}"  # no run or worker overwrites another's
        workbench.save(diagnosis.case, folder)
        return tr("wrote {path}", path=diagnosis.report(folder / "report.html"))


def _failure(item: Any, error: AssertionError, states: tuple) -> tuple[list[Case], str]:
    """The cases to diagnose, and why the failure is not put down to rounding even if they are all correct."""
    comparison = comparison_behind(error)
    can_rerun = type(item) is pytest.Function and _is_worth_recording(error, comparison)
    if comparison is not None:
        failed, other_cause = list(comparison.cases(item.name)), comparison.other_cause()
        again = _recorded_again(item, error, states) if can_rerun else None
        recorded = list(again.cases(item.name)) if again else []
        return [case for pair in zip_longest(failed, recorded) for case in _with_formula(*pair)], other_cause
    if not can_rerun:
        return [], ""
    seen = fingerprints_in(frames_of(error)[-1][0])
    if (again := _recorded_again(item, error, states)) is None:
        return [], ""
    cases = list(again.cases(item.name))
    if all(seen.issuperset(_fingerprints(case)) for case in cases):
        return cases, again.other_cause()
    return cases, tr("a second run has only rounding errors, but its values may not be those that failed")


def _with_formula(failed: Case | None, recorded: Case | None) -> list[Case]:
    """The second run gives the formula, but a kernel may be wrong on its first call alone."""
    if failed is None or recorded is None:
        return [failed] if failed else []
    old, new = _fingerprints(failed), _fingerprints(recorded)
    if set(old) == set(new):
        return [recorded]
    if old[1] == new[1] and failed.outputs["y"].shape == recorded.outputs["y"].shape:
        return [recorded.replace(outputs=failed.outputs)]
    return [recorded, failed]


def _fingerprints(case: Case) -> tuple[bytes, bytes]:
    """Of the result and of what it should be."""
    (output,) = case.outputs.values()
    return fingerprint(output.array), fingerprint(output.golden)


def _is_worth_recording(error: AssertionError, comparison: FailedComparison | None) -> bool:
    if comparison is not None:
        return comparison.of_tensors
    frame, _ = frames_of(error)[-1]
    return any(name in frame.f_code.co_names for name in PREDICATES)


def _recorded_again(item: Any, error: AssertionError, states: tuple) -> FailedComparison | None:
    """None unless the test fails at the same place again."""
    recorder = TestRecorder()
    later_states = _random_states()
    _set_random_states(*states)
    try:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()), recorder.watching():
            item.runtest()
    except AssertionError as again:
        places = [[(frame.f_code, line) for frame, line in frames_of(each)][-1] for each in (error, again)]
        return recorder.comparison_behind(again) if places[0] == places[1] else None
    except (Exception, pytest.fail.Exception, pytest.skip.Exception):
        return None
    finally:
        _set_random_states(*later_states)
    return None


def _random_states() -> tuple:
    torch = sys.modules.get("torch")
    return random.getstate(), np.random.get_state(), torch and torch.get_rng_state()


def _set_random_states(python: Any, numpy: Any, torch: Any) -> None:
    random.setstate(python)
    np.random.set_state(numpy)
    if torch is not None:
        sys.modules["torch"].set_rng_state(torch)
