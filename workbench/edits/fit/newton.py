"""Fit one number anywhere in a formula, by Newton's method on some wrong elements."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from workbench.edits.context import EditContext
from workbench.edits.fit.invert import required
from workbench.formula.evaluation.selection import scattered
from workbench.formula.tree import Node, constant

_MOST_STEPS = 8
_RATIOS = (2, 2 ** (1 / 8), 2 ** (1 / 64))  # between the numbers of each scan
_REACH = 10  # numbers on each side
_NEAR = 2.0**-8  # of the usual size of the output


def _results(
    context: EditContext, node: Node, change: Callable[[Node], Node], positions: np.ndarray, number: float
) -> np.ndarray:
    tree = context.replaced({node: change(constant(number))})
    values = context.evaluator.operand(tree, scattered(context.observed.shape, positions))
    return np.broadcast_to(values.ravel(), len(positions)).astype(np.float64)


def scanned(context: EditContext, node: Node, start: float, positions: np.ndarray) -> float:
    """A start for Newton's method, where the output goes up and down with a number, as it does with one in an angle."""
    target = np.mean(required(context, context.tree, positions), axis=0)
    least = np.median(abs(target)) * _NEAR

    def misfit(number: float) -> float:
        # With logarithms, the few elements that change slowly can show the way while the others are still far out.
        errors = abs(_results(context, node, lambda new: new, positions, number) - target)
        return float(np.nan_to_num(np.log(errors + least).sum(), nan=np.inf))

    for ratio in _RATIOS:
        start = min((start * ratio**power for power in range(-_REACH, _REACH + 1)), key=misfit)
    return start


def fitted_ranges(
    context: EditContext, node: Node, change: Callable[[Node], Node], start: float, positions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each position, the numbers for which `change(number)` in the node's place gives the output; NaN if none."""
    low, high = required(context, context.tree, positions)
    target = (low + high) / 2

    results = functools.partial(_results, context, node, change, positions)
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
