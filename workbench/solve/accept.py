"""Which candidates are accepted: those that the score supports, and that are not free enough to fit any dump."""

from __future__ import annotations

from workbench.solve.candidate import Candidate
from workbench.solve.score import MARGIN, has_only_special_errors, is_supported, saved_bits

MOST_FAULTS = 3  # more, or a longer description, fits one dump and predicts nothing
_LONGEST = 40  # bits
_PLAIN_EVALUATION = 2.5  # the cost of the usual ways to evaluate a formula


def ranked(solutions: list[Candidate], root: Candidate, allowed: set[str]) -> list[Candidate]:
    """The solutions that the output supports, the best first."""
    found = sorted(solutions, key=lambda candidate: (not candidate.exact.all(), candidate.cost))
    if root.bad.any():
        supported = [one for one in found if _accuses_nobody(one, allowed) or is_supported(one, root)]
    else:
        sound = [candidate for candidate in found if candidate.sound]
        rival = min(sound or [root], key=lambda candidate: candidate.loss.sum())
        if rival.exact.all():
            return [candidate for candidate in sound if candidate.exact.all()]
        supported = [candidate for candidate in found if candidate.faults and is_supported(candidate, rival)]
    unbeaten = [one for one in supported if not any(_beats(other, one) for other in supported)]
    return unbeaten or supported


def _accuses_nobody(candidate: Candidate, allowed: set[str]) -> bool:
    """The formula as it is written, and what the user accepts, need no evidence."""
    accepted = {edit.mechanism for edit in candidate.edits} <= {"evaluation order", *allowed}
    return bool(accepted and not candidate.rules and candidate.exact.all())


def _beats(one: Candidate, other: Candidate) -> bool:
    """Whether one solution predicts the output so much better, or is so much shorter, that the other is no rival."""
    if one is other or one.exact.all() and other.exact.all():
        return False
    return saved_bits(one, other) >= (0 if one.exact.all() else MARGIN)


def is_worth_keeping(child: Candidate, parent: Candidate, root: Candidate) -> bool:
    edit = child.edits[-1]
    if edit.sound:
        return True
    # Within the noise, enough freedom will fit anything: a first fault there has to be plain and hold throughout.
    if parent.sound and not root.bad.any() and (child.rules or parent.cost > _PLAIN_EVALUATION):
        return False
    if child.bad.any():
        return parent.loss.sum() - child.loss.sum() > 2 * edit.cost
    return parent is root or saved_bits(child, parent) > 0


def is_patchwork(candidate: Candidate, root: Candidate) -> bool:
    """Whether a candidate has so much freedom that it would fit this dump and predict nothing."""
    by_number = any(edit.arbitrary for edit in candidate.edits)
    length = sum(min(edit.cost, _LONGEST / 2) for edit in candidate.faults)
    if len(candidate.faults) > MOST_FAULTS or length > _LONGEST or by_number and len(candidate.rules) > 1:
        return True
    if len(candidate.faults) > 1 and has_only_special_errors(root):  # many pairs of edits make NaN
        return True
    # The noise of a narrow accumulator is wide enough to hide what another fault leaves unexplained.
    is_loose = any(edit.mechanism == "narrow accumulator" for edit in candidate.faults) and candidate.exact.mean() < 0.5
    return bool(is_loose and len(candidate.faults) > 1 and not candidate.bad.any())
