"""Where a result came from, and how to get it again."""

from __future__ import annotations

import hashlib
import platform
from collections.abc import Iterator, Mapping

import ml_dtypes
import numpy as np

from workbench.case import Case
from workbench.case.dtypes import bytes_of
from workbench.present.document import Block, Cell, Code, Facts, Section, Table

EMULATED = "emulated, not from a device"


def version() -> str:
    from importlib import metadata

    try:
        return metadata.version("kernel-forensics-workbench")
    except metadata.PackageNotFoundError:
        return "(not installed)"


def title_of(case: Case) -> str:
    return case.name + " (emulated)" * (case.emulated and "emulated" not in case.name)


def provenance(case: Case | None, facts: Mapping[str, Cell] | None = None) -> Section:
    """The closing section of a report. `facts` adds rows, such as the backend and the seed."""

    def blocks() -> Iterator[Block]:
        libraries = f"Python {platform.python_version()}, NumPy {np.__version__}, ml_dtypes {ml_dtypes.__version__}"
        tool = f"workbench {version()}; {libraries}; {platform.system()} {platform.machine()}"
        yield Facts([*(_origin(case) if case else ()), *(facts or {}).items(), ("examined with", tool)])
        if case:
            yield Table(("data", "bytes", "SHA-256"), list(hashes(case)))

    return Section("Provenance", blocks, detail=True, folded=True, part="environment")


def _origin(case: Case) -> Iterator[tuple[str, Cell]]:
    yield (
        "data",
        EMULATED if case.emulated else "taken as real: not marked as emulated",
    )
    yield "loaded from", case.path and Code(str(case.path))
    yield "operator", case.op
    yield from ((str(key), str(value)) for key, value in case.provenance.items())
    yield "not in the dump", ", ".join(map(str, case.lost))


def hashes(case: Case) -> Iterator[tuple[Cell, ...]]:
    """Each storage's name, size in bytes and SHA-256: for a case folder, those of its files."""
    storages: list[tuple[str, np.ndarray | None]] = [(name, tensor.storage) for name, tensor in case.tensors.items()]
    for name, output in case.outputs.items():
        storages.append((f"{name}, before", None if output.inplace else output.before))
        storages += [(f"{name}, after", output.storage), (f"{name}, golden", output.golden)]
    for label, storage in storages:
        if storage is not None:
            digest = hashlib.sha256(bytes_of(storage).data)
            yield label, storage.nbytes, Code(digest.hexdigest())
