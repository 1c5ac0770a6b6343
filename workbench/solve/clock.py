"""The search's time budget, and a progress bar for diagnoses that take long enough to need one."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from typing import Any

_QUIET_SECONDS = 1.0


class Clock:
    """With `progress=None`, the bar shows only in a terminal or a notebook, and only after a second."""

    def __init__(self, budget: float, progress: bool | None) -> None:
        self.started, self.budget = time.perf_counter(), budget
        self.deadline = self.started + budget
        watched = sys.stderr.isatty() or "ipykernel" in sys.modules
        self._show_at = (
            self.started if progress else self.started + _QUIET_SECONDS if progress is None and watched else None
        )
        self._bar: Any = None

    @property
    def elapsed(self) -> float:
        return time.perf_counter() - self.started

    def _show(self, activity: str, share: float) -> None:
        if self._bar is None and self._show_at is not None and time.perf_counter() >= self._show_at:
            from tqdm.auto import tqdm

            self._bar = tqdm(total=100, leave=False, bar_format="{l_bar}{bar}| {elapsed}")
        if self._bar is not None:
            self._bar.n = min(round(100 * share), 100)
            self._bar.set_description(activity)

    def searched(self) -> None:
        self._show("searching", 1 - (self.deadline - time.perf_counter()) / max(self.budget, 1e-9))

    def verifying(self) -> Callable[[float], None]:
        """A function to call with each share verified. A proof is never cut short, and its time is not charged."""
        done, last = 0.0, time.perf_counter()

        def advance(share: float) -> None:
            nonlocal done, last
            done, self.deadline, last = done + share, self.deadline + time.perf_counter() - last, time.perf_counter()
            self._show("verifying", done)

        return advance

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
