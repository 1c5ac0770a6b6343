"""One mistake in code that runs several times: in a loop, in each call of a function, or for two like tensors."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from workbench.edits.context import Edit, EditContext
from workbench.edits.fit.thresholds import block_sizes
from workbench.edits.mechanisms import ADDRESSING
from workbench.formula.language import family
from workbench.formula.listing import SourceLine
from workbench.formula.tree import Node, substitute
from workbench.messages import Message, tr

_MOST_SIBLINGS = 5
_NEAR = 3  # steps before a node, whose values an edit of it may use


def repeated(context: EditContext, edit: Edit) -> Iterator[Edit]:
    """An edit of one step, made wherever that step's code runs. The step may belong to another output."""
    if len(edit.changes) != 1:
        return
    ((node, new),) = edit.changes.items()

    def made_at(nodes: tuple[Node, ...], cost: float, summary: Message) -> Edit:
        changes = {other: substitute(new, _in_place_of(node, other)) for other in nodes}
        return replace(context.edit_all(changes, cost, edit.mechanism, summary), places=edit.places, sound=edit.sound)

    for twins in _twins(context, node):
        yield made_at(twins, edit.cost - 0.5, edit.summary)
        # A chunked kernel has other code for the first or the last pass of each chunk.
        first = twins.index(node) if node in twins else 0
        for size in block_sizes(max(first, 4), min(first + 2, len(twins) - first - 1)):
            summary = tr("{cause}, once in each {size} passes", cause=edit.summary, size=size)
            yield made_at(twins[first::size], edit.cost - 0.25, summary)
    is_reduction = context.evaluator.terms(node) > 1
    if (is_reduction or edit.mechanism in ADDRESSING) and node in context.users:
        for other in _siblings(context, node)[:_MOST_SIBLINGS]:
            summary = tr("{cause}; the same holds for {other}", cause=edit.summary, other=context.name(other))
            yield made_at((node, other), edit.cost + 1.5, summary)


def _in_place_of(node: Node, other: Node, depth: int = _NEAR) -> dict[Node, Node]:
    """Constants are left alone, since the same number may also stand in the edit's own rule."""
    found: dict[Node, Node] = {}
    if depth and node is not other and (depth == _NEAR or node.op == other.op):
        for arg, twin in zip(node.args, other.args):
            found |= _in_place_of(arg, twin, depth - 1)
    return found if node.op == "constant" and depth < _NEAR else found | {node: other}


def first_and_last_passes(context: EditContext, nodes: set[Node]) -> set[Node]:
    """These nodes, less those from the middle of a loop. `repeated` reaches those."""
    passes: dict[object, list[Node]] = {}
    for node in (node for node in context.users if node in nodes):
        passes.setdefault(_code(context, node) if _lines(context, node) else node, []).append(node)
    return {node for twins in passes.values() for node in (*twins[:2], *twins[-2:])}


def _lines(context: EditContext, node: Node) -> tuple[SourceLine, ...]:
    return context.listing.lines.get(context.originals.get(node, node), ())


def _code(context: EditContext, node: Node) -> tuple:
    return _lines(context, node)[:1], node.op, len(node.args)


def _twins(context: EditContext, node: Node) -> list[tuple[Node, ...]]:
    """Sets of nodes that the same code as this one's may have made."""
    if not _lines(context, node):
        return []

    def marks(node: Node) -> list[object]:
        """One line can hold the same step twice. Their operands tell them apart, and so do their callers."""
        operands = tuple(_code(context, arg) for arg in node.args)
        return [None, _lines(context, node), operands, *operands, *node.args]

    code = _code(context, node)
    same = {other: marks(other) for other in context.users if _code(context, other) == code}
    sets = (tuple(other for other in same if same[other][place] == mark) for place, mark in enumerate(marks(node)))
    return [found for found in dict.fromkeys(sets) if found and found != (node,)]


def _siblings(context: EditContext, node: Node) -> list[Node]:
    """The values that get the same code as this one: keys and values, or the two sums of a gradient."""

    def form(node: Node) -> tuple:
        if family(node) == "move":
            return context.shape(node), node.op, node.options, form(node.args[0])
        if context.evaluator.terms(node) > 1:
            return context.shape(node), node.op, node.options
        return context.shape(node), bool(node.args)

    alike = (other for other in context.users if other is not node and context.shape(other) == context.shape(node))
    return [other for other in alike if form(other) == form(node)]
