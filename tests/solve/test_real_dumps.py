"""Outputs of real libraries, kept in dumps/, are explained bit for bit and for the right reason."""

from pathlib import Path

import numpy as np
import pytest

import workbench as wb

DUMPS = Path(__file__).parents[2] / "dumps"
# What each library does, worked out separately from the solver.
MECHANISMS = {
    "torch_foreach_mul_float16": "x * float16(s)",
    "torch_add_bfloat16": "t = bfloat16(alpha) * b; a + where(position() < 992, t, bfloat16(t))",
    "onnxruntime_pow_int64": "float64(base ** exponent)",
    "onnxruntime_reduce_sum_int32": "int32(sum(data, axis=1), saturate=True)",
    "numpy_sum_float16": "sum(x, axis=0, accumulate=float16)",
}


def stored(case, formula):
    return [np.ma.getdata(storage).tobytes() for storage in wb.emulate(case, formula).values()]


@pytest.mark.parametrize("name", MECHANISMS)
def test_the_dump_is_real_and_differs_from_its_formula(name):
    case = wb.load(DUMPS / name)
    assert not case.emulated and case.provenance["library"] and case.provenance["version"]
    assert (
        stored(case, MECHANISMS[name]) == [out.storage.tobytes() for out in case.outputs.values()] != stored(case, None)
    )


@pytest.mark.parametrize("name", MECHANISMS)
def test_the_dump_is_explained_bit_for_bit(name):
    case = wb.load(DUMPS / name)
    diagnosis = wb.diagnose(case, budget=60)
    assert (diagnosis.verdict, diagnosis.finding and diagnosis.finding.fit) == ("defect", "exact")
    assert stored(case, diagnosis.finding.formula) == stored(case, MECHANISMS[name])
