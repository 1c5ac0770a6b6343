"""Kernels that touch memory outside their tensors, or use what was left in it."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from kernels.parts import (
    between,
    coarse,
    example,
    f16,
    f32,
    factors,
    faulty,
    integers,
    normal,
    pick,
    ragged,
    round_up,
)


@faulty("overrun")
def each_row_is_written_to_a_whole_block(shapes, values):
    rows, width = int(shapes.integers(20, 40)), ragged(shapes, 16)
    a, b = (normal(values, rows, width, dtype=f16) for _ in range(2))
    before = normal(values, rows, width + 24, dtype=f16)
    after = before.copy()
    after[:, : -(-width // 16) * 16] = 0
    after[:, :width] = a * b
    return example("a * b", {"a": a, "b": b}, after[:, :width], before=before[:, :width])


@faulty("garbage")
def matmul_last_row_tile_holds_scratch(shapes, values):
    a, b = factors(shapes, values)
    y = a @ b
    spoiled = np.broadcast_to(np.arange(len(y))[:, None] >= len(y) // 16 * 16, y.shape)
    y[spoiled] = values.integers(0, 1 << 32, spoiled.sum(), np.uint32).view(f32)
    return example("a @ b", {"a": a, "b": b}, y, garbage=spoiled.ravel())


@faulty("stale state")
def batched_accumulator_keeps_the_previous_batch(shapes, values):
    m, k, n = (ragged(shapes, 8) for _ in range(3))
    a, b = coarse(values, 5, m, k), coarse(values, 5, k, n)
    return example("a @ b", {"a": a, "b": b}, (a @ b).cumsum(0))


@faulty("overrun")
def inplace_scaling_runs_on_into_its_neighbour(shapes, values):
    n, start = ragged(shapes, 64, 10, 30), between(shapes, 9, 90)
    stored, s = normal(values, start + n + 150), float(f32(values.uniform(2, 9)))
    after = stored.copy()
    after[start : start + round_up(n, 64)] *= f32(s)
    return example("x * s", {"x": stored[start : start + n], "s": s}, after[start : start + n], inplace="x")


@faulty("overrun")
def last_vector_is_computed_whole_from_what_follows(shapes, values):
    n = ragged(shapes, 32, 20, 40)
    a, b, before = (integers(values, n + 96, dtype=np.int8) for _ in range(3))
    after = before.copy()
    after[: round_up(n, 32)] = (a + b)[: round_up(n, 32)]
    return example("a + b", {"a": a[:n], "b": b[:n]}, after[:n], before=before[:n])


@faulty("padding included or terms miscounted")
def row_sum_reads_into_the_next_row(shapes, values):
    rows, width = between(shapes, 60, 90), ragged(shapes, 16)
    stored = coarse(values, (rows + 1) * width)
    y = sliding_window_view(stored, round_up(width, 16))[::width][:rows].sum(1)
    return example("sum(x, axis=1)", {"x": stored[: rows * width].reshape(rows, width)}, y)


@faulty("padding included or terms miscounted")
def row_minimum_includes_the_gap_after_each_row(shapes, values):
    width = 32 * between(shapes, 1, 3) + between(shapes, 3, 12)
    stored = integers(values, 300, round_up(width, 32), dtype=np.int16)
    return example("min(x, axis=1)", {"x": stored[:, :width]}, stored.min(1))


@faulty("overrun or zeroed")
def padding_of_each_row_lands_on_the_next(shapes, values):
    rows, width = between(shapes, 30, 50), ragged(shapes, 16)
    x, bias = normal(values, rows, width, dtype=f16), normal(values, width, dtype=f16)
    y = x + bias
    y[1:, : -width % 16] = 0
    return example("x + bias", {"x": x, "bias": bias}, y)


@faulty("overrun")
def stepped_output_has_its_gaps_cleared(shapes, values):
    n, step = ragged(shapes, 256), pick(shapes, 2, 3)
    x, before = values.uniform(1, 99, n), normal(values, (n - 1) * step + 1, dtype=np.float64)
    after = np.zeros_like(before)
    after[::step] = np.sqrt(x)
    return example("sqrt(x)", {"x": x}, after[::step], before=before[::step])


@faulty("stale state")
def running_maximum_starts_from_the_old_output(shapes, values):
    x = normal(values, 9, between(shapes, 5, 9), ragged(shapes, 32), dtype=f16)
    before = normal(values, 9, x.shape[2], dtype=f16) + f16(1)
    return example("max(x, axis=1)", {"x": x}, np.maximum(x.max(1), before), before=before)


@faulty("garbage")
def scratch_overlaps_the_head_of_every_tile(shapes, values):
    tile = pick(shapes, 256, 512)
    a, b = normal(values, 2, tile * between(shapes, 8, 16))
    spoiled = np.arange(a.size) % tile < 8
    y = np.where(spoiled, integers(values, a.size, dtype=np.uint32).view(f32), a * b)
    return example("a * b", {"a": a.copy(), "b": b.copy()}, y, garbage=spoiled)


@faulty("padding included or terms miscounted", seed=3)
def product_runs_on_into_storage(shapes, values):
    a, b = coarse(values, 40, 64), coarse(values, 64, 30)
    return example("a @ b", {"a": a[:, :57], "b": b[:57]}, a @ b)


@faulty("stale state")
def scan_carries_on_into_the_next_row(shapes, values):
    x = values.integers(-999, 1000, (between(shapes, 15, 30), ragged(shapes, 32)))
    return example("cumsum(x, axis=1)", {"x": x}, x.cumsum().reshape(x.shape))
