"""The hypothesis bench: toggle edits or type a formula, and see how much of the dump that reproduces."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import ipywidgets as ui
import numpy as np

from workbench.case import Case
from workbench.check.cases import checker_of, reproduces
from workbench.check.elements import Element
from workbench.check.sample import Sample
from workbench.compare.metrics import comparison
from workbench.experiments.judge import differences
from workbench.formula.evaluation.emulate import emulate
from workbench.formula.evaluation.evaluator import Evaluator
from workbench.formula.program import bind, expected, format_program
from workbench.formula.tree import Program
from workbench.messages import labelled, later, tr
from workbench.present.describe.provenance import title_of
from workbench.present.document import Cell, Code, Document, Facts, Status, Text
from workbench.present.phrases import elements, part_of_elements
from workbench.present.widgets.switches import Switch, switched, switches_for
from workbench.present.widgets.view import WIDE_LABEL, Markup, Piece, View, judgeable, notice, show_if, text_box
from workbench.solve.diagnosis import Diagnosis

_QUICK = 1 << 18  # values that can be evaluated between two clicks
_AT_FIRST = 1 << 22  # and while the view opens
_SAMPLED = 4096


@dataclass(frozen=True)
class MatchCounts:
    exact: int  # elements that the formula gives bit for bit
    unknown: int  # that it does not predict
    checked: int
    close: bool  # all the others are within rounding error
    outside: int = 0  # places outside the view that it gets wrong; a sample does not look there


class HypothesisBench(View):
    """Given a diagnosis, it starts from the finding, and offers the expected formula and the alternatives too."""

    title = later("Hypothesis bench")

    def __init__(self, subject: Case | Diagnosis) -> None:
        super().__init__()
        self.case = case = judgeable(subject, tr("the bench"))
        self._total = sum(output.size for output in case.outputs.values())
        values = self._total * self._work(expected(case) or {})
        self._positions = _survey(case) if values > _QUICK else None
        starts = {tr("the expected formula"): format_program(case, expected(case) or {}), **dict(_findings(subject))}
        self.start = ui.Dropdown(options=starts, description=tr("start from"), layout={"width": "98%"})
        self.start.index = int(isinstance(subject, Diagnosis) and subject.finding is not None)
        self.formula = text_box(tr("formula"), self.start.value)
        self.edits: dict[str, ui.Checkbox] = {}
        self._switches: list[Switch] = []
        self._boxes = ui.HBox()
        self._offered_for = ""
        self._thorough = values <= _AT_FIRST
        self._check = self._button(tr("Check every element"), self._check_all)
        self._watch(self.start, self._restart)
        self._start(show_if(self.start, len(starts) > 1), self._watch(self.formula), self._boxes, self._check)

    def _check_all(self) -> None:
        self._say(tr("Checking {elements}", elements=elements(self._total)))
        self._thorough = True

    def _work(self, program: Program) -> int:
        return max(Evaluator(self.case, name).work(tree) for name, tree in program.items())

    def _restart(self) -> None:
        self.formula.value = self.start.value
        for box in self.edits.values():
            box.value = False

    def _offer(self, program: Program) -> None:
        """An edit that the new formula has too keeps its box: a click on that may be what submitted the formula."""
        self._switches = switches_for(self.case, program)
        self._offered_for = self.formula.value
        plain = {"indent": False, "layout": {"width": "300px"}, "style": WIDE_LABEL}
        self.edits = {
            label: self.edits.get(label) or self._watch(ui.Checkbox(description=label, **plain))
            for label in (switch.label for switch in self._switches)
        }
        self._boxes.children = list(self.edits.values())

    def _draw(self) -> Iterator[Piece]:
        thorough, self._thorough = self._thorough, False
        self.hypothesis = ""
        self.match = MatchCounts(0, 0, 0, False)
        program = bind(self.case, self.formula.value)
        if self._offered_for != self.formula.value:
            self._offer(program)
        program = switched(program, [switch for switch in self._switches if self.edits[switch.label].value])
        self.hypothesis = format_program(self.case, program)
        sampled = self._positions is not None and not thorough
        show_if(self._check, sampled)
        if sampled and any(tree.op == "store" for tree in program.values()):
            advice = tr("A formula with `store` needs the whole storage; press Check every element")
            yield notice(tr("not checked"), advice)
            return
        self.match = _on_sample(self.case, program, self._positions) if sampled else _on_all(self.case, self.hypothesis)
        yield self._verdict(self.match, sampled)
        share = 100 * self.match.exact / max(self.match.checked, 1)
        # One element in a million still shows.
        share = share if share in (0, 100) else min(max(share, 0.5), 99.5)
        yield Markup(f'<div class="wb-meter"><div style="width: {share:.1f}%"></div></div>')
        if sampled:
            text = tr(
                "The count is from a sample of the {total:,} elements, which includes the worst mismatches. "
                "For a proof, press Check every element.",
                total=self._total,
            )
            yield Text(text, quiet=True)

    def _verdict(self, match: MatchCounts, sampled: bool) -> Document:
        headline = tr("{elements} match bit for bit", elements=part_of_elements(match.exact, match.checked))
        if sampled:
            headline = tr("{exact:,} of {checked:,} sampled elements match bit for bit", **vars(match))
        facts: list[tuple[str, Cell]] = [(tr("hypothesis"), Code(self.hypothesis))]
        status: Status
        if match.exact == match.checked and not match.outside:
            verdict, status = (tr("fits the sample"), "neutral") if sampled else (tr("reproduces the dump"), "good")
        elif match.close and match.unknown < match.checked:
            verdict, status = tr("close"), "undecided"
            if match.exact + match.unknown < match.checked:
                facts.append((tr("the others"), tr("within rounding error")))
        else:
            verdict, status = tr("does not fit"), "bad"
        if match.unknown:
            facts.append((tr("not predicted"), elements(match.unknown)))
        if match.outside:
            facts.append((tr("outside the view"), tr("{elements} not as predicted", elements=elements(match.outside))))
        return Document(title_of(self.case), verdict, headline, status, [Facts(facts)])


def _findings(subject: Case | Diagnosis) -> Iterator[tuple[str, str]]:
    if not isinstance(subject, Diagnosis):
        return
    golden = subject.golden.finding if subject.golden and subject.golden.verdict == "defect" else None
    named = [(tr("the finding"), subject.finding), (tr("a hint"), subject.partial), (tr("the golden"), golden)]
    named += [(tr("alternative {number}", number=n), other) for n, other in enumerate(subject.alternatives, 1)]
    yield from ((labelled(label, found.summary), found.formula) for label, found in named if found)


def _survey(case: Case) -> dict[str, np.ndarray]:
    """For each output, its worst mismatches, then other mismatches and other elements in turn."""
    found = {}
    random = np.random.default_rng(0)
    program = expected(case) or {}
    for name, metrics in comparison(case).outputs.items():
        work = Evaluator(case, name).work(program[name]) * len(program)
        count = min(max(_QUICK // work, 8), _SAMPLED)
        sample = metrics.sample
        edges = [metrics.geometry.first, metrics.geometry.last, metrics.max_ulp and metrics.max_ulp.position]
        sides = (random.permutation(sample.positions[side])[: count // 2] for side in (sample.marked, ~sample.marked))
        found[name] = np.unique(np.concatenate([np.array([edge for edge in edges if edge is not None], int), *sides]))
    return found


def _on_sample(case: Case, program: Program, positions: dict[str, np.ndarray] | None) -> MatchCounts:
    counts = np.zeros(len(Element), int)
    for name, places in (positions or {}).items():
        if len(places):
            checker = checker_of(case, name, program[name])
            classes = checker.classes_of(Sample(checker.evaluator, case.outputs[name].array, places))
            counts += np.bincount(classes, minlength=len(Element))
    exact, unknown = int(counts[Element.EXACT]), int(counts[Element.UNKNOWN])
    return MatchCounts(exact, unknown, int(counts.sum()), close=not counts[Element.WRONG])


def _on_all(case: Case, formula: str) -> MatchCounts:
    """Bits are counted over whole storages, which a `store` needs. Whether the rest is close is left to the check."""
    storages = emulate(case, formula)
    inside, outside = differences(case, storages)
    unknown = sum(int(out.over(np.ma.getmaskarray(storages[name])).sum()) for name, out in case.outputs.items())
    total = sum(output.size for output in case.outputs.values())
    close = outside <= 0 and (not inside + unknown or reproduces(case, formula))
    return MatchCounts(total - inside - unknown, unknown, total, close, max(outside, 0))
