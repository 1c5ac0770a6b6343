"""Brings the record of an investigation from version 1 to version 2.

Version 1 knew a rule's features only by their English text. Version 2 holds their keys.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from workbench.case import Case
from workbench.case.dtypes import DTYPES
from workbench.experiments.trigger.rule import DEFECT_IS_VISIBLE
from workbench.rules.condition import Feature
from workbench.rules.features.outline import Outline, arguments_of, measure_outline
from workbench.rules.features.scalars import features_of_value
from workbench.rules.features.values import class_features, measure_data
from workbench.rules.priors import CARRIERS

_ROLES = {"the case itself": "original", "the smallest case": "smallest"}  # not a message


def upgrade(entries: dict[str, Any], read_case: Callable[[str], Case]) -> None:
    """Changes `entries` in place."""
    for each in entries["regression"]:
        each["role"] = _ROLES.get(each["name"], "probe")
    if not (rule := entries["rule"]):
        return
    # not a message
    if unexplained := re.match(r"the rule does not account for (\d+)", rule["scope"]):
        rule["unexplained"] = int(unexplained[1])
    known = _features_of(read_case(entries["case"]), rule)
    for clause in (rule["roughly"], *rule["clauses"]):
        for condition in clause:
            text, suspect, scale, _, argument, _ = condition[0]
            matching = [each for each in (*known, *_named_in(text, argument)) if each.words(fill_in=str.format) == text]
            matching = [each for each in matching if each.suspect == suspect]
            condition[0] = list(min(matching, key=lambda each: each.scale != scale))


def _features_of(case: Case, rule: dict[str, Any]) -> list[Feature]:
    """Every feature that a case like this one can have, apart from those that name a value."""
    found = [
        *measure_outline(Outline.of(case, rule["switches"]), rule["dimensions"]),
        *measure_data(case, {"values", "memory"}, case.tensors),
        DEFECT_IS_VISIBLE,
        # The rest are not measured in another dtype, or without a reference function.
        *(feature for feature, _ in class_features(np.zeros(1), "", "result")),
        Feature("smallest_result"),
        *(Feature("overflow", details=(dtype,)) for dtype in DTYPES),
    ]
    for name in arguments_of(case):
        found += [Feature("dtype", name, (dtype,)) for dtype in DTYPES]
        found += [Feature("values_fit", name, (carrier,)) for carrier in CARRIERS]
    return found


def _named_in(text: str, argument: str) -> Iterator[Feature]:
    """The features that `mode == 2` may stand for. The case itself may have had another value."""
    value = text.removeprefix(f"{argument} == ")
    if value.lstrip("-").isdecimal():
        yield from (feature for feature, _ in features_of_value(argument, int(value)))
    yield Feature("choice", argument, (value,))
    yield Feature("switch", argument, (value,))
