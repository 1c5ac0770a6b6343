"""One spelling for formulas that are equal in real arithmetic, so that a pattern is written once.

It is used only for matching. A finding keeps the user's own spelling wherever it does not differ.
"""

from __future__ import annotations

import math

from workbench.formula.evaluation.evaluator import Evaluator
from workbench.formula.match import filled, matches, pattern
from workbench.formula.tree import Node, constant, walk

_SPELLINGS = [
    ("a * a", "square(a)"),
    ("a ** 2", "square(a)"),
    ("square(a) * a", "a ** 3"),
    ("(b * a) * a", "b * square(a)"),
    ("(b * square(a)) * a", "b * a ** 3"),
    ("square(abs(a))", "square(a)"),
    ("a ** 0.5", "sqrt(a)"),
    ("a ** -0.5", "rsqrt(a)"),
    ("1 / sqrt(a)", "rsqrt(a)"),
    ("a / sqrt(b)", "a * rsqrt(b)"),
    ("a + -b", "a - b"),
    ("-1 * a", "-a"),
    ("1 / (1 + exp(-a))", "sigmoid(a)"),
    ("b / (1 + exp(-a))", "b * sigmoid(a)"),
    ("a * (1 / b)", "a / b"),
]


def normal_forms(evaluator: Evaluator, tree: Node) -> dict[Node, Node]:
    """Each node of the tree in its normal form."""
    forms: dict[Node, Node] = {}
    for node in walk(tree):
        form = node.with_args(*(forms[arg] for arg in node.args))
        while (plainer := _respelled(evaluator, form)) is not None:
            form = plainer
        forms[node] = form
    return forms


def _respelled(evaluator: Evaluator, node: Node) -> Node | None:
    by_scalar = node.op == "power" and node.args[1].op == "variable" and not evaluator.type(node.args[1]).shape
    if by_scalar and (exponent := evaluator.full(node.args[1]).item()) in (2, 3, 0.5, -0.5):
        # Libraries have separate code for the common exponents.
        return node.with_args(node.args[0], constant(exponent))
    for spelling, normal in _SPELLINGS:
        for found in matches(pattern(spelling), node):
            return filled(pattern(normal), found)
    for spelling, power in (("sum(a) / n", 1), ("sum(a) * n", -1)):
        for found in matches(pattern(spelling), node):
            mean, number = filled(pattern("mean(a)"), found), found.parts[pattern("n")]
            fixed = not evaluator.type(number).shape and all(part.op != "variable" for part in walk(number))
            if fixed and math.isclose(evaluator.full(number), max(evaluator.terms(mean), 1) ** power, rel_tol=1e-7):
                return mean
    return None
