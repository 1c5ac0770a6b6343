"""A layout described so that it carries over to any shape."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum

import numpy as np

from workbench.case import Layout, Shape
from workbench.messages import later

GUARD = 256  # elements in a guard band: a whole vector or block of any usual width


class ViewKind(Enum):
    """Each value is the template that describes a tensor with this kind of view."""

    CONTIGUOUS = later("{name} contiguous")
    NO_OFFSET = later("{name} without its offset")
    SMALL_OFFSET = later("{name} at offset 3")
    ALIGNED_OFFSET = later("{name} at offset {guard}")
    STEPPED = later("{name} sliced with a step")
    TRANSPOSED = later("{name} transposed")
    PADDED_ROWS = later("{name} with padded rows")
    FIRST_AXES_SWAPPED = later("{name} with its first axes swapped")
    PADDED_FIRST_AXIS = later("{name} with a padded first axis")
    CHANNELS_LAST = later("{name} channels last")
    BROADCAST_FIRST = later("{name} broadcast along axis 0")
    BROADCAST_LAST = later("{name} broadcast along its last axis")


OFFSET_KINDS = (ViewKind.NO_OFFSET, ViewKind.SMALL_OFFSET, ViewKind.ALIGNED_OFFSET)


@dataclass(frozen=True)
class ViewSpec:
    order: tuple[int, ...] = ()  # the axes from outermost to innermost; empty for row-major
    strides: Mapping[int, int] = field(default_factory=dict)  # of the axes that are not packed; 0 is a broadcast
    offset: int = 0
    room: int = 0  # elements of storage after the view's last

    @staticmethod
    def of(layout: Layout, storage_size: int) -> ViewSpec:
        long = [axis for axis, n in enumerate(layout.shape) if n > 1]
        moving = [axis for axis in long if layout.strides[axis]]
        ranked = iter(sorted(moving, key=lambda axis: -layout.strides[axis]))
        order = tuple(next(ranked) if axis in moving else axis for axis in range(len(layout.shape)))
        strides = {}
        packed = 1
        for axis in reversed(order):
            if axis in long and layout.strides[axis] != packed:
                strides[axis] = layout.strides[axis]
            if axis in moving:
                packed = layout.strides[axis] * layout.shape[axis]
        room = storage_size - layout.extent
        return ViewSpec(order, strides, layout.offset, min(max(room, GUARD), 16 * GUARD) if room else 0)

    def place(self, dtype: np.dtype, shape: Shape, rank: int = 0) -> Layout:
        """`rank` is the rank that it describes, where the shape lacks some leading axes."""
        missing = max(rank - len(shape), 0)
        shape = (1,) * missing + shape
        strides = [0] * len(shape)
        packed = 1
        for axis in reversed(self.order or range(len(shape))):
            wanted = self.strides.get(axis, packed)
            if wanted:
                # A row that is now longer than its stride gets a new stride, which is still padded.
                strides[axis] = wanted if wanted >= packed else packed + 3
                packed = strides[axis] * max(shape[axis], 1)
        return Layout(dtype, shape[missing:], tuple(strides[missing:]), self.offset)

    def storage_size(self, layout: Layout) -> int:
        # A kernel that ignores a broadcast reads a whole tensor's worth, which must stay inside the storage.
        return max(layout.extent, layout.offset + layout.size, 1) + self.room

    def with_stride(self, axis: int, stride: int) -> ViewSpec:
        return replace(self, strides={**self.strides, axis: stride})

    def packed(self) -> ViewSpec:
        """Contiguous and without an offset, with the same storage after it."""
        return ViewSpec(room=self.room)

    def variants(self, shape: Shape, *, written: bool) -> dict[ViewKind, ViewSpec]:
        """The usual kinds of view. Only a read-only tensor can be a broadcast."""
        rank = len(shape)
        dense = self.packed()
        found = {ViewKind.CONTIGUOUS: dense}
        if self.offset and self.strides:
            found[ViewKind.NO_OFFSET] = replace(self, offset=0)
        found[ViewKind.SMALL_OFFSET] = replace(dense, offset=3)
        found[ViewKind.ALIGNED_OFFSET] = replace(dense, offset=GUARD)
        if rank:
            found[ViewKind.STEPPED] = dense.with_stride(rank - 1, 2)
        if rank > 1:
            found[ViewKind.TRANSPOSED] = replace(dense, order=(*range(rank - 2), rank - 1, rank - 2))
            found[ViewKind.PADDED_ROWS] = dense.with_stride(rank - 2, shape[-1] + 5)
        if rank > 2:
            found[ViewKind.FIRST_AXES_SWAPPED] = replace(dense, order=(1, 0, *range(2, rank)))
            found[ViewKind.PADDED_FIRST_AXIS] = dense.with_stride(0, int(np.prod(shape[1:])) + 7)
        if rank > 3:
            found[ViewKind.CHANNELS_LAST] = replace(dense, order=(0, *range(2, rank), 1))
        if rank and not written:
            found[ViewKind.BROADCAST_FIRST] = dense.with_stride(0, 0)
        if rank > 1 and not written:
            found[ViewKind.BROADCAST_LAST] = dense.with_stride(rank - 1, 0)
        return found
