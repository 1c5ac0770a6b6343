"""What a finding changes in a formula, in a form that is the same for other operators and other names."""

from __future__ import annotations

from collections import Counter

from workbench.case import Case
from workbench.formula.program import bind, expected
from workbench.formula.tree import Node, Program, rebuild, walk


def edit_signature(case: Case, computed: str) -> str:
    """The kinds of step that the computed formula has more of (+), and fewer of (-), than the expected one."""
    before = _steps(case, expected(case) or {})
    after = _steps(case, bind(case, computed))
    return " ".join(sorted([*(f"+{step}" for step in after - before), *(f"-{step}" for step in before - after)]))


def _steps(case: Case, program: Program) -> Counter[str]:
    """Names, numbers and conversions to an output's own dtype are left out, since they vary within one cause."""
    varying = {"variable", "constant", *(output.dtype.name for output in case.outputs.values())}
    nodes = walk(*(rebuild(tree, _without_condition) for tree in program.values()))
    return Counter(_label(node) for node in nodes if node.op not in varying)


def _without_condition(_: Node, node: Node) -> Node:
    """Where a fault applies depends on the shape."""
    return node.with_args(*node.args[1:]) if node.op == "where" else node


def _label(node: Node) -> str:
    return ":".join([node.op, *(value for _, value in node.options if isinstance(value, str))])
