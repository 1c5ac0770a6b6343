"""Fresh data on which a summation order shows, and whether a candidate predicts the kernel's results on it.

Ordinary data hides the order: a narrow output rounds the differences away, and one wrong addition among thousands
seldom moves the last bit. So most trials cancel exactly, which leaves nothing in the output but rounding errors.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from workbench.case import Case, Output
from workbench.case.dtypes import float_format
from workbench.compare.distance import same_bits
from workbench.experiments.summation_order.arithmetic import ENDINGS, SumArithmetic, computed
from workbench.experiments.summation_order.harness import SumHarness, SumOperand
from workbench.experiments.summation_order.probes import ProbeScale, planted
from workbench.experiments.summation_order.trees import SumTree
from workbench.formula.evaluation.emulate import run_tree
from workbench.formula.evaluation.evaluator import Evaluator
from workbench.formula.language import family
from workbench.formula.primitives.convert import convert
from workbench.formula.tree import Node, call, rebuild

TermValues = list[np.ndarray]  # for each factor, by line and term, or ready to broadcast to that
_SPREADS = (0, 12, 24, 48)  # binades; the wider an accumulator is than its terms, the more it takes to make it round
_FIRST_LOOK = 6  # sums, which nearly every wrong candidate fails


def ordinary(harness: SumHarness, random: np.random.Generator) -> TermValues:
    return [random.standard_normal(factor.places.shape) for factor in harness.factors]


def swamping(harness: SumHarness, scale: ProbeScale, random: np.random.Generator) -> TermValues:
    """A probe, the same in every line, whose two terms are as likely to be near as far."""
    n = harness.terms
    plus = int(random.integers(n))
    minus = (plus + int(n ** random.random())) % n
    ones = random.permutation(n)[: scale.most]
    return harness.arranged(planted(scale.probe(ones, plus, minus), n), np.ones(n))


def cancelling(
    harness: SumHarness, pairs: np.ndarray, random: np.random.Generator, *, alike: bool = False
) -> TermValues:
    """Each pair of terms adds up to zero, and terms in no pair are zero."""

    def paired(factor: SumOperand, spread: int, top: int, sign: int) -> np.ndarray:
        lines = 1 if alike else len(factor.places)
        form = float_format(factor.dtype)
        # A float8 has too little range to make float32 round, unless its subnormals are used too.
        smallest = form.min_exponent - form.mantissa if factor.dtype.itemsize == 1 else form.min_exponent
        lowest = max(top - spread, smallest)
        values = np.zeros((lines, harness.terms))
        shape = (lines, len(pairs))
        sizes = random.uniform(1, 2, shape) * 2.0 ** random.integers(lowest, top + 1, shape)
        values[:, pairs[:, 0]] = sizes * random.choice((-1, 1), shape)
        values[:, pairs[:, 1]] = sign * values[:, pairs[:, 0]]
        return values

    spread = random.choice(_SPREADS)
    carried = (spread, min(spread, 4), -1)
    other = (12 if spread > 12 else 0, 0, 1)
    return [paired(factor, *(carried if factor is harness.probed_operand else other)) for factor in harness.factors]


def near_tie(harness: SumHarness, tree: SumTree, bits: int, random: np.random.Generator) -> TermValues:
    """1, and a term just over half a step of a `bits`-bit float: added in float32 first, it is lost as a tie."""
    joined = [(a, b) for a, b in tree.pairs if b < tree.terms] or [(0, 1)]
    total, term = joined[random.integers(len(joined))]
    step = 2.0 ** -(5 if bits == 11 else 6)
    carried = np.zeros(tree.terms)
    other = np.ones(tree.terms)
    carried[[tree.spans[total][0], term]] = 1, 2.0**-bits * (1 - step + step**2)
    other[term] += step
    return harness.arranged(carried if harness.factors[1:] else carried * other, other)


def pairs_within(tree: SumTree, size: int, random: np.random.Generator) -> np.ndarray:
    """Terms paired off inside subtrees of about `size`, so that each leaves only its own error to the sum above it."""
    loose = [[term] for term in range(tree.terms)]
    pairs = []
    for number, pair in enumerate(tree.pairs, 1):
        fewer, terms = sorted((loose[half] for half in pair), key=len)
        terms += fewer
        if len(terms) >= size or number == len(tree.pairs):
            random.shuffle(terms)
            pairs += terms[len(terms) % 2 :]
            terms = terms[: len(terms) % 2]
        loose.append(terms)
    return np.array(pairs).reshape(-1, 2)


def trials_for(
    harness: SumHarness, tree: SumTree, scale: ProbeScale | None, runs: int, random: np.random.Generator
) -> Iterator[TermValues]:
    sizes = [size for size in (tree.terms, 4, 6, 10, 24, 80, 400) if size <= tree.terms]
    pairings = functools.cache(lambda size, version: pairs_within(tree, size, random))
    versions = 3 if tree.terms < 1 << 15 else 1  # pairing off is slow for a long sum
    for number in range(runs):
        if number == 9 and harness.probed_operand.dtype == np.float16:  # whose subnormals are common enough to matter
            scales = harness.arranged(np.array(2.0**-12), np.array(1.0))
            yield [values * scale for values, scale in zip(ordinary(harness, random), scales)]
        elif number in (17, 25):
            yield near_tie(harness, tree, 11 if number == 17 else 8, random)
        elif number % 8 == 1:
            yield ordinary(harness, random)
        elif number % 8 == 5 and scale:
            yield swamping(harness, scale, random)
        else:
            yield cancelling(harness, pairings(sizes[number % len(sizes)], number % versions), random)


@dataclass(frozen=True)
class ObservedSums:
    """Sums from many runs, stacked so that a candidate is tried on all at once."""

    harness: SumHarness
    values: TermValues
    results: np.ndarray

    @staticmethod
    def of(harness: SumHarness, runs: Iterable[tuple[TermValues, np.ndarray]]) -> ObservedSums:
        """From each run's values, and the outputs to keep."""
        kept = []
        results = []
        for values, outputs in runs:
            results.append(harness.run(harness.holding(values))[outputs])
            lines = [np.broadcast_to(each, f.places.shape)[f.line[outputs]] for f, each in zip(harness.factors, values)]
            kept.append([convert(each, factor.dtype) for factor, each in zip(harness.factors, lines)])
        # Interleaved, so that the first few sums are of every kind.
        stacked = [np.stack(each, axis=1).reshape(-1, harness.terms) for each in zip(*kept)]
        return ObservedSums(harness, stacked, np.stack(results, axis=1).ravel())

    def endings(self, arithmetic: SumArithmetic) -> list[str]:
        """The endings with which the arithmetic gives every result bit for bit."""
        endings: Sequence[str] = ENDINGS[:1] if self.harness.root is self.harness.node else ENDINGS
        for rows in (slice(_FIRST_LOOK), slice(_FIRST_LOOK, None)):
            if endings and len(results := self.results[rows]):
                evaluator = Evaluator(self._as_case(rows), "y")
                trees = {ending: rebuild(computed(self.harness, arithmetic, ending), _stacked) for ending in endings}
                with np.errstate(all="ignore"):
                    predicted = {ending: run_tree(evaluator, tree).data for ending, tree in trees.items()}
                endings = [ending for ending in endings if same_bits(predicted[ending], results).all()]
        return list(endings)

    def _as_case(self, rows: slice) -> Case:
        harness = self.harness
        inputs = {factor.name: each[rows] for factor, each in zip(harness.factors, self.values)}
        output = Output.blank(harness.output.dtype, self.results[rows].shape)
        return Case(None, harness.case.scalars | dict.fromkeys(harness.others, 0.0) | inputs, {"y": output})


def _stacked(original: Node, node: Node) -> Node:
    """The same arithmetic on inputs that have one row for each sum."""
    if node.op == "sum":
        return node.with_options(axis=-1, keepdims=None)
    if node.op == "matmul":
        rows = call("expand_dims", node.args[0], axis=1)
        columns = call("expand_dims", node.args[1], axis=2)
        return call("reshape", node.with_args(rows, columns), shape=(-1,))
    return node.args[0] if family(node) == "move" else node
