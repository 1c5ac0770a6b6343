"""The roundings to 16 bits inside a traced reference. A kernel may make any of them, or none."""

from __future__ import annotations

from workbench.formula.evaluation.evaluator import Evaluator
from workbench.formula.language import family
from workbench.formula.listing import Listing, counterparts
from workbench.formula.program import listing_of
from workbench.formula.tree import Node, call, rebuild, users_of


def listing_for(evaluator: Evaluator) -> Listing:
    if ("listing",) not in evaluator.memo:
        evaluator.memo["listing",] = listing_of(evaluator.case) or Listing({})
    return evaluator.memo["listing",]


def permitted_roundings(evaluator: Evaluator, tree: Node) -> dict[Node, str]:
    """The values of a tree that the reference rounds, each with its dtype. The output's own rounding is left out."""
    listing = listing_for(evaluator)
    if not listing.rounded:
        return {}
    originals, users = counterparts(tree, listing.program[evaluator.name]), users_of(tree)
    stored = {tree}
    for node in reversed(users):
        if users[node] and all(user in stored and _only_passes_on(user) for user in users[node]):
            stored.add(node)
    found = {}
    for node in users:
        dtype = listing.rounded.get(originals.get(node, node))
        is_outermost = all(originals.get(user) is not originals.get(node) for user in users[node])
        if dtype and is_outermost and not (node in stored and dtype == evaluator.output.dtype.name):
            found[node] = dtype
    return found


def _only_passes_on(node: Node) -> bool:
    chooses = node.op in ("where", "maximum", "minimum", "negative", "abs", "float32", "float64")
    return chooses or family(node) in ("move", "extreme")


def with_roundings(tree: Node, roundings: dict[Node, str]) -> Node:
    return rebuild(tree, lambda old, new: call(roundings[old], new) if old in roundings else new)
