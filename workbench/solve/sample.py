"""Some of an output's elements, and how well a candidate formula reproduces them."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from workbench.case.dtypes import bit_width, bits_of
from workbench.compare.distance import same_bits, ulps
from workbench.edits.regions import choice_bits
from workbench.edits.scene import Edit
from workbench.formula.bounds import Bounds
from workbench.formula.evaluate import Evaluator
from workbench.formula.selection import Selection, blocks, lengths, pick, scattered
from workbench.formula.tree import GARBAGE, Node, walk
from workbench.formula.unknown import unknown

_WHOLE = 1 << 17  # an output this small is surveyed whole
_SURVEYED = 1 << 13
_VALUES = 1 << 19  # that one evaluation of a survey may touch


class Sample:
    """The elements at some row-major positions, or all of them."""

    def __init__(self, evaluator: Evaluator, observed: np.ndarray, positions: np.ndarray | None = None) -> None:
        self.evaluator, self.observed, self.complete = evaluator, observed, positions is None
        self.positions = np.arange(observed.size) if positions is None else positions
        self.selection = None if positions is None else scattered(observed.shape, positions)
        self.actual = observed.ravel() if self.selection is None else pick(observed, self.selection).ravel()

    @staticmethod
    def survey(evaluator: Evaluator, observed: np.ndarray, tree: Node, include: np.ndarray | None = None) -> Sample:
        """Everything, if that is cheap; otherwise both ends, some runs and some lone elements."""
        size, work = observed.size, evaluator.work(tree)
        count = min(max(_VALUES // work, 96), _SURVEYED)
        if size <= count or size <= min(_WHOLE, 4 * evaluator.block_size(tree)) and size * work <= 1 << 27:
            return Sample(evaluator, observed)
        random, run = np.random.default_rng(0), min(count // 16, 64)
        runs = random.integers(0, size - run, (count // 4 // run, 1)) + np.arange(run)
        parts = [
            np.arange(count // 8),
            np.arange(size - count // 8, size),
            runs.ravel(),
            random.integers(0, size, count // 2),
        ]
        return Sample(evaluator, observed, np.unique(np.concatenate([*parts, *([] if include is None else [include])])))

    def each(self, tree: Node, function: Callable[[Selection, np.ndarray], np.ndarray]) -> np.ndarray:
        """Join a function's results over parts small enough to evaluate; it gets the part's actual values too."""
        if self.selection is not None:
            return function(self.selection, self.actual.reshape(lengths(self.selection))).ravel()
        parts = blocks(self.observed.shape, max(self.evaluator.block_size(tree), 1))
        return np.concatenate([function(block, pick(self.observed, block)).ravel() for _, block in parts])

    def predict(self, tree: Node) -> np.ndarray:
        return self.each(tree, lambda selection, _: self.evaluator.stored(tree, selection))


def loss_of(predicted: np.ndarray, actual: np.ndarray) -> np.ndarray:
    """For each element, about how many bits it takes to correct the prediction."""
    bits = np.minimum(1 + np.log2(1 + ulps(predicted, actual)), bit_width(actual.dtype) + 1)
    return np.where(same_bits(predicted, actual), 0, bits)


@dataclass(eq=False)
class Trial:
    """A candidate formula, set against a survey."""

    sample: Sample
    tree: Node
    edits: tuple[Edit, ...] = ()
    rules: frozenset[Node] = frozenset()
    memo: dict = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.predicted = self.sample.predict(self.tree)
        evaluator, nowhere = self.sample.evaluator, np.zeros(len(self.predicted), bool)

        def masked(selection: Selection, actual: np.ndarray) -> np.ndarray:
            mask = unknown(evaluator, self.tree, selection)
            return np.zeros(actual.shape, bool) if mask is None else mask

        hidden = self.sample.each(self.tree, masked)
        # Only a stated region may go unpredicted; a stray read outside a storage explains nothing.
        self.garbage: np.ndarray = hidden if GARBAGE in walk(self.tree) else nowhere
        self._stray: np.ndarray = hidden & ~self.garbage
        self.exact = same_bits(self.predicted, self.sample.actual) & ~self._stray | self.garbage
        self.loss = np.zeros(len(hidden))
        self.loss[~self.exact] = loss_of(self.predicted[~self.exact], self.sample.actual[~self.exact])
        self.loss[self._stray] = bit_width(self.predicted.dtype)

    def then(self, edit: Edit, rule: Node | None = None) -> Trial:
        return Trial(self.sample, edit.tree, (*self.edits, edit), self.rules | {rule} if rule else self.rules)

    @property
    def cost(self) -> float:
        return sum(edit.cost for edit in self.edits)

    @property
    def faults(self) -> list[Edit]:
        return [edit for edit in self.edits if not edit.sound]

    @property
    def sound(self) -> bool:
        return not self.faults

    def _outside(self, typical: bool) -> np.ndarray:
        bounds = Bounds(self.sample.evaluator, typical=typical)
        admitted = self.sample.each(self.tree, lambda selection, actual: bounds.admits(self.tree, selection, actual))
        return ~(admitted | self.exact) | self._stray

    @cached_property
    def bad(self) -> np.ndarray:
        """Elements further from the prediction than the usual noise of order and library functions."""
        return ~self.exact if self.exact.all() else self._outside(typical=True)

    @cached_property
    def wrong(self) -> np.ndarray:
        """Elements that no sound evaluation of this formula gives."""
        return self._outside(typical=False) & self.bad if self.bad.any() else self.bad

    def far_nearer(self, other: Trial) -> bool:
        """Whether this improves on another candidate by much more than chance, and than its longer description."""
        differ = (self.loss != other.loss) | (self.garbage != other.garbage)
        count, mine, theirs = int(differ.sum()), self.loss[differ].sum(), other.loss[differ].sum()
        if mine > theirs / 4 and theirs - mine < 3 * count or not count:
            return False
        # Equal errors in equal values are one observation, not many.
        pairs = bits_of(other.predicted[differ]).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        distinct = len(np.unique(pairs + bits_of(self.sample.actual[differ])))
        gain = (theirs - mine) * distinct / count
        if other.wrong.any():
            # Without this candidate one would also have to say where the errors are, and how many bits they reach.
            reach = math.log2(bit_width(self.predicted.dtype)) * self.exact.all()
            return gain + reach + choice_bits(len(differ), count) + math.log2(count) >= self.cost - other.cost
        if distinct < count / 16 and self.exact.all() and count < len(differ) / 2:
            return True  # the same error every time, but in exactly the right places
        margin = 0 if other.faults else 16  # a first accusation needs more evidence than a refinement
        return gain >= self.cost - other.cost + margin
