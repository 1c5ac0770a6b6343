"""Ascend's blocked layouts, converted to logical tensors. Padding is cropped, as it may hold anything."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from workbench.case import Case, Scalar, Shape
from workbench.case.ascend import is_plain
from workbench.errors import InputError
from workbench.formula import catalogue
from workbench.formula.catalogue.call import HAS_CHANNELS
from workbench.messages import later, listed, tr

BLOCKED = ("FRACTAL_NZ", "NC1HWC0", "FRACTAL_Z", "NDC1HWC0", "FRACTAL_Z_3D")
_ORDERS = {4: ("NCHW", "NHWC", "HWCN"), 5: ("NCDHW", "NDHWC", "DHWCN")}
_ROWS = 16


def _blocking(layout: str, shape: Shape, c0: int) -> tuple[Shape, Shape, Shape]:
    """For a channels-first shape: the padded shape, the shape split into blocks, and the device's order of its axes."""
    if layout == "FRACTAL_NZ":
        *batch, m, n = (1, 1, *shape)[-max(len(shape), 2) :]
        rows = -(-m // _ROWS)
        columns = -(-n // c0)
        at = len(batch)
        order = (*range(at), at + 2, at, at + 1, at + 3)
        return (*batch, rows * _ROWS, columns * c0), (*batch, rows, _ROWS, columns, c0), order
    n, c, *space = shape
    c1 = -(-c // c0)
    rows = -(-n // _ROWS)
    depth = len(space) - 2
    if layout.startswith("FRACTAL_Z"):
        order = (4, 2, 5, 6, 0, 1, 3) if depth else (2, 4, 5, 0, 1, 3)
        return (rows * _ROWS, c1 * c0, *space), (rows, _ROWS, c1, c0, *space), order
    return (n, c1 * c0, *space), (n, c1, c0, *space), (0, 3, 1, 4, 5, 2) if depth else (0, 1, 3, 4, 2)


def _device_shape(layout: str, shape: Shape, c0: int) -> Shape:
    _, split, order = _blocking(layout, shape, c0)
    axes = tuple(split[axis] for axis in order)
    return (math.prod(axes[:-3]), *axes[-3:]) if layout.startswith("FRACTAL_Z") else axes


def _axes(layout: str, order: str, rank: int) -> Shape:
    """The permutation that puts axes in channels-first order."""
    return tuple(range(rank)) if layout == "FRACTAL_NZ" else tuple(order.index(axis) for axis in _ORDERS[rank][0])


def axis_order(layout: str, physical: Shape, logical: Shape, stated: str = "ND") -> str:
    """The order of the logical axes, such as NHWC: as stated, or else the one that gives the physical shape."""
    if is_plain(layout):
        return layout
    if layout not in BLOCKED:
        message = tr(
            "{layout} is not supported; dump the tensor as ND or as one of {names}",
            layout=layout,
            names=listed(BLOCKED),
        )
        raise InputError(message)
    rank = 5 if layout in ("NDC1HWC0", "FRACTAL_Z_3D") else 4
    orders: tuple[str, ...] = _ORDERS[rank] if len(logical) == rank else ()
    if layout == "FRACTAL_NZ":
        orders = ("ND",)
    if stated in orders:
        orders = (stated,)
    fitting: dict[Shape, str] = {}
    for order in orders:
        shape = tuple(logical[axis] for axis in _axes(layout, order, len(logical)))
        if physical and physical[-1] and _device_shape(layout, shape, physical[-1]) == physical:
            fitting.setdefault(shape, order)
    if not fitting:
        message = tr(
            "{layout} shape {physical} does not hold a tensor of shape {logical}; "
            "give the original shape (grouped weights are not supported)",
            layout=layout,
            physical=physical,
            logical=logical,
        )
        raise InputError(message)
    if len(fitting) > 1:
        choices = listed(fitting.values(), later(" or "))
        message = tr(
            "{layout} shape {physical} fits {choices}; dump the tensor unblocked",
            layout=layout,
            physical=physical,
            choices=choices,
        )
        raise InputError(message)
    return next(iter(fitting.values()))


def to_logical(values: np.ndarray, layout: str, logical: Shape, stated: str = "ND") -> np.ndarray:
    """From the physical shape to the logical one."""
    axes = _axes(layout, axis_order(layout, values.shape, logical, stated), len(logical))
    shape = tuple(logical[axis] for axis in axes)
    padded, split, order = _blocking(layout, shape, values.shape[-1])
    whole = values.reshape([split[axis] for axis in order]).transpose(np.argsort(order)).reshape(padded)
    cropped = whole[tuple(slice(n) for n in (1, 1, *shape)[-len(padded) :])].reshape(shape)
    return np.array(cropped.transpose(np.argsort(axes)), order="C")


def to_physical(values: np.ndarray, layout: str, physical: Shape, stated: str = "ND") -> np.ndarray:
    """From the logical shape to the physical one, padded with zeros."""
    values = values.transpose(_axes(layout, axis_order(layout, physical, values.shape, stated), values.ndim))
    padded, split, order = _blocking(layout, values.shape, physical[-1])
    values = values.reshape((1, 1, *values.shape)[-len(padded) :])
    whole = np.pad(values, [(0, length - used) for length, used in zip(padded, values.shape)])
    return whole.reshape(split).transpose(order).reshape(physical)


def channels_first(case: Case, orders: Mapping[str, str]) -> Case:
    """An operator with channels, with its tensors and per-axis attributes in NCHW order, as formulas take them."""
    if not HAS_CHANNELS.search(case.op or ""):
        return case

    def turned(name: str, value: Any) -> Any:
        order = orders.get(name, "")
        if order not in _ORDERS.get(len(getattr(value, "shape", ())), ()):
            return value
        axes = _axes("", order, len(order))
        changes: dict[str, Any] = {
            key: tuple(getattr(value, key)[axis] for axis in axes) for key in ("shape", "strides")
        }
        if getattr(value, "golden", None) is not None:
            changes["golden"] = value.golden.transpose(axes)
        return dataclasses.replace(value, **changes)

    inputs = {name: turned(name, value) for name, value in case.inputs.items()}
    order = orders.get("x0", "")
    if order in _ORDERS.get(len(order), ()):
        for name, scalar in case.scalars.items():
            if name in ("strides", "dilations", "ksize") and np.size(scalar.value) == len(order):
                inputs[name] = Scalar.of([scalar.value[axis] for axis in _axes("", order, len(order))])
        entry = catalogue.lookup(str(case.op), "cann")
        if "data_format" in inputs or entry and any(p.name == "data_format" for p in entry.parameters):
            inputs["data_format"] = Scalar.of(_ORDERS[len(order)][0])
    return case.replace(inputs=inputs, outputs={name: turned(name, value) for name, value in case.outputs.items()})
