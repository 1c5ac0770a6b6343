"""Kernels with two or three faults at once."""

import numpy as np

from kernels.parts import (
    between,
    bf16,
    coarse,
    example,
    f32,
    factors,
    faulty,
    integers,
    normal,
    ragged,
    softmax,
    truncated_to_bfloat16,
)


@faulty("terms miscounted", "wrong formula")
def matmul_drops_its_k_tail_and_its_last_rows_bias(shapes, values):
    a, b = factors(shapes, values)
    bias, full = coarse(values, b.shape[1]), len(b) // 16 * 16
    y = a[:, :full] @ b[:full]
    y[: len(y) // 16 * 16] += bias
    return example("a @ b + bias", {"a": a, "b": b, "bias": bias}, y)


@faulty("view ignored", "narrowed scalar")
def dequantiser_ignores_an_offset_and_narrows_its_scale(shapes, values):
    n = ragged(shapes, 512)
    stored, scale = values.integers(-128, 128, n + 40, np.int8), float(values.uniform(0.011, 0.09))
    zero = int(values.integers(2, 20))
    y = (stored[:n].astype(f32) - zero) * f32(bf16(scale))
    return example("(q - zero) * scale", {"q": stored[40:], "zero": zero, "scale": scale}, y)


@faulty("wrong formula", "unwritten")
def foreach_lerp_swaps_its_ends_and_skips_the_last_block(shapes, values):
    n = ragged(shapes, 8, 100, 200)
    a, b, weight = coarse(values, n), coarse(values, n), float(values.choice([0.125, 0.25, 0.375]))
    y, full = a.copy(), n // 8 * 8
    y[:full] = (b + weight * (a - b))[:full]
    return example("a + weight * (b - a)", {"a": a, "b": b, "weight": weight}, y, inplace="a")


@faulty("rounding mode", "wrong address")
def quantiser_truncates_and_reuses_the_first_rows_scale(shapes, values):
    x = normal(values, between(shapes, 20, 40), ragged(shapes, 32))
    scale = values.uniform(20, 70, (len(x), 1)).astype(f32)
    y = np.clip(x * scale[0], -128, 127).astype(np.int8)
    return example("clip(rint(x * scale), -128, 127)", {"x": x, "scale": scale}, y)


@faulty("dtype mismatch", "narrow accumulator or narrowed integer")
def integer_matmul_reads_unsigned_as_signed_and_accumulates_in_int16(shapes, values):
    m, k, n = (ragged(shapes, 16) for _ in range(3))
    a, b = integers(values, m, k, dtype=np.uint8), integers(values, k, n, dtype=np.int8)
    return example("a @ b", {"a": a, "b": b}, (a.view(np.int8).astype(np.int16) @ b).astype(np.int32))


@faulty("wrong formula or wrong attribute", "wrong address")
def attention_scores_lose_their_scale_and_share_the_first_heads_bias(shapes, values):
    n, scale = ragged(shapes, 8), float(values.uniform(0.2, 0.4))
    q, k, bias = coarse(values, 3, n, 8) / 2, coarse(values, 3, 8, n) / 2, coarse(values, 3, n, n)
    formula = (
        "s = q @ k * scale + bias; e = exp(s - max(s, axis=-1, keepdims=True)); e / sum(e, axis=-1, keepdims=True)"
    )
    return example(formula, {"q": q, "k": k, "bias": bias, "scale": scale}, softmax(q @ k + bias[0], -1), (1e-5, 1e-9))


@faulty("wrong constant or wrong attribute", "unwritten")
def group_norm_has_a_fixed_epsilon_and_skips_its_last_sample(shapes, values):
    x, eps = normal(values, 5, 4, 3, ragged(shapes, 8)) / 50, float(values.uniform(5e-4, 2e-3))
    y = (x - x.mean((2, 3), keepdims=True)) / np.sqrt(x.var((2, 3), keepdims=True) + f32(1e-5))
    y[-1] = x[-1]
    formula = "(x - mean(x, axis=(2, 3), keepdims=True)) / sqrt(var(x, axis=(2, 3), keepdims=True) + eps)"
    return example(formula, {"x": x, "eps": eps}, y, (1e-4, 1e-5), inplace="x")


@faulty("view ignored", "rounding mode", "unwritten")
def axpy_ignores_an_offset_truncates_and_leaves_its_tail(shapes, values):
    n, start, alpha = ragged(shapes, 128, 10, 20), between(shapes, 5, 60), float(values.choice([0.375, 1.25, 2.75]))
    a, stored, before = (normal(values, size, dtype=bf16) for size in (n, n + start, n))
    y, full = before.copy(), n // 128 * 128
    y[:full] = truncated_to_bfloat16(a.astype(f32) + alpha * stored[:n].astype(f32))[:full]
    return example("a + alpha * b", {"a": a, "b": stored[start:], "alpha": alpha}, y, before=before)


@faulty("tie-breaking", "view ignored")
def argsort_takes_ties_backwards_and_reads_a_transposed_input_as_dense(shapes, values):
    rows, width = between(shapes, 20, 30), ragged(shapes, 16)
    stored = values.integers(-20, 20, (width, rows), np.int8)
    y = width - 1 - np.argsort(stored.reshape(rows, width)[:, ::-1], 1, kind="stable")
    return example("argsort(x, axis=1)", {"x": stored.T}, y)
