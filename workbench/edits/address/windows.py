"""A convolution or pooling that places or reads its windows wrongly."""

from __future__ import annotations

import math
from collections.abc import Iterator

from workbench.case import Shape
from workbench.edits.context import Edit, EditContext
from workbench.formula.parse import expression
from workbench.formula.primitives.windows import WINDOWED, windows
from workbench.formula.tree import Node, call
from workbench.messages import later

_ADDRESS = "wrong address"


def _misplaced(context: EditContext, node: Node, cut: Node, axes: Shape) -> Iterator[Edit]:
    """Mistakes along some of the window's axes: all of them, or one."""
    shape = context.shape(node)
    padding = cut.get("padding")
    rank = len(padding)
    partly = len(axes) < rank
    along = len(shape) - rank + axes[0]
    if len(node.args) > 1:
        flipped = node.with_args(node.args[0], call("flip", node.args[1], axis=tuple(2 + axis for axis in axes)))
        summary = later("{subject} uses a flipped kernel")
        if partly:
            summary = later("{subject} uses a flipped kernel along axis {axis}")
        yield context.edit(node, flipped, 6.5 + partly, _ADDRESS, summary, axis=along)
    summary = later("{subject} pads by {moved}, not {padding}")
    for shift in (-1, 1, -2, 2, -3):
        moved = tuple((a + shift, b - shift) if axis in axes else (a, b) for axis, (a, b) in enumerate(padding))
        new = node.with_options(padding=moved)
        yield context.edit(node, new, 7 + abs(shift) / 2 + partly, _ADDRESS, summary, moved=moved, padding=padding)
    crop = "x[..., " + ", ".join(f":{n}" for n in shape[-rank:]) + "]"
    summary = later("{subject} ignores its {key} along axis {axis}") if partly else later("{subject} ignores its {key}")
    for key in ("stride", "dilation"):
        unit = tuple(1 if axis in axes else step for axis, step in enumerate(cut.get(key)))
        if unit != cut.get(key):
            new = expression(crop, x=node.with_options(**{key: unit}))
            yield context.edit(node, new, 7.5 + partly, "wrong attribute", summary, key=key, axis=along)


def _edits(context: EditContext, node: Node) -> Iterator[Edit]:
    cut = windows(context.evaluator.call(node, ()))
    padding = cut.get("padding")
    rank = len(padding)
    for axes in dict.fromkeys([tuple(range(rank)), *((axis,) for axis in range(rank))]):
        yield from _misplaced(context, node, cut, axes)
    if rank == 2 and (side := padding[1][0]) and padding[1][1] == side:
        # Rows are contiguous, so an unchecked column index lands in the neighbouring row.
        (height, width), x = context.shape(node.args[0])[-2:], node.args[0]
        lead, outer = context.shape(x)[:-2], padding[0][0]
        flat = call("pad", call("reshape", x, shape=(*lead, -1)), 0, multiple=height * width + side, axis=-1)
        places = f"position(-2, x) * {width} + position(-1, x) - {side}"
        wide = call("broadcast_to", 0, shape=(height, width + 2 * side))
        spilled = call("take", flat, expression(places, x=wide), axis=-1, mode="wrap")
        new = node.with_args(spilled, *node.args[1:]).with_options(padding=(outer, 0))
        summary = later("{subject} reads the neighbouring row in place of padding")
        yield context.edit(node, new, 8.5, "padding included", summary)
    if node.op.startswith("avg_pool"):
        new = node.with_options(divisor_override=math.prod(cut.get("kernel")))
        summary = later("{subject} divides overhanging windows by the whole kernel")
        yield context.edit(node, new, 6.5, "padding included", summary)


def misplaced_windows(context: EditContext) -> Iterator[Edit]:
    for node in context.nodes:
        if node.op in WINDOWED:
            yield from _edits(context, node)
