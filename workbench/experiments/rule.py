"""A trigger as a readable rule: any of several clauses, each a conjunction of conditions."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from workbench.case import Case
from workbench.experiments.features import Dimensions, Feature, Outline, arguments_of, measure_data, measure_outline
from workbench.experiments.judge import Suspected, shows

# Stands in where no plainer property says which inputs a defect shows on, as with ties after a division.
SHOWS = Feature("the computed formula differs from the expected", "values", "flag", 7, "", "the formulas agree")
_OPPOSITES = {">": "<=", ">=": "<", "==": "!="}


class Condition(NamedTuple):
    """`ceil(feature / tile) % modulus <test> value`, or its negation. A modulus of 0 takes no residue."""

    feature: Feature
    test: str = ">"
    value: float = 0
    modulus: int = 0
    tile: int = 1
    negated: bool = False

    def holds(self, features: Mapping[Feature, float]) -> bool:
        x = float(features.get(self.feature, 0))
        if self.modulus:
            x = math.ceil(x / self.tile) % self.modulus if math.isfinite(x) else math.nan
        return self.negated != (
            x > self.value if self.test == ">" else x >= self.value if self.test == ">=" else x == self.value
        )

    @property
    def incidental(self) -> bool:
        """True of a condition that most defects need only in order to be seen, such as more than one row."""
        if self.feature.kind == "flag":
            return self.negated and self.feature.text.endswith(("broadcast", " == 0"))
        if self.test == "==" and not self.modulus:
            return self.negated and self.value == (self.feature.suspect == "shape")
        several = self.value + (self.test == ">") <= 2 and not self.modulus and not self.negated
        return several and (self.feature.suspect == "shape" or ".strides" in self.feature.text and self.value == 0)

    def __str__(self) -> str:
        subject = self.feature.text
        if self.feature.kind == "flag":
            return self.feature.opposite if self.negated else subject
        if self.modulus:
            subject = f"({subject})" if " " in subject else subject
            subject = f"{subject if self.tile == 1 else f'ceil({subject} / {self.tile})'} % {self.modulus}"
        value = int(self.value) if float(self.value).is_integer() and abs(self.value) < 1e19 else f"{self.value:.6g}"
        return f"{subject} {_OPPOSITES[self.test] if self.negated else self.test} {value}"


Clause = tuple[Condition, ...]
Clauses = tuple[Clause, ...]


def satisfied(clauses: Clauses, features: Mapping[Feature, float]) -> bool:
    return any(all(condition.holds(features) for condition in clause) for clause in clauses)


def decisive(clauses: Clauses, condition: Condition, features: Mapping[Feature, float]) -> bool:
    """Whether the rule's answer for this case hangs on this condition."""
    others = tuple(clause for clause in clauses if condition not in clause)
    rest = tuple(tuple(c for c in clause if c != condition) for clause in clauses if condition in clause)
    return satisfied(rest, features) and not satisfied(others, features)


@dataclass(frozen=True)
class Rule:
    clauses: tuple[Clause, ...]
    dimensions: Dimensions = field(default_factory=dict)
    switches: Mapping[str, Any] = field(default_factory=dict)  # the settings that hold unless others are given
    suspected: Suspected | None = None  # what the kernel computes, where a condition needs it
    roughly: Clause = ()  # and, in plainer properties, about when that differs from the expected
    fresh: int = 0  # cases in a row that it predicted before they were run
    exceptions: int = 0  # observations that contradict it
    confirmed: bool = False
    scope: str = ""  # what it was not tested beyond
    dtypes: tuple[Mapping[str, str], ...] = ()  # by argument, for each set that it was tested with
    most_elements: int = 0  # in a tensor of any probe; 0 if that was not recorded

    def doubt(self, case: Case) -> str:
        """Why the rule may be wrong about this case; empty if it was tested on cases like it."""
        arguments = arguments_of(case)
        dtypes = {name: argument.dtype.name for name, argument in arguments.items()}
        if not self.confirmed:
            return "the rule was not confirmed"
        if self.dtypes and dtypes not in self.dtypes:
            return "the rule was not confirmed for these dtypes"
        if 0 < self.most_elements < max(argument.size for argument in arguments.values()):
            return f"no probe had more than {self.most_elements:,} elements in a tensor"
        return ""

    def fails(self, case: Case, **switches: Any) -> bool:
        used = {condition.feature for clause in self.clauses for condition in clause}
        features = measure_outline(Outline.of(case, {**self.switches, **switches}), self.dimensions)
        features |= measure_data(case, {f.suspect for f in used - {SHOWS}}, {f.argument for f in used})
        if SHOWS in used and self.suspected:
            features[SHOWS] = shows(case, self.suspected)
        return satisfied(self.clauses, features)

    def __str__(self) -> str:
        if not self.clauses or () in self.clauses:
            return "fails whatever the case" if self.clauses else "no rule fits the failures"
        return "fails when " + ", or when ".join(map(self._worded, self.clauses))

    def _worded(self, clause: Clause) -> str:
        needed = Condition(SHOWS) in clause
        words = [str(condition) for condition in clause if condition != Condition(SHOWS)]
        if needed and self.roughly:
            return " and ".join([*words, *map(str, self.roughly)]) + ", roughly"
        return " and ".join(words + [SHOWS.text] * needed)
