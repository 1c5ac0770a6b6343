import numpy as np
import pytest

from workbench.experiments.features import Feature
from workbench.experiments.learn import Learner
from workbench.experiments.rule import Rule

M, K = Feature("M", "shape", "length", 1), Feature("K", "shape", "length", 1)


def learned(truth, flipped=0):
    random = np.random.default_rng(0)
    near_blocks = random.integers(1, 30, (400, 2)) * 16 + random.choice([0, 0, 1, -1, 8], (400, 2))
    observed = [{M: m, K: k} for m, k in near_blocks.tolist()]
    failed = [bool(truth(point[M], point[K])) != (number < flipped) for number, point in enumerate(observed)]
    return str(Rule(Learner(observed, [M, K], failed, [False] * len(failed)).learn()))


@pytest.mark.parametrize(
    "truth, text",
    [
        (lambda m, k: k > 256 and k % 32, "fails when K > 256 and K % 32 != 0"),
        (lambda m, k: m % 16 or k > 384, "fails when K > 384, or when M % 16 != 0"),
        (lambda m, k: 64 < m <= 256, "fails when M > 64 and M <= 256"),
        (lambda m, k: True, "fails whatever the case"),
    ],
)
def test_the_rule_is_the_short_true_one(truth, text):
    assert learned(truth) == text


def test_one_stray_observation_does_not_bend_the_rule():
    assert learned(lambda m, k: k > 128, flipped=1) == "fails when K > 128"
