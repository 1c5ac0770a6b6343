import numpy as np
import pytest
from fixtures.published import investigated

import workbench as wb
from workbench.examples import eltwise, fused_matmul, lost_write_back, narrowed_scalar
from workbench.experiments import combine_switches, layout_matrix

SMALL = {"max_elements": 2000}  # the notebooks run these examples, and verify their fixes, at full size


def test_narrowed_scalar():
    found = investigated(narrowed_scalar)
    assert found.summary == "fails when float32 cannot hold s, or when int32 cannot hold s"
    assert found.boundaries["s"] == (2**24, 2**24 + 1)
    assert found.depends_on == ("scalars",)
    assert [found.link(name).status for name in ("layout", "golden")] == ["ruled out", "implicated"]
    assert "PyTorch: passes (per-tensor fallback" in found.link("route").observation
    assert found.link("siblings").observation == "ForeachAddScalarList: fails; ForeachDivScalarList: passes"
    assert found.minimal.scalars["s"].value == 2**24 + 1 and found.minimal.outputs["y"].size == 1
    assert found.fixed and found.emulated
    # The dump's scalar fits int32, so only an experiment can show that a larger one saturates.
    beyond = found.minimal.with_inputs(x=np.ones((1, 1), np.int32), s=2**40)
    assert wb.emulate(beyond, found.diagnosis.finding.formula)["y"][0] == 2**31 - 1


def test_lost_write_back():
    found = investigated(lost_write_back)
    assert (found.summary, found.depends_on, found.fixed) == ("fails when x is not contiguous", ("layout",), True)
    assert "nothing was written, inside the view or outside it" in found.observations[0].note
    assert found.minimal.tensors["x"].shape == (2,)


def test_lost_write_back_matrix():
    matrix = lost_write_back.matrix(lost_write_back.device())
    assert len(set(matrix.index.get_level_values("operator"))) == 8
    assert (matrix[["x sliced with a step", "x transposed"]] == "fails").all(axis=None)
    lists = matrix[matrix["other sliced with a step"] != ""]
    assert len(lists) == 15
    assert set(lists["other sliced with a step"]) == {"passes"} and set(
        lists["x sliced with a step, other sliced with a step"]
    ) == {"fails"}


@pytest.mark.parametrize(
    "formula, values", [("log(x)", [2]), ("abs(x)", [1, 2, 3])], ids=["one element", "fixed point"]
)
def test_a_probe_that_cannot_fail_is_not_a_pass(formula, values):
    x = np.array(values, np.float32)
    table = layout_matrix(wb.Case(formula, {"x": x}, x, inplace="x"), lost_write_back.device())
    assert list(table.outcome) == ["cannot fail"]


def test_eltwise_reads_the_count_as_its_mode():
    found = wb.investigate(eltwise.case(), eltwise.device(), runs=200, fix=eltwise.fixed_device(), **SMALL)
    assert "mode=2" in found.diagnosis.summary
    assert (found.summary, found.link("switches").status, found.fixed) == ("fails when mode != 2", "ruled out", True)


def test_eltwise_rounds_once_against_its_contract():
    found = wb.investigate(
        eltwise.many_inputs(), eltwise.widening_device(), runs=200, fix=eltwise.fixed_device(), **SMALL
    )
    assert "rounded once" in found.diagnosis.summary
    assert found.link("dtype").status == "implicated" and found.link("layout").status == "ruled out"
    assert found.fixed


def test_fused_graph_fails_when_dynamic_and_transposed():
    found = wb.investigate(fused_matmul.case(), fused_matmul.device(), switches=fused_matmul.DYNAMIC, runs=300, **SMALL)
    assert (
        found.summary == "is refused when dynamic is on and fusion is on and some input has its last two axes swapped"
    )
    assert found.fails(fused_matmul.unrun(66, transposed=True))
    assert not found.fails(fused_matmul.unrun(66)) and not found.fails(fused_matmul.case(), dynamic=False)
    assert found.verify_fix(fused_matmul.device()).fixed is False


def test_fused_graph_roundings_follow_the_fusion_switch():
    dump = fused_matmul.unfused_dump()
    assert np.array_equal(wb.emulate(dump, wb.diagnose(dump).finding.formula)["y"], dump.outputs["y"].storage)
    table = combine_switches(dump, fused_matmul.device())
    assert list(table.outcome == "fails") == list(table.change.str.contains("fusion=False"))
