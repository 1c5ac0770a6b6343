"""Measuring a case's features."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from workbench.case import Case, Output
from workbench.case.dtypes import widen
from workbench.rules.condition import Feature, Features
from workbench.rules.features.layouts import layout_features
from workbench.rules.features.outline import Dimensions, Outline, arguments_of, outside
from workbench.rules.features.scalars import scalar_features
from workbench.rules.features.shapes import shape_features
from workbench.rules.features.values import address_features, class_features, result_features, value_features


def measure_outline(outline: Outline, dimensions: Dimensions) -> Features:
    """The features that need no pass over the data."""
    found = dict(shape_features(outline, dimensions))
    found.update(layout_features(outline))
    found.update(scalar_features(outline.scalars))
    for name, layout in outline.layouts.items():
        found[Feature("dtype", name, (layout.dtype.name,))] = True
        found[Feature("itemsize", name)] = layout.dtype.itemsize
    for name, setting in outline.switches.items():
        if isinstance(setting, bool):
            found[Feature("switch_on", name)] = setting
        else:
            found[Feature("switch", name, (repr(setting),))] = True
    return found


def measure_data(case: Case, suspects: Collection[str], watched: Collection[str]) -> Features:
    """The features of the suspects "values" and "memory". Values are measured only in the `watched` inputs."""
    found: Features = {}
    with np.errstate(all="ignore"):
        if "values" in suspects:
            for name, tensor in case.tensors.items():
                if name in watched and tensor.size:
                    found.update(value_features(name, tensor.array))
            if len(case.inputs) > 1:
                found.update(result_features(case))
                found.update(address_features(case))
        if "memory" in suspects:
            for name, argument in arguments_of(case).items():
                if isinstance(argument, Output):
                    held = np.zeros(1) if argument.before is None else widen(argument.over(argument.before))
                    found.update(class_features(held, name, "before"))
                else:
                    found.update(class_features(widen(outside(argument)), name, "gaps"))
    return found
