"""Rank the edits of a deep formula on one small block of the output, so that only the best are tried in earnest.

The block is where the errors begin. In a recurrence that is the first faulty step, which little of it reaches.
"""

from __future__ import annotations

import contextlib
import math
import weakref
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property

import numpy as np

from workbench.case import Shape
from workbench.check.elements import Element
from workbench.check.sample import Sample
from workbench.compare.distance import same_bits
from workbench.edits.context import Edit
from workbench.errors import InputError
from workbench.formula.evaluation.selection import Selection, lengths, pick
from workbench.formula.evaluation.variants import Variants
from workbench.formula.program import shaped_for_output
from workbench.formula.tree import Node
from workbench.solve.candidate import Candidate, loss_of
from workbench.solve.likeness import Likeness

_TELLING = 24  # wrong elements in the block
_LARGEST_BLOCK = 1 << 13
_MOST_TERMS = 1 << 18
_WIDEST = 64  # of its last axis, before the others grow
_LATER = 0.71  # not a round share, since tiles begin at those
_STACKED = 256  # edits that run between two looks at the budget
_KEPT = 24  # edits that behave differently
_ALIKE = 8  # edits that behave like the best one
_LEADS = 6
_EXAMINED_LEADS = 96


class Screen:
    def __init__(self, candidate: Candidate, place: float = 0) -> None:
        """`place` is the share of the errors that come before the block."""
        self.candidate = candidate
        self.place = place
        self.block, self.wrong = _telling_block(candidate, place)
        self.variants = Variants(candidate.sample.evaluator, candidate.tree, self.block)
        self.actual = pick(candidate.sample.observed, self.block).ravel()
        self.expected = candidate.sample.evaluator.stored(candidate.tree, self.block).ravel()
        self.before = loss_of(self.expected, self.actual)
        self._likeness = Likeness()
        self._leads: list[Edit] | None = None

    def best(self, edits: list[Edit], must_stop: Callable[[], bool]) -> list[Edit]:
        """The edits that mend the most wrong elements."""
        groups: dict[frozenset[Node] | None, list[Edit]] = defaultdict(list)
        for edit in edits:
            try:
                stacks = edit.changes and self.variants.can_replace(edit.changes)
                if not stacks and shaped_for_output(self.variants.evaluator, edit.tree) is not edit.tree:
                    continue
            except InputError:
                continue
            groups[frozenset(edit.changes) if stacks else None].append(edit)
        scored: list[tuple[float, bytes, Edit]] = []
        for sites, members in groups.items():
            count = _STACKED if sites else 1
            for some in (members[start : start + count] for start in range(0, len(members), count)):
                if must_stop():
                    return []
                scored += self._scored(some, stacked=sites is not None)
        kept: dict[bytes, list[Edit]] = {}
        for _, behaviour, edit in sorted(scored, key=lambda entry: entry[0]):
            if behaviour in kept or len(kept) < _KEPT:
                kept.setdefault(behaviour, []).append(edit)
        ranked = list(kept.values())
        # Many index maps agree near the start, so a later block has to tell them apart.
        if ranked and len(ranked[0]) > 2 * _ALIKE and not self.place:
            with contextlib.suppress(InputError):
                ranked.insert(0, self._later.best(ranked[0], must_stop))
        best = [edit for rank, alike in enumerate(ranked) for edit in alike[: 2 * _ALIKE >> min(rank, 3)]]
        return list(dict.fromkeys(best))

    def leads(self, witnesses: Sample) -> list[Edit]:
        """Of the edits seen so far, those whose effect is most like the error. One block has too few rows to tell."""
        if self._leads is None:
            expected, likeness = witnesses.predict(self.candidate.tree), Likeness()
            for edit in self._likeness.best(_EXAMINED_LEADS, _ALIKE):
                with contextlib.suppress(InputError):
                    if shaped_for_output(witnesses.evaluator, edit.tree) is edit.tree:
                        likeness.add([edit], witnesses.predict(edit.tree)[None], expected, witnesses.actual)
            self._leads = likeness.best(_LEADS, 1)
        return self._leads

    @cached_property
    def reaching_first_error(self) -> set[Node]:
        """In a loop, the last of these is the first faulty pass."""
        places = np.unravel_index(self.wrong.argmax(), lengths(self.block)[1:])
        first = tuple(span[place : place + 1] for span, place in zip(self.block, places) if isinstance(span, range))
        return Variants(self.variants.evaluator, self.candidate.tree, first).reached

    @cached_property
    def _later(self) -> Screen:
        return Screen(self.candidate, _LATER)

    def _scored(self, edits: list[Edit], *, stacked: bool) -> list[tuple[float, bytes, Edit]]:
        try:
            if stacked:
                predicted = self.variants.stored([edit.changes for edit in edits])
            else:
                predicted = self.variants.stored_alone(edits[0].tree)
            losses = loss_of(predicted, self.actual)
        except (InputError, ValueError, IndexError, TypeError, OverflowError):
            # One edit that does not fit the case must not hide the others.
            halves = (edits[: len(edits) // 2], edits[len(edits) // 2 :]) if len(edits) > 1 else ()
            return [entry for half in halves for entry in self._scored(half, stacked=stacked)]
        self._likeness.add(edits, predicted[:, self.wrong], self.expected[self.wrong], self.actual[self.wrong])
        before = self.before[self.wrong]
        # An edit may hold only in a region, so harm counts for less than help. But any change helps some by chance.
        change = losses[:, self.wrong] - before
        gains = -np.minimum(change, 0).sum(1) - np.minimum(np.maximum(change, 0), 2).sum(1) / 2
        harm = np.maximum(losses - self.before, 0)[:, ~self.wrong].sum(1) / 16
        return [
            (edit.cost / 2 + harm[row] - gains[row], losses[row].tobytes(), edit)
            for row, edit in enumerate(edits)
            if gains[row] > before.sum() / 25
        ]


def screen_of(candidate: Candidate) -> Screen | None:
    """None if even one block needs too much of the formula."""
    if "screen" not in candidate.memo:
        try:
            candidate.memo["screen"] = Screen(weakref.proxy(candidate))  # a cycle would keep both in memory
        except InputError:
            candidate.memo["screen"] = None
    return candidate.memo["screen"]


def _telling_block(candidate: Candidate, place: float) -> tuple[Selection, np.ndarray]:
    """The smallest block that holds enough errors, and which of its elements they are."""
    sample, shape = candidate.sample, candidate.sample.observed.shape
    aimed = candidate.bad if candidate.bad.any() else ~candidate.exact
    # The first few may be the edge of the noise, so start at one that is as wrong as most.
    typical = aimed & (candidate.loss >= np.quantile(candidate.loss[aimed], 0.25))
    first = np.unravel_index(sample.positions[typical][int(place * typical.sum())], shape)
    affordable = max(sample.evaluator.block_size(candidate.tree) // 32, 2)  # few, where each has a long row to itself
    size = min(4 * _TELLING, affordable)
    largest = min(_LARGEST_BLOCK, math.prod(shape), _MOST_TERMS // sample.evaluator.work(candidate.tree), affordable)
    while True:
        block = _block_at(first, shape, size)
        wrong = _aimed_at(candidate, block, aimed)
        if wrong.sum() >= _TELLING or size >= largest:
            return block, wrong
        size *= 4


def _block_at(first: tuple, shape: Shape, size: int) -> Selection:
    spans: list[range] = []
    for start, n in zip(first[::-1], shape[::-1]):
        count = min(n, max(size, 1)) if spans or len(shape) == 1 else min(n, max(_WIDEST, size // 8))
        start = int(min(start, n - count))
        spans.append(range(start, start + count))
        size = -(-size // count)
    return tuple(spans[::-1])


def _aimed_at(candidate: Candidate, block: Selection, aimed: np.ndarray) -> np.ndarray:
    sample = candidate.sample
    if sample.complete:
        return pick(aimed.reshape(sample.observed.shape), block).ravel()
    actual = pick(sample.observed, block)
    if candidate.bad.any():
        return np.broadcast_to(candidate.checker.classes(block, actual) == Element.WRONG, lengths(block)).ravel()
    return ~same_bits(sample.evaluator.stored(candidate.tree, block), actual).ravel()
