"""The campaign table: filter a triage's cases, and open one."""

from __future__ import annotations

from collections.abc import Iterator
from html import escape

import ipywidgets as ui

from workbench.campaign import Outcome, Triage
from workbench.case import Case
from workbench.errors import InputError
from workbench.present.describe.diagnosis import STATUS
from workbench.present.document import Cell, Code, Document, Facts, Text, counted
from workbench.present.report import describe
from workbench.present.widgets.view import Markup, Piece, View, html_of, show_if

_PAGE = 8


class CampaignTable(View):
    """Opening a case shows what the triage recorded. "Diagnose in full" adds the evidence; `case` is the open case."""

    title = "Campaign table"

    def __init__(self, triage: Triage) -> None:
        super().__init__()
        if not isinstance(triage, Triage):
            raise InputError(f"the table needs the result of `triage`, not {type(triage).__name__}")
        self.triage, outcomes = triage, triage.outcomes
        failing = {name for group in triage.groups for name in group.names}
        everything = sorted(range(len(outcomes)), key=lambda number: outcomes[number].name not in failing)
        self._sets = {"all cases, failures first": everything}
        for number, group in enumerate(triage.groups, 1):
            names = set(group.names)
            self._sets[f"cause {number}: {group.summary}"] = [n for n in everything if outcomes[n].name in names]
        self._sets |= {verdict: [n for n in everything if outcomes[n].verdict == verdict] for verdict in triage.counts}
        self._words = [f"{o.name} {o.op} {e.inputs} {o.summary}".lower() for o, e in zip(outcomes, triage.entries)]
        self._listed, self._first, self._opened = everything, 0, everything[0]
        self._full: Document | None = None
        self.show = self._watch(
            ui.Dropdown(options=list(self._sets), description="show", layout={"flex": "1"}), self._filter
        )
        self.search = self._watch(ui.Text(description="search", placeholder="name, operator or dtype"), self._filter)
        self.rows = [self._row(place) for place in range(_PAGE)]
        self._count = ui.HTML()
        turning = [
            self._button("Previous", lambda: self._turn(-_PAGE)),
            self._button("Next", lambda: self._turn(_PAGE)),
        ]
        footer = ui.HBox([*turning, self._button("Diagnose in full", self._diagnose), self._count])
        self._start(ui.HBox([self.show, self.search]), *self.rows, footer)

    @property
    def case(self) -> Case:
        return self.triage.entries[self._opened].load()

    def _row(self, place: int) -> ui.HBox:
        def open_case() -> None:
            self._opened, self._full = self._listed[self._first + place], None

        return ui.HBox([self._button("Open", open_case), ui.HTML()]).add_class("wb-row")

    def _filter(self) -> None:
        wanted = self.search.value.lower().split()
        self._listed = [n for n in self._sets[self.show.value] if all(word in self._words[n] for word in wanted)]
        self._first = 0

    def _turn(self, rows: int) -> None:
        if 0 <= self._first + rows < len(self._listed):
            self._first += rows

    def _diagnose(self) -> None:
        self._say(f"Diagnosing {self.triage.outcomes[self._opened].name}")
        self._full = describe(self.triage.diagnose(self.triage.entries[self._opened].name))

    def _line(self, number: int) -> str:
        outcome, inputs = self.triage.outcomes[number], self.triage.entries[number].inputs
        name = f"<b>{escape(outcome.name)}</b>" if number == self._opened else f"<span>{escape(outcome.name)}</span>"
        verdict = f'<span class="wb-marked wb-{STATUS.get(outcome.verdict, "undecided")}">{outcome.verdict}</span>'
        cells = f"{name}<span>{escape(inputs)}</span>{verdict}<span>{escape(outcome.summary)}</span>"
        whole = escape(f"{outcome.name}\n{inputs}\n{outcome.summary}")
        return html_of([Markup(f'<div class="wb-line" title="{whole}">{cells}</div>')])

    def _draw(self) -> Iterator[Piece]:
        page = self._listed[self._first : self._first + _PAGE]
        for place, row in enumerate(self.rows):
            show_if(row, place < len(page))
            row.children[1].value = self._line(page[place]) if place < len(page) else ""
        where = f"{self._first + 1:,} to {self._first + len(page):,} of {counted(len(self._listed), 'case')}"
        self._count.value = html_of([Text(where if page else "No case matches.", quiet=True)])
        yield self._full or _recorded(self.triage.outcomes[self._opened], self.triage.entries[self._opened].inputs)


def _recorded(outcome: Outcome, inputs: str) -> Document:
    found = outcome.kernel
    facts: list[tuple[str, Cell]] = [
        ("operator", outcome.op),
        ("inputs", inputs),
        ("expected", Code(found.expected) if found and found.expected else None),
        ("computed", Code(found.computed, found.detail) if found and found.computed else None),
        ("fit", f"{found.fit}, on {found.matched:,} of {found.total:,} elements" if found and found.fit else None),
        ("golden", outcome.golden.summary if outcome.golden else None),
        ("standard", outcome.standard),
    ]
    title, status = outcome.name + " (emulated)" * outcome.emulated, STATUS.get(outcome.verdict, "undecided")
    return Document(title, outcome.verdict, outcome.summary, status, [Facts(facts)])
