"""One step of the search: try a stage of edits on a few witnesses, and the promising ones on the survey."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Iterable, Iterator
from typing import TypeVar

import numpy as np

from workbench.check.sample import Sample
from workbench.edits.context import Edit, EditContext
from workbench.edits.repeats import first_and_last_passes, repeated
from workbench.edits.stages import Stage
from workbench.errors import InputError
from workbench.formula.program import shaped_for_output
from workbench.formula.tree import walk
from workbench.solve.budget import Budget
from workbench.solve.candidate import Candidate, loss_of, unknown_elements
from workbench.solve.plan import without_permitted_roundings
from workbench.solve.scope import MOST_RULES, bad_region, confined, context_of, scoped
from workbench.solve.score import has_only_special_errors
from workbench.solve.screen import screen_of

_SHORT = 12  # nodes of an elementwise formula that needs no screen
_WHOLLY_EDITED = 48  # nodes; in a larger formula, only those that reach the screen's block are edited
_PLAIN = 6  # the cost of a rounding to nearest
_WITNESSES = 96
_WITNESS_VALUES = 1 << 15

Item = TypeVar("Item")


def until_input_error(results: Iterator[Item]) -> Iterator[Item]:
    """A generator's results, up to any that does not fit the case's shapes or types."""
    try:
        yield from results
    except InputError:
        return


class Step:
    def __init__(self, candidate: Candidate, stage: Stage, budget: Budget) -> None:
        self.candidate, self.budget = candidate, budget
        self.polishing = not candidate.bad.any()
        sample, target = candidate.sample, ~candidate.exact if self.polishing else candidate.bad
        if blocks := sample.blocks_with(target, 2):
            self.witnesses, self.chosen = blocks, np.searchsorted(sample.positions, blocks.positions)
        else:
            self.chosen = _witnesses(candidate, target)
            self.witnesses = Sample(sample.evaluator, sample.observed, sample.positions[self.chosen])
        self.aimed = target[self.chosen]
        is_short = sample.evaluator.work(candidate.tree) == 1 and len(walk(candidate.origin)) <= _SHORT
        self._is_screened = candidate.is_deep or not (self.polishing or is_short)
        self.edits: list[Edit] = []
        self.stopped = False  # by the budget
        self.complete = True  # no generator left out a part of the formula
        self._predictions: list[np.ndarray] = []
        self._surveyed: dict[int, Candidate] = {}
        wrong = self.witnesses.positions[self.aimed]
        context = context_of(candidate, wrong[:: len(wrong) // _WITNESSES + 1])
        context.added = candidate.added
        screen = screen_of(candidate) if self._is_screened else None
        if screen:
            context.leads = functools.partial(screen.leads, self.witnesses)
        if screen and len(context.users) > _WHOLLY_EDITED:
            context.focus = first_and_last_passes(context, screen.variants.reached)
            context.focus |= first_and_last_passes(context, screen.reaching_first_error)
        proposed = without_permitted_roundings(candidate, self._proposed(context, stage))
        self.mechanisms = list(dict.fromkeys(edit.mechanism for edit in proposed))
        # Costs must form a code, so where many cheap edits are tried together, each pays for being the one.
        choice = math.log2(max(sum(2.0**-edit.cost for edit in proposed), 1))
        if screen:
            # One pass's rounding is too small a part of a loop's error to show on its own.
            roundings = [
                edit for edit in proposed if edit.mechanism == "intermediate precision" and edit.cost <= _PLAIN
            ]
            proposed = screen.best(proposed, self._must_stop)
            again = [other for edit in dict.fromkeys(proposed + roundings) for other in repeated(context, edit)]
            proposed += screen.best(again, self._must_stop)
        for edit in proposed:
            if self._must_stop():
                return
            try:
                if shaped_for_output(sample.evaluator, edit.tree) is not edit.tree:
                    continue
                predicted = self.witnesses.predict(edit.tree)
                if not self._reads_outside(edit):
                    self._predictions.append(predicted)
                    self.edits.append(dataclasses.replace(edit, choice=choice))
            except InputError:
                continue

    def _reads_outside(self, edit: Edit) -> bool:
        """Such a read gives 0, so it could look like the right edit and take its place."""
        if all(node.op != "view" for node in walk(edit.tree)):
            return False
        return bool(unknown_elements(self.witnesses, edit.tree)[self.aimed].all())

    def _must_stop(self) -> bool:
        self.stopped = self.budget.is_spent()
        return self.stopped

    def _proposed(self, context: EditContext, stage: Stage) -> list[Edit]:
        cheapest: dict[object, Edit] = {}
        for generator in stage:
            try:
                for edit in generator(context):
                    is_local = edit.changes and self._is_screened  # its whole tree is not built yet
                    context.evaluator.spend(0, calls=2 if is_local else 2 + len(context.users) // 2)
                    if self._must_stop():
                        return []
                    key = frozenset(edit.changes.items()) if is_local else edit.tree
                    if key is not context.tree and edit.cost < getattr(cheapest.get(key), "cost", math.inf):
                        cheapest[key] = edit
            except InputError:
                self.complete = False
        self.complete &= not context.left_out
        return sorted(cheapest.values(), key=lambda edit: edit.cost)

    def children(self) -> Iterator[Candidate]:
        """Edits that help everywhere or, failing a solution among those, where a short rule says."""
        if not self.edits:
            return
        candidate, aimed, polishing = self.candidate, self.aimed, self.polishing
        losses, before = loss_of(np.stack(self._predictions), self.witnesses.actual), candidate.loss[self.chosen]
        totals, costs = losses.sum(1), np.array([edit.cost for edit in self.edits]) * min(len(before), _WITNESSES) / 48
        better, solved = totals <= before.sum() * (0.7 if polishing else 0.96), False
        for child in self._on_survey(_best(better, totals + costs, losses, 4, 12 if totals.min() == 0 else 3)):
            if child.loss.sum() < candidate.loss.sum() and not (polishing and child.bad.any()):
                solved |= bool(child.exact.all() if polishing else not child.bad.any())
                yield child
        if solved or len(candidate.rules) >= MOST_RULES:
            return
        losses, before = losses[:, aimed], before[aimed]
        mends = (losses <= (0 if polishing else 0.4 * before)).mean(1) >= (0.95 if polishing else 0.15)
        for child in self._on_survey(
            _best(mends, np.minimum(losses, before).sum(1) + costs, losses, 3, 5 if candidate.is_deep else 2)
        ):
            for result in until_input_error(scoped(candidate, child)):
                solved |= not result.bad.any()
                yield result
        if not (solved or polishing or has_only_special_errors(candidate)):
            # An edit that is only half of what happens in a region cannot place the region, but the errors can.
            for index in _best(losses.sum(1) <= 0.8 * before.sum(), losses.sum(1) + costs, losses, 2, 1):
                yield from until_input_error(
                    confined(candidate, self.edits[index], rule) for rule in bad_region(candidate)[:1]
                )

    def _on_survey(self, indexes: Iterable[int]) -> Iterator[Candidate]:
        for index in indexes:
            if self._surveyed and self._must_stop():
                return
            try:
                yield self._surveyed.get(index) or self._surveyed.setdefault(
                    index, self.candidate.then(self.edits[index])
                )
            except InputError:
                continue


def _witnesses(candidate: Candidate, target: np.ndarray) -> np.ndarray:
    """Indexes into the survey: some of the elements that are to be mended, and some that are to be left as they are."""
    count = min(max(_WITNESS_VALUES // candidate.sample.evaluator.work(candidate.tree), 6), _WITNESSES)
    random, parts = np.random.default_rng(len(candidate.edits)), []
    # Where nearly all are wrong the rest are right by chance, and must not outvote an edit that moves them.
    spared = min(count // 3, max(round(count * (1 - target.mean())), 3))
    for mask, share in ((target, 2 * count // 3), (~target, spared)):
        indexes = np.flatnonzero(mask)
        if len(indexes) > share:
            worst = indexes[np.argpartition(-candidate.loss[indexes], share // 8)[: share // 8]]
            indexes = np.unique([*indexes[[0, -1]], *worst, *random.choice(indexes, max(share - 2, 0), replace=False)])
        parts.append(indexes)
    return np.concatenate(parts)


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
