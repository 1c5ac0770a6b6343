"""A layout described so that it carries over to any shape."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from workbench.case import Layout, Shape

GUARD = 256  # elements in a guard band: a whole vector or block of any usual width


@dataclass(frozen=True)
class Arrangement:
    order: tuple[int, ...] = ()  # the axes from outermost to innermost; empty for row-major
    strides: Mapping[int, int] = field(default_factory=dict)  # of the axes that are not packed; 0 is a broadcast
    offset: int = 0
    room: int = 0  # elements of storage after the view's last

    @staticmethod
    def of(layout: Layout, storage_size: int) -> Arrangement:
        long = [axis for axis, n in enumerate(layout.shape) if n > 1]
        moving = [axis for axis in long if layout.strides[axis]]
        ranked = iter(sorted(moving, key=lambda axis: -layout.strides[axis]))
        order = tuple(next(ranked) if axis in moving else axis for axis in range(len(layout.shape)))
        strides, packed = {}, 1
        for axis in reversed(order):
            if axis in long and layout.strides[axis] != packed:
                strides[axis] = layout.strides[axis]
            if axis in moving:
                packed = layout.strides[axis] * layout.shape[axis]
        room = storage_size - layout.extent
        return Arrangement(order, strides, layout.offset, min(max(room, GUARD), 16 * GUARD) if room else 0)

    def place(self, dtype: np.dtype, shape: Shape, rank: int = 0) -> Layout:
        """`rank` is the rank that it describes, where the shape lacks some leading axes."""
        missing = max(rank - len(shape), 0)
        shape = (1,) * missing + shape
        strides, packed = [0] * len(shape), 1
        for axis in reversed(self.order or range(len(shape))):
            wanted = self.strides.get(axis, packed)
            if wanted:
                # A row that has outgrown its pitch stays padded.
                strides[axis] = wanted if wanted >= packed else packed + 3
                packed = strides[axis] * max(shape[axis], 1)
        return Layout(dtype, shape[missing:], tuple(strides[missing:]), self.offset)

    def storage_size(self, layout: Layout) -> int:
        # A kernel that ignores a broadcast reads a whole tensor's worth, which must stay inside the storage.
        return max(layout.extent, layout.offset + layout.size, 1) + self.room

    def with_stride(self, axis: int, stride: int) -> Arrangement:
        return replace(self, strides={**self.strides, axis: stride})

    def variants(self, shape: Shape, *, written: bool) -> Iterator[tuple[str, Arrangement]]:
        """The usual kinds of view. Only a read-only tensor can be a broadcast."""
        rank, dense = len(shape), Arrangement(room=self.room)
        yield "contiguous", dense
        if self.offset and self.strides:
            yield "without its offset", replace(self, offset=0)
        yield "at offset 3", replace(dense, offset=3)
        yield f"at offset {GUARD}", replace(dense, offset=GUARD)
        if rank:
            yield "stepped", dense.with_stride(rank - 1, 2)
        if rank > 1:
            yield "transposed", replace(dense, order=(*range(rank - 2), rank - 1, rank - 2))
            yield "with padded rows", dense.with_stride(rank - 2, shape[-1] + 5)
        if rank > 2:
            yield "with its first axes swapped", replace(dense, order=(1, 0, *range(2, rank)))
            yield "with a padded first axis", dense.with_stride(0, int(np.prod(shape[1:])) + 7)
        if rank > 3:
            yield "channels last", replace(dense, order=(0, *range(2, rank), 1))
        for axis in sorted({0, rank - 1}) if rank and not written else ():
            yield f"broadcast along axis {axis}", dense.with_stride(axis, 0)
