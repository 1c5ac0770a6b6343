"""Each catalogue formula against PyTorch's result on the CPU."""

import math
from operator import attrgetter

import numpy as np
import pytest

from workbench.case import Case
from workbench.formula import catalogue
from workbench.formula.evaluation.emulate import emulate

torch = pytest.importorskip("torch")
RANDOM = torch.Generator().manual_seed(0)


def real(*shape):
    return torch.randn(shape or (4, 6), generator=RANDOM) * 2


def unit(*shape):
    return torch.rand(shape or (4, 6), generator=RANDOM) * 0.9 + 0.05


def whole(low, high, *shape):
    return torch.randint(low, high, shape or (4, 6), generator=RANDOM)


def call(name, *args, **keywords):
    return name, args, keywords


def fn(name, *args, **keywords):
    return f"nn.functional.{name}", args, keywords


SPECIAL = torch.tensor([0.0, -0.0, 0.1, 0.5, 1.5, 2.5, -2.5, 30.0, -30.0, math.inf, -math.inf, math.nan])
CUBE, IMAGE, MASK = real(3, 4, 5), real(2, 4, 7, 8), real() > 0
LABELS, ROWS = torch.tensor([1, 5, 2, 0]), torch.stack([torch.randperm(6, generator=RANDOM)[:3] for _ in range(4)])
UNARY = (
    "abs neg reciprocal sqrt rsqrt square sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh erf erfc erfinv "
    "sigmoid floor ceil trunc round sign signbit exp exp2 expm1 log log2 log10 log1p isnan isinf isfinite relu "
    "logical_not clone zeros_like nan_to_num frac"
)
ACTIVATIONS = (
    "relu6 leaky_relu elu celu selu gelu silu mish softplus softsign logsigmoid hardsigmoid hardswish hardtanh"
)
BINARY = "add sub rsub mul div true_divide floor_divide remainder fmod atan2 hypot copysign logaddexp eq ne lt le gt ge"
CALLS = [
    *(call(name, SPECIAL) for name in UNARY.split()),
    *(fn(name, real()) for name in [*ACTIVATIONS.split(), "hardshrink", "softshrink", "glu"]),
    *(call(name, real(), real(6)) for name in BINARY.split()),
    *(call(name, SPECIAL, SPECIAL.roll(3)) for name in ("maximum", "minimum", "fmax", "fmin", "max", "min", "isclose")),
    *(call(name, SPECIAL, 0.1) for name in ("eq", "gt", "le")),
    *(call(f"logical_{name}", MASK, MASK.flip(0)) for name in ("and", "or", "xor")),
    *(call(f"bitwise_{name}", whole(-99, 99), whole(0, 9)) for name in ("and", "or", "xor", "left_shift",
                                                                        "right_shift")),
    *(call(name, whole(-99, 99), whole(-9, -1)) for name in ("floor_divide", "remainder", "fmod", "gcd", "div")),
    *(call("div", whole(-99, 99), whole(2, 9), rounding_mode=mode) for mode in ("trunc", "floor")),
    *(call(f"Tensor.__{name}__", unit(), 3) for name in ("mul", "rsub", "rtruediv", "rpow", "imul", "floordiv", "ge")),
    call("lgamma", unit()), call("digamma", unit()), call("bitwise_not", MASK), call("bitwise_not", whole(-9, 9)),
    call("add", real(), real(), alpha=0.3), call("sub", real(), other=real(), alpha=2),
    call("Tensor.mul_", real(), 3.0),
    call("pow", unit(), real()), call("pow", 2.0, real()), call("xlogy", real().relu(), unit()),
    call("addcmul", real(), real(), real(), value=0.3), call("addcdiv", real(), real(), unit(), value=0.3),
    call("lerp", real(), real(), 0.7), call("clamp", SPECIAL, -1, 2), call("clamp", real(), max=0.5),
    call("clamp", real(), None, 0.5), call("clamp_min", real(), 0.1), call("where", MASK, real(), real()),
    call("Tensor.where", real(), MASK, real()), call("masked_fill", real(), MASK, -3.0), call("fill", real(), 2.5),
    call("nan_to_num", SPECIAL, nan=1.0, posinf=2.0, neginf=3.0), call("round", real(), decimals=1),
    call("Tensor.to", real(), torch.int32), call("Tensor.half", real()), call("Tensor.copy_", real(), real(6)),
    call("isclose", SPECIAL, SPECIAL + 0.01, atol=0.1, equal_nan=True), fn("gelu", real(), approximate="tanh"),
    fn("prelu", CUBE, real(4)), fn("threshold", real(), 0.5, 7.0), fn("softplus", real(), 2.0, 1.0),
    fn("elu", real(), 0.5), fn("leaky_relu", real(), 0.2),
    *(call(name, CUBE) for name in ("sum", "mean", "prod", "max", "argmax", "var", "std", "norm", "any", "aminmax")),
    *(call(name, CUBE, 1) for name in ("max", "min", "argmin", "prod", "cumsum", "cumprod", "softmax", "log_softmax")),
    *(call(name, CUBE, (0, 2), keepdim=True) for name in ("sum", "mean", "amax", "amin", "logsumexp", "var_mean")),
    call("nansum", SPECIAL[[2, 3, 11]]), call("all", MASK, 0), call("var", CUBE, 1, False), call("var", real(9), 0),
    call("std_mean", CUBE, dim=-1, correction=2), call("var", CUBE, 1, unbiased=False), call("sum", real()[0, 0]),
    call("sum", real(), 1, dtype=torch.int32), call("sort", CUBE, 1, True), call("argsort", CUBE),
    call("sort", whole(0, 3), descending=True, stable=True), call("topk", CUBE, 2, 1), call("topk", CUBE, 2, -1, False),
    *(call("linalg.vector_norm", CUBE, order, 1) for order in (0, 1, 2, 3, math.inf)),
    *(fn(name, unit(), unit(), reduction=how) for how in ("none", "mean", "sum")
      for name in ("mse_loss", "l1_loss", "smooth_l1_loss", "binary_cross_entropy")),
    fn("kl_div", real(), unit(), reduction="batchmean"), fn("kl_div", real(), real(), reduction="sum", log_target=True),
    fn("binary_cross_entropy_with_logits", real(), unit(), unit(), pos_weight=unit(6)),
    fn("nll_loss", real(), LABELS, unit(6), ignore_index=5), fn("cross_entropy", real(), LABELS),
    fn("cross_entropy", CUBE, whole(0, 4, 3, 5), reduction="none"),
    call("matmul", CUBE, real(5, 2)), call("mm", real(), real(6, 2)), call("bmm", CUBE, real(3, 5, 2)),
    call("mv", real(), real(6)), call("dot", real(6), real(6)), call("outer", real(3), real(4)),
    call("addmm", real(2), real(), real(6, 2), beta=0.5, alpha=3), call("addmv", real(4), real(), real(6)),
    call("addmm", real(2) * math.nan, real(), real(6, 2), beta=0), fn("linear", CUBE, real(2, 5), real(2)),
    *(call(name, real(4, 2), CUBE, real(3, 5, 2), beta=2, alpha=0.5) for name in ("baddbmm", "addbmm")),
    fn("conv1d", CUBE, real(2, 4, 2), padding="same", dilation=2), fn("conv2d", IMAGE[0], real(3, 4, 2, 3)),
    fn("conv2d", IMAGE, real(6, 2, 3, 2), real(6), (2, 1), (1, 2), 2, 2),
    fn("conv3d", IMAGE[None], real(3, 2, 2, 2, 2)),
    call("convolution", IMAGE, real(4, 3, 2, 3), None, [2, 1], [0, 1], [1, 1], True, [1, 0], 1),
    fn("conv_transpose2d", IMAGE, real(4, 3, 3, 2), real(6), 2, (1, 3), 1, 2, (2, 1)),
    fn("max_pool2d", IMAGE, 3, 2, 1, ceil_mode=True), fn("max_pool1d", CUBE, 2), fn("max_pool2d", IMAGE, 2, dilation=2),
    fn("avg_pool2d", IMAGE, (3, 2), 2, 1, True, False), fn("avg_pool2d", IMAGE, 2, 3, ceil_mode=True),
    fn("avg_pool3d", IMAGE, 2, divisor_override=3), fn("adaptive_avg_pool2d", IMAGE, (3, 5)),
    fn("adaptive_avg_pool2d", IMAGE, (1, 4)), fn("adaptive_max_pool1d", CUBE, 3),
    fn("layer_norm", CUBE, (4, 5), real(4, 5), real(4, 5), 0.1), fn("layer_norm", CUBE, [5]),
    call("native_layer_norm", CUBE, [5], real(5), None, 0.1), fn("rms_norm", CUBE, (5,), real(5), 0.1),
    fn("rms_norm", CUBE * 1e-4, (5,)), fn("group_norm", IMAGE, 2, real(4), real(4)),
    fn("instance_norm", IMAGE, weight=real(4)), fn("batch_norm", IMAGE, real(4), unit(4), real(4), real(4)),
    fn("batch_norm", IMAGE, None, None, training=True),
    fn("scaled_dot_product_attention", CUBE, CUBE / 2, real(3, 4, 2)),
    fn("scaled_dot_product_attention", CUBE, CUBE / 2, CUBE, is_causal=True, scale=0.3),
    fn("scaled_dot_product_attention", CUBE, CUBE / 2, CUBE, real(4, 4)),
    call("fake_quantize_per_tensor_affine", real(), 0.25, 3, -8, 7),
    call("fake_quantize_per_channel_affine", real(), unit(4), whole(-2, 2, 4).int(), 0, -8, 7),
    call("index_select", real(), 1, LABELS), fn("embedding", ROWS, real(6, 2)), call("embedding", real(6, 2), ROWS),
    call("gather", IMAGE, 3, ROWS[None, :2, None]), call("gather", IMAGE[0, 0], -1, ROWS[:1]),
    call("take", real(), ROWS), call("gather", real(), 1, ROWS), call("scatter", real(), 1, ROWS, real()),
    call("scatter", real(), 1, ROWS, 2.5), call("scatter_add", real(), 0, whole(0, 4), real()),
    call("index_add", real(), 1, whole(0, 3, 5), real(4, 5), alpha=2),
    call("index_copy", real(), 1, LABELS, real(4, 4)),
    call("index_fill", real(), 1, LABELS, 9.0), fn("one_hot", LABELS, 7), call("cat", [real(), real(2, 6)]),
    call("stack", [real(), real()], -1), call("split", real(), 4, 1), call("split", real(), [1, 3]),
    call("chunk", CUBE, 2, -1), call("permute", CUBE, (2, 0, 1)), call("t", real()), call("transpose", CUBE, 0, -1),
    call("reshape", CUBE, (6, -1)), call("flatten", CUBE, 1), call("broadcast_to", real(6), (2, 6)),
    call("tile", real(), (2,)), call("Tensor.repeat", real(), (2, 1, 3)), call("repeat_interleave", real(), 2, 1),
    call("repeat_interleave", real(), 3), call("flip", CUBE, (0, 2)), call("roll", CUBE, (1, -2), (0, 2)),
    call("Tensor.view", CUBE, (6, -1)), call("Tensor.__getitem__", CUBE, -1), fn("dropout", CUBE, 0.3, False),
    call("Tensor.__getitem__", real(6, 2), ROWS),
    call("roll", CUBE, 7), call("ops.aten.slice", CUBE, 2, 1, 5, 2), call("tril", CUBE, 1), call("triu", real(), -1),
    fn("pad", CUBE, (1, 2, -1, 0), value=3.0), call("constant_pad_nd", real(), (0, 2)),
    *(fn("pad", IMAGE, (1, 2, 3, 0), mode) for mode in ("reflect", "replicate", "circular")),
    call("_foreach_mul", [real(), real(3)], [2.0, 0.5]), call("_foreach_mul", [real(), real(3)], 3.0),
    call("_foreach_add", [real(), real(3)], [real(), real(3)], alpha=2), call("_foreach_exp", [real(), real(3)]),
    call("_foreach_addcmul", [real(2), real(3)], [real(2), real(3)], [real(2), real(3)], [0.5, 2.0]),
    call("_foreach_norm", [real(), real(3)], 1), call("_foreach_lerp", [real(2)], [real(2)], 0.3),
]  # fmt: skip


def copied(value):
    if isinstance(value, torch.dtype):
        return str(value)
    return [copied(member) for member in value] if isinstance(value, list) else getattr(value, "clone", lambda: value)()


def case_of(name, args, keywords):
    inputs = {f"x{k}": copied(value) for k, value in enumerate(args)} | {k: copied(v) for k, v in keywords.items()}
    result = attrgetter(name)(torch)(*(arg.clone() if torch.is_tensor(arg) else arg for arg in args), **keywords)
    if torch.is_tensor(result) or name.startswith(("_foreach", "split", "chunk")):
        return Case(None, inputs, result, op=f"torch.{name}")
    return Case(None, inputs, {f"y{k}": value for k, value in enumerate(result)}, op=f"torch.{name}")


@pytest.mark.parametrize(("name", "args", "keywords"), CALLS, ids=[name for name, _, _ in CALLS])
def test_formula_gives_pytorchs_result(name, args, keywords):
    case = case_of(name, args, keywords)
    assert catalogue.obstacle(case) is None
    for output, storage in emulate(case).items():
        real_output = case.outputs[output]
        np.testing.assert_allclose(real_output.over(storage.data), real_output.array, rtol=2e-5, atol=1e-5)


def test_every_operator_with_a_pytorch_name_is_checked():
    checked = {catalogue.resolve(case_of(*entry))[0].operator.name for entry in CALLS}
    on_other_devices = {"swiglu", "add_rms_norm", "dynamic_quant"}
    assert {op.name for op in catalogue.OPERATORS if op.torch} - checked == on_other_devices | {"quantize"}
    assert len(checked) >= 80


def test_pytorchs_quantiser_is_among_the_permitted_behaviours():
    x = torch.arange(-40, 40) * 0.25
    y = torch.quantize_per_tensor(x, 0.5, 3, torch.qint8).int_repr()
    case = Case(None, {"x": x, "scale": 0.5, "zero_point": 3}, y, op="torch.quantize_per_tensor")
    assert y.tolist() in [emulate(case, text)["y"].tolist() for text in catalogue.permitted_formulas(case)]
