"""Patterns: formulas in which a name stands for any part of another formula."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import NamedTuple

from workbench.formula.language import FUNCTIONS
from workbench.formula.parse import expression
from workbench.formula.tree import Node, Options

pattern = functools.cache(expression)


class Match(NamedTuple):
    parts: dict[Node, Node]  # what each name stands for
    options: Options | None = None  # of the outermost reduction; they serve every reduction of the replacement


def matches(wanted: Node, node: Node, found: Match | None = None) -> Iterator[Match]:
    """Each way in which a node has the form of a pattern. The operands of a commutative step match in either order."""
    found = found or Match({})
    if wanted.op == "variable":
        if found.parts.get(wanted, node) is node:
            yield found._replace(parts=found.parts | {wanted: node})
    elif wanted.op == "constant":
        if node.op == "constant" and node.get("value") == wanted.get("value"):
            yield found
    elif wanted.op == node.op:
        if found.options is None and _reduces(node):
            found = found._replace(options=node.options)
        yield from _all_match(wanted.args, node.args, found)
        if FUNCTIONS[node.op].commutative and node.args[0] is not node.args[1]:
            yield from _all_match(wanted.args, node.args[::-1], found)


def _all_match(wanted: tuple[Node, ...], nodes: tuple[Node, ...], found: Match) -> Iterator[Match]:
    if not wanted:
        yield found
        return
    for first in matches(wanted[0], nodes[0], found):
        yield from _all_match(wanted[1:], nodes[1:], first)


def _reduces(node: Node) -> bool:
    return "keepdims" in FUNCTIONS[node.op].options


def filled(replacement: Node, found: Match) -> Node:
    """The pattern with each name's part in its place. `size(axis, a)` is the length that the reduction runs over."""
    if replacement.op == "variable":
        return found.parts[replacement]
    if replacement.op == "constant":
        return replacement
    if replacement.op == "size":
        axis = dict(found.options or ()).get("axis") if replacement.get("axis") else None
        return replacement.with_options(axis=axis, of=found.parts[replacement.get("of")])
    args = tuple(filled(arg, found) for arg in replacement.args)
    if found.options is not None and _reduces(replacement):
        return Node(replacement.op, args, found.options)
    return Node(replacement.op, args, replacement.options)
