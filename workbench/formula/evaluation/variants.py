"""Many variants of one formula on a small block of its result, all at once.

Variants that replace the same nodes share every later step, so they run as a stack along the leading axis. Only the
part of each node that reaches the block is worked out. A variant then costs little more than its own step.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from workbench.case.dtypes import widen
from workbench.formula.evaluation.evaluator import Evaluator
from workbench.formula.evaluation.maps import applied
from workbench.formula.evaluation.pieces import BLAS_SPEED, is_huge
from workbench.formula.evaluation.selection import (
    MOST_VALUES,
    Selection,
    broadcasts_to,
    lengths,
    narrow,
    pick,
    whole,
    with_rank,
)
from workbench.formula.evaluation.sources import Sources, has_sources, moved_part
from workbench.formula.language import FUNCTIONS
from workbench.formula.primitives.convert import convert
from workbench.formula.tree import Node, walk

Changes = Mapping[Node, Node]


class Variants:
    def __init__(self, evaluator: Evaluator, root: Node, block: Selection) -> None:
        self.evaluator, self.root, self.block = evaluator, root, block
        self._sources: dict[tuple[Node, Selection], Sources] = {}
        self._unchanged: dict[tuple[Node, Selection], np.ndarray] = {}
        self._stack: dict[tuple[Node, Selection], np.ndarray] = {}
        self._changes: Sequence[Changes] = [{}]
        # One run through every real step shows which parts of the formula reach the block.
        self._changed = {node: self._can_stack(node) and evaluator.type(node).kind == "float" for node in walk(root)}
        self._nodes = set(self._changed)
        self._operand(root, block)
        self.reached = {node for node, _ in self._stack} | set(walk(*(node for node, _ in self._unchanged)))
        self._unchanged |= self._stack

    def can_replace(self, changes: Changes) -> bool:
        """Whether each new node fits the place of the old one, and every later step can run on a stack."""
        shapes = [(self.evaluator.type(old).shape, self.evaluator.type(new).shape) for old, new in changes.items()]
        fit = all(broadcasts_to(new, old) for old, new in shapes)
        return fit and self._below_unstackable.isdisjoint(changes)

    @functools.cached_property
    def _below_unstackable(self) -> set[Node]:
        return set(walk(*(arg for node in walk(self.root) if not self._can_stack(node) for arg in node.args)))

    def _can_stack(self, node: Node) -> bool:
        function = FUNCTIONS.get(node.op)
        if function is None or function.family == "source" or node.op in ("view", "store"):
            return False
        needs_all = not has_sources(self.evaluator, node) and (function.whole or function.family == "move")
        return not (needs_all and is_huge(self.evaluator, node))

    def stored(self, variants: Sequence[Changes]) -> np.ndarray:
        """One row for each variant, as the output would hold it. All of them replace the same nodes."""
        self._changed = dict.fromkeys(variants[0], True)
        largest = max(
            values.size for (node, _), values in self._unchanged.items() if self._is_changed(node) or node is self.root
        )
        count = max(MOST_VALUES // 4 // max(largest, 1), 1)
        rows = []
        for start in range(0, len(variants), count):
            self._changes, self._stack = variants[start : start + count], {}
            values = convert(self._operand(self.root, self.block), self.evaluator.output.dtype)
            rows.append(np.broadcast_to(values, self._shape(self.block)).reshape(len(self._changes), -1))
        return np.concatenate(rows)

    def stored_alone(self, tree: Node) -> np.ndarray:
        """One row for any other formula. What it shares with the first is not worked out again."""
        self._changes, self._stack = [{}], {}
        self._changed = {node: self._can_stack(node) and node not in self._nodes for node in walk(tree)}
        values = convert(self._operand(tree, self.block), self.evaluator.output.dtype)
        return np.broadcast_to(values, self._shape(self.block)).reshape(1, -1)

    def _shape(self, selection: Selection) -> tuple[int, ...]:
        return len(self._changes), *lengths(selection)[1:]

    def _is_changed(self, node: Node) -> bool:
        if node not in self._changed:
            self._changed[node] = any(map(self._is_changed, node.args))
        return self._changed[node]

    def _operand(self, node: Node, selection: Selection) -> np.ndarray:
        return with_rank(self._at(node, narrow(selection, self.evaluator.type(node).shape)), len(selection))

    def _at(self, node: Node, selection: Selection) -> np.ndarray:
        key = (node, selection)
        if not self._is_changed(node):
            if key not in self._unchanged:
                values = self.evaluator.at(node, selection)
                values = values.astype(self.evaluator.real, copy=False) if values.dtype.kind == "f" else values
                self._unchanged[key] = np.broadcast_to(values, lengths(selection))
            return self._unchanged[key]
        if key not in self._stack:
            values = self._stack[key] = widen(self._worked_out(node, selection))
            self.evaluator.spend(values.size // 2)
        return self._stack[key]

    def _worked_out(self, node: Node, selection: Selection) -> np.ndarray:
        evaluator = self.evaluator
        if node in self._changes[0]:
            members = [evaluator.operand(changes[node], selection) for changes in self._changes]
            stack = np.empty(self._shape(selection), functools.reduce(np.promote_types, {m.dtype for m in members}))
            for row, member in enumerate(members):
                stack[row] = member[0]
            return stack
        function = FUNCTIONS[node.op]
        if function.family == "map":
            return applied(evaluator, node, [self._operand(arg, selection) for arg in node.args])
        new_index = "index" in function.operands and self._is_changed(node.args[1])
        if has_sources(evaluator, node) and not new_index:
            return moved_part(evaluator, node, selection, self._at, self._sources)
        if node.op == "take" and not self._is_changed(node.args[0]):
            return self._taken(node, selection)
        if function.whole or function.family == "move":
            return np.concatenate([self._alone(node, selection, row) for row in range(len(self._changes))])
        evaluator.spend(len(self._changes) * math.prod(lengths(selection)) * evaluator.terms(node) // (2 * BLAS_SPEED))
        return function.run(dataclasses.replace(evaluator.call(node, selection), at=self._at))

    def _taken(self, node: Node, selection: Selection) -> np.ndarray:
        """Unchanged values, by changed indexes."""
        (x, index), axis = node.args, self.evaluator.type(node).options["axis"]
        values = self.evaluator.full(x).ravel() if axis is None else self.evaluator.full(x)
        first = (axis or 0) % values.ndim
        last = first + len(self.evaluator.type(index).shape)
        values = pick(values, (*selection[:first], range(values.shape[first]), *selection[last:]))[0]
        indexes = self._at(index, selection[first:last]).astype(np.int64) % values.shape[first]
        return np.moveaxis(np.take(values, indexes, first), first, 0)

    def _alone(self, node: Node, selection: Selection, row: int) -> np.ndarray:
        """One variant of a step that needs its operands whole."""
        evaluator, function = self.evaluator, FUNCTIONS[node.op]

        def full(operand: Node) -> np.ndarray:
            if not self._is_changed(operand):
                return evaluator.full(operand)
            if is_huge(evaluator, operand):
                raise OverflowError(operand.op)
            values = self._at(operand, whole(evaluator.type(operand).shape))
            return values[min(row, len(values) - 1), ...]

        index: Any = None
        if "index" in function.operands:  # a variant may send an index out of range, which must not stop the others
            known = evaluator.full(node.args[1])
            index = np.clip(full(node.args[1]).astype(np.int64), min(known.min(), 0), known.max())
        call = evaluator.call(node, selection)
        call = dataclasses.replace(call, at=lambda operand, part: pick(full(operand), part), full=full, index=index)
        result = np.asarray(function.run(call))
        evaluator.spend(result.size)
        return widen(pick(result, selection) if function.whole else result)
