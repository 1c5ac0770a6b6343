"""A case's arguments as C values and aclnn objects."""

from __future__ import annotations

import ctypes
from contextlib import ExitStack
from typing import Any

import numpy as np

from workbench.backends.aclnn.header import CParameter
from workbench.backends.aclnn.runtime import Buffer, Runtime
from workbench.backends.base import Refusal
from workbench.backends.memory import Guarded, Memory, holds, number
from workbench.case import Layout, Output, Scalar, Tensor
from workbench.case.ascend import ACL_NUMBERS, FORMAT_NUMBERS
from workbench.case.dtypes import DTYPES, bit_width, dtype_named, kind_of
from workbench.formula.catalogue.call import Argument, foreach_carrier, format_of
from workbench.formula.primitives.convert import convert
from workbench.messages import tr

_NUMBERS = {
    **{f"{sign}int{bits}_t": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
    "int": "int32", "bool": "bool", "float": "float32", "double": "float64",
}  # fmt: skip
_ARRAYS = {"aclIntArray*": "int64", "aclFloatArray*": "float32", "aclBoolArray*": "bool"}


def _code(dtype: np.dtype) -> int:
    if dtype.name not in ACL_NUMBERS or bit_width(dtype) in (4, 6):
        raise Refusal(tr("{dtype} cannot be passed to aclnn: it has no such type, or packs it", dtype=dtype.name))
    return ACL_NUMBERS[dtype.name]


def _longs(values: tuple[int, ...]) -> Any:
    return (ctypes.c_int64 * len(values))(*values)


class AclnnArguments:
    """Everything made here belongs to `owner`, which frees each thing once."""

    def __init__(self, runtime: Runtime, owner: ExitStack, memory: Memory, op: str, list_length: int) -> None:
        self.runtime = runtime
        self.owner = owner
        self.op = op
        self.list_length = list_length
        self.memory = memory
        self.buffers = {block: Buffer(runtime, owner, block) for block in memory.blocks}
        self._data = next(iter(memory.case.outputs.values())).dtype

    def passed(self, parameter: CParameter, argument: Argument) -> Any:
        scalars = [value for _, value in argument if isinstance(value, Scalar)]
        values = [n for s in scalars for n in (s.value if isinstance(s.value, tuple) else (number(s),))]
        kind = parameter.type
        if not argument or values == [None] and kind.endswith("*"):
            return ctypes.c_void_p()
        if kind == "char*" and isinstance(values[0], str):
            return ctypes.c_char_p(values[0].encode())
        if kind == "aclDataType":
            return ctypes.c_int(values[0] if isinstance(values[0], int) else _code(dtype_named(values[0])))
        if not all(isinstance(value, int | float) for value in values):
            raise Refusal(tr("{name} needs a number, not {values}; give it one", name=parameter.name, values=values))
        if kind in _NUMBERS and len(values) == 1:
            held = self._exactly(parameter, values, DTYPES[_NUMBERS[kind]])
            return np.ctypeslib.as_ctypes_type(held.dtype)(held.item())
        return ctypes.c_void_p(self._handle(parameter, argument, values))

    def _handle(self, parameter: CParameter, argument: Argument, values: list) -> int:
        match parameter.type, argument[0]:
            case "aclTensor*", (name, Tensor() | Output() as view):
                return self._tensor(self.owner, view, self._buffer(name, view))
            case "aclTensor*", _:
                held = self._exactly(parameter, values, foreach_carrier(self._data, "tensor", False))
                return self._tensor(self.owner, Tensor.of(held), Buffer(self.runtime, self.owner, Guarded(held)))
            case "aclScalar*", (_, Scalar(dtype=dtype)) if len(values) == 1:
                return self._scalar(self.owner, convert(values, dtype))
            case "aclTensorList*" | "aclScalarList*" as kind, _:
                with ExitStack() as members:
                    handles = self._members(members, parameter, argument, values)
                    array = (ctypes.c_void_p * len(handles))(*handles)
                    handle = self.runtime.create(self.owner, kind[3:-1], array, len(handles))
                    members.pop_all()  # destroying the list destroys them
                return handle
            case kind, _ if kind in _ARRAYS:
                held = self._exactly(parameter, values, DTYPES[_ARRAYS[kind]])
                return self.runtime.create(self.owner, kind[3:-1], held.ctypes.data, held.size)
        message = tr("the case's value cannot be passed as {type} {name}", type=parameter.type, name=parameter.name)
        raise Refusal(message)

    def _members(self, owner: ExitStack, parameter: CParameter, argument: Argument, values: list) -> list[int]:
        if parameter.type == "aclTensorList*":
            return [self._tensor(owner, v, self._buffer(name, v)) for name, v in argument if not isinstance(v, Scalar)]
        if len(values) == 1:
            values = values * self.list_length
        dtype = foreach_carrier(self._data, "scalar", True)
        return [self._scalar(owner, self._exactly(parameter, [value], dtype)) for value in values]

    def _exactly(self, parameter: CParameter, values: list, dtype: np.dtype) -> np.ndarray:
        if kind_of(dtype) != "float" and not all(holds(dtype, value) for value in values):
            message = tr(
                "{name} is passed as {dtype}, which cannot hold {values}",
                name=parameter.name,
                dtype=dtype.name,
                values=values,
            )
            raise Refusal(message)
        return np.array([convert(value, dtype) for value in values], dtype)

    def _buffer(self, name: str, view: Tensor | Output) -> Buffer:
        return self.buffers[(self.memory.outputs if isinstance(view, Output) else self.memory.inputs)[name]]

    def _tensor(self, owner: ExitStack, view: Layout, buffer: Buffer) -> int:
        dense = view.contiguous and view.size == buffer.size
        allocation = view.shape if dense else (buffer.size,)
        layout = _longs(view.shape), len(view.shape), _code(view.dtype), _longs(view.strides), view.offset
        label = FORMAT_NUMBERS[format_of(self.op, len(view.shape))]
        return self.runtime.create(owner, "Tensor", *layout, label, _longs(allocation), len(allocation), buffer.address)

    def _scalar(self, owner: ExitStack, held: np.ndarray) -> int:
        return self.runtime.create(owner, "Scalar", held.ctypes.data, _code(held.dtype))
