"""Where each value of a move comes from, so that only that part of its operands has to be worked out."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from workbench.case import Shape
from workbench.formula.evaluation.selection import Selection, lengths, narrow, pick
from workbench.formula.language import FUNCTIONS
from workbench.formula.primitives.function import Call
from workbench.formula.tree import Node

if TYPE_CHECKING:
    from workbench.formula.evaluation.evaluator import Evaluator

At = Callable[[Node, Selection], np.ndarray]
_PERMUTING = ("transpose", "swapaxes", "moveaxis")
_RESHAPING = ("reshape", "squeeze", "expand_dims", "subscript")
_LONGEST_CHECKED = 1 << 16
_MOST_PARTS = 64
_MOST_NUMBERED = 1 << 25  # elements of the operands


class _Part(NamedTuple):
    operand: Node
    block: Selection  # of the operand, and no larger than is needed
    sources: np.ndarray  # row-major positions in that block
    targets: np.ndarray  # and in the selection


class Sources(NamedTuple):
    shape: Shape
    parts: list[_Part]
    fill: Any  # what the other places hold

    def gathered(self, at: At) -> np.ndarray:
        """The move's values, from a function that gives its operands'. They may be stacked on the leading axis."""
        size = math.prod(self.shape)
        taken = []
        for part in self.parts:
            values = at(part.operand, part.block)
            values = np.broadcast_to(values, (len(values), *lengths(part.block)[1:]))
            taken.append(values.reshape(len(values), -1).take(part.sources, axis=1))
        if len(taken) == 1 and taken[0].shape[1] == size:
            return taken[0].reshape(len(taken[0]), *self.shape)
        dtype = np.result_type(*taken, self.fill)
        result = np.full((max(map(len, taken), default=1), size), self.fill, dtype)
        for part, values in zip(self.parts, taken):
            result[:, part.targets] = values
        return result.reshape(len(result), *self.shape)


def _data(node: Node) -> list[Node]:
    """The operands whose values are moved."""
    return [node.args[0]] if "index" in FUNCTIONS[node.op].operands else list(dict.fromkeys(node.args))


def moved_part(evaluator: Evaluator, node: Node, block: Selection, at: At, known: dict) -> np.ndarray:
    """A block of a move, from a function that gives blocks of its operands. `known` remembers the sources."""
    function, call = FUNCTIONS[node.op], evaluator.call(node, block)
    if (kept := kept_axes(evaluator, node)) is not None:
        return _with_kept_axes(node.args[0], kept, block, at)
    if maps_one_axis(evaluator, node):
        return function.run(dataclasses.replace(call, at=at))
    if _takes_from_lines(evaluator, node):
        return _taken_from_lines(call, at)
    if (node, block) not in known:
        known[node, block] = _sources_of(evaluator, node, block)
    return known[node, block].gathered(at)


def kept_axes(evaluator: Evaluator, node: Node) -> tuple[int | None, ...] | None:
    """The result's axis for each axis of the operand, if a move only reorders axes or changes those of length 1."""
    if node.op not in (*_PERMUTING, *_RESHAPING):
        return None
    before, after = evaluator.type(node.args[0]).shape, evaluator.type(node).shape
    call = evaluator.call(node, ())
    if node.op in _PERMUTING:
        order = FUNCTIONS[node.op].run(dataclasses.replace(call, full=lambda _: np.empty(range(len(before))))).shape
        return tuple(map(order.index, range(len(before))))
    key = call.options.get("key")
    has_steps = any(isinstance(part, slice) and part.step for part in (key if isinstance(key, tuple) else [key]))
    if has_steps or [n for n in before if n != 1] != [n for n in after if n != 1]:
        return None
    long = (axis for axis, n in enumerate(after) if n != 1)
    return tuple(None if n == 1 else next(long) for n in before)


def _with_kept_axes(operand: Node, kept: tuple[int | None, ...], selection: Selection, at: At) -> np.ndarray:
    part = tuple(range(1) if axis is None else selection[axis] for axis in kept)
    values = at(operand, part)
    values = np.broadcast_to(values, (len(values), *lengths(part)[1:]))
    order = np.argsort([-1, *(axis or 0 for axis in kept)], kind="stable")
    points, *spans = lengths(selection)
    return np.broadcast_to(values.transpose(order).reshape(len(values), *spans), (max(points, len(values)), *spans))


def maps_one_axis(evaluator: Evaluator, node: Node) -> bool:
    """Whether a node is a `remap` along one short axis that stays inside it."""
    if node.op != "remap" or node.get("axis") is None:
        return False
    if (n := evaluator.type(node).shape[evaluator.call(node, ()).axis()]) > _LONGEST_CHECKED:
        return False
    taken = evaluator.rule(node.get("source"), np.arange(n), n)
    return bool(n and taken.min() >= 0 and taken.max() < n)


def _takes_from_lines(evaluator: Evaluator, node: Node) -> bool:
    return node.op == "take_along_axis" and len(evaluator.type(node.args[1]).shape) > 1


def _taken_from_lines(call: Call, at: At) -> np.ndarray:
    axis, shape = call.axis(), call.shapes[0]
    part = narrow((*call.selection[:axis], range(shape[axis]), *call.selection[axis + 1 :]), shape)
    lines = at(call.node.args[0], part)
    index = pick(np.broadcast_to(call.indexes(1), call.shape), call.selection)
    return np.take_along_axis(np.broadcast_to(lines, (len(lines), *lengths(part)[1:])), index, axis + 1)


def has_sources(evaluator: Evaluator, node: Node) -> bool:
    if FUNCTIONS[node.op].family != "move" or node.op in ("view", "store"):
        return False
    if kept_axes(evaluator, node) is not None or maps_one_axis(evaluator, node) or _takes_from_lines(evaluator, node):
        return True
    return sum(math.prod(evaluator.type(operand).shape) for operand in _data(node)) <= _MOST_NUMBERED


def _sources_of(evaluator: Evaluator, node: Node, block: Selection) -> Sources:
    """Number the operands' elements from 1, and move the numbers."""
    firsts, count = {}, 1
    for operand in _data(node):
        firsts[operand] = count
        count += math.prod(evaluator.type(operand).shape)
    numbers = _numbers(1 << count.bit_length())

    def full(operand: Node) -> np.ndarray:
        shape = evaluator.type(operand).shape
        return numbers[firsts[operand] :][: math.prod(shape)].reshape(shape)

    function, call = FUNCTIONS[node.op], evaluator.call(node, block)
    options = call.options | {"fill": 0} if "fill" in call.options else call.options
    numbered = dataclasses.replace(call, at=lambda operand, part: pick(full(operand), part), full=full, options=options)
    moved = np.asarray(function.run(numbered))
    moved = np.broadcast_to(pick(moved, block) if function.whole else moved, lengths(block)).ravel()
    parts = []
    for operand, first in firsts.items():
        shape = evaluator.type(operand).shape
        targets = np.flatnonzero((moved >= first) & (moved < first + math.prod(shape)))
        if len(targets):
            parts += _parts(operand, shape, moved[targets] - first, targets)
    evaluator.spend(8 * moved.size, calls=4)
    return Sources(lengths(block)[1:], parts, call.options.get("fill", False))


def _parts(operand: Node, shape: Shape, positions: np.ndarray, targets: np.ndarray) -> list[_Part]:
    """One block, or one for each of a few rows or pages that lie far apart."""
    if not shape:
        return [_Part(operand, (), positions, targets)]
    indexes = np.unravel_index(positions, shape)
    block = tuple(range(index.min(), index.max() + 1) for index in indexes)
    is_mostly_unused = math.prod(lengths(block)) > max(8 * len(positions), _LONGEST_CHECKED)
    if is_mostly_unused and 1 < len(rows := np.unique(indexes[0])) <= _MOST_PARTS:
        masks = (indexes[0] == row for row in rows)
        return [part for mask in masks for part in _parts(operand, shape, positions[mask], targets[mask])]
    inside = tuple(index - span.start for index, span in zip(indexes, block))
    return [_Part(operand, block, np.ravel_multi_index(inside, lengths(block)[1:]), targets)]


@functools.lru_cache(maxsize=4)
def _numbers(count: int) -> np.ndarray:
    return np.arange(count, dtype=np.int32)
