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
from workbench.backends.write_back import dense_twin
from workbench.case import Case, Layout, Output
from workbench.case.dtypes import float_format, integer_range, kind_of, widen
from workbench.check.cases import is_sound, wrong_elements
from workbench.compare.distance import same_bits
from workbench.experiments.fix.regression import RegressionCase
from workbench.experiments.judge import FAILS, KnownDefect, judge
from workbench.formula.evaluation.emulate import emulate
from workbench.formula.primitives.convert import convert
from workbench.formula.program import formula_of

_FEWEST_TRIES = 3  # a kernel that keeps state may be right on its first call
_STEPS = 14  # of bisection: enough to find a float64 limit within a tenth of its distance
Values = dict[str, np.ndarray]  # by output, in the shape of its view


def reproducer(case: Case, how: RegressionCase, summary: str, suspected: KnownDefect | None) -> str:
    """The script's text. `how` gives the switches, the earlier calls and the number of tries.

    Everything that came from the user is inside one string literal.
    """
    name = f"{case.name} (emulated)" if case.emulated else case.name
    dense = dense_twin(case)
    record = {
        "about": [f"{name}: {formula_of(case) or case.op}", summary],
        "tries": max(how.tries, _FEWEST_TRIES),
        "earlier": [_call(earlier, how.switches) for earlier in how.earlier],
        "call": _call(case, how.switches),
        "dense": dense and _call(dense, how.switches),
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
    ranges = _accepted_ranges(case, {name: storage.data for name, storage in right.items()})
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
            **{key: _packed(values) for key, values in ranges[name].items()},
        }
    return answers


@np.errstate(all="ignore")
def _accepted_ranges(case: Case, right: Mapping[str, np.ndarray]) -> dict[str, Values]:
    """For each element, the values that the workbench accepts as rounding error.

    They are found by asking the usual check about trial outputs, so that the two cannot disagree.
    `right` holds each output's whole storage with the expected values in it.
    """
    exact = {name: output.over(right[name]).copy() for name, output in case.outputs.items()}
    a, b = (_furthest(case, right, exact, direction) for direction in (1, -1))
    zeros = {name: widen(values) == 0 for name, values in exact.items()}
    flipped = {name: np.where(zeros[name], _negated(values), values) for name, values in exact.items()}
    signed = _rejected(case, right, flipped)
    ranges = {}
    for name in case.outputs:
        in_order = widen(a[name]) <= widen(b[name])
        ranges[name] = {
            "lowest": np.where(in_order, a[name], b[name]),
            "highest": np.where(in_order, b[name], a[name]),
            "signed": signed[name] & zeros[name],  # a zero whose sign matters
        }
    return ranges


def _negated(values: np.ndarray) -> np.ndarray:
    return convert(-widen(values), values.dtype) if kind_of(values.dtype) == "float" else values


def _rejected(case: Case, right: Mapping[str, np.ndarray], trial: Values) -> Values:
    storages = {name: storage.copy() for name, storage in right.items()}
    for name, output in case.outputs.items():
        output.over(storages[name])[...] = trial[name]
    return wrong_elements(case.with_results(storages))


def _furthest(case: Case, right: Mapping[str, np.ndarray], exact: Values, direction: int) -> Values:
    """Bisect the logarithm of each element's error, all elements at once."""
    furthest = dict(exact)
    ends = {name: _exponent_range(output) for name, output in case.outputs.items()}
    for _ in range(_STEPS):
        middles = {name: (low + high) / 2 for name, (low, high) in ends.items()}
        trial = {name: _moved(exact[name], middles[name], direction) for name in exact}
        for name, rejected in _rejected(case, right, trial).items():
            low, high = ends[name]
            ends[name] = np.where(rejected, low, middles[name]), np.where(rejected, middles[name], high)
            furthest[name] = np.where(rejected, furthest[name], trial[name])
    return furthest


def _exponent_range(output: Output) -> tuple[np.ndarray, np.ndarray]:
    """The logarithms of an error too small to change any value, and of the largest error."""
    low, high = -1.0, 64.0
    if kind_of(output.dtype) == "float":
        form = float_format(output.dtype)
        low, high = form.min_exponent - form.mantissa - 2, np.log2(form.largest)
    return np.full(output.shape, low, float), np.full(output.shape, high, float)


def _moved(values: np.ndarray, exponents: np.ndarray, direction: int) -> np.ndarray:
    """Neighbours move in opposite directions, so that the errors do not look like a bias."""
    signs = direction * (1 - 2 * (np.arange(values.size) % 2)).reshape(values.shape)
    if kind_of(values.dtype) == "float":
        return convert(widen(values).astype(np.float64) + signs * 2.0**exponents, values.dtype)
    moved = widen(values).astype(np.longdouble) + signs * np.floor(2.0**exponents)
    return np.asarray(np.clip(moved, *integer_range(values.dtype))).astype(widen(values).dtype).astype(values.dtype)
