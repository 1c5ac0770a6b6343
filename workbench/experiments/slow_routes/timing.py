"""Timing two routes against each other, and what the times allow one to say."""

from __future__ import annotations

import math
import re
import time
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from workbench.backends.base import Backend, Run
from workbench.case import Case
from workbench.check.cases import is_sound
from workbench.compare.distance import same_bits, ulps
from workbench.compare.gaps import gaps_of
from workbench.errors import InputError
from workbench.experiments.judge import damage
from workbench.experiments.slow_routes.layouts import Operand, describe_operands
from workbench.formula.program import expected
from workbench.messages import clauses, later, tr

TimingRole = Literal["case", "control", "sweep", "fresh"]  # a rule is fitted to cases and the sweep only
SpeedOutcome = Literal["faster", "slower", "no difference", "inconclusive"]
Agreement = Literal["identical", "within rounding", "differ", "wrong", "not checked"]
BAD_VALUES = ("differ", "wrong")
CONFIDENCE = 0.99
MARGIN = 1.05  # a smaller ratio is not worth a route, and is what code or memory alignment alone can give
_TOO_WIDE = 1.5  # an interval that reaches this far could hide a real difference
_SINGLE_TIME_MARGIN = 1.25  # for a single time, whose noise is unknown
_WARM_UP = 2
_BATCHES = 5  # of rounds, where the times are close; four times as many are tried before "inconclusive"
_SWEPT_BATCHES = 2


@dataclass(frozen=True)
class Speedup:
    """The first route's time over the second's, with its confidence interval if there were repeats."""

    ratio: float
    low: float | None = None
    high: float | None = None

    @staticmethod
    def of(first: Sequence[float], second: Sequence[float]) -> Speedup:
        from scipy import stats

        a, b = map(np.log, (first, second))
        if min(len(a), len(b)) < 2:
            return Speedup(math.exp(np.median(a) - np.median(b)))
        if len(a) == len(b) and 2.0 ** -len(a) <= (1 - CONFIDENCE) / 2:
            # The median and the sign test's interval hold however long the tails of the noise are.
            centre, test = np.median(a - b), stats.quantile_test(a - b)
        else:  # too few to rank, or not in pairs
            with warnings.catch_warnings(action="ignore"):  # of times that are all equal
                centre, test = a.mean() - b.mean(), stats.ttest_ind(a, b, equal_var=False)
        return Speedup(*np.exp(np.clip([centre, *test.confidence_interval(CONFIDENCE)], -700, 700)).tolist())

    @property
    def outcome(self) -> SpeedOutcome:
        """Of the second route."""
        direction: SpeedOutcome = "faster" if self.ratio > 1 else "slower"
        size = max(self.ratio, 1 / self.ratio)
        if self.low is None or self.high is None:
            return direction if size >= _SINGLE_TIME_MARGIN else "inconclusive"
        if size >= MARGIN and not self.low <= 1 <= self.high:
            return direction
        return "no difference" if self.low > 1 / _TOO_WIDE and self.high < _TOO_WIDE else "inconclusive"

    @property
    def settled(self) -> bool:
        """Whether the whole interval lies on one side of each margin, so that more rounds would change nothing."""
        return not any((self.low or 0) < edge < (self.high or math.inf) for edge in (1 / MARGIN, MARGIN))

    def __str__(self) -> str:
        template = later("{ratio:.2f}x") if self.low is None else later("{ratio:.2f}x ({low:.2f} to {high:.2f})")
        return tr(template, **vars(self))


@dataclass(frozen=True)
class Timing:
    """One case on both routes."""

    name: str
    role: TimingRole
    operands: tuple[Operand, ...]
    times: tuple[tuple[float, ...], tuple[float, ...]]
    speedup: Speedup
    values: Agreement = "not checked"
    values_detail: str = ""
    evidence: tuple[tuple[str, ...], tuple[str, ...]] = ((), ())  # the marks found in each route's logs

    @property
    def outcome(self) -> SpeedOutcome:
        return self.speedup.outcome


@dataclass(frozen=True)
class Route:
    """A backend, or anything that `wb.backend` takes, with the switches that choose the route."""

    backend: Any
    switches: Mapping[str, Any] = field(default_factory=dict)


class NotTimed(Exception):
    """A route did not run the case."""


def marks_in(log: str, evidence: Sequence[str]) -> tuple[str, ...]:
    """Each word of the log that starts with a piece of evidence, with any value that follows its `:` or `=`."""
    found = (re.findall(re.escape(start) + r"[\w.-]*(?: ?[:=] ?[\w.-]+)?", log) for start in evidence)
    return tuple(dict.fromkeys(mark.rstrip(".") for marks in found for mark in sorted(marks)))


class Stopwatch:
    """Alternates two routes, in an order drawn anew for each round, so that drift and warm caches favour neither."""

    def __init__(self, routes: Mapping[str, Route], rounds: int, evidence: Sequence[str], seed: int) -> None:
        self.routes = list(routes.items())
        self.rounds = rounds
        self.evidence = evidence
        self.random = np.random.default_rng(seed)
        self.whole_calls = False  # some backend gave no time of its own

    def time(self, case: Case, role: TimingRole) -> Timing:
        logs = ["", ""]  # of the warm-up, since a library may log its choice only when it first plans a call
        for _ in range(_WARM_UP):
            runs = [self._run(side, case)[0] for side in (0, 1)]
            logs = [f"{log}\n{run.log}" for log, run in zip(logs, runs)]
        agreement = _agreement(*runs)
        own_clocks = all(run.seconds for run in runs)
        self.whole_calls |= not own_clocks
        times: tuple[list[float], list[float]] = ([], [])
        usual = _BATCHES if role in ("case", "control") else _SWEPT_BATCHES
        for batches in range(1, 4 * usual + 1):
            for first in self.random.permutation(self.rounds) % 2:
                for side in (first, 1 - first):
                    run, whole = self._run(side, case)
                    # A race may spoil only some runs.
                    if agreement[0] not in BAD_VALUES and (_damage(run) or not _same_results(run, runs[side])):
                        agreement = _agreement(run, runs[side])
                    times[side].append(max((run.seconds or 0) if own_clocks else whole, 1e-12))
            speedup = Speedup.of(*times)
            if speedup.settled or batches >= usual and speedup.outcome != "inconclusive":
                break
        a, b = (marks_in(log, self.evidence) for log in logs)
        both = tuple(times[0]), tuple(times[1])
        return Timing(case.name, role, describe_operands(case), both, speedup, *agreement, (a, b))

    def _run(self, side: int, case: Case) -> tuple[Run, float]:
        name, route = self.routes[side]
        backend: Backend = route.backend
        start = time.perf_counter()
        run = backend.run(case, **route.switches)
        whole = time.perf_counter() - start
        if run.status != "ok":
            template = later("{case}: the route {name!r} {status} ({message})")
            raise NotTimed(tr(template, case=case.name, name=name, status=tr(run.status), message=run.message))
        if backend.emulated and run.seconds is None:
            raise InputError(
                tr("{backend} is emulated, so its time means nothing; give it a cost model", backend=backend.name)
            )
        return run, whole


def _damage(run: Run) -> str:
    """What the run wrote outside its outputs."""
    overwritten = [name for name, output in run.case.outputs.items() if gaps_of(output).changed]
    gaps = [tr("elements outside the view of {name} were written", name=name) for name in overwritten]
    return clauses(*damage(run), *gaps)


def _same_results(first: Run, second: Run) -> bool:
    return all(same_bits(out.array, second.case.outputs[name].array).all() for name, out in first.case.outputs.items())


def _agreement(first: Run, second: Run) -> tuple[Agreement, str]:
    if stray_writes := _damage(first) or _damage(second):
        return "wrong", stray_writes
    judged = expected(first.case) is not None
    if _same_results(first, second):
        if judged and not is_sound(first.case):
            return "wrong", tr("both routes give the same wrong values")
        return "identical", ""
    pairs = [(output.array, second.case.outputs[name].array) for name, output in first.case.outputs.items()]
    different = sum(a.size - np.count_nonzero(same_bits(a, b)) for a, b in pairs)
    furthest = max(ulps(a, b).max(initial=0) for a, b in pairs)
    template = later("{different:,} of {total:,} elements, by up to {furthest:,.0f} ULP")
    detail = tr(template, different=different, total=sum(a.size for a, _ in pairs), furthest=furthest)
    sound = judged and is_sound(first.case) and is_sound(second.case)
    return "within rounding" if sound else "differ", detail
