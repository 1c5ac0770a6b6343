"""A formula with some edits, and how well it reproduces a survey of the output."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from workbench.case.dtypes import bit_width, bits_of, widen
from workbench.check.calibrate import SMALL_ERROR, nested_reductions
from workbench.check.elements import Checker, Element
from workbench.check.sample import Sample
from workbench.compare.distance import same_bits, ulps
from workbench.edits.context import Edit
from workbench.formula.evaluation.selection import Selection
from workbench.formula.evaluation.unknown import unknown
from workbench.formula.listing import counterparts
from workbench.formula.noise.model import Practice
from workbench.formula.primitives.elementwise import CONVERSIONS
from workbench.formula.tree import GARBAGE, Node, walk

_LARGE_TREE = 16  # nodes
_MANY_TERMS = 512  # of each element of a large output


def loss_of(predicted: np.ndarray, actual: np.ndarray) -> np.ndarray:
    """For each element, about how many bits it takes to correct the prediction."""
    steps = ulps(predicted, actual)
    if actual.dtype == np.float64:  # a prediction in float32 also predicts that the low bits are zero
        narrow = predicted.astype(np.float32), actual.astype(np.float32)
        steps = np.where((narrow[0] == predicted) & (narrow[1] == actual), ulps(*narrow), steps)
    bits = np.minimum(1 + np.log2(1 + steps), bit_width(actual.dtype) + 1)
    return np.where(same_bits(predicted, actual), 0, bits)


def unknown_elements(sample: Sample, tree: Node) -> np.ndarray:
    """Those in a region of garbage, or that come from a read outside a storage."""

    def masked(selection: Selection, actual: np.ndarray) -> np.ndarray:
        mask = unknown(sample.evaluator, tree, selection)
        return np.zeros(actual.shape, bool) if mask is None else mask

    return sample.each(tree, masked)


@dataclass(eq=False)
class Candidate:
    sample: Sample
    tree: Node
    edits: tuple[Edit, ...] = ()
    rules: frozenset[Node] = frozenset()  # the conditions of its regions
    origin: Node = GARBAGE  # the tree before any edit
    memo: dict = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.edits:
            self.origin = self.tree
        self.predicted = self.sample.predict(self.tree)
        hidden = unknown_elements(self.sample, self.tree)
        # Only a stated region may go unpredicted; a read outside a storage explains nothing.
        self.garbage = hidden if GARBAGE in walk(self.tree) else np.zeros_like(hidden)
        stray = hidden & ~self.garbage
        self.exact = same_bits(self.predicted, self.sample.actual) & ~stray | self.garbage
        self.loss = np.zeros(len(hidden))
        self.loss[~self.exact] = loss_of(self.predicted[~self.exact], self.sample.actual[~self.exact])
        self.loss[stray] = bit_width(self.predicted.dtype)
        self.sample.evaluator.spend(8 * len(hidden), calls=8)

    def then(self, edit: Edit, rule: Node | None = None) -> Candidate:
        rules = self.rules | {rule} if rule else self.rules
        return Candidate(self.sample, edit.tree, (*self.edits, edit), rules, self.origin)

    @property
    def cost(self) -> float:
        return sum(edit.cost for edit in self.edits)

    @property
    def length(self) -> float:
        """The cost, with the choice of each edit among those that were tried beside it."""
        return self.cost + sum(edit.choice for edit in self.edits)

    @property
    def faults(self) -> list[Edit]:
        return [edit for edit in self.edits if not edit.sound]

    @property
    def sound(self) -> bool:
        return not self.faults

    @cached_property
    def added(self) -> frozenset[Node]:
        """The steps that its faults have put into the formula, apart from conversions."""
        if not self.faults:
            return frozenset()
        originals = counterparts(self.tree, self.origin)
        steps = [node for node in walk(self.tree) if node.op not in (*CONVERSIONS, "variable")]
        return frozenset(node for node in steps if node not in originals or originals[node].op != node.op)

    @cached_property
    def is_deep(self) -> bool:
        """Whether each edit takes too long to try on scattered elements."""
        evaluator = self.sample.evaluator
        if not self.sample.complete and evaluator.work(self.origin) >= _MANY_TERMS:
            return True
        return len(walk(self.origin)) > _LARGE_TREE or nested_reductions(evaluator, self.origin) > 2

    @cached_property
    def has_small_errors(self) -> bool:
        """Whether most wrong elements are about as near as a rounding to 16 bits leaves them."""
        actual, predicted = (widen(values).astype(np.float64) for values in (self.sample.actual, self.predicted))
        errors = np.nan_to_num(abs(actual - predicted)[self.bad], nan=np.inf)
        return bool(np.median(errors) <= SMALL_ERROR * np.median(np.nan_to_num(abs(predicted))))

    @property
    def checker(self) -> Checker:
        """A new one each time, since it holds many values and a search holds many candidates."""
        return Checker(self.sample.survey_alone, self.tree)

    @cached_property
    def classes(self) -> np.ndarray:
        return self.checker.classes_of(self.sample)

    @cached_property
    def bad(self) -> np.ndarray:
        """The elements whose errors are not rounding noise."""
        return ~self.exact if self.exact.all() else self.classes == Element.WRONG

    @cached_property
    def practices(self) -> list[Practice]:
        """The standard practices that the noise needs."""
        if self.exact.all():
            return []
        return self.checker.needed_practices(self.sample, self.classes == Element.NOISE)

    @cached_property
    def near_ties(self) -> np.ndarray:
        """The elements that a rounding or a comparison may send either way."""
        noise = self.checker.noise

        def jumps(selection: Selection, _: np.ndarray) -> np.ndarray:
            return np.add(*noise.operand(self.tree, selection).jumps or (0, 0)) > 0

        return self.sample.each(self.tree, jumps)

    @cached_property
    def _order(self) -> np.ndarray:
        return np.argsort(bits_of(self.predicted))

    @cached_property
    def _sorted_predictions(self) -> np.ndarray:
        return bits_of(self.predicted)[self._order]

    def times_predicted(self, values: np.ndarray) -> np.ndarray:
        """How many elements of the survey should hold each of these values."""
        known, wanted = self._sorted_predictions, bits_of(values)
        return np.searchsorted(known, wanted, "right") - np.searchsorted(known, wanted, "left")

    def only_place_of(self, values: np.ndarray) -> np.ndarray:
        """The one element of the survey that should hold each of these values, or -1 if there is not just one."""
        ranks = np.searchsorted(self._sorted_predictions, bits_of(values))
        return np.where(self.times_predicted(values) == 1, self._order.take(ranks, mode="clip"), -1)
