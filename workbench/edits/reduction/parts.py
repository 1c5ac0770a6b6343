"""A value is lost, or a step is skipped, in a part of one of its own axes.

Where each result sees one element of the value, a region of the output says the same, and is fitted instead.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from workbench.edits.address.addresses import all_lengths
from workbench.edits.context import Edit, EditContext, Site
from workbench.edits.fit.thresholds import Threshold, block_sizes, natural_thresholds
from workbench.formula.language import family
from workbench.formula.tree import Node, call, constant
from workbench.messages import Message, later, tr
from workbench.rules import priors

_LIKELY = 5  # the cost of the boundaries that are tried
_IS_LOST = later("{subject} acts as {value} {place}")
_SKIPS = later("{subject} leaves out {value} {place}")
# How a column compares with its row where it is right, and where the others lie.
_SIDES = {
    "less_equal": later("above its diagonal"),
    "greater_equal": later("below its diagonal"),
    "not_equal": later("on its diagonal"),
    "equal": later("off its diagonal"),
}


def _boundaries(n: int, itemsize: int) -> list[Threshold]:
    likely = [t for t in natural_thresholds(n, itemsize) if t.cost < _LIKELY and t.value > 1]
    return list({t.value: t for t in reversed(likely)}.values())


def _parts(context: EditContext, node: Node, pages: set[int]) -> Iterator[tuple[Node, float, Message]]:
    """A condition for the elements that are right, its cost, and where the others are."""
    for axis, n in enumerate(context.shape(node)):
        position = call("position", axis=axis, of=node)
        for t in _boundaries(n, context.itemsize):
            words = tr("in the last {count:,} of {n:,} along axis {axis}", count=n - t.value, n=n, axis=axis)
            yield call("less", position, t.node(call("size", axis=axis, of=node))), t.cost, t.explained(words)
        for page in (page for page in pages if 8 < page < n and n % page == 0):
            for t in _boundaries(page, context.itemsize):
                template = later("in the last {count:,} of every {n:,} along axis {axis}")
                words = tr(template, count=page - t.value, n=page, axis=axis)
                yield call("less", call("mod", position, page), t.value), t.cost + 2, t.explained(words)


def _parts_by_other_lengths(context: EditContext, node: Node) -> Iterator[tuple[Node, float, Message]]:
    """As `_parts`, for a loop that starts or ends at another of the case's numbers, such as an offset."""
    numbers = {n: constant(n) for tensor in context.tensors for n in context.shape(tensor)}
    numbers |= {int(context.evaluator.full(s)): s for s in context.given_numbers if context.kind(s) == "int"}
    for axis, n in enumerate(context.shape(node)):
        position = call("position", axis=axis, of=node)
        bounds = {n - k: constant(n - k) for k in numbers} | numbers
        for count, bound in ((count, bound) for count, bound in bounds.items() if 1 < count < n - 1):
            cost = 4.5 if bound.op == "variable" else 5.5
            words = tr("in the first {count:,} of {n:,} along axis {axis}", count=count, n=n, axis=axis)
            yield call("greater_equal", position, bound), cost, words
            words = tr("in the last {count:,} of {n:,} along axis {axis}", count=n - count, n=n, axis=axis)
            yield call("less", position, bound), cost, words


def _triangles(context: EditContext, node: Node) -> Iterator[tuple[Node, float, Message]]:
    """As `_parts`, for a loop that ends or starts at the diagonal, as it does in causal attention."""
    shape = context.shape(node)
    if len(shape) < 2 or min(shape[-2:]) < 2:
        return
    for size in (1, *block_sizes(priors.MATRIX_TILE, min(shape[-2:]) - 1)[:4]):
        row, column = (call("position", axis=axis, of=node) for axis in (-2, -1))
        if size > 1:
            row, column = (call("floor_divide", index, size) for index in (row, column))
        for op, template in _SIDES.items():
            words = tr(template) if size == 1 else tr("in the tiles of {size} {side}", size=size, side=tr(template))
            yield call(op, column, row), 3 if size == 1 else 4.5, words


def every_part(context: EditContext, node: Node) -> Iterator[tuple[Node, float, Message]]:
    """As `_parts`, with those that only the loop of a reduction has."""
    yield from _parts(context, node, set())
    yield from _triangles(context, node)
    yield from _parts_by_other_lengths(context, node)


def _readers(context: EditContext, site: Site) -> list[Node]:
    return [site.user] if site.user else context.users[site.node]


def lost_parts(context: EditContext) -> Iterator[Edit]:
    """Part of an input is never loaded, or part of a reduction's operand never reaches it."""
    compared = any(family(node) in ("extreme", "rank") for node in context.nodes)
    pages = all_lengths(context)
    for site in context.sites:
        node, families = site.node, {family(user) for user in _readers(context, site)}
        is_input = site == Site(node) and node in context.tensors and node not in context.before_moves.elementwise_path
        if site.reduced is not None or not (is_input or families & {"sum", "product", "extreme", "rank"}):
            continue
        fills: tuple[float, ...] = (0,)
        if context.kind(node) == "float" and (is_input and compared or families & {"extreme", "rank"}):
            fills = (0, -math.inf, math.inf)
        of_loops = () if is_input else (*_triangles(context, node), *_parts_by_other_lengths(context, node))
        for right, cost, place in (*_parts(context, node, pages), *of_loops):
            for fill in fills:
                new = call("where", right, node, constant(fill))
                yield context.edit(site, new, 5 + cost, "terms miscounted", _IS_LOST, value=fill, place=place)


def skipped_parts(context: EditContext) -> Iterator[Edit]:
    for node in context.nodes:
        if family(node) != "map" or len(node.args) != 2 or node in context.before_moves.elementwise_path:
            continue
        for kept, lost in (node.args, node.args[::-1]):
            if (context.shape(kept), context.kind(kept)) == (context.shape(node), context.kind(node)):
                is_mask = context.kind(node) == "bool"
                for right, cost, place in every_part(context, node) if is_mask else _parts(context, node, set()):
                    new = call("where", right, node, kept)
                    yield context.edit(
                        node, new, 6.5 + cost, "wrong formula", _SKIPS, value=context.name(lost), place=place
                    )
