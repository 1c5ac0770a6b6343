"""The case folder: `case.json` beside the raw storages."""

from __future__ import annotations

import difflib
import json
import math
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from workbench.case.case import Case, SavedTrace
from workbench.case.dtypes import bytes_of, dtype_named
from workbench.case.tensor import Layout, Output, Scalar, Tensor
from workbench.errors import MAX_HEADER_BYTES, InputError, blaming
from workbench.files import atomic, protect
from workbench.messages import later, tr

VERSION = 1
MANIFEST = "case.json"
_VIEW_KEYS = {"dtype", "shape", "strides", "offset"}
_KEYS = _VIEW_KEYS | {"file", "value", "limits", "before", "inplace", "golden", "golden_dtype"}
_DETAILS = {
    "op": str,
    "name": str,
    "emulated": bool,
    "provenance": dict,
    "lost": list,
    "undumped": list,
    "standard": dict,
    "carried": dict,
}
_AS_TEXT = {"provenance": "source", "standard": "name"}  # what plain text means, where an object could stand
_JSON_KINDS = {
    int: later("a whole number"),
    str: later("text"),
    bool: later("true or false"),
    list: later("a list"),
    dict: later("an object"),
}


def inside(folder: Path, name: str, called: str = "") -> Path:
    """The file that a dump names. The name may not lead out of the dump's folder, though the file may be a link."""
    if not name.isprintable():
        raise InputError(tr("{name!r} is not a file name; correct it", name=name[:80]))
    if not Path(os.path.abspath(folder / name)).is_relative_to(os.path.abspath(folder)):
        message = tr(
            "{name!r} lies outside {folder}; move the file into that folder", name=name[:80], folder=called or folder
        )
        raise InputError(message)
    return folder / name


def map_file(path: Path, dtype: np.dtype) -> np.ndarray:
    """A whole file as a flat, read-only array."""
    protect(path)
    size = path.stat().st_size
    if not path.is_file():
        raise InputError(tr("is not a plain file; name a data file"))
    return as_elements(np.asarray(np.memmap(path, np.uint8, "r")) if size else np.empty(0, np.uint8), dtype)


def as_elements(raw: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if raw.size % dtype.itemsize:
        message = tr(
            "its {size:,} bytes are not whole {dtype} elements; it is truncated or of another dtype",
            size=raw.size,
            dtype=dtype.name,
        )
        raise InputError(message)
    return raw.view(dtype) if raw.size else np.empty(0, dtype)


def read_folder(path: str | Path) -> Case:
    """Open a case folder, or its `case.json`. Data files are mapped, not read."""
    manifest = Path(path) / MANIFEST if Path(path).is_dir() else Path(path)
    folder = manifest.parent
    protect(manifest)
    with blaming(manifest):
        if manifest.stat().st_size > MAX_HEADER_BYTES:
            message = tr("is larger than {limit} MiB; keep tensor values in data files", limit=MAX_HEADER_BYTES >> 20)
            raise InputError(message)
        try:
            entries = json.loads(manifest.read_bytes())
        except (ValueError, RecursionError) as error:
            raise InputError(tr("is not valid JSON ({error}); correct it", error=str(error))) from error
        if (version := _get(entries, "version", int)) != VERSION:
            message = tr(
                "has version {version} and this workbench reads version {supported}; upgrade it",
                version=version,
                supported=VERSION,
            )
            raise InputError(message)
        for key, inner in _AS_TEXT.items():
            if isinstance(entries.get(key), str):
                entries[key] = {inner: entries[key]}
        details = {key: _get(entries, key, kind) for key, kind in _DETAILS.items() if entries.get(key) is not None}
        details = {"name": folder.resolve().name} | details
        details |= {key: tuple(details.get(key, ())) for key in ("lost", "undumped")}
        inputs, outputs = (
            {name: _read_argument(name, entry, read, folder) for name, entry in _get(entries, key, dict).items()}
            for key, read in (("inputs", _read_input), ("outputs", _read_output))
        )
        if (trace := _get(entries, "trace", dict, None)) is not None:
            held = _get(trace, "tensors", dict)
            details["trace"] = SavedTrace(trace, {name: _read_tensor(held[name], folder) for name in held})
        return Case(_get(entries, "formula", str, None), inputs, outputs, path=str(path), **details)


def _get(entry: Any, key: str, kind: type, *default: Any) -> Any:
    if not isinstance(entry, dict):
        raise InputError(tr('expected an object with "{key}"', key=key))
    if entry.get(key) is None and default:
        return default[0]
    if not isinstance(entry.get(key), kind):
        message = tr('"{key}" is missing or of the wrong type; give it as {kind}', key=key, kind=tr(_JSON_KINDS[kind]))
        raise InputError(message)
    return entry[key]


def _read_argument(name: str, entry: Any, read: Any, folder: Path) -> Any:
    with blaming(repr(name)):
        if read is _read_input and isinstance(entry, list) and entry and not any(isinstance(m, dict) for m in entry):
            return _read_scalar(entry, None)
        members = [read(_checked(member), folder) for member in (entry if isinstance(entry, list) else [entry])]
        return members if isinstance(entry, list) else members[0]


def _checked(entry: Any) -> Any:
    """Other keys are allowed, but a misspelt one would silently give a wrong view."""
    if not isinstance(entry, dict):
        return entry
    for key in entry.keys() - _KEYS:
        for meant in difflib.get_close_matches(key.lower(), _KEYS - entry.keys(), 1, 0.85):
            raise InputError(tr('has the unknown key "{key}"; did you mean "{meant}"?', key=key, meant=meant))
    return entry


def _read_layout(entry: Any) -> Layout:
    dtype = _get(entry, "dtype", str)
    shape = _get(entry, "shape", list)
    strides = _get(entry, "strides", list, None)
    if not all(type(number) is int for number in (*shape, *(strides or ()))):
        raise InputError(tr('"shape" and "strides" must hold whole numbers'))
    dense = Layout.dense(dtype_named(dtype), tuple(shape))
    strides = dense.strides if strides is None else tuple(strides)
    return replace(dense, strides=strides, offset=_get(entry, "offset", int, 0))


def _read_storage(name: str, layout: Layout, folder: Path) -> np.ndarray:
    path = inside(folder, name, tr("the case folder"))
    with blaming(repr(name)):
        storage = map_file(path, layout.dtype)
        layout.check_fits(storage)
        return storage


def _read_input(entry: Any, folder: Path) -> Tensor | Scalar:
    if isinstance(entry, int | float):
        return _read_scalar(entry, None)
    if isinstance(entry, dict) and "file" not in entry and "shape" not in entry:
        scalar = _read_scalar(entry.get("value"), _get(entry, "dtype", str, None))
        return replace(scalar, limits=_read_limits(entry))
    return _read_tensor(entry, folder)


def _read_tensor(entry: Any, folder: Path) -> Tensor:
    layout = _read_layout(entry)
    return Tensor(**vars(layout), storage=_read_storage(_get(entry, "file", str), layout, folder))


def _unspelled(value: Any) -> Any:
    return float(value) if isinstance(value, str) and re.fullmatch(r"(?ai)[+-]?(nan|inf|infinity)", value) else value


def _read_scalar(value: Any, dtype: str | None) -> Scalar:
    value = [_unspelled(member) for member in value] if isinstance(value, list) else _unspelled(value)
    numbers = value if isinstance(value, list) else [] if value is None or isinstance(value, str) else [value]
    if not all(isinstance(number, int | float) for number in numbers):
        raise InputError(tr('"value" must be a number, a string or a list of numbers'))
    scalar = Scalar.of(value, dtype)
    if not scalar.fits_dtype:
        message = tr("{dtype} cannot hold the value {value}; correct one of them", dtype=scalar.dtype.name, value=value)
        raise InputError(message)
    return scalar


def _read_limits(entry: Any) -> tuple[float, float] | None:
    if entry.get("limits") is None:
        return None
    ends = [_unspelled(end) for end in _get(entry, "limits", list)]
    if len(ends) != 2 or not all(isinstance(end, int | float) for end in ends) or not ends[0] <= ends[1]:
        raise InputError(tr('"limits" must be the lowest and the highest value; for example, [2, 5]'))
    return ends[0], ends[1]


def _read_output(entry: Any, folder: Path) -> Output:
    layout = _read_layout(entry)
    file, before, golden = (_get(entry, key, str, None) for key in ("file", "before", "golden"))
    values = None
    if golden is not None:
        dense = Output.blank(_get(entry, "golden_dtype", str, layout.dtype), layout.shape)
        values = _read_storage(golden, dense, folder)
        if values.size != layout.size:
            message = tr(
                '{golden!r} holds {count:,} elements, not {expected:,}; set "golden_dtype"',
                golden=golden,
                count=values.size,
                expected=layout.size,
            )
            raise InputError(message)
    return Output(
        **vars(layout),
        storage=None if file is None else _read_storage(file, layout, folder),
        before=None if before is None else _read_storage(before, layout, folder),
        inplace=_get(entry, "inplace", str, None),
        golden=None if values is None else values.reshape(layout.shape),
    )


def save(case: Case, path: str | Path) -> Path:
    """Write a case folder. A folder that already holds anything is refused rather than replaced."""
    with atomic(path) as folder:
        folder.mkdir()

        def write(values: np.ndarray, name: str, role: str) -> str:
            # Numbered, because names may differ only in letter case or hold characters that file names cannot.
            stem = name if name.isidentifier() and name.islower() else f"{[*case.inputs, *case.outputs].index(name)}"
            with (folder / f"{stem}{role}.bin").open("wb") as file:
                file.write(bytes_of(values).data)
            return f"{stem}{role}.bin"

        inputs: dict[str, Any] = {}
        for name, value in case.inputs.items():
            if isinstance(value, Tensor):
                inputs[name] = {"file": write(value.storage, name, ""), **_layout_entry(value)}
            else:
                inputs[name] = {"value": _spelled(value.value), "dtype": value.dtype.name}
                if value.limits is not None:
                    inputs[name]["limits"] = _spelled(value.limits)
        outputs: dict[str, Any] = {}
        for name, output in case.outputs.items():
            entry = outputs[name] = _layout_entry(output)
            if output.storage is not None:
                entry["file"] = write(output.storage, name, ".after" if name in case.inputs else "")
            if output.inplace is not None:
                entry["inplace"] = output.inplace
            elif output.before is not None:
                entry["before"] = write(output.before, name, ".before")
            if output.golden is not None:
                entry |= {"golden": write(output.golden, name, ".golden"), "golden_dtype": output.golden.dtype.name}
        details = {key: getattr(case, key) for key in ("formula", *_DETAILS) if getattr(case, key)}
        if case.name == Case.name:  # an unnamed case is then called after its folder
            del details["name"]
        entries = {"version": VERSION, **details, "inputs": case.grouped(inputs), "outputs": case.grouped(outputs)}
        if isinstance(case.trace, SavedTrace):
            held = {
                name: {"file": write(tensor.storage, "trace", f".{number}"), **_layout_entry(tensor)}
                for number, (name, tensor) in enumerate(case.trace.tensors.items())
            }
            entries["trace"] = case.trace.entries | {"tensors": held}
        (folder / MANIFEST).write_text(json.dumps(entries, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")
    return Path(path)


def _spelled(value: Any) -> Any:
    """JSON has no NaN or infinity, so they are written as words."""
    if isinstance(value, tuple):
        return [_spelled(member) for member in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _layout_entry(layout: Layout) -> dict[str, Any]:
    shape, strides = [int(n) for n in layout.shape], [int(n) for n in layout.strides]
    return {"dtype": layout.dtype.name, "shape": shape, "strides": strides, "offset": int(layout.offset)}
