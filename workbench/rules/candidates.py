"""The conditions worth trying on one feature, as the rows of an array, and which observations each is true of."""

from __future__ import annotations

import functools

import numpy as np

from workbench.rules import priors
from workbench.rules.condition import Test
from workbench.rules.properties import Scale

TESTS: tuple[Test, ...] = (">", ">=", "==")
ABOVE, AT_LEAST, EQUAL = range(3)
TEST, VALUE, MODULUS, TILE, COST = range(5)  # the columns
_LARGEST_EXACT = 1 << 53


@functools.cache
def _round_numbers() -> np.ndarray:
    return np.array(priors.round_numbers())


@functools.cache
def _remainders(of_a_length: bool) -> np.ndarray:
    powers = [1 << bits for bits in range(1, 13)]
    rows = [(EQUAL, 0, modulus, 1, cost) for modulus, cost in priors.moduli(of_a_length=of_a_length)]
    for modulus in powers[1:] if of_a_length else powers[2:6]:
        for rest in range(1, modulus) if modulus <= 32 else (1, modulus // 2, modulus - 1):
            rows.append((EQUAL, rest, modulus, 1, 3 if rest in (1, modulus - 1) else 4))
        for rest in powers:
            if rest < modulus and (rest >= modulus // 8 or modulus <= 256):
                rows += [(test, rest, modulus, 1, priors.UNLIKELY_NUMBER_COST) for test in (ABOVE, AT_LEAST)]
    if of_a_length:  # the number of tiles, as where two buffers take turns
        for tile in powers[2:]:
            rows += [(EQUAL, 0, modulus, tile, 3 if modulus == 2 else 3.3) for modulus in (2, 3, 4, 8)]
    return np.array(rows)


def _thresholds(test: int, values: np.ndarray, costs: np.ndarray | float) -> np.ndarray:
    # The small extra cost settles which of two equal conditions is printed.
    table = np.full((len(values), 5), (test, 0, 0, 1, 0), float)
    table[:, VALUE], table[:, COST] = values, costs + 0.05 * test
    return table


def candidates(scale: Scale, x: np.ndarray, wanted: np.ndarray, *, thresholds_only: bool) -> np.ndarray:
    """`x` holds the feature's values, and `wanted` marks the observations that the rule should cover.

    With `thresholds_only`, the only test of a number is `>=`.
    """
    if scale == "flag":
        return np.array([[ABOVE, 0, 0, 1, 0.0]])
    values, group = np.unique(x, return_inverse=True)
    share = np.bincount(group, wanted) / np.bincount(group)
    changes = (share[:-1] != share[1:]) | (share[:-1] % 1 != 0)  # between each value and the next
    whole = scale != "number" and np.abs(values).max() < _LARGEST_EXACT and not (values % 1).any()
    numbers = _round_numbers()[:, 0]
    usable = (numbers >= values[0]) & (numbers <= values[-1])
    if whole:
        usable &= numbers % 1 == 0
    numbers, costs = _round_numbers()[usable].T
    if thresholds_only:
        edges = values[1:][changes & np.isfinite(values[1:])]
        parts = [_thresholds(AT_LEAST, numbers, costs), _thresholds(AT_LEAST, edges, priors.UNLIKELY_NUMBER_COST)]
        return np.concatenate(parts)
    edges = values[:-1][changes & np.isfinite(values[:-1])]
    seen = np.isin(numbers, values)
    parts = [
        _thresholds(ABOVE, numbers, costs),
        _thresholds(ABOVE, edges, priors.UNLIKELY_NUMBER_COST),
        _thresholds(AT_LEAST, numbers, costs),
        _thresholds(EQUAL, numbers[seen], costs[seen] + 1),
    ]
    if whole:
        table = _remainders(scale == "length")
        parts.append(table[table[:, MODULUS] * table[:, TILE] <= np.abs(values).max()])
    return np.concatenate(parts)


def truth(table: np.ndarray, x: np.ndarray) -> np.ndarray:
    """A row for each candidate and a column for each observation. `Condition.holds` is the plain version."""
    test, value, modulus, tile = (table[:, column, None] for column in (TEST, VALUE, MODULUS, TILE))
    subject = np.broadcast_to(x, (len(table), len(x))).copy()
    if (periodic := modulus[:, 0] > 0).any():
        tiles = np.ceil(x / tile[periodic]).astype(np.int64)
        subject[periodic] = tiles % modulus[periodic].astype(np.int64)
    return (subject > value) & (test != EQUAL) | (subject == value) & (test != ABOVE)
