"""Whole investigations on kernels that share no code with the solver: C behind aclnn, and PyTorch."""

import ctypes

import numpy as np
import pytest
from fixtures.aclnn import Cann

import workbench as wb
from workbench.examples import lost_write_back, narrowed_scalar


@pytest.fixture
def builds(monkeypatch, tmp_path):
    cann = Cann(monkeypatch, tmp_path)
    with wb.backend("aclnn:built-in") as built_in, wb.backend(f"aclnn:{cann.vendor}") as vendor:
        yield built_in, vendor
    cann.assert_clean(2)


def test_the_narrowed_scalar_through_aclnn(builds):
    built_in, vendor = builds
    dump = built_in.run(narrowed_scalar.case()).case
    found = wb.investigate(dump, built_in, siblings=narrowed_scalar.siblings(), fix=vendor, runs=200)
    assert found.depends_on == ("scalars",) and found.link("layout").status == "ruled out"
    assert found.boundaries["s"] == (2**24, 2**24 + 1)
    assert found.diagnosis.finding.formula == "y = x * int32(float32(s), saturate=True)"
    siblings = found.link("siblings").observation
    assert "ForeachAddScalarList: fails" in siblings and "ForeachDivScalarList: passes" in siblings
    assert found.fixed is True and found.verify_fix(built_in).fixed is False
    assert not found.emulated


def test_the_lost_write_back_through_aclnn(builds):
    built_in, vendor = builds
    found = wb.investigate(built_in.run(lost_write_back.case()).case, built_in, fix=vendor)
    assert found.depends_on == ("layout",) and found.diagnosis.finding.formula == "y = unwritten"
    assert found.minimal.outputs["y"].size == 2
    assert found.fixed is True and found.verify_fix(built_in).fixed is False
    outcomes = lost_write_back.matrix(built_in)
    assert outcomes.index.get_level_values("operator").nunique() == 8
    for scenario, column in outcomes.items():
        assert set(column) - {""} == {"passes" if scenario == "other sliced with a step" else "fails"}


def test_only_the_in_place_foreach_route_of_pytorch_rounds_its_scalar():
    torch = pytest.importorskip("torch")
    x, s = np.random.default_rng(0).normal(size=300).astype(np.float16), 0.1234567
    y = torch.tensor(x)
    torch._foreach_mul_([y], s)
    if torch.equal(y, torch.tensor(x) * s):
        pytest.skip("this PyTorch does not have the defect")
    dump = wb.Case(None, {"x": [x], "s": s}, {"y": [y]}, inplace="x", op="_foreach_mul_")
    found = wb.investigate(dump, "torch")
    assert found.diagnosis.summary == "the scalar s passes through float16"
    assert found.depends_on == ("scalars",) and found.link("switches").status == "implicated" and found.rule.confirmed
    assert found.fails(dump) and not found.fails(dump, in_place=False) and not found.fails(dump.with_inputs(s=0.125))


def test_a_crash_is_investigated_like_any_other_failure():
    def kernel(x):
        if x.size > 64:
            ctypes.string_at(0)
        return -x

    case = wb.Case("-x", {"x": np.ones(65, np.float32)}, wb.Output.blank("float32", (65,)))
    with wb.backend(kernel, isolate=True) as device:
        found = wb.investigate(case, device, runs=3)
    assert (found.outcome, found.symptom) == ("reproduced", "crashed")
