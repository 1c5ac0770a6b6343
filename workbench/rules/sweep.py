"""Sweep one number, then bisect to where failures start."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping

Boundary = tuple[float, float]  # a setting that passes, and a setting near it that fails
Outcomes = Mapping[float, bool | None]  # by setting: whether it fails, or None if the run gave no answer
_CLOSE = 1.005  # two real settings in this ratio count as neighbours


class Sweep:
    """Tries each setting at most once."""

    def __init__(self, fails: Callable[[float], bool | None]) -> None:
        self._fails = fails
        self.outcomes: dict[float, bool | None] = {}

    def at(self, setting: float) -> bool | None:
        if setting not in self.outcomes:
            self.outcomes[setting] = self._fails(setting)
        return self.outcomes[setting]

    def over(self, settings: Iterable[float]) -> None:
        for setting in settings:
            self.at(setting)

    def bisect(self, passing: float, failing: float, *, step: int = 1, most_runs: float = math.inf) -> Boundary | None:
        """None if a run gives no answer, or if `most_runs` leaves two whole numbers that are not neighbours."""
        while (middle := between(passing, failing, step)) is not None:
            if most_runs <= 0:
                return None if isinstance(middle, int) else (passing, failing)
            most_runs -= 1
            if (fails := self.at(middle)) is None:
                return None
            passing, failing = (passing, middle) if fails else (middle, failing)
        return passing, failing


def first_failure(outcomes: Outcomes, sign: int = 1) -> Boundary | None:
    """Among the settings of this sign: the failure nearest to 0, after the last pass before it."""
    failing = min((sign * setting for setting, fails in outcomes.items() if fails and sign * setting > 0), default=0)
    passing = [sign * setting for setting, fails in outcomes.items() if fails is False]
    before = [setting for setting in passing if 0 <= setting < failing]
    return (sign * max(before), sign * failing) if before else None


def between(passing: float, failing: float, step: int = 1) -> float | None:
    """The setting to try next; None if the two are neighbours.

    Whole numbers first move by multiples of `step`, which keeps the remainder that the failure may need.
    """
    if not (isinstance(passing, int) and isinstance(failing, int)):
        if passing * failing <= 0 or 1 / _CLOSE <= failing / passing <= _CLOSE:
            return None
        return float(f"{math.copysign(math.sqrt(passing * failing), failing):.4g}")
    inside = abs(failing - passing) - 1
    direction = 1 if passing > failing else -1
    if inside < 1:
        return None
    # A limit is far likelier to be a power of two than anything else.
    if step == 1 and 1 in (abs(failing).bit_count(), (abs(failing) - 1).bit_count()):
        return failing + direction
    stride = step if inside >= step else 1
    return failing + direction * stride * ((inside // stride + 1) // 2)
