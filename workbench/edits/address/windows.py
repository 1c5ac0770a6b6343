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
        yield context.edit(node, flipped, 6.5 + partly, "wrong address", summary, axis=along)
    summary = later("{subject} pads by {moved}, not {padding}")
    for shift in (-1, 1, -2, 2, -3):
        moved = tuple((a + shift, b - shift) if axis in axes else (a, b) for axis, (a, b) in enumerate(padding))
        new = node.with_options(padding=moved)
        cost = 7 + abs(shift) / 2 + partly
        yield context.edit(node, new, cost, "wrong attribute", summary, moved=moved, padding=padding)
    crop = "x[..., " + ", ".join(f":{n}" for n in shape[-rank:]) + "]"
    summary = later("{subject} ignores its {key} along axis {axis}") if partly else later("{subject} ignores its {key}")
    for key in ("stride", "dilation"):
        unit = tuple(1 if axis in axes else step for axis, step in enumerate(cut.get(key)))
        if unit != cut.get(key):
            new = expression(crop, x=node.with_options(**{key: unit}))
            yield context.edit(node, new, 7.5 + partly, "wrong attribute", summary, key=key, axis=along)


def _without_column_check(context: EditContext, node: Node, padding: tuple) -> Node:
    """Rows are contiguous, so a column index in the padding lands in the neighbouring row."""
    x, *rest = node.args
    shape = context.shape(x)
    plane = shape[-max(len(padding), 2) :]
    flat = call("reshape", x, shape=(*shape[: -len(plane)], -1))
    flat = call("pad", flat, 0, multiple=math.prod(plane) + max(padding[-1]), axis=-1)
    width = shape[-1] + sum(padding[-1])
    wide = call("broadcast_to", 0, shape=(*plane[:-1], width))
    places = expression(f"position(None, x) // {width} * {shape[-1]} + position(-1, x) - {padding[-1][0]}", x=wide)
    spilled = call("take", flat, places, axis=-1, mode="wrap")
    return node.with_args(spilled, *rest).with_options(padding=(*padding[:-1], (0, 0)))


def misplaced_windows(context: EditContext) -> Iterator[Edit]:
    for node in (node for node in context.nodes if node.op in WINDOWED):
        cut = windows(context.evaluator.call(node, ()))
        padding = cut.get("padding")
        rank = len(padding)
        for axes in dict.fromkeys([tuple(range(rank)), *((axis,) for axis in range(rank))]):
            yield from _misplaced(context, node, cut, axes)
        if max(padding[-1]) > 0:
            summary = later("{subject} reads the neighbouring row in place of padding")
            yield context.edit(node, _without_column_check(context, node, padding), 8.5, "padding included", summary)
        if node.op.startswith("avg_pool"):
            new = node.with_options(divisor_override=math.prod(cut.get("kernel")))
            summary = later("{subject} divides by the full window size even at the edges")
            yield context.edit(node, new, 6.5, "padding included", summary)
