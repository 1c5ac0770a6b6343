"""Triton kernels, each with faults that can be switched on."""

import torch
import triton
import triton.language as tl


@triton.jit
def _softmax(x_ptr, y_ptr, n, PADDING: tl.constexpr, BLOCK: tl.constexpr):
    lanes = tl.arange(0, BLOCK)
    places = tl.program_id(0) * n + lanes
    x = tl.load(x_ptr + places, mask=lanes < n, other=PADDING).to(tl.float32)
    e = tl.exp(x - tl.max(x, 0))
    tl.store(y_ptr + places, e / tl.sum(e, 0), mask=lanes < n)


def softmax(x, padding=-torch.inf):
    x = x.contiguous()
    y = torch.empty(x.shape, dtype=x.dtype, device="cuda")
    _softmax[(len(x),)](x, y, x.shape[1], padding, triton.next_power_of_2(x.shape[1]))
    return y


@triton.jit
def _attention(q_ptr, k_ptr, v_ptr, y_ptr, n, scale, FAULT: tl.constexpr, WIDTH: tl.constexpr, TILE: tl.constexpr):
    rows = tl.program_id(1) * TILE + tl.arange(0, TILE)
    columns = tl.program_id(0) * n * WIDTH + tl.arange(0, WIDTH)[None, :]
    q = tl.load(q_ptr + rows[:, None] * WIDTH + columns)
    top = tl.full((TILE,), -float("inf"), tl.float32)
    total = tl.zeros((TILE,), tl.float32)
    weighted = tl.zeros((TILE, WIDTH), tl.float32)
    for start in range(0, n, TILE):
        keys = start + tl.arange(0, TILE)
        k = tl.load(k_ptr + keys[:, None] * WIDTH + columns)
        v = tl.load(v_ptr + keys[:, None] * WIDTH + columns)
        last = rows + 1 if FAULT == "mask" else rows
        scores = tl.where(keys[None, :] <= last[:, None], tl.dot(q, tl.trans(k)) * scale, -float("inf"))
        new_top = tl.maximum(top, tl.max(scores, 1))
        p = tl.exp(scores - new_top[:, None])
        shrink = tl.exp(top - new_top)
        total = total * shrink + tl.sum(p, 1)
        if FAULT != "rescale":
            weighted *= shrink[:, None]
        weighted += tl.dot(p.to(v.dtype), v)
        top = new_top
    tl.store(y_ptr + rows[:, None] * WIDTH + columns, weighted / total[:, None])


def attention(q, k, v, fault=""):
    """Causal. With "rescale" the running output is never rescaled; with "mask" each row sees one key too many."""
    heads, n, width = q.shape
    y = torch.empty_like(q)
    _attention[(heads, n // 64)](q, k, v, y, n, width**-0.5, fault, width, 64)
    return y


def attention_reference(q, k, v):
    scores = q.float() @ k.float().mT * q.shape[-1] ** -0.5
    hidden = torch.ones(scores.shape[1:], dtype=torch.bool, device=q.device).triu(1)
    weights = scores.masked_fill(hidden, -torch.inf).softmax(-1)
    return (weights @ v.float()).to(q.dtype)


@triton.jit
def _doubled(x_ptr, y_ptr, gap, BLOCK: tl.constexpr):
    lanes = tl.arange(0, BLOCK)
    tl.store(y_ptr + gap + lanes, tl.load(x_ptr + lanes) * 2)


def doubled_without_a_mask(x, out, gap=0):
    _doubled[(1,)](x, out, gap, 128)
