"""Another spelling, a renamed input or a last transpose leaves the finding as it is."""

import re

import numpy as np
import pytest

import workbench as wb

f32 = np.float32


def normal(seed, shape=(40, 260)):
    return np.random.default_rng(seed).standard_normal(shape).astype(f32)


def one_pass_variance(x):
    return (x * x).mean(-1) - x.mean(-1) ** 2


def finding_for(formula, kernel, shift=0.0, name="x"):
    """The mechanisms, once the finding has predicted other inputs."""
    first, second = (
        wb.Case(formula, {name: x}, kernel(x).copy()) for x in (normal(1) + f32(shift), normal(2) + f32(shift))
    )
    diagnosis = wb.diagnose(first, budget=60)
    assert diagnosis.verdict == "defect", diagnosis.summary
    predicted = wb.emulate(second, diagnosis.finding.formula)["y"]
    np.testing.assert_allclose(predicted, second.outputs["y"].array.ravel(), rtol=1e-4, atol=1e-4)
    return {cause.mechanism for cause in diagnosis.finding.causes if not cause.sound}


@pytest.mark.parametrize(
    "formula",
    [
        "mean(square(x - mean(x, -1, True)), -1)",
        "d = x - mean(x, -1, True); sum(d * d, -1) / 260",
        "d = x - sum(x, -1, True) / 260; mean(d * d, -1)",
        "d = -mean(x, -1, True) + x; (1 / size(-1, x)) * sum(abs(d) ** 2, -1)",
        "var(x, -1)",
    ],
)
def test_a_one_pass_variance_is_found_in_every_spelling(formula):
    assert finding_for(formula, one_pass_variance, shift=100) == {"unstable formula"}


@pytest.mark.parametrize(
    "formula",
    [
        "x / sqrt(mean(x * x, -1, True) + 0.01)",
        "rsqrt(0.01 + sum(x ** 2, -1, True) / 260) * x",
        "x * (mean(square(x), -1, True) + 0.01) ** -0.5",
    ],
)
def test_an_epsilon_outside_the_root_is_found_in_every_spelling(formula):
    found = finding_for(formula, lambda x: x / (np.sqrt((x * x).mean(-1, keepdims=True)) + f32(0.01)))
    assert found == {"wrong formula"}


AROUND = {
    "{}": lambda y: y,
    "transpose({})": np.transpose,
    "sum({}, -1)": lambda y: y.sum(-1),
    "reshape(softmax(transpose({})), (-1,))": lambda y: (np.exp(y) / np.exp(y).sum(0)).T.ravel(),
}


@pytest.mark.parametrize("around", AROUND)
@pytest.mark.parametrize(
    ("kernel", "mechanism"),
    [
        (lambda x: np.tanh(x + f32(0.37)), "wrong constant"),
        (lambda x: np.tanh(x * f32(0.83)), "wrong constant"),
        (lambda x: np.tanh(np.minimum(x, f32(1.25))), "saturation"),
    ],
)
def test_a_constant_is_fitted_beneath_any_step(around, kernel, mechanism):
    assert finding_for(around.format("tanh(x)"), lambda x: AROUND[around](kernel(x))) == {mechanism}


FAULTS = {
    "x * 3": lambda x: np.where(x > 1.5, x, x * 3),
    "sum(reshape(x, (40, 4, 65)), -1)": lambda x: np.delete(x.reshape(40, 4, 65), range(23, 41), -1).sum(-1),
    "abs(x) + 1": lambda x: abs(x.astype(np.float16).astype(f32)) + 1,
    "x * x": lambda x: np.where(np.arange(260) < 256, x * x, 0),
}


@pytest.mark.parametrize("formula", FAULTS)
def test_a_new_name_or_a_last_transpose_changes_nothing(formula):
    kernel = FAULTS[formula]
    found = finding_for(formula, kernel)
    assert finding_for(re.sub(r"\bx\b", "broadcast_operand", formula), kernel, name="broadcast_operand") == found
    assert finding_for(f"transpose({formula})", lambda x: kernel(x).T) == found


def test_a_factor_is_given_in_the_cases_own_terms():
    x, scale = normal(1), 1.73
    case = wb.Case("sum(exp(x * scale), -1)", {"x": x, "scale": scale}, np.exp(x * f32(scale)).sum(-1) / f32(scale))
    assert wb.diagnose(case).finding.formula == "y = sum(exp(x * scale), axis=-1) / scale"
