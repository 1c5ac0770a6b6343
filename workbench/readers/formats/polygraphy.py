"""What Polygraphy's --save-inputs and --save-outputs write. Each runner and iteration is a case."""

from __future__ import annotations

import base64
import io
import os
import re
import zipfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from workbench.case import Case, Output, Tensor
from workbench.errors import InputError
from workbench.formula.parse import RESULT, parse
from workbench.messages import listed, tr
from workbench.readers.entry import CaseEntry, Options, identifier, of_case, or_unreadable, renamed
from workbench.readers.files import torch_file
from workbench.readers.files.archive import member_bytes
from workbench.readers.files.arrays import npy_tensor
from workbench.readers.guard import read_json, reading

_RUN_TIME = re.compile(r"-\d\d/\d\d/\d\d-\d\d:\d\d:\d\d$")


def _kind(path: Path) -> str | None:
    """ "inputs" or "outputs", by the start of the file."""
    if not os.path.isfile(path) or path.suffix.lower() != ".json" or not os.access(path, os.R_OK):
        return None
    with path.open("rb") as file:
        start = file.read(4096)
    if re.match(rb'\s*\{\s*"lst"', start) or re.search(rb'polygraphy_\w+": *"RunResults|encoded_RunResults', start):
        return "outputs"
    return "inputs" if re.search(rb'"(array|tensor)": *"(k05VTVBZ|UEsDB|\\u0093NUMPY|PK)|polygraphy_', start) else None


def _json_files(folder: Path, kind: str) -> list[Path]:
    return [path for path in sorted(folder.glob("*.json")) if _kind(path) == kind]


def in_folder(folder: Path, files: list[str], options: Options) -> list[CaseEntry]:
    results = [folder / name for name in files if name.endswith(".json") and _kind(folder / name) == "outputs"]
    return [entry for path in results for entry in or_unreadable(path, "Polygraphy", partial(of_file, path, options))]


def of_file(path: Path, options: Options) -> list[CaseEntry]:
    kind = _kind(path)
    if kind == "inputs":
        if not (results := _json_files(path.parent, "outputs")):
            raise InputError(tr("{path}: holds only inputs; put the file from --save-outputs beside it", path=path))
        return [entry for file in results for entry in _entries(file, path, options)]
    if kind is None:
        return []
    # Saved as folders, iterations have the same file name in two folders side by side.
    feeds = _json_files(path.parent, "inputs")
    if path.stem.isdigit():
        feeds = [file for file in sorted(path.resolve().parents[1].glob(f"*/{path.name}")) if _kind(file) == "inputs"]
    if len(feeds) != 1:
        message = tr(
            "{path}: {count} files of inputs lie beside it; save one with --save-inputs, and name it",
            path=path,
            count=len(feeds),
        )
        raise InputError(message)
    return _entries(path, feeds[0], options)


def _entries(path: Path, inputs: Path, options: Options) -> list[CaseEntry]:
    with reading(inputs):
        feeds = read_json(inputs)
        feeds = feeds if isinstance(feeds, list) else [feeds]
    with reading(path):
        runners = [(_RUN_TIME.sub("", name), list(runs)) for name, runs in read_json(path)["lst"]]
        iterations = max((len(runs) for _, runs in runners), default=0)
        entries = []
        for (runner, runs), (_, others) in zip(runners, [*runners[1:], ("", [])]):
            for number, run in enumerate(runs):
                name = f"{runner}.{int(path.stem) if path.stem.isdigit() else number}"
                parts = feeds[number : number + 1], run, others[number : number + 1]
                read = partial(_read, path, name, *parts, options.formula)
                entries.append(of_case(name, "Polygraphy", path, read, files=(str(path), str(inputs))))
            if len(runs) < iterations:
                why = tr("has {count} of the {total} iterations; run it again", count=len(runs), total=iterations)
                entries.append(CaseEntry(runner, "Polygraphy", str(path), error=why, dumped=False))
        return entries


def _tensor(node: dict[str, Any]) -> Tensor:
    node = node.get("values", node)
    if "tensor" in node:
        with torch_file.open_archive(io.BytesIO(base64.b64decode(node["tensor"]))) as archive:
            return Tensor.of(torch_file.members(archive)[""]())
    text = node["array"]
    raw = text.encode("latin-1") if text.startswith(("\x93", "PK")) else base64.b64decode(text)
    if raw.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(raw)) as archive:
            return npy_tensor(member_bytes(archive, archive.namelist()[0]))
    return npy_tensor(np.frombuffer(raw, np.uint8))


def _read(path: Path, name: str, feeds: list[Any], run: Any, others: list[Any], formula: str | None) -> Case:
    """The next runner's results are the goldens, as in Polygraphy's own comparison."""
    if not feeds:
        raise InputError(tr("has no inputs for this iteration; save the inputs of the same run"))
    inputs = {plain: _tensor(feeds[0][key]) for plain, key in renamed(feeds[0], identifier).items()}
    goldens = others[0]["outputs"] if others else {}
    outputs = {}
    for output, key in renamed(run["outputs"], identifier).items():
        golden = _tensor(goldens[key]).array if key in goldens else None
        outputs[output] = Output(**vars(_tensor(run["outputs"][key])), golden=golden)
    wanted = [identifier(key) for key in goldens]
    lost = ["strides", "before"]
    if formula and RESULT not in (assigned := parse(formula, inputs)):
        # A name that is assigned and never read can only be meant as an output.
        words = re.findall(r"\w+", formula)
        wanted = [key for key in assigned if key in wanted or words.count(key) == 1]
        chosen = {key: output for key, output in outputs.items() if key in assigned} or outputs
        if left_out := [key for key in outputs if key not in chosen]:
            lost.append(
                tr(
                    "The formula does not assign these outputs, so they were not judged: {names}.",
                    names=listed(left_out),
                )
            )
        outputs = chosen
    return Case(
        None,
        inputs,
        outputs,
        name=name,
        path=str(path),
        provenance={"format": "Polygraphy"},
        lost=tuple(lost),
        undumped=tuple(key for key in wanted if key not in outputs),
        standard={"name": "polygraphy"},
    )
