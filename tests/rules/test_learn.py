import numpy as np
import pytest

from workbench.experiments.trigger.rule import TriggerRule
from workbench.rules.candidates import TESTS, candidates, truth
from workbench.rules.condition import Condition, Feature
from workbench.rules.learn import RuleLearner

M, K = Feature("dimension", "M"), Feature("dimension", "K")


def learned(fails, flipped=0):
    random = np.random.default_rng(0)
    near_blocks = random.integers(1, 30, (400, 2)) * 16 + random.choice([0, 0, 1, -1, 8], (400, 2))
    observed = [{M: m, K: k} for m, k in near_blocks.tolist()]
    failed = [bool(fails(point[M], point[K])) != (number < flipped) for number, point in enumerate(observed)]
    return str(TriggerRule(RuleLearner(observed, [M, K], np.where(failed, 1, -1)).learn()))


@pytest.mark.parametrize(
    "fails, text",
    [
        (lambda m, k: k > 256 and k % 32, "fails when K > 256 and K % 32 != 0"),
        (lambda m, k: m % 16 or k > 384, "fails when K > 384, or when M % 16 != 0"),
        (lambda m, k: 64 < m <= 256, "fails when M > 64 and M <= 256"),
        (lambda m, k: True, "fails in every case"),
    ],
)
def test_the_rule_is_the_short_true_one(fails, text):
    assert learned(fails) == text


def test_one_stray_observation_does_not_bend_the_rule():
    assert learned(lambda m, k: k > 128, flipped=1) == "fails when K > 128"


def test_an_observation_is_covered_only_if_its_weight_pays_for_it():
    observed = [{K: k} for k in (1, 2, 3, 100, 101, 102, 300)]

    def rule(weight):
        (clause,) = RuleLearner(observed, [K], [-5, -5, -5, -1, weight, -1, 9], thresholds_only=True).learn()
        return [str(condition) for condition in clause]

    assert rule(0.1) == ["K >= 128"] and rule(2.2) == ["K >= 101"]


def test_an_unknown_value_is_not_excluded_by_any_condition():
    observed = [{M: 9, K: 9}] * 3 + [{M: None, K: 1}] * 3 + [{M: 1, K: 1}]
    ((condition,),) = RuleLearner(observed, [M, K], [1] * 3 + [-1] * 4).learn()
    assert condition.feature == K


def test_the_array_of_candidates_agrees_with_plain_conditions():
    x = np.random.default_rng(0).integers(0, 600, 30).astype(float)
    table = candidates("length", x, x > 200, thresholds_only=False)
    for (test, value, modulus, tile, _), row in zip(table, truth(table, x)):
        condition = Condition(K, TESTS[int(test)], value, int(modulus), int(tile))
        assert [condition.holds({K: each}) for each in x] == row.tolist(), condition
