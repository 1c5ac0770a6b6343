"""Calls of every catalogue operator that PyTorch runs on a CPU."""

from operator import attrgetter

import numpy as np
import torch

from stock.draw import SPECIAL
from workbench.case import Case

DTYPES = ("float32", "float16", "bfloat16")
UNARY = (
    "abs neg reciprocal sqrt rsqrt square sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh erf erfc erfinv "
    "sigmoid floor ceil trunc round sign signbit exp exp2 expm1 log log2 log10 log1p isnan isinf isfinite relu "
    "logical_not clone zeros_like nan_to_num frac"
)
ACTIVATIONS = (
    "relu6 leaky_relu elu celu selu gelu silu mish softplus softsign logsigmoid hardsigmoid hardswish hardtanh"
)
BINARY = "add sub rsub mul div true_divide floor_divide remainder fmod atan2 hypot copysign logaddexp eq ne lt le gt ge"
REDUCTIONS = ("none", "mean", "sum")


def call(name, *args, **keywords):
    return name, args, keywords


def fn(name, *args, **keywords):
    return f"nn.functional.{name}", args, keywords


def elementwise(draw):
    real, unit, whole, mask = draw.real, draw.unit, draw.whole, draw.real() > 0
    return [
        *(call(name, SPECIAL) for name in UNARY.split()),
        *(fn(name, real()) for name in [*ACTIVATIONS.split(), "hardshrink", "softshrink"]), fn("glu", real(), 0),
        *(call(name, real(), real(draw.width)) for name in BINARY.split()),
        *(call(name, SPECIAL, np.roll(SPECIAL, 3))
          for name in ("maximum", "minimum", "fmax", "fmin", "max", "min", "isclose")),
        *(call(name, SPECIAL, 0.1) for name in ("eq", "gt", "le")),
        *(call(f"logical_{name}", mask, mask[::-1]) for name in ("and", "or", "xor")),
        *(call(f"bitwise_{name}", whole(-99, 99), whole(0, 9)) for name in ("and", "or", "xor", "left_shift",
                                                                            "right_shift")),
        *(call(name, whole(-99, 99), whole(-9, -1)) for name in ("floor_divide", "remainder", "fmod", "gcd", "div")),
        *(call("div", whole(-99, 99), whole(2, 9), rounding_mode=mode) for mode in ("trunc", "floor")),
        *(call(f"Tensor.__{name}__", unit(), 3)
          for name in ("mul", "rsub", "rtruediv", "rpow", "imul", "floordiv", "ge")),
        call("lgamma", unit()), call("digamma", unit()), call("bitwise_not", mask), call("bitwise_not", whole(-9, 9)),
        call("add", real(), real(), alpha=0.3), call("sub", real(), other=real(), alpha=2),
        call("Tensor.mul_", real(), 3.0),
        call("pow", unit(), real()), call("pow", 2.0, real()), call("xlogy", real().clip(0), unit()),
        call("addcmul", real(), real(), real(), value=0.3), call("addcdiv", real(), real(), unit(), value=0.3),
        call("lerp", real(), real(), 0.7), call("clamp", SPECIAL, -1, 2), call("clamp", real(), max=0.5),
        call("clamp", real(), None, 0.5), call("clamp_min", real(), 0.1), call("where", mask, real(), real()),
        call("Tensor.where", real(), mask, real()), call("masked_fill", real(), mask, -3.0), call("fill", real(), 2.5),
        call("nan_to_num", SPECIAL, nan=1.0, posinf=2.0, neginf=3.0), call("round", real(), decimals=1),
        call("Tensor.to", real(), torch.int32), call("Tensor.half", real()),
        call("Tensor.copy_", real(), real(draw.width)),
        call("isclose", SPECIAL, SPECIAL + 0.01, atol=0.1, equal_nan=True), fn("gelu", real(), approximate="tanh"),
        fn("prelu", real(3, 4, draw.width), real(4)), fn("threshold", real(), 0.5, 7.0),
        fn("softplus", real(), 2.0, 1.0),
        fn("elu", real(), 0.5), fn("leaky_relu", real(), 0.2),
    ]  # fmt: skip


def small(draw):
    """The other operators, with each of their arguments."""
    real, unit, whole, mask = draw.real, draw.unit, draw.whole, draw.real() > 0
    cube, image, labels = real(3, 4, 5), real(2, 4, 7, 8), np.array([1, 5, 2, 0])
    rows = real().argsort()[:, :3]
    return [
        *(call(name, cube)
          for name in ("sum", "mean", "prod", "max", "argmax", "var", "std", "norm", "any", "aminmax")),
        *(call(name, cube, 1)
          for name in ("max", "min", "argmin", "prod", "cumsum", "cumprod", "softmax", "log_softmax")),
        *(call(name, cube, (0, 2), keepdim=True) for name in ("sum", "mean", "amax", "amin", "logsumexp", "var_mean")),
        call("nansum", SPECIAL[[2, 3, 11]]), call("all", mask, 0), call("var", cube, 1, False), call("var", real(9), 0),
        call("std_mean", cube, dim=-1, correction=2), call("var", cube, 1, unbiased=False), call("sum", real()[0, 0]),
        call("sum", real(), 1, dtype=torch.int32), call("sort", cube, 1, True), call("argsort", cube),
        call("sort", whole(0, 3), descending=True, stable=True), call("topk", cube, 2, 1),
        call("topk", cube, 2, -1, False),
        *(call("linalg.vector_norm", cube, order, 1) for order in (0, 1, 2, 3, np.inf)),
        *(fn(name, unit(), unit(), reduction=how) for how in ("none", "mean", "sum")
          for name in ("mse_loss", "l1_loss", "smooth_l1_loss", "binary_cross_entropy")),
        fn("kl_div", real(), unit(), reduction="batchmean"),
        fn("kl_div", real(), real(), reduction="sum", log_target=True),
        fn("binary_cross_entropy_with_logits", real(), unit(), unit(), pos_weight=unit(6)),
        fn("nll_loss", real(), labels, unit(6), ignore_index=5), fn("cross_entropy", real(), labels),
        fn("cross_entropy", cube, whole(0, 4, 3, 5), reduction="none"),
        call("matmul", cube, real(5, 2)), call("mm", real(), real(6, 2)), call("bmm", cube, real(3, 5, 2)),
        call("mv", real(), real(6)), call("dot", real(6), real(6)), call("outer", real(3), real(4)),
        call("addmm", real(2), real(), real(6, 2), beta=0.5, alpha=3), call("addmv", real(4), real(), real(6)),
        call("addmm", real(2) * np.nan, real(), real(6, 2), beta=0), fn("linear", cube, real(2, 5), real(2)),
        *(call(name, real(4, 2), cube, real(3, 5, 2), beta=2, alpha=0.5) for name in ("baddbmm", "addbmm")),
        fn("conv1d", cube, real(2, 4, 2), padding="same", dilation=2), fn("conv2d", image[0], real(3, 4, 2, 3)),
        fn("conv2d", image, real(6, 2, 3, 2), real(6), (2, 1), (1, 2), 2, 2),
        fn("conv3d", image[None], real(3, 2, 2, 2, 2)),
        call("convolution", image, real(4, 3, 2, 3), None, [2, 1], [0, 1], [1, 1], True, [1, 0], 1),
        fn("conv_transpose2d", image, real(4, 3, 3, 2), real(6), 2, (1, 3), 1, 2, (2, 1)),
        fn("max_pool2d", image, 3, 2, 1, ceil_mode=True), fn("max_pool1d", cube, 2),
        fn("max_pool2d", image, 2, dilation=2),
        fn("avg_pool2d", image, (3, 2), 2, 1, True, False), fn("avg_pool2d", image, 2, 3, ceil_mode=True),
        fn("avg_pool3d", image, 2, divisor_override=3), fn("adaptive_avg_pool2d", image, (3, 5)),
        fn("adaptive_avg_pool2d", image, (1, 4)), fn("adaptive_max_pool1d", cube, 3),
        fn("layer_norm", cube, (4, 5), real(4, 5), real(4, 5), 0.1), fn("layer_norm", cube, [5]),
        call("native_layer_norm", cube, [5], real(5), None, 0.1), fn("rms_norm", cube, (5,), real(5), 0.1),
        fn("rms_norm", cube * 1e-4, (5,)), fn("group_norm", image, 2, real(4), real(4)),
        fn("instance_norm", image, weight=real(4)), fn("batch_norm", image, real(4), unit(4), real(4), real(4)),
        fn("batch_norm", image, None, None, training=True),
        fn("scaled_dot_product_attention", cube, cube / 2, real(3, 4, 2)),
        fn("scaled_dot_product_attention", cube, cube / 2, cube, is_causal=True, scale=0.3),
        fn("scaled_dot_product_attention", cube, cube / 2, cube, real(4, 4)),
        call("fake_quantize_per_tensor_affine", real(), 0.25, 3, -8, 7),
        call("fake_quantize_per_channel_affine", real(), unit(4), whole(-2, 2, 4).astype(np.int32), 0, -8, 7),
        call("index_select", real(), 1, labels), fn("embedding", rows, real(6, 2)), call("embedding", real(6, 2), rows),
        call("gather", image, 3, rows[None, :2, None]), call("gather", image[0, 0], -1, rows[:1]),
        call("take", real(), rows), call("gather", real(), 1, rows), call("scatter", real(), 1, rows, real()),
        call("scatter", real(), 1, rows, 2.5), call("scatter_add", real(), 0, whole(0, 4), real()),
        call("index_add", real(), 1, whole(0, 3, 5), real(4, 5), alpha=2),
        call("index_copy", real(), 1, labels, real(4, 4)),
        call("index_fill", real(), 1, labels, 9.0), fn("one_hot", labels, 7), call("cat", [real(), real(2, 6)]),
        call("stack", [real(), real()], -1), call("split", real(), 4, 1), call("split", real(), [1, 3]),
        call("chunk", cube, 2, -1), call("permute", cube, (2, 0, 1)), call("t", real()), call("transpose", cube, 0, -1),
        call("reshape", cube, (6, -1)), call("flatten", cube, 1), call("broadcast_to", real(6), (2, 6)),
        call("tile", real(), (2,)), call("Tensor.repeat", real(), (2, 1, 3)), call("repeat_interleave", real(), 2, 1),
        call("repeat_interleave", real(), 3), call("flip", cube, (0, 2)), call("roll", cube, (1, -2), (0, 2)),
        call("Tensor.view", cube, (6, -1)), call("Tensor.__getitem__", cube, -1), fn("dropout", cube, 0.3, False),
        call("Tensor.__getitem__", real(6, 2), rows),
        call("roll", cube, 7), call("ops.aten.slice", cube, 2, 1, 5, 2), call("tril", cube, 1),
        call("triu", real(), -1),
        fn("pad", cube, (1, 2, -1, 0), value=3.0), call("constant_pad_nd", real(), (0, 2)),
        *(fn("pad", image, (1, 2, 3, 0), mode) for mode in ("reflect", "replicate", "circular")),
        call("_foreach_mul", [real(), real(3)], [2.0, 0.5]), call("_foreach_mul", [real(), real(3)], 3.0),
        call("_foreach_add", [real(), real(3)], [real(), real(3)], alpha=2), call("_foreach_exp", [real(), real(3)]),
        call("_foreach_addcmul", [real(2), real(3)], [real(2), real(3)], [real(2), real(3)], [0.5, 2.0]),
        call("_foreach_norm", [real(), real(3)], 1), call("_foreach_lerp", [real(2)], [real(2)], 0.3),
    ]  # fmt: skip


def large(draw):
    """The sizes and ranges of real models, with rows that end inside a vector."""
    real, unit, whole = draw.real, draw.unit, draw.whole
    rows, image, labels = real(37, 1031), real(3, 8, 19, 21), whole(0, 1031, 37)
    q, k, v = real(2, 2, 37, 40) / 2, real(2, 2, 531, 40) / 2, real(2, 2, 531, 40)
    keep = real(37, 531) > 0
    return [
        *(call(name, draw.wide()) for name in [*UNARY.split(), "lgamma", "digamma"]),
        *(fn(name, draw.wide()) for name in [*ACTIVATIONS.split(), "hardshrink", "softshrink"]),
        fn("gelu", draw.wide(), approximate="tanh"), fn("glu", draw.wide(), 0), fn("softshrink", draw.wide(), 0.3),
        fn("softplus", draw.wide(), 0.3), fn("celu", draw.wide(), 0.3), call("logaddexp", draw.wide(), draw.wide()),
        *(call(name, real(), 0.3) for name in ("add", "mul", "div", "remainder", "floor_divide")),
        *(call("pow", unit() * 9, exponent) for exponent in (2, 3, -0.5, 1.7)), call("lerp", real(), real(), unit()),
        *(call(name, x, axis) for name in ("sum", "mean", "var", "std", "logsumexp", "cumsum", "softmax", "log_softmax")
          for x, axis in ((rows, 1), (real(1031, 37), 0), (real(3, 20011) + 10, 1))),
        *(call(name, unit(100_003)) for name in ("sum", "mean", "nansum", "norm", "var_mean", "argmax")),
        *(call(name, 1 + rows / 50, 1) for name in ("prod", "cumprod")),
        *(call("linalg.vector_norm", rows, order, axis) for order in (1, 2, 3) for axis in (0, 1)),
        *(call(name, rows.round(), 1) for name in ("sort", "argsort", "max", "argmin")),
        *(call("topk", x, 50) for x in (rows, rows.round())),
        *(fn(name, unit(37, 131), unit(37, 131), reduction=how) for how in REDUCTIONS
          for name in ("mse_loss", "l1_loss", "smooth_l1_loss", "binary_cross_entropy")),
        *(fn("binary_cross_entropy_with_logits", draw.wide(), unit().round(), reduction=how) for how in REDUCTIONS),
        *(fn("kl_div", np.log(unit()), unit(), reduction=how) for how in ("none", "batchmean", "sum")),
        *(fn(name, rows, labels, weight, reduction=how) for name in ("nll_loss", "cross_entropy") for how in REDUCTIONS
          for weight in (None, unit(1031))),
        call("mm", rows, real(1031, 29)), call("mv", rows, real(1031)), call("dot", unit(20011), unit(20011)),
        call("bmm", real(3, 17, 131), real(3, 131, 19)), fn("linear", rows, real(29, 1031), real(29)),
        call("addmm", real(29), rows, real(1031, 29), beta=0.3, alpha=0.7), call("addmv", real(37), rows, real(1031)),
        *(call(name, real(17, 19), real(5, 17, 131), real(5, 131, 19)) for name in ("baddbmm", "addbmm")),
        fn("conv1d", real(2, 33, 131), real(9, 33, 5), real(9)), fn("conv2d", image, real(5, 8, 3, 3), real(5), 1, 1),
        fn("conv2d", image, real(8, 1, 3, 3), groups=8), fn("conv_transpose2d", image, real(8, 3, 3, 3), real(3), 2),
        fn("max_pool2d", image, 3, 2, 1), fn("avg_pool2d", image, 5, 2, 2), fn("avg_pool1d", rows, 131, 50),
        *(fn("adaptive_avg_pool2d", image + 3, size) for size in (1, (4, 5))),
        *(norm for offset in (0, 30) for norm in (
            fn("layer_norm", rows + offset, [1031], real(1031), real(1031)), fn("layer_norm", rows + offset, [1031]),
            fn("rms_norm", rows + offset, [1031], real(1031)), fn("group_norm", image + offset, 2, real(8), real(8)),
            fn("instance_norm", image + offset, weight=real(8), bias=real(8)),
            fn("batch_norm", image + offset, real(8) + offset, unit(8), real(8), real(8)),
            fn("batch_norm", image + offset, None, None, real(8), real(8), training=True))),
        *(fn("scaled_dot_product_attention", q, k, v, **options) for options in (
            {}, {"is_causal": True}, {"scale": 0.3}, {"attn_mask": keep}, {"attn_mask": real(37, 531)},
            {"attn_mask": keep & (np.arange(37) > 2)[:, None]})),
        call("fake_quantize_per_tensor_affine", rows, 0.03, 3, -128, 127),
        call("index_add", real(5, 131), 0, whole(0, 5, 300), real(300, 131)),
        call("scatter_add", real(5, 131), 0, whole(0, 5, 300, 131), real(300, 131)),
    ]  # fmt: skip


def _as_argument(value, dtype, device):
    if isinstance(value, list):
        return [_as_argument(member, dtype, device) for member in value]
    if not isinstance(value, np.ndarray | np.generic):
        return value
    tensor = torch.from_numpy(np.array(value)).to(device)
    return tensor.to(getattr(torch, dtype)) if tensor.is_floating_point() else tensor


def case_of(entry, dtype="float32", device="cpu"):
    """The call and its result, or None if PyTorch does not have it in this dtype."""
    name, args, keywords = entry
    given = {f"x{k}": value for k, value in enumerate(args)} | keywords
    inputs = {
        key: str(arg) if isinstance(arg, torch.dtype) else _as_argument(arg, dtype, device)
        for key, arg in given.items()
    }
    keywords = {key: _as_argument(value, dtype, device) for key, value in keywords.items()}
    try:
        result = attrgetter(name)(torch)(*_as_argument(list(args), dtype, device), **keywords)
    except RuntimeError:
        if dtype == "float32":
            raise
        return None
    if not torch.is_tensor(result) and not name.startswith(("_foreach", "split", "chunk")):
        result = {f"y{k}": value for k, value in enumerate(result)}
    return Case(None, inputs, result, op=f"torch.{name}")
