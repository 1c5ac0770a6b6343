"""The campaign table: filter a triage's cases, and open one."""

from __future__ import annotations

from collections.abc import Iterator
from html import escape

import ipywidgets as ui

from workbench.campaign import Outcome, Triage
from workbench.case import Case
from workbench.errors import InputError
from workbench.messages import later, tr
from workbench.present.describe.diagnosis import claim
from workbench.present.document import Cell, Code, Document, Facts, Status, Text
from workbench.present.phrases import case_count, marked_if_emulated, status_of, term
from workbench.present.report import describe
from workbench.present.widgets.view import Markup, Piece, View, html_of, show_if

_PAGE = 8


class CampaignTable(View):
    """Opening a case shows what the triage recorded. "Diagnose in full" adds the evidence; `case` is the open case."""

    title = later("Campaign table")

    def __init__(self, triage: Triage) -> None:
        super().__init__()
        if not isinstance(triage, Triage):
            raise InputError(tr("the table needs the result of `triage`, not {type}", type=type(triage).__name__))
        self.triage = triage
        outcomes = triage.outcomes
        failing = {name for group in triage.groups for name in group.names}
        ranks = [(o.name not in failing, o.verdict != "error", o.verdict == "correct") for o in outcomes]
        everything = sorted(range(len(outcomes)), key=ranks.__getitem__)
        self._sets: dict[str, list[int]] = {tr("all cases, failures first"): everything}
        for number, group in enumerate(triage.groups, 1):
            names = set(group.names)
            label = tr("cause {number}: {summary}", number=number, summary=group.summary)
            self._sets[label] = [n for n in everything if outcomes[n].name in names]
        for verdict in triage.counts:
            self._sets[term(verdict)] = [n for n in everything if outcomes[n].verdict == verdict]
        self._words = [
            f"{o.name} {o.op} {entry.inputs} {o.verdict} {' '.join(_verdict(o)[:2])}".lower()
            for o, entry in zip(outcomes, triage.entries)
        ]
        self._listed = everything
        self._first = 0
        self._opened = everything[0]
        self._full: Document | None = None
        self.show = ui.Dropdown(options=list(self._sets), description=tr("show"), layout={"flex": "1"})
        self.search = ui.Text(description=tr("search"), placeholder=tr("name, operator, dtype or verdict"))
        for control in (self.show, self.search):
            self._watch(control, self._filter)
        self.rows = [self._row(place) for place in range(_PAGE)]
        self._count = ui.HTML()
        buttons = [
            self._button(tr("Previous"), lambda: self._turn(-_PAGE)),
            self._button(tr("Next"), lambda: self._turn(_PAGE)),
            self._button(tr("Diagnose in full"), self._diagnose),
        ]
        self._start(ui.HBox([self.show, self.search]), *self.rows, ui.HBox([*buttons, self._count]))

    @property
    def case(self) -> Case:
        if not self._listed:
            raise InputError(tr("no case is open; change the table's filter"))
        return self.triage.entries[self._opened].load()

    def _row(self, place: int) -> ui.HBox:
        def open_case() -> None:
            self._opened = self._listed[self._first + place]
            self._full = None

        return ui.HBox([self._button(tr("Open"), open_case), ui.HTML()]).add_class("wb-row")

    def _filter(self) -> None:
        wanted = self.search.value.lower().split()
        self._listed = [n for n in self._sets[self.show.value] if all(word in self._words[n] for word in wanted)]
        self._first = 0
        if self._listed and self._opened not in self._listed:
            self._opened = self._listed[0]
            self._full = None

    def _turn(self, rows: int) -> None:
        if 0 <= self._first + rows < len(self._listed):
            self._first += rows

    def _diagnose(self) -> None:
        self._say(tr("Diagnosing {name}", name=self.case.name))
        self._full = describe(self.triage.diagnose(self.triage.entries[self._opened].name))

    def _line(self, number: int) -> str:
        outcome = self.triage.outcomes[number]
        inputs = self.triage.entries[number].inputs
        name = f"<b>{escape(outcome.name)}</b>" if number == self._opened else f"<span>{escape(outcome.name)}</span>"
        word, summary, status = _verdict(outcome)
        verdict = f'<span class="wb-marked wb-{status}">{escape(word)}</span>'
        cells = f"{verdict}{name}<span>{escape(inputs)}</span><span>{escape(summary)}</span>"
        whole = escape(f"{outcome.name}\n{inputs}\n{summary}")
        return html_of([Markup(f'<div class="wb-line" title="{whole}">{cells}</div>')])

    def _draw(self) -> Iterator[Piece]:
        page = self._listed[self._first : self._first + _PAGE]
        for place, row in enumerate(self.rows):
            show_if(row, place < len(page))
            row.children[1].value = self._line(page[place]) if place < len(page) else ""
        span = {"first": self._first + 1, "last": self._first + len(page), "cases": case_count(len(self._listed))}
        where = tr("{first:,} to {last:,} of {cases}", **span) if page else tr("No case matches.")
        self._count.value = html_of([Text(where, quiet=True)])
        if page:
            yield self._full or _recorded(self.triage.outcomes[self._opened], self.triage.entries[self._opened].inputs)


def _verdict(outcome: Outcome) -> tuple[str, str, Status]:
    """A case with a correct output is still among the failures if its test is at fault."""
    if outcome.verdict == "correct" and outcome.golden:
        summary = tr("the kernel is correct, but the golden is wrong: {summary}", summary=outcome.golden.summary)
        return tr("wrong golden"), summary, "bad"
    if outcome.verdict == "correct" and outcome.passed is False:
        return term(outcome.verdict), tr("but the test failed it: {standard}", standard=outcome.standard), "undecided"
    return term(outcome.verdict), outcome.summary, status_of(outcome.verdict)


def _recorded(outcome: Outcome, inputs: str) -> Document:
    found = outcome.kernel
    facts: list[tuple[str, Cell]] = [
        (tr("operator"), outcome.op),
        (tr("inputs"), inputs),
        (tr("expected"), Code(found.expected) if found and found.expected else None),
        (tr("computed"), Code(found.computed, found.detail) if found and found.computed else None),
        (tr("proof"), claim(found.fit, found.matched, found.total) if found and found.fit else None),
        (tr("golden"), outcome.golden.summary if outcome.golden else None),
        (tr("standard"), outcome.standard),
    ]
    title = marked_if_emulated(outcome.name, outcome.emulated)
    return Document(title, *_verdict(outcome), [Facts(facts)])
