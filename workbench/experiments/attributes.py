"""Attributes: the scalars that choose what is computed, one at a time."""

from __future__ import annotations

from typing import Any

from workbench.case import Case, Scalar
from workbench.errors import InputError
from workbench.experiments.lab import Lab, experiment
from workbench.formula.program import expected, formula_of
from workbench.formula.tree import Node, walk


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
    (computing, choosing), numeric, choices = _roles(case), numeric_scalars(case), {}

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


@experiment("attributes")
def vary_attributes(lab: Lab) -> None:
    """Try the neighbouring values of each mode, axis, flag and window setting."""
    for name, others in attribute_choices(lab.case).items():
        for other in others:
            lab.probe(lab.anchor.but(scalars={name: other}), f"{name} = {other.value}", suspect="scalars")
