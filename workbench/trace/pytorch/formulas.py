"""ATen operations in the formula language.

An entry is a formula over the names in the operation's schema, or a function of those arguments that gives one.
Several results have a formula each, or None for one that stays opaque. A function gives None for a form that it lacks.
In-place and `out=` forms use the same entry.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch

from workbench.case.dtypes import dtype_named
from workbench.formula.primitives.elementwise import ELEMENTWISE

_RENAMED = {
    "neg": "negative", "sgn": "sign", "bitwise_not": "invert", "lgamma": "gammaln", "asin": "arcsin", "acos": "arccos",
    "atan": "arctan", "atan2": "arctan2", "asinh": "arcsinh", "acosh": "arccosh", "atanh": "arctanh", "mul": "multiply",
    "remainder": "mod", "bitwise_left_shift": "left_shift", "bitwise_right_shift": "right_shift",
    "__lshift__": "left_shift", "__ilshift__": "left_shift", "__rshift__": "right_shift", "__irshift__": "right_shift",
}  # fmt: skip
_SAME_NAME = (  # not a message
    "abs sign sqrt rsqrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh erf erfc erfinv digamma "
    "floor ceil trunc isnan isinf signbit copysign maximum minimum fmax fmin fmod floor_divide gcd hypot logaddexp "
    "sigmoid logical_and logical_or logical_xor logical_not bitwise_and bitwise_or bitwise_xor"
)
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_FILLS = {"zeros": "0", "ones": "1", "empty": "0", "full": "fill_value"}
_DIVISIONS = {None: "self / other", "trunc": "trunc_divide(self, other)", "floor": "self // other"}
_TANH_GELU = "0.5 * self * (1 + tanh(sqrt(2 / pi) * (self + 0.044715 * self ** 3)))"


def _comparison(symbol: str) -> Callable[[Any], str]:
    """PyTorch rounds a number to the tensor's dtype before it compares them."""

    def formula(a: Any) -> str:
        narrow = a.self.dtype in (torch.float16, torch.bfloat16) and isinstance(a.other, int | float)
        changes = narrow and torch.tensor(a.other, dtype=a.self.dtype).item() != a.other
        return f"self {symbol} {dtype_named(a.self.dtype).name}(other)" if changes else f"self {symbol} other"

    return formula


def _axes(a: Any) -> str:
    """The arguments of a reduction. No axes at all means every axis."""
    dim = getattr(a, "dim", None)
    return f"{'None' if dim in (None, []) else 'dim'}, {getattr(a, 'keepdim', False)}"


def _reduction(name: str) -> Callable[[Any], str]:
    return lambda a: f"{name}(self, {_axes(a)})"


def _extreme(name: str) -> Callable[[Any], list[str]]:
    return lambda a: [f"{name}(self, {_axes(a)})", f"arg{name}(self, {_axes(a)})"][: 1 + hasattr(a, "dim")]


def _running(name: str) -> list[str]:
    return [
        f"{name}(self, dim)",
        f"cummax(where((self == {name}(self, dim)) | isnan(self), position(dim, self), 0), dim)",
    ]


def _variance(a: Any) -> str:
    axes, keep = _axes(a).split(", ")
    return f"var(self, {axes}, {1 if a.correction is None else a.correction}, {keep})"


def _norm(a: Any) -> str:
    special = {
        2: "sqrt(sum(square(self), {}))",
        1: "sum(abs(self), {})",
        0: "sum(self != 0, {})",
        math.inf: "max(abs(self), {})",
        -math.inf: "min(abs(self), {})",
    }
    return special.get(a.ord, "sum(abs(self) ** ord, {}) ** (1 / ord)").format(_axes(a))


def _top(a: Any) -> list[str]:
    key = "..., " if a.dim in (-1, a.self.ndim - 1) else ":, " * (a.dim % a.self.ndim)
    return [f"{text}[{key}:{a.k}]" for text in ("sort(self, dim, largest)", "argsort(self, dim, largest, 'any')")]


def _sorted(a: Any) -> list[str]:
    ties = "first" if getattr(a, "stable", False) else "any"
    return ["sort(self, dim, descending)", f"argsort(self, dim, descending, {ties!r})"]


def _range(a: Any) -> str:
    a.start, a.step = getattr(a, "start", 0), getattr(a, "step", 1)
    return f"start + step * arange({max(math.ceil((a.end - a.start) / a.step), 0)})"


def _leading(name: str, shape: Any, within: Any, axis: int | None = None) -> str:
    """A tensor, cut to the shape of an index that is smaller."""
    axis = None if axis is None else axis % len(shape)
    ends = ["" if own == axis or n == m else n for own, (n, m) in enumerate(zip(shape, within))]
    return f"{name}[{', '.join(f':{end}' for end in ends)}]" if any(ends) else name


def _scatter(a: Any) -> str | None:
    name = {None: "scatter", "add": "scatter_add", "sum": "scatter_add"}.get(getattr(a, "reduce", None))
    start = "self" if getattr(a, "include_self", True) else "scatter(self, index, 0, axis=dim)"
    return name and f"{name}({start}, index, {'src' if hasattr(a, 'src') else 'value'}, axis={a.dim % a.self.ndim})"


def _padded(mode: str) -> Callable[[Any], str]:
    def formula(a: Any) -> str:
        sides = a.pad if mode == "constant" else a.padding
        widths = [(0, 0)] * (a.self.ndim - len(sides) // 2) + list(zip(sides[-2::-2], sides[::-2]))
        return f"extend(self, {'value' if mode == 'constant' else 0}, {widths}, {mode!r})"

    return formula


def _product(text: str) -> Callable[[Any], str]:
    """With beta=0, NaN in the added tensor is ignored."""
    return lambda a: f"alpha * ({text})" if a.beta == 0 else f"alpha * ({text}) + beta * self"


def _convolution(a: Any) -> str | None:
    rank = a.weight.ndim - 2
    for key, plain in (("stride", 1), ("padding", 0), ("dilation", 1)):
        setattr(a, key, plain if set(getattr(a, key)) == {plain} else getattr(a, key))
    if not a.transposed:
        return f"conv{rank}d(input, weight, bias, stride, padding, dilation, groups)"
    spread, padding, extra = (
        torch.Size(x * rank)[:rank] if isinstance(x, list) else [x] * rank
        for x in (a.dilation, a.padding, a.output_padding)
    )
    inputs, filters, *kernel = a.weight.shape
    reach = [d * (k - 1) - p for d, k, p in zip(spread, kernel, padding)]
    widths = [(0, 0), (0, 0), *((n, n + more) for n, more in zip(reach, extra))]
    a.stride = a.stride * rank if isinstance(a.stride, list) and len(a.stride) == 1 else a.stride
    swapped = f"swapaxes(reshape(weight, {(a.groups, inputs // a.groups, filters, *kernel)}), 1, 2)"
    flipped = (
        f"flip(reshape({swapped}, {(a.groups * filters, inputs // a.groups, *kernel)}), {tuple(range(2, rank + 2))})"
    )
    return f"conv{rank}d(extend(dilate(input, stride), 0, {widths}), {flipped}, bias, 1, 0, dilation, groups)"


def _pool(name: str, options: str) -> Callable[[Any], list[str | None]]:
    return lambda a: [f"{name}(self, kernel_size, {'stride' if a.stride else None}, padding, {options})", None][
        : 1 + name.startswith("max")
    ]


def _affine(text: str, a: Any, shape: tuple[int, ...] = ()) -> str:
    weight, bias = (f"reshape({name}, {shape})" if shape else name for name in ("weight", "bias"))
    text = text if a.weight is None else f"{text} * {weight}"
    return text if getattr(a, "bias", None) is None else f"{text} + {bias}"


def _standardised(x: str, axes: tuple[int, ...]) -> list[str]:
    """The values, their mean, and the reciprocal of their deviation."""
    centre = f"mean({x}, {axes if len(axes) > 1 else axes[0]}, True)"
    scale = f"rsqrt(mean(square({x} - {centre}), {axes if len(axes) > 1 else axes[0]}, True) + eps)"
    return [f"({x} - {centre}) * {scale}", centre, scale]


def _layer_norm(a: Any) -> list[str]:
    text, *statistics = _standardised("input", tuple(range(-len(a.normalized_shape), 0)))
    return [_affine(text, a), *statistics]


def _group_norm(a: Any) -> list[str]:
    text, *statistics = _standardised(f"reshape(input, {(a.N, a.group, a.C // a.group * a.HxW)})", (-1,))
    return [_affine(f"reshape({text}, {tuple(a.input.shape)})", a, (-1, *[1] * (a.input.ndim - 2))), *statistics]


def _batch_norm(a: Any) -> list[str]:
    shape, axes = (-1, *[1] * (a.input.ndim - 2)), (0, *range(2, a.input.ndim))
    if not getattr(a, "training", False):
        text = f"(input - reshape(running_mean, {shape})) * rsqrt(reshape(running_var, {shape}) + eps)"
        return [_affine(text, a, shape), "0", "0"]
    text, *statistics = _standardised("input", axes)
    latest = {"running_mean": f"mean(input, {axes})", "running_var": f"var(input, {axes}, 1)"}
    updates = [f"(1 - momentum) * {name} + momentum * {value}" for name, value in latest.items()]
    updates = [] if getattr(a, "running_mean", None) is None else updates
    return [_affine(text, a, shape), *statistics, *updates]


def _rms_norm(a: Any) -> str:
    a.eps = torch.finfo(torch.promote_types(a.input.dtype, torch.float32)).eps if a.eps is None else a.eps
    a.axes = list(range(-len(a.normalized_shape), 0))
    return _affine("input * rsqrt(mean(square(input), axes, True) + eps)", a)


def _attention(a: Any) -> str | None:
    if a.dropout_p:
        return None
    key, value = (
        f"repeat({name}, {a.query.shape[-3] // x.shape[-3]}, -3)"
        if min(x.ndim, a.query.ndim) > 2 and 1 < x.shape[-3] < a.query.shape[-3]
        else name
        for name, x in (("key", a.key), ("value", a.value))
    )
    scores = f"query @ swapaxes({key}, -1, -2) * {f'(1 / sqrt({a.query.shape[-1]}))' if a.scale is None else 'scale'}"
    if a.is_causal:
        scores = f"where(arange({a.key.shape[-2]}) <= expand_dims(arange({a.query.shape[-2]}), 1), {scores}, -inf)"
    if a.attn_mask is None:
        return f"softmax({scores}) @ {value}"
    scores = f"where(attn_mask, {scores}, -inf)" if a.attn_mask.dtype == torch.bool else f"{scores} + attn_mask"
    return f"where(max({scores}, -1, True) == -inf, 0, softmax({scores})) @ {value}"


def _einsum(a: Any) -> str:
    vars(a).update({f"operand{number}": x for number, x in enumerate(a.tensors)})
    return f"einsum(equation, {', '.join(f'operand{number}' for number in range(len(a.tensors)))})"


def _concatenation(a: Any) -> str:
    a.tensors = [x for x in a.tensors if x.numel()]
    return "concatenate(tensors, dim)"


# Operations that PyTorch builds from others, but that read better whole.
WHOLE: dict[str, Any] = {
    "matmul": "self @ other",
    "linear": lambda a: "input @ weight.T" if a.bias is None else "input @ weight.T + bias",
    "einsum": _einsum,
    "rms_norm": _rms_norm,
    "scaled_dot_product_attention": _attention,
}
FORMULAS: dict[str, Any] = {
    **WHOLE,
    **{
        name: f"{function}({', '.join(('self', 'other')[: len(ELEMENTWISE[function].operands)])})"
        for name, function in ({name: name for name in _SAME_NAME.split()} | _RENAMED).items()
    },
    **{form.format(name): text for name, text in _FILLS.items() for form in ("{}", "{}_like", "new_{}")},
    **dict.fromkeys(("zero", "empty_strided", "new_empty_strided", "empty_permuted", "_efficientzerotensor"), "0"),
    **dict.fromkeys(("clone", "_to_copy", "lift_fresh_copy"), "self"),
    "copy": "src",
    "fill": "value",
    "scalar_tensor": "s",
    "arange": _range,
    "resize": lambda a: f"extend(ravel(self), 0, {(0, math.prod(a.size) - a.self.numel())})",
    # Element by element
    **{name: _comparison(symbol) for name, symbol in _COMPARISONS.items()},
    "add": "self + alpha * other",
    "sub": "self - alpha * other",
    "rsub": "other - alpha * self",
    "div": lambda a: _DIVISIONS[getattr(a, "rounding_mode", None)],
    "pow": "self ** exponent",
    "reciprocal": "1 / self",
    "addcmul": "self + value * tensor1 * tensor2",
    "addcdiv": "self + value * tensor1 / tensor2",
    "lerp": "self + weight * (end - self)",
    "round": lambda a: "round(self, decimals)" if getattr(a, "decimals", 0) else "rint(self)",
    "clamp": "clip(self, min, max)",
    "clamp_min": "maximum(self, min)",
    "clamp_max": "minimum(self, max)",
    "hardtanh": "clip(self, min_val, max_val)",
    "where": "where(condition, self, other)",
    "masked_fill": "where(mask, value, self)",
    "relu": "relu(self)",
    "leaky_relu": "where(self > 0, self, self * negative_slope)",
    "elu": "scale * where(self > 0, self, alpha * expm1(self * input_scale))",
    "silu": "silu(self)",
    "gelu": lambda a: _TANH_GELU if a.approximate == "tanh" else "gelu(self)",
    "softplus": "where(self * beta > threshold, self, log1p(exp(self * beta)) / beta)",
    "mish": "self * tanh(logaddexp(self, 0))",
    "log_sigmoid_forward": ["minimum(self, 0) - log1p(exp(-abs(self)))", "exp(-abs(self))"],
    # Reductions and sorting
    **{name: _reduction(name) for name in ("sum", "mean", "prod", "nansum", "any", "all", "logsumexp")},
    **{name: _reduction(name) for name in ("argmax", "argmin")},
    **{f"a{name}": _reduction(name) for name in ("max", "min")},
    **{name: _extreme(name) for name in ("max", "min")},
    **{name: f"{name}(self, dim)" for name in ("cumsum", "cumprod")},
    **{name: _running(name) for name in ("cummax", "cummin")},
    "var": _variance,
    "std": lambda a: f"sqrt({_variance(a)})",
    "var_mean": lambda a: [_variance(a), f"mean(self, {_axes(a)})"],
    "linalg_vector_norm": _norm,
    "_softmax": "softmax(self, dim)",
    "_log_softmax": "log_softmax(self, dim)",
    "sort": _sorted,
    "topk": _top,
    # Products and layers
    **dict.fromkeys(("mm", "bmm", "_int_mm"), "self @ mat2"),
    "mv": "self @ vec",
    "dot": "self @ tensor",
    "addmm": _product("mat1 @ mat2"),
    "baddbmm": _product("batch1 @ batch2"),
    "addbmm": _product("sum(batch1 @ batch2, 0)"),
    "_scaled_dot_product_flash_attention_for_cpu": lambda a: [_attention(a), None],
    "convolution": _convolution,
    **{f"max_pool{n}d_with_indices": _pool(f"max_pool{n}d", "dilation, ceil_mode") for n in (2, 3)},
    **{f"avg_pool{n}d": _pool(f"avg_pool{n}d", "ceil_mode, count_include_pad, divisor_override") for n in (2, 3)},
    "native_layer_norm": _layer_norm,
    "native_group_norm": _group_norm,
    **dict.fromkeys(
        ("native_batch_norm", "_native_batch_norm_legit", "_native_batch_norm_legit_no_training"), _batch_norm
    ),
    # Moving values
    "cat": _concatenation,
    "stack": "stack(tensors, dim)",
    "flip": "flip(self, dims)",
    "roll": lambda a: "roll(self, shifts, dims)" if a.dims else "roll(self, shifts)",
    "repeat": "tile(self, repeats)",
    **{name: f"{name}(self, diagonal)" for name in ("tril", "triu")},
    "constant_pad_nd": _padded("constant"),
    **{f"reflection_pad{n}d": _padded("reflect") for n in (1, 2, 3)},
    **{f"replication_pad{n}d": _padded("edge") for n in (1, 2, 3)},
    "index_select": "take(self, index, axis=dim)",
    "embedding": "take(weight, indices, axis=0)",
    "take": "take(self, index)",
    "gather": lambda a: f"take_along_axis({_leading('self', a.index.shape, a.self.shape, a.dim)}, index, axis=dim)",
    "scatter": _scatter,
    "scatter_reduce": _scatter,
    "scatter_add": lambda a: f"scatter_add(self, index, src, axis={a.dim % a.self.ndim})",
    "index_add": lambda a: f"index_add(self, index, alpha * source, axis={a.dim % a.self.ndim})",
    "index_copy": lambda a: f"index_copy(self, index, source, axis={a.dim % a.self.ndim})",
}
