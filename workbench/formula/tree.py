"""Formulas as trees of immutable nodes. Equal nodes are the same object, so they are cheap keys and share work."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any
from weakref import WeakValueDictionary

Options = tuple[tuple[str, Any], ...]


class Node:
    """A function applied to operands, with keyword options. An option's value is a literal or another node."""

    __slots__ = ("op", "args", "options", "depth", "__weakref__")
    _known: WeakValueDictionary[tuple, Node] = WeakValueDictionary()
    op: str
    args: tuple[Node, ...]
    options: Options
    depth: int

    def __new__(cls, op: str, args: tuple[Node, ...] = (), options: Options = ()) -> Node:
        # Literals are keyed by their text, since 1 == 1.0 == True and 0.0 == -0.0.
        key = (op, args, *((name, value if isinstance(value, Node) else repr(value)) for name, value in options))
        node = cls._known.get(key)
        if node is None:
            node = super().__new__(cls)
            node.op, node.args, node.options = op, args, options
            below = [*args, *(value for _, value in options if isinstance(value, Node))]
            node.depth = 1 + max((child.depth for child in below), default=0)
            cls._known[key] = node
        return node

    def __reduce__(self) -> tuple:
        return Node, (self.op, self.args, self.options)

    def __repr__(self) -> str:
        return f"Node({self.op!r}, {len(self.args)} operands)"

    def get(self, name: str, default: Any = None) -> Any:
        return next((value for key, value in self.options if key == name), default)

    def with_args(self, *args: Node) -> Node:
        return Node(self.op, args, self.options)

    def with_options(self, **options: Any) -> Node:
        return call(self.op, *self.args, **dict(self.options) | options)


Program = dict[str, Node]  # one tree per output


def call(op: str, /, *args: Node | int | float, **options: Any) -> Node:
    """A node; numbers among the operands become constants, and options set to None are left out."""
    operands = tuple(arg if isinstance(arg, Node) else constant(arg) for arg in args)
    return Node(op, operands, tuple(sorted((key, value) for key, value in options.items() if value is not None)))


def variable(name: str) -> Node:
    return Node("variable", (), (("name", name),))


def constant(value: int | float) -> Node:
    return Node("constant", (), (("value", value),))


UNWRITTEN, BEFORE, GARBAGE, GOLDEN = (Node(word) for word in ("unwritten", "before", "garbage", "golden"))
UNJUDGED = Node("unjudged")  # a whole output that the formula does not give


def walk(*roots: Node) -> list[Node]:
    """Each distinct node once, operands before their users. Nodes inside options are not visited."""
    seen: dict[Node, None] = {}

    def visit(node: Node) -> None:
        if node not in seen:
            for arg in node.args:
                visit(arg)
            seen[node] = None

    for root in roots:
        visit(root)
    return list(seen)


def users_of(*roots: Node) -> dict[Node, list[Node]]:
    """Each node, operands first, with the distinct nodes that use it."""
    users: dict[Node, list[Node]] = {node: [] for node in walk(*roots)}
    for node in users:
        for arg in dict.fromkeys(node.args):
            users[arg].append(node)
    return users


def rebuild(root: Node, change: Callable[[Node, Node], Node]) -> Node:
    """Rebuild from the leaves up. `change` gets each original node, and that node over its rebuilt operands."""
    done: dict[Node, Node] = {}
    for node in walk(root):
        args = tuple(done[arg] for arg in node.args)
        done[node] = change(node, node if args == node.args else node.with_args(*args))
    return done[root]


def substitute(root: Node, replacements: Mapping[Node, Node]) -> Node:
    """Replace every use of the given nodes, inside options too."""
    done = dict(replacements)

    def visit(node: Node) -> Node:
        if node not in done:
            args = tuple([visit(arg) for arg in node.args])
            options = tuple([(key, visit(value) if isinstance(value, Node) else value) for key, value in node.options])
            done[node] = node if args == node.args and options == node.options else Node(node.op, args, options)
        return done[node]

    return visit(root)
