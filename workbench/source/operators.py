"""The operators of a source tree, each with its declarations and its files."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from workbench.backends.aclnn.header import CParameter, signatures
from workbench.source.cpp import SourceFile, squashed
from workbench.source.declarations import Declaration, opdefs, protos
from workbench.source.files import Files, folder_of, is_header, is_kernel
from workbench.source.hit import Place


@dataclass(eq=False)
class SourceOperator:
    opdef: Declaration
    folder: Path
    proto: Declaration | None = None
    own_proto: bool = False  # false for a proto found only by name, which may be a namesake's
    files: list[SourceFile] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.opdef.name

    @property
    def kernel_files(self) -> list[SourceFile]:
        return [file for file in self.files if is_kernel(file)]


@dataclass(frozen=True)
class AclnnFunction:
    """An aclnn function, as a header declares it."""

    name: str  # without "aclnn"
    parameters: tuple[CParameter, ...]
    place: Place


class Tree:
    def __init__(self, root: Path) -> None:
        self.files = Files(root)
        self.operators = [SourceOperator(opdef, folder_of(file)) for file in self.files.all for opdef in opdefs(file)]
        self.protos = [proto for file in self.files.all for proto in protos(file)]
        self.entries = [entry for file in self.files.all if is_header(file) for entry in _entries(file)]
        self.named: dict[str, list[SourceOperator]] = defaultdict(list)
        self.owners: dict[SourceFile, list[SourceOperator]] = {}
        by_folder = defaultdict(list)
        for operator in self.operators:
            self.named[operator.name].append(operator)
            by_folder[operator.folder].append(operator)
        for folder, operators in by_folder.items():
            for file in self.files.by_folder[folder]:
                self.owners[file] = _owners(file, operators)
                for operator in self.owners[file]:
                    operator.files.append(file)
        for proto in self.protos:
            self._pair(proto, by_folder.keys())

    def _pair(self, proto: Declaration, operator_folders: Container[Path]) -> None:
        """Own folder first, since a tree may hold two operators of one name. Shared headers hold the other protos."""
        folder = folder_of(proto.place.file)
        namesakes = self.named.get(proto.name, [])
        for operator in namesakes:
            if operator.folder == folder and not operator.own_proto:
                operator.proto, operator.own_proto = proto, True
            elif operator.proto is None and folder not in operator_folders and len(namesakes) == 1:
                operator.proto = proto


def _entries(file: SourceFile) -> Iterator[AclnnFunction]:
    if "GetWorkspaceSize" not in file.raw:
        return
    for signature in signatures(file.code):
        place = Place(file, file.code.index(f"{signature.name}GetWorkspaceSize"))
        yield AclnnFunction(signature.name.removeprefix("aclnn"), signature.parameters, place)


def _owners(file: SourceFile, operators: list[SourceOperator]) -> list[SourceOperator]:
    """Where operators share a folder, a file is for those that it defines, else the one it is named after, else all."""
    defined = [operator for operator in operators if operator.opdef.place.file is file]
    named = [operator for operator in operators if squashed(file.path.stem).startswith(squashed(operator.name))]
    return defined or sorted(named, key=lambda operator: len(operator.name))[-1:] or operators
