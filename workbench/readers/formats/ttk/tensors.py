"""One dump file as a tensor of a row: a view or a storage, blocked or plain, in its own dtype or a wider one."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from workbench.case import Layout, Tensor, dense_strides
from workbench.case.ascend import is_plain
from workbench.case.carried import CODED, COMPLEX, values_of
from workbench.case.dtypes import DTYPES, kind_of
from workbench.errors import InputError
from workbench.messages import tr
from workbench.readers.device_layouts import to_logical
from workbench.readers.files.arrays import as_dtype, dense, describes_itself, npy_tensor, read_tensor
from workbench.readers.files.elements import byte_count, element_type, file_bytes, has_count, unpack
from workbench.readers.formats.ttk.dumps import File
from workbench.readers.formats.ttk.row import Spec


def is_blocked(spec: Spec) -> bool:
    """A row that gives no logical shape for a blocked tensor is taken at its physical shape."""
    return not is_plain(spec.layout) and spec.storage != spec.shape


def layout_of(spec: Spec) -> Layout:
    """The view that the case gets: the row's own, or a dense one for a tensor that is converted."""
    if min(spec.shape, default=0) < 0:
        message = tr("shape {shape} is settled only on the device; write the real sizes in the table", shape=spec.shape)
        raise InputError(message)
    layout = Layout.dense(element_type(spec.dtype), spec.shape)
    if is_blocked(spec):
        return layout
    return replace(layout, strides=tuple(map(int, spec.strides or layout.strides)), offset=int(spec.offset))


def storage_size(spec: Spec) -> int:
    layout = layout_of(spec)
    size = layout.size if is_blocked(spec) else Layout.dense(layout.dtype, tuple(spec.storage)).size
    if layout.extent > size:
        message = tr(
            "a view needs {needed:,} elements but its storage has {size:,}; correct the row",
            needed=layout.extent,
            size=size,
        )
        raise InputError(message)
    return size


def _unblocked(values: np.ndarray, spec: Spec) -> np.ndarray:
    physical = dense(values, spec.storage).array
    if spec.strides is None or tuple(spec.strides) == dense_strides(spec.shape):
        return to_logical(physical, spec.layout, spec.shape, spec.order)
    turned = (*spec.shape[:-2], *spec.shape[:-3:-1])  # the only view that an NZ tensor can have
    if tuple(spec.strides[-2:]) != dense_strides(turned)[:-3:-1]:
        message = tr(
            "a {layout} tensor with strides {strides} is not supported; dump it as ND",
            layout=spec.layout,
            strides=spec.strides,
        )
        raise InputError(message)
    return np.ascontiguousarray(to_logical(physical, spec.layout, turned).swapaxes(-1, -2))


def _read(file: File, spec: Spec, dtype: np.dtype) -> Tensor:
    if spec.own in COMPLEX and file.path.suffix == ".npy":
        return npy_tensor(file_bytes(file.path), pairs=True)
    return read_tensor(file.path, dtype)


def read_storage(file: File, spec: Spec, *, is_storage: bool) -> tuple[np.ndarray, bool]:
    """The whole storage and True, or the view's elements and False. `is_storage` settles it where sizes cannot."""
    if spec.own in CODED:
        codes, whole = read_storage(file, replace(spec, dtype=CODED[spec.own], own=""), is_storage=is_storage)
        return values_of(codes, spec.own), whole
    layout = layout_of(spec)
    size = storage_size(spec)
    tensor = as_dtype(_read(file, spec, layout.dtype), layout.dtype)
    if is_blocked(spec) and has_count(tensor, math.prod(spec.storage)):
        return _unblocked(tensor.array.reshape(-1), spec).reshape(-1), True
    same_view = (tensor.shape, tensor.strides, tensor.offset) == (layout.shape, layout.strides, layout.offset)
    if file.path.suffix == ".pt" and same_view and tensor.storage.size == size:
        return tensor.storage, True
    if describes_itself(file.path) and tensor.shape in {spec.shape} ^ {tuple(spec.storage), (size,)}:
        is_storage = tensor.shape != spec.shape
    dense_view = layout.contiguous and layout.size == size
    if has_count(tensor, size) and (is_storage or dense_view or not has_count(tensor, layout.size)):
        return tensor.array.reshape(-1)[:size], True
    if not has_count(tensor, layout.size):
        message = tr(
            "{file} holds {count:,} {dtype} elements, but the row's view has {expected:,} and its storage "
            "{size:,}; use the table that made this dump",
            file=file.path.name,
            count=tensor.size,
            dtype=spec.dtype,
            expected=layout.size,
            size=size,
        )
        raise InputError(message)
    return tensor.array.reshape(-1)[: layout.size].reshape(layout.shape), False


def scattered(view: np.ndarray, layout: Layout, filler: np.ndarray) -> np.ndarray:
    """A storage with these elements in the view, and `filler`'s between them."""
    storage = np.array(filler)
    layout.over(storage)[...] = view
    return storage


def read_golden(file: File, spec: Spec, in_device_layout: bool) -> np.ndarray:
    """A golden in its own dtype, which is often wider than the output's and than the file's name says."""
    dtype = element_type(spec.dtype)
    blocked = is_blocked(spec) and in_device_layout
    count = math.prod(spec.storage if blocked else spec.shape)
    if spec.own in CODED:  # a wider golden is rounded, as the output is
        is_wider = file.path.stat().st_size >= 4 * count > 0 and file.path.suffix == ".bin"
        coded = replace(spec, dtype=spec.dtype if is_wider else CODED[spec.own], own="")
        return values_of(read_golden(replace(file, dtype=None), coded, in_device_layout), spec.own)
    if file.dtype is not None:
        dtype = element_type(COMPLEX.get(file.dtype, file.dtype))
    if describes_itself(file.path):
        tensor = _read(file, spec, dtype)
        values = (as_dtype(tensor, dtype) if tensor.dtype == np.uint8 and dtype.itemsize == 1 else tensor).array
        blocked = blocked and tensor.shape != spec.shape
    else:
        raw = file_bytes(file.path)
        values = unpack(raw, dtype if raw.size == byte_count(dtype, count) else _wider(raw, dtype, count, file))
    values = values.reshape(-1)
    if not blocked and values.size == storage_size(spec) != layout_of(spec).size:
        return layout_of(spec).over(values)
    return _unblocked(values, spec) if blocked else dense(values, spec.shape).array


def _wider(raw: np.ndarray, dtype: np.dtype, count: int, file: File) -> np.dtype:
    width = raw.size // max(count, 1)
    widths = (4, 8) if kind_of(dtype) == "float" else (2, 4, 8)
    if width * count != raw.size or width not in widths or width <= dtype.itemsize:
        message = tr(
            "{file} has {size:,} bytes for {count:,} elements; dump it as npy",
            file=file.path.name,
            size=raw.size,
            count=count,
        )
        raise InputError(message)
    if kind_of(dtype) == "float":
        return DTYPES[f"float{8 * width}"]
    # An integer operator's golden may be floats. Whole numbers then read as whole floats; integers almost never do.
    with np.errstate(invalid="ignore"):
        floats = raw.view(f"f{width}")
        whole = np.all((floats == np.rint(floats)) & np.isfinite(floats))
    return DTYPES[f"{'float' if whole and raw.any() else 'int'}{8 * width}"]


def returned_spec(file: File, likely: Spec) -> Spec:
    """An e2e result, which the table does not describe, as far as its file does."""
    if not describes_itself(file.path):
        return replace(likely, dtype=element_type(file.dtype or likely.dtype).name)
    tensor = read_tensor(file.path, element_type(file.dtype or likely.dtype))
    return Spec(tensor.dtype.name, tensor.shape, tensor.shape)
