"""Work that is done tile by tile and never put together."""

from __future__ import annotations

import math
from collections.abc import Iterator

from workbench.edits.context import Edit, EditContext, family
from workbench.edits.fit.thresholds import block_cost, block_name, block_sizes
from workbench.formula.parse import expression
from workbench.formula.tree import Node, call, rebuild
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
            tree = _all_in_tiles(context, changed, block)
            yield Edit(tree, cost, _MISCOUNTED, tr(summary, subject=tr("every reduction"), block=name))


def _all_in_tiles(context: EditContext, axes: dict[Node, int], block: int) -> Node:
    return rebuild(context.tree, lambda old, new: _in_tiles(context, new, axes[old], block) if old in axes else new)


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


def local_indexes(context: EditContext) -> Iterator[Edit]:
    """An index that is read, or worked out, lacks its tile's start or is off by one."""
    for node in context.nodes:
        if family(node) == "rank":
            summary = later("{subject} gives an index within its {block}")
            for block in block_sizes(8):
                name = block_name(block, context.itemsize)
                yield context.edit(node, call("mod", node, block), 7.5, "wrong address", summary, block=name)
        if node.op.startswith(("take", "index_", "scatter")):
            x, index, *rest = node.args
            n = context.shape(x)[node.get("axis", 0)] if node.get("axis") is not None else math.prod(context.shape(x))
            forms = [f"(i + {step}) % {n}" for step in (1, -1)] + [f"clip(i + {step}, 0, {n - 1})" for step in (1, -1)]
            for block in block_sizes(largest=n - 1):
                forms += [f"i % {block}", f"i // {block} * {block}", f"minimum(i, {block - 1})"]
            summary = later("{subject} uses {form} in place of each index i")
            for form in (*forms, "abs(i)", "maximum(i, 0)"):
                new = node.with_args(x, expression(form, i=index), *rest)
                yield context.edit(node, new, 8, "wrong address", summary, form=form)
