"""Cases as a TTK table with manual-data folders, for TTK to run on a board."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from workbench.case import Case, Output, Scalar, Tensor
from workbench.case.carried import NOT_RUN
from workbench.errors import InputError
from workbench.files import atomic, write_text
from workbench.formula import catalogue
from workbench.formula.catalogue.arguments import NOT_SCALARS, TENSOR_ORDER, Declined, numbered_as, require
from workbench.formula.catalogue.call import Argument, format_of, members_by_name, whole_call
from workbench.formula.evaluation.emulate import emulate
from workbench.formula.primitives.convert import convert
from workbench.formula.program import expected
from workbench.formula.tree import UNJUDGED
from workbench.messages import tr
from workbench.readers.entry import numbered
from workbench.readers.files.elements import TTK_NAMES, pack
from workbench.readers.formats.ttk import notes
from workbench.readers.formats.ttk.dumps import RECORDED
from workbench.readers.formats.ttk.row import USUAL_SCALAR

TABLE, RESULTS, SCRIPT, MANUAL, DUMP = "cases.csv", "result.csv", "run.sh", "manual", "dump"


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


@dataclass(frozen=True)
class _RowCall:
    tensors: list[_Parameter]
    scalars: list[_Parameter]
    attributes: dict[str, Any]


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


def _call_of(case: Case, op: str) -> _RowCall:
    if case.carried:
        raise InputError(tr(NOT_RUN, dtype=next(iter(case.carried.values()))))
    if not re.fullmatch(r"[A-Za-z][\w.]*", op):
        message = tr("{op!r} cannot be a TTK operator; give a name such as aclnnMuls, torch.mul or mul", op=op[:60])
        raise InputError(message)
    if unrecorded := [key for key, scalar in case.scalars.items() if scalar.value is None]:
        message = tr("{case}: the scalar {name} was not recorded; give its value", case=case.name, name=unrecorded[0])
        raise InputError(message)
    mode = mode_of(op)
    entry = catalogue.lookup(op) if mode == "aclnn" else None
    try:
        return _call_as_given(case, mode) if entry is None else _call_by_signature(entry, case)
    except Declined as reason:
        raise InputError(f"{case.name}: {op}: {reason}") from reason


def row_of(name: str, case: Case, op: str | None = None) -> dict[str, str]:
    op = op or operator_of(case)
    call, mode = _call_of(case, op), mode_of(op)
    row = _kernel_cells(case, call.tensors) if mode == "kernel" else _api_cells(case, call.tensors, op)
    row["attributes"] = call.attributes
    if call.scalars:
        row["scalar_dtypes"] = tuple(p.each(_dtype) for p in call.scalars)
        row["scalar_data_ranges"] = tuple(p.each(lambda s: (s.value, s.value)) or (None, None) for p in call.scalars)
    head = {"testcase_name": name, "op_name" if mode == "kernel" else "api_name": op}
    return head | {column: repr(value) for column, value in row.items()}


def write_case(folder: Path, name: str, case: Case, op: str | None = None) -> dict[str, str]:
    """Write the case's data, and give its row."""
    op = op or operator_of(case)
    row, call = row_of(name, case, op), _call_of(case, op)
    if not (folder / MANUAL / name).exists():
        with atomic(folder / MANUAL / name) as data:
            data.mkdir()
            _write_data(data, case, call)
    if case.has_run:
        _write_numbered(folder / RECORDED / name, "output", [output.storage for output in case.outputs.values()])
    return row | {notes.COLUMN: notes.noted(case, _names_on_reading(case, call.tensors, mode_of(op)))}


def _call_by_signature(entry: catalogue.Entry, case: Case) -> _RowCall:
    """TTK wants exactly the header's tensors and scalars, in its order, and every other parameter by its name."""
    call = _RowCall([], [], {})
    for parameter, argument in whole_call(entry, case).items():
        names, members = tuple(name for name, _ in argument), tuple(member for _, member in argument)
        if parameter.role == "result":
            require(argument or not parameter.required, tr("the output {name!r} is missing", name=parameter.name))
            call.tensors.append(_result(argument, entry.foreach or entry.operator.name == "split", "aclnn"))
        elif parameter.kind == "scalar":
            call.scalars.append(_Parameter(members, is_list=parameter.many))
        elif parameter.kind != "tensor":
            call.attributes[parameter.name] = members[0].value
        elif members and isinstance(members[0], Scalar):
            call.tensors.append(_Parameter((Tensor.of(convert([s.value for s in members], members[0].dtype)),)))
        else:
            in_place = parameter.name in entry.overwritten.values()
            written = tuple(name for name, output in case.outputs.items() if in_place and output.inplace in names)
            call.tensors.append(_Parameter(members, names, parameter.many, written=written))
    return call


def _call_as_given(case: Case, mode: str) -> _RowCall:
    """For an operator whose signature is not known. Only the case's names say what is an aclScalar."""
    given = members_by_name(case, case.scalars)
    named = [
        name for name in given if name in case.lists or USUAL_SCALAR.fullmatch(name) or re.fullmatch(r"s\d*", name)
    ]
    named = [name for name in named if mode == "aclnn" and isinstance(given[name][0][1].value, int | float)]
    named = [name for name in named if name not in case.provenance.get(NOT_SCALARS, "").split()]
    places = numbered_as("s", ["x0", *named])
    reason = tr("the order of its scalars is not known; call them s0, s1, ... in the header's order")
    require(len(named) in (1, len(places)), reason)
    scalars = [
        _Parameter(tuple(scalar for _, scalar in given.get(name, ())), is_list=name in case.lists)
        for name in ([f"s{number}" for number in range(max(places.values()) + 1)] if places else named)
    ]
    values = case.grouped({name: scalar.value for name, scalar in case.scalars.items()})
    attributes = {name: value for name, value in values.items() if name not in named or USUAL_SCALAR.fullmatch(name)}
    return _RowCall(_parameters(case, mode), scalars, attributes)


def _result(argument: Argument, is_list: bool, mode: str) -> _Parameter:
    """TTK fills an output with ones. To keep other prior contents, aclnn is told that it is also read."""
    names, members = tuple(name for name, _ in argument), tuple(member for _, member in argument)
    kept = mode == "aclnn" and any(m.before is not None and not np.all(m.before == 1) for m in members)
    return _Parameter(members, (), is_list and bool(members), kept or mode == "e2e" or not members, names)


def _dtype(value: Any) -> str:
    return TTK_NAMES.get(value.dtype.name, value.dtype.name)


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
            found[f" y{number}"] = _result(list(zip(names, members)), key in case.lists, mode)
    stated = case.provenance.get(TENSOR_ORDER, "").split()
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


def _api_cells(case: Case, parameters: list[_Parameter], op: str) -> dict[str, Any]:
    mode = mode_of(op)
    columns: dict[str, Any] = {
        "tensor_view_shapes": lambda tensor: tuple(map(int, tensor.shape)),
        "tensor_dtypes": _dtype,
        "tensor_storage_shapes": lambda tensor: tuple(map(int, _storage_shape(tensor))),
        "tensor_view_strides": lambda tensor: tuple(map(int, tensor.strides)),
        "tensor_view_offsets": lambda tensor: int(tensor.offset),
    }
    cells = {column: tuple(p.each(describe) for p in parameters) for column, describe in columns.items()}
    if mode == "aclnn":
        cells["tensor_formats"] = tuple(
            p.each(lambda tensor: format_of(op, len(tensor.shape))) or "ND" for p in parameters
        )
    written = tuple(next(n for n, p in enumerate(parameters) if p is result) for result in _results(case, parameters))
    both = tuple(n for n in written if parameters[n].names or parameters[n].read and mode == "aclnn")
    return cells | {
        "output_tensor_indexes": written,
        "output_inplace_indexes" if mode == "aclnn" else "inplace_input_indexes": both,
    }


def _kernel_cells(case: Case, parameters: list[_Parameter]) -> dict[str, Any]:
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
    for prefix, p in numbered("y", results).items():
        for member, name in enumerate(p.written):
            names[f"{name} out"] = f"{prefix}_{member}" if p.is_list else prefix
    return names


def _write(path: Path, values: np.ndarray) -> None:
    with path.open("wb") as file:
        file.write(pack(values).data)


def _first_contents(member: Tensor | Output | Scalar) -> np.ndarray:
    if isinstance(member, Scalar):
        return convert([member.value], member.dtype)
    storage = member.storage if isinstance(member, Tensor) else member.before
    return np.ones(_size(member), member.dtype) if storage is None else storage


def _write_data(folder: Path, case: Case, call: _RowCall) -> None:
    loaded = {"input": [p for p in call.tensors if p.read], "scalar": call.scalars}
    for role, parameters in loaded.items():
        for number, member in enumerate(member for p in parameters for member in p.members or (None,)):
            if member is None:
                (folder / f"{role}_{number}_none.bin").touch()
            else:
                _write(folder / f"{role}_{number}_{_dtype(member)}.bin", _first_contents(member))
    lacking = any(output.golden is None for output in case.outputs.values())
    program = (expected(case) if lacking else None) or {}
    computed = emulate(case) if program else {}
    for number, (name, output) in enumerate(case.outputs.items()):
        golden = output.golden
        if golden is None and program.get(name, UNJUDGED) is not UNJUDGED:
            golden = output.over(np.ma.getdata(computed[name]))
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
