"""Names, argument matching, derived forms, and the cases that the catalogue must decline."""

import random

import ml_dtypes
import numpy as np
import pytest

from workbench.case import Case, Output, Scalar
from workbench.formula import catalogue
from workbench.formula.evaluation.emulate import emulate

RANDOM = np.random.default_rng(0)
A, B = RANDOM.normal(size=(2, 4, 4)).astype(np.float32)
WHOLE, HALF = np.arange(16, dtype=np.int32).reshape(4, 4), A.astype(np.float16)
ONE = np.ones(1, np.float32)


def case(op, inputs, outputs=A, **details):
    return Case(None, inputs, outputs, op=op, **details)


@pytest.mark.parametrize(
    ("name", "operator", "framework", "foreach", "inplace"),
    [
        ("aclnnMuls", "mul", "aclnn", False, False),
        ("aclnnInplaceAddGetWorkspaceSize", "add", "aclnn", False, True),
        ("aclnnForeachMulScalarList", "mul", "aclnn", True, False),
        ("aclnnForeachACosInplace", "acos", "aclnn", True, True),
        ("foreach_div_scalar_list", "div", "cann", True, False),
        ("mat_mul_v3", "matmul", "cann", False, False),
        ("BatchMatMulV2", "matmul", "cann", False, False),
        ("torch._foreach_mul_", "mul", "torch", True, True),
        ("Tensor.__imul__", "mul", "torch", False, True),
        ("aten::add_.Tensor", "add", "torch", False, True),
        ("torch.nn.functional.softmax", "softmax", "torch", False, False),
        ("Functional.linear", "linear", "torch", False, False),
        ("Module.Linear", "linear", "torch", False, False),
        ("Gemm", "addmm", "onnx", False, False),
    ],
)
def test_lookup(name, operator, framework, foreach, inplace):
    entry = catalogue.lookup(name)
    assert (entry.operator.name, entry.framework, entry.foreach, entry.inplace) == (
        operator,
        framework,
        foreach,
        inplace,
    )


@pytest.mark.parametrize("name", ["", "aclnnLogdet", "InplaceAdd", "torch.equal", "Module.Conv2d", "torch.linalg.norm"])
def test_unknown_names(name):
    assert catalogue.lookup(name) is None


def test_an_entry_lists_its_parameters_and_other_names():
    entry = catalogue.lookup("aclnnAdd")
    assert [(p.name, p.required, p.default) for p in entry.parameters] == [
        ("self", True, None), ("other", True, None), ("alpha", False, 1),
    ]  # fmt: skip
    assert entry.names["torch"] == ("add",) and entry.names["onnx"] == ("Add",)


def test_every_signature_reads():
    for operator in catalogue.OPERATORS:
        for framework, name, _ in operator.spellings():
            found = [entry for entry in catalogue.entries(name, framework) if entry.operator is operator]
            assert found and all(p.name.isidentifier() for entry in found for p in entry.parameters), name


WRITTEN = [
    (case("aclnnMuls", {"x": A, "s": 3}), "y = x * s"),
    (case("aclnnAdd", {"a": A, "b": B}), "y = a + b"),
    (case("aclnnAdds", {"x0": A, "s0": None, "s1": None}, lost=("scalars",)), "y = x0 + s1 * s0"),
    (case("aclnnPowScalarTensor", {"x0": A, "s0": 2.0}), "y = s0 ** x0"),
    (case("aclnnGather", {"x0": A, "x1": WHOLE, "dim": -1}), "y = take_along_axis(x0, x1, axis=1)"),
    (case("Sub", {"x0": A, "x1": B}), "y = x0 - x1"),
    (case("cann.sub", {"x2": B, "x1": A}), "y = x1 - x2"),
    (case("torch.sub", {"other": B, "input": A, "alpha": 2}), "y = input - alpha * other"),
    (case("onnx.Div", {"a": WHOLE, "b": WHOLE}, WHOLE), "y = trunc_divide(a, b)"),
    (case("reduce_sum", {"x0": A, "x1": np.int32([7]), "axes": [1], "keep_dims": False}, A[0]), "y = sum(x0, axis=1)"),
    (case("reduce_sum", {"x0": A, "x1": np.int32([0])}, A[:1]), "y = sum(x0, axis=0, keepdims=True)"),
    (case("arg_max_with_value", {"x0": A, "dimension": 0}, {"y0": WHOLE[0], "y1": A[0]}),
     "y0 = argmax(x0, axis=0); y1 = max(x0, axis=0)"),
    (case("mat_mul_v3", {"x0": HALF, "x1": HALF, "x2": A[0], "transpose_x2": True}), "y = x0 @ transpose(x1) + x2"),
    (case("MatMulV2", {"x0": A[:3], "x1": A[:2]}, A[:3, :2], lost=("attributes",)), "y = x0 @ transpose(x1)"),
    (case("aclnnMatmul", {"a": A, "b": B, "cubeMathType": 2}), "y = float16(a) @ float16(b)"),
    (case("aclnnMatmul", {"a": HALF, "b": HALF, "cubeMathType": 1}), "y = a @ b"),
    (case("assign_add", {"x0": A, "x1": B, "use_locking": True}, inplace="x0"), "y = x0 + x1"),
    (case("aclnnForeachMulScalarList", {"x": [A, B], "s": [Scalar.of(2), Scalar.of(3)]}, [A, B]), "y = x * s"),
    (case("foreach_add_scalar_list", {"x0": [A, B], "x1": A[0, :2]}, [A, B]), "y_0 = x0_0 + x1[0]; y_1 = x0_1 + x1[1]"),
    (case("aclnnForeachSubListInplace", {"a": [A], "b": [B], "alpha": ONE}, [A], inplace="a"), "y = a - alpha * b"),
    (case("aclnnForeachMulScalarList", {"x": WHOLE, "s": 5}, WHOLE), "y = x * s"),
    (case("aclnnForeachCopy", {"x": [A]}, [A]), "y = x"),
    (case("aclnnInplaceCopy", {"a": A, "b": B[0]}), "y = broadcast_to(b, (4, 4))"),
    (case("Eltwise", {"a": A, "b": B, "c": A, "mode": 2}), "y = maximum(maximum(a, b), c)"),
    (case("eltwise", {"x": [HALF] * 3, "mode": 0}, HALF), "y = float16(float16(x_0 * x_1) * x_2)"),
]  # fmt: skip


@pytest.mark.parametrize(("given", "text"), WRITTEN, ids=lambda value: getattr(value, "op", ""))
def test_formula_is_in_the_cases_names(given, text):
    assert catalogue.formula_for(given) == text


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        (case("aclnnLogdet", {"x": A}), "not in the catalogue"),
        (case("gelu", {"x": A}), "torch.gelu or cann.gelu"),
        (case("torch.add", {"a": A, "b": B, "beta": 2}), "'beta' is not understood"),
        (case("torch.add", {"a": A}), "'other' is missing"),
        (case("torch.relu", {"x": A, "mask": B}), "'mask' is not understood"),
        (case("mat_mul_v3", {"x0": A, "x1": B, "offset_x": 3}), "only at its default"),
        (case("MatMulV2", {"x0": A, "x1": B}, lost=("attributes",)), "do not settle"),
        (case("aclnnAdd", {"x0": A, "x1": B}, lost=("scalars",)), "does not record 'alpha'"),
        (case("aclnnSoftmax", {"x": A, "dim": None}), "does not record 'dim'"),
        (case("eltwise", {"x": [A, B], "mode": 3}), "mode=3"),
        (case("torch.index_copy", {"x": A, "dim": 0, "index": WHOLE[0] * 0, "source": B}), "repeated indices"),
        (case("torch.ops.aten.elu", {"x0": A, "x1": 1.0, "x2": 2.0}), "inplace"),
        (case("torch.split", {"x": A, "n": -1}, [A]), "no parts"),
        (case("torch.relu", {"x": A}, {"y": A, "mask": A}), "2 outputs"),
        (case("aclnnForeachAddList", {"a": [A, B], "b": [A]}, [A, B]), "differ in length"),
    ],
    ids=lambda value: getattr(value, "op", ""),
)
def test_what_is_not_understood_is_declined(given, reason):
    assert catalogue.formula_for(given) is None
    assert reason in catalogue.obstacle(given)


def test_provenance_settles_the_framework():
    assert "tanh" in catalogue.formula_for(case("gelu", {"x": A}, provenance={"framework": "cann"}))
    assert "erf" in catalogue.formula_for(case("gelu", {"x": A}, provenance={"framework": "torch"}))


def test_reduced_precision_is_permitted_and_not_required():
    permitted = catalogue.permitted_formulas(case("aclnnMm", {"a": A, "b": B, "cubeMathType": 3}))
    assert permitted[0] == "y = float32(a, mantissa=10) @ float32(b, mantissa=10)"
    assert "y = a @ b" in permitted and not any("float16" in text for text in permitted)


def test_neighbours_name_the_mode_that_ran():
    found = catalogue.neighbours(case("eltwise", {"x": [A, B], "N": 2, "mode": 1}))
    assert found == [("mode", 0, "y = x_0 * x_1"), ("mode", 2, "y = maximum(x_0, x_1)")]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_eltwise_rounds_at_each_of_32_steps(dtype):
    inputs, coeff = list(RANDOM.normal(size=(32, 50)).astype(dtype)), RANDOM.normal(size=32).tolist()
    total = inputs[0] * dtype(coeff[0])
    for member, weight in zip(inputs[1:], coeff[1:]):
        total = total + member * dtype(weight)
    assert emulate(case("eltwise", {"x": inputs, "coeff": coeff}, total))["y"].data.tobytes() == total.tobytes()


def normalised(x, eps):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps)


INT8, IMAGE = (A * 40).astype(np.int8), RANDOM.normal(size=(1, 4, 4, 3)).astype(np.float32)
ASCEND_ONLY = [
    ("exp", {"x0": A, "base": 3.0, "scale": 0.5, "shift": 1.0}, 3 ** (0.5 * A + 1)),
    ("log", {"x0": A * A, "base": 2.0, "shift": 1.0}, np.log2(A * A + 1)),
    ("axpy_v2", {"x0": A, "x1": B, "x2": A}, A + A * B),
    ("swi_glu", {"x0": A}, A[:, :2] / (1 + np.exp(-A[:, :2])) * A[:, 2:]),
    ("add_rms_norm", {"x0": A, "x1": B, "x2": A[0]}, normalised(A + B, 1e-6) * A[0]),
    ("add_layer_norm", {"x0": A, "x1": A, "x2": A[0], "x3": B[0]},
     normalised(2 * (A - A.mean(1)[:, None]), 1e-5) * A[0] + B[0]),
    ("layer_norm_v4", {"x0": A, "x1": np.int32([4]), "x3": B[0]}, normalised(A - A.mean(1)[:, None], 1e-5) + B[0]),
    ("ascend_quant_v2", {"x0": A, "x1": B[0] * 99, "x2": A[0]},
     np.rint(A * B[0] * 99 + A[0]).clip(-128, 127).astype(np.int8)),
    ("dynamic_quant", {"x0": A}, np.rint(A * 127 / abs(A).max(1, keepdims=True)).astype(np.int8)),
    ("ascend_anti_quant_v2", {"x0": INT8, "x1": A[0], "x2": B[0]}, (INT8 + B[0]) * A[0]),
    ("quant_batch_matmul_v3", {"x0": INT8, "x1": INT8, "x2": A[0], "x4": WHOLE[0]},
     np.float32((INT8.astype(int) @ INT8 + WHOLE[0]) * A[0])),
    ("weight_quant_batch_matmul_v2", {"x0": A, "x1": INT8, "x2": B[:2], "antiquant_group_size": 2},
     A @ (INT8 * B[:2].repeat(2, 0))),
    ("max_pool", {"x0": IMAGE, "ksize": [1, 2, 2, 1], "strides": [1, 2, 2, 1], "padding": "VALID"},
     IMAGE.reshape(1, 2, 2, 2, 2, 3).max((2, 4))),
    ("apply_keras_momentum", {"x0": A, "x1": B, "x2": ONE / 4, "x3": A, "x4": ONE / 2}, A + B / 2 - A / 4),
    ("trans_data", {"x0": A, "src_format": "ND", "dst_format": "FRACTAL_NZ"},
     np.pad(A, ((0, 2), (0, 0))).reshape(2, 3, 2, 2).transpose(2, 0, 1, 3)),
    ("one_hot", {"x0": WHOLE[0], "x1": np.int32([4]), "x2": ONE * 5, "x3": ONE * 0}, np.eye(4, dtype=np.float32) * 5),
    ("split", {"x0": np.array(1), "x1": A, "num_split": 1}, A),
]  # fmt: skip


@pytest.mark.parametrize(("op", "inputs", "result"), ASCEND_ONLY, ids=[row[0] for row in ASCEND_ONLY])
def test_cann_kernels_against_numpy(op, inputs, result):
    stored = emulate(case(f"cann.{op}", inputs, Output.blank(result.dtype, result.shape)))["y"]
    np.testing.assert_allclose(stored.data, result.ravel(), rtol=2e-5, atol=1e-5)


def test_any_arguments_give_a_formula_or_a_reason():
    chance, written = random.Random(0), 0
    pool = [
        A,
        A,
        A,
        HALF,
        WHOLE,
        IMAGE,
        ONE,
        A[:0],
        np.array(1),
        [A, B],
        0,
        1,
        -1,
        9,
        0.5,
        None,
        True,
        "mean",
        (1, 1),
        (),
    ]
    for operator in catalogue.OPERATORS:
        for framework, name, _ in operator.spellings():
            parameters = catalogue.lookup(name, framework).parameters
            for count in (sum(p.required for p in parameters), len(parameters)):
                inputs = {f"x{k}": chance.choice(pool) for k in range(count)}
                given = case(name, inputs, chance.choice([A, WHOLE, [A, B]]), provenance={"framework": framework})
                written += catalogue.obstacle(given) is None
    assert 300 < written < 1500
