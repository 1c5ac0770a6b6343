"""Cases as a TTK table with manual-data folders, for TTK to run on a board."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from workbench.case import Case, Output, Scalar, Tensor
from workbench.errors import InputError
from workbench.files import atomic, write_text
from workbench.formula.evaluation.emulate import emulate
from workbench.formula.program import expected
from workbench.messages import tr
from workbench.readers.files.elements import pack
from workbench.readers.formats.ttk import notes
from workbench.readers.formats.ttk.dumps import RECORDED
from workbench.readers.formats.ttk.row import SCALAR_NAMES

TABLE, RESULTS, SCRIPT, MANUAL, DUMP = "cases.csv", "result.csv", "run.sh", "manual", "dump"
_TTK_NAMES = {"float8_e8m0fnu": "float8_e8m0", "float4_e2m1fn": "float4_e2m1"}


@dataclass(frozen=True)
class _Parameter:
    """A tensor parameter: no members if it is omitted."""

    members: tuple[Any, ...] = ()
    names: tuple[str, ...] = ()
    is_list: bool = False
    read: bool = True  # TTK loads its storage from the manual data
    written: tuple[str, ...] = ()  # the outputs that it is

    def each(self, describe: Any) -> Any:
        described = tuple(describe(member) for member in self.members)
        return described if self.is_list else next(iter(described), None)


def mode_of(op: str) -> str:
    return "aclnn" if op.startswith("aclnn") else "e2e" if "." in op else "kernel"


def _script(mode: str) -> str:  # not a message
    return (
        "#!/bin/sh\n# Runs these cases on a board. TTK must be on PYTHONPATH. Arguments are passed on to it.\n"
        'cd "$(dirname "$0")" || exit\n'
        f'mkdir -p {DUMP}\nNPU_DUMP_PATH="$PWD/{DUMP}" python3 -m ttk {mode} -i "$PWD/{TABLE}" \\\n'
        f'  --manual-data-dirs "$PWD/{MANUAL}" --dump out --dump-format bin -o "$PWD/{RESULTS}" "$@"\n'
    )


def write_ttk(cases: Case | Iterable[Case], path: str | Path, *, op: str | None = None) -> Path:
    """Write a new folder that `wb.cases` reads back. `op` is TTK's name for the operator, if the cases have another."""
    chosen = [cases] if isinstance(cases, Case) else list(cases)
    named = dict[str, Case]()
    for number, case in enumerate(chosen, 1):
        name = re.sub(r"[^A-Za-z0-9_.-]+", "_", case.name)[:100].strip("._-") or "case"
        while name.lower() in map(str.lower, named):
            name += f"_{number}"
        named[name] = case
    with atomic(path) as folder:
        folder.mkdir()
        write_table(folder, [write_case(folder, name, case, op) for name, case in named.items()])
    return Path(path)


def write_table(folder: Path, rows: list[dict[str, str]]) -> None:
    modes = {mode_of(row.get("api_name") or row["op_name"]) for row in rows}
    if len(modes) != 1:
        message = tr("a TTK table holds cases of one kind (aclnn, e2e or kernel); write each kind to its own folder")
        raise InputError(message)
    write_rows(folder / TABLE, rows)
    write_text(folder / SCRIPT, _script(*modes)).chmod(0o755)


def write_rows(path: Path, rows: list[dict[str, str]]) -> None:
    with atomic(path) as scratch, scratch.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(column for row in rows for column in row)))
        writer.writeheader()
        writer.writerows(rows)


def operator_of(case: Case) -> str:
    if not case.op:
        message = tr(
            "{case}: TTK needs the operator's name; give it with --op or op=, such as aclnnMuls", case=case.name
        )
        raise InputError(message)
    return case.op


def row_of(name: str, case: Case, op: str | None = None) -> dict[str, str]:
    if not re.fullmatch(r"[A-Za-z][\w.]*", op := op or operator_of(case)):
        message = tr("{op!r} cannot be a TTK operator; give a name such as aclnnMuls, torch.mul or mul", op=op[:60])
        raise InputError(message)
    if unrecorded := [key for key, scalar in case.scalars.items() if scalar.value is None]:
        message = tr("{case}: the scalar {name} was not recorded; give its value", case=case.name, name=unrecorded[0])
        raise InputError(message)
    mode = mode_of(op)
    row = (_kernel_cells if mode == "kernel" else _api_cells)(case, _parameters(case, mode), mode)
    scalars = _acl_scalars(case, mode)
    row["attributes"] = {
        key: _each(value, lambda scalar: scalar.value)
        for key, value in case.grouped(case.scalars).items()
        if key not in scalars or key in SCALAR_NAMES
    }
    if scalars:
        row["scalar_dtypes"] = tuple(_each(value, _dtype) for value in scalars.values())
        row["scalar_data_ranges"] = tuple(_each(value, lambda s: (s.value, s.value)) for value in scalars.values())
    head = {"testcase_name": name, "op_name" if mode == "kernel" else "api_name": op}
    return head | {column: repr(value) for column, value in row.items()}


def write_case(folder: Path, name: str, case: Case, op: str | None = None) -> dict[str, str]:
    """Write the case's data, and give its row."""
    row = row_of(name, case, op)
    mode = mode_of(op or operator_of(case))
    parameters = _parameters(case, mode)
    if not (folder / MANUAL / name).exists():
        with atomic(folder / MANUAL / name) as data:
            data.mkdir()
            _write_data(data, case, parameters, _acl_scalars(case, mode))
    if case.has_run:
        _write_numbered(folder / RECORDED / name, "output", [output.storage for output in case.outputs.values()])
    return row | {notes.COLUMN: notes.noted(case, _names_on_reading(case, parameters, mode))}


def _acl_scalars(case: Case, mode: str) -> dict[str, Any]:
    scalars = case.grouped(case.scalars) if mode == "aclnn" else {}
    return {name: value for name, value in scalars.items() if _is_acl_scalar(name, value)}


def _is_acl_scalar(name: str, value: Any) -> bool:
    """The rest are plain C parameters, such as an axis."""
    number = isinstance(value, list) or isinstance(value.value, int | float)
    return number and (isinstance(value, list) or name in SCALAR_NAMES or bool(re.fullmatch(r"s\d*", name)))


def _each(value: Any, describe: Any) -> Any:
    return tuple(map(describe, value)) if isinstance(value, list) else describe(value)


def _dtype(value: Any) -> str:
    return _TTK_NAMES.get(value.dtype.name, value.dtype.name)


def _parameters(case: Case, mode: str) -> list[_Parameter]:
    """The inputs in order, with gaps where their numbers have them, then the outputs."""
    found: dict[str, _Parameter] = {}
    for key in case.grouped(case.tensors):
        names = case.lists.get(key, (key,))
        found[key] = _Parameter(tuple(case.inputs[name] for name in names), names, key in case.lists)
    inputs = list(found)
    for number, key in enumerate(case.grouped(case.outputs)):
        names = case.lists.get(key, (key,))
        members = tuple(case.outputs[name] for name in names)
        overwritten = tuple(member.inplace for member in members)
        source = next((name for name in inputs if found[name].names == overwritten), None)
        if source is not None and mode != "kernel":
            found[source] = replace(found[source], written=names)
        else:
            # TTK fills an output with ones. To keep other prior contents, aclnn is told that it is also read.
            kept = mode == "aclnn" and any(m.before is not None and not np.all(m.before == 1) for m in members)
            found[f" y{number}"] = _Parameter(members, (), key in case.lists, kept or mode == "e2e", names)
    stated = case.provenance.get(notes.PARAMETERS, "").split()
    stated = [f" {name}" if re.fullmatch(r"y\d+", name) else name for name in stated]
    if set(stated) - {"-"} == set(found):
        return [found.get(name, _Parameter()) for name in stated]
    numbers = [int(name[1:]) for name in inputs if re.fullmatch(r"x\d{1,2}", name)]
    if len(numbers) == len(inputs) and 0 in numbers and not any(re.fullmatch(r"x\d+", name) for name in case.scalars):
        inputs = [f"x{number}" for number in range(max(numbers) + 1)]
    return [found.get(name, _Parameter()) for name in (*inputs, *(name for name in found if name[0] == " "))]


def _results(case: Case, parameters: list[_Parameter]) -> list[_Parameter]:
    return sorted((p for p in parameters if p.written), key=lambda p: list(case.outputs).index(p.written[0]))


def _size(tensor: Tensor | Output) -> int:
    return tensor.storage_size if isinstance(tensor, Output) else tensor.storage.size


def _storage_shape(tensor: Tensor | Output) -> tuple[int, ...]:
    return tensor.shape if tensor.contiguous and _size(tensor) == tensor.size else (_size(tensor),)


def _api_cells(case: Case, parameters: list[_Parameter], mode: str) -> dict[str, Any]:
    columns: dict[str, Any] = {
        "tensor_view_shapes": lambda tensor: tuple(map(int, tensor.shape)),
        "tensor_dtypes": _dtype,
        "tensor_storage_shapes": lambda tensor: tuple(map(int, _storage_shape(tensor))),
        "tensor_view_strides": lambda tensor: tuple(map(int, tensor.strides)),
        "tensor_view_offsets": lambda tensor: int(tensor.offset),
    }
    cells = {column: tuple(p.each(describe) for p in parameters) for column, describe in columns.items()}
    written = tuple(next(n for n, p in enumerate(parameters) if p is result) for result in _results(case, parameters))
    both = tuple(n for n in written if parameters[n].names or parameters[n].read and mode == "aclnn")
    return cells | {
        "output_tensor_indexes": written,
        "output_inplace_indexes" if mode == "aclnn" else "inplace_input_indexes": both,
    }


def _kernel_cells(case: Case, parameters: list[_Parameter], mode: str) -> dict[str, Any]:
    members = [member for p in parameters for member in p.members]
    if any(_storage_shape(member) != member.shape or member.offset or not member.contiguous for member in members):
        message = tr("{case}: TTK's kernel mode takes only dense tensors; give an aclnn name as op=", case=case.name)
        raise InputError(message)
    earlier = [out.before for out in case.outputs.values() if out.before is not None and out.inplace is None]
    if not all(np.all(before == 1) for before in earlier):
        message = tr("{case}: TTK's kernel mode fills outputs with ones; give an aclnn name as op=", case=case.name)
        raise InputError(message)
    cells: dict[str, Any] = {}
    for side, chosen in (("input", [p for p in parameters if not p.written]), ("output", _results(case, parameters))):
        cells[f"{side}_shapes"] = tuple(p.each(lambda tensor: tuple(map(int, tensor.shape))) for p in chosen)
        cells[f"{side}_dtypes"] = tuple(p.each(_dtype) or "float32" for p in chosen)
    flat = [name for p in parameters if not p.written for name in p.names or (None,)]
    overwritten = tuple(output.inplace and flat.index(output.inplace) for output in case.outputs.values())
    return cells | {"output_inplace_indexes": overwritten if set(overwritten) != {None} else ()}


def _names_on_reading(case: Case, parameters: list[_Parameter], mode: str) -> dict[str, str]:
    names: dict[str, str] = {}
    results = _results(case, parameters)
    inputs = [p for p in parameters if not p.written or p.names or p.read and mode == "aclnn"]
    for number, p in enumerate(inputs):
        names |= {name: f"x{number}_{member}" if p.is_list else f"x{number}" for member, name in enumerate(p.names)}
    for number, p in enumerate(results):
        prefix = "y" if len(results) == 1 else f"y{number}"
        for member, name in enumerate(p.written):
            names[f"{name} out"] = f"{prefix}_{member}" if p.is_list else prefix
    return names


def _write(path: Path, values: np.ndarray) -> None:
    with path.open("wb") as file:
        file.write(pack(values).data)


def _write_data(folder: Path, case: Case, parameters: list[_Parameter], scalars: Mapping[str, Any]) -> None:
    loaded = [member for p in parameters if p.read for member in p.members or (None,)]
    for number, member in enumerate(loaded):
        if member is None:
            (folder / f"input_{number}_none.bin").touch()
        else:
            storage = member.storage if isinstance(member, Tensor) else member.before
            storage = np.ones(_size(member), member.dtype) if storage is None else storage
            _write(folder / f"input_{number}_{_dtype(member)}.bin", storage)
    flat: list[Scalar] = [
        member for value in scalars.values() for member in (value if isinstance(value, list) else [value])
    ]
    for number, scalar in enumerate(flat):
        _write(folder / f"scalar_{number}_{_dtype(scalar)}.bin", np.array([scalar.value], scalar.dtype))
    lacking = any(output.golden is None for output in case.outputs.values())
    computed = emulate(case) if lacking and expected(case) is not None else {}
    for number, (name, output) in enumerate(case.outputs.items()):
        golden = output.over(np.ma.getdata(computed[name])) if output.golden is None and computed else output.golden
        if golden is None:
            (folder / f"golden_{number}_none.bin").touch()
        else:
            shape = "x".join(map(str, golden.shape)) or "scalar"
            _write(folder / f"golden_{number}_{_dtype(golden)}__shape_{shape}.bin", golden)


def write_dump(folder: Path, case: Case) -> None:
    """As TTK's `--dump in,out,golden` writes an aclnn case: inputs as views, outputs as storages, and no scalars."""
    _write_numbered(folder, "input", [tensor.array for tensor in case.tensors.values()])
    _write_numbered(folder, "output", [output.storage for output in case.outputs.values()])
    _write_numbered(folder, "golden", [output.golden for output in case.outputs.values()])


def _write_numbered(folder: Path, role: str, arrays: Iterable[np.ndarray | None]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for number, values in enumerate(arrays):
        if values is not None:
            _write(folder / f"{role}_{number}_{_dtype(values)}.bin", values)
