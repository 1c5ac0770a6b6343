"""A rule is any of several clauses. A clause is all of several conditions. A condition tests one feature."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

from workbench.messages import later, listed, tr
from workbench.rules.priors import BLOCK_BYTES
from workbench.rules.properties import PROPERTIES, SUBJECTS, Scale

Test = Literal[">", ">=", "=="]
_OPPOSITES = {">": "<=", ">=": "<", "==": "!="}


class Feature(NamedTuple):
    """One property of one subject, such as `Feature("stride", "x", (0,))`. It holds keys and names, and no prose."""

    key: str  # in `PROPERTIES`
    argument: str = ""  # the name of a tensor, scalar, switch or dimension
    details: tuple[str | int, ...] = ()  # an axis, a dtype, a value, or the names of further arguments
    subject: str = "argument"  # in `SUBJECTS`

    @property
    def suspect(self) -> str:
        return SUBJECTS[self.subject].suspect or PROPERTIES[self.key].suspect

    @property
    def scale(self) -> Scale:
        return PROPERTIES[self.key].scale

    @property
    def cost(self) -> float:
        own = PROPERTIES[self.key]
        return own.cost + own.cost_per_detail * len(self.details) + SUBJECTS[self.subject].cost

    def words(self, negated: bool = False, fill_in: Callable[..., str] = tr) -> str:
        """With `fill_in=str.format`, the words are English in any language."""
        own = PROPERTIES[self.key]
        subject = SUBJECTS[self.subject]
        it = fill_in(subject.opposite if negated and subject.opposite else subject.words, name=self.argument)
        template = own.opposite if negated and not subject.negative else own.words
        details = dict(zip(("first", "second"), self.details))
        return fill_in(template, it=it, product=" * ".join(map(str, self.details)), block=BLOCK_BYTES, **details)


Features = dict[Feature, float]  # a feature that is absent counts as 0
Measured = Iterator[tuple[Feature, float]]


class Condition(NamedTuple):
    """`ceil(feature / tile) % modulus <test> value`, or its negation. A modulus of 0 takes no remainder."""

    feature: Feature
    test: Test = ">"
    value: float = 0
    modulus: int = 0
    tile: int = 1
    negated: bool = False

    def holds(self, features: Mapping[Feature, float]) -> bool:
        x = float(features.get(self.feature, 0))
        if self.modulus:
            x = math.ceil(x / self.tile) % self.modulus if math.isfinite(x) else math.nan
        if self.test == "==":
            return (x == self.value) != self.negated
        return (x > self.value if self.test == ">" else x >= self.value) != self.negated

    def may_hold(self, features: Mapping[Feature, float | None]) -> bool:
        """True also if the feature's value is None, which means that it is unknown."""
        x = features.get(self.feature, 0)
        return x is None or self.holds({self.feature: x})

    def __str__(self) -> str:
        return self.words()

    def words(self, fill_in: Callable[..., str] = tr) -> str:
        if self.feature.scale == "flag":
            return self.feature.words(self.negated, fill_in)
        left = self.feature.words(fill_in=fill_in)
        if self.modulus:
            left = left if " " not in self.feature.words(fill_in=str.format) else f"({left})"
            left = left if self.tile == 1 else f"ceil({left} / {self.tile})"
            left = f"{left} % {self.modulus}"
        whole = float(self.value).is_integer() and abs(self.value) < 1e19
        right = int(self.value) if whole else f"{self.value:.6g}"
        return f"{left} {_OPPOSITES[self.test] if self.negated else self.test} {right}"


Clause = tuple[Condition, ...]
Clauses = tuple[Clause, ...]


def conditions_of(clauses: Clauses) -> list[Condition]:
    """Each condition once."""
    return list(dict.fromkeys(condition for clause in clauses for condition in clause))


def all_of(conditions: Iterable[Condition]) -> str:
    """In words; empty if there are none."""
    return listed(map(str, conditions), later(" and "))


def satisfied(clauses: Clauses, features: Mapping[Feature, float]) -> bool:
    return any(all(condition.holds(features) for condition in clause) for clause in clauses)


def decisive(clauses: Clauses, condition: Condition, features: Mapping[Feature, float]) -> bool:
    """Whether the rule's answer for this case depends on this condition."""
    others = tuple(clause for clause in clauses if condition not in clause)
    rest = tuple(tuple(c for c in clause if c != condition) for clause in clauses if condition in clause)
    return satisfied(rest, features) and not satisfied(others, features)
