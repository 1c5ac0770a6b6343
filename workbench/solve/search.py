"""A best-first search for the cheapest edits that reproduce a survey of the output.

Each candidate offers its edits a stage at a time, so that a clear improvement is followed up before rarer edits are
tried. A candidate that is within noise is polished: only roundings are tried on it, to reach the last bit.
"""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Sequence

from workbench.edits import stages
from workbench.edits.scene import Edit
from workbench.formula.bounds import has_library_noise
from workbench.formula.tree import Node, walk
from workbench.solve.clock import Clock
from workbench.solve.sample import Trial
from workbench.solve.scope import as_garbage
from workbench.solve.step import Step, while_fitting

_LARGE_TREE = 16
_LONG_SUM = 8192  # in a shorter sum, one term more or less stands out from the usual noise
_MOST_FAULTS = 3  # more, or a longer description, is a patchwork that fits one dump and predicts nothing
_LONGEST = 40
_FEWEST_BITS = 7  # less than any further edit would have to save
_PLAIN_EVALUATION = 2.5
_MOST_STEPS = 36
_MOST_POLISHES = 7
_CHEAPEST_RIVAL = 9  # what an edit of a later stage is likely to cost


class Search:
    """`extra` are edits of the root from outside, such as the catalogue's other values of an attribute."""

    def __init__(self, root: Trial, clock: Clock, extra: Sequence[Edit]) -> None:
        self.root, self.clock, self.extra = root, clock, extra
        self.solutions: list[Trial] = []  # candidates that leave no surveyed element bad
        self.nearest, self.timed_out = root, False
        self.tried: dict[str, None] = {}  # mechanisms
        self._queue: list[tuple[float, int, Trial, int]] = []
        self._seen: set[Node] = set()
        self._cheapest: dict[int, float] = {}
        self._convincing: list[Trial] = []
        self._serial = itertools.count()

    def run(self) -> Search:
        self._offer(self.root)
        self._drain()
        if not self.solutions and not self.timed_out:
            self._queue.clear()
            for base in dict.fromkeys([self.nearest, self.root]):
                for trial in while_fitting(as_garbage(base)):
                    self._offer(trial)
            self._drain()
        return self

    def _stages(self, trial: Trial) -> list[stages.Stage]:
        evaluator = trial.sample.evaluator
        if not trial.bad.any():
            long = evaluator.work(trial.tree) >= _LONG_SUM and len(trial.edits) < 2
            # A library function's error hides any rounding that stays within the usual noise.
            rounded = not has_library_noise(evaluator, trial.tree) and float(trial.loss.sum()) > _FEWEST_BITS
            return [stages.SOUND] + [stages.ROUNDINGS] * rounded + [stages.HIDDEN_BY_LENGTH] * long
        if len(trial.faults) >= _MOST_FAULTS:
            return []
        first: stages.Stage = [*stages.WHOLE_FORMULA, lambda _: iter(self.extra if trial is self.root else ())]
        common = [first, stages.ANY_NODE] if len(walk(trial.tree)) > _LARGE_TREE else [first + stages.ANY_NODE]
        if trial.wrong.any():
            return [*common, stages.REDUCTIONS, stages.INDEX_MAPS, stages.FREE_CONSTANTS + stages.RARE_PRECISIONS]
        # A sound sum can drift steadily, which a free constant would fit.
        return [stages.SOUND, *common, stages.REDUCTIONS, stages.RARE_PRECISIONS]

    def _push(self, trial: Trial, stage: int) -> None:
        if stage == len(self._stages(trial)):
            return
        if trial.bad.any():
            # The reference's own stages come before any but a decisive improvement on it.
            left = math.log2(trial.loss[trial.bad].sum() + 4 * trial.cost + 1)
            priority = 0.6 * left + 0.3 * stage + 0.02 * trial.cost + 1.7 * (trial is not self.root)
        else:
            priority = -100 + stage + trial.cost / 8 + math.log2(trial.loss.sum() + 1)
        heapq.heappush(self._queue, (priority, next(self._serial), trial, stage))

    def _offer(self, trial: Trial) -> None:
        if trial.tree in self._seen or _is_patchwork(trial):
            return
        self._seen.add(trial.tree)
        if not trial.bad.any():
            self.solutions.append(trial)
            if trial.sound and not self.root.wrong.any() or trial.far_nearer(self.root):
                self._convincing.append(trial)
        if trial.loss.sum() + 8 * trial.cost < self.nearest.loss.sum() + 8 * self.nearest.cost:
            self.nearest = trial
        # Of candidates that predict the same, only the cheapest is built on.
        behaviour = hash(trial.loss.tobytes())
        if not trial.exact.all() and trial.cost < self._cheapest.get(behaviour, math.inf):
            self._cheapest[behaviour] = trial.cost
            self._push(trial, 0)

    def _drain(self) -> None:
        steps = polishes = 0
        while self._queue and not self.timed_out:
            _, _, trial, stage = heapq.heappop(self._queue)
            close = min((found.cost for found in self._convincing), default=math.inf)
            exact = min((found.cost for found in self._convincing if found.exact.all()), default=math.inf)
            if not trial.bad.any():
                if polishes >= _MOST_POLISHES or trial.cost + 1 + 4 * stage >= exact:
                    continue
                polishes += 1
            elif steps >= _MOST_STEPS or trial.cost + _CHEAPEST_RIVAL >= close:
                continue
            else:
                steps += _MOST_STEPS // 5 if self._convincing and trial is not self.root else 1
            step = Step(trial, self._stages(trial)[stage], self.clock.deadline)
            for child in step.children():
                if _earns_its_place(child, trial, self.root):
                    self._offer(child)
            if step.finished:
                self.tried |= dict.fromkeys(edit.mechanism for edit in step.edits)
            self.timed_out = not step.finished
            self._push(trial, stage + 1)
            self.clock.searched()


def _is_patchwork(trial: Trial) -> bool:
    listed = len(trial.rules) > 1 and any(edit.arbitrary for edit in trial.edits)
    length = sum(min(edit.cost, _LONGEST / 2) for edit in trial.faults)
    return len(trial.faults) > _MOST_FAULTS or length > _LONGEST or listed


def _earns_its_place(child: Trial, parent: Trial, root: Trial) -> bool:
    edit = child.edits[-1]
    if edit.sound:
        return True
    # Within the usual noise, enough freedom will fit anything: a first fault there has to be plain and hold throughout.
    if parent.sound and not root.bad.any() and (child.rules or parent.cost > _PLAIN_EVALUATION):
        return False
    # A second region must be the reference's trouble, not what an earlier edit broke.
    if len(child.rules) > 1 and child.rules != parent.rules and (parent.bad & ~child.bad & ~root.bad).any():
        return False
    return parent.loss.sum() - child.loss.sum() > 2 * edit.cost if child.bad.any() else child.far_nearer(parent)
