"""A tensor read in another order: other strides, an index map, or a device layout left unconverted."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

from workbench.case import Layout, Shape, dense_strides
from workbench.edits.context import Edit, EditContext, Site, family, literal_cost
from workbench.edits.fit.thresholds import BLOCKS, block_cost, block_name
from workbench.formula.parse import expression
from workbench.formula.tree import Node, call

# Strides, offset, cost, mechanism and words.
Misreading = tuple[Shape, int, float, str, str]


def _strides_in_order(shape: Shape, order: Shape) -> Shape:
    steps = dense_strides(tuple(shape[axis] for axis in order))
    return tuple(steps[order.index(axis)] for axis in range(len(shape)))


def other_layouts(layout: Layout, lengths: set[int]) -> Iterator[Misreading]:
    """The ways in which a kernel may mistake a view. `lengths` are other sizes that it might use as a pitch."""
    shape, strides, offset, itemsize = layout.shape, layout.strides, layout.offset, layout.dtype.itemsize
    dense, ignored, wrong = dense_strides(shape), "view ignored", "wrong address"
    yield dense, offset, 4, ignored, "with its strides ignored"
    yield strides, 0, 4, ignored, "with its offset ignored"
    yield dense, 0, 5, ignored, "with its strides and offset ignored"
    for scaled, words in (
        (offset * itemsize, "scaled twice"),
        (offset // itemsize, "taken as bytes"),
        (2 * offset, "added twice"),
    ):
        yield strides, scaled, 8, wrong, f"with its offset {words}"
    yield strides, offset * itemsize // 32 * 32 // itemsize, 7, wrong, "with its offset rounded down to a 32-byte block"
    for order in itertools.permutations(range(len(shape))) if 1 < len(shape) <= 4 else ():
        yield _strides_in_order(shape, order), offset, 7, wrong, f"in axis order {order}"
        yield tuple(strides[axis] for axis in order), offset, 8, wrong, f"with its strides in the order {order}"
    for axis, (n, stride) in enumerate(zip(shape, strides)):

        def pitched(pitch: int, outer: bool = False, axis: int = axis, stride: int = stride) -> Shape:
            scaled = [step // stride * pitch if outer and stride else step for step in strides[:axis]]
            return (*scaled, pitch, *strides[axis + 1 :])

        if n == 1:
            continue
        yield pitched(dense[axis]), offset, 6, ignored, f"with the stride of axis {axis} ignored"
        for bits, unit in itertools.product((8, 15, 16), (1, itemsize)):
            words = f"with the stride of axis {axis} cut to {bits} bits{' of bytes' * (unit > 1)}"
            yield pitched(stride * unit % (1 << bits) // unit), offset, 7, "size limit", words
        if stride > 1:
            aligned = {
                pitch for block in (8, 16, 32, 64) for pitch in (stride // block * block, -(-stride // block) * block)
            }
            for pitch, outer in itertools.product(
                sorted(aligned | lengths | {stride - 1, stride + 1}), {False, axis > 0}
            ):
                words = f"with a pitch of {pitch}, not {stride}, along axis {axis}"
                yield pitched(pitch, outer), offset, 8 + (pitch not in aligned) + outer / 2, wrong, words


def all_lengths(context: EditContext) -> set[int]:
    case = context.evaluator.case
    layouts: list[Layout] = [*case.tensors.values(), *case.outputs.values()]
    return {n for layout in layouts[:6] for n in (*layout.shape, *layout.strides) if n > 1}


def shifted_inputs(context: EditContext) -> Iterator[Edit]:
    """An input of a reduction starts a little early or late. For other inputs, a look-up finds any start."""
    for node in (node for node in context.first(4, context.tensors) if node not in context.elementwise_path):
        tensor = context.evaluator.case.tensors[node.get("name")]
        for shift in {
            sign * size for size in (*range(1, 9), *range(8, 65, 8), *BLOCKS, *tensor.strides) for sign in (1, -1)
        }:
            if -tensor.offset <= shift <= tensor.storage.size - tensor.extent:
                new, words = call("view", node, offset=tensor.offset + shift), "late" if shift > 0 else "early"
                yield context.edit(
                    node, new, 7 + literal_cost(shift) / 2, "wrong address", f"is read {abs(shift):,} elements {words}"
                )


def _viewed(node: Node, layout: Layout, strides: Shape, offset: int) -> Node:
    same = all(n == 1 or a == b for n, a, b in zip(layout.shape, strides, layout.strides))
    changes = {"strides": None if same else strides, "offset": None if offset == layout.offset else offset}
    return node if same and offset == layout.offset else call("view", node, **changes)


def layouts(context: EditContext) -> Iterator[Edit]:
    """An input is read through the wrong view."""
    lengths = all_lengths(context) if len(context.tensors) < 6 else set()
    together: dict[tuple[float, str, str], dict[Node, Node]] = {}
    for node in context.tensors:
        tensor = context.evaluator.case.tensors[node.get("name")]
        for strides, offset, cost, mechanism, words in other_layouts(tensor, lengths):
            if (new := _viewed(node, tensor, strides, offset)) is not node:
                yield context.edit(node, new, cost, mechanism, f"is read {words}")
                together.setdefault((cost, mechanism, words), {})[node] = new
    for (cost, mechanism, words), changes in together.items():
        if len(changes) > 1:
            yield Edit(context.replaced(changes), cost + 1, mechanism, f"each input is read {words}")


def broadcasts(context: EditContext) -> Iterator[Edit]:
    """An operand is spread along the wrong axes, or not spread at all."""
    for user in (node for node in context.nodes if family(node) == "map"):
        shape = context.shape(user)
        for node in (
            arg for arg in user.args if arg in context.users and 1 < math.prod(context.shape(arg)) < math.prod(shape)
        ):
            size, words = math.prod(context.shape(node)), "is broadcast along the wrong axis"
            for axis, n in enumerate(shape):
                lined = tuple(n if i == axis else 1 for i in range(len(shape)))
                if n == size:
                    yield context.edit(node, call("reshape", node, shape=lined), 6, "wrong address", words)
                elif n > 1:
                    wrapped = expression(f"take(x, position({axis}, of) % {size})", x=node, of=user)
                    yield context.edit(node, wrapped, 8, "wrong address", words)
            for index in (f"position(None, of) % {size}", f"position(None, of) // {math.prod(shape) // size}"):
                spread = expression(f"take(x, {index})", x=node, of=user)
                yield context.edit(node, spread, 8.5, "wrong address", "is broadcast by flat position")
    for node in (node for node in context.nodes if node.op == "transpose" and context.can_hold(node)):
        plain = call("reshape", node.args[0], shape=context.shape(node))
        yield context.edit(node, plain, 7, "wrong address", "is reshaped, not transposed")


def _index_maps(n: int, itemsize: int) -> Iterator[tuple[str, float, str, str]]:
    wrong, limit = "wrong address", "size limit"
    yield "0", 6, wrong, "always at index 0"
    yield "length() - 1", 8, wrong, "always at the last index"
    yield "length() - 1 - index()", 7, wrong, "backwards"
    yield "index() ^ 1", 9, wrong, "with neighbours exchanged"
    for step, edge, words in (
        ("- 1", "maximum(index() - 1, 0)", "early"),
        ("+ 1", "minimum(index() + 1, length() - 1)", "late"),
    ):
        yield edge, 8, wrong, f"one place {words}"
        yield f"(index() {step}) % length()", 8.5, wrong, f"one place {words}, wrapping round"
    divisors = {d for d in range(3, min(n, 33)) if n % d == 0 or n < 12}
    for block in sorted(b for b in {*(1 << bits for bits in range(1, 33)), *divisors} if b < n):
        cost, field = 6.5 + min(block_cost(block, itemsize), 1.5), block in (256, 1 << 15, 1 << 16, 1 << 31, 1 << 32)
        words = f"with an index that wraps at {block:,}"
        yield f"index() % {block}", 6 if field else cost + 0.5, limit if field else wrong, words
        if block <= 1024:
            yield f"index() // {block} * {block}", cost, wrong, f"at the start of each {block_name(block, itemsize)}"
        if 8 <= block <= 1024 and block in BLOCKS and 2 * block <= n:
            buffers = f"index() // {2 * block} * {2 * block} + index() % {block}"
            yield buffers, cost + 2, wrong, f"from the first of two {block}-element buffers, twice"
            yield f"index() - {block} * (index() >= {block})", cost + 2, wrong, f"one {block}-element tile behind"
        if block <= 8 or block in divisors:
            yield f"index() // {block}", cost + 1.5, wrong, f"with its index divided by {block}"
        if field or 16 <= block <= 128:
            yield f"minimum(index(), {block - 1})", cost + 1, limit, f"with an index that stops at {block - 1:,}"
    for dtype, exact in (("float32", 1 << 24), ("float16", 2048), ("bfloat16", 256)):
        if n > exact:
            yield f"minimum({dtype}(index()), length() - 1)", 8, limit, f"with an index that passes through {dtype}"


def _shuffles(n: int) -> Iterator[tuple[str, float, str, str]]:
    """Lanes of a vector in another order."""
    for half in (half for half in BLOCKS[:7] if n % (2 * half) == 0):
        size, start = 2 * half, f"index() // {2 * half} * {2 * half}"
        yield f"index() ^ {size - 1}", 9, "wrong address", f"backwards within each {size}"
        yield f"index() ^ {half}", 9, "wrong address", f"with the halves of each {size} exchanged"
        interleaved = f"{start} + index() % 2 * {half} + index() % {size} // 2"
        yield interleaved, 9.5, "wrong address", f"with the halves of each {size} interleaved"
        parted = f"{start} + index() % {half} * 2 + index() % {size} // {half}"
        yield parted, 9.5, "wrong address", f"with the even elements of each {size} first"


def _readable(context: EditContext) -> list[Site]:
    """What a kernel holds in memory and addresses: inputs, the results of reductions and moves, and its own result."""
    held = [n for n in context.nodes if n is context.tree or family(n) not in ("map", "source")]
    held = context.first(8, [node for node in reversed(held) if math.prod(context.shape(node)) > 1])
    statistics = [Site(node, reduced=reduced) for node in held if node.get("keepdims") for reduced in (False, True)]
    return [site for site in context.sites if site == Site(site.node) and site.node in held or site in statistics]


def _flat_maps(shape: Shape, itemsize: int) -> Iterator[tuple[str, float, str, str]]:
    for rule, cost, mechanism, words in _index_maps(math.prod(shape), itemsize):
        if "%" in rule or "minimum" in rule or rule == "0":
            yield rule, cost + 1, mechanism, words
    inners = {math.prod(shape[axis:]) for axis in range(1, len(shape))}
    for inner, limit in itertools.product(inners, {1 << 16, (1 << 16) // itemsize, 1 << 32, (1 << 32) // itemsize}):
        if 1 < inner < limit < math.prod(shape):
            rule = f"index() // {inner} * {inner} % {limit} + index() % {inner}"
            yield rule, 7.5, "size limit", f"with the start of each {inner:,} elements wrapped at {limit:,}"


def index_maps(context: EditContext) -> Iterator[Edit]:
    for site in _readable(context):
        shape = context.shape(site.node)
        long = [axis for axis, n in enumerate(shape) if n > 1]
        for axis in [*long, None] if len(long) > 1 else long:
            rules = _flat_maps(shape, context.itemsize) if axis is None else _index_maps(shape[axis], context.itemsize)
            for rule, cost, mechanism, words in (
                *rules,
                *(_shuffles(shape[axis]) if axis is not None and axis == long[-1] else ()),
            ):
                words += "" if axis is None or len(long) == 1 else f" along axis {axis}"
                new = call("remap", site.node, source=expression(rule), axis=axis)
                yield context.edit(site, new, cost + (site.node is context.tree) / 4, mechanism, f"is read {words}")


def _tilings(shape: Shape, itemsize: int) -> Iterator[tuple[str, int, int, Shape, Shape]]:
    """A layout's name, the axis that it splits, the block, the split shape, and the order in which that is stored."""
    rank = len(shape)
    for block in dict.fromkeys((max(32 // itemsize, 1), 16)):
        if rank >= 2 and shape[-1] > block:
            split = (math.prod(shape[:-2]), shape[-2], -(-shape[-1] // block), block)
            yield "FRACTAL_NZ", rank - 1, block, split, (0, 2, 1, 3)
            if shape[-2] % 16 == 0:
                tiles = (math.prod(shape[:-2]) * shape[-2] // 16, 16, split[2], block)
                yield f"16 x {block} tiles", rank - 1, block, tiles, (0, 2, 1, 3)
                yield "FRACTAL_ZN", rank - 1, block, tiles, (0, 2, 3, 1)
                yield f"16 x {block} tiles, each transposed", rank - 1, block, tiles, (0, 3, 2, 1)
        if rank >= 4:
            split = (shape[0], -(-shape[1] // block), block, math.prod(shape[2:]))
            yield "NC1HWC0", 1, block, split, (0, 1, 3, 2)


def device_layouts(context: EditContext) -> Iterator[Edit]:
    for site in (site for site in _readable(context) if context.can_hold(site.node)):
        node, shape = site.node, context.shape(site.node)
        for name, axis, block, split, order in _tilings(shape, context.itemsize):
            ragged = shape[axis] % block != 0
            padded = call("pad", node, 0, multiple=block, axis=axis) if ragged else node
            packed = call("transpose", call("reshape", padded, shape=split), axes=order)
            new, cost = call("view" if ragged else "reshape", packed, shape=shape), 7 + ragged
            yield context.edit(site, new, cost + (node is not context.tree) / 2, "device layout", f"is left in {name}")
            if not ragged:
                stored = call("reshape", node, shape=tuple(split[i] for i in order))
                unpacked = call("transpose", stored, axes=tuple(map(order.index, range(len(order)))))
                new = call("reshape", unpacked, shape=shape)
                yield context.edit(site, new, 7.5, "device layout", f"is taken to be in {name}")
        for order in list(itertools.permutations(range(len(shape))))[1:] if len(shape) <= 4 else ():
            moved = call("reshape", call("transpose", node, axes=order), shape=shape)
            yield context.edit(
                site, moved, 7.25 + (not node.args), "wrong address", f"is laid out in axis order {order}"
            )
            if node.args:
                new = call("view", node, strides=_strides_in_order(shape, order))
                yield context.edit(site, new, 8, "wrong address", f"is read in axis order {order}")
