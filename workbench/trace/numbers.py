"""Python numbers that remember their tree, so that `1 - beta` and `x.max().item()` stay in the formula."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from workbench.formula.tree import Node, call, constant

_OPERATORS = {
    "add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "floordiv": "floor_divide", "mod": "mod",
    "pow": "power",
}  # fmt: skip


class Number:
    node: Node

    def __reduce__(self) -> tuple:
        return type(plain(self)), (plain(self),)


class _Float(Number, float):
    pass


class _Int(Number, int):
    pass


def traced(value: Any, node: Node) -> Any:
    """An int or a float with its tree. Any other value is returned as it is."""
    if type(value) not in (int, float):
        return value
    number = _Int(value) if isinstance(value, int) else _Float(value)
    number.node = node
    return number


def plain(value: Any) -> Any:
    return int(value) if isinstance(value, _Int) else float(value) if isinstance(value, _Float) else value


def _method(name: str, function: str, reflected: bool = False) -> Callable[..., Any]:
    def method(*operands: Any) -> Any:
        operands = operands[::-1] if reflected else operands
        values = [plain(operand) for operand in operands]
        if any(type(value) not in (int, float, bool) for value in values):
            return NotImplemented if hasattr(values[not reflected], "dtype") else getattr(operator, name)(*values)
        result = getattr(operator, name)(*values)
        nodes = [operand.node if isinstance(operand, Number) else constant(operand) for operand in operands]
        if isinstance(result, float) and name == "pow" and not any(isinstance(value, float) for value in values):
            nodes[0] = call("float64", nodes[0])
        return traced(result, call(function, *nodes))

    return method


for _name, _function in _OPERATORS.items():
    setattr(Number, f"__{_name}__", _method(_name, _function))
    setattr(Number, f"__r{_name}__", _method(_name, _function, reflected=True))
for _name, _function in {"neg": "negative", "abs": "abs"}.items():
    setattr(Number, f"__{_name}__", _method(_name, _function))
