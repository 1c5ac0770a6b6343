"""Work that is done tile by tile and never put together."""

from __future__ import annotations

import math
from collections.abc import Iterator

from workbench.edits.context import Edit, EditContext
from workbench.edits.fit.thresholds import block_cost, block_name, block_sizes
from workbench.formula.parse import expression
from workbench.formula.tree import Node, call
from workbench.messages import later, tr
from workbench.rules import priors

_IDENTITY = {"sum": 0, "mean": 0, "max": -math.inf, "min": math.inf}
_MISCOUNTED = "terms miscounted"


def _in_tiles(context: EditContext, node: Node, axis: int, block: int) -> Node:
    """The node, with each tile along its axis treated as a tensor of its own."""
    (x,), shape = node.args, context.shape(node.args[0])
    if shape[axis] % block:
        x = call("pad", x, _IDENTITY.get(node.op, math.inf), multiple=block, axis=axis)
    split = (*shape[:axis], -1, block, *shape[axis + 1 :])
    tiles = node.with_args(call("reshape", x, shape=split)).with_options(axis=axis + 1)
    if node.get("keepdims"):
        lengthened = call("pad", call("squeeze", tiles, axis=axis + 1), 0, multiple=shape[axis], axis=axis)
        return call("remap", lengthened, source=expression(f"index() // {block}"), axis=axis)
    return call("reshape", tiles, shape=shape)


def unmerged(context: EditContext) -> Iterator[Edit]:
    """A sort or a reduction treats each tile alone."""
    axes = {}
    for node in context.nodes:
        keeps_its_axis = node.op in ("sort", "argsort") or node.op in _IDENTITY and node.get("keepdims")
        if keeps_its_axis and context.shape(node.args[0]) and context.can_hold(node.args[0]):
            along = context.evaluator.call(node, ()).axes()
            if len(along) == 1:
                axes[node] = along[0]
    summary = later("{subject} runs within each {block}")
    for block in block_sizes(8, max(priors.TILE_SIZES)):
        cost = 7.5 + block_cost(block, context.itemsize)
        name = block_name(block, context.itemsize)
        changed = {node: axis for node, axis in axes.items() if context.shape(node.args[0])[axis] > block}
        for node, axis in changed.items():
            yield context.edit(node, _in_tiles(context, node, axis, block), cost, _MISCOUNTED, summary, block=name)
        if len(changed) > 1:
            changes = {node: _in_tiles(context, node, axis, block) for node, axis in changed.items()}
            yield context.edit_all(changes, cost, _MISCOUNTED, tr(summary, subject=tr("every reduction"), block=name))


def scans(context: EditContext) -> Iterator[Edit]:
    for node in (node for node in context.nodes if node.op.startswith("cum") and not node.get("restart")):
        shape = context.shape(node)
        axis = context.evaluator.call(node, ()).axis()
        summary = later("{subject} loses its running total at the start of each {block}")
        for block in block_sizes(largest=shape[axis] - 1):
            name = block_name(block, context.itemsize)
            yield context.edit(node, node.with_options(restart=block), 7, _MISCOUNTED, summary, block=name)
        if not context.can_hold(node):
            continue
        for first in range(axis):
            merged = call("reshape", node.args[0], shape=(*shape[:first], -1, *shape[axis + 1 :]))
            new = call("reshape", node.with_args(merged).with_options(axis=first), shape=shape)
            yield context.edit(node, new, 7.5, "stale state", later("{subject} carries its total on into the next row"))


def shared_by_rows(context: EditContext) -> Iterator[Edit]:
    """A reduction takes in the neighbouring rows too, so that a block of them shares one result."""
    summary = later("{subject} also runs over each block of {size} along axis {axis}")
    for node in (node for node in context.nodes if node.op in _IDENTITY and context.can_hold(node)):
        # A kernel works a mean out as a sum, and divides by the length of one row.
        for join in dict.fromkeys([node.op, node.op.replace("mean", "sum")]):
            everything = call("broadcast_to", call(join, node), shape=context.shape(node))
            yield context.edit(node, everything, 8, _MISCOUNTED, later("{subject} runs over the whole tensor"))
            for axis, n in enumerate(context.shape(node)):
                for size in [*(size for size in block_sizes(largest=min(n - 1, 128)) if n % size == 0), n][n == 1 :]:
                    new = _in_tiles(context, call(join, node, axis=axis, keepdims=True), axis, size)
                    yield context.edit(node, new, 8, _MISCOUNTED, summary, size=size, axis=axis)
