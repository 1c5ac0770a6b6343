"""A mistake is made in only one use of a value, in only a part of it, or in a like value too.

As it is first tried, such an edit does not give the output, but it moves the output in the right direction. Those
edits are the search's leads.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from workbench.edits.context import Edit, EditContext, nested, used_by
from workbench.edits.reduction.parts import every_part
from workbench.edits.repeats import repeated
from workbench.formula.evaluation.selection import broadcasts_to
from workbench.formula.tree import Node, call, substitute
from workbench.messages import Message, later, tr

_MOST_SHARED = 6  # values after the edit, the nearest first
_USE_COST = 3
_IN_ONE_USE = later("{cause}, but only where {user} uses {value}")
_IN_OTHER_USES = later("{cause}, except where {user} uses {value}")


def _instead_of(lead: Edit, changes: dict[Node, Node], cost: float, summary: Message) -> Edit:
    return replace(lead, changes=changes, cost=lead.cost + cost, summary=summary, scalar=None)


def in_one_use(context: EditContext) -> Iterator[Edit]:
    """A kernel often works a value out again where it needs it, or takes it from an earlier kernel."""
    for lead in context.leads():
        changed = set(lead.changes)
        for node in context.users:
            if not changed.isdisjoint(node.args):
                changed.add(node)
        shared = [node for node in context.users if node in changed and len(context.users[node]) > 1]
        for node in shared[:_MOST_SHARED]:
            new, users = substitute(node, lead.changes), context.users[node]
            for user in users:
                words = {"cause": lead.summary, "user": context.name(user), "value": context.name(node)}
                yield _instead_of(lead, used_by([user], node, new), _USE_COST, tr(_IN_ONE_USE, **words))
                if len(others := [other for other in users if other is not user]) > 1:
                    changes = nested(used_by(others, node, new))
                    yield _instead_of(lead, changes, _USE_COST, tr(_IN_OTHER_USES, **words))


def in_a_part(context: EditContext) -> Iterator[Edit]:
    """Where each result sees one element of the value, a region of the output says the same, and is fitted instead."""
    for lead in (lead for lead in context.leads() if len(lead.changes) == 1):
        ((node, new),) = lead.changes.items()
        if node in context.elementwise_path or not broadcasts_to(context.shape(new), context.shape(node)):
            continue
        for right, cost, place in every_part(context, node):
            summary = tr("{cause} {place}", cause=lead.summary, place=place)
            yield _instead_of(lead, {node: call("where", right, node, new)}, cost + 1, summary)
            summary = tr("{cause} {place}", cause=lead.summary, place=tr("except {place}", place=place))
            yield _instead_of(lead, {node: call("where", right, new, node)}, cost + 2, summary)


def in_like_places(context: EditContext) -> Iterator[Edit]:
    for lead in context.leads():
        yield from repeated(context, lead)
