"""The sweep slider: move one scalar, size or magnitude, and run the case on the backend."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from html import escape
from itertools import pairwise
from typing import Any, Self

import ipywidgets as ui

from workbench import backends
from workbench.case import Case
from workbench.case.dtypes import float_format, kind_of
from workbench.errors import InputError
from workbench.experiments import sweep_scalars, sweep_sizes
from workbench.experiments.cases.factors import Factor, magnitude_factor, scalar_factor, size_factor
from workbench.experiments.cases.fills import Fill
from workbench.experiments.cases.scalars import attribute_choices, probe_values, scalar_groups
from workbench.experiments.judge import FAILS, PASSES, KnownDefect
from workbench.experiments.probes import CRASHED, REFUSED, TIMED_OUT, Observation
from workbench.experiments.runner import OutOfRuns, Runner
from workbench.experiments.suspects.experiment import Experiment
from workbench.messages import clauses, labelled, later, sentences, tr
from workbench.present.describe.provenance import title_of
from workbench.present.document import Document, Facts, Text
from workbench.present.phrases import marked_if_emulated, part_of_elements, run_count, status_of, term
from workbench.present.widgets.view import Markup, Piece, View, case_of
from workbench.rules.priors import LENGTH_LIMITS, MAGNITUDES
from workbench.rules.sweep import Boundary, between
from workbench.solve.diagnose import diagnose
from workbench.solve.diagnosis import Diagnosis

_LENGTHS = (1, *(block + step for block in (8, 32, 64, 128) for step in (-1, 0, 1)), *LENGTH_LIMITS)
_PEAKS = (0.01, 1, 4, 10, 100, 1000, *MAGNITUDES)
_SIGNS = {"good": "✓", "bad": "✗"}
_FAULTS = (FAILS, CRASHED, TIMED_OUT, REFUSED)  # the gravest first
_MOST_BOUNDARIES = 3


def _factors(runner: Runner) -> Iterator[tuple[Factor, Iterable[float], Experiment | None]]:
    """Each factor, with the slider's stops and the experiment by which an investigation sweeps it."""
    case = runner.case
    base = runner.baseline
    for name, members in scalar_groups(case).items():
        yield scalar_factor(base, name, members), sum(probe_values(case.scalars[members[0]]), []), sweep_scalars
    for name, others in attribute_choices(case).items():
        if type(case.scalars[name].value) is int:
            yield scalar_factor(base, name, [name]), [other.value for other in others], None
    for name in base.sizes:
        yield size_factor(base, name), _LENGTHS, sweep_sizes
    for name, tensor in case.tensors.items():
        if kind_of(tensor.dtype) == "float":
            form = float_format(tensor.dtype)
            peaks = [peak for peak in _PEAKS if 2.0**form.min_exponent < peak < form.largest]
            yield magnitude_factor(base, name, Fill()), peaks, None


class SweepSlider(View):
    """Each setting is one run, with everything else as it is in the case."""

    title = later("Sweep slider")

    def __init__(
        self,
        case: Case | Diagnosis,
        backend: Any,
        factor: str | None = None,
        *,
        switches: Mapping[str, Any] | None = None,
    ) -> None:
        """`factor` is a scalar's name, a dimension such as "x.shape[1]", or a magnitude such as "max(abs(x))"."""
        super().__init__()
        diagnosis = case if isinstance(case, Diagnosis) else None
        case = case_of(case, tr("the slider"))
        runner = Runner.start(case, backends.backend(backend), runs=sys.maxsize, switches=switches)
        factors = list(_factors(runner)) if runner.builder.has_reference else []
        if not factors:
            problem = later("{name}: has nothing to sweep; it needs a formula or a reference function")
            raise InputError(tr(problem, name=case.name))
        # A defect as small as rounding error shows in a run only if it is known.
        self._runner = replace(runner, known_defect=KnownDefect.of(diagnosis or diagnose(case)))
        self._factors = {each.name: each for each, _, _ in factors}
        self._stops = {each.name: list(filter(each.at, map(type(each.own), stops))) for each, stops, _ in factors}
        self._experiments = {each.name: experiment for each, _, experiment in factors}
        chosen = factor if factor in self._factors else next(iter(self._factors))
        self._unknown = "" if factor in (None, chosen) else tr("This case has no {name!r} to sweep.", name=factor)
        self.factor = ui.Dropdown(options=list(self._factors), value=chosen, description=tr("sweep"))
        self.slider = ui.SelectionSlider(
            options=[0], description=tr("setting"), continuous_update=False, layout={"width": "98%"}
        )
        self.setting = self._watch(ui.Text(description=tr("or exactly"), continuous_update=False), self._typed)
        self._watch(self.factor, self._open)
        self._watch(self.slider, self._run)
        self._open()
        buttons = [self._button(tr("Run again"), self._run), self._button(tr("Find the boundary"), self._search)]
        self._start(self.factor, self.slider, ui.HBox([self.setting, *buttons]))

    def find_boundary(self) -> Self:
        """Run the investigation's own sweep and every stop, then bisect where the outcome changes."""
        self._act(self._search)
        return self

    @property
    def seen(self) -> dict[float, list[Observation]]:
        """Every run of each setting."""
        found: dict[float, list[Observation]] = {}
        for probe in self._runner.log.probes:
            if probe.seen.factor == self.factor.value and probe.seen.setting is not None:
                found.setdefault(probe.seen.setting, []).append(probe.seen)
        return found

    @property
    def boundaries(self) -> list[Boundary]:
        """Each setting that passes, with a neighbour that does not. First the gravest, of the case's own sign."""
        outcomes = {value: _outcome(runs) for value, runs in self.seen.items()}
        answered = sorted(value for value, outcome in outcomes.items() if outcome in (PASSES, *_FAULTS))
        pairs = [*pairwise(answered), *pairwise(reversed(answered))]
        found = [(good, bad) for good, bad in pairs if outcomes[good] == PASSES != outcomes[bad]]
        sign = math.copysign(1, self._factors[self.factor.value].own)
        return sorted(found, key=lambda ends: (_FAULTS.index(outcomes[ends[1]]), sign * ends[1] < 0, abs(sum(ends))))

    @property
    def boundary(self) -> Boundary | None:
        return next(iter(self.boundaries), None)

    def _open(self) -> None:
        own = self._factors[self.factor.value].own
        self._move(1.0 if math.isnan(own) else own)

    def _move(self, value: float) -> None:
        stops = sorted({*self._stops[self.factor.value], *self.seen, value})
        self.slider.options = [(_as_text(stop), stop) for stop in stops]
        self.slider.index = stops.index(value)
        self._run()

    def _typed(self) -> None:
        whole = isinstance(self._factors[self.factor.value].own, int)
        try:
            value = (int if whole else float)(self.setting.value.replace(",", "") if whole else self.setting.value)
        except ValueError:
            value = math.nan
        if value != value:
            if whole:
                raise InputError(tr("{text!r} is not a whole number; type one", text=self.setting.value))
            raise InputError(tr("{text!r} is not a number; type one", text=self.setting.value))
        self._move(value)

    def _run(self) -> None:
        self.setting.value = str(self.slider.value)
        self._probe(self.slider.value)

    def _probe(self, value: float) -> None:
        factor = self._factors[self.factor.value]
        labels = {"factor": factor.name, "setting": value}
        with _unless_hung():
            if not self._runner.probe(factor.at(value), factor.name, **labels):
                why = tr("the type, the formula or the size limit does not allow it")
                self._runner.skip(factor.name, why, "not run", **labels)

    def _search(self) -> None:
        name = self.factor.value
        self._say(tr("Sweeping `{name}`", name=name))
        if experiment := self._experiments[name]:
            with _unless_hung():
                list(experiment.results(self._runner, [name]))
        untried = set(self._stops[name])
        while True:
            for value in sorted(untried - self.seen.keys()):
                self._probe(value)
            middles = {between(*ends) for ends in self.boundaries[:_MOST_BOUNDARIES]}
            if not (untried := {middle for middle in middles if middle is not None} - self.seen.keys()):
                break
        self._move(self.boundary[1] if self.boundary else self.slider.value)

    def _draw(self) -> Iterator[Piece]:
        backend = self._runner.backend
        value = self.slider.value
        if not (runs := self.seen.get(value)):
            return
        seen = runs[-1]
        headline = f"`{self.factor.value}` = {_as_text(value)}"
        if seen.outcome in (PASSES, FAILS):
            part = part_of_elements(seen.differing, seen.elements)
            headline = labelled(headline, tr("{elements} differ from the exact result", elements=part))
        facts: list[tuple[str, str]] = [(tr("note"), seen.note)]
        if len(runs) > 1:
            failures = sum(run.outcome == FAILS for run in runs)
            facts.append((tr("this setting"), tr("failed {count} of {total} runs", count=failures, total=len(runs))))
        facts += self._boundary_facts()
        name = marked_if_emulated(backend.name, backend.emulated)
        facts.append((tr("backend"), clauses(name, run_count(self._runner.log.runs))))
        title = title_of(self._runner.case, backend.emulated)
        yield Document(title, term(seen.outcome), headline, status_of(seen.outcome), [Facts(facts)])
        yield Markup(f"<p>{''.join(self._chip(tried) for tried in sorted(self.seen))}</p>")
        key = tr("The settings tried: ✓ passes, ✗ fails, ? was refused or gave no answer.")
        yield Text(sentences(key, self._unknown), quiet=True)

    def _boundary_facts(self) -> Iterator[tuple[str, str]]:
        for good, bad in self.boundaries[:_MOST_BOUNDARIES]:
            outcome = term(_outcome(self.seen[bad]))
            text = tr("passes at {good}, {outcome} at {bad}", good=_as_text(good), bad=_as_text(bad), outcome=outcome)
            yield tr("boundary") if between(good, bad) is None else tr("boundary so far"), text
        if len(self.boundaries) > _MOST_BOUNDARIES:
            yield "", tr("and more: passes and failures alternate")

    def _chip(self, value: float) -> str:
        status = status_of(_outcome(self.seen[value]))
        chosen = " wb-chosen" if value == self.slider.value else ""
        return f'<span class="wb-chip wb-{status}{chosen}">{_SIGNS.get(status, "?")} {escape(_as_text(value))}</span>'


def _outcome(runs: list[Observation]) -> str:
    """One failure outweighs any number of passes."""
    outcomes = [seen.outcome for seen in runs]
    return next((fault for fault in _FAULTS if fault in outcomes), outcomes[-1])


@contextmanager
def _unless_hung() -> Iterator[None]:
    try:
        yield
    except OutOfRuns:
        raise InputError(tr("the backend has hung too often; run this cell again to go on")) from None


def _as_text(value: float) -> str:
    return f"{value:,}" if isinstance(value, int) else f"{value:.9g}"
