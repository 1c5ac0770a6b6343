"""Defects of a reduction: its accumulator and terms dropped or counted twice."""

from __future__ import annotations

import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterator

import numpy as np

from workbench.case import Shape
from workbench.edits.context import Edit, EditContext
from workbench.edits.fit.invert import required
from workbench.edits.fit.thresholds import block_sizes, natural_thresholds, thresholds_within
from workbench.edits.mechanisms import INTEGER_THROUGH_FLOAT
from workbench.edits.value.steps import Summation, working_floats
from workbench.formula.evaluation.selection import narrow, scattered
from workbench.formula.language import FUNCTIONS, family
from workbench.formula.noise.model import working_dtype
from workbench.formula.parse import expression
from workbench.formula.primitives.reductions import matmul_operands, reduced_terms
from workbench.formula.primitives.windows import conv_operands
from workbench.formula.tree import Node, call, substitute
from workbench.messages import Message, later, tr
from workbench.rules import priors

_LONGEST_LOOP = 2048  # additions that are worth emulating one by one in Python
_MISCOUNTED = "terms miscounted"
_SATURATES = later("{subject} accumulates in {dtype}, and saturates at each addition")
_DROPS_LAST = later("{subject} drops the last {count:,} of its {terms}")
_DROPS_FIRST = later("{subject} drops the first {count:,} of its {terms}")


def _having(context: EditContext, option: str) -> list[tuple[Node, int]]:
    """The reductions that have an option still unset, each with its number of terms."""
    nodes = [n for n in context.nodes if n.op in FUNCTIONS and option in FUNCTIONS[n.op].options and not n.get(option)]
    return [(node, context.evaluator.terms(node)) for node in nodes]


def _plain_orders(n: int) -> Iterator[Summation]:
    yield Summation("sequential", 0, tr("in sequence"))
    yield Summation("pairwise", 2, tr("pairwise"))
    yield Summation("numpy", 2, tr("in NumPy's order"))
    yield Summation("halving", 2.5, tr("by halving"))
    if n <= _LONGEST_LOOP:
        yield Summation("sequential", 1, tr("in sequence, from unrounded terms"), fused=True)


def _split_orders(n: int) -> Iterator[Summation]:
    yield Summation("reverse", 3, tr("backwards"))
    for size in block_sizes(largest=min(n - 1, _LONGEST_LOOP)):
        by_blocks = ("blocks", size, "exact", "sequential")
        yield Summation(by_blocks, 3, tr("after each block of {size} terms", size=size))
        if n // size <= _LONGEST_LOOP // 8:
            words = tr("after each block of {size} terms, from unrounded partial sums", size=size)
            yield Summation(by_blocks, 3.25, words, fused=True)
        yield Summation(("blocks", size, "sequential", "sequential"), 4.5, tr("in blocks of {size}", size=size))
        if size <= max(priors.VECTOR_WIDTHS):
            for outer in ("sequential", "pairwise", "halving", "exact"):
                yield Summation(("lanes", size, "sequential", outer), 5, tr("in {size} lanes", size=size))
    yield from _vector_loops(n)
    for parts in priors.SPLITS:
        words = tr("after each of {parts} splits", parts=parts)
        yield Summation(("blocks", -(-n // parts), "exact", "sequential"), 5, words)


def _vector_loops(n: int) -> Iterator[Summation]:
    """A loop over one or more whole vectors at a time. Its lanes are joined, and the rest is taken term by term."""
    for width, vectors in itertools.product(priors.VECTOR_WIDTHS, (1, 2, 4)):
        if not (whole := n // (width * vectors) * width * vectors):
            continue
        each_lane = ("lanes", vectors, "sequential", "pairwise") if vectors > 1 else "sequential"
        words = tr("in {size} lanes", size=width * vectors)
        for outer in ("sequential", "halving"):
            order = ("lanes", width, each_lane, outer)
            yield Summation(("first", whole, order, "sequential") if whole < n else order, 7, words)


def _accumulated(context: EditContext, node: Node, summations: list[Summation]) -> Iterator[Edit]:
    summary = later("{subject} accumulates in {dtype}, {order}")
    for rank, dtype in enumerate(working_floats(context)[:2]):
        for summation in summations:
            if summation.fused and "fused" not in FUNCTIONS[node.op].options:
                continue
            new = node.with_options(**summation.options(dtype))
            cost = 5 + rank + summation.cost
            yield context.edit(node, new, cost, "narrow accumulator", summary, dtype=dtype, order=summation.words)


def accumulators(context: EditContext) -> Iterator[Edit]:
    for node, n in _having(context, "accumulate"):
        if context.kind(node) == "float":
            orders = list(_plain_orders(n))
            yield from _accumulated(context, node, orders if "order" in FUNCTIONS[node.op].options else orders[:1])
            continue
        summary = later("{subject} accumulates in {dtype}")
        for dtype in ("float32", "float16"):
            yield context.edit(
                node, node.with_options(accumulate=dtype), 7.5, INTEGER_THROUGH_FLOAT, summary, dtype=dtype
            )
        if n <= _LONGEST_LOOP and node.op in ("sum", "matmul"):
            for dtype in ("int8", "int16", "int32"):
                new = node.with_options(accumulate=dtype, order="saturating")
                yield context.edit(node, new, 8, "saturation", _SATURATES, dtype=dtype)


def accumulated_onto(context: EditContext) -> Iterator[Edit]:
    """Partial results are added into a narrow buffer that starts with the addend, as a bias in split-K."""
    summary = later("{subject} accumulates in {dtype}, starting from {start}")
    dtype = working_floats(context)[0]
    for node in (node for node in context.nodes if node.op == "add" and context.kind(node) == "float"):
        for total, start in (node.args, node.args[::-1]):
            if total.op != "sum" or [key for key, _ in total.options] != ["axis"]:
                continue
            axis, shape = total.get("axis"), context.shape(total)
            if isinstance(axis, int) and shape == context.shape(node):
                first = call("expand_dims", call("broadcast_to", start, shape=shape), axis=axis)
                terms = call("concatenate", first, total.args[0], axis=axis)
                for fused in (None, True):
                    new = total.with_args(terms).with_options(accumulate=dtype, fused=fused)
                    yield context.edit(
                        node, new, 6.5, "narrow accumulator", summary, dtype=dtype, start=context.name(start)
                    )


def split_accumulators(context: EditContext) -> Iterator[Edit]:
    for node, n in _having(context, "accumulate"):
        if context.kind(node) == "float" and "order" in FUNCTIONS[node.op].options:
            yield from _accumulated(context, node, [*_split_orders(n), *_by_window_place(context, node)])
            yield from _narrow_parts(context, node, n)


def _narrow_parts(context: EditContext, node: Node, n: int) -> Iterator[Edit]:
    """Only the sum of each block is narrow, as when partial results are stored. Those are then added in full width."""
    summary = later("{subject} holds the sum of each block of {size} in {dtype}")
    wide, dtype = working_dtype(context.evaluator).name, working_floats(context)[0]
    sizes = {*block_sizes(4, min(n - 1, _LONGEST_LOOP)), *(-(-n // parts) for parts in priors.SPLITS if n > parts)}
    for size, inner in itertools.product(sorted(sizes), ("exact", "sequential", "pairwise", "halving")):
        order = ("blocks", size, ("in", dtype, inner), "sequential")
        new = node.with_options(accumulate=wide, order=order)
        yield context.edit(node, new, 9.5 + (inner != "exact"), "narrow accumulator", summary, size=size, dtype=dtype)


def _by_window_place(context: EditContext, node: Node) -> Iterator[Summation]:
    """A convolution done as one matrix product for each place of its window, whose results are then added."""
    if node.op.startswith("conv"):
        places = math.prod(context.shape(node.args[1])[2:])
        for outer in ("sequential", "reverse"):
            yield Summation(("lanes", places, "exact", outer), 4, tr("after each place of the window"))


def _units(context: EditContext, node: Node, n: int) -> Iterator[tuple[Node, Node, int, Message]]:
    """Ways to count a reduction's terms: an index, and its length as a node, as a number and in words."""
    yield call("index"), call("length"), n, tr("{n:,} terms", n=n)
    if node.op.startswith("conv") and (taps := math.prod(context.shape(node.args[1])[2:])) > 1:
        words = tr("{n:,} input channels", n=n // taps)
        yield expression(f"index() // {taps}"), expression(f"length() // {taps}"), n // taps, words


def _count_rules(
    context: EditContext, node: Node, total: int, subject: Message
) -> Iterator[tuple[Node, float, Message]]:
    for index, length, n, terms in _units(context, node, total):
        seen: Counter[int] = Counter()
        for t in natural_thresholds(n, context.itemsize):
            seen[t.value] += 1
            if seen[t.value] > 3 or t.cost >= 7.5:
                continue
            summary = tr(_DROPS_LAST, subject=subject, count=n - t.value, terms=terms)
            yield call("less", index, t.node(length)), t.cost + 2, t.explained(summary)
            if seen[t.value] == 1:
                summary = tr(_DROPS_FIRST, subject=subject, count=t.value, terms=terms)
                yield call("greater_equal", index, t.node(length)), t.cost + 3, summary


def miscounts(context: EditContext) -> Iterator[Edit]:
    """The commonest ways to lose terms, for reductions that `solved_miscounts` cannot see into."""
    reductions = _having(context, "times")
    for node, n in reductions:
        for rule, cost, summary in _count_rules(context, node, n, context.name(node)):
            yield context.with_options([node], cost, _MISCOUNTED, summary, times=rule)
            if node.op == "mean" and rule.op == "less":
                count = substitute(rule.args[1], {call("length"): call("size", axis=node.get("axis"), of=node.args[0])})
                kept = call("divide", call("sum", *node.args, **dict(node.options), times=rule), count)
                summary = tr("{cause}, and divides by the number of the rest", cause=summary)
                yield context.edit_all({node: kept}, cost + 1.5, _MISCOUNTED, summary)
    if len(reductions) > 1 and len({n for _, n in reductions}) == 1:
        for rule, cost, summary in _count_rules(context, *reductions[0], tr("every reduction")):
            yield context.with_options([node for node, _ in reductions], cost + 1, _MISCOUNTED, summary, times=rule)


def _terms_at(context: EditContext, node: Node, positions: np.ndarray) -> np.ndarray:
    """One row of terms for each position."""
    site = context.evaluator.call(node, narrow(scattered(context.observed.shape, positions), context.shape(node)))
    if node.op in ("sum", "mean"):
        terms = reduced_terms(site).astype(np.float64)
        terms = terms / terms.shape[-1] if node.op == "mean" else terms
    else:
        a, b = (matmul_operands if node.op == "matmul" else conv_operands)(site)
        terms = a.astype(np.float64) * b.swapaxes(-1, -2)
    return np.broadcast_to(terms.reshape(len(terms), -1), (len(positions), terms.shape[-1]))


def solved_miscounts(context: EditContext) -> Iterator[Edit]:
    """Find the run of terms, perhaps repeating with a period, whose sum is what each result lacks or has too much."""
    for node, n in _having(context, "times"):
        linear = node.op in ("sum", "mean", "matmul") or node.op[:4] == "conv" and node.get("groups") in (None, 1)
        if not linear or node not in context.elementwise_path or n < 2:
            continue
        positions = context.wrong[:: max(len(context.wrong) // max(min(24, (1 << 21) // n), 2), 1)]
        low, high = required(context, node, positions)
        usable = np.isfinite(low + high)
        if not usable.any():
            continue
        terms = _terms_at(context, node, positions[usable])
        terms = np.nan_to_num(terms, posinf=0, neginf=0)
        excess = ((low + high) / 2)[usable] - terms.sum(-1)
        noise = (high - low)[usable] + 2.0**-21 * abs(terms).sum(-1)
        taps = math.prod(context.shape(node.args[1])[2:]) if node.op[:4] == "conv" else 0
        inner = context.shape(node.args[taps > 0])[-1]
        shares = [n // parts for parts in (*priors.CORE_COUNTS, 5, 10) if n % parts == 0]
        for period in dict.fromkeys(p for p in (n, taps, inner, *priors.TILE_SIZES, *shares) if p == n or 1 < p < n):
            folded = np.pad(terms, ((0, 0), (0, -n % period))).reshape(len(terms), -1, period).sum(1)
            for change in (-1, 1):
                if (run := _run_with_sum(folded, excess * change, noise)) is not None:
                    yield from _run_edits(context, node, n, period, *run, change)


def _run_with_sum(terms: np.ndarray, target: np.ndarray, noise: np.ndarray) -> tuple[int, int] | None:
    sums = np.pad(np.cumsum(terms, axis=1), ((0, 0), (1, 0)))
    length = sums.shape[1]
    # The sharpest row proposes, for each start, the ends whose sums come nearest; the other rows choose among them.
    sharp = int(np.argmin(noise / (abs(target) + 1e-300)))
    order = np.argsort(sums[sharp])
    near = np.searchsorted(sums[sharp][order], sums[sharp] + target[sharp])[:, None] + np.arange(-2, 2)
    if length <= 128:
        near = np.broadcast_to(np.arange(length), (length, length))
    starts, stops = np.repeat(np.arange(length), near.shape[1]), order[np.clip(near, 0, length - 1)].ravel()
    starts = np.concatenate([starts, np.zeros(length, int), np.arange(length)])
    stops = np.concatenate([stops, np.arange(length), np.full(length, length - 1)])
    starts, stops = starts[stops > starts], stops[stops > starts]
    misfit = np.zeros(len(starts))
    for row in range(len(terms)):
        misfit += np.minimum(abs(sums[row, stops] - sums[row, starts] - target[row]) / (noise[row] + 1e-300), 4)
        close = misfit <= misfit.min() + 6
        starts, stops, misfit = starts[close], stops[close], misfit[close]
    best = int(misfit.argmin())
    return (int(starts[best]), int(stops[best])) if misfit[best] <= 1.5 * len(terms) else None


def _run_edits(
    context: EditContext, node: Node, n: int, period: int, start: int, stop: int, change: int
) -> Iterator[Edit]:
    # Terms are dropped by keeping those outside the run, and doubled by adding one for those inside it.
    doubled = change > 0
    tests = ("greater_equal", "less") if doubled else ("less", "greater_equal")
    join = functools.partial(call, "bitwise_and" if doubled else "bitwise_or")
    limits = {test: limit for test, limit in zip(tests, (start, stop)) if 0 < limit < period}
    if not limits:
        return
    index = call("index") if period == n else expression(f"index() % {period}")
    span = later("terms {first:,} to {last:,} of every {period:,}")
    if period == n:
        span = later("terms {first:,} to {last:,} of its {period:,}")
    terms = tr(span, first=start, last=stop - 1, period=period)
    summary = later("{subject} counts {terms} twice") if doubled else later("{subject} drops {terms}")
    spellings = [thresholds_within(limit, limit, period, context.itemsize)[:2] for limit in limits.values()]
    for ends in itertools.product(*spellings):
        bounds = [end.node(call("length")) if period == n else end.value for end in ends]
        rule = functools.reduce(join, [call(test, index, bound) for test, bound in zip(limits, bounds)])
        cost = 3 + sum(end.cost for end in ends) * (0.7 if ends[1:] else 1) + 3 * (period < n) + doubled
        new = node.with_options(times=call("add", 1, rule) if doubled else rule)
        yield context.edit(node, new, cost, _MISCOUNTED, summary, terms=terms)


def carried_over(context: EditContext) -> Iterator[Edit]:
    """An accumulator is not cleared from one row, column or batch to the next."""
    for node in context.nodes:
        if family(node) not in ("sum", "product", "extreme") or not context.can_hold(node):
            continue
        scan = {"max": "cummax", "min": "cummin", "prod": "cumprod"}.get(node.op, "cumsum")
        for axis, n in enumerate(context.shape(node)):
            if n > 1:
                summary = later("{subject} starts from the previous result along axis {axis}")
                yield context.edit(node, call(scan, node, axis=axis), 7, "stale state", summary, axis=axis)
            summary = later("{subject} starts from the previous result along axis {axis}, within each {size}")
            for size in block_sizes(largest=min(n - 1, 64)):
                new = call(scan, node, axis=axis, restart=size)
                yield context.edit(node, new, 9, "stale state", summary, axis=axis, size=size)
            summary = later("{subject} starts from the result {count} places before it along axis {axis}")
            for count in (count for count in priors.CORE_COUNTS if count < n):  # cores take the rows in turn
                new = _by_turns(scan, node, context.shape(node), axis, count)
                yield context.edit(node, new, 9.5, "stale state", summary, axis=axis, count=count)


def _by_turns(scan: str, node: Node, shape: Shape, axis: int, count: int) -> Node:
    """A scan over every `count`-th element."""
    split = (*shape[:axis], -1, count, *shape[axis + 1 :])
    joined = (*shape[:axis], -1, *shape[axis + 1 :])
    padded = call("pad", node, 0, multiple=count, axis=axis)
    text = f"reshape({scan}(reshape(x, {split}), axis={axis}), {joined})[{':, ' * axis}:{shape[axis]}]"
    return expression(text, x=padded)
