"""Short rules that say where an edit holds: by position (tails, tiles, periods, limits) or by class of value.

A rule is a box: bounds on up to three coordinates. A position's remainder by a period is a coordinate, and so is a
value or a property of one. The complement of a box covers borders, and rules with "or" in them.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from workbench.case import Shape
from workbench.edits.invert import simplest
from workbench.edits.scene import literal_cost
from workbench.edits.thresholds import thresholds_within
from workbench.formula.parse import expression
from workbench.formula.tree import Node, call, constant

_MOST_BOXES = 24
_NOTABLE = (0, 1, 65504, 2.0**-14, 2.0**-24, 2.0**-126, 127, 255, 32767, 65535, 2.0**24, 2.0**31, 448)


@dataclass(frozen=True)
class Rule:
    node: Node
    cost: float
    words: str
    natural: bool = True  # no boundary in it is an arbitrary number
    inverted: bool = False  # the edit holds where `node` is false


@dataclass(frozen=True, eq=False)
class Coordinate:
    node: Node
    values: np.ndarray  # at each labelled element
    cost: float
    name: str
    length: int | None = None  # None for a value rather than a position
    size: Node | None = None
    period_of: Coordinate | None = None


def choice_bits(n: int, k: int) -> float:
    """Bits to say which k of n elements are meant."""
    return (math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)) / math.log(2)


def position_coordinates(shape: Shape, positions: np.ndarray, inside: np.ndarray) -> Iterator[Coordinate]:
    rank, long = len(shape), [axis for axis, n in enumerate(shape) if n > 1]
    indexes = np.unravel_index(positions, shape) if shape else ()
    spans = [(axis,) for axis in long] if len(long) > 1 else []
    spans += [tuple(long[i:j]) for i, j in itertools.combinations(range(len(long) + 1), 2) if 1 < j - i < len(long)]
    for axes in [*spans, tuple(long)] if long else ():
        sizes = [shape[axis] for axis in axes]
        values = np.ravel_multi_index([indexes[axis] for axis in axes], sizes)
        n, flat = math.prod(sizes), len(axes) == len(long)
        named = None if flat else axes if len(axes) > 1 else -1 if axes[0] == rank - 1 else axes[0]
        name = f"of the {n:,} elements" if flat else f"of {n:,} along axis {named}"
        name = f"of each {n}-element row" if named == -1 else f"of the {n} rows" if named == 0 and rank == 2 else name
        cost = 0 if flat and len(axes) == 1 else 0.5 + (len(axes) > 1) * (0.5 if flat else 1.5)
        whole = Coordinate(call("position", axis=named), values, cost, name, n, call("size", axis=named))
        yield whole
        taken = np.unique(values[inside])
        for period in _periods(taken, n):
            if len(np.unique(taken % period)) < period:
                cost = whole.cost + (
                    3.5 if period & period - 1 == 0 or n % period == 0 else 3.5 + math.log2(period) / 2
                )
                name = f"of every {period}" + ("" if flat else f" along axis {named}")
                yield Coordinate(
                    call("mod", whole.node, period), values % period, cost, name, period, constant(period), whole
                )
    if rank >= 2 and min(shape[-2:]) > 1:
        yield Coordinate(expression("position(-1) - position(-2)"), indexes[-1] - indexes[-2], 4, "column less row")


def _periods(taken: np.ndarray, n: int) -> list[int]:
    starts = taken[np.diff(taken, prepend=-2) > 1]
    gaps, counts = np.unique(np.diff(starts), return_counts=True)
    seen = [*gaps[np.argsort(-counts)[:3]].tolist(), int(np.gcd.reduce(gaps))] if len(gaps) else []
    return sorted({p for p in (*seen, *(1 << bits for bits in range(1, 18))) if 1 < p < n})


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


def fit_rules(coordinates: list[Coordinate], inside: np.ndarray, itemsize: int) -> list[Rule]:
    """Rules that hold for every labelled element inside and for no other, the cheapest first."""
    hulls = []
    for coordinate in coordinates:
        low, high = coordinate.values[inside].min(), coordinate.values[inside].max()
        others = coordinate.values[~inside]
        within = (others >= low) & (others <= high)
        if low <= high and not within.all():
            hulls.append((coordinate, int.from_bytes(np.packbits(within).tobytes())))
    hulls.sort(key=lambda hull: hull[0].cost)
    boxes: list[set[Coordinate]] = []
    for count in (1, 2, 3):
        for chosen in itertools.combinations(hulls[: 60 if count < 3 else 24], count):
            if not functools.reduce(int.__and__, (within for _, within in chosen)) and len(boxes) < _MOST_BOXES:
                box = {coordinate for coordinate, _ in chosen}
                if not any(smaller <= box for smaller in boxes):
                    boxes.append(box)
    rules = [rule for box in boxes for rule in _loosened(sorted(box, key=coordinates.index), inside, itemsize)]
    return sorted(rules, key=lambda rule: rule.cost)


def _loosened(box: list[Coordinate], inside: np.ndarray, itemsize: int) -> Iterator[Rule]:
    """Move each side of the tightest box outward, as far as the elements outside allow, to its plainest spelling."""
    others = [coordinate.values[~inside] for coordinate in box]
    ends = [(coordinate.values[inside].min(), coordinate.values[inside].max()) for coordinate in box]
    within = [(values >= low) & (values <= high) for values, (low, high) in zip(others, ends)]
    choices = []
    for i, (coordinate, values, (low, high)) in enumerate(zip(box, others, ends)):
        rivals = values[np.logical_and.reduce([np.ones(len(values), bool), *within[:i], *within[i + 1 :]])]
        below, above = rivals[rivals < low], rivals[rivals > high]
        gaps = (below.max(), low) if len(below) else None, (high, above.min()) if len(above) else None
        spelled = _class(coordinate, low) if values.dtype == bool else _bounds(coordinate, gaps, itemsize)
        # Each condition has to pay its own way: the others may have left it only a few elements to sort.
        excluded, kept = len(below) + len(above), int(inside.sum())
        if not spelled or len(box) > 1 and choice_bits(kept + excluded, kept) < spelled[0][0].cost:
            return
        choices.append([rule for rule, _ in spelled])
        within[i] = (values >= spelled[0][1][0]) & (values <= spelled[0][1][1])
    for parts in itertools.islice(itertools.product(*choices), 4):
        node = functools.reduce(lambda a, b: call("bitwise_and", a, b), (part.node for part in parts))
        natural = all(part.natural for part in parts)
        yield Rule(node, sum(part.cost for part in parts), ", and ".join(part.words for part in parts), natural)


Spelled = list[tuple[Rule, tuple[float, float]]]


def _class(coordinate: Coordinate, holds: bool) -> Spelled:
    if holds:
        return [(Rule(coordinate.node, coordinate.cost, f"where {coordinate.name}"), (1, 1))]
    return [(Rule(call("invert", coordinate.node), coordinate.cost + 1, f"unless {coordinate.name}"), (0, 0))]


def _bounds(coordinate: Coordinate, gaps: tuple, itemsize: int) -> Spelled:
    if gaps == (None, None):
        return []
    if coordinate.length is None or coordinate.size is None:
        return _value_bounds(coordinate, gaps)
    n, p, size = coordinate.length, coordinate.node, coordinate.size
    starts, stops = (thresholds_within(int(gap[0]) + 1, int(gap[1]), n, itemsize)[:4] if gap else [] for gap in gaps)
    found: Spelled = []

    def add(node: Node, cost: float, words: str, start: int, stop: int) -> None:
        natural = cost <= (12 if start and stop < n and node.op != "equal" else 7)
        found.append((Rule(node, coordinate.cost + cost, words, natural), (start, stop - 1)))

    def spelled(threshold: object) -> Node:
        return constant(threshold.value) if coordinate.period_of else threshold.node(size)  # type: ignore[attr-defined]

    for t in starts if not stops else ():
        why = f": {t.why}" if t.why and not coordinate.period_of else ""
        add(
            call("greater_equal", p, spelled(t)),
            t.cost,
            f"in the last {n - t.value:,} {coordinate.name}{why}",
            t.value,
            n,
        )
    for t in stops if not starts else ():
        add(call("less", p, spelled(t)), t.cost, f"in the first {t.value:,} {coordinate.name}", 0, t.value)
    for a, b in itertools.product(starts[:2], stops[:2]):
        between = call("bitwise_and", call("greater_equal", p, spelled(a)), call("less", p, spelled(b)))
        add(between, a.cost + b.cost, f"at {a.value:,} to {b.value - 1:,} {coordinate.name}", a.value, b.value)
    (first, last), (low, high) = gaps[0] or (-1, 0), gaps[1] or (n - 1, n)
    for tile in dict.fromkeys((int(low + 1 - last), *(1 << bits for bits in range(16, -1, -1)))):
        start = int(last) // tile * tile
        if (
            start > first
            and low < start + tile <= high
            and (gaps[0] and gaps[1] or coordinate.period_of and n % tile == 0)
        ):
            index, cost = start // tile, 3 + math.log2(n / tile) + (tile & tile - 1 != 0) * math.log2(tile) / 2
            tiles = call("floor_divide", p, tile) if tile > 1 else p
            if coordinate.period_of and n % tile == 0 and tile > 1:
                tiles = call("mod", call("floor_divide", coordinate.period_of.node, tile), n // tile)
                words = f"in tile {index} of every {n // tile} tiles of {tile}, {coordinate.period_of.name}"
            else:
                words = (
                    f"in {tile}-element tile {index} {coordinate.name}"
                    if tile > 1
                    else f"at index {index} {coordinate.name}"
                )
            add(call("equal", tiles, index), cost + (not coordinate.period_of), words, start, start + tile)
    return sorted(found, key=lambda choice: choice[0].cost)[:4]


def _value_bounds(coordinate: Coordinate, gaps: tuple) -> Spelled:
    parts, limits, cost = [], [-math.inf, math.inf], coordinate.cost
    for side, gap in enumerate(gaps):
        if gap is not None:
            low, high = (float(np.clip(end, -1e300, 1e300)) for end in gap)
            notable = [v * sign for v in _NOTABLE for sign in (1, -1) if low <= v * sign <= high]
            limit = min([*notable, *simplest(low, high)], key=lambda v: 1 if v in notable else literal_cost(v))
            symbol = (">" if limit < high else ">=", "<" if limit > low else "<=")[side]
            shown = int(limit) if limit == int(limit) and abs(limit) < 2**53 else limit
            parts.append((expression(f"x {symbol} t", x=coordinate.node, t=shown), f"{symbol} {shown}"))
            limits[side] = high if side == 0 else low
            cost += 4 if limit in notable else 4 + literal_cost(limit)
    node = functools.reduce(lambda a, b: call("bitwise_and", a, b), (node for node, _ in parts))
    words = f"where {coordinate.name} {' and '.join(words for _, words in parts)}"
    return [(Rule(node, cost, words), (limits[0], limits[1]))]
