"""One step of the search: try a stage of edits on a few witnesses, and the promising ones on the survey."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

import numpy as np

from workbench.edits.scene import Edit
from workbench.edits.stages import Stage
from workbench.errors import InputError
from workbench.formula.program import fitted
from workbench.formula.tree import Node
from workbench.solve.sample import Sample, Trial, loss_of
from workbench.solve.scope import MOST_RULES, bad_region, confined, scene_of, scoped

_WITNESSES = 96
_WITNESS_VALUES = 1 << 15

Item = TypeVar("Item")


def while_fitting(results: Iterator[Item]) -> Iterator[Item]:
    """A generator's results, up to any that does not fit the case's shapes or types."""
    try:
        yield from results
    except InputError:
        return


class Step:
    def __init__(self, trial: Trial, stage: Stage, deadline: float) -> None:
        self.trial, self.polishing = trial, not trial.bad.any()
        self.chosen, self.aimed = _witnesses(trial)
        self.witnesses = Sample(trial.sample.evaluator, trial.sample.observed, trial.sample.positions[self.chosen])
        self.edits: list[Edit] = []
        self.finished = False
        self._predictions: list[np.ndarray] = []
        self._surveyed: dict[int, Trial] = {}
        for edit in self._proposed(stage, deadline):
            if time.perf_counter() > deadline:
                return
            try:
                if fitted(self.witnesses.evaluator, edit.tree) is edit.tree:
                    self._predictions.append(self.witnesses.predict(edit.tree))
                    self.edits.append(edit)
            except InputError:
                continue
        self.finished = time.perf_counter() <= deadline

    def _proposed(self, stage: Stage, deadline: float) -> list[Edit]:
        scene, cheapest = scene_of(self.trial, self.witnesses.positions[self.aimed]), dict[Node, Edit]()
        for generator in stage:
            for edit in while_fitting(generator(scene)):
                if time.perf_counter() > deadline:
                    return []
                if edit.tree is not scene.tree and (edit.tree not in cheapest or edit.cost < cheapest[edit.tree].cost):
                    cheapest[edit.tree] = edit
        return sorted(cheapest.values(), key=lambda edit: edit.cost)

    def children(self) -> Iterator[Trial]:
        """Edits that help everywhere or, failing a solution among those, where a short rule says."""
        if not self.edits:
            return
        trial, aimed, polishing = self.trial, self.aimed, self.polishing
        losses, before = loss_of(np.stack(self._predictions), self.witnesses.actual), trial.loss[self.chosen]
        totals, costs = losses.sum(1), np.array([edit.cost for edit in self.edits]) * len(before) / 48
        better, solved = totals <= before.sum() * (0.7 if polishing else 0.96), False
        for child in self._on_survey(_best(better, totals + costs, losses, 4, 12 if totals.min() == 0 else 3)):
            if child.loss.sum() < trial.loss.sum() and not (polishing and child.bad.any()):
                solved |= bool(child.exact.all() if polishing else not child.bad.any())
                yield child
        if solved or len(trial.rules) >= MOST_RULES:
            return
        losses, before = losses[:, aimed], before[aimed]
        mends = (losses <= (0 if polishing else 0.4 * before)).mean(1) >= (0.95 if polishing else 0.15)
        for child in self._on_survey(_best(mends, np.minimum(losses, before).sum(1) + costs, losses, 3, 2)):
            for result in while_fitting(scoped(trial, child)):
                solved |= not result.bad.any()
                yield result
        if not solved and not polishing:
            # An edit that is only half of what happens in a region cannot place the region, but the errors can.
            for index in _best(losses.sum(1) <= 0.8 * before.sum(), losses.sum(1) + costs, losses, 2, 1):
                yield from while_fitting(confined(trial, self.edits[index], rule) for rule in bad_region(trial)[:1])

    def _on_survey(self, indexes: Iterable[int]) -> Iterator[Trial]:
        for index in indexes:
            try:
                yield self._surveyed.get(index) or self._surveyed.setdefault(index, self.trial.then(self.edits[index]))
            except InputError:
                continue


def _witnesses(trial: Trial) -> tuple[np.ndarray, np.ndarray]:
    """Indexes into the survey, and which of them are to be mended; the others are to be left as they are."""
    target = trial.bad if trial.bad.any() else ~trial.exact
    count = min(max(_WITNESS_VALUES // trial.sample.evaluator.work(trial.tree), 6), _WITNESSES)
    random, parts = np.random.default_rng(len(trial.edits)), []
    # Where nearly all are wrong the rest are right by chance, and must not outvote an edit that moves them.
    spared = min(count // 3, max(round(count * (1 - target.mean())), 3))
    for mask, share in ((target, 2 * count // 3), (~target, spared)):
        indexes = np.flatnonzero(mask)
        if len(indexes) > share:
            worst = indexes[np.argpartition(-trial.loss[indexes], share // 8)[: share // 8]]
            indexes = np.unique([*indexes[[0, -1]], *worst, *random.choice(indexes, max(share - 2, 0), replace=False)])
        parts.append(indexes)
    chosen = np.concatenate(parts)
    return chosen, target[chosen]


def _best(eligible: np.ndarray, scores: np.ndarray, losses: np.ndarray, distinct: int, alike: int) -> Iterator[int]:
    """The best few edits that behave differently on the witnesses, and some that behave like the very best."""
    groups: dict[bytes, int] = {}
    indexes = np.flatnonzero(eligible)
    for index in indexes[np.argsort(scores[indexes], kind="stable")]:
        key = losses[index].tobytes()
        if key in groups or len(groups) < distinct:
            groups[key] = groups.get(key, 0) + 1
            if groups[key] <= (alike if key == next(iter(groups)) else 1):
                yield int(index)
