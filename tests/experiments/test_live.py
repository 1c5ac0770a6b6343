"""Every live kernel runs on one seed. `LIVE_SEEDS=2,3 pytest tests/experiments/test_live.py` uses others."""

import os

import numpy as np
import pytest
from kernels.live import LIVE

import workbench as wb

SEEDS = [int(seed) for seed in os.environ.get("LIVE_SEEDS", "1").split(",")]
UNSEEN_CASES = 40


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:this answer is a guess")
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", LIVE)
def test_trigger_is_named_shrunk_and_predicted(name, seed):
    live = LIVE[name]()
    random = np.random.default_rng(seed)
    found = wb.investigate(live.dump(random), live.kernel, seed=seed)
    assert set(found.depends_on) == live.depends_on, found.summary
    assert found.runs <= 500
    if live.smallest is None:
        return
    assert found.rule.confirmed, found.rule
    truth = [number % 2 == 0 for number in range(UNSEEN_CASES)]
    assert [found.fails(live.case(random, failing)) for failing in truth] == truth, found.summary
    assert found.minimal.outputs["y"].size <= live.smallest, found.summary
    assert wb.diagnose(found.minimal, budget=2).verdict != "correct"
