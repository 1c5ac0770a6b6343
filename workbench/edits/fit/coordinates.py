"""The quantities by which a rule can pick out elements: positions, their remainders, values and classes of value."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from workbench.case import Shape
from workbench.formula.parse import expression
from workbench.formula.tree import Node, call

_LONG_RUNNING = 6


@dataclass(frozen=True, eq=False)
class Coordinate:
    node: Node
    values: np.ndarray  # at each labelled element
    cost: float
    name: str
    length: int | None = None  # None for a value rather than a position
    size: Node | None = None
    axes: set[int] = field(default_factory=set)
    innermost: bool = False  # neighbours along it are neighbours in memory
    period_of: Coordinate | None = None
    repeats: int = 0  # how many periods have elements on each side of the rule

    def goes_with(self, other: Coordinate) -> bool:
        """Several conditions on one axis can pick out any few places. Only a long-running period may be bounded."""
        bounded_period = any(a.period_of is b and a.repeats >= _LONG_RUNNING for a, b in ((self, other), (other, self)))
        return bounded_period or self.axes.isdisjoint(other.axes)


def position_coordinates(shape: Shape, positions: np.ndarray, inside: np.ndarray) -> Iterator[Coordinate]:
    """Each axis, each run of neighbouring axes taken as one, the periods of those, and the diagonal."""
    rank, long = len(shape), [axis for axis, n in enumerate(shape) if n > 1]
    indexes = np.unravel_index(positions, shape) if shape else ()
    for axes in sorted((tuple(long[i:j]) for i, j in itertools.combinations(range(len(long) + 1), 2)), key=len):
        sizes, flat = [shape[axis] for axis in axes], len(axes) == len(long)
        n, values = math.prod(sizes), np.ravel_multi_index([indexes[axis] for axis in axes], sizes)
        named = None if flat else axes if len(axes) > 1 else -1 if axes[0] == rank - 1 else axes[0]
        name = f"of the {n:,} elements" if flat else f"of {n:,} along axis {named}"
        name = f"of each {n}-element row" if named == -1 else f"of the {n} rows" if named == 0 and rank == 2 else name
        cost = min(len(long) - 1, 1) / 2 + (len(axes) > 1) * (0.5 if flat else 1.5)
        whole = Coordinate(call("position", axis=named), values, cost, name, n, call("size", axis=named), set(axes))
        whole = replace(whole, innermost=long[-1] in axes)
        yield whole
        for period, repeats in _periods(np.unique(values[inside]), values[~inside], n):
            extra = 3.5 if period.bit_count() == 1 or n % period == 0 else 3.5 + math.log2(period) / 2
            yield replace(
                whole,
                node=call("mod", whole.node, period),
                values=values % period,
                cost=cost + extra,
                name=f"of every {period}" + f" along axis {named}" * (not flat),
                length=period,
                size=None,
                period_of=whole,
                repeats=repeats,
            )
    if rank >= 2 and min(shape[-2:]) > 1:
        yield Coordinate(expression("position(-1) - position(-2)"), indexes[-1] - indexes[-2], 4, "column less row")
        for tile in (tile for tile in (16, 32, 64, 128) if tile < min(shape[-2:])):
            node = expression(f"position(-1) // {tile} - position(-2) // {tile}")
            yield Coordinate(
                node, indexes[-1] // tile - indexes[-2] // tile, 6, f"column less row, in tiles of {tile},"
            )


def _periods(taken: np.ndarray, others: np.ndarray, n: int) -> Iterator[tuple[int, int]]:
    starts = taken[(np.diff(taken, prepend=-2) > 1) & np.isin(taken - 1, others)]  # not merely unsampled before
    gaps, counts = np.unique(np.diff(starts), return_counts=True)
    seen = [*gaps[np.argsort(-counts)[:3]].tolist(), int(np.gcd.reduce(gaps))] if len(gaps) else []
    shares = [n // parts for parts in range(3, 73) if n % parts == 0]
    others = np.unique(others)
    for period in sorted(p for p in {*seen, *shares, *(1 << bits for bits in range(1, 18))} if 1 < p < n):
        remainders, rest = taken % period, others % period
        excluded = others[(rest < remainders.min()) | (rest > remainders.max())]
        repeats = min(len(np.unique(side // period)) for side in (taken, excluded))
        # Any two places are one period apart, so an odd period has to show three times.
        if repeats >= (2 if period.bit_count() == 1 else 3):
            yield period, repeats


def value_coordinates(subjects: dict[Node, tuple[str, np.ndarray]]) -> Iterator[Coordinate]:
    """Classes and sizes of the given nodes' values."""
    extra = math.log2(len(subjects) or 1)
    for node, (name, x) in subjects.items():
        if x.dtype == bool:
            yield Coordinate(node, x, 3 + extra, f"{name} is true")
            continue
        classes = {"x == 0": (x == 0, "zero"), "x < 0": (x < 0, "negative")}
        if x.dtype.kind == "f":
            classes |= {
                "isnan(x)": (np.isnan(x), "NaN"), "isinf(x)": (np.isinf(x), "infinite"),
                "~isfinite(x)": (~np.isfinite(x), "NaN or infinite"), "signbit(x)": (np.signbit(x), "signed"),
                "x == inf": (x == np.inf, "+inf"), "x == -inf": (x == -np.inf, "-inf"),
                "x == trunc(x)": (x == np.trunc(x), "whole"), "x % 1 == 0.5": (x % 1 == 0.5, "a tie"),
            }  # fmt: skip
        else:
            classes["x % 2 == 1"] = (x % 2 == 1, "odd")
        for rank, (text, (holds, word)) in enumerate(classes.items()):
            yield Coordinate(expression(text, x=node), holds, 3 + extra + rank / 8, f"{name} is {word}")
        yield Coordinate(node, x.astype(np.float64), 4 + extra, name)
        yield Coordinate(call("abs", node), abs(x.astype(np.float64)), 4.25 + extra, f"the size of {name}")
    for (a, (first, x)), (b, (second, y)) in itertools.combinations(list(subjects.items())[:3], 2):
        yield Coordinate(call("equal", a, b), x == y, 5 + extra, f"{first} equals {second}")
        yield Coordinate(call("less", a, b), x < y, 6 + extra, f"{first} is less than {second}")
