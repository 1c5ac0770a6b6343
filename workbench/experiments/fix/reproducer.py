"""A failing case as one Python file that needs only NumPy, and ml_dtypes for the types that NumPy lacks.

The file is `script.py` with the case's record filled in.
"""

from __future__ import annotations

import base64
import json
import pprint
import zlib
from collections.abc import Mapping
from importlib import resources
from typing import Any

import numpy as np

from workbench.backends import Run
from workbench.backends.memory import number
from workbench.case import Case, Layout
from workbench.check.cases import is_sound
from workbench.compare.distance import same_bits
from workbench.experiments.fix.regression import RegressionCase
from workbench.experiments.fix.tolerance import accepted_ranges
from workbench.experiments.judge import FAILS, KnownDefect, judge
from workbench.formula.evaluation.emulate import emulate
from workbench.formula.program import formula_of

_FEWEST_TRIES = 3  # a kernel that keeps state may be right on its first call


def reproducer(case: Case, how: RegressionCase, summary: str, suspected: KnownDefect | None) -> str:
    """The script's text. `how` gives the switches, the earlier calls and the number of tries.

    Everything that came from the user is inside one string literal.
    """
    name = f"{case.name} (emulated)" if case.emulated else case.name
    record = {
        "about": [f"{name}: {formula_of(case) or case.op}", summary],
        "tries": max(how.tries, _FEWEST_TRIES),
        "earlier": [_call(earlier, how.switches) for earlier in how.earlier],
        "call": _call(case, how.switches),
        "answers": _answers(case, suspected),
    }
    script = resources.files(__package__).joinpath("script.py").read_text(encoding="utf-8")
    return script.replace('RECORD = "{}"', f"RECORD = {pprint.pformat(json.dumps(record), width=116)}")


def _packed(values: np.ndarray) -> str:
    return base64.b64encode(zlib.compress(np.ascontiguousarray(values).tobytes())).decode()


def _view(layout: Layout) -> dict:
    return {
        "shape": list(map(int, layout.shape)),
        "strides": list(map(int, layout.strides)),
        "offset": int(layout.offset),
    }


def _call(case: Case, switches: Mapping[str, Any]) -> dict:
    storages = {name: tensor.storage for name, tensor in case.tensors.items()}
    outputs = {}
    for name, output in case.outputs.items():
        storage = output.inplace or (f"the output {name}" if name in storages else name)
        if not output.inplace:
            storages[storage] = np.zeros(output.storage_size, output.dtype) if output.before is None else output.before
        outputs[name] = _view(output) | {"storage": storage}
    return {
        "storages": {name: {"dtype": values.dtype.name, "data": _packed(values)} for name, values in storages.items()},
        "tensors": {name: _view(tensor) for name, tensor in case.tensors.items()},
        "outputs": outputs,
        "scalars": {name: number(scalar) for name, scalar in case.scalars.items()},
        "lists": case.lists,
        "switches": dict(switches),
    }


def _answers(case: Case, suspected: KnownDefect | None) -> dict:
    right = emulate(case)
    ranges = accepted_ranges(case, {name: storage.data for name, storage in right.items()})
    within_range = case.has_run and is_sound(case) and judge(Run("ok", case), suspected).outcome == FAILS
    answers = {}
    for name, output in case.outputs.items():
        expected = output.over(right[name].data)
        recorded = output.array if case.has_run else expected
        answers[name] = {
            "expected": _packed(expected),
            "recorded": _packed(recorded),
            "unknown": _packed(output.over(np.ma.getmaskarray(right[name]))),
            "within_range": bool(within_range and not same_bits(recorded, expected).all()),
            **{key: _packed(values) for key, values in vars(ranges[name]).items()},
        }
    return answers
