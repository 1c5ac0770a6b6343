"""Where the result is written: through the wrong view, or past its end."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from workbench.case import Layout
from workbench.case.dtypes import widen
from workbench.edits.scene import Edit, Scene, family, literal_cost
from workbench.edits.thresholds import BLOCKS, block_cost, block_name
from workbench.formula.parse import expression
from workbench.formula.tree import GARBAGE, Node, call


def stored_through(tree: Node, layout: Layout, usual: Layout) -> Node:
    strides, offset = (
        None if a == b else a for a, b in ((layout.strides, usual.strides), (layout.offset, usual.offset))
    )
    return tree if strides is None and offset is None else call("store", tree, strides=strides, offset=offset)


def overruns(scene: Scene, layout: Layout, stray: np.ndarray) -> Iterator[Edit]:
    """Stores of the scene's tree that also reach the `stray` places in storage."""
    output, itemsize, shape = scene.evaluator.output, scene.dtype.itemsize, layout.shape
    assert output.storage is not None
    value = widen(output.storage[stray[:1]]).item()
    whole = scene.tree if scene.shape(scene.tree) == shape else call("broadcast_to", scene.tree, shape=shape)
    forms = [(whole, shape, layout.strides, axis, f"along axis {axis}") for axis in reversed(range(len(shape)))]
    if layout.contiguous and len(shape) != 1:
        forms.append((call("reshape", whole, shape=(-1,)), (layout.size,), (1,), 0, "at the end"))
    if shape and layout.strides[-1] > 1:
        forms.append(
            (call("expand_dims", whole, axis=-1), (*shape, 1), (*layout.strides, 1), len(shape), "into the gaps")
        )
    for tree, sizes, strides, axis, where in forms:
        n, outer = sizes[axis], min((step for step in strides if step > strides[axis]), default=None)
        along = ((stray - layout.offset) % outer if outer else stray - layout.offset) // max(strides[axis], 1)
        reach = int(along.max()) + 1
        blocks = sorted(
            (b for b in BLOCKS if reach <= -(-n // b) * b), key=lambda b: (-(-n // b) * b, block_cost(b, itemsize))
        )
        for multiple in dict.fromkeys([*blocks[:2], reach]) if n < reach <= 2 * n + BLOCKS[-1] else ():
            length = -(-n // multiple) * multiple
            cost = 5 + (block_cost(multiple, itemsize) if multiple in blocks else 2 + math.log2(length - n))
            end = f", to the end of a {block_name(multiple, itemsize)}" if multiple in blocks else ""
            words = (
                f"the write runs {length - n} elements past the view {'' if len(shape) == 1 else where}".rstrip() + end
            )
            longer = (*sizes[:axis], length, *sizes[axis + 1 :])
            padded = call("pad", tree, 0, multiple=multiple, axis=axis)
            fills = [
                (call("pad", tree, value, multiple=multiple, axis=axis), literal_cost(value), f"filled with {value!r}"),
                (
                    _computed_on(scene, tree, longer, lambda x: call("view", x, shape=longer)),
                    1,
                    "computed from what follows the inputs",
                ),  # noqa: B023
                (
                    _computed_on(scene, tree, longer, lambda x: call("pad", x, 0, multiple=multiple, axis=axis)),
                    3,
                    "computed from zeros",
                ),  # noqa: B023
                (
                    call("remap", padded, source=expression(f"minimum(index(), {n - 1})"), axis=axis),
                    4,
                    "repeating the last",
                ),
                (call("remap", padded, source=expression(f"index() % {n}"), axis=axis), 5, "starting again"),
                (call("pad", tree, GARBAGE, multiple=multiple, axis=axis), 40, "with garbage"),
            ]
            for filled, extra, held in sorted(fills, key=lambda fill: fill[1]):
                offset = None if layout.offset == output.offset else layout.offset
                store = call("store", filled, strides=None if strides == output.strides else strides, offset=offset)
                yield Edit(store, cost + extra, "overrun", f"{words}, {held}")


def _computed_on(scene: Scene, root: Node, shape: tuple[int, ...], extend: object) -> Node:
    def visit(node: Node) -> Node:
        if family(node) == "map":
            return node.with_args(*map(visit, node.args))
        if node.op == "reshape" and family(node.args[0]) == "map":
            return visit(node.args[0])
        return extend(node) if math.prod(scene.shape(node)) > 1 else node  # type: ignore[operator]

    return visit(root)
