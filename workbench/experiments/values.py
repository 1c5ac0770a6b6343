"""Values: is it these numbers, a class of them, or any numbers at all?"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from workbench.case import Tensor
from workbench.case.dtypes import float_format, integer_range, kind_of, widen
from workbench.errors import InputError
from workbench.experiments.features import value_features
from workbench.experiments.fills import Fill
from workbench.experiments.lab import Lab, experiment
from workbench.experiments.recipe import Recipe
from workbench.formula.emulate import emulate


def _magnitude(tensor: Tensor) -> float:
    values = np.abs(widen(tensor.array).astype(np.float64))
    return float(values[np.isfinite(values)].max(initial=0))


def _in_domain(lab: Lab, recipe: Recipe) -> bool:
    case = lab.space.build(recipe)
    try:
        results = emulate(case)
    except InputError:
        return False
    return all(np.isfinite(widen(output.over(results[name].data))).all() for name, output in case.outputs.items())


def plain_fills(lab: Lab) -> dict[str, Fill]:
    """Ordinary values that lie in the operator's domain; the dump's own if there are none."""
    for peak, signed in ((4, True), (0.9, True), (4, False), (0.9, False), (16, False)):
        fills = {}
        for name, tensor in lab.case.tensors.items():
            mixed = signed and name not in lab.space.indexes and (widen(tensor.array) < 0).any()
            whole = kind_of(tensor.dtype) != "float"
            own = None if name in lab.space.indexes else max(min(_magnitude(tensor), 100), 1) if whole else peak
            fills[name] = Fill(sign="mixed" if mixed or kind_of(tensor.dtype) == "bool" else "positive", peak=own)
        if _in_domain(lab, lab.anchor.but(fills=fills)):
            return fills
    return dict(lab.anchor.fills)


def ordinary_classes(lab: Lab, name: str, plain: Fill) -> list[Fill]:
    """Classes that any kernel should take in its stride, and that hide no defect."""
    if name in lab.space.indexes:
        return [replace(plain, style="distinct"), replace(plain, style="sorted"), replace(plain, peak=7)]
    signs = [replace(plain, sign=sign) for sign in ("mixed", "positive", "negative") if sign != plain.sign]  # type: ignore[arg-type]
    if kind_of(lab.anchor.dtypes[name]) != "float":
        return [*signs, replace(plain, peak=7)]
    return [*signs, replace(plain, style="exact"), replace(plain, peak=(plain.peak or 4) / 32)]


def special_classes(lab: Lab, name: str, plain: Fill) -> list[Fill]:
    """Every other class, those that the dump has first."""
    tensor = lab.case.tensors[name]
    if name in lab.space.indexes:
        return [replace(plain, style="ties"), replace(plain, sign="negative"), replace(plain, planted=-1)]
    if kind_of(tensor.dtype) == "bool":
        return []
    if kind_of(tensor.dtype) == "float":
        form = float_format(tensor.dtype)
        planted = [math.nan, math.inf, -math.inf, 0.0, -0.0, 2.0 ** (form.min_exponent - 2), form.largest]
        peaks = [peak for peak in (1e-20, 1e-4, 30, 300, 1e5, 1e20) if 2.0**form.min_exponent < peak < form.largest]
    else:
        low, high = integer_range(tensor.dtype)
        planted, peaks = [low, high, 0], [peak for peak in (1 << 9, 1 << 17, 1 << 25, 1 << 54, high) if peak <= high]
    own = replace(plain, peak=_magnitude(tensor) or plain.peak)
    fills = [own, replace(own, sign="negative"), replace(own, sign="positive"), replace(plain, style="ties")]
    fills += [replace(plain, planted=value) for value in planted] + [replace(plain, peak=peak) for peak in peaks]
    fills += [replace(own, style="halves"), replace(own, style="exact"), replace(plain, style="sorted")]
    dumped = dict(value_features(name, tensor.array))

    def novelty(fill: Fill) -> int:
        drawn = value_features(name, fill.draw(tensor.dtype, (4, 16), np.random.default_rng(0)))
        rare = ("NaN", "infinity", "subnormal", "zero", "lowest")
        return sum(bool(v) and not dumped[f] for f, v in drawn if f.kind == "flag" and f.text.endswith(rare))

    return sorted(dict.fromkeys(fills), key=novelty)


@experiment("value sweep")
def sweep_values(lab: Lab) -> None:
    """Replace the data with ordinary values. If the failure goes, find the tensors and the class that bring it back."""
    if not lab.space.has_reference:
        return
    plain, names = plain_fills(lab), list(lab.case.tensors)
    outcome = lab.fails(lab.anchor.but(fills=plain), "ordinary random values", suspect="values")
    if outcome is not False:
        lab.anchor = lab.anchor.but(fills=plain) if outcome else lab.anchor
        try_ordinary(lab, plain, names)
        return
    needed = []
    for name in names[:12] if len(names) > 1 else ():
        recipe = lab.anchor.but(fills={name: plain[name]})
        if lab.fails(recipe, f"only {name}: ordinary random values", suspect="values"):
            lab.anchor = recipe
        else:
            needed.append(name)
    for name in (needed or names)[:3]:
        lab.watched.add(name)
        base, failing = lab.anchor, []
        for fill in special_classes(lab, name, plain[name]):
            if lab.fails(base.but(fills={name: fill}), f"{name}: {fill}", suspect="values"):
                failing.append(fill)
        if failing:
            lab.anchor = base.but(fills={name: failing[0]})
            _bisect_magnitude(lab, name, plain[name])


def try_ordinary(lab: Lab, plain: dict[str, Fill], names: list[str]) -> None:
    base, data = lab.anchor, [name for name in names if name not in lab.space.indexes]
    rounding = lab.suspected and lab.suspected.about_values  # which exact values would hide
    for group in [data] * bool(data) + [[name] for name in lab.space.indexes]:
        for number, fill in enumerate(ordinary_classes(lab, group[0], plain[group[0]])):
            classes = {name: ordinary_classes(lab, name, plain[name]) for name in group}
            recipe = base.but(fills={name: own[min(number, len(own) - 1)] for name, own in classes.items()})
            if not _in_domain(lab, recipe):
                continue
            change = f"{', '.join(group[:3])}{', ...' * (len(group) > 3)}: {fill}"
            probe = lab.probe(recipe, change, suspect="values")
            # One draw can hide a defect by luck, as when a lost term happens to be small.
            if probe and probe.failed is False and lab.fails(recipe.but(seed=recipe.seed + 1), f"{change}, redrawn"):
                probe.failed = None
            outline = lab.space.outline(recipe)
            if probe and probe.failed and fill.style == "exact" and outline and outline.terms > 1 and not rounding:
                lab.anchor = recipe  # a single lost term then shows, however long the sum


def _bisect_magnitude(lab: Lab, name: str, plain: Fill) -> None:
    base, fill = lab.anchor, lab.anchor.fills[name]
    if fill.style != "random" or fill.planted is not None or not (fill.peak and plain.peak) or fill.sign != plain.sign:
        return
    passing, failing, factor = plain.peak, fill.peak, f"max(abs({name}))"
    for _ in range(3 if lab.recorded else 10):
        middle = float(f"{math.sqrt(passing * failing):.4g}")
        recipe = base.but(fills={name: replace(fill, peak=middle)})
        outcome = lab.fails(recipe, f"{factor} = {middle:g}", suspect="values", factor=factor, setting=middle)
        if outcome is None:
            return
        passing, failing = (passing, middle) if outcome else (middle, failing)
    lab.boundaries[factor] = passing, failing
