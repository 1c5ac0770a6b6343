"""Whether a trace gives what the function gave."""

from __future__ import annotations

import numpy as np

from workbench.case import Case, Output, Tensor
from workbench.case.dtypes import float_format, kind_of, widen
from workbench.formula.evaluation.evaluator import Evaluator
from workbench.formula.evaluation.selection import Selection, blocks, pick
from workbench.formula.listing import Listing
from workbench.formula.noise.model import SIGMAS, Model, Practice
from workbench.formula.noise.propagate import Noise
from workbench.formula.primitives.convert import convert
from workbench.formula.tree import Node, call, substitute, variable, walk
from workbench.messages import tr
from workbench.trace.record import Trace, Untraceable

_BLOCK, _MOST_BLOCKS = 1 << 16, 8
_ROUNDINGS = 8  # of a 16-bit result
_FINEST = 2.0**-13  # the tolerance for wider results, which leaves room for long sums


class Disagreement(Untraceable):
    pass


def agrees(found: np.ndarray, wanted: np.ndarray, share: float = 1.0, slack: np.ndarray | float = 0.0) -> bool:
    """Whether this share of the elements are as near as the library's rounding errors explain. NaN equals NaN."""
    if np.any(slack) and kind_of(wanted.dtype) == "float":
        found = np.where(np.isnan(widen(wanted)), found, np.clip(widen(wanted), found - slack, found + slack))
    stored, real = widen(convert(found, wanted.dtype)), widen(wanted)
    same = (stored == real) | (stored != stored) & (real != real)
    if same.all() or kind_of(wanted.dtype) != "float" or wanted.itemsize == 1:
        return bool(same.sum() >= share * same.size)
    form, size = float_format(wanted.dtype), np.abs(real.astype(np.float64))
    typical = size[np.isfinite(size)].mean() if np.isfinite(size).any() else 0.0
    tolerance = max(_ROUNDINGS * 2.0 ** -(form.mantissa + 1), _FINEST)
    near = abs(found.astype(np.float64) - real) <= tolerance * (size + typical) + 2.0**form.min_exponent
    return bool((same | near & np.isfinite(real)).sum() >= share * same.size)


def gives(case: Case, tree: Node, wanted: np.ndarray, share: float = 1.0) -> bool:
    """Whether a tree has these values. Of a large tensor, blocks from one end to the other are compared."""
    evaluator = Evaluator(case.replace(outputs=Output.blank(wanted.dtype, wanted.shape), lists={}), "y")
    if evaluator.type(tree).shape != wanted.shape:
        return False
    size = _BLOCK if evaluator.work(tree) == 1 else min(evaluator.block_size(tree) // 16 + 1, _BLOCK)
    parts = [block for _, block in blocks(wanted.shape, size)] if wanted.size else []
    chosen = np.linspace(0, len(parts) - 1, min(len(parts), _MOST_BLOCKS)).astype(int)
    with np.errstate(all="ignore"):
        return all(_gives_in(evaluator, tree, parts[k], pick(wanted, parts[k]), share) for k in chosen)


def _gives_in(evaluator: Evaluator, tree: Node, block: Selection, wanted: np.ndarray, share: float) -> bool:
    found = evaluator.spread_over(tree, block)
    if agrees(found, wanted, share):
        return True
    # Where terms cancel, the library's order of summation decides the result. No reference means to rely on that.
    noise = Noise(evaluator, tree, Model(Practice.LONG_CHAINS, only_sums=True))
    slack = SIGMAS * np.sqrt(noise.operand(tree, block).total)
    return agrees(found, wanted, share, np.where(np.isfinite(slack), slack, 0))


def inspects_a_rounding(case: Case, listing: Listing) -> bool:
    """Whether a step asks what a rounding to 16 bits did: if it overflowed, or gave zero, or how far it moved a value.

    A formula leaves such roundings out, so it would give the same answer whatever the values are.
    """
    evaluator = Evaluator(case, next(iter(case.outputs)))
    for node in walk(*listing.program.values()):
        if not node.args or (dtype := listing.rounded.get(value := node.args[0])) is None:
            continue
        with_itself = node.op in ("subtract", "equal", "not_equal") and node.args[1] is value
        with_constant = node.op in ("equal", "not_equal") and node.args[1].op == "constant"
        if with_itself or with_constant or node.op in ("isinf", "isfinite"):
            rounded = node.with_args(call(dtype, value), *node.args[1:])
            if not np.array_equal(evaluator.full(rounded), evaluator.full(node)):
                return True
    return False


class StepCheck:
    """Checks each step on the operands that the library really had, so that a tie cannot grow into a difference."""

    def __init__(self, case: Case) -> None:
        self._case = case
        self._kept: dict[Node, Node] = {}

    def verify(self, node: Node, values: np.ndarray) -> None:
        step = substitute(node, self._kept)
        if not gives(self._case, step, values) and not self._differs_in_ties(step, values):
            raise Disagreement(tr("the formula that was recorded does not give its result"))

    def checked(self, node: Node, values: np.ndarray) -> Node:
        """The node, with a conversion if its integers wrapped."""
        # An opaque step is run again in 32 bits, and some operations are far less accurate in 16.
        if not (node.op == "opaque" and kind_of(values.dtype) == "float" and values.itemsize == 2):
            self.verify(node, values)
        if values.dtype == np.int64 and node.args:
            exact = Evaluator(self._case, "y").full(substitute(node, self._kept))
            node = call("int64", node) if exact.dtype == object and (exact != values).any() else node
        if node.op != "constant":
            trace: Trace = self._case.trace
            name = f"step {len(trace.held)}"
            trace.held[name], self._kept[node] = Tensor.of(values.copy()), variable(name)
        return node

    def _differs_in_ties(self, step: Node, indexes: np.ndarray) -> bool:
        """Whether a sort's indexes choose equal values."""
        order = step.args[0] if step.op == "subscript" else step
        if order.op != "argsort":
            return False
        evaluator = Evaluator(self._case, "y")
        lines, axis = evaluator.full(order.args[0]), order.get("axis", -1)
        own, other = (widen(np.take_along_axis(lines, chosen, axis)) for chosen in (evaluator.full(step), indexes))
        return np.array_equal(own, other, equal_nan=True)
