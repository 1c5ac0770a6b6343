"""Matrix products, convolution and pooling."""

from __future__ import annotations

import itertools
from collections.abc import Callable

import numpy as np

from workbench.case import Scalar
from workbench.formula.catalogue.arguments import Arguments, require
from workbench.formula.catalogue.entry import Operator
from workbench.messages import tr

_HF32 = tuple(f"float32({{}}, mantissa={bits}{ties})" for ties in ("", ', round="away"') for bits in (10, 11))
# HF32 keeps 10 or 11 bits, by chip. Every mode that allows less precision also allows full precision.
_CUBE_MATH = {None: (), 0: (), 4: (), 1: (*_HF32, "float16({})"), 2: ("float16({})",), 3: _HF32}
_HF32_IMPLEMENTATION = 0x40
_MOST_ADAPTIVE_CELLS = 64


def _factor(a: Arguments, role: str) -> str:
    """An operand of the cube unit, at the precision that the attributes permit."""
    narrowed = a.select("cubemathtype", _CUBE_MATH)
    if (
        a.has("enablehf32")
        and a.flag("enablehf32")
        or a.has("opimplmode")
        and a.integer("opimplmode") & _HF32_IMPLEMENTATION
    ):
        narrowed = _HF32
    # A convolution may narrow its bias too, or leave it.
    first = ["{}"] * len(narrowed) if role == "bias" else narrowed
    return a.either(*first, "{}", *narrowed).format(role) if a.dtype(role) == np.float32 and a.has(role) else role


def _transposes(a: Arguments) -> tuple[bool, ...]:
    if not a.lacks_scalars or a.has("transa") or not a.parameter("transa"):
        return a.flag("transa"), a.flag("transb")
    x, other, out = a.shape()[-2:], a.shape("other")[-2:], a.out.shape[-2:]
    fitting = [
        (first, second)
        for first, second in itertools.product((False, True), repeat=2)
        if (x[first], x[not first], other[not second]) == (out[0], other[second], out[1])
    ]
    require(len(fitting) == 1, tr("the dump does not record the transposes, and the shapes do not settle them"))
    return fitting[0]


def _product(a: Arguments) -> str:
    factors = [_factor(a, role) for role in ("x", "other")]
    flipped = zip(factors, _transposes(a), ("x", "other"))
    return " @ ".join(_transposed(text, a.rank(role)) if flip else text for text, flip, role in flipped)


def _transposed(text: str, rank: int) -> str:
    return f"transpose({text})" if rank == 2 else f"swapaxes({text}, -1, -2)"


def _scaled_sum(product: str) -> Callable[[Arguments], str]:
    def formula(a: Arguments) -> str:
        beta = a.given("beta")
        # With beta = 0 the addend is not read, so a NaN in it does not spread.
        ignored = not a.has("bias") or isinstance(beta, Scalar) and beta.value == 0
        scaled = f"alpha * ({product.format(_product(a))})"
        whole = scaled if ignored else f"{scaled} + beta * bias"
        # TTK runs PyTorch's operators on Ascend, where they call aclnn.
        by_aclnn = a.framework == "aclnn" or a.case.provenance.get("format") == "TTK e2e"
        if not by_aclnn or a.out.dtype.itemsize != 2 or a.dtype().itemsize != 2 or a.entry.name == "aclnnGemm":
            return whole
        to = a.out.dtype.name
        steps = f"{to}(alpha * {to}({product.format(f'{to}({_product(a)})')}))"
        practice = tr("a product that is rounded before it is scaled and added, as aclnn runs them one by one")
        return a.or_practice(whole, steps if ignored else f"{steps} + {to}(beta * bias)", practice)

    return formula


def _linear(a: Arguments) -> str:
    return f"x @ {'transpose(other)' if a.rank('other') == 2 else 'other'} + bias"


def _weight_quant(a: Arguments) -> str:
    """The weights are restored in the activations' dtype, or more finely, before the product."""
    is_narrow = a.dtype("other").itemsize == 1 or a.names["other"] in a.case.carried
    require(is_narrow, tr("weights that are packed into wider words are not understood"))
    flip_x, flip_weight = a.flag("transa"), a.flag("transb")
    scale, offset = ("transpose({})" if flip_weight else "{}" for _ in range(2))
    scale, offset = scale.format("scale"), offset.format("offset")
    if group := a.integer("groupsize"):
        length = a.shape("other")[flip_weight]
        scale, offset = (f"repeat({part}, {group}, axis=0)[:{length}]" for part in (scale, offset))
    weight = "transpose(other)" if flip_weight else "other"
    if a.has("offset"):
        weight += f" + {offset}"
    narrow = a.dtype().name
    restored = a.either(
        f"{narrow}({narrow}({weight}) * {scale})", f"{narrow}(({weight}) * {scale})", f"({weight}) * {scale}"
    )
    return f"{'transpose(x)' if flip_x else 'x'} @ ({restored}) + bias"


def _quant_matmul(a: Arguments) -> str:
    if a.out.dtype == np.int32:  # the scales take no part
        a.given("scale"), a.given("tokenscale")
        return f"{_product(a)} + bias"
    require(
        not a.whole("scale") and a.out.dtype.itemsize > 1, tr("packed scales and quantised outputs are not understood")
    )
    vectors = all(a.rank(role) == 1 for role in ("scale", "tokenscale") if a.has(role))
    require(vectors, tr("scales are understood per tensor, per channel and per token"))
    early = a.has("bias") and a.whole("bias")
    scales = "scale * expand_dims(tokenscale, -1)" if a.has("tokenscale") else "scale"
    if all(a.shape(role) == (1,) for role in ("scale", "tokenscale") if a.has(role)):
        merged = 'float32(float32(scale * tokenscale), mantissa=10, round="zero")'
        scales = a.or_practice(scales, merged, tr("the cube unit's scale, which keeps the top 19 bits of a float32"))
    return f"({_product(a)} + bias) * {scales}" if early else f"({_product(a)}) * {scales} + bias"


def _per_axis(a: Arguments, role: str, rank: int) -> tuple[int, ...]:
    """One number for each spatial axis. CANN's kernels also list the batch and the channels."""
    values = a.ints(role)
    if a.framework == "cann" and len(values) == rank + 2:
        values = values[1:-1] if channels_last(a) else values[2:]
    require(
        len(values) in (0, 1, rank),
        tr("{role} {values} does not fit {rank} spatial axes", role=role, values=values, rank=rank),
    )
    return values * rank if len(values) == 1 else values


def channels_last(a: Arguments) -> bool:
    first = dict.fromkeys((None, "nd", "nchw", "ncdhw"), False)
    return a.select("dataformat", first | {"nhwc": True, "ndhwc": True})


def _padding(a: Arguments, sizes: tuple, kernel: tuple, stride: tuple, dilation: tuple) -> tuple:
    """The padding before and after each spatial axis."""
    rank, role = len(sizes), "padding" if isinstance(a.value("padding"), str) else "autopad"
    modes = {None: "", 0: "", "notset": "", "specific": "", "calculated": "", "valid": "valid"}
    mode = a.select(role, modes | {"same": "upper", "same_upper": "upper", "same_lower": "lower"})
    if mode:
        spans = zip(sizes, kernel, stride, dilation)
        totals = [max((-(-n // s) - 1) * s + (k - 1) * d + 1 - n, 0) * (mode != "valid") for n, k, s, d in spans]
        return tuple((total // 2, total - total // 2)[:: -1 if mode == "lower" else 1] for total in totals)
    pads = a.ints("padding") or (0,)
    if len(pads) != 2 * rank:
        return tuple((pad, pad) for pad in _per_axis(a, "padding", rank) or (0,) * rank)
    begins_first = a.framework == "onnx" or a.entry.name == "aclnnMaxPool"
    return tuple(zip(pads[:rank], pads[rank:]) if begins_first else zip(pads[::2], pads[1::2]))


def _options(**values: tuple) -> str:
    """Keyword options, each as short as it can be."""
    short = {key: [v[0] if isinstance(v, tuple) and v[0] == v[1] else v for v in axes] for key, axes in values.items()}
    alike = {key: len(set(axes)) == 1 and isinstance(axes[0], int) for key, axes in short.items()}
    return ", ".join(f"{key}={axes[0] if alike[key] else tuple(axes)}" for key, axes in short.items())


def _convolution(transposed: bool) -> Callable[[Arguments], str]:
    def formula(a: Arguments) -> str:
        require(not channels_last(a), tr("only channels-first convolutions are understood"))
        kernel, groups = a.shape("weight")[2:], a.integer("groups")
        rank, x, weight = len(kernel), _factor(a, "x"), _factor(a, "weight")
        batched = a.rank() == rank + 2
        x = x if batched else f"expand_dims({x}, 0)"
        stride, dilation = (_per_axis(a, role, rank) or (1,) * rank for role in ("stride", "dilation"))
        padding, extra = _padding(a, a.shape()[-rank:], kernel, stride, dilation), _per_axis(a, "outputpadding", rank)
        if a.flag("transposed") or transposed:
            require(
                a.value("autopad") in (None, "NOTSET"), tr("auto_pad is not understood in a transposed convolution")
            )
            x = f"dilate({x}, {stride})" if max(stride) > 1 else x
            spans = zip(kernel, dilation, padding, extra or (0,) * rank)
            padding = tuple(((k - 1) * d - left, (k - 1) * d - right + more) for k, d, (left, right), more in spans)
            if min(map(min, padding)) < 0:
                x, padding = f"extend({x}, 0, {((0, 0), (0, 0), *padding)})", ((0, 0),) * rank
            inputs, outputs = a.shape("weight")[:2]
            if groups > 1:
                weight = f"swapaxes(reshape({weight}, {(groups, inputs // groups, outputs, *kernel)}), 1, 2)"
            weight = (
                f"reshape({weight}, {(-1, inputs // groups, *kernel)})" if groups > 1 else f"swapaxes({weight}, 0, 1)"
            )
            weight, stride = f"flip({weight}, {tuple(range(2, rank + 2))})", (1,) * rank
        options = _options(stride=stride, padding=padding, dilation=dilation)
        result = f"conv{rank}d({x}, {weight}, {_factor(a, 'bias')}, {options}, groups={groups})"
        return result if batched else f"{result}[0]"

    return formula


def _pool(kind: str) -> Callable[[Arguments], str]:
    def formula(a: Arguments) -> str:
        named = [int(digit) for digit in "123" if f"{digit}d" in a.entry.name.lower()]
        axes, last = named[0] if named else a.rank() - 2, channels_last(a)
        kernel = _per_axis(a, "kernelsize", axes)
        stride = _per_axis(a, "stride", axes) or ((1,) * axes if a.framework == "onnx" else kernel)
        dilation = _per_axis(a, "dilation", axes) or (1,) * axes
        padding = _padding(a, a.shape()[1:-1] if last else a.shape()[-axes:], kernel, stride, dilation)
        options = f"{_options(kernel_size=kernel, stride=stride, padding=padding)}, ceil_mode={a.flag('ceilmode')}"
        if kind == "max":
            options += f", {_options(dilation=dilation)}"
        else:
            require(max(dilation) == 1, tr("a dilated average is not understood"))
            included = not a.flag("exclusive") if a.parameter("exclusive") else a.flag("countincludepad")
            options += f", count_include_pad={included}, divisor_override={a.value('divisoroverride') or None}"
        pooled = f"{kind}_pool{axes}d({'moveaxis(x, -1, 1)' if last else 'x'}, {options})"
        return f"moveaxis({pooled}, 1, -1)" if last else pooled

    return formula


def _adaptive(kind: str) -> Callable[[Arguments], str]:
    def formula(a: Arguments) -> str:
        rank = next(int(digit) for digit in "123" if f"{digit}d" in a.entry.name.lower())
        sizes, counts = a.shape()[-rank:], _per_axis(a, "outputsize", rank)
        if not any(n % count for n, count in zip(sizes, counts)):
            return f"{kind}_pool{rank}d(x, {tuple(n // count for n, count in zip(sizes, counts))})"
        require(
            max(counts) <= _MOST_ADAPTIVE_CELLS,
            tr(
                "uneven windows are understood up to {most_adaptive_cells} an axis",
                most_adaptive_cells=_MOST_ADAPTIVE_CELLS,
            ),
        )
        steps, reduce = "p = x; ", "mean" if kind == "avg" else "max"
        # The axis that shrinks most goes first, which keeps the intermediate values small.
        for axis, n, count in sorted(zip(range(-rank, 0), sizes, counts), key=lambda one: one[2] / max(one[1], 1)):
            cuts = [f"p[..., {k * n // count}:{-(-(k + 1) * n // count)}{', :' * (-1 - axis)}]" for k in range(count)]
            steps += f"p = concatenate([{', '.join(f'{reduce}({cut}, {axis}, True)' for cut in cuts)}], {axis}); "
        return steps + "p"

    return formula


def _global(name: str) -> Callable[[Arguments], str]:
    return lambda a: f"{name}(x, {tuple(range(2, a.rank()))}, keepdims=True)"


_CUBE = "cubeMathType=0"
_HF32_OFF = "opImplMode=None, enable_hf32=None"
_AVERAGING = "ceilMode=False, countIncludePad=True, divisorOverride=0"
_SCALED = "(input:bias, {}:x, {}:other, beta=1, alpha=1)"
_ACLNN_SCALED = f"(self:bias, {{}}:x, {{}}:other, $beta=1, $alpha=1, {_CUBE})"
_CANN_MATMUL = "(x, other, bias=None, offset_w=None, {0}_x1:transa=False, {0}_x2:transb=False, offset_x=0, {1})"
_CANN_CONV = (
    "(x, filter:weight, bias=None, offset_w=None, strides=None, pads=None, dilations=1, groups=1, data_format={!r},"
    "offset_x=0, pad_mode:autopad='SPECIFIC', enable_hf32=False)"
)
_ONNX_WINDOW = "auto_pad='NOTSET', dilations=None, pads=None, strides=None"
_CANN_POOL = (
    "(x, ksize, strides, padding_mode:autopad='CALCULATED', pads=None, data_format='NCHW', global_pooling=False"
)
_WEIGHT_QUANT = (
    "(x:x, weight:other, antiquant{0}cale:scale, antiquant{1}ffset:offset=None, quant{0}cale=None, quant{1}ffset=None,"
    "bias=None, {2})"
)

# fmt: off
OPERATORS = (
    Operator("matmul", lambda a: f"{_product(a)} + bias",
             f"Matmul|Mm|BatchMatMul(x, mat2:other, {_CUBE}); Mv(x, vec:other, {_CUBE}); Dot(x, tensor:other)",
             "MatMul|MatMulV2|MatMulV3" + _CANN_MATMUL.format("transpose", _HF32_OFF) +
             ";BatchMatMul|BatchMatMulV2|BatchMatMulV3" + _CANN_MATMUL.format("adj", _HF32_OFF),
             "matmul(x, other); mm|bmm(x, mat2:other); mv(x, vec:other); dot(x, tensor:other)", "MatMul(x, other)"),
    Operator("addmm", _scaled_sum("{}"),
             f"Addmm{_ACLNN_SCALED.format('mat1', 'mat2')}; Baddbmm{_ACLNN_SCALED.format('batch1', 'batch2')};"
             f"Addmv(self:bias, mat:x, vec:other, $alpha=1, $beta=1, {_CUBE});"
             f"Gemm(A:x, B:other, C:bias, #alpha, #beta, #transA, #transB, {_CUBE})", "",
             f"addmm{_SCALED.format('mat1', 'mat2')}; baddbmm{_SCALED.format('batch1', 'batch2')};"
             f"addmv{_SCALED.format('mat', 'vec')}",
             "Gemm(x, other, C:bias=None, alpha=1, beta=1, transA=0, transB=0)"),
    Operator("addbmm", _scaled_sum("sum({}, axis=0)"), "Addbmm" + _ACLNN_SCALED.format("batch1", "batch2"), "",
             "addbmm" + _SCALED.format("batch1", "batch2")),
    Operator("linear", _linear, torch="linear(x, weight:other, bias=None)"),
    Operator("outer", "outer(x, other)", "Ger(x, vec2:other)", "Ger(x, other)", "outer|ger(x, vec2:other)"),
    Operator("matmul_integer", "(x - xzero) @ (other - otherzero)",
             onnx="MatMulInteger(x, other, a_zero_point:xzero=None, b_zero_point:otherzero=None)"),
    Operator("weight_quant_matmul", _weight_quant,
             "WeightQuantBatchMatmulV2|WeightQuantBatchMatmulV3"
             + _WEIGHT_QUANT.format("S", "O", "antiquantGroupSize:groupsize=0, innerPrecise=0") + " -> y",
             "WeightQuantBatchMatmulV2" + _WEIGHT_QUANT.format(
                 "_s", "_o", "transpose_x:transa=False, transpose_weight:transb=False,"
                 "antiquant_group_size:groupsize=0, dtype:_=-1, inner_precise=0")),
    Operator("quant_matmul", _quant_matmul,
             "QuantMatmulV3(x1:x, x2:other, scale, offset=None, bias=None, transposeX1:transa=False,"
             "transposeX2:transb=False); QuantMatmulV4(x1:x, x2:other, scale, offset=None,"
             "pertokenScaleOptional:tokenscale=None, bias=None, transposeX1:transa=False, transposeX2:transb=False);"
             "QuantMatmulV5(x1:x, x2:other, x1Scale:tokenscale=None, x2Scale:scale, yScale=None, x1Offset=None,"
             "x2Offset=None, yOffset=None, bias=None, transposeX1:transa=False, transposeX2:transb=False, groupSize=0)",
             "QuantBatchMatmulV3(x, other, scale, offset=None, bias=None, pertoken_scale:tokenscale=None, dtype:_=None,"
             "transpose_x1:transa=False, transpose_x2:transb=False, group_size=0)"),
    Operator("convolution", _convolution(False),
             "Convolution(input:x, weight, bias=None, @stride=1, @padding=0, @dilation=1, transposed=False,"
             f"@outputPadding=0, groups=1, {_CUBE}) -> output",
             f"Conv2D{_CANN_CONV.format('NHWC')}; Conv2DV2{_CANN_CONV.format('NCHW')}",
             "conv1d|conv2d|conv3d(x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1);"
             "convolution(x, weight, bias=None, stride=1, padding=0, dilation=1, transposed=False, output_padding=0,"
             "groups=1)", f"Conv(x, W:weight, B:bias=None, {_ONNX_WINDOW}, group=1, kernel_shape:_=None)"),
    Operator("conv_transpose", _convolution(True), "", "",
             "conv_transpose1d|conv_transpose2d|conv_transpose3d(x, weight, bias=None, stride=1, padding=0,"
             "output_padding=0, groups=1, dilation=1)",
             f"ConvTranspose(x, W:weight, B:bias=None, {_ONNX_WINDOW}, group=1, kernel_shape:_=None,"
             "output_padding=None)"),
    Operator("max_pool", _pool("max"),
             "MaxPool(x, @kernelShape, @strides, autoPad=0, @pads=0, @dilations=1, ceilMode=0);"
             "MaxPool2dWithIndices|MaxPool2dWithMask|MaxPool3dWithArgmax(x, @kernelSize, @stride, @padding, @dilation,"
             "#ceilMode) -> out, indices",
             f"MaxPool(x, ksize, strides, padding, data_format='NHWC'); MaxPoolV3{_CANN_POOL}, ceil_mode=False)",
             "max_pool1d|max_pool2d|max_pool3d(x, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False,"
             "return_indices=False)", f"MaxPool(x, kernel_shape, {_ONNX_WINDOW}, ceil_mode=0, storage_order:_=0)"),
    Operator("avg_pool", _pool("avg"),
             f"AvgPool2d(x, @kernelSize, @strides=None, @paddings=0, {_AVERAGING}, {_CUBE});"
             f"AvgPool3d(x, @kernelSize, @stride=None, @padding=0, {_AVERAGING})",
             f"AvgPool(x, ksize, strides, padding, data_format='NHWC');"
             f"AvgPoolV2{_CANN_POOL}, ceil_mode=False, exclusive=True, divisor_override=0)",
             "avg_pool1d|avg_pool2d|avg_pool3d(x, kernel_size, stride=None, padding=0, ceil_mode=False,"
             "count_include_pad=True, divisor_override=None)",
             f"AveragePool(x, kernel_shape, {_ONNX_WINDOW}, ceil_mode=0, count_include_pad=0)"),
    Operator("adaptive_avg_pool", _adaptive("avg"), "AdaptiveAvgPool2d|AdaptiveAvgPool3d(x, @outputSize)",
             "AdaptiveAvgPool2d(x, output_size)",
             "adaptive_avg_pool1d|adaptive_avg_pool2d|adaptive_avg_pool3d(x, output_size)"),
    Operator("adaptive_max_pool", _adaptive("max"),
             "AdaptiveMaxPool2d|AdaptiveMaxPool3d(x, @outputSize) -> outputOut, indicesOut", "",
             "adaptive_max_pool1d|adaptive_max_pool2d|adaptive_max_pool3d(x, output_size, return_indices=False)"),
    Operator("global_avg_pool", _global("mean"), "GlobalAveragePool", "GlobalAveragePool", "", "GlobalAveragePool"),
    Operator("global_max_pool", _global("max"), "GlobalMaxPool", onnx="GlobalMaxPool"),
)
# fmt: on
