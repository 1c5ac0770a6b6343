"""Where the result is written: through the wrong view, or past its end."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator

import numpy as np

from workbench.case import Layout, Shape
from workbench.case.dtypes import widen
from workbench.edits.context import Edit, EditContext, literal_cost
from workbench.edits.fit.thresholds import block_cost
from workbench.edits.reduction.padding import lengthened, lengthenings, padding_words
from workbench.formula.language import family
from workbench.formula.tree import GARBAGE, Node, call
from workbench.messages import Message, later, tr
from workbench.rules import priors


def stored_through(tree: Node, strides: Shape, offset: int, usual: Layout) -> Node:
    changes = {"strides": strides if strides != usual.strides else None}
    return call("store", tree, offset=offset if offset != usual.offset else None, **changes)


def _flattened(context: EditContext, node: Node, shape: Shape) -> Node:
    if family(node) == "map":
        return node.with_args(*(_flattened(context, arg, shape) for arg in node.args))
    if not context.shape(node):
        return node
    op = "view" if context.shape(node) == shape else "reshape"
    return call(op, _spread(context, node, shape), shape=(math.prod(shape),))


def _spread(context: EditContext, node: Node, shape: Shape) -> Node:
    return node if context.shape(node) == shape else call("broadcast_to", node, shape=shape)


def _forms(context: EditContext, layout: Layout) -> Iterator[tuple[Node, Shape, int, Message]]:
    """The result and its strides, arranged so that a write may continue along one axis (counted from the end)."""
    shape = layout.shape
    whole = _spread(context, context.tree, shape)
    if context.dtype == np.float64:  # rounded here, it is rounded once; after a move it would pass through long double
        whole = call("float64", whole)
    if layout.contiguous and len(shape) != 1:
        flat = _flattened(context, whole, shape) if shape else call("reshape", whole, shape=(1,))
        yield flat, (1,), -1, tr("past the end")
    if shape:
        yield whole, layout.strides, -1, tr("past each row") if len(shape) > 1 else tr("past the end")
    for axis in reversed(range(len(shape) - 1)):
        yield whole, layout.strides, axis - len(shape), tr("past axis {axis}", axis=axis)
    if shape and layout.strides[-1] > 1:
        yield call("expand_dims", whole, axis=-1), (*layout.strides, 1), -1, tr("past each element")


def _fills(
    context: EditContext, tree: Node, axis: int, block: int, value: float
) -> Iterator[tuple[Node, float, Message]]:
    """The result made a whole number of blocks long, with the cost and the words for what is written past its end."""
    padded = functools.partial(call, "pad", tree, multiple=block, axis=axis)
    yield padded(value), literal_cost(value), tr("writing {value}", value=value)
    yield padded(GARBAGE), 40, tr("writing garbage")
    n = context.shape(tree)[axis]
    for lengthen, cost, held in lengthenings(context, axis, n, block):
        yield lengthened(context, tree, axis, n, lengthen), 2 + cost, tr("computing on {held}", held=held)


def overruns(context: EditContext, layout: Layout, stray: np.ndarray) -> Iterator[Edit]:
    """Stores of the context's tree that also reach the `stray` places in storage."""
    output = context.evaluator.output
    itemsize = context.dtype.itemsize
    assert output.storage is not None
    value = widen(output.storage[stray[:1]]).item()
    for tree, strides, axis, where in _forms(context, layout):
        n = context.shape(tree)[axis]
        outer = min((step for step in strides if step > strides[axis]), default=None)
        places = (stray - layout.offset) % outer if outer else stray - layout.offset
        reach = int(places.max()) // max(strides[axis], 1) + 1
        if not n < reach <= 2 * n + max(priors.BLOCK_SIZES):
            continue
        blocks = [block for block in priors.BLOCK_SIZES if n + -n % block >= reach]
        blocks = sorted(blocks, key=lambda block: (-n % block, block_cost(block, itemsize)))[:2]
        for block in dict.fromkeys([*blocks, reach]):
            if block in blocks:
                cost = 5 + block_cost(block, itemsize)
                template = later("the write overruns {extra} {where}, to a whole {block}, {fill}")
            else:
                cost = 7 + math.log2(reach - n)
                template = later("the write overruns {extra} {where}, {fill}")
            cost += 3 * (outer is not None and (n + -n % block) * strides[axis] > outer)  # overwritten again, unseen
            for filled, extra, fill in _fills(context, tree, axis, block, value):
                summary = tr(template, where=where, fill=fill, **padding_words(n, block, itemsize))
                yield Edit(stored_through(filled, strides, layout.offset, output), cost + extra, "overrun", summary)
