"""The order and accumulator of a sum, dot product or matmul, found by probes and proved on fresh data."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from workbench import backends
from workbench.case import Case
from workbench.case.dtypes import bits_of
from workbench.compare.distance import same_bits
from workbench.errors import MAX_FORMULA_LENGTH, InputError
from workbench.experiments.chain import Link
from workbench.experiments.summation_order import recipes, trials
from workbench.experiments.summation_order.probes import Prober, calibrate, find_precisions, find_tree
from workbench.experiments.summation_order.recipes import Recipe
from workbench.experiments.summation_order.rig import Rig, Stopped
from workbench.experiments.summation_order.trees import Order, Tree, common_orders, shortest, tree_of, uncommon_orders
from workbench.formula.emulate import emulate
from workbench.formula.program import unbind
from workbench.result import Result
from workbench.solve.diagnosis import Cause, Finding

Verdict = Literal["recovered", "no fixed order", "unexplained"]
MAX_RUNS = 100_000
_MOST_REGIONS = 24
_GUESS_ABOVE = 1000  # runs; probing that would take more waits until the common orders have been tried
_RESPELLED = 8192  # terms; looking for a shorter spelling of a longer guess takes more time than it is worth
_HELD_TERMS = 1 << 24  # of all the trials of one tree together


@dataclass(frozen=True)
class Region:
    """Outputs that are all summed in one way."""

    where: str  # a condition on the output's position; empty for all
    outputs: int
    recipe: Recipe
    words: str
    tree: Tree


@dataclass(frozen=True, repr=False, kw_only=True)
class SummationOrder(Finding, Result):
    """`formula` is None unless the verdict is "recovered". It holds for this case's shapes, strides and dtypes."""

    formula: str | None  # type: ignore[assignment]
    verdict: Verdict
    case: Case
    backend: str
    emulated: bool
    terms: int
    runs: int
    seed: int
    regions: tuple[Region, ...] = ()
    explains_dump: bool | None = None  # whether the formula gives the case's own output; None if it has not run

    @property
    def links(self) -> list[Link]:
        experiment = f"planted probes in {self.runs:,} runs, then fresh data"
        if self.verdict == "no fixed order":
            return [Link("summation order", experiment, self.summary, "implicated")]
        if self.formula is None or self.explains_dump is None:
            return [Link("summation order", experiment, self.summary, "not tested")]
        if not self.explains_dump:
            return [Link("summation order", experiment, f"{self.summary}: this does not give the dump", "not tested")]
        if _reproduces(self.case, None):
            return [Link("summation order", experiment, f"{self.summary}: the dump is correctly rounded", "ruled out")]
        return [Link("summation order", experiment, f"{self.summary}: this gives the dump bit for bit", "implicated")]

    def __repr__(self) -> str:
        return f"<SummationOrder of {self.case!r}: {self.verdict}: {self.summary}>"


def summation_order(case: Case, backend: Any, *, max_runs: int = MAX_RUNS, seed: int = 0) -> SummationOrder:
    """Find how a kernel adds up the terms of the case's one sum, mean, dot product or matmul.

    Only the case's formula, dtypes and layouts matter. Every row of it holds a probe, so more rows mean fewer runs.
    """
    if max_runs < 1 or seed < 0:
        raise InputError(f"max_runs={max_runs} must be at least 1, and seed={seed} at least 0")
    with backends.opened(backend) as device:
        rig = Rig(case, device, max_runs)
        search, formula = _Search(rig, np.random.default_rng(seed)), None
        regions: tuple[Region, ...] = ()
        verdict: Verdict = "recovered"
        try:
            formula, regions = search.recover()
            summary = regions[0].words + (f"; {len(regions)} orders in all, by position" if regions[1:] else "")
        except Stopped as stop:
            verdict, summary = "no fixed order" if isinstance(stop, _Varies) else "unexplained", str(stop)
    proved = search.proved if formula else 0
    narrow = any(region.recipe.loses_precision for region in regions)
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
        terms=rig.terms,
        runs=rig.runs,
        seed=seed,
        regions=regions,
        explains_dump=_reproduces(case, formula) if formula and case.has_run else None,
    )


def _reproduces(case: Case, formula: str | None) -> bool:
    ((name, storage),) = emulate(case, formula).items()
    return bool(same_bits(case.outputs[name].over(storage.data), case.outputs[name].array).all())


class _Varies(Stopped):
    """The same input gave different bits."""


class _Search:
    def __init__(self, rig: Rig, random: np.random.Generator) -> None:
        self.rig, self.random, self.proved = rig, random, 0
        self.trees: dict[Recipe, Tree] = {}
        self.anywhere = tree_of("pairwise", rig.terms)  # pairs off terms before the kernel's own tree is known

    def recover(self) -> tuple[str, tuple[Region, ...]]:
        rig = self.rig
        self._check_repeats(4 if rig.output.size >= 8 else 12)
        self.scale = calibrate(Prober(rig, np.arange(rig.output.size)), self.random)
        masks: dict[Recipe, np.ndarray] = {}
        endings = list(recipes.ENDINGS)
        for outputs in self._alike_outputs():
            recipe, fitting = self._recipe_for(outputs)
            masks.setdefault(recipe, np.zeros(rig.output.size, bool))[outputs] = True
            endings = [ending for ending in endings if ending in fitting]
        regions = tuple(
            Region(
                recipes.region(mask.reshape(rig.output.shape)),
                int(mask.sum()),
                recipe,
                recipe.words(len(rig.factors) > 1),
                self.trees[recipe],
            )
            for recipe, mask in sorted(masks.items(), key=lambda item: -item[1].sum())
        )
        return self._proved_formula(regions, endings), regions

    def _cancelling(self, *, alike: bool = False) -> trials.Values:
        pairs = trials.pairs_within(self.anywhere, self.rig.terms if self.random.random() < 0.7 else 16, self.random)
        return trials.cancelling(self.rig, pairs, self.random, alike=alike)

    def _check_repeats(self, inputs: int) -> None:
        rig = self.rig
        for number in range(inputs):
            case = rig.holding(self._cancelling() if number % 4 else trials.ordinary(rig, self.random))
            first = rig.run(case)
            if changed := np.count_nonzero(~(same_bits(first, rig.run(case)) & same_bits(first, rig.run(case)))):
                raise _Varies(f"the same input gave other bits in {changed:,} of {first.size:,} outputs when run again")

    def _alike_outputs(self) -> list[np.ndarray]:
        """Groups of outputs that give the same bits for the same terms. Edge tiles often differ from the rest."""
        rig, results = self.rig, []
        if rig.output.size == 1:
            return [np.arange(1)]
        for number in range(32):
            probe = self.scale and number % 4 == 0 and trials.swamping(rig, self.scale, self.random)
            results.append(bits_of(rig.run(rig.holding(probe or self._cancelling(alike=True)))))
        kinds = np.unique(np.stack(results, axis=1), axis=0, return_inverse=True)[1].ravel()
        if kinds.max() >= _MOST_REGIONS:
            raise self._stuck(f"equal terms give {kinds.max() + 1:,} different results, by position in the output")
        return [np.flatnonzero(kinds == kind) for kind in range(kinds.max() + 1)]

    def _stuck(self, why: str) -> Stopped:
        """A kernel that changes its order only now and then looks like one that nothing explains."""
        self._check_repeats(min(32, (self.rig.max_runs - self.rig.runs) // 3))
        return Stopped(why)

    def _recipe_for(self, outputs: np.ndarray) -> tuple[Recipe, list[str]]:
        prober = Prober(self.rig, outputs)
        sources = [self._probed(prober), self._guessed(outputs)]
        if self.rig.terms * self.rig.terms.bit_length() / 2 > _GUESS_ABOVE * len(prober.lines):
            sources.reverse()
        for order, tree in itertools.chain(*sources):
            observed = self._observe(tree, outputs)
            for recipe in self._recipes(order, tree, prober):
                if endings := observed.endings(recipe):
                    self.proved += observed.results.size
                    self.trees[recipe] = tree
                    return recipe, endings
        raise self._stuck(
            "the kernel repeats itself, but no fixed tree of rounded additions predicts fresh data; its order may "
            "follow the values, it may not round to nearest, or it may not compute this sum (try `diagnose`)"
        )

    def _probed(self, prober: Prober) -> Iterator[tuple[Order, Tree]]:
        if self.scale and (tree := find_tree(prober, self.scale, self.random)):
            yield shortest(tree), tree

    def _guessed(self, outputs: np.ndarray) -> Iterator[tuple[Order, Tree]]:
        """The first few common orders that answer some probes as the kernel does."""
        rig, scale, seen = self.rig, self.scale, set()
        if scale:
            probes = self._kept((trials.swamping(rig, scale, self.random) for _ in range(48)), outputs, 1)
            dtypes = ["float64" if scale.huge > 2.0**127 else "float32"]
        else:
            probes = self._kept((self._cancelling() for _ in range(48)), outputs, 1)
            dtypes = ["float32", "float16", "bfloat16"]
        for order in common_orders(rig.terms):
            if any(probes.endings(Recipe(order, dtype)) for dtype in dtypes):
                tree = tree_of(order, rig.terms)
                as_it_is = order in uncommon_orders(rig.terms) or rig.terms > _RESPELLED
                if (known := (order if as_it_is else shortest(tree), tree)) not in seen:
                    seen.add(known)
                    yield known
                if len(seen) == 3:
                    return

    def _kept(self, values: Iterable[trials.Values], outputs: np.ndarray, each: int) -> trials.Observed:
        return trials.Observed.of(self.rig, ((run, self.random.permutation(outputs)[:each]) for run in values))

    def _observe(self, tree: Tree, outputs: np.ndarray) -> trials.Observed:
        sums = min(max(_HELD_TERMS // tree.terms, 32), 512)
        runs = min(max(math.ceil(sums / len(outputs)), 32), 256)
        fresh = trials.trials_for(self.rig, tree, self.scale, runs, self.random)
        return self._kept(fresh, outputs, math.ceil(sums / runs))

    def _recipes(self, order: Order, tree: Tree, prober: Prober) -> Iterator[Recipe]:
        if tree.terms > 2:  # where nothing rounds, every tree would fit
            yield Recipe("exact", "float64", len(self.rig.factors) > 1)
        yield from recipes.uniform(self.rig, order)
        yield from recipes.narrowed(self.rig, order)
        if self.scale and order not in uncommon_orders(tree.terms):
            yield from recipes.mixed(tree, find_precisions(prober, tree, self.scale))

    def _proved_formula(self, regions: tuple[Region, ...], endings: list[str]) -> str:
        """The text itself, as `emulate` runs it, must predict every output of runs that the search never saw."""
        rig = self.rig
        cases = [rig.holding(trials.ordinary(rig, self.random), self.random), rig.holding(self._cancelling())]
        runs = [(case, rig.run(case)) for case in cases]
        for ending in endings:
            trees = [recipes.computed(rig, region.recipe, ending) for region in regions]
            try:
                text = unbind(rig.case, {rig.name: recipes.piecewise(trees, [region.where for region in regions])})
                predicted = [rig.output.over(emulate(case, text)[rig.name].data).ravel() for case, _ in runs]
            except InputError as error:
                raise Stopped(f"the order is too irregular for {MAX_FORMULA_LENGTH:,} characters ({error})") from error
            if all(same_bits(values, results).all() for values, (_, results) in zip(predicted, runs)):
                self.proved += len(runs) * rig.output.size
                return text
        raise self._stuck("an order fits the sums that were sampled, but not the whole output on fresh data")
