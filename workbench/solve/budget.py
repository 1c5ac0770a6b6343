"""How much the search may do, and a progress bar for diagnoses that take long enough to need one.

The budget is counted in work, so that a dump gets the same verdict on every machine, however busy it is.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from typing import Any

from workbench.formula.evaluation.evaluator import Evaluator
from workbench.messages import tr

WORK_PER_SECOND = 3e8  # about what one idle core does
BACKSTOP = 12  # the search also stops after this many times its budget by the clock
_QUIET_SECONDS = 1.0


class Budget:
    """With `progress=None`, the bar shows only in a terminal or a notebook, and only after a second."""

    def __init__(self, seconds: float, progress: bool | None) -> None:
        self.seconds = seconds
        self.started = time.perf_counter()
        self.stopped_by_clock = False
        self._left = seconds * WORK_PER_SECOND
        self._deadline = self.started + BACKSTOP * seconds
        self._charged = 0
        self._evaluator: Evaluator | None = None
        self._bar: Any = None
        self._show_at = None
        if progress:
            self._show_at = self.started
        elif progress is None and (sys.stderr.isatty() or "ipykernel" in sys.modules):
            self._show_at = self.started + _QUIET_SECONDS

    @property
    def elapsed(self) -> float:
        return time.perf_counter() - self.started

    def start_search(self, evaluator: Evaluator) -> None:
        """Only what this evaluator does from now on is charged."""
        self._evaluator = evaluator
        self._charged = evaluator.spent

    def grant(self, share: float) -> None:
        """Make sure that this share of the budget is left, for another suspect."""
        self._left = max(self._left, share * self.seconds * WORK_PER_SECOND)
        self._deadline = max(self._deadline, time.perf_counter() + BACKSTOP * share * self.seconds)

    def add(self, work: float) -> None:
        """Allow more work, since each step of the search takes longer in a large case."""
        work *= min(self.seconds / 10, 1)
        self._left += work
        self._deadline += BACKSTOP * work / WORK_PER_SECOND

    def is_spent(self) -> bool:
        if self._evaluator is not None:
            self._left -= self._evaluator.spent - self._charged
            self._charged = self._evaluator.spent
        if self._left > 0 and time.perf_counter() > self._deadline:
            self.stopped_by_clock = True
            return True
        return self._left <= 0

    def show_search(self) -> None:
        self._show(tr("searching"), 1 - self._left / max(self.seconds * WORK_PER_SECOND, 1))

    def verifying(self) -> Callable[[float], None]:
        """A function to call with each share verified. A proof is never cut short, and is not charged."""
        done, last = 0.0, time.perf_counter()

        def advance(share: float) -> None:
            nonlocal done, last
            self._deadline += time.perf_counter() - last
            last = time.perf_counter()
            done += share
            self._show(tr("verifying"), done)

        return advance

    def _show(self, activity: str, share: float) -> None:
        if self._bar is None and self._show_at is not None and time.perf_counter() >= self._show_at:
            from tqdm import tqdm

            # In a notebook, a widget bar that stops early turns red, as does text on standard error.
            stream = sys.stdout if "ipykernel" in sys.modules else sys.stderr
            self._bar = tqdm(total=100, leave=False, file=stream, bar_format="{l_bar}{bar}| {elapsed}")
        if self._bar is not None:
            self._bar.n = min(round(100 * share), 100)
            self._bar.set_description(activity)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
