"""A convolution or pooling that places or reads its windows wrongly."""

from __future__ import annotations

import math
from collections.abc import Iterator

from workbench.edits.context import Edit, EditContext
from workbench.formula.parse import expression
from workbench.formula.primitives.windows import WINDOWED, windows
from workbench.formula.tree import Node, call

_ADDRESS = "wrong address"


def _edits(context: EditContext, node: Node) -> Iterator[Edit]:
    cut, shape = windows(context.evaluator.call(node, ())), context.shape(node)
    rank, padding = len(cut.get("kernel")), cut.get("padding")
    crop = "x[..., " + ", ".join(f":{n}" for n in shape[-rank:]) + "]"
    for axes in dict.fromkeys([tuple(range(rank)), *((axis,) for axis in range(rank))]):
        partly = len(axes) < rank
        along = f" along axis {len(shape) - rank + axes[0]}" * partly
        if len(node.args) > 1:
            flipped = node.with_args(node.args[0], call("flip", node.args[1], axis=tuple(2 + axis for axis in axes)))
            yield context.edit(node, flipped, 6.5 + partly, _ADDRESS, f"uses a flipped kernel{along}")
        for shift in (-1, 1, -2, 2, -3):
            moved = tuple((a + shift, b - shift) if axis in axes else (a, b) for axis, (a, b) in enumerate(padding))
            words = f"pads by {moved}, not {padding}"
            yield context.edit(node, node.with_options(padding=moved), 7 + abs(shift) / 2 + partly, _ADDRESS, words)
        for key in ("stride", "dilation"):
            unit = tuple(1 if axis in axes else step for axis, step in enumerate(cut.get(key)))
            if unit != cut.get(key):
                new = expression(crop, x=node.with_options(**{key: unit}))
                yield context.edit(node, new, 7.5 + partly, "wrong attribute", f"ignores its {key}{along}")
    if rank == 2 and (side := padding[1][0]) and padding[1][1] == side:
        # Rows are contiguous, so an unchecked column index lands in the neighbouring row.
        (height, width), x = context.shape(node.args[0])[-2:], node.args[0]
        lead, outer = context.shape(x)[:-2], padding[0][0]
        flat = call("pad", call("reshape", x, shape=(*lead, -1)), 0, multiple=height * width + side, axis=-1)
        places = f"position(-2, x) * {width} + position(-1, x) - {side}"
        wide = call("broadcast_to", 0, shape=(height, width + 2 * side))
        spilled = call("take", flat, expression(places, x=wide), axis=-1, mode="wrap")
        new = node.with_args(spilled, *node.args[1:]).with_options(padding=(outer, 0))
        yield context.edit(node, new, 8.5, "padding included", "reads the neighbouring row in place of padding")
    if node.op.startswith("avg_pool"):
        new = node.with_options(divisor_override=math.prod(cut.get("kernel")))
        yield context.edit(node, new, 6.5, "padding included", "divides overhanging windows by the whole kernel")


def misplaced_windows(context: EditContext) -> Iterator[Edit]:
    for node in context.nodes:
        if node.op in WINDOWED:
            yield from _edits(context, node)
