import pytest

from workbench.rules.sweep import Sweep, first_failure


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("limit", [1, 100, 255, 256, 70_001])
def test_whole_numbers_are_bisected_to_neighbours(limit, sign):
    sweep = Sweep(lambda n: abs(n) > limit)
    sweep.over(sign * n for n in (1, 257, 1 << 20))
    assert sweep.bisect(*first_failure(sweep.outcomes, sign)) == (sign * limit, sign * (limit + 1))
    assert len(sweep.outcomes) < 26


def test_a_step_keeps_the_remainder_that_the_failure_needs():
    assert Sweep(lambda n: n > 1000 and n % 16 != 0).bisect(1, 65537, step=64) == (1000, 1001)


def test_real_numbers_are_bisected_by_ratio():
    passing, failing = Sweep(lambda x: x > 88.7).bisect(4.0, 1e20)
    assert 88 < passing <= 88.7 < failing < 89.5


def test_there_is_no_boundary_without_an_answer():
    assert Sweep(lambda n: None).bisect(1, 100) is None
    assert Sweep(lambda n: n > 50).bisect(1, 100, most_runs=2) is None
