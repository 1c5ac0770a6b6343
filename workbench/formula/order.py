"""Sums in a stated order, rounded to the accumulator's dtype after each addition.

An order is one of these names, or a tuple that nests them:
  "sequential", "reverse"       one term after another
  "pairwise"                    neighbours are added, then neighbouring pairs, and so on
  "halving"                     the second half is added to the first, and so on
  "exact"                       no rounding until the end
  "numpy"                       NumPy's pairwise sum
  ("blocks", n, inner, outer)   `inner` sums each run of n terms, and `outer` sums the results
  ("lanes", n, inner, outer)    `inner` sums terms i, i + n, i + 2n, ..., and `outer` sums the n lanes
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.errors import InputError
from workbench.formula.convert import convert


@dataclass(frozen=True)
class Accumulator:
    dtype: np.dtype
    fused: bool  # a term is added as it is, not rounded to the accumulator's dtype first

    def rounded(self, values: np.ndarray) -> np.ndarray:
        return convert(values, self.dtype).astype(np.float64)

    def add(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return self.rounded(a + b if self.fused else self.rounded(a) + self.rounded(b))

    def running(self, terms: np.ndarray) -> np.ndarray:
        """Every partial sum along the last axis."""
        narrowed = convert(terms, self.dtype)
        if not self.fused or np.array_equal(narrowed, terms):
            return np.add.accumulate(narrowed, axis=-1)
        totals = narrowed.astype(np.float64)
        for k in range(1, terms.shape[-1]):
            totals[..., k] = self.rounded(totals[..., k - 1] + terms[..., k])
        return totals


def ordered_sum(terms: np.ndarray, accumulator: Accumulator, order: Any) -> np.ndarray:
    """Sum along the last axis."""
    name, *parameters = order if isinstance(order, tuple) and order else (order,)
    if name not in _ORDERS:
        raise InputError(f"unknown order {name!r}; use one of {', '.join(_ORDERS)}")
    return _ORDERS[name](terms, accumulator, *parameters) if terms.shape[-1] else terms.sum(-1)


def _sequential(terms: np.ndarray, accumulator: Accumulator) -> np.ndarray:
    return accumulator.running(terms)[..., -1].astype(np.float64)


def _pairwise(terms: np.ndarray, accumulator: Accumulator) -> np.ndarray:
    while (n := terms.shape[-1]) > 1:
        pairs = accumulator.add(terms[..., : n - 1 : 2], terms[..., 1::2])
        terms = np.concatenate([pairs, terms[..., n // 2 * 2 :]], axis=-1)
    return terms[..., 0]


def _halving(terms: np.ndarray, accumulator: Accumulator) -> np.ndarray:
    while (n := terms.shape[-1]) > 1:
        half = 1 << (n - 1).bit_length() - 1
        pairs = accumulator.add(terms[..., : n - half], terms[..., half:])
        terms = np.concatenate([pairs, terms[..., n - half : half]], axis=-1)
    return terms[..., 0]


def _numpy(terms: np.ndarray, accumulator: Accumulator) -> np.ndarray:
    n = terms.shape[-1]
    if n < 8:
        return _sequential(terms, accumulator)
    if n > 128:
        half = n // 16 * 8
        if 2 * half == n:
            halves = _numpy(terms.reshape(*terms.shape[:-1], 2, half), accumulator)
            return accumulator.add(halves[..., 0], halves[..., 1])
        return accumulator.add(_numpy(terms[..., :half], accumulator), _numpy(terms[..., half:], accumulator))
    body = _lanes(terms[..., : n // 8 * 8], accumulator, 8, "sequential", "pairwise")
    return _sequential(np.concatenate([body[..., None], terms[..., n // 8 * 8 :]], axis=-1), accumulator)


def _in_rows(terms: np.ndarray, width: int) -> np.ndarray:
    """Padded with -0.0, which changes no sum, and cut into rows."""
    if width < 1:
        raise InputError("an order needs at least one term in each block and at least one lane")
    width = min(width, terms.shape[-1])
    padding = np.full((*terms.shape[:-1], -terms.shape[-1] % width), -0.0)
    return np.concatenate([terms, padding], axis=-1).reshape(*terms.shape[:-1], -1, width)


def _blocks(terms: np.ndarray, accumulator: Accumulator, size: int, inner: Any, outer: Any) -> np.ndarray:
    return ordered_sum(ordered_sum(_in_rows(terms, size), accumulator, inner), accumulator, outer)


def _lanes(terms: np.ndarray, accumulator: Accumulator, count: int, inner: Any, outer: Any) -> np.ndarray:
    return ordered_sum(ordered_sum(_in_rows(terms, count).swapaxes(-1, -2), accumulator, inner), accumulator, outer)


_ORDERS: dict[str, Callable[..., np.ndarray]] = {
    "sequential": _sequential,
    "reverse": lambda terms, accumulator: _sequential(terms[..., ::-1], accumulator),
    "pairwise": _pairwise,
    "halving": _halving,
    "exact": lambda terms, accumulator: terms.sum(-1),
    "numpy": _numpy,
    "blocks": _blocks,
    "lanes": _lanes,
}
