"""Dumps in the formats that users have, as cases."""

from __future__ import annotations

import dataclasses
import difflib
import os
import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from workbench.case import Case
from workbench.case.folder import MANIFEST
from workbench.errors import InputError
from workbench.files import protect
from workbench.messages import listed, tr, tr_count
from workbench.readers import case_folder
from workbench.readers.entry import CaseEntry, Options

__all__ = ["CaseEntry", "Options", "cases", "choose", "load"]


def cases(path: str | Path, **options: Any) -> list[CaseEntry]:
    """Every case in a file or folder, without reading tensors. One that cannot be read has an `error`.

    The keywords are the fields of `Options`.
    """
    from workbench.readers.discover import discover

    chosen = Options(**options)
    entries = discover(Path(path).expanduser(), chosen)
    protect(*chosen.files, *(file for entry in entries for file in (entry.path, *entry.files)))
    return [dataclasses.replace(e, read=partial(_adjusted, e.read, chosen, e.format)) if e.read else e for e in entries]


def load(path: str | Path | Mapping[str, Any], case: str | int | None = None, **options: Any) -> Case:
    """One case, from any supported format. Where there are many, `case` is its name, or its number from 1.

    Loose files are a mapping: `load({"x": "a.npy", "s": 3, "y": "out.bin:float16:64x1021"}, formula="x * s")`.
    """
    if isinstance(path, Mapping):
        from workbench.readers.named_files import loose_case

        chosen = Options(**options)
        read = partial(loose_case, {**path, **chosen.arguments}, chosen)
        return _adjusted(read, dataclasses.replace(chosen, arguments={}))
    path = Path(path).expanduser()
    if case is None and (path.name == MANIFEST or os.path.isfile(path / MANIFEST)):
        chosen = Options(**options)
        return _adjusted(partial(case_folder.read, path, chosen), chosen)
    return choose(cases(path, **options), case, path).load()


def _adjusted(read: Callable[[], Case], options: Options, format: str = "") -> Case:
    if not format and options == Options():  # a plain case folder opens without importing the other readers
        return read()
    from workbench.readers.adjust import adjusted

    return adjusted(read(), options, format)


def choose(entries: list[CaseEntry], wanted: str | int | None, path: str | Path) -> CaseEntry:
    """The entry with this name, number from 1, or part of a name."""
    names = [entry.name for entry in entries]
    if not entries:
        raise InputError(tr("{path}: holds no cases; add a row under the header", path=path))
    if wanted is None:
        # Often only the failing row of a table was dumped.
        dumped = [entry for entry in entries if entry.dumped]
        matches = dumped if len(dumped) == 1 and not any(entry.error for entry in entries) else entries
    elif str(wanted) in names:
        matches = [entries[names.index(str(wanted))]]
    elif re.fullmatch("[1-9][0-9]{0,8}", str(wanted)) and int(wanted) <= len(entries):
        # Typed as text, 17 may as well mean the case whose name ends in 017.
        endings = [isinstance(wanted, str) and re.search(rf"(?<!\d)0*{wanted}$", name) for name in names]
        matches = [entry for number, entry in enumerate(entries, 1) if number == int(wanted) or endings[number - 1]]
    else:
        matches = [entry for entry in entries if str(wanted).lower() in entry.name.lower()]
    if len(matches) == 1:
        return matches[0]
    offered = [entry.name for entry in matches] or difflib.get_close_matches(str(wanted), names, 5) or names
    if wanted is None:
        found = tr_count("holds {count:,} case", "holds {count:,} cases", len(matches))
    elif matches:
        found = tr("holds {count:,} cases matching {wanted!r}", count=len(matches), wanted=wanted)
    else:
        found = tr("has no case matching {wanted!r}", wanted=wanted)
    choices = listed([*offered[:5], "..."] if len(offered) > 5 else offered)
    message = tr(
        "{path}: {found}; choose with --case NAME ({choices}), see them with `workbench list`, or use "
        "`workbench triage`",
        path=path,
        found=found,
        choices=choices,
    )
    raise InputError(message)
