"""Fit one number anywhere in a formula, by Newton's method on some wrong elements."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from workbench.edits.context import EditContext
from workbench.edits.fit.invert import required
from workbench.formula.evaluation.selection import scattered
from workbench.formula.tree import Node, constant

_MOST_STEPS = 8


def fitted_ranges(
    context: EditContext, node: Node, change: Callable[[Node], Node], start: float, positions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each position, the numbers for which `change(number)` in the node's place gives the output; NaN if none."""
    selection = scattered(context.observed.shape, positions)
    low, high = required(context, context.tree, positions)
    target = (low + high) / 2

    def results(number: float) -> np.ndarray:
        values = context.evaluator.operand(context.replaced({node: change(constant(number))}), selection)
        return np.broadcast_to(values.ravel(), len(positions)).astype(np.float64)

    number = start
    nothing = np.full(len(positions), np.nan)
    misfit = np.inf
    for _ in range(_MOST_STEPS):
        values = results(number)
        nudge = 1e-6 * (abs(number) or 1)
        slopes = (results(number + nudge) - values) / nudge
        estimates = number + (target - values) / slopes
        usable = np.isfinite(estimates)
        if not usable.any():
            return nothing, nothing
        previous, misfit = misfit, float(np.median(abs(target - values)[usable]))
        if misfit >= 0.8 * previous:
            break
        # The median ignores a second defect, and the steepest elements say most.
        steep = usable & (abs(slopes) >= np.median(abs(slopes[usable])))
        number = float(np.median(estimates[steep]))
    width = np.where(usable, (high - low) / 2 / abs(slopes), np.nan)
    return estimates - width, estimates + width
