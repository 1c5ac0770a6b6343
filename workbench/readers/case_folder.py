"""The workbench's own case folders, as entries."""

from __future__ import annotations

from functools import partial
from pathlib import Path

from workbench.case import Case
from workbench.case.folder import MANIFEST, read_folder
from workbench.errors import blaming
from workbench.formula.evaluation.evaluator import Evaluator
from workbench.formula.program import bind, shaped_for_output
from workbench.readers.entry import CaseEntry, Options, of_case

# Reports on the case, and dumps that are cases of their own.
_NOT_ITS_DATA = (".html", ".htm", ".md", ".csv", ".txt", ".ipynb", ".py", ".npz", ".pt", ".pth", ".safetensors")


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


def in_folder(folder: Path, files: list[str], options: Options) -> list[CaseEntry]:
    if MANIFEST not in files:
        return []
    paths = tuple(str(folder / name) for name in files if not name.lower().endswith(_NOT_ITS_DATA))
    return [of_case(folder.resolve().name, "case folder", folder, partial(read, folder, options), files=paths)]
