"""An emulated TTK campaign to try triage on: 100 calls of a foreach multiply whose scalar passes through float32."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from workbench.case import Case, Output, Scalar, Shape, Tensor, dense_strides
from workbench.case.dtypes import dtype_named
from workbench.compare.standards import judge
from workbench.files import atomic
from workbench.formula.evaluation.emulate import run_emulated
from workbench.readers.formats.ttk import write
from workbench.readers.formats.ttk.draw import draw

OPERATOR = "aclnnForeachMulScalarList"
_FAULTY = "x * int32(float32(s), saturate=True)"
_FULL_RANGE = 1605116159
_SHAPES = ((64, 257), (8, 16, 31), (4099,), (33, 96), (3, 5, 7, 11), (128, 160), (7, 9))
_LAYOUTS = ("dense", "stepped", "transposed", "broadcast", "dense")
_WHOLE = (0, 1, 16, 1000, -3, 7)
_FRACTIONS = np.array([0.5, -1.25, 3.0, 0.1, 100.0], np.float32)
# The only two calls with a full-range scalar. That neither is contiguous is a coincidence.
_UNLUCKY = {17: ("stepped", (64, 257)), 62: ("broadcast", (8, 16, 31))}


def _view(layout: str, shape: Shape) -> tuple[Shape, int]:
    """Strides, and the size of the storage."""
    strides = dense_strides(shape)
    size = math.prod(shape)
    return {
        "dense": (strides, size),
        "stepped": (tuple(3 * step for step in strides), 3 * size),
        "transposed": (dense_strides(shape[::-1])[::-1], size),
        "broadcast": ((0, *strides[1:]), size // shape[0]),
    }[layout]


def _cases(seed: int) -> Iterator[Case]:
    random = np.random.default_rng(seed)
    names = ["int32"] * 24 + ["float32"] * 26 + ["float16"] * 24 + ["bfloat16"] * 24
    usual = zip(random.permutation(names), itertools.cycle(_LAYOUTS), itertools.cycle(_SHAPES))
    for number in range(100):
        name, layout, shape = ("int32", *_UNLUCKY[number]) if number in _UNLUCKY else next(usual)
        dtype = dtype_named(name)
        whole = name == "int32"
        strides, size = _view(layout, shape)
        value = _FULL_RANGE if number in _UNLUCKY else random.choice(_WHOLE if whole else _FRACTIONS).item()
        bounds = (-(2**31), 2**31 - 1) if whole else (-4, 4)
        tensors = [Tensor(dtype, shape, strides, 0, draw(dtype, size, bounds, random)) for _ in range(2)]
        blank = Output(dtype, shape, dense_strides(shape), 0, before=np.ones(math.prod(shape), dtype))
        inputs = {"x": tensors, "s": [Scalar.of(value, "int64" if whole else "float32")] * 2}
        yield Case("x * s", inputs, {"y": [blank] * 2}, op=OPERATOR, name=f"foreach_mul_{number:03}")


def write_campaign(path: str | Path, *, seed: int = 0) -> Path:
    """Write a new folder as TTK leaves one: cases.csv, result.csv and dump/CASE/ with inputs, outputs and goldens."""
    rows = []
    results = []
    with atomic(path) as folder:
        folder.mkdir()
        for case in _cases(seed):
            whole = case.inputs["x_0"].dtype == np.int32
            ran = run_emulated(case, _FAULTY if whole else None)
            goldens = [output.array for output in run_emulated(case).outputs.values()]
            binary = {"name": "binary"}
            ran = Case(None, ran.grouped(ran.inputs), ran.grouped(ran.outputs), golden=goldens, standard=binary)
            write.write_dump(folder / write.DUMP / case.name, ran)
            rows.append(write.row_of(case.name, case) | {"remark": "emulated"})
            judgement = judge(ran)
            results.append(rows[-1] | {"precision_status": "PASS" if judgement and judgement.passed else "FAIL"})
        write.write_rows(folder / write.TABLE, rows)
        write.write_rows(folder / "result.csv", results)
    return Path(path)
