"""Kernels that read or write the wrong elements: views, broadcasts and device layouts."""

import numpy as np

from kernels.parts import (
    between,
    coarse,
    convolve,
    example,
    f16,
    f32,
    factors,
    faulty,
    image_and_filters,
    integers,
    normal,
    pick,
    ragged,
)


@faulty("wrong address")
def batched_matmul_reuses_the_first_right_operand(shapes, values):
    m, k, n = (ragged(shapes, 8) for _ in range(3))
    a, b = coarse(values, 4, m, k), coarse(values, 4, k, n)
    return example("a @ b", {"a": a, "b": b}, a @ b[0])


@faulty("view ignored or wrong address")
def matmul_takes_the_width_for_the_pitch(shapes, values):
    wide, b = factors(shapes, values)
    a, b = wide[:, :-7], b[:-7].copy()
    return example("a @ b", {"a": a, "b": b}, wide.ravel()[: a.size].reshape(a.shape) @ b)


@faulty("unwritten")
def matmul_into_a_column_slice_is_not_copied_back(shapes, values):
    a, b = factors(shapes, values)
    before = normal(values, len(a), b.shape[1] + 9)
    return example("a @ b", {"a": a, "b": b}, before.copy()[:, 4:-5], before=before[:, 4:-5])


@faulty("wrong address")
def convolution_swaps_the_filters_rows_and_columns(shapes, values):
    x, w = image_and_filters(shapes, values)
    return example("conv2d(x, w, padding=1)", {"x": x, "w": w}, convolve(x, w.swapaxes(2, 3)))


@faulty("wrong address")
def grouped_convolution_reads_the_first_group_only(shapes, values):
    x, w = image_and_filters(shapes, values, channels=8)
    w = w[:, :4].copy()
    return example("conv2d(x, w, padding=1, groups=2)", {"x": x, "w": w}, convolve(x[:, :4], w))


@faulty("wrong address")
def channel_scale_restarts_in_each_tile(shapes, values):
    tile = pick(shapes, 32, 64)
    n, k = ragged(shapes, tile), ragged(shapes, 16)
    a, b = values.integers(-128, 128, (30, k), np.int8), values.integers(-128, 128, (k, n), np.int8)
    scale = values.uniform(0.001, 0.01, n).astype(f32)
    y = (a.astype(np.int32) @ b).astype(f32) * scale[np.arange(n) % tile]
    return example("(a @ b) * scale", {"a": a, "b": b, "scale": scale}, y)


@faulty("view ignored")
def gather_reads_a_stepped_index_as_dense(shapes, values):
    rows, count = int(shapes.integers(150, 250)), int(shapes.integers(60, 90))
    table, stored = normal(values, rows, 24), values.integers(0, rows, 2 * count)
    return example("take(table, index, axis=0)", {"table": table, "index": stored[::2]}, table[stored[:count]])


@faulty("wrong address")
def layer_norm_shares_statistics_between_row_pairs(shapes, values):
    x = normal(values, 40, ragged(shapes, 32)) + normal(values, 40, 1)
    first = x[np.arange(40) // 2 * 2]
    y = (x - first.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + f32(1e-5))
    formula = "(x - mean(x, axis=-1, keepdims=True)) / sqrt(var(x, axis=-1, keepdims=True) + eps)"
    return example(formula, {"x": x, "eps": 1e-5}, y, (1e-4, 1e-5))


@faulty("device layout")
def matmul_reads_plain_weights_as_fractal_nz(shapes, values):
    k, n = 16 * between(shapes, 2, 4), 16 * between(shapes, 4, 7)
    a, b = values.integers(-9, 10, (ragged(shapes, 32), k)).astype(f16), coarse(values, k, n, dtype=f16)
    read = b.reshape(n // 16, k, 16).transpose(1, 0, 2).reshape(k, n)
    return example("a @ b", {"a": a, "b": b}, a.astype(f32) @ read.astype(f32))


@faulty("device layout")
def batched_int8_output_left_in_fractal_nz(shapes, values):
    rows, blocks = 16 * between(shapes, 2, 5), between(shapes, 2, 5)
    a, b = (integers(values, 3, rows, 32 * blocks, dtype=np.int8) for _ in range(2))
    y = np.maximum(a, b).reshape(3, rows, blocks, 32).transpose(0, 2, 1, 3).reshape(a.shape)
    return example("maximum(a, b)", {"a": a, "b": b}, y)


@faulty("device layout")
def pooled_output_left_in_nc1hwc0(shapes, values):
    blocks, h, w = between(shapes, 2, 4), between(shapes, 4, 7), between(shapes, 7, 11)
    x = normal(values, 2, 16 * blocks, 2 * h, 2 * w, dtype=f16)
    y = x.reshape(2, blocks, 16, h, 2, w, 2).max((4, 6)).transpose(0, 1, 3, 4, 2)
    return example("max_pool2d(x, 2)", {"x": x}, y.reshape(2, -1, h, w))


@faulty("device layout")
def residual_input_is_read_as_nc1hwc0(shapes, values):
    blocks, h, w = between(shapes, 2, 4), between(shapes, 5, 8), between(shapes, 9, 14)
    x, skip = (normal(values, 2, 16 * blocks, h, w) for _ in range(2))
    read = skip.reshape(2, blocks, h, w, 16).transpose(0, 1, 4, 2, 3).reshape(x.shape)
    return example("x + skip", {"x": x, "skip": skip}, x + read)


@faulty("wrong address")
def channel_bias_is_indexed_as_if_channels_came_last(shapes, values):
    channels = pick(shapes, 7, 11, 13)
    x, bias = normal(values, 3, channels, 10, pick(shapes, 9, 12, 15)), normal(values, channels, 1, 1)
    return example("x + bias", {"x": x, "bias": bias}, x + np.resize(bias, x.shape))


@faulty("view ignored")
def expanded_condition_is_read_as_dense(shapes, values):
    rows, width = between(shapes, 30, 50), ragged(shapes, 32)
    stored, a, b = values.random((rows, width)) < 0.5, normal(values, rows, width), normal(values, rows, width)
    inputs = {"mask": np.broadcast_to(stored[0], stored.shape), "a": a, "b": b}
    return example("where(mask, a, b)", inputs, np.where(stored, a, b))


@faulty("view ignored")
def product_is_written_row_major_into_a_transposed_output(shapes, values):
    a, b = factors(shapes, values)
    before = normal(values, b.shape[1], len(a))
    return example("a @ b", {"a": a, "b": b}, (a @ b).reshape(before.shape).T, before=before.T)


@faulty("view ignored or wrong address")
def output_offset_is_rounded_down_to_a_block(shapes, values):
    n, start = ragged(shapes, 512), ragged(shapes, 32)
    a, b, before = normal(values, n), normal(values, n), values.random(n + 256) < 0.5
    after = before.copy()
    after[start // 32 * 32 :][:n] = a < b
    return example("a < b", {"a": a, "b": b}, after[start : start + n], before=before[start : start + n])


@faulty("view ignored")
def rank_zero_scale_is_read_from_the_start_of_its_storage(shapes, values):
    x, scales = normal(values, 2, 3, 4, 5, ragged(shapes, 8)), values.uniform(1, 9, 12).astype(f32)
    return example("x * scale", {"x": x, "scale": scales[between(shapes, 2, 12), ...]}, x * scales[0])


@faulty("wrong address", seed=3)
def halves_of_a_vector_are_interleaved(shapes, values):
    x = normal(values, 30, 2, 64, dtype=f16)
    return example("abs(x)", {"x": x.ravel()}, np.abs(x).transpose(0, 2, 1).ravel())


@faulty("wrong address", seed=3)
def mask_bits_are_reversed(shapes, values):
    mask, a, b = values.random(4096) < 0.5, normal(values, 4096), normal(values, 4096)
    y = np.where(mask.reshape(-1, 8)[:, ::-1].ravel(), a, b)
    return example("where(mask, a, b)", {"mask": mask, "a": a, "b": b}, y)


@faulty("wrong address", seed=3)
def sum_starts_late(shapes, values):
    stored = coarse(values, 60 * 131 + 40)
    x, read = (stored[start : start + 60 * 131].reshape(60, 131) for start in (0, 24))
    return example("sum(x, axis=-1)", {"x": x}, read.sum(-1))


@faulty("wrong address or padding included", seed=3)
def convolution_pads_with_the_next_row(shapes, values):
    x, w = image_and_filters(shapes, values)
    padded = np.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1)))
    padded[:, :, 2:-1, 0], padded[:, :, 1:-2, -1] = x[:, :, :-1, -1], x[:, :, 1:, 0]
    return example("conv2d(x, w, padding=1)", {"x": x, "w": w}, convolve(padded, w, ((0, 0), (0, 0))))
