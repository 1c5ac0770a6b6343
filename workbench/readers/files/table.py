"""CSV and xlsx tables as people save them: any usual separator, a title above the header, blank rows, odd spacing."""

from __future__ import annotations

import csv
import io
import itertools
import re
import warnings
import zipfile
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from workbench.errors import InputError
from workbench.files import protect
from workbench.messages import listed, tr
from workbench.readers.guard import MAX_TABLE_BYTES, MAX_TABLE_COLUMNS, MAX_TABLE_ROWS, reading

WORKBOOKS = (".xlsx", ".xlsm")
SUFFIXES = (".csv", ".tsv", *WORKBOOKS)
_HEADER_WITHIN = 50  # rows
_INVISIBLE = str.maketrans("", "", "\ufeff\u200b\0")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class NoHeader(InputError):
    """The file is a table of something else."""


@dataclass(frozen=True)
class Row:
    number: int  # the line of the file or row of the sheet, from 1
    cells: dict[str, str]  # stripped text by column name; "" where empty
    extra: tuple[str, ...] = ()  # what stood past the header's last column


@dataclass(frozen=True)
class TextTable:
    columns: tuple[str, ...]
    rows: list[Row]
    repeated: tuple[str, ...] = ()  # names that head two columns; the first is kept
    sheet: str = ""


def column_name(text: str) -> str:
    """Lower case, with underscores for spaces and hyphens."""
    return re.sub(r"[\s-]+", "_", text.translate(_INVISIBLE).strip().lower())


def read_table(path: str | Path, known: Collection[str], *, sheet: str | None = None) -> TextTable:
    """The header is the row that has most of the `known` column names. A workbook's first such sheet is read."""
    protect(path)
    return read_tables(path, known, sheet=sheet)[0]


def read_tables(path: str | Path, known: Collection[str], *, sheet: str | None = None) -> list[TextTable]:
    """The table of a CSV file, or of each sheet that has any of the `known` columns."""
    path = Path(path)
    with reading(path):
        if path.stat().st_size > MAX_TABLE_BYTES or not path.is_file():
            raise InputError(tr("is not a file of at most {limit} MiB; split the table", limit=MAX_TABLE_BYTES >> 20))
        if path.suffix.lower() not in WORKBOOKS:
            tables = [_csv(path, known)]
        else:
            with warnings.catch_warnings(action="ignore"):  # openpyxl warns of styles that it drops
                tables = list(_workbook(path, known, sheet))
    if not (found := [table for table in tables if table is not None]):
        message = tr(
            "{path}: has no header row with columns such as {names}; add one", path=path, names=listed(list(known)[:4])
        )
        raise NoHeader(message)
    return found


def _csv(path: Path, known: Collection[str]) -> TextTable | None:
    try:
        text = path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        message = tr('is not UTF-8 text (byte {start}); save it as "CSV UTF-8" or as .xlsx', start=error.start)
        raise InputError(message) from error

    csv.field_size_limit(max(csv.field_size_limit(), MAX_TABLE_BYTES))  # so that a long cell costs only its row

    def rows(separator: str) -> Iterator[tuple[int, list[str]]]:
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
        return ((reader.line_num, row) for row in reader)

    def score(separator: str) -> int:
        return max((_score(row, known) for _, row in itertools.islice(rows(separator), _HEADER_WITHIN)), default=0)

    return _table(rows(max(",;\t|", key=score)), known)


def _workbook(path: Path, known: Collection[str], sheet: str | None) -> Iterator[TextTable]:
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > 4 * MAX_TABLE_BYTES:
            message = tr("unpacks to more than {limit} MiB; split the workbook", limit=4 * MAX_TABLE_BYTES >> 20)
            raise InputError(message)
    with path.open("rb") as file:
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        if sheet is not None and sheet not in book.sheetnames:
            message = tr("has no sheet {sheet!r}; choose one of {names}", sheet=sheet, names=listed(book.sheetnames))
            raise InputError(message)
        pages = book.worksheets if sheet is None else [book[sheet]]
        for page in pages:
            page.reset_dimensions()  # writers often misstate them
            values = itertools.islice(page.iter_rows(values_only=True), 1 << 20)
            rows = (["" if value is None else str(value) for value in row] for row in values)
            if (table := _table(enumerate(rows, 1), known)) is not None:
                yield replace(table, sheet=page.title)


def _score(row: list[str], known: Collection[str]) -> int:
    return len({column_name(cell) for cell in row[:MAX_TABLE_COLUMNS]}.intersection(known))


def _table(numbered: Iterable[tuple[int, list[str]]], known: Collection[str]) -> TextTable | None:
    cleaned = ((number, [cell.translate(_INVISIBLE).strip() for cell in row]) for number, row in numbered)
    filled = ((number, row) for number, row in cleaned if any(row))
    top = list(itertools.islice(filled, _HEADER_WITHIN))
    scores = [_score(row, known) for _, row in top]
    if not any(scores):
        return None
    start = scores.index(max(scores))
    header = [column_name(cell) for cell in top[start][1]]
    while not header[-1]:
        header.pop()
    if len(header) > MAX_TABLE_COLUMNS:
        raise InputError(tr("has more than {limit:,} columns; remove some", limit=MAX_TABLE_COLUMNS))
    places = {name: header.index(name) for name in header if name}
    rows = []
    for number, row in itertools.chain(top[start + 1 :], filled):
        comment = row[0].startswith("#") and not any(row[1:])
        headings = itertools.zip_longest(row[: len(header)], header, fillvalue="")
        repeats_header = all(column_name(cell) == name for cell, name in headings)
        if not comment and not repeats_header:
            cells = {name: row[place] if place < len(row) else "" for name, place in places.items()}
            rows.append(Row(number, cells, tuple(cell for cell in row[len(header) :] if cell)))
        if len(rows) > MAX_TABLE_ROWS or len(rows) * len(places) > MAX_TABLE_BYTES // 4:
            message = tr(
                "has more than {rows:,} rows or {cells:,} cells; split it",
                rows=MAX_TABLE_ROWS,
                cells=MAX_TABLE_BYTES // 4,
            )
            raise InputError(message)
    return TextTable(tuple(places), rows, tuple(name for name in places if header.count(name) > 1))


def as_text(value: object) -> object:
    """A value for a CSV cell. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    return f"'{value}" if isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS) else value
