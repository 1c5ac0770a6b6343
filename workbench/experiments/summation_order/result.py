"""What `summation_order` found."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from workbench.case import Case
from workbench.experiments.chain import Link, LinkStatus
from workbench.experiments.judge import differences
from workbench.experiments.summation_order.arithmetic import SumArithmetic
from workbench.experiments.summation_order.trees import SumTree
from workbench.formula.evaluation.emulate import emulate
from workbench.messages import later, tr
from workbench.result import Result
from workbench.solve.diagnosis import Finding

OrderVerdict = Literal["recovered", "no fixed order", "unexplained"]  # not a message


@dataclass(frozen=True)
class OrderRegion:
    """Outputs that are all summed in one way."""

    where: str  # a condition on the output's position; empty for all
    outputs: int
    arithmetic: SumArithmetic
    words: str
    tree: SumTree


@dataclass(frozen=True, repr=False, kw_only=True)
class SummationOrder(Finding, Result):
    """`formula` is None unless the verdict is "recovered". It holds for this case's shapes, strides and dtypes."""

    formula: str | None  # type: ignore[assignment]
    verdict: OrderVerdict
    case: Case
    backend: str
    emulated: bool
    terms: int
    runs: int
    seed: int
    regions: tuple[OrderRegion, ...] = ()
    explains_dump: bool | None = None  # whether the formula gives the case's own output; None if it has not run

    @property
    def links(self) -> list[Link]:
        experiment = tr("special inputs in {runs:,} runs, then random data", runs=self.runs)
        return [Link(later("summation order"), experiment, *self._observation_and_status())]

    def _observation_and_status(self) -> tuple[str, LinkStatus]:
        if self.verdict == "no fixed order":  # not a message
            return self.summary, "implicated"
        if self.formula is None or self.explains_dump is None:
            return self.summary, "not tested"
        if not self.explains_dump:
            return tr("{summary}: this does not give the dump", summary=self.summary), "not tested"
        if gives_the_dump(self.case, None):
            return tr("{summary}: the dump is correctly rounded", summary=self.summary), "ruled out"
        return tr("{summary}: this gives the dump bit for bit", summary=self.summary), "implicated"

    def __repr__(self) -> str:
        return f"<SummationOrder of {self.case!r}: {self.verdict}: {self.summary}>"


def gives_the_dump(case: Case, formula: str | None) -> bool:
    return not differences(case, emulate(case, formula))[0]
