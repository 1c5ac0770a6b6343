"""A reduction is done tile by tile, as in an online softmax or a chunked scan, and the parts are merged wrongly.

The step is written in one of its tiled forms, and then the steps of that form are edited like any others.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

from workbench.edits.address.addresses import all_lengths
from workbench.edits.context import Edit, EditContext, Site
from workbench.edits.fit.thresholds import block_cost, block_sizes
from workbench.edits.reduction.tiled_forms import (
    BETWEEN_TILES,
    FORMS,
    MAXIMA,
    STAND_INS,
    STEP_NAMES,
    TiledForm,
    TiledStep,
    only_axis,
    steps_of,
)
from workbench.edits.value import operators
from workbench.edits.value.constants import SCALED
from workbench.edits.value.other_values import IN_PLACE
from workbench.formula.language import family
from workbench.formula.match import pattern
from workbench.formula.parse import RESULT, expression
from workbench.formula.text import to_text
from workbench.formula.tree import Node, call, constant
from workbench.messages import Message, later, tr
from workbench.rules import priors

_MERGE = "wrong merge"
_PLAIN = 6.5  # the cost of an operand that is left out; dearer edits are too many to try for each size of tile
_MOST_PAIRS = 1 << 23  # of elements that are compared
_BASES = {"exp", "exp2", "log", "log2"}


def _tile_sizes(context: EditContext, n: int) -> Iterator[tuple[int, float]]:
    tiles = {size: block_cost(size, context.itemsize) for size in block_sizes(4, min(n - 1, max(priors.TILE_SIZES)))}
    shares = {-(-n // parts): 2.0 for parts in priors.SPLITS if n > 2 * parts}
    # A cached prefix is as long as the axis, less one of the case's other lengths.
    prefixes = {n - length: 4.5 for length in all_lengths(context) if 4 < length < n / 2}
    yield from ({1: 2.0} | prefixes | shares | tiles).items()


def _lane_counts(n: int) -> Iterator[tuple[int, float]]:
    return ((lanes, 1.0) for lanes in block_sizes(8, min(n - 1, max(priors.VECTOR_WIDTHS))) if n % lanes == 0)


def in_tiled_forms(context: EditContext) -> Iterator[Edit]:
    for form in FORMS:
        for place in form.places(context):
            n = context.shape(place.node)[place.axis]
            for size, cost in _lane_counts(n) if form.by_lanes else _tile_sizes(context, n):
                for slip in _slips(context, steps_of(form, place, size, n)):
                    yield from _in_each_use(context, form, place, slip, size, cost)


def _slips(context: EditContext, steps: dict[str, Node]) -> Iterator[Edit]:
    """The edits of a form's own steps. Each one's tree is the whole form."""
    inner = context.of(steps[RESULT])
    inner.focus = {node for name, node in steps.items() if name in STEP_NAMES}
    inner.names |= {node: tr(STEP_NAMES[name]) for name, node in steps.items() if name in STEP_NAMES}
    yield from (edit for edit in operators.operands(inner) if edit.cost <= _PLAIN)
    for edit in operators.neighbours(inner):
        if all({old.op, new.op} <= _BASES for old, new in edit.changes.items()):
            yield edit
    for node in (steps[name] for name in BETWEEN_TILES if name in steps and steps[name] in inner.users):
        for axis, n in enumerate(inner.shape(node)):
            if n > 1:
                summary = later("{subject} is read always at index 0 along axis {axis}")
                yield inner.edit(
                    node, call("remap", node, source=constant(0), axis=axis), _PLAIN + 1, _MERGE, summary, axis=axis
                )
    scales = [node for node in context.scalars if context.kind(node) == "float"]
    maxima = [steps[name] for name in MAXIMA if name in steps]
    for site in (site for site in inner.sites if site.node in maxima and site.user):
        for scale, (op, summary) in itertools.product(scales[:2], SCALED.items()):
            yield inner.edit(site, call(op, site.node, scale), _PLAIN, _MERGE, summary, value=to_text(scale))
    for group in STAND_INS:
        held = [steps[name] for name in group if name in steps]
        for site in (site for site in inner.sites if site.node in held and site.reduced is None):
            for other in (other for other in held if other is not site.node):
                yield inner.edit(
                    site, other, _PLAIN - (site.user is not None), _MERGE, IN_PLACE, other=inner.name(other)
                )


def _in_each_use(
    context: EditContext, form: TiledForm, place: TiledStep, slip: Edit, size: int, cost: float
) -> Iterator[Edit]:
    """A kernel keeps an accumulator for each use of the terms, and may merge only one of them wrongly."""
    users = context.users[place.node]
    for site in [Site(place.node), *(Site(place.node, user) for user in users if len(users) > 1)]:
        cause: Message = slip.summary
        if site.user is not None:
            template = later("{cause} for the sum") if family(site.user) == "sum" else later("{cause} for the output")
            cause = tr(template, cause=cause)
        total = slip.cost + form.cost + cost - (site.user is not None)
        yield context.edit(site, slip.tree, total, _MERGE, form.setting, cause=cause, size=size)


def means_of_means(context: EditContext) -> Iterator[Edit]:
    summary = later("{subject} is the mean of the means of tiles of {size}, so the short last tile counts too much")
    for node in context.nodes:
        if node.op == "mean" and (axis := only_axis(context, node)) is not None:
            n = context.shape(x := node.args[0])[axis]
            for size, cost in _tile_sizes(context, n):
                if n % size:
                    count = f"minimum({size}, size({axis}, x) - position({axis}, x) // {size} * {size})"
                    total = call("sum", expression(f"x / {count}", x=x), **dict(node.options))
                    new = expression(f"total / -(-size({axis}, x) // {size})", total=total, x=x)
                    yield context.edit(node, new, 7 + cost, _MERGE, summary, size=size)


def ties_counted_once(context: EditContext) -> Iterator[Edit]:
    """A top-k takes the best value again and again, and each time masks every element that equals it."""
    summary = later("{subject} takes equal values only once")
    for node in (node for node in context.nodes if node.op in ("sort", "argsort")):
        shape = context.shape(x := node.args[0])
        if only_axis(context, node) == len(shape) - 1 and math.prod(shape) * shape[-1] <= _MOST_PAIRS:
            order = f"arange({shape[-1]})"
            is_repeat = f"any((x[..., None] == x[..., None, :]) & ({order}[:, None] > {order}), axis=-1)"
            for worst in ("-inf", "inf"):
                new = node.with_args(expression(f"where({is_repeat}, {worst}, x)", x=x))
                yield context.edit(node, new, 8, "tie-breaking", summary)


def ties_by_lane(context: EditContext) -> Iterator[Edit]:
    summary = later("{subject} takes the first of equal values in the order of its {lanes} lanes, not by index")
    for node in context.nodes:
        if node.op in ("argmax", "argmin") and (axis := only_axis(context, node)) is not None:
            n, worst = context.shape(node.args[0])[axis], -math.inf if node.op == "argmax" else math.inf
            for lanes in block_sizes(largest=min(n - 1, max(priors.VECTOR_WIDTHS))):
                rows = -(-n // lanes)
                padded = call("pad", node.args[0], worst, multiple=lanes, axis=axis) if n % lanes else node.args[0]
                by_lane = call(
                    "remap", padded, source=pattern(f"index() % {rows} * {lanes} + index() // {rows}"), axis=axis
                )
                new = expression(f"i % {rows} * {lanes} + i // {rows}", i=node.with_args(by_lane))
                yield context.edit(
                    node, new, 7 + block_cost(lanes, context.itemsize), "tie-breaking", summary, lanes=lanes
                )
