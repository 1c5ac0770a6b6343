"""Eltwise reads its mode from the wrong attribute, and rounds once where its contract rounds at each step. Emulated."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from workbench.backends import Emulator, Fault
from workbench.case import Case, Output
from workbench.formula.program import formula_of
from workbench.messages import tr

PRODUCT, SUM, MAX = range(3)
_BUILDS = {"dynamic": (False, True)}  # constant-shape and dynamic-shape


def _with_the_count_as_mode(case: Case, switches: Mapping[str, Any]) -> str:
    return str(formula_of(case.with_inputs(mode=case.scalars["N"].value)))


def _rounded_once(case: Case, switches: Mapping[str, Any]) -> str:
    first, *rest = case.lists["x"]
    for member in rest:
        first = f"float32({first} {'*' if case.scalars['mode'].value == PRODUCT else '+'} {member})"
    return first


def _invalid(case: Case, switches: Mapping[str, Any]) -> bool:
    return case.scalars["N"].value > MAX


_SHIFTED = Fault(when=_invalid, refuse="invalid mode"), Fault(_with_the_count_as_mode)
_WIDENED = Fault(_rounded_once, when=lambda case, switches: case.scalars["mode"].value != MAX)


def device() -> Emulator:
    """The tiling reads attribute 0 as the mode, and N sits there."""
    return Emulator(*_SHIFTED, switches=_BUILDS, name=tr("Eltwise as released"))


def widening_device() -> Emulator:
    """With the attributes corrected. It still accumulates in float32."""
    return Emulator(_WIDENED, switches=_BUILDS, name=tr("Eltwise with its attributes fixed"))


def fixed_device() -> Emulator:
    return Emulator(switches=_BUILDS, name=tr("Eltwise with both fixes"))


def unrun(count: int, mode: int = SUM, dtype: str = "float16") -> Case:
    output = Output.blank(dtype, (16, 96))
    random = np.random.default_rng(count)
    members = [random.standard_normal(output.shape).astype(output.dtype) for _ in range(count)]
    inputs = {"x": members, "N": count, "mode": mode}
    return Case(None, inputs, output, op="cann.Eltwise", name=f"eltwise_of_{count}", emulated=True)


def case() -> Case:
    """A sum of two tensors, as the released build ran it."""
    return device().run(unrun(2)).case


def many_inputs() -> Case:
    """A float16 sum of eight tensors, as the build with its attributes fixed ran it."""
    return widening_device().run(unrun(8)).case
