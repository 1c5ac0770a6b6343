"""The ONNX forms against ONNX Runtime, most of all where they differ from PyTorch's."""

import numpy as np
import pytest

from workbench.case import Case
from workbench.formula import catalogue
from workbench.formula.evaluation.emulate import emulate

onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
RANDOM = np.random.default_rng(0)


def real(*shape):
    return RANDOM.normal(size=shape or (4, 6)).astype(np.float32)


def ints(*values):
    return np.array(values, np.int64)


def node(name, *inputs, outputs=1, opset=21, **attributes):
    return name, inputs, attributes, outputs, opset


CUBE, IMAGE, SIGNED, DIVISOR = real(3, 4, 5), real(2, 4, 7, 8), ints(-7, 7, -8, 9), ints(2, -2, 3, -4)
TIES, BYTES = np.arange(-20, 20, dtype=np.float32).reshape(4, 10) / 4, RANDOM.integers(0, 256, (4, 4), np.uint8)
NODES = [
    *(node(name, real()) for name in ["LeakyRelu", "Elu", "Celu", "Selu", "HardSigmoid", "HardSwish", "Softplus",
                                      "Gelu", "Mish", "Exp", "Sign"]),
    *(node(name, CUBE) for name in ["ReduceSum", "ReduceMean", "ReduceMax", "ReduceL1", "ReduceL2", "ReduceSumSquare",
                                    "ArgMax"]),
    *(node(name, CUBE) for name in ["ReduceLogSumExp", "Softmax", "LogSoftmax", "Transpose", "Flatten",
                                    "GlobalMaxPool"]),
    *(node(name, SIGNED, DIVISOR) for name in ["Add", "Sub", "Div", "Mod", "Max", "Min", "LessOrEqual", "BitwiseXor"]),
    node("Mod", SIGNED, DIVISOR, fmod=1), node("Pow", SIGNED, ints(3)), node("Sum", real(), real(6), real()),
    node("Softmax", CUBE, opset=11), node("ReduceSum", CUBE, ints(0, -1), keepdims=0), node("Round", TIES),
    node("ReduceSum", CUBE, noop_with_empty_axes=1), node("ReduceMin", CUBE, axes=[1], opset=13),
    node("ArgMin", np.round(CUBE), axis=-1, select_last_index=1),
    node("CumSum", CUBE, np.array(1), reverse=1, exclusive=1),
    node("TopK", np.round(CUBE), ints(2), outputs=2), node("Clip", real(), None, np.array(0.5, np.float32)),
    node("Where", real() > 0, real(), real()), node("PRelu", CUBE, real(5)), node("Cast", real() * 9, to=6),
    node("Gemm", real(6, 4), real(3, 6), real(3), transA=1, transB=1, alpha=0.5, beta=2.0),
    node("MatMul", CUBE, real(5)),
    node("MatMulInteger", BYTES, BYTES, np.array(3, np.uint8), np.array(9, np.uint8)),
    node("Conv", IMAGE, real(6, 2, 3, 2), real(6), pads=[0, 1, 2, 0], strides=[2, 1], group=2),
    node("Conv", IMAGE, real(3, 4, 2, 4), auto_pad="SAME_LOWER", strides=[2, 3]),
    node("ConvTranspose", IMAGE, real(4, 3, 3, 2), pads=[0, 1, 2, 0], strides=[2, 3], output_padding=[1, 0]),
    node("MaxPool", IMAGE, kernel_shape=[3, 2]), node("MaxPool", IMAGE, kernel_shape=[2, 3], auto_pad="SAME_UPPER"),
    node("AveragePool", IMAGE, kernel_shape=[3, 3], pads=[1, 0, 2, 1], strides=[2, 2]),
    node("GlobalAveragePool", IMAGE),
    node("LayerNormalization", CUBE, real(4, 5), real(4, 5), axis=1, outputs=3),
    node("InstanceNormalization", IMAGE, real(4), real(4)),
    node("GroupNormalization", IMAGE, real(4), real(4), num_groups=2),
    node("BatchNormalization", IMAGE, real(4), real(4), real(4), real(4) ** 2),
    node("QuantizeLinear", TIES, np.array(0.5, np.float32), np.array(3, np.int8)),
    node("QuantizeLinear", TIES, np.float32([0.5, 1, 2, 2**-6]), np.uint8([1, 2, 3, 4]), axis=0),
    node("DequantizeLinear", BYTES, real(4), BYTES[0]), node("Gather", CUBE, ints([-1, 0], [2, 2]), axis=1),
    node("GatherElements", real(2, 3), ints([-1, 0], [2, 2]), axis=1), node("Concat", real(), real(), axis=-1),
    node("ScatterElements", real(2, 3), ints([1, 0], [2, 2]), real(2, 2), axis=1, reduction="add"),
    node("OneHot", ints(0, -1, 2), ints(4), np.float32([-1, 5]), axis=0), node("Split", real(), ints(1, 3), outputs=2),
    node("Slice", CUBE, ints(1, -1), ints(9, -9), ints(0, 2), ints(1, -2)), node("Tile", real(), ints(2, 3)),
    node("Pad", real(), ints(1, 0, 2, 3), mode="edge"), node("Trilu", CUBE, np.array(1), upper=0),
    node("Expand", real(4, 1), ints(2, 1, 3)), node("SoftmaxCrossEntropyLoss", real(), ints(0, 5, 2, 2), real(6) ** 2),
]  # fmt: skip


def run(name, inputs, attributes, outputs, opset):
    feed = {f"x{k}": value for k, value in enumerate(inputs) if value is not None}
    helper, results = onnx.helper, [f"y{k}" for k in range(outputs)]
    step = helper.make_node(
        name, [f"x{k}" if f"x{k}" in feed else "" for k in range(len(inputs))], results, **attributes
    )
    typed = [
        helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(v.dtype), v.shape) for k, v in feed.items()
    ]
    graph = helper.make_graph([step], name, typed, [helper.make_empty_tensor_value_info(result) for result in results])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
    return feed, onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)


@pytest.mark.parametrize(("name", "inputs", "attributes", "outputs", "opset"), NODES, ids=[entry[0] for entry in NODES])
def test_formula_gives_onnx_runtimes_result(name, inputs, attributes, outputs, opset):
    feed, results = run(name, inputs, attributes, outputs, opset)
    given = {"y": results} if name == "Split" else {f"y{k}": result for k, result in enumerate(results)}
    case = Case(None, feed | attributes, given, op=f"onnx.{name}", provenance={"opset": str(opset)})
    assert catalogue.obstacle(case) is None
    for storage, result in zip(emulate(case).values(), results, strict=True):
        np.testing.assert_allclose(storage.data, result.ravel(), rtol=2e-5, atol=1e-5)
