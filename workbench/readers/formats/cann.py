"""CANN's binary operator dumps: a length, a protobuf header, then the tensors."""

from __future__ import annotations

import functools
import math
import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from workbench.case import Case, Shape, Tensor
from workbench.case.ascend import DUMP_DTYPES, format_named, is_plain
from workbench.errors import MAX_HEADER_BYTES, MAX_RANK, InputError
from workbench.messages import tr
from workbench.readers.device_layouts import axis_order, channels_first, to_logical
from workbench.readers.entry import CaseEntry, Options, attributes, described_entry, numbered, signature
from workbench.readers.files.arrays import dense
from workbench.readers.files.elements import byte_count, element_type, file_bytes, unpack
from workbench.readers.literal import literal_or_text

_FILE_NAME = re.compile(r"[A-Za-z][^.]*\.(?:.+\.)?\d+\.(\d{13,20})(?:\.\w+\.\d+\.\d+\.\d+)?(?:\.bin)?")
_UNTYPED, _TILING = 1, 7  # kinds of input that are not tensors
# The fields that are read, as name=number, with a type where it is not an integer; * repeats.
_MESSAGES = {
    "Shape": "dim=1*",
    "Input": "data_type=1 format=2 shape=3:Shape size=5 original_shape=6:Shape sub_format=7 arg_index=10 input_type=11",
    "Output": "data_type=1 format=2 shape=3:Shape size=6 original_shape=7:Shape sub_format=8",
    "Attribute": "name=1:text value=2:text",
    "Dump": "output=3:Output* input=4:Input* op_name=6:text attr=7:Attribute*",
}


@functools.cache
def _header_class() -> Any:
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    file = descriptor_pb2.FileDescriptorProto(name="dump.proto", syntax="proto3")
    kinds: Any = descriptor_pb2.FieldDescriptorProto
    for title, fields in _MESSAGES.items():
        message = file.message_type.add(name=title)
        for name, number, kind, repeats in re.findall(r"(\w+)=(\d+):?(\w*)(\*?)", fields):
            field = message.field.add(name=name, number=int(number))
            field.label = kinds.LABEL_REPEATED if repeats else kinds.LABEL_OPTIONAL
            field.type = {"": kinds.TYPE_UINT64, "text": kinds.TYPE_STRING}.get(kind, kinds.TYPE_MESSAGE)
            if field.type == kinds.TYPE_MESSAGE:
                field.type_name = f".{kind}"
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Dump"))


def _split(path: Path) -> tuple[Any, list[Any], np.ndarray]:
    """The header, the inputs whose bytes come first, and the payload."""
    raw = file_bytes(path)
    length = int.from_bytes(raw[:8], "little")
    if not 0 < length <= min(raw.size - 8, MAX_HEADER_BYTES):
        raise InputError(tr("is not a dump in a known format, or is cut short; see docs/formats.md"))
    header = _header_class().FromString(bytes(raw[8 : 8 + length]))
    inputs = [tensor for tensor in header.input if tensor.input_type != _UNTYPED]
    needed = sum(tensor.size for tensor in (*inputs, *header.output))
    if needed > raw.size - 8 - length:
        raise InputError(tr("is cut short: its tensors need {needed:,} bytes; copy or dump it again", needed=needed))
    if not header.output:
        raise InputError(tr('has no outputs; dump again with "dump_mode": "all"'))
    if not header.input:
        raise InputError(tr('has no inputs; dump again with "dump_mode": "all"'))
    return header, inputs, raw[8 + length :]


def _shape(message: Any) -> Shape:
    if len(message.dim) > MAX_RANK or max(message.dim, default=0) >> 63:
        raise InputError(tr("has a dynamic or oversized shape; dump the operator after it has run"))
    return tuple(message.dim)


def _logical_shape(tensor: Any) -> Shape:
    physical = _shape(tensor.shape)
    original = tuple(tensor.original_shape.dim)
    if not is_plain(format_named(tensor.format)) and not original:
        message = tr(
            "a {layout} tensor has no original shape; dump with a newer CANN", layout=format_named(tensor.format)
        )
        raise InputError(message)
    return physical if is_plain(format_named(tensor.format)) else _shape(tensor.original_shape)


def _dtype(tensor: Any) -> str:
    if tensor.data_type not in DUMP_DTYPES:
        message = tr(
            "a tensor has no numeric dtype (code {data_type}); dump with aic_err_norm_dump", data_type=tensor.data_type
        )
        raise InputError(message)
    return DUMP_DTYPES[tensor.data_type]


def _tensor(tensor: Any, raw: np.ndarray, stated: str) -> tuple[Tensor, str]:
    """The logical tensor and the order of its axes."""
    dtype = element_type(_dtype(tensor))
    shape = _shape(tensor.shape)
    layout = format_named(tensor.format)
    if not shape and raw.size > 64:  # a scalar's buffer is padded, but not this far
        raise InputError(tr("a tensor has no shape; dump with aic_err_norm_dump"))
    values = dense(unpack(raw[: byte_count(dtype, math.prod(shape))], dtype), shape)
    if is_plain(layout):
        return values, layout
    if max(tensor.sub_format, tensor.format >> 8 & 0xFFFF) > 1:
        raise InputError(tr("grouped {layout} weights are not supported; dump them unblocked", layout=layout))
    order = axis_order(layout, shape, _logical_shape(tensor), "ND" if layout.startswith("FRACTAL") else stated)
    return Tensor.of(to_logical(values.array, layout, _logical_shape(tensor), order)), order


def _read(path: Path) -> Case:
    header, listed_inputs, payload = _split(path)
    named = {attribute.name: literal_or_text(attribute.value) for attribute in header.attr}
    ends = np.cumsum([0, *(tensor.size for tensor in (*listed_inputs, *header.output))])
    read = [
        None if getattr(tensor, "input_type", 0) == _TILING
        else _tensor(tensor, payload[start:end], str(named.get("data_format")))
        for tensor, start, end in zip((*listed_inputs, *header.output), ends, ends[1:])
    ]  # fmt: skip
    places = [tensor.arg_index for tensor in listed_inputs]
    if len(set(places)) < len(places) or max(places, default=0) > 4 * len(places) + 16:  # most dumps leave them unset
        places = list(range(len(places)))
    placed = dict(zip(places, read))
    inputs = numbered("x", [placed.get(place) for place in range(max(places, default=-1) + 1)])
    outputs = numbered("y", read[len(listed_inputs) :])
    case = Case(
        None,
        {name: tensor for name, (tensor, _) in inputs.items()} | attributes(named),
        {name: tensor for name, (tensor, _) in outputs.items()},
        op=_operator(path),
        name=path.name,
        path=str(path),
        provenance={"format": "CANN dump", "framework": "cann", "node": header.op_name},
        lost=("strides", "before") if named else ("strides", "before", "attributes"),
    )
    return channels_first(case, {name: order for name, (_, order) in (inputs | outputs).items()})


def _operator(path: Path) -> str | None:
    """Only the file's name has it."""
    name = path.name.partition(".")[0]
    return name if name[:1].isalpha() and name != "exception_info" else None


def of_file(path: Path) -> CaseEntry:
    def describe() -> dict[str, Any]:
        tensors = [tensor for tensor in _split(path)[1] if tensor.input_type != _TILING]
        inputs = signature([(_dtype(tensor), _logical_shape(tensor)) for tensor in tensors])
        return {"read": functools.partial(_read, path), "inputs": inputs}

    return described_entry(
        path.name, "CANN dump", path, describe, op=_operator(path), chain=str(path.parent), files=(str(path),)
    )


def _starts_as_dump(path: Path) -> bool:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        return 0 < int.from_bytes(file.read(8), "little") <= MAX_HEADER_BYTES


def in_folder(folder: Path, files: list[str], options: Options) -> list[CaseEntry]:
    times = {name: int(match[1]) for name in files if (match := _FILE_NAME.fullmatch(name))}
    renamed = [name for name in files if name.isdigit() and ("mapping.csv" in files or _starts_as_dump(folder / name))]
    return [of_file(folder / name) for name in (*sorted(times, key=times.__getitem__), *renamed)]
