"""A Mul that is slow where a broadcast reads a sparse operand again and again, as a cost model.

Nothing here was measured. The model's constants were chosen to give the ratios that were published for an
Ascend 950: copying first is 4.4 and 1.7 times faster for the two slow cases, and about half as fast for a large
transpose. So it shows how a study goes, and is no evidence about any device.
"""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from workbench.backends import Backend, Emulator, Run
from workbench.case import Case, Output, Shape, Tensor
from workbench.experiments.slow_routes.layouts import describe_operands, filled
from workbench.experiments.slow_routes.rules import RoutingRule
from workbench.messages import tr

RULES = {
    "proposed": "factor >= 8 and numel >= 256 and run < 32",
    "merged": "factor >= 320 and numel >= 512 and run < 32 and gather >= 24",
}
_LAUNCH = 4e-6  # seconds, as are the next four
_COPY_LAUNCH = 3e-6
_PER_ELEMENT = 6e-12
_PER_COPIED = 8e-12
_PER_FETCH = 35e-12
_FETCHED_BYTES = 128  # runs that lie closer than this share a fetch
_NOISE = 0.02
_FLOAT32 = np.dtype(np.float32)


class ModelledMul(Backend):
    """Emulated values, modelled times and a log in CANN's words. With a `rule`, a library rebuilt to use it."""

    emulated = True
    switches = {"contiguous": (False, True)}

    def __init__(self, rule: RoutingRule | str | None = None, *, seed: int = 0) -> None:
        self.rule = None if rule is None else RoutingRule(str(rule))
        self.name = tr("cost model") if rule is None else tr("cost model, rebuilt")
        self._random = np.random.default_rng(seed)
        self._last: tuple[Case | None, dict[bool, Run]] = (None, {})

    def run(self, case: Case, **switches: Any) -> Run:
        copies = self.settings(switches)["contiguous"] or bool(self.rule and self.rule.reroutes(case))
        if self._last[0] is not case:  # a study runs one case many times over, and only the time changes
            self._last = (case, {})
        if copies not in (runs := self._last[1]):
            runs[copies] = Emulator(name=self.name).run(with_contiguous_inputs(case) if copies else case)
        contiguous = copies or all(tensor.contiguous for tensor in case.tensors.values())
        log = f"[modelled] {'OPS_MATH_CUSTOM' if self.rule else 'OPS_MATH'} Mul inputAllContiguous:{contiguous:d}"
        seconds = modelled_seconds(case, copies) * self._random.lognormal(0, _NOISE)
        return dataclasses.replace(runs[copies], seconds=seconds, log=log)


def with_contiguous_inputs(case: Case) -> Case:
    overwritten = {output.inplace for output in case.outputs.values()}
    strided = {
        name: tensor for name, tensor in case.tensors.items() if not tensor.contiguous and name not in overwritten
    }
    return case.with_inputs(**{name: Tensor.of(np.array(tensor.array, order="C")) for name, tensor in strided.items()})


def modelled_seconds(case: Case, copies: bool) -> float:
    seconds = _LAUNCH + _PER_ELEMENT * sum(output.size for output in case.outputs.values())
    for tensor, operand in zip(case.tensors.values(), describe_operands(case)):
        fetches = operand.numel / operand.run * min(operand.gather * tensor.dtype.itemsize / _FETCHED_BYTES, 1)
        if not copies:
            seconds += _PER_FETCH * fetches * operand.factor
        elif not tensor.contiguous:
            seconds += _COPY_LAUNCH + _PER_FETCH * fetches + _PER_COPIED * operand.numel
    return seconds


def _mul(name: str, a: Tensor, b: Tensor) -> Case:
    result = Output.blank(_FLOAT32, np.broadcast_shapes(a.shape, b.shape))
    return Case("a * b", {"a": a, "b": b}, result, name=name)


def _table(rows: int, pitch: int) -> Tensor:
    """The last column of a table, as a rotary embedding slices it."""
    return filled(_FLOAT32, (1, rows, 1), (rows * pitch, pitch, 1), pitch - 1)


def slow_cases() -> list[Case]:
    sizes = ((4800, 65), (688, 33))
    return [_mul(f"table of {n}", filled(_FLOAT32, (381, n, 1)), _table(n, pitch)) for n, pitch in sizes]


def controls(transposed: Shape = (80, 381, 640)) -> list[Case]:
    """Calls that must stay on the strided route."""
    planes, rows, columns = transposed
    dense = filled(_FLOAT32, transposed)
    box = (64, 381, 96)
    return [
        _mul("table of 32", filled(_FLOAT32, (381, 32, 1), (4128, 129, 1), 128), _table(32, 33)),
        _mul("outer transpose", dense, filled(_FLOAT32, transposed, (columns, planes * columns, 1))),
        _mul("inner transpose", dense, filled(_FLOAT32, transposed, (rows * columns, 1, rows))),
        _mul("padded slice", filled(_FLOAT32, box), filled(_FLOAT32, box, (381 * 128, 128, 1))),
        _mul("expanded", filled(_FLOAT32, box), filled(_FLOAT32, box, (0, 96, 1))),
    ]
