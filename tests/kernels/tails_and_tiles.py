"""Kernels that go wrong at the end of an axis, or between tiles or cores."""

import numpy as np

from kernels.parts import (
    between,
    bf16,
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


@faulty("zeroed")
def matmul_last_column_tile_is_zero(shapes, values):
    tile = pick(shapes, 16, 32)
    a, b = factors(shapes, values, tile)
    y = a @ b
    y[:, y.shape[1] // tile * tile :] = 0
    return example("a @ b", {"a": a, "b": b}, y)


@faulty("terms miscounted or padding included")
def matmul_k_tail_moved_back_and_counted_twice(shapes, values):
    a, b = factors(shapes, values)
    full = a.shape[1] // 16 * 16
    return example("a @ b", {"a": a, "b": b}, a[:, :full] @ b[:full] + a[:, -16:] @ b[-16:])


@faulty("applied twice or terms miscounted")
def split_k_adds_the_bias_in_each_part(shapes, values):
    a, b = factors(shapes, values)
    bias, parts = coarse(values, b.shape[1]), np.array_split(np.arange(len(b)), pick(shapes, 2, 3, 4))
    return example("a @ b + bias", {"a": a, "b": b, "bias": bias}, sum(a[:, k] @ b[k] + bias for k in parts))


@faulty("terms miscounted")
def convolution_drops_the_last_channel_block(shapes, values):
    x, w = image_and_filters(shapes, values, channels=ragged(shapes, 16, 1, 2))
    full = x.shape[1] // 16 * 16
    return example("conv2d(x, w, padding=1)", {"x": x, "w": w}, convolve(x[:, :full], w[:, :full]))


@faulty("terms miscounted")
def scan_loses_its_carry_between_tiles(shapes, values):
    tile = pick(shapes, 64, 128, 256)
    x = coarse(values, 12, ragged(shapes, tile))
    y = np.concatenate([x[:, start : start + tile].cumsum(1) for start in range(0, x.shape[1], tile)], 1)
    return example("cumsum(x, axis=1)", {"x": x}, y)


@faulty("padding included")
def softmax_sums_its_padded_tile(shapes, values):
    x = normal(values, 50, ragged(shapes, 32, 1, 2))
    padded = np.pad(x, ((0, 0), (0, -x.shape[1] % 32)))
    e = np.exp(padded - padded.max(1, keepdims=True))
    return example("softmax(x, axis=-1)", {"x": x}, (e / e.sum(1, keepdims=True))[:, : x.shape[1]], (1e-5, 1e-8))


@faulty("unwritten")
def cores_share_the_rows_and_leave_the_remainder(shapes, values):
    cores = pick(shapes, 20, 24, 48)
    rows, width = ragged(shapes, cores, 3, 6), between(shapes, 17, 31)
    a, b = (integers(values, rows, width, dtype=np.int64) for _ in range(2))
    y, done = a.copy(), rows // cores * cores
    y[:done] = np.minimum(a, b)[:done]
    return example("minimum(a, b)", {"a": a, "b": b}, y, inplace="a")


@faulty("unwritten")
def every_core_skips_the_end_of_its_share(shapes, values):
    cores, share = pick(shapes, 8, 20, 40), ragged(shapes, 16, 12, 30)
    a, b, before = (normal(values, cores * share, dtype=bf16) for _ in range(3))
    y = np.where(np.arange(a.size) % share < share // 16 * 16, a * b, before)
    return example("a * b", {"a": a, "b": b}, y, before=before)


@faulty("wrong address or device layout")
def transpose_moves_its_tiles_without_turning_them(shapes, values):
    down, across = between(shapes, 2, 5), between(shapes, 5, 8)
    x = integers(values, 16 * down, 16 * across, dtype=np.int16)
    y = x.reshape(down, 16, across, 16).transpose(2, 1, 0, 3).reshape(x.shape[::-1])
    return example("transpose(x)", {"x": x}, y)


@faulty("wrong address")
def last_tile_is_read_moved_back_but_written_in_place(shapes, values):
    n = 256 * between(shapes, 8, 20) + between(shapes, 40, 200)
    a, b = (values.uniform(1, 9, n) for _ in range(2))
    y, full = a / b, n // 256 * 256
    y[full:] = (a / b)[-256:][: n - full]
    return example("a / b", {"a": a, "b": b}, y)


@faulty("wrong formula")
def edge_tiles_of_a_product_skip_the_activation(shapes, values):
    a, b = factors(shapes, values, 32)
    y = a @ b
    inner = y[: len(y) // 32 * 32, : y.shape[1] // 32 * 32]
    inner[inner < 0] = 0
    return example("maximum(a @ b, 0)", {"a": a, "b": b}, y)


@faulty("terms miscounted")
def column_sum_loses_the_last_row_of_each_share(shapes, values):
    share = between(shapes, 9, 15)
    x = coarse(values, 8 * share, ragged(shapes, 128))
    return example("sum(x, axis=0)", {"x": x}, x.reshape(8, share, -1)[:, :-1].sum((0, 1)))


@faulty("wrong address or stale state")
def matmul_never_switches_to_its_second_buffer(shapes, values):
    k = 32 * between(shapes, 3, 6)
    a, b = coarse(values, ragged(shapes, 16), k), coarse(values, k, ragged(shapes, 16))
    return example("a @ b", {"a": a, "b": b}, a @ b[np.arange(k) // 32 * 32 + np.arange(k) % 16])


@faulty("wrong formula or terms miscounted")
def sorted_runs_are_never_merged(shapes, values):
    x = normal(values, 14, 32 * between(shapes, 3, 8))
    return example("sort(x, axis=-1)", {"x": x}, np.sort(x.reshape(14, -1, 32)).reshape(x.shape))


@faulty("terms miscounted")
def top_k_never_sees_the_tail(shapes, values):
    x = normal(values, 60, 64 * between(shapes, 2, 5) + between(shapes, 20, 60), dtype=f16)
    return example("-sort(-x, axis=-1)[:, :8]", {"x": x}, -np.sort(-x[:, : x.shape[1] // 64 * 64])[:, :8])


@faulty("terms miscounted")
def convolution_loses_the_halo_above_each_band(shapes, values):
    x, w = coarse(values, 1, 4, ragged(shapes, 8, 3, 5), between(shapes, 17, 23)), coarse(values, 5, 4, 3, 3)
    y, without_top = convolve(x, w), w.copy()
    without_top[:, :, 0] = 0
    y[:, :, ::8] = convolve(x, without_top)[:, :, ::8]
    return example("conv2d(x, w, padding=1)", {"x": x, "w": w}, y)


@faulty("terms miscounted or lost update")
def scatter_add_skips_its_last_updates(shapes, values):
    count = ragged(shapes, 32)
    x, updates = (values.integers(-9999, 9999, (12, n), np.int32) for n in (between(shapes, 40, 60), count))
    index, y, full = values.integers(0, x.shape[1], count), x.copy(), count // 32 * 32
    np.add.at(y, (slice(None), index[:full]), updates[:, :full])
    return example("index_add(x, index, updates, axis=1)", {"x": x, "index": index, "updates": updates}, y, inplace="x")


@faulty("applied twice", seed=3)
def diagonal_tiles_are_added_twice(shapes, values):
    a, b = coarse(values, 96, 70), coarse(values, 70, 96)
    rows, columns = np.indices((96, 96)) // 16
    return example("a @ b", {"a": a, "b": b}, (a @ b) * np.where(rows == columns, f32(2), f32(1)))


@faulty("wrong merge", seed=3)
def softmax_is_not_rescaled_between_tiles(shapes, values):
    x = normal(values, 30, 4, 64)
    e = np.exp(x - x.max(-1, keepdims=True)).reshape(30, -1)
    return example("softmax(x)", {"x": x.reshape(30, -1)}, e / e.sum(-1, keepdims=True), (1e-5, 0))


@faulty("unwritten", seed=3)
def every_share_of_a_large_output_ends_early(shapes, values):
    x = normal(values, 1_000_003)
    y = np.where(np.arange(x.size) % 25001 < 24992, -x, 1)
    return example("-x", {"x": x}, y, before=np.ones_like(y))
