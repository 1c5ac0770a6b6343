"""Which format a path is in, and every case under a folder."""

from __future__ import annotations

import dataclasses
import itertools
import os
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from workbench.case.folder import MANIFEST
from workbench.errors import InputError, blaming
from workbench.messages import tr
from workbench.readers import bundles, case_folder
from workbench.readers.entry import CaseEntry, Options
from workbench.readers.files import table
from workbench.readers.formats import atb, cann, msprobe, polygraphy
from workbench.readers.formats.ttk import campaign
from workbench.readers.guard import MAX_FOLDERS, dump_folders
from workbench.readers.leftovers import OTHER_WORKBOOKS, leftovers, unreadable

# Each is given a folder and the names of its files, and gives the cases that it recognises there.
FolderReader = Callable[[Path, list[str], Options], list[CaseEntry]]


_FOLDER_READERS: tuple[FolderReader, ...] = (
    case_folder.in_folder,
    msprobe.in_folder,
    campaign.in_folder,
    cann.in_folder,
    atb.in_folder,
    polygraphy.in_folder,
    bundles.ascend_c_sample,
)


def discover(path: Path, options: Options) -> list[CaseEntry]:
    with blaming(path):
        path.stat()
    if not path.is_dir():
        return _in_file(path, options)
    closed: list[OSError] = []
    listing = list(itertools.islice(dump_folders(path, on_error=closed.append), MAX_FOLDERS + 1))
    if len(listing) > MAX_FOLDERS:
        raise InputError(tr("{path}: has more than {limit:,} folders; name one of them", path=path, limit=MAX_FOLDERS))
    entries = [entry for folder, files in listing for read in _FOLDER_READERS for entry in read(folder, files, options)]
    if not entries and (owners := campaign.owning(path, options)):
        return _named_apart(owners, path)
    entries += list(leftovers(listing, entries, options))
    for error in closed:
        why = tr("cannot be read ({cause}); check its permissions", cause=error.strerror)
        entries.append(unreadable(Path(error.filename), why))
    if not entries:
        message = tr(
            "{path}: holds no dump in a known format; see docs/formats.md, or name files as x=a.npy", path=path
        )
        raise InputError(message)
    return _named_apart(campaign.without_repeats(entries), path)


def _in_file(path: Path, options: Options) -> list[CaseEntry]:
    suffix = path.suffix.lower()
    if not path.is_file():
        raise InputError(tr("{path}: is not a plain file or a folder; save the dump to disk", path=path))
    if path.name == MANIFEST:
        return case_folder.in_folder(path.parent, sorted(os.listdir(path.parent)), options)
    if suffix in table.SUFFIXES:
        return campaign.of_table(path, options)
    if suffix == ".json":
        return polygraphy.of_file(path, options) or msprobe.of_file(path)
    if suffix in OTHER_WORKBOOKS:
        raise InputError(tr("{path}: this kind of workbook is not read; save it as .xlsx or CSV", path=path))
    return campaign.owning(path, options) or bundles.of_file(path, options) or [cann.of_file(path)]


def _named_apart(entries: list[CaseEntry], root: Path) -> list[CaseEntry]:
    """Names that occur twice get the place that they came from in front."""
    counts = Counter(entry.name for entry in entries)

    def full_name(entry: CaseEntry) -> str:
        place = Path(os.path.relpath(entry.path, root))
        place = place.parent if place.name in (entry.name, msprobe.INDEX) else place
        return (place / entry.name).as_posix()

    return [dataclasses.replace(e, name=full_name(e)) if counts[e.name] > 1 else e for e in entries]
