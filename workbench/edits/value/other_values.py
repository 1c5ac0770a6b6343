"""One of the formula's own values stands where another should: an earlier or a later one, or another length."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any

from workbench.edits.context import Edit, EditContext
from workbench.edits.value.constants import ACTS_AS, OFF_BY
from workbench.formula.evaluation.selection import broadcasts_to
from workbench.formula.language import family
from workbench.formula.parse import expression
from workbench.formula.tree import Node, call, constant, rebuild, walk
from workbench.messages import later, tr
from workbench.rules import priors

_KINDS = {("bool", "bool"), ("int", "int"), ("float", "float"), ("int", "float")}  # of the stand-in and the value
_NEAR = 3  # steps between the two values
_MOST_PARTS = 4  # more are the steps of a loop
_WHOLE_PAGES = [
    ("n // block * block", later("{subject} is rounded down to a multiple of {block}")),
    ("(n + block - 1) // block * block", later("{subject} is rounded up to a multiple of {block}")),
    ("n + block * (n % block == 0)", later("{subject} is {block} too large where it is a multiple of {block}")),
    ("n - block * (n % block == 0)", later("{subject} is {block} too small where it is a multiple of {block}")),
]
IN_PLACE = later("{other} is used in place of {subject}")


def _near(context: EditContext, start: Node) -> dict[Node, int]:
    """The nodes a few steps away, in either direction, each with its distance."""
    distances = {start: 0}
    for distance in range(1, _NEAR + 1):
        for node in [node for node in distances if context.shape(node)]:
            for other in (*node.args, *context.users.get(node, ())):
                distances.setdefault(other, distance)
    return distances


def other_values(context: EditContext) -> Iterator[Edit]:
    named = [node for node in context.users if node in context.own_names or context.evaluator.tensor(node)]
    for site in context.sites:
        node = site.node
        if site.reduced is not None or node.op == "constant" or node is context.tree and not context.shape(node):
            continue
        readers = [site.user] if site.user else context.users[node]
        others = dict.fromkeys(named[:32], _NEAR + 1) | _near(context, node if context.shape(node) else readers[0])
        for other, distance in others.items():
            is_alike = context.shape(other) == context.shape(node) != ()
            skips_the_step = site.user is not None and other in node.args
            is_spread = skips_the_step or distance < _NEAR and _fits(context, node, other, readers)
            fits = is_alike or is_spread and context.shape(other)
            usable = fits and other is not node and other in context.users and (other.args or node.args)
            # A later value can stand in only where it does not need the result itself.
            if (
                usable
                and (context.kind(other), context.kind(node)) in _KINDS
                and (site.user or node) not in walk(other)
            ):
                cost = 5.5 + distance / 2 + (site.user is None) + 2 * (not is_alike)
                yield context.edit(site, other, cost, "wrong formula", IN_PLACE, other=context.name(other))


def swapped_slices(context: EditContext) -> Iterator[Edit]:
    """Two like parts of one tensor, such as a gate and what it gates, change places."""
    for node in context.nodes:
        parts = [user for user in context.users[node] if user.op == "subscript"]
        if len(parts) > _MOST_PARTS:
            continue
        for a, b in itertools.combinations(parts, 2):
            if context.shape(a) == context.shape(b):
                summary = tr("{a} and {b} are swapped", a=context.name(a), b=context.name(b))
                yield context.edit_all({a: b, b: a}, 6, "wrong address", summary)


def _fits(context: EditContext, node: Node, other: Node, readers: list[Node]) -> bool:
    """Whether a value of another shape can stand in for one that is broadcast."""
    return bool(readers) and all(
        family(reader) == "map"
        and context.shape(node) != context.shape(reader)
        and broadcasts_to(context.shape(other), context.shape(reader))
        for reader in readers
    )


def other_lengths(context: EditContext) -> Iterator[Edit]:
    """A whole number that places a boundary, or counts, is taken from another length."""
    lengths = {n: (axis, node) for node in context.tensors[::-1] for axis, n in enumerate(context.shape(node)) if n > 1}
    for node in context.nodes:
        if node.op == "sum" and context.kind(node.args[0]) == "bool":
            every = call("size", axis=node.get("axis"), of=node.args[0])
            summary = later("{subject} counts every element, whether or not its condition holds")
            yield context.edit(
                node, call("broadcast_to", every, shape=context.shape(node)), 5.5, "terms miscounted", summary
            )
        if context.kind(node) != "int" or math.prod(context.shape(node)) > 64 or family(node) in ("move", "rank"):
            continue
        is_number = node.op == "constant"
        for n, (axis, tensor) in lengths.items():
            if not is_number or node.get("value") in lengths:
                size = call("size", axis=axis, of=tensor)
                summary = later("{subject} is taken from the wrong length: {n}, of axis {axis} of {name}")
                yield context.edit(node, size, 8, "wrong constant", summary, n=n, axis=axis, name=context.name(tensor))
            if node.op == "variable":
                last = call("broadcast_to", n - 1, shape=context.shape(node))
                summary = later("{subject} is ignored, and the last index of axis {axis} of {name} is used")
                yield context.edit(node, last, 8.5, "wrong attribute", summary, axis=axis, name=context.name(tensor))
        if any(context.kind(user) != "float" for user in context.users[node]) and node not in context.scalars:
            for step in (sign * size for size in (1, *priors.ALIGNMENTS) for sign in (1, -1)):
                cost = 8.5 if abs(step) == 1 else 10.5
                if is_number:
                    value = node.get("value") + step
                    yield context.edit(node, constant(value), cost, "wrong constant", ACTS_AS, value=value)
                else:
                    yield context.edit(node, call("add", node, step), cost, "wrong constant", OFF_BY, value=step)
        if node in context.tensors:
            for block, (form, summary) in itertools.product(priors.ALIGNMENTS, _WHOLE_PAGES):
                new = expression(form, n=node, block=block)
                yield context.edit(node, new, 8.5, "terms miscounted", summary, block=block)


def other_sizes(context: EditContext) -> Iterator[Edit]:
    """A size that the formula states in several places, such as the width of a rotation, is another in all of them."""
    cuts = [node for node in context.nodes if node.op == "subscript"]
    ends = {part.get("value") for node in cuts for part in walk(node.get("key")) if part.op == "constant"}
    lengths = {context.shape(node.args[0])[-1] for node in cuts if context.shape(node.args[0])}
    for width in sorted(end for end in ends | lengths if isinstance(end, int) and end // 2 in ends and end > 2):
        for other in sorted({*lengths, width // 2} - {width}):
            sizes = {width: other, width // 2: other // 2}
            tree = rebuild(context.tree, lambda _, node: _resized(node, sizes))  # noqa: B023
            summary = tr("the width {width} is taken to be {other} throughout", width=width, other=other)
            yield Edit(
                tree, 9, "wrong attribute", summary, places=tuple(context.originals.get(cut, cut) for cut in cuts)
            )


def _resized(value: Any, sizes: dict[int, int]) -> Any:
    if not isinstance(value, Node):
        return sizes.get(value, value) if isinstance(value, int) else value
    args = tuple(_resized(arg, sizes) for arg in value.args) if value.op in ("tuple", "span") else value.args
    options = {key: _resized(own, sizes) for key, own in value.options if key in ("key", "n", "value")}
    return Node(value.op, args, tuple((key, options.get(key, own)) for key, own in value.options))
