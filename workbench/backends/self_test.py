"""A few calls with known answers, to confirm that a backend passes arguments and reads results correctly."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from workbench.backends.base import Backend, Run
from workbench.case import Case
from workbench.messages import later, listed, tr

_SENTINEL = -777


@dataclass(frozen=True)
class SelfTestCheck:
    name: str
    outcome: Literal["passed", "refused", "failed"]
    detail: str = ""


def _calls() -> Iterator[tuple[str, Case, list[np.ndarray]]]:
    """Small multiples of 1/8, so that every correct kernel gives the same bits in any order."""
    a, b = (np.arange(1, 61, dtype=np.float32).reshape(2, 5, 6) / 8).copy()
    dense, gapped = np.full((5, 6), _SENTINEL, np.float32), np.full((5, 15), _SENTINEL, np.float32)[:, 2:14:2]

    def case(formula: str, op: str, inputs: dict, out: np.ndarray | list, **details: str) -> Case:
        return Case(formula, inputs, {"y": out}, before=out, op=op, name="self-test", **details)

    yield tr("dense"), case("a + b", "aclnnAdd", {"a": a.copy(), "b": b.copy()}, dense), [a + b]
    yield tr("strides and offsets"), case("a + b", "aclnnAdd", {"a": a.T.copy().T, "b": b}, gapped), [a + b]
    half = {"a": a.astype(np.float16), "b": b[0].astype(np.float16), "alpha": 2}
    yield tr("float16 and a scalar"), case("a + alpha * b", "aclnnAdd", half, dense.astype(np.float16)), [a + 2 * b[0]]
    yield tr("in place"), case("a + b", "aclnnInplaceAdd", {"a": a, "b": b.copy()}, a, inplace="a"), [a + b]
    rows = {"x": a, "dims": (1,), "keepDims": False}
    yield tr("attributes"), case("sum(x, axis=dims)", "aclnnReduceSum", rows, dense[:, 0].copy()), [a.sum(1)]
    lists = {"x": [a.copy(), b.copy()], "s": [np.float32(3), np.float32(0.5)]}
    yield tr("lists"), case("x * s", "aclnnForeachMulScalarList", lists, [dense, dense.copy()]), [a * 3, b / 2]


def _problem(run: Run, case: Case, answers: list[np.ndarray]) -> str:
    if run.status != "ok":
        return f"{run.status}: {run.message}"
    for (name, output), answer in zip(case.outputs.items(), answers):
        right = np.array(output.before)
        output.over(right)[...] = answer

        if wrong := np.count_nonzero(run.case.outputs[name].storage != right):
            return tr(
                "{wrong} of the {size} elements in the storage of {name} are wrong",
                wrong=wrong,
                size=right.size,
                name=name,
            )
    changes = [tr("changed its input {name}", name=name) for name in run.changed_inputs]
    return listed([*run.overruns, *changes], later("; "))


def self_test(backend: Backend) -> tuple[list[SelfTestCheck], dict[str, str]]:
    """The checks, and what the backend says of its library and device."""
    checks = []
    origin: dict[str, str] = {}
    for name, case, answers in _calls():
        run = backend.run(case)
        origin = origin or run.case.provenance
        if run.status == "refused":
            checks.append(SelfTestCheck(name, "refused", run.message))
        else:
            problem = _problem(run, case, answers)
            checks.append(SelfTestCheck(name, "failed" if problem else "passed", problem))
    return checks, {key: origin[key] for key in ("library", "device") if key in origin}
