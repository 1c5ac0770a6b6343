"""A call that states its output's shape or dtype gets a formula only if the output has it."""

import numpy as np
import pytest

import workbench as wb
from workbench.formula import catalogue

X = np.zeros((2, 1, 6), np.float32)
INDEX = np.zeros(5, np.int64)


def has_formula(op, inputs, dtype, shape):
    return catalogue.formula_for(wb.Case(None, inputs, wb.Output.blank(dtype, shape), op=op)) is not None


@pytest.mark.parametrize(
    ("op", "inputs", "right", "wrong"),
    [
        ("torch.one_hot", {"x": INDEX, "num_classes": 10}, (5, 10), (5, 8)),
        ("onnx.OneHot", {"x0": INDEX, "x1": np.array([4]), "x2": X[0, 0, :2], "axis": 0}, (4, 5), (3, 5)),
        ("torch.reshape", {"x": X, "shape": (4, -1)}, (4, 3), (3, 4)),
        ("torch.view_as", {"x0": X, "x1": X.reshape(4, 3)}, (4, 3), (3, 4)),
        ("onnx.Reshape", {"data": X, "shape": np.array([0, 6])}, (2, 6), (6, 2)),
        ("torch.flatten", {"x": X, "start_dim": 1}, (2, 6), (12,)),
        ("aclnnFlatten", {"self": X, "axis": 1}, (2, 6), (1, 12)),
        ("torch.squeeze", {"x": X}, (2, 6), (2, 1, 6)),
        ("torch.unsqueeze", {"x": X, "dim": -1}, (2, 1, 6, 1), (1, 2, 1, 6)),
        ("torch.expand", {"x": X, "size": (-1, 8, 6)}, (2, 8, 6), (2, 4, 6)),
        ("onnx.Expand", {"input": X, "shape": np.array([8, 1])}, (2, 8, 6), (2, 4, 6)),
    ],
)
def test_a_stated_shape(op, inputs, right, wrong):
    assert has_formula(op, inputs, "float32", right)
    assert not has_formula(op, inputs, "float32", wrong)


@pytest.mark.parametrize(
    ("op", "inputs"),
    [
        ("aclnnCast", {"dtype": "float16"}),
        ("cann.Cast", {"dst_type": 1}),
        ("onnx.Cast", {"to": 10}),
        ("torch.type_as", {"x1": X.astype(np.float16)}),
        ("torch.half", {}),
    ],
)
def test_a_stated_dtype(op, inputs):
    assert has_formula(op, {"x0": X} | inputs, "float16", X.shape)
    assert not has_formula(op, {"x0": X} | inputs, "bfloat16", X.shape)
