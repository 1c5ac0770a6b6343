"""Where the result is written: through the wrong view, or past its end."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from workbench.case import Layout, Shape
from workbench.case.dtypes import widen
from workbench.edits.context import Edit, EditContext, family, literal_cost
from workbench.edits.fit.thresholds import BLOCKS, block_cost, block_name
from workbench.edits.reduction.padding import lengthened, lengthenings
from workbench.formula.tree import GARBAGE, Node, call


def stored_through(tree: Node, strides: Shape, offset: int, usual: Layout) -> Node:
    changes = {"strides": strides if strides != usual.strides else None}
    return call("store", tree, offset=offset if offset != usual.offset else None, **changes)


def _flattened(context: EditContext, node: Node, shape: Shape) -> Node:
    if family(node) == "map":
        return node.with_args(*(_flattened(context, arg, shape) for arg in node.args))
    if not context.shape(node):
        return node
    return call(
        "view" if context.shape(node) == shape else "reshape", _spread(context, node, shape), shape=(math.prod(shape),)
    )


def _spread(context: EditContext, node: Node, shape: Shape) -> Node:
    return node if context.shape(node) == shape else call("broadcast_to", node, shape=shape)


def _forms(context: EditContext, layout: Layout) -> Iterator[tuple[Node, Shape, int, str]]:
    """The result and its strides, arranged so that one axis (counted from the end) may run on."""
    shape, whole = layout.shape, _spread(context, context.tree, layout.shape)
    if context.dtype == np.float64:  # rounded here, it is rounded once; after a move it would pass through long double
        whole = call("float64", whole)
    if layout.contiguous and len(shape) != 1:
        yield (
            _flattened(context, whole, shape) if shape else call("reshape", whole, shape=(1,)),
            (1,),
            -1,
            "past the end",
        )
    for axis in range(-1, -len(shape) - 1, -1):
        where = (
            "past the end" if len(shape) == 1 else "past each row" if axis == -1 else f"past axis {len(shape) + axis}"
        )
        yield whole, layout.strides, axis, where
    if shape and layout.strides[-1] > 1:
        yield call("expand_dims", whole, axis=-1), (*layout.strides, 1), -1, "past each element"


def overruns(context: EditContext, layout: Layout, stray: np.ndarray) -> Iterator[Edit]:
    """Stores of the context's tree that also reach the `stray` places in storage."""
    output, itemsize = context.evaluator.output, context.dtype.itemsize
    assert output.storage is not None
    value = widen(output.storage[stray[:1]]).item()
    for tree, strides, axis, where in _forms(context, layout):
        n, outer = context.shape(tree)[axis], min((step for step in strides if step > strides[axis]), default=None)
        places = (stray - layout.offset) % outer if outer else stray - layout.offset
        reach = int(places.max()) // max(strides[axis], 1) + 1
        blocks = [block for block in BLOCKS if n + -n % block >= reach]
        blocks = sorted(blocks, key=lambda block: (-n % block, block_cost(block, itemsize)))[:2]
        for block in dict.fromkeys([*blocks, reach]) if n < reach <= 2 * n + BLOCKS[-1] else ():
            cost = 5 + (block_cost(block, itemsize) if block in blocks else 2 + math.log2(reach - n))
            cost += 3 * (outer is not None and (n + -n % block) * strides[axis] > outer)  # overwritten again, unseen
            end = f", to a whole {block_name(block, itemsize)}" if block in blocks else ""
            fills = [
                (call("pad", tree, value, multiple=block, axis=axis), literal_cost(value), f"writing {value!r}"),
                (call("pad", tree, GARBAGE, multiple=block, axis=axis), 40, "writing garbage"),
            ]
            for lengthen, extra, held in lengthenings(context, axis, n, block):
                fills.append((lengthened(context, tree, axis, n, lengthen), 2 + extra, f"computing on {held}"))
            for filled, extra, held in fills:
                words = f"the write overruns {-n % block} elements {where}{end}, {held}"
                yield Edit(stored_through(filled, strides, layout.offset, output), cost + extra, "overrun", words)
