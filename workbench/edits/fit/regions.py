"""Short rules that say where an edit holds: by position (tails, tiles, periods, limits) or by class of value.

A rule is a box: bounds on up to three coordinates. A position's remainder by a period is a coordinate, and so is a
value or a property of one. The complement of a box covers borders, and rules with "or" in them.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from workbench.edits.context import literal_cost
from workbench.edits.fit.coordinates import Coordinate
from workbench.edits.fit.invert import simplest
from workbench.edits.fit.thresholds import NOT_IN_BYTES, Threshold, thresholds_within
from workbench.formula.parse import expression
from workbench.formula.tree import Node, call
from workbench.messages import Message, later, listed, tr
from workbench.rules import priors

_MOST_BOXES = 24
_NATURAL = 8.5  # no boundary that a kernel would compute costs more
_NOTABLE = (0, 1, *priors.TYPE_LIMITS)


@dataclass(frozen=True)
class Rule:
    node: Node
    cost: float
    words: Message
    natural: bool = True  # no boundary in it is an arbitrary number
    inverted: bool = False  # the edit holds where `node` is false
    by_value: bool = False  # it rests on values, and not only on positions


def choice_bits(n: int, k: int) -> float:
    """Bits to say which k of n elements are meant."""
    return (math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)) / math.log(2)


def place_bits(marked: np.ndarray) -> float:
    """Bits to say which elements are marked: one by one, or by where their runs begin and end."""
    n = len(marked)
    counts = int(np.count_nonzero(marked)), int(np.count_nonzero(marked[1:] != marked[:-1]))
    return min(choice_bits(n, count) + 2 * math.log2(min(count, n - count) + 1) for count in counts)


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
                plain = all(a.goes_with(b) for a, b in itertools.combinations(box, 2))
                if plain and not any(smaller <= box for smaller in boxes):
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
        # Each condition must save more bits than it costs: the others may leave it only a few elements to exclude.
        excluded, kept = len(below) + len(above), int(inside.sum())
        if not spelled or len(box) > 1 and choice_bits(kept + excluded, kept) < spelled[0][0].cost:
            return
        choices.append([rule for rule, _ in spelled])
        within[i] = (values >= spelled[0][1][0]) & (values <= spelled[0][1][1])
    by_value = any(coordinate.by_value for coordinate in box)
    for parts in itertools.islice(itertools.product(*choices), 4):
        node = _all(part.node for part in parts)
        natural = all(part.natural for part in parts)
        words = listed((part.words for part in parts), later(", and "))
        yield Rule(node, sum(part.cost for part in parts), words, natural, by_value=by_value)


Range = tuple[float, float]
Spelled = list[tuple[Rule, Range]]


def _class(coordinate: Coordinate, holds: bool) -> Spelled:
    if holds:
        return [(Rule(coordinate.node, coordinate.cost, tr("where {condition}", condition=coordinate.name)), (1, 1))]
    words = tr("unless {condition}", condition=coordinate.name)
    return [(Rule(call("invert", coordinate.node), coordinate.cost + 1, words), (0, 0))]


def _bounds(coordinate: Coordinate, gaps: tuple, itemsize: int) -> Spelled:
    """`gaps` holds, for each side that needs a bound, the two values between which it has to fall."""
    if gaps == (None, None):
        return []
    if coordinate.length is None:
        return _value_bounds(coordinate, gaps)
    n = coordinate.length
    itemsize = itemsize if coordinate.innermost else NOT_IN_BYTES
    starts, stops = (thresholds_within(int(gap[0]) + 1, int(gap[1]), n, itemsize)[:4] if gap else [] for gap in gaps)
    firsts: Sequence[Threshold | None] = starts[: 2 if stops else 4]
    lasts: Sequence[Threshold | None] = stops[: 2 if starts else 4]
    found = [_between(coordinate, n, start, stop) for start in firsts or [None] for stop in lasts or [None]]
    if all(gaps) or coordinate.period_of:
        found += _tiles(coordinate, n, gaps[0] or (-1, 0), gaps[1] or (n - 1, n))
    return sorted(found, key=lambda choice: choice[0].cost)[:4]


def _between(coordinate: Coordinate, n: int, start: Threshold | None, stop: Threshold | None) -> tuple[Rule, Range]:
    ends = {op: end for op, end in (("greater_equal", start), ("less", stop)) if end}
    size = coordinate.size
    tests = [call(op, coordinate.node, end.node(size) if size else end.value) for op, end in ends.items()]
    first, last = start.value if start else 0, (stop.value if stop else n) - 1
    if start and stop:
        words = tr("at {first:,} to {last:,} of {span}", first=first, last=last, span=coordinate.name)
    elif start:
        words = tr("in the last {count:,} of {span}", count=n - first, span=coordinate.name)
        words = start.explained(words) if size else words
    else:
        words = tr("in the first {count:,} of {span}", count=last + 1, span=coordinate.name)
    natural = coordinate.period_of is not None or all(end.cost <= _NATURAL for end in ends.values())
    return Rule(_all(tests), coordinate.cost + sum(end.cost for end in ends.values()), words, natural), (first, last)


def _tiles(coordinate: Coordinate, n: int, below: tuple, above: tuple) -> Spelled:
    """The single tiles that cover the elements inside and no others."""
    found: Spelled = []
    whole = coordinate.period_of
    for tile in dict.fromkeys((int(above[0] + 1 - below[1]), *(1 << bits for bits in range(20, -1, -1)))):
        index = int(below[1]) // tile
        if index * tile <= below[0] or not above[0] < (index + 1) * tile <= above[1] or whole and n % tile:
            continue
        if tile == 1:
            tiles = coordinate.node
            words = tr("at index {index} of {span}", index=index, span=coordinate.name)
        elif whole:
            tiles = call("mod", call("floor_divide", whole.node, tile), n // tile)
            template = later("in tile {index} of every {count} tiles of {tile}, of {span}")
            words = tr(template, index=index, count=n // tile, tile=tile, span=whole.name)
        else:
            tiles = call("floor_divide", coordinate.node, tile)
            words = tr("in {tile}-element tile {index} of {span}", tile=tile, index=index, span=coordinate.name)
        cost = coordinate.cost + 3 + (not whole) + math.log2(n / tile) + (tile.bit_count() > 1) * math.log2(tile) / 2
        rule = Rule(call("equal", tiles, index), cost, words, natural=whole is not None or n <= 4 * tile)
        found.append((rule, (index * tile, (index + 1) * tile - 1.0)))
    return found


def _all(tests: Iterable[Node]) -> Node:
    return functools.reduce(lambda a, b: call("bitwise_and", a, b), tests)


def _value_bounds(coordinate: Coordinate, gaps: tuple) -> Spelled:
    parts = []
    limits = [-math.inf, math.inf]
    cost = coordinate.cost
    for side, gap in enumerate(gaps):
        if gap is not None:
            low, high = (float(np.clip(end, -1e300, 1e300)) for end in gap)
            notable = [v * sign for v in _NOTABLE for sign in (1, -1) if low <= v * sign <= high]
            limit = min([*notable, *simplest(low, high)], key=lambda v: 1 if v in notable else literal_cost(v))
            symbol = (">" if limit < high else ">=", "<" if limit > low else "<=")[side]
            shown = int(limit) if limit == int(limit) and abs(limit) < 2**53 else limit
            parts.append((symbol, shown))
            limits[side] = high if side == 0 else low
            cost += 4 if limit in notable else 4 + literal_cost(limit)
    if parts == [(">=", shown), ("<=", shown)]:
        parts = [("==", shown)]
    node = _all(expression(f"x {symbol} t", x=coordinate.node, t=shown) for symbol, shown in parts)
    bounds = listed((f"{symbol} {shown}" for symbol, shown in parts), later(" and "))
    words = tr("where {value} {bounds}", value=coordinate.name, bounds=bounds)
    return [(Rule(node, cost, words), (limits[0], limits[1]))]
