"""Alternatives: build inputs on which the diagnosis's candidates disagree, and see which one the kernel follows."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np

from workbench.case import Case
from workbench.compare.distance import same_bits
from workbench.errors import InputError
from workbench.experiments.attributes import attribute_choices, numeric_scalars
from workbench.experiments.lab import Lab
from workbench.experiments.recipe import Recipe
from workbench.experiments.scalars import ladder, scalar_groups, scalar_like
from workbench.experiments.values import plain_fills, special_classes
from workbench.experiments.variation import Variation
from workbench.formula.emulate import emulate
from workbench.solve.diagnosis import Diagnosis, Finding
from workbench.solve.soundness import reproduces
from workbench.solve.verdict import diagnose

_MOST_RUNS, _MOST_SEARCHES, _SEARCH_SECONDS = 10, 3, 3.0


class Separation:
    """`diagnosis` is the best so far. A candidate is dropped only by a run that another candidate reproduces."""

    def __init__(self, lab: Lab, diagnosis: Diagnosis, fails: Callable[[Recipe], bool]) -> None:
        self.lab, self.diagnosis, self.fails, self.searches, self.runs = lab, diagnosis, fails, 0, list[Case]()

    @property
    def candidates(self) -> list[Finding]:
        return [self.diagnosis.finding, *self.diagnosis.alternatives] if self.diagnosis.finding else []

    def run(self, legible: list[Case]) -> None:
        lab = self.lab
        lab.experiment = "alternatives"
        for case in legible if not self.candidates else ():
            self._search(case)
        for change, recipe in self._extremes() if self.candidates else ():
            self._test(change, recipe)
        for change, recipe in self._inputs():
            if len(self.candidates) < 2 or len(self.runs) >= _MOST_RUNS:
                break
            if lab.space.outline(recipe) and self._disagree(lab.space.build(recipe)) and self.fails(recipe):
                self._test(change, recipe)

    def _extremes(self) -> Iterator[tuple[str, Recipe]]:
        """The failing scalars farthest from the dump's, where a finding that only fits the dump is apt to break."""
        for name in list(scalar_groups(self.lab.case))[:2] if self.lab.matters("scalars") else ():
            swept = [p for p in self.lab.probes if p.failed and p.recipe and p.seen.factor == name]
            for pick in (max, min) if swept else ():
                probe = pick(swept, key=lambda probe: probe.seen.setting or 0)
                assert probe.recipe
                yield probe.seen.change, self.lab.space.original.but(scalars=probe.recipe.scalars)

    def _inputs(self) -> Iterator[tuple[str, Recipe]]:
        lab = self.lab
        if len(self.candidates) < 2 or not lab.space.has_reference:
            return
        base, plain = lab.space.original.but(switches=lab.anchor.switches), plain_fills(lab)
        yield "fresh values and prefill", base.but(fills=lab.anchor.fills, memory=lab.anchor.memory)
        for name in numeric_scalars(lab.case)[:4]:
            own = base.scalars[name]
            near = [own.value * factor for factor in (1.013, 0.771, -1.37, 1.5)]
            for scalar in filter(None, (scalar_like(own, value) for value in near + sum(ladder(own), []))):
                yield f"{name} = {scalar.value}", base.but(scalars={name: scalar})
        for name, others in attribute_choices(lab.case).items():
            yield from ((f"{name} = {other.value}", base.but(scalars={name: other})) for other in others)
        for name in list(plain)[:3]:
            yield from (
                (f"{name}: {fill}", base.but(fills={name: fill})) for fill in special_classes(lab, name, plain[name])
            )
        variation = Variation(lab, "alternatives")
        for _ in range(20):
            if recipe := variation.neighbour(lab.anchor, {"shape"}):
                yield ", ".join(f"{name} = {n}" for name, n in recipe.sizes.items()), recipe

    def _disagree(self, case: Case) -> bool:
        try:
            first, *rest = (emulate(case, candidate.formula) for candidate in self.candidates)
        except InputError:
            return False
        return any(
            not (
                same_bits(values.data, other[name].data) | np.ma.getmaskarray(values) | np.ma.getmaskarray(other[name])
            ).all()
            for other in rest
            for name, values in first.items()
        )

    def _test(self, change: str, recipe: Recipe) -> None:
        lab = self.lab
        probe = lab.probe(recipe.but(switches=lab.anchor.switches), change)
        # A pass may only mean that the defect was not triggered.
        if not (probe and probe.failed and lab.last):
            return
        case, before = lab.last.case, self.candidates
        self.runs.append(case)
        kept = [finding for finding in before if _gives_bits(case, finding)] or [f for f in before if _fits(case, f)]
        if kept:
            self._adopt(kept)
            probe.seen.note = f"{len(kept)} of {len(before)} candidates reproduce it"
        elif recipe.sizes == lab.space.original.sizes:
            self._search(case)
            probe.seen.note = "no candidate reproduces it" if self.candidates == before else "it refines the finding"

    def _search(self, case: Case) -> None:
        """Diagnose a probe. Its finding counts only if it reproduces the dump and every run so far."""
        if self.searches >= _MOST_SEARCHES:
            return
        self.searches += 1
        found, dump = diagnose(case, budget=_SEARCH_SECONDS), self.diagnosis.case
        offered = [found.finding, *found.alternatives] if found.finding and found.verdict == "defect" else []
        total = sum(output.size for output in dump.outputs.values())
        kept = [
            dataclasses.replace(
                finding,
                fit="exact" if _gives_bits(dump, finding) else "close",
                matched=total,
                total=total,
                causes=tuple(dataclasses.replace(cause, detail="") for cause in finding.causes),
            )
            for finding in offered
            if finding.fit != "region" and all(_fits(other, finding) for other in (dump, *self.runs))
        ]
        if kept:
            self.diagnosis = dataclasses.replace(self.diagnosis, verdict="defect", partial=None, clues=[], ruled_out=[])
            self._adopt(kept)

    def _adopt(self, kept: list[Finding]) -> None:
        changes = {"finding": kept[0], "alternatives": kept[1:], "summary": kept[0].summary, "next_steps": []}
        self.diagnosis = dataclasses.replace(self.diagnosis, **changes)  # type: ignore[arg-type]


def _fits(case: Case, finding: Finding) -> bool:
    try:
        return reproduces(case, finding.formula)
    except InputError:
        return False


def _gives_bits(case: Case, finding: Finding) -> bool:
    try:
        results = emulate(case, finding.formula)
    except InputError:
        return False
    return all(
        (same_bits(np.asarray(case.outputs[name].storage), values.data) | np.ma.getmaskarray(values)).all()
        for name, values in results.items()
    )
