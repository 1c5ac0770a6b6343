"""Arguments that state an output's shape or dtype. A formula takes both from the output, so they must agree."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from workbench.case import Shape, Tensor
from workbench.case.ascend import ACL_DTYPES
from workbench.case.dtypes import bit_width, dtype_named
from workbench.errors import MAX_RANK, InputError
from workbench.formula.catalogue.arguments import Arguments, match_inputs, require
from workbench.formula.catalogue.entry import folded, role_of
from workbench.messages import tr

_ONNX_DTYPES = {
    1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64", 9: "bool", 10: "float16",
    11: "float64", 12: "uint32", 13: "uint64", 16: "bfloat16", 17: "float8_e4m3fn", 18: "float8_e4m3fnuz",
    19: "float8_e5m2", 20: "float8_e5m2fnuz",
}  # fmt: skip
_TORCH_CASTS = {"float": "float32", "half": "float16", "bfloat16": "bfloat16", "int": "int32", "long": "int64"}
_DTYPE_ROLES = ("dtype", "dsttype", "to", "outputdtype")
_ANY = -1  # a size that is not stated


def check_stated(arguments: Arguments) -> None:
    if arguments.case.carried:  # its tensors are held in other dtypes and shapes than their own
        return
    a = _with_every_role(arguments)
    shape = _stated_shape(a)
    if shape is not None:
        fits = len(shape) == len(a.out.shape) and all(n in (_ANY, size) for n, size in zip(shape, a.out.shape))
        reason = tr("the call asks for shape {stated}, but the output has {actual}", stated=shape, actual=a.out.shape)
        require(fits, reason)
    dtype = _stated_dtype(a)
    if dtype is not None and bit_width(dtype) >= 8:  # narrower values may be packed into a wider dtype
        reason = tr("the call asks for {stated}, but the output is {actual}", stated=dtype, actual=a.out.dtype)
        require(dtype == a.out.dtype, reason)


def _with_every_role(a: Arguments) -> Arguments:
    """The call in which a parameter with the role `_` goes by its name. One that was not recorded is left out."""
    parameters = tuple(replace(p, role=role_of(p.name)) if p.role == "_" else p for p in a.entry.parameters)
    matched = match_inputs(a.entry, a.case)
    unrecorded = [name for name, scalar in a.case.scalars.items() if scalar.value is None]
    names = {p.role: matched[p.name] for p in parameters if p.name in matched and matched[p.name] not in unrecorded}
    return replace(a, entry=replace(a.entry, parameters=parameters), names=names, consulted=set())


def _stated_shape(a: Arguments) -> Shape | None:
    rule = _SHAPE_RULES.get(a.entry.operator.name)
    # A kernel's table may merge axes, since TTK compares flat buffers.
    if rule is None or a.framework == "cann" and a.entry.operator.name != "one_hot":
        return None
    return rule(a)


def _sizes(a: Arguments) -> Shape | None:
    role = "shape" if a.has("shape") else "size"
    given = a.given(role)
    if isinstance(given, Tensor) and a.entry.name.endswith("_as"):
        return given.shape
    if given is None or not isinstance(given, Tensor) and isinstance(given.value, str):  # a view as a dtype
        return None
    return _numbers(a, role)


def _numbers(a: Arguments, role: str) -> Shape:
    given = a.given(role)
    values = given.array if isinstance(given, Tensor) else a.value(role)
    return tuple(int(number) for number in np.ravel(values)[: MAX_RANK + 1])


def _one_hot(a: Arguments) -> Shape | None:
    role = "depth" if a.has("depth") else "numclasses"
    if not a.has(role) or a.rank() + 1 != len(a.out.shape):
        return None
    shape = list(a.out.shape)
    shape[a.axis(rank=len(shape)) if a.parameter("axis") else -1] = _numbers(a, role)[0]
    return tuple(shape)


def _broadcast(a: Arguments) -> Shape | None:
    sizes = _sizes(a)
    if sizes is None:
        return None
    own = (1,) * (len(sizes) - a.rank()) + a.shape()
    if a.framework == "onnx":
        return np.broadcast_shapes(own, sizes)
    return tuple(kept if size == _ANY else size for size, kept in zip(sizes, own))


def _reshaped(a: Arguments) -> Shape | None:
    name = folded(a.entry.name)
    if "flatten" in name:
        return _flattened(a)
    if "squeeze" in name:
        return _unsqueezed(a) if "unsqueeze" in name else _squeezed(a)
    sizes = _sizes(a)
    if sizes and a.framework == "onnx" and not (a.has("allowzero") and a.flag("allowzero")):
        return tuple(size or a.shape()[axis] for axis, size in enumerate(sizes))
    return sizes


def _flattened(a: Arguments) -> Shape | None:
    shape = a.shape()
    if a.framework != "torch":
        return (math.prod(shape[: a.integer("axis")]), _ANY) if a.has("axis") else None
    first = a.axis("startdim") if a.has("startdim") else 0
    last = a.axis("enddim") if a.has("enddim") else a.rank()
    return (*shape[:first], _ANY, *shape[last + 1 :])


def _squeezed(a: Arguments) -> Shape | None:
    if not a.has("axis"):
        return None if a.lacks_scalars else tuple(size for size in a.shape() if size != 1)
    axes = [axis % max(a.rank(), 1) for axis in a.ints("axis")]
    return tuple(size for axis, size in enumerate(a.shape()) if size != 1 or axis not in axes)


def _unsqueezed(a: Arguments) -> Shape | None:
    if not a.has("axis"):
        return None
    shape = list(a.shape())
    rank = a.rank() + len(a.ints("axis"))
    for axis in sorted(axis % rank for axis in a.ints("axis")):
        shape.insert(axis, 1)
    return tuple(shape)


_SHAPE_RULES: dict[str, Callable[[Arguments], Shape | None]] = {
    "one_hot": _one_hot,
    "broadcast_to": _broadcast,
    "reshape": _reshaped,
    "view": _sizes,
}


def _stated_dtype(a: Arguments) -> np.dtype | None:
    is_cast = a.entry.operator.name == "cast"
    if is_cast and a.entry.name in _TORCH_CASTS:
        return dtype_named(_TORCH_CASTS[a.entry.name])
    # Other kernels are built for their tensors' dtypes, whatever the attribute says.
    if a.framework == "cann" and not is_cast:
        return None
    given = next((a.given(role) for role in _DTYPE_ROLES if a.has(role)), None)
    if isinstance(given, Tensor) and a.framework == "torch":  # type_as
        return given.dtype
    if given is None or isinstance(given, Tensor):
        return None
    numbers = _ONNX_DTYPES if a.framework == "onnx" else ACL_DTYPES if a.on_ascend else {}
    with suppress(InputError):  # such as a device, which `to` takes in the same place
        return dtype_named(numbers.get(given.value) if isinstance(given.value, int) else given.value)
    return None
