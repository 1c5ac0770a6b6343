"""What a walk-through works on: its own example, or the reader's dump and backends."""

from __future__ import annotations

import dataclasses
import time
from pathlib import Path
from typing import Any

from workbench import backends
from workbench.backends import Backend, Emulator, Fault, Run
from workbench.case import Case
from workbench.errors import InputError
from workbench.examples import strided_mul
from workbench.examples.campaign import write_campaign
from workbench.experiments.chain import Link
from workbench.experiments.fix.verify import FIX
from workbench.experiments.investigation import Investigation
from workbench.messages import tr
from workbench.readers import load
from workbench.readers.files.table import SUFFIXES

_SMALL = (16, 96, 160)  # a transposed control that is quick to run


class NoBackend(Backend):
    """The example's device would say nothing true about another kernel, so every suspect stays untested."""

    name = "no backend"

    def run(self, case: Case, **switches: Any) -> Run:
        return Run("refused", case, tr("BACKEND is not set in the first cell"))


class CopiedFirst(Backend):
    """A Python kernel with a second route: its inputs are made contiguous, and that time counts too."""

    switches = {"contiguous": (False, True)}

    def __init__(self, kernel: Any) -> None:
        self._kernel = backends.backend(kernel)
        self.name = self._kernel.name

    def run(self, case: Case, **switches: Any) -> Run:
        if not self.settings(switches)["contiguous"]:
            return self._kernel.run(case)
        start = time.perf_counter()
        copied = strided_mul.with_contiguous_inputs(case)
        copying = time.perf_counter() - start
        run = self._kernel.run(copied)
        return dataclasses.replace(run, seconds=run.seconds and run.seconds + copying)


def _loaded(dump: str | Path | Case, **options: Any) -> Case:
    """By its whole path, so that an error shows the folder from which a relative one starts."""
    return dump if isinstance(dump, Case) else load(Path(dump).expanduser().absolute(), **options)


def verified(found: Investigation, fixed: Any) -> Investigation:
    """With the fix's verification, or the reason why there is none."""
    if fixed is not None and found.regression:
        return found.verify_fix(fixed)
    reason = tr("no fixed build was given") if fixed is None else tr("no failure was reproduced, so none was rerun")
    return found.with_links(Link(FIX, "", reason, "not tested"))


def set_up(
    example: Any, dump: str | Path | Case | None, backend: Any, fixed: Any, **options: Any
) -> tuple[Case, Any, Any]:
    """The case, the backend that runs it, and the backend with the fix, or None.

    `example` has `case()`, `device()` and `fixed_device()`. Its devices are never mixed with the reader's own.
    `options` are for `load`, so a dump that is already a `Case` must hold them itself.
    """
    if dump is None and backend is None:
        return example.case(), example.device(), fixed or example.fixed_device()
    case = example.case() if dump is None else _loaded(dump, **options)
    return case, backend or NoBackend(), fixed


def set_up_timing(dump: str | Path | Case | None, backend: Any, fixed: Any) -> tuple[Any, Any, list[Case], Any]:
    """The slow cases or the path of a table of timings, the backend, the controls, and the backend with the fix."""
    if dump is None and backend is None:
        rebuilt = strided_mul.ModelledMul(strided_mul.RULES["merged"], seed=1)
        return strided_mul.slow_cases(), strided_mul.ModelledMul(), strided_mul.controls(_SMALL), fixed or rebuilt
    if backend is None:
        if isinstance(dump, Case) or Path(str(dump)).suffix.lower() not in SUFFIXES:
            raise InputError(tr("a dump holds no times; set BACKEND, or set DUMP to a table of timings"))
        return dump, None, [], None
    if callable(backend) or str(backend).startswith("python:"):
        backend = CopiedFirst(backend)
    if dump is None:
        return strided_mul.slow_cases(), backend, strided_mul.controls(_SMALL), fixed
    return [_loaded(dump)], backend, [], fixed


def example_campaign() -> Path:
    """Written the first time, and kept, so that the commands in its report still work afterwards."""
    folder = Path("reports", "emulated_campaign")
    return folder if folder.exists() else write_campaign(folder)


def set_up_campaign(dump: str | Path | None, backend: Any, fixed: Any) -> tuple[Any, Any]:
    """The backend that runs a campaign's cases, and the backend with the fix, or None."""
    if dump is None and backend is None:
        narrowing = Fault(
            replace={"s0": "int32(float32(s0), saturate=True)"},
            when=lambda case, switches: all(tensor.dtype.kind == "i" for tensor in case.tensors.values()),
        )
        return Emulator(narrowing, name="aclnn"), fixed or Emulator(name=tr("aclnn with the fix"))
    return backend or NoBackend(), fixed
