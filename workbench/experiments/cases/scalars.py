"""The roles of a case's scalars, and other values to try for each."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from workbench.case import Case, Scalar
from workbench.case.dtypes import DTYPES, integer_range, kind_of
from workbench.errors import InputError
from workbench.formula.primitives.convert import convert
from workbench.formula.program import expected, formula_of
from workbench.formula.tree import Node, walk
from workbench.rules.features.outline import members_by_group
from workbench.rules.priors import EXACT_BITS


def _names(*roots: Node) -> set[str]:
    return {node.get("name") for node in walk(*roots) if node.op == "variable"}


def _roles(case: Case) -> tuple[set[str], set[str]]:
    """The names that the formula computes with, and those that it branches on or takes as options."""
    trees = (expected(case) or {}).values()
    options = [value for node in walk(*trees) for _, value in node.options if isinstance(value, Node)]
    tests = [n for n in walk(*trees) if n.op in ("equal", "not_equal") and _names(n) <= case.scalars.keys()]
    choosing = _names(*options, *tests)
    return _names(*trees) - choosing, choosing


def numeric_scalars(case: Case) -> list[str]:
    return [name for name, s in case.scalars.items() if name in _roles(case)[0] and type(s.value) in (int, float)]


def _neighbours(value: Any) -> list[Any]:
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int):
        return sorted({0, 1, 2, value - 1, value + 1} - {value} - ({-1} if value >= 0 else set()))
    if isinstance(value, tuple) and all(type(member) is int for member in value):
        uniform = [(n,) * len(value) for n in (0, 1, 2)]
        nudged = [(*value[:n], member + 1, *value[n + 1 :]) for n, member in enumerate(value)]
        return [other for other in dict.fromkeys(uniform + nudged) if other != value]
    return []


def attribute_choices(case: Case) -> dict[str, list[Scalar]]:
    """Other values for each attribute. One with no bearing on the result, such as a count, is left alone."""
    computing, choosing = _roles(case)
    numeric = numeric_scalars(case)
    choices = {}

    def changes_the_formula(name: str, other: Scalar) -> bool:
        try:
            return formula_of(case.with_inputs(**{name: other})) not in (None, formula_of(case))
        except InputError:
            return False

    for name, scalar in case.scalars.items():
        others = [Scalar(value, scalar.dtype) for value in _neighbours(scalar.value) if name not in numeric]
        others = [other for other in others if name in computing | choosing or changes_the_formula(name, other)]
        if others:
            choices[name] = others
    return choices


def rounded_by_floats(value: float) -> list[float]:
    """The value as each narrower float holds it, where that is finite and not 0."""
    rounded = (float(convert(np.array(float(value)), DTYPES[name])) for name in ("bfloat16", "float16", "float32"))
    return [number for number in rounded if math.isfinite(number) and number]


def scalar_groups(case: Case) -> dict[str, list[str]]:
    """The numbers as a caller sees them: the members of a list change together, or one would hide the other."""
    groups = members_by_group(case, case.scalars)
    return {name: members for name, members in groups.items() if set(members) <= set(numeric_scalars(case))}


def scalar_like(scalar: Scalar, value: float) -> Scalar | None:
    """The value in the scalar's own type; None if that cannot hold it."""
    if kind_of(scalar.dtype) == "float":
        return Scalar(float(convert(np.array(float(value)), scalar.dtype)), scalar.dtype)
    low, high = integer_range(scalar.dtype)
    return Scalar(int(value), scalar.dtype) if low <= value <= high else None


def probe_values(scalar: Scalar) -> tuple[list[float], list[float]]:
    """Ordinary values that show whether the scalar matters, then values at the edges of each carrier."""
    own = scalar.value if math.isfinite(scalar.value) else 1.5
    if kind_of(scalar.dtype) == "float":
        edges = [0, 0.1, 0.5, 1 + 2.0**-8, 1 + 2.0**-11, 1 + 2.0**-24, 2.0**-30, 1e-8, 1e-4, 257, 2049, 65504, 65536]
        rounded = rounded_by_floats(own)
        return [1, 2, 1.5, -own, *rounded[:2], own / 16, own * 16], [*edges, *rounded, -2, -0.1]
    # The last value of a range is left out: saturation lands on it, so it can pass through a narrow type unchanged.
    edges = [0, 1000, -3, own + 1, *(2**bits + 1 for bits in EXACT_BITS), 2**30, 2**31, -(2**31), 2**40]
    return [1, 3, 16, -own, *map(int, rounded_by_floats(own)[-1:])], edges
