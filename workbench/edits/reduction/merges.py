"""A reduction is done tile by tile, as in an online softmax or a split product, and the parts are merged wrongly.

What a kernel holds after each tile is a scan, read at the tile's end. So no loop is needed to write these down.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from workbench.edits.address.addresses import all_lengths
from workbench.edits.context import Edit, EditContext, Site
from workbench.edits.fit.thresholds import block_cost, block_sizes
from workbench.formula.match import pattern
from workbench.formula.parse import expression
from workbench.formula.tree import Node, call, constant, substitute, walk
from workbench.messages import later
from workbench.rules import priors

_MERGE = "wrong merge"
_SPLITS = (2, 3, 4, 8)
_LOWEST = -3e38  # stands for the maximum of a tile that is wholly masked

# The maximum by which a tile's terms end up shifted, from the `running`, `own` and `first` tiles' maxima.
_SHIFTS = [
    ("running", 0, later("{subject} is not rescaled when a later tile of {size} raises the maximum")),
    ("own", 0.5, later("{subject} is shifted by the maximum of its own tile of {size}, and is never rescaled")),
    (
        "maximum(first, own)",
        2,
        later("{subject} takes the new maximum of a tile of {size}, but the rescale is skipped"),
    ),
]
# The factor on the terms of a part, from the `total` of its terms and the `largest` of them.
_WEIGHTS = [
    ("1 / total", later("the parts of {size} in {subject} are averaged, and not weighted by their log-sum-exp")),
    ("largest / total", later("the parts of {size} in {subject} are weighted by their maximum alone")),
    ("total ** 0.44269504", later("the parts of {size} in {subject} have a log-sum-exp in base 2, merged with exp")),
    ("total ** -0.30685282", later("the parts of {size} in {subject} have a natural log-sum-exp, merged with exp2")),
]
_JOINS = {"cumsum": "add", "cumprod": "multiply", "cummax": "maximum", "cummin": "minimum"}
# Where the carry of element `i` ends, whether it holds that tile alone, and what it adds to the cost.
_CARRIES = [
    (
        "{i} // {size} * {size}",
        True,
        0,
        later("{subject} carries only the previous tile of {size}, and not all earlier ones"),
    ),
    ("({i} // {size} + 1) * {size}", False, 1, later("{subject} has a carry that includes its own tile of {size}")),
    ("({i} // {size} - 1) * {size}", False, 1, later("{subject} has a carry that is one tile of {size} behind")),
    ("{i} // {size} // 2 * {size}", False, 2, later("{subject} gives tile t of {size} the carry of tile t // 2")),
]


def _tile_sizes(context: EditContext, n: int) -> Iterator[tuple[int, float]]:
    tiles = {size: block_cost(size, context.itemsize) for size in block_sizes(4, min(n - 1, max(priors.TILE_SIZES)))}
    shares = {-(-n // parts): 2.0 for parts in _SPLITS if n > 2 * parts}
    # A cached prefix is as long as the axis, less one of the case's other lengths.
    prefixes = {n - length: 3.0 for length in all_lengths(context) if 4 < length < n / 2}
    yield from (prefixes | shares | tiles).items()


def _after_tile(scan: str, x: Node, axis: int, size: int, *, alone: bool = False) -> Node:
    """For each term, a scan's value at the end of that term's tile. With `alone`, each tile starts afresh."""
    end = pattern(f"minimum(index() // {size} * {size} + {size - 1}, length() - 1)")
    return call("remap", call(scan, x, axis=axis, restart=size if alone else None), source=end, axis=axis)


def _only_axis(context: EditContext, node: Node) -> int | None:
    axes = context.evaluator.call(node, ()).axes()
    return axes[0] if len(axes) == 1 else None


def softmax_parts(context: EditContext) -> Iterator[Edit]:
    for weights in (node for node in context.nodes if node.op in ("exp", "exp2")):
        maxima = [node for node in walk(weights) if node.op == "max" and node.get("keepdims")]
        if not maxima or (axis := _only_axis(context, maxima[-1])) is None:
            continue
        if context.shape(scores := maxima[-1].args[0]) != context.shape(weights):
            continue
        is_masked = constant(-math.inf) in walk(scores)
        for size, cost in _tile_sizes(context, context.shape(scores)[axis]):
            running = _after_tile("cummax", scores, axis, size)
            first = call("remap", running, source=constant(0), axis=axis)
            own = _after_tile("cummax", scores, axis, size, alone=True)
            for form, extra, summary in _SHIFTS:
                shift = expression(form, running=running, own=own, first=first)
                new = substitute(weights, {maxima[-1]: call("maximum", shift, _LOWEST) if is_masked else shift})
                for site in (site for site in context.sites if site.node is weights and site.reduced is None):
                    yield context.edit(
                        site, new, 6 + cost + extra - (site != Site(weights)), _MERGE, summary, size=size
                    )
            total = _after_tile("cumsum", weights, axis, size, alone=True)
            total = call("maximum", total, 1e-30) if is_masked else total
            largest = _after_tile("cummax", weights, axis, size, alone=True)
            for form, summary in _WEIGHTS:
                new = call("multiply", weights, expression(form, total=total, largest=largest))
                yield context.edit(weights, new, 7.5 + cost, _MERGE, summary, size=size)


def means_of_means(context: EditContext) -> Iterator[Edit]:
    summary = later("{subject} is the mean of the means of tiles of {size}, so the short last tile counts too much")
    for node in context.nodes:
        if node.op == "mean" and (axis := _only_axis(context, node)) is not None:
            n = context.shape(x := node.args[0])[axis]
            for size, cost in _tile_sizes(context, n):
                if n % size:
                    count = f"minimum({size}, size({axis}, x) - position({axis}, x) // {size} * {size})"
                    total = call("sum", expression(f"x / {count}", x=x), **dict(node.options))
                    new = expression(f"total / -(-size({axis}, x) // {size})", total=total, x=x)
                    yield context.edit(node, new, 7 + cost, _MERGE, summary, size=size)


def wrong_carries(context: EditContext) -> Iterator[Edit]:
    """A scan runs within each tile, and is then joined to what the earlier tiles carry."""
    for node in context.nodes:
        if node.op in _JOINS and not any(node.get(option) for option in ("restart", "reverse")):
            axis = context.evaluator.call(node, ()).axis()
            for size, cost in _tile_sizes(context, context.shape(node)[axis]):
                alone = node.with_options(restart=size)
                for end, restarts, extra, summary in _CARRIES:
                    totals = (alone if restarts else node).with_options(exclusive=None)
                    source = pattern(f"clip({end.format(i='index()', size=size)} - 1, 0, length() - 1)")
                    joined = call(_JOINS[node.op], alone, call("remap", totals, source=source, axis=axis))
                    place = call("position", axis=axis, of=node.args[0])
                    is_empty = expression(f"{end.format(i='i', size=size)} <= 0", i=place)
                    new = call("where", is_empty, alone, joined)
                    yield context.edit(node, new, 7 + cost + extra, _MERGE, summary, size=size)


def ties_by_lane(context: EditContext) -> Iterator[Edit]:
    summary = later("{subject} takes the first of equal values in the order of its {lanes} lanes, not by index")
    for node in context.nodes:
        if node.op in ("argmax", "argmin") and (axis := _only_axis(context, node)) is not None:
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
