"""The hypothesis bench: toggle edits or type a formula, and see how much of the dump that reproduces."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import ipywidgets as ui
import numpy as np

from workbench.case import Case
from workbench.check.cases import reproduces
from workbench.check.sample import Sample
from workbench.compare.distance import same_bits
from workbench.compare.metrics import comparison
from workbench.formula.evaluation.emulate import emulate
from workbench.formula.evaluation.evaluator import Evaluator
from workbench.formula.program import bind, expected, format_program, shaped_for_output
from workbench.formula.tree import Program
from workbench.present.describe.provenance import title_of
from workbench.present.document import Cell, Code, Document, Facts, Status, Text, counted
from workbench.present.widgets.switches import Switch, switched, switches_for
from workbench.present.widgets.view import WIDE_LABEL, Markup, Piece, View, judgeable, notice, show_if
from workbench.solve.candidate import Candidate
from workbench.solve.diagnosis import Diagnosis

_QUICK = 1 << 18  # values that can be evaluated between two clicks
_AT_FIRST = 1 << 22  # and while the view opens
_SAMPLED = 4096


@dataclass(frozen=True)
class Match:
    exact: int  # elements that the formula gives bit for bit
    unknown: int  # that it does not predict
    checked: int
    close: bool  # all the others are within the noise of order and library functions
    outside: int = 0  # places outside the view that it gets wrong; a sample does not look there


class HypothesisBench(View):
    """Given a diagnosis, it starts from the finding, and offers the expected formula and the alternatives too."""

    title = "Hypothesis bench"

    def __init__(self, subject: Case | Diagnosis) -> None:
        super().__init__()
        self.case = case = judgeable(subject, "the bench")
        self._total = sum(output.size for output in case.outputs.values())
        values = self._total * self._work(expected(case) or {})
        self._positions = _survey(case) if values > _QUICK else None
        starts = {"the expected formula": format_program(case, expected(case) or {}), **dict(_findings(subject))}
        self.start = ui.Dropdown(options=starts, description="start from", layout={"width": "98%"})
        self.start.index = int(isinstance(subject, Diagnosis) and subject.finding is not None)
        self.formula = ui.Text(self.start.value, description="formula", continuous_update=False)
        self.formula.layout.width = "98%"
        self.edits: dict[str, ui.Checkbox] = {}
        self.hypothesis, self.match = "", Match(0, 0, 0, False)
        self._switches: list[Switch] = []
        self._boxes, self._offered_for, self._thorough = ui.HBox(), "", values <= _AT_FIRST
        self._check = self._button("Check every element", self._check_all)
        self._watch(self.start, lambda: setattr(self.formula, "value", self.start.value))
        self._start(show_if(self.start, len(starts) > 1), self._watch(self.formula), self._boxes, self._check)

    def _check_all(self) -> None:
        self._say(f"Checking {counted(self._total, 'element')}")
        self._thorough = True

    def _work(self, program: Program) -> int:
        return max(Evaluator(self.case, name).work(tree) for name, tree in program.items())

    def _offer(self, program: Program) -> None:
        """The edits depend on the formula. Those that were on would be a surprise in a new one, so all start off."""
        self._switches, self._offered_for = switches_for(self.case, program), self.formula.value
        plain = {"indent": False, "layout": {"width": "300px"}, "style": WIDE_LABEL}
        for box in self.edits.values():
            box.close()
        self.edits = {s.label: self._watch(ui.Checkbox(description=s.label, **plain)) for s in self._switches}
        self._boxes.children = list(self.edits.values())

    def _draw(self) -> Iterator[Piece]:
        thorough, self._thorough = self._thorough, False
        program = bind(self.case, self.formula.value)
        if self._offered_for != self.formula.value:
            self._offer(program)
        program = switched(program, [switch for switch in self._switches if self.edits[switch.label].value])
        self.hypothesis = format_program(self.case, program)
        sampled = self._positions is not None and not thorough
        show_if(self._check, sampled)
        if sampled and any(tree.op == "store" for tree in program.values()):
            yield notice("not checked", "A formula with `store` needs the whole storage; press Check every element")
            return
        self.match = _on_sample(self.case, program, self._positions) if sampled else _on_all(self.case, self.hypothesis)
        yield self._verdict(self.match, sampled)
        share = 100 * self.match.exact / max(self.match.checked, 1)
        # One element in a million still shows.
        share = share if share in (0, 100) else min(max(share, 0.5), 99.5)
        yield Markup(f'<div class="wb-meter"><div style="width: {share:.1f}%"></div></div>')
        if sampled:
            text = f"The count is from a sample of the {self._total:,} elements, which includes the worst mismatches."
            yield Text(f"{text} For a proof, press Check every element.", quiet=True)

    def _verdict(self, match: Match, sampled: bool) -> Document:
        headline = f"{match.exact:,} of {counted(match.checked, 'sampled element' if sampled else 'element')} match"
        verdict, rest = "does not fit", ""
        status: Status = "bad"
        if match.exact == match.checked and not match.outside:
            verdict, status = ("fits the sample", "neutral") if sampled else ("reproduces the dump", "good")
        elif match.close and match.unknown < match.checked:
            verdict, status = "close", "undecided"
            rest = "within the noise of order and library functions" * (match.exact + match.unknown < match.checked)
        facts: list[tuple[str, Cell]] = [
            ("hypothesis", Code(self.hypothesis)),
            ("the others", rest),
            ("not predicted", counted(match.unknown, "element") * bool(match.unknown)),
            ("outside the view", f"{counted(match.outside, 'element')} not as predicted" * bool(match.outside)),
        ]
        return Document(title_of(self.case), verdict, f"{headline} bit for bit", status, [Facts(facts)])


def _findings(subject: Case | Diagnosis) -> Iterator[tuple[str, str]]:
    if not isinstance(subject, Diagnosis):
        return
    golden = subject.golden.finding if subject.golden and subject.golden.verdict == "defect" else None
    named = {"the finding": subject.finding, "the nearest candidate": subject.partial, "the golden": golden}
    named |= {f"alternative {number}": other for number, other in enumerate(subject.alternatives, 1)}
    yield from ((f"{label}: {found.summary}", found.formula) for label, found in named.items() if found)


def _survey(case: Case) -> dict[str, np.ndarray]:
    """For each output, its worst mismatches, then other mismatches and other elements in turn."""
    found, random, program = {}, np.random.default_rng(0), expected(case) or {}
    for name, metrics in comparison(case).outputs.items():
        work = Evaluator(case, name).work(program[name]) * len(program)
        count, sample = min(max(_QUICK // work, 8), _SAMPLED), metrics.sample
        edges = [metrics.geometry.first, metrics.geometry.last, metrics.max_ulp and metrics.max_ulp.position]
        sides = (random.permutation(sample.positions[side])[: count // 2] for side in (sample.marked, ~sample.marked))
        found[name] = np.unique(np.concatenate([np.array([edge for edge in edges if edge is not None], int), *sides]))
    return found


def _on_sample(case: Case, program: Program, positions: dict[str, np.ndarray] | None) -> Match:
    candidates = []
    for name, places in (positions or {}).items():
        evaluator = Evaluator(case, name)
        if len(places):
            candidates.append(
                Candidate(
                    Sample(evaluator, case.outputs[name].array, places), shaped_for_output(evaluator, program[name])
                )
            )
    unknown, exact = (
        sum(int(getattr(candidate, mask).sum()) for candidate in candidates) for mask in ("garbage", "exact")
    )
    close = not any(candidate.bad.any() for candidate in candidates)
    return Match(exact - unknown, unknown, sum(len(candidate.exact) for candidate in candidates), close)


def _on_all(case: Case, formula: str) -> Match:
    exact = unknown = total = outside = 0
    for name, storage in emulate(case, formula).items():
        output, hidden = case.outputs[name], np.ma.getmaskarray(storage)
        same = same_bits(np.asarray(output.storage), storage.data)
        differing = ~same & ~hidden
        exact, total = exact + int(output.over(same & ~hidden).sum()), total + output.size
        unknown += int(output.over(hidden).sum())
        outside += max(int(differing.sum()) - int(output.over(differing).sum()), 0)
    return Match(exact, unknown, total, not outside and (exact == total or reproduces(case, formula)), outside)
