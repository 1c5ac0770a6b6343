"""Mistakes with a table of indexes, a slice, or the place where a tile is stored."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from workbench.compare.distance import same_bits
from workbench.edits.context import Edit, EditContext
from workbench.edits.fit.thresholds import block_cost, block_name, block_sizes
from workbench.formula.language import family
from workbench.formula.match import pattern
from workbench.formula.parse import expression
from workbench.formula.tree import UNWRITTEN, Node, call, constant
from workbench.messages import later, tr
from workbench.rules import priors

_ADDRESS = "wrong address"
_LONGEST_PAIRED = 2048  # indexes; each is compared with each other one
_TABLES = [
    ("position(None, i)", 7, later("{subject} is ignored, and the entries are taken in order")),
    (
        "position(None, i) * entries // size(None, i)",
        7.5,
        later("{subject} is ignored, and equal runs take the entries in order"),
    ),
    ("position(-1, i) + 0 * i", 7.5, later("{subject} is ignored, and each row takes the first entries in order")),
    (
        "remap(i, 0, axis=-1) + position(-1, i)",
        8,
        later("{subject} is read once for each row, as if its entries ran on"),
    ),
    (
        "remap(i, index() // 2 * 2, axis=-1) + position(-1, i) % 2",
        9,
        later("{subject} is read once for each two entries, as if they were neighbours"),
    ),
    ("reshape(argsort(ravel(i)), shape)", 7.5, later("the inverse of the permutation {subject} is used")),
]


def _indexed(context: EditContext) -> list[Node]:
    return [node for node in context.nodes if node.op.startswith(("take", "index_", "scatter"))]


def other_tables(context: EditContext) -> Iterator[Edit]:
    """An input of positions counts as a table too."""
    is_real = context.kind(context.tree) == "float"
    tables = {
        node: 1 for node in context.tensors if is_real and context.evaluator.full(node).dtype in (np.int32, np.int64)
    }
    tables |= {
        node.args[1]: context.shape(node.args[0])[node.get("axis") or 0]
        for node in _indexed(context)
        if context.shape(node.args[0])
    }
    for index, entries in tables.items():
        if shape := context.shape(index):
            for form, cost, summary in _TABLES:
                new = expression(form, i=index, shape=Node("tuple", tuple(map(constant, shape))), entries=entries)
                yield context.edit(index, new, cost, _ADDRESS, summary)


def local_indexes(context: EditContext) -> Iterator[Edit]:
    """An index that is read, or worked out, lacks its tile's start or is off by one."""
    for node in (node for node in context.nodes if family(node) == "rank"):
        summary = later("{subject} gives an index within its {block}")
        for block in block_sizes(8):
            name = block_name(block, context.itemsize)
            yield context.edit(node, call("mod", node, block), 7.5, _ADDRESS, summary, block=name)
    for node in _indexed(context):
        x, index, *rest = node.args
        n = context.shape(x)[node.get("axis", 0)] if node.get("axis") is not None else math.prod(context.shape(x))
        forms = [f"(i + {step}) % {n}" for step in (1, -1)] + [f"clip(i + {step}, 0, {n - 1})" for step in (1, -1)]
        for block in block_sizes(largest=n - 1):
            forms += [f"i % {block}", f"i // {block} * {block}", f"minimum(i, {block - 1})"]
        summary = later("{subject} uses {form} in place of each index i")
        for form in (*forms, "abs(i)", "maximum(i, 0)"):
            new = node.with_args(x, expression(form, i=index), *rest)
            yield context.edit(node, new, 8, _ADDRESS, summary, form=form)


def lost_within_tiles(context: EditContext) -> Iterator[Edit]:
    """Tiles take turns, but within one tile the updates of a repeated index overwrite each other."""
    summary = later("{subject} keeps only the last update of an index that is repeated within a {block}")
    for node in (node for node in context.nodes if node.op in ("index_add", "scatter_add")):
        x, index, updates = node.args
        if len(context.shape(index)) != 1 or (n := context.shape(index)[0]) > _LONGEST_PAIRED:
            continue
        lined = (-1, *(1,) * (len(context.shape(x)) - 1 - context.evaluator.call(node, ()).axis()))
        for block in block_sizes(largest=n - 1):
            repeats = f"(i[:, None] == i) & (p[:, None] < p) & (p[:, None] // {block} == p // {block})"
            lost = expression(f"reshape(any({repeats}, axis=1), {lined})", i=index, p=call("position", of=index))
            new = node.with_args(x, index, call("where", lost, 0, updates))
            cost = 7 + block_cost(block, context.itemsize)
            yield context.edit(node, new, cost, "lost update", summary, block=block_name(block, context.itemsize))


def moved_slices(context: EditContext) -> Iterator[Edit]:
    """A slice of the right length starts elsewhere: at the other end, at the next such slice, or one place off."""
    summary = later("{subject} starts at {start}, not at {right}, along axis {axis}")
    for node in (node for node in context.nodes if node.op == "subscript"):
        key, shape = node.get("key"), context.shape(node.args[0])
        parts = list(key.args) if key.op == "tuple" else [key]
        values = [context.evaluator.plain(part) for part in parts]
        for place, value in enumerate(values):
            if not isinstance(value, slice) or None in values:
                continue
            axis = len(shape) + place - len(values) if ... in values[:place] else place
            span = range(shape[axis])[value]
            reach = (len(span) - 1) * span.step + 1
            starts = {0, shape[axis] - reach, shape[axis] // 2, *(span.start + step for step in (reach, -reach, 1, -1))}
            for start in sorted(
                start for start in starts - {span.start} if 0 <= start <= shape[axis] - reach < shape[axis]
            ):
                ends = (start, start + reach, None if span.step == 1 else span.step)
                moved = (*parts[:place], Node("span", tuple(map(constant, ends))), *parts[place + 1 :])  # type: ignore[arg-type]
                new = node.with_options(key=Node("tuple", moved))
                yield context.edit(node, new, 7.5, _ADDRESS, summary, start=start, right=span.start, axis=axis)


def other_axes(context: EditContext) -> Iterator[Edit]:
    """A table that is broadcast is indexed by one of the axes that it is broadcast along."""
    summary = later("{subject} is indexed by axis {wrong} of the result, in place of axis {right}")
    for site in (node for node in context.nodes if context.users[node]):
        user = context.users[site][0]
        own, shape = context.shape(site), context.shape(user)
        if family(user) != "map" or len(shape) < 3:
            continue
        own = (1,) * (len(shape) - len(own)) + own
        for right, wrong in itertools.permutations(range(len(shape)), 2):
            if own[wrong] == 1 < shape[wrong] <= own[right]:
                first = expression(f"reshape(x, {own})[{':, ' * right}:{shape[wrong]}]", x=site)
                new = call("swapaxes", first, axis1=right, axis2=wrong)
                yield context.edit(site, new, 7.5, _ADDRESS, summary, wrong=wrong, right=right)


def stored_at_the_start(context: EditContext) -> Iterator[Edit]:
    summary = later("every {block} along axis {axis} is stored at the start, without its offset")
    output = context.evaluator.output
    rest = constant(0) if output.before is None else UNWRITTEN
    untouched = (
        np.broadcast_to(np.zeros((), output.dtype), output.shape)
        if output.before is None
        else output.over(output.before)
    )
    for axis, n in enumerate(context.observed.shape if context.shape(context.tree) == context.observed.shape else ()):
        limits = [1 << bits for bits in priors.INDEX_BITS if max(priors.BLOCK_SIZES) < 1 << bits < n]
        for block in [*block_sizes(largest=n - 1), *limits]:
            second: Any = (*(slice(None),) * axis, block)
            if not same_bits(context.observed[second], untouched[second]).all():
                continue
            last = pattern(f"index() + (length() - 1 - index()) // {block} * {block}")
            is_first = call("less", call("position", axis=axis), block)
            tree = call("where", is_first, call("remap", context.tree, source=last, axis=axis), rest)
            if block in limits:
                words = tr("the output is written with an index that wraps at {limit:,}", limit=block)
                yield Edit(tree, 8, "size limit", words)
            else:
                yield Edit(tree, 9, _ADDRESS, tr(summary, block=block_name(block, context.itemsize), axis=axis))
