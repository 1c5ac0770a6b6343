"""Judge the result of `argmax`, `argmin` or `argsort` by the values that it points to."""

from __future__ import annotations

import numpy as np

from workbench.case.dtypes import widen
from workbench.formula.evaluation.selection import Points, Selection, lengths, whole
from workbench.formula.language import family
from workbench.formula.noise.propagate import Noise
from workbench.formula.tree import Node, call, substitute


def ranking(tree: Node) -> tuple[Node, Node] | None:
    """The ranking step whose results the tree only rearranges, and the tree of their positions in that step."""
    while tree.op in ("int32", "int64"):
        tree = tree.args[0]
    node = tree
    while len(node.args) == 1 and family(node) == "move":
        node = node.args[0]
    if family(node) != "rank" or node.get("times") is not None:
        return None
    return node, substitute(tree, {node: call("position", of=node)})


def points_to_a_tie(noise: Noise, selection: Selection, actual: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """Where the actual index points to a value that a correct kernel may rank in the expected one's place."""
    evaluator, found = noise.evaluator, ranking(noise.root)
    assert found is not None
    rank, places = found
    if noise.is_exact(rank) and rank.get("ties") != "any":
        return np.zeros(actual.shape, bool)

    def flat(tree: Node) -> np.ndarray:
        return np.broadcast_to(evaluator.operand(tree, selection), lengths(selection)).ravel().astype(np.int64)

    positions, chosen = flat(places), widen(actual).ravel().astype(np.int64)
    inside = (chosen >= 0) & (chosen < evaluator.terms(rank))
    ends = []
    for index in (flat(noise.root), np.where(inside, chosen, 0)):
        where = _in_operand(noise, rank, positions, index)
        values = evaluator.at(rank.args[0], where).ravel()
        below, above = noise.at(rank.args[0], where).each(np.ravel).reach(noise.model.gain)
        ends.append((values, values - below, values + above))
    (a, a_low, a_high), (b, b_low, b_high) = ends
    equal = (a == b) | (a != a) & (b != b)
    near = (a_low <= b_high) & (b_low <= a_high) & (a_low < a_high) | (b_low < b_high) & (b_low <= a) & (a <= b_high)
    tied = inside & np.where(equal, rank.get("ties") == "any", near)
    if rank.op == "argsort" and tied.any():
        everywhere = np.broadcast_to(evaluator.operand(places, whole(observed.shape)), (1, *observed.shape)).ravel()
        if len(np.unique(everywhere)) < len(everywhere):  # a formula that repeats one index does not excuse several
            return np.zeros(actual.shape, bool)
        taken, counts = np.unique(_keys(noise, rank, everywhere, widen(observed).ravel()), return_counts=True)
        tied &= ~np.isin(_keys(noise, rank, positions, chosen), taken[counts > 1])
    return tied.reshape(actual.shape)


def _keys(noise: Noise, rank: Node, positions: np.ndarray, index: np.ndarray) -> np.ndarray:
    """One number for each element of the operand, so that an element that is chosen twice shows."""
    where = _in_operand(noise, rank, positions, np.clip(index, 0, noise.evaluator.terms(rank) - 1).astype(np.int64))
    return np.ravel_multi_index([part.indexes for part in where], noise.evaluator.type(rank.args[0]).shape)


def _in_operand(noise: Noise, rank: Node, positions: np.ndarray, index: np.ndarray) -> tuple[Points, ...]:
    """The operand's element that an index chooses, for each of these positions of the ranking's result."""
    shape, axes = noise.evaluator.type(rank.args[0]).shape, noise.evaluator.call(rank, ()).axes()
    kept = shape if rank.op == "argsort" else [1 if axis in axes else n for axis, n in enumerate(shape)]
    coordinates = list(np.unravel_index(positions, kept))
    for axis, along in zip(axes, np.unravel_index(index, [shape[axis] for axis in axes])):
        coordinates[axis] = along
    return tuple(map(Points, coordinates))
