"""Failures, gathered by root cause."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, get_args

from workbench.campaign.outcome import Explanation, Outcome
from workbench.campaign.separate import Separation, separate
from workbench.messages import tr

GroupKind = Literal["defect", "unexplained", "golden", "standard", "reported"]
_KINDS = get_args(GroupKind)
# The family of features that each mechanism points to. It only breaks ties.
_POINTS_TO = {
    "narrowed scalar": "scalars",
    "wrong attribute": "scalars",
    "view ignored": "layout",
    "wrong address": "layout",
    "size limit": "shape",
    "unwritten": "shape",
    "zeroed": "shape",
    "overrun": "shape",
    "terms miscounted": "shape",
    "padding included": "shape",
    "wrong merge": "shape",
    "special values": "values",
    "unstable formula": "values",
}


@dataclass(frozen=True)
class Group:
    kind: GroupKind  # "golden": the test's expected values are wrong; "standard" and "reported" have no known fault
    summary: str
    explanation: Explanation  # of the first case
    cases: tuple[Outcome, ...]
    separation: Separation | None

    @property
    def names(self) -> list[str]:
        return [outcome.name for outcome in self.cases]

    @property
    def operators(self) -> list[str]:
        return list(dict.fromkeys(outcome.op for outcome in self.cases))


def _failures(outcome: Outcome) -> Iterator[tuple[GroupKind, Explanation]]:
    if outcome.kernel is not None:
        yield "defect" if outcome.verdict == "defect" else "unexplained", outcome.kernel
    if outcome.golden is not None:
        yield (
            "golden",
            replace(outcome.golden, summary=tr("the golden is wrong: {summary}", summary=outcome.golden.summary)),
        )
    if outcome.passed is False and outcome.kernel is None and outcome.golden is None:
        if outcome.verdict == "correct" and not outcome.solved:
            yield "standard", Explanation(tr("a correct result fails the test's standard; check its tolerances"))
        else:
            yield "reported", Explanation(tr("the test failed, and the workbench could not judge it"))


def _has_passed(outcome: Outcome) -> bool:
    if outcome.solved and outcome.passed is False:
        return False
    return outcome.verdict == "correct" or outcome.verdict == "not run" and outcome.passed is True


def grouped(outcomes: Sequence[Outcome]) -> list[Group]:
    """One mechanism is one cause within an operator, and across operators where the formula changes in the same way."""
    members: dict[tuple, list[tuple[Outcome, Explanation]]] = {}
    by_operator: dict[tuple, tuple] = {}
    for outcome in outcomes:
        for kind, explanation in _failures(outcome):
            mechanisms = tuple(explanation.mechanisms)
            edit = explanation.signature if mechanisms else outcome.op
            key = by_operator.setdefault((kind, mechanisms, outcome.op), (kind, mechanisms, edit))
            members.setdefault(key, []).append((outcome, explanation))
    groups = [_group(kind, found, outcomes) for (kind, *_), found in members.items()]
    return sorted(groups, key=lambda group: (_KINDS.index(group.kind), -len(group.cases)))


def _group(kind: GroupKind, found: list[tuple[Outcome, Explanation]], outcomes: Sequence[Outcome]) -> Group:
    commonest = Counter(explanation.computed for _, explanation in found).most_common(1)[0][0]
    found = sorted(found, key=lambda pair: pair[1].computed != commonest)
    first = found[0][1]
    failing = tuple(outcome for outcome, _ in found)
    names = {outcome.name for outcome in failing}
    operators = {outcome.op for outcome in failing}
    # Other operators' cases say nothing about what triggers this one's fault.
    passing = [o.traits for o in outcomes if _has_passed(o) and o.op in operators and o.name not in names and o.traits]
    likely = next((_POINTS_TO[mechanism] for mechanism in first.mechanisms if mechanism in _POINTS_TO), "")
    return Group(kind, first.summary, first, failing, separate([each.traits for each in failing], passing, likely))


def with_inheritance(outcomes: Sequence[Outcome], chains: Sequence[str]) -> list[Outcome]:
    """In a model dump, mark each operator that reads a tensor which a faulty one wrote, or which derives from one."""
    sources: dict[tuple[str, str], str] = {}
    marked = []
    for outcome, chain in zip(outcomes, chains):
        source = next(filter(None, (sources.get((chain, digest)) for digest in outcome.reads)), "")
        if origin := source or (outcome.name if outcome.faulty else ""):
            fresh = set(outcome.writes) if source else set(outcome.writes) - set(outcome.reads)
            sources |= {(chain, digest): origin for digest in fresh}
        marked.append(replace(outcome, inherits=source) if source else outcome)
    return marked
