"""The verdict on PyTorch's and ONNX Runtime's own CPU kernels, which must not be accused without a real cause."""

import importlib
from collections import Counter

from stock import defects, sweep

import workbench as wb
from workbench.check.cases import reproduces, wrong_elements

_LIBRARIES = ("pytorch", "onnx_runtime", "cuda")
_FRESH = 10_000  # added to the seed, for data that the diagnosis has not seen


def _outcome(diagnosis, entry, dtype, fresh):
    """A defect is confirmed if a NumPy model gives the output, and the finding predicts it on fresh data."""
    if diagnosis.verdict not in ("defect", "unexplained"):
        return diagnosis.verdict
    if not defects.is_modelled(entry, dtype, diagnosis.case):
        return "accused without a known defect"
    if diagnosis.verdict == "unexplained":
        return "known defect, unexplained"
    return "confirmed defect" if reproduces(fresh, diagnosis.finding.formula) else "known defect, mispredicted"


def _outcomes(library, run):
    fresh = sweep.entries(library, run.seed + _FRESH)
    for number, entry, dtype, case in sweep.cases(library, run.seed, step=50 if run.quick else 1):
        diagnosis = wb.diagnose(case, progress=False)
        outcome = _outcome(diagnosis, entry, dtype, library.case_of(fresh[number], dtype))
        if outcome != "correct":
            mechanism, _ = defects.known(entry, dtype) or (diagnosis.summary, None)
            shapes = " ".join("x".join(map(str, tensor.shape)) for tensor in case.tensors.values())
            wrong = sum(marks.sum() for marks in wrong_elements(case).values())
            print(f"  {number:3} {case.op} {dtype} {shapes}: {outcome} ({mechanism}; {wrong:,} wrong)", flush=True)
        yield outcome


def stock(run):
    """every catalogue operator on PyTorch's and ONNX Runtime's CPU kernels, and on a GPU if there is one"""
    for name in _LIBRARIES:
        try:
            library = importlib.import_module(f"stock.{name}")
        except ModuleNotFoundError as missing:
            print(f"  {missing.name} is not available")
            continue
        counts = Counter(_outcomes(library, run))
        measured = ", ".join(f"{count:,} {outcome}" for outcome, count in counts.most_common())
        met = counts.keys() <= {"correct", "confirmed defect"}
        run.target(f"every {name} kernel is correct or has a confirmed defect", measured, met)
