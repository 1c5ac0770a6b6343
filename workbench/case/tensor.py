"""The arguments of one operator call: tensors as storage plus view, exact scalars, and outputs."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from workbench.case.ascend import format_named, is_plain
from workbench.case.dtypes import dtype_named, integer_range, kind_of
from workbench.errors import MAX_ELEMENTS, MAX_RANK, InputError
from workbench.messages import tr

Shape = tuple[int, ...]


def dense_strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass(frozen=True, eq=False)
class Layout:
    """Which elements of a flat storage form a tensor. Strides and offset count elements."""

    dtype: np.dtype
    shape: Shape
    strides: Shape
    offset: int

    def __post_init__(self) -> None:
        if len(self.shape) != len(self.strides):
            message = tr(
                "shape {shape} and strides {strides} differ in rank; give one stride per axis",
                shape=self.shape,
                strides=self.strides,
            )
            raise InputError(message)
        if min((*self.shape, *self.strides, self.offset)) < 0:
            raise InputError(tr("shape, strides and offset cannot be negative; copy a reversed view before dumping it"))
        if len(self.shape) > MAX_RANK or max((self.size, *self.shape, *self.strides)) > MAX_ELEMENTS:
            message = tr(
                "a tensor may have {rank} axes and {limit:,} elements; use a smaller case",
                rank=MAX_RANK,
                limit=MAX_ELEMENTS,
            )
            raise InputError(message)

    @staticmethod
    def dense(dtype: np.dtype, shape: Shape) -> Layout:
        """Row-major. The shape is checked first, since the strides of a damaged one could take minutes."""
        return replace(Layout(dtype, shape, (0,) * len(shape), 0), strides=dense_strides(shape))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def extent(self) -> int:
        """How many elements a storage needs in order to hold the view."""
        return self.offset + 1 + sum((n - 1) * step for n, step in zip(self.shape, self.strides)) if self.size else 0

    @property
    def contiguous(self) -> bool:
        return all(n == 1 or a == b for n, a, b in zip(self.shape, self.strides, dense_strides(self.shape)))

    def over(self, storage: np.ndarray) -> np.ndarray:
        """This view of a flat storage, without a copy; writable if the storage is."""
        self.check_fits(storage)
        if storage.size > 1 and storage.strides == (0,):  # one value that stands in for a storage, taking no memory
            return np.broadcast_to(storage[0], self.shape)
        steps = tuple(step * storage.itemsize for step in self.strides)
        start = self.offset * storage.itemsize if self.size else 0
        return np.ndarray(self.shape, storage.dtype, storage.view(np.uint8).data, start, steps)

    def check_fits(self, storage: np.ndarray) -> None:
        if self.extent > storage.size:
            message = tr(
                "the view (shape {shape}, strides {strides}, offset {offset}) needs {needed:,} {dtype} "
                "elements but the storage holds {stored:,}; "
                "if the file is truncated, dump the whole storage, and otherwise correct the dtype or the view",
                shape=self.shape,
                strides=self.strides,
                offset=self.offset,
                needed=self.extent,
                dtype=self.dtype.name,
                stored=storage.size,
            )
            raise InputError(message)


@dataclass(frozen=True, eq=False)
class Tensor(Layout):
    """An input: a flat storage, often memory-mapped, and a view of it."""

    storage: np.ndarray

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_fits(self.storage)

    @property
    def array(self) -> np.ndarray:
        return self.over(self.storage)

    @staticmethod
    def of(array: Any) -> Tensor:
        """A NumPy array or torch tensor with its strides and the whole buffer behind it, shared where possible."""
        if isinstance(array, Tensor):
            return array
        if hasattr(array, "untyped_storage"):
            return _from_torch(array)
        array = np.asarray(array)
        dtype = dtype_named(array.dtype)
        if array.dtype.name != dtype.name:  # another package's name for the same bits
            array = array.view(dtype)
        root, behind = array, array.base
        while behind is not None:  # as_strided puts an object that is not an array in the chain
            root = behind if isinstance(behind, np.ndarray) else root
            behind = getattr(behind, "base", None)
        start = array.ctypes.data - root.ctypes.data
        addressable = all(n >= 0 and n % dtype.itemsize == 0 for n in (start, root.nbytes, *array.strides))
        if not (addressable and root.flags.forc and array.dtype == dtype):
            return Tensor(dtype, array.shape, dense_strides(array.shape), 0, array.astype(dtype, order="C").ravel())
        strides = tuple(step // dtype.itemsize for step in array.strides)
        return Tensor(dtype, array.shape, strides, start // dtype.itemsize, np.asarray(root).ravel("K").view(dtype))


def _from_torch(tensor: Any) -> Tensor:
    import torch

    dtype = dtype_named(tensor.dtype)
    if tensor.device.type == "npu" and not is_plain(format_named(torch.ops.npu.get_npu_format(tensor))):
        tensor = tensor.cpu()  # which undoes a private format such as FRACTAL_NZ; a copy of its bytes cannot
    raw = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage()).cpu().numpy()
    # Torch negates such a view only when it is read.
    storage = np.negative(raw.view(dtype)) if tensor.is_neg() else raw.view(dtype)
    return Tensor(dtype, tuple(tensor.shape), tuple(tensor.stride()), tensor.storage_offset(), storage)


@dataclass(frozen=True, eq=False)
class Output(Layout):
    """An output's view, and what is known of its storage."""

    storage: np.ndarray | None = None  # after the run; None if the case has not run
    before: np.ndarray | None = None  # the whole storage before the run
    inplace: str | None = None  # the input that it overwrites; `Case` keeps `before` equal to that input's storage
    golden: np.ndarray | None = None  # the test's expected values, in the view's shape and in their own dtype

    def __post_init__(self) -> None:
        super().__post_init__()
        known = [storage for storage in (self.storage, self.before) if storage is not None]
        for storage in known:
            self.check_fits(storage)
        if len({(storage.size, storage.dtype) for storage in known}) > 1:
            message = tr("the storage differs in size or dtype before and after the run; dump it whole both times")
            raise InputError(message)
        if self.golden is not None and self.golden.shape != self.shape:
            message = tr(
                "the golden has shape {golden_shape}, the output {shape}; they must agree",
                golden_shape=self.golden.shape,
                shape=self.shape,
            )
            raise InputError(message)

    @property
    def array(self) -> np.ndarray:
        if self.storage is None:
            raise InputError(tr("the output has no values because the case has not run; run it on a backend first"))
        return self.over(self.storage)

    @property
    def storage_size(self) -> int:
        return next((known.size for known in (self.storage, self.before) if known is not None), self.extent)

    @staticmethod
    def of(array: Any) -> Output:
        if isinstance(array, Output):
            return array
        tensor = Tensor.of(array)
        return Output(tensor.dtype, tensor.shape, tensor.strides, tensor.offset, tensor.storage)

    @staticmethod
    def blank(dtype: Any, shape: Shape) -> Output:
        """A dense output of a case that has not run."""
        return Output(dtype_named(dtype), tuple(shape), dense_strides(tuple(shape)), 0)

    def holding(self, storage: np.ndarray | None) -> Output:
        return replace(self, storage=storage)


@dataclass(frozen=True)
class Scalar:
    """A scalar or attribute, kept exact: a number, a string, a tuple of numbers, or None if it was not recorded."""

    value: Any
    dtype: np.dtype
    limits: tuple[float, float] | None = None  # the closed range that an unrecorded value is known to lie in

    @property
    def fits_dtype(self) -> bool:
        """False for a number that is fractional or out of range, if the dtype is not a float."""
        if kind_of(self.dtype) == "float" or self.value is None or isinstance(self.value, str):
            return True
        low, high = integer_range(self.dtype)
        numbers = self.value if isinstance(self.value, tuple) else (self.value,)
        return all(low <= number <= high and number == int(number) for number in numbers)

    @staticmethod
    def of(value: Any, dtype: Any = None) -> Scalar:
        if isinstance(value, np.generic):
            value, dtype = value.item(), dtype or value.dtype
        if isinstance(value, list):
            value = tuple(value)
        if dtype is None:
            members = value if isinstance(value, tuple) else (value,)
            whole = all(isinstance(member, int) for member in members)
            dtype = "bool" if isinstance(value, bool) else "int64" if whole else "float64"
            if whole and not all(-(2**63) <= member < 2**63 for member in members):
                if not all(0 <= member < 2**64 for member in members):
                    raise InputError(tr("a scalar does not fit in 64 bits; give it as a float"))
                dtype = "uint64"
        return Scalar(value, dtype_named(dtype))
