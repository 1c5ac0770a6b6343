"""The C++ files under a folder: which operator's folder each is in, and what each includes."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from workbench.errors import InputError, blaming
from workbench.files import folders_under, protect
from workbench.messages import tr
from workbench.source.cpp import SourceFile

SUFFIXES = (".h", ".hh", ".hpp", ".c", ".cc", ".cpp", ".cxx", ".asc")
MAX_FILE_BYTES = 16 << 20
# Tests declare faulty operators on purpose, and builds hold copies. AI CPU definitions often omit their attributes.
_SKIPPED = {"test", "tests", "build", "build_out", "third_party", "op_kernel_aicpu"}
_PARTS = {"op_host", "op_kernel", "op_graph", "op_api", "op_proto", "op_tiling"}


class Files:
    def __init__(self, root: Path) -> None:
        if not root.is_dir():
            cause = tr("is a file") if root.exists() else tr("no such folder")
            message = tr(
                "{root}: {cause}; give a source tree, an operator's folder or a folder of aclnn headers",
                root=root,
                cause=cause,
            )
            raise InputError(message)
        self.root = root
        self.all = [SourceFile(path.relative_to(root), read(path)) for path in _walk(root)]
        self.by_folder: dict[Path, list[SourceFile]] = defaultdict(list)
        self._by_name: dict[str, list[SourceFile]] = defaultdict(list)
        self._includes: dict[SourceFile, list[SourceFile]] = {}
        for file in self.all:
            self.by_folder[folder_of(file)].append(file)
            self._by_name[file.path.name].append(file)

    def includes(self, file: SourceFile) -> list[SourceFile]:
        if file not in self._includes:
            named = (Path(found[1]) for found in file.find("include", r'#\s*include\s*"([^"]+)"'))
            self._includes[file] = [header for path in named if (header := self._locate(path, file))]
        return self._includes[file]

    def with_includes(self, files: Iterable[SourceFile]) -> list[SourceFile]:
        """The files and all that they include, nearest first."""
        reached = list(files)
        seen = set(reached)
        for file in reached:
            fresh = [header for header in dict.fromkeys(self.includes(file)) if header not in seen]
            seen.update(fresh)
            reached.extend(fresh)
        return reached

    def _locate(self, named: Path, includer: SourceFile) -> SourceFile | None:
        """Builds rearrange folders, so an include's path is only a hint: take the namesake that fits it best."""
        exact = Path(os.path.normpath(includer.path.parent / named))

        def fit(file: SourceFile) -> tuple[bool, int, int]:
            nearness = len(os.path.commonprefix([file.path.parts, includer.path.parts]))
            return file.path == exact, len(set(named.parts) & set(file.path.parts)), nearness

        return max(self._by_name.get(named.name, ()), key=fit, default=None)


def folder_of(file: SourceFile) -> Path:
    """The folder above `op_host`, `op_kernel` and the like; without one, the file's own."""
    parts = file.path.parent.parts
    return Path(*parts[: next((depth for depth, part in enumerate(parts) if part in _PARTS), len(parts))])


def is_header(file: SourceFile) -> bool:
    return file.path.suffix.lower().startswith(".h")


def is_kernel(file: SourceFile) -> bool:
    return "op_kernel" in file.path.parts or ("op_host" not in file.path.parts and "__aicore__" in file.raw)


def read(path: Path) -> str:
    protect(path)
    with blaming(path):
        if path.stat().st_size > MAX_FILE_BYTES:
            message = tr("is over {limit} MiB; check a folder that does not hold it", limit=MAX_FILE_BYTES >> 20)
            raise InputError(message)
        return path.read_text(encoding="utf-8-sig", errors="replace")


def _refuse(error: OSError) -> None:
    with blaming(error.filename):
        raise error


def _walk(root: Path) -> Iterator[Path]:
    for folder, folders, names in folders_under(root, _refuse):
        skipped = _SKIPPED | {"examples"} if _PARTS.intersection(folders) else _SKIPPED
        folders[:] = sorted(name for name in folders if name not in skipped and not name.startswith("."))
        paths = (folder / name for name in sorted(names) if name.lower().endswith(SUFFIXES))
        yield from (path for path in paths if path.is_file())
