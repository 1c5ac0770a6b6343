"""Random edits in random formulas: the finding must predict inputs that the solver has not seen."""

import ml_dtypes
import numpy as np
import pytest

import workbench as wb
from workbench.compare.distance import same_bits

STEPS = ["({} + {})", "({} - {})", "({} * {})", "maximum({}, {})", "({} * s + {})", "(abs({}) - {})"]
ON_A_VALUE = ["float16({})", "bfloat16({})", "bfloat16({}, round='zero')", "float32({}, mantissa=10)", "(-{})"]
ON_AN_INPUT = ["remap({}, index() // 8 * 8, axis=1)", "remap({}, 0, axis=0)", "view({}, strides=(1, 37))"]
ON_THE_RESULT = [
    "where(position(-1) >= size(-1) // 16 * 16, unwritten, {})",
    "where(position(0) % 4 == 3, 0, {})",
    "where(position() // 256 % 2 == 1, before + {0}, {0})",
]


def planted(seed):
    """A formula, and the same formula with one edit."""
    r = np.random.default_rng(seed)
    right, wrong, place = "a", "a", r.integers(4)
    if place == 0:
        wrong = r.choice(ON_AN_INPUT).format(wrong)
    for number, name in enumerate("bcd"[: r.integers(1, 4)]):
        step = r.choice(STEPS)
        right, wrong = step.format(right, name), step.format(wrong, name)
        if number == 0 and place in (1, 2):
            wrong = r.choice(ON_A_VALUE).format(wrong)
    return str(right), str(r.choice(ON_THE_RESULT).format(wrong) if place == 3 else wrong)


def run(formula, edited, seed, dtype):
    r = np.random.default_rng(seed)
    inputs = {name: r.standard_normal((37, 83)).astype(dtype) for name in "abcd"} | {"s": float(r.uniform(1, 3))}
    blank = wb.Output.blank("float32", (37, 83))
    return wb.run_emulated(wb.Case(formula, inputs, blank, before=r.standard_normal(37 * 83, np.float32)), edited)


@pytest.mark.parametrize("seed", range(40))
def test_a_planted_edit_is_recovered(seed):
    formula, edited = planted(seed)
    dtype = (np.float32, np.float32, np.float16, ml_dtypes.bfloat16)[seed % 4]
    dump, fresh = (run(formula, edited, [seed, draw], dtype) for draw in (1, 2))
    diagnosis = wb.diagnose(dump, budget=120)
    unedited = run(formula, formula, [seed, 1], dtype)
    if np.array_equal(dump.outputs["y"].storage, unedited.outputs["y"].storage):  # as when float16 is rounded to itself
        assert diagnosis.verdict == "correct"
        return
    assert diagnosis.verdict == "defect" and diagnosis.finding.fit == "exact", edited
    predicted, actual = wb.emulate(fresh, diagnosis.finding.formula)["y"], fresh.outputs["y"].storage
    # Float32 steps may stand in for exact ones where this dump cannot tell them apart.
    assert same_bits(np.ma.getdata(predicted), actual).mean() > 0.999, (edited, diagnosis.finding.formula)
