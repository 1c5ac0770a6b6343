"""A bias add that drops the end of each row, and an add whose offsets wrap at 16 bits. Emulated."""

from __future__ import annotations

import numpy as np

from workbench.backends import Emulator
from workbench.case import Case, Output
from workbench.messages import tr


def _unrun(name: str, shape: tuple[int, ...]) -> Case:
    random = np.random.default_rng(0)
    x, bias = (random.standard_normal(size, np.float32) for size in (shape, shape[-1]))
    return Case("x + bias", {"x": x, "bias": bias}, Output.blank("float32", shape), name=name, emulated=True)


def device() -> Emulator:
    """The loop over a row's blocks of 32 has no last, partial block."""
    return Emulator("where(position(-1) < size(-1) // 32 * 32, right, unwritten)", name=tr("bias add"))


def fixed_device() -> Emulator:
    return Emulator(name=tr("bias add with the fix"))


def case() -> Case:
    return device().run(_unrun("bias_add", (48, 211))).case


def large_case() -> Case:
    """From another kernel, which keeps the offset into `x` in a uint16."""
    wrapping = Emulator("remap(x, index() % 65536) + bias", name=tr("bias add"))
    return wrapping.run(_unrun("large_bias_add", (320, 250))).case
