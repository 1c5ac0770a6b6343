"""A finding is told in the author's names, with the line and the statement that differ."""

import inspect

import numpy as np
import pytest
from kernels.parts import bf16, f16, f32, normal

import workbench as wb

values = np.random.default_rng(5)
X, W = normal(values, 24, 40), normal(values, 40)


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    (number,) = [first + offset for offset, line in enumerate(lines) if text in line]
    return __file__, number


def normalised(x, w):
    power = (x * x).mean(-1, keepdims=True)
    unit = x / np.sqrt(power + 1e-6)
    scaled = unit * w
    return np.tanh(scaled), scaled.sum(-1)


def with_narrow_power():
    power = (X * X).mean(-1, keepdims=True).astype(bf16).astype(f32)
    scaled = X / np.sqrt(power + f32(1e-6)) * W
    return {"y": np.tanh(scaled), "total": scaled.sum(-1)}


def test_a_fault_in_a_shared_value_is_reported_once_with_its_line():
    diagnosis = wb.diagnose(wb.Case(None, {"x": X, "w": W}, with_narrow_power(), reference=normalised))
    (cause,) = [cause for cause in diagnosis.finding.causes if not cause.sound]
    assert cause.summary.endswith("power passes through bfloat16")
    assert diagnosis.finding.lines[0] == line_of(normalised, "power = ")
    (change,) = diagnosis.finding.changes
    assert change.source == "power = (x * x).mean(-1, keepdims=True)"
    assert (change.before, change.after) == (
        "power = mean(x * x, axis=-1, keepdims=True)",
        "power = bfloat16(mean(x * x, axis=-1, keepdims=True))",
    )
    text = wb.render(diagnosis, "text")
    assert change.source in text and change.after in text and "tanh" not in text


def test_a_formula_keeps_its_assignments():
    formula = (
        "power = mean(x * x, -1, True); scaled = x / sqrt(power + 1e-6) * w; y = tanh(scaled); total = sum(scaled, -1)"
    )
    finding = wb.diagnose(wb.Case(formula, {"x": X, "w": W}, with_narrow_power())).finding
    assert [change.after for change in finding.changes] == ["power = bfloat16(mean(x * x, axis=-1, keepdims=True))"]
    assert finding.lines == [] and "scaled = " in finding.formula


def recurrence(x, w):
    state, states = np.zeros_like(w), []
    for row in x:
        kept = state * w
        state = np.tanh(kept + row)
        states.append(state)
    return np.stack(states)


def test_a_fault_in_a_loop_is_one_cause():
    state, states = np.zeros_like(W), []
    for row in X:
        states.append(state := np.tanh(state + row))
    diagnosis = wb.diagnose(wb.Case(None, {"x": X, "w": W}, np.stack(states), reference=recurrence))
    assert len([cause for cause in diagnosis.finding.causes if not cause.sound]) == 1
    assert line_of(recurrence, "kept = ") in diagnosis.finding.lines


def gated(a, b, c):
    gate = a * b
    mixed = gate + c
    return mixed * a


A, B, C = (normal(values, 30, 50, dtype=f16) for _ in range(3))


def rounding_at(steps, dtype=f16):
    def step(name, x):
        return x.astype(dtype).astype(f32) if name in steps else x

    a, b, c = (x.astype(f32) for x in (A, B, C))
    return (step("mixed", step("gate", a * b) + c) * a).astype(f16)


def judged(y):
    return wb.diagnose(wb.Case(None, {"a": A, "b": B, "c": C}, y, reference=gated))


@pytest.mark.parametrize("steps", [(), ("gate",), ("mixed",), ("gate", "mixed")])
def test_a_kernel_may_make_any_of_the_references_roundings(steps):
    assert judged(rounding_at(steps)).verdict == "correct"


def test_the_references_roundings_do_not_excuse_other_errors():
    assert judged(rounding_at(["gate"], bf16)).summary == "gate passes through bfloat16"
    one_step_out = rounding_at([])
    one_step_out.view(np.uint16)[3, 4] += 2
    assert judged(one_step_out).verdict != "correct"


def scaled_softmax(x):
    return (weights := np.exp(x / 8 - (x / 8).max(-1, keepdims=True))) / weights.sum(-1, keepdims=True) @ X.T @ X


def test_steps_of_one_line_may_hold_a_number_that_the_edit_holds_too():
    y = scaled_softmax(X[np.arange(24) // 8 * 8])
    assert "8-element tile" in wb.diagnose(wb.Case(None, {"x": X.copy()}, y, reference=scaled_softmax)).summary


@pytest.mark.parametrize("epsilon", ["eps", "1e-5"])
def test_a_forgotten_number_is_not_told_as_another_use_of_it(epsilon):
    x = X / 50
    formula = f"x * rsqrt(mean(x * x, axis=1, keepdims=True) + {epsilon})"
    case = wb.Case(formula, {"x": x, "eps": 1e-5}, x / np.sqrt((x * x).mean(1, keepdims=True)))
    assert "leaves out" in wb.diagnose(case).summary


@pytest.mark.parametrize(("given", "used"), [(5e5, 1e4), (1e4, 31700.0)])
def test_a_number_in_an_angle_is_found_although_the_angle_turns_many_times(given, used):
    positions = np.random.default_rng(0).integers(500, 4000, len(X))
    y = X * np.cos(positions[:, None] * used ** (-np.arange(40) / 40))
    formula = "x * cos(positions[:, None] * base ** (-arange(40) / 40))"
    case = wb.Case(formula, {"x": X, "positions": positions, "base": given}, y.astype(f32))
    assert wb.diagnose(case).summary == f"the scalar base acts as {used}"
