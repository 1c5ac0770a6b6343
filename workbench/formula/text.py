"""Trees to formula text that parses back to the same trees."""

from __future__ import annotations

import itertools
import json
import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

from workbench.formula.language import FUNCTIONS, OPERATORS
from workbench.formula.primitives.function import DTYPE_OPTIONS
from workbench.formula.tree import Node, Program, call, variable, walk

_INFIX = {name: (symbol, binding) for symbol, (name, binding) in OPERATORS.items()}
_PREFIX = {"negative": "-", "invert": "~"}
_UNARY, _ATOM = 8, 10
_POSITIONAL = {"position": ("axis", "of"), "size": ("axis", "of"), "remap": ("source",), "reshape": ("shape",)}
_POSITIONAL |= {"arange": ("n",), "broadcast_to": ("shape",)}
_DEEPEST = 100  # the parser limits the nesting of one expression
_SHORTEST_NAMED = 24  # a repeated part with fewer characters reads better in place


def to_text(node: Node, names: Mapping[Node, str] | None = None) -> str:
    """One expression; a long part that is used twice is assigned first. Parts in `names` are taken as known."""
    if names is None:
        return program_text({"": node})
    printer = _Printer(names)
    printer.spelled = {part: (name, _ATOM) for part, name in names.items() if part is not node}
    return printer.text(node)


def program_text(program: Program, names: Mapping[Node, str] | None = None) -> str:
    return "; ".join(f"{name} = {text}" if name else text for name, _, text in assignments(program, names or {}))


def assignments(program: Program, names: Mapping[Node, str]) -> list[tuple[str, Node, str]]:
    """Each statement's name, value and text. Values get their `names`, and so does a long one that is used twice."""
    speller, statements = _Printer(names), []
    nodes = walk(*program.values())
    shown = set(program.values())
    for node in reversed(nodes):
        shown.update(speller.operands(node) if node in shown else ())
    nodes = [node for node in _in_order_of_use(nodes) if node in shown]
    uses = Counter(arg for node in nodes for arg in speller.operands(node))
    variables = {node.get("name") for node in nodes}
    taken = {*program, *variables}
    fresh = (f"t{number}" for number in itertools.count(1) if f"t{number}" not in {*taken, *names.values()})
    for node in nodes:
        text = speller.text(node)
        name = names[node] if node in names and names[node] not in taken and uses[node] and node.args else None
        too_deep = uses[node] and node.depth > _DEEPEST and len(text) > 4 * _DEEPEST
        if name or too_deep or uses[node] > 1 and node.args and len(text) >= _SHORTEST_NAMED:
            speller.spelled[node] = (name or next(fresh), _ATOM)
            statements.append((speller.text(node), node, text))
    # An in-place output that has its input's name must not be assigned before the others have read it.
    order, deferred = sorted(program, key=variables.__contains__), []
    for place, name in enumerate(order):
        tree = program[name]
        if name in variables and variable(name) in walk(*(program[later] for later in order[place + 1 :])):
            statements.append((held := next(fresh), tree, speller.text(tree)))
            deferred.append((name, tree, held))
        else:
            statements.append((name, tree, speller.text(tree)))
    return statements + deferred


def _in_order_of_use(nodes: list[Node]) -> list[Node]:
    """A value also comes before a step that only takes its shape, as `position(0, s)` does, so that it has its name."""
    known, ordered = set(nodes), dict[Node, None]()
    for node in nodes:
        if node.get("of") in known:
            ordered |= dict.fromkeys(_in_order_of_use(walk(node.get("of"))))
        ordered[node] = None
    return list(ordered)


class _Printer:
    def __init__(self, names: Mapping[Node, str]) -> None:
        self.names = names
        self.spelled: dict[Node, tuple[str, int]] = {}

    def operands(self, node: Node) -> tuple[Node, ...]:
        """The parts that a node's text is made of."""
        return (found[0],) if (found := self._softmax(node)) else node.args

    def _softmax(self, node: Node) -> tuple[Node, object] | None:
        """The operand and the axis, if the node is a softmax as the parser writes it out, with no named step."""
        if node.op != "divide" or (weights := node.args[0]).op != "exp" or weights.args[0].op != "subtract":
            return None
        x, top = weights.args[0].args
        how = {"axis": top.get("axis"), "keepdims": True}
        steps = (top, weights.args[0], weights, node.args[1])
        is_plain = top is call("max", x, **how) and node.args[1] is call("sum", weights, **how)
        return (x, how["axis"]) if is_plain and not any(step in self.names for step in steps) else None

    def text(self, value: Any, binding: int = 0) -> str:
        if isinstance(value, tuple):
            return f"({', '.join(map(self.text, value))}{',' * (len(value) == 1)})"
        if not isinstance(value, Node):
            return "..." if value is ... else json.dumps(value) if isinstance(value, str) else repr(value)
        if value not in self.spelled:
            self.spelled[value] = self._spell(value)
        text, own = self.spelled[value]
        return text if own >= binding else f"({text})"

    def _spell(self, node: Node) -> tuple[str, int]:
        if found := self._softmax(node):
            return f"softmax({self.text(found[0])}, axis={self.text(found[1])})", _ATOM
        match node.op, node.args:
            case "variable", _:
                return node.get("name"), _ATOM
            case "constant", _:
                text = "pi" if node.get("value") == math.pi else self.text(node.get("value"))
                return text, _UNARY if text.startswith("-") else _ATOM
            case "tuple", members:
                return self.text(members), _ATOM
            case "span", parts:
                ends = [
                    "" if part.op == "constant" and part.get("value") is None else self.text(part) for part in parts
                ]
                return ":".join(ends).removesuffix(":") if not ends[2] else ":".join(ends), _ATOM
            case "subscript", (x,):
                key = node.get("key")
                inside = self.text(key)[1:-1] if key.op == "tuple" and key.args else self.text(key)
                return f"{self.text(x, _ATOM)}[{inside}]", _ATOM
            case "stepwise", (x,):
                how = "".join(f", {key}={self.text(value)}" for key, value in node.options if key != "dtype")
                return f"stepwise({self.text(x)}, {node.get('dtype')}{how})", _ATOM
            case "opaque", args:
                return f"opaque({', '.join(map(self.text, (node.get('step'), *args)))})", _ATOM
            case "reference", args:
                pairs = [(name, self.text(arg)) for name, arg in zip(node.get("names"), args)]
                return f"reference({', '.join(f'{name}={text}' for name, text in pairs)})", _ATOM
            case op, (x,) if op in _PREFIX and x.op != "constant":
                return _PREFIX[op] + self.text(x, _UNARY), _UNARY
            case op, (a, b) if op in _INFIX and not node.options:
                symbol, binding = _INFIX[op]
                left, right = binding + (symbol == "**" or binding == 1), binding + 1
                return f"{self.text(a, left)} {symbol} {self.text(b, right)}", binding
            case op, _ if op not in FUNCTIONS:
                return op, _ATOM
        return f"{node.op}({', '.join(self._arguments(node))})", _ATOM

    def _arguments(self, node: Node) -> list[str]:
        function, options = FUNCTIONS[node.op], dict(node.options)
        texts = [self.text(node.args)] if function.operands == ("*",) else [self.text(arg) for arg in node.args]
        for key in itertools.takewhile(options.__contains__, _POSITIONAL.get(node.op, ())):
            texts.append(self.text(options.pop(key)))
        for key in function.options:
            if key in options:
                texts.append(f"{key}={options[key] if key in DTYPE_OPTIONS else self.text(options[key])}")
        return texts
