"""Every usual way to run a linear recurrence in float32 is correct, and damage to its result is not."""

import numpy as np
import pytest

import workbench as wb
from workbench.check.cases import is_sound

f32 = np.float32


def in_sequence(x, factor):
    states, state = np.empty_like(x), 0
    for t in range(x.shape[1]):
        state = states[:, t] = factor[:, t] * state + x[:, t]
    return states


def by_doubling(x, factor):
    x, factor = x.copy(), factor.copy()
    for gap in (1 << bits for bits in range(x.shape[1].bit_length())):
        x[:, gap:], factor[:, gap:] = x[:, gap:] + factor[:, gap:] * x[:, :-gap], factor[:, gap:] * factor[:, :-gap]
    return x


def by_logarithms(x, factor):
    states, state = np.empty_like(x), np.zeros((len(x), 1), x.dtype)
    for part in (slice(start, start + 64) for start in range(0, x.shape[1], 64)):
        g = np.cumsum(np.log(factor[:, part]), 1)
        decays = np.tril(np.exp(np.minimum(g[:, :, None] - g[:, None, :], 0)))
        states[:, part] = (decays @ x[:, part, None])[..., 0] + np.exp(g) * state
        state = states[:, part][:, -1:]
    return states


@pytest.mark.parametrize("run", [in_sequence, by_doubling, by_logarithms])
@pytest.mark.parametrize("rate", [0.001, 0.05, 1])
@pytest.mark.parametrize("steps_of_gate", [1, 500])
def test_every_order_passes_and_no_damage_does(run, rate, steps_of_gate):
    random = np.random.default_rng([int(rate * 1000), steps_of_gate])
    x = (random.standard_normal((12, 500)) + random.integers(2)).astype(f32)
    gate = -random.uniform(0, rate, (12, steps_of_gate)).astype(f32)
    y = run(x, np.broadcast_to(np.exp(gate), x.shape))
    exact = in_sequence(x.astype(float), np.broadcast_to(np.exp(gate.astype(float)), x.shape))

    def passes():
        return is_sound(wb.Case("fold(x, exp(gate), 0, axis=1)", {"x": x, "gate": gate}, y))

    assert passes()
    y.flat[random.integers(y.size)] += 50 * abs(y - exact).max()
    assert not passes()


def test_a_state_that_is_held_in_16_bits_is_found():
    random = np.random.default_rng(0)
    x, factor = random.standard_normal((12, 80)).astype(f32), random.uniform(0.8, 1, (12, 80)).astype(f32)
    y, state = np.empty_like(x), f32(0)
    for t in range(80):
        state = y[:, t] = (factor[:, t] * state + x[:, t]).astype(np.float16).astype(f32)
    finding = wb.diagnose(wb.Case("fold(x, factor, 0, axis=1)", {"x": x, "factor": factor}, y)).finding
    assert [cause.mechanism for cause in finding.causes if not cause.sound] == ["narrow accumulator"]


@pytest.mark.parametrize("options", ["block=0", "block=4, restart=6", "axis=2"])
def test_options_that_do_not_fit_are_refused(options):
    x = np.ones((3, 8), f32)
    with pytest.raises(wb.InputError, match="fold"):
        wb.diagnose(wb.Case(f"fold(x, 0.5, 0, {options})", {"x": x}, x))


def gated_state(k, v, gate):
    state = 0
    for t in range(len(k)):
        state = state * np.exp(gate[t]) + np.outer(k[t].astype(f32), v[t].astype(f32))
    return state


@pytest.mark.parametrize("formula", ["fold(k[:, :, None] * v[:, None], exp(gate)[:, None, None], 0, axis=0)[-1]", None])
def test_a_chunked_recurrence_may_round_the_operands_of_its_products(formula):
    random = np.random.default_rng(0)
    k, v = random.standard_normal((2, 48, 16)).astype(np.float16)
    gate, state = -random.uniform(0, 0.1, 48).astype(f32), 0
    for part in (slice(start, start + 16) for start in range(0, 48, 16)):
        g = np.cumsum(gate[part])
        decayed = (v[part] * np.exp(g[-1] - g)[:, None]).astype(np.float16)
        state = state * np.exp(g[-1]) + k[part].T.astype(f32) @ decayed.astype(f32)
    case = wb.Case(formula, {"k": k, "v": v, "gate": gate}, state, reference=None if formula else gated_state)
    assert wb.diagnose(case).verdict == "correct"
    state[3, 4] += 50 * abs(state - gated_state(k, v, gate)).max()
    assert not is_sound(wb.Case(formula, case.inputs, state, reference=case.reference))
