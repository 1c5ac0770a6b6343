"""The class of each element of an output: exact, noise, wrong or unknown."""

from __future__ import annotations

import dataclasses
import enum
import math
from functools import cached_property, partial

import numpy as np

from workbench.case.dtypes import bit_width, bits_of, kind_of, widen
from workbench.check.calibrate import calibrated, share_shown
from workbench.check.indexes import points_to_a_tie, ranking
from workbench.check.sample import Sample
from workbench.compare.distance import same_bits
from workbench.formula.evaluation.selection import Points, Selection, coordinates, lengths
from workbench.formula.evaluation.unknown import unknown
from workbench.formula.language import FUNCTIONS, family
from workbench.formula.noise.model import Model, Practice
from workbench.formula.noise.propagate import Noise
from workbench.formula.primitives.convert import convert
from workbench.formula.primitives.elementwise import CONVERSIONS
from workbench.formula.tree import GARBAGE, UNJUDGED, Node, walk

_FIRST_BATCH = 8  # elements in doubt that are settled first; if all are wrong, the others are not tried
_LIBRARY_STEPS = 2
_STILL_SMALL = 2.0**-10  # of a result
_SMALL_IN_THE_WHOLE = 2.0**-14  # of the largest result
_KEEP_THE_SIGN = {"variable", "negative", "abs", "copysign", *CONVERSIONS}


class Element(enum.IntEnum):
    EXACT = 0  # the formula's value, rounded once
    NOISE = 1  # as near to it as the rounding errors of a correct kernel
    WRONG = 2
    UNKNOWN = 3  # in a region of garbage, or where rounding errors can give any value


class Checker:
    """Judges any part of one output against one tree. The survey shows how large this kernel's usual errors are."""

    def __init__(self, survey: Sample, tree: Node) -> None:
        self.survey, self.tree, self.evaluator = survey, tree, survey.evaluator
        self._parent: Checker | None = None

    def fork(self) -> Checker:
        """For another block or thread."""
        twin = Checker(self.survey, self.tree)
        twin.evaluator, twin._parent = self.evaluator.fork(), self
        return twin

    @cached_property
    def noise(self) -> Noise:
        if self._parent is not None:
            return self._parent.noise.fork(self.evaluator)
        if (model := self.survey.noise_models.get(self.tree)) is not None:
            return Noise(self.evaluator, self.tree, model)
        noise = calibrated(self.survey, self.tree)
        self.survey.noise_models[self.tree] = noise.model
        return noise

    def classes_of(self, sample: Sample) -> np.ndarray:
        return sample.each(self.tree, self.classes)

    def classes(self, selection: Selection, actual: np.ndarray) -> np.ndarray:
        """An `Element` for each actual value, in its shape."""
        predicted = self.evaluator.stored(self.tree, selection)
        suspects = ~same_bits(predicted, actual)
        classes = suspects.astype(np.int8)
        if (hidden := unknown(self.evaluator, self.tree, selection)) is not None:
            # Only a stated region may go unpredicted. A read outside a storage explains nothing.
            classes[hidden] = Element.WRONG if {GARBAGE, UNJUDGED}.isdisjoint(walk(self.tree)) else Element.UNKNOWN
            suspects &= ~hidden
        if not suspects.any():
            return classes
        if _ends_in_library_error(self.tree) and actual.dtype == self.noise.dtype and self.noise.model.gain >= 1:
            far = bits_of(predicted) - bits_of(actual) + _LIBRARY_STEPS > 2 * _LIBRARY_STEPS
            suspects &= far | ~np.isfinite(predicted + actual)
        if 3 * np.count_nonzero(suspects) * self.evaluator.work(self.tree) > suspects.size:
            np.copyto(classes, self._of_inexact(selection, actual, suspects), where=suspects)
        elif suspects.any():
            points, few = _picked(selection, actual, suspects)
            classes[suspects] = self._of_inexact(points, few, np.ones(few.shape, bool)).ravel()
        return classes

    def classes_at(self, selection: Selection, actual: np.ndarray, which: np.ndarray) -> np.ndarray:
        """The classes of some elements of a selection."""
        return self.classes(*_picked(selection, actual, which)).ravel()

    def _of_inexact(self, selection: Selection, actual: np.ndarray, suspects: np.ndarray) -> np.ndarray:
        if ranking(self.tree) and kind_of(actual.dtype) == "int":
            tied = points_to_a_tie(self.noise, selection, actual, self.survey.observed)
            return np.where(tied, Element.NOISE, Element.WRONG).astype(np.int8)
        copies = all(node.op in _KEEP_THE_SIGN or family(node) == "move" for node in walk(self.tree))
        if copies and self.noise.is_exact(self.tree):  # even the sign of a zero counts
            return np.full(actual.shape, Element.WRONG, np.int8)
        classes = by_estimate(self.noise, selection, actual)
        if (classes == Element.UNKNOWN).any() and self.noise.model.practices:
            # A practice may make any value possible. A result that does without it is still known to be right.
            careful = by_estimate(Noise(self.evaluator, self.tree, Model()), selection, actual)
            classes[(classes == Element.UNKNOWN) & (careful == Element.NOISE)] = Element.NOISE
        wrong = suspects & (classes == Element.WRONG)
        if wrong.any() and (longest := self._longest_sum) > 1:
            # Errors that all go one way reach this much further than a random walk.
            in_doubt = by_estimate(self.noise, selection, actual, 4 * math.sqrt(longest)) != Element.WRONG
            if in_doubt[wrong].all():
                classes[wrong] = self._by_real_sums(selection, actual, wrong)
        if Practice.ABSOLUTE_ACTIVATIONS in self.noise.model:
            classes[self._are_magnified(selection, actual) & ~wrong] = Element.WRONG
        return classes

    def _are_magnified(self, selection: Selection, actual: np.ndarray) -> np.ndarray:
        """An activation may err a little beside 1, but not where a division or a logarithm makes that error large."""
        values = self.noise.values(self.tree, selection)
        step = abs(widen(np.spacing(actual))) if kind_of(actual.dtype) == "float" else 1
        small = np.minimum(_STILL_SMALL * np.maximum(abs(values), 1), _SMALL_IN_THE_WHOLE * self._largest_result)
        is_large = abs(widen(actual) - values) > step + small
        if not is_large.any():
            return is_large
        model = self.noise.model
        model = dataclasses.replace(model, practices=model.practices & ~Practice.ABSOLUTE_ACTIVATIONS)
        return is_large & (by_estimate(Noise(self.evaluator, self.tree, model), selection, actual) == Element.WRONG)

    @cached_property
    def _largest_result(self) -> float:
        """In the survey, or 1 if that is more."""
        sizes = abs(widen(self.survey.actual).astype(np.float64))
        return float(sizes.max(where=np.isfinite(sizes), initial=1))

    @cached_property
    def _longest_sum(self) -> int:
        sums = [node for node in walk(self.tree) if node.op in FUNCTIONS and "accumulate" in FUNCTIONS[node.op].options]
        real = [node for node in sums if self.evaluator.type(node).kind == "float" and not node.get("accumulate")]
        return max(map(self.evaluator.terms, real), default=1)

    @cached_property
    def _measured(self) -> Noise:
        return Noise(self.evaluator, self.tree, dataclasses.replace(self.noise.model, measured=True))

    @cached_property
    def _measured_as_shown(self) -> Model:
        """A kernel whose other elements do not drift cannot hide one error behind the drift of a careless sum."""
        if self._parent is not None:
            return self._parent._measured_as_shown
        model = self._measured.model
        share = share_shown(self.survey, self._measured)
        return dataclasses.replace(model, level=model.level * share, gain=model.gain * share)

    def _by_real_sums(self, selection: Selection, actual: np.ndarray, doubts: np.ndarray) -> np.ndarray:
        """Settle the elements in doubt by running their sums in float32, in several orders."""
        noise = self._measured
        values = np.broadcast_to(self.noise.values(self.tree, selection), actual.shape)[doubts]
        pairs = values.astype(np.float64) + 1j * widen(actual[doubts]).astype(np.float64)
        _, distinct, copies = np.unique(pairs, return_index=True, return_inverse=True)
        waiting = np.random.default_rng(0).permutation(len(distinct))
        classes, count = np.full(len(distinct), Element.WRONG, np.int8), _FIRST_BATCH
        while len(waiting):
            batch, waiting = np.sort(waiting[:count]), waiting[count:]
            chosen = np.flatnonzero(doubts)[distinct[batch]]
            points, few = _picked(selection, actual, np.unravel_index(chosen, actual.shape))
            classes[batch] = by_estimate(noise, points, few).ravel()
            if (classes[batch] != Element.WRONG).any() and self._measured_as_shown != noise.model:
                noise = Noise(self.evaluator, self.tree, self._measured_as_shown)
                classes[batch] = by_estimate(noise, points, few).ravel()
            if (classes[batch] == Element.WRONG).mean() > 0.5:
                break
            count = min(4 * count, max((1 << 22) // self._longest_sum, 1))
        return classes[copies]

    def needed_practices(self, sample: Sample, noisy: np.ndarray) -> list[Practice]:
        """The practices without which some of these elements of the sample would be wrong."""
        model = self.noise.model
        for practice in sorted(model.practices, key=lambda practice: -practice.value):
            without = dataclasses.replace(model, practices=model.practices & ~practice)
            classes = sample.each(self.tree, partial(by_estimate, Noise(self.evaluator, self.tree, without)))
            if not (noisy & (classes == Element.WRONG)).any():
                model = without
        return list(model.practices)


def _ends_in_library_error(node: Node) -> bool:
    """Then most results are a step or two out, which is within any estimate. A product keeps a relative error."""
    factors = [node]
    for factor in walk(node)[::-1]:
        if factor in factors and factor.op in ("multiply", "divide", "negative"):
            factors += factor.args
    return any(factor.op in FUNCTIONS and FUNCTIONS[factor.op].ulps > 2 for factor in factors)


def _picked(selection: Selection, actual: np.ndarray, which: np.ndarray | tuple) -> tuple[Selection, np.ndarray]:
    """Some elements of a selection as points, with their actual values."""
    points = tuple(Points(np.broadcast_to(grid, actual.shape)[which]) for grid in coordinates(selection))
    return points, actual[which].reshape(lengths(points))


def by_estimate(noise: Noise, selection: Selection, actual: np.ndarray, margin: float = 1.0) -> np.ndarray:
    """The class of values that are not exact. Zeros of either sign are equal here."""
    tree, dtype = noise.root, actual.dtype
    below, above = noise.operand(tree, selection).reach(margin * noise.model.gain)
    values = noise.evaluator.operand(tree, selection)
    if values.dtype.kind == "f":
        values = noise.values(tree, selection)
        finite = np.isfinite(values)
        ends = [np.where(finite, end, values) for end in (values - below, values + above)]
    else:
        finite = np.True_
        whole = values.astype(np.int64) if values.dtype.kind != "O" and values.itemsize < 8 else values
        steps = (np.asarray(np.clip(step, -(2.0**40), 2.0**40)).astype(np.int64) for step in (-below, above))
        ends = [whole + step.astype(whole.dtype) for step in steps]
    unlimited = np.isinf(below + above)
    low, high = (widen(convert(end, dtype)) for end in ends)
    got = widen(actual)
    if kind_of(dtype) == "float":
        # In a type without infinity, an end that overflows becomes NaN and then limits nothing.
        inside = ((got >= low) | np.isnan(low) & (ends[0] < 0)) & ((got <= high) | np.isnan(high) & (ends[1] > 0))
        inside = np.where(np.isnan(got), np.isnan(low) | np.isnan(high), inside)
        # Noise may carry a value over the edge of the dtype, but not from far inside it.
        inside &= np.isfinite(got) | ~np.isfinite(widen(convert(2 * values, dtype)))
        unlimited = unlimited & np.isfinite(got)
    elif kind_of(dtype) == "bool":
        inside = (got == low) | (got == high) | (ends[0] < 0) & (ends[1] > 0)
    else:
        modulus = np.uint64((1 << bit_width(dtype)) - 1)
        got, low, high = (part.astype(np.uint64) for part in (got, low, high))
        inside = (got - low) & modulus <= (high - low) & modulus
        unlimited = unlimited | ~finite | (below + above >= float(modulus))
    classes = np.where(inside, np.int8(Element.NOISE), np.int8(Element.WRONG))
    return np.where(unlimited, np.int8(Element.UNKNOWN), classes)
