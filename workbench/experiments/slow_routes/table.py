"""Timings that were measured elsewhere, from a CSV file or a workbook.

A row has either a `route` and its time, or one time for each route. Rows of one case are its rounds.
"""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from workbench.case import Shape, dense_strides
from workbench.errors import MAX_ELEMENTS, MAX_RANK, InputError, blaming
from workbench.experiments.slow_routes.layouts import Operand
from workbench.experiments.slow_routes.result import RouteStudy
from workbench.experiments.slow_routes.rules import FEATURES
from workbench.experiments.slow_routes.timing import Speedup, Timing, TimingRole, marks_in
from workbench.messages import later, listed, tr
from workbench.readers.files.table import Row, TextTable, column_name, read_table

_UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1.0, "sec": 1.0, "seconds": 1.0}
_UNIT = "|".join(sorted(_UNITS, key=len, reverse=True))
_TIMED = re.compile(rf"(.*?)(?:(?:^|[_(\[/]+)({_UNIT})[)\]]?)?")
_TIME_WORDS = ("time", "duration", "task_duration", "latency", "elapsed", "")
_NAMES = ("case", "name", "case_name")
_KNOWN = ("case", "route", "shape", "strides", "other_shape", "other_strides", "name", "control", "log", *FEATURES)
_TOTALS = ("total", "totals", "subtotal", "grand total", "average", "合计", "总计", "平均")
_YES = ("yes", "y", "true", "1", "x", "control", "是")
_NO = ("no", "n", "false", "0", "", "否")
# The route that a rule would switch to, told by its name, so that sorting the rows cannot turn a study around.
_REROUTED = re.compile(r"(?<!non)(?<!non_)(?<!un)(?<!no_)(contig|copy|after|new|patched|fixed|custom|rebuilt)")


@dataclass
class _CaseTimes:
    name: str
    operands: tuple[Operand, ...] = ()
    control: bool = False
    times: dict[str, list[float]] = field(default_factory=dict)
    logs: dict[str, str] = field(default_factory=dict)


def read_study(path: Path, routes: Sequence[str], evidence: Sequence[str]) -> RouteStudy:
    """The timings, with no rule yet."""
    wanted = [column_name(route) for route in routes]
    table = read_table(path, (*_KNOWN, *wanted))
    with blaming(path):
        if table.repeated:
            raise InputError(tr("has two columns named {name!r}; rename one", name=table.repeated[0]))
        if not table.rows:
            raise InputError(tr("has no timings; add a row under the header"))
        table = _with_units_in_header(table)
        columns = _time_columns(table, wanted)
        rows = [row for row in table.rows if not _is_total(row)]
        notes = [
            tr("Left out: row {number}, which is a total.", number=row.number) for row in table.rows if _is_total(row)
        ]
        cells = [row.cells[column] for row in rows for column in columns]
        decimal = _decimal_mark(cells)
        entries: dict[str, _CaseTimes] = {}
        units = set()
        for row in rows:
            with blaming(tr("row {number}", number=row.number)):
                if row.extra:
                    raise InputError(tr("has more cells than the header; put quotes around a cell that holds commas"))
                operands = _operands(row)
                name = _name(row, operands)
                entry = entries.setdefault(_plain(name).rstrip("."), _CaseTimes(name))
                if entry.operands and operands and entry.operands != operands:
                    raise InputError(tr("repeats a case's name with another layout; give each case its own name"))
                entry.operands = entry.operands or operands
                entry.control |= _is_control(row)
                for column, (route, unit) in columns.items():
                    if text := row.cells[column]:
                        if not (route := route or column_name(row.cells["route"])):
                            raise InputError(tr("has a time but no route; name it"))
                        value, unit = _time(text, decimal, unit)
                        units.add(bool(unit))
                        entry.times.setdefault(route, []).append(value * _UNITS.get(unit, 1))
                        log = row.cells.get("log" if "route" in row.cells else f"{route}_log", "")
                        entry.logs[route] = f"{entry.logs.get(route, '')}\n{log}" if log else entry.logs.get(route, "")
        if len(units) > 1:
            raise InputError(tr("gives a unit for only some times; put it in the header, as in time_us"))
        pair = _two_routes(list(dict.fromkeys(route for entry in entries.values() for route in entry.times)), wanted)
        timings = []
        for entry in entries.values():
            if absent := [route for route in pair if route not in entry.times]:
                notes.append(
                    tr("Left out: {case}: has no time for the route {name!r}.", case=entry.name, name=absent[0])
                )
                continue
            a, b = (tuple(entry.times[route]) for route in pair)
            marks = marks_in(entry.logs[pair[0]], evidence), marks_in(entry.logs[pair[1]], evidence)
            role: TimingRole = "control" if entry.control else "case"
            timings.append(Timing(entry.name, role, entry.operands, (a, b), Speedup.of(a, b), evidence=marks))
        if not timings:
            raise InputError(tr("has no case with a time for both routes; give the two rows of a case the same name"))
    if any(timing.speedup.low is None for timing in timings):
        notes.append(
            tr("A case with a single time has no interval, and counts only if its routes differ by a quarter.")
        )
    provenance: dict[str, str] = {"timings": tr("read from {path}", path=str(path))}
    study = RouteStudy(path.name, pair, tuple(timings), "table", notes=tuple(notes), provenance=provenance)
    return replace(study, in_seconds=units == {True}, untimed=len(entries) - len(timings))


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).lower()


def _with_units_in_header(table: TextTable) -> TextTable:
    """A first row that names no case and holds no number gives the columns' units."""
    first = table.rows[0].cells
    if any(re.search(r"\d", cell) or cell.strip("-") and name in _NAMES for name, cell in first.items()):
        return table
    names = {column: column for column in table.columns}
    for column, cell in first.items():
        unit = _plain(cell).strip("()[] ")
        stated = _stem_and_unit(column)[1]
        if unit in _UNITS and not stated:
            names[column] = f"{column}_{unit}"
        elif unit in _UNITS and _UNITS[unit] != _UNITS[stated]:
            template = later("gives `{column}` the unit {unit} under its header; keep one of the two units")
            raise InputError(tr(template, column=column, unit=unit))
    rows = [replace(row, cells={names[column]: cell for column, cell in row.cells.items()}) for row in table.rows[1:]]
    return TextTable(tuple(names.values()), rows)


def _is_total(row: Row) -> bool:
    """`sum` and `mean` are also operators, so they mark a total only where the row has no route."""
    label = _plain(next(filter(None, row.cells.values()), "")).rstrip(":")
    return label in _TOTALS or label in ("sum", "mean") and row.cells.get("route") == ""


def _stem_and_unit(column: str) -> tuple[str, ...]:
    return _TIMED.fullmatch(column).groups("")  # type: ignore[union-attr]


def _time_columns(table: TextTable, wanted: Sequence[str]) -> dict[str, tuple[str, str]]:
    """Each column of times, with its route (empty where the row names it) and its unit."""
    split = {column: _stem_and_unit(column) for column in table.columns}
    if "route" in table.columns:
        found = {column: ("", unit) for column, (stem, unit) in split.items() if stem in _TIME_WORDS}
        found = found or {column: ("", unit) for column, (_, unit) in split.items() if unit}
        if len(found) != 1:
            raise InputError(
                tr("has {count} columns of times beside `route`; keep one, named as in time_us", count=len(found))
            )
        return found
    found = {}
    for column, (stem, unit) in split.items():
        route = stem.removesuffix("_time").removeprefix("time_")
        if route and (unit or route != stem or route in wanted):
            found[column] = route, unit
    if len({route for route, _ in found.values()}) < 2:
        raise InputError(tr("needs the columns `route` and `time_us`, or one for each route, such as `strided_us`"))
    return found


def _two_routes(found: list[str], wanted: Sequence[str]) -> tuple[str, str]:
    routes = listed(found[:8]) or tr("none")
    if absent := [route for route in wanted if route not in found]:
        template = later("has no times for the route {name!r}; its routes are {routes}")
        raise InputError(tr(template, name=absent[0], routes=routes))
    if not wanted and len(found) != 2:
        template = later("has times for {count} routes ({routes}); name the two to compare")
        raise InputError(tr(template, count=len(found), routes=listed(found[:8])))
    first, second = wanted or sorted(found, key=lambda route: bool(_REROUTED.search(route)))
    return first, second


def _decimal_mark(cells: Sequence[str]) -> str:
    """`1,234` could be either, so the table's other times decide."""
    marks = set()
    for cell in cells:
        if found := re.search(r"(\d*)([.,])(\d+)(?![\d.,])", cell):
            whole, mark, fraction = found.groups()
            if cell.count(mark) > 1:
                marks.add("." if mark == "," else ",")
            elif len(fraction) != 3 or not 0 < len(whole) <= 3 or whole == "0" or "," in cell and "." in cell:
                marks.add(mark)
    if len(marks) > 1 or not marks and any("," in cell for cell in cells):
        raise InputError(tr("does not show whether a comma in its times is a decimal mark; write them as in 1234.5"))
    return marks.pop() if marks else "."


def _time(text: str, decimal: str, unit: str) -> tuple[float, str]:
    number, own = re.fullmatch(rf"(.*?)({_UNIT})?", re.sub(r"[\s']", "", _plain(text))).groups("")  # type: ignore[union-attr]
    try:
        value = float(number.replace("," if decimal == "." else ".", "").replace(",", "."))
    except ValueError:
        value = math.nan
    if not 1e-30 < value < 1e30:
        raise InputError(tr("{text!r} is not a time; give a positive number, or leave the cell empty", text=text[:40]))
    return value, own or unit


def _name(row: Row, operands: tuple[Operand, ...]) -> str:
    if column := next((name for name in _NAMES if name in row.cells), None):
        if not row.cells[column]:
            raise InputError(tr("has no {column}; fill it in on every row", column=column))
        return row.cells[column]
    if not operands:
        raise InputError(tr("has neither a `case` nor a layout; add a column that names each case"))
    layout = [cell for name, cell in row.cells.items() if name in FEATURES or name.endswith(("shape", "strides"))]
    return " / ".join(re.sub(r"\s", "", cell) for cell in [*layout, row.cells.get("dtype", "")] if cell)


def _is_control(row: Row) -> bool:
    if (text := row.cells.get("control", "").lower()) not in _YES + _NO:
        raise InputError(tr("`control` is {text!r}; write yes or no", text=text[:40]))
    return text in _YES


def _operands(row: Row) -> tuple[Operand, ...]:
    """From `shape` and `strides`, `other_shape` and `other_strides`, and so on; or from the four numbers."""
    layouts = {}
    for column, cell in row.cells.items():
        if cell and (column == "shape" or column.endswith("_shape")) and not column.startswith("out"):
            prefix = column.removesuffix("shape")
            shape = _whole_numbers(cell)
            given = row.cells.get(f"{prefix}strides") or row.cells.get(f"{prefix}stride")
            if len(strides := _whole_numbers(given) if given else dense_strides(shape)) != len(shape):
                template = later("`{column}` has {axes} axes and {strides} strides; give one for each")
                raise InputError(tr(template, column=column, axes=len(shape), strides=len(strides)))
            layouts[prefix.strip("_") or "self"] = shape, strides
    if layouts:
        try:
            result = np.broadcast_shapes(*(shape for shape, _ in layouts.values()))
        except ValueError as error:
            raise InputError(tr("its shapes do not broadcast together; correct them")) from error
        return tuple(Operand.of(name, *layout, result) for name, layout in layouts.items())
    if not any(row.cells.get(name) for name in FEATURES):
        return ()
    numbers = [_whole_numbers(re.sub(r"[,. ](?=\d{3}\b)|[.,]0$", "", row.cells.get(name, ""))) for name in FEATURES]
    if any(len(each) != 1 for each in numbers):
        raise InputError(tr("needs one whole number in each of {names}; fill them in", names=listed(FEATURES)))
    return (Operand("self", *(each[0] for each in numbers)),)


def _whole_numbers(text: str) -> Shape:
    words = re.findall(r"[^\s,;x×*()\[\]]+", _plain(text).removeprefix("torch.size"))
    if len(words) > MAX_RANK or not all(re.fullmatch("[0-9]{1,12}", w) and int(w) <= MAX_ELEMENTS for w in words):
        raise InputError(tr("cannot read {text!r}; write whole numbers, as in [381, 688, 1]", text=text[:40]))
    return tuple(map(int, words))
