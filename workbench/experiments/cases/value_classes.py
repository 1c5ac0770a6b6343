"""The classes of values to try in an input."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from workbench.case import Tensor
from workbench.case.dtypes import float_format, integer_range, kind_of, widen
from workbench.errors import InputError
from workbench.experiments.cases.builder import CaseBuilder
from workbench.experiments.cases.fills import Fill
from workbench.experiments.cases.spec import CaseSpec
from workbench.experiments.judge import flat
from workbench.formula.evaluation.emulate import emulate
from workbench.rules.features.values import value_features
from workbench.rules.priors import MAGNITUDES

_MANY_VALUES = 32
# Features by which a class of values differs from ordinary data.
_SPECIAL = {
    "nan", "infinity", "not_finite", "negative_infinity", "positive_infinity", "subnormal", "zero", "negative_zero",
    "lowest_integer",
}  # fmt: skip


def _magnitude(tensor: Tensor) -> float:
    values = np.abs(widen(tensor.array).astype(np.float64))
    return float(values[np.isfinite(values)].max(initial=0))


def in_domain(builder: CaseBuilder, spec: CaseSpec, *, special_too: bool = False) -> bool:
    """Whether every exact result is finite. With `special_too`, it may be an infinity or a NaN that an input holds."""
    case = builder.build(spec)
    try:
        results = flat(case, emulate(case, exactly=False))
    except InputError:
        return False
    given = [widen(tensor.array) for tensor in case.tensors.values() if special_too]
    return all(any(test(x).any() for x in given) for test in (np.isnan, np.isinf) if test(results).any())


def plain_fills(builder: CaseBuilder, baseline: CaseSpec) -> dict[str, Fill]:
    """Ordinary values that lie in the operator's domain; the baseline's own if there are none."""
    for peak, signed in ((4, True), (0.9, True), (4, False), (0.9, False), (16, False)):
        fills = {name: _plain_fill(builder, name, peak, signed) for name in builder.case.tensors}
        if in_domain(builder, baseline.but(fills=fills)):
            return fills
    return dict(baseline.fills)


def fills_like_its_own(builder: CaseBuilder, plain: dict[str, Fill]) -> dict[str, Fill]:
    """The case's own values in a new order, if it has enough. Repeating them would hide a read of the wrong block."""
    fills = dict(plain)
    for name, tensor in builder.case.tensors.items():
        few = kind_of(tensor.dtype) == "float" and np.unique(widen(tensor.array)).size < _MANY_VALUES
        if not few and name not in builder.kept:
            fills[name] = Fill("drawn")
    return fills


def _plain_fill(builder: CaseBuilder, name: str, peak: float, signed: bool) -> Fill:
    tensor = builder.case.tensors[name]
    kind = kind_of(tensor.dtype)
    if name in builder.kept:
        return Fill("dump")
    if name in builder.indexes:
        return Fill(sign="positive")
    mixed = kind == "bool" or signed and (widen(tensor.array) < 0).any()
    own_peak = peak if kind == "float" else max(min(_magnitude(tensor), 100), 1)
    return Fill(sign="mixed" if mixed else "positive", peak=own_peak)


def ordinary_classes(builder: CaseBuilder, name: str, plain: Fill) -> list[Fill]:
    """Classes that every kernel should handle, and that hide no defect."""
    if name in builder.kept:
        return []
    if name in builder.indexes:
        return [replace(plain, style="distinct"), replace(plain, style="sorted"), replace(plain, peak=7)]
    signs = [replace(plain, sign="mixed"), replace(plain, sign="positive"), replace(plain, sign="negative")]
    signs.remove(plain)
    if kind_of(builder.case.tensors[name].dtype) != "float":
        return [*signs, replace(plain, peak=7)]
    return [*signs, replace(plain, style="exact"), replace(plain, peak=(plain.peak or 4) / 32)]


def special_classes(builder: CaseBuilder, name: str, plain: Fill) -> list[Fill]:
    """Every other class. Those with special values that the dump lacks come last."""
    tensor = builder.case.tensors[name]
    if name in builder.indexes:
        return [replace(plain, style="ties"), replace(plain, sign="negative"), replace(plain, planted=-1)]
    if kind_of(tensor.dtype) == "bool" or name in builder.kept:
        return []
    if kind_of(tensor.dtype) == "float":
        form = float_format(tensor.dtype)
        planted = [math.nan, math.inf, -math.inf, 0.0, -0.0, 2.0 ** (form.min_exponent - 2), form.largest]
        peaks = [peak for peak in MAGNITUDES if 2.0**form.min_exponent < peak < form.largest]
    else:
        low, high = integer_range(tensor.dtype)
        planted = [low, high, 0]
        peaks = [peak for peak in (1 << 9, 1 << 17, 1 << 25, 1 << 54, high) if peak <= high]
    own = replace(plain, peak=_magnitude(tensor) or plain.peak)
    fills = [own, replace(own, sign="negative"), replace(own, sign="positive"), replace(plain, style="ties")]
    fills += [replace(plain, planted=value) for value in planted]
    fills += [replace(plain, peak=peak) for peak in peaks]
    if kind_of(tensor.dtype) == "float":
        fills += [replace(own, style="halves"), replace(own, style="exact")]
    fills.append(replace(plain, style="sorted"))
    dumped = dict(value_features(name, tensor.array))

    def new_special_values(fill: Fill) -> int:
        drawn = value_features(name, fill.draw(tensor.dtype, (4, 16), np.random.default_rng(0)))
        return sum(bool(value) and not dumped[feature] for feature, value in drawn if feature.key in _SPECIAL)

    return sorted(dict.fromkeys(fills), key=new_special_values)
