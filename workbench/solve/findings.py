"""Join the answers for each output into findings for the whole case."""

from __future__ import annotations

import itertools
import re
from dataclasses import dataclass, replace
from functools import cached_property

from workbench.case import Case
from workbench.case.dtypes import widen
from workbench.compare.gaps import gaps_of
from workbench.edits.context import Edit
from workbench.formula.evaluation.evaluator import Evaluator
from workbench.formula.listing import Listing
from workbench.formula.program import format_program, listing_of
from workbench.formula.tree import Program, constant, substitute, variable
from workbench.messages import listed, tr
from workbench.solve.changes import changes_of, lines_of
from workbench.solve.diagnosis import Cause, Finding
from workbench.solve.output import MOST_ALTERNATIVES, Answer, Solved

_MOST_LINES = 3
_FITS = ("exact", "close", "region", "partial")


@dataclass
class FindingBuilder:
    case: Case  # with a value for every scalar
    program: Program
    scalars: dict[str, int | float]  # those that the dump did not record
    solved_outputs: dict[str, Solved]

    @property
    def defective(self) -> bool:
        return any(solved.verdict != "correct" for solved in self.solved_outputs.values())

    def text(self, program: Program) -> str:
        solved = {variable(name): constant(value) for name, value in self.scalars.items()}
        return format_program(self.case, {name: substitute(tree, solved) for name, tree in program.items()})

    def findings(self) -> list[Finding]:
        """The finding, then its alternatives."""
        answered = {name: solved.answers for name, solved in self.solved_outputs.items() if solved.answers}
        if not self.defective and len(answered) < len(self.solved_outputs):
            return []
        count = min(max(map(len, answered.values())), MOST_ALTERNATIVES + 1) if self.defective else 1
        choices = [{name: a[rank if rank < len(a) else 0] for name, a in answered.items()} for rank in range(count)]
        first, *others = {finding.formula: finding for finding in map(self.finding, choices)}.values()
        # The same mistake a step earlier or later often gives the same output, so those lines may be meant too.
        alike = [other.lines for other in others if _mechanisms(other) == _mechanisms(first)]
        lines = dict.fromkeys([*first.lines[:1], *(some[0] for some in alike if some), *first.lines])
        return [replace(first, lines=list(lines)[: max(_MOST_LINES, len(first.causes))]), *others]

    def finding(self, given: dict[str, Answer]) -> Finding:
        """An output without an answer is within the noise of its own formula."""
        answers = {
            name: given.get(name) or Answer(self.program[name], (), "close", output.size, output.size)
            for name, output in self.case.outputs.items()
        }
        causes: dict[object, tuple[list[str], Edit, bool]] = {}
        for name, answer in answers.items():
            # A rewrite is harmless only while it does no harm.
            harmful = self.solved_outputs[name].verdict == "defect" and all(edit.sound for edit in answer.edits)
            culprits = [edit for edit in answer.edits if edit.mechanism != "evaluation order"] or answer.edits
            for edit in answer.edits:
                sound = edit.sound and not (harmful and edit in culprits)
                causes.setdefault(self._identity(name, edit), ([], edit, sound))[0].append(name)
        listing = listing_of(self.case) or Listing(self.program)
        each = [lines_of(listing, edit) for _, edit, sound in causes.values() if not sound]
        lines = [line for rank in itertools.zip_longest(*each) for line in rank if line]
        changes = [change for name, answer in answers.items() for change in changes_of(listing, name, answer.edits)]
        return Finding(
            self.text({name: answer.tree for name, answer in answers.items()}),
            max((answer.fit for answer in answers.values()), key=_FITS.index),
            sum(answer.matched for answer in answers.values()),
            sum(answer.total for answer in answers.values()),
            tuple(self._cause(*entry) for entry in causes.values()),
            tr("gaps intact") if self._gaps_intact else "",
            list(dict.fromkeys((line.file, line.number) for line in lines)),
            tuple(dict.fromkeys(changes)) if listing.lines or set(listing.names) - {*listing.program.values()} else (),
        )

    def _cause(self, outputs: list[str], edit: Edit, sound: bool) -> Cause:
        return Cause(edit.mechanism, self._summary(outputs, edit), self._detail(outputs[0], edit), sound)

    @cached_property
    def _gaps_intact(self) -> bool:
        changes = [gaps.changed for gaps in map(gaps_of, self.case.outputs.values()) if gaps.total]
        return set(changes) == {0} and "gaps" not in self.case.lost

    def _for_whole_lists(self, output: str, text: str) -> str:
        """With each member of a list named as the list, so that the members' causes merge."""
        owners = {member: group for group, members in self.case.lists.items() for member in members}
        return re.sub(r"\w+", lambda word: owners.get(word[0], word[0]), text) if output in owners else text

    def _identity(self, output: str, edit: Edit) -> object:
        """The same edit of a value that several outputs share is one cause."""
        if edit.places and not any(output in members for members in self.case.lists.values()):
            return edit.places[0], edit.summary.key
        return self._for_whole_lists(output, repr((output, edit.summary.key)))

    def _summary(self, outputs: list[str], edit: Edit) -> str:
        summary = self._for_whole_lists(outputs[0], edit.summary)
        if len(self.case.grouped(self.case.outputs)) == 1:
            return summary
        is_member = any(outputs[0] in members for members in self.case.lists.values())
        return tr("{output}: {text}", output=listed(outputs[:1] if is_member else dict.fromkeys(outputs)), text=summary)

    def _detail(self, output: str, edit: Edit) -> str:
        evaluator = Evaluator(self.case, output)
        if edit.scalar is None or any(evaluator.type(node).shape for node in edit.scalar):
            return ""
        before, after = (widen(evaluator.full(node)).astype(object).item() for node in edit.scalar)
        return tr("{name} = {before} acts as {after}", name=edit.scalar[0].get("name"), before=before, after=after)


def _mechanisms(finding: Finding) -> list[str]:
    return [cause.mechanism for cause in finding.causes if not cause.sound]
