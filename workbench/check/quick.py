"""Accept most elements of a large output by an evaluation in float32, which is itself what a correct kernel does.

An element passes only if it lies well inside the noise. All others go to the full check, so nothing is accused here.
"""

from __future__ import annotations

import copy
from functools import cached_property

import numpy as np

from workbench.case.dtypes import DTYPES, kind_of, widen
from workbench.check.elements import Checker, Element, by_estimate
from workbench.compare.distance import same_bits
from workbench.formula.evaluation.evaluator import Evaluator
from workbench.formula.evaluation.selection import Selection
from workbench.formula.evaluation.unknown import unknown
from workbench.formula.noise.opaque import OPAQUE
from workbench.formula.noise.propagate import Noise
from workbench.formula.primitives.convert import convert
from workbench.formula.tree import Node, walk

_FLOAT32 = DTYPES["float32"]
_WORTHWHILE = 1 << 19  # values in the largest step
_SHARE = 0.75  # of the noise; the rest is left for the error of this evaluation
_MANY = 1 / 64  # of a block: checking more elements than this one by one takes longer than the whole block


class _OfLastSums(Noise):
    """Less than the real noise: the operands of the outermost reductions are taken to be exact."""

    @cached_property
    def _beneath(self) -> set[Node]:
        return set(walk(*(arg for node in self.users if self.evaluator.terms(node) > 1 for arg in node.args)))

    def is_exact(self, node: Node) -> bool:
        return node in self._beneath or super().is_exact(node)

    def holds(self, values: np.ndarray) -> np.ndarray:
        return np.zeros(values.shape, bool)  # these values are in float32 already


class QuickCheck:
    def __init__(self, checker: Checker, relative: float) -> None:
        self.checker, self.relative = checker, np.float32(relative)
        self.evaluator = Evaluator(checker.evaluator.case, checker.evaluator.name, _FLOAT32)

    @staticmethod
    def of(checker: Checker) -> QuickCheck | None:
        """None where it would save little, or where some results have to be exact."""
        evaluator, tree, survey = checker.evaluator, checker.tree, checker.survey
        nodes = walk(tree)
        is_large = evaluator.work(tree) > 1 and max(np.prod(evaluator.type(n).shape) for n in nodes) >= _WORTHWHILE
        is_real = evaluator.type(tree).kind == kind_of(survey.actual.dtype) == "float" and survey.actual.itemsize <= 4
        if not (is_large and is_real) or any(node.op in OPAQUE or node.get("accumulate") for node in nodes):
            return None
        noise = checker.noise

        def relative_reach(selection: Selection, _: np.ndarray) -> np.ndarray:
            reach = np.minimum(*noise.operand(tree, selection).reach(noise.model.gain))
            return reach / abs(noise.values(tree, selection))

        least = float(np.nanmin(survey.each(tree, relative_reach), initial=np.inf))
        return QuickCheck(checker, _SHARE * least) if 0 < least < 2.0**-7 else None

    def fork(self) -> QuickCheck:
        twin = copy.copy(self)
        twin.evaluator = self.evaluator.fork()
        return twin

    def classes(self, block: Selection, actual: np.ndarray) -> np.ndarray:
        """As `Checker.classes`, but what passes here counts as noise, even if it is exact."""
        checker, tree = self.checker.fork(), self.checker.tree
        if unknown(checker.evaluator, tree, block) is not None:
            return checker.classes(block, actual)
        doubts = self._not_near(np.broadcast_to(self.evaluator.operand(tree, block), actual.shape), actual)
        if np.count_nonzero(doubts) > _MANY * doubts.size:
            noise = _OfLastSums(self.evaluator, tree, self.checker.noise.model)
            doubts &= (by_estimate(noise, block, actual, _SHARE) != Element.NOISE) | ~np.isfinite(widen(actual))
        if np.count_nonzero(doubts) > _MANY * doubts.size:
            return checker.classes(block, actual)
        classes = np.full(actual.shape, Element.NOISE, np.int8)
        if doubts.any():
            classes[doubts] = checker.classes_at(block, actual, doubts)
        return classes

    def _not_near(self, values: np.ndarray, actual: np.ndarray) -> np.ndarray:
        """Where the difference is above the smallest relative noise of any surveyed element."""
        if actual.dtype == _FLOAT32:
            return ~(abs(actual - values) <= self.relative * np.minimum(abs(values), np.finfo(_FLOAT32).max))
        rounded = convert(values, actual.dtype)
        doubts = ~same_bits(rounded, actual)
        places = np.nonzero(doubts)
        got, near = widen(actual[places]), values[places]
        low, high = (widen(convert(near + side * self.relative * abs(near), actual.dtype)) for side in (-1, 1))
        doubts[places] = ~((low <= got) & (got <= high) & np.isfinite(got))
        # Float32 may overflow where the real result is finite.
        return doubts if np.isfinite(values.sum()) else doubts | ~np.isfinite(values)
