"""What CANN's kernels and goldens really compute, written in NumPy, is not accused. A slip beside it still is."""

import ml_dtypes
import numpy as np
import pytest

import workbench as wb
from workbench.check.cases import is_sound
from workbench.formula import catalogue
from workbench.formula.evaluation.evaluator import Evaluator
from workbench.formula.program import expected
from workbench.formula.tree import walk

F, H = np.float32, np.float16
RANDOM = np.random.default_rng(0)
A, B = RANDOM.normal(size=(2, 16, 16)).astype(F)
SMALL = RANDOM.integers(-100, 100, (16, 16)).astype(np.int8)
PRODUCT = SMALL.astype(np.int32) @ SMALL
LARGE = np.random.default_rng(1).integers(-(2**27), 2**27, (16, 16, 16), np.int32)
TENTHS = {"x0": F([1, 7]), "x1": F([0.1, 2])}
CROSSED = {"x0": F([0, 5, -5]), "x1": F([2]), "x2": F([1])}
NEAR_ZERO = RANDOM.uniform(0, 1e-3, 256).astype(F)
IMAGE = RANDOM.normal(size=(2, 3, 4, 16)).astype(F)


def top_bits(values, dropped, half=0):
    return ((values.view(np.uint32) + half) >> dropped << dropped).view(F)


def hf32(values):
    return top_bits(values, 12, 1 << 11)


def e5m2(*values):
    return np.array(values, ml_dtypes.float8_e5m2)


def standardised(x, axes, eps):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + F(eps))


def in_two_halves(x):
    above, below = np.maximum(x, 0), np.minimum(x, 0)
    return np.log(np.exp(-above) + 1) + above + np.log(np.exp(below) + 1) - F(np.log(2))


COUNTS = SMALL.T // 10
TIES = top_bits(A, 12) + top_bits(A, 23) * F(2**-12)
SCALES = {"x0": SMALL, "x1": SMALL, "x2": F([-5.4567])}
# The operator, its inputs, what it gives, and a wrong result.
CONTRACTS = [
    ("cann.truncate_div", TENTHS, F([10, 3]), F([10, 4])),
    ("torch.div", TENTHS | {"rounding_mode": "trunc"}, F([10, 3]), F([11, 3])),
    ("cann.truncate_div", {"x0": LARGE, "x1": B}, np.trunc(F(LARGE) / B), np.trunc(F(LARGE) / F(H(B)))),
    ("cann.floor_div", {"x0": F(LARGE), "x1": B}, np.floor(F(LARGE) / B), np.floor(F(LARGE) / F(H(B)))),
    ("aclnnDivMod", TENTHS | {"mode": 2}, F([10, 3]), F([10, 4])),
    ("torch.floor_divide", TENTHS, F([9, 3]), F([10, 3])),
    ("cann.clip_by_value", CROSSED, F([2, 2, 2]), F([1, 1, 1])),
    ("cann.clip_by_value_v2", CROSSED, F([1, 1, 1]), F([2, 2, 2])),
    ("cann.real_div", {"x0": np.int32([1, 7, -3]), "x1": np.int32([2])}, F([0.5, 3.5, -1.5]), F([0, 3, -1])),
    ("cann.foreach_norm", {"x0": [F([3, 4])], "x1": F([3])}, [F([5])], [F([7])]),
    ("cann.foreach_norm", {"x0": [F([3, 4])], "x1": F([1.5])}, [F([7])], [F([5])]),
    ("torch._foreach_norm", {"x0": [F([3, 4])], "x1": 3}, [F([91 ** (1 / 3)])], [F([5])]),
    ("cann.binary_cross_entropy", {"x0": NEAR_ZERO, "x1": 0 * NEAR_ZERO, "reduction": "none"},
     -np.log(1 - NEAR_ZERO), NEAR_ZERO * F(1.01)),
    ("cann.lp_norm_v2", {"x0": F([0, 0])}, F([1e-12]), F([0])),
    ("cann.lp_norm_v2", {"x0": F([0.03, 0.04]), "epsilon": 0.5}, F([0.5]), F([0.05])),
    ("cann.lp_norm_v2", {"x0": np.float16([0, 0])}, np.float16([1e-7]), np.float16([1e-3])),
    ("cann.layer_norm", {"x0": A / F(1e4), "x1": A[0], "x2": B[0], "begin_norm_axis": 1},
     standardised(A / F(1e4), 1, 1e-12) * A[0] + B[0], standardised(A / F(1e4), 1, 1e-5) * A[0] + B[0]),
    ("cann.quantize", {"x0": F([np.nan, 1]), "x1": F([1])}, e5m2(0, 1), e5m2(1, 1)),
    ("cann.quant_batch_matmul_v3", SCALES | {"x5": F([0.777])},
     F(PRODUCT) * top_bits(F([-5.4567]) * F(0.777), 13), F(PRODUCT) * top_bits(F([-5.4567]) * F(0.777), 16)),
    ("aclnnQuantMatmulV3", SCALES, PRODUCT, np.int32(PRODUCT * -5.4567)),
    ("aclnnMatmul", {"x0": TIES, "x1": B, "cubeMathType": 1}, hf32(TIES) @ hf32(B), top_bits(TIES, 16) @ B),
    ("aclnnConvolution", {"x0": IMAGE[:, :1], "x1": np.ones((1, 1, 1, 1), F), "x2": A[0, :1], "cubeMathType": 2},
     F(H(IMAGE[:, :1])) + F(H(A[0, 0])), F(H(IMAGE[:, :1])) + top_bits(A[0, :1], 18)),
    ("aclnnAddmm", {"x0": H(B), "x1": H(A), "x2": H(B), "beta": 0.3, "alpha": 0.7},
     H(F(H(F(H(A)) @ F(H(B)))) * F(0.7)) + H(F(H(B)) * F(0.3)), H(A @ B * F(0.7) + B * F(0.31))),
    ("cann.right_shift", {"x0": SMALL, "x1": COUNTS}, SMALL >> np.clip(COUNTS, 0, 7), SMALL >> (COUNTS & 7)),
    ("cann.softplus", {"x0": 8 * A}, in_two_halves(8 * A), F(H(np.logaddexp(8 * A, 0)))),
    ("cann.pack", {"x0": [A, B], "axis": 1}, np.hstack([A, B]), np.stack([A, B], 2).reshape(16, 32)),
    ("cann.lp_norm_v2", {"x0": A, "p": 1, "axes": (1, -1, 1)}, abs(A).sum(1), abs(A).sum(0)),
    ("cann.ger", {"x0": A[0], "x1": B[0], "dynamic_shape": True}, np.outer(A[0], B[0]), np.outer(B[0], A[0])),
    ("cann.instance_norm", {"x0": IMAGE, "x1": A[0], "x2": B[0], "data_format": "NHWC"},
     standardised(IMAGE, (1, 2), 1e-6) * A[0] + B[0], standardised(IMAGE, (0, 1, 2), 1e-6) * A[0] + B[0]),
    ("cann.batch_norm", {"x0": IMAGE, "x1": A[0], "x2": B[0]},
     standardised(IMAGE, (0, 1, 2), 1e-4) * A[0] + B[0], standardised(IMAGE, (1, 2), 1e-4) * A[0] + B[0]),
]  # fmt: skip


@pytest.mark.parametrize(("op", "inputs", "right", "wrong"), CONTRACTS, ids=[row[0] for row in CONTRACTS])
def test_the_contract_passes_and_a_slip_does_not(op, inputs, right, wrong):
    assert wb.diagnose(wb.Case(None, inputs, right, op=op)).verdict == "correct"
    assert not is_sound(wb.Case(None, inputs, wrong, op=op))


def test_only_ascend_950_may_replace_a_foreach_norm():
    case = wb.Case(None, {"x0": [F([3, 4])], "x1": F([3])}, [F([5])], op="cann.foreach_norm")
    assert "Ascend 950 only" in wb.diagnose(case).summary
    assert is_sound(case.replace(provenance={"device": "Ascend950PR"}))
    for device in ("Ascend910B3", "910B", "Atlas A2"):
        assert not is_sound(case.replace(provenance={"device": device}))


def test_only_earlier_chips_may_save_the_variance_of_a_batch_norm():
    inputs = {"input": F([[2], [-2]]), "training": True, "eps": 0.0}
    outputs = {"output": F([[1], [-1]]), "saveMean": F([0]), "saveInvstd": F([4])}
    case = wb.Case(None, inputs, outputs, op="aclnnBatchNorm")
    assert is_sound(case) and is_sound(case.replace(provenance={"device": "Ascend910B3"}))
    assert not is_sound(case.replace(provenance={"device": "Ascend950PR"}))


def test_conv2d_is_channels_last_unless_it_says_otherwise():
    inputs = {"x0": IMAGE, "x1": IMAGE[:, :, :1, :1], "strides": (1, 1, 1, 1), "pads": (0, 0, 0, 0)}
    case = wb.Case(None, inputs, IMAGE[:, :2], op="cann.conv2d")
    assert "channels-first" in catalogue.obstacle(case)
    assert catalogue.formula_for(case.with_inputs(data_format="NCHW")) == catalogue.formula_for(
        case.replace(op="cann.conv2dv2")
    )


def test_scatter_add_may_add_atomically_in_float16():
    random = np.random.default_rng(2)
    rows, updates = random.integers(0, 4, 200), H(random.uniform(0, 10, (200, 64)))
    start, total = np.ones((4, 64), H), np.ones((4, 64), H)
    order = random.permutation(200)
    np.add.at(total, rows[order], updates[order])
    case = wb.Case(None, {"x0": start, "x1": rows, "x2": updates}, total, op="cann.scatter_add")
    assert wb.diagnose(case, budget=1).verdict == "correct"
    total[rows[0]] -= updates[0]
    assert not is_sound(case.with_results({"y": total.ravel()}))


def test_packed_weights_are_left_to_the_plugin():
    inputs = {"x0": H(A), "x1": np.zeros((16, 2), np.int32), "x2": H(B[0])}  # eight int4 values to a word
    assert "packed" in catalogue.obstacle(wb.Case(None, inputs, H(A), op="aclnnWeightQuantBatchMatmulV2"))
    held = {"op": "aclnnWeightQuantBatchMatmulV2", "carried": {"x1": "hifloat8"}}
    assert catalogue.formula_for(wb.Case(None, inputs | {"x1": B}, H(A), **held))


def test_an_operator_that_only_other_frameworks_have_says_so():
    case = wb.Case(None, {"x0": IMAGE}, IMAGE, op="group_norm", provenance={"framework": "cann"})
    assert "only for aclnn, torch" in catalogue.obstacle(case)
    assert "is not in the catalogue" in catalogue.obstacle(case.replace(op="unheard_of"))


def pooled(values, indices):
    window = {"kernelSize": (1, 2), "stride": (1, 2), "padding": (0, 0), "dilation": (1, 1), "ceilMode": False}
    return wb.Case(None, {"x0": IMAGE, **window}, {"y0": values, "y1": indices}, op="aclnnMaxPool2dWithIndices")


def test_known_outputs_are_judged_and_the_others_are_named():
    pairs = IMAGE.reshape(2, 3, 4, 8, 2)
    indices = pairs.argmax(-1)
    found = wb.diagnose(pooled(pairs.max(-1), indices))
    assert found.verdict == "undecided" and "does not give y1" in found.summary
    found = wb.diagnose(pooled(2 * pairs.max(-1), indices))
    assert found.verdict == "defect" and found.caveats == ["These outputs were not judged: y1."]
    assert catalogue.formula_for(pooled(pairs.max(-1), indices).replace(reference=print)) is None
    for given, verdict in ((indices, {"correct"}), (1 - indices, {"defect", "unexplained"})):
        output = wb.Output(**vars(wb.Output.of(given)) | {"golden": indices})
        assert wb.diagnose(pooled(pairs.max(-1), output), budget=0.5).verdict in verdict


def test_a_total_weight_is_judged_only_where_the_loss_is_reduced():
    target = RANDOM.integers(0, 16, 16)
    losses, inputs = -A[np.arange(16), target], {"x0": A, "x1": target}
    each = wb.Case(None, inputs | {"reduction": 0}, {"y0": losses, "y1": F([0])}, op="aclnnNLLLoss")
    assert "does not give y1" in wb.diagnose(each).summary
    total = wb.Case(None, inputs | {"reduction": 2}, {"y0": F([losses.sum()]), "y1": F([0])}, op="aclnnNLLLoss")
    assert not is_sound(total)


@pytest.mark.parametrize("reduction", ["none", "mean"])
def test_cross_entropy_with_all_four_outputs_and_smoothing(reduction):
    torch = pytest.importorskip("torch")
    x, target, weight = torch.from_numpy(A), torch.arange(16) % 5, torch.from_numpy(abs(B[0]))
    options = {"reduction": reduction, "ignore_index": 2, "label_smoothing": 0.25}
    loss = torch.nn.functional.cross_entropy(x, target, weight, **options)
    outputs = {"y0": loss, "y1": x.log_softmax(1), "y2": F([0]), "y3": F([0])}
    case = wb.Case(None, {"x0": x, "x1": target, "x2": weight, **options}, outputs, op="cann.cross_entropy_loss")
    assert "does not give y2, y3" in wb.diagnose(case).summary
    assert not is_sound(case.replace(inputs=case.inputs | {"label_smoothing": 0.24}))


def test_in_place_add_rms_norm_writes_y_and_x_over_its_inputs():
    total = A + B
    rstd = 1 / np.sqrt((total * total).mean(1, keepdims=True) + F(1e-6))
    outputs = {"y0": total * rstd * A[0], "y1": total, "y2": rstd}
    case = wb.Case(None, {"x0": A, "x1": B, "x2": A[0]}, outputs, op="aclnnInplaceAddRmsNorm")
    assert wb.diagnose(case).verdict == "correct"


@pytest.mark.parametrize("dtype", [F, ml_dtypes.bfloat16, np.float64])
def test_log_sigmoid_may_underflow_to_a_positive_zero(dtype):
    x = (300 * A).astype(dtype)
    wide = x.astype(np.promote_types(dtype, F))
    y = (np.minimum(wide, 0) - np.log1p(np.exp(-abs(wide)))).astype(dtype)
    assert wb.diagnose(wb.Case(None, {"x0": x}, y, op="cann.log_sigmoid")).verdict == "correct"
    assert not is_sound(wb.Case(None, {"x0": x / 100}, np.minimum(x / 100, 0), op="cann.log_sigmoid"))


def test_pytorch_rounds_the_product_of_addmm_only_where_it_calls_aclnn():
    y = H(F(H(A)) @ F(H(B))) + H(B)
    case = wb.Case(None, {"x0": H(B), "x1": H(A), "x2": H(B)}, y, op="torch.addmm")
    assert not is_sound(case) and is_sound(case.replace(provenance={"format": "TTK e2e"}))


def test_an_adaptive_pool_shrinks_one_axis_before_it_stretches_another():
    x = np.arange(2 * 999, dtype=F).reshape(1, 1, 2, 999)
    case = wb.Case(
        None, {"x0": x, "output_size": (3, 2)}, wb.Output.blank(F, (1, 1, 3, 2)), op="aclnnAdaptiveAvgPool2d"
    )
    evaluator = Evaluator(case, "y")
    assert max(np.prod(evaluator.type(node).shape) for node in walk(expected(case)["y"])) == x.size
    assert wb.emulate(case)["y"].tolist() == [249.5, 748.5, 749, 1248, 1248.5, 1747.5]
