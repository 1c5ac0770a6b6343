"""Nodes of every catalogue operator that ONNX Runtime runs on a CPU."""

import numpy as np
import onnxruntime
from onnx import helper
from onnxruntime.capi import onnxruntime_pybind11_state as errors

from workbench.case import Case

DTYPES = ("float32", "float16", "float64")
UNARY = (
    "Abs Neg Reciprocal Sqrt Sin Cos Tan Sinh Cosh Tanh Asin Acos Atan Asinh Acosh Atanh Erf Sigmoid Floor Ceil Round "
    "Sign Exp Log IsNaN IsInf Identity Relu LeakyRelu Elu Celu Selu HardSigmoid HardSwish Softplus Softsign Gelu Mish"
)
BINARY = "Add Sub Mul Div Max Min Equal Less LessOrEqual Greater GreaterOrEqual"
SUMS = "ReduceSum ReduceMean ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSumExp"


def ints(*values):
    return np.array(values, np.int64)


def node(name, *inputs, outputs=1, opset=21, **attributes):
    return name, inputs, attributes, outputs, opset


def elementwise(draw):
    real, unit, whole, mask = draw.real, draw.unit, draw.whole, draw.real() > 0
    return [
        *(node(name, real()) for name in UNARY.split()),
        *(node(name, real(), real(draw.width)) for name in BINARY.split()),
        *(node(name, mask, mask[::-1]) for name in ("And", "Or", "Xor")), node("Not", mask),
        *(node(f"Bitwise{name}", whole(-99, 99), whole(0, 9)) for name in ("And", "Or")),
        node("BitwiseNot", whole(-99, 99)), node("Pow", unit(), real()), node("Mod", real(), unit(), fmod=1),
        node("Sum", real(), real(draw.width), real()),
    ]  # fmt: skip


def small(draw):
    """The other operators, most of all where they differ from PyTorch's."""
    real = draw.real
    cube, image, signed, divisor = real(3, 4, 5), real(2, 4, 7, 8), ints(-7, 7, -8, 9), ints(2, -2, 3, -4)
    ties, codes = np.arange(-20, 20).reshape(4, 10) / 4, draw.whole(0, 256, 4, 4).astype(np.uint8)
    return [
        *(node(name, cube) for name in [*SUMS.split(), "ReduceMax", "ArgMax"]),
        *(node(name, cube) for name in ["Softmax", "LogSoftmax", "Transpose", "Flatten", "GlobalMaxPool"]),
        *(node(name, signed, divisor)
          for name in ["Add", "Sub", "Div", "Mod", "Max", "Min", "LessOrEqual", "BitwiseXor"]),
        node("Mod", signed, divisor, fmod=1), node("Pow", signed, ints(3)),
        node("Softmax", cube, opset=11), node("ReduceSum", cube, ints(0, -1), keepdims=0), node("Round", ties),
        node("ReduceSum", cube, noop_with_empty_axes=1), node("ReduceMin", cube, axes=[1], opset=13),
        node("ArgMin", np.round(cube), axis=-1, select_last_index=1),
        node("CumSum", cube, np.array(1), reverse=1, exclusive=1),
        node("TopK", np.round(cube), ints(2), outputs=2), node("Clip", real(), None, np.array(0.5)),
        node("Where", real() > 0, real(), real()), node("PRelu", cube, real(5)), node("Cast", real() * 9, to=6),
        node("Gemm", real(6, 4), real(3, 6), real(3), transA=1, transB=1, alpha=0.5, beta=2.0),
        node("MatMul", cube, real(5)),
        node("MatMulInteger", codes, codes, np.array(3, np.uint8), np.array(9, np.uint8)),
        node("Conv", image, real(6, 2, 3, 2), real(6), pads=[0, 1, 2, 0], strides=[2, 1], group=2),
        node("Conv", image, real(3, 4, 2, 4), auto_pad="SAME_LOWER", strides=[2, 3]),
        node("ConvTranspose", image, real(4, 3, 3, 2), pads=[0, 1, 2, 0], strides=[2, 3], output_padding=[1, 0]),
        node("MaxPool", image, kernel_shape=[3, 2]), node("MaxPool", image, kernel_shape=[2, 3], auto_pad="SAME_UPPER"),
        node("AveragePool", image, kernel_shape=[3, 3], pads=[1, 0, 2, 1], strides=[2, 2]),
        node("GlobalAveragePool", image),
        node("LayerNormalization", cube, real(4, 5), real(4, 5), axis=1, outputs=3),
        node("InstanceNormalization", image, real(4), real(4)),
        node("GroupNormalization", image, real(4), real(4), num_groups=2),
        node("BatchNormalization", image, real(4), real(4), real(4), real(4) ** 2),
        node("QuantizeLinear", ties, np.array(0.5), np.array(3, np.int8)),
        node("QuantizeLinear", ties, np.array([0.5, 1, 2, 2**-6]), np.uint8([1, 2, 3, 4]), axis=0),
        node("DequantizeLinear", codes, real(4), codes[0]), node("Gather", cube, ints([-1, 0], [2, 2]), axis=1),
        node("GatherElements", real(2, 3), ints([-1, 0], [2, 2]), axis=1), node("Concat", real(), real(), axis=-1),
        node("ScatterElements", real(2, 3), ints([1, 0], [2, 2]), real(2, 2), axis=1, reduction="add"),
        node("OneHot", ints(0, -1, 2), ints(4), np.array([-1.0, 5]), axis=0),
        node("Split", real(), ints(1, 3), outputs=2),
        node("Slice", cube, ints(1, -1), ints(9, -9), ints(0, 2), ints(1, -2)), node("Tile", real(), ints(2, 3)),
        node("Pad", real(), ints(1, 0, 2, 3), mode="edge"), node("Trilu", cube, np.array(1), upper=0),
        node("Expand", real(4, 1), ints(2, 1, 3)),
        node("SoftmaxCrossEntropyLoss", real(), ints(0, 5, 2, 2), real(6) ** 2),
        node("ReduceProd", cube, ints(1)), node("RMSNormalization", cube, real(5), opset=23),
        node("NegativeLogLikelihoodLoss", real(), ints(0, 5, 2, 2), ignore_index=5),
    ]  # fmt: skip


def large(draw):
    """The sizes and ranges of real models, with rows that end inside a vector."""
    real, unit = draw.real, draw.unit
    rows, image, labels = real(37, 1031), real(3, 8, 19, 21), draw.whole(0, 1031, 37)
    along = ((rows, 1), (real(1031, 37), 0), (real(3, 20011) + 10, 1))
    return [
        *(node(name, draw.wide()) for name in UNARY.split()),
        node("Gelu", draw.wide(), approximate="tanh"), node("Celu", draw.wide(), alpha=0.3),
        *(node("Pow", unit() * 9, np.array(exponent)) for exponent in (2.0, 3.0, 1.7)),
        *(node(name, x, ints(axis)) for name in SUMS.split() for x, axis in along),
        *(node(name, x, axis=axis) for name in ("Softmax", "LogSoftmax") for x, axis in along),
        *(node("CumSum", x, np.array(axis)) for x, axis in along), node("ReduceProd", 1 + rows / 50, ints(1)),
        node("ReduceSum", unit(100_003)), node("ArgMax", rows.round(), axis=1),
        *(node("TopK", x, ints(50), outputs=2) for x in (rows, rows.round())),
        *(node(name, rows, labels, weight, reduction=how) for how in ("none", "mean", "sum")
          for name in ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss") for weight in (None, unit(1031))),
        node("MatMul", rows, real(1031, 29)), node("MatMul", unit(20011), unit(20011)),
        node("Gemm", rows, real(29, 1031), real(29), transB=1, alpha=0.7, beta=0.3),
        node("Conv", image, real(5, 8, 3, 3), real(5), pads=[1] * 4), node("Conv", image, real(8, 1, 3, 3), group=8),
        node("ConvTranspose", image, real(8, 3, 3, 3), real(3), strides=[2, 2]),
        *(node(name, image, kernel_shape=[5, 5], pads=[2] * 4) for name in ("MaxPool", "AveragePool")),
        node("GlobalAveragePool", image + 3),
        *(norm for offset in (0, 30) for norm in (
            node("LayerNormalization", rows + offset, real(1031), real(1031)),
            node("RMSNormalization", rows + offset, real(1031), opset=23),
            node("GroupNormalization", image + offset, real(8), real(8), num_groups=2),
            node("InstanceNormalization", image + offset, real(8), real(8)),
            node("BatchNormalization", image + offset, real(8), real(8), real(8) + offset, unit(8)))),
        node("QuantizeLinear", rows, np.array(0.03), np.array(3, np.int8)),
        node("ScatterElements", real(5, 131), draw.whole(0, 5, 300, 131), real(300, 131), reduction="add"),
    ]  # fmt: skip


def _run(name, feed, count, attributes, outputs, opset):
    results = [f"y{k}" for k in range(outputs)]
    step = helper.make_node(name, [f"x{k}" if f"x{k}" in feed else "" for k in range(count)], results, **attributes)
    typed = [
        helper.make_tensor_value_info(key, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for key, x in feed.items()
    ]
    graph = helper.make_graph([step], name, typed, [helper.make_empty_tensor_value_info(result) for result in results])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)


def case_of(entry, dtype="float32"):
    """The node and its result, or None if the CPU provider does not have it in this dtype."""
    name, inputs, attributes, outputs, opset = entry
    feed = {f"x{k}": x.astype(dtype if x.dtype.kind == "f" else x.dtype) for k, x in enumerate(inputs) if x is not None}
    try:
        results = _run(name, feed, len(inputs), attributes, outputs, opset)
    except (errors.NotImplemented, errors.InvalidGraph, errors.Fail, errors.RuntimeException):
        if dtype == "float32":
            raise
        return None
    given = {"y": results} if name == "Split" else {f"y{k}": result for k, result in enumerate(results)}
    return Case(None, feed | attributes, given, op=f"onnx.{name}", provenance={"opset": str(opset)})
