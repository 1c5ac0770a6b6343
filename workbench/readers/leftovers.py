"""What lies in a folder of dumps, looks like a dump, and belongs to no case that a reader found."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from workbench.messages import tr
from workbench.readers import bundles
from workbench.readers.entry import CaseEntry, Options
from workbench.readers.files.arrays import ARCHIVE_SUFFIXES, DESCRIBED_SUFFIXES
from workbench.readers.formats import msprobe
from workbench.readers.formats.ttk import dumps
from workbench.readers.named_files import is_output_name

Listing = Sequence[tuple[Path, list[str]]]  # each folder with its files' names
_PACKED = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2", ".7z", ".rar")
_COMPRESSED = (".gz", ".xz", ".bz2", ".zst")
_DUMP_SUFFIXES = (*DESCRIBED_SUFFIXES, ".bin", ".ckpt", ".pkl")
# The start of a torch or NumPy archive, or of a pickle that holds arrays.
_HOLDS_TENSORS = re.compile(
    rb"PK\x03\x04.{26}[^\0]*?(data\.pkl|\.npy)|\x80[\x02-\x05].*(torch\._utils|numpy\._?core\.(multiarray|numeric))",
    re.DOTALL,
)
OTHER_WORKBOOKS = (".xls", ".ods", ".numbers")


def unreadable(path: Path, why: str) -> CaseEntry:
    return CaseEntry(path.name, "unknown", str(path), error=why, dumped=False)


def leftovers(listing: Listing, found: Sequence[CaseEntry], options: Options) -> Iterator[CaseEntry]:
    """An entry for each, with an error if it is not a case, so that a triage cannot pass without it."""
    used = {file for entry in found for file in (entry.path, *entry.files)}
    used = {os.path.abspath(file) for file in (*used, *options.files)}
    cases = {Path(entry.path) for entry in found}
    data_folders = {Path(file).parent for entry in found for file in entry.files}
    for folder, names in listing:
        if folder.name == msprobe.DATA and folder.parent / msprobe.INDEX in cases:
            continue
        unused = [folder / name for name in names if os.path.abspath(folder / name) not in used]
        loose = []
        for path in unused:
            if found and dumps.is_dump_file(path.name):
                continue
            if why := _obstacle(path):
                yield unreadable(path, why)
            elif path.suffix.lower() in ARCHIVE_SUFFIXES and bundles.holds_a_case(path):
                yield from bundles.of_file(path, options)
            else:
                loose.append(path)
        # Single tensors among a case's own files are its tiling data, workspaces and weights.
        apart = folder not in data_folders and cases.isdisjoint((folder, *folder.parents))
        if apart or len(loose) > 1 and any(_is_output_file(path) for path in loose):
            yield from bundles.array_folder(folder, loose, options)
        if found and not options.dumps:
            yield from _outputs_without_a_row(folder, unused)


def _is_output_file(path: Path) -> bool:
    return is_output_name(path.stem) and path.suffix.lower() in _DUMP_SUFFIXES


def _holds_tensors(path: Path) -> bool:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        return bool(_HOLDS_TENSORS.match(file.read(4096)))


def _obstacle(path: Path) -> str | None:
    if not path.exists():
        return tr("is a link to nothing; restore what it points to, or remove it")
    compressed = path.suffix.lower() in _COMPRESSED and path.stem.lower().endswith(_DUMP_SUFFIXES)
    if compressed or path.name.lower().endswith(_PACKED):
        return tr("is a packed archive, which may hold dumps; unpack it, and move it out of this folder")
    if path.suffix.lower() in OTHER_WORKBOOKS:
        return tr("this kind of workbook is not read; save it as .xlsx or CSV, and move it out of this folder")
    if path.suffix.lower() not in DESCRIBED_SUFFIXES and _holds_tensors(path):
        return tr("holds tensors, but is not a .pt or .npz file by name; save it as one, or move it out of this folder")
    return None


def _outputs_without_a_row(folder: Path, unused: list[Path]) -> Iterator[CaseEntry]:
    """One entry for each run."""
    runs: dict[str, Path] = {}
    for path in unused:
        if (run := dumps.run_of_output(path.name)) is not None:
            runs.setdefault(run, path)
    if folder.parent.name != dumps.RECORDED:
        for path in runs.values():
            yield unreadable(path, tr("is a TTK output that no row was read for; add its row or table, or remove it"))
