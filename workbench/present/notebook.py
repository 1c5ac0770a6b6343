"""A notebook for one dump. The user's words go into it only as Python literals, and as escaped text in its title."""

from __future__ import annotations

import ast
import pprint
import re
from collections.abc import Mapping
from html import escape
from typing import Any

import nbformat
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from workbench.messages import later, tr
from workbench.present.render.text import printable

_PARAMETERS = {
    "PATH": later("a dump in any format, a table or a folder"),
    "CASE": later("one case of many: its name, part of it, or its number"),
    "REFERENCE": later('what is right, if the dump has no formula: a NumPy or PyTorch function, or "FILE.py:FUNCTION"'),
    "BACKEND": later('what can rerun the kernel, such as "torch:cuda", "aclnn" or "python:kernel.py:run"'),
    "OPTIONS": later('what the dump lacks, as keywords of wb.load: {{"formula": "x * s", "arguments": {{"s": 3}}}}'),
}
_INTRODUCTION = later(
    "Choose **Run > Run All Cells**. The workbench finds what the kernel computed, and checks that on every element. "
    "After you pick another dump or case, run all the cells again."
)
_PROSE = (
    later(
        "## What the kernel computed\n\n"
        "Type a path and press Enter. With a backend, **Investigate** reruns the kernel to find when it fails. "
        "**Write the report** saves what is shown in `reports/`, as a page and as text for a bug tracker."
    ),
    later(
        "## Where it is wrong\n\nDrag the sliders to slice the output. One wrong element is enough to colour a cell."
    ),
    later(
        "## Try your own hypothesis\n\n"
        "Tick edits, or type a formula and press Enter. A hypothesis is right when it reproduces every element."
    ),
    later(
        "## Conclusion\n\n"
        'With a backend, this includes when the kernel fails. `result.report("bug.md")` writes it for a bug tracker.'
    ),
)
_CODE = (  # not a message: the cell that follows each piece of prose
    "import workbench as wb\n\n"
    'picker = wb.DumpPicker(PATH, CASE, BACKEND, reference=REFERENCE, previous=globals().get("picker"), **OPTIONS)\n'
    "picker",
    "wb.MismatchExplorer(picker.diagnosis) if picker.comparable else None",
    "wb.HypothesisBench(picker.diagnosis) if picker.comparable else None",
    "result = picker.result()\nwb.conclusion(result)",
)
_READ_ONLY = {"formula", "op", "standard", "dumps", "sheet", "dtype", "shape", "arguments"}  # options that run nothing


def notebook_for(
    title: str, path: str, case: str | None = None, backend: str | None = None, options: Mapping[str, Any] | None = None
) -> nbformat.NotebookNode:
    rest = dict(options or {})
    values = zip(_PARAMETERS.items(), (path, case, rest.pop("reference", None), backend, rest))
    lines = [f"# {tr(about)}\n{name} = {pprint.pformat(value, width=10**6)}" for (name, about), value in values]
    cells = [
        new_code_cell("\n".join(lines), metadata={"tags": ["parameters"]}),
        new_markdown_cell(f"# {_as_markdown(title)}\n\n{tr(_INTRODUCTION)}"),
    ]
    for prose, code in zip(_PROSE, _CODE):
        cells += [new_markdown_cell(tr(prose)), new_code_cell(code)]
    cells[-1].metadata["tags"] = ["conclusion"]
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    return new_notebook(cells=cells, metadata={"kernelspec": kernel, "language_info": {"name": "python"}})


def _as_markdown(text: str) -> str:
    """Character references mean nothing to Markdown, and a span of this class is left alone by MathJax."""
    plain = escape(" ".join(printable(text).split()))
    if re.fullmatch(r"[^\W_]+([ _-][^\W_]+)*", plain):
        return plain
    spelled = re.sub(r"[!$()*\[\\\]_`{|}~:@.]", lambda match: f"&#{ord(match[0])};", plain)
    return f'<span class="tex2jax_ignore mathjax_ignore">{spelled}</span>'


def only_reads(notebook: nbformat.NotebookNode) -> bool:
    """Whether its code is exactly that of `notebook_for`, with parameters that name nothing to run."""
    try:
        statements: list[Any] = ast.parse(_sources(notebook)[0]).body
        path, case, _, _, options = (ast.literal_eval(statement.value) for statement in statements)
        return options.keys() <= _READ_ONLY and _code(notebook) == _code(notebook_for("", path, case, None, options))
    except (SyntaxError, ValueError, TypeError, AttributeError, IndexError, RecursionError, MemoryError):
        return False


def _code(notebook: nbformat.NotebookNode) -> list[list[str]]:
    """Each cell's lines, without the comments, which are in the language that the notebook was written in."""
    return [[line for line in source.splitlines() if not line.startswith("#")] for source in _sources(notebook)]


def _sources(notebook: nbformat.NotebookNode) -> list[str]:
    return [cell.source for cell in notebook.cells if cell.cell_type == "code"]
