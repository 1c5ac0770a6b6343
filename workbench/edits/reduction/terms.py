"""Defects of a reduction: its accumulator and terms dropped or counted twice."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator

import numpy as np

from workbench.edits.context import Edit, EditContext, family
from workbench.edits.fit.invert import required
from workbench.edits.fit.thresholds import BLOCKS, natural_thresholds, thresholds_within
from workbench.edits.value.steps import narrow_floats
from workbench.formula.evaluation.selection import narrow, scattered
from workbench.formula.language import FUNCTIONS
from workbench.formula.parse import expression
from workbench.formula.primitives.reductions import matmul_operands, reduced_terms
from workbench.formula.primitives.windows import conv_operands
from workbench.formula.tree import Node, call, substitute

_LONGEST_LOOP = 2048  # additions that are worth emulating one by one in Python
_MISCOUNTED = "terms miscounted"


def _having(context: EditContext, option: str) -> list[tuple[Node, int]]:
    """The reductions that have an option still unset, each with its number of terms."""
    nodes = [n for n in context.nodes if n.op in FUNCTIONS and option in FUNCTIONS[n.op].options and not n.get(option)]
    return [(node, context.evaluator.terms(node)) for node in nodes]


def _orders(n: int, thorough: bool) -> Iterator[tuple[object, bool, float, str]]:
    if not thorough:
        yield from (("sequential", False, 0, "in sequence"), ("pairwise", False, 2, "pairwise"))
        yield from (("numpy", False, 2, "in NumPy's order"), ("halving", False, 2.5, "by halving"))
        if n <= _LONGEST_LOOP:
            yield "sequential", True, 1, "in sequence, from unrounded terms"
        return
    yield "reverse", False, 3, "backwards"
    for block in (b for b in BLOCKS[:11] if b < n):
        words = f"after each block of {block} terms"
        yield ("blocks", block, "exact", "sequential"), False, 3, words
        if n // block <= _LONGEST_LOOP // 8:
            yield ("blocks", block, "exact", "sequential"), True, 3.25, f"{words}, from unrounded partial sums"
        yield ("blocks", block, "sequential", "sequential"), False, 4.5, f"in blocks of {block}"
        for outer in ("sequential", "pairwise", "halving", "exact") if block <= 256 else ():
            yield ("lanes", block, "sequential", outer), False, 5, f"in {block} lanes"
    for parts in (2, 3, 4, 8):
        yield ("blocks", -(-n // parts), "exact", "sequential"), False, 5, f"after each of {parts} splits"


def _accumulated(context: EditContext, thorough: bool) -> Iterator[Edit]:
    for node, n in _having(context, "accumulate"):
        if context.kind(node) != "float":
            for dtype in ("float32", "float16") if not thorough else ():
                words = f"accumulates in {dtype}"
                yield context.edit(node, node.with_options(accumulate=dtype), 7.5, "integer through float", words)
            continue
        ordered = "order" in FUNCTIONS[node.op].options
        orders = _orders(n, thorough) if ordered else [] if thorough else [(None, False, 0, "in sequence")]
        for (rank, dtype), (order, fused, cost, words) in itertools.product(
            enumerate(narrow_floats(context)[:2]), orders
        ):
            how = {"accumulate": dtype, "order": None if order == "sequential" else order, "fused": fused or None}
            summary = f"accumulates in {dtype}, {words}"
            yield context.edit(node, node.with_options(**how), 5 + rank + cost, "narrow accumulator", summary)


def accumulators(context: EditContext) -> Iterator[Edit]:
    return _accumulated(context, thorough=False)


def split_accumulators(context: EditContext) -> Iterator[Edit]:
    return _accumulated(context, thorough=True)


def _units(context: EditContext, node: Node, n: int) -> Iterator[tuple[Node, Node, int, str]]:
    """Ways to count a reduction's terms: an index, its length as a node and a number, and what is counted."""
    yield call("index"), call("length"), n, "terms"
    if node.op.startswith("conv") and (taps := math.prod(context.shape(node.args[1])[2:])) > 1:
        yield expression(f"index() // {taps}"), expression(f"length() // {taps}"), n // taps, "input channels"


def _count_rules(context: EditContext, node: Node, total: int) -> Iterator[tuple[Node, float, str]]:
    for index, length, n, what in _units(context, node, total):
        seen: dict[int, int] = {}
        for t in natural_thresholds(n, context.itemsize):
            seen[t.value] = seen.get(t.value, 0) + 1
            if seen[t.value] <= 3 and t.cost < 7.5:
                why, limit = f": {t.why}" if t.why else "", t.node(length)
                yield call("less", index, limit), t.cost + 2, f"drops the last {n - t.value:,} of its {n:,} {what}{why}"
                if seen[t.value] == 1:
                    yield (
                        call("greater_equal", index, limit),
                        t.cost + 3,
                        f"drops the first {t.value:,} of its {n:,} {what}",
                    )


def miscounts(context: EditContext) -> Iterator[Edit]:
    """The commonest ways to lose terms, for reductions that `solved_miscounts` cannot see into."""
    reductions = _having(context, "times")
    for node, n in reductions:
        for rule, cost, words in _count_rules(context, node, n):
            yield context.edit(node, node.with_options(times=rule), cost, _MISCOUNTED, words)
            if node.op == "mean" and rule.op == "less":
                count = substitute(rule.args[1], {call("length"): call("size", axis=node.get("axis"), of=node.args[0])})
                kept = call("divide", call("sum", *node.args, **dict(node.options), times=rule), count)
                yield context.edit(node, kept, cost + 1.5, _MISCOUNTED, f"{words}, and divides by the rest")
    if len(reductions) > 1 and len({n for _, n in reductions}) == 1:
        for rule, cost, words in _count_rules(context, *reductions[0]):
            tree = context.with_options([node for node, _ in reductions], times=rule)
            yield Edit(tree, cost + 1, _MISCOUNTED, f"every reduction {words}")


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
        shares = [n // parts for parts in (3, 4, 5, 6, 8, 10, 16, 20, 24, 32, 40, 48) if n % parts == 0]
        for period in dict.fromkeys(p for p in (n, taps, inner, *BLOCKS[:10], *shares) if p == n or 1 < p < n):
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
    index = call("index") if period == n else expression(f"index() % {period}")
    # Terms are dropped by keeping those outside the run, and doubled by adding one for those inside it.
    tests, join = (
        (("greater_equal", "less"), "bitwise_and") if change > 0 else (("less", "greater_equal"), "bitwise_or")
    )
    limits = {test: limit for test, limit in zip(tests, (start, stop)) if 0 < limit < period}
    spellings = [thresholds_within(limit, limit, period, context.itemsize)[:2] for limit in limits.values()]
    which = f"terms {start:,} to {stop - 1:,} of {'its' if period == n else 'every'} {period:,}"
    words = f"counts {which} twice" if change > 0 else f"drops {which}"
    for ends in itertools.product(*spellings) if limits else ():
        parts = [
            call(test, index, end.node(call("length")) if period == n else end.value) for test, end in zip(limits, ends)
        ]
        rule = functools.reduce(lambda a, b: call(join, a, b), parts)
        cost = 3 + sum(end.cost for end in ends) * (0.7 if ends[1:] else 1) + 3 * (period < n) + (change > 0)
        yield context.edit(
            node, node.with_options(times=call("add", 1, rule) if change > 0 else rule), cost, _MISCOUNTED, words
        )


def carried_over(context: EditContext) -> Iterator[Edit]:
    """An accumulator is not cleared from one row, column or batch to the next."""
    for node in (
        node for node in context.nodes if family(node) in ("sum", "product", "extreme") and context.can_hold(node)
    ):
        scan = {"max": "cummax", "min": "cummin", "prod": "cumprod"}.get(node.op, "cumsum")
        for axis, n in enumerate(context.shape(node)):
            words = f"starts from the previous result along axis {axis}"
            for restart in (None, *(block for block in BLOCKS[:6] if block < n)) if n > 1 else ():
                new, every = call(scan, node, axis=axis, restart=restart), f", within each {restart}" * bool(restart)
                yield context.edit(node, new, 7 + 2 * bool(restart), "stale state", words + every)
