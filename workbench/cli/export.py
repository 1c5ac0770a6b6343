"""`workbench export`"""

from __future__ import annotations

import argparse
import hashlib
import json
import shlex
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import nbformat

from workbench.cli.output import add_output_arguments, print_json
from workbench.errors import InputError, blaming
from workbench.files import write_text
from workbench.messages import tr
from workbench.present.document import Cell, Code
from workbench.present.notebook import only_reads
from workbench.present.render.notebook_page import as_page
from workbench.present.render.text import printable

_MAX_BYTES = 256 << 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("notebook", metavar="NOTEBOOK", type=Path, help=tr("an .ipynb file, which is not changed"))
    meaning = tr("default: beside the notebook, with its name")
    add("-o", "--out", "--report", metavar="FILE.html", type=Path, help=meaning)
    add("--run", action="store_true", help=tr("run the notebook's code, instead of using saved outputs"))
    add_output_arguments(parser, with_report=False)


def _read(path: Path) -> tuple[Any, str]:
    """The notebook, and the file's SHA-256."""
    with blaming(path):
        if path.exists() and not path.is_file() or path.stat().st_size > _MAX_BYTES:
            raise InputError(tr("is not a file of at most {size} MiB; name an .ipynb file", size=_MAX_BYTES >> 20))
        contents = path.read_bytes()
        try:
            with warnings.catch_warnings(action="ignore"):
                notebook = nbformat.convert(nbformat.reader.reads(json.dumps(json.loads(contents))), 4)
                nbformat.validate(notebook, relax_add_props=True)
        except (ValueError, TypeError, AttributeError, KeyError, RecursionError, nbformat.ValidationError) as error:
            cause = (str(error).splitlines() or [""])[0][:120]
            raise InputError(tr("is not a notebook ({cause}); save it again from JupyterLab", cause=cause)) from error
    return notebook, hashlib.sha256(contents).hexdigest()


def execute(notebook: Any, folder: str | Path) -> None:
    """Run every cell in `folder`, with this Python, whichever kernel the notebook names."""
    from jupyter_client.kernelspec import KernelSpecManager
    from jupyter_client.manager import AsyncKernelManager
    from nbclient import NotebookClient
    from nbclient.exceptions import CellExecutionError, DeadKernelError

    with tempfile.TemporaryDirectory() as private:
        # With no folders of kernels to search, "python3" is this interpreter. Its sockets are files, not ports.
        sockets = {"transport": "ipc", "ip": f"{private}/kernel"} if sys.platform != "win32" else {}
        kernel = AsyncKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]), **sockets)
        try:
            NotebookClient(notebook, kernel, store_widget_state=False).execute(cwd=str(folder), cleanup_kc=True)
        except CellExecutionError as error:
            # The exception itself lacks the cause when it was displaying a result that failed.
            outputs = (output for cell in notebook.cells for output in cell.get("outputs", ()))
            cause = next((output for output in outputs if output.output_type == "error"), error)
            problem = tr("a cell raised {error}: {cause}; fix it in JupyterLab", error=cause.ename, cause=cause.evalue)
            raise InputError(problem) from error
        except DeadKernelError as error:
            raise InputError(tr("its kernel died; run it in JupyterLab to see where")) from error


def run(args: argparse.Namespace) -> int:
    notebook, digest = _read(path := args.notebook)
    target = args.out or path.with_suffix(".html")
    if target.suffix.lower() not in (".html", ".htm"):
        raise InputError(tr("{path}: cannot be the page; give --out another name, ending with .html", path=target))
    if not args.out and target.is_file() and b".wb-source" not in target.read_bytes():  # the style of an export
        raise InputError(tr("{path}: exists, and is not an exported notebook; choose a name with --out", path=target))
    code = [cell for cell in notebook.cells if cell.cell_type == "code" and cell.source.strip()]
    unrun = sum(cell.execution_count is None and not cell.outputs for cell in code)
    runs = args.run or 0 < unrun == len(code)
    with blaming(path), tempfile.TemporaryDirectory() as empty:
        if runs and not args.run and not only_reads(notebook):
            raise InputError(tr("has no outputs; run and save it in JupyterLab, or add --run if you trust its code"))
        if runs:
            # Without --run, a module that lies beside the notebook must not be imported either.
            execute(notebook, path.parent if args.run else empty)
    saved = tr("as saved; {count} of its cells had not run", count=unrun) if unrun else tr("as saved")
    facts: dict[str, Cell] = {
        tr("notebook"): Code(str(path)),
        tr("its SHA-256"): Code(digest),
        tr("outputs"): tr("from a fresh run") if runs else saved,
        tr("to reproduce"): Code(shlex.join(args.command_line)),
    }
    write_text(target, as_page(notebook, path.stem, facts))
    if args.json:
        print_json({"page": str(target), "ran": runs})
    else:
        print(printable(tr("wrote {path}", path=target)))
    return 0
