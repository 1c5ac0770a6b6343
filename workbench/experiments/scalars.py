"""Scalars: fix everything else, and sweep each one across the limits of the types that might carry it."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from workbench.case import Case, Scalar
from workbench.case.dtypes import DTYPES, integer_range, kind_of
from workbench.errors import InputError
from workbench.experiments.attributes import numeric_scalars
from workbench.experiments.lab import Lab, experiment
from workbench.formula.convert import convert

LIMIT_BITS = (7, 8, 11, 15, 16, 24, 31, 32, 53)


def _rounded(value: float) -> list[float]:
    """The value as each narrower float holds it."""
    rounded = (float(convert(np.array(float(value)), DTYPES[name])) for name in ("bfloat16", "float16", "float32"))
    return [number for number in rounded if math.isfinite(number) and number]


def scalar_groups(case: Case) -> dict[str, list[str]]:
    """The numbers as a caller sees them: the members of a list change together, or one would hide the other."""
    grouped = case.grouped({name: name for name in case.scalars})
    groups = {name: members if isinstance(members, list) else [members] for name, members in grouped.items()}
    return {name: members for name, members in groups.items() if set(members) <= set(numeric_scalars(case))}


def scalar_like(scalar: Scalar, value: float) -> Scalar | None:
    """The value in the scalar's own type; None if that cannot hold it."""
    if kind_of(scalar.dtype) == "float":
        return Scalar(float(convert(np.array(float(value)), scalar.dtype)), scalar.dtype)
    low, high = integer_range(scalar.dtype)
    return Scalar(int(value), scalar.dtype) if low <= value <= high else None


def ladder(scalar: Scalar) -> tuple[list[float], list[float]]:
    """Ordinary values that show whether the scalar matters, then values at the edges of each carrier."""
    own = scalar.value if math.isfinite(scalar.value) else 1.5
    if kind_of(scalar.dtype) == "float":
        edges = [0, 0.1, 0.5, 1 + 2.0**-8, 1 + 2.0**-11, 1 + 2.0**-24, 2.0**-30, 1e-8, 1e-4, 257, 2049, 65504, 65536]
        return [1, 2, 1.5, -own, *_rounded(own)[:2], own / 16, own * 16], [*edges, *_rounded(own), -2, -0.1]
    # The last value of a range is left out: saturation lands on it, so it can come through a narrow type unharmed.
    edges = [0, 1000, -3, own + 1, *(2**bits + 1 for bits in LIMIT_BITS), 2**30, 2**31, -(2**31), 2**40]
    return [1, 3, 16, -own, *map(int, _rounded(own)[-1:])], edges


@experiment("scalar sweep")
def sweep_scalars(lab: Lab, names: Sequence[str] | None = None, *, always: bool = True) -> None:
    """Sweep each scalar, and bisect to the smallest whole number that fails.

    With `always=False`, the edges are tried only for a scalar that matters.
    """
    numeric = scalar_groups(lab.case)
    if unknown := [name for name in names or () if name not in numeric]:
        raise InputError(f"{unknown[0]!r} is not a number that the formula uses; use one of: {', '.join(numeric)}")
    for name in names or list(numeric)[:4]:
        _sweep(lab, name, numeric[name], always)
    if len(numeric) > 1 and not names:
        plain = {m: scalar_like(lab.anchor.scalars[m], 2) for members in numeric.values() for m in members}
        lab.probe(lab.anchor.but(scalars=plain) if all(plain.values()) else None, "every scalar 2", suspect="scalars")


def _sweep(lab: Lab, name: str, members: list[str], always: bool) -> None:
    base, own = lab.anchor, lab.anchor.scalars[members[0]]
    outcomes: dict[float, bool | None] = {}

    def fails(value: float) -> bool | None:
        if (scalar := scalar_like(own, value)) is not None and scalar.value not in outcomes:
            labels = {"suspect": "scalars", "factor": name, "setting": scalar.value}
            outcomes[scalar.value] = lab.fails(
                base.but(scalars=dict.fromkeys(members, scalar)), f"{name} = {scalar.value}", **labels
            )
        return outcomes[scalar.value] if scalar else None

    ordinary, edges = ladder(own)
    for value in [own.value, *ordinary]:
        fails(value)
    for value in edges if always or False in outcomes.values() or lab.pending else ():
        fails(value)
    sign = -1 if own.value < 0 else 1
    failing = min((value * sign for value, failed in outcomes.items() if failed and value * sign > 0), default=0)
    passing = [value * sign for value, failed in outcomes.items() if failed is False and 0 <= value * sign < failing]
    if passing and kind_of(own.dtype) == "int":
        # A limit is far likelier to be at a rung of the ladder than between two.
        just_below = fails(sign * (failing - 1))
        ends = (max(passing), failing - 1) if just_below else (failing - 1, failing)
        if just_below is not None:
            lab.bisect(name, sign * int(ends[0]), sign * int(ends[1]), fails)
