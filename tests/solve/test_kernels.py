"""Kernels that share no code with the solver: faulty ones are explained, and sound ones are left alone."""

import faulty_kernels
import more_faulty_kernels
import numpy as np
import pytest
from prediction import draw, predicts
from sound_kernels import corrupted_case, sound_case

import workbench as wb


@pytest.mark.parametrize("kernel", faulty_kernels.KERNELS + more_faulty_kernels.KERNELS, ids=lambda k: k.__name__)
def test_a_finding_predicts_fresh_inputs(kernel):
    diagnosis = wb.diagnose(draw(kernel, 8, 1).case, budget=120)
    assert diagnosis.verdict == "defect"
    assert predicts(diagnosis.finding.formula, draw(kernel, 8, 2)), diagnosis.finding.formula


@pytest.mark.parametrize("first", range(0, 150, 25))
def test_sound_kernels_are_correct(first):
    verdicts = {seed: wb.diagnose(sound_case(seed), budget=120).verdict for seed in range(first, first + 25)}
    assert {seed: verdict for seed, verdict in verdicts.items() if verdict != "correct"} == {}


@pytest.mark.parametrize("seed", [341, 1325, 40116, 40764, 51143])
def test_noise_is_not_fitted_with_odd_roundings(seed):
    assert wb.diagnose(sound_case(seed), budget=120).verdict == "correct"


@pytest.mark.parametrize("seed", [*range(20), 94, 1046, 3074, 3110])
def test_random_damage_is_not_given_a_cause(seed):
    case = corrupted_case(seed)
    diagnosis = wb.diagnose(case, budget=120)
    assert diagnosis.verdict in ("unexplained", "correct"), diagnosis.finding.formula
    assert diagnosis.verdict == "correct" or diagnosis.clues and diagnosis.next_steps and diagnosis.ruled_out


@pytest.mark.parametrize(("seed", "count"), [(0, 2), (1, 2), (0, 3), (1, 3), (0, 5), (5, 5)])
def test_tiles_hit_by_a_race_are_not_made_into_a_rule(seed, count):
    r = np.random.default_rng(seed)
    a, b = r.standard_normal((2, 24, 256), np.float32)
    hit, late = r.choice(np.arange(1, 24), count, replace=False), b.copy()
    late[hit] = b[hit - 1]
    diagnosis = wb.diagnose(wb.Case("a + b", {"a": a.ravel(), "b": b.ravel()}, (a + late).ravel()), budget=120)
    assert diagnosis.verdict == "unexplained", diagnosis.finding.formula
