"""Some of an output's elements, or all of them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from workbench.case import Shape, dense_strides
from workbench.formula.evaluation.evaluator import Evaluator
from workbench.formula.evaluation.selection import Selection, addresses, blocks, pick, scattered
from workbench.formula.noise.model import Model
from workbench.formula.tree import Node, walk

_WHOLE = 1 << 17  # an output this small is surveyed whole
_SURVEYED = 1 << 13
_BLOCKS = 6  # in the survey of a formula with several reductions
_VALUES = 1 << 19  # that one evaluation of a survey may touch


class Sample:
    """The elements at some row-major positions, or all of them."""

    def __init__(
        self,
        evaluator: Evaluator,
        observed: np.ndarray,
        positions: np.ndarray | None = None,
        parts: Sequence[Selection] = (),
    ) -> None:
        """`parts` are blocks among the positions, which are far cheaper to work out whole than element by element."""
        self.evaluator, self.observed, self.complete = evaluator, observed, positions is None
        self.positions = np.arange(observed.size) if positions is None else positions
        self.parts = parts
        self.noise_models: dict[Node, Model] = {}  # that have been fitted to it, by tree
        self._unbiased: Sample | None = None
        self._selections, self._order = [*parts], None
        if positions is None:
            self.actual = observed.ravel()
            return
        covered = _positions_of(observed.shape, parts)
        rest = np.setdiff1d(positions, covered) if parts else positions
        if len(rest) or not parts:
            self._selections.append(scattered(observed.shape, rest))
        if parts:
            self._order = np.unique(np.concatenate([covered, rest]), return_index=True)[1]
        self._actuals = [pick(observed, selection) for selection in self._selections]
        self.actual = self._joined([values.ravel() for values in self._actuals])

    def _joined(self, results: list[np.ndarray]) -> np.ndarray:
        return results[0] if self._order is None else np.concatenate(results)[self._order]

    @staticmethod
    def survey(evaluator: Evaluator, observed: np.ndarray, tree: Node) -> Sample:
        """Everything, if that is cheap; otherwise both ends, some runs and some lone elements."""
        size, work = observed.size, evaluator.work(tree)
        count = min(max(_VALUES // work, 96), _SURVEYED)
        if size <= count or size <= min(_WHOLE, 4 * evaluator.block_size(tree)) and size * work <= 1 << 27:
            return Sample(evaluator, observed)
        if sum(evaluator.terms(node) > 1 for node in walk(tree)) > 1 and (parts := _some_blocks(observed.shape, work)):
            return Sample(evaluator, observed, np.unique(_positions_of(observed.shape, parts)), parts)
        random, run = np.random.default_rng(0), min(count // 16, 64)
        runs = random.integers(0, size - run, (count // 4 // run, 1)) + np.arange(run)
        places = [
            np.arange(count // 8),
            np.arange(size - count // 8, size),
            runs.ravel(),
            random.integers(0, size, count // 2),
        ]
        return Sample(evaluator, observed, np.unique(np.concatenate(places)))

    def including(self, positions: np.ndarray) -> Sample:
        if self.complete or not len(positions):
            return self
        larger = Sample(self.evaluator, self.observed, np.union1d(self.positions, positions), self.parts)
        larger._unbiased = self.survey_alone
        return larger

    def at_random(self, count: int) -> Sample:
        """Some of its elements, the same ones each time."""
        positions = np.random.default_rng(0).choice(self.positions, min(count, len(self.positions)), replace=False)
        return Sample(self.evaluator, self.observed, np.sort(positions))

    def blocks_with(self, marked: np.ndarray, count: int) -> Sample | None:
        """The few blocks that hold the most marked elements. None unless blocks hold most of those."""
        inside = [
            np.isin(self.positions[marked], _positions_of(self.observed.shape, [part])).sum() for part in self.parts
        ]
        if 2 * sum(inside) <= marked.sum():
            return None
        parts = [self.parts[number] for number in np.argsort(inside, kind="stable")[-count:]]
        return Sample(self.evaluator, self.observed, np.unique(_positions_of(self.observed.shape, parts)), parts)

    @property
    def survey_alone(self) -> Sample:
        """Without the elements that were included because they are wrong."""
        return self._unbiased or self

    def each(self, tree: Node, function: Callable[[Selection, np.ndarray], np.ndarray]) -> np.ndarray:
        """Join a function's results over parts small enough to evaluate; it gets the part's actual values too."""

        def results(selection: Selection, actual: np.ndarray) -> np.ndarray:
            return np.broadcast_to(function(selection, actual), actual.shape).ravel()

        if not self.complete:
            return self._joined(list(map(results, self._selections, self._actuals)))
        parts = blocks(self.observed.shape, max(self.evaluator.block_size(tree), 1))
        return np.concatenate([results(block, pick(self.observed, block)) for _, block in parts])

    def predict(self, tree: Node) -> np.ndarray:
        return self.each(tree, lambda selection, _: self.evaluator.stored(tree, selection))


def _some_blocks(shape: Shape, work: int) -> list[Selection]:
    """Pieces of a few rows, from the first element to the last. Elements of one row share most of their work."""
    rows = math.prod(shape[:-1])
    if rows < 4 * _BLOCKS or shape[-1] < _BLOCKS:
        return []
    width = min(shape[-1], _SURVEYED // _BLOCKS // 4)
    height = min(max(_VALUES // 8 // _BLOCKS // work, 1), _SURVEYED // _BLOCKS // width, shape[-2])
    random, found = np.random.default_rng(0), list[Selection]()
    for row, share in zip([0, *random.integers(0, rows, _BLOCKS - 2), rows - 1], np.linspace(0, 1, _BLOCKS)):
        *outer, top = map(int, np.unravel_index(int(row), shape[:-1]))
        top, left = min(top, shape[-2] - height), int(share * (shape[-1] - width))
        found.append((*(range(i, i + 1) for i in outer), range(top, top + height), range(left, left + width)))
    return found


def _positions_of(shape: Shape, parts: Sequence[Selection]) -> np.ndarray:
    return np.concatenate([np.empty(0, int), *(addresses(part, dense_strides(shape)).ravel() for part in parts)])
