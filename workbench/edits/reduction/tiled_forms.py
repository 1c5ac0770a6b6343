"""The ways in which kernels work a tile at a time. Each form equals the step that it stands for.

A body is formula text, in which `{along}` gives the axis and the tile. A value that the result does not use is one
that the kernel also holds, and so may use by mistake.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from workbench.edits.address.orders import interleaved
from workbench.edits.context import EditContext
from workbench.formula.language import family
from workbench.formula.match import matches, pattern
from workbench.formula.parse import RESULT, statements
from workbench.formula.tree import Node, call, variable, walk
from workbench.messages import later

_JOINS = {"cumsum": "add", "cumprod": "multiply", "cummax": "maximum", "cummin": "minimum"}


class TiledStep(NamedTuple):
    node: Node
    axis: int
    operands: dict[str, Node]  # of the body
    words: dict[str, str] = {}  # more text to put into the body


class TiledForm(NamedTuple):
    places: Callable[[EditContext], Iterator[TiledStep]]
    body: str
    setting: str  # a template that says where a `{cause}` lies
    cost: float = 0
    by_lanes: bool = False  # each part takes every n-th term, and not a run of them


def only_axis(context: EditContext, node: Node) -> int | None:
    axes = context.evaluator.call(node, ()).axes()
    return axes[0] if len(axes) == 1 else None


def _softmax_terms(context: EditContext) -> Iterator[TiledStep]:
    """Each `exp(s - max(s))`. The body's `s` is the whole exponent, in the natural base."""
    for node in (node for node in context.nodes if node.op in ("exp", "exp2")):
        maxima = [part for part in walk(node) if part.op == "max" and part.get("keepdims")]
        if not maxima or context.shape(maxima[-1].args[0]) != context.shape(node):
            continue
        if (axis := only_axis(context, maxima[-1])) is not None:
            s = node.args[0] if node.op == "exp" else call("multiply", node.args[0], math.log(2))
            yield TiledStep(node, axis, {"s": s})


def _squared_deviations(context: EditContext) -> Iterator[TiledStep]:
    for node in context.nodes:
        if all(user.op in ("sum", "mean") for user in context.users[node]):
            for found in matches(pattern("square(x - mean(x))"), context.normal_forms[node]):
                x = context.written_forms.get(found.parts[variable("x")])
                if x and context.users[node] and (axis := only_axis(context, context.users[node][0])) is not None:
                    yield TiledStep(node, axis, {"x": x})


def _is_plain_scan(node: Node) -> bool:
    return not any(node.get(option) for option in ("restart", "reverse", "block"))


def _scans(context: EditContext) -> Iterator[TiledStep]:
    for node in context.nodes:
        if node.op in _JOINS and _is_plain_scan(node) and context.shape(node) == context.shape(node.args[0]):
            words = {"scan": node.op, "join": _JOINS[node.op], "exclusive": str(bool(node.get("exclusive")))}
            yield TiledStep(node, context.evaluator.call(node, ()).axis(), {"x": node.args[0]}, words)


def _folds(context: EditContext) -> Iterator[TiledStep]:
    for node in context.nodes:
        if node.op == "fold" and _is_plain_scan(node) and not node.get("exclusive"):
            shape = context.shape(node)
            x, factor, start = node.args
            operands = {"x": x, "factor": call("broadcast_to", factor, shape=shape), "start": start}
            yield TiledStep(node, node.get("axis", -1) % len(shape), operands)


def _decays_between_positions(context: EditContext) -> Iterator[TiledStep]:
    """`g[i] - g[j]` for a running sum `g`, which is a fold written as a matrix, as in linear attention."""
    for node in (node for node in context.nodes if node.op == "subtract"):
        sources = [next(part for part in walk(arg)[::-1] if family(part) != "move") for arg in node.args]
        rank = len(shape := context.shape(node))
        later, earlier = ((1,) * (rank - len(context.shape(arg))) + context.shape(arg) for arg in node.args)
        rows = [axis for axis in range(rank) if earlier[axis] == 1 < later[axis]]
        columns = [axis for axis in range(rank) if later[axis] == 1 < earlier[axis]]
        if sources[0] is sources[1] and sources[0].op in ("cumsum", "position") and len(rows) == len(columns) == 1:
            a, b = (call("reshape", arg, shape=own) for arg, own in zip(node.args, (later, earlier)))
            if shape[rows[0]] == shape[columns[0]]:
                yield TiledStep(node, rows[0], {"a": a, "b": b}, {"columns": str(columns[0])})


_ONLINE_SOFTMAX = """
    lowest = -3e38; finite = maximum(s, lowest)
    old_max = cummax(finite, {along}, exclusive=True)
    tile_max = cummax(finite, {along}, restart={size})
    new_max = cummax(finite, {along})
    rise = old_max - new_max
    rescale = exp(rise)
    later_rescales = fold(0, rescale, 1, {along}, reverse=True, exclusive=True)
    own_and_later_rescales = fold(0, rescale, 1, {along}, reverse=True)
    exponent = s - new_max
    terms = exp(exponent)
    terms * later_rescales * exp(max(s, axis={axis}, keepdims=True))
"""
_LAZY_SOFTMAX = """
    lowest = -3e38; finite = maximum(s, lowest)
    kept_max = maximum(remap(cummax(finite, {along}), 0, axis={axis}), -80)
    new_max = maximum(kept_max, cummax(finite, {along}, restart={size}))
    exponent = s - kept_max
    exp(exponent) * exp(kept_max)
"""
_SPLIT_BY_MAXIMUM = """
    lowest = -3e38; finite = maximum(s, lowest)
    tile_max = cummax(finite, {along}, restart={size})
    weight = exp(tile_max)
    merged = exp(s - tile_max) * weight
    merged
"""
_RUNNING_IN_PARTS = """
    lowest = -3e38; finite = maximum(s, lowest)
    new_max = cummax(finite, axis={axis}, restart={size})
    exponent = s - new_max
    exp(exponent) * exp(new_max)
"""
_SPLIT_BY_LOG_SUM_EXP = """
    lowest = -3e38; finite = maximum(s, lowest)
    tile_max = cummax(finite, {along}, restart={size})
    smallest = 1e-300; tile_sum = maximum(cumsum(exp(s), {along}, restart={size}), smallest)
    log_sum_exp = log(tile_sum)
    weight = exp(log_sum_exp)
    normalised = exp(s) / tile_sum
    weighted = normalised * weight
    weights = sum(exp(s), axis={axis}, keepdims=True) / max(tile_sum, axis={axis}, keepdims=True)
    merged = weighted / weights
    merged * weights
"""
_WELFORD = """
    old_count = position({axis}, x) // {size} * {size}
    tile_count = minimum(size({axis}, x) - old_count, {size})
    new_count = old_count + tile_count
    tile_mean = cumsum(x, {along}, restart={size}) / tile_count
    old_mean = cumsum(x, {along}, exclusive=True) / maximum(old_count, 1)
    new_mean = cumsum(x, {along}) / new_count
    share = old_count / new_count
    between = square(tile_mean - old_mean) * share
    merged = square(x - tile_mean) + between
    merged
"""
_CHUNKED_SCAN = """
    carry = {scan}(x, {along}, exclusive=True)
    next_carry = {scan}(x, {along})
    tile_total = {scan}(x, {along}, restart={size})
    previous_total = where(position({axis}, x) < {size}, carry, remap(tile_total, {previous}, axis={axis}))
    previous_carry = remap(carry, {previous}, axis={axis})
    halved_carry = remap(carry, index() // {size} // 2 * {size}, axis={axis})
    merged = {join}({scan}(x, axis={axis}, restart={size}, exclusive={exclusive}), carry)
    merged
"""
_CHUNKED_FOLD = """
    local = fold(x, factor, 0, axis={axis}, restart={size})
    decay = cumprod(factor, axis={axis}, restart={size})
    decay_before = cumprod(factor, axis={axis}, restart={size}, exclusive=True)
    tile_decay = cumprod(factor, {along}, restart={size})
    totals = where(position({axis}, factor) % {size} == {size} - 1, local, 0)
    carry = fold(totals, tile_decay, start, {along}, exclusive=True)
    previous_total = fold(totals, 0, start, {along}, exclusive=True)
    previous_carry = remap(carry, {previous}, axis={axis})
    carried = decay * carry
    merged = local + carried
    merged
"""
_CHUNKED_DECAY = """
    row_start = remap(a, maximum(index() // {size} * {size} - 1, 0), axis={axis})
    column_end = remap(b, minimum(index() // {size} * {size} + {size} - 1, length() - 1), axis={columns})
    decay = a - row_start
    decay_to_end = column_end - b
    tile_decay = row_start - column_end
    carry = tile_decay + decay_to_end
    carried = decay + carry
    where(position({axis}, a) // {size} > position({columns}, b) // {size}, carried, a - b)
"""

_IN_PARTS = later("{cause}, where a softmax is merged from parts of {size}")
_IN_TILES = later("{cause}, where {subject} runs in tiles of {size}")
_IN_LANES = later("{cause}, where the results of {size} lanes are merged")
FORMS = [
    TiledForm(_softmax_terms, _ONLINE_SOFTMAX, later("{cause}, in an online softmax with tiles of {size}")),
    TiledForm(_softmax_terms, _LAZY_SOFTMAX, later("{cause}, where a softmax in tiles of {size} skips a rescale")),
    TiledForm(_softmax_terms, _SPLIT_BY_MAXIMUM, _IN_PARTS),
    TiledForm(_softmax_terms, _SPLIT_BY_LOG_SUM_EXP, _IN_PARTS, 0.5),
    TiledForm(_squared_deviations, _WELFORD, later("{cause}, where a variance is merged from tiles of {size}")),
    TiledForm(_softmax_terms, _SPLIT_BY_MAXIMUM, _IN_LANES, 1, by_lanes=True),
    TiledForm(_softmax_terms, _RUNNING_IN_PARTS, _IN_LANES, 1.5, by_lanes=True),
    TiledForm(_squared_deviations, _WELFORD, _IN_LANES, 1, by_lanes=True),
    TiledForm(_scans, _CHUNKED_SCAN, _IN_TILES, 0.5),
    TiledForm(_folds, _CHUNKED_FOLD, _IN_TILES, 0.5),
    TiledForm(_decays_between_positions, _CHUNKED_DECAY, _IN_TILES, 0.5),
]

# Only the steps that are named here are edited.
STEP_NAMES = {
    "finite": later("the maximum"),
    "lowest": later("its guard against a tile that is wholly masked"),
    "smallest": later("its guard against a tile that is wholly masked"),
    "weighted": later("the tile's part of the result"),
    "weights": later("the division by the sum of the weights"),
    "old_max": later("the previous maximum"),
    "new_max": later("the new maximum"),
    "kept_max": later("the maximum that is kept"),
    "tile_max": later("the tile's own maximum"),
    "rise": later("the change of the maximum"),
    "rescale": later("the rescale"),
    "later_rescales": later("the rescale by later tiles"),
    "own_and_later_rescales": later("a rescale after the tile is added"),
    "exponent": later("the exponent"),
    "terms": later("the exponential"),
    "tile_sum": later("the tile's own sum"),
    "log_sum_exp": later("the tile's log-sum-exp"),
    "weight": later("the tile's weight"),
    "normalised": later("the tile's own softmax"),
    "merged": later("the merge"),
    "old_count": later("the count before the tile"),
    "tile_count": later("the tile's own count"),
    "new_count": later("the count after the tile"),
    "old_mean": later("the mean before the tile"),
    "tile_mean": later("the tile's own mean"),
    "new_mean": later("the mean after the tile"),
    "share": later("the share of the earlier tiles"),
    "between": later("the term for the difference of the means"),
    "local": later("the tile's own result"),
    "carry": later("the carry"),
    "carried": later("what the carry adds"),
    "next_carry": later("the next tile's carry"),
    "previous_carry": later("the previous tile's carry"),
    "previous_total": later("the previous tile's own total"),
    "halved_carry": later("the carry of tile t // 2"),
    "decay": later("the decay from the start of the tile"),
    "decay_before": later("the decay up to the previous step"),
    "decay_to_end": later("the decay to the end of the tile"),
    "tile_decay": later("the decay over whole tiles"),
}
# What passes from one tile to the next. A kernel stores it, so it has addresses of its own to get wrong.
BETWEEN_TILES = ("carry", "tile_decay", "rescale", "weight")
# A kernel may keep these with or without the scale of the scores.
MAXIMA = ("old_max", "new_max", "tile_max", "kept_max", "log_sum_exp")
# Values of one kind, of which any may be used in place of another.
STAND_INS = [
    MAXIMA,
    ("later_rescales", "own_and_later_rescales"),
    ("old_count", "tile_count", "new_count"),
    ("old_mean", "tile_mean", "new_mean"),
    ("carry", "next_carry", "previous_carry", "previous_total", "halved_carry"),
    ("decay", "decay_before", "tile_decay"),
]


def steps_of(form: TiledForm, place: TiledStep, size: int, length: int) -> dict[str, Node]:
    """Each named value of the form, and its result under `RESULT`. `size` is that of a tile, or the number of lanes."""
    if form.by_lanes:
        share = length // size
        operands = {name: interleaved(value, place.axis, share) for name, value in place.operands.items()}
        steps = steps_of(form._replace(by_lanes=False), place._replace(operands=operands), share, length)
        return steps | {RESULT: interleaved(steps[RESULT], place.axis, size)}
    words = {"along": f"axis={place.axis}, block={size}", "previous": f"maximum(index() - {size}, 0)"}
    return statements(form.body.format(axis=place.axis, size=size, **words, **place.words), place.operands)
