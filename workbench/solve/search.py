"""A best-first search for the cheapest edits that reproduce a survey of the output.

Edits are tried on a few witnesses, and only the promising ones on the survey. Each candidate offers its edits in
stages, cheap and common first, so that a clear improvement is followed up before rarer edits are tried.
"""

from __future__ import annotations

import heapq
import itertools
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from workbench.edits import (
    addresses,
    constants,
    conversions,
    lookup,
    operators,
    padding,
    rewrites,
    steps,
    terms,
    tiles,
    windows,
)
from workbench.edits.scene import Edit, Generator, Scene
from workbench.errors import InputError
from workbench.formula.bounds import has_library_noise
from workbench.formula.program import fitted
from workbench.formula.tree import Node, walk
from workbench.solve.sample import Sample, Trial, loss_of
from workbench.solve.scope import MOST_RULES, as_garbage, bad_region, confined, scene_of, scoped

_WHOLE_FORMULA = [operators.old_contents, constants.filled, steps.narrow_evaluations, conversions.changed]
_ANY_NODE = [
    conversions.inserted, conversions.inserted_together, conversions.integers_in_floats, conversions.reinterpreted,
    addresses.layouts, addresses.broadcasts, rewrites.slips, rewrites.identities, operators.neighbours,
    operators.operands, operators.options, operators.attributes, operators.replaced_inputs, operators.moved_steps,
    constants.related_scalars, terms.accumulators,
]  # fmt: skip
_POSITIONS = [
    terms.solved_miscounts,
    terms.miscounts,
    padding.padding,
    terms.carried_over,
    tiles.scans,
    tiles.unmerged,
    tiles.partly_loaded,
    tiles.local_indexes,
    windows.misplaced_windows,
]
_MAPS = [addresses.index_maps, addresses.device_layouts, lookup.moved_reads]
_CONSTANTS = [constants.solved_scalars, constants.scaled, constants.constant_steps]
_RARE = [terms.split_accumulators, conversions.any_mantissa]
_ROUNDINGS = [
    steps.narrow_evaluations, conversions.changed, conversions.inserted, conversions.inserted_together,
    rewrites.identities, rewrites.slips, operators.neighbours, terms.accumulators,
]  # fmt: skip
_HIDDEN_BY_LENGTH = [terms.solved_miscounts, padding.padding, conversions.any_mantissa]

_WITNESSES = 96
_WITNESS_VALUES = 1 << 16
_LARGE_TREE = 16
_LONG_SUM = 512
_MOST_FAULTS = 3  # more, or a longer description, is a patchwork that fits one dump and predicts nothing
_LONGEST = 40
_MOST_STAGES = 36
_MOST_POLISHES = 7
_CHEAPEST_RIVAL = 9  # what a later stage's edit is likely to cost


class Search:
    def __init__(self, root: Trial, deadline: float, extra: Sequence[Edit], tick: Callable[[], object]) -> None:
        self.root, self.deadline, self.extra, self.tick = root, deadline, extra, tick
        self.solutions: list[Trial] = []  # candidates that leave no surveyed element bad
        self.nearest, self.timed_out = root, False
        self.tried: dict[str, None] = {}
        self._queue: list[tuple[float, int, Trial, int]] = []
        self._seen: set[Node] = set()
        self._cheapest: dict[int, float] = {}
        self._serial = itertools.count()

    def run(self) -> Search:
        self._offer(self.root)
        self._drain()
        if not self.solutions and not self.timed_out:
            for base in dict.fromkeys([self.nearest, self.root]):
                for trial in _surviving(as_garbage(base)):
                    self._offer(trial)
            self._queue = [item for item in self._queue if item[2] in self.solutions]
            heapq.heapify(self._queue)
            self._drain()
        return self

    def _stages(self, trial: Trial) -> list[list[Generator]]:
        if not trial.bad.any():
            long = trial.sample.evaluator.work(trial.tree) >= _LONG_SUM and len(trial.edits) < 2
            return [
                [steps.sound_evaluations],
                *[_ROUNDINGS] * (long or not has_library_noise(trial.sample.evaluator, trial.tree)),
                *[_HIDDEN_BY_LENGTH] * long,
            ]
        first = [*_WHOLE_FORMULA, lambda _: iter(self.extra if trial is self.root else ())]
        common = [first, _ANY_NODE] if len(walk(trial.tree)) > _LARGE_TREE else [first + _ANY_NODE]
        if trial.wrong.any():
            return [*common, _POSITIONS, _MAPS, _CONSTANTS + _RARE]
        # A sound sum can drift steadily, which a free constant would fit.
        return [[steps.sound_evaluations], *common, _POSITIONS, _RARE]

    def _push(self, trial: Trial, stage: int) -> None:
        if (
            stage == len(self._stages(trial))
            or trial.bad.any()
            and sum(not e.sound for e in trial.edits) >= _MOST_FAULTS
        ):
            return
        if trial.bad.any():
            # The reference's own stages come before any but a decisive improvement on it.
            left = math.log2(trial.loss[trial.bad].sum() + 4 * trial.cost + 1)
            priority = 0.6 * left + 0.3 * stage + 0.02 * trial.cost + 1.7 * (trial is not self.root)
        else:
            priority = -100 + stage + trial.cost / 8 + math.log2(trial.loss.sum() + 1)
        heapq.heappush(self._queue, (priority, next(self._serial), trial, stage))

    def _offer(self, trial: Trial) -> None:
        faults = [edit for edit in trial.edits if not edit.sound]
        if trial.tree in self._seen or len(faults) > _MOST_FAULTS or sum(min(e.cost, 20) for e in faults) > _LONGEST:
            return
        self._seen.add(trial.tree)
        if not trial.bad.any():
            self.solutions.append(trial)
        if trial.loss.sum() + 8 * trial.cost < self.nearest.loss.sum() + 8 * self.nearest.cost:
            self.nearest = trial
        # Of candidates that predict the same, only the cheapest is built on.
        behaviour = hash(trial.loss.tobytes())
        if not trial.exact.all() and trial.cost < self._cheapest.get(behaviour, math.inf):
            self._cheapest[behaviour] = trial.cost
            self._push(trial, 0)

    def _drain(self) -> None:
        stages = polishes = 0
        while self._queue and not self.timed_out:
            _, _, trial, stage = heapq.heappop(self._queue)
            convincing = [t for t in self.solutions if t is self.root or t.far_nearer(self.root) or t.sound]
            exact = min((t.cost for t in convincing if t.exact.all()), default=math.inf)
            if trial.bad.any():
                if stages >= _MOST_STAGES or trial.cost + _CHEAPEST_RIVAL >= min(
                    (t.cost for t in convincing), default=math.inf
                ):
                    continue
                stages += 1 if not convincing or trial is self.root else _MOST_STAGES // 5
            else:
                if polishes >= _MOST_POLISHES or trial.cost + 1 + 4 * stage >= exact:
                    continue
                polishes += 1
            for child in self._expand(trial, self._stages(trial)[stage]):
                if _earns_its_place(child, trial):
                    self._offer(child)
            self._push(trial, stage + 1)
            self.tick()

    def _expand(self, trial: Trial, generators: list[Generator]) -> Iterator[Trial]:
        survey = trial.sample
        chosen, aimed = _witnesses(trial)
        witnesses = Sample(survey.evaluator, survey.observed, survey.positions[chosen])
        edits, predictions = self._predicted(scene_of(trial, witnesses.positions[aimed]), generators, witnesses)
        if not edits:
            return
        losses, before = loss_of(np.stack(predictions), witnesses.actual), trial.loss[chosen]
        costs = np.array([edit.cost for edit in edits]) * len(chosen) / 48
        totals = losses.sum(1)
        tried: dict[int, Trial] = {}

        def surveyed(indexes: Iterable[int]) -> Iterator[Trial]:
            for index in indexes:
                try:
                    yield tried.get(index) or tried.setdefault(index, trial.then(edits[index]))
                except InputError:
                    continue

        polishing = not trial.bad.any()
        better = np.flatnonzero(totals <= before.sum() * (0.7 if polishing else 0.96))
        solved = False
        for child in surveyed(_best(better, totals + costs, losses, distinct=4, alike=12 if totals.min() == 0 else 3)):
            if child.loss.sum() < trial.loss.sum() and (not polishing or not child.bad.any()):
                solved |= bool(child.exact.all() or not polishing and not child.bad.any())
                yield child
        if solved or len(trial.rules) >= MOST_RULES:
            return
        aimed_totals = np.minimum(losses, before)[:, aimed].sum(1)
        mended = (losses[:, aimed] <= (0 if polishing else before[aimed] * 0.4)).mean(1)
        helpful = np.flatnonzero(mended >= (0.95 if polishing else 0.15))
        for child in surveyed(_best(helpful, aimed_totals + costs, losses[:, aimed], distinct=3, alike=2)):
            for result in _surviving(scoped(trial, child)):
                solved |= not result.bad.any()
                yield result
        # An edit that is only half of what happens in a region cannot place the region, but the errors can.
        partly = np.flatnonzero(losses[:, aimed].sum(1) <= 0.8 * before[aimed].sum())
        for index in _best(partly, losses[:, aimed].sum(1) + costs, losses, 2, 1) if not (solved or polishing) else ():
            yield from _surviving(confined(trial, edits[index], rule) for rule in bad_region(trial)[:1])

    def _predicted(self, scene: Scene, generators: list[Generator], witnesses: Sample) -> tuple[list[Edit], list]:
        cheapest: dict[Node, Edit] = {}
        for generator in generators:
            for edit in _surviving(generator(scene)):
                if edit.tree not in cheapest or edit.cost < cheapest[edit.tree].cost:
                    cheapest[edit.tree] = edit
        cheapest.pop(scene.tree, None)
        edits, predictions = [], []
        for edit in sorted(cheapest.values(), key=lambda edit: edit.cost):
            if time.perf_counter() > self.deadline:
                self.timed_out = True
                break
            try:
                if fitted(scene.evaluator, edit.tree) is edit.tree:
                    predictions.append(witnesses.predict(edit.tree))
                    edits.append(edit)
                    self.tried[edit.mechanism] = None
            except InputError:  # the edit does not fit these shapes or types
                continue
        return edits, predictions


def _earns_its_place(child: Trial, parent: Trial) -> bool:
    edit = child.edits[-1]
    if edit.sound:
        return True
    return parent.loss.sum() - child.loss.sum() > 2 * edit.cost if child.bad.any() else child.far_nearer(parent)


def _surviving(results: Iterator) -> Iterator:
    """A generator's results, up to any that does not fit the case."""
    try:
        yield from results
    except InputError:
        return


def _witnesses(trial: Trial) -> tuple[np.ndarray, np.ndarray]:
    """Indexes into the survey, and which of them are to be mended; the others are to be left as they are."""
    target = trial.bad if trial.bad.any() else ~trial.exact
    count = min(max(_WITNESS_VALUES // trial.sample.evaluator.work(trial.tree), 6), _WITNESSES)
    random, parts = np.random.default_rng(len(trial.edits)), []
    for mask, share in ((target, 2 * count // 3), (~target, count // 3)):
        indexes = np.flatnonzero(mask)
        if len(indexes) > share:
            worst = indexes[np.argpartition(-trial.loss[indexes], share // 8)[: share // 8]]
            indexes = np.unique([*indexes[[0, -1]], *worst, *random.choice(indexes, share - 2, replace=False)])
        parts.append(indexes)
    chosen = np.concatenate(parts)
    return chosen, target[chosen]


def _best(indexes: np.ndarray, scores: np.ndarray, losses: np.ndarray, distinct: int, alike: int) -> Iterator[int]:
    """The best few edits that behave differently on the witnesses, and some that behave like the very best."""
    groups: dict[bytes, int] = {}
    for index in indexes[np.argsort(scores[indexes], kind="stable")]:
        key = losses[index].tobytes()
        if key in groups or len(groups) < distinct:
            groups[key] = groups.get(key, 0) + 1
            if groups[key] <= (alike if key == next(iter(groups)) else 1):
                yield int(index)
