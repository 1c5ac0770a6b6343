"""Find what a kernel really computed, and prove it."""

from __future__ import annotations

import importlib
from typing import Any

# Imported on first use, so that a quick diagnosis does not wait for pandas or matplotlib.
_PUBLIC = {
    "Case": "case",
    "Output": "case",
    "Scalar": "case",
    "Tensor": "case",
    "InputError": "errors",
    "set_language": "messages",
    "save": "trace.saved",
    "load": "readers",
    "emulate": "formula.evaluation.emulate",
    "run_emulated": "formula.evaluation.emulate",
    "Diagnosis": "solve.diagnosis",
    "Finding": "solve.diagnosis",
    "diagnose": "solve.diagnose",
    "assert_correct": "testing.assertion",
    "acted_as": "solve.scalars",
    "comparison": "compare.metrics",
    "backend": "backends",
    "triton_interpreter": "backends.triton.interpreter",
    "investigate": "experiments.investigate",
    "hunt": "experiments.hunt",
    "Investigation": "experiments.investigation",
    "load_investigation": "experiments.investigation",
    "summation_order": "experiments.summation_order",
    "study_routes": "experiments.slow_routes",
    "cases": "readers",
    "triage": "campaign",
    "check_source": "source",
    "report": "present.report",
    "render": "present.report",
    "Emulator": "backends",
    "Fault": "backends",
    "TtkReplay": "backends.ttk_replay",
    "write_campaign": "examples.campaign",
    "write_ttk": "readers.formats.ttk.write",
    "read_tensor": "readers.files.arrays",
    "conclusion": "present.excerpts",
    "evidence": "present.excerpts",
    "excerpt": "present.excerpts",
    "CampaignTable": "present.widgets.campaign",
    "DumpPicker": "present.widgets.picker",
    "HypothesisBench": "present.widgets.bench",
    "MismatchExplorer": "present.widgets.explorer",
    "SweepSlider": "present.widgets.sweep",
}
__all__ = list(_PUBLIC)


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module 'workbench' has no attribute {name!r}")  # not a message
    value = globals()[name] = getattr(importlib.import_module(f"workbench.{_PUBLIC[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
