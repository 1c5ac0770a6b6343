"""Runs a case again and again, and tells its results apart."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from workbench.case.dtypes import float_format, kind_of, widen
from workbench.check.cases import wrong_elements
from workbench.experiments.judge import FAILS
from workbench.experiments.probes import Probe
from workbench.experiments.runner import Runner

KEPT = 6  # different wrong results that are remembered


class ResultKey(NamedTuple):
    outcome: str
    number: int = 0  # tells wrong results apart


class Reruns:
    """All correct results count as one, and so do wrong results that differ only by rounding.

    With `by_place`, two wrong results count as one if they are wrong at the same elements.
    """

    def __init__(self, runner: Runner, suspect: str, *, by_place: bool) -> None:
        self.probes: list[Probe] = []
        self.wrong: list[np.ndarray] = []
        self._runner = runner
        self._suspect = suspect
        self._by_place = by_place
        self._count = 0
        floats = [output.dtype for output in runner.case.outputs.values() if kind_of(output.dtype) == "float"]
        self._tolerance = max((min(2.0 ** (5 - float_format(dtype).mantissa), 0.02) for dtype in floats), default=0)

    @property
    def failures(self) -> int:
        return sum(bool(probe.failed) for probe in self.probes)

    def run(self, change: str) -> ResultKey:
        self.probes.append(probe := self._runner.rerun(change, suspect=self._suspect))
        if probe.seen.outcome != FAILS:
            return ResultKey(probe.seen.outcome)
        case = self._runner.log.last_case
        arrays = wrong_elements(case).values() if self._by_place else [widen(o.array) for o in case.outputs.values()]
        values = np.concatenate([array.ravel() for array in arrays])
        number = next((n for n, known in enumerate(self.wrong) if self._alike(values, known, values)), self._count)
        if number == self._count:
            self._count += 1
            if number < KEPT:
                self.wrong.append(values)
        probe.seen.add_note(f"wrong result {number + 1}")
        return ResultKey(FAILS, number)

    def _alike(self, a: np.ndarray, b: np.ndarray, scale: np.ndarray) -> bool:
        if self._by_place:
            return (a & b).sum() >= 0.8 * (a | b).sum()  # garbage is sometimes right by luck
        if not self._tolerance:
            return np.array_equal(a, b)
        finite = np.abs(scale[np.isfinite(scale)])
        absolute = self._tolerance * np.median(finite) if finite.size else 0
        with np.errstate(all="ignore"):
            return np.allclose(a, b, self._tolerance, absolute, equal_nan=True)

    @property
    def drifting(self) -> bool:
        """Whether each call adds the same amount, as it does to a total that is never cleared."""
        if len(self.wrong) < KEPT or self._by_place:
            return False
        with np.errstate(all="ignore"):
            steps = np.diff(self.wrong[1:], axis=0)
            return all(self._alike(step, steps[0], 4 * self.wrong[-1]) for step in steps)
