"""What becomes of a step's exact result when an array of some dtype holds it."""

from __future__ import annotations

import numpy as np

from workbench.case.dtypes import bit_width, integer_range, kind_of
from workbench.formula.language import FUNCTIONS
from workbench.formula.primitives.convert import convert
from workbench.formula.stepwise import can_round
from workbench.formula.tree import Node, call, constant
from workbench.trace.tidy import TreeBuilder

_NEVER_LARGER = ("bitwise_and", "bitwise_or", "bitwise_xor", "right_shift", "mod", "fmod", "floor_divide", "clip")


class Storing:
    def __init__(self, builder: TreeBuilder) -> None:
        self.builder = builder
        self.rounded: dict[Node, str] = {}
        self._dtypes: dict[Node, np.dtype] = {}  # of the first array that held each node

    def stored(self, node: Node, dtype: np.dtype) -> Node:
        own, kind = self.builder.type(node).kind, kind_of(dtype)
        if node.op == "broadcast_to":
            return self.builder.tidy(node.with_args(self.stored(node.args[0], dtype)))
        if node.op == "constant" and own != kind:
            node = constant(float(node.get("value")) if kind == "float" else convert(node.get("value"), dtype).item())
        elif kind == "float" and bit_width(dtype) >= 16:
            if own != "float":
                node = self.builder.tidy(call("float64" if dtype.itemsize == 8 else "float32", node))
        elif own != kind or not self._fits(node, dtype) and dtype != np.int64:  # int64 wraps only where that shows
            node = self.builder.tidy(call(dtype.name, node))
        if kind == "float" and bit_width(dtype) == 16:
            self._round(node, dtype)
        self._dtypes.setdefault(node, dtype)
        return node

    def _round(self, node: Node, dtype: np.dtype) -> None:
        if self._fits(node, dtype):
            return
        if node.op in ("reshape", "expand_dims", "squeeze", "transpose", "broadcast_to"):  # it may be tidied away
            self._round(node.args[0], dtype)
        else:
            self.rounded.setdefault(node, dtype.name)

    def _fits(self, node: Node, dtype: np.dtype) -> bool:
        """Whether the dtype holds the node's values, whatever the inputs are."""
        if node.op == "constant":
            return convert(node.get("value"), dtype).item() == node.get("value") or node.get("value") != node.get(
                "value"
            )
        own = self.builder.type(node)
        known = own.dtype if own.dtype is not None else self._dtypes.get(node)
        if own.kind == "bool" or known == dtype or self.rounded.get(node) == dtype.name:
            return True
        if known is not None and own.kind == "int" == kind_of(dtype):
            (low, high), (lowest, highest) = integer_range(known), integer_range(dtype)
            return lowest <= low and high <= highest
        if node.op == "float32" and self.builder.type(node.args[0]).kind != "float":
            narrow = self.builder.type(node.args[0]).dtype
            return narrow is not None and narrow.itemsize == 1 < dtype.itemsize
        if known is not None:
            return own.kind == kind_of(dtype) and known.itemsize == 1 < dtype.itemsize
        if (function := FUNCTIONS.get(node.op)) is None:
            return False
        if function.family in ("source", "rank"):
            return dtype.itemsize >= 4
        exact = not can_round(node) if own.kind == "float" else function.kind == "same" or node.op in _NEVER_LARGER
        data = [arg for arg, role in zip(node.args, function.operands * len(node.args)) if role != "index"]
        return exact and node.op != "invert" and all(self._fits(arg, dtype) for arg in data)
