"""A trigger as a rule that can be read, and applied to other cases."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from workbench.case import Case
from workbench.experiments.judge import Suspected, shows
from workbench.rules.condition import Clause, Clauses, Condition, Feature, conditions_of, satisfied
from workbench.rules.features import measure_data, measure_outline
from workbench.rules.features.outline import Dimensions, Outline, arguments_of

# Used where no plainer feature says which inputs a defect shows on, as with ties after a division.
DEFECT_IS_VISIBLE = Feature("defect is visible")


def needs_the_finding(clauses: Clauses) -> bool:
    return any(condition.feature == DEFECT_IS_VISIBLE for condition in conditions_of(clauses))


def only_reveals(condition: Condition) -> bool:
    """True of a condition that most defects need only in order to be seen, such as having more than one row."""
    feature = condition.feature
    if feature.scale == "flag":
        is_zero = feature.key == "small value" and feature.details == (0,)
        return condition.negated and (feature.key == "broadcast" or is_zero)
    if condition.modulus:
        return False
    if condition.test == "==":
        return condition.negated and condition.value == (1 if feature.suspect == "shape" else 0)
    least = condition.value + 1 if condition.test == ">" else condition.value
    if condition.negated or least > 2:
        return False
    return feature.suspect == "shape" or feature.key in ("stride", "stride bytes") and condition.value == 0


@dataclass(frozen=True)
class TriggerRule:
    clauses: Clauses
    dimensions: Dimensions = field(default_factory=dict)
    switches: Mapping[str, Any] = field(default_factory=dict)  # the settings that hold unless others are given
    suspected: Suspected | None = None  # what the kernel computes, if a condition needs it
    roughly: Clause = ()  # in plainer features, about when that differs from the expected
    fresh: int = 0  # cases in a row that it predicted before they were run
    exceptions: int = 0  # observations that contradict it
    confirmed: bool = False
    scope: str = ""  # what it is known not to cover
    unexplained: int = 0  # failures that it does not predict, which may have another cause
    dtypes: tuple[Mapping[str, str], ...] = ()  # by argument, for each set that it was tested with
    most_elements: int = 0  # in a tensor of any probe; 0 if that was not recorded

    def fails(self, case: Case, **switches: Any) -> bool:
        used = {condition.feature for condition in conditions_of(self.clauses)} - {DEFECT_IS_VISIBLE}
        features = measure_outline(Outline.of(case, {**self.switches, **switches}), self.dimensions)
        features |= measure_data(case, {each.suspect for each in used}, {each.argument for each in used})
        if self.suspected and needs_the_finding(self.clauses):
            features[DEFECT_IS_VISIBLE] = shows(case, self.suspected)
        return satisfied(self.clauses, features)

    def doubt(self, case: Case) -> str:
        """Why the rule may be wrong about this case; empty if it was tested on cases like it."""
        arguments = arguments_of(case)
        dtypes = {name: argument.dtype.name for name, argument in arguments.items()}
        if not self.confirmed:
            return "the rule was not confirmed"
        if self.unexplained:
            return f"the rule does not account for {self.unexplained} failures that were seen"
        if self.dtypes and dtypes not in self.dtypes:
            return "the rule was not confirmed for these dtypes"
        if 0 < self.most_elements < max(argument.size for argument in arguments.values()):
            return f"no probe had more than {self.most_elements:,} elements in a tensor"
        return ""

    @property
    def always_holds(self) -> bool:
        return () in self.clauses

    @property
    def when(self) -> str:
        """The rule in words, without its verb."""
        if self.always_holds:
            return "whatever the case"
        return "when " + ", or when ".join(sorted(map(self._words, self.clauses)))

    def __str__(self) -> str:
        return f"fails {self.when}" if self.clauses else "no rule fits the failures"

    def _words(self, clause: Clause) -> str:
        visible = Condition(DEFECT_IS_VISIBLE)
        plain = [condition for condition in clause if condition != visible]
        plain.sort(key=lambda condition: (condition.modulus, condition.feature.words(), condition.negated))
        if visible not in clause:
            return " and ".join(map(str, plain))
        if self.roughly:
            return " and ".join(map(str, [*plain, *self.roughly])) + ", roughly"
        return " and ".join(map(str, [*plain, visible]))
