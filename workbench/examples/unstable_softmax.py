"""A softmax that does not subtract the row's maximum, and a ReLU that swallows NaN. Emulated."""

from __future__ import annotations

import numpy as np

from workbench.backends import Emulator
from workbench.case import Case, Output
from workbench.messages import tr


def device() -> Emulator:
    return Emulator("e = float32(exp(x)); float32(e / float32(sum(e, axis=-1, keepdims=True)))", name="softmax")


def fixed_device() -> Emulator:
    return Emulator(name=tr("softmax with the fix"))


def case() -> Case:
    """Attention scores, a few of which are large."""
    x = np.random.default_rng(0).normal(0, 4, (48, 64)).astype(np.float32)
    x[[5, 21, 22, 40], [9, 50, 3, 33]] = 93, 120, 101, 97
    unrun = Case("softmax(x, axis=-1)", {"x": x}, Output.blank("float32", x.shape), name="attention_softmax")
    return device().run(unrun).case


def relu_case() -> Case:
    """From another kernel, whose comparison sends NaN down the wrong branch."""
    x = np.random.default_rng(0).standard_normal((16, 64)).astype(np.float16)
    x.flat[::97] = np.nan
    unrun = Case("maximum(x, 0)", {"x": x}, Output.blank("float16", x.shape), name="relu")
    return Emulator("where(x > 0, x, 0)", name="ReLU").run(unrun).case
