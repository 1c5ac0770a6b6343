"""A case's features, in a form that the journal can keep as JSON."""

from __future__ import annotations

import functools
import json

from workbench.case import Case
from workbench.rules.condition import Feature, Features
from workbench.rules.features.summary import summary_features

Traits = dict[str, float]  # by the feature, as JSON text


def traits_of(case: Case, *, values: bool = True) -> Traits:
    return {json.dumps(feature): float(value) for feature, value in summary_features(case, values=values).items()}


def features_of(traits: Traits) -> Features:
    return {_feature(text): value for text, value in traits.items()}


@functools.lru_cache(maxsize=4096)
def _feature(text: str) -> Feature:
    key, argument, details, subject = json.loads(text)
    return Feature(key, argument, tuple(details), subject)
