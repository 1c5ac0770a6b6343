"""Sums in a stated order, rounded to the accumulator's dtype after each addition.

An order is one of these names, or a tuple that nests them:
  "sequential", "reverse"       one term after another
  "pairwise"                    neighbours are added, then neighbouring pairs, and so on
  "halving"                     the second half is added to the first, and so on
  "exact"                       no rounding until the end
  "numpy"                       NumPy's pairwise sum
  "kahan"                       one after another, each corrected by the last addition's error
  ("blocks", n, inner, outer)   `inner` sums each run of n terms, and `outer` sums the results
  ("lanes", n, inner, outer)    `inner` sums terms i, i + n, i + 2n, ..., and `outer` sums the n lanes
  ("steps", n, inner)           a multi-term adder: `inner` sums the total so far and the next n terms
  ("aligned", bits, rounding)   for `steps`: each term is cut to `bits` bits below the largest one's leading bit,
                                and their exact sum is rounded in that way ("even" or "zero")
  ("split", n, head, tail)      `head` sums the first n terms, `tail` the others, and the two are added
  ("first", n, head, rest)      `head` sums the first n terms, and `rest` sums that result and the others
  ("bisect", n, inner)          cut in two until at most n terms are left for `inner`; a fourth member, "up",
                                gives the odd term to the first half
  ("in", dtype, inner)          `inner` has an accumulator of its own
  ("terms", dtype, inner)       each term is rounded to `dtype` first
  ("tree", "0 2+1 3++")         any tree, in postfix: see `postfix.py`

A term that needs more than float64, such as a fused product of two of them, is carried as a complex number:
the nearest float64 is its real part and the remainder its imaginary part. It is then sliced like any other.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from workbench.case.dtypes import dtype_named, kind_of
from workbench.errors import InputError
from workbench.formula.primitives import postfix
from workbench.formula.primitives.convert import convert
from workbench.messages import listed, tr

_ONLY_FOR_SUMS = ("kahan", "steps", "aligned", "tree")


@dataclass(frozen=True)
class Accumulator:
    dtype: np.dtype
    fused: bool  # a term is added as it is, not rounded to the accumulator's dtype first
    operation: np.ufunc = np.add  # or `np.multiply`, for the factors of a product

    def rounded(self, values: np.ndarray) -> np.ndarray:
        return convert(values.real, self.dtype).astype(np.float64)

    def add(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        if not self.fused:
            return self.rounded(self.operation(self.rounded(a), self.rounded(b)))
        return self.rounded(_add_wide(a, b) if "c" in (a.dtype.kind, b.dtype.kind) else a + b)

    def running(self, terms: np.ndarray) -> np.ndarray:
        """Every partial sum along the last axis."""
        narrowed = convert(terms.real, self.dtype)
        if not self.fused or np.array_equal(narrowed, terms):
            return self.operation.accumulate(narrowed, axis=-1)
        totals = narrowed.astype(np.float64)
        for k in range(1, terms.shape[-1]):
            totals[..., k] = self.add(totals[..., k - 1], terms[..., k])
        return totals

    def exact(self, terms: np.ndarray) -> np.ndarray:
        """The sum along the last axis, rounded only to float64."""
        if self.operation is np.multiply:
            return terms.prod(-1)
        terms = np.concatenate([terms.real, terms.imag], axis=-1) if terms.dtype.kind == "c" else terms
        totals, sizes = np.array(terms.sum(-1)), np.abs(terms).sum(-1)
        # A narrower accumulator hides float64's own error, unless the terms nearly cancel.
        doubtful = np.isfinite(sizes) & ((np.abs(totals) < sizes / 4096) | (self.dtype == np.float64))
        totals[doubtful] = [math.fsum(row) for row in terms[doubtful].tolist()]
        return totals

    def of(self, dtype: Any) -> Accumulator:
        if kind_of(found := dtype_named(dtype)) != "float":
            raise InputError(tr("an order can round only to a float dtype, not {found}", found=found.name))
        return replace(self, dtype=found)


def ordered_sum(terms: np.ndarray, accumulator: Accumulator, order: Any) -> np.ndarray:
    """Sum along the last axis."""
    return _sum(terms, accumulator, order).real


def ordered_dot(a: np.ndarray, b: np.ndarray, accumulator: Accumulator, order: Any) -> np.ndarray:
    """Sum the products along the last axis. A fused product is not rounded, even one of two float64 values."""
    a, b = a.astype(np.float64), b.astype(np.float64)
    terms = a * b
    if accumulator.fused:
        (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
        if a_low.any() or b_low.any():
            terms = _wide(terms, a_high * b_high - terms + a_high * b_low + a_low * b_high + a_low * b_low)
    return ordered_sum(terms, accumulator, order)


def _halves(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two parts of 26 bits each, whose products are exact."""
    fraction, exponent = np.frexp(values)
    high = np.ldexp(np.rint(fraction * 2.0**26), exponent - 26)
    return high, values - high


def _wide(nearest: np.ndarray, remainder: np.ndarray) -> np.ndarray:
    values = np.array(nearest, np.complex128)
    values.imag = np.where(np.isfinite(remainder), remainder, 0)
    return values


def _two_sum(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    nearest = a + b
    from_b = nearest - a
    return _wide(nearest, (a - (nearest - from_b)) + (b - from_b))


def _add_wide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    leading = _two_sum(a.real, b.real)
    remainder = leading.imag + (a.imag + b.imag)
    return _two_sum(leading.real, np.where(remainder == 0, -0.0, remainder))


def _sum(terms: np.ndarray, accumulator: Accumulator, order: Any) -> np.ndarray:
    name, *parameters = order if isinstance(order, tuple) and order else (order,)
    if name not in _ORDERS:
        raise InputError(tr("unknown order {name!r}; use one of {names}", name=name, names=listed(_ORDERS)))
    if accumulator.operation is np.multiply and name in _ONLY_FOR_SUMS:
        raise InputError(tr("the order {name!r} is only for sums; use another", name=name))
    if not terms.shape[-1]:
        return accumulator.operation.reduce(terms, axis=-1)
    return _ORDERS[name](terms, accumulator, *parameters)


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


def _kahan(terms: np.ndarray, accumulator: Accumulator) -> np.ndarray:
    total = error = np.zeros(terms.shape[:-1])
    for term in np.moveaxis(terms, -1, 0):
        corrected = accumulator.add(term, -error)
        previous, total = total, accumulator.add(total, corrected)
        error = accumulator.add(accumulator.add(total, -previous), -corrected)
    return total


def _in_rows(terms: np.ndarray, width: int, accumulator: Accumulator) -> np.ndarray:
    """Padded with a term that changes no result, and cut into rows."""
    if width < 1:
        raise InputError(tr("an order needs at least one term in each block and at least one lane"))
    width = min(width, terms.shape[-1])
    padding = np.full((*terms.shape[:-1], -terms.shape[-1] % width), -0.0 if accumulator.operation is np.add else 1.0)
    return np.concatenate([terms, padding], axis=-1).reshape(*terms.shape[:-1], -1, width)


def _blocks(terms: np.ndarray, accumulator: Accumulator, size: int, inner: Any, outer: Any) -> np.ndarray:
    return _sum(_sum(_in_rows(terms, size, accumulator), accumulator, inner), accumulator, outer)


def _lanes(terms: np.ndarray, accumulator: Accumulator, count: int, inner: Any, outer: Any) -> np.ndarray:
    return _sum(_sum(_in_rows(terms, count, accumulator).swapaxes(-1, -2), accumulator, inner), accumulator, outer)


def _steps(terms: np.ndarray, accumulator: Accumulator, size: int, inner: Any) -> np.ndarray:
    total = np.full(terms.shape[:-1], -0.0)
    for group in np.moveaxis(_in_rows(terms, size, accumulator), -2, 0):
        total = accumulator.rounded(_sum(np.concatenate([total[..., None], group], axis=-1), accumulator, inner))
    return total


def _aligned(terms: np.ndarray, accumulator: Accumulator, bits: int, rounding: str) -> np.ndarray:
    last_place = np.frexp(np.abs(terms.real).max(-1))[1] - 1 - bits
    total = np.ldexp(np.trunc(np.ldexp(terms.real, -last_place[..., None])).sum(-1), last_place)
    return convert(total, accumulator.dtype, round=rounding).astype(np.float64)


def _first(terms: np.ndarray, accumulator: Accumulator, count: int, head: Any, rest: Any) -> np.ndarray:
    start = _sum(terms[..., :count], accumulator, head)
    return _sum(np.concatenate([start[..., None], terms[..., count:]], axis=-1), accumulator, rest)


def _split(terms: np.ndarray, accumulator: Accumulator, count: int, head: Any, tail: Any) -> np.ndarray:
    return accumulator.add(_sum(terms[..., :count], accumulator, head), _sum(terms[..., count:], accumulator, tail))


def _bisect(terms: np.ndarray, accumulator: Accumulator, size: int, inner: Any, odd: str = "down") -> np.ndarray:
    if odd not in ("down", "up") or size < 1:
        raise InputError(tr('"bisect" takes a size of at least 1, an order, and "down" or "up"'))
    n, again = terms.shape[-1], ("bisect", size, inner, odd)
    if n <= size:
        return _sum(terms, accumulator, inner)
    if n % 2:
        return _split(terms, accumulator, n // 2 + (odd == "up"), again, again)
    return _blocks(terms, accumulator, n // 2, again, "pairwise")


def _own_accumulator(terms: np.ndarray, accumulator: Accumulator, dtype: str, inner: Any) -> np.ndarray:
    own = accumulator.of(dtype)
    return own.rounded(_sum(terms, own, inner))


def _tree(terms: np.ndarray, accumulator: Accumulator, text: str) -> np.ndarray:
    columns, stack = np.moveaxis(terms, -1, 0), []
    for step in postfix.steps(text, len(columns)):
        if isinstance(step, int):
            stack.append(columns[step])
        elif step == "+":
            stack.append(accumulator.add(stack.pop(-2), stack.pop()))
        elif step == "&":
            stack.append(_add_wide(stack.pop(-2), stack.pop()))
        else:
            stack.append(accumulator.of(postfix.DTYPES[step]).rounded(stack.pop()))
    return stack[0]


_ORDERS: dict[str, Callable[..., np.ndarray]] = {
    "sequential": _sequential,
    "reverse": lambda terms, accumulator: _sequential(terms[..., ::-1], accumulator),
    "pairwise": _pairwise,
    "halving": _halving,
    "exact": lambda terms, accumulator: accumulator.exact(terms),
    "numpy": _numpy,
    "kahan": _kahan,
    "blocks": _blocks,
    "lanes": _lanes,
    "steps": _steps,
    "aligned": _aligned,
    "split": _split,
    "first": _first,
    "bisect": _bisect,
    "in": _own_accumulator,
    "terms": lambda terms, accumulator, dtype, inner: _sum(accumulator.of(dtype).rounded(terms), accumulator, inner),
    "tree": _tree,
}
