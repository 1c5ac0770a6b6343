"""ATB tensor files, and the folders in which msprobe dumps each ATB operation."""

from __future__ import annotations

import os
import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from workbench.case import Case, Layout, Tensor
from workbench.case.ascend import ACL_DTYPES, format_named, is_plain
from workbench.case.dtypes import bytes_of
from workbench.errors import InputError
from workbench.messages import tr
from workbench.readers.device_layouts import to_logical
from workbench.readers.entry import CaseEntry, Options, attributes, numbered, of_case
from workbench.readers.files.elements import element_type, file_bytes, unpack
from workbench.readers.guard import read_json, reading

_MAGIC, _END, _HEADER_BYTES = b"$Version=", b"$End=1\n", 1 << 14


def is_tensor(path: Path) -> bool:
    if not os.path.isfile(path):
        return False
    with reading(path), path.open("rb") as file:
        return file.read(len(_MAGIC)) == _MAGIC


def _split(path: Path) -> tuple[dict[str, str], Any]:
    raw = file_bytes(path)
    text, end, _ = bytes(raw[:_HEADER_BYTES]).partition(_END)
    if not end or not text.startswith(_MAGIC):
        raise InputError(tr("is not an ATB tensor with a complete header; dump it again"))
    return dict(line.partition("=")[::2] for line in text.decode().splitlines()), raw[len(text) + len(end) :]


def read_tensor(path: Path) -> Tensor:
    header, payload = _split(path)
    dtype = element_type(ACL_DTYPES.get(int(header["dtype"]), header["dtype"]))
    shape = tuple(int(size) for size in header["dims"].split(",") if size)
    layout = Layout.dense(dtype, shape)
    if "data" in header:
        header, payload = _split(_original(path, header["data"]))
    start, length = (int(number) for number in header.get("$Object.data", f"0,{payload.size}").split(","))
    tensor = Tensor(**vars(layout), storage=unpack(payload[start : start + length], dtype)[: layout.size])
    if is_plain(stored := format_named(int(header["format"]))):
        return tensor
    if stored != "FRACTAL_NZ" or len(shape) != 4:
        raise InputError(tr("is {stored} and does not record its logical shape; dump it as ND", stored=stored))
    batch, blocks, rows, c0 = shape  # ATB writes the rows of an NZ tensor as one axis, padding included
    physical = tensor.array.reshape(batch, blocks, rows // 16, 16, c0)
    return Tensor.of(to_logical(physical, stored, (batch, rows, blocks * c0)))


def _original(path: Path, named: str) -> Path:
    """The file that holds a de-duplicated tensor. The name is from the recording machine, so only its tail counts."""
    parts = [part for part in Path(named).parts[1:] if part != ".."]
    for folder in path.resolve().parents[:8]:
        if folder.name in parts and (found := folder.joinpath(*parts[parts.index(folder.name) + 1 :])).is_file():
            return found
    raise InputError(tr("its data is in {named!r}, which is not in this dump; copy the whole dump", named=named[:200]))


def _tensor_files(folder: Path, kind: str) -> dict[int, Path]:
    names = os.listdir(folder) if os.path.isdir(folder) else []
    found = (re.fullmatch(rf"{kind}([0-9]{{1,3}})(_.*)?\.bin", name) for name in names)
    return {int(match[1]): folder / match[0] for match in found if match}


def in_folder(folder: Path, files: list[str], options: Options) -> list[CaseEntry]:
    inputs = _tensor_files(folder / "before", "intensor")
    outputs = _tensor_files(folder / "after", "outtensor")
    afterwards = _tensor_files(folder / "after", "intensor")
    found = [*inputs.values(), *outputs.values(), *afterwards.values()]
    if not found:
        return []
    run = next((str(above) for above in folder.parents if above.name.isdigit()), str(folder.parent))
    paths = tuple(map(str, (*found, folder / "op_param.json")))
    read = partial(_read, folder, inputs, outputs, afterwards, options.formula)
    return [of_case(folder.resolve().name, "ATB", folder, read, chain=run, files=paths)]


def _same(first: Tensor, second: Tensor) -> bool:
    return np.array_equal(bytes_of(first.array), bytes_of(second.array))


def _read(
    folder: Path, inputs: dict[int, Path], outputs: dict[int, Path], afterwards: dict[int, Path], formula: str | None
) -> Case:
    """An input that the operation changed is one more output, such as `x0_after`."""

    def tensors(files: dict[int, Path]) -> list[Tensor | None]:
        found: list[Tensor | None] = [None] * (max(files, default=-1) + 1)
        for number, path in files.items():
            with reading(path.name):
                found[number] = read_tensor(path)
        return found

    if not inputs:
        raise InputError(tr("has no inputs in before/; dump them too"))
    given = numbered("x", tensors(inputs))
    results = numbered("y", tensors(outputs))
    left = numbered("x", tensors(afterwards))
    after = {f"{key}_after": tensor for key, tensor in left.items()}
    changed = [f"{key}_after" for key in left if key in given and not _same(left[key], given[key])]
    # An output that overwrites an input shows in both.
    changed = [key for key in changed if not any(_same(after[key], result) for result in results.values())]
    assigned = [key for key in after if key in re.findall(r"\w+", formula or "")]
    results |= {key: after[key] for key in (assigned if results or assigned else changed)}
    if not results:
        raise InputError(tr("has no outputs in after/; dump them too"))
    unjudged = [key for key in changed if key not in results]
    parameters = read_json(folder / "op_param.json") if (folder / "op_param.json").exists() else {}
    name = folder.resolve().name
    return Case(
        None,
        attributes(parameters or {}) | given,
        results,
        op=re.sub(r"^\d+_", "", name),
        name=name,
        path=str(folder),
        provenance={"format": "ATB"},
        lost=("strides", "before"),
        undumped=tuple(tr("a formula for {name}, an input that the call changed", name=key) for key in unjudged),
    )
