"""Reading a summation tree, and the precision of each of its nodes, from planted values.

A huge +M and -M are planted among ones. Every one that is added to either before they meet is swamped, so the result
counts the ones outside the smallest subtree that holds both. Sorting the other terms by that count against one pivot
gives the subtrees that join the pivot, in order; each is then sorted in the same way, as in quicksort.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from workbench.case.dtypes import float_format
from workbench.experiments.summation_order.harness import OrderNotFound, SumHarness
from workbench.experiments.summation_order.trees import SumTree
from workbench.formula.primitives.convert import convert

PlantedTerms = list[tuple[np.ndarray | int, float]]  # values at terms, later ones overriding; every other term is zero

# A huge value, a one, and the precision of the widest accumulator in which the first swamps many of the second.
_SCALES = (
    (2.0**1000, 1.0, 53),
    (2.0**126, 1.0, 53),
    (1.5 * 2**15, 2.0**-24, 24),  # all that float16 spans
    (1.5 * 2**15, 2.0**-14, 24),  # and without its subnormals
    (1.5 * 2**8, 2.0**-9, 11),  # float8
)
# A format cannot hold 1 - 4 ** -n, and the next wider one can.
_TOO_FINE = {"b": 5, "h": 6, "s": 13, "d": 27}


def planted(probe: PlantedTerms, terms: int) -> np.ndarray:
    line = np.zeros(terms)
    for places, value in probe:
        line[places] = value
    return line


class Prober:
    """Puts one probe in each line that feeds these outputs, so that a run answers many."""

    def __init__(self, harness: SumHarness, outputs: np.ndarray) -> None:
        self.harness = harness
        self.lines, firsts = np.unique(harness.probed_operand.line[outputs], return_index=True)
        self.outputs = outputs[firsts]

    def ask(self, probes: Iterable[PlantedTerms], other_factor: np.ndarray | float = 1.0) -> np.ndarray:
        """The size of each result."""
        harness = self.harness
        waiting = iter(probes)
        answers = [np.empty(0)]
        while batch := list(itertools.islice(waiting, len(self.lines))):
            lines = np.zeros(harness.probed_operand.places.shape)
            lines[self.lines[: len(batch)]] = [planted(probe, harness.terms) for probe in batch]
            results = harness.run(harness.holding(harness.arranged(lines, np.asarray(other_factor))))
            answers.append(results[self.outputs[: len(batch)]].astype(np.float64))
        return np.abs(np.concatenate(answers))


@dataclass(frozen=True)
class ProbeScale:
    huge: float
    one: float
    most: int  # how many ones the kernel counts exactly, and `huge` swamps

    def probe(self, ones: np.ndarray, plus: int, minus: int) -> PlantedTerms:
        return [(ones, self.one), (plus, self.huge), (minus, -self.huge)]


def calibrate(prober: Prober, random: np.random.Generator) -> ProbeScale | None:
    """The widest range of values that survives the kernel: a float16 anywhere in it leaves little room."""
    harness = prober.harness
    n = harness.terms
    largest = float_format(harness.probed_operand.dtype).largest
    pairs = [[0, n - 1], *(random.choice(n, 2, replace=False).tolist() for _ in range(max(len(prober.lines) - 1, 5)))]
    for huge, one, bits in _SCALES:
        try:
            if huge > largest or prober.ask([(i, huge), (j, -huge)] for i, j in pairs).any():
                continue
        except OrderNotFound:  # some kernels refuse what would overflow
            continue
        # An odd count equals one of its neighbours as soon as anything rounds it.
        swamped = int(min(huge / one / 2 ** (bits + 1), n))
        spare = 1 if harness.root is harness.node else 4  # scaling the sum can round two counts to one value
        for count in sorted({(min(swamped, limit) - 2) | 1 for limit in (n, 2048, 256, 16, 4)}, reverse=True):
            terms = random.permutation(n)
            answers = prober.ask([(terms[:ones], one)] for ones in (count - 1, count, count + 1, 1))
            if answers[3] and answers[0] < answers[1] < answers[2]:
                exact = count + 2 >= n and n * spare <= 2 ** float_format(harness.output.dtype).mantissa
                return ProbeScale(huge, one, n if exact else max((count + 1) // spare, 2))
    return None


@dataclass
class _Stretch:
    """Terms still to be sorted by where they join the pivot, which is the term at `origin`."""

    origin: int
    start: int
    stop: int
    ones: np.ndarray
    unlucky: int  # how many pivots above it split off only a little


def find_tree(prober: Prober, scale: ProbeScale, random: np.random.Generator) -> SumTree | None:
    """None if the answers lead nowhere, as they do when the order follows the values."""
    return _Sorter(prober, scale, random).tree()


class _Sorter:
    def __init__(self, prober: Prober, scale: ProbeScale, random: np.random.Generator) -> None:
        self.prober = prober
        self.scale = scale
        self.random = random
        self.terms = np.arange(prober.harness.terms)  # in the end, each subtree is one run of these
        self.meets = np.zeros(len(self.terms), int)  # the size of the subtree in which a term meets the one before
        self.waiting: list[_Stretch] = []
        self.unsure: list[_Stretch] = []  # too long to have held a one in every term

    def tree(self) -> SumTree | None:
        n = len(self.terms)
        stack = []
        pairs = []
        allowed = 12 * n * n.bit_length()  # several times what sorting any real tree takes
        self._open(0, n, 0)
        while self.waiting:
            if (allowed := allowed - sum(stretch.stop - stretch.start for stretch in self.waiting)) < 0:
                return None
            self._sort_waiting()
            self._check_unsure()
        for term, before, after in zip(self.terms.tolist(), self.meets.tolist(), [*self.meets[1:].tolist(), n + 1]):
            stack.append((term, before))
            while len(stack) > 1 and stack[-1][1] < after:
                right, _ = stack.pop()
                left, gap = stack.pop()
                pairs.append((left, right))
                stack.append((n + len(pairs) - 1, gap))
        return SumTree.of(n, pairs)

    def _open(self, start: int, stop: int, unlucky: int) -> None:
        """Begin on one subtree. Most kernels go deepest at their first term, and most others at their last."""
        terms = self.terms[start:stop]
        if len(terms) == 2:
            self.meets[start + 1] = 2
        elif len(terms) > 2:
            terms.sort()
            pivot = (0, -1)[unlucky] if unlucky < 2 else int(self.random.integers(len(terms)))
            terms[[0, pivot]] = terms[[pivot, 0]]
            self._wait(start, start + 1, stop, unlucky)

    def _wait(self, origin: int, start: int, stop: int, unlucky: int) -> None:
        ones = self.random.permutation(self.terms[start:stop])[: self.scale.most]
        self.waiting.append(_Stretch(origin, start, stop, ones, unlucky))

    def _sort_waiting(self) -> None:
        stretches = self.waiting
        self.waiting = []
        answers = self.prober.ask(
            self.scale.probe(stretch.ones, self.terms[stretch.origin], term)
            for stretch in stretches
            for term in self.terms[stretch.start : stretch.stop]
        )
        for stretch, counts in zip(stretches, _cut(answers, [each.stop - each.start for each in stretches])):
            self._sort(stretch, counts)

    def _sort(self, stretch: _Stretch, counts: np.ndarray) -> None:
        origin = stretch.origin
        terms = self.terms[stretch.start : stretch.stop]
        ranking = np.argsort(-counts)
        terms[:] = terms[ranking]
        counts = counts[ranking]
        edges = [0, *(np.flatnonzero(np.diff(counts)) + 1).tolist(), len(terms)]
        if len(edges) == 2 and counts[0]:  # none swamps another: they are added in one step, in no order
            self.meets[stretch.start : stretch.stop] = np.arange(stretch.start, stretch.stop) + 1 - origin
            return
        random_pivots = 2 if stretch.unlucky >= 2 else 0  # once pivots are drawn at random, they stay so
        for start, stop in itertools.pairwise(stretch.start + edge for edge in edges):
            unlucky = stretch.unlucky + 1 if stop - start > 0.75 * len(terms) else random_pivots
            if len(stretch.ones) == len(terms) or stop - start == 1:
                self._join(origin, start, stop, unlucky)
            elif stop - start > self.scale.most and len(held := np.intersect1d(stretch.ones, self.terms[start:stop])):
                self.unsure.append(_Stretch(origin, start, stop, held, unlucky))
            else:
                self._wait(origin, start, stop, stretch.unlucky)

    def _check_unsure(self) -> None:
        """The ones of a stretch lie in its earliest subtree. It is the only one if they swamp every other term too."""
        stretches = self.unsure
        self.unsure = []
        most = self.scale.most
        shuffled = [self.random.permutation(self.terms[each.start : each.stop]) for each in stretches]
        chunks = [np.array_split(terms, -(-len(terms) // most)) for terms in shuffled]
        answers = self.prober.ask(
            self.scale.probe(ones, self.terms[stretch.origin], stretch.ones[0])
            for stretch, own in zip(stretches, chunks)
            for ones in own
        )
        for stretch, own, counts in zip(stretches, chunks, _cut(answers, list(map(len, chunks)))):
            if counts.any():
                stretch.ones = own[int(counts.argmax())]
                self.waiting.append(stretch)
            else:
                self._join(stretch.origin, stretch.start, stretch.stop, stretch.unlucky)

    def _join(self, origin: int, start: int, stop: int, unlucky: int) -> None:
        self.meets[start] = stop - origin
        self._open(start, stop, unlucky)


def _cut(values: np.ndarray, lengths: list[int]) -> list[np.ndarray]:
    return np.split(values, np.cumsum(lengths, dtype=int)[:-1])


def find_precisions(prober: Prober, tree: SumTree, scale: ProbeScale) -> dict[int, str]:
    """The letter of the format that each node but the root is rounded to; "" where no rounding can be seen.

    The node is made a little less than a round number, which its sibling takes away. What is left, if anything, is
    what the node could hold.
    """
    n = tree.terms
    big = 2.0 ** (14 if scale.one < 1 else 40)
    leftmost = list(range(n))
    rightmost = list(range(n))
    for a, b in tree.pairs:
        leftmost.append(leftmost[a])
        rightmost.append(rightmost[b])
    # A left term is cancelled by a right one and the other way about, so all those of one side can be tried together.
    sides = [{a: rightmost[b] for a, b in tree.pairs}, {b: leftmost[a] for a, b in tree.pairs}]
    dtypes = [factor.dtype for factor in prober.harness.factors]

    def holds(nodes: list[int], letter: str) -> Iterator[tuple[int, bool]]:
        step = 2.0 ** -_TOO_FINE[letter]
        size = big if letter in "sd" else 2.0**14  # so that a float16 output can show what is left
        rest = size * step * step
        product = len(dtypes) > 1
        visible = _fits(rest, prober.harness.output.dtype)
        term_fits = all(_TOO_FINE[letter] * (2 - product) <= float_format(dtype).mantissa for dtype in dtypes)
        for cancels in sides:
            own = [node for node in nodes if node in cancels]
            sums = [node for node in own if node >= n and visible and _fits(rest, prober.harness.probed_operand.dtype)]
            terms = [node for node in own if node < n and visible and term_fits]
            other = np.ones(n)
            other[terms] += step
            term = size * (1 - step) if product else size - rest
            left = [
                *prober.ask([(leftmost[v], size), (rightmost[v], -rest), (cancels[v], -size)] for v in sums),
                *prober.ask(([(v, term), (cancels[v], -size)] for v in terms), other),
            ]
            yield from (dict.fromkeys(own, True) | dict(zip(sums + terms, np.array(left) != 0))).items()

    def search(nodes: list[int], letters: list[str]) -> dict[int, str]:
        if len(letters) == 1 or not nodes:
            return dict.fromkeys(nodes, letters[0])
        middle = letters.index("h") if "h" in letters[:-1] else 0
        held = dict(holds(nodes, letters[middle]))
        narrow, wide = ([node for node in nodes if held[node] == wanted] for wanted in (False, True))
        return search(narrow, letters[: middle + 1]) | search(wide, letters[middle + 1 :])

    return search(list(range(2 * n - 2)), [*_TOO_FINE, ""])


@functools.cache
def _fits(value: float, dtype: np.dtype) -> bool:
    return float(convert(np.float64(value), dtype)) == value
