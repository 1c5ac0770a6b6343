"""What a correct kernel may do, and the record of one value's error."""

from __future__ import annotations

import enum
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from workbench.case.dtypes import DTYPES, kind_of
from workbench.formula.evaluation.evaluator import Evaluator
from workbench.formula.language import FUNCTIONS
from workbench.formula.stepwise import can_round
from workbench.formula.tree import Node, call, rebuild, users_of, walk

SIGMAS = 6  # an error within this many standard deviations is noise; chance passes it twice in 10^9 elements
ROUNDING = 0.45  # the standard deviation of one rounding, as a share of the largest that it can be
JUMP_SIGMAS = 4  # where a jump is carried on as a variance, it counts as this many standard deviations


class Practice(enum.Flag):
    """Standard ways to write a kernel that make its error larger."""

    NONE = 0
    LONG_CHAINS = enum.auto()  # a sum adds all its terms one after another
    FAST_EXP = enum.auto()  # exp(x) is exp2(x * log2(e))
    ABSOLUTE_ACTIVATIONS = enum.auto()  # the error of sigmoid, erf or sin is small beside 1, not beside its value
    FOLDED_NORMALISATION = enum.auto()  # (x - mean) * scale is x * scale + shift, so each term is rounded
    NARROW_OPERANDS = enum.auto()  # a matrix product rounds its operands to the 16-bit type of the inputs
    TRUNCATING_PRODUCTS = enum.auto()  # the accumulator of a matrix unit rounds toward zero
    REFERENCE_STEPS = enum.auto()  # values are rounded to 16 bits where the traced reference rounds them
    SUMMED_LOGARITHMS = enum.auto()  # a chunked fold multiplies its factors as the exp of a sum of logarithms
    ROUNDED_GOLDEN = enum.auto()  # a golden of 16 bits or fewer has a rounding error of its own


@dataclass(frozen=True)
class Model:
    practices: Practice = Practice.NONE
    level: float = 1.0  # the share of the practices' errors that this kernel shows
    gain: float = 1.0  # corrects the whole estimate, where real evaluations disagree with it
    measured: bool = False  # long sums are also run in float32, in several orders
    only_sums: bool = False  # elementwise steps add no error of their own
    roundings: dict[Node, str] = field(default_factory=dict)  # for `REFERENCE_STEPS`

    def __contains__(self, practice: Practice) -> bool:
        return bool(practice & self.practices)


@dataclass(frozen=True)
class Error:
    """The error of a node's values. An infinite variance means that any value is possible.

    A value that is used twice brings the same error to both uses, where it may cancel or double. So that part is kept
    with its sign, under the node that it comes from. A near tie gives a jump, which goes only to one side.
    """

    variance: Any = 0.0
    shared: dict[Node, np.ndarray] = field(default_factory=dict)
    jumps: tuple[np.ndarray, np.ndarray] | None = None  # how far below, and how far above

    @property
    def total(self) -> Any:
        """The variance, with the shared parts."""
        return sum((part * part for part in self.shared.values()), self.variance)

    def reach(self, gain: float = 1.0) -> tuple[Any, Any]:
        """How far below and above the real value a correct result may lie."""
        radius = SIGMAS * gain * np.sqrt(self.total)
        if self.jumps is None:
            return radius, radius
        return radius + self.jumps[0], radius + self.jumps[1]

    def smooth(self) -> Error:
        """With the jumps as variance. Many jumps in a sum do not all go the same way."""
        if self.jumps is None:
            return self
        return Error(self.variance + (np.maximum(*self.jumps) / JUMP_SIGMAS) ** 2, self.shared)

    def each(self, change: Callable[[np.ndarray], np.ndarray]) -> Error:
        """With a change of shape applied to each array."""
        if self is EXACT:
            return self
        jumps = self.jumps and (change(self.jumps[0]), change(self.jumps[1]))
        variance = change(self.variance) if np.ndim(self.variance) else self.variance
        return Error(variance, {source: change(part) for source, part in self.shared.items()}, jumps)


EXACT = Error()


def error_of(variance: Any = 0.0, below: Any = 0.0, above: Any = 0.0) -> Error:
    """An error without shared parts; `EXACT` itself if all of it is zero."""
    if np.any(below) or np.any(above):
        return Error(variance, jumps=tuple(np.broadcast_arrays(below, above)))  # type: ignore[arg-type]
    return Error(variance) if np.any(variance) else EXACT


def working_dtype(evaluator: Evaluator) -> np.dtype:
    """The narrowest float in which a correct kernel may work."""
    output, wide = evaluator.output.dtype, DTYPES["float64"]
    given_wide = any(tensor.dtype == wide for tensor in evaluator.case.tensors.values())
    return wide if output == wide or kind_of(output) != "float" and given_wide else DTYPES["float32"]


def is_float32_part(evaluator: Evaluator, node: Node) -> bool:
    """Whether a node ends a part of a float64 formula that works in float32: each float64 tensor is converted first."""
    if node.op != "float32" or node.options or evaluator.tensor(node.args[0]):
        return False
    users = users_of(node)
    wide = [part for part in users if evaluator.tensor(part) and evaluator.type(part).dtype == DTYPES["float64"]]
    return bool(wide) and all(user.op in ("float32", "size", "position") for part in wide for user in users[part])


def in_sequence(evaluator: Evaluator, tree: Node) -> Node:
    """A real evaluation: each step is rounded to the working type, and each sum adds one term after another."""
    working = working_dtype(evaluator).name
    in_float32 = set(walk(*(node for node in walk(tree) if working == "float64" and is_float32_part(evaluator, node))))

    def rounded(old: Node, new: Node) -> Node:
        dtype = "float32" if old in in_float32 else working
        if not can_round(old) or evaluator.type(old).kind != "float":
            return new
        if "accumulate" in FUNCTIONS[old.op].options and not old.get("accumulate"):
            new = new.with_options(accumulate=dtype)
        return call(dtype, new)

    return rebuild(tree, rounded)
