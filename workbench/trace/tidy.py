"""Make recorded steps read as a person would write them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from workbench.case import Shape
from workbench.case.dtypes import DTYPES, bit_width
from workbench.formula.evaluation.evaluator import Evaluator
from workbench.formula.language import FUNCTIONS
from workbench.formula.primitives.elementwise import CONVERSIONS
from workbench.formula.stepwise import can_round
from workbench.formula.tree import Node, call, constant, walk

_RESHAPES = ("reshape", "expand_dims", "squeeze")
_REARRANGING = (*_RESHAPES, "transpose", "subscript", "broadcast_to", "flip", "tile", "repeat")
_NEUTRAL = {"multiply": 1, "divide": 1, "power": 1, "add": 0, "subtract": 0}
_ARITHMETIC = ("add", "subtract", "multiply", "divide", "matmul")


class TreeBuilder:
    def __init__(self, evaluator: Evaluator, made: Callable[[Node], None]) -> None:
        """`made` is told of each node when it is first built."""
        self.type, self.values, self._made = evaluator.type, evaluator.full, made
        self._tidied: dict[Node, Node] = {}

    def shape(self, node: Node) -> Shape:
        return self.type(node).shape

    def tidy(self, node: Node) -> Node:
        if node not in self._tidied:
            new = node.with_args(*[self.tidy(arg) for arg in node.args])
            self.type(new)
            plainer = next((found for rule in _RULES if (found := rule(self, new)) not in (None, new)), None)
            if plainer is None:
                self._made(new)
            self._tidied[node] = self._tidied[new] = new if plainer is None else self.tidy(plainer)
        return self._tidied[node]


def sliced(node: Node, shape: Shape, key: Sequence[range | int]) -> Node:
    """`node[key]`, where the key has one member for each axis."""
    whole = [part == range(n) for part, n in zip(key, shape)]
    if all(whole):
        return node
    parts = [_key_part(part, n) for part, n in zip(key, shape)]
    first, last = whole.index(False), len(whole) - whole[::-1].index(False)
    dots: Any = ...
    parts = [constant(dots), *parts[first:]] if first > 1 and last == len(whole) else parts[:last]
    return call("subscript", node, key=parts[0] if len(parts) == 1 else Node("tuple", tuple(parts)))


def _key_part(part: range | int, length: int) -> Node:
    if isinstance(part, int):
        return constant(part)
    first = 0 if part.step > 0 else length - 1
    ends: list[Any] = [
        None if part.start == first else part.start,
        part.stop if 0 <= part.stop < length else None,
        None if part.step == 1 else part.step,
    ]
    return Node("span", tuple(map(constant, ends)))


def _reshaped(builder: TreeBuilder, node: Node) -> Node | None:
    """One step for a chain of reshapes, and one that names no lengths where it can."""
    if node.op not in _RESHAPES:
        return None
    x, shape = node.args[0], builder.shape(node)
    x = x.args[0] if x.op in _RESHAPES else x
    if builder.shape(x) == shape:
        return x
    if added := _added_axes(builder.shape(x), shape):
        return call("expand_dims", x, axis=added[0] if len(added) == 1 else added)
    if removed := _added_axes(shape, builder.shape(x)):
        return call("squeeze", x, axis=removed[0] if len(removed) == 1 else removed)
    return call("reshape", x, shape=shape)


def _with_batch_axes(builder: TreeBuilder, node: Node) -> Node | None:
    """A library joins the batch axes for a matrix product, and parts them afterwards."""
    if node.op not in _RESHAPES:
        return None
    x, shape = node.args[0], builder.shape(node)
    joined = builder.shape(x)
    if len(shape) <= len(joined) or len(joined) not in (2, 3) or shape[1 - len(joined) :] != joined[1:]:
        return None

    def parted(part: Node) -> Node:
        return call("reshape", part, shape=(*shape[: 1 - len(joined)], *builder.shape(part)[1:]))

    if x.op == "transpose" and x.get("axes") == (0, 2, 1) and x.args[0].op in _RESHAPES:
        return call("transpose", parted(x.args[0]), axes=(*range(len(shape) - 2), len(shape) - 1, len(shape) - 2))
    if x.op == "add" and x.args[0].op == "matmul" and len(builder.shape(x.args[1])) == 1:
        product = _with_batch_axes(builder, parted(x.args[0]))
        return product and x.with_args(product, x.args[1])
    if x.op != "matmul" or not any(part.op in _RESHAPES for part in x.args):
        return None
    a, b = x.args
    if len(joined) == 2 == len(builder.shape(a)) == len(builder.shape(b)):
        return x.with_args(parted(a), b)
    return x.with_args(parted(a), parted(b)) if builder.shape(a)[:-2] == builder.shape(b)[:-2] == joined[:1] else None


def _added_axes(short: Shape, long: Shape) -> tuple[int, ...]:
    """The axes of length 1 that make one shape into the other. Empty if there are no such axes."""
    left, added = list(short), list[int]()
    for axis in reversed(range(len(long))):
        if left and left[-1] == long[axis]:
            left.pop()
        else:
            added.insert(0, axis)
    return tuple(added) if not left and all(long[axis] == 1 for axis in added) else ()


def _transposed(builder: TreeBuilder, node: Node) -> Node | None:
    if node.op == "swapaxes" and node.args[0].op == "transpose":
        order, swapped = np.arange(len(builder.shape(node))), [node.get("axis1"), node.get("axis2")]
        order[swapped] = order[swapped[::-1]]
        return call("transpose", *node.args, axes=tuple(order.tolist()))
    if node.op != "transpose" or node.get("axes") is None:
        return None
    x, axes = node.args[0], node.get("axes")
    if x.op == "transpose" and x.get("axes"):
        return call("transpose", x.args[0], axes=tuple(x.get("axes")[axis] for axis in axes))
    return x if axes == tuple(range(len(axes))) else None


def _counted(builder: TreeBuilder, node: Node) -> Node | None:
    """`position(axis, x)` would repeat the whole of `x` in the formula's text."""
    if node.op != "position" or node.get("of") is None or node.get("axis") is None:
        return None
    return call("reshape", call("arange", n=int(np.prod(builder.shape(node)))), shape=builder.shape(node))


def _spread(builder: TreeBuilder, node: Node) -> Node | None:
    """A tensor of one value stays that, however it is rearranged."""
    if node.op not in _REARRANGING:
        return None
    x, shape = node.args[0], builder.shape(node)
    if node.op == "broadcast_to" and builder.shape(x) == shape:
        return x
    if node.op == "broadcast_to":
        return node.with_args(_unbroadcast(builder, x))
    uniform = x.op == "broadcast_to" and not builder.shape(x.args[0])
    return call("broadcast_to", x.args[0], shape=shape) if uniform else None


def _unbroadcast(builder: TreeBuilder, node: Node) -> Node:
    node = node.args[0] if node.op == "broadcast_to" else node
    if node.op == "expand_dims":
        shape, inner = builder.shape(node), builder.shape(node.args[0])
        while len(shape) > len(inner) and shape[0] == 1:
            shape = shape[1:]
        return builder.tidy(call("reshape", node, shape=shape))
    return node


def _broadcast_last(builder: TreeBuilder, node: Node) -> Node | None:
    """Elementwise steps broadcast their operands themselves."""
    if node.op not in FUNCTIONS or FUNCTIONS[node.op].family != "map":
        return None
    plain, shape = node.with_args(*(_unbroadcast(builder, arg) for arg in node.args)), builder.shape(node)
    if builder.shape(plain) == shape:
        return plain
    return call("reshape" if np.prod(builder.shape(plain)) == np.prod(shape) else "broadcast_to", plain, shape=shape)


def _without_identity(builder: TreeBuilder, node: Node) -> Node | None:
    if node.op == "extend" and not np.any(node.get("widths")) or node.op == "concatenate" and len(node.args) == 1:
        return node.args[0]
    if node.op == "mod" and node.args[1].op == "constant" and all(x.op != "variable" for x in walk(node)):
        return node.args[0] if np.array_equal(builder.values(node), builder.values(node.args[0])) else None
    if node.op not in _NEUTRAL:
        return None
    for x, other in (node.args, node.args[::-1])[: 1 + FUNCTIONS[node.op].commutative]:
        neutral = other.op == "constant" and other.get("value") == _NEUTRAL[node.op]
        kind = builder.type(node).kind
        # Adding zero changes the sign of a zero, which is judged only in a value that is copied.
        if neutral and builder.type(x).kind == kind and (node.op != "add" or kind == "int" or can_round(x)):
            return x
    return None


def _without_conversion(builder: TreeBuilder, node: Node) -> Node | None:
    """Conversions that the step makes needless."""
    if node.op in CONVERSIONS and not node.options:
        x = node.args[0]
        if builder.type(x).dtype == builder.type(node).dtype:
            return x
        if builder.type(x).kind == "int" == builder.type(node).kind and x.op in FUNCTIONS and FUNCTIONS[x.op].wraps:
            return node.with_args(x.with_args(*(_unwrapped(builder, arg, node) for arg in x.args)))
        return node.with_args(_unwrapped(builder, x, node))
    if node.op in _ARITHMETIC and sum(_is_widened(builder, x) for x in node.args) == 1:
        plain = node.with_args(*(x.args[0] if _is_widened(builder, x) else x for x in node.args))
        return plain if builder.type(plain).kind == "float" else None
    return None


def _is_widened(builder: TreeBuilder, node: Node) -> bool:
    return node.op in ("float32", "float64") and builder.type(node.args[0]).kind != "float"


def _unwrapped(builder: TreeBuilder, node: Node, outer: Node) -> Node:
    """Without a conversion between integers that keeps all the bits that the outer one does."""
    if (
        node.op not in CONVERSIONS
        or node.options
        or {builder.type(x).kind for x in (outer, node, *node.args)} != {"int"}
    ):
        return node
    return node.args[0] if bit_width(DTYPES[node.op]) >= bit_width(DTYPES[outer.op]) else node


_RULES = (
    _counted,
    _spread,
    _reshaped,
    _with_batch_axes,
    _transposed,
    _broadcast_last,
    _without_identity,
    _without_conversion,
)
