"""The formula language in PyTorch's operations."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from workbench.backends.base import Refusal
from workbench.backends.translate import Translator, picked
from workbench.formula.language import FUNCTIONS
from workbench.formula.primitives.function import Call
from workbench.messages import tr

_RENAMED = {
    "power": "pow", "mod": "remainder", "rint": "round", "invert": "bitwise_not", "equal": "eq", "gammaln": "lgamma",
    "left_shift": "bitwise_left_shift", "right_shift": "bitwise_right_shift", "max": "amax", "min": "amin",
}  # fmt: skip


def torch_dtype(dtype: np.dtype) -> Any:
    if not hasattr(torch, dtype.name) or "int4" in dtype.name:
        raise Refusal(tr("PyTorch has no tensors of {dtype}", dtype=dtype.name))
    return getattr(torch, dtype.name)


def to_device(storage: np.ndarray, device: Any) -> Any:
    """A flat array as a tensor, bit for bit. On the CPU the two share their memory."""
    dtype = torch_dtype(storage.dtype)
    if not storage.size:
        return torch.empty(0, dtype=dtype, device=device)
    return torch.from_numpy(storage.view(np.uint8)).view(dtype).to(device)


def _named(call: Call) -> Callable[..., Any] | None:
    return getattr(torch, _RENAMED.get(call.node.op, call.node.op), None)


def _over_axes(call: Call, x: Any) -> Any:
    if not call.axes():  # PyTorch would take no axes to mean all of them
        return x
    return _named(call)(x, dim=call.axes(), keepdim=bool(call.options["keepdims"]))  # type: ignore[misc]


def _over_one_axis(call: Call, x: Any) -> Any:
    axes = call.axes()
    if not axes:
        x = x[..., None]
    elif len(axes) > 1:
        x = x.movedim(axes, tuple(range(-len(axes), 0))).flatten(-len(axes))
    return _named(call)(x, dim=axes[0] if len(axes) == 1 else -1).reshape(call.shape)  # type: ignore[misc]


def _subscript(call: Call, x: Any) -> Any:
    key = call.options["key"]
    if all(not isinstance(part, slice) or (part.step or 1) > 0 for part in (key if isinstance(key, tuple) else (key,))):
        return x[key]
    return _picked(call, x)  # PyTorch's slices cannot run backwards


def _picked(call: Call, x: Any) -> Any:
    return x.take(torch.tensor(picked(call), device=x.device))


def _take_along_axis(call: Call, x: Any, index: Any) -> Any:
    if x.ndim != index.ndim:
        return x.take(index)
    lengths = [-1 if axis == call.axis() else n for axis, n in enumerate(call.shape)]
    return x.expand(lengths).gather(call.axis(), index.expand(lengths))


def _take(call: Call, x: Any, index: Any) -> Any:
    return x.take(index) if call.options["axis"] is None else x[(*(slice(None),) * call.axis(), index)]


def _windowed(call: Call, *operands: Any) -> Any:
    return getattr(functional, call.node.op)(*operands, **{key: call.options[key] for key, _ in call.node.options})


def _reshaped(call: Call, x: Any) -> Any:
    return x.reshape(call.shape)


_OPERATIONS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("sum", "mean", "max", "min", "any", "all"), _over_axes),
    **dict.fromkeys(("prod", "argmax", "argmin"), _over_one_axis),
    **dict.fromkeys(("reshape", "expand_dims", "squeeze"), _reshaped),
    **{f"{name}{rank}d": _windowed for name in ("conv", "max_pool", "avg_pool") for rank in (1, 2, 3)},
    "trunc_divide": lambda c, a, b: torch.div(a, b, rounding_mode="trunc"),
    "matmul": lambda c, a, b: a @ b,
    "cumsum": lambda c, x: x.cumsum(c.axis()),
    "cumprod": lambda c, x: x.cumprod(c.axis()),
    "cummax": lambda c, x: x.cummax(c.axis()).values,
    "cummin": lambda c, x: x.cummin(c.axis()).values,
    "sort": lambda c, x: x.sort(c.axis(), bool(c.options["descending"])).values,
    "argsort": lambda c, x: x.argsort(dim=c.axis(), descending=bool(c.options["descending"]), stable=True),
    "transpose": lambda c, x: x.permute(c.options["axes"] or tuple(reversed(range(x.ndim)))),
    "swapaxes": lambda c, x: x.swapaxes(*c.options.values()),
    "moveaxis": lambda c, x: x.moveaxis(*c.options.values()),
    "broadcast_to": lambda c, x: x.broadcast_to(c.shape),
    "flip": lambda c, x: x.flip(c.axes()),
    "roll": lambda c, x: x.roll(c.options["shift"], () if c.options["axis"] is None else c.options["axis"]),
    "subscript": _subscript,
    "tile": _picked,
    "repeat": _picked,
    "concatenate": lambda c, *members: torch.cat(members, c.axis()),
    "take": _take,
    "take_along_axis": _take_along_axis,
    **{
        name: lambda c, x, index, updates: getattr(x, c.node.op)(c.axis(), index, updates)
        for name in ("index_add", "index_copy", "scatter_add", "scatter")
    },
}


class TorchFormula(Translator):
    library = "PyTorch"

    def __init__(self, inputs: dict[str, Any], device: Any) -> None:
        self.inputs = inputs
        self.device = device

    def input(self, name: str) -> Any:
        return self.inputs[name]

    def constant(self, values: np.ndarray) -> Any:
        return to_device(values.flatten(), self.device).reshape(values.shape)

    def cast(self, value: Any, dtype: np.dtype) -> Any:
        return value.to(torch_dtype(dtype))

    def operation(self, call: Call, operands: list[Any]) -> Any:
        if call.node.op in _OPERATIONS:
            return _OPERATIONS[call.node.op](call, *operands)
        function = _named(call) if FUNCTIONS[call.node.op].family == "map" else None
        return None if function is None else function(*operands)
