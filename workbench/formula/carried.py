"""A formula over complex or coded tensors, written out over the real numbers that hold them."""

from __future__ import annotations

from workbench.case import Case
from workbench.case.carried import CODED, COMPLEX
from workbench.errors import InputError
from workbench.formula.parse import expression
from workbench.formula.tree import UNJUDGED, Node, constant, walk
from workbench.messages import tr

# The parts of a result, for the operands a + bi and c + di. Kernels divide by Smith's method.
_PARTS = {
    "add": "a + c, b + d",
    "subtract": "a - c, b - d",
    "multiply": "a * c - b * d, a * d + b * c",
    "divide": "wide = abs(c) >= abs(d); r = where(wide, d / c, c / d); n = where(wide, c + d * r, c * r + d);"
    "where(wide, a + b * r, a * r + b) / n, where(wide, b - a * r, b * r - a) / n",
    "negative": "-a, -b",
}
# Libraries differ on a quotient, or a multiple of a real number, that is not finite.
_OPEN = "known = isfinite(p + q); where(known, p, garbage), where(known, q, garbage)"
_BY_PARTS = {"subscript", "concatenate"}


def written_out(case: Case, output: str, tree: Node) -> Node:
    """A formula that takes the parts of a complex tensor and stacks its result is already written out."""
    if case.carried.get(output) in CODED and tree is not UNJUDGED:
        tree = expression(f"{case.carried[output]}(y)", y=tree)
    if COMPLEX.keys().isdisjoint(case.carried.values()) or _BY_PARTS.issubset(node.op for node in walk(tree)):
        return tree
    parts: dict[Node, tuple[Node, ...]] = {}
    for node in walk(tree):
        if node.op == "variable" and case.carried.get(node.get("name")) in COMPLEX:
            parts[node] = expression("x[..., 0], x[..., 1]", x=node).args
        elif not parts.keys().isdisjoint(node.args):
            parts[node] = _parts_of(node, parts)
    if tree not in parts or case.carried.get(output) not in COMPLEX:
        raise InputError(tr("a formula cannot turn real numbers into complex ones, or back; write it over the parts"))
    return expression("stack([a, b], -1)", a=parts[tree][0], b=parts[tree][1])


def _parts_of(node: Node, parts: dict[Node, tuple[Node, ...]]) -> tuple[Node, ...]:
    if node.op not in _PARTS:
        raise InputError(
            tr("{function} of complex numbers is not supported; write it over the parts", function=node.op)
        )
    (a, b), (c, d) = (parts.get(arg, (arg, constant(0))) for arg in (node.args[0], node.args[-1]))
    by_real = node.op == "multiply" and not parts.keys() >= set(node.args)
    text = ("a * c, b * c" if node.args[0] in parts else "a * c, a * d") if by_real else _PARTS[node.op]
    p, q = expression(text, a=a, b=b, c=c, d=d).args
    return expression(_OPEN, p=p, q=q).args if by_real or node.op == "divide" else (p, q)
