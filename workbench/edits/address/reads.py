"""One read of an input goes to other addresses, while the input's other reads are right."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import cast

import numpy as np

from workbench.case import Tensor
from workbench.edits.address.addresses import IS_READ, shift_words
from workbench.edits.context import Edit, EditContext, literal_cost
from workbench.formula.language import family
from workbench.formula.parse import expression
from workbench.formula.tree import Node, call, substitute
from workbench.messages import later
from workbench.rules import priors

_ADDRESS = "wrong address"
_MOST_READS = 8
_LARGEST = 1 << 18  # elements of an input whose addresses are written out


def _reads(context: EditContext) -> list[tuple[Node, Node]]:
    """Each value that is only a part of an input, or a rearrangement of it, with that input."""
    found = []
    for node in context.nodes:
        source = node
        while family(source) == "move" and source.op not in ("concatenate", "view"):
            source = source.args[0]
        if source in context.tensors and any(family(user) != "move" for user in context.users[node]):
            found.append((node, source))
    return context.first(_MOST_READS, found)


def shifted_reads(context: EditContext) -> Iterator[Edit]:
    """A read starts a little early or late. For an input that is read element by element, a look-up finds any start."""
    for node, source in _reads(context):
        if node is source and node in context.elementwise_path:
            continue
        tensor = cast(Tensor, context.evaluator.tensor(source))
        sizes = (*range(1, 9), *range(8, 65, 8), *priors.BLOCK_SIZES, *tensor.strides)
        takes_a_part = math.prod(context.shape(node)) < tensor.size
        for shift in sorted({sign * size for size in sizes for sign in (1, -1)}):
            fits = -tensor.offset <= shift <= tensor.storage.size - tensor.extent
            if fits or takes_a_part and abs(shift) < min(tensor.size, _LARGEST) == tensor.size:
                new = substitute(node, {source: call("view", source, offset=tensor.offset + shift)})
                yield context.edit(node, new, 7 + literal_cost(shift) / 2, _ADDRESS, IS_READ, how=shift_words(shift))


def running_reads(context: EditContext) -> Iterator[Edit]:
    """A part of a table serves every batch. The kernel gives each batch the next such part."""
    summary = later("{subject} does not start again for each index of axis {axis}, but runs on through its table")
    parts = [(node, source) for node, source in _reads(context) if _is_a_small_part(context, node, source)]
    found: dict[tuple, dict[Node, Node]] = {}
    for node, source in parts:
        user = context.users[node][0]
        places = substitute(node, {source: call("position", of=source)})
        shape, spread = context.shape(node), context.shape(user)
        long = [axis for axis, n in enumerate(shape) if n > 1]
        if not long or family(user) != "map":
            continue
        step = int(np.diff(context.evaluator.full(places), axis=long[0]).flat[0]) * shape[long[0]]
        for axis in (axis for axis in range(len(spread) - len(shape) + long[0]) if spread[axis] > 1):
            counted = f"reshape(arange({spread[axis]}), {(-1, *(1,) * (len(spread) - axis - 1))})"
            new = expression(f"take(x, places + {step} * {counted}, mode='wrap')", x=source, places=places)
            found.setdefault((axis, shape), {})[node] = new
    for (axis, _), changes in found.items():
        yield context.edit_together(changes, 8, _ADDRESS, summary, axis=axis)


def _is_a_small_part(context: EditContext, node: Node, source: Node) -> bool:
    return 2 * math.prod(context.shape(node)) <= math.prod(context.shape(source)) <= _LARGEST
