"""`stepwise(expression, dtype)`: short for a conversion after each arithmetic step."""

from __future__ import annotations

from workbench.formula.language import FUNCTIONS
from workbench.formula.primitives.elementwise import CONVERSIONS
from workbench.formula.primitives.function import ADDING
from workbench.formula.tree import Node, call, rebuild, walk

_FEWEST_STEPS = 3  # fewer read better written out


def can_round(node: Node) -> bool:
    function = FUNCTIONS.get(node.op)
    return function is not None and (function.ulps > 0 or function.family in ADDING)


def unconverted(node: Node) -> Node:
    while node.op in CONVERSIONS:
        node = node.args[0]
    return node


def written_out(root: Node, conversion: Node) -> Node:
    """The tree with this conversion around each step. Arithmetic on sizes and constants alone is left exact."""
    data: set[Node] = set()
    for node in walk(root):
        if not data.isdisjoint(node.args) or not node.args and node.op not in ("constant", "size", "position"):
            data.add(node)
    return rebuild(root, lambda old, new: conversion.with_args(new) if old in data and can_round(old) else new)


def abbreviated(root: Node, stored: str | None = None) -> Node:
    """The tree with `stepwise` wherever that says the same. `stored` is the dtype that the root is rounded to."""
    rounded = call(stored, root) if stored and can_round(root) else root
    if rounded.op in CONVERSIONS and can_round(rounded.args[0]):

        def is_step(node: Node) -> bool:
            return (node.op, node.options) == (rounded.op, rounded.options) and can_round(node.args[0])

        plain = rebuild(rounded, lambda old, new: new.args[0] if is_step(old) else new)
        if sum(map(is_step, walk(rounded))) >= _FEWEST_STEPS and written_out(plain, rounded) is rounded:
            return call("stepwise", plain, dtype=rounded.op, **dict(rounded.options))
    # Only along a chain: a part that two steps share would be printed once plain and once rounded.
    inner = [arg for arg in root.args if arg.args]
    separate = sum(len({n for n in walk(arg) if n.args}) for arg in inner) == sum(bool(n.args) for n in walk(*inner))
    return root.with_args(*map(abbreviated, root.args)) if inner and separate else root
