"""How the tensors, numbers and strings that were saved together become the arguments of an operator."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from workbench.case import Case, Scalar, Tensor
from workbench.case.dtypes import kind_of
from workbench.errors import InputError
from workbench.formula import catalogue
from workbench.formula.catalogue.arguments import is_usual_order
from workbench.formula.catalogue.entry import role_of
from workbench.messages import listed, tr
from workbench.python_file import parameters_of
from workbench.readers.guard import natural

# Names that usually describe the run and not the call.
_REMARK = re.compile(
    r"(\w+_)?(seed|version|device|dtype|note|comment|description|framework|opset|epoch|iteration|time|date|timestamp"
    r"|commit|host)|torch|numpy|memory_format"
    # After another word these may be settings, as `reduce_op`, `mask_name` and `time_step` are.
    r"|((\w+_)?(case|test|testcase|run|job|experiment|model|module|layer|node|kernel|op|operator|api|device|gpu|host"
    r"|file|user|global|train|training|torch|aten|onnx)_)?(name|op|step)",
    re.IGNORECASE,
)
_FORMAT = re.compile(r"(\w+_)?format", re.IGNORECASE)
_FILE_FORMATS = ("pt", "torch", "np", "numpy", "npy", "npz", "safetensors", "tf", "flax", "mlx")
_COUNTING = re.compile(r"lhs rhs|(\w*?)([a-d]( \1[a-d])+|[x-z]( \1[x-z])+|\d+( \1\d+)+)", re.IGNORECASE)
_LONGEST_ATTRIBUTE = 16


def is_remark(name: str) -> bool:
    return bool(_REMARK.fullmatch(name.strip("_")))


def formula_words(formula: str | None) -> set[str]:
    return set(re.findall(r"\w+", formula or ""))


def sort_values(case: Case, given: Collection[str]) -> Case:
    """The case with remarks moved to its provenance, and without the arguments that were saved as None.

    Any other value stays an argument, so that an operator which does not know it is not judged by its defaults.
    What the user has `given` is left alone.
    """
    stored = {name: _plain(value) for name, value in case.inputs.items() if name not in given and is_value(value)}
    omitted = [name for name, value in stored.items() if value is None]
    remarks = {name: str(value) for name, value in stored.items() if name not in omitted and _is_unused(name, case)}
    inputs = {name: value for name, value in case.inputs.items() if name not in omitted and name not in remarks}
    case = case.replace(inputs=inputs, provenance=remarks | case.provenance)
    if not any(scalar.value is None for scalar in case.scalars.values()):
        case = case.replace(lost=tuple(what for what in case.lost if what != "scalars"))
    if case.reference is not None:
        return case.replace(reference=_with_none(case.reference, omitted))
    return _with_small_arrays_as_attributes(case) if case.op and not case.formula else case


def check_order(case: Case, given: Collection[str]) -> None:
    """Refuse to match tensors to an operator's parameters in the order of their names, unless the names count up."""
    backward = case.replace(inputs=dict(reversed(case.tensors.items())) | case.scalars)
    first, second = catalogue.resolve(case), catalogue.resolve(backward)
    if case.formula or first is None or second is None:
        return
    by_place = [name for parameter, name in first[1].items() if second[1].get(parameter) != name]
    if set(by_place) <= set(given):  # the user named them in order
        return
    if by_place != sorted(by_place, key=natural) or not _COUNTING.fullmatch(" ".join(by_place)):
        parameters = [parameter for parameter, name in first[1].items() if name in by_place]
        questions = listed(tr("which is {name}", name=name) for name in parameters)
        example = f"{parameters[0]}={by_place[0]}"
        message = tr(
            "nothing gives the order of {names}; say {questions}, as in {example}",
            names=listed(by_place),
            questions=questions,
            example=example,
        )
        raise InputError(message)


def is_value(value: object) -> bool:
    """NumPy saves a number as an array of rank 0."""
    return isinstance(value, Scalar) or isinstance(value, Tensor) and value.shape == ()


def _plain(value: Tensor | Scalar) -> Any:
    return value.value if isinstance(value, Scalar) else value.array.item()


def _operator_roles(case: Case) -> set[str]:
    parameters = [parameter for entry in catalogue.entries(case.op or "") for parameter in entry.parameters]
    return {parameter.role for parameter in parameters} | {role_of(parameter.name) for parameter in parameters}


def _is_unused(name: str, case: Case) -> bool:
    if name in formula_words(case.formula) or role_of(name) in _operator_roles(case):
        return False
    remark = is_remark(name) or _is_plain_format(name, case.inputs[name])
    if case.reference is None:
        return remark
    parameters = parameters_of(case.reference)
    # A function that is given every one of its parameters has no default that this value might have replaced.
    complete = bool(parameters) and parameters.keys() <= case.grouped(case.inputs).keys()
    return name not in parameters and (remark or complete)


def _is_plain_format(name: str, value: Tensor | Scalar) -> bool:
    """A format such as NHWC changes what the axes mean, so its value decides."""
    return bool(_FORMAT.fullmatch(name)) and (is_usual_order(value) or str(_plain(value)).lower() in _FILE_FORMATS)


def _with_none(reference: Callable[..., Any], omitted: list[str]) -> Callable[..., Any]:
    parameters = parameters_of(reference)
    needed = [name for name in omitted if name in parameters and parameters[name].default is not None]
    return partial(reference, **dict.fromkeys(needed)) if needed else reference


def _with_small_arrays_as_attributes(case: Case) -> Case:
    """NumPy also saves `dim=1` and `stride=[2, 2]` as arrays. They are attributes if the operator wants them so."""
    arrays = list(case.tensors.items())[1:]
    numbers = {name: Scalar.of(tensor.array[()]) for name, tensor in arrays if tensor.shape == ()}
    lists = {name: Scalar.of(tensor.array.tolist()) for name, tensor in arrays if _is_short_list(name, tensor)}
    readings = (case.replace(inputs=case.inputs | changed) for changed in ({}, numbers, numbers | lists))
    return next((reading for reading in readings if catalogue.formula_for(reading)), case)


def _is_short_list(name: str, tensor: Tensor) -> bool:
    short = len(tensor.shape) == 1 and tensor.size <= _LONGEST_ATTRIBUTE
    return short and kind_of(tensor.dtype) == "int" and role_of(name) not in ("x", "other", "index", "target")
