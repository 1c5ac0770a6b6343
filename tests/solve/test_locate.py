"""An error that no edit gives is still traced to the step where it enters, and random damage is not."""

import numpy as np
import pytest
from kernels.parts import f32, normal, softmax

import workbench as wb

ATTENTION = "p = softmax(q @ k.T * 0.2, axis=-1); p @ v"


def first_clue(formula, inputs, y):
    diagnosis = wb.diagnose(wb.Case(formula, inputs, y.astype(f32)), budget=2)
    assert diagnosis.verdict == "unexplained", diagnosis.summary
    return diagnosis.clues[0]


@pytest.fixture
def attention():
    random = np.random.default_rng(0)
    inputs = {"q": normal(random, 20, 32), "k": normal(random, 48, 32), "v": normal(random, 48, 32)}
    return random, inputs, softmax(inputs["q"] @ inputs["k"].T * f32(0.2), -1)


def test_a_statistic_is_solved_for():
    random = np.random.default_rng(0)
    x, factors = normal(random, 30, 64), np.where(random.random((30, 1)) < 0.5, random.uniform(1.1, 1.3, (30, 1)), 1)
    formula = "rstd = rsqrt(mean(x * x, axis=1, keepdims=True)); tanh(x * rstd)"
    clue = first_clue(formula, {"x": x}, np.tanh(x / np.sqrt((x * x).mean(1, keepdims=True)) * factors))
    assert clue.arguments["subject"] == "rstd"
    assert clue.arguments["high"] == pytest.approx(factors.max(), 1e-5)


def test_the_terms_with_a_wrong_weight_are_named(attention):
    random, inputs, p = attention
    lost = random.integers(48, size=20)
    p[np.arange(20), lost] = 0
    clue = first_clue(ATTENTION, inputs, p / p.sum(1, keepdims=True) @ inputs["v"])
    assert clue.arguments["places"].startswith(f"{lost[0]} in row (0,); {lost[3]} in row (3,)")


def test_the_factors_of_tiles_are_solved_for(attention):
    random, inputs, p = attention
    factors = random.uniform(0.5, 2, (20, 3))
    clue = first_clue(ATTENTION, inputs, p * np.repeat(factors, 16, 1) @ inputs["v"])
    assert (clue.arguments["size"], clue.arguments["factors"]) == (16, ", ".join(f"{x:.3g}" for x in factors[0]))


def test_random_damage_is_traced_to_no_step(attention):
    random, inputs, p = attention
    clue = first_clue(ATTENTION, inputs, p @ inputs["v"] + random.normal(0, 0.01, (20, 32)))
    assert "subject" not in clue.arguments
