"""`summation_order`: probe the kernel, propose orders, and prove one on fresh data."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from workbench import backends
from workbench.case import Case
from workbench.case.dtypes import bits_of
from workbench.compare.distance import same_bits
from workbench.errors import MAX_FORMULA_LENGTH, InputError
from workbench.experiments.summation_order import trees, trials
from workbench.experiments.summation_order.arithmetic import (
    ENDINGS,
    SumArithmetic,
    computed,
    mixed,
    narrowed,
    piecewise,
    region,
    uniform,
)
from workbench.experiments.summation_order.harness import OrderNotFound, SumHarness
from workbench.experiments.summation_order.probes import Prober, calibrate, find_precisions, find_tree
from workbench.experiments.summation_order.result import OrderRegion, OrderVerdict, SummationOrder, gives_the_dump
from workbench.experiments.summation_order.trees import Order, SumTree, shortest, tree_of
from workbench.formula.evaluation.emulate import emulate
from workbench.formula.program import format_program
from workbench.messages import later, tr
from workbench.solve.diagnosis import Cause

MAX_RUNS = 100_000
_MOST_REGIONS = 24
_GUESS_ABOVE = 1000  # runs; probing that would take more waits until the common orders have been tried
_RESPELLED = 8192  # terms; looking for a shorter spelling of a longer guess takes more time than it is worth
_HELD_TERMS = 1 << 24  # of all the trials of one tree together


def summation_order(case: Case, backend: Any, *, max_runs: int = MAX_RUNS, seed: int = 0) -> SummationOrder:
    """Find how a kernel adds up the terms of the case's one sum, mean, dot product or matmul.

    Only the case's formula, dtypes and layouts matter. Every row of it holds a probe, so more rows mean fewer runs.
    """
    if max_runs < 1 or seed < 0:
        raise InputError(
            tr("max_runs={max_runs} must be at least 1, and seed={seed} at least 0", max_runs=max_runs, seed=seed)
        )
    with backends.opened(backend) as device:
        harness = SumHarness(case, device, max_runs)
        search = _OrderSearch(harness, np.random.default_rng(seed))
        formula = None
        regions: tuple[OrderRegion, ...] = ()
        verdict: OrderVerdict = "recovered"
        try:
            formula, regions = search.recover()
            summary = regions[0].words
            if regions[1:]:
                summary = tr("{first}; {count} orders in all, by position", first=summary, count=len(regions))
        except OrderNotFound as stop:
            verdict = "no fixed order" if isinstance(stop, _Varies) else "unexplained"  # not a message
            (summary,) = stop.args
    proved = search.proved if formula else 0
    narrow = any(each.arithmetic.loses_precision for each in regions)
    return SummationOrder(
        formula=formula,
        fit="exact" if formula else "partial",
        matched=proved,
        total=proved,
        causes=(Cause("summation order", summary, sound=not narrow),),
        verdict=verdict,
        case=case,
        backend=device.name,
        emulated=device.emulated,
        terms=harness.terms,
        runs=harness.runs,
        seed=seed,
        regions=regions,
        explains_dump=gives_the_dump(case, formula) if formula and case.has_run else None,
    )


class _Varies(OrderNotFound):
    """The same input gave different bits."""


class _OrderSearch:
    def __init__(self, harness: SumHarness, random: np.random.Generator) -> None:
        self.harness = harness
        self.random = random
        self.proved = 0  # sums of fresh data that were predicted
        self.trees: dict[SumArithmetic, SumTree] = {}
        self.default_tree = tree_of("pairwise", harness.terms)  # pairs off terms before the kernel's own tree is known

    def recover(self) -> tuple[str, tuple[OrderRegion, ...]]:
        harness = self.harness
        self._check_repeats(4 if harness.output.size >= 8 else 12)
        self.scale = calibrate(Prober(harness, np.arange(harness.output.size)), self.random)
        masks: dict[SumArithmetic, np.ndarray] = {}
        endings = list(ENDINGS)
        for outputs in self._alike_outputs():
            arithmetic, fitting = self._arithmetic_for(outputs)
            masks.setdefault(arithmetic, np.zeros(harness.output.size, bool))[outputs] = True
            endings = [ending for ending in endings if ending in fitting]
        regions = tuple(
            OrderRegion(
                region(mask.reshape(harness.output.shape)),
                int(mask.sum()),
                arithmetic,
                arithmetic.words(len(harness.factors) > 1),
                self.trees[arithmetic],
            )
            for arithmetic, mask in sorted(masks.items(), key=lambda item: -item[1].sum())
        )
        return self._proved_formula(regions, endings), regions

    def _cancelling(self, *, alike: bool = False) -> trials.TermValues:
        size = self.harness.terms if self.random.random() < 0.7 else 16
        pairs = trials.pairs_within(self.default_tree, size, self.random)
        return trials.cancelling(self.harness, pairs, self.random, alike=alike)

    def _check_repeats(self, inputs: int) -> None:
        harness = self.harness
        for number in range(inputs):
            case = harness.holding(self._cancelling() if number % 4 else trials.ordinary(harness, self.random))
            first = harness.run(case)
            same = same_bits(first, harness.run(case)) & same_bits(first, harness.run(case))
            if changed := np.count_nonzero(~same):
                template = later(
                    "the same input gave different results in {changed:,} of {size:,} outputs when run again"
                )
                raise _Varies(tr(template, changed=changed, size=first.size))

    def _alike_outputs(self) -> list[np.ndarray]:
        """Groups of outputs that give the same bits for the same terms. Edge tiles often differ from the rest."""
        harness = self.harness
        results = []
        if harness.output.size == 1:
            return [np.arange(1)]
        for number in range(32):
            probe = self.scale and number % 4 == 0 and trials.swamping(harness, self.scale, self.random)
            results.append(bits_of(harness.run(harness.holding(probe or self._cancelling(alike=True)))))
        kinds = np.unique(np.stack(results, axis=1), axis=0, return_inverse=True)[1].ravel()
        count = int(kinds.max()) + 1
        if count > _MOST_REGIONS:
            why = tr("equal terms give {count:,} different results, by position in the output", count=count)
            raise self._stuck(why)
        return [np.flatnonzero(kinds == kind) for kind in range(count)]

    def _stuck(self, why: str) -> OrderNotFound:
        """A kernel that changes its order only now and then looks like one that nothing explains."""
        self._check_repeats(min(32, (self.harness.max_runs - self.harness.runs) // 3))
        return OrderNotFound(why)

    def _arithmetic_for(self, outputs: np.ndarray) -> tuple[SumArithmetic, list[str]]:
        prober = Prober(self.harness, outputs)
        sources = [self._probed(prober), self._guessed(outputs)]
        if self.harness.terms * self.harness.terms.bit_length() / 2 > _GUESS_ABOVE * len(prober.lines):
            sources.reverse()
        for order, tree in itertools.chain(*sources):
            observed = self._observe(tree, outputs)
            for arithmetic in self._candidates(order, tree, prober):
                if endings := observed.endings(arithmetic):
                    self.proved += observed.results.size
                    self.trees[arithmetic] = tree
                    return arithmetic, endings
        raise self._stuck(
            tr(
                "the kernel repeats itself, but no fixed tree of rounded additions predicts fresh data; its order may "
                "follow the values, it may not round to nearest, or it may not compute this sum (try `diagnose`)"
            )
        )

    def _probed(self, prober: Prober) -> Iterator[tuple[Order, SumTree]]:
        if self.scale and (tree := find_tree(prober, self.scale, self.random)):
            yield shortest(tree), tree

    def _guessed(self, outputs: np.ndarray) -> Iterator[tuple[Order, SumTree]]:
        """The first few common orders that answer some probes as the kernel does."""
        harness = self.harness
        scale = self.scale
        seen = set()
        if scale:
            probes = self._kept((trials.swamping(harness, scale, self.random) for _ in range(48)), outputs, 1)
            dtypes = ["float64" if scale.huge > 2.0**127 else "float32"]
        else:
            probes = self._kept((self._cancelling() for _ in range(48)), outputs, 1)
            dtypes = ["float32", "float16", "bfloat16"]
        for order in trees.common_orders(harness.terms):
            if any(probes.endings(SumArithmetic(order, dtype)) for dtype in dtypes):
                tree = tree_of(order, harness.terms)
                as_it_is = order in trees.uncommon_orders(harness.terms) or harness.terms > _RESPELLED
                if (known := (order if as_it_is else shortest(tree), tree)) not in seen:
                    seen.add(known)
                    yield known
                if len(seen) == 3:
                    return

    def _kept(self, values: Iterable[trials.TermValues], outputs: np.ndarray, each: int) -> trials.ObservedSums:
        return trials.ObservedSums.of(self.harness, ((run, self.random.permutation(outputs)[:each]) for run in values))

    def _observe(self, tree: SumTree, outputs: np.ndarray) -> trials.ObservedSums:
        sums = min(max(_HELD_TERMS // tree.terms, 32), 512)
        runs = min(max(math.ceil(sums / len(outputs)), 32), 256)
        fresh = trials.trials_for(self.harness, tree, self.scale, runs, self.random)
        return self._kept(fresh, outputs, math.ceil(sums / runs))

    def _candidates(self, order: Order, tree: SumTree, prober: Prober) -> Iterator[SumArithmetic]:
        if tree.terms > 2:  # where nothing rounds, every tree would fit
            yield SumArithmetic("exact", "float64", len(self.harness.factors) > 1)
        yield from uniform(self.harness, order)
        yield from narrowed(self.harness, order)
        if self.scale and order not in trees.uncommon_orders(tree.terms):
            yield from mixed(tree, find_precisions(prober, tree, self.scale))

    def _proved_formula(self, regions: tuple[OrderRegion, ...], endings: list[str]) -> str:
        """The text itself, as `emulate` runs it, must predict every output of runs that the search never saw."""
        harness = self.harness
        cases = [harness.holding(trials.ordinary(harness, self.random), self.random)]
        cases.append(harness.holding(self._cancelling()))
        runs = [(case, harness.run(case)) for case in cases]
        for ending in endings:
            parts = [computed(harness, each.arithmetic, ending) for each in regions]
            try:
                text = format_program(harness.case, {harness.name: piecewise(parts, [each.where for each in regions])})
                predicted = [harness.output.over(emulate(case, text)[harness.name].data).ravel() for case, _ in runs]
            except InputError as error:
                template = later("the order is too irregular for {limit:,} characters ({error})")
                raise OrderNotFound(tr(template, limit=MAX_FORMULA_LENGTH, error=str(error))) from error
            if all(same_bits(values, results).all() for values, (_, results) in zip(predicted, runs)):
                self.proved += len(runs) * harness.output.size
                return text
        raise self._stuck(tr("an order fits the sums that were sampled, but not the whole output on fresh data"))
