"""Normalisation, attention and quantisation."""

from __future__ import annotations

import numpy as np

from workbench.case import Tensor
from workbench.case.dtypes import float_format, integer_range, kind_of
from workbench.formula.catalogue.arguments import Arguments, require
from workbench.formula.catalogue.entry import Operator
from workbench.formula.catalogue.products import channels_last
from workbench.messages import tr

_ROUNDINGS = {"round": "rint", "rint": "rint", "floor": "floor", "ceil": "ceil", "trunc": "trunc"}


def _trailing(a: Arguments) -> tuple[int, ...] | int:
    """The normalised axes: from `axis` onward, or as many as the stated shape or else the weight has."""
    shape = a.given("normalizedshape")
    if a.parameter("axis"):
        count = a.rank() - a.axis()
    elif shape is None:
        count = a.rank("weight")
    else:
        count = shape.size if isinstance(shape, Tensor) else len(a.ints("normalizedshape"))
    return -1 if count == 1 else tuple(range(-count, 0))


def _moments(x: str, axes: tuple[int, ...] | int) -> str:
    return f"m = mean({x}, {axes}, True); v = mean(square({x} - m), {axes}, True); r = rsqrt(v + eps); "


def _layer_norm(a: Arguments) -> str:
    moments = _moments("x", _trailing(a))
    if a.entry.name == "LayerNorm" and not a.has("eps"):  # its prototype and its definition differ on the default
        moments = a.either(moments, moments.replace("eps", "1e-12"))
    return moments + "(x - m) * r * weight + bias, m, r, v"


def _add_layer_norm(a: Arguments) -> str:
    return f"s = x + other + extra; {_moments('s', _trailing(a))}(s - m) * r * weight + bias, m, r, s"


def _rms(a: Arguments, x: str) -> str:
    """Kernels differ on whether the normalised value is rounded before the weight multiplies it."""
    eps = "eps" if a.has("eps") or a.value("eps") is not None else 2.0 ** -max(float_format(a.dtype()).mantissa, 23)
    rounded = a.either("", a.dtype().name) if a.dtype().itemsize < 4 and a.has("weight") else ""
    return f"r = rsqrt(mean(square({x}), {_trailing(a)}, True) + {eps}); {rounded}({x} * r) * weight, r"


def _channel(a: Arguments) -> int:
    return a.rank() - 1 if channels_last(a) else 1


def _channel_affine(a: Arguments, normalised: str) -> str:
    axis = _channel(a)
    return f"{normalised} * {a.along('weight', axis, a.rank())} + {a.along('bias', axis, a.rank())}"


def _group_norm(a: Arguments) -> str:
    require(a.opset >= 21 or a.framework != "onnx", tr("before opset 21 the weights are per group"))
    moments = _moments("g", -1)
    if a.framework == "onnx":
        in_one_pass = "m = mean(g, -1, True); r = rsqrt(mean(square(g), -1, True) - square(m) + eps); "
        moments = a.or_practice(moments, in_one_pass, tr("a variance from the mean of the squares, as ONNX defines it"))
    steps = f"g = reshape(x, (size(0, x), {a.integer('groups')}, -1)); {moments}"
    return steps + _channel_affine(a, f"reshape((g - m) * r, {a.shape()})") + ", m, r"


def _instance_norm(a: Arguments) -> str:
    axes = tuple(axis for axis in range(1, a.rank()) if axis != _channel(a))
    return _moments("x", axes) + _channel_affine(a, "(x - m) * r") + ", m, v"


def _saved_spread(a: Arguments) -> str:
    if a.on_950:
        return "r"
    return a.or_practice("r", "v", tr("the variance in saveInvstd, as on chips before Ascend 950"))


def _batch_norm(a: Arguments) -> str:
    if a.flag("training"):
        a.given("runningmean"), a.given("runningvar")
        moments = _moments("x", tuple(axis for axis in range(a.rank()) if axis != _channel(a)))
        saved = f", m, {_saved_spread(a)}" if a.framework == "aclnn" else ""
        return moments + _channel_affine(a, "(x - m) * r") + saved
    mean, variance = (a.along(role, _channel(a), a.rank()) for role in ("runningmean", "runningvar"))
    unwritten = ", unjudged, unjudged" if a.framework == "aclnn" else ""
    return _channel_affine(a, f"(x - {mean}) * rsqrt({variance} + eps)") + unwritten


def _attention(a: Arguments) -> str:
    scores = "x @ swapaxes(key, -1, -2) " + ("* scale" if a.has("scale") else "/ sqrt(size(-1, x))")
    if a.flag("iscausal"):
        scores = f"s = {scores}; s = where(position(-1, s) <= position(-2, s), s, -inf)"
    else:
        scores = f"s = where(mask, {scores}, -inf)" if a.has("mask") and a.whole("mask") else f"s = {scores} + mask"
    return f"{scores}; softmax(s, -1) @ value"


def _per_channel(a: Arguments, role: str) -> str:
    given = a.given(role)
    if not isinstance(given, Tensor) or given.size == 1 or len(given.shape) > 1:
        a.given("axis")
        return role
    return a.along(role, a.axis() if a.parameter("axis") else -1, a.rank())


def _saturated(a: Arguments, whole: str, real: str) -> str:
    if kind_of(a.out.dtype) == "float":
        clamped = f"{a.out.dtype.name}({real}, saturate=True)"
        return a.either(clamped, f"where(isnan({real}), 0, {clamped})") if a.on_ascend else clamped
    return f"clip({whole}, {', '.join(map(str, integer_range(a.out.dtype)))})"


def _quantize(a: Arguments) -> str:
    scaled, zero = f"x / {_per_channel(a, 'scale')}", _per_channel(a, "zero")
    # The two differ at a tie when the zero point is odd. Only ONNX says which it means.
    before, after = f"rint({scaled} + {zero})", f"rint({scaled}) + {zero}"
    whole = after if a.framework == "onnx" else a.either(before, after)
    return _saturated(a, whole, f"{scaled} + {zero}")


def _scale(a: Arguments) -> str:
    return " * ".join([_per_channel(a, "scale")] * (1 + a.flag("sqrtmode")))


def _ascend_quant(a: Arguments) -> str:
    value = f"x * {_scale(a)} + {_per_channel(a, 'offset')}"
    return _saturated(a, f"{a.select('roundmode', _ROUNDINGS)}({value})", value)


def _dynamic_quant(a: Arguments) -> str:
    require(a.out.dtype == np.int8, tr("only int8 results are understood"))
    return "s = x * smooth; c = max(abs(s), -1, True) / 127; clip(rint(s / c), -128, 127), c"


def _fake_quantize(a: Arguments) -> str:
    scale, zero = _per_channel(a, "scale"), _per_channel(a, "zero")
    return f"(clip(rint(x / {scale}) + {zero}, quantmin, quantmax) - {zero}) * {scale}"


_STATISTICS = "y, mean, rstd"
_CANN_LAYER_NORM = "(x, gamma, beta:bias, begin_norm_axis:axis=0, begin_params_axis:_=0, epsilon={})"
_RUNNING = "running_mean=None, running_var=None"

# fmt: off
OPERATORS = (
    Operator("layer_norm", _layer_norm,
             "LayerNorm|FastLayerNorm(input:x, @normalizedShape, weightOptional=None, biasOptional=None, eps=1e-5)"
             "-> out, meanOutOptional, rstdOutOptional",
             f"LayerNormV4(x, normalized_shape, gamma=None, beta:bias=None, epsilon=1e-5) -> {_STATISTICS};"
             f"LayerNormV3{_CANN_LAYER_NORM.format(1e-5)} -> {_STATISTICS};"
             f"LayerNorm{_CANN_LAYER_NORM.format(1e-7)} -> y, mean, variance:3",
             "layer_norm|native_layer_norm(x, normalized_shape, weight=None, bias=None, eps=1e-5, cudnn_enable:_=True)"
             "-> out, mean, rstd",
             "LayerNormalization(x, Scale:weight, B:bias=None, axis=-1, epsilon=1e-5, stash_type=1)"
             "-> Y, Mean, InvStdDev"),
    Operator("add_layer_norm", _add_layer_norm,
             "AddLayerNorm(x1:x, x2:other, gamma, beta:bias, biasOptional:extra=None, epsilon=1e-5,"
             "additionalOutput:_=False) -> yOut, meanOut, rstdOut, xOut",
             "AddLayerNorm(x, other, gamma, beta:bias, bias:extra=None, epsilon=1e-5, additional_output:_=False)"
             f"-> {_STATISTICS}, x"),
    Operator("rms_norm", lambda a: _rms(a, "x"), "RmsNorm(x:x, gamma, epsilon=1e-6) -> yOut, rstdOut",
             "RmsNorm(x, gamma, epsilon=1e-6) -> y, rstd",
             "rms_norm(x, normalized_shape, weight=None, eps=None); npu_rms_norm(x, gamma, epsilon=1e-6) -> out, rstd",
             "RMSNormalization(x, scale:weight, axis=-1, epsilon=1e-5, stash_type=1)"),
    Operator("add_rms_norm", lambda a: f"s = {a.either('', a.dtype().name)}(x + other); {_rms(a, 's')}, s",
             "AddRmsNorm(x1:x, x2:other, gamma, epsilon=1e-6) -> yOut, rstdOut, xOut;"
             "InplaceAddRmsNorm(x1Ref:x, x2Ref:other, gamma, epsilon=1e-6) -> x1Ref:0, x2Ref:2, rstdOut:1",
             "AddRmsNorm(x, other, gamma, epsilon=1e-6) -> y, rstd, x",
             "npu_add_rms_norm(x1:x, x2:other, gamma, epsilon=1e-6) -> out, rstd, x"),
    Operator("group_norm", _group_norm,
             "GroupNorm(x, gamma=None, beta:bias=None, #N:_=None, #C:_=None, #HxW:_=None, #group, eps=1e-5)"
             "-> out, meanOut, rstdOut", "", "group_norm(x, num_groups:groups, weight=None, bias=None, eps=1e-5)",
             "GroupNormalization(x, scale:weight, bias, num_groups:groups, epsilon=1e-5, stash_type=1)"),
    Operator("instance_norm", _instance_norm, "",
             "InstanceNorm(x, gamma, beta:bias, data_format='NDHWC', epsilon=1e-6) -> y, mean, variance",
             f"instance_norm(x, {_RUNNING}, weight=None, bias=None, use_input_stats=True, momentum:_=0.1, eps=1e-5)",
             "InstanceNormalization(input:x, scale:weight, B:bias, epsilon=1e-5)"),
    Operator("batch_norm", _batch_norm,
             "BatchNorm(input:x, weight=None, bias=None, runningMean=None, runningVar=None, training=False,"
             "momentum:_=0.1, eps=1e-5) -> output, saveMean, saveInvstd",
             "BatchNorm(x, scale:weight, offset:bias, mean:runningmean=None, variance:runningvar=None, epsilon=1e-4,"
             "data_format='NHWC', is_training:training=True, exponential_avg_factor:_=1.0)"
             "-> y, batch_mean, batch_variance, reserve_space_1, reserve_space_2, reserve_space_3",
             f"batch_norm(x, {_RUNNING}, weight=None, bias=None, training=False, momentum:_=0.1, eps=1e-5)",
             "BatchNormalization(x, scale:weight, B:bias, input_mean:runningmean, input_var:runningvar, epsilon=1e-5,"
             "momentum:_=0.9, training_mode:training=0)"),
    Operator("attention", _attention,
             torch="scaled_dot_product_attention(query:x, key, value, attn_mask:mask=None, dropout_p=0.0,"
             "is_causal=False, scale=None, enable_gqa=False)"),
    Operator("quantize", _quantize, "Quantize(x:x, scales:scale, zeroPoints:zero=None, #dtype:_=None, axis=1)",
             "Quantize(x, scales:scale, zero_points:zero=None, dtype:_=None, axis=1)",
             "quantize_per_tensor(x, scale, zero_point:zero, dtype:_=None);"
             "quantize_per_channel(x, scales:scale, zero_points:zero, axis, dtype:_=None)",
             "QuantizeLinear(x:x, y_scale:scale, y_zero_point:zero=None, axis=1, block_size=0, output_dtype:_=0,"
             "saturate=1) -> y"),
    Operator("dequantize", lambda a: f"(x - {_per_channel(a, 'zero')}) * {_per_channel(a, 'scale')}",
             onnx="DequantizeLinear(x:x, x_scale:scale, x_zero_point:zero=None, axis=1, block_size=0) -> y"),
    Operator("ascend_quant", _ascend_quant,
             "AscendQuant|AscendQuantV3(x:x, scale, offset=None, sqrtMode=False, roundMode='round', #dstType:_=None,"
             "axis=-1) -> y",
             "AscendQuant|AscendQuantV2(x, scale, offset=None, sqrt_mode=False, round_mode='round', dst_type:_=None,"
             "axis=-1)"),
    Operator("ascend_anti_quant", lambda a: f"(x + offset) * {_scale(a)}",
             "AscendAntiQuant(x:x, scale, offset=None, #dstType:_=None, sqrtMode=False) -> y",
             "AscendAntiQuantV2(x, scale, offset=None, dst_type:_=None, sqrt_mode=False)"),
    Operator("dynamic_quant", _dynamic_quant, "DynamicQuant(x:x, smoothScalesOptional:smooth=None) -> yOut, scaleOut",
             "DynamicQuant(x, smooth_scales:smooth=None, group_index=None, dst_type:_=None) -> y, scale",
             "npu_dynamic_quant(x, smooth_scales:smooth=None) -> out, scale"),
    Operator("fake_quantize", _fake_quantize,
             torch="fake_quantize_per_tensor_affine(x, scale, zero_point:zero, quant_min, quant_max);"
             "fake_quantize_per_channel_affine(x, scale, zero_point:zero, axis, quant_min, quant_max)"),
)
# fmt: on
