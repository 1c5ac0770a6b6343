"""The choices that make a case. An experiment changes one of them, and has the case built."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any

import numpy as np

from workbench.case import Layout, Scalar, Shape
from workbench.experiments.cases.axes import Axis
from workbench.experiments.cases.fills import Fill
from workbench.messages import later, listed, tr, tr_count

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
    """A layout described so that it carries over to any shape."""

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


@dataclass(frozen=True)
class CaseSpec:
    sizes: Mapping[str, int]  # by dimension
    views: Mapping[str, ViewSpec]  # of inputs and outputs
    fills: Mapping[str, Fill]
    memory: Mapping[str, str]  # what an output, or the storage around an input, holds beforehand
    scalars: Mapping[str, Scalar]
    dtypes: Mapping[str, np.dtype]
    switches: Mapping[str, Any] = field(default_factory=dict)
    expanded: tuple[tuple[Axis, str], ...] = ()  # axes of length 1 that are given a dimension's full length
    origin: Mapping[str, int] = field(default_factory=dict)  # where along each dimension the dump's values start
    dropped: int = 0  # leading axes left out, to lower the rank
    seed: int = 0

    @property
    def broadcasts(self) -> set[Axis]:
        """The axes whose stride is 0."""
        return {(name, axis) for name, view in self.views.items() for axis, step in view.strides.items() if not step}

    def but(self, **changes: Any) -> CaseSpec:
        """A copy with changes. A mapping is merged into the one that it names."""
        for key, change in changes.items():
            if isinstance(change, Mapping):
                changes[key] = {**getattr(self, key), **change}
        return replace(self, **changes)

    def redrawn(self) -> CaseSpec:
        """The same with other random values."""
        return self.but(seed=self.seed + 1)

    def with_packed_views(self) -> CaseSpec:
        return self.but(views={name: view.packed() for name, view in self.views.items()})

    def sizes_in_words(self) -> str:
        return listed(f"{name} = {n}" for name, n in self.sizes.items())

    def differences(self, baseline: CaseSpec, layouts: Mapping[str, Layout]) -> str:
        """From the baseline, in words. `layouts` are this spec's own."""
        parts: list[str] = [f"{name} = {n}" for name, n in self.sizes.items() if n != baseline.sizes[name]]
        if self.dropped:
            parts.append(tr_count("{count} fewer axis", "{count} fewer axes", self.dropped))
        for name, layout in layouts.items():
            if self.views[name] != baseline.views[name]:
                view = tr("{name} with strides {strides}", name=name, strides=layout.strides)
                offset = layout.offset
                parts.append(tr("{view} at offset {offset}", view=view, offset=offset) if offset else view)
            if self.dtypes[name] != baseline.dtypes[name]:
                parts.append(tr("{name} as {dtype}", name=name, dtype=self.dtypes[name].name))
            if self.fills.get(name) != baseline.fills.get(name):
                parts.append(tr("{label}: {text}", label=name, text=str(self.fills[name])))
            if self.memory[name] != baseline.memory[name]:
                parts.append(tr("{name}'s storage prefilled ({prefill})", name=name, prefill=self.memory[name]))
        parts += [tr("{name} in full along axis {axis}", name=name, axis=axis) for (name, axis), _ in self.expanded]
        parts += [f"{name} = {s.value}" for name, s in self.scalars.items() if s != baseline.scalars[name]]
        parts += [f"{name}={value}" for name, value in self.switches.items() if value != baseline.switches[name]]
        return listed(parts) or tr("new values")
