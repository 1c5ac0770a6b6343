"""An index that stands for two, as a head for its group and its place in it, is split in the other order."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator

from workbench.edits.context import Edit, EditContext
from workbench.edits.fit.thresholds import block_sizes
from workbench.formula.language import family
from workbench.formula.parse import expression
from workbench.formula.tree import Node, call, walk
from workbench.messages import Message, later, listed, tr

_ADDRESS = "wrong address"
_PAIRED = later("{values} pairs {wrong} along axis {axis}, in place of {right}")


def interleaved(node: Node, axis: int, count: int, run: int = 1) -> Node:
    """Element `i` is read from part `i % count` of the axis, at place `i // count`. Runs of elements move as one."""
    index = f"index() // {run}" if run > 1 else "index()"
    source = f"{index} % {count} * (length() // {count}) + index() // {run * count}"
    if run > 1:
        source += f" * {run} + index() % {run}"
    return call("remap", node, source=expression(source), axis=axis)


def _repeats(context: EditContext, node: Node) -> Iterator[tuple[int, int, bool]]:
    """Each axis along which a move repeats its operand: how many values it has, and whether copies are neighbours."""
    shape, source = context.shape(node), node
    while source.op in ("reshape", "broadcast_to", "expand_dims", "repeat", "tile", "subscript", "take"):
        source = source.args[0]
    if source is not node and len(before := context.shape(source)) == len(shape):
        for axis, (few, n) in enumerate(zip(before, shape)):
            if 1 < few < n and n % few == 0:
                yield axis, few, node.op != "tile"


def shared_groups(context: EditContext) -> Iterator[Edit]:
    """Each value serves a group. It is chosen by `i % n` in place of `i // group`, or by another size of group."""
    found: dict[tuple[int, int, bool], list[tuple[Node, int]]] = {}
    for node in context.nodes:
        for axis, few, in_runs in _repeats(context, node):
            found.setdefault((few, context.shape(node)[axis] // few, in_runs), []).append((node, axis))
    summary = later("{subject} is indexed by {wrong} along axis {axis}, in place of {right}")
    for (few, group, in_runs), sites in found.items():
        right = f"i // {group}" if in_runs else f"i % {few}"
        for wrong, source, cost in _other_groupings(few, group, in_runs):
            for some in dict.fromkeys([tuple(sites), *((site,) for site in sites)]):
                changes = {node: call("remap", node, source=source, axis=axis) for node, axis in some}
                words = {"axis": some[0][1], "wrong": wrong, "right": right}
                yield context.edit_together(changes, cost + (len(some) < len(sites)), _ADDRESS, summary, **words)


def _other_groupings(few: int, group: int, in_runs: bool) -> Iterator[tuple[str, Node, float]]:
    """The entry that index `i` gets, the index of the repeated tensor that holds that entry, and the cost."""
    if not in_runs:
        yield f"i // {group}", expression(f"index() // {group}"), 6
        return
    yield f"i % {few}", expression(f"index() % {few} * {group}"), 6
    yield "0", expression("0"), 7
    for size in sorted({few, 2 * group, max(group // 2, 1), *block_sizes(group // 4, 4 * group)} - {group}):
        if size >= few * group:
            break
        if size > group:
            yield f"i // {size}", expression(f"index() // {size} * {group}"), 7.5
        else:  # there are more groups than entries
            yield f"i // {size} % {few}", expression(f"index() // {size} % {few} * {group}"), 8.5
            last = f"min(i // {size}, {few - 1})"  # not a message
            yield last, expression(f"minimum(index() // {size}, {few - 1}) * {group}"), 8.5


def other_pairs(context: EditContext) -> Iterator[Edit]:
    """A step works on pairs, as a rotation does. It takes halves for nearer partners, or those for halves."""
    cuts: dict[tuple[int, int, int], list[Node]] = {}
    for node in context.nodes:
        for axis, n in enumerate(shape := context.shape(node), -len(shape)):
            for length in _pair_lengths(context, node, axis):
                cuts.setdefault((axis, n, length), []).append(node)
    for (axis, n, length), sources in cuts.items():
        regroupings = [(length, True)]
        if 2 * length == n:
            runs = [run for run in block_sizes(4, n // 4) if length % run == 0]
            regroupings = [(1, True), *((run, False) for run in (1, *runs))]
        for chosen in dict.fromkeys([tuple(sources), *((node,) for node in sources)]):
            for run, to_halves in regroupings:
                yield from _regrouped(context, chosen, axis, n, run, to_halves)


def _pair_lengths(context: EditContext, node: Node, axis: int) -> set[int]:
    """The lengths of two like parts into which an axis is cut."""
    n = context.shape(node)[axis]
    parts = [user for user in context.users[node] if family(user) == "move" and len(context.shape(user)) >= -axis]
    slices = Counter(context.shape(part)[axis] for part in parts if part.op == "subscript")
    lengths = {length for length, count in slices.items() if count > 1}
    if any(n // 2 in context.shape(part)[axis - 1 :] for part in parts if part.op != "subscript"):
        lengths.add(n // 2)
    return {length for length in lengths if length > 1 and n % (2 * length) == 0}


def _partners(distance: int) -> Message:
    return tr("neighbours") if distance == 1 else tr("element i with i + {distance}", distance=distance)


def _regrouped(
    context: EditContext, sources: tuple[Node, ...], axis: int, n: int, run: int, to_halves: bool
) -> Iterator[Edit]:
    there, back = (2, n // run // 2) if to_halves else (n // run // 2, 2)
    wrong, right = (n // 2, run) if to_halves else (run, n // 2)
    values = listed(context.name(node) for node in sources)
    summary = tr(_PAIRED, values=values, wrong=_partners(wrong), right=_partners(right), axis=axis)
    changes = {node: interleaved(node, axis, there, run) for node in sources}
    yield context.edit_all(changes, 8.5, _ADDRESS, summary)
    # The results go back to where their operands were read. That is after the parts are joined, or a little later.
    ends = [_joins(context, source, axis, n) for source in sources]
    for joined in itertools.islice(zip(*ends), 4):
        restored = {node: interleaved(node, axis, back, run) for node in joined}
        yield context.edit_all(changes | restored, 7, _ADDRESS, summary)
        beside = {arg for node in walk(*joined) for arg in node.args if not set(walk(node)).isdisjoint(sources)}
        tables = [node for node in beside if set(walk(node)).isdisjoint(sources) and _has(context, node, axis, n)]
        if tables:
            reordered = {node: interleaved(node, axis, there, run) for node in tables}
            yield context.edit_all(changes | reordered | restored, 7.5, _ADDRESS, summary)


def _has(context: EditContext, node: Node, axis: int, n: int) -> bool:
    return len(shape := context.shape(node)) >= -axis and shape[axis] == n


def _joins(context: EditContext, source: Node, axis: int, n: int) -> Iterator[Node]:
    """The later values that have the whole axis again, and through which every use of the source passes."""
    waiting = set(context.users[source])
    for node in context.users:
        if node in waiting:
            if len(waiting) == 1 and _has(context, node, axis, n):
                yield node
            waiting = waiting - {node} | set(context.users[node])
