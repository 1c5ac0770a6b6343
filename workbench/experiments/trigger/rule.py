"""A trigger as a rule that can be read, and applied to other cases."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from workbench.case import Case
from workbench.experiments.judge import KnownDefect, shows
from workbench.experiments.probes import Probe
from workbench.experiments.runner import Runner
from workbench.messages import later, listed, tr
from workbench.rules.condition import Clause, Clauses, Condition, Feature, Features, all_of, conditions_of, satisfied
from workbench.rules.features.outline import Dimensions, Outline, arguments_of, measure_outline
from workbench.rules.features.values import measure_data

# Used where no plainer feature says which inputs a defect shows on, as with ties after a division.
DEFECT_IS_VISIBLE = Feature("defect_is_visible")
FINDING = "finding"  # asked for like a suspect: whether the diagnosed defect would be visible
DATA_SUSPECTS = frozenset({"values", "memory", FINDING})


def needs_the_finding(clauses: Clauses) -> bool:
    return any(condition.feature == DEFECT_IS_VISIBLE for condition in conditions_of(clauses))


def only_reveals(condition: Condition) -> bool:
    """True of a condition that most defects need only in order to be seen, such as having more than one row."""
    feature = condition.feature
    if feature.scale == "flag":
        is_zero = feature.key == "small_value" and feature.details == (0,)
        return condition.negated and (feature.key == "broadcast" or is_zero)
    if condition.modulus:
        return False
    if condition.test == "==":
        return condition.negated and condition.value == (1 if feature.suspect == "shape" else 0)
    least = condition.value + 1 if condition.test == ">" else condition.value
    if condition.negated or least > 2:
        return False
    return feature.suspect == "shape" or feature.key in ("stride", "stride_bytes") and condition.value == 0


@dataclass(frozen=True)
class TriggerRule:
    clauses: Clauses
    dimensions: Dimensions = field(default_factory=dict)
    switches: Mapping[str, Any] = field(default_factory=dict)  # the settings that hold unless others are given
    suspected: KnownDefect | None = None  # what the kernel computes, if a condition needs it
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
            return tr("the rule was not confirmed")
        if self.unexplained:
            return tr(
                "the rule does not account for {unexplained} failures that were seen", unexplained=self.unexplained
            )
        if self.dtypes and dtypes not in self.dtypes:
            return tr("the rule was not confirmed for these dtypes")
        if 0 < self.most_elements < max(argument.size for argument in arguments.values()):
            return tr(
                "no tensor that was tried had more than {most_elements:,} elements", most_elements=self.most_elements
            )
        return ""

    @property
    def always_holds(self) -> bool:
        return () in self.clauses

    @property
    def when(self) -> str:
        """The rule in words, without its verb."""
        if self.always_holds:
            return tr("in every case")
        each = (tr("when {conditions}", conditions=words) for words in sorted(map(self._words, self.clauses)))
        return listed(each, later(", or "))

    def __str__(self) -> str:
        return tr("fails {when}", when=self.when) if self.clauses else tr("no rule fits the failures")

    def _words(self, clause: Clause) -> str:
        visible = Condition(DEFECT_IS_VISIBLE)
        plain = [condition for condition in clause if condition != visible]
        plain.sort(
            key=lambda condition: (condition.modulus, condition.feature.words(fill_in=str.format), condition.negated)
        )
        if visible in clause and self.roughly:
            return tr("{conditions}, roughly", conditions=all_of([*plain, *self.roughly]))
        return all_of([*plain, visible] if visible in clause else plain)


def measure(runner: Runner, probe: Probe, suspects: Iterable[str]) -> Features:
    """The features of the outline, and those of the data for these suspects. The probe keeps them.

    They are measured on demand, since most investigations never need a pass over the data.
    """
    assert probe.spec
    if not probe.features:
        probe.features = runner.builder.features(probe.spec)
    if needed := set(DATA_SUSPECTS.intersection(suspects) - probe.measured):
        case = runner.builder.build(probe.spec)
        probe.features |= measure_data(case, needed, runner.watched)
        if runner.known_defect and FINDING in needed:
            # Assume that a failing run shows the defect, to save an emulation.
            # A rule that uses this feature is still tested fairly, since planned probes are measured before they run.
            probe.features[DEFECT_IS_VISIBLE] = bool(probe.failed) or shows(case, runner.known_defect)
        probe.measured |= needed
    return probe.features
