import numpy as np
import pytest

import workbench as wb
from workbench.check.cases import is_sound, reproduces, wrong_elements
from workbench.formula.program import bind, format_program

f32 = np.float32
X = np.random.default_rng(0).uniform(0.5, 4, 1000).astype(f32)


def stepped(values, ulps):
    return (values.view(np.int32) + ulps).view(f32)


@pytest.mark.parametrize(
    ("formula", "values", "allowed", "refused"),
    [("x", X, 0, 1), ("x * x", X * X, 0, 3), ("exp(x)", np.exp(X.astype(float)).astype(f32), 3, 20)],
)
def test_the_bound_is_as_wide_as_the_function_needs(formula, values, allowed, refused):
    assert is_sound(wb.Case(formula, {"x": X}, stepped(values, allowed)))
    assert wrong_elements(wb.Case(formula, {"x": X}, stepped(values, refused)))["y"].all()


@pytest.mark.parametrize(("result", "sound"), [(2, True), (3, True), (4, False)])
def test_a_near_tie_may_round_either_way(result, sound):
    assert is_sound(wb.Case("rint(x / s)", {"x": f32([0.25]), "s": 0.1}, np.int8([result]))) == sound


@pytest.mark.parametrize(("result", "sound"), [(0, False), (1, True), (2, True), (3, False)])
def test_argmax_may_take_either_of_two_near_ties(result, sound):
    x = f32([0, 3, np.nextafter(f32(3), f32(4)), 1])
    assert is_sound(wb.Case("argmax(exp(x / 7))", {"x": x}, np.array(result))) == sound


def test_a_changed_gap_is_not_sound():
    before = np.zeros(2000, f32)
    after = before.copy()
    after[::2], after[1] = X, 1
    case = wb.Case("x", {"x": X}, after[::2], before=before)
    assert not is_sound(case) and not reproduces(case, "x") and not wrong_elements(case)["y"].any()


@pytest.mark.parametrize(
    ("formula", "result"),
    [("a + b - a", 1), ("sum(concatenate([a, b, -a]), keepdims=True)", 1), ("float32(a + b) - a", 0)],
)
def test_cancellation_is_settled_exactly(formula, result):
    case = wb.Case(formula, {"a": f32([1e30]), "b": f32([1])}, wb.Output.blank("float32", (1,)))
    assert wb.emulate(case)["y"].tolist() == [result]


def test_taking_by_position_is_an_index_map():
    x = X.reshape(100, 10)
    case = wb.Case("take(x, position(0) // 32 * 32, axis=0)", {"x": x}, wb.Output.blank("float32", x.shape))
    assert np.array_equal(wb.emulate(case)["y"], x[np.arange(100) // 32 * 32].ravel())


def test_stepwise_is_a_conversion_after_each_step():
    a = X.astype(np.float16)
    case = wb.Case("stepwise(a * a + a * 3 - a, float16)", {"a": a}, wb.Output.blank("float32", (1000,)))
    assert np.array_equal(wb.emulate(case)["y"], a * a + a * 3 - a)
    assert format_program(case, bind(case, case.formula)) == f"y = {case.formula}"
