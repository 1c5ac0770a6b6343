"""The smallest case that fails in the same way."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from workbench.case import Case
from workbench.check.cases import is_sound, reproduces
from workbench.experiments.cases.describe import describe_sizes
from workbench.experiments.cases.fills import Fill
from workbench.experiments.cases.spec import CaseSpec
from workbench.experiments.judge import FAILS
from workbench.experiments.probes import Probe
from workbench.experiments.runner import Runner
from workbench.experiments.trigger.measure import DATA_SUSPECTS, measure
from workbench.experiments.trigger.smaller import SmallerCases
from workbench.messages import later, tr
from workbench.rules.condition import Clauses
from workbench.solve.diagnose import diagnose

_LONG_SUM = 64  # terms; one wrong term among more may lie within rounding error


class FailedRun(NamedTuple):
    probe: Probe
    case: Case  # with its output


class Shrinker:
    """Tries smaller cases, first those that the trigger says should fail. Only a run that fails is believed.

    `own` holds the trigger's clauses that this failure meets, and `others` the rest, which are other failures.
    `found` holds each smaller failure in turn, so whatever stops the search loses nothing.
    """

    def __init__(self, runner: Runner, own: Clauses = (), others: Clauses = ()) -> None:
        self.found: list[FailedRun] = []
        self._runner = replace(runner, experiment=later("shrink"))
        self._own = own
        self._others = others
        self._best = runner.baseline
        self._tried: set[str] = set()
        self._draws = 6 if runner.log.matters("values") else 3
        self._beyond_noise = False  # the first failure is too large to be rounding error, so the others must be too
        self._formula: str | None = None  # it reproduces the first failure, so it must reproduce the others too

    def run(self) -> None:
        runner = self._runner
        start = runner.probe(self._best, tr("the starting point"))
        if not (start and start.failed):
            return
        case = runner.log.last_case
        self.found.append(FailedRun(start, case))
        if runner.symptom == FAILS:
            self._beyond_noise = not is_sound(case)
            defect = runner.known_defect
            if defect and defect.about_values and reproduces(case, defect.formula):
                self._formula = defect.formula
        data = {f: value for f, value in measure(runner, start, DATA_SUSPECTS).items() if f.suspect in DATA_SUSPECTS}
        smaller = SmallerCases(runner.random_cases("shrink"), self._own, data, runner.boundaries)
        rule_was_right = bool(self._own) and self._accept(smaller.smallest(self._best), expected=True)
        if runner.log.pending or rule_was_right and runner.in_batches:
            return
        while self._improve(smaller):
            pass

    def discard_cases_within_noise(self) -> None:
        """A failure as small as rounding error needs enough elements for `diagnose` to tell it from that."""
        while self._runner.symptom == FAILS and len(self.found) > 1:
            probe, case = self.found[-1]
            if probe.wrote_outside or not is_sound(case) or diagnose(case, budget=3).verdict != "correct":
                return
            self.found.pop()

    def _improve(self, smaller: SmallerCases) -> bool:
        if any(self._accept(spec, expected=True) for spec in smaller.expected_to_fail(self._best)):
            return True
        # The rule may be wrong, or missing. Under chance, trying without it takes too many runs.
        return self._runner.tries == 1 and any(self._accept(spec, expected=False) for spec in self._cuts(smaller))

    def _cuts(self, smaller: SmallerCases) -> Iterator[CaseSpec]:
        best = self._best
        for name, n in best.sizes.items():
            lengths = sorted({1, n // 2, n * 3 // 4, n * 15 // 16, n - 1} - {0, n})
            cuts = [best.but(sizes={name: length}) for length in lengths]
            if n > 1 and any(fill.style == "dump" for fill in best.fills.values()):
                cuts.append(best.but(sizes={name: n - n // 2}, origin={name: best.origin.get(name, 0) + n // 2}))
            if cuts and self._own and not smaller.meets(self._own, cuts[0]):
                cuts = cuts[-1:]  # the rule limits this dimension, so one cut is enough to check it
            yield from (cut for cut in cuts if smaller.is_smaller(cut, best) and not smaller.meets(self._others, cut))

    def _accept(self, spec: CaseSpec, *, expected: bool) -> bool:
        """A case that is `expected` to fail gets several draws of its values."""
        if repr(spec) in self._tried:
            return False
        self._tried.add(repr(spec))
        attempts = [_redrawn(spec, draw) for draw in range(self._draws if expected else 1)]
        single_term = self._with_a_single_term(spec)
        if expected:
            attempts += single_term
        while attempts:
            attempt = attempts.pop(0)
            probe = self._runner.probe(attempt, describe_sizes(spec) or tr("plainer views"))
            if not (probe and probe.failed):
                continue
            case = self._runner.log.last_case
            if self._beyond_noise and is_sound(case):
                attempts = single_term
                single_term = []
            elif not self._formula or reproduces(case, self._formula):
                self._best = attempt
                self.found.append(FailedRun(probe, case))
                return True
        return False

    def _with_a_single_term(self, spec: CaseSpec) -> list[CaseSpec]:
        """A wrong term of a long sum is plain to see if it is the only term."""
        builder = self._runner.builder
        outline = builder.outline(spec)
        if builder.data and outline and outline.terms > _LONG_SUM:
            return [spec.but(fills={builder.data[0]: Fill("one-hot")})]
        return []


def _redrawn(spec: CaseSpec, draw: int) -> CaseSpec:
    """Change the maximum as well as the seed, since a one-element tensor always holds the maximum."""
    if not draw:
        return spec
    fills = {
        name: replace(fill, peak=fill.peak * (1 - 0.0137 * draw)) for name, fill in spec.fills.items() if fill.peak
    }
    return spec.but(seed=spec.seed + draw, fills=fills)
