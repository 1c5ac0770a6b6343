"""Each catalogue formula against ONNX Runtime's result on the CPU."""

import numpy as np
import pytest
from stock.draw import Draw

from workbench.formula import catalogue
from workbench.formula.evaluation.emulate import emulate

pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")
onnx_runtime = pytest.importorskip("stock.onnx_runtime")
NODES = [*onnx_runtime.elementwise(Draw(0)), *onnx_runtime.small(Draw(0))]


@pytest.mark.parametrize("entry", NODES, ids=[entry[0] for entry in NODES])
def test_formula_gives_onnx_runtimes_result(entry):
    case = onnx_runtime.case_of(entry)
    assert catalogue.obstacle(case) is None
    for name, storage in emulate(case).items():
        np.testing.assert_allclose(storage.data, case.outputs[name].array.ravel(), rtol=2e-5, atol=1e-5)


def test_every_operator_with_an_onnx_name_is_checked():
    checked = {catalogue.resolve(onnx_runtime.case_of(entry))[0].operator.name for entry in NODES}
    assert checked == {operator.name for operator in catalogue.OPERATORS if operator.onnx}
