"""A mistake is made only for some entries of a small table of indexes, as for one expert or for the first few.

The entries are found first, from where the errors lie. The edits are then tried on just their terms.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from workbench.edits.context import Edit, EditContext
from workbench.edits.value import misplaced_steps, operators
from workbench.formula.evaluation.selection import scattered
from workbench.formula.tree import Node, call, substitute, walk
from workbench.messages import Message, later, tr

_MOST_ENTRIES = 256
_MOST_TABLES = 3
_TRIED = 2  # sets of entries
_GENERATORS = (operators.operands, operators.neighbours, misplaced_steps.extra_steps, misplaced_steps.moved_operands)
_CONDITIONS = {
    "equal": later("where {table} is {value}"),
    "less_equal": later("where {table} is {value} or less"),
    "greater_equal": later("where {table} is {value} or more"),
}


class _Entries(NamedTuple):
    chosen: int  # how many of the table's elements
    condition: Node
    cost: float
    words: Message


def for_some_entries(context: EditContext) -> Iterator[Edit]:
    if context.kind(context.tree) != "float":  # NaN marks the elements that an entry reaches
        return
    tables = [node for node in context.tensors if context.kind(node) == "int" and context.can_hold(node)]
    for table in context.first(_MOST_TABLES, tables):
        terms = _last_value_for_each_entry(context, table)
        if terms is None:
            continue
        inside = set(walk(terms))
        for entries in sorted(_covering(context, table, terms), key=lambda entries: entries.chosen)[:_TRIED]:
            for edit in (edit for generator in _GENERATORS for edit in generator(context)):
                if edit.changes and inside.issuperset(edit.changes):
                    new = call("where", entries.condition, substitute(terms, edit.changes), terms)
                    summary = tr("{cause} {place}", cause=edit.summary, place=entries.words)
                    yield replace(
                        edit, changes={terms: new}, cost=edit.cost + entries.cost, summary=summary, scalar=None
                    )


def _last_value_for_each_entry(context: EditContext, table: Node) -> Node | None:
    own = context.shape(table)
    for node in reversed(context.nodes):
        if context.kind(node) == "float" and context.shape(node)[: len(own)] == own and table in walk(node):
            return node
    return None


def _covering(context: EditContext, table: Node, terms: Node) -> Iterator[_Entries]:
    """Sets of entries of which some term reaches every wrong element."""
    given = context.evaluator.full(table)
    values = np.unique(given).tolist()
    if not 1 < len(values) <= min(_MOST_ENTRIES, given.size // 2):
        return
    lined = call("reshape", table, shape=given.shape + (1,) * (len(context.shape(terms)) - given.ndim))
    selection = scattered(context.observed.shape, context.wrong)
    for op, template in _CONDITIONS.items():
        inner = values if op == "equal" else values[1:-1]
        for value in inner[::-1] if op == "greater_equal" else inner:
            condition = call(op, lined, value)
            marked = context.replaced({terms: call("where", condition, math.nan, terms)})
            if np.isnan(context.evaluator.at(marked, selection)).all():
                chosen = int(getattr(np, op)(given, value).sum())
                words = tr(template, table=context.name(table), value=value)
                yield _Entries(chosen, condition, 2 + math.log2(len(values)), words)
                if op != "equal":  # the later sets hold this one
                    break
