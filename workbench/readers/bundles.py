"""Tensors that come together but say nothing of their operator: archives, folders of arrays, Ascend C samples."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

from workbench.case import Case, Scalar
from workbench.case.folder import MANIFEST
from workbench.errors import InputError
from workbench.messages import tr
from workbench.readers.entry import CaseEntry, Options, argument_name, identifier, of_case, renamed
from workbench.readers.files import arrays
from workbench.readers.files.elements import canonical
from workbench.readers.named_files import is_output_name, is_role, loose_case
from workbench.readers.stored_values import formula_words, is_remark, is_value

ARCHIVE = "tensor file"
FOLDER = "tensor files"
SAMPLE = "Ascend C sample"
FORMATS = (ARCHIVE, FOLDER, SAMPLE)
_UNNAMED = (argument_name(""), "arr_0")
_ATTRIBUTE_GROUP = re.compile(r"(kwargs|attrs|attributes|params|parameters|options|scalars)\.")


def _entry(path: Path, format: str, read: Callable[[], Case], files: list[Path]) -> list[CaseEntry]:
    name = os.path.basename(os.path.abspath(path))
    details = {"name": name, "path": str(path), "provenance": {"format": format}}
    return [of_case(name, format, path, partial(_with_details, read, details), files=tuple(map(str, files)))]


def _with_details(read: Callable[[], Case], details: dict[str, Any]) -> Case:
    return read().replace(**details)


def of_file(path: Path, options: Options) -> list[CaseEntry]:
    if path.suffix.lower() != ".bin" and not arrays.describes_itself(path):
        return []
    return _entry(path, ARCHIVE, partial(_read_archive, path, options), [path])


def keeps_order(format: str, path: str | None) -> bool:
    """Whether the tensors come in the order in which they were saved, and not in that of their names."""
    return format == ARCHIVE and not str(path).lower().endswith(".safetensors")


def holds_a_case(path: Path) -> bool:
    """Whether an archive has several tensors. A damaged one may have had them."""
    try:
        values = arrays.read_all(path)
    except InputError:
        return True
    tensors = {name: value for name, value in values.items() if not isinstance(value, Scalar)}
    return len(tensors) > 1 and any(is_output_name(name) or not is_value(value) for name, value in tensors.items())


def _member_name(place: str) -> str:
    """The `eps` of `kwargs.eps` is an argument by its own name."""
    group = _ATTRIBUTE_GROUP.match(place)
    return argument_name(place[group.end() :] if group else place)


def _members(path: Path) -> dict[str, Any]:
    values = arrays.read_all(path)
    return {name: values[place] for name, place in renamed(values, _member_name).items()}


def _read_archive(path: Path, options: Options) -> Case:
    named = _members(path) if path.suffix.lower() in arrays.ARCHIVE_SUFFIXES else {}
    tensors = [name for name, value in named.items() if not isinstance(value, Scalar)]
    if len(tensors) == 1 and isinstance(error := named[tensors[0]], InputError):
        raise error
    if len(tensors) < 2 and not (tensors and options.arguments and tensors != [argument_name("")]):
        message = tr(
            'is one tensor, not a case; name each file, as x=a.npy y={file} --formula "exp(x)"', file=path.name
        )
        raise InputError(message)
    case = loose_case(_readable(_with_given(named, options), options), options)
    return case if path.suffix.lower() in arrays.TORCH_SUFFIXES else case.replace(lost=("strides", *case.lost))


def _with_given(stored: dict[str, Any], options: Options) -> dict[str, Any]:
    """`y=result` gives the member `result` another name, and `result=None` leaves it out, with whatever it holds."""
    named = dict(stored)
    for name, spec in options.arguments.items():
        parts = [member for member in stored if f"{member}_".startswith(f"{name}_")]
        if isinstance(spec, str) and spec == "None" and parts:
            left_out = [name] if name in stored else parts
            named = {member: value for member, value in named.items() if member not in left_out}
        else:
            named[name] = named.pop(spec) if isinstance(spec, str) and spec in named else spec
    return named


def _readable(named: dict[str, Any], options: Options) -> dict[str, Any]:
    """A member that cannot be read is passed over only if it is surely neither an argument nor an output."""
    readable = {name: value for name, value in named.items() if not isinstance(value, InputError)}
    output_is_known = any(map(is_output_name, readable))
    for name in named.keys() - readable.keys():
        needed = name in formula_words(options.formula) or is_output_name(name) or is_role(name)
        if needed or not (output_is_known and (options.formula or is_remark(name))):
            message = tr("{name!r}: {cause}, or leave it out with {name}=None", name=name, cause=str(named[name]))
            raise InputError(message)
    return readable


def array_folder(folder: Path, paths: Iterable[Path], options: Options) -> list[CaseEntry]:
    """A folder of files such as x.npy and y.npy, each named after its argument."""
    files = [path for path in paths if path.suffix.lower() in (".bin", *arrays.DESCRIBED_SUFFIXES)]
    return _entry(folder, FOLDER, partial(_read_folder, files, options), files) if files else []


def _read_folder(files: list[Path], options: Options) -> Case:
    """An archive among the files adds its numbers and strings. Its tensor, if it has one, takes the file's name."""
    stored: dict[str, Any] = {}
    for stem, path in renamed(files, lambda path: argument_name(path.stem)).items():
        members = _members(path) if path.suffix.lower() in arrays.ARCHIVE_SUFFIXES else {_UNNAMED[0]: path}
        values = {name: value for name, value in members.items() if is_value(value) and name not in _UNNAMED}
        stored |= values
        if len(values) < len(members):
            stored[stem] = path
    return _read_files(stored, None, options)


def ascend_c_sample(folder: Path, files: list[str], options: Options) -> list[CaseEntry]:
    """input/input_NAME.bin, output/output[_NAME].bin and output/golden[_NAME].bin."""
    if not os.path.isdir(folder / "input") or not os.path.isdir(folder / "output"):
        return []
    named = {identifier(p.stem.removeprefix("input_")): p for p in sorted((folder / "input").glob("*.bin"))}
    results = [p for p in sorted((folder / "output").glob("*.bin")) if not p.stem.startswith("golden")]
    if not named or not results:
        return []
    outputs = []
    for path in results:
        name = identifier(path.stem.removeprefix("output").lstrip("_") or "y")
        outputs.append(name := "out" if name in named else name)
        named[name] = path
        goldens = [f"golden_{name}.bin"]
        if len(results) == 1:
            goldens.append("golden.bin")
        named |= {f"{name}.golden": path.parent / file for file in goldens if (path.parent / file).is_file()}
    read = partial(_read_files, named, outputs, options)
    return _entry(folder, SAMPLE, read, list(named.values()))


def _read_files(stored: dict[str, Any], outputs: list[str] | None, options: Options) -> Case:
    arguments = _with_given(stored, options)
    files = {name: path for name, path in stored.items() if isinstance(path, Path) and name in arguments}
    lacking = options.dtype is None or options.shape is None
    for name, path in files.items():
        role = name.rpartition(".")[2]
        described = str(options.arguments.get(name, options.arguments.get(role, "")))
        if _starts_with_dtype(described):
            arguments[name] = f"{path}:{described}"
            arguments.pop(role if role != name else "", None)
        elif not described and role not in ("golden", "before") and not arrays.describes_itself(path) and lacking:
            message = tr(
                "{file} records no dtype or shape; "
                "give them for all files with --dtype and --shape, or for each, as {name}=float16:8x2048, or "
                "describe the files in a {manifest}",
                file=path.name,
                name=name,
                manifest=MANIFEST,
            )
            raise InputError(message)
    return loose_case(_readable(arguments, options), options, outputs)


def _starts_with_dtype(text: str) -> bool:
    try:
        return bool(canonical(text.partition(":")[0]))
    except InputError:
        return False
