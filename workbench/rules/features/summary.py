"""Features that different calls have in common, whatever their tensors are called. Triage compares cases by them."""

from __future__ import annotations

import numpy as np

from workbench.case import Case, Layout
from workbench.case.dtypes import widen
from workbench.rules.condition import Feature, Features, Measured
from workbench.rules.features.outline import group_features, members_by_group, view_kinds
from workbench.rules.features.scalars import features_of_value
from workbench.rules.features.values import class_features, has_subnormal
from workbench.rules.priors import BLOCK_BYTES

_MOST_VALUES = 1 << 24
_MOST_CHARACTERS = 120
_VALUE_KEYS = ("nan", "infinity", "zero", "negative_value", "largest_magnitude")
_SETTINGS = ("build", "device", "tiling key", "backend")


def summary_features(case: Case, *, values: bool = True) -> Features:
    """A feature that the dump does not record is left out. With `values=False` the data is not read."""
    found = dict([*_scalars(case), *_layouts(case), *_dtypes(case), *_shapes(case), *_settings(case)])
    if values and sum(tensor.size for tensor in case.tensors.values()) <= _MOST_VALUES:
        found.update(_values(case))
    return {feature: float(value) for feature, value in found.items()}


def _scalars(case: Case) -> Measured:
    """A list of scalars counts as one."""
    for name, members in members_by_group(case, case.scalars).items():
        values = [case.scalars[member].value for member in members]
        if None in values:
            continue
        each = [dict(features_of_value(name, value)) for value in values]
        for carrier in ("float32", "float16"):
            fits = Feature("scalar_fits", name, (carrier,))
            if all(fits in own for own in each):
                yield fits._replace(subject="scalar"), all(own[fits] for own in each)
        for feature in (Feature("negative", name), Feature("magnitude", name)):
            if all(feature in own for own in each):
                yield feature, max(own[feature] for own in each)
        yield Feature("choice", name, (" or ".join(dict.fromkeys(map(repr, values)))[:_MOST_CHARACTERS],)), True


def _layouts(case: Case) -> Measured:
    if "strides" not in case.lost:
        read = list(map(view_kinds, case.tensors.values()))
        written = list(map(view_kinds, case.outputs.values()))
        yield Feature("contiguous", subject="every_input"), all(kinds["contiguous"] for kinds in read)
        yield Feature("contiguous", subject="every_written"), all(kinds["contiguous"] for kinds in written)
        yield from group_features(read + written, "every_argument", "some_argument")
    yield Feature("in_place"), any(output.inplace for output in case.outputs.values())


def _dtypes(case: Case) -> Measured:
    for key, layouts in (("input_dtypes", case.tensors), ("output_dtypes", case.outputs)):
        if names := sorted({layout.dtype.name for layout in layouts.values()}):
            yield Feature(key, details=(" and ".join(names),)), True


def _shapes(case: Case) -> Measured:
    output = max(case.outputs.values(), key=lambda layout: layout.size)
    yield from _shape_of(output, "output")
    yield from _shape_of(max(case.tensors.values(), key=lambda layout: layout.size, default=output), "largest_input")
    yield Feature("one_input_shape"), len({tensor.shape for tensor in case.tensors.values()}) < 2
    yield Feature("input_count"), len(case.tensors)


def _shape_of(layout: Layout, subject: str) -> Measured:
    row = layout.shape[-1] if layout.shape else 1
    yield Feature("whole_blocks", subject=subject), layout.size * layout.dtype.itemsize % BLOCK_BYTES == 0
    yield Feature("rows_of_whole_blocks", subject=subject), row * layout.dtype.itemsize % BLOCK_BYTES == 0
    yield Feature("element_count", subject=subject), layout.size
    yield Feature("row_length", subject=subject), row
    yield Feature("own_rank", subject=subject), len(layout.shape)


def _settings(case: Case) -> Measured:
    yield Feature("setting", "operator", (str(case.op or case.formula),)), True
    yield from ((Feature("setting", key, (case.provenance[key],)), True) for key in _SETTINGS if key in case.provenance)


def _values(case: Case) -> Measured:
    found: Features = {Feature("subnormal", subject="some_input"): False}
    with np.errstate(invalid="ignore"):
        for tensor in case.tensors.values():
            stored = np.atleast_1d(tensor.array)
            own = dict(class_features(widen(stored), "", "some_input"))
            own = {feature: value for feature, value in own.items() if feature.key in _VALUE_KEYS}
            own[Feature("subnormal", subject="some_input")] = has_subnormal(stored)
            found |= {feature: max(value, found.get(feature, 0)) for feature, value in own.items()}
    yield from found.items()
