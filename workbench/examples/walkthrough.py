"""What a walk-through works on: its own example, or the reader's dump and backends."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from workbench.backends import Backend, Emulator, Fault, Run
from workbench.case import Case
from workbench.examples import strided_mul
from workbench.examples.campaign import write_campaign
from workbench.messages import tr
from workbench.readers import load

_SMALL = (16, 96, 160)  # a transposed control that is quick to run


class NoBackend(Backend):
    """The example's device would say nothing true about another kernel, so every suspect stays untested."""

    name = "no backend"

    def run(self, case: Case, **switches: Any) -> Run:
        return Run("refused", case, tr("BACKEND is not set in the first cell"))


def set_up(example: Any, dump: str | Path | Case | None, backend: Any, fixed: Any) -> tuple[Case, Any, Any]:
    """The case, the backend that runs it, and the backend with the fix, or None.

    `example` has `case()`, `device()` and `fixed_device()`. Its devices are never mixed with the reader's own.
    """
    if dump is None and backend is None:
        return example.case(), example.device(), fixed or example.fixed_device()
    case = example.case() if dump is None else dump if isinstance(dump, Case) else load(dump)
    return case, backend or NoBackend(), fixed


def set_up_timing(dump: str | Path | None, backend: Any, fixed: Any) -> tuple[Any, Any, list[Case], Any]:
    """The slow cases or the path of a table of timings, the backend, the controls, and the backend with the fix."""
    if dump is None and backend is None:
        rebuilt = strided_mul.ModelledMul(strided_mul.RULES["merged"], seed=1)
        return strided_mul.slow_cases(), strided_mul.ModelledMul(), strided_mul.controls(_SMALL), fixed or rebuilt
    if dump is None:
        return strided_mul.slow_cases(), backend, strided_mul.controls(_SMALL), fixed
    return [load(dump)] if backend else dump, backend, [], fixed if backend else None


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
