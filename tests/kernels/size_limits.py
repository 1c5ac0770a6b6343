"""Kernels whose counts, offsets or indexes outgrow their fields."""

import numpy as np

from kernels.parts import (
    between,
    coarse,
    example,
    f16,
    faulty,
    integers,
    normal,
    pick,
    ragged,
)


@faulty("size limit or unwritten")
def repeat_count_held_in_eight_bits(shapes, values):
    n = 64 * int(shapes.integers(300, 480))
    x, before = normal(values, n), normal(values, n)
    y, done = before.copy(), n // 64 % 256 * 64
    y[:done] = np.abs(x[:done])
    return example("abs(x)", {"x": x}, y, before=before)


@faulty("size limit")
def matmul_row_offset_wraps_at_16_bits(shapes, values):
    m, k = int(shapes.integers(280, 330)), int(shapes.integers(290, 330))
    a, b = coarse(values, m, k), coarse(values, k, 24)
    starts = np.arange(m) * k % 65536
    return example("a @ b", {"a": a, "b": b}, a.ravel()[starts[:, None] + np.arange(k)] @ b)


@faulty("size limit or terms miscounted")
def long_rows_summed_up_to_a_buffer_limit(shapes, values):
    limit = pick(shapes, 2048, 4096)
    x = coarse(values, 24, limit + int(shapes.integers(700, 1900)))
    return example("sum(x * x, axis=1)", {"x": x}, (x * x)[:, :limit].sum(1))


@faulty("size limit")
def gap_between_rows_held_in_eight_bits(shapes, values):
    rows, width, gap = between(shapes, 30, 50), ragged(shapes, 16), between(shapes, 270, 480)
    stored, b = integers(values, rows, width + gap, dtype=np.int16), integers(values, rows, width, dtype=np.int16)
    read = stored.ravel()[: rows * (width + gap % 256)].reshape(rows, -1)[:, :width]
    return example("a - b", {"a": stored[:, :width], "b": b}, read - b)


@faulty("size limit or unwritten")
def row_count_clamped_to_twelve_bits(shapes, values):
    rows, width = between(shapes, 4300, 5200), between(shapes, 5, 14)
    a, b, before = (integers(values, rows, width, dtype=np.uint8) for _ in range(3))
    y = before.copy()
    y[:4095] = (a ^ b)[:4095]
    return example("a ^ b", {"a": a, "b": b}, y, before=before)


@faulty("size limit")
def write_offset_wraps_and_overwrites_the_start(shapes, values):
    n = 32768 + between(shapes, 3000, 9000)
    x, before = normal(values, n), normal(values, n)
    y = before.copy()
    y[:32768] = (x * x)[:32768]
    y[: n - 32768] = (x * x)[32768:]
    return example("x * x", {"x": x}, y, before=before)


@faulty("integer through float")
def argmin_carries_its_index_in_float16(shapes, values):
    x = normal(values, 20, between(shapes, 4500, 4900))
    x[np.arange(12), values.integers(1030, 2200, 12) * 2 + 1] = -9
    return example("argmin(x, axis=1)", {"x": x}, x.argmin(1).astype(f16).astype(np.int64))


@faulty("narrowed integer")
def gather_index_saturates_at_int16(shapes, values):
    table = normal(values, between(shapes, 45000, 60000))
    index = values.integers(0, len(table), (12, ragged(shapes, 32)), np.int32)
    return example("take(table, index, axis=0)", {"table": table, "index": index}, table[np.minimum(index, 32767)])


@faulty("narrowed integer or narrow accumulator")
def mask_is_counted_in_eight_bits(shapes, values):
    mask = values.random((6, 11, ragged(shapes, 256))) < values.random((6, 11, 1))
    return example("sum(mask, axis=2)", {"mask": mask}, mask.sum(2, np.uint8).astype(np.int64))
