"""What the stock kernels that are not sound really compute, in plain NumPy.

A model takes `r`, which rounds to the call's dtype, and then the call's arguments. It returns several results where
the kernel has several paths, such as one for whole vectors and one for the rest of a row.
"""

import functools
import itertools
import math

import numpy as np
from scipy import special

f32 = np.float32
_VECTOR_WIDTHS = (8, 16, 32)


def _softplus(x):
    return np.logaddexp(x, f32(0))


def _add(r, x, other, alpha=1):
    return [x + factor * r(other) for factor in (r(alpha), f32(alpha))]


def _rsqrt(r, x):
    return [1 / np.sqrt(x), 1 / r(np.sqrt(x))]


def _pow(r, x, exponent):
    if exponent == -0.5:
        return _rsqrt(r, x)
    return [r(x * x) * x if exponent == 3 else x ** r(exponent)]


def _floor_divide(r, x, other):
    rest = np.fmod(x, other)
    quotient = r(r(x - rest) / other)
    quotient = r(quotient - ((rest != 0) & ((rest < 0) != (other < 0))))
    return [x // other, np.floor(quotient) + (quotient - np.floor(quotient) > 0.5)]


def _prod(r, x, axis=None):
    def chain(factors):
        return functools.reduce(lambda a, b: r(a * b), factors, f32(1))

    def in_lanes(width):
        end = len(terms) // (4 * width) * 4 * width
        if not end:
            return chain(terms)
        a, b, c, d = chain(terms[:end].reshape(-1, 4, width, *terms.shape[1:]))
        return chain([*r(r(a * b) * r(c * d)), *terms[end:]])

    terms = x.ravel() if axis is None else np.moveaxis(x, axis, 0)
    return [chain(terms), *map(in_lanes, _VECTOR_WIDTHS)]


def _softmax(r, x, axis):
    e = np.exp(x - x.max(axis, keepdims=True))
    return [top / e.sum(axis, keepdims=True) for top in (e, r(e))]


def _log_softmax(r, x, axis):
    shifted = x - x.max(axis, keepdims=True)
    return [shifted - r(np.log(r(np.exp(shifted).sum(axis, keepdims=True))))]


def _logsumexp(r, x, axis, keepdim=False):
    top = x.max(axis, keepdims=True)
    return [r(np.log(r(r(np.exp(r(x - top))).sum(axis, keepdims=True)))) + top]


def _reduced(r, losses, reduction):
    """Each element's loss is stored in the narrow dtype first."""
    losses = [r(loss) for loss in losses]
    if reduction == "none":
        return losses
    count = {"sum": 1, "mean": losses[0].size, "batchmean": len(losses[0])}[reduction]
    return [total / count for loss in losses for total in (loss.sum(), r(loss.sum()))]


def _of_difference(loss):
    return lambda r, x, target, reduction: _reduced(r, [loss(r(x - target)), loss(x - target)], reduction)


def _binary_cross_entropy(r, x, target, reduction):
    return _reduced(r, [r(r(target - 1) * r(np.log1p(-x))) - r(target * r(np.log(x)))], reduction)


def _with_logits(r, x, target, weight=1, pos_weight=1, reduction="mean"):
    positive = r(r(_softplus(-x)) * r(r(r(pos_weight - 1) * target) + 1))
    return _reduced(r, [r(r(r(1 - target) * x) + positive) * weight], reduction)


def _kl_div(r, x, target, reduction, log_target=False):
    if log_target:
        return _reduced(r, [r(np.exp(target)) * r(target - x)], reduction)
    return _reduced(r, [r(target * r(np.log(target))) - r(target * x)], reduction)


def _nll_loss(r, x, labels, weight=None, ignore_index=-100, reduction="mean"):
    def total(terms):
        runs = [functools.reduce(lambda a, b: r(a + b), run) for run in np.split(terms, range(1, len(terms), 16))]
        return functools.reduce(lambda a, b: r(a + b), [*runs[1:], runs[0]])

    weights = (labels != ignore_index) * (f32(1) if weight is None else weight[labels])
    losses = r(-x[np.arange(len(x)), labels] * weights)
    if reduction == "none":
        return [losses]
    return [total(losses) / (total(weights) if reduction == "mean" else 1)]


def _cross_entropy(r, x, *arguments, **options):
    return _nll_loss(r, r(_log_softmax(r, x, 1)[0]), *arguments, **options)


def _addbmm(r, start, a, b, beta=1, alpha=1):
    return [functools.reduce(lambda total, product: r(total + alpha * product), a @ b, beta * start)]


def _index_add(r, x, axis, index, updates, alpha=1):
    y = np.moveaxis(x, axis, 0).copy()
    for place, update in zip(index, np.moveaxis(updates, axis, 0)):
        y[place] = r(y[place] + alpha * update)
    return [np.moveaxis(y, 0, axis)]


def _conv_transpose(r, x, weight, bias=None, stride=1, padding=0, extra=0, groups=1, dilation=1):
    """Each place of the window gives a rounded image, and the images are added in the narrow dtype."""
    stride, padding, extra, dilation = (np.broadcast_to(pair, 2) for pair in (stride, padding, extra, dilation))
    spread, window = (np.array(x.shape[2:]) - 1) * stride + 1, np.array(weight.shape[2:])
    y = np.zeros((len(x), groups * weight.shape[1], *(spread + (window - 1) * dilation + extra)), f32)
    for place in itertools.product(*map(range, window)):
        pairs = zip(np.split(x, groups, 1), np.split(weight[:, :, place[0], place[1]], groups))
        image = np.concatenate([np.einsum("nchw,co->nohw", *pair) for pair in pairs], 1)
        part = y[(..., *map(slice, place * dilation, place * dilation + spread, stride))]
        part[...] = r(part + r(image))
    y = y[(..., *map(slice, padding, y.shape[2:] - padding))]
    return [y if bias is None else y + bias[:, None, None]]


def _convolution(r, x, weight, bias, stride, padding, dilation, transposed, extra, groups):
    return _conv_transpose(r, x, weight, bias, stride, padding, extra, groups, dilation)


def _normalised(r, x, axes, weight, bias):
    mean = r(x.mean(axes, np.float64, keepdims=True))
    squares, count = np.square(x - mean).sum(axes, np.float64, keepdims=True), x.size // mean.size
    weight, bias = np.reshape(weight, (-1, 1, 1)), np.reshape(bias, (-1, 1, 1))
    around_real_mean = x.var(axes, np.float64, keepdims=True) * count
    variances = [squares / count, *(r(r(total) / r(count)) for total in (squares, around_real_mean))]
    scales = [r(1 / np.sqrt(variance + 1e-5)) * weight for variance in variances]
    return [x * scale + (bias - mean * scale) for scale in scales]


def _batch_norm(r, x, mean, variance, weight=1, bias=0, training=False):
    return _normalised(r, x, (0, 2, 3), weight, bias)


def _softmax_cross_entropy(r, x, labels, weight, reduction="mean"):
    weights = np.ones(len(x), f32) if weight is None else weight[labels]
    losses = -r(special.log_softmax(x, 1))[np.arange(len(x)), labels] * weights
    if reduction == "none":
        return [losses]
    totals = [total for terms in (losses, r(losses)) for total in (terms.sum(), r(terms.sum()))]
    divisors = (weights.sum(), r(weights.sum())) if reduction == "mean" else (1,)
    return [total / divisor for total in totals for divisor in divisors]


def _tanh_gelu(r, x, approximate):
    inner = np.sqrt(float(f32(2 / np.pi))) * (x + float(f32(0.044715)) * x**3)
    return [0.5 * x * (1 + np.tanh(inner))]


def _group_norm(r, x, weight, bias, num_groups):
    def mean(terms):
        end = terms.shape[-1] // 8 * 8
        lanes = terms[..., :end].reshape(*terms.shape[:-1], -1, 8).cumsum(-2)[..., -1, :]
        lanes = lanes[..., :4] + lanes[..., 4:]
        if end < terms.shape[-1]:
            lanes = lanes + terms[..., end:]
        return (lanes[..., :2] + lanes[..., 2:]).sum(-1, keepdims=True) / terms.shape[-1]

    groups = x.astype(f32).reshape(len(x), num_groups, -1)
    centre = mean(groups)
    y = (groups - centre) / np.sqrt(mean(groups * groups) - centre * centre + f32(1e-5))
    return [y.reshape(x.shape) * weight[:, None, None] + bias[:, None, None]]


_STEPS, _SCALAR, _ACCUMULATOR = "intermediate precision", "narrowed scalar", "narrow accumulator"
# The mechanism and the model, by the last part of the operator's name.
IN_16_BITS = {
    "add": (_SCALAR, _add),
    "pow": (f"{_SCALAR}, or {_STEPS}", _pow),
    "rsqrt": (_STEPS, _rsqrt),
    "softsign": (_STEPS, lambda r, x: [x / r(1 + abs(x))]),
    "__rtruediv__": (_STEPS, lambda r, x, other: [r(1 / x) * other]),
    "xlogy": (_STEPS, lambda r, x, other: [x * r(np.log(other))]),
    "floor_divide": (_STEPS, _floor_divide),
    "softmax": (_STEPS, _softmax),
    "log_softmax": (_STEPS, _log_softmax),
    "logsumexp": (_STEPS, _logsumexp),
    "mse_loss": (_STEPS, _of_difference(np.square)),
    "l1_loss": (_STEPS, _of_difference(abs)),
    "smooth_l1_loss": (_STEPS, _of_difference(lambda d: np.where(abs(d) < 1, d * d / 2, abs(d) - 0.5))),
    "binary_cross_entropy": (_STEPS, _binary_cross_entropy),
    "binary_cross_entropy_with_logits": (_STEPS, _with_logits),
    "kl_div": (_STEPS, _kl_div),
    "cross_entropy": (f"{_STEPS}, and {_ACCUMULATOR}", _cross_entropy),
    "batch_norm": (_STEPS, _batch_norm),
    "instance_norm": (_STEPS, lambda r, x, weight, bias=0: _normalised(r, x, (2, 3), weight, bias)),
    "SoftmaxCrossEntropyLoss": (_STEPS, _softmax_cross_entropy),
    "nll_loss": (_ACCUMULATOR, _nll_loss),
    "prod": (_ACCUMULATOR, _prod),
    "addbmm": (_ACCUMULATOR, _addbmm),
    "index_add": (_ACCUMULATOR, _index_add),
    "conv_transpose2d": (_ACCUMULATOR, _conv_transpose),
    "convolution": (_ACCUMULATOR, _convolution),
}
KNOWN = {
    "float16": IN_16_BITS,
    "bfloat16": IN_16_BITS,
    "float32": {},
    "float64": {"Gelu": (_SCALAR, _tanh_gelu), "GroupNormalization": (_STEPS, _group_norm)},
}


def known(entry, dtype):
    """The mechanism and the model of this call's defect, or None."""
    return KNOWN[dtype].get(entry[0].rpartition(".")[2])


def is_modelled(entry, dtype, case):
    """Whether the model gives the kernel's output. The last bits of a library function may tip a rare rounding."""
    if known(entry, dtype) is None:
        return False
    (output,) = case.outputs.values()
    wide = np.float64 if dtype == "float64" else f32

    def r(values):
        return np.asarray(values).astype(output.dtype).astype(wide)

    def operand(value):
        return r(value) if isinstance(value, np.ndarray) and value.dtype.kind == "f" else value

    with np.errstate(all="ignore"):
        options = {key: operand(value) for key, value in entry[2].items()}
        results = known(entry, dtype)[1](r, *map(operand, entry[1]), **options)
    actual = output.array.astype(wide).ravel()
    matches = [np.isclose(r(result).ravel(), actual, rtol=0, atol=1e-13, equal_nan=True) for result in results]
    return np.count_nonzero(~np.any(matches, axis=0)) <= math.ceil((actual.size - 10) / 100)
