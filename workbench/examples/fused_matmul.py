"""A batched matrix product fused with its bias: where it rounds, and which switches make it fail. Emulated."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from workbench.backends import Emulator, Fault
from workbench.case import Case, Output
from workbench.messages import tr

SWITCHES = {"fusion": (True, False), "dynamic": (False, True)}
DYNAMIC = {"dynamic": True}


def _transposed(case: Case) -> bool:
    operands = case.tensors["a"], case.tensors["b"]
    return any(min(t.shape[-2:]) > 1 and 0 < t.strides[-2] < t.strides[-1] for t in operands)


def _separate_kernels(case: Case, switches: Mapping[str, Any]) -> str:
    narrow = case.tensors["a"].dtype.name
    return f"{narrow}({narrow}(a @ b) + bias)"


def _kernel(case: Case, switches: Mapping[str, Any]) -> str:
    return "kernel: fused BatchMatMul+Add+Cast" if switches["fusion"] else "kernels: BatchMatMul, Add, Cast"


_UNFUSED = Fault(_separate_kernels, when=lambda case, switches: not switches["fusion"])
_AT_ENTRY = Fault(  # not a message: the device's own words
    when=lambda case, switches: switches["fusion"] and switches["dynamic"] and _transposed(case),
    refuse="the fused kernel failed at entry",
)


def device() -> Emulator:
    """Fused, the epilogue is widened to float32. Unfused, each kernel stores its result in the operands' dtype."""
    return Emulator(_AT_ENTRY, _UNFUSED, switches=SWITCHES, log=_kernel, name=tr("graph compiler"))


def fixed_device() -> Emulator:
    """It takes the transposed operand, and keeps float32 between separate kernels too."""
    return Emulator(switches=SWITCHES, log=_kernel, name=tr("graph compiler with the fix"))


def unrun(rows: int = 50, *, transposed: bool = False) -> Case:
    """The formula is the compiler's rule: float16 operands, and no rounding before the float32 result."""
    random = np.random.default_rng(rows)
    a, b = ((random.integers(-64, 65, shape) / 8).astype(np.float16) for shape in ((12, rows, 64), (12, 32, 64)))
    b = b.transpose(0, 2, 1)
    bias = random.standard_normal(32).astype(np.float16)
    inputs = {"a": a, "b": b if transposed else b.copy(), "bias": bias}
    output = Output.blank("float32", (12, rows, 32))
    return Case("a @ b + bias", inputs, output, name="batch_matmul_add_cast", emulated=True)


def case() -> Case:
    """A transposed operand. Run with the switches `DYNAMIC`, it is refused, so it has no output."""
    return unrun(transposed=True)


def unfused_dump() -> Case:
    """A dump whose roundings are not where the rule puts them."""
    return device().run(unrun(), fusion=False).case
