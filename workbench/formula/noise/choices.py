"""The error of steps that only move values, or choose among them."""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.formula.evaluation.selection import Selection, lengths, whole
from workbench.formula.language import FUNCTIONS
from workbench.formula.noise.model import EXACT, SIGMAS, Error, error_of
from workbench.formula.tree import Node

if TYPE_CHECKING:
    from workbench.formula.noise.propagate import Aspect, Noise


def moved(noise: Noise, node: Node, selection: Selection) -> Error:
    if node.op == "view" and (node.get("dtype") or not node.args[0].args):
        return EXACT
    seen: list[Error] = []

    def variance(operand: Node, selection: Selection) -> Any:
        seen.append(noise.at(operand, selection))
        return seen[-1].total

    def jumps(side: int) -> Aspect:
        return lambda operand, selection: (noise.at(operand, selection).jumps or (0.0, 0.0))[side]

    total = noise.rerun(node, selection, variance, fill=0)
    below = above = 0.0
    if any(error.jumps for error in seen):
        below, above = (noise.rerun(node, selection, jumps(side), fill=0) for side in (0, 1))
    if "index" in FUNCTIONS[node.op].operands:
        lower, higher = from_other_indexes(noise, node, selection)
        below, above = below + lower, above + higher
    return error_of(total, below, above)


def from_other_indexes(noise: Noise, node: Node, selection: Selection) -> tuple[Any, Any]:
    """The jumps of a gather or scatter whose index comes from a near tie."""
    index = node.args[1]
    jumps = noise.at(index, whole(noise.evaluator.type(index).shape)).jumps
    if jumps is None:
        return 0.0, 0.0
    axis, shape = noise.evaluator.type(node).options["axis"], noise.evaluator.type(node.args[0]).shape
    last = (math.prod(shape) if axis is None else shape[axis]) - 1
    own = noise.evaluator.full(index)
    others = (np.minimum(own + step[0], last).astype(np.int64) for step in (-jumps[0], jumps[1]))
    results = [noise.rerun(node, selection, noise.values, index=other) for other in others]
    return _distances(noise.values(node, selection), results)


def _distances(values: np.ndarray, others: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """How far below and above the values the other results lie."""
    lowest, highest = (functools.reduce(choose, others, values) for choose in (np.fmin, np.fmax))
    finite = np.isfinite(values)
    return np.where(finite, values - lowest, 0), np.where(finite, highest - values, 0)


def _at_end(noise: Noise, side: int) -> Aspect:
    """An operand's values at the low end (0) or the high end (1) of their errors."""

    def end(operand: Node, selection: Selection) -> np.ndarray:
        distance = noise.at(operand, selection).reach()[side]
        return noise.values(operand, selection) + (distance if side else -distance)

    return end


def extreme(noise: Noise, node: Node, selection: Selection) -> Error:
    kind = noise.evaluator.type(node).kind
    ends = [noise.rerun(node, selection, _at_end(noise, side)) for side in (0, 1)]
    below, above = _distances(noise.values(node, selection), ends)
    even = (below <= 2 * above) & (above <= 2 * below) & (kind == "float")
    variance = np.where(even, np.maximum(below, above) / SIGMAS, 0) ** 2
    return error_of(variance, np.where(even, 0, below), np.where(even, 0, above))


def ranked(noise: Noise, node: Node, selection: Selection) -> Error:
    """An index may jump to that of a value which is nearly equal to the chosen one."""
    axes = tuple(axis + 1 for axis in noise.evaluator.call(node, selection).axes())
    low, high = _at_end(noise, 0), _at_end(noise, 1)

    def tilted(side: bool) -> Aspect:
        def values(operand: Node, selection: Selection) -> Any:
            own = np.broadcast_to(noise.values(operand, selection), lengths(selection))
            if node.op == "argsort":  # every second value in order goes up, so that near neighbours change places
                marked = np.argsort(np.argsort(own, axes[0]), axes[0]) % 2 == 0
            else:
                marked = own == (np.max if node.op == "argmax" else np.min)(own, axes, keepdims=True)
            return np.where(marked == side, high(operand, selection), low(operand, selection))

        return values

    others = [noise.rerun(node, selection, tilted(side)) for side in (False, True)]
    return error_of(0.0, *_distances(noise.values(node, selection), others))
