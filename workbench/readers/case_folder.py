"""The workbench's own case folders, as entries."""

from __future__ import annotations

import json
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from workbench.case import Case
from workbench.case.folder import MANIFEST, read_folder
from workbench.errors import MAX_HEADER_BYTES, blaming
from workbench.formula.evaluation.evaluator import Evaluator
from workbench.formula.program import bind, shaped_for_output
from workbench.readers.entry import CaseEntry, Options, of_case

# Reports on the case, and dumps that are cases of their own.
_NOT_ITS_DATA = (
    ".html", ".htm", ".md", ".csv", ".txt", ".ipynb", ".py", ".npz", ".pt", ".pth", ".safetensors", ".ckpt", ".pkl",
    ".gz",
)  # fmt: skip


def read(path: Path, options: Options) -> Case:
    """A formula that does not fit is a fault of the file, unless the options replace it or add to its arguments."""
    case = read_folder(path)
    if case.formula and not (options.formula or options.op or options.reference or options.arguments):
        with blaming(path / MANIFEST if path.is_dir() else path):
            program = bind(case, case.formula)
            if all(scalar.value is not None for scalar in case.scalars.values()):
                for name, tree in program.items():
                    shaped_for_output(Evaluator(case, name), tree, broadcast=False)
    return case


def _named_files(manifest: Path) -> list[str]:
    """The data files, which may lie in subfolders. What is wrong with a manifest is reported when the case is read."""
    names: list[Any] = []

    def collect(entry: dict[str, Any]) -> None:
        names.extend(entry.get(key) for key in ("file", "before", "golden"))

    with suppress(OSError, ValueError, RecursionError):
        if manifest.is_file() and manifest.stat().st_size <= MAX_HEADER_BYTES:
            json.loads(manifest.read_bytes(), object_hook=collect)
    return [name for name in names if isinstance(name, str) and name.isprintable()]


def in_folder(folder: Path, files: list[str], options: Options) -> list[CaseEntry]:
    if MANIFEST not in files:
        return []
    beside = [name for name in files if not name.lower().endswith(_NOT_ITS_DATA)]
    paths = tuple(dict.fromkeys(str(folder / name) for name in (*beside, *_named_files(folder / MANIFEST))))
    return [of_case(folder.resolve().name, "case folder", folder, partial(read, folder, options), files=paths)]
