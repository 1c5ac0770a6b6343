"""Reductions, scans, sorting and losses."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from workbench.formula.catalogue.arguments import Arguments, require
from workbench.formula.catalogue.entry import Operator
from workbench.messages import tr

_ACLNN = "(x, @dim=None, #keepDim=None)"
_TYPED = "(x, @dim=None, #keepDim=None, #dtype=None)"
_ONE_AXIS, _SOME_AXES = "(x, #dim, #keepdim=None)", "(x, @dim=None, #keepdim=None)"
_CORRECTED = "(x, @dim, correction=1, #keepdim=None)"
_CANN = "(x, axes, keep_dims=None, noop_with_empty_axes=True)"
_TORCH = "(x, dim=None, keepdim=None)"
_TORCH_TYPED = "(x, dim=None, keepdim=None, dtype=None)"
_ONNX = "(data:x, axes=None, keepdims=None, noop_with_empty_axes=0) -> reduced"
_ONNX_ARG = "(data:x, axis=0, keepdims=None, select_last_index=0) -> reduced"


def _axes(a: Arguments) -> tuple[int, ...]:
    axes, noop = a.ints("axis"), a.parameter("noop") and a.value("axis") in (None, ()) and a.flag("noop")
    a.given("noop")
    require(
        axes or a.has("axis") or not a.lacks_scalars or not a.parameter("axis"), tr("the dump does not record the axes")
    )
    require(
        all(-max(a.rank(), 1) <= axis < max(a.rank(), 1) for axis in axes),
        tr("the axes {axes} are out of range", axes=axes),
    )
    if a.framework == "cann":  # a kernel takes an axis that is listed twice once
        axes = tuple({axis % max(a.rank(), 1): axis for axis in axes}.values())
    return axes if axes or noop else tuple(range(a.rank()))


def _over(a: Arguments, keep: bool = False) -> str:
    """The options of a reduction. Frameworks differ on `keepdims`, so the output's rank stands for its default."""
    axes = _axes(a)
    keep = (a.flag("keepdims") if a.has("keepdims") else len(a.out.shape) == a.rank() > 1) or keep
    every = axes and not a.ints("axis") or not a.rank()
    axis = None if every else axes[0] if len(axes) == 1 else axes
    return f"axis={axis}, keepdims=True" if keep else f"axis={axis}"


def operand(a: Arguments) -> str:
    """A `dtype` argument converts the input first."""
    converts = a.has("dtype") and not np.can_cast(a.dtype(), a.out.dtype) and a.out.dtype != np.float32
    return f"{a.out.dtype.name}(x)" if converts else "x"


def _reducing(text: str) -> Callable[[Arguments], str]:
    return lambda a: text.format(x=operand(a), over=_over(a))


def _index_of(name: str) -> Callable[[Arguments], str]:
    return lambda a: f"{name}(x, {_over(a)}, ties={'last' if a.flag('selectlastindex') else 'first'!r})"


def _extreme(name: str) -> Callable[[Arguments], str]:
    def formula(a: Arguments) -> str:
        if a.parameter("other"):
            a.tensor("other")
            return f"{name}imum(x, other)"
        return f"{name}(x, {_over(a)}), arg{name}(x, {_over(a)})"

    return formula


def _spread(text: str) -> Callable[[Arguments], str]:
    def formula(a: Arguments) -> str:
        correction = a.value("correction")
        ddof = "correction" if a.has("correction") and not isinstance(correction, bool) else int(correction != 0)
        require(not isinstance(a.value("axis"), bool), tr("a flag stands where the axes are expected"))
        squares = f"sum(square(x - mean(x, {_over(a, keep=True)})), {_over(a)})"
        count = _over(a).partition(", keepdims")[0]
        return f"v = {squares} / maximum(size({count}, of=x) - {ddof}, 0); {text}, mean(x, {_over(a)})"

    return formula


def _norm(a: Arguments) -> str:
    forms = {
        1: "sum(abs(x), {})",
        2: "sqrt(sum(square(x), {}))",
        "fro": "sqrt(sum(square(x), {}))",
        0: "sum(x != 0, {})",
    }
    forms |= {math.inf: "max(abs(x), {})", -math.inf: "min(abs(x), {})"}
    order = a.value("p")
    order = order[0] if isinstance(order, tuple) and len(order) == 1 else order
    require(order in forms or isinstance(order, int | float), tr("the order {order!r} is not understood", order=order))
    text = forms.get(order, "sum(abs(x) ** p, {}) ** (1 / p)")
    if a.entry.foreach and a.on_ascend and order != math.inf and a.on_950 is not False:
        practice = tr("the 1-norm or the 2-norm in place of any other, which is documented for Ascend 950 only")
        text = a.or_practice(text, forms[1 if 1 <= order < 2 else 2], practice)
    if not a.parameter("eps") or a.value("eps") == 0:
        return text.format(_over(a))
    return f"maximum({text.format(_over(a))}, {'maximum(eps, 1e-7)' if a.dtype() == np.float16 else 'eps'})"


def _scan(name: str) -> Callable[[Arguments], str]:
    def formula(a: Arguments) -> str:
        options = "".join(f", {option}=True" for option in ("exclusive", "reverse") if a.flag(option))
        return f"{name}({operand(a)}, axis={a.integer('axis')}{options})"

    return formula


def _sorted(a: Arguments, descending: bool, stable: bool, count: int | None = None) -> str:
    axis = a.axis()
    options, cut = f"axis={axis}, descending={descending}", "" if count is None else f"[{':, ' * axis}:{count}]"
    ties = "" if stable else ", ties='any'"
    return f"sort(x, {options}){cut}, argsort(x, {options}{ties}){cut}"


def _topk(a: Arguments) -> str:
    require(a.flag("sorted"), tr("sorted=False leaves the order open"))
    return _sorted(a, a.flag("largest"), a.framework == "onnx", a.integer("k"))


def _softmax(name: str) -> Callable[[Arguments], str]:
    def formula(a: Arguments) -> str:
        axes = a.ints("axis")
        if a.framework == "onnx" and a.opset < 13:  # the axes from `axis` onward are flattened
            axes = tuple(range(a.axis() if a.has("axis") else 1, a.rank()))
        require(axes, tr("the axis is not given"))
        return f"{name}({operand(a)}, {axes[0] if len(axes) == 1 else axes})"

    return formula


def _reduced(a: Arguments, loss: str, mean: str = "mean({})") -> str:
    forms = {"none": "{}", 0: "{}", "mean": mean, 1: mean, "sum": "sum({})", 2: "sum({})"}
    return a.select("reduction", forms).format(loss)


def _loss(text: str) -> Callable[[Arguments], str]:
    return lambda a: _reduced(a, text)


def _smooth_l1(a: Arguments) -> str:
    return "d = abs(x - target); " + _reduced(a, "where(d < beta, 0.5 * d * d / beta, d - 0.5 * beta)")


def _kl_div(a: Arguments) -> str:
    loss = "exp(target) * (target - x)" if a.flag("logtarget") else "where(target == 0, 0, target * (log(target) - x))"
    return f"sum({loss}) / size(0, x)" if a.value("reduction") in ("batchmean", 3) else _reduced(a, loss)


def _binary_cross_entropy(a: Arguments) -> str:
    rest = "log1p(-x)"
    if a.on_ascend:
        rest = a.or_practice(rest, "log(float32(1 - x))", tr("log(1 - x) with the difference rounded, as in CANN"))
    return _reduced(a, f"-(target * maximum(log(x), -100) + (1 - target) * maximum({rest}, -100)) * weight")


def _with_logits(a: Arguments) -> str:
    softplus = a.or_practice(
        "logaddexp(x, 0)", "(x + logaddexp(-x, 0))", tr("softplus(x) computed as x + softplus(-x)")
    )
    return _reduced(a, f"(target * logaddexp(-x, 0) * posweight + (1 - target) * {softplus}) * weight")


def _likelihood(scores: str) -> Callable[[Arguments], str]:
    def formula(a: Arguments) -> str:
        require(a.whole("target") and a.rank() > 1, tr("only a batch of class indices is understood"))
        kept = "target != ignoreindex" if a.has("ignoreindex") or a.value("ignoreindex") is not None else "target >= 0"
        weight = "where(kept, take(weight, label), 0)" if a.has("weight") else "kept"
        steps = f"kept = {kept}; label = where(kept, target, 0); w = {weight}; s = {scores}; "
        picked = "-squeeze(take_along_axis(s, expand_dims(label, 1), axis=1), 1)"
        if a.has("weight"):
            picked += " * w"
        if a.value("labelsmoothing"):
            spread = f"sum(s * {a.along('weight', 1, a.rank())}, 1) / size(1, x)"
            picked = f"(1 - labelsmoothing) * ({picked}) - labelsmoothing * {spread}"
        total = "unjudged" if a.value("reduction") in ("none", 0) else "sum(w)"
        return (
            steps + _reduced(a, f"where(kept, {picked}, 0)", "sum({}) / sum(w)") + f", {total}, s, unjudged, unjudged"
        )

    return formula


def _loss_names(title: str, name: str, aclnn: str, cann: str, torch: str = "") -> dict[str, str]:
    legacy = "size_average=None, reduce=None"
    return {
        "aclnn": f"{title}(x, target, reduction=1{aclnn})",
        "cann": cann,
        "torch": f"{name}(x, target, {legacy}, reduction='mean'{torch})",
    }


# fmt: off
OPERATORS = (
    Operator("sum", _reducing("sum({x}, {over})"), "ReduceSum(x, @dims=None, #keepDims=None, #dtype=None)",
             "ReduceSum|ReduceSumD" + _CANN, "sum" + _TORCH_TYPED, "ReduceSum" + _ONNX),
    Operator("mean", _reducing("mean({x}, {over})"), f"Mean{_TYPED}; MeanV2(x, @dim, #keepDim, #noopWithEmptyAxes)",
             "ReduceMean|ReduceMeanD" + _CANN, "mean" + _TORCH_TYPED, "ReduceMean" + _ONNX),
    Operator("prod", _reducing("prod({x}, {over})"),
             "Prod(x, #dtype=None); ProdDim(x, #dim, #keepDim=None, #dtype=None)", "ReduceProd" + _CANN,
             "prod" + _TORCH_TYPED, "ReduceProd" + _ONNX),
    Operator("nansum", _reducing("nansum({x}, {over})"), "ReduceNansum" + _TYPED, "", "nansum" + _TORCH_TYPED),
    Operator("amax", _reducing("max(x, {over})"),
             f"Amax{_ACLNN}; Max; MaxV2(x, @dims, #keepDims, #noopWithEmptyDims)",
             "ReduceMax|ReduceMaxD" + _CANN, "amax" + _TORCH, "ReduceMax" + _ONNX),
    Operator("amin", _reducing("min(x, {over})"), f"Amin{_ACLNN}; Min", "ReduceMin|ReduceMinD" + _CANN, "amin" + _TORCH,
             "ReduceMin" + _ONNX),
    *(Operator(name, _extreme(name), f"{name.title()}Dim(x, #dim, #keepdim=None) -> out, indices",
               f"Arg{name.title()}WithValue(x, dimension, keep_dims=None, indice_dtype:_=None) -> indice:1, values:0",
               f"{name}{_TORCH} -> values, indices; {name}(x, other)") for name in ("max", "min")),
    Operator("argmax", _index_of("argmax"), "ArgMax" + _ONE_AXIS, "ArgMaxV2(x, dimension, dtype:_=None)",
             "argmax" + _TORCH, "ArgMax" + _ONNX_ARG),
    Operator("argmin", _index_of("argmin"), "ArgMin" + _ONE_AXIS, "ArgMin(x, dimension, dtype:_=None)",
             "argmin" + _TORCH, "ArgMin" + _ONNX_ARG),
    Operator("aminmax", _reducing("min(x, {over}), max(x, {over})"),
             f"Aminmax{_ACLNN} -> minOut, maxOut; AminmaxDim(x, #dim, #keepDim=None) -> minOut, maxOut", "",
             f"aminmax{_TORCH} -> min, max"),
    Operator("all", _reducing("all(x, {over})"), "All" + _SOME_AXES, "ReduceAll(x, axes, keep_dims=None)",
             "all" + _TORCH),
    Operator("any", _reducing("any(x, {over})"), "Any" + _SOME_AXES, "ReduceAny(x, axes, keep_dims=None)",
             "any" + _TORCH),
    Operator("logsumexp", _reducing("logsumexp(x, {over})"), "LogSumExp" + _ACLNN,
             "ReduceLogSumExp(x, axes, keep_dims=None, noop_with_empty_axes=False)", "logsumexp" + _TORCH,
             "ReduceLogSumExp" + _ONNX),
    Operator("sum_of_squares", _reducing("sum(square(x), {over})"), "",
             "SquareSumV1(x, axis, keep_dims=None, noop_with_empty_axes=False)", "", "ReduceSumSquare" + _ONNX),
    *(Operator(name, _spread(text), aclnn,
               f"{cann}(x, dim=None, correction=1, keepdim=None, is_mean_out=True) -> {name}, mean",
               f"{name}|{name}_mean(x, dim=None, correction=1, keepdim=None) -> {name}, mean;"
               f"{name}|{name}_mean(x, dim=None, unbiased:correction=True, keepdim=None) -> {name}, mean")
      for name, text, cann, aclnn in (
          ("var", "v", "ReduceVar", f"VarCorrection{_CORRECTED}; VarMean{_CORRECTED} -> varOut, meanOut;"
                                    "Var(x, @dim, unbiased:correction=True, #keepdim=None)"),
          ("std", "sqrt(v)", "ReduceStdV2", f"Std{_CORRECTED}; StdMeanCorrection{_CORRECTED} -> stdOut, meanOut"))),
    Operator("norm", _norm,
             "Norm(x, $pScalar:p, @dim, #keepdim=None); LinalgVectorNorm(x, $ord:p, @dims, #keepDims, #dtype:_=None)",
             "LpNormV2(x, p=2, axes=None, keepdim=None, epsilon=1e-12)",
             "linalg_vector_norm(x, ord:p=2, dim=None, keepdim=None); norm(x, p=2, dim=None, keepdim=None)"),
    Operator("l1_norm", _reducing("sum(abs(x), {over})"), onnx="ReduceL1" + _ONNX),
    Operator("l2_norm", _reducing("sqrt(sum(square(x), {over}))"), onnx="ReduceL2" + _ONNX),
    Operator("cumsum", _scan("cumsum"), "Cumsum(x, #dim, #dtype=None); CumsumV2(x, #dim, #exclusive, #reverse)",
             "Cumsum|CumsumD(x, axis, exclusive=False, reverse=False)", "cumsum(x, dim, dtype=None)",
             "CumSum(x:x, axis, exclusive=0, reverse=0)"),
    Operator("cumprod", _scan("cumprod"), "Cumprod(x, $dim, #dtype=None)",
             "Cumprod(x, axis, exclusive=False, reverse=False)", "cumprod(x, dim, dtype=None)"),
    Operator("sort", lambda a: _sorted(a, a.flag("descending"), a.flag("stable")),
             "Sort(x, #stable, #dim, #descending) -> valuesOut, indicesOut; Argsort(x, #dim, #descending) -> out:1",
             "Sort(x, axis=-1, descending=False, stable=False, y2_dtype:_=None) -> y1, y2",
             "sort(x, dim=-1, descending=False, stable=False) -> values, indices;"
             "argsort(x, dim=-1, descending=False, stable=False) -> out:1"),
    Operator("topk", _topk, "Topk(x, #k, #dim, #largest, #sorted) -> valuesOut, indicesOut",
             "TopKV2(x, k, sorted=True, dim=-1, largest=True, indices_dtype:_=None) -> values, indices",
             "topk(x, k, dim=-1, largest=True, sorted=True) -> values, indices",
             "TopK(x, K, axis=-1, largest=1, sorted=1) -> Values, Indices"),
    Operator("softmax", _softmax("softmax"), "Softmax(x, #dim)", "SoftmaxV2(x, axes=-1, half_to_float:_=False)",
             "softmax(x, dim=None, _stacklevel:_=3, dtype=None)", "Softmax(input:x, axis=-1)"),
    Operator("log_softmax", _softmax("log_softmax"), "LogSoftmax(x, #dim)", "LogSoftmaxV2(logits:x, axes=-1)",
             "log_softmax(x, dim=None, _stacklevel:_=3, dtype=None)", "LogSoftmax(input:x, axis=-1)"),
    Operator("mse_loss", _loss("square(x - target)"),
             **_loss_names("MseLoss", "mse_loss", "", "MseLoss(predict:x, label, reduction='mean')")),
    Operator("l1_loss", _loss("abs(x - target)"), **_loss_names("L1Loss", "l1_loss", "", "")),
    Operator("smooth_l1_loss", _smooth_l1, **_loss_names(
        "SmoothL1Loss", "smooth_l1_loss", ", beta=1.0",
        "SmoothL1LossV2(predict:x, label, sigma:beta=1.0, reduction='mean')",
        ", beta=1.0")),
    Operator("kl_div", _kl_div, **_loss_names(
        "KlDiv", "kl_div", ", logTarget=False", "KLDivV2(x, target, reduction='mean', log_target=False)",
        ", log_target=False")),
    Operator("binary_cross_entropy", _binary_cross_entropy,
             "BinaryCrossEntropy(x, target, weight=None, reduction=1)",
             "BinaryCrossEntropy(x, y:target, weight=None, reduction='mean') -> output",
             "binary_cross_entropy(x, target, weight=None, size_average=None, reduce=None, reduction='mean')"),
    Operator("binary_cross_entropy_with_logits", _with_logits,
             "BinaryCrossEntropyWithLogits(x, target, weightOptional=None, posWeightOptional=None, reduction=1)",
             "SigmoidCrossEntropyWithLogitsV2(predict:x, target, weight=None, pos_weight=None, reduction='mean')",
             "binary_cross_entropy_with_logits(x, target, weight=None, size_average=None, reduce=None,"
             "reduction='mean', pos_weight=None)"),
    Operator("nll_loss", _likelihood("x"),
             "NLLLoss|NLLLoss2d(x, target, weight=None, reduction=1, ignoreIndex=-100) -> out, totalWeightOut",
             "NLLLoss(x, target, weight=None, reduction='mean', ignore_index=-100) -> y, total_weight",
             "nll_loss(x, target, weight=None, size_average=None, ignore_index=-100, reduce=None, reduction='mean')",
             "NegativeLogLikelihoodLoss(input:x, target, weight=None, ignore_index=None, reduction='mean') -> loss"),
    Operator("cross_entropy", _likelihood("log_softmax(x, 1)"), "",
             "CrossEntropyLoss(input:x, target, weight=None, reduction='mean', ignore_index=-100, label_smoothing=0.0,"
             "lse_square_scale_for_zloss=0.0, return_zloss=False) -> loss, log_prob:2, zloss:3, lse_for_zloss:4",
             "cross_entropy(x, target, weight=None, size_average=None, ignore_index=-100, reduce=None,"
             "reduction='mean', label_smoothing=0.0)",
             "SoftmaxCrossEntropyLoss(scores:x, labels:target, weights:weight=None, ignore_index=None,"
             "reduction='mean') -> output, log_prob:2"),
)
# fmt: on
