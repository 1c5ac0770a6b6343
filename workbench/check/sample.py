"""Some of an output's elements, or all of them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from workbench.formula.evaluation.evaluator import Evaluator
from workbench.formula.evaluation.selection import Selection, blocks, lengths, pick, scattered
from workbench.formula.tree import Node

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
        self._unbiased: Sample | None = None

    @staticmethod
    def survey(evaluator: Evaluator, observed: np.ndarray, tree: Node) -> Sample:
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
        return Sample(evaluator, observed, np.unique(np.concatenate(parts)))

    def including(self, positions: np.ndarray) -> Sample:
        if self.complete or not len(positions):
            return self
        larger = Sample(self.evaluator, self.observed, np.union1d(self.positions, positions))
        larger._unbiased = self.survey_alone
        return larger

    @property
    def survey_alone(self) -> Sample:
        """Without the elements that were included because they are wrong."""
        return self._unbiased or self

    def each(self, tree: Node, function: Callable[[Selection, np.ndarray], np.ndarray]) -> np.ndarray:
        """Join a function's results over parts small enough to evaluate; it gets the part's actual values too."""

        def results(selection: Selection, actual: np.ndarray) -> np.ndarray:
            return np.broadcast_to(function(selection, actual), actual.shape).ravel()

        if self.selection is not None:
            return results(self.selection, self.actual.reshape(lengths(self.selection)))
        parts = blocks(self.observed.shape, max(self.evaluator.block_size(tree), 1))
        return np.concatenate([results(block, pick(self.observed, block)) for _, block in parts])

    def predict(self, tree: Node) -> np.ndarray:
        return self.each(tree, lambda selection, _: self.evaluator.stored(tree, selection))
