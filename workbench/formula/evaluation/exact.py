"""Settle with fractions the few results that the working precision leaves in doubt."""

from __future__ import annotations

import numpy as np

from workbench.case.dtypes import bits_of, widen
from workbench.errors import InputError
from workbench.formula.evaluation.evaluator import Evaluator
from workbench.formula.evaluation.selection import Selection, scattered
from workbench.formula.language import FUNCTIONS
from workbench.formula.noise.model import Model, Practice
from workbench.formula.noise.propagate import Noise
from workbench.formula.primitives.convert import convert
from workbench.formula.primitives.elementwise import CONVERSIONS
from workbench.formula.stepwise import can_round
from workbench.formula.tree import Node, walk

_RATIONAL = {
    "add", "subtract", "multiply", "divide", "square", "negative", "abs", "maximum", "minimum", "clip", "where",
    "less", "less_equal", "greater", "greater_equal", "equal", "not_equal", "sum", "mean", "prod", "cumsum", "matmul",
    "max", "min", "size", "position", "variable", "constant", *CONVERSIONS,
}  # fmt: skip
_MOST_TERMS = 1 << 22  # in an output that is checked for doubts
_MOST_FRACTIONS = 1 << 12


def _is_rational(node: Node) -> bool:
    moves = node.op in FUNCTIONS and FUNCTIONS[node.op].family == "move" and node.op != "store"
    return moves or node.op in _RATIONAL and not node.get("accumulate")


def may_be_in_doubt(evaluator: Evaluator, root: Node) -> bool:
    nodes = walk(root)
    if evaluator.output.size * evaluator.work(root) > _MOST_TERMS:
        return False
    if not all(_is_rational(node) for node in nodes):
        return False
    rounded = {root, *(node.args[0] for node in nodes if node.op in CONVERSIONS and not node.get("round"))}

    def harmless(step: Node) -> bool:
        # One basic operation on float32 values or narrower, rounded at once, cannot be rounded twice to any effect.
        narrow = all(getattr(evaluator.type(arg).dtype, "itemsize", 8) <= 4 for arg in step.args)
        return narrow and step in rounded and FUNCTIONS[step.op].family == "map"

    return any(can_round(node) and evaluator.type(node).kind == "float" and not harmless(node) for node in nodes)


def refine_exactly(evaluator: Evaluator, root: Node, block: tuple[int, Selection], values: np.ndarray) -> np.ndarray:
    """A block's stored values, corrected where cancellation or a near tie defeated the working precision."""
    noise = Noise(evaluator, root, Model(Practice.LONG_CHAINS), of_evaluator=True)
    middle, (below, above) = noise.values(root, block[1]), noise.operand(root, block[1]).reach()
    low, high = (np.broadcast_to(end, values.shape).ravel() for end in (middle - below, middle + above))
    doubts = np.flatnonzero(
        (bits_of(convert(low, values.dtype)) != bits_of(convert(high, values.dtype))) & (low < high)
    )
    doubts = doubts[np.argsort((low - high)[doubts] / (abs(low) + abs(high))[doubts])]
    doubts = doubts[: max(_MOST_FRACTIONS // evaluator.work(root), evaluator.work(root) <= 16 * _MOST_FRACTIONS)]
    if not len(doubts):
        return values
    exact = Evaluator(evaluator.case, evaluator.name, object)
    try:
        results = exact.stored(root, scattered(evaluator.output.shape, block[0] + doubts)).ravel()
    except (InputError, ValueError, OverflowError):  # a fraction cannot be infinite or NaN
        return values
    values = values.copy()
    differs = widen(values.flat[doubts]) != widen(results)  # and it has no sign of zero
    values.flat[doubts[differs]] = results[differs]
    return values
