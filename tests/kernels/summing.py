"""Sums in plain NumPy, sharing no code with the workbench. Each adds along the last axis in its input's dtype."""

import math
from fractions import Fraction

import numpy as np


def sequential(x):
    return np.add.accumulate(x, axis=-1)[..., -1]


def bisected(x):
    n = x.shape[-1]
    return x[..., 0] if n == 1 else bisected(x[..., : n // 2]) + bisected(x[..., n // 2 :])


def in_lanes(x, lanes, join=bisected):
    """Whole vectors in lanes, then the leftover terms one by one."""
    whole = x.shape[-1] // lanes * lanes
    total = join(sequential(x[..., :whole].reshape(*x.shape[:-1], -1, lanes).swapaxes(-1, -2)))
    return sequential(np.concatenate([total[..., None], x[..., whole:]], axis=-1))


def partial_sums(x, size, inner=sequential):
    return np.stack([inner(x[..., at : at + size]) for at in range(0, x.shape[-1], size)], axis=-1)


def random_tree(terms, seed):
    random = np.random.default_rng(seed)
    picks = [(random.integers(left), random.integers(left - 1)) for left in range(terms, 1, -1)]

    def kernel(x):
        values = list(np.moveaxis(x, -1, 0))
        for first, second in picks:
            values.append(values.pop(first) + values.pop(second))
        return values[0]

    return kernel


def kahan(x):
    total = error = np.zeros(x.shape[:-1], x.dtype)
    for term in np.moveaxis(x, -1, 0):
        corrected = term - error
        error, total = ((total + corrected) - total) - corrected, total + corrected
    return total


def exact_adder(terms, width):
    """Adds `width` float64 terms to a float32 total in one exact step."""
    total = np.zeros(terms.shape[:-1], np.float32)
    for at in range(0, terms.shape[-1], width):
        group = np.concatenate([total[..., None], terms[..., at : at + width]], axis=-1, dtype=np.float64)
        total = np.apply_along_axis(math.fsum, -1, group).astype(np.float32)
    return total


def truncating_adder(terms, width):
    """As matrix units are described: each step keeps 24 bits below its largest term's first, and never rounds up."""

    def step(group):
        unit = 2.0 ** (math.frexp(max(map(abs, group)))[1] - 25)
        whole = sum(int(term / unit) for term in group)
        dropped = max(abs(whole).bit_length() - 24, 0)
        return math.copysign(abs(whole) >> dropped << dropped, whole) * unit

    total = np.zeros(terms.shape[:-1])
    for at in range(0, terms.shape[-1], width):
        total = np.apply_along_axis(step, -1, np.concatenate([total[..., None], terms[..., at : at + width]], axis=-1))
    return total.astype(np.float32)


def fused_matmul(a, b):
    total = np.zeros((len(a), b.shape[1]), np.float32)
    for column, row in zip(a.T.astype(np.float64), b.astype(np.float64)):
        total = (total + np.outer(column, row)).astype(np.float32)
    return total


def fused_dot64(a, b):
    total = 0.0
    for x, y in zip(a.tolist(), b.tolist()):
        total = float(Fraction(total) + Fraction(x) * Fraction(y))
    return np.float64(total)
