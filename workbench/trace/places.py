"""Where an array lies in memory. Views, and arrays that two libraries share, are recognised by this alone."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from workbench.case import Shape, dense_strides
from workbench.case.dtypes import dtype_named


class ArrayPlace(NamedTuple):
    address: int
    shape: Shape
    strides: Shape  # in bytes
    dtype: np.dtype

    @staticmethod
    def of(array: Any) -> ArrayPlace:
        if isinstance(array, np.ndarray):
            return ArrayPlace(
                array.__array_interface__["data"][0], array.shape, array.strides, dtype_named(array.dtype)
            )
        dtype = dtype_named(array.dtype)
        return ArrayPlace(
            array.data_ptr(), tuple(array.shape), tuple(n * dtype.itemsize for n in array.stride()), dtype
        )

    @staticmethod
    def dense(address: int, shape: Shape, dtype: np.dtype) -> ArrayPlace:
        return ArrayPlace(address, shape, tuple(n * dtype.itemsize for n in dense_strides(shape)), dtype)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def long_axes(self) -> list[int]:
        """The axes that pass more than one element, the slowest first."""
        axes = [axis for axis, n in enumerate(self.shape) if n > 1 and self.strides[axis]]
        return sorted(axes, key=lambda axis: -abs(self.strides[axis]))

    def fills(self, start: int, length: int) -> bool:
        """Whether it has each element of this memory once."""
        packed = ArrayPlace.dense(start, tuple(self.shape[axis] for axis in self.long_axes), self.dtype)
        in_order = packed.strides == tuple(self.strides[axis] for axis in self.long_axes)
        return in_order and self.address == start and packed.size == self.size == length // self.dtype.itemsize


def is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or hasattr(type(value), "untyped_storage")


def allocation(array: Any) -> tuple[Any, int, int]:
    """The object that keeps an array's memory alive, and that memory's address and length."""
    if not isinstance(array, np.ndarray):
        storage = array.untyped_storage()
        return storage, storage.data_ptr(), storage.nbytes()
    root, behind = array, array.base
    while behind is not None:
        if isinstance(behind, np.ndarray):
            root = behind
        elif is_array(behind):
            return allocation(behind)
        behind = getattr(behind, "base", None)
    low, high = np.lib.array_utils.byte_bounds(root)
    return root, low, high - low


class Cut(NamedTuple):
    """What a view takes from one axis of another place."""

    indexes: range
    axis: int | None = None  # the view's axis that runs along it


def cuts_of(view: ArrayPlace, base: ArrayPlace) -> list[Cut] | None:
    """One cut for each axis of `base`, or None if slicing and transposing it cannot give the view."""
    cuts, offset = [Cut(range(1))] * len(base.shape), view.address - base.address
    for axis in base.long_axes:
        start, offset = divmod(offset, base.strides[axis])
        cuts[axis] = Cut(range(start, start + 1))
    for own in view.long_axes:
        along = next((axis for axis in base.long_axes if base.strides[axis] <= abs(view.strides[own])), None)
        if along is None or cuts[along].axis is not None or view.strides[own] % base.strides[along]:
            return None
        start, step = cuts[along].indexes.start, view.strides[own] // base.strides[along]
        cuts[along] = Cut(range(start, start + step * view.shape[own], step), own)
    inside = all(0 <= cut.indexes[end] < n for cut, n in zip(cuts, base.shape) for end in (0, -1))
    return cuts if inside and not offset else None


def reshapes_for(view: ArrayPlace, base: ArrayPlace) -> Iterator[ArrayPlace]:
    """Other shapes of a dense place, from which the view may be a slice."""
    length, item = base.size * base.dtype.itemsize, base.dtype.itemsize
    if view.fills(base.address, length):
        yield view._replace(strides=tuple(step or item for step in view.strides))
    wanted = {abs(view.strides[axis]) for axis in view.long_axes}
    own = {base.strides[axis] for axis in base.long_axes}
    for steps in (wanted | own, wanted | {step for step in own if step > max(wanted, default=0)}, wanted):
        pairs = list(itertools.pairwise(sorted({length, item, *steps}, reverse=True)))
        if not any(outer % inner for outer, inner in pairs):
            yield ArrayPlace.dense(base.address, tuple(outer // inner for outer, inner in pairs), base.dtype)
