"""An add that now and then stores a tile before computing it, and a sum whose workspace is not cleared. Emulated."""

from __future__ import annotations

import numpy as np

from workbench.backends import Emulator, Fault
from workbench.case import Case, Output
from workbench.check.cases import is_sound
from workbench.messages import tr


def device() -> Emulator:
    """A barrier is missing between the copy in and the copy out."""
    return Emulator(Fault("where(raced, a, right)", chance=0.5), tile=256, name=tr("pipelined add"))


def fixed_device() -> Emulator:
    return Emulator(name=tr("pipelined add with the barrier"))


def case() -> Case:
    """The first run that failed."""
    a, b = (np.random.default_rng(seed).standard_normal(4096, np.float32) for seed in range(2))
    unrun = Case("a + b", {"a": a, "b": b}, Output.blank("float32", a.shape), name="pipelined_add")
    racing = device()
    while is_sound(ran := racing.run(unrun).case):
        pass
    return ran


def stale_device() -> Emulator:
    """Each call starts from the totals that the call before it left in the workspace."""
    return Emulator("right + last_y", name=tr("row sum"))


def stale_case() -> Case:
    """The second of two calls."""
    first, second = np.random.default_rng(0).standard_normal((2, 32, 48), np.float32)
    unrun = Case("sum(x, axis=-1)", {"x": first}, Output.blank("float32", (32,)), name="row_sum")
    stale = stale_device()
    stale.run(unrun)
    return stale.run(unrun.with_inputs(x=second)).case
