"""A case put together from loose files and values, such as `x=a.npy s=3 y=out.bin:float16:64x1021`."""

from __future__ import annotations

import dataclasses
import functools
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from workbench.case import Case, Output, Scalar, Shape, Tensor
from workbench.errors import InputError
from workbench.files import leading_file
from workbench.formula.parse import parse
from workbench.formula.tree import Node, walk
from workbench.messages import listed, tr
from workbench.readers.device_layouts import BLOCKED, to_logical
from workbench.readers.entry import Options
from workbench.readers.files.arrays import (
    TORCH_SUFFIXES,
    as_dtype,
    dense,
    describes_itself,
    read_all,
    read_tensor,
    read_value,
)
from workbench.readers.files.elements import element_type
from workbench.readers.guard import reading
from workbench.readers.literal import literal
from workbench.readers.stored_values import formula_words, is_remark, is_value

_OUTPUT_NAME = re.compile(r"(y|out|output)\d*")
_OUTPUT_MEMBER = re.compile(r"(y|out|outputs?)_\d+")  # of a saved tuple, such as the result of torch.max
# Words of a name that say that a tensor is a result, and those that say that it is not the kernel's.
_RESULT_WORD = re.compile(r"(y|out|outputs?|results?|res|actual|got|observed|npu|gpu|cuda|device|kernel)\d*")
_EXPECTED_WORD = re.compile(r"ref|reference|expected|expect|golden|gold|want|true|cpu|before")
_ROLES = ("golden", "before", "inplace")
_SHAPE = re.compile(r"[(\[]?(\d+([x,]\d+)*,?)?[)\]]?|scalar")


def loose_case(arguments: Mapping[str, Any], options: Options, names: list[str] | None = None) -> Case:
    """The output is the tensor that the formula does not read, or with an operator, the one called `y` or `out`."""
    formula = options.formula
    op = options.op
    specs = _read_together(arguments)
    values = {name: read_argument(name, spec, options) for name, spec in specs.items() if not is_role(name)}
    names = names or _output_names(values, formula)
    outputs, _ = with_roles({name: _each(Output.of, values[name]) for name in names}, arguments)
    inputs = {name: value for name, value in values.items() if name not in outputs}
    case = Case(formula, inputs, outputs, op=op, name=op or "loose files", provenance={"format": "loose files"})
    unrecorded = {
        "strides": not any(_keeps_strides(arguments[name]) for name in values),
        "scalars": any(scalar.value is None for scalar in case.scalars.values()),
        "before": any(output.before is None for output in case.outputs.values()),
    }
    case = case.replace(lost=tuple(what for what, lost in unrecorded.items() if lost))
    return _with_unjudged(case, _unused(inputs, formula)) if formula else case


def _read_together(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Members of one torch file come from one reading of it, so that those which share a storage still do."""
    read = functools.cache(read_all)
    specs = dict(arguments)
    for name, spec in arguments.items():
        file = leading_file(spec) if isinstance(spec, str) and "#" in spec and not is_role(name) else None
        if file is not None and file.lower().endswith(TORCH_SUFFIXES):
            member = read(Path(file).expanduser()).get(spec[len(file) + 1 :])
            specs[name] = member if isinstance(member, Tensor) else spec
    return specs


def _unused(inputs: Mapping[str, Any], formula: str) -> list[str]:
    words = formula_words(formula)
    tensors = [name for name, value in inputs.items() if not is_value(_first(value)) or _is_result_name(name)]
    tensors = [name for name in tensors if isinstance(_first(inputs[name]), Tensor)]
    return [name for name in tensors if name not in words and f"{name}_0" not in words]


def _is_result_name(name: str) -> bool:
    words = name.lower().split("_")
    return any(map(_RESULT_WORD.fullmatch, words)) and not any(map(_EXPECTED_WORD.fullmatch, words))


def _with_unjudged(case: Case, names: list[str]) -> Case:
    """Every tensor that the formula passes over is named. One that is called like a result may be the kernel's own."""
    if not names:
        return case
    caveat = tr(
        "The formula neither reads nor assigns {names}. Assign a tensor to judge it, or leave it out with {name}=None.",
        names=listed(names),
        name=names[0],
    )
    missing = [tr("a formula for {name}", name=name) for name in names if _is_result_name(name)]
    return case.replace(lost=(*case.lost, caveat), undumped=(*case.undumped, *missing))


def is_output_name(name: str) -> bool:
    return bool(_OUTPUT_NAME.fullmatch(name) or _OUTPUT_MEMBER.fullmatch(name))


def is_role(name: str) -> bool:
    return name.rpartition(".")[2] in _ROLES


def with_roles(outputs: Mapping[str, Any], arguments: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The outputs after arguments such as `golden` and `y.before`, and the other arguments."""
    changed = dict(outputs)
    for key in filter(is_role, arguments):
        name, _, role = key.rpartition(".")
        if (name := name or next(iter(outputs))) not in outputs:
            message = tr(
                "{key}: {name!r} is not an output; the outputs are {names}", key=key, name=name, names=listed(outputs)
            )
            raise InputError(message)
        with reading(key):
            changed[name] = _with_role(changed[name], role, arguments[key])
    return changed, {name: value for name, value in arguments.items() if not is_role(name)}


def _keeps_strides(spec: Any) -> bool:
    if isinstance(spec, list):
        return any(map(_keeps_strides, spec))
    return not isinstance(spec, str | Path | int | float | Scalar) or bool(re.search(r":strides=|\.pth?\b", str(spec)))


def _each(convert: Any, value: Any) -> Any:
    return [convert(member) for member in value] if isinstance(value, list) else convert(value)


def _first(value: Any) -> Any:
    return value[0] if isinstance(value, list) else value


def _output_names(values: Mapping[str, Any], formula: str | None) -> list[str]:
    tensors = [name for name, value in values.items() if isinstance(_first(value), Tensor)]
    names = list(filter(_OUTPUT_NAME.fullmatch, tensors)) or list(filter(_OUTPUT_MEMBER.fullmatch, tensors))
    if formula is not None:
        assigned = parse(formula, values)
        nodes = walk(*assigned.values())
        nodes += [value for node in nodes for _, value in node.options if isinstance(value, Node)]
        read = {node.get("name") for node in walk(*nodes) if node.op == "variable"}
        unread = [name for name in tensors if name not in read and f"{name}_0" not in read]
        names = [name for name in unread if name in assigned or name in names]
        candidates = [name for name in unread if not (is_remark(name) and is_value(values[name]))]
        if not names and len(candidates) == 1:
            names = candidates
    if not names:
        message = tr("cannot tell which file is the output; call it y or out, and do not read it in the formula")
        raise InputError(message)
    return names


def _with_role(output: Any, role: str, spec: Any) -> Any:
    if isinstance(output, list):
        specs = [f"{spec}_{number}" for number in range(len(output))] if role == "inplace" else spec
        if not isinstance(specs, list) or len(specs) != len(output):
            message = tr(
                "the output is a list of {count}; give {role}= once for each member", count=len(output), role=role
            )
            raise InputError(message)
        return [_with_role(member, role, part) for member, part in zip(output, specs)]
    if role == "inplace":
        return dataclasses.replace(output, inplace=str(spec.value if isinstance(spec, Scalar) else spec))
    shape = (output.storage_size,) if role == "before" else output.shape
    value = _from_file(str(spec), output.dtype, shape) if isinstance(spec, str | Path) else spec
    if isinstance(value, Scalar) and value.value is None:
        return output
    tensor = Tensor.of(value.value if isinstance(value, Scalar) else value)
    if role == "before":
        return dataclasses.replace(output, before=tensor.storage)
    flat = len(tensor.shape) == 1 and tensor.size == output.size
    return dataclasses.replace(output, golden=tensor.array.reshape(output.shape) if flat else tensor.array)


def read_argument(name: str, spec: Any, options: Options) -> Any:
    """A tensor, a scalar or a list of either. Arrays and numbers are taken as they are."""
    if not name.isidentifier():
        raise InputError(tr("{name!r} cannot name an argument; use letters, digits and underscores", name=name))
    if isinstance(spec, list) and spec and not all(isinstance(member, int | float) for member in spec):
        return [read_argument(name, member, options) for member in spec]
    if not isinstance(spec, str | Path):
        plain = spec is None or isinstance(spec, int | float | tuple | list | np.generic)
        return spec if isinstance(spec, Scalar) else Scalar.of(spec) if plain else Tensor.of(spec)
    with reading(name):
        scalar = None if isinstance(spec, Path) else _scalar(spec)
        return _from_file(str(spec), options.dtype, _given_shape(options)) if scalar is None else scalar


def _scalar(text: str) -> Scalar | None:
    spelled, _, dtype = text.partition(":")
    if dtype and not re.fullmatch(r"(torch\.)?[A-Za-z]\w*", dtype):  # a file such as 12:30:01.npy
        return None
    if text.isidentifier() and not os.path.isfile(text) and text.lower() not in ("true", "false", "nan", "inf"):
        return Scalar.of(text)
    if spelled == "?":
        return Scalar(None, element_type(dtype or "float64"))
    try:
        value = literal(spelled)
    except InputError:
        return None
    numbers = value if isinstance(value, tuple) else (value,)
    if not all(isinstance(number, int | float) for number in numbers):
        return None
    scalar = Scalar.of(value, element_type(dtype) if dtype else None)
    if not scalar.fits_dtype:
        message = tr("{dtype} cannot hold {spelled}; correct one of them", dtype=scalar.dtype.name, spelled=spelled)
        raise InputError(message)
    return scalar


def _sizes(text: str) -> Shape:
    if not _SHAPE.fullmatch(text.lower().replace(" ", "")):
        raise InputError(tr("cannot read {text!r}; write sizes as 64x1021", text=text))
    return tuple(int(size) for size in re.findall(r"\d+", text))


def _given_shape(options: Options) -> Shape | None:
    shape = options.shape
    return None if shape is None else _sizes(shape) if isinstance(shape, str) else tuple(shape)


def _from_file(spec: str, raw_dtype: Any, raw_shape: Shape | None) -> Tensor | Scalar:
    """FILE[#NAME][:DTYPE][:SHAPE][:strides=4084x4][:offset=0][:FRACTAL_NZ=2x2x16x16]. Raw bytes take the defaults."""
    if (file := leading_file(spec)) is None:
        named = re.sub(r"(\.\w+)[#:].*", r"\1", spec)
        raise InputError(tr("{named}: cannot be read (no such file); check the path", named=named))
    member, *parts = spec[len(file) :].split(":")
    path = Path(file).expanduser()
    dtype = None
    shape = None
    options = {}
    for part in parts:
        option, _, value = part.partition("=")
        if value and option.upper() in ("STRIDES", "OFFSET", *BLOCKED):
            options[option.upper()] = _sizes(value)
        elif value or not part:
            message = tr("cannot read {part!r}; write FILE:DTYPE:SHAPE, then :strides=... or :offset=...", part=part)
            raise InputError(message)
        elif part[0].isalpha() and part != "scalar":
            dtype = element_type(part)
        else:
            shape = _sizes(part)
    raw = not describes_itself(path)
    if raw:
        dtype = element_type(raw_dtype) if dtype is None and raw_dtype is not None else dtype
        shape = raw_shape if shape is None else shape
    if raw and (dtype is None or shape is None):
        message = tr(
            "{path} is raw bytes; give its dtype and shape, as {file}:float16:64x1021", path=path, file=path.name
        )
        raise InputError(message)
    found = read_tensor(path, dtype) if raw else read_value(path, dtype, member[1:] or None)
    if isinstance(found, Scalar):
        return found if dtype is None else Scalar.of(found.value, dtype)
    with reading(path):
        return _viewed(found if dtype is None else as_dtype(found, dtype), shape, options)


def _viewed(tensor: Tensor, shape: Shape | None, options: dict[str, Shape]) -> Tensor:
    if shape is None:
        if options:
            raise InputError(tr("strides, an offset or a device layout need a shape; add it, as :64x1021"))
        return tensor
    if layout := next((name for name in options if name in BLOCKED), None):
        return Tensor.of(to_logical(dense(tensor.array.reshape(-1), options[layout]).array, layout, shape))
    if not options:
        return tensor if tensor.shape == shape else dense(tensor.array.reshape(-1), shape)
    strides = options.get("STRIDES", Output.blank(tensor.dtype, shape).strides)
    return Tensor(tensor.dtype, shape, strides, sum(options.get("OFFSET", ())), tensor.storage)
