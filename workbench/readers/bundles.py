"""Tensors that come together but say nothing of their operator: archives, folders of arrays, Ascend C samples."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from workbench.case import Case
from workbench.case.folder import MANIFEST
from workbench.errors import InputError
from workbench.readers import arrays
from workbench.readers.elements import canonical
from workbench.readers.entry import TENSOR_SUFFIXES, Entry, Options, argument_name, identifier, of_case
from workbench.readers.loose import loose_case


def _entry(path: Path, format: str, read: Callable[[], Case], files: list[Path]) -> list[Entry]:
    return [of_case(path.resolve().name, format, path, read, files=tuple(map(str, files)))]


def _named(path: Path, case: Case) -> Case:
    return case.replace(name=path.resolve().name, path=str(path))


def of_file(path: Path, options: Options) -> list[Entry]:
    if path.suffix.lower() != ".bin" and not arrays.describes_itself(path):
        return []
    return _entry(path, "tensor file", partial(_read_archive, path, options), [path])


def _read_archive(path: Path, options: Options) -> Case:
    tensors = arrays.read_all(path) if arrays.describes_itself(path) else {}
    if len(tensors) < 2 and not (tensors and options.arguments and "" not in tensors):
        raise InputError(f'is one tensor, not a case; name each file, as x=a.npy y={path.name} --formula "exp(x)"')
    named: dict[str, Any] = {argument_name(name): tensor for name, tensor in tensors.items()}
    for name, spec in options.arguments.items():  # y=result gives the member `result` another name
        named[name] = named.pop(spec) if isinstance(spec, str) and spec in named else spec
    case = _named(path, loose_case(named, options))
    return case if path.suffix.lower() in arrays.TORCH_SUFFIXES else case.replace(lost=("strides", *case.lost))


def array_folder(folder: Path, options: Options) -> list[Entry]:
    """A folder of files such as x.npy and y.npy, each named after its argument."""
    files = [path for path in sorted(folder.iterdir()) if path.suffix.lower() in TENSOR_SUFFIXES]
    named = {argument_name(path.stem): path for path in files}
    return _entry(folder, "tensor files", partial(_read_files, folder, named, None, options), files) if files else []


def ascend_c_sample(folder: Path, files: list[str], options: Options) -> list[Entry]:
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
        goldens = [f"golden_{name}.bin", *["golden.bin"] * (len(results) == 1)]
        named |= {f"{name}.golden": path.parent / file for file in goldens if (path.parent / file).is_file()}
    read = partial(_read_files, folder, named, outputs, options)
    return _entry(folder, "Ascend C sample", read, list(named.values()))


def _read_files(folder: Path, files: dict[str, Path], outputs: list[str] | None, options: Options) -> Case:
    arguments: dict[str, Any] = files | dict(options.arguments)
    lacking = options.dtype is None or options.shape is None
    for name, path in files.items():
        role = name.rpartition(".")[2]
        described = str(options.arguments.get(name, options.arguments.get(role, "")))
        if _starts_with_dtype(described):
            arguments[name] = f"{path}:{described}"
            arguments.pop(role if role != name else "", None)
        elif not described and role not in ("golden", "before") and not arrays.describes_itself(path) and lacking:
            raise InputError(
                f"{path.name} records no dtype or shape; give them for all files with --dtype and --shape, "
                f"or for each, as {name}=float16:8x2048, or describe the files in a {MANIFEST}"
            )
    return _named(folder, loose_case(arguments, options, outputs))


def _starts_with_dtype(text: str) -> bool:
    try:
        return bool(canonical(text.partition(":")[0]))
    except InputError:
        return False
