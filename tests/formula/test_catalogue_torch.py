"""Each catalogue formula against PyTorch's result on the CPU."""

import numpy as np
import pytest
from stock.draw import Draw

from workbench.case import Case
from workbench.formula import catalogue
from workbench.formula.evaluation.emulate import emulate

torch = pytest.importorskip("torch")
pytorch = pytest.importorskip("stock.pytorch")
CALLS = [*pytorch.elementwise(Draw(0)), *pytorch.small(Draw(0))]


@pytest.mark.parametrize("entry", CALLS, ids=[name for name, _, _ in CALLS])
def test_formula_gives_pytorchs_result(entry):
    case = pytorch.case_of(entry)
    assert catalogue.obstacle(case) is None
    for output, storage in emulate(case).items():
        real_output = case.outputs[output]
        np.testing.assert_allclose(real_output.over(storage.data), real_output.array, rtol=2e-5, atol=1e-5)


def test_every_operator_with_a_pytorch_name_is_checked():
    checked = {catalogue.resolve(pytorch.case_of(entry))[0].operator.name for entry in CALLS}
    on_other_devices = {"swiglu", "add_rms_norm", "dynamic_quant"}
    assert {op.name for op in catalogue.OPERATORS if op.torch} - checked == on_other_devices | {"quantize"}
    assert len(checked) >= 80


def test_pytorchs_quantiser_is_among_the_permitted_behaviours():
    x = torch.arange(-40, 40) * 0.25
    y = torch.quantize_per_tensor(x, 0.5, 3, torch.qint8).int_repr()
    case = Case(None, {"x": x, "scale": 0.5, "zero_point": 3}, y, op="torch.quantize_per_tensor")
    assert y.tolist() in [emulate(case, text)["y"].tolist() for text in catalogue.permitted_formulas(case)]
