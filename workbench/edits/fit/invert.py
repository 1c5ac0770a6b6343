"""Work backwards from the output: what value must a node have had, at each of some elements?"""

from __future__ import annotations

import numpy as np

from workbench.case.dtypes import bit_width, kind_of, widen
from workbench.edits.context import EditContext
from workbench.formula.evaluation.selection import Selection, pick, scattered
from workbench.formula.tree import Node, walk

_MOST_VALUES = 1 << 23
_SIZES = 2.0 ** np.array([-120, -60, -40, *range(-30, -6, 4), *range(-6, 8), *range(8, 34, 4), 40, 62])
_GRID = np.concatenate([-_SIZES[::-1], [0], _SIZES])


def observed_at(context: EditContext, positions: np.ndarray) -> np.ndarray:
    return pick(context.observed, scattered(context.observed.shape, positions)).ravel()


def _with_values(context: EditContext, node: Node, selection: Selection, values: np.ndarray) -> np.ndarray:
    evaluator = context.evaluator
    tree = context.replaced({node: evaluator.given(values, context.shape(node))})
    return widen(evaluator.stored(tree, selection).ravel())


def required(context: EditContext, node: Node, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each position, the range of the node's values that gives the output there; NaN where none was found."""
    target = widen(observed_at(context, positions)).astype(np.float64)
    shape = context.observed.shape
    if node is context.tree:
        step = (
            np.spacing(abs(observed_at(context, positions))).astype(np.float64) if context.kind(node) == "float" else 0
        )
        slack = step / 2 if kind_of(context.dtype) == "float" else float(context.kind(node) == "float")
        return target - slack, target + slack
    if context.kind(node) == "int" and (values := modular(context, node, positions)) is not None:
        return (np.where(values[1] >= min(bit_width(context.dtype), 16), values[0], np.nan),) * 2
    # Beneath a reduction, each value that is tried needs a whole row of its own.
    rows = [n for user in context.users if (n := context.evaluator.terms(user)) > 1 and node in walk(*user.args)]
    if max(rows, default=1) * len(_GRID) * len(positions) > _MOST_VALUES:
        context.left_out = True
        return (np.full(len(positions), np.nan),) * 2
    integer = context.kind(node) != "float"
    grid = np.unique(np.trunc(_GRID)) if integer else _GRID

    def above(values: np.ndarray, selection: Selection) -> np.ndarray:
        results = _with_values(context, node, selection, values.astype(np.int64 if integer else np.float64).ravel())
        return np.sign(np.broadcast_to(results, values.size).reshape(values.shape) - target)

    # Bracket the target on a coarse grid, nearest to 1 in size first, then bisect for both ends of its range.
    signs = above(
        np.repeat(grid, len(positions)).reshape(len(grid), -1), scattered(shape, np.tile(positions, len(grid)))
    )
    sizes = abs(np.log2(np.maximum(abs(grid[:-1]), abs(grid[1:])))) + 100 * (grid[:-1] * grid[1:] == 0)
    crossing = np.where((signs[:-1] != signs[1:]) & ~np.isnan(signs[:-1] + signs[1:]), sizes[:, None], np.inf)
    first = crossing.argmin(0)
    columns = np.arange(len(positions))
    last = first + 1 + ((signs[first + 1, columns] == 0) & (first + 2 < len(grid)))
    first = first - ((signs[first, columns] == 0) & (first > 0))
    rising = np.where(signs[last, columns] > signs[first, columns], 1, -1)
    low, high = np.tile(grid[first], (2, 1)), np.tile(grid[last], (2, 1))
    both = scattered(shape, np.tile(positions, 2))
    for _ in range(34 if integer else min(bit_width(context.dtype) + 4, 56)):
        middle = np.floor((low + high) / 2) if integer else (low + high) / 2
        past = above(middle, both) * rising >= np.array([[0], [1]])
        low, high = np.where(past, low, middle), np.where(past, middle, high)
    found = np.isfinite(crossing.min(0)) & np.isfinite(target)
    ends = (high[0], low[1]) if integer else (low[0], high[1])
    return np.where(found, ends[0], np.nan), np.where(found, ends[1], np.nan)


def modular(context: EditContext, node: Node, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Where the output is `wrap(a * node + b)`: the node's value at each position, and how many low bits are known."""
    if kind_of(context.dtype) != "int":
        return None
    selection = scattered(context.observed.shape, positions)
    width = bit_width(context.dtype)
    probe = -0x2545F4914F6CDD1D >> 64 - width
    at_0, at_1, at_probe = (
        np.broadcast_to(_with_values(context, node, selection, np.array([value])), len(positions)).astype(object)
        for value in (0, 1, probe)
    )
    slopes = (at_1 - at_0) % (1 << width)
    if ((at_0 + slopes * probe - at_probe) % (1 << width)).any():
        return None
    values, known = np.zeros(len(positions), np.int64), np.zeros(len(positions), np.int64)
    for i, (slope, rest) in enumerate(zip(slopes, widen(observed_at(context, positions)).astype(object) - at_0)):
        twos = (slope & -slope).bit_length() - 1
        if slope and rest % (1 << twos) == 0:
            modulus = 1 << width - twos
            value = (rest >> twos) * pow(slope >> twos, -1, modulus) % modulus
            signed = context.dtype.kind != "u" or width == 64
            values[i], known[i] = value - modulus * (signed and 2 * value >= modulus), width - twos
    return values, known


def most_shared(low: np.ndarray, high: np.ndarray) -> tuple[float, float, int]:
    """The range that lies within the most of these ranges, and how many that is. Voting ignores a second defect."""
    usable = low <= high
    low, high = low[usable], high[usable]
    if not len(low):
        return np.nan, np.nan, 0
    votes = (low[:, None] >= low) & (low[:, None] <= high)
    voters = votes[votes.sum(1).argmax()]
    return float(low[voters].max()), float(high[voters].min()), int(voters.sum())


def simplest(low: float, high: float) -> list[float]:
    """The numbers in a range with the fewest binary digits and with the fewest decimal ones."""
    if low <= 0 <= high:
        return [0.0]
    middle = (low + high) / 2
    fraction, exponent = np.frexp(middle)
    binary = (float(np.ldexp(np.rint(np.ldexp(fraction, bits)), exponent - bits)) for bits in range(1, 54))
    decimal = (float(f"{middle:.{digits}e}") for digits in range(17))
    return list(dict.fromkeys(next((v for v in values if low <= v <= high), middle) for values in (binary, decimal)))
