"""What a formula function is, and what it is given when it runs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from workbench.case import Shape
from workbench.case.dtypes import Kind
from workbench.errors import InputError
from workbench.formula.evaluation.selection import Selection
from workbench.formula.tree import Node
from workbench.messages import tr

if TYPE_CHECKING:
    from workbench.formula.evaluation.evaluator import Evaluator

REQUIRED: Any = object()
DTYPE_OPTIONS = ("dtype", "accumulate")
ADDING = ("sum", "product", "fold")  # the families that round in an accumulator
LAZY_OPTIONS = ("times", "source", "of")  # trees that the function evaluates itself


@dataclass(frozen=True)
class Function:
    """One entry of the formula language.

    The family says how an operand's uncertainty reaches the result:
      map      element by element, with broadcasting; `run` takes the operands' values
      move     values are only rearranged
      sum      linear in its operands together
      product  linear in each operand, or each term, on its own
      fold     a state is scaled and added to, step by step
      extreme  values are compared and one is chosen
      rank     the index of such a choice
      source   has no operands
    Outside `map`, `run` takes a `Call` and returns the values on its selection or, if `whole`, the whole tensor.
    """

    family: Literal["map", "move", "sum", "product", "fold", "extreme", "rank", "source"]
    run: Callable[..., Any]
    operands: tuple[str, ...] = ("x",)  # "*" stands for a list of any length
    options: dict[str, Any] = field(default_factory=dict)  # with their defaults, in positional order
    shape: Callable[[Call], Shape] | None = None  # by default, that of the operands broadcast together
    kind: Kind | Literal["number", "same"] = "number"  # "number" turns bool into int; "same" keeps it
    ulps: float = 0  # a sound kernel's error in one float result; 0 for an operation that cannot round
    growth: Callable[..., float] = max  # the largest integer result, from the largest operands
    wraps: bool = False  # the low bits of an integer result follow from the low bits of the operands
    commutative: bool = False
    scans: bool = False  # each result depends on a whole line of the operand, which has the result's shape
    whole: bool = False
    terms: Callable[[Call], int] | None = None  # how many terms go into each result


@dataclass(frozen=True)
class Type:
    shape: Shape
    kind: Kind
    dtype: np.dtype | None = None  # a dtype that is known to hold every value
    options: dict[str, Any] = field(default_factory=dict)  # the node's, with defaults filled in and scalars resolved
    per_point: bool = False  # it depends on a leaf that has a value for each point of one selection


@dataclass
class Call:
    """A function's view of the evaluation. The noise estimate reruns a function with other `at` and `full`."""

    evaluator: Evaluator
    node: Node
    options: dict[str, Any]
    at: Callable[[Node, Selection], np.ndarray]
    full: Callable[[Node], np.ndarray]
    selection: Selection = ()
    missing: Any = 0  # what a read outside the storage gives
    index: np.ndarray | None = None  # in place of the index operand

    @property
    def shapes(self) -> list[Shape]:
        return [self.evaluator.type(arg).shape for arg in self.node.args]

    @property
    def shape(self) -> Shape:
        return self.evaluator.type(self.node).shape

    def axis(self) -> int:
        return np.lib.array_utils.normalize_axis_index(self.options["axis"], len(self.shapes[0]))

    def axes(self) -> tuple[int, ...]:
        rank, axis = len(self.shapes[0]), self.options["axis"]
        every = axis is None or rank == 0
        return tuple(range(rank)) if every else tuple(sorted(np.lib.array_utils.normalize_axis_tuple(axis, rank)))

    def indexes(self, operand: int) -> np.ndarray:
        """An operand that holds indexes, which `at` and `full` never replace."""
        if self.evaluator.type(self.node.args[operand]).kind != "int":
            raise InputError(tr("{op}: the index must hold integers", op=self.node.op))
        if self.index is not None:
            return self.index
        return self.evaluator.full(self.node.args[operand]).astype(np.int64, copy=False)
