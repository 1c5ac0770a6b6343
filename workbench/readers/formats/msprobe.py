"""msprobe's PyTorch dumps: dump.json, with one .pt file for each tensor."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from workbench.case import Case, Scalar, Tensor
from workbench.case.folder import inside
from workbench.errors import InputError
from workbench.formula import catalogue
from workbench.formula.catalogue import elementwise
from workbench.messages import tr
from workbench.readers.entry import (
    CaseEntry,
    Options,
    attribute,
    described_entry,
    identifier,
    numbered,
    or_unreadable,
    signature,
)
from workbench.readers.files.arrays import read_tensor
from workbench.readers.guard import read_json, reading

INDEX, DATA = "dump.json", "dump_tensor_data"
_CALL = re.compile(r"(.+)\.\d+\.(forward|backward)")
_MODULE = re.compile(r"(?:Module|Cell)\.(?:.*\.)?([^.]+)\.(forward|backward)\.\d+")
_IN_PLACE = re.compile(r".*[^_]_|.*\.__(i(add|sub|mul|truediv|div|floordiv|mod|pow|and|or|xor|[lr]shift))__")
_SPREAD_SIZES = [f"Tensor.{name}" for name in ("view", "reshape", "permute", "expand", "repeat", "tile", "flip")]


def in_folder(folder: Path, files: list[str], options: Options) -> list[CaseEntry]:
    return or_unreadable(folder / INDEX, "msprobe", partial(of_file, folder / INDEX)) if INDEX in files else []


def of_file(path: Path) -> list[CaseEntry]:
    with reading(path):
        index = read_json(path)
        if not isinstance(index, dict) or not isinstance(index.get("data"), dict):
            raise InputError(tr("is not a case.json, an msprobe dump.json or a Polygraphy file; see docs/formats.md"))
    return [
        described_entry(
            name, "msprobe", path, partial(_describe, path, name, record), op=_operator(name), chain=str(path)
        )
        for name, record in index["data"].items()
        if _operator(name) or isinstance(record, dict) and "output" in record
    ]


def _operator(name: str) -> str | None:
    """None for a name of an unknown form, and for what is not a call, such as a module's parameter gradients."""
    if match := _MODULE.fullmatch(name):
        op = f"Module.{match[1]}"
    elif match := _CALL.fullmatch(name):
        op = match[1]
    else:
        return None
    return f"{op}.backward" if match[2] == "backward" else op


def _is_tensor(node: Any) -> bool:
    return isinstance(node, dict) and "shape" in node and isinstance(node.get("dtype"), str)


def _tensors(node: Any) -> Iterator[dict[str, Any]]:
    if _is_tensor(node):
        yield node
    elif isinstance(node, list | dict):
        for part in node.values() if isinstance(node, dict) else node:
            yield from _tensors(part)


def _describe(path: Path, name: str, record: dict[str, Any]) -> dict[str, Any]:
    if not any(_tensors(record.get("output"))):
        raise InputError(tr('has no recorded output tensor; dump with "data_mode": ["all"]'))
    if not all("data_name" in node for node in _tensors(record)):
        raise InputError(tr('has statistics but no tensor values; dump with "task": "tensor"'))
    given = _tensors({key: part for key, part in record.items() if key != "output"})
    return {
        "read": partial(_read, path, name, record),
        "inputs": signature([(node["dtype"].removeprefix("torch."), node["shape"]) for node in given]),
        "files": tuple(str(path.parent / DATA / node["data_name"]) for node in _tensors(record)),
        "spec": json.dumps(record),
    }


def _value(node: Any, folder: Path) -> Any:
    """A tensor, a list of tensors, a scalar, or None for an omitted argument."""
    if node is None:
        return None
    if _is_tensor(node):
        tensor = read_tensor(inside(folder, node["data_name"]))
        if list(tensor.shape) != node["shape"]:
            message = tr(
                "{file} has shape {shape}, not {expected}; dump it again",
                file=node["data_name"],
                shape=tensor.shape,
                expected=node["shape"],
            )
            raise InputError(message)
        return tensor
    if isinstance(node, list):
        members = [_value(member, folder) for member in node]
        if members and all(isinstance(member, Tensor) for member in members):
            return members
        return attribute([member.value if isinstance(member, Scalar) else "..." for member in members])
    # What msprobe could not record stays as text, so that no formula is applied as if it were absent.
    value = node.get("value", node.get("format", "not recorded"))
    if node.get("type") == "slice":
        return Scalar.of(_index_text(node))
    return attribute(value.removeprefix("torch.") if isinstance(value, str) else value)


def _gathered(op: str, nodes: list[Any]) -> list[Any]:
    """`x.view(2, 3)` as `x.view((2, 3))`, and the index of `x[:, 1:]` as its text."""
    if op in _SPREAD_SIZES and len(nodes) > 2:
        return [nodes[0], nodes[1:]]
    if op == "Tensor.__getitem__" and len(nodes) == 2:
        parts = [_index_text(node) for node in (nodes[1] if isinstance(nodes[1], list) else nodes[1:])]
        # The dump writes x[0, 1] and x[[0, 1]] alike, so numbers alone are left as they are.
        if all(parts) and not all(part.lstrip("-").isdigit() for part in parts):
            return [nodes[0], {"value": ", ".join(parts)}]
    return nodes


def _index_text(node: Any) -> str:
    """Empty for a part of an index that is not a number, a slice, `None` or `...`."""
    match node:
        case {"type": "slice", "value": list(ends)}:
            return ":".join("" if end is None else str(end) for end in ends)
        case {"type": "int", "value": value} | {"value": "..." as value}:
            return str(value)
    return "None" if node is None else ""


def _read(path: Path, name: str, record: dict[str, Any]) -> Case:
    op = _operator(name) or name
    read = partial(_value, folder=path.parent / DATA)
    if "input_args" not in record and "input" not in record:
        raise InputError(tr('has no recorded inputs; dump with "data_mode": ["all"]'))
    keywords = (record.get("input_kwargs") or {}) | (record.get("parameters") or {})
    inputs = numbered("x", [read(node) for node in _gathered(op, record.get("input_args") or record.get("input", []))])
    inputs |= {identifier(key): read(node) for key, node in keywords.items() if node is not None and key != "out"}
    results = [read(node) if any(_tensors(node)) else None for node in record["output"]]
    whole_list = len(results) > 1 and re.search("foreach|split|chunk|unbind", op) or "foreach" in op
    outputs = numbered("y", [results] if whole_list else results)
    first, result = inputs.get("x0"), next(iter(outputs.values()))
    overwrites = _IN_PLACE.fullmatch(op) or getattr(inputs.get("inplace"), "value", False)
    alike = isinstance(first, Tensor) and isinstance(result, Tensor) and _extents(first) == _extents(result)
    # A module's settings, such as a convolution's stride, are not among its arguments.
    lost = {"strides": True, "before": not (overwrites and alike), "attributes": op.startswith("Module.")}
    entry = catalogue.lookup(op)
    sliced = tr('If msprobe ran with "slice", it saved parts of the tensors, and a finding may show only that.')
    lost[sliced] = entry is None or entry.operator not in elementwise.OPERATORS
    return Case(
        None,
        inputs,
        outputs,
        inplace="x0" if overwrites and alike else None,
        op=op,
        name=name,
        path=str(path),
        provenance={"format": "msprobe"},
        lost=tuple(what for what, missing in lost.items() if missing),
    )


def _extents(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.dtype, tensor.shape, tensor.strides, tensor.offset, tensor.storage.size
