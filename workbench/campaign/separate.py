"""What the failing cases share and the passing ones lack. This is a correlation; `investigate` finds causes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from workbench.rules.condition import Clause, Feature, Features, all_of
from workbench.rules.learn import RuleLearner

_LONGEST_RULE = 3
Standing = Literal["blamed", "separates too", "contributes", "cleared"]
Recorded = dict[Feature, float | None]  # None where the case does not record the feature


@dataclass(frozen=True)
class SuspectFamily:
    """The best that one family of features can do alone."""

    family: str  # "scalars", "layout", "dtype", "shape", "values" or "setting"
    shared: str  # what the failing cases share; empty if nothing sets them apart
    passing: int  # how many passing cases share it
    standing: Standing


@dataclass(frozen=True)
class Separation:
    rule: str  # empty if the failing cases share nothing that passing ones lack
    exceptions: int  # passing cases that the rule covers
    passing: int  # passing cases compared
    suspects: tuple[SuspectFamily, ...]

    @property
    def blamed(self) -> list[str]:
        return [suspect.family for suspect in self.suspects if suspect.standing == "blamed"]

    @property
    def cleared(self) -> list[str]:
        return [suspect.family for suspect in self.suspects if suspect.standing == "cleared"]


def separate(failing: Sequence[Features], passing: Sequence[Features], likely: str = "") -> Separation | None:
    """None if there is nothing to compare with. Between families that do equally well, the `likely` one is blamed."""
    if not failing or not passing or not all(failing):
        return None
    cases = _Cases(failing, passing)
    # Enough conditions can single out any few cases, so each further condition needs further failing cases.
    best = cases.learn(cases.families, min(_LONGEST_RULE, 1 + len(failing) // 2))
    alone = {family: cases.learn([family], 1) for family in cases.families}
    if alone.get(likely) and cases.exceptions(alone[likely]) <= cases.exceptions(best):
        best = alone[likely]
    exceptions = cases.exceptions(best)

    def suspect(family: str) -> SuspectFamily:
        used = tuple(condition for condition in best if condition.feature.suspect == family)
        count = cases.exceptions(used or alone[family])
        if used:
            return SuspectFamily(family, all_of(used), count, "contributes" if exceptions else "blamed")
        return SuspectFamily(family, all_of(alone[family]), count, "cleared" if count else "separates too")

    suspects = sorted(map(suspect, cases.families), key=lambda one: (one.standing == "cleared", one.passing))
    return Separation(all_of(best), exceptions, len(passing), tuple(suspects))


class _Cases:
    def __init__(self, failing: Sequence[Features], passing: Sequence[Features]) -> None:
        candidates = list(failing[0])
        self._failing = [_recorded(case, candidates) for case in failing]
        self._passing = [_recorded(case, candidates) for case in passing]
        self._features = list(filter(self._can_tell_apart, candidates))
        self.families = list(dict.fromkeys(feature.suspect for feature in self._features))

    def _can_tell_apart(self, feature: Feature) -> bool:
        """Every failing case and some passing case record it, and some case differs in it."""
        failing = {case[feature] for case in self._failing}
        passing = {case[feature] for case in self._passing} - {None}
        return None not in failing and bool(passing) and len(failing | passing) > 1

    def learn(self, families: Sequence[str], most_conditions: int) -> Clause:
        """A clause that is true of every failing case, since one of those outweighs all the passing cases."""
        features = [feature for feature in self._features if feature.suspect in families]
        weights = [2 * len(self._passing) + 3] * len(self._failing) + [-1] * len(self._passing)
        observed = self._failing + self._passing
        learner = RuleLearner(observed, features, weights, thresholds_only=True, most_conditions=most_conditions)
        return learner.best_clause()

    def exceptions(self, clause: Clause) -> int:
        """The passing cases that the clause is true of, or may be."""
        return sum(all(condition.may_hold(case) for condition in clause) for case in self._passing)


def _recorded(case: Features, features: list[Feature]) -> Recorded:
    """A case that records another value of a setting, such as another dtype, does not have this one."""
    settings = {feature._replace(details=()) for feature in case}
    return {each: case.get(each, 0 if each._replace(details=()) in settings else None) for each in features}
