"""What a live kernel is, and the helpers that draw its cases."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import workbench as wb
from workbench.check.cases import reproduces

f16, f32, i32 = np.float16, np.float32, np.int32
LIVE = {}


@dataclass
class Live:
    formula: str
    kernel: Callable
    draw: Callable  # from a generator and whether to fail: the inputs, and the output view or its shape
    depends_on: set
    smallest: int | None = None  # output elements; None where failure is not a property of the case

    def case(self, random, failing):
        inputs, out = self.draw(random, failing)
        if isinstance(out, str):
            return wb.Case(self.formula, inputs, inputs[out], inplace=out).with_inputs()
        out = out if isinstance(out, np.ndarray) else np.full(out, -77, next(iter(inputs.values())).dtype)
        return wb.Case(self.formula, inputs, out, before=out).with_inputs()

    def dump(self, random):
        device = wb.backend(self.kernel)
        case = self.case(random, True)
        return next(run for run in (device.run(case).case for _ in range(300)) if not reproduces(run, self.formula))


def live(build):
    LIVE[build.__name__] = build
    return build


def between(r, low, high, wanted=lambda n: True):
    return next(n for n in iter(lambda: int(r.integers(low, high)), None) if wanted(n))


def normal(r, *shape, dtype=f32):
    return r.standard_normal(shape).astype(dtype)


def small(r, *shape):
    return r.integers(1, 9, shape).astype(f32) * r.choice(np.array([-1, 1], f32), shape)


def one_missing(r, failing, count=2):
    """Which of a conjunction's conditions hold: all of them, or all but one."""
    missing = -1 if failing else r.integers(count)
    return [n != missing for n in range(count)]
