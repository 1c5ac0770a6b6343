"""Which values of a formula nothing can predict: garbage, reads outside a storage, unrecorded old contents."""

from __future__ import annotations

import dataclasses
import functools

import numpy as np

from workbench.formula.evaluation.evaluator import Evaluator
from workbench.formula.evaluation.selection import Selection, lengths, narrow, pick, whole, with_rank
from workbench.formula.evaluation.sources import maps_one_axis
from workbench.formula.language import FUNCTIONS
from workbench.formula.tree import Node, walk

_SOURCES = {"garbage", "unjudged", "unwritten", "before", "view", "remap"}


def unknown(evaluator: Evaluator, root: Node, selection: Selection) -> np.ndarray | None:
    """A mask over the selection, or None where the formula has no source of unknown values."""
    suspect: set[Node] = set()
    for node in walk(root):
        recorded = node.op in ("unwritten", "before") and evaluator.output.before is not None
        inside = node.op == "remap" and maps_one_axis(evaluator, node)
        if node.op in _SOURCES and not (recorded or inside) or not suspect.isdisjoint(node.args):
            suspect.add(node)
    if not suspect:
        return None
    return np.broadcast_to(_Masks(evaluator, suspect).operand(root, selection), lengths(selection))


class _Masks:
    """Closures that call each other would form a cycle, and keep every block's values until a full collection."""

    def __init__(self, evaluator: Evaluator, suspect: set[Node]) -> None:
        self.evaluator, self.suspect = evaluator, suspect
        self._known: dict[tuple[Node, Selection], np.ndarray] = {}

    def operand(self, node: Node, selection: Selection) -> np.ndarray:
        return with_rank(self.mask(node, narrow(selection, self.evaluator.type(node).shape)), len(selection))

    def full(self, node: Node) -> np.ndarray:
        return self.mask(node, whole(self.evaluator.type(node).shape))[0, ...]

    def mask(self, node: Node, selection: Selection) -> np.ndarray:
        if (node, selection) not in self._known:
            self._known[node, selection] = self._worked_out(node, selection)
        return self._known[node, selection]

    def _worked_out(self, node: Node, selection: Selection) -> np.ndarray:
        evaluator, suspect, operand, full, mask = self.evaluator, self.suspect, self.operand, self.full, self.mask
        function, shape = FUNCTIONS.get(node.op), lengths(selection)
        if node not in suspect and suspect.isdisjoint(node.args) or function is None:
            return np.broadcast_to(node in suspect and (not node.args or any(full(a).any() for a in node.args)), shape)
        if node.op == "where":
            condition, a, b = (operand(arg, selection) for arg in node.args)
            return np.broadcast_to(condition | np.where(evaluator.operand(node.args[0], selection) != 0, a, b), shape)
        if function.family == "map":
            return np.broadcast_to(functools.reduce(np.logical_or, (operand(a, selection) for a in node.args)), shape)
        call = evaluator.call(node, selection)
        if function.family == "move":
            result = function.run(dataclasses.replace(call, at=mask, full=full, missing=True))
            return (pick(result, selection) if function.whole else result) != 0
        if not any(full(arg).any() for arg in node.args):
            return np.broadcast_to(False, shape)
        if function.family == "rank" or evaluator.type(node).kind == "bool":
            return np.broadcast_to(True, shape)
        # NaN reaches exactly the results that a term goes into.
        poisoned = dataclasses.replace(
            call,
            at=lambda node, selection: np.where(mask(node, selection), np.nan, 1.0),
            full=lambda node: np.where(full(node), np.nan, 1.0),
            options=call.options | {"accumulate": None},
        )
        result = np.isnan(function.run(poisoned))
        return pick(result, selection) if function.whole else result
