"""Right values in wrong places: look up what a node must have held among what it does hold, and fit the address."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator

import numpy as np

from workbench.case import Shape, dense_strides
from workbench.case.dtypes import widen
from workbench.edits.address.addresses import IS_READ, shift_words
from workbench.edits.context import Edit, EditContext, literal_cost
from workbench.edits.fit.invert import required
from workbench.formula.language import family
from workbench.formula.tree import Node, call
from workbench.messages import later, listed, tr

_REACH = (-3, -2, -1, 1, 2, 3, 4, 5)  # the neighbours, along each axis, that vote on a stride
_MOST_MATCHES = 400
_MOST_SEARCHED = 1 << 22
_NOISE = 2.0**-21


def moved_reads(context: EditContext) -> Iterator[Edit]:
    if not context.observed.shape:
        return
    held = [
        n
        for n in context.elementwise_path
        if n is context.tree or family(n) not in ("map", "source") and n.op != "constant"
    ]
    yield from context.at_each(context.first(5, held[::-1])[::-1], _moved_read)


def _moved_read(context: EditContext, node: Node) -> Iterator[Edit]:
    shape = context.observed.shape
    anchors = context.wrong[np.unique(np.linspace(0, len(context.wrong) - 1, 4).astype(int))]
    indexes = np.stack(np.unravel_index(anchors, shape), -1)
    # For each anchor, axis and neighbour: its index, kept inside the output.
    around = indexes[:, None, None] + np.eye(len(shape), dtype=int)[:, None] * np.array([0, *_REACH])[:, None]
    valid = ((around >= 0) & (around < shape)).all(-1)
    positions = np.ravel_multi_index(tuple(np.moveaxis(around, -1, 0)), shape, mode="clip")
    tensor = context.evaluator.tensor(node)
    own = context.shape(node)
    if math.prod(own) < 2 or not context.can_hold(node) or context.kind(node) == "bool":
        return
    storage = tensor.storage if tensor else context.evaluator.full(node).ravel()
    strides, offset = (tensor.strides, tensor.offset) if tensor else (dense_strides(own), 0)
    usual = (0,) * (len(shape) - len(own)) + tuple(step * (n > 1) for n, step in zip(own, strides))
    low, high = (end.reshape(positions.shape) for end in required(context, node, positions.ravel()))
    if np.isnan(low).all():
        return
    if context.kind(node) == "float":
        slack = _NOISE * (8 if node.args else 1) * (abs(low) + np.nanmedian(abs(low)))
        low, high = low - slack, high + slack
    low[~valid] = np.nan
    found: Counter[tuple[Shape, int]] = Counter()
    for index, lows, highs in zip(indexes, low, high):
        nominal = offset + int(index @ usual)
        for steps, source, votes in _fit(storage, nominal, usual, lows, highs):
            found[steps, source - int(index @ steps)] += votes
    for (steps, start), _ in found.most_common(3):
        yield _edit(context, node, usual, offset, steps, start)


def _fit(
    storage: np.ndarray, nominal: int, usual: Shape, low: np.ndarray, high: np.ndarray
) -> Iterator[tuple[Shape, int, int]]:
    """The strides, and the anchor's address, that the most neighbours agree with."""
    first = max(0, min(nominal - _MOST_SEARCHED // 2, storage.size - _MOST_SEARCHED))
    values = widen(storage[first : first + _MOST_SEARCHED])

    def matches(axis: int, neighbour: int) -> np.ndarray:
        found = np.flatnonzero((values >= low[axis, neighbour]) & (values <= high[axis, neighbour]))
        return found[np.argsort(abs(found + first - nominal), kind="stable")[:_MOST_MATCHES]]

    def votes(axis: int, sources: np.ndarray, steps: np.ndarray) -> np.ndarray:
        places = sources[..., None] + steps[..., None] * np.array(_REACH)
        seen = values[np.clip(places, 0, len(values) - 1)]
        return ((seen >= low[axis, 1:]) & (seen <= high[axis, 1:]) & (places >= 0) & (places < len(values))).sum(-1)

    sources = np.flatnonzero((values >= low[0, 0]) & (values <= high[0, 0]))[: 1 << 14]
    if not len(sources):
        return
    # Most often the strides are right and only the start is not, which is cheap to test on every match.
    support = np.sum([votes(axis, sources, np.array(step)) for axis, step in enumerate(usual)], axis=0)
    ranked = sources[np.lexsort((abs(sources + first - nominal), -support))]
    if support.max() >= min(2, np.isfinite(low[:, 1:]).sum()):
        yield usual, int(ranked[0]) + first, int(support.max()) + 1
    sources = ranked[:_MOST_MATCHES]
    chosen = []
    total = np.zeros(len(sources))
    for axis, step in enumerate(usual):
        side = 1 if np.isfinite(low[axis, 1 + _REACH.index(1)]) else -1
        others = (matches(axis, 1 + _REACH.index(side))[:64] - sources[:, None]) * side
        steps = np.concatenate([np.full((len(sources), 1), step), others], axis=1)
        counts = votes(axis, sources[:, None], steps) - 1.5 * (steps != step)
        chosen.append(steps[np.arange(len(sources)), counts.argmax(1)])
        total = total + counts.max(1)
    best = int(np.argmax(total))
    if total[best] >= 2:
        yield tuple(int(steps[best]) for steps in chosen), int(sources[best]) + first, int(total[best])


def _edit(context: EditContext, node: Node, usual: Shape, offset: int, steps: Shape, start: int) -> Edit:
    shape = context.observed.shape
    own = context.shape(node)
    spread = any(step and n == 1 for step, n in zip(steps, (1,) * (len(shape) - len(own)) + own))
    strides = None if steps == usual else steps if spread else steps[len(shape) - len(own) :]
    new = call(
        "view", node, strides=strides, offset=None if start == offset else start, shape=shape if spread else None
    )
    changes = [new for new, old in zip((*steps, start - offset), (*usual, 0)) if new != old]
    cost = 7 + sum(min(literal_cost(change), 12) * 0.6 for change in changes) + (node is context.tree) / 4
    words = [] if strides is None else [tr("with strides {strides}", strides=strides)]
    if start != offset:
        words.append(shift_words(start - offset))
    how = listed(words, later(" and ")) if len(words) != 1 else words[0]
    return context.edit(node, new, cost, "wrong address", IS_READ, how=how)
