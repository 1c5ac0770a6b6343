"""The lines of a Triton kernel that bear on the wrong elements.

The failing case runs once while it is watched. Then it runs again for each unusual event, with that one event altered.
A line is named only if altering it changes the wrong elements, or mends them.
"""

from __future__ import annotations

import linecache
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from workbench.backends import Run
from workbench.backends.triton.watch import Event, Watch, watched_by
from workbench.case import Case
from workbench.case.dtypes import kind_of, widen
from workbench.errors import InputError
from workbench.experiments.cases.validity import holding
from workbench.experiments.chain import Link
from workbench.experiments.judge import Storages, flat, flat_wrong
from workbench.experiments.runner import Runner
from workbench.formula.evaluation.emulate import emulate
from workbench.messages import clauses, later, tr

LINE = later("kernel line")  # the suspect's name in the chain
_PADDINGS = (np.nan, -np.inf, 0.0, np.inf, 1.0)  # NaN marks lanes that every sum then leaves out
_MOST_LINES = 3
_WORDS = {  # the likeliest causes first
    "stray write": later("writes outside the view of {subject}"),
    "stray read": later("reads outside the view of {subject}, and those values reach the wrong elements"),
    "two writers": later("two programs write different values to the same elements of {subject}"),
    "unwritten": later("never writes {count:,} elements of {subject}"),
    "unread": later("never reads {count:,} elements of {subject}, which the wrong elements depend on"),
    "padding": later("its masked lanes reach the result; without them the errors go"),
    "rounding": later("converts to {subject}; without that loss the errors go"),
    "not finite": later("makes the first NaN or infinity that reaches the output"),
}


class KernelLine(NamedTuple):
    file: str
    line: int
    source: str
    kind: str  # a key of `_WORDS`
    observation: str


class LineFinder:
    def __init__(self, runner: Runner, case: Case) -> None:
        self._runner = replace(runner, experiment=LINE)
        self._case = case.with_inputs() if runner.builder.has_reference else case
        self._watch = Watch(noting=True)
        run = self._run(self._watch)
        self.fails_in_the_interpreter = False
        if run.status != "ok" or not run.interpreted:
            self._watch.events.clear()
            return
        self._strays = run.wrote_outside
        self._actual = _results(run.case)
        self._right = _results(case, emulate(case))
        wrong = flat_wrong(run.case)
        self.fails_in_the_interpreter = bool(wrong.any() or self._strays)
        self._wrong = wrong if self.fails_in_the_interpreter else _differ(self._actual, self._right)

    def lines(self) -> Iterator[KernelLine]:
        kinds = list(_WORDS)
        named: list[Event] = []
        for event, count in sorted(self._watch.events.items(), key=lambda pair: kinds.index(pair[0].kind)):
            # After its cause, a NaN is only a symptom.
            if len(named) < (1 if event.kind == "not finite" else _MOST_LINES) and self._bears(event):
                named.append(event)
                source = linecache.getline(event.file, event.line).strip()
                words = tr(_WORDS[event.kind], subject=event.subject, count=count)
                yield KernelLine(event.file, event.line, source, event.kind, words)

    def _run(self, watch: Watch) -> Run:
        with watched_by(watch):
            run = self._runner.run(self._case, self._runner.baseline.switches)
        watch.finish()
        return run

    def _bears(self, event: Event) -> bool:
        if event.kind == "unread":
            return self._overlaps(self._depending_on_the_unread(event))
        if event.kind == "padding":
            # Sums that leave out NaN would mend any NaN, wherever it came from.
            values = _PADDINGS[1:] if np.isnan(self._actual).any() else _PADDINGS
            return any(self._mends(self._run(Watch(altered=event, padding=value))) for value in values)
        run = self._run(Watch(altered=event))
        if event.kind == "rounding" or run.status != "ok":
            return self._mends(run)
        changed = _differ(_results(run.case), self._actual)
        return event.kind == "stray write" and self._strays or self._overlaps(changed)

    def _overlaps(self, changed: np.ndarray) -> bool:
        both = (changed & self._wrong).sum()
        return bool(both) and 4 * both >= max(changed.sum(), self._wrong.sum())

    @np.errstate(all="ignore")
    def _mends(self, run: Run) -> bool:
        if run.status != "ok" or not self._wrong.any():
            return False
        old, new = (np.nan_to_num(np.abs(x - self._right), nan=np.inf) for x in (self._actual, _results(run.case)))
        return (new < old / 4)[self._wrong].mean() > 0.7

    def _depending_on_the_unread(self, event: Event) -> np.ndarray:
        """The results that the reference changes, if the argument is an input and its unread elements change."""
        argument = next(each for each in self._watch.arguments if each.name == event.subject)
        unread = argument.tensor.over(argument.missed("unread"))
        for name, tensor in self._case.tensors.items():
            if self._runner.builder.has_reference and tensor.array.tobytes() == argument.tensor.array.tobytes():
                own = widen(tensor.array)
                other = own + np.abs(own).max() + 1 if kind_of(own.dtype) == "float" else own == 0
                try:
                    changed = holding(self._case, {name: np.where(unread.reshape(own.shape), other, own)})
                    return _differ(_results(changed, emulate(changed)), self._right)
                except InputError:
                    break
        return np.zeros_like(self._wrong)


def link_of(lines: list[KernelLine]) -> Link:
    experiment = tr("watch it in Triton's interpreter")
    if not lines:
        return Link(LINE, experiment, tr("no load, store, conversion or NaN accounts for the errors"), "not tested")
    each = (tr("{file}:{line} `{source}`: {observation}", **line._asdict()) for line in lines)
    return Link(LINE, experiment, clauses(*each), "implicated")


def _results(case: Case, storages: Storages | None = None) -> np.ndarray:
    return flat(case, storages).astype(np.float64)


def _differ(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a != b) & ~(np.isnan(a) & np.isnan(b))
