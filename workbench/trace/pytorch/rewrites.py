"""ATen operations as simpler ones, where PyTorch has no decomposition, or one that is hard to read."""

from __future__ import annotations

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


def _adaptive_average(x: Tensor, size: list[int]) -> Tensor:
    """Along each axis, a product with the matrix of the windows, unless they are all alike."""
    x, lengths = x.float() if x.itemsize == 2 else x, x.shape[-len(size) :]
    if not any(n % count for n, count in zip(lengths, size)):
        return getattr(aten, f"avg_pool{len(size)}d")(x, [n // count for n, count in zip(lengths, size)])
    for axis, n, count in zip(range(-len(size), 0), lengths, size):
        place, window = torch.arange(n)[:, None], torch.arange(count)
        inside = (place >= window * n // count) & (place < ((window + 1) * n + count - 1) // count)
        x = (torch.where(inside, x.movedim(axis, -1)[..., None], 0).sum(-2) / inside.sum(0)).movedim(-1, axis)
    return x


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
        results[0] = aten.convolution(grad, weight, None, stride, padding, dilation, not transposed, left_over, groups)
    if wanted[1]:
        # The batch is what is summed over, so it changes places with the channels.
        images = wide.unflatten(1, (groups, -1)).transpose(0, 2).flatten(1, 2)
        taps = aten.convolution(images, narrow.transpose(0, 1), None, dilation, padding, stride, False, [0], groups)
        results[1] = taps.transpose(0, 1)[(..., *map(slice, weight.shape[2:]))]
    return results


REWRITES: dict[str, Any] = {
    "_foreach": _for_each,
    **dict.fromkeys(("index", "_unsafe_index"), _index),
    **dict.fromkeys(("index_put", "_index_put_impl", "_unsafe_index_put"), _index_put),
    "masked_select": lambda x, mask: _index(torch.broadcast_tensors(x, mask)[0], [torch.broadcast_tensors(x, mask)[1]]),
    "masked_scatter": _masked_scatter,
    "repeat_interleave": _repeated_positions,
    **dict.fromkeys(("_adaptive_avg_pool2d", "_adaptive_avg_pool3d"), _adaptive_average),
    "im2col": _patches,
    "convolution_backward": _convolution_backward,
}
