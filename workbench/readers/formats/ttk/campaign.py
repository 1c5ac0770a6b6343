"""TTK tables as lists of cases, each joined to whatever was dumped for it."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from workbench.case import Case
from workbench.case.folder import inside
from workbench.errors import InputError
from workbench.formula.catalogue.arguments import NOT_SCALARS, TENSOR_ORDER
from workbench.messages import later, tr
from workbench.readers.entry import CaseEntry, Options, described_entry, flattened, signature
from workbench.readers.files import table
from workbench.readers.files.elements import UNSUPPORTED
from workbench.readers.formats.ttk import notes
from workbench.readers.formats.ttk.build import Builder
from workbench.readers.formats.ttk.cells import Cells
from workbench.readers.formats.ttk.dumps import Dump, File, Index, is_dump_file
from workbench.readers.formats.ttk.row import TtkRow, read_row
from workbench.readers.formats.ttk.status import passed, status_of, unseen_failure
from workbench.readers.guard import reading

FORMAT = "TTK"
_KNOWN = [
    "testcase_name", "op_name", "api_name", "input_shapes", "input_dtypes", "output_shapes", "output_dtypes",
    "stc_inputs", "stc_outputs", "tensor_view_shapes", "tensor_dtypes", "attributes", "input_data_ranges",
]  # fmt: skip
_SHAPES = {"input_shapes", "stc_inputs", "output_shapes", "tensor_view_shapes"}
_MANUAL = ("manual_input_binaries", "manual_tensor_binaries", "manual_golden_binaries")
_FACTS = {"network_name": "network", "remark": "remark", "soc": "device", "dyn_tiling_key": "tiling key"}
_LEVELS_ABOVE = 3
_INCOMPLETE = later("{path}: is not a TTK table; give it op_name or api_name, and shapes")


def of_table(path: Path, options: Options, find: Callable[[], Index] | None = None) -> list[CaseEntry]:
    """The rows of every sheet, unless one is named."""
    tables = table.read_tables(path, _KNOWN, sheet=options.sheet)
    tables = [rows for rows in tables if len(set(rows.columns).intersection(_KNOWN)) > 1]
    if not tables:
        raise table.NoHeader(tr(_INCOMPLETE, path=path))
    if not any(map(_is_complete, tables)):
        raise InputError(tr(_INCOMPLETE, path=path))
    index = find() if find else _index(path.parent, options)
    found = [(rows.sheet, entry) for rows in tables for entry in _of_sheet(rows, path, index, options)]
    kept = set(map(id, without_repeats([entry for _, entry in found])))
    found = [(sheet, entry) for sheet, entry in found if id(entry) in kept]
    counts = Counter(entry.name for _, entry in found)
    return [replace(e, name=f"{sheet}/{e.name}") if sheet and counts[e.name] > 1 else e for sheet, e in found]


def _is_complete(rows: table.TextTable) -> bool:
    return not _SHAPES.isdisjoint(rows.columns) and not {"op_name", "api_name"}.isdisjoint(rows.columns)


def _of_sheet(rows: table.TextTable, path: Path, index: Index, options: Options) -> list[CaseEntry]:
    if not _is_complete(rows):
        why = tr("is not a TTK table; give it op_name or api_name, and shapes, or choose with --sheet")
        return [CaseEntry(rows.sheet, FORMAT, str(path), error=why, dumped=False)]
    if repeated := [name for name in rows.repeated if name in _KNOWN or name.startswith(("tensor_", "scalar_"))]:
        raise InputError(tr("{path}: has two columns named {name}; remove one", path=path, name=repeated[0]))
    api = next(filter(None, (row.cells.get("api_name") for row in rows.rows)), "")
    mode = "aclnn" if api.lower().startswith("aclnn") else "e2e" if api or "op_name" not in rows.columns else "kernel"
    return [entry for name, row in _named(rows.rows) for entry in _entries(name, mode, row, path, index, options)]


def _index(beside: Path, options: Options) -> Index:
    named = [options.dumps] if isinstance(options.dumps, str | Path) else options.dumps
    for folder in named:
        if not os.path.isdir(folder):
            raise InputError(tr("{folder}: is not a folder; name the folder that TTK dumped into", folder=folder))
    return Index([Path(folder) for folder in named] or [beside])


def _named(rows: list[table.Row]) -> Iterator[tuple[str, table.Row]]:
    seen: Counter[str] = Counter()
    for number, row in enumerate(rows, 1):
        name = row.cells.get("testcase_name") or f"auto_testcase_name_{number}"
        op = row.cells.get("api_name") or row.cells.get("op_name")
        yield f"{name}_{op}_dup{seen[name] - 1}" if seen[name] else name, row
        seen[name] += 1


def _entries(name: str, mode: str, line: table.Row, path: Path, index: Index, options: Options) -> list[CaseEntry]:
    cells = Cells(line.cells)
    known: dict[str, Any] = {
        "op": cells.text("api_name") or cells.text("op_name") or None,
        "status": status_of(cells),
        "passed": passed(status_of(cells)),
        "unseen_failure": unseen_failure(cells),
        "enabled": cells.text("is_enabled").lower() not in ("false", "0", "0.0", "no"),
        "spec": repr(line.cells),
    }
    try:
        with reading(tr("row {number}", number=line.number)):
            row = read_row(name, mode, cells)
            dumps = index.dumps(cells.text("dump_file_prefix") or name, mode)
            if not dumps[0].paths() and cells.text("dump_file_prefix"):  # e2e and geir ignore the prefix
                dumps = index.dumps(name, mode)
    except InputError as error:
        why = str(error)
        if line.extra:
            why = tr("{why}; the row has more cells than the header, so quote those that hold commas", why=why)
        return [CaseEntry(name, FORMAT, str(path), error=why, dumped=False, **known)]

    def describe(dump: Dump) -> dict[str, Any]:
        shown = [(spec.dtype, spec.shape) for slot in row.inputs for spec in slot.members]
        manual = [str(path.parent / file) for column in _MANUAL for file in flattened(cells.sequence(column)) if file]
        unsupported = [spec.dtype for spec in row.as_carried().specs() if spec.dtype in UNSUPPORTED]
        return {
            "read": partial(_read, row, cells, dump, path, options),
            "outline": partial(_outline, row, cells, options.formula),
            "inputs": signature([*shown, *((s.dtype, None) for slot in row.scalars.values() for s in slot.members)]),
            "note": tr("{dtype} cannot be diagnosed", dtype=unsupported[0]) if unsupported else "",
            "files": (*dump.paths(), *manual),
            "dumped": bool(dump.outputs),
        }

    named = {f"{name}:{dump.build}" if len(dumps) > 1 else name: dump for dump in dumps}
    return [described_entry(title, FORMAT, path, partial(describe, dump), **known) for title, dump in named.items()]


def _named_files(cells: Cells, column: str, folder: Path) -> dict[int, File]:
    """Paths in a cell, which must lie under the table's folder."""
    names = flattened(cells.sequence(column))
    return {number: File(inside(folder, name), is_storage=True) for number, name in enumerate(names) if name}


def _facts(row: TtkRow, cells: Cells) -> dict[str, str]:
    facts = {label: cells.text(column) for column, label in _FACTS.items()}
    facts |= {TENSOR_ORDER: row.tensor_order, "framework": "cann" if row.mode == "kernel" else ""}
    facts |= {NOT_SCALARS: " ".join(row.named_like_scalars) if row.mode == "aclnn" and not row.scalars else ""}
    return {label: text for label, text in facts.items() if text}


def _outline(row: TtkRow, cells: Cells, formula: str | None) -> Case:
    with reading(row.name):
        return Builder(row, cells, Dump(), None, formula).case().replace(provenance=_facts(row, cells))


def _read(row: TtkRow, cells: Cells, dump: Dump, path: Path, options: Options) -> Case:
    if not dump.inputs:
        column = "manual_input_binaries" if row.mode == "kernel" else "manual_tensor_binaries"
        goldens = dump.goldens or _named_files(cells, "manual_golden_binaries", path.parent)
        dump = replace(dump, inputs=_named_files(cells, column, path.parent), goldens=goldens)
    builder = Builder(row, cells, dump, options.seed, options.formula)
    facts = {"format": f"TTK {row.mode}", "build": dump.build, "TTK reported": status_of(cells)}
    facts |= {"inputs": "" if dump.inputs else tr("drawn from the row's ranges, seed {seed}", seed=options.seed)}
    facts = {label: text for label, text in facts.items() if text} | _facts(row, cells)
    if options.plugin is None:
        case = builder.case().replace(provenance=facts)
    else:
        from workbench.readers.formats.ttk.plugin import with_plugin

        case = with_plugin(builder, path, options, facts)
    case = case.replace(path=str(path), emulated=cells.text("remark").lower().startswith("emulated"))
    if dump.outputs and (failure := unseen_failure(cells)):
        missing = tr("the cause of the failure that TTK reports ({failure})", failure=failure)
        case = case.replace(undumped=(*case.undumped, missing))
    return notes.restored(case, cells, dump)


def in_folder(folder: Path, files: list[str], options: Options) -> list[CaseEntry]:
    paths = [folder / name for name in files if name.lower().endswith(table.SUFFIXES)]
    entries = []
    find = cache(partial(_index, folder, options))
    for path in paths:
        try:
            entries += of_table(path, options, find)
        except table.NoHeader:
            continue
        except InputError as error:
            entries.append(CaseEntry(path.name, FORMAT, str(path), error=str(error), dumped=False))
    return entries


def without_repeats(entries: list[CaseEntry]) -> list[CaseEntry]:
    """A result table repeats the rows of its case table, and adds TTK's verdict."""

    def key(entry: CaseEntry) -> tuple[Any, ...]:
        return entry.name, entry.op, entry.inputs, entry.files

    judged = {key(entry) for entry in entries if entry.format == FORMAT and entry.status}
    return [entry for entry in entries if entry.status or entry.format != FORMAT or key(entry) not in judged]


def _real_place(path: Path) -> Path:
    """A file that is a link keeps its own name, because the name says what it holds."""
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name


def owning(path: Path, options: Options) -> list[CaseEntry]:
    """The rows, in a table nearby, whose dump is this file or lies in this folder."""
    path = _real_place(path)
    folder = path if path.is_dir() else path.parent
    names = [path.name] if path.is_file() else [*os.listdir(path), *(f.name for f in path.glob("*/*_0_*"))]
    if not any(map(is_dump_file, names)):
        return []
    for above in (folder, *folder.parents[:_LEVELS_ABOVE]):
        # Manual data elsewhere under the table's folder counts too, unless a second run is found there.
        for roots in (options.dumps, [folder]):
            found = in_folder(above, sorted(os.listdir(above)), replace(options, dumps=roots))
            if owned := [e for e in found if any(_real_place(Path(file)).is_relative_to(path) for file in e.files)]:
                return without_repeats(owned)
    if options.formula or options.op:
        return []
    message = tr(
        "{path}: is a TTK dump, which needs its table; name the table, and add --dumps {folder}",
        path=path,
        folder=folder,
    )
    raise InputError(message)
