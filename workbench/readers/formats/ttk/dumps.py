"""Which files belong to which row: both dump naming schemes, and manual-data folders."""

from __future__ import annotations

import hashlib
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from workbench.errors import InputError
from workbench.messages import tr
from workbench.readers.guard import MAX_FOLDERS, dump_folders

RECORDED = "recorded"  # where `write_ttk` keeps a case's earlier results, apart from what TTK will dump
_DEPTH = 4
_FLAT = re.compile(r"(.+_(?:input|input_tensor|output|golden))_([0-9]{1,6})\.(bin|npy|pt)")
_IN_FOLDER = re.compile(
    r"(input|output|golden|scalar)_(?:([a-z][a-z_]*?)_)?([0-9]{1,6})_([a-z][a-z0-9_]*?)(__?shape_\w+)?\.(bin|npy|pt)"
)


@dataclass(frozen=True)
class File:
    path: Path
    dtype: str | None = None  # as the name has it
    is_storage: bool = False  # an input from a manual-data folder, rather than the view's elements
    copies: tuple[File, ...] = ()  # the same tensor in other file types, which may be from another run


NumberedFiles = dict[int, File]


@dataclass(frozen=True)
class Dump:
    """The files of one build of one case."""

    inputs: NumberedFiles = field(default_factory=dict)
    outputs: NumberedFiles = field(default_factory=dict)
    goldens: NumberedFiles = field(default_factory=dict)
    scalars: NumberedFiles = field(default_factory=dict)
    build: str = ""

    def paths(self) -> tuple[str, ...]:
        groups = self.inputs, self.outputs, self.goldens, self.scalars
        return tuple(str(each.path) for files in groups for file in files.values() for each in (file, *file.copies))

    @property
    def recorded(self) -> bool:
        return any(file.path.parent.parent.name == RECORDED for file in self.outputs.values())


def folder_name(name: str) -> str:
    """The folder in which TTK keeps a case."""
    if re.fullmatch(r"[A-Za-z0-9_.-]{1,120}", name) and name == name.strip("._"):
        return name
    stem = re.sub(r"[^A-Za-z0-9_.-]+", "_", name).strip("._") or "case"
    return f"{stem[:96]}-{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:12]}"


def is_dump_file(name: str) -> bool:
    return bool(_FLAT.fullmatch(name) or _IN_FOLDER.fullmatch(name))


def run_of_output(name: str) -> str | None:
    """What the output files of one run have in common, within their folder. None for any other file."""
    if (match := _FLAT.fullmatch(name)) and match[1].endswith("_output"):
        return match[1]
    if (match := _IN_FOLDER.fullmatch(name)) and match[1] == "output" and match[4] != "none":
        return match[2] or ""
    return None


class Index:
    """Every dump file a few levels under some folders, found in one pass."""

    def __init__(self, roots: Iterable[Path]) -> None:
        self.flat: dict[str, dict[Path, NumberedFiles]] = defaultdict(lambda: defaultdict(dict))
        self.folders: dict[str, dict[Path, list[re.Match[str]]]] = defaultdict(dict)
        for root in roots:
            for folder, names in itertools.islice(dump_folders(root, _DEPTH), MAX_FOLDERS):
                found = [match for name in _preferred_last(names) if (match := _IN_FOLDER.fullmatch(name))]
                if found:
                    self.folders[folder.resolve().name][folder.resolve()] = found
                for match in filter(None, map(_FLAT.fullmatch, _preferred_last(names))):
                    _add(self.flat[match[1]][folder.resolve()], int(match[2]), File(folder / match[0]))

    def dumps(self, prefix: str, mode: str) -> list[Dump]:
        """One for each build that left outputs; one without outputs if none did."""
        found: dict[tuple[str, str], dict[Path, NumberedFiles]] = defaultdict(dict)  # by role and build, then by folder
        for (role, build), stem in _flat_stems(mode):
            for folder, files in self.flat.get(f"{prefix}_{stem}", {}).items():
                found[role, build].setdefault(folder, files)
        for folder, matches in self.folders.get(folder_name(prefix), {}).items():
            manual = _is_manual(matches)
            for match in matches:
                role = match[1]
                build = match[2] if match[1] == "output" and match[2] else ""
                if match[4] != "none":
                    file = File(folder / match[0], match[4], manual and not match[2])
                    _add(found[role, build].setdefault(folder, {}), int(match[3]), file)
        builds = [build for role, build in found if role == "output"] or [""]
        return [_dump(found, build) for build in builds]


def _add(files: NumberedFiles, number: int, file: File) -> None:
    """The file that is added last is the one that is read."""
    earlier = files.get(number)
    if earlier is not None and earlier.path.name != file.path.name:
        file = replace(file, copies=(*earlier.copies, earlier))
    files[number] = file


def _preferred_last(names: list[str]) -> list[str]:
    """Only .pt keeps a view's storage, and .npy keeps more than .bin."""
    return sorted(names, key=lambda name: (name.endswith(".pt"), name.endswith(".npy")))


def _flat_stems(mode: str) -> list[tuple[tuple[str, str], str]]:
    if mode != "kernel":
        inputs = "input_tensor" if mode == "aclnn" else "input"
        return [(("input", ""), inputs), (("output", ""), "output"), (("golden", ""), "golden")]
    stems = [(("output", build), f"{build}_output") for build in ("dyn", "cst", "bin")]
    stems += [(("input", ""), "dyn_input"), (("golden", ""), "golden")]
    return stems + [
        ((role, ""), f"{geir}_{role}") for geir in ("geir", "geir_fail") for role in ("input", "output", "golden")
    ]


def _is_manual(matches: list[re.Match[str]]) -> bool:
    """Manual data and a dump name their inputs alike, though the first holds storages and the second views."""
    if any(match[1] == "scalar" or match[4] == "none" or match[5] for match in matches):
        return True
    return not any(match[1] == "output" or match[1] == "golden" and match[6] == "bin" for match in matches)


def _dump(found: dict[tuple[str, str], dict[Path, NumberedFiles]], build: str) -> Dump:
    runs = found.get(("output", build), {})
    runs = {folder: files for folder, files in runs.items() if folder.parent.name != RECORDED} or runs
    if len(runs) > 1:
        first, second, *_ = runs
        message = tr("has outputs in both {first} and {second}; choose one with --dumps", first=first, second=second)
        raise InputError(message)
    beside = next(iter(runs), None)

    def pick(role: str) -> NumberedFiles:
        """Files beside the outputs are surely from the same run, so they come ahead of manual data."""
        choices = found.get((role, ""), {})
        manual = [files for files in choices.values() if any(file.is_storage for file in files.values())]
        if beside not in choices and len(manual or choices) > 1:
            first, second, *_ = choices
            message = tr(
                "has {role} files in both {first} and {second}; choose with --dumps",
                role=role,
                first=first,
                second=second,
            )
            raise InputError(message)
        return choices[beside] if beside in choices else next(iter(manual or choices.values()), {})

    return Dump(pick("input"), next(iter(runs.values()), {}), pick("golden"), pick("scalar"), build)
