"""An ONNX graph under construction, and the formula language in ONNX's operators."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from workbench.backends.translate import Translator, picked
from workbench.formula.primitives.function import Call
from workbench.formula.primitives.windows import windows

# not a message
_TITLED = "abs sign sqrt exp log sin cos tan sinh cosh tanh erf sigmoid floor ceil less greater equal where clip"
_SIMPLE = {
    **{name: name.title() for name in _TITLED.split()},
    **{f"arc{name}": f"A{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"logical_{name}": name.title() for name in ("and", "or", "xor", "not")},
    "add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "power": "Pow", "negative": "Neg",
    "rint": "Round", "maximum": "Max", "minimum": "Min", "less_equal": "LessOrEqual", "matmul": "MatMul",
    "greater_equal": "GreaterOrEqual", "isnan": "IsNaN", "isinf": "IsInf",
}  # fmt: skip


def element_type(dtype: np.dtype) -> int:
    return int(helper.np_dtype_to_tensor_dtype(dtype))


class Graph(Translator):
    library = "ONNX Runtime"

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.inputs: dict[str, str] = {}  # the graph's name for each of the case's inputs that it uses

    def node(self, op: str, /, *inputs: str, **attributes: Any) -> str:
        return self.several(op, list(inputs), 1, attributes)[0]

    def several(self, op: str, inputs: list[str], results: int, attributes: dict[str, Any]) -> list[str]:
        names = [f"value{len(self.nodes)}_{k}" for k in range(results)]
        self.nodes.append(helper.make_node(op, inputs, names, **attributes))
        return names

    def input(self, name: str) -> str:
        return self.inputs.setdefault(name, f"input{len(self.inputs)}")

    def constant(self, values: np.ndarray) -> str:
        self.constants.append(numpy_helper.from_array(values, f"constant{len(self.constants)}"))
        return str(self.constants[-1].name)

    def longs(self, values: Any) -> str:
        return self.constant(np.array(values, np.int64))

    def cast(self, value: str, dtype: np.dtype) -> str:
        return self.node("Cast", value, to=element_type(dtype), saturate=0 if "float8" in dtype.name else None)

    def operation(self, call: Call, operands: list[str]) -> str | None:
        op = call.node.op
        if op in _SIMPLE:
            return self.node(_SIMPLE[op], *operands)
        return _OPERATIONS[op](self, call, *operands) if op in _OPERATIONS else None


def _reduce(graph: Graph, call: Call, x: str) -> str:
    keep = int(call.options["keepdims"])
    return graph.node(
        f"Reduce{call.node.op.title()}", x, graph.longs(call.axes()), keepdims=keep, noop_with_empty_axes=1
    )


def _reshape(graph: Graph, call: Call, x: str) -> str:
    return graph.node("Reshape", x, graph.longs(call.shape), allowzero=1)


def _flat(graph: Graph, x: str) -> str:
    return graph.node("Reshape", x, graph.longs([-1]))


def _index_of(graph: Graph, call: Call, x: str) -> str:
    x, axis = (_flat(graph, x), 0) if call.options["axis"] is None else (x, call.axis())
    return _reshape(graph, call, graph.node(f"Arg{call.node.op[3:].title()}", x, axis=axis))


def _transpose(graph: Graph, call: Call, x: str) -> str:
    """The permutation is read off a small tensor whose axis k has length k + 1."""
    marked = np.broadcast_to(False, range(1, len(call.shapes[0]) + 1))
    order = [n - 1 for n in getattr(np, call.node.op)(marked, *call.options.values()).shape]
    return graph.node("Transpose", x, perm=order) if order else x


def _picked(graph: Graph, call: Call, x: str) -> str:
    return graph.node("Gather", _flat(graph, x), graph.longs(picked(call)))


def _take(graph: Graph, call: Call, x: str, index: str) -> str:
    x, axis = (_flat(graph, x), 0) if call.options["axis"] is None else (x, call.axis())
    return graph.node("Gather", x, index, axis=axis)


def _take_along_axis(graph: Graph, call: Call, x: str, index: str) -> str:
    if len(call.shapes[0]) != len(call.shapes[1]):
        return graph.node("Gather", _flat(graph, x), index)
    if call.shapes[1] != call.shape:
        index = graph.node("Expand", index, graph.longs(call.shape))
    spread = tuple(call.shapes[0][axis] if axis == call.axis() else n for axis, n in enumerate(call.shape))
    if call.shapes[0] != spread:
        x = graph.node("Expand", x, graph.longs(spread))
    return graph.node("GatherElements", x, index, axis=call.axis())


def _windowed(graph: Graph, call: Call, *operands: str) -> str:
    cut = windows(call)
    options = call.options
    op, own = {
        "conv": ("Conv", {"group": options.get("groups")}),
        "max_pool": ("MaxPool", {}),
        "avg_pool": ("AveragePool", {"count_include_pad": options.get("count_include_pad")}),
    }[call.node.op[:-2]]
    pads = [side for sides in zip(*cut.get("padding")) for side in sides]
    geometry = {"kernel_shape": cut.get("kernel"), "strides": cut.get("stride"), "dilations": cut.get("dilation")}
    return graph.node(op, *operands, pads=pads, ceil_mode=options.get("ceil_mode"), **geometry, **own)


def _is(call: Call, kind: str) -> bool:
    return call.evaluator.type(call.node).kind == kind


def _bitwise(graph: Graph, call: Call, *operands: str) -> str:
    name = call.node.op.replace("invert", "not").removeprefix("bitwise_").title()
    return graph.node(name if _is(call, "bool") else f"Bitwise{name}", *operands)


_OPERATIONS: dict[str, Callable[..., str | None]] = {
    **dict.fromkeys(("sum", "mean", "prod", "max", "min"), _reduce),
    **dict.fromkeys(("reshape", "expand_dims", "squeeze"), _reshape),
    **dict.fromkeys(("argmax", "argmin"), _index_of),
    **dict.fromkeys(("transpose", "swapaxes", "moveaxis"), _transpose),
    **dict.fromkeys(("subscript", "flip", "roll", "tile", "repeat"), _picked),
    **dict.fromkeys(("bitwise_and", "bitwise_or", "bitwise_xor", "invert"), _bitwise),
    **{f"{name}{rank}d": _windowed for name in ("conv", "max_pool", "avg_pool") for rank in (1, 2, 3)},
    "square": lambda g, c, x: g.node("Mul", x, x),
    "rsqrt": lambda g, c, x: g.node("Reciprocal", g.node("Sqrt", x)),
    "not_equal": lambda g, c, a, b: g.node("Not", g.node("Equal", a, b)),
    "mod": lambda g, c, a, b: g.node("Mod", a, b) if _is(c, "int") else None,
    "fmod": lambda g, c, a, b: g.node("Mod", a, b, fmod=1),
    "trunc_divide": lambda g, c, a, b: g.node("Div", a, b) if _is(c, "int") else None,
    "cumsum": lambda g, c, x: g.node("CumSum", x, g.longs(c.axis())),
    "broadcast_to": lambda g, c, x: g.node("Expand", x, g.longs(c.shape)),
    "concatenate": lambda g, c, *members: g.node("Concat", *members, axis=c.axis()),
    "take": _take,
    "take_along_axis": _take_along_axis,
    "scatter": lambda g, c, *operands: g.node("ScatterElements", *operands, axis=c.axis()),
    "scatter_add": lambda g, c, *operands: g.node("ScatterElements", *operands, axis=c.axis(), reduction="add"),
}
