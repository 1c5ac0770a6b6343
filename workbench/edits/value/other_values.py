"""One of the formula's own values stands where another should: an earlier or a later one, or another length."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

from workbench.edits.context import Edit, EditContext
from workbench.formula.language import family
from workbench.formula.parse import expression
from workbench.formula.text import to_text
from workbench.formula.tree import Node, call, constant, walk
from workbench.messages import later
from workbench.rules import priors

_NEAR = 3  # steps between the two values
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
        if not context.shape(node) or node is context.tree or site.reduced is not None:
            continue
        others = dict.fromkeys(named[:32], _NEAR + 1) | _near(context, node)
        for other, distance in others.items():
            alike = (context.shape(other), context.kind(other)) == (context.shape(node), context.kind(node))
            usable = alike and other is not node and other in context.users and (other.args or node.args)
            # A later value can stand in only where it does not need the result itself.
            if usable and (site.user or node) not in walk(other):
                cost = 5.5 + distance / 2 + (site.user is None)
                yield context.edit(site, other, cost, "wrong formula", IN_PLACE, other=context.name(other))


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
        if any(context.kind(user) != "float" for user in context.users[node]) and node not in context.scalars:
            for step in (1, -1):
                new = constant(node.get("value") + step) if is_number else call("add", node, step)
                yield context.edit(
                    node,
                    new,
                    8.5,
                    "wrong constant",
                    later("{subject} is off by {value}"),
                    value=to_text(constant(step)),
                )
        if node in context.tensors:
            for block, (form, summary) in itertools.product(priors.ALIGNMENTS, _WHOLE_PAGES):
                new = expression(form, n=node, block=block)
                yield context.edit(node, new, 8.5, "terms miscounted", summary, block=block)
