"""Rank edits by the direction of their effect: one that is made in too many places still points toward the error."""

from __future__ import annotations

from collections import Counter

import numpy as np

from workbench.case.dtypes import widen
from workbench.edits.context import Edit

_COSINE_PER_BIT = 0.02  # how much more like the error an edit has to be, for each bit that it costs


class Likeness:
    def __init__(self) -> None:
        self._ranked: list[tuple[float, bytes, Edit]] = []

    def add(self, edits: list[Edit], predicted: np.ndarray, expected: np.ndarray, actual: np.ndarray) -> None:
        """`predicted` has a row for each edit."""
        start = widen(expected).astype(np.float64)
        changes, error = (np.nan_to_num(widen(values) - start, posinf=0, neginf=0) for values in (predicted, actual))
        scale = abs(error) + abs(error).mean()  # so that a large error counts little more than a usual one
        changes, error = changes / scale, error / scale
        cosines = changes @ error / np.sqrt((changes * changes).sum(1) * (error @ error))
        for edit, cosine, effect in zip(edits, cosines, predicted):
            if cosine > 0 and edit.changes:
                self._ranked.append((_COSINE_PER_BIT * edit.cost - cosine, effect.tobytes(), edit))

    def best(self, count: int, alike: int) -> list[Edit]:
        """With at most `alike` that have the same effect."""
        seen, found = Counter[bytes](), []
        for _, effect, edit in sorted(self._ranked, key=lambda entry: entry[0]):
            seen[effect] += 1
            if seen[effect] <= alike:
                found.append(edit)
        return found[:count]
