"""A reduction that runs on into the padding of its last block."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator

from workbench.case import dense_strides
from workbench.edits.context import Edit, EditContext
from workbench.edits.fit.thresholds import block_cost, block_name, block_sizes
from workbench.formula.evaluation.sources import kept_axes
from workbench.formula.language import FUNCTIONS, family
from workbench.formula.match import matches, pattern
from workbench.formula.parse import expression
from workbench.formula.primitives.scans import line_axis
from workbench.formula.tree import Node, call, variable, walk
from workbench.messages import Message, later, tr, tr_count
from workbench.rules import priors

_PADDING = "padding included"
_RUNS_ON = later("{subject} includes {extra} past the end, to a whole {block}, holding {held}")
_SUM_RUNS_ON = later("{subject} sums {extra} past the end, to a whole {block}, holding {held}, but does not count them")
_LENGTH_MASKS = ("where(i < n, x, fill)", "where(n > i, x, fill)", "where(i >= n, fill, x)", "where(n <= i, fill, x)")

Lengthen = Callable[[Node], Node]


def lengthenings(context: EditContext, axis: int, n: int, block: int) -> Iterator[tuple[Lengthen, float, Message]]:
    """Ways to make a tensor a whole number of blocks along an axis: how, at what cost, and what the rest then holds."""

    def filled(fill: float, node: Node) -> Node:
        return call("pad", node, fill, multiple=block, axis=axis)

    def read_on(node: Node) -> Node:
        shape = list(context.shape(node))
        shape[axis] += -n % block
        kept = kept_axes(context.evaluator, node)
        if kept is not None and (tensor := context.evaluator.tensor(node.args[0])):  # as in `w.T`
            steps = dict(zip(kept, tensor.strides))
            strides = tuple(steps.get(place, 0) for place in range(len(shape)))
            return call("view", node.args[0], shape=tuple(shape), strides=strides)
        if node.op == "reshape":
            return call("view", node, shape=tuple(shape), strides=dense_strides(context.shape(node)))
        return call("view", node, shape=tuple(shape))

    def remapped(rule: str, node: Node) -> Node:
        return call("remap", filled(0, node), source=expression(rule), axis=axis)

    yield functools.partial(filled, 0), 0, tr("zeros")
    yield read_on, 1.5, tr("what follows in storage")
    yield functools.partial(filled, 1), 2, tr("ones")
    yield functools.partial(filled, -math.inf), 2, tr("minus infinity")
    yield functools.partial(remapped, f"minimum(index(), {n - 1})"), 3, tr("the last element again")
    yield functools.partial(remapped, f"index() % {n}"), 4, tr("the first elements again")
    if n > block:
        stale = f"where(index() < {n}, index(), index() - {block})"
        yield functools.partial(remapped, stale), 3, tr("what the previous block left")


def lengthened(
    context: EditContext, root: Node, axis: int, n: int, lengthen: Lengthen, *, nested: bool = False
) -> Node:
    """A tree whose tensors are lengthened along an axis (counted from the end); if `nested`, inside reductions too."""

    def visit(node: Node) -> Node:
        shape = context.shape(node)
        if family(node) == "map":
            return node.with_args(*map(visit, node.args))
        if nested and node.get("keepdims") and len(shape) >= -axis and shape[axis] < context.shape(node.args[0])[axis]:
            return node.with_args(visit(node.args[0]))
        return lengthen(node) if len(shape) >= -axis and shape[axis] == n else node

    return visit(root)


def padding_words(n: int, block: int, itemsize: int) -> dict[str, Message]:
    """The `{extra}` elements that make a length a whole number of blocks, and the `{block}`."""
    extra = tr_count("{count} element", "{count:,} elements", -n % block)
    return {"extra": extra, "block": block_name(block, itemsize)}


def _blocks(n: int, itemsize: int) -> list[int]:
    """The likeliest block for each padded length."""
    next_power = 1 << (n - 1).bit_length()
    ordered = sorted(
        {*block_sizes(4, max(priors.TILE_SIZES)), max(next_power, 4)}, key=lambda block: -block_cost(block, itemsize)
    )
    return list({-n % block: block for block in ordered if n % block}.values())


def _products(context: EditContext) -> Iterator[Edit]:
    for node in (node for node in context.nodes if node.op == "matmul" and len(context.shape(node.args[1])) > 1):
        for block in _blocks(n := context.shape(node.args[0])[-1], context.itemsize):
            cost = 7 + block_cost(block, context.itemsize)
            words = padding_words(n, block, context.itemsize)
            ways = [lengthenings(context, axis, n, block) for axis in (-1, -2)]
            for (left, extra, held), (right, _, _) in zip(*ways):
                new = node.with_args(left(node.args[0]), right(node.args[1]))
                yield context.edit(node, new, cost + extra, _PADDING, _RUNS_ON, held=held, **words)


def _last_states(context: EditContext) -> Iterator[Edit]:
    """The last value of a scan is taken at the end of its last block."""
    for node in (node for node in context.nodes if node.op == "subscript"):
        scan = node.args[0]
        if scan.op not in FUNCTIONS or "restart" not in FUNCTIONS[scan.op].options or not context.can_hold(scan):
            continue
        shape = context.shape(scan)
        axis = line_axis(context.evaluator.call(scan, ())) - len(shape)
        for block in _blocks(n := shape[axis], context.itemsize):
            words = padding_words(n, block, context.itemsize)
            for lengthen, extra, held in lengthenings(context, axis, n, block):
                cost = 6 + block_cost(block, context.itemsize) + extra
                longer = scan.with_args(*(lengthened(context, arg, axis, n, lengthen) for arg in scan.args))
                for new in (node.with_args(longer), node.with_args(lengthen(scan))):
                    if context.shape(new) == context.shape(node):
                        summary = tr(_RUNS_ON, subject=context.name(scan), held=held, **words)
                        yield context.edit_all({node: new}, cost, _PADDING, summary)


def _masks_by_length(context: EditContext) -> Iterator[tuple[Node, list[Node]]]:
    """Each step that masks from a length on, with its position, that length, its value and its fill."""
    for node, spelling in itertools.product(context.nodes, _LENGTH_MASKS):
        for found in matches(pattern(spelling), node):
            parts = [found.parts[variable(name)] for name in ("i", "n", "x", "fill")]
            position, _, value, fill = parts
            is_whole = context.shape(value) == context.shape(node)
            if context.kind(position) == "int" and is_whole and context.is_scalar(fill):
                yield node, parts


def _after_given_lengths(context: EditContext) -> Iterator[Edit]:
    """Loads past a length that an input gives are filled with zeros, and nothing masks the rest of that tile."""
    summary = later("{subject} is not masked from {length} to the end of its {block}, and holds zeros there")
    for node, (position, length, value, fill) in _masks_by_length(context):
        mask = call("less", position, length)
        # The zeros in the other operand of a later product cancel what these lanes add to it.
        products = [step for step in context.nodes if step.op == "matmul" and node in walk(step.args[0])]
        zeroed = {
            product: product.with_args(call("where", mask, product.args[0], 0), product.args[1])
            for product in products
            if context.shape(product.args[0]) == context.shape(node)
        }
        for block in block_sizes(4, max(context.shape(node), default=0)):
            in_tile = call("less", expression(f"i // {block} * {block}", i=position), length)
            new = call("where", mask, value, call("where", in_tile, 0, fill))
            words = {"length": context.name(length), "block": block_name(block, context.itemsize)}
            message = tr(summary, subject=context.name(value), **words)
            yield context.edit_all({node: new} | zeroed, 6 + block_cost(block, context.itemsize), _PADDING, message)


def padding(context: EditContext) -> Iterator[Edit]:
    yield from _after_given_lengths(context)
    yield from _products(context)
    yield from _last_states(context)
    reductions = [n for n in context.nodes if n.op in FUNCTIONS and "keepdims" in FUNCTIONS[n.op].options]
    reductions = [node for node in reductions if context.shape(node.args[0]) and context.can_hold(node.args[0])]
    reduced_axes = [(node, axis) for node in reductions for axis in context.evaluator.call(node, ()).axes()]
    for node, along in reduced_axes:
        shape = context.shape(node.args[0])
        axis = along - len(shape)
        for block in _blocks(n := shape[axis], context.itemsize):
            for lengthen, extra, held in lengthenings(context, axis, n, block):
                cost = 6 + block_cost(block, context.itemsize) + extra
                words = padding_words(n, block, context.itemsize) | {"held": held}
                inputs = lengthened(context, node.args[0], axis, n, lengthen)
                for rank, operand in enumerate(dict.fromkeys([inputs, lengthen(node.args[0])])):
                    yield context.edit(node, node.with_args(operand), cost + rank / 2, _PADDING, _RUNS_ON, **words)
                    if node.op == "mean":
                        total = call("sum", operand, **dict(node.options))
                        mean = call("divide", total, call("size", axis=node.get("axis"), of=node.args[0]))
                        yield context.edit(node, mean, cost + rank / 2, _PADDING, _SUM_RUNS_ON, **words)
                if node is reductions[-1] and len(reductions) > 1:
                    yield from _in_every_reduction(context, reductions, axis, lengthen, cost, words)


def _in_every_reduction(
    context: EditContext, reductions: list[Node], axis: int, lengthen: Lengthen, cost: float, words: dict[str, Message]
) -> Iterator[Edit]:
    n = context.shape(reductions[-1].args[0])[axis]

    def longer(node: Node) -> Node:
        return lengthened(context, node, axis, n, lengthen, nested=True)

    changes = {node: node.with_args(longer(node.args[0])) for node in reductions}
    summary = tr(_RUNS_ON, subject=tr("every reduction"), **words)
    places = tuple(context.originals.get(node, node) for node in reductions)
    yield Edit(context.replaced(changes), cost + 0.25, _PADDING, summary, places=places)
    if counts := [node for node in context.nodes if node.op == "size" and node.get("of")]:
        changes |= {node: node.with_options(of=longer(node.get("of"))) for node in counts}
        summary = tr("{cause}, and counts them", cause=summary)
        yield Edit(context.replaced(changes), cost + 0.5, _PADDING, summary, places=places)
