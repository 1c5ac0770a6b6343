"""ForeachMulScalarList passes an integer scalar through float32. Emulated."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from workbench import demo
from workbench.backends import Emulator, Fault
from workbench.case import Case, Output
from workbench.messages import tr

MUL, ADD, DIV = "ForeachMulScalarList", "ForeachAddScalarList", "ForeachDivScalarList"


def _integers(case: Case, switches: Mapping[str, Any]) -> bool:
    return all(tensor.dtype.kind == "i" for tensor in case.tensors.values())


_DTYPES = Fault(  # not a message: the device's own words
    when=lambda case, switches: _integers(case, switches) and (case.op == DIV or case.tensors["x"].dtype != np.int32),
    refuse="161002: the dtype is not supported",
)
_NARROWING = Fault(replace={"s": "int32(float32(s), saturate=True)"}, when=_integers, op=(MUL, ADD))


def case() -> Case:
    """A stepped int32 slice times 1605116159. The layout is a coincidence, and the golden is wrong too."""
    return demo.narrowed_scalar().replace(op=MUL)


def device() -> Emulator:
    return Emulator(_DTYPES, _NARROWING, log=lambda case, switches: f"kernel {case.op}", name="aclnn")


def fixed_device() -> Emulator:
    """The scalar is carried as int32: only its low 32 bits matter."""
    carried = Fault(replace={"s": "int32(s)"}, when=_integers, op=(MUL, ADD))
    return Emulator(_DTYPES, carried, name=tr("aclnn with the fix"))


def routes() -> dict[str, Emulator]:
    """PyTorch on the same device sends integer tensors down a fallback, so it never meets the fault."""

    def log(case: Case, switches: Mapping[str, Any]) -> str:
        # not a message: the device's own words
        return f"per-tensor fallback; {case.op} is not called" if _integers(case, switches) else f"kernel {case.op}"

    return {"PyTorch": Emulator(log=log, name="PyTorch")}


def siblings() -> dict[str, Case]:
    """Each as its own tests call it, with a small scalar."""
    x = np.random.default_rng(0).integers(-1000, 1000, (8, 64))
    return {
        op: Case(formula, {"x": x.astype(dtype), "s": s}, Output.blank(dtype, x.shape), op=op, name=op)
        for op, formula, dtype, s in ((ADD, "x + s", "int32", 16), (DIV, "x / s", "float32", 16.0))
    }
