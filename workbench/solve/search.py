"""A best-first search for the cheapest edits that reproduce a survey of the output.

Each candidate offers its edits a stage at a time, so that a clear improvement is followed up before rarer edits are
tried. A candidate that is within noise is polished: only roundings are tried on it, to reach the last bit.
The numbers here only steer the search. What is accepted is decided in `accept`.
"""

from __future__ import annotations

import dataclasses
import hashlib
import heapq
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from workbench.edits import stages
from workbench.edits.context import Edit
from workbench.edits.value.steps import sound_evaluations
from workbench.formula.tree import Node
from workbench.solve import accept
from workbench.solve.budget import Budget
from workbench.solve.candidate import Candidate
from workbench.solve.plan import LIKELY_STAGES, stages_for
from workbench.solve.scope import as_garbage, context_of
from workbench.solve.score import has_only_special_errors, is_supported
from workbench.solve.step import Step, until_input_error

_MOST_STEPS = 36
_MOST_POLISHES = 7
_CHEAPEST_RIVAL = 9  # what an edit of a later stage is likely to cost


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
        self._seen: dict[Node, Candidate] = {}
        self._cheapest: dict[bytes, float] = {}
        self._convincing: list[Candidate] = []
        self._serial = itertools.count()

    def run(self) -> Search:
        self.budget.start_search(self.root.sample.evaluator)
        self._offer(self.root)
        if self.root.bad.any():
            for child in until_input_error(map(self.root.then, self._suspects)):
                if accept.is_worth_keeping(child, self.root, self.root):
                    self._offer(child)
        if has_only_special_errors(self.root):  # a fault may need an underflow or an overflow in order to show
            self._offer(self.root.then(next(sound_evaluations(context_of(self.root, self.root.sample.positions)))))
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
        return accept.ranked(self.solutions, self.root, self.allowed)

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
        return stages_for(candidate, [lambda _: iter(self.extra)] if candidate is self.root else [])

    def _push(self, candidate: Candidate, stage: int) -> None:
        if stage == len(self._stages(candidate)):
            return
        if candidate is self.root and candidate.is_deep and candidate.bad.any() and stage < LIKELY_STAGES:
            priority = -50.0  # many edits give nearly the same effect, and following up each would use the budget
        elif candidate.bad.any():
            # The reference's own stages come before any but a decisive improvement on it.
            left = math.log2(candidate.loss[candidate.bad].sum() + 4 * candidate.cost + 1)
            if candidate is self.root:
                priority = 0.6 * left + (0.15 if candidate.is_deep else 0.3) * stage
            else:
                priority = 0.6 * left + 0.3 * stage + 0.02 * candidate.cost + 1.7
        else:
            priority = -100 + stage + candidate.cost / 8 + math.log2(candidate.loss.sum() + 1)
        heapq.heappush(self._queue, (priority, next(self._serial), candidate, stage))

    def _offer(self, candidate: Candidate) -> None:
        earlier = self._seen.get(candidate.tree)
        if earlier and not _is_shorter_way(candidate, earlier) or accept.is_patchwork(candidate, self.root):
            return
        self._seen[candidate.tree] = candidate
        if earlier in self.solutions:
            self.solutions.remove(earlier)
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
            is_enough = candidate.is_deep and (stage >= LIKELY_STAGES or len(found.faults) == 1 and not found.rules)
            if found.cost <= candidate.cost + (2 if is_enough else 1) * _CHEAPEST_RIVAL:
                return True
        return False

    def _expand(self, candidate: Candidate, stage: int) -> None:
        with candidate.sample.evaluator.refusing_huge_nodes():
            step = Step(candidate, self._stages(candidate)[stage], self.budget)
        for child in step.children():
            if accept.is_worth_keeping(child, candidate, self.root):
                self._offer(child)
        self.stopped = step.stopped
        if candidate is self.root and not step.stopped:
            self._root_steps.append(step)
        self._push(candidate, stage + 1)
        self.budget.show_search()


def _is_shorter_way(candidate: Candidate, earlier: Candidate) -> bool:
    """The search may first reach a formula by a detour, in which one edit undoes a part of another."""
    return candidate.cost < earlier.cost and 0 < len(candidate.faults) < len(earlier.faults)
