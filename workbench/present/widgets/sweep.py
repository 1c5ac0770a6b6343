"""The sweep slider: move one scalar, size or magnitude, and run the case on the backend."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from html import escape
from typing import Any, Self

import ipywidgets as ui

from workbench import backends
from workbench.case import Case
from workbench.case.dtypes import float_format, kind_of
from workbench.errors import InputError
from workbench.experiments.cases.factors import Factor, magnitude_factor, scalar_factor, size_factor
from workbench.experiments.cases.fills import Fill
from workbench.experiments.cases.scalars import attribute_choices, probe_values, scalar_groups
from workbench.experiments.judge import FAILS, PASSES
from workbench.experiments.probes import Observation
from workbench.experiments.runner import OutOfRuns, Runner
from workbench.messages import later, tr
from workbench.present.describe.provenance import title_of
from workbench.present.document import Document, Facts, Text
from workbench.present.phrases import (
    clauses,
    labelled,
    marked_if_emulated,
    part_of_elements,
    run_count,
    sentences,
    status_of,
    term,
)
from workbench.present.widgets.view import WIDE_LABEL, Markup, Piece, View, show_if
from workbench.rules.priors import LENGTH_LIMITS, MAGNITUDES
from workbench.rules.sweep import Boundary, between, first_failure

_QUICK = 1 << 16  # elements in a tensor that can be run and judged while the slider moves
_LENGTHS = (1, *(block + step for block in (8, 32, 64, 128) for step in (-1, 0, 1)), *LENGTH_LIMITS)
_PEAKS = (0.01, 1, 4, 10, 100, 1000, *MAGNITUDES)
_SIGNS = {"good": "✓", "bad": "✗"}


def _factors(runner: Runner) -> Iterator[tuple[Factor, Iterable[float]]]:
    """Each factor, with the slider's stops."""
    case = runner.case
    base = runner.baseline
    for name, members in scalar_groups(case).items():
        yield scalar_factor(base, name, members), sum(probe_values(case.scalars[members[0]]), [])
    for name, others in attribute_choices(case).items():
        if type(case.scalars[name].value) is int:
            yield scalar_factor(base, name, [name]), [other.value for other in others]
    for name, length in base.sizes.items():
        yield replace(size_factor(base, name), own=min(length, _QUICK)), _LENGTHS
    for name, tensor in case.tensors.items():
        if kind_of(tensor.dtype) == "float":
            form = float_format(tensor.dtype)
            peaks = [float(peak) for peak in _PEAKS if 2.0**form.min_exponent < peak < form.largest]
            yield magnitude_factor(base, name, Fill()), peaks


class SweepSlider(View):
    """Each setting is one run. A large case is cut down first, unless "at full size" is ticked."""

    title = later("Sweep slider")

    def __init__(
        self, case: Case, backend: Any, factor: str | None = None, *, switches: Mapping[str, Any] | None = None
    ) -> None:
        """`factor` is a scalar's name, a dimension such as "x.shape[1]", or a magnitude such as "max(abs(x))"."""
        super().__init__()
        self._runner = runner = Runner.start(case, backends.backend(backend), runs=sys.maxsize, switches=switches)
        factors = list(_factors(runner)) if runner.builder.has_reference else []
        self._factors = {each.name: each for each, _ in factors}
        self._stops = {each.name: list(filter(each.at, stops)) for each, stops in factors}
        if not self._factors:
            problem = later("{name}: has nothing to sweep; it needs a formula or a reference function")
            raise InputError(tr(problem, name=case.name))
        self.seen: dict[float, list[Observation]] = {}  # every run of each setting
        self._cut: dict[float, bool] = {}
        chosen = factor if factor in self._factors else next(iter(self._factors))
        self._unknown = "" if factor in (None, chosen) else tr("This case has no factor {name!r}.", name=factor)
        self.factor = ui.Dropdown(options=list(self._factors), value=chosen, description=tr("sweep"))
        self.slider = ui.SelectionSlider(options=[0], description=tr("setting"), layout={"width": "98%"})
        self.setting = self._watch(ui.Text(description=tr("or exactly"), continuous_update=False), self._typed)
        self.full_size = ui.Checkbox(description=tr("at full size"), indent=False, style=WIDE_LABEL)
        self._watch(self.factor, self._open)
        self._watch(self.slider, self._run)
        self._watch(self.full_size, self._open)
        self._open()
        large = runner.builder.elements(runner.baseline) > _QUICK
        buttons = [self._button(tr("Run again"), self._run), self._button(tr("Find the boundary"), self._search)]
        self._start(
            ui.HBox([self.factor, show_if(self.full_size, large)]), self.slider, ui.HBox([self.setting, *buttons])
        )

    def find_boundary(self) -> Self:
        """Run every stop, then bisect between the smallest positive setting that fails and the pass below it."""
        self._act(self._search)
        return self

    @property
    def boundary(self) -> Boundary | None:
        """The smallest positive setting seen to fail, after the nearest below it that passed."""
        answers = {FAILS: True, PASSES: False}
        return first_failure({value: answers.get(self._outcome(value)) for value in self.seen})

    def _outcome(self, value: float) -> str:
        """One failure outweighs any number of passes."""
        outcomes = [seen.outcome for seen in self.seen[value]]
        return FAILS if FAILS in outcomes else outcomes[-1]

    def _open(self) -> None:
        self.seen = {}
        self._cut = {}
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
        name = self.factor.value
        spec = wanted = self._factors[name].at(value)
        if wanted and not self.full_size.value:
            spec = self._runner.builder.reduced(wanted, keep=name, limit=_QUICK)
        self._cut[value] = bool(spec and wanted and spec.sizes != wanted.sizes)
        try:
            probe = self._runner.probe(spec, name)
        except OutOfRuns:
            raise InputError(tr("the backend has hung too often; run this cell again to go on")) from None
        why = tr("the type, the formula or the size limit does not allow it")
        unusable = Observation("", name, "not run", note=why)
        self.seen.setdefault(value, []).append(probe.seen if probe else unusable)

    def _search(self) -> None:
        self._say(tr("Sweeping `{name}`", name=self.factor.value))
        for _, stop in self.slider.options:
            self._probe(stop)
        while (ends := self.boundary) and (middle := between(*ends)) is not None and middle not in self.seen:
            self._probe(middle)
        self._move(ends[1] if ends else self.slider.value)

    def _draw(self) -> Iterator[Piece]:
        backend = self._runner.backend
        value = self.slider.value
        runs = self.seen[value]
        seen = runs[-1]
        headline = f"`{self.factor.value}` = {_as_text(value)}"
        if seen.outcome in (PASSES, FAILS):
            part = part_of_elements(seen.differing, seen.elements)
            headline = labelled(headline, tr("{elements} differ from the exact result", elements=part))
        facts = [(tr("note"), seen.note)]
        if len(runs) > 1:
            failures = sum(run.outcome == FAILS for run in runs)
            facts.append((tr("this setting"), tr("failed {count} of {total} runs", count=failures, total=len(runs))))
        if self._cut[value]:
            cut = tr("this run was on a cut-down case, which can hide a failure that needs the full size")
            facts.append((tr("size"), cut))
        if ends := self.boundary:
            good, bad = map(_as_text, ends)
            facts.append((tr("boundary so far"), tr("passes at {good}, fails at {bad}", good=good, bad=bad)))
        name = marked_if_emulated(backend.name, backend.emulated)
        facts.append((tr("backend"), clauses(name, run_count(self._runner.log.runs))))
        title = title_of(self._runner.case, backend.emulated)
        yield Document(title, term(seen.outcome), headline, status_of(seen.outcome), [Facts(facts)])
        yield Markup(f"<p>{''.join(self._chip(tried) for tried in sorted(self.seen))}</p>")
        key = tr("The settings tried: ✓ passes, ✗ fails, ? says nothing either way.")
        yield Text(sentences(key, self._unknown), quiet=True)

    def _chip(self, value: float) -> str:
        status = status_of(self._outcome(value))
        chosen = " wb-chosen" if value == self.slider.value else ""
        return f'<span class="wb-chip wb-{status}{chosen}">{_SIGNS.get(status, "?")} {escape(_as_text(value))}</span>'


def _as_text(value: float) -> str:
    return f"{value:,}" if isinstance(value, int) else f"{value:.9g}"
