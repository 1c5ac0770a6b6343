"""The sweep slider: move one scalar, size or magnitude, and run the case on the backend."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from html import escape
from typing import Any, Self

import ipywidgets as ui

from workbench import backends
from workbench.case import Case
from workbench.case.dtypes import float_format, kind_of
from workbench.errors import InputError
from workbench.experiments.attributes import attribute_choices
from workbench.experiments.fills import Fill
from workbench.experiments.judge import FAILS, PASSES
from workbench.experiments.lab import Lab, Observation, OutOfRuns
from workbench.experiments.recipe import Recipe
from workbench.experiments.scalars import ladder, scalar_groups, scalar_like
from workbench.present.document import Document, Facts, Status, Text, counted
from workbench.present.provenance import title_of
from workbench.present.widgets.view import WIDE_LABEL, Markup, Piece, View, show_if

_QUICK = 1 << 16  # elements in a tensor that can be run and judged while the slider moves
_LENGTHS = (1, 7, 8, 9, 31, 32, 33, 63, 64, 65, 127, 128, 129, 255, 256, 257, 1024, 1025, 65535, 65536, 65537)
_PEAKS = (1e-20, 1e-4, 0.01, 1, 4, 10, 30, 100, 300, 1e3, 1e5, 1e20)
_STATUS: dict[str, Status] = {PASSES: "good", FAILS: "bad", "crashed": "bad", "timed out": "bad"}
_SIGNS = {"good": "✓", "bad": "✗", "undecided": "?"}


@dataclass(frozen=True)
class Factor:
    own: float  # where the slider starts
    stops: list[float]
    set: Callable[[Recipe, Any], Recipe | None]  # None for a value that cannot be set


def _factors(lab: Lab) -> Iterator[tuple[str, Factor]]:
    case, choices = lab.case, attribute_choices(lab.case)
    attributes = {name: [name] for name in choices if type(case.scalars[name].value) is int}
    for name, members in (scalar_groups(case) | attributes).items():

        def with_scalar(recipe: Recipe, value: float, members: list[str] = members) -> Recipe | None:
            scalar = scalar_like(case.scalars[members[0]], value)
            return recipe.but(scalars=dict.fromkeys(members, scalar)) if scalar else None

        own = case.scalars[members[0]]
        stops = [other.value for other in choices[name]] if name in choices else sum(ladder(own), [])
        yield (
            name,
            Factor(
                1.0 if math.isnan(own.value) else own.value,
                [stop for stop in stops if scalar_like(own, stop)],
                with_scalar,
            ),
        )
    for name, length in lab.anchor.sizes.items():

        def with_size(recipe: Recipe, value: int, name: str = name) -> Recipe | None:
            return recipe.but(sizes={name: value}) if value > 0 else None

        yield name, Factor(length if length <= _QUICK else _QUICK, list(_LENGTHS), with_size)
    for name, tensor in case.tensors.items():

        def with_peak(recipe: Recipe, value: float, name: str = name) -> Recipe | None:
            return recipe.but(fills={name: Fill(peak=value)}) if value > 0 else None

        if kind_of(tensor.dtype) == "float":
            form = float_format(tensor.dtype)
            peaks = [float(peak) for peak in _PEAKS if 2.0**form.min_exponent < peak < form.largest]
            yield f"max(abs({name}))", Factor(1.0, peaks, with_peak)


class SweepSlider(View):
    """Each setting is one run. A large case is cut down first, unless "at full size" is ticked."""

    title = "Sweep slider"

    def __init__(
        self, case: Case, backend: Any, factor: str | None = None, *, switches: Mapping[str, Any] | None = None
    ) -> None:
        """`factor` is a scalar's name, a dimension such as "x.shape[1]", or a magnitude such as "max(abs(x))"."""
        super().__init__()
        self._lab = lab = Lab(case, backends.backend(backend), runs=sys.maxsize, switches=switches)
        self._factors = dict(_factors(lab)) if lab.space.has_reference else {}
        if not self._factors:
            raise InputError(f"{case.name}: has nothing to sweep; it needs a formula or a reference function")
        self.seen: dict[float, list[Observation]] = {}  # every run of each setting
        self._cut: dict[float, bool] = {}
        chosen = factor if factor in self._factors else next(iter(self._factors))
        self._unknown = f"This case has no factor {factor!r}." * (factor not in (None, chosen))
        self.factor = self._watch(
            ui.Dropdown(options=list(self._factors), value=chosen, description="sweep"), self._open
        )
        self.slider = ui.SelectionSlider(options=[0], description="setting", layout={"width": "98%"})
        self.setting = self._watch(ui.Text(description="or exactly", continuous_update=False), self._typed)
        self.full_size = ui.Checkbox(description="at full size", indent=False, style=WIDE_LABEL)
        self._watch(self.slider, self._run)
        self._watch(self.full_size, self._open)
        self._open()
        large = lab.space.elements(lab.anchor) > _QUICK
        buttons = [self._button("Run again", self._run), self._button("Find the boundary", self._search)]
        self._start(
            ui.HBox([self.factor, show_if(self.full_size, large)]), self.slider, ui.HBox([self.setting, *buttons])
        )

    def find_boundary(self) -> Self:
        """Run every stop, then bisect between the smallest positive setting that fails and the pass below it."""
        self._act(self._search)
        return self

    @property
    def boundary(self) -> tuple[float, float] | None:
        """The smallest positive setting seen to fail, after the nearest below it that passed."""
        failing = min((value for value in self.seen if value > 0 and self._outcome(value) == FAILS), default=None)
        below = [value for value in self.seen if failing and 0 <= value < failing and self._outcome(value) == PASSES]
        return (max(below), failing) if failing and below else None

    def _outcome(self, value: float) -> str:
        """One failure outweighs any number of passes."""
        outcomes = [seen.outcome for seen in self.seen[value]]
        return FAILS if FAILS in outcomes else outcomes[-1]

    def _open(self) -> None:
        self.seen, self._cut = {}, {}
        self._move(self._factors[self.factor.value].own)

    def _move(self, value: float) -> None:
        stops = sorted({*self._factors[self.factor.value].stops, *self.seen, value})
        self.slider.options = [(_spelled(stop), stop) for stop in stops]
        self.slider.index = stops.index(value)
        self._run()

    def _typed(self) -> None:
        whole = isinstance(self._factors[self.factor.value].own, int)
        try:
            value = (int if whole else float)(self.setting.value.replace(",", "") if whole else self.setting.value)
        except ValueError:
            value = math.nan
        if value != value:
            raise InputError(f"{self.setting.value!r} is not a {'whole ' * whole}number; type one")
        self._move(value)

    def _run(self) -> None:
        self.setting.value = str(self.slider.value)
        self._probe(self.slider.value)

    def _probe(self, value: float) -> None:
        lab, name = self._lab, self.factor.value
        recipe = wanted = self._factors[name].set(lab.anchor, value)
        if wanted and not self.full_size.value:
            recipe = lab.space.fitted(wanted, keep=name, limit=_QUICK)
        self._cut[value] = bool(recipe and wanted and recipe.sizes != wanted.sizes)
        try:
            probe = lab.probe(recipe, name)
        except OutOfRuns:
            raise InputError("the backend has hung too often; run this cell again to go on") from None
        unusable = Observation("", name, "not run", note="the type, the formula or the size limit does not allow it")
        self.seen.setdefault(value, []).append(probe.seen if probe else unusable)

    def _search(self) -> None:
        self._say(f"Sweeping `{self.factor.value}`")
        for _, stop in self.slider.options:
            self._probe(stop)
        while (ends := self.boundary) and (middle := _between(*ends)) not in self.seen:
            self._probe(middle)
        self._move(ends[1] if ends else self.slider.value)

    def _draw(self) -> Iterator[Piece]:
        lab, name, value = self._lab, self.factor.value, self.slider.value
        runs, seen, ends = self.seen[value], self.seen[value][-1], self.boundary
        failures = sum(run.outcome == FAILS for run in runs)
        headline = f"`{name}` = {_spelled(value)}"
        if seen.outcome in (PASSES, FAILS):
            headline += f": {seen.differing:,} of {counted(seen.elements, 'element')} differ from the exact result"
        cut = "this run was on a cut-down case, which can hide a failure that needs the full size"
        facts = [
            ("note", seen.note),
            ("this setting", f"failed {failures} of {len(runs)} runs" * (len(runs) > 1)),
            ("size", cut * self._cut[value]),
            ("boundary so far", f"passes at {_spelled(ends[0])}, fails at {_spelled(ends[1])}" if ends else ""),
            ("backend", lab.backend.name + " (emulated)" * lab.backend.emulated + f"; {counted(lab.runs, 'run')}"),
        ]
        title = title_of(lab.case.replace(emulated=lab.case.emulated or lab.backend.emulated))
        yield Document(title, seen.outcome, headline, _STATUS.get(seen.outcome, "undecided"), [Facts(facts)])
        yield Markup(f"<p>{''.join(self._chip(tried) for tried in sorted(self.seen))}</p>")
        yield Text(f"The settings tried: ✓ passes, ✗ fails, ? says nothing either way. {self._unknown}", quiet=True)

    def _chip(self, value: float) -> str:
        status = _STATUS.get(self._outcome(value), "undecided")
        classes = f"wb-chip wb-{status}" + " wb-chosen" * (value == self.slider.value)
        return f'<span class="{classes}">{_SIGNS[status]} {escape(_spelled(value))}</span>'


def _spelled(value: float) -> str:
    return f"{value:,}" if isinstance(value, int) else f"{value:.9g}"


def _between(passing: float, failing: float) -> float:
    """One of the ends, once they are neighbours. A limit is far likelier to be a power of two than anything else."""
    if isinstance(failing, int) and isinstance(passing, int):
        at_a_limit = 1 in (failing.bit_count(), (failing - 1).bit_count())
        return failing - 1 if at_a_limit else (passing + failing) // 2
    return float(f"{(passing + failing) / 2:.3g}") if passing and failing > 1.005 * passing else failing
