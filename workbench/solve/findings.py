"""Join the answers for each output into findings for the whole case."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property

from workbench.case import Case
from workbench.case.dtypes import widen
from workbench.compare.gaps import gaps_of
from workbench.edits.context import Edit
from workbench.edits.mechanisms import FIXES
from workbench.formula.evaluation.evaluator import Evaluator
from workbench.formula.program import format_program
from workbench.formula.tree import Program, constant, substitute, variable
from workbench.messages import tr
from workbench.solve.diagnosis import Cause, Finding
from workbench.solve.output import MOST_ALTERNATIVES, Answer, Solved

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
        return list({finding.formula: finding for finding in map(self.finding, choices)}.values())

    def finding(self, given: dict[str, Answer]) -> Finding:
        """An output without an answer is within the noise of its own formula."""
        answers = {
            name: given.get(name) or Answer(self.program[name], (), "close", output.size, output.size)
            for name, output in self.case.outputs.items()
        }
        causes: dict[str, Cause] = {}
        for name, answer in answers.items():
            # A rewrite is harmless only while it does no harm.
            harmful = self.solved_outputs[name].verdict == "defect" and all(edit.sound for edit in answer.edits)
            culprits = [edit for edit in answer.edits if edit.mechanism != "evaluation order"] or answer.edits
            for edit in answer.edits:
                sound = edit.sound and not (harmful and edit in culprits)
                fix = tr(FIXES[edit.mechanism]) if FIXES[edit.mechanism] else ""
                cause = Cause(edit.mechanism, self._summary(name, edit), fix, self._detail(name, edit), sound)
                causes.setdefault(self._identity(name, edit), cause)
        return Finding(
            self.text({name: answer.tree for name, answer in answers.items()}),
            max((answer.fit for answer in answers.values()), key=_FITS.index),
            sum(answer.matched for answer in answers.values()),
            sum(answer.total for answer in answers.values()),
            tuple(causes.values()),
            tr("gaps intact") if self._gaps_intact else "",
        )

    @cached_property
    def _gaps_intact(self) -> bool:
        changes = [gaps.changed for gaps in map(gaps_of, self.case.outputs.values()) if gaps.total]
        return set(changes) == {0} and "gaps" not in self.case.lost

    def _for_whole_lists(self, output: str, text: str) -> str:
        """With each member of a list named as the list, so that the members' causes merge."""
        owners = {member: group for group, members in self.case.lists.items() for member in members}
        return re.sub(r"\w+", lambda word: owners.get(word[0], word[0]), text) if output in owners else text

    def _identity(self, output: str, edit: Edit) -> str:
        return self._for_whole_lists(output, repr((output, edit.summary.key)))

    def _summary(self, output: str, edit: Edit) -> str:
        summary = self._for_whole_lists(output, edit.summary)
        if len(self.case.grouped(self.case.outputs)) == 1:
            return summary
        return tr("{output}: {text}", output=output, text=summary)

    def _detail(self, output: str, edit: Edit) -> str:
        evaluator = Evaluator(self.case, output)
        if edit.scalar is None or any(evaluator.type(node).shape for node in edit.scalar):
            return ""
        before, after = (widen(evaluator.full(node)).astype(object).item() for node in edit.scalar)
        return tr("{name} = {before} acts as {after}", name=edit.scalar[0].get("name"), before=before, after=after)
