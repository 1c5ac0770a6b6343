"""A formula as another library's operations, node by node.

A formula rounds once. So a lone operation runs in its operands' dtype, and anything longer in float32 or wider:
rounding each step to float16 would add an error that comes from this translation and not from the library.
"""

from __future__ import annotations

import dataclasses
import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from workbench.backends.base import Refusal
from workbench.backends.memory import holds
from workbench.case import Case
from workbench.case.dtypes import DTYPES, kind_of
from workbench.formula.evaluation.evaluator import Evaluator
from workbench.formula.evaluation.selection import whole
from workbench.formula.language import FUNCTIONS
from workbench.formula.primitives.convert import convert
from workbench.formula.primitives.function import Call
from workbench.formula.program import bind, formula_of, shaped_for_output
from workbench.formula.tree import Node, walk
from workbench.messages import tr

# Any other option describes a particular kernel, such as its accumulator, which a library cannot be told.
_OPTIONS = {
    "axis", "keepdims", "axes", "axis1", "axis2", "start", "destination", "shape", "key", "shift", "descending",
    "stride", "padding", "dilation", "groups", "kernel_size", "ceil_mode", "count_include_pad", "reps", "repeats",
}  # fmt: skip
_NOT_COMPUTED = {"unwritten", "before", "garbage", "unjudged", "golden", "reference"}
_BOOL, _INT64 = DTYPES["bool"], DTYPES["int64"]


def picked(call: Call) -> np.ndarray:
    """For a rearrangement, the flat index of the operand's element that goes to each place."""
    places = np.arange(math.prod(call.shapes[0])).reshape(call.shapes[0])
    on_places = dataclasses.replace(call, full=lambda node: places, selection=whole(call.shape))
    return np.array(FUNCTIONS[call.node.op].run(on_places), np.int64).reshape(call.shape)


class Translator(ABC):
    library: str

    @abstractmethod
    def input(self, name: str) -> Any: ...

    @abstractmethod
    def constant(self, values: np.ndarray) -> Any: ...

    @abstractmethod
    def cast(self, value: Any, dtype: np.dtype) -> Any: ...

    @abstractmethod
    def operation(self, call: Call, operands: list[Any]) -> Any:
        """The node's value, or None if the library has nothing for it."""

    def results(self, case: Case) -> dict[str, Any]:
        """Each output's value, in its dtype and broadcastable to its shape."""
        text = formula_of(case)
        if text is None:
            message = tr(
                "{library} has no operator {op!r} for these arguments; give the case a formula",
                library=self.library,
                op=case.op,
            )
            raise Refusal(message)
        return {name: _Tree(self, Evaluator(case, name), tree).result() for name, tree in bind(case, text).items()}


class _Tree:
    def __init__(self, target: Translator, evaluator: Evaluator, tree: Node) -> None:
        self.target = target
        self.evaluator = evaluator
        self.root = shaped_for_output(evaluator, tree)
        self.done: dict[Node, tuple[Any, np.dtype]] = {}
        self.live: set[Node] = set()  # the nodes that depend on a tensor; the rest are worked out here
        for node in walk(self.root):
            if node.op in _NOT_COMPUTED:
                message = tr(
                    "`{op}` in a formula has no meaning in {library}; use the emulator",
                    op=node.op,
                    library=target.library,
                )
                raise Refusal(message)
            if evaluator.tensor(node) or not self.live.isdisjoint(node.args):
                self.live.add(node)
        steps = [node for node in self.live if node.args and FUNCTIONS[node.op].family != "move"]
        self.lone = len(steps) == 1
        stored = evaluator.output.dtype
        finer = stored.itemsize >= 4 and stored != np.float32  # the output holds more digits than float32 does
        doubles = any(str(evaluator.type(node).dtype) == "float64" for node in self.live)
        self.real = DTYPES["float64" if finer or doubles else "float32"]

    def result(self) -> Any:
        return self.value(self.root, self.evaluator.output.dtype)

    def value(self, node: Node, dtype: np.dtype) -> Any:
        if node not in self.live:
            return self.target.constant(convert(self.evaluator.full(node), dtype))
        value, own = self.computed(node)
        return value if own == dtype else self.target.cast(value, dtype)

    def computed(self, node: Node) -> tuple[Any, np.dtype]:
        if node not in self.done:
            self.done[node] = self._compute(node)
        return self.done[node]

    def _compute(self, node: Node) -> tuple[Any, np.dtype]:
        if tensor := self.evaluator.tensor(node):
            return self.target.input(node.get("name")), tensor.dtype
        if unknown := [key for key, _ in node.options if key not in _OPTIONS]:
            message = tr(
                "{library} has no equivalent of {op}(..., {option}=); use the emulator",
                library=self.target.library,
                op=node.op,
                option=unknown[0],
            )
            raise Refusal(message)
        if node.op in DTYPES:
            return self.value(node.args[0], DTYPES[node.op]), DTYPES[node.op]
        function = FUNCTIONS[node.op]
        roles = list(zip(node.args, function.operands * len(node.args)))
        special = {"index": _INT64, "condition": _BOOL}
        dtype = self._working_type(node, [arg for arg, role in roles if role not in special])
        operands = [self.value(arg, special.get(role, dtype)) for arg, role in roles]
        value = self.target.operation(self.evaluator.call(node, ()), operands)
        if value is None:
            message = tr(
                "{op} has no translation to {library}; name an operator or give a function",
                op=node.op,
                library=self.target.library,
            )
            raise Refusal(message)
        if self.evaluator.type(node).kind == "bool":
            return value, _BOOL
        return value, _INT64 if function.family == "rank" else dtype

    def _working_type(self, node: Node, data: list[Node]) -> np.dtype:
        own = self.evaluator.type(node).kind
        kinds = {self.evaluator.type(arg).kind for arg in data}
        if node.op.startswith("logical_") or node.op in ("any", "all") or own == "bool" and kinds == {"bool"}:
            return _BOOL
        kind = "float" if "float" in kinds | {own} else "int"
        dtypes = {self.computed(arg)[1] for arg in data if arg in self.live}
        if len(dtypes) == 1 and kind_of(dtype := dtypes.pop()) == kind:
            unrounded = FUNCTIONS[node.op].family == "move" or self.lone and dtype == self.evaluator.output.dtype
            numbers = (n for arg in data if arg not in self.live for n in self.evaluator.full(arg).ravel().tolist())
            if unrounded and all(holds(dtype, n) for n in numbers):
                return dtype
        return self.real if kind == "float" else _INT64
