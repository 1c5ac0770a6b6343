"""The quantities by which a rule can pick out elements: positions, their remainders, values and classes of value."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from workbench.case import Shape
from workbench.edits.fit.thresholds import block_sizes
from workbench.formula.parse import expression
from workbench.formula.tree import Node, call
from workbench.messages import Message, later, tr
from workbench.rules import priors

_LONG_RUNNING = 6


# Classes of value: the test as a formula, the same in NumPy, and in words.
ValueClass = tuple[str, Callable[[np.ndarray], np.ndarray], str]
_NUMBER_CLASSES: list[ValueClass] = [
    ("x == 0", lambda x: x == 0, later("{value} is zero")),
    ("x < 0", lambda x: x < 0, later("{value} is negative")),
]
_INTEGER_CLASSES: list[ValueClass] = [*_NUMBER_CLASSES, ("x % 2 == 1", lambda x: x % 2 == 1, later("{value} is odd"))]
_FLOAT_CLASSES: list[ValueClass] = [
    *_NUMBER_CLASSES,
    ("isnan(x)", np.isnan, later("{value} is NaN")),
    ("isinf(x)", np.isinf, later("{value} is infinite")),
    ("~isfinite(x)", lambda x: ~np.isfinite(x), later("{value} is NaN or infinite")),
    ("signbit(x)", np.signbit, later("{value} has its sign bit set")),
    ("x == inf", np.isposinf, later("{value} is +inf")),
    ("x == -inf", np.isneginf, later("{value} is -inf")),
    ("x == trunc(x)", lambda x: x == np.trunc(x), later("{value} is a whole number")),
    ("x % 1 == 0.5", lambda x: x % 1 == 0.5, later("{value} is halfway between two whole numbers")),
]


@dataclass(frozen=True, eq=False)
class Coordinate:
    node: Node
    values: np.ndarray  # at each labelled element
    cost: float
    name: Message  # a clause for a class, such as "x is NaN"; otherwise a noun, such as "the 9 rows"
    length: int | None = None  # for a position along an axis, or within a period
    size: Node | None = None
    axes: set[int] = field(default_factory=set)
    innermost: bool = False  # neighbours along it are neighbours in memory
    period_of: Coordinate | None = None
    repeats: int = 0  # how many periods have elements on each side of the rule
    by_value: bool = False  # it depends on the data, and not only on the position

    def goes_with(self, other: Coordinate) -> bool:
        """Several conditions on one axis can pick out any few places. Only a long-running period may be bounded."""
        bounded_period = any(a.period_of is b and a.repeats >= _LONG_RUNNING for a, b in ((self, other), (other, self)))
        return bounded_period or self.axes.isdisjoint(other.axes)


def _span_name(axis: int | Shape | None, n: int, rank: int) -> Message:
    if axis is None:
        return tr("the {n:,} elements", n=n)
    if axis == -1:
        return tr("each {n}-element row", n=n)
    if axis == 0 and rank == 2:
        return tr("the {n} rows", n=n)
    return tr("{n:,} along axis {axis}", n=n, axis=axis)


def position_coordinates(shape: Shape, positions: np.ndarray, inside: np.ndarray) -> Iterator[Coordinate]:
    """Each axis, each run of neighbouring axes taken as one, the periods of those, and the diagonals of two axes."""
    rank = len(shape)
    long = [axis for axis, n in enumerate(shape) if n > 1]
    indexes = np.unravel_index(positions, shape) if shape else ()
    for axes in sorted((tuple(long[i:j]) for i, j in itertools.combinations(range(len(long) + 1), 2)), key=len):
        sizes = [shape[axis] for axis in axes]
        flat = len(axes) == len(long)
        n = math.prod(sizes)
        named = None if flat else axes if len(axes) > 1 else -1 if axes[0] == rank - 1 else axes[0]
        whole = Coordinate(
            call("position", axis=named),
            np.ravel_multi_index([indexes[axis] for axis in axes], sizes),
            cost=min(len(long) - 1, 1) / 2 + (len(axes) > 1) * (0.5 if flat else 1.5),
            name=_span_name(named, n, rank),
            length=n,
            size=call("size", axis=named),
            axes=set(axes),
            innermost=long[-1] in axes,
        )
        yield whole
        every = later("every {period}") if flat else later("every {period} along axis {axis}")
        for period, repeats in _periods(np.unique(whole.values[inside]), whole.values[~inside], n):
            extra = 3.5 if period.bit_count() == 1 or n % period == 0 else 3.5 + math.log2(period) / 2
            yield replace(
                whole,
                node=call("mod", whole.node, period),
                values=whole.values % period,
                cost=whole.cost + extra,
                name=tr(every, period=period, axis=named),
                length=period,
                size=None,
                period_of=whole,
                repeats=repeats,
            )
    for a, b in itertools.combinations(long, 2):
        for tile in (1, *block_sizes(priors.MATRIX_TILE, min(shape[a], shape[b]) - 1)):
            text = " - ".join(f"position({axis}) // {tile}" if tile > 1 else f"position({axis})" for axis in (b, a))
            cost = (4 if tile == 1 else 6) + 2 * ([a, b] != long[-2:])
            yield Coordinate(expression(text), indexes[b] // tile - indexes[a] // tile, cost, tr("{code}", code=text))


def _periods(taken: np.ndarray, others: np.ndarray, n: int) -> Iterator[tuple[int, int]]:
    starts = taken[(np.diff(taken, prepend=-2) > 1) & np.isin(taken - 1, others)]  # not merely unsampled before
    gaps, counts = np.unique(np.diff(starts), return_counts=True)
    seen = [*gaps[np.argsort(-counts)[:3]].tolist(), int(np.gcd.reduce(gaps))] if len(gaps) else []
    shares = [n // parts for parts in range(3, max(priors.CORE_COUNTS) + 1) if n % parts == 0]
    others = np.unique(others)
    for period in sorted(p for p in {*seen, *shares, *(1 << bits for bits in range(1, 18))} if 1 < p < n):
        remainders, rest = taken % period, others % period
        excluded = others[(rest < remainders.min()) | (rest > remainders.max())]
        repeats = min(len(np.unique(side // period)) for side in (taken, excluded))
        # Any two places are one period apart, so an odd period has to show three times.
        if repeats >= (2 if period.bit_count() == 1 else 3):
            yield period, repeats


def value_coordinates(subjects: dict[Node, tuple[Message, np.ndarray]]) -> Iterator[Coordinate]:
    """Classes and sizes of the given nodes' values."""
    extra = math.log2(len(subjects) or 1)

    def coordinate(node: Node, values: np.ndarray, cost: float, name: Message) -> Coordinate:
        return Coordinate(node, values, cost + extra, name, by_value=True)

    for node, (name, x) in subjects.items():
        if x.dtype == bool:
            yield coordinate(node, x, 3, tr("{value} is true", value=name))
            continue
        for rank, (text, test, words) in enumerate(_FLOAT_CLASSES if x.dtype.kind == "f" else _INTEGER_CLASSES):
            yield coordinate(expression(text, x=node), test(x), 3 + rank / 8, tr(words, value=name))
        yield coordinate(node, x.astype(np.float64), 4, name)
        yield coordinate(call("abs", node), abs(x.astype(np.float64)), 4.25, tr("the magnitude of {value}", value=name))
    for (a, (first, x)), (b, (second, y)) in itertools.combinations(list(subjects.items())[:3], 2):
        yield coordinate(call("equal", a, b), x == y, 5, tr("{a} equals {b}", a=first, b=second))
        yield coordinate(call("less", a, b), x < y, 6, tr("{a} is less than {b}", a=first, b=second))
