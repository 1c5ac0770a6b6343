"""A tensor read in another order: other strides, an index map, or a device layout left unconverted."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple, cast

from workbench.case import Layout, Shape, Tensor, dense_strides
from workbench.edits.context import Edit, EditContext, Site
from workbench.edits.fit.thresholds import NOT_IN_BYTES, block_cost, block_name, block_sizes
from workbench.formula.language import family
from workbench.formula.match import pattern
from workbench.formula.parse import expression
from workbench.formula.tree import Node, call
from workbench.messages import Message, later, tr, tr_count
from workbench.rules import priors

# Strides, offset, cost, mechanism, and how it is read or written.
Misreading = tuple[Shape, int, float, str, Message]


_ADDRESS = "wrong address"
_LIMIT = "size limit"
_COMMON, _RARE = 7.5, 9  # costs of index maps
_MOST_PAIRS = 12
IS_READ = later("{subject} is read {how}")


class IndexMap(NamedTuple):
    source: str  # a formula for the index that is read in place of `index()`
    cost: float
    words: Message
    mechanism: str = _ADDRESS


def shift_words(shift: int) -> Message:
    if shift > 0:
        return tr_count("{count} element late", "{count:,} elements late", shift)
    return tr_count("{count} element early", "{count:,} elements early", -shift)


def _strides_in_order(shape: Shape, order: Shape) -> Shape:
    steps = dense_strides(tuple(shape[axis] for axis in order))
    return tuple(steps[order.index(axis)] for axis in range(len(shape)))


def other_layouts(layout: Layout, lengths: set[int]) -> Iterator[Misreading]:
    """The ways in which a kernel may mistake a view. `lengths` are other sizes that it might use as a pitch."""
    shape, strides, offset, itemsize = layout.shape, layout.strides, layout.offset, layout.dtype.itemsize
    yield dense_strides(shape), offset, 4, "view ignored", tr("with its strides ignored")
    yield strides, 0, 4, "view ignored", tr("with its offset ignored")
    yield dense_strides(shape), 0, 5, "view ignored", tr("with its strides and offset ignored")
    yield strides, offset * itemsize, 8, _ADDRESS, tr("with its offset scaled twice")
    yield strides, offset // itemsize, 8, _ADDRESS, tr("with its offset taken as bytes")
    yield strides, 2 * offset, 8, _ADDRESS, tr("with its offset added twice")
    block = priors.BLOCK_BYTES // itemsize
    words = tr("with its offset rounded down to a {block}", block=block_name(block, itemsize))
    yield strides, offset // block * block, 7, _ADDRESS, words
    for order in _axis_orders(shape):
        yield _strides_in_order(shape, order), offset, 7, _ADDRESS, tr("in axis order {order}", order=order)
        permuted = tuple(strides[axis] for axis in order)
        yield permuted, offset, 8, _ADDRESS, tr("with its strides in the order {order}", order=order)
    for axis, n in enumerate(shape):
        if n != 1:
            yield from _other_pitches(layout, axis, lengths)


def _axis_orders(shape: Shape) -> list[Shape]:
    """Every order of the axes but their own, if there are few enough."""
    return list(itertools.permutations(range(len(shape))))[1:] if len(shape) <= 4 else []


def _other_pitches(layout: Layout, axis: int, lengths: set[int]) -> Iterator[Misreading]:
    strides, offset, itemsize = layout.strides, layout.offset, layout.dtype.itemsize
    stride = strides[axis]

    def pitched(pitch: int, outer: bool = False) -> Shape:
        scaled = [step // stride * pitch if outer else step for step in strides[:axis]]
        return (*scaled, pitch, *strides[axis + 1 :])

    words = tr("with the stride of axis {axis} ignored", axis=axis)
    yield pitched(dense_strides(layout.shape)[axis]), offset, 6, "view ignored", words
    if axis + 1 < len(strides):
        words = tr("as if axes {axis} and {next} were one", axis=axis, next=axis + 1)
        yield pitched(layout.shape[axis + 1] * strides[axis + 1]), offset, 6.5, "view ignored", words
    yield pitched(0), offset, 6.75, _ADDRESS, tr("always at index 0 of axis {axis}", axis=axis)
    fewer = dense_strides((*layout.shape[:axis], 1, *layout.shape[axis + 1 :]))
    yield (*fewer[:axis], 0, *fewer[axis + 1 :]), offset, 7.5, _ADDRESS, tr("as if it had no axis {axis}", axis=axis)
    for bits in priors.STRIDE_BITS:
        words = tr("with the stride of axis {axis} cut to {bits} bits", axis=axis, bits=bits)
        yield pitched(stride % (1 << bits)), offset, 7, _LIMIT, words
        words = tr("with the stride of axis {axis}, in bytes, cut to {bits} bits", axis=axis, bits=bits)
        yield pitched(stride * itemsize % (1 << bits) // itemsize), offset, 7, _LIMIT, words
    if stride > 1:
        aligned = {
            pitch for block in priors.ALIGNMENTS for pitch in (stride - stride % block, stride + -stride % block)
        }
        shares = {stride // parts for parts in priors.SPLITS if stride % parts == 0}
        pitches = aligned | lengths | shares | {1, stride - 1, stride + 1, 2 * stride}
        for pitch, outer in itertools.product(sorted(pitches), {False, axis > 0}):
            words = tr(
                "with a stride of {pitch}, not {stride}, along axis {axis}", pitch=pitch, stride=stride, axis=axis
            )
            yield pitched(pitch, outer), offset, 8 + (pitch not in aligned) + outer / 2, _ADDRESS, words


def all_lengths(context: EditContext) -> set[int]:
    case = context.evaluator.case
    layouts: list[Layout] = [*case.tensors.values(), *case.outputs.values()]
    return {n for layout in layouts[:6] for n in (*layout.shape, *layout.strides) if n > 1}


def _viewed(node: Node, layout: Layout, strides: Shape, offset: int) -> Node:
    same = all(n == 1 or a == b for n, a, b in zip(layout.shape, strides, layout.strides))
    changes = {"strides": None if same else strides, "offset": None if offset == layout.offset else offset}
    return node if same and offset == layout.offset else call("view", node, **changes)


def layouts(context: EditContext) -> Iterator[Edit]:
    """An input is read through the wrong view, or several are in the same way."""
    lengths = all_lengths(context) if len(context.tensors) < 6 else set()
    together: dict[tuple, tuple[Message, dict[Node, Node]]] = {}
    for node in context.tensors:
        tensor = cast(Tensor, context.evaluator.tensor(node))
        for strides, offset, cost, mechanism, how in other_layouts(tensor, lengths):
            if (new := _viewed(node, tensor, strides, offset)) is not node:
                yield context.edit(node, new, cost, mechanism, IS_READ, how=how)
                _, changes = together.setdefault((cost, mechanism, how.key), (how, {}))
                changes[node] = new
    for (cost, mechanism, _), (how, changes) in together.items():
        if len(changes) > 1:
            yield context.edit_all(changes, cost + 1, mechanism, tr(IS_READ, subject=tr("each input"), how=how))


def broadcasts(context: EditContext) -> Iterator[Edit]:
    """An operand is spread along the wrong axes, or not spread at all."""
    wrong_axis = later("{subject} is broadcast along the wrong axis")
    for user in (node for node in context.nodes if family(node) == "map"):
        shape = context.shape(user)
        for node in user.args:
            size = math.prod(context.shape(node))
            if node not in context.users or not 1 < size < math.prod(shape):
                continue
            for axis, n in enumerate(shape):
                lined = tuple(n if i == axis else 1 for i in range(len(shape)))
                if n == size:
                    yield context.edit(node, call("reshape", node, shape=lined), 6, _ADDRESS, wrong_axis)
                elif n > 1:
                    wrapped = expression(f"take(x, position({axis}, of) % {size})", x=node, of=user)
                    yield context.edit(node, wrapped, 8, _ADDRESS, wrong_axis)
                if 1 < n < size and size % n == 0:
                    tiled = expression(
                        f"take(x, position(None, x) // {n} * {n} + position({axis}, of))", x=node, of=user
                    )
                    summary = later("{subject} is broadcast along the wrong axis, within each {n} x {n} tile")
                    yield context.edit(node, tiled, 8, _ADDRESS, summary, n=n)
            for index in (f"position(None, of) % {size}", f"position(None, of) // {math.prod(shape) // size}"):
                spread = expression(f"take(x, {index})", x=node, of=user)
                yield context.edit(node, spread, 8.5, _ADDRESS, later("{subject} is broadcast by flat position"))
            if tensor := context.evaluator.tensor(node):
                yield from _not_broadcast(context, node, tensor, shape)
    for node in (node for node in context.nodes if node.op == "transpose" and context.can_hold(node)):
        plain = call("reshape", node.args[0], shape=context.shape(node))
        yield context.edit(node, plain, 7, _ADDRESS, later("{subject} is reshaped, not transposed"))


def _not_broadcast(context: EditContext, node: Node, tensor: Tensor, spread: Shape) -> Iterator[Edit]:
    summary = later("{subject} is not broadcast along axis {axis}, but is read on past its end")
    shape = (1,) * (len(spread) - len(tensor.shape)) + tensor.shape
    for axis, n in enumerate(spread):
        longer = (*shape[:axis], n, *shape[axis + 1 :])
        if shape[axis] < n and tensor.offset + math.prod(longer) <= tensor.storage.size:
            new = call("view", node, shape=longer, strides=dense_strides(longer))
            yield context.edit(node, new, 7, _ADDRESS, summary, axis=axis)


def _index_maps(n: int, itemsize: int, innermost: bool = True) -> Iterator[IndexMap]:
    """Only along the innermost axis is a block a number of bytes."""
    yield IndexMap("0", 6, tr("always at index 0"))
    yield IndexMap("length() - 1", 8, tr("always at the last index"))
    yield IndexMap("length() - 1 - index()", 7, tr("backwards"))
    yield IndexMap("maximum(index() - 1, 0)", 8, tr("one place early"))
    yield IndexMap("(index() - 1) % length()", 8.5, tr("one place early, wrapping around at the ends"))
    yield IndexMap("minimum(index() + 1, length() - 1)", 8, tr("one place late"))
    yield IndexMap("(index() + 1) % length()", 8.5, tr("one place late, wrapping around at the ends"))
    if n % 2 == 0 and n > 2:
        yield IndexMap("(index() + length() // 2) % length()", 7.5, tr("with its halves swapped"))
    yield from _digit_maps(n)
    divisors = {d for d in range(3, min(n, 33)) if n % d == 0 or n < 12}
    field_limits = [1 << bits for bits in priors.INDEX_BITS]
    for block in sorted(b for b in {*(1 << bits for bits in range(1, 33)), *divisors} if b < n):
        cost = 6.5 + min(block_cost(block, itemsize), 1.5)
        words = tr("with an index that wraps at {limit:,}", limit=block)
        if block in field_limits:
            yield IndexMap(f"index() % {block}", 6, words, _LIMIT)
        else:
            yield IndexMap(f"index() % {block}", cost + 0.5, words)
        if block <= max(priors.TILE_SIZES):
            words = tr("at the start of each {block}", block=block_name(block, itemsize if innermost else NOT_IN_BYTES))
            yield IndexMap(f"index() // {block} * {block}", cost, words)
        if block in priors.TILE_SIZES and 8 <= block <= n // 2:
            words = tr("one {size}-element tile behind", size=block)
            yield IndexMap(f"index() - {block} * (index() >= {block})", cost + 2, words)
        if block <= 8 or block in divisors:
            yield IndexMap(f"index() // {block}", cost + 1, tr("with its index divided by {size}", size=block))
        if block in field_limits or block in block_sizes(16, 128):
            words = tr("with an index that stops at {limit:,}", limit=block - 1)
            yield IndexMap(f"minimum(index(), {block - 1})", cost + 1, words, _LIMIT)
    for dtype, exact in priors.EXACT_UP_TO.items():
        if n > exact:
            words = tr("with an index that passes through {dtype}", dtype=dtype)
            yield IndexMap(f"minimum({dtype}(index()), length() - 1)", 8, words, _LIMIT)


def _digit_maps(n: int) -> Iterator[IndexMap]:
    """An index has three digits: its group, its part of the group, and its place in that part.

    The middle digit is lost, as when buffers are not switched; or it is reversed, or exchanged with the last digit,
    as when the lanes of a vector are shuffled.
    """
    for part, group in itertools.combinations([1, *block_sizes(largest=min(n, 2 * max(priors.TILE_SIZES)))], 2):
        parts = group // part
        start = f"index() // {group} * {group}"
        cost = 9 if part <= 2 or parts == 2 else 10
        if part >= 8 and parts <= 4:
            words = tr("always from the first of {parts} buffers of {part} elements", parts=parts, part=part)
            yield IndexMap(f"{start} + index() % {part}", cost + 0.5, words)
        if n % group == 0 and group <= max(priors.VECTOR_WIDTHS):
            words = tr("with the {parts} parts of each {group} elements in reverse order", parts=parts, group=group)
            yield IndexMap(f"index() ^ {group - part}", cost, words)
            if part > 1:
                words = tr("with the {part} parts of each {group} elements interleaved", part=part, group=group)
                yield IndexMap(f"{start} + index() % {part} * {parts} + index() % {group} // {part}", cost + 0.5, words)


def _readable(context: EditContext) -> list[Site]:
    """What a kernel holds in memory and addresses: inputs, the results of reductions and moves, and its own result."""
    held = [n for n in context.nodes if n is context.tree or family(n) not in ("map", "source")]
    held = context.first(8, [node for node in reversed(held) if math.prod(context.shape(node)) > 1])
    statistics = [Site(node, reduced=reduced) for node in held if node.get("keepdims") for reduced in (False, True)]
    return [site for site in context.sites if site == Site(site.node) and site.node in held or site in statistics]


def _operands(context: EditContext) -> Iterator[Site]:
    """Every value that a step reads, less those whose index maps are also maps of that step's own result."""
    for site in context.sites:
        users = [site.user] if site.user else context.users[site.node]
        if len(users) == 1 and site.reduced is None:
            alone = sum(math.prod(context.shape(arg)) > 1 for arg in users[0].args) == 1
            if alone and (family(users[0]) == "map" or users[0].op in ("transpose", "swapaxes")):
                continue
        if context.kind(site.node) != "bool":
            yield site


def _flat_maps(shape: Shape, itemsize: int) -> Iterator[IndexMap]:
    for found in _index_maps(math.prod(shape), itemsize):
        if "%" in found.source or "minimum" in found.source or found.source == "0":
            yield found._replace(cost=found.cost + 1)
    inners = {math.prod(shape[axis:]) for axis in range(1, len(shape))}
    limits = {(1 << bits) // unit for bits in priors.COUNT_BITS[1:] for unit in (1, itemsize)}
    for inner, limit in itertools.product(inners, limits):
        if 1 < inner < limit < math.prod(shape):
            words = tr("with the start of each {size:,} elements wrapped at {limit:,}", size=inner, limit=limit)
            yield IndexMap(f"index() // {inner} * {inner} % {limit} + index() % {inner}", 7.5, words, _LIMIT)


def _mapped(context: EditContext, site: Site, axis: int | None, maps: Iterable[IndexMap]) -> Iterator[Edit]:
    has_one_axis = sum(n > 1 for n in context.shape(site.node)) == 1
    summary = IS_READ if axis is None or has_one_axis else later("{subject} is read {how} along axis {axis}")
    for source, cost, how, mechanism in maps:
        new = call("remap", site.node, source=pattern(source), axis=axis)
        yield context.edit(site, new, cost + (site.node is context.tree) / 4, mechanism, summary, how=how, axis=axis)


def index_maps(context: EditContext) -> Iterator[Edit]:
    for site in _readable(context):
        shape = context.shape(site.node)
        long = [axis for axis, n in enumerate(shape) if n > 1]
        for axis in [*long, None] if len(long) > 1 else long:
            if axis is None:
                maps = _flat_maps(shape, context.itemsize)
            else:
                maps = _index_maps(shape[axis], context.itemsize, axis == long[-1])
            yield from _mapped(context, site, axis, maps)


def _operand_maps(context: EditContext, cheapest: float, dearest: float) -> Iterator[Edit]:
    @functools.cache
    def maps(n: int, innermost: bool) -> list[IndexMap]:
        return [found for found in _index_maps(n, context.itemsize, innermost) if cheapest < found.cost <= dearest]

    for site in _operands(context):
        for axis, n in enumerate(context.shape(site.node)):
            if n > 1:
                yield from _mapped(context, site, axis, maps(n, axis == len(context.shape(site.node)) - 1))


def common_operand_maps(context: EditContext) -> Iterator[Edit]:
    return _operand_maps(context, 0, _COMMON)


def other_operand_maps(context: EditContext) -> Iterator[Edit]:
    return _operand_maps(context, _COMMON, _RARE)


def shared_axes(context: EditContext) -> Iterator[Edit]:
    """One index addresses two inputs, as that of a key does the keys and the values."""
    axes = [(node, axis, n) for node in context.tensors for axis, n in enumerate(context.shape(node)) if n > 1]
    pairs = [(a, b) for a, b in itertools.combinations(axes, 2) if a[0] is not b[0] and a[2] == b[2]]
    summary = later("{subject} is read {how}, along its axis of length {n}")
    for pair in context.first(_MOST_PAIRS, pairs):
        n = pair[0][2]
        for source, cost, how, mechanism in _index_maps(n, context.itemsize, innermost=False):
            if cost <= _RARE:
                changes = {node: call("remap", node, source=pattern(source), axis=axis) for node, axis, _ in pair}
                yield context.edit_together(changes, cost + 1.5, mechanism, summary, how=how, n=n)


def _tilings(shape: Shape, itemsize: int) -> Iterator[tuple[str, int, int, Shape, Shape]]:
    """A layout's name, the axis that it splits, the block, the split shape, and the order in which that is stored."""
    last = len(shape) - 1
    side = priors.MATRIX_TILE
    for block in dict.fromkeys((priors.BLOCK_BYTES // itemsize, side)):
        if len(shape) >= 2 and shape[-1] > block:
            split = (math.prod(shape[:-2]), shape[-2], -(-shape[-1] // block), block)
            yield "FRACTAL_NZ", last, block, split, (0, 2, 1, 3)
            if shape[-2] % side == 0:
                tiles = (math.prod(shape[:-1]) // side, side, split[2], block)
                size = f"{side} x {block}"
                yield tr("{size} tiles", size=size), last, block, tiles, (0, 2, 1, 3)
                yield "FRACTAL_ZN", last, block, tiles, (0, 2, 3, 1)
                yield tr("{size} tiles, each transposed", size=size), last, block, tiles, (0, 3, 2, 1)
        if len(shape) >= 4:
            split = (shape[0], -(-shape[1] // block), block, math.prod(shape[2:]))
            yield "NC1HWC0", 1, block, split, (0, 1, 3, 2)


def device_layouts(context: EditContext) -> Iterator[Edit]:
    for site in (site for site in _readable(context) if context.can_hold(site.node)):
        node = site.node
        shape = context.shape(node)
        edit = functools.partial(context.edit, site)
        for name, axis, block, split, order in _tilings(shape, context.itemsize):
            ragged = shape[axis] % block != 0
            padded = call("pad", node, 0, multiple=block, axis=axis) if ragged else node
            packed = call("transpose", call("reshape", padded, shape=split), axes=order)
            new = call("view" if ragged else "reshape", packed, shape=shape)
            cost = 7 + ragged + (node is not context.tree) / 2
            yield edit(new, cost, "device layout", later("{subject} is left in {layout}"), layout=name)
            if not ragged:
                stored = call("reshape", node, shape=tuple(split[i] for i in order))
                unpacked = call("transpose", stored, axes=tuple(map(order.index, range(len(order)))))
                new = call("reshape", unpacked, shape=shape)
                yield edit(new, 7.5, "device layout", later("{subject} is taken to be in {layout}"), layout=name)
        for order in _axis_orders(shape):
            moved = call("reshape", call("transpose", node, axes=order), shape=shape)
            summary = later("{subject} is laid out in axis order {order}")
            yield edit(moved, 7.25 if node.args else 8.25, _ADDRESS, summary, order=order)
            if node.args:
                new = call("view", node, strides=_strides_in_order(shape, order))
                yield edit(new, 8, _ADDRESS, IS_READ, how=tr("in axis order {order}", order=order))
