"""Alternatives: build inputs on which the diagnosis's candidates disagree, and see which one the kernel follows."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from workbench.case import Case
from workbench.check.cases import reproduces
from workbench.compare.distance import same_bits
from workbench.errors import InputError
from workbench.experiments.cases import scalars
from workbench.experiments.cases.spec import CaseSpec
from workbench.experiments.cases.value_classes import plain_fills, special_classes
from workbench.experiments.judge import differences
from workbench.experiments.runner import Runner
from workbench.formula.evaluation.emulate import emulate
from workbench.messages import later, tr
from workbench.solve.diagnose import diagnose
from workbench.solve.diagnosis import Diagnosis, Finding

_MOST_RUNS = 10
_MOST_SEARCHES = 3
_SEARCH_SECONDS = 3.0
NamedSpecs = Iterator[tuple[str, CaseSpec]]


class AlternativeTester:
    """`diagnosis` is the best so far. A candidate is dropped only by a run that another candidate reproduces."""

    def __init__(self, runner: Runner, diagnosis: Diagnosis, should_fail: Callable[[CaseSpec], object]) -> None:
        self.diagnosis = diagnosis
        self._runner = replace(runner, experiment=later("alternatives"))
        self._builder = runner.builder
        self._should_fail = should_fail
        self._searches = 0
        self._runs: list[Case] = []

    @property
    def _candidates(self) -> list[Finding]:
        return [self.diagnosis.finding, *self.diagnosis.alternatives] if self.diagnosis.finding else []

    def run(self, examples: list[Case]) -> None:
        """If the dump has no finding, the failed runs in `examples` are diagnosed in its place."""
        if not self._candidates:
            for case in examples:
                self._search(case)
        if self._candidates and self._runner.log.matters("scalars"):
            for change, spec in self._extreme_scalars():
                self._test(change, spec)
        if len(self._candidates) < 2:
            return
        for change, spec in self._other_inputs():
            if self._builder.outline(spec) and self._disagree(self._builder.build(spec)) and self._should_fail(spec):
                self._test(change, spec)
            if len(self._candidates) < 2 or len(self._runs) >= _MOST_RUNS:
                return

    def _extreme_scalars(self) -> NamedSpecs:
        """The failing scalars furthest from the dump's. A finding that only fits the dump is likely to break there."""
        for name in list(scalars.scalar_groups(self._runner.case))[:2]:
            failed = [probe for probe in self._runner.log.changing("scalars") if probe.failed]
            swept = sorted((p for p in failed if p.seen.factor == name), key=lambda probe: probe.seen.setting or 0)
            for probe in swept[-1:] + swept[:1]:
                assert probe.spec
                yield probe.seen.change, self._builder.original.but(scalars=probe.spec.scalars)

    def _other_inputs(self) -> NamedSpecs:
        baseline = self._runner.baseline
        case = self._runner.case
        base = self._builder.original.but(switches=baseline.switches)
        yield tr("new inputs and new initial output values"), base.but(fills=baseline.fills, memory=baseline.memory)
        for name in scalars.numeric_scalars(case)[:4]:
            own = base.scalars[name]
            near = [own.value * factor for factor in (1.013, 0.771, -1.37, 1.5)]
            for value in near + sum(scalars.probe_values(own), []):
                if scalar := scalars.scalar_like(own, value):
                    yield f"{name} = {scalar.value}", base.but(scalars={name: scalar})
        for name, others in scalars.attribute_choices(case).items():
            yield from ((f"{name} = {other.value}", base.but(scalars={name: other})) for other in others)
        for name, plain in list(plain_fills(self._builder, baseline).items())[:3]:
            for fill in special_classes(self._builder, name, plain):
                yield f"{name}: {fill}", base.but(fills={name: fill})
        cases = self._runner.random_cases("alternatives")
        for _ in range(20):
            if spec := cases.neighbour(baseline, {"shape"}):
                yield spec.sizes_in_words(), spec

    def _disagree(self, case: Case) -> bool:
        try:
            first, *rest = (emulate(case, candidate.formula) for candidate in self._candidates)
        except InputError:
            return False
        pairs = ((values, other[name]) for other in rest for name, values in first.items())
        return any((~same_bits(a.data, b.data) & ~(a.mask | b.mask)).any() for a, b in pairs)

    def _test(self, change: str, spec: CaseSpec) -> None:
        probe = self._runner.probe(spec.but(switches=self._runner.baseline.switches), change)
        if not (probe and probe.failed):
            return  # a pass may only mean that the defect was not triggered
        case = self._runner.log.last_case
        before = self._candidates
        self._runs.append(case)
        kept = [each for each in before if _gives_bits(case, each)] or [each for each in before if _fits(case, each)]
        if kept:
            self._adopt(kept)
            probe.seen.note = tr("{count} of {total} candidates reproduce it", count=len(kept), total=len(before))
        elif spec.sizes == self._builder.original.sizes:
            self._search(case)
            same = self._candidates == before
            probe.seen.note = tr("no candidate reproduces it") if same else tr("it makes the formula more exact")

    def _search(self, case: Case) -> None:
        """Diagnose a probe. Its finding counts only if it reproduces the dump and every run so far."""
        if self._searches >= _MOST_SEARCHES:
            return
        self._searches += 1
        found = diagnose(case, budget=_SEARCH_SECONDS)
        if found.verdict != "defect" or found.finding is None:
            return
        dump = self.diagnosis.case
        kept = [
            _about(dump, finding)
            for finding in (found.finding, *found.alternatives)
            if finding.fit != "region" and all(_fits(each, finding) for each in (dump, *self._runs))
        ]
        if kept:
            self.diagnosis = replace(self.diagnosis, verdict="defect", partial=None, clues=[], ruled_out=[])
            self._adopt(kept)

    def _adopt(self, kept: list[Finding]) -> None:
        best, *others = kept
        self.diagnosis = replace(self.diagnosis, finding=best, alternatives=others, summary=best.summary, next_steps=[])


def _about(dump: Case, finding: Finding) -> Finding:
    """A probe's finding, restated for the dump."""
    total = sum(output.size for output in dump.outputs.values())
    causes = tuple(replace(cause, detail="") for cause in finding.causes)
    exact = _gives_bits(dump, finding)
    return replace(finding, fit="exact" if exact else "close", matched=total, total=total, causes=causes)


def _fits(case: Case, finding: Finding) -> bool:
    try:
        return reproduces(case, finding.formula)
    except InputError:
        return False


def _gives_bits(case: Case, finding: Finding) -> bool:
    try:
        return not any(differences(case, emulate(case, finding.formula)))
    except InputError:
        return False
