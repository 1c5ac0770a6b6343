"""A routing rule, fitted to timings."""

from __future__ import annotations

import math
from collections.abc import Sequence

from workbench.experiments.slow_routes.layouts import Operand, most_strided
from workbench.experiments.slow_routes.rules import FEATURES, RoutingRule
from workbench.experiments.slow_routes.timing import BAD_VALUES, Timing
from workbench.rules.condition import Clause, Condition, Feature, Features
from workbench.rules.learn import RuleLearner

_WEIGHT = 2.2  # of the logarithm of a speedup; a plain condition then needs a gain of about 15% to be worth its cost
_HARM = 2  # a slowdown counts this many times as much as a speedup
_NEEDLESS = 0.02  # a rerouted call that takes the same time counts as a slowdown of about this much
_OWN_CASE = 4  # one of the user's cases counts as this many swept layouts
_HAS_GAPS = Condition(Feature("operand_number", "gather"), ">=", 1)
_ALWAYS = Condition(Feature("operand_number", "numel"), ">=", 1)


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
