"""The one rule that decides whether the output supports a candidate: how many bits it saves over a rival.

To describe the output, one states a formula and then corrects its errors. A candidate has a longer formula and fewer
errors. If the rival is right, the chance that any candidate saves `MARGIN` bits is below 2^-MARGIN, however many were
tried, because the costs of all candidates form a code.
"""

from __future__ import annotations

import math

import numpy as np

from workbench.case.dtypes import bit_width, bits_of, float_format, kind_of, widen
from workbench.check.calibrate import SMALL_ERROR
from workbench.check.elements import Element
from workbench.check.indexes import ranking
from workbench.check.sample import Sample
from workbench.compare.distance import same_bits
from workbench.edits.fit.regions import place_bits
from workbench.formula.noise.opaque import has_opaque_step
from workbench.solve.candidate import Candidate, loss_of

MARGIN = 8
# Rounding errors are not independent of the data, so a wrong formula can come a little nearer on every element.
_INEXACT = 2  # extra bits for each element that a candidate does not reproduce exactly
_EXAMINED = 1024  # elements; more only repeat the same evidence
_PRECISION_LOSSES = {"intermediate precision", "reduced mantissa", "rounding mode"}


def is_supported(candidate: Candidate, rival: Candidate) -> bool:
    # An output that may be correct is accused only on twice the evidence.
    margin = MARGIN if rival.bad.any() or rival.faults else 2 * MARGIN
    return saved_bits(candidate, rival) >= margin and not _leans_on_its_noise(candidate, rival)


def _leans_on_its_noise(candidate: Candidate, rival: Candidate) -> bool:
    """An edit can make a formula so noisy that any value fits it. Those elements are excused, not explained."""
    excused = ~candidate.bad & ~candidate.exact & rival.bad
    if not excused.any():
        return False
    is_far = candidate.loss > max(bit_width(rival.predicted.dtype) / 2, _INEXACT)
    if kind_of(rival.predicted.dtype) == "float":  # 16-bit operands put a float32 result many steps out
        actual, predicted = (widen(values).astype(np.float64) for values in (rival.sample.actual, candidate.predicted))
        is_far &= ~(abs(actual - predicted) <= SMALL_ERROR * np.nanmedian(abs(actual)))
    gross = excused & (is_far | (candidate.classes == Element.UNKNOWN))
    return bool(gross.sum() > rival.bad.sum() / 100 + len(gross) / 2000)


def saved_bits(candidate: Candidate, rival: Candidate) -> float:
    """By how much the candidate and its corrections are shorter than the rival and its corrections."""
    differ = (candidate.loss != rival.loss) | (candidate.garbage != rival.garbage)
    if rival.bad.any():  # beside wrong elements, a change in the noise of the others is no evidence
        differ &= rival.bad | candidate.bad
    if not differ.any():
        return rival.length - candidate.length
    places = np.flatnonzero(differ)
    examined = places[:: len(places) // _EXAMINED + 1]
    special = _is_new_special_value(rival, examined)
    theirs = np.where(special, 1, _correction_bits(rival, examined))
    mine = np.where(candidate.exact[examined], 0, candidate.loss[examined] + _INEXACT)
    mine = np.where(candidate.garbage[examined], theirs, mine)
    # Equal errors in equal values are one observation, not many. So are all NaNs and infinities.
    pairs = np.stack([bits_of(rival.predicted[examined]), bits_of(rival.sample.actual[examined])])
    distinct = np.unique(np.where(special, 0, pairs), axis=1, return_index=True)[1]
    values = float((theirs - mine)[distinct].sum())
    if 2 * len(distinct) > len(examined):
        values *= len(places) / len(examined)
    on_places = _saved_on_places(candidate, rival)
    # Elements that differ only through one sum all show that one number. Many exact ones show more of its bits.
    if 0 < (sums := _changed_sums(candidate, rival)) < len(places):
        finer = math.log2(len(places) / sums) / 2 if candidate.exact[examined].mean() > 0.9 else 0
        most = sums * (float((theirs - mine).mean()) + finer)
        values = min(values, most)
        if not rival.bad.any():
            on_places = min(on_places, most - values)
    evidence = min(values + on_places, _tipped_decisions(candidate, rival))
    return evidence + rival.length - candidate.length


def _tipped_decisions(candidate: Candidate, rival: Candidate) -> float:
    """How many decisions inside an untraced reference a further rounding turns. Infinite in any other case.

    Only a few decisions are close, and a rounding of any hidden step turns about half of those. So each gives one
    bit of evidence on which rounding it was, wherever it is and however much it changes.
    """
    further = {edit.mechanism for edit in candidate.faults if edit not in rival.edits}
    if further.isdisjoint(_PRECISION_LOSSES) or not rival.bad.any() or not has_opaque_step(rival.tree):
        return math.inf
    if kind_of(rival.predicted.dtype) == "float" and rival.has_small_errors:
        return math.inf
    # A list that gains or loses one entry moves all the later ones.
    sources = rival.only_place_of(rival.sample.actual)
    moved_along = np.r_[False, (sources[:-1] >= 0) & (np.diff(sources) == 1)]
    return int((rival.bad & ~moved_along).sum())


def _may_hold_indexes(candidate: Candidate) -> bool:
    is_integer = kind_of(candidate.predicted.dtype) == "int"
    return ranking(candidate.tree) is not None or is_integer and has_opaque_step(candidate.tree)


def _changed_sums(candidate: Candidate, rival: Candidate) -> float:
    """How many results the reductions have that the further faults change. Infinite if they change anything else."""
    evaluator, trees = candidate.sample.evaluator, [candidate.origin, *(edit.tree for edit in candidate.edits)]
    pairs = [(edit.tree, tree) for edit, tree in zip(candidate.edits, trees) if not (edit.sound or edit in rival.edits)]
    count = 0
    for after, before in pairs:
        if after is before:
            continue
        if evaluator.terms(after) > 1 and evaluator.terms(before) > 1:
            count += math.prod(evaluator.type(after).shape)
        elif after.args and after.with_args(*before.args) is before:
            pairs += [pair for pair in zip(after.args, before.args) if pair not in pairs]
        else:
            return math.inf
    return count


def _saved_on_places(candidate: Candidate, rival: Candidate) -> float:
    """A list of corrections also has to say where they are, and how many bits they reach."""
    if rival.bad.any():
        width = bit_width(rival.predicted.dtype)
        # A large error is the usual kind, so only a small one says much by its size.
        is_small = rival.loss.max() < width / 4 and not _may_hold_indexes(rival)  # every index is a small number
        reach = 0 if candidate.bad.any() else math.log2(width) if is_small else 1
        saved = reach + place_bits(rival.bad) - place_bits(candidate.bad)
        # The rival can give a place by number as well as the candidate can, so then only the values are evidence.
        by_number = sum(edit.arbitrary for edit in candidate.edits if edit not in rival.edits)
        return min(saved, by_number) if by_number and not candidate.garbage.any() else saved
    if not candidate.exact.all():
        return 0
    return min(place_bits(~rival.exact), place_bits(~rival.exact & ~rival.near_ties) + int(rival.near_ties.sum()))


def _correction_bits(rival: Candidate, examined: np.ndarray) -> np.ndarray:
    """What the rival pays for each actual value, by the cheapest way to state it without a cause."""
    actual, bits = rival.sample.actual[examined], rival.loss[examined]
    if not rival.bad.any():  # at a near tie the other value may be far away, but there is only one
        return np.where(rival.near_ties[examined], np.minimum(bits, _INEXACT), bits)
    if kind_of(actual.dtype) == "float":  # across zero the steps are many, but a sign is only one bit
        sizes = [abs(values) for values in (rival.predicted[examined], actual)]
        bits = np.minimum(bits, 1 + np.maximum(loss_of(*sizes), float_format(actual.dtype).mantissa + 1))
    # A value that belongs elsewhere is stated by pointing to it. Zero is left out: it has causes of its own.
    times = rival.times_predicted(actual) * (widen(actual) != 0)
    pointing = np.log2(len(rival.predicted) / np.maximum(times, 1)) + _INEXACT
    return np.where((times > 0) & rival.bad[examined], np.minimum(bits, pointing), bits)


def has_only_special_errors(candidate: Candidate) -> bool:
    return bool(candidate.bad.any() and _is_new_special_value(candidate, np.flatnonzero(candidate.bad)).all())


def _is_new_special_value(rival: Candidate, examined: np.ndarray) -> np.ndarray:
    """Every wrong story predicts a NaN or an infinity. One says more only if the output held it before the run."""
    sample, output = rival.sample, rival.sample.evaluator.output
    special = ~np.isfinite(widen(sample.actual[examined])) & ~rival.exact[examined]
    if special.any() and output.before is not None:
        old = Sample(sample.evaluator, output.over(output.before), sample.positions[examined]).actual
        special &= ~same_bits(sample.actual[examined], old)
    return special
