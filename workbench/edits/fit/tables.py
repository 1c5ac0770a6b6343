"""Solve for all the values of a small step. A short table of constants, such as the slope of each head, is an edit."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

import numpy as np

from workbench.case.dtypes import widen
from workbench.edits.context import Edit, EditContext
from workbench.edits.fit.invert import observed_at
from workbench.formula.desugar import as_tensor
from workbench.formula.evaluation.selection import scattered
from workbench.formula.tree import Node, call, constant, walk
from workbench.messages import first_few, later

_LONGEST = 64
_MOST_TABLES = 4
_EACH = 32  # elements of the output for each entry
_STEPS = 10
_ENTRY_COST = 12  # bits

Results = Callable[[np.ndarray], np.ndarray]  # some elements of the output, from the table's values


def solved_tables(context: EditContext) -> Iterator[Edit]:
    tables = [node for node in context.nodes if _is_a_table(context, node)]
    last = [node for node in tables if any(user not in tables for user in context.users[node])]
    for node in context.first(_MOST_TABLES, last):
        right = widen(context.evaluator.full(node)).astype(np.float64).ravel()
        positions = np.unique(np.random.default_rng(0).integers(0, context.observed.size, _EACH * len(right)))
        values = solved_values(context, node, positions)
        if changed := int(np.count_nonzero(values != right)):
            shown = {"values": _shown(values), "right": _shown(right)}
            summary = later("{subject} holds {values}, in place of {right}")
            cost = 10 + _ENTRY_COST * changed
            yield context.edit(node, _written(context, node, values), cost, "wrong constant", summary, **shown)


def _is_a_table(context: EditContext, node: Node) -> bool:
    is_short = context.kind(node) == "float" and 1 < math.prod(context.shape(node)) <= _LONGEST
    return is_short and not any(part.get("name") in context.evaluator.case.tensors for part in walk(node))


def _shown(values: np.ndarray) -> str:
    return first_few([f"{value:.3g}" for value in values], 6)


def _written(context: EditContext, node: Node, values: np.ndarray) -> Node:
    entries = as_tensor(Node("tuple", tuple(constant(float(f"{value:.7g}")) for value in values)))
    return call("reshape", entries, shape=context.shape(node))


def solved_values(context: EditContext, node: Node, positions: np.ndarray) -> np.ndarray:
    """The node's values that give the output at these positions, by Newton's method on all of them at once.

    That works where each element of the output depends on one of them. Those that cannot be improved are left.
    """
    right = widen(context.evaluator.full(node)).astype(np.float64).ravel()
    selection = scattered(context.observed.shape, positions)
    actual = widen(observed_at(context, positions)).astype(np.float64)

    def results(values: np.ndarray) -> np.ndarray:
        tree = context.replaced({node: context.evaluator.holding(values.reshape(context.shape(node)))})
        return np.broadcast_to(context.evaluator.operand(tree, selection).ravel(), len(positions)).astype(np.float64)

    entries = _entries_used(results, right)

    def totals(terms: np.ndarray) -> np.ndarray:
        return np.bincount(entries, np.nan_to_num(terms, posinf=0, neginf=0), len(right))[: len(right)]

    values = right
    for _ in range(_STEPS):
        now, nudges = results(values), _nudges(values)
        slopes = results(values + nudges) - now
        values = values + nudges * np.nan_to_num(totals(slopes * (actual - now)) / totals(slopes * slopes))
    is_better = totals((actual - results(values)) ** 2) < totals((actual - results(right)) ** 2) / 4
    return np.where(is_better & np.isfinite(values), values, right)


def _nudges(values: np.ndarray) -> np.ndarray:
    return 1e-6 * np.where(values == 0, 1, abs(values))


def _entries_used(results: Results, values: np.ndarray) -> np.ndarray:
    """For each result, the entry that it depends on, found one bit of its index at a time."""
    plain, index = results(values), np.arange(len(values))
    bits = [1 << bit for bit in range((len(values) - 1).bit_length())]
    return np.sum([bit * (results(values + _nudges(values) * (index & bit > 0)) != plain) for bit in bits], axis=0)
