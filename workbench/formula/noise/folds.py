"""The error of a fold. It is a fold itself: each step adds its own error, and the later factors scale it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.case.dtypes import bit_width, float_format
from workbench.formula.evaluation.selection import Selection, lengths
from workbench.formula.noise.model import ROUNDING, SIGMAS, Error, Practice, error_of
from workbench.formula.noise.sums import SHORT_CHAIN
from workbench.formula.primitives.scans import folded, line_axis, lines_through, selected
from workbench.formula.tree import Node

if TYPE_CHECKING:
    from workbench.formula.noise.propagate import Noise


def error(noise: Noise, node: Node, selection: Selection) -> Error:
    call = noise.evaluator.call(node, selection)
    axis = line_axis(call)
    lines = lines_through(call, axis)

    def lined(values: Any) -> np.ndarray:
        return np.moveaxis(np.broadcast_to(values, lengths(lines)), axis + 1, -1)

    x, factor, start = (lined(noise.values(arg, lines)) for arg in node.args)
    of_x, of_factor, of_start = (noise.operand(arg, lines).smooth().each(lined) for arg in node.args)
    before, after = (folded(call, x, factor, start, exclusive=side, accumulate=None) for side in (True, False))
    roundings = (factor * before) ** 2 + after**2
    if Practice.SUMMED_LOGARITHMS in noise.model:
        logarithms = np.nan_to_num(np.log(abs(factor)), posinf=0, neginf=0)
        largest = np.median(abs(logarithms), -1, keepdims=True) * min(x.shape[-1], SHORT_CHAIN) + abs(logarithms)
        roundings = roundings + (noise.model.level * largest) ** 2 * ((factor * before) ** 2 + x * x)
    step = (ROUNDING * noise.unit) ** 2 * roundings + of_x.total + of_factor.total * before**2
    if (held := call.options["accumulate"]) is not None and bit_width(held) < bit_width(noise.dtype):
        # The formula states each rounding, but a small change in a term can tip one of them the other way.
        step = step + (2.0 ** -float_format(held).mantissa / SIGMAS * after) ** 2
    variance = folded(call, step, factor**2, np.asarray(of_start.total), accumulate=None)
    # An error that every step shares, such as that of a constant decay, adds up in one direction.
    for operand, slope in ((of_x, 1), (of_factor, before)):
        for source, share in operand.shared.items():
            shape = noise.evaluator.type(source).shape
            if ((1,) * (len(lines) - len(shape)) + shape)[axis] == 1:
                variance = variance + folded(call, share * slope, factor, np.zeros(1), accumulate=None) ** 2
    return error_of(selected(call, np.where(np.isfinite(after) & ~np.isnan(variance), variance, 0), axis))
