"""Routing rules: read from text, fitted to timings, and scored against them.

A rule is a condition on one operand's layout. A call takes the second route if any of its operands meets it.
"""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from workbench.case import Case, Output
from workbench.errors import InputError, blaming
from workbench.experiments.slow_routes.layouts import Operand, describe_operands, most_strided
from workbench.experiments.slow_routes.timing import BAD_VALUES, Timing
from workbench.formula.evaluation.evaluator import Evaluator
from workbench.formula.parse import expression
from workbench.formula.tree import Node, walk
from workbench.messages import listed, tr
from workbench.rules.condition import Clause, Condition, Feature, Features
from workbench.rules.learn import RuleLearner

FEATURES = Operand._fields[1:]
_COMPARISONS = {"less", "less_equal", "greater", "greater_equal", "equal", "not_equal"}
_LOGIC = {"logical_and", "logical_or", "logical_not", "bitwise_and"}  # the last joins the halves of `8 <= run < 32`
_ARITHMETIC = {"variable", "constant", "add", "subtract", "multiply", "divide", "floor_divide", "mod", "power"}
_AS_TYPED = (
    (r"≥|=>", ">="), (r"≤|=<", "<="), ("≠", "!="), ("×", "*"), (r"(?<![<>=!])=(?!=)", "=="), (r"!(?!=)", " not "),
    (r"[,，]\s*and\b|&&?|[,，]", " and "), (r"\|\|?", " or "), (r"\b(count|elements)\b", "numel"), (r"\s+", " "),
)  # fmt: skip
_WEIGHT = 2.2  # of the logarithm of a speedup; a plain condition then needs a gain of about 15% to be worth its cost
_HARM = 2  # a slowdown counts this many times as much as a speedup
_NEEDLESS = 0.02  # a rerouted call that takes the same time counts as a slowdown of about this much
_OWN_CASE = 4  # one of the user's cases counts as this many swept layouts
_HAS_GAPS = Condition(Feature("operand_number", "gather"), ">=", 1)
_ALWAYS = Condition(Feature("operand_number", "numel"), ">=", 1)


@dataclass(frozen=True)
class RoutingRule:
    """Such as `RoutingRule("factor >= 8 and numel >= 256 and run < 32")`. The text is parsed, and never executed."""

    text: str

    def __post_init__(self) -> None:
        self.fires([Operand("", 1, 1, 1, 1)])

    @functools.cached_property
    def _tree(self) -> Node:
        text = self.text.lower()
        for typed, meant in _AS_TYPED:
            text = re.sub(typed, meant, text)
        remedy = tr("compare {names} with plain numbers, as in `factor >= 8 and run < 32`", names=listed(FEATURES))
        try:
            tree = expression(text)
        except (InputError, KeyError) as error:
            raise InputError(tr("cannot be read; {remedy}", remedy=remedy)) from error
        nodes = walk(tree)
        conditions = [tree, *(arg for node in nodes if node.op in _LOGIC for arg in node.args)]
        if any(node.op not in _COMPARISONS | _LOGIC for node in conditions):
            raise InputError(tr("has a part that is not a comparison; {remedy}", remedy=remedy))
        for node in nodes:
            name = node.get("name") if node.op == "variable" else node.op
            if name not in {*FEATURES, *_COMPARISONS, *_LOGIC, *_ARITHMETIC}:
                raise InputError(tr("uses {name!r}; {remedy}", name=name, remedy=remedy))
        return tree

    def fires(self, operands: Sequence[Operand]) -> np.ndarray:
        # As floats, so that no power in a rule can build a huge integer.
        columns = {name: np.array([getattr(each, name) for each in operands], np.float64) for name in FEATURES}
        with blaming(tr("the rule {text!r}", text=self.text[:80])), np.errstate(all="ignore"):
            values = Evaluator(Case(None, columns, Output.blank("float32", (len(operands),))), "y").full(self._tree)
        return np.broadcast_to(values, len(operands)) != 0

    def reroutes(self, case: Case | Timing) -> bool:
        return bool(self.fires(case.operands if isinstance(case, Timing) else describe_operands(case)).any())

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, repr=False)
class RuleScore:
    """What a rule would do to the timed cases."""

    rule: RoutingRule
    rerouted: tuple[Timing, ...]
    left: tuple[Timing, ...]

    @staticmethod
    def of(rule: RoutingRule, timings: Sequence[Timing]) -> RuleScore:
        operands = [operand for timing in timings for operand in timing.operands]
        owners = np.repeat(np.arange(len(timings)), [len(timing.operands) for timing in timings])
        fired = set(owners[rule.fires(operands)].tolist())
        sides = ([timing for at, timing in enumerate(timings) if (at in fired) == side] for side in (True, False))
        return RuleScore(rule, *map(tuple, sides))

    @property
    def gained(self) -> list[Timing]:
        return [timing for timing in self.rerouted if timing.outcome == "faster"]

    @property
    def harmed(self) -> list[Timing]:
        return [timing for timing in self.rerouted if timing.outcome == "slower"]

    @property
    def missed(self) -> list[Timing]:
        return [timing for timing in self.left if timing.outcome == "faster" and timing.role != "control"]

    @property
    def controls_rerouted(self) -> list[Timing]:
        return [timing for timing in self.rerouted if timing.role == "control"]

    @property
    def speedup(self) -> float:
        """The geometric mean over every timed case; one that is left alone counts as 1."""
        logs = [math.log(timing.speedup.ratio) for timing in self.rerouted]
        return math.exp(sum(logs) / (len(self.rerouted) + len(self.left)))

    def __repr__(self) -> str:
        counts = f"{len(self.gained)} gained, {len(self.missed)} missed, {len(self.harmed)} harmed"
        return f"<RuleScore of {self.rule.text!r}: {counts}, {len(self.controls_rerouted)} controls rerouted>"


def fit(timings: Sequence[Timing]) -> RoutingRule | None:
    """The short rule that gains most; None if no rule gains.

    It is not shown the controls or the fresh layouts, which are there to check it.
    """
    shown = [each for each in timings if each.role in ("case", "sweep") and each.values not in BAD_VALUES]
    # A gain is credited to the most strided operand. A loss is charged to each, since any one reroutes the call.
    gains = [(most_strided(each.operands), each) for each in shown if each.outcome == "faster" and each.operands]
    losses = [(operand, each) for each in shown if each.outcome != "faster" for operand in each.operands]
    if not gains:
        return None
    # If only operands with gaps gain, the rule must say so: a dense operand has nothing to copy.
    some_are_dense = any(not operand.gather for each in shown for operand in each.operands)
    needs_gaps = some_are_dense and all(operand.gather for operand, _ in gains)
    rows = [(operand, timing) for operand, timing in gains + losses if operand.gather or not needs_gaps]
    observed = [_features(operand) for operand, _ in rows]
    weights = [_weight(timing) for _, timing in rows]
    learner = RuleLearner(observed, observed[0], weights, thresholds_only=True, most_conditions=4, most_clauses=2)
    texts = [_text(clause, needs_gaps) for clause in learner.learn()]
    if len(texts) > 1:
        texts = [f"({text})" for text in texts]
    return RoutingRule(" or ".join(texts)) if texts else None


def _features(operand: Operand) -> Features:
    found: Features = {Feature("operand_number", name): getattr(operand, name) for name in FEATURES}
    reads = operand.factor * operand.numel
    found[Feature("operand_product", "factor * numel")] = reads
    found[Feature("operand_product", "factor * numel / run")] = reads // max(operand.run, 1)
    return found


def _weight(timing: Timing) -> float:
    gain = math.log(timing.speedup.ratio)
    worth = {"faster": gain, "slower": _HARM * gain}.get(timing.outcome, -_NEEDLESS)
    return _WEIGHT * worth * (_OWN_CASE if timing.role == "case" else 1)


def _text(clause: Clause, needs_gaps: bool) -> str:
    if needs_gaps and not any(each.feature == _HAS_GAPS.feature and not each.negated for each in clause):
        clause = (*clause, _HAS_GAPS)
    return " and ".join(each.words(str.format) for each in clause or [_ALWAYS])  # it is parsed, so it is not translated
