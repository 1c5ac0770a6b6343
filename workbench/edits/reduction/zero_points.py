"""An integer product takes its zero points out: `a @ (q - z)` runs as `a @ q - a @ z`. A fault may be in one term."""

from __future__ import annotations

from collections.abc import Iterator

from workbench.edits.context import Edit, EditContext
from workbench.edits.reduction.terms import miscounts
from workbench.edits.value.operators import operands
from workbench.formula.tree import Node, call, substitute, walk
from workbench.messages import tr

_MOST_PLACES = 4
_TERM_COST = 2


def in_correction_terms(context: EditContext) -> Iterator[Edit]:
    for product, difference in context.first(_MOST_PLACES, list(_places(context))):
        codes, zero = difference.args
        spread = call("broadcast_to", zero, shape=context.shape(difference))
        main, correction = (substitute(product, {difference: part}) for part in (codes, spread))
        inner = context.of(correction)
        for slip in (*operands(inner), *miscounts(inner)):
            summary = tr(
                "{cause}, in the correction for the zero point {zero}", cause=slip.summary, zero=context.name(zero)
            )
            new = call("subtract", main, slip.tree)
            yield context.edit_all({product: new}, slip.cost + _TERM_COST, slip.mechanism, summary)


def _places(context: EditContext) -> Iterator[tuple[Node, Node]]:
    """Each product or sum, with a subtraction from integer codes that reaches it through no other sum."""
    for product in (node for node in context.nodes if node.op in ("matmul", "sum")):
        inner = [node for node in walk(*product.args) if context.evaluator.terms(node) > 1]
        for node in (node for node in walk(*product.args) if node.op == "subtract" and node not in walk(*inner)):
            codes = node.args[0]
            has_input = any(part in context.tensors for part in walk(codes))
            if context.kind(codes) == "int" and has_input and context.shape(codes) == context.shape(node):
                yield product, node
