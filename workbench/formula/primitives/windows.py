"""Convolution and pooling, with PyTorch's meaning, over one to three spatial axes."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.case import Shape
from workbench.case.dtypes import widen
from workbench.errors import MAX_HELD_ELEMENTS, InputError
from workbench.formula.evaluation.selection import Points, Selection, coordinates, lengths, whole
from workbench.formula.primitives.arithmetic import as_real
from workbench.formula.primitives.function import REQUIRED, Call, Function
from workbench.formula.primitives.movement import read
from workbench.formula.primitives.reductions import ACCUMULATION, contract, counted, total
from workbench.formula.tree import Node, call
from workbench.messages import tr

PADDING_MODES = {"zeros": "constant", "replicate": "edge", "reflect": "reflect", "circular": "wrap"}


def windows(site: Call) -> Node:
    """The padded input of a convolution or pooling, with an axis for each output position and each kernel axis."""
    options, rank = site.options, int(site.node.op[-2])

    def per_axis(value: Any) -> tuple:
        values = tuple(value) if isinstance(value, tuple) else (value,)
        return values * rank if len(values) == 1 else values

    kernel = site.shapes[1][2:] if len(site.shapes) > 1 else per_axis(options["kernel_size"])
    stride, dilation = per_axis(options["stride"] or kernel), per_axis(options.get("dilation", 1))
    spans = [(k - 1) * d + 1 for k, d in zip(kernel, dilation, strict=True)]
    if options["padding"] == "same":
        padding = [((span - 1) // 2, span // 2) for span in spans]
    else:
        sides = per_axis(0 if options["padding"] == "valid" else options["padding"])
        padding = [side if isinstance(side, tuple) else (side, side) for side in sides]
    counts = []
    for n, span, step, (left, right) in zip(site.shapes[0][-rank:], spans, stride, padding, strict=True):
        if min(span, step, n + left + right - span + 1) < 1 or min(left, right) < 0:
            raise InputError(
                tr("{op}: the window does not fit an input of shape {shapes}", op=site.node.op, shapes=site.shapes[0])
            )
        count = (n + left + right - span + (step - 1) * bool(options.get("ceil_mode"))) // step + 1
        counts.append(count - bool(options.get("ceil_mode") and (count - 1) * step >= n + left))
    geometry = {"kernel": kernel, "stride": stride, "dilation": dilation, "padding": tuple(padding)}
    fill = {"mode": PADDING_MODES[options.get("padding_mode", "zeros")], "fill": options["fill"]}
    return call("windows", site.node.args[0], counts=tuple(counts), **geometry, **fill)


def _windows_shape(site: Call) -> Shape:
    return (*site.shapes[0][: -len(site.options["kernel"])], *site.options["counts"], *site.options["kernel"])


def _cut_windows(site: Call) -> np.ndarray:
    options, x = site.options, widen(site.full(site.node.args[0]))
    rank = len(options["kernel"])
    spans = [(k - 1) * d + 1 for k, d in zip(options["kernel"], options["dilation"])]
    needed = [(count - 1) * step + span for count, step, span in zip(options["counts"], options["stride"], spans)]
    sides = [(left, max(need - left - n, 0)) for (left, _), need, n in zip(options["padding"], needed, x.shape[-rank:])]
    if math.prod([*x.shape[:-rank], *needed]) > MAX_HELD_ELEMENTS:
        raise InputError(
            tr(
                "a padded input may have {most_held_elements:,} elements; use a smaller case",
                most_held_elements=MAX_HELD_ELEMENTS,
            )
        )
    fill = options["fill"]
    if x.dtype.kind != "f" and not math.isfinite(fill):
        fill = False if x.dtype == bool else np.iinfo(x.dtype).min
    constant = {"constant_values": fill} if options["mode"] == "constant" else {}
    padded = np.pad(x, [(0, 0)] * (x.ndim - rank) + sides, options["mode"], **constant)
    every: Any = np.lib.stride_tricks.sliding_window_view(padded, spans, tuple(range(-rank, 0)))  # type: ignore[call-overload]
    starts = [slice(0, count * step, step) for count, step in zip(options["counts"], options["stride"])]
    return every[(..., *starts, *(slice(None, None, step) for step in options["dilation"]))]


def _windows_at(site: Call, selection: Selection) -> np.ndarray:
    """A few scattered windows are gathered one by one, which saves padding the whole input."""
    cut, x, shape = windows(site), site.node.args[0], site.shapes[0]
    few = any(isinstance(part, Points) for part in selection) and math.prod(shape) > 4 * math.prod(lengths(selection))
    if not few or cut.get("mode") != "constant" or cut.get("fill") != 0:
        return site.at(cut, selection)
    grids, lead = coordinates(selection), len(shape) - len(cut.get("kernel"))
    geometry = zip(grids[lead:], grids[len(shape) :], cut.get("stride"), cut.get("dilation"), cut.get("padding"))
    places = [start * stride + tap * dilation - left for start, tap, stride, dilation, (left, _) in geometry]
    return read(replace(site, selection=selection, missing=0), x, [*grids[:lead], *places])


def _conv_shape(site: Call) -> Shape:
    (x, weight), groups = site.shapes, site.options["groups"]
    if not len(x) == len(weight) == int(site.node.op[-2]) + 2 or x[1] != weight[1] * groups or weight[0] % groups:
        raise InputError(
            tr(
                "{op}: input {x} and weight {weight} do not fit with groups={groups}",
                op=site.node.op,
                x=x,
                weight=weight,
                groups=groups,
            )
        )
    return (x[0], weight[0], *windows(site).get("counts"))


def conv_operands(site: Call) -> tuple[np.ndarray, np.ndarray]:
    """Stacks of matrices, by point, batch and group: windows as rows, and filters as columns."""
    (x_shape, weight_shape), groups = site.shapes, site.options["groups"]
    batch, filters, *places = site.selection
    rank, length = len(places), math.prod(weight_shape[1:])
    x = _windows_at(site, (batch, range(x_shape[1]), *places, *whole(weight_shape[2:])))
    x = x.reshape(*x.shape[:2], groups, weight_shape[1], math.prod(x.shape[3 : 3 + rank]), math.prod(x.shape[-rank:]))
    filters = filters if groups == 1 else range(weight_shape[0])
    weight = site.at(site.node.args[1], (filters, *whole(weight_shape[1:])))
    rows = x.swapaxes(3, 4).reshape(*x.shape[:3], x.shape[4], length)
    return rows, weight.reshape(len(weight), 1, groups, weight.shape[1] // groups, length).swapaxes(-1, -2)


def _conv(site: Call) -> np.ndarray:
    product = contract(site, *conv_operands(site)).swapaxes(-1, -2)
    result = product.reshape(*product.shape[:2], math.prod(product.shape[2:4]), *lengths(site.selection)[3:])
    return result if site.options["groups"] == 1 else np.take_along_axis(result, coordinates(site.selection)[1], 2)


def _pool_shape(site: Call) -> Shape:
    counts = windows(site).get("counts")
    return (*site.shapes[0][: -len(counts)], *counts)


def _pool_length(site: Call) -> int:
    return math.prod(windows(site).get("kernel"))


def _pool_terms(site: Call) -> np.ndarray:
    cut, length = windows(site), _pool_length(site)
    values = _windows_at(site, (*site.selection, *whole(cut.get("kernel"))))
    return values.reshape(len(values), *lengths(site.selection)[1:], length)[..., counted(site, length)]


def _average(site: Call) -> np.ndarray:
    cut, divisor = windows(site), site.options["divisor_override"]
    if divisor is None:
        divisor, rank = 1, len(cut.get("kernel"))
        geometry = zip(site.shapes[0][-rank:], cut.get("kernel"), cut.get("stride"), cut.get("padding"))
        for place, (n, kernel, step, (left, right)) in zip(coordinates(site.selection)[-rank:], geometry):
            low, high = (-left, n + right) if site.options["count_include_pad"] else (0, n)
            start = place * step - left
            divisor = divisor * (np.minimum(start + kernel, high) - np.maximum(start, low))
    return as_real(total(site, _pool_terms(site)), site.evaluator.real) / divisor


def _maximum(site: Call) -> np.ndarray:
    return (np.fmax if site.options["skip_nan"] else np.maximum).reduce(_pool_terms(site), axis=-1)


_CONV = {"stride": 1, "padding": 0, "dilation": 1, "groups": 1, "padding_mode": "zeros", "fill": 0} | ACCUMULATION
_POOL = {"kernel_size": REQUIRED, "stride": None, "padding": 0}
_MAX = _POOL | {"dilation": 1, "ceil_mode": False, "fill": -math.inf, "skip_nan": False, "times": None}
_AVERAGE = _POOL | {"ceil_mode": False, "count_include_pad": True, "divisor_override": None, "padding_mode": "zeros"}
_BY_RANK = {
    "conv": Function("product", _conv, ("x", "weight"), _CONV, _conv_shape, terms=lambda c: math.prod(c.shapes[1][1:])),
    "max_pool": Function("extreme", _maximum, options=_MAX, shape=_pool_shape, terms=_pool_length),
    "avg_pool": Function(
        "sum", _average, ("x",), _AVERAGE | {"fill": 0} | ACCUMULATION, _pool_shape, "float", terms=_pool_length
    ),
}
WINDOWED = {f"{name}{rank}d": function for name, function in _BY_RANK.items() for rank in (1, 2, 3)}
CUT_WINDOWS = Function("move", _cut_windows, shape=_windows_shape, kind="same", whole=True)
