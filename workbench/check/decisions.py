"""Ties and near ties. The noise lets each element go either way, but a kernel takes each decision once."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from workbench.case.dtypes import kind_of, widen
from workbench.check.elements import Checker, Element
from workbench.check.indexes import ranking
from workbench.check.sample import Sample
from workbench.check.tally import tally
from workbench.compare.distance import same_bits
from workbench.formula.evaluation.selection import whole
from workbench.formula.language import family
from workbench.formula.primitives.elementwise import CONVERSIONS
from workbench.formula.tree import Node, rebuild, substitute, walk

_TRIALS = 16
_KEEP_VALUES = ("reshape", "squeeze", "expand_dims", *CONVERSIONS)


def contradicts(shown: Checker, other: Checker) -> bool:
    """Whether an output is wrong once it has to follow the indexes or the exponents that another one shows."""
    evaluator, used = other.evaluator, set(walk(other.tree))
    steps = list(_last_steps(shown.tree))
    is_whole = kind_of(shown.survey.observed.dtype) == "int" or any(map(_is_power_of_two, steps))
    shared = [node for node in steps if node in used and node.args]
    if not is_whole or not shared or other.noise.is_exact(shared[0]):
        return False
    actual = shown.survey.observed.ravel()
    tipped = ~same_bits(actual, Sample(shown.evaluator, shown.survey.observed).predict(shown.tree))
    values, decided = widen(actual).astype(np.float64), {}
    for node in steps:
        own = widen(evaluator.full(node)) if node in shared else None
        if own is not None and own.size == values.size:
            decided[node] = evaluator.holding(
                np.where(tipped, values, own.ravel()).astype(own.dtype).reshape(own.shape)
            )
        values = _undone(node, values)
    return bool(decided) and bool(tally(Checker(other.survey, substitute(other.tree, decided))).wrong)


def _last_steps(node: Node) -> Iterator[Node]:
    """The root, and the values beneath it that can be worked out from it."""
    yield node
    if _is_power_of_two(node):
        yield from _last_steps(node.args[-1])
    elif _is_offset(node) or node.op in _KEEP_VALUES:
        yield from _last_steps(node.args[0])


def _is_power_of_two(node: Node) -> bool:
    return node.op == "exp2" or node.op == "power" and node.args[0].get("value") == 2


def _is_offset(node: Node) -> bool:
    return node.op in ("add", "subtract") and node.args[1].op == "constant"


def _undone(node: Node, values: np.ndarray) -> np.ndarray:
    if _is_power_of_two(node):
        return np.log2(values)
    if _is_offset(node):
        return values + node.args[1].get("value") * (-1 if node.op == "add" else 1)
    return values


def lies_between_indexes(checker: Checker) -> bool:
    """After further steps, the noise of an index is a range. Whether most that differ are no near tie's own result."""
    evaluator, tree, observed = checker.evaluator, checker.tree, checker.survey.observed
    if ranking(tree) or kind_of(observed.dtype) != "int":
        return False
    ranks = [node for node in walk(tree) if family(node) == "rank" and not checker.noise.is_exact(node)]
    if not ranks:
        return False
    differing = np.flatnonzero(observed.ravel() != Sample(evaluator, observed).predict(tree))
    if not len(differing):
        return False
    sample, random = Sample(evaluator, observed, differing), np.random.default_rng(0)
    operands = {node: evaluator.full(node.args[0]) for node in ranks}
    reaches = {
        node: np.maximum(*checker.noise.at(node.args[0], whole(x.shape)).reach()) for node, x in operands.items()
    }

    def shaken(old: Node, new: Node) -> Node:
        if old not in operands:
            return new
        shift = reaches[old] * random.uniform(-1, 1, operands[old].shape)
        return new.with_args(evaluator.holding(operands[old] + shift.reshape(operands[old].shape)))

    seen = np.any([sample.predict(rebuild(tree, shaken)) == sample.actual for _ in range(_TRIALS)], axis=0)
    return bool(seen.mean() < 0.5)


def errs_only_at_free_ties(checker: Checker) -> bool:
    """Whether each row with a wrong element depends on an order of equal values that the formula leaves open."""
    tree, survey = checker.tree, checker.survey
    other = rebuild(tree, lambda old, new: new.with_options(ties="last") if old.get("ties") == "any" else new)
    if other is tree or ranking(tree) or not survey.observed.ndim:
        return False
    everything, width = Sample(checker.evaluator, survey.observed), survey.observed.shape[-1]
    depends = ~same_bits(everything.predict(tree), everything.predict(other))
    wrong = checker.classes_of(everything) == Element.WRONG
    wrong_rows, tied_rows = (np.asarray(marks.reshape(-1, width).any(1)) for marks in (wrong, depends))
    # Where most rows have such a tie, that says nothing about the errors.
    return bool(wrong_rows.any() and tied_rows[wrong_rows].all() and (tied_rows.mean() < 0.5 or wrong.mean() < 0.1))
