"""Summation trees, and the way between them and the orders that formulas spell."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from workbench.formula.primitives import postfix
from workbench.formula.primitives.order import Accumulator, ordered_sum
from workbench.messages import later, tr
from workbench.rules.priors import CORE_COUNTS

Order = Any  # as `formula.order` reads it
_NAMED = ("sequential", "pairwise", "halving", "reverse")
_IN_WORDS = {
    "sequential": later("in sequence"),
    "pairwise": later("pairwise"),
    "reverse": later("in sequence from the end"),
    "halving": later("by folding in half"),
    "exact": later("exactly"),
    "numpy": later("NumPy's pairwise order"),
    "kahan": later("in sequence with Kahan's correction"),
}
_DEEPEST = 6  # an order nested further reads no better than the tree itself


@dataclass(frozen=True)
class SumTree:
    """Nodes 0 to `terms` - 1 are the terms, and each pair is one more node. The half with the earliest term is left."""

    terms: int
    pairs: tuple[tuple[int, int], ...]

    @staticmethod
    def of(terms: int, pairs: Sequence[Sequence[int]]) -> SumTree:
        """From additions in any order that has operands first. Equal trees come out equal."""
        first = list(range(terms))
        for a, b in pairs:
            first.append(min(first[a], first[b]))
        halves = [(a, b) if first[a] < first[b] else (b, a) for a, b in pairs]
        numbers = list(range(len(first)))
        ordered = []
        for node in _operands_first(terms, halves):
            if node >= terms:
                a, b = halves[node - terms]
                ordered.append((numbers[a], numbers[b]))
                numbers[node] = terms + len(ordered) - 1
        return SumTree(terms, tuple(ordered))

    @functools.cached_property
    def spans(self) -> list[tuple[int, int, int]]:
        """Each node's earliest term, latest term and number of terms."""
        spans = [(term, term, 1) for term in range(self.terms)]
        for a, b in self.pairs:
            spans.append((spans[a][0], max(spans[a][1], spans[b][1]), spans[a][2] + spans[b][2]))
        return spans

    def nodes(self) -> list[int]:
        """In postfix order."""
        return _operands_first(self.terms, self.pairs)

    def over(self, terms: Sequence[int]) -> SumTree:
        """The tree in which only these terms, renumbered, meet."""
        kept = {term: number for number, term in enumerate(terms)}
        pairs = []
        for node, pair in enumerate(self.pairs, self.terms):
            present = [kept[half] for half in pair if half in kept]
            if len(present) == 2:
                pairs.append(present)
                kept[node] = len(terms) + len(pairs) - 1
            elif present:
                kept[node] = present[0]
        return SumTree.of(len(terms), pairs)

    def spelled(self, marks: Mapping[int, str] = {}) -> Order:
        """In full. `marks` has what follows a term, or stands for an addition, where that is not the usual."""
        steps: list[postfix.Step] = []
        for node in self.nodes():
            steps += [node, *marks.get(node, "")] if node < self.terms else marks.get(node, "+")
        return "tree", postfix.spell(steps)


def _operands_first(terms: int, pairs: Sequence[Sequence[int]]) -> list[int]:
    waiting = [terms + len(pairs) - 1]
    seen = []
    while waiting:
        seen.append(node := waiting.pop())
        if node >= terms:
            waiting.extend(pairs[node - terms])
    return seen[::-1]


@dataclass(frozen=True)
class _Tracer(Accumulator):
    """Adds the numbers of nodes, counted from 1 because an order pads with zeros, and records what met."""

    terms: int = 0
    pairs: list[list[int]] = field(default_factory=list)

    def rounded(self, values: np.ndarray) -> np.ndarray:
        return values

    def add(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        met = np.asarray((a != 0) & (b != 0))
        sums = np.array(a + b)
        sums[met] = self.terms + len(self.pairs) + 1 + np.arange(met.sum())
        self.pairs.extend((np.stack([np.asarray(a)[met], np.asarray(b)[met]], -1).astype(int) - 1).tolist())
        return sums

    def running(self, terms: np.ndarray) -> np.ndarray:
        def meet(a: float, b: float) -> float:
            if not (a and b):
                return a + b
            self.pairs.append([int(a) - 1, int(b) - 1])
            return self.terms + len(self.pairs)

        return np.frompyfunc(meet, 2, 1).accumulate(terms.astype(object), axis=-1)

    def exact(self, terms: np.ndarray) -> np.ndarray:
        return self.running(terms)[..., -1].astype(np.float64)


def tree_of(order: Order, terms: int) -> SumTree:
    """The additions that an order makes. Terms that it adds in one step, or with a correction, form a chain."""
    tracer = _Tracer(np.dtype(np.float64), False, terms=terms)
    ordered_sum(np.arange(1.0, terms + 1), tracer, "sequential" if order == "kahan" or order[0] == "steps" else order)
    return SumTree.of(terms, tracer.pairs)


_traced = functools.lru_cache(maxsize=64)(tree_of)


@functools.lru_cache(maxsize=64)
def shortest(tree: SumTree, depth: int = 0) -> Order:
    """The order that spells a tree most briefly."""
    for name in _NAMED:
        if _traced(name, tree.terms) == tree:
            return name
    return min([*forms(tree, depth), tree.spelled()], key=_length)


def _length(order: Order) -> float:
    """Roughly how long it takes to read."""
    if order == "numpy":
        return 9  # says less about the kernel than lanes and blocks do
    if not isinstance(order, tuple):
        return 1
    return 3 + len(order[1]) / 3 if order[0] == "tree" else sum(map(_length, order))


def forms(tree: SumTree, depth: int = 0) -> list[Order]:
    """Each way to spell the tree as one structure over simpler orders."""
    return [order for order in _proposals(tree, depth + 1) if _traced(order, tree.terms) == tree]


def _proposals(tree: SumTree, depth: int) -> Iterator[Order]:
    n = tree.terms
    spans = set(tree.spans)
    if depth > _DEEPEST or n < 3:
        return

    def part(start: int, stop: int, step: int = 1) -> Order:
        return shortest(tree.over(range(start, stop, step)), depth)

    def is_subtree(terms: range) -> bool:
        return (terms[0], terms[-1], len(terms)) in spans

    with_first_term = [(last, size) for first, last, size in tree.spans[n:-1] if first == 0]
    for last, size in with_first_term:
        step = last // (size - 1)
        if step == 1 and 2 * size <= n and all(is_subtree(range(n)[at : at + size]) for at in range(0, n, size)):
            yield "blocks", size, part(0, size), part(0, n, size)
        if step > 1 and last + step >= n and all(is_subtree(range(lane, n, step)) for lane in range(step)):
            yield "lanes", step, part(0, n, step), part(0, step)
    body = n
    while is_subtree(range(body - 1)) and (body := body - 1) > 1:
        pass
    if 1 < body < n:
        yield "first", body, part(0, body), "sequential"
    elif is_subtree(range(head := tree.spans[tree.pairs[-1][0]][2])):
        yield "split", head, part(0, head), part(head, n)
        if abs(2 * head - n) <= 1:
            leaves = [size for size in (1, 4, 8, 16, 32, 64, 128, 256) if 2 * size < n]
            yield from (("bisect", size, "sequential", *odd) for size in leaves for odd in ((), ("up",)))
    if depth == 1:
        yield "numpy"


def common_orders(terms: int) -> Iterator[Order]:
    """What kernels usually do, the simplest first."""
    yield from (*_NAMED, "numpy", "exact")
    sizes = [2**power for power in range(1, terms.bit_length()) if 2**power < terms]
    joins = ("sequential", "pairwise", "halving")
    lanes = [("lanes", count, "sequential", join) for count in sizes[:10] for join in joins]
    yield from lanes
    yield from (("first", terms - terms % order[1], order, "sequential") for order in lanes if terms % order[1])
    shares = sorted({*sizes, *(-(-terms // cores) for cores in CORE_COUNTS)} - {1})
    yield from (("blocks", size, inner, outer) for size in shares for inner in joins for outer in joins)
    for order in lanes[3:21]:
        yield from (("blocks", size, order, outer) for size in shares if size >= 4 * order[1] for outer in joins[:2])
    yield from uncommon_orders(terms)


def uncommon_orders(terms: int) -> Iterator[Order]:
    """Orders that are more than a tree of two-term additions."""
    sizes = [size for size in (4, 8, 16, 32, 2, 3, 64) if size < terms]
    yield from (("steps", size, "exact") for size in sizes)
    yield from (("steps", size, ("aligned", 23, "zero")) for size in sizes)
    yield from (("blocks", size, "exact", outer) for size in sizes for outer in ("sequential", "pairwise"))
    yield from ("exact", "kahan")


def in_words(order: Order) -> str:
    """Such as "8 lanes, blocks of 128, then pairwise"."""
    match order:
        case "lanes", count, inner, outer:
            lanes = tr("{count:,} lanes", count=count)
            if inner != "sequential":
                lanes = tr("{count:,} lanes (in each, {inner})", count=count, inner=in_words(inner))
            template = (
                later("{lanes} joined as ({outer})") if isinstance(outer, tuple) else later("{lanes} joined {outer}")
            )
            return lanes if outer == "pairwise" else tr(template, lanes=lanes, outer=in_words(outer))
        case "steps", 1, ("in", dtype, _):
            return tr("in sequence, each addition made in {dtype} and then stored", dtype=dtype)
        case "steps", size, inner:
            return tr("{size:,} terms at a time, added to the total {inner}", size=size, inner=_nested(inner))
        case "blocks", size, inner, outer:
            return tr(
                "{inner}, blocks of {size:,}, then {outer}", inner=_nested(inner), size=size, outer=_nested(outer)
            )
        case "first", count, head, rest:
            template = later("the first {count:,} terms: {head}; then the rest {rest}")
            return tr(template, count=count, head=_nested(head), rest=_nested(rest))
        case "split", count, head, rest:
            template = later("the first {count:,} terms: {head}; plus the sum of the rest: {rest}")
            return tr(template, count=count, head=_nested(head), rest=_nested(rest))
        case "bisect", 1, *_:
            return tr("cut in two again and again")
        case "bisect", size, inner, *_:
            return tr(
                "cut in two again and again, down to {size:,} terms added {inner}", size=size, inner=_nested(inner)
            )
        case "aligned", bits, "zero":
            return tr("after cutting each to {bits} bits below the largest, truncated", bits=bits)
        case "aligned", bits, _:
            return tr("after cutting each to {bits} bits below the largest", bits=bits)
        case "in", dtype, inner:
            return tr("{inner} in {dtype}", inner=_nested(inner), dtype=dtype)
        case "terms", dtype, inner:
            return tr("terms rounded to {dtype}, {inner}", dtype=dtype, inner=in_words(inner))
        case "tree", _:
            return tr("an irregular tree")
    return tr(_IN_WORDS[order]) if order in _IN_WORDS else str(order)


def _nested(order: Order) -> str:
    return f"({in_words(order)})" if order[0] in ("blocks", "first", "split", "bisect", "terms") else in_words(order)
