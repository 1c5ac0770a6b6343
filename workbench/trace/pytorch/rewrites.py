"""ATen operations as simpler ones, where PyTorch has no decomposition, or one that is hard to read."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

aten = torch.ops.aten


class Written(NamedTuple):
    """A last step that no ATen operation can say."""

    formula: str
    operands: dict[str, Any]


def _for_each(name: str, *args: Any, **kwargs: Any) -> list[Tensor]:
    function = {"norm": torch.linalg.vector_norm, "clamp_min": torch.clamp_min}.get(name) or getattr(aten, name)
    members = [arg if isinstance(arg, list) else [arg] * len(args[0]) for arg in args]
    if name in ("addcmul", "addcdiv") and len(args) > 3:
        values = args[3].tolist() if isinstance(args[3], Tensor) else members[3]
        return [function(x, a, b, value=value) for x, a, b, value in zip(*members[:3], values)]
    return [function(*operands, **kwargs) for operands in zip(*members)]


def _is_mask(index: Tensor | None) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)


def _along_one_axis(x: Tensor, indices: list[Tensor | None]) -> tuple[Tensor, int, Tensor, list[int]]:
    """The tensor with its indexed axes joined, that axis, one index into it, and the order given to the axes."""
    parts = [part for index in indices for part in (index.nonzero().unbind(1) if _is_mask(index) else [index])]  # type: ignore[union-attr]
    indexes = {axis: part for axis, part in enumerate(parts) if part is not None}
    axes, others = list(indexes), [axis for axis in range(x.ndim) if axis not in indexes]
    if len(axes) == 1:
        return x, axes[0], indexes[axes[0]], list(range(x.ndim))
    first = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
    order, joined = [*others[:first], *axes, *others[first:]], torch.zeros((), dtype=torch.int64)
    for axis, index in indexes.items():
        joined = joined * x.shape[axis] + index.long() % x.shape[axis] if axis != axes[0] else index.long()
    return x.permute(order).flatten(first, first + len(axes) - 1), first, joined, order


def _index(x: Tensor, indices: list[Tensor | None]) -> Written:
    joined, axis, index, _ = _along_one_axis(x, indices)
    return Written("take(x, index, axis=axis)", {"x": joined, "index": index, "axis": axis})


def _index_put(x: Tensor, indices: list, values: Tensor, accumulate: bool = False, unsafe: bool = False) -> Any:
    *before, mask = indices
    if _is_mask(mask) and all(index is None for index in before) and values.numel() == 1:
        mask = mask.bool().reshape(*mask.shape, *[1] * (x.ndim - len(before) - mask.ndim))
        return torch.where(mask, x + values.reshape(()) if accumulate else values.reshape(()), x)
    joined, axis, index, order = _along_one_axis(x, indices)
    shape = (*joined.shape[:axis], *index.shape, *joined.shape[axis + 1 :])
    values = values.reshape(values.shape[max(values.ndim - len(shape), 0) :]).expand(shape)
    text = f"{'index_add' if accumulate else 'index_copy'}(x, index, values, axis={axis})"
    text = f"transpose(reshape({text}, {[x.shape[own] for own in order]}), {list(map(order.index, range(x.ndim)))})"
    return Written(text, {"x": joined, "index": index, "values": values})


def _masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    return torch.where(mask, source.take((mask.flatten().cumsum(0) - 1).clamp(min=0)).reshape(x.shape), x)


def _repeated_positions(repeats: Tensor, output_size: int | None = None) -> Tensor:
    ends = repeats.cumsum(0)
    return (torch.arange(int(ends[-1]))[:, None] >= ends).sum(1)


def _windows(length: int, count: int) -> Tensor:
    """For each element, whether each of an adaptive pooling's windows holds it."""
    place, window = torch.arange(length)[:, None], torch.arange(count)
    return (place >= window * length // count) & (place < ((window + 1) * length + count - 1) // count)


def _adaptive_average(x: Tensor, size: list[int]) -> Tensor:
    x, lengths = x.float() if x.itemsize == 2 else x, x.shape[-len(size) :]
    if not any(n % count for n, count in zip(lengths, size)):
        return getattr(aten, f"avg_pool{len(size)}d")(x, [n // count for n, count in zip(lengths, size)])
    for axis, inside in zip(range(-len(size), 0), map(_windows, lengths, size)):
        x = (torch.where(inside, x.movedim(axis, -1)[..., None], 0).sum(-2) / inside.sum(0)).movedim(-1, axis)
    return x


def _adaptive_average_backward(rank: int, grad: Tensor, x: Tensor) -> Tensor:
    for axis in range(-rank, 0):
        inside = _windows(x.shape[axis], grad.shape[axis])
        grad = torch.where(inside, (grad.movedim(axis, -1) / inside.sum(0))[..., None, :], 0).sum(-1).movedim(-1, axis)
    return grad


def _average_backward(
    rank: int, grad: Tensor, x: Tensor, kernel: list, stride: list, padding: list, *how: Any
) -> Tensor:
    """Each window's share, spread over its elements by a transposed convolution."""
    kernel, stride, padding = ((values * rank)[:rank] for values in (kernel, stride or kernel, padding))
    pool, ones = getattr(aten, f"avg_pool{rank}d"), torch.ones(1, *x.shape[-rank:])
    share = pool(ones, kernel, stride, padding, *how) / pool(ones, kernel, stride, padding, *how[:2], 1)
    planes = (grad.double() * share).reshape(-1, 1, *grad.shape[-rank:])
    spread = aten.convolution(planes, planes.new_ones(1, 1, *kernel), None, stride, [0], [1], True, [0], 1)
    sides = [side for p, n, m in zip(padding[::-1], x.shape[::-1], spread.shape[::-1]) for side in (-p, n + p - m)]
    return torch.constant_pad_nd(spread, sides)


def _patches(x: Tensor, kernel: list[int], dilation: list[int], padding: list[int], stride: list[int]) -> Tensor:
    x = torch.constant_pad_nd(x, [padding[1], padding[1], padding[0], padding[0]])
    rows, columns = (
        torch.arange(0, k * d, d)[:, None] + torch.arange(0, n - d * (k - 1), s)
        for n, k, d, s in zip(x.shape[-2:], kernel, dilation, stride)
    )
    return x[..., rows, :][..., columns].transpose(-2, -3).flatten(-5, -3).flatten(-2)


def _convolution_backward(grad: Tensor, x: Tensor, weight: Tensor, _: Any, *options: Any) -> list[Tensor | None]:
    *geometry, transposed, _, groups, wanted = options
    rank = weight.ndim - 2
    stride, padding, dilation = ((list(values) * rank)[:rank] for values in geometry)
    wide, narrow = (grad, x) if transposed else (x, grad)
    results: list[Tensor | None] = [None, None, grad.sum([0, *range(2, grad.ndim)]) if wanted[2] else None]
    if wanted[0]:
        sizes = zip(wide.shape[2:], weight.shape[2:], stride, padding, dilation)
        left_over = [(n + 2 * p - d * (k - 1) - 1) % s * (not transposed) for n, k, s, p, d in sizes]
        spread = aten.convolution(grad, weight, None, stride, padding, dilation, not transposed, left_over, groups)
        results[0] = spread[(..., *map(slice, x.shape[2:]))]
    if wanted[1]:
        # The batch is what is summed over, so it changes places with the channels.
        images = wide.unflatten(1, (groups, -1)).transpose(0, 2).flatten(1, 2)
        taps = aten.convolution(images, narrow.transpose(0, 1), None, dilation, padding, stride, False, [0], groups)
        results[1] = taps.transpose(0, 1)[(..., *map(slice, weight.shape[2:]))]
    return results


def _attention_backward(*args: Any, attn_mask: Tensor | None = None, scale: float | None = None) -> list[Tensor]:
    grad, query, key, value, _, _, _, is_causal = args
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    scores = query @ key.mT * scale if attn_mask is None else query @ key.mT * scale + attn_mask
    if is_causal:
        scores = scores.masked_fill(torch.arange(key.shape[-2]) > torch.arange(query.shape[-2])[:, None], -torch.inf)
    weights, of_weights = scores.softmax(-1), grad @ value.mT
    of_scores = weights * (of_weights - (weights * of_weights).sum(-1, keepdim=True)) * scale
    return [of_scores @ key, of_scores.mT @ query, weights.mT @ grad]


def _complex_product(x: Tensor, y: Tensor) -> Tensor:
    (a, b), (c, d) = torch.view_as_real(x).unbind(-1), torch.view_as_real(y).unbind(-1)
    return torch.stack([a * c - b * d, a * d + b * c], -1)


COMPLEX_REWRITES = {"mul": _complex_product}
REWRITES: dict[str, Any] = {
    "_foreach": _for_each,
    **dict.fromkeys(("index", "_unsafe_index"), _index),
    **dict.fromkeys(("index_put", "_index_put_impl", "_unsafe_index_put"), _index_put),
    "masked_select": lambda x, mask: _index(torch.broadcast_tensors(x, mask)[0], [torch.broadcast_tensors(x, mask)[1]]),
    "masked_scatter": _masked_scatter,
    "repeat_interleave": _repeated_positions,
    **dict.fromkeys(("_adaptive_avg_pool2d", "_adaptive_avg_pool3d"), _adaptive_average),
    **{f"_adaptive_avg_pool{n}d_backward": partial(_adaptive_average_backward, n) for n in (2, 3)},
    **{f"avg_pool{n}d_backward": partial(_average_backward, n) for n in (2, 3)},
    "_cdist_forward": lambda a, b, p, mode: torch.linalg.vector_norm(a[..., None, :] - b[..., None, :, :], p, -1),
    "_scaled_dot_product_flash_attention_for_cpu_backward": _attention_backward,
    "im2col": _patches,
    "convolution_backward": _convolution_backward,
}
