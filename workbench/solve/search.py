"""A best-first search for the cheapest edits that reproduce a survey of the output.

Each candidate offers its edits a stage at a time, so that a clear improvement is followed up before rarer edits are
tried. A candidate that is within noise is polished: only roundings are tried on it, to reach the last bit.
The numbers here only steer the search. What is accepted is decided by `score`.
"""

from __future__ import annotations

import dataclasses
import hashlib
import heapq
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from workbench.check.calibrate import nested_reductions
from workbench.edits import stages
from workbench.edits.context import Edit
from workbench.formula.language import FUNCTIONS
from workbench.formula.noise.model import Practice, working_dtype
from workbench.formula.tree import Node, walk
from workbench.solve.budget import Budget
from workbench.solve.candidate import Candidate
from workbench.solve.scope import as_garbage
from workbench.solve.score import MARGIN, is_supported, saved_bits
from workbench.solve.step import Step, until_input_error

_LONG_SUM = 8192  # in a shorter sum, one term more or less stands out from the noise
_MOST_FAULTS = 3  # more, or a longer description, fits one dump and predicts nothing
_LONGEST = 40
_A_FEW_STEPS = 3  # the loss of an error of three steps
_PLAIN_EVALUATION = 2.5
_MOST_STEPS = 36
_LIKELY_STAGES = 3
_MOST_POLISHES = 7
_CHEAPEST_RIVAL = 9  # what an edit of a later stage is likely to cost
_NARROW = Practice.NARROW_OPERANDS | Practice.REFERENCE_STEPS
_OPERAND_ROUNDINGS = frozenset({"intermediate precision", "reduced mantissa", "unstable formula"})


class Settings(NamedTuple):
    budget: Budget
    allowed: set[str]  # mechanisms that the user accepts
    extra: Sequence[Edit] = ()  # edits of the root from outside, such as the catalogue's other values of an attribute
    suspects: Sequence[Edit] = ()  # those that are tried before any other
    only_if_correct: bool = False  # give up at the first wrong element


class Search:
    def __init__(self, root: Candidate, settings: Settings) -> None:
        self.root = root
        self._settings = settings
        self.budget, self.allowed, self.extra, self._suspects, _ = settings
        self.solutions: list[Candidate] = []  # candidates that leave no surveyed element wrong
        self.nearest = root
        self.stopped = False  # by the budget
        self._root_steps: list[Step] = []
        self._queue: list[tuple[float, int, Candidate, int]] = []
        self._seen: set[Node] = set()
        self._cheapest: dict[bytes, float] = {}
        self._convincing: list[Candidate] = []
        self._serial = itertools.count()

    def run(self) -> Search:
        self.budget.start_search(self.root.sample.evaluator)
        self._offer(self.root)
        if self.root.bad.any():
            for child in until_input_error(map(self.root.then, self._suspects)):
                if self._is_worth_keeping(child, self.root):
                    self._offer(child)
        self._drain()
        if not self._convincing and not self.stopped:
            self._queue.clear()
            for base in dict.fromkeys([self.nearest, self.root]):
                for candidate in until_input_error(as_garbage(base)):
                    self._offer(candidate)
            self._drain()
        return self

    def resumed(self, root: Candidate) -> Search:
        """On a larger survey. Solutions that hold there are only polished; otherwise the search starts again."""
        search = Search(root, self._settings)
        again = (dataclasses.replace(found, sample=root.sample, memo={}) for found in self.ranked() if found.faults)
        holding = [candidate for candidate in again if not candidate.bad.any() and not candidate.garbage.any()]
        if not holding:
            return search.run()
        search._root_steps = self._root_steps
        for candidate in holding:
            search._offer(candidate)
        search._drain()
        return search

    def ranked(self) -> list[Candidate]:
        """The solutions that the output supports, the best first."""
        found = sorted(self.solutions, key=lambda candidate: (not candidate.exact.all(), candidate.cost))
        if self.root.bad.any():
            supported = [candidate for candidate in found if self._explains_the_errors(candidate)]
        else:
            sound = [candidate for candidate in found if candidate.sound]
            nearest = min(sound or [self.root], key=lambda candidate: candidate.loss.sum())
            if nearest.exact.all():
                return [candidate for candidate in sound if candidate.exact.all()]
            supported = [candidate for candidate in found if candidate.faults and is_supported(candidate, nearest)]
        unbeaten = [one for one in supported if not any(_beats(other, one) for other in supported)]
        return unbeaten or supported

    def _explains_the_errors(self, candidate: Candidate) -> bool:
        # The formula as it is written accuses nobody, and neither does what the user accepts. They need no evidence.
        accepted = {edit.mechanism for edit in candidate.edits} <= {"evaluation order", *self.allowed}
        if accepted and not candidate.rules and candidate.exact.all():
            return True
        # A short formula that misses a few elements is a rival too. What mends them at a higher price is a patchwork.
        is_patched = len(candidate.faults) > 1 and self.nearest.bad.any() and saved_bits(candidate, self.nearest) < 0
        return is_supported(candidate, self.root) and not is_patched

    def ruled_out(self) -> list[str]:
        """The mechanisms all of whose edits were tried, and of which none came near to reproducing the output."""
        steps = self._root_steps
        if not self.root.bad.any() or len(steps) < len(self._stages(self.root)):
            return []
        left_open = {mechanism for step in steps if not step.complete for mechanism in step.mechanisms}
        left_open |= {edit.mechanism for candidate in self.solutions for edit in candidate.edits}
        tried = dict.fromkeys(mechanism for step in steps for mechanism in step.mechanisms)
        return [mechanism for mechanism in tried if mechanism not in left_open]

    def _stages(self, candidate: Candidate) -> list[stages.Stage]:
        if not candidate.bad.any():
            return _polishing_stages(candidate)
        if len(candidate.faults) >= _MOST_FAULTS:
            return []
        whole: stages.Stage = [*stages.WHOLE_FORMULA, lambda _: iter(self.extra if candidate is self.root else ())]
        if not candidate.edits:
            whole = stages.SOUND + whole
        if candidate.is_deep:
            return _deep_stages(candidate, whole)
        first = whole + stages.CONVERSIONS + stages.STORAGE + stages.IDENTITIES + stages.STEPS
        later = [stages.REDUCTIONS + stages.MERGES, stages.OPERANDS, stages.INDEX_MAPS + stages.SEVERAL_PLACES]
        return [first, *later, stages.FREE_CONSTANTS + stages.RARE_PRECISIONS]

    def _push(self, candidate: Candidate, stage: int) -> None:
        if stage == len(self._stages(candidate)):
            return
        if candidate.bad.any():
            # The reference's own stages come before any but a decisive improvement on it.
            left = math.log2(candidate.loss[candidate.bad].sum() + 4 * candidate.cost + 1)
            priority = 0.6 * left + 0.3 * stage + 0.02 * candidate.cost + 1.7 * (candidate is not self.root)
        else:
            priority = -100 + stage + candidate.cost / 8 + math.log2(candidate.loss.sum() + 1)
        heapq.heappush(self._queue, (priority, next(self._serial), candidate, stage))

    def _offer(self, candidate: Candidate) -> None:
        if candidate.tree in self._seen or _is_patchwork(candidate, self.root):
            return
        self._seen.add(candidate.tree)
        if not candidate.bad.any():
            self.solutions.append(candidate)
            if candidate.sound and not self.root.bad.any() or is_supported(candidate, self.root):
                self._convincing.append(candidate)
        if candidate.loss.sum() + 8 * candidate.cost < self.nearest.loss.sum() + 8 * self.nearest.cost:
            self.nearest = candidate
        # Of candidates that predict the same, only the cheapest is built on.
        behaviour = hashlib.sha1(candidate.loss.tobytes()).digest()
        if not candidate.exact.all() and candidate.cost < self._cheapest.get(behaviour, math.inf):
            self._cheapest[behaviour] = candidate.cost
            self._push(candidate, 0)

    def _drain(self) -> None:
        steps = polishes = 0
        while self._queue and not self.stopped:
            _, _, candidate, stage = heapq.heappop(self._queue)
            exact = min((found.cost for found in self._convincing if found.exact.all()), default=math.inf)
            if not candidate.bad.any():
                if polishes >= _MOST_POLISHES or candidate.cost + 1 + 4 * stage >= exact:
                    continue
                polishes += 1
            elif steps >= _MOST_STEPS and candidate is not self.root or self._is_outdone(candidate, stage):
                continue
            else:
                steps += _MOST_STEPS // 5 if self._convincing and candidate is not self.root else 1
            self._expand(candidate, stage)

    def _is_outdone(self, candidate: Candidate, stage: int) -> bool:
        """Whether a further edit is unlikely to give a better solution than one that is known."""
        for found in self._convincing:
            # Each stage of a deep formula takes long. A plain solution ends the search, or any after the likely ones.
            is_enough = candidate.is_deep and (stage >= _LIKELY_STAGES or len(found.faults) == 1 and not found.rules)
            if found.cost <= candidate.cost + (2 if is_enough else 1) * _CHEAPEST_RIVAL:
                return True
        return False

    def _expand(self, candidate: Candidate, stage: int) -> None:
        # Where a correct kernel rounds to 16 bits, no other rounding of that size can be held against the kernel.
        hidden = not candidate.bad.any() and any(practice in _NARROW for practice in candidate.practices)
        with candidate.sample.evaluator.refusing_huge_nodes():
            step = Step(candidate, self._stages(candidate)[stage], self.budget, _OPERAND_ROUNDINGS if hidden else ())
        for child in step.children():
            if self._is_worth_keeping(child, candidate):
                self._offer(child)
        self.stopped = step.stopped
        if candidate is self.root and not step.stopped:
            self._root_steps.append(step)
        self._push(candidate, stage + 1)
        self.budget.show_search()

    def _is_worth_keeping(self, child: Candidate, parent: Candidate) -> bool:
        edit, root = child.edits[-1], self.root
        if edit.sound:
            return True
        # Within the noise, enough freedom will fit anything: a first fault there has to be plain and hold throughout.
        if parent.sound and not root.bad.any() and (child.rules or parent.cost > _PLAIN_EVALUATION):
            return False
        # Nor can a region mend such a fault: fitted to a few last bits, it would make a false one look exact.
        if parent.faults and not root.bad.any() and child.rules != parent.rules:
            return False
        # A second region must be the reference's trouble, not what an earlier edit broke.
        if len(child.rules) > 1 and child.rules != parent.rules and (parent.bad & ~child.bad & ~root.bad).any():
            return False
        if child.bad.any():
            return parent.loss.sum() - child.loss.sum() > 2 * edit.cost
        # A further fault that holds only in a region needs evidence of its own.
        return parent is root or saved_bits(child, parent) > (0 if child.rules == parent.rules else MARGIN)


def _deep_stages(candidate: Candidate, whole: stages.Stage) -> list[stages.Stage]:
    """Small stages, since each takes long. The size of the errors says whether a rounding is the likelier cause."""
    roundings = [whole + stages.CONVERSIONS]
    mistakes = [stages.STEPS, stages.MERGES, stages.OPERANDS]
    if candidate.bad.mean() < 0.9:  # what spares many elements is most often a matter of position
        mistakes = [stages.OPERANDS, stages.STEPS, stages.MERGES]
    likely = roundings + mistakes if candidate.has_small_errors else mistakes + roundings
    rest = [stages.STORAGE, stages.FREE_CONSTANTS, stages.REDUCTIONS, stages.RARE_OPERANDS + stages.SEVERAL_PLACES]
    return [*likely, *rest, stages.INDEX_MAPS, stages.IDENTITIES, stages.RARE_PRECISIONS]


def _polishing_stages(candidate: Candidate) -> list[stages.Stage]:
    evaluator, tree = candidate.sample.evaluator, candidate.tree
    if nested_reductions(evaluator, tree) > 2 and Practice.NARROW_OPERANDS in candidate.practices:
        return [stages.UNDER_NARROW_OPERANDS]
    # No evaluation gives every bit of a sum of a library's results. A fault can then hide only behind a practice.
    summed = [arg for node in walk(tree) if evaluator.terms(node) > 1 for arg in node.args]
    can_be_exact = not _has_library_function(summed)
    if not can_be_exact and not candidate.practices:
        return []
    found = [stages.SOUND] if can_be_exact else []
    if candidate.is_deep and candidate.edits:
        return found
    # In an output of full width, a library function's error hides any rounding that stays within the noise.
    hidden = _has_library_function([tree]) and evaluator.output.dtype == working_dtype(evaluator)
    if not hidden and candidate.loss.sum() >= MARGIN:
        found.append(stages.ROUNDINGS)
    if evaluator.work(tree) >= _LONG_SUM and len(candidate.edits) < 2:
        found.append(stages.HIDDEN_BY_LENGTH)
    return found


def _has_library_function(trees: list[Node]) -> bool:
    return any(node.op in FUNCTIONS and FUNCTIONS[node.op].ulps > 2 for node in walk(*trees))


def _beats(one: Candidate, other: Candidate) -> bool:
    """Whether one solution predicts the output so much better, or is so much shorter, that the other is no rival."""
    if one is other or one.exact.all() and other.exact.all():
        return False
    return saved_bits(one, other) >= (0 if one.exact.all() else MARGIN)


def _is_patchwork(candidate: Candidate, root: Candidate) -> bool:
    """Whether a candidate has so much freedom that it would fit this dump and predict nothing."""
    by_number = any(edit.arbitrary for edit in candidate.edits)
    length = sum(min(edit.cost, _LONGEST / 2) for edit in candidate.faults)
    if len(candidate.faults) > _MOST_FAULTS or length > _LONGEST or by_number and len(candidate.rules) > 1:
        return True
    if len(candidate.faults) == _MOST_FAULTS and len(candidate.rules) > (0 if candidate.is_deep else 1):
        return True
    # One rounded statistic tips a whole row, so errors of a step or two hold far less evidence than their number.
    only_rounding = root.bad.any() and np.median(root.loss[root.bad]) <= _A_FEW_STEPS
    has_statistics = root.sample.evaluator.work(root.tree) > 1
    several = len(candidate.faults) > 1 and not candidate.bad.any() and not candidate.exact.all()
    return bool(only_rounding and has_statistics and (by_number or several))
