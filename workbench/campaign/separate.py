"""What the failing cases share and the passing ones lack. This is a correlation; `investigate` finds causes."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from workbench.campaign.traits import Traits

_LONGEST_RULE = 3
_CANDIDATES = 24


@dataclass(frozen=True)
class Condition:
    """Something true of every failing case."""

    family: str
    text: str
    passing: frozenset[int]  # the passing cases of which it is true too, or may be
    cost: int  # a threshold fitted to the failing cases holds by luck more often than a yes or no does


@dataclass(frozen=True)
class Suspect:
    """The best that one family of traits can do alone."""

    family: str  # "scalars", "layout", "dtype", "shape", "values" or "setting"
    shared: str  # what the failing cases share; empty if nothing sets them apart
    passing: int  # how many passing cases share it
    standing: str  # "blamed", "separates too", "contributes" or "cleared"


@dataclass(frozen=True)
class Separation:
    rule: str  # empty if the failing cases share nothing that passing ones lack
    exceptions: int  # passing cases that the rule covers
    passing: int  # passing cases compared
    suspects: tuple[Suspect, ...]

    @property
    def blamed(self) -> list[str]:
        return [suspect.family for suspect in self.suspects if suspect.standing == "blamed"]

    @property
    def cleared(self) -> list[str]:
        return [suspect.family for suspect in self.suspects if suspect.standing == "cleared"]


def _conditions(failing: Sequence[Traits], passing: Sequence[Traits]) -> Iterator[Condition]:
    for key in failing[0]:
        family, _, name = key.partition("/")
        ours, theirs = [traits.get(key) for traits in failing], [traits.get(key) for traits in passing]
        numbers = [value for value in ours if isinstance(value, int | float)]
        if len(numbers) == len(ours):
            for words, bound, sign in (("at least", min(numbers), 1), ("at most", max(numbers), -1)):
                shared = (n for n, v in enumerate(theirs) if not isinstance(v, int | float) or sign * v >= sign * bound)
                shown = f"{bound:,}" if isinstance(bound, int) else f"{bound:.6g}"
                yield Condition(family, f"{name} is {words} {shown}", frozenset(shared), 3)
        elif len(set(ours)) == 1:
            shared = (n for n, value in enumerate(theirs) if value in (ours[0], None))
            yield Condition(family, str(ours[0]), frozenset(shared), 2)


def _exceptions(rule: Sequence[Condition]) -> int:
    return len(frozenset.intersection(*(condition.passing for condition in rule)))


def separate(failing: Sequence[Traits], passing: Sequence[Traits], likely: str = "") -> Separation | None:
    """None where there is nothing to compare with. Between equals, the `likely` family is blamed."""
    if not failing or not passing or not all(failing):
        return None
    useful = [condition for condition in _conditions(failing, passing) if len(condition.passing) < len(passing)]
    useful = [replace(c, cost=c.cost - 1) if c.family == likely else c for c in useful]
    useful.sort(key=lambda condition: (len(condition.passing), condition.cost))
    best_of = {condition.family: condition for condition in reversed(useful)}
    candidates = list({condition.passing: condition for condition in reversed(useful)}.values())
    candidates = sorted(candidates, key=useful.index)[:_CANDIDATES]
    # Enough conditions fence off any few cases, so each further one needs further failing cases to support it.
    longest = min(_LONGEST_RULE, 1 + len(failing) // 2)
    rules = [rule for length in range(1, longest + 1) for rule in itertools.combinations(candidates, length)]
    best = min(rules, key=lambda rule: (_exceptions(rule) + sum(c.cost for c in rule) / 3, len(rule)), default=())
    exceptions = _exceptions(best) if best else len(passing)

    def suspect(family: str) -> Suspect:
        used = [condition for condition in best if condition.family == family]
        shown = used or ([best_of[family]] if family in best_of else [])
        count = _exceptions(shown) if shown else len(passing)
        standing = "separates too" if count == 0 else "cleared"
        standing = ("contributes" if exceptions else "blamed") if used else standing
        return Suspect(family, " and ".join(condition.text for condition in shown), count, standing)

    # A family is judged only where passing cases record it and some case differs in it.
    seen: dict[str, set[object]] = {}
    for traits in (*failing, *passing):
        for key, value in traits.items():
            seen.setdefault(key, set()).add(value)
    recorded = set().union(*passing)
    families = dict.fromkeys(key.partition("/")[0] for key in failing[0] if key in recorded and len(seen[key]) > 1)
    suspects = sorted(map(suspect, families), key=lambda one: (one.standing == "cleared", one.passing))
    return Separation(" and ".join(condition.text for condition in best), exceptions, len(passing), tuple(suspects))
