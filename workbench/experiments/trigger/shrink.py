"""The smallest case that fails in the same way."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from workbench.case import Case
from workbench.check.cases import is_sound, reproduces
from workbench.experiments.cases.factors import factors_for, scalar_factor, size_factor, solve
from workbench.experiments.cases.fills import Fill
from workbench.experiments.cases.scalars import scalar_groups
from workbench.experiments.cases.spec import CaseSpec
from workbench.experiments.judge import FAILS
from workbench.experiments.probes import Probe
from workbench.experiments.runner import Runner
from workbench.experiments.trigger.rule import DATA_SUSPECTS, measure
from workbench.messages import later, tr
from workbench.rules.condition import Clauses, Features, conditions_of, satisfied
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
        self._builder = runner.builder
        self._cases = runner.random_cases("shrink")
        self._conditions = [condition for condition in conditions_of(own) if condition.feature.scale != "flag"]
        self._data: Features = {}  # of the first failure's values and memory, which are assumed to stay the same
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
        self._data = {f: x for f, x in measure(runner, start, DATA_SUSPECTS).items() if f.suspect in DATA_SUSPECTS}
        rule_was_right = bool(self._own) and self._accept(self._smallest_by_the_rule(), expected=True)
        if runner.log.pending or rule_was_right and runner.in_batches:
            return
        while self._improve():
            pass

    def discard_cases_within_noise(self) -> None:
        """A failure as small as rounding error needs enough elements for `diagnose` to tell it from that."""
        while self._runner.symptom == FAILS and len(self.found) > 1:
            probe, case = self.found[-1]
            if probe.wrote_outside or not is_sound(case) or diagnose(case, budget=3).verdict != "correct":
                return
            self.found.pop()

    def _improve(self) -> bool:
        if any(self._accept(spec, expected=True) for spec in self._expected_to_fail(self._best)):
            return True
        # The rule may be wrong, or missing. Under chance, trying without it takes too many runs.
        return self._runner.tries == 1 and any(self._accept(spec, expected=False) for spec in self._cuts())

    def _cuts(self) -> Iterator[CaseSpec]:
        best = self._best
        for name, n in best.sizes.items():
            lengths = sorted({1, n // 2, n * 3 // 4, n * 15 // 16, n - 1} - {0, n})
            cuts = [best.but(sizes={name: length}) for length in lengths]
            if n > 1 and any(fill.style == "dump" for fill in best.fills.values()):
                cuts.append(best.but(sizes={name: n - n // 2}, origin={name: best.origin.get(name, 0) + n // 2}))
            if cuts and self._own and not self._meets(self._own, cuts[0]):
                cuts = cuts[-1:]  # the rule limits this dimension, so one cut is enough to check it
            yield from (
                cut for cut in cuts if self._size(cut) < self._size(best) and not self._meets(self._others, cut)
            )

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
            probe = self._runner.probe(attempt, spec.sizes_in_words() or tr("plainer views"))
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
        outline = self._builder.outline(spec)
        if self._builder.data and outline and outline.terms > _LONG_SUM:
            return [spec.but(fills={self._builder.data[0]: Fill("one-hot")})]
        return []

    def _size(self, spec: CaseSpec) -> tuple:
        """What "smaller" means: fewer results to read, then fewer inputs, then plainer views, then smaller scalars."""
        if (outline := self._builder.outline(spec)) is None:
            return (math.inf,)
        layouts = outline.layouts
        return (
            sum(layouts[name].size for name in self._builder.written),
            sum(layout.size for layout in layouts.values()),
            sum((not layout.contiguous) + (layout.offset > 0) for layout in layouts.values()),
            sum(layout.extent for layout in layouts.values()),
            sum(abs(spec.scalars[name].value) for name in self._cases.numbers),
        )

    def _meets(self, clauses: Clauses, spec: CaseSpec) -> bool:
        features = self._builder.features(spec)
        return bool(features) and satisfied(clauses, self._data | features)

    def _expected_to_fail(self, best: CaseSpec) -> Iterator[CaseSpec]:
        """Smaller cases that the trigger holds for, the smallest first. Nothing is run."""
        limit = self._size(best)
        sized = sorted(((self._size(spec), spec) for spec in self._proposals(best) if spec), key=lambda pair: pair[0])
        return (spec for size, spec in sized if size < limit and self._meets(self._own, spec))

    def _smallest_by_the_rule(self) -> CaseSpec:
        best = self._best
        while smaller := next(self._expected_to_fail(best), None):
            best = smaller
        return best

    def _proposals(self, best: CaseSpec) -> Iterator[CaseSpec | None]:
        for start in (best, *self._with_fixed_strides(best)):
            yield from self._shorter(start)
        for n in set(best.sizes.values()):
            if len(equal := [name for name, own in best.sizes.items() if own == n]) > 1:
                yield from (best.but(sizes=dict.fromkeys(equal, m)) for m in self._lengths(best, equal[0]))
        for name, view in best.views.items():
            yield best.but(views={name: view.packed()})
            yield best.but(views={name: replace(view, offset=min(view.offset, 1))})
        yield from self._at_layout_thresholds(best)
        for name, members in scalar_groups(self._builder.case).items():
            if name in self._runner.boundaries:
                yield scalar_factor(best, name, members).at(self._runner.boundaries[name][1])

    def _with_fixed_strides(self, best: CaseSpec) -> Iterator[CaseSpec]:
        """If the trigger is about a tensor's strides, they should not shrink along with its shape."""
        layouts = self._builder.layouts(best)
        for name in dict.fromkeys(c.feature.argument for c in self._conditions if c.feature.suspect == "layout"):
            strides = {axis: step for axis, step in enumerate(layouts[name].strides) if step != 1}
            yield best.but(views={name: replace(best.views[name], strides=strides)})

    def _shorter(self, start: CaseSpec) -> Iterator[CaseSpec]:
        for name, own in start.sizes.items():
            for length in self._lengths(start, name):
                if length < own:
                    yield (shorter := start.but(sizes={name: length}))
                    if length <= 5 and not self._meets(self._own, shorter):
                        yield from self._with_another_longer(shorter, name)

    def _with_another_longer(self, spec: CaseSpec, shortened: str) -> Iterator[CaseSpec]:
        """If the trigger is a product, one dimension can shrink while another grows."""
        for name, own in spec.sizes.items():
            if name != shortened and any(length >= own for length in self._threshold_lengths(spec, name)):
                longer = (spec.but(sizes={name: n}) for n in self._lengths(spec, name) if n > own)
                if first := next((each for each in longer if self._meets(self._own, each)), None):
                    yield first

    def _at_layout_thresholds(self, best: CaseSpec) -> Iterator[CaseSpec | None]:
        for condition in self._conditions:
            if condition.feature.suspect == "layout" and not condition.modulus:
                for factor in factors_for(self._cases, best, condition.feature):
                    if (setting := solve(self._builder, factor, condition.feature, condition.value)) is not None:
                        yield from (factor.at(max(math.floor(setting) + step, 1)) for step in (0, 1))

    def _threshold_lengths(self, spec: CaseSpec, name: str) -> list[int]:
        """The lengths of this dimension at which a feature crosses its threshold."""
        thresholds = [c for c in self._conditions if not c.modulus and c.feature.suspect in ("shape", "layout")]
        solved = (solve(self._builder, size_factor(spec, name), c.feature, c.value) for c in thresholds)
        return [math.floor(setting) for setting in solved if setting is not None and setting > 0]

    def _lengths(self, spec: CaseSpec, name: str) -> list[int]:
        """Lengths worth trying: just past 1, past each threshold, and past the multiples that are near those."""
        starts = {1, *self._threshold_lengths(spec, name), *spec.sizes.values()}
        for condition in self._conditions:
            if period := condition.modulus * condition.tile:
                for start in list(starts)[:8]:
                    below = start // period * period
                    for multiple in (below, below + period):
                        starts |= {multiple + rest * condition.tile for rest in (0, 1, int(condition.value))}
                    parts = filter(None, (period // 2, period // 4, period // 8))
                    starts |= {math.ceil(start / part) * part for part in parts}
        return sorted({start + step for start in starts for step in range(5 if start == 1 else 3)} - {0})


def _redrawn(spec: CaseSpec, draw: int) -> CaseSpec:
    """Change the maximum as well as the seed, since a one-element tensor always holds the maximum."""
    if not draw:
        return spec
    fills = {
        name: replace(fill, peak=fill.peak * (1 - 0.0137 * draw)) for name, fill in spec.fills.items() if fill.peak
    }
    return spec.but(seed=spec.seed + draw, fills=fills)
