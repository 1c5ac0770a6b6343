"""A plugin's functions, called as TTK calls them."""

from __future__ import annotations

import importlib.util
import inspect
import itertools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from workbench.case import Tensor
from workbench.case.ascend import is_plain
from workbench.case.carried import CODED, COMPLEX, as_pairs, codes_of, values_of
from workbench.case.dtypes import DTYPES
from workbench.python_file import parameters_of
from workbench.readers.device_layouts import to_logical, to_physical
from workbench.readers.entry import identifier
from workbench.readers.files.elements import TTK_NAMES, element_type
from workbench.readers.formats.ttk.row import Slot, Spec, TtkRow
from workbench.readers.formats.ttk.tensors import is_blocked

_KEYWORD_SUFFIX = "_in__"  # rows are read without it


def positional_names(function: Callable[..., Any]) -> list[str]:
    parameters = parameters_of(function)
    if inspect.isclass(function):
        parameters = dict(list(parameters_of(function.__call__).items())[1:])
    return [name for name, p in parameters.items() if p.kind <= p.POSITIONAL_OR_KEYWORD]


class _OneNumber(np.ndarray):
    """Plugins call `int` and `float` on a vector of one element, which NumPy allowed before 2.4."""

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())


def called(
    function: Callable[..., Any], row: TtkRow, tensors: list[Any], values: Mapping[str, Any]
) -> tuple[Any, list[Any]]:
    """The result of a golden or an input generator, and its tensors as it left them.

    `values` are the case's scalars and attributes. Logical tensors come first, since they give the plainest trace. A
    function that fails on them gets what TTK may give it: wider floats, and the shapes on the device.
    """
    errors = []
    for on_device, wider in itertools.product((False, True) if row.mode == "kernel" else (False,), (False, True)):
        given = [_given(tensor, slot, on_device, wider) for tensor, slot in zip(tensors, row.inputs)]
        described = _described(row, tensors, on_device) if row.mode == "kernel" else {}
        try:
            return _called(function, row, given, values, described), given
        except MemoryError:
            raise
        except Exception as error:
            errors.append(error)
    raise errors[0]


def _given(value: Any, slot: Slot, on_device: bool, wider: bool) -> Any:
    """A copy, since the function may change its arguments and then fail."""

    def member(array: Any, spec: Spec) -> Any:
        if not isinstance(array, np.ndarray):
            return array
        is_narrow = array.dtype.name.startswith(("bfloat16", "float8"))
        array = array.astype(np.float32) if wider and is_narrow else array.copy()
        if on_device and is_blocked(spec):
            return to_physical(array, spec.layout, spec.storage, spec.order)
        if on_device and array.size == 1:
            array = array.reshape(array.shape or (1,))
            return array.view(_OneNumber) if type(array) is np.ndarray else array
        return array

    if isinstance(value, list):
        return [member(array, spec) for array, spec in zip(value, slot.members)]
    return member(value, slot.members[0]) if slot.members else value


def as_logical(value: Any, spec: Spec) -> Any:
    """What a plugin gave for this tensor, without the device's blocks."""
    if is_blocked(spec) and isinstance(value, np.ndarray) and value.shape == tuple(spec.storage):
        return to_logical(value, spec.layout, spec.shape, spec.order)
    return value


def _called(
    function: Callable[..., Any], row: TtkRow, tensors: list[Any], values: Mapping[str, Any], described: dict[str, Any]
) -> Any:
    keywords = {key: _attribute(stated, values.get(identifier(key))) for key, stated in row.attributes.items()}
    if row.mode != "aclnn":
        return _call(function, tensors, keywords | described)
    ordered = _c_parameters(function, row, tensors, values, keywords)
    slots = [row.slot(name) for name in row.order]
    described = {
        "tensor_dtypes": _each(slots, _dtype),
        "tensor_formats": _each(slots, _layout),
        "input_ranges": _each(slots, _range),
        "scalar_dtypes": _each(list(row.scalars.values()), _dtype),
        "testcase_name": row.name,
        "use_torch": uses_torch(row),
    }
    return _call(function, ordered, keywords | described)


def _in_torch(name: str) -> bool:
    import torch

    return hasattr(torch, name) and name not in ("int4", "uint4")


def uses_torch(row: TtkRow) -> bool:
    """An aclnn plugin gets all of its tensors in NumPy if torch lacks a dtype, as older ones do float8_e8m0."""
    return row.mode == "e2e" or row.mode == "aclnn" and all(_in_torch(_dtype(spec)) for spec in row.specs())


def as_ttk_holds(value: Any, in_torch: bool, own: str = "") -> Any:
    """A NumPy array, or a list of them, in the library and dtype that a plugin expects."""
    if isinstance(value, list):
        return [as_ttk_holds(member, in_torch, own) for member in value]
    if not isinstance(value, np.ndarray):
        return value
    if own in CODED:
        return codes_of(value, own).view(getattr(importlib.import_module("en_dtypes"), own))
    if own in ("complex64", "complex128"):  # NumPy has no complex32, so TTK leaves that as pairs
        value = np.array(value, order="C").view(f"c{2 * value.itemsize}")[..., 0]
    name = value.dtype.name
    if in_torch and _in_torch(name):
        import torch

        value = np.array(value, order="C")
        if value.dtype.isbuiltin == 1:
            return torch.from_numpy(value)
        return torch.from_numpy(value.view(f"i{value.itemsize}")).view(getattr(torch, name))
    if name in TTK_NAMES and importlib.util.find_spec("en_dtypes"):
        return value.view(getattr(importlib.import_module("en_dtypes"), TTK_NAMES[name]))
    return value


def as_we_hold(value: Any, dtype: np.dtype, own: str = "") -> Any:
    """What a plugin gave for a tensor of this dtype. Some give the bit patterns of a narrow float."""
    if own in CODED:
        return values_of(np.asarray(value), own)
    if own in COMPLEX and np.iscomplexobj(value := np.asarray(value)):
        return as_pairs(value)
    if not isinstance(value, np.ndarray | np.generic):
        return value
    if value.dtype.name in TTK_NAMES.values():
        return value.view(element_type(value.dtype.name))
    is_bits = value.dtype == DTYPES["uint8"] and "float" in dtype.name and dtype.itemsize == 1
    return value.view(dtype) if is_bits else value


def as_array(value: Any, dtype: np.dtype, own: str = "") -> np.ndarray:
    return Tensor.of(as_we_hold(value, dtype, own)).array


def _attribute(stated: Any, held: Any) -> Any:
    """The case's value, which an experiment may have changed, unless the case holds only its text or its numbers."""
    is_nested = isinstance(stated, tuple | list) and any(isinstance(member, tuple | list) for member in stated)
    value = stated if held is None or is_nested or isinstance(held, str) and not isinstance(stated, str) else held
    return [_attribute(member, None) for member in value] if isinstance(value, tuple | list) else value


def _call(function: Callable[..., Any], positional: list[Any], keywords: dict[str, Any]) -> Any:
    """With only the keywords that the function takes."""
    if inspect.isclass(function):
        return _call(_call(function, [], keywords), positional, keywords)
    parameters = {} if isinstance(function, np.ufunc) else parameters_of(function)
    takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    filled = positional_names(function)[: len(positional)]
    spelled = {name.removesuffix(_KEYWORD_SUFFIX): name for name in parameters}
    keywords = {spelled.get(key, key): value for key, value in keywords.items()}
    wanted = {key: value for key, value in keywords.items() if key not in filled and (takes_all or key in parameters)}
    return function(*positional, **wanted)


def _each(slots: list[Slot], describe: Callable[[Spec], Any]) -> list[Any]:
    values = [[describe(spec) for spec in slot.members] for slot in slots]
    return [value if slot.is_list else next(iter(value), None) for slot, value in zip(slots, values)]


def _dtype(spec: Spec) -> str:
    return spec.own or TTK_NAMES.get(spec.dtype, spec.dtype)


def _range(spec: Spec) -> tuple[Any, ...]:
    return spec.bounds or (None, None)


def _layout(spec: Spec) -> str:
    """The format of the logical tensor, which is never a blocked one."""
    return spec.layout if is_plain(spec.layout) else spec.order


def _described(row: TtkRow, tensors: list[Any], on_device: bool) -> dict[str, Any]:
    """What TTK tells a kernel's plugin."""

    def shape(value: Any) -> Any:
        return [shape(member) for member in value] if isinstance(value, list) else getattr(value, "shape", None)

    columns: dict[str, Callable[[Spec], Any]] = {
        "dtypes": _dtype,
        "formats": (lambda spec: spec.layout) if on_device else _layout,
        "ori_formats": lambda spec: spec.order,
        "ori_shapes": lambda spec: spec.shape[:-1] if spec.own in COMPLEX else spec.shape,
    }
    sides = {"input": row.inputs, "output": row.outputs}
    described = {f"{side}_{key}": _each(slots, how) for side, slots in sides.items() for key, how in columns.items()}
    return described | {
        "input_ori_shapes": shape(tensors),
        "input_ranges": _each(row.inputs, _range),
        "testcase_name": row.name,
    }


def _c_parameters(
    function: Callable[..., Any], row: TtkRow, tensors: list[Any], values: Mapping[str, Any], keywords: dict[str, Any]
) -> list[Any]:
    """Every C parameter in order. The table does not give that order, so the function's own names do."""

    def filled(slot: Slot, given: Any) -> Any:
        given = given if isinstance(given, list) else [given] * len(slot.members)
        arrays = [np.full(spec.shape, value, element_type(spec.dtype)) for spec, value in zip(slot.members, given)]
        return as_ttk_holds(arrays if slot.is_list else next(iter(arrays), None), uses_torch(row))

    every = [tensors[int(n[1:])] if n[0] == "x" else filled(row.slot(n), 1) for n in row.order]
    scalars = {name: filled(slot, values[name]) for name, slot in row.scalars.items()}
    unnamed = [value for name, value in scalars.items() if name not in keywords]
    pending = every[: len(tensors)] + unnamed + every[len(tensors) :]
    ordered = []
    for name, parameter in parameters_of(function).items():
        if parameter.kind is parameter.VAR_POSITIONAL:
            ordered += pending
        elif parameter.kind <= parameter.POSITIONAL_OR_KEYWORD and (name in keywords or pending):
            ordered.append(scalars.get(name, keywords[name]) if name in keywords else pending.pop(0))
    return ordered
