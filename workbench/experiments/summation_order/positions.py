"""The outputs that share an order, as a condition on their position.

This is no learned rule: the condition must be exact for any set of outputs, however irregular.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from workbench.formula.parse import expression
from workbench.formula.tree import Node, call


def region(mask: np.ndarray, axis: int = 0) -> str:
    """A condition on the output's position that holds where the mask does."""
    if not mask.ndim:
        return ""
    slices, kinds = np.unique(mask.reshape(len(mask), -1), axis=0, return_inverse=True)
    parts = []
    for kind, pattern in enumerate(slices):
        if pattern.any():
            both = (_along(kinds.ravel() == kind, axis), region(pattern.reshape(mask.shape[1:]), axis + 1))
            parts.append(_joined(" & ", both))
    return _joined(" | ", parts)


def _along(chosen: np.ndarray, axis: int) -> str:
    def within(mask: np.ndarray, index: str) -> str:
        edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2).tolist()
        bounds = ((f"{index} >= {a}" if a else "", f"{index} < {b}" if b < len(mask) else "") for a, b in edges)
        return _joined(" | ", [_joined(" & ", pair) for pair in bounds])

    position = f"position({axis})"
    first, last = np.flatnonzero(chosen)[[0, -1]].tolist()
    indexes = np.arange(len(chosen))
    texts = [within(chosen, position)]
    extent = (first <= indexes) & (indexes <= last)
    for period in range(2, min((last - first) // 2, 256) + 1):
        pattern = np.bincount(indexes[chosen] % period, minlength=period) > 0
        if np.array_equal(pattern[indexes % period] & extent, chosen):
            texts.append(_joined(" & ", [within(extent, position), within(pattern, f"{position} % {period}")]))
    return min(texts, key=len)


def _joined(operator: str, parts: Sequence[str]) -> str:
    parts = [part for part in parts if part]
    return parts[0] if len(parts) == 1 else operator.join(f"({part})" for part in parts)


def piecewise(trees: Sequence[Node], conditions: Sequence[str]) -> Node:
    """The first tree wherever no other's condition holds."""
    others = zip(trees[1:], conditions[1:])
    return functools.reduce(lambda rest, own: call("where", expression(own[1]), own[0], rest), others, trees[0])
