"""What one allocation holds: a tree, and the writes to parts of it since then."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from workbench.formula.tree import Node, call, constant
from workbench.trace.places import ArrayPlace, Cut, cuts_of, reshapes_for
from workbench.trace.tidy import TreeBuilder, sliced

Box = tuple[range, ...]  # consecutive indexes along each axis


class TracedBuffer:
    def __init__(self, builder: TreeBuilder, place: ArrayPlace, node: Node) -> None:
        self.builder = builder
        self.views: dict[ArrayPlace, Node] = {place: node}  # those that were read or written since the last change
        self._hold(place, node)

    def _hold(self, place: ArrayPlace, node: Node) -> None:
        self.place = place  # fills the allocation
        self.writes: list[tuple[Box, Node]] = [(tuple(map(range, place.shape)), node)]

    def read(self, view: ArrayPlace) -> Node:
        if view not in self.views:
            self.views[view] = self.builder.tidy(self._read(view))
        return self.views[view]

    def _read(self, view: ArrayPlace) -> Node:
        if view.dtype != self.place.dtype:
            return self._reinterpreted(view).read(view)
        if (cuts := cuts_of(view, self.place)) is not None:
            box = tuple(range(min(c.indexes[0], c.indexes[-1]), max(c.indexes[0], c.indexes[-1]) + 1) for c in cuts)
            (part, node), *others = _visible(box, self.writes)
            if others:
                return _picked(self._as(self.place), self.place.shape, cuts, view)
            within = [Cut(_shifted(cut.indexes, span.start), cut.axis) for cut, span in zip(cuts, part)]
            return _picked(node, tuple(map(len, part)), within, view)
        for place in reshapes_for(view, self.place):
            if (cuts := cuts_of(view, place)) is not None:
                return _picked(self._as(place), place.shape, cuts, view)
        strides, offset = self._in_elements(view)
        return call("view", self._memory(), shape=view.shape, strides=strides, offset=offset)

    def write(self, view: ArrayPlace, node: Node) -> None:
        if view.fills(self.place.address, self.place.size * self.place.dtype.itemsize):
            self._hold(view, node)
        else:
            self._write_part(view, node)
        self.views = {view: node}

    def _write_part(self, view: ArrayPlace, node: Node) -> None:
        if view.dtype != self.place.dtype:
            other = self._reinterpreted(view)
            self.place, self.writes = other.place, other.writes
        for place in (self.place, *reshapes_for(view, self.place)):
            cuts = cuts_of(view, place)
            if cuts is not None and all(cut.indexes.step == 1 for cut in cuts):
                if place is not self.place:
                    self._hold(place, self._as(place))
                box, order = tuple(cut.indexes for cut in cuts), [cut.axis for cut in cuts if cut.axis is not None]
                self.writes.append((box, _laid_out(node, view, order, tuple(map(len, box)))))
                return
        strides, offset = self._in_elements(view)
        index = constant(offset)
        for length, stride in zip(view.shape, strides):
            index = call("add", call("expand_dims", index, axis=-1), call("multiply", call("arange", n=length), stride))
        self._hold(self._flat, call("index_copy", self._as(self._flat), index, node))

    @property
    def _flat(self) -> ArrayPlace:
        return ArrayPlace.dense(self.place.address, (self.place.size,), self.place.dtype)

    def _memory(self) -> Node:
        """An operand for `view`. It is never a bare input, of which `view` would read the dump's own storage."""
        flat = self.read(self._flat)
        return call("expand_dims", flat, axis=0) if flat.op == "variable" else flat

    def _in_elements(self, view: ArrayPlace) -> tuple[tuple[int, ...], int]:
        item = view.dtype.itemsize
        return tuple(stride // item for stride in view.strides), (view.address - self.place.address) // item

    def _as(self, place: ArrayPlace) -> Node:
        """Everything, in the shape of another place that fills the allocation."""
        everything = _assembled(tuple(map(range, self.place.shape)), self.writes)
        order = _permutation(dict(zip(sorted(place.long_axes), place.long_axes)), len(place.shape))
        laid = _laid_out(everything, self.place, self.place.long_axes, tuple(place.shape[axis] for axis in order))
        return call("transpose", laid, axes=tuple(map(order.index, range(len(order)))))

    def _reinterpreted(self, view: ArrayPlace) -> TracedBuffer:
        """The same bits as another dtype."""
        own, dtype = self.place.dtype, view.dtype
        if own.itemsize == dtype.itemsize:
            bits = call("bitcast", call(own.name, self.read(self.place)), dtype=dtype.name)
            return TracedBuffer(self.builder, self.place._replace(dtype=dtype), bits)
        shape = (self.place.size * own.itemsize // dtype.itemsize,)
        flat = call(own.name, self._memory())
        bits = call("view", flat, shape=shape, strides=(1,), offset=0, dtype=dtype.name)
        return TracedBuffer(self.builder, ArrayPlace.dense(self.place.address, shape, dtype), bits)


def _shifted(indexes: range, origin: int) -> range:
    return range(indexes.start - origin, indexes.stop - origin, indexes.step)


def _permutation(sources: dict[int, int], rank: int) -> tuple[int, ...]:
    """Axes for `transpose`, given those at some of the places. The others, of length 1, keep their order."""
    short = (axis for axis in range(rank) if axis not in sources.values())
    return tuple(sources[place] if place in sources else next(short) for place in range(rank))


def _laid_out(node: Node, place: ArrayPlace, order: Sequence[int], shape: tuple[int, ...]) -> Node:
    axes = _permutation(dict(zip(sorted(order), order)), len(place.shape))
    return call("reshape", call("transpose", node, axes=axes), shape=shape)


def _picked(node: Node, shape: tuple[int, ...], cuts: list[Cut], view: ArrayPlace) -> Node:
    """The view of a tensor that these cuts describe."""
    lengths = tuple(n if axis in view.long_axes else 1 for axis, n in enumerate(view.shape))
    keeps_rank = len(shape) <= len(lengths)
    key = [
        cut.indexes if keeps_rank or cut.axis is not None or n == 1 else cut.indexes[0] for cut, n in zip(cuts, shape)
    ]
    axes = [cut.axis for cut, part in zip(cuts, key) if isinstance(part, range)]
    order = [axes.index(axis) for axis in sorted(view.long_axes)]
    kept = sorted(view.long_axes) if len(axes) == len(lengths) else sorted(order)
    node = call("transpose", sliced(node, shape, key), axes=_permutation(dict(zip(kept, order)), len(axes)))
    return call("broadcast_to", call("reshape", node, shape=lengths), shape=view.shape)


def _visible(box: Box, writes: list[tuple[Box, Node]]) -> list[tuple[Box, Node]]:
    """The writes that reach into a box, from the latest to the one that covers it."""
    visible = []
    for part, node in reversed(writes):
        if all(a.start < b.stop and b.start < a.stop for a, b in zip(part, box)):
            visible.append((part, node))
            if all(a.start <= b.start and b.stop <= a.stop for a, b in zip(part, box)):
                break
    return visible


def _assembled(box: Box, writes: list[tuple[Box, Node]]) -> Node:
    """The values in a box, as a concatenation of the parts that were written last."""
    visible = _visible(box, writes)
    if len(visible) == 1:
        part, node = visible[0]
        return sliced(node, tuple(map(len, part)), [_shifted(span, own.start) for span, own in zip(box, part)])
    edges = [
        sorted({end for part, _ in visible for end in (part[axis].start, part[axis].stop) if end in span[1:]})
        for axis, span in enumerate(box)
    ]

    def parts_split(axis: int) -> float:
        inner = (part[axis][1:] for part, _ in visible[:-1])
        return sum(edges[axis][0] in span for span in inner) if edges[axis] else math.inf

    axis = min(range(len(box)), key=parts_split)
    spans = itertools.pairwise([box[axis].start, *edges[axis], box[axis].stop])
    pieces = [_assembled((*box[:axis], range(*span), *box[axis + 1 :]), visible[::-1]) for span in spans]
    return call("concatenate", *pieces, axis=axis)
