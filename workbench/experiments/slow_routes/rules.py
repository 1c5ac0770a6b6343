"""Routing rules: read from text, scored against timings, and fitted to them.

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
from workbench.experiments.slow_routes.layouts import Operand, describe_operands
from workbench.experiments.slow_routes.timing import BAD_VALUES, Timing
from workbench.formula.evaluate import Evaluator
from workbench.formula.parse import expression
from workbench.formula.tree import Node, walk

FEATURES = Operand._fields[1:]
_COMPARISONS = {"less", "less_equal", "greater", "greater_equal", "equal", "not_equal"}
_LOGIC = {"logical_and", "logical_or", "logical_not", "bitwise_and"}  # the last joins the halves of `8 <= run < 32`
_ARITHMETIC = {"variable", "constant", "add", "subtract", "multiply", "divide", "floor_divide", "mod", "power"}
_AS_TYPED = (
    (r"≥|=>", ">="), (r"≤|=<", "<="), ("≠", "!="), ("×", "*"), (r"(?<![<>=!])=(?!=)", "=="), (r"!(?!=)", " not "),
    (r"[,，]\s*and\b|&&?|[,，]", " and "), (r"\|\|?", " or "), (r"\b(count|elements)\b", "numel"), (r"\s+", " "),
)  # fmt: skip

# What a fitted rule may test, and what each test must gain, as the logarithm of a speedup, to earn its place.
_TERMS = dict.fromkeys(FEATURES, 0.15) | {"factor * numel": 0.3, "factor * numel / run": 0.35}
_CASE_WEIGHT, _HARM_WEIGHT, _NEEDLESS = 4, 2, 0.02
_MOST_CONDITIONS, _MOST_CLAUSES, _MOST_THRESHOLDS, _BEAM = 4, 2, 32, 24


@dataclass(frozen=True)
class Rule:
    """Such as `Rule("factor >= 8 and numel >= 256 and run < 32")`. The text is parsed, and never executed."""

    text: str

    def __post_init__(self) -> None:
        self.fires([Operand("", 1, 1, 1, 1)])

    @functools.cached_property
    def _tree(self) -> Node:
        text = self.text.lower()
        for typed, meant in _AS_TYPED:
            text = re.sub(typed, meant, text)
        remedy = f"compare {', '.join(FEATURES)} with plain numbers, as in `factor >= 8 and run < 32`"
        try:
            tree = expression(text)
        except (InputError, KeyError) as error:
            raise InputError(f"cannot be read; {remedy}") from error
        nodes = walk(tree)
        conditions = [tree, *(arg for node in nodes if node.op in _LOGIC for arg in node.args)]
        if any(node.op not in _COMPARISONS | _LOGIC for node in conditions):
            raise InputError(f"has a part that is not a comparison; {remedy}")
        for node in nodes:
            name = node.get("name") if node.op == "variable" else node.op
            if name not in {*FEATURES, *_COMPARISONS, *_LOGIC, *_ARITHMETIC}:
                raise InputError(f"uses {name!r}; {remedy}")
        return tree

    def fires(self, operands: Sequence[Operand]) -> np.ndarray:
        with blaming(f"the rule {self.text[:80]!r}"):
            return _evaluated(self._tree, operands) != 0

    def reroutes(self, case: Case | Timing) -> bool:
        return bool(self.fires(case.operands if isinstance(case, Timing) else describe_operands(case)).any())

    def __str__(self) -> str:
        return self.text


def _evaluated(tree: Node, operands: Sequence[Operand]) -> np.ndarray:
    # As floats, so that no power in a rule can build a huge integer.
    columns = {name: np.array([getattr(each, name) for each in operands], np.float64) for name in FEATURES}
    with np.errstate(all="ignore"):
        values = Evaluator(Case(None, columns, Output.blank("float32", (len(operands),))), "y").full(tree)
    return np.broadcast_to(values, len(operands))


def _owners(timings: Sequence[Timing]) -> tuple[list[Operand], np.ndarray]:
    """All the operands, and the number of the timing that each belongs to."""
    counts = [len(timing.operands) for timing in timings]
    return [operand for timing in timings for operand in timing.operands], np.repeat(np.arange(len(timings)), counts)


@dataclass(frozen=True, repr=False)
class Score:
    """What a rule would do to the timed cases."""

    rule: Rule
    rerouted: tuple[Timing, ...]
    left: tuple[Timing, ...]

    @staticmethod
    def of(rule: Rule, timings: Sequence[Timing]) -> Score:
        operands, owners = _owners(timings)
        fired = set(owners[rule.fires(operands)].tolist())
        sides = ([timing for at, timing in enumerate(timings) if (at in fired) == side] for side in (True, False))
        return Score(rule, *map(tuple, sides))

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
        return f"<Score of {self.rule.text!r}: {counts}, {len(self.controls_rerouted)} controls rerouted>"


def fit(timings: Sequence[Timing]) -> Rule | None:
    """The short rule that gains most, where slowing a call down counts double. None if no rule gains.

    It is not shown the controls or the fresh layouts, which are there to check it.
    """
    timings = [
        each for each in timings if each.role in ("case", "sweep") and each.operands and each.values not in BAD_VALUES
    ]
    if not any(timing.outcome == "faster" for timing in timings):
        return None
    operands, owners = _owners(timings)
    texts, costs, truth = _conditions(operands)
    # Where only gaps are slow, a dense operand must not stand in for the size of the call: it has nothing to copy.
    gaps = np.array([operand.gather > 0 for operand in operands])
    if not gaps.all() and all(any(o.gather for o in each.operands) for each in timings if each.outcome == "faster"):
        texts[0], truth = "gather >= 1", truth & gaps
    worth, starts = np.array([_worth(timing) for timing in timings]), np.flatnonzero(np.diff(owners, prepend=-1))
    clauses: list[str] = []
    for _ in range(_MOST_CLAUSES):
        if not (clause := _best_clause(truth, costs, starts, worth, 4 * min(_TERMS.values()) * bool(clauses))):
            break
        implied = truth[0].all() or any(texts[row].startswith("gather >=") for row in clause)
        clauses.append(" and ".join(texts[row] for row in (clause if implied else (*clause, 0))))
        worth[owners[truth[list(clause)].all(0)]] = 0
    return Rule(" or ".join(f"({text})" for text in clauses) if clauses[1:] else clauses[0]) if clauses else None


def _worth(timing: Timing) -> float:
    weight = {"faster": 1, "slower": _HARM_WEIGHT}.get(timing.outcome, 0)
    return (weight * math.log(timing.speedup.ratio) or -_NEEDLESS) * (_CASE_WEIGHT if timing.role == "case" else 1)


def _conditions(operands: Sequence[Operand]) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Each test's text, its cost, and which operands pass it. The first is the test that all pass."""
    texts, costs, truth = ["numel >= 1"], [0.0], [np.ones(len(operands), bool)]
    for term, cost in _TERMS.items():
        values = _evaluated(expression(term), operands)
        seen = np.unique(np.quantile(values, np.linspace(0, 1, 8 * _MOST_THRESHOLDS), method="lower"))
        thresholds = sorted({_round_between(low, high) for low, high in zip(seen, seen[1:])})
        for threshold in thresholds[:: len(thresholds) // (2 * _MOST_THRESHOLDS) + 1]:
            texts += [f"{term} >= {threshold}", f"{term} < {threshold}"]
            costs += [cost + 0.01 * threshold.bit_count()] * 2
            truth += [values >= threshold, values < threshold]
    return texts, np.array(costs), np.array(truth)


def _round_between(low: float, high: float) -> int:
    """A number above `low` and at most `high` with few binary digits, near their middle."""
    middle = math.sqrt(max(low, 0.5) * high)
    for step in (2**power for power in range(int(high).bit_length(), -1, -1)):
        for number in sorted((middle // step * step, (middle // step + 1) * step), key=lambda n: abs(n - middle)):
            if low < number <= high:
                return int(number)
    return math.ceil(high)


def _best_clause(
    truth: np.ndarray, costs: np.ndarray, starts: np.ndarray, worth: np.ndarray, least: float
) -> tuple[int, ...]:
    """Beam search. A clause is extended for the gains that it still holds, since a further test can drop its harms."""
    best: tuple[float, tuple[int, ...]] = (least, ())
    beam: list[tuple[int, ...]] = [()]
    for _ in range(_MOST_CONDITIONS):
        wider: dict[bytes, tuple[float, tuple[int, ...]]] = {}
        for clause in beam:
            passing = truth & truth[list(clause)].all(0)
            fired = np.logical_or.reduceat(passing, starts, axis=1)
            gains = fired @ worth - costs - costs[list(clause)].sum()
            if gains.max() > best[0] + 1e-9:
                best = gains.max(), tuple(sorted({*clause, int(gains.argmax())}))
            hopes = gains - 0.75 * (fired @ np.minimum(worth, 0))
            for row in np.argsort(-hopes, kind="stable")[: 2 * _BEAM].tolist():
                if row and hopes[row] > wider.get(key := passing[row].tobytes(), (-np.inf,))[0]:
                    wider[key] = hopes[row], (*clause, row)
        beam = [clause for _, clause in sorted(wider.values(), reverse=True)[:_BEAM]]
    return best[1]
