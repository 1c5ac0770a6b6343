"""Where a result came from, and how to get it again."""

from __future__ import annotations

import hashlib
import platform
from collections.abc import Iterator, Mapping

import ml_dtypes
import numpy as np

from workbench.case import Case
from workbench.case.dtypes import bytes_of
from workbench.messages import listed, tr
from workbench.present.document import Block, Cell, Code, Facts, Grid, Section
from workbench.present.phrases import data_row, marked_if_emulated, term


def version() -> str:
    from importlib import metadata

    try:
        return metadata.version("kernel-forensics-workbench")
    except metadata.PackageNotFoundError:
        return tr("(not installed)")


def title_of(case: Case, emulated_backend: bool = False) -> str:
    return marked_if_emulated(case.name, (case.emulated or emulated_backend) and "emulated" not in case.name)


def provenance(case: Case | None, facts: Mapping[str, Cell] | None = None) -> Section:
    """The closing section of a report. `facts` adds or replaces rows, such as the backend and the seed."""

    def blocks() -> Iterator[Block]:
        libraries = f"Python {platform.python_version()}, NumPy {np.__version__}, ml_dtypes {ml_dtypes.__version__}"
        tool = f"workbench {version()}; {libraries}; {platform.system()} {platform.machine()}"
        rows = {**dict(_origin(case) if case else ()), **(facts or {}), tr("examined with"): tool}
        yield Facts(list(rows.items()))
        if case:
            table = Grid((tr("data"), tr("bytes"), "SHA-256"), list(hashes(case)))
            yield Section(tr("Checksums of the data"), [table], attached=True)

    return Section(tr("Provenance"), blocks, detail=True, folded=True, part="environment")


def recorded(case: Case) -> dict[str, Cell]:
    """What the dump or the backend says about where the case ran, such as the chip and the CANN version."""
    return {term(str(key)): str(value) for key, value in case.provenance.items()}


def _origin(case: Case) -> Iterator[tuple[str, Cell]]:
    yield data_row(case.emulated)
    yield tr("operator"), case.op
    yield from recorded(case).items()
    yield tr("loaded from"), case.path and Code(str(case.path))
    yield tr("not in the dump"), listed(term(str(part)) for part in case.lost)


def hashes(case: Case) -> Iterator[tuple[Cell, ...]]:
    """Each storage's name, size in bytes and SHA-256: for a case folder, those of its files."""
    storages: list[tuple[str, np.ndarray | None]] = [(name, tensor.storage) for name, tensor in case.tensors.items()]
    for name, output in case.outputs.items():
        storages += [
            (tr("{name}, before", name=name), None if output.inplace else output.before),
            (tr("{name}, after", name=name), output.storage),
            (tr("{name}, golden", name=name), output.golden),
        ]
    for label, storage in storages:
        if storage is not None:
            digest = hashlib.sha256(bytes_of(storage).data)
            yield label, storage.nbytes, Code(digest.hexdigest())
