"""The shortcuts for large tensors give what NumPy gives."""

import ml_dtypes
import numpy as np
import pytest

import workbench as wb
from workbench.formula.evaluation.evaluator import Evaluator
from workbench.formula.evaluation.selection import pick, scattered
from workbench.formula.program import bind


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.int16, ml_dtypes.float8_e5m2])
@np.errstate(all="ignore")
def test_a_function_of_one_narrow_input(dtype):
    x = np.random.default_rng(0).integers(0, 256, (1 << 10, 1 << 12), np.uint8).view(dtype)[:, ::2]
    wanted = np.where(x.astype(np.float64) > 0, x.astype(np.float64) * 3, -1).astype(np.float32)
    case = wb.Case("where(x > 0, x * s, -1)", {"x": x, "s": 3}, wb.Output.blank("float32", x.shape))
    np.testing.assert_array_equal(wb.emulate(case, exactly=False)["y"].data.reshape(x.shape), wanted)


MOVES = {
    "squeeze(t, axis=1)": lambda t, i: t[:, 0],
    "transpose(t, axes=(2, 1, 3, 0))": lambda t, i: t.transpose(2, 1, 3, 0),
    "reshape(t, (1, 40, 300, 1, 100))": lambda t, i: t.reshape(1, 40, 300, 1, 100),
    "t[:, 0, :, None]": lambda t, i: t[:, 0, :, None],
    "t[:, :, ::-1]": lambda t, i: t[:, :, ::-1],
    "take_along_axis(t, i, axis=2)[:, 0]": lambda t, i: np.take_along_axis(t, i, 2)[:, 0],
    "take(t, [39, 0, 17, 5] * 1, axis=0)": lambda t, i: t[[39, 0, 17, 5]],
}


@pytest.mark.parametrize("move", MOVES)
def test_a_part_of_a_move(move):
    random = np.random.default_rng(1)
    x, i = random.standard_normal((40, 1, 300, 100)), random.integers(-300, 300, (40, 1, 250, 1))
    wanted = MOVES[move](x * 2, i)
    case = wb.Case(f"t = x * 2; {move}", {"x": x, "i": i}, wanted)
    block = tuple(range(n // 3, n // 3 + min(n, 3)) if n > 4 else range(n) for n in wanted.shape)
    for selection in (block, scattered(wanted.shape, random.integers(0, wanted.size, 9))):
        evaluator = Evaluator(case, "y")
        evaluator.pinned = {None}  # as in a search, where a passing candidate is worked out only in part
        np.testing.assert_array_equal(
            evaluator.stored(bind(case, case.formula)["y"], selection), pick(wanted, selection)
        )


def test_a_fold_is_worked_out_in_blocks_as_large_as_those_of_any_scan():
    x = np.zeros((64, 4096), np.float32)
    case = wb.Case("x", {"x": x}, x)
    fold, scan = (bind(case, formula)["y"] for formula in ("fold(x, 0.5, 0)", "cumsum(x, -1)"))
    evaluator = Evaluator(case, "y")
    assert evaluator.block_size(fold) == evaluator.block_size(scan) >= 4096
