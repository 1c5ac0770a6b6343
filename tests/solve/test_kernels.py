"""Kernels that share no code with the solver: faulty ones are explained, and sound ones are left alone."""

import numpy as np
import pytest
from kernels import FAULTY
from kernels.parts import bf16, f16, normal
from kernels.prediction import draw, predicts
from kernels.sound import corrupted_case, is_plainly_damaged, sound_case

import workbench as wb
from workbench.edits.mechanisms import MECHANISMS

DAMAGED = [*range(20), 94, 1046, 3074, 3110, 620056]


@pytest.mark.parametrize("kernel", FAULTY, ids=lambda kernel: kernel.name)
def test_a_finding_predicts_fresh_inputs_and_names_the_mechanism(kernel):
    diagnosis = wb.diagnose(draw(kernel, kernel.seed, 1).case, budget=120)
    assert diagnosis.verdict == "defect"
    assert predicts(diagnosis.finding.formula, draw(kernel, kernel.seed, 2)), diagnosis.finding.formula
    named = {cause.mechanism for cause in diagnosis.finding.causes if not cause.sound}
    assert kernel.is_described_by(named), (named, diagnosis.summary)


def test_kernels_declare_mechanisms_that_exist():
    assert {name for kernel in FAULTY for fault in kernel.faults for name in fault} <= set(MECHANISMS)


@pytest.mark.parametrize("first", range(0, 150, 25))
def test_sound_kernels_are_correct(first):
    verdicts = {seed: wb.diagnose(sound_case(seed), budget=120).verdict for seed in range(first, first + 25)}
    assert {seed: verdict for seed, verdict in verdicts.items() if verdict != "correct"} == {}


@pytest.mark.parametrize("seed", [341, 1325, 40116, 40764, 51143])
def test_noise_is_not_fitted_with_odd_roundings(seed):
    assert wb.diagnose(sound_case(seed), budget=120).verdict == "correct"


@pytest.mark.parametrize("seed", DAMAGED)
def test_random_damage_is_not_given_a_cause(seed):
    case = corrupted_case(seed)
    diagnosis = wb.diagnose(case, budget=120)
    allowed = ("unexplained",) if is_plainly_damaged(seed) else ("unexplained", "correct")
    assert diagnosis.verdict in allowed, diagnosis.summary
    assert diagnosis.verdict == "correct" or diagnosis.clues and diagnosis.next_steps and diagnosis.ruled_out


def test_most_of_the_damage_must_be_caught():
    assert sum(map(is_plainly_damaged, DAMAGED)) > len(DAMAGED) / 2


@pytest.mark.parametrize(("seed", "count"), [(0, 2), (1, 2), (0, 3), (1, 3), (0, 5), (5, 5)])
def test_tiles_hit_by_a_race_are_not_made_into_a_rule(seed, count):
    r = np.random.default_rng(seed)
    a, b = r.standard_normal((2, 24, 256), np.float32)
    hit, late = r.choice(np.arange(1, 24), count, replace=False), b.copy()
    late[hit] = b[hit - 1]
    diagnosis = wb.diagnose(wb.Case("a + b", {"a": a.ravel(), "b": b.ravel()}, (a + late).ravel()), budget=120)
    assert diagnosis.verdict == "unexplained", diagnosis.finding.formula


def test_a_sound_sum_in_lanes_is_reproduced_bit_for_bit():
    x = normal(np.random.default_rng(0), 60, 256)
    lanes = np.cumsum(x.reshape(60, -1, 16), axis=1)[:, -1]
    diagnosis = wb.diagnose(wb.Case("sum(x, axis=-1)", {"x": x}, np.cumsum(lanes, axis=1)[:, -1].copy()))
    assert (diagnosis.verdict, diagnosis.finding.fit) == ("correct", "exact")


def test_ties_broken_in_lane_order_are_named():
    x, order = np.random.default_rng(0).integers(0, 6, (200, 128)).astype(f16), np.arange(128).reshape(-1, 8).T.ravel()
    case = wb.Case("argmax(x, axis=-1)", {"x": x}, order[x[:, order].argmax(-1)])
    assert "8 lanes" in wb.diagnose(case).summary


def test_a_sort_of_bits_keeps_the_conversion_that_it_reads():
    x = normal(np.random.default_rng(0), 30, 40)
    y = np.argsort((x + np.float32(0.25)).view(np.int32), kind="stable").astype(np.int32)
    diagnosis = wb.diagnose(wb.Case("argsort(x + 0.25)", {"x": x}, y))
    assert "bitcast" in diagnosis.finding.formula


def test_an_output_may_have_leading_axes_that_its_formula_lacks():
    x = normal(np.random.default_rng(0), 20, 30)
    y = np.concatenate([x, x.min(1, keepdims=True)], 1)[None]
    diagnosis = wb.diagnose(wb.Case("concatenate([x, max(x, axis=1, keepdims=True)], axis=1)", {"x": x}, y))
    assert "min" in diagnosis.finding.formula


def test_an_edit_that_leaves_integers_undefined_explains_nothing():
    (kernel,) = (kernel for kernel in FAULTY if kernel.name.startswith("integer_matmul_reads_unsigned"))
    assert predicts(wb.diagnose(draw(kernel, 6, 1).case).finding.formula, draw(kernel, 6, 2))


@pytest.mark.parametrize(("dtype", "verdict"), [(bf16, "unexplained"), (f16, "unexplained"), (np.float32, "defect")])
def test_the_sign_of_one_short_number_may_be_chance(dtype, verdict):
    x = (np.arange(40) / 8 + 0.125).astype(dtype)
    y = np.array([-x.astype(np.float64).sum()], dtype)
    assert wb.diagnose(wb.Case("sum(x)", {"x": x}, y)).verdict == verdict
