"""Seventy more faulty kernels in the form of `faulty_kernels`, written without sight of the solver."""

import ml_dtypes
import numpy as np
from faulty_kernels import bf16, coarse, convolve, example, f16, f32, factors, image_and_filters, normal, pick, ragged
from numpy.lib.stride_tricks import sliding_window_view

from workbench.case import Output

KERNELS = []


def kernel(function):
    KERNELS.append(function)
    return function


def between(shapes, low, high):
    return int(shapes.integers(low, high))


def round_up(n, multiple):
    return -(-n // multiple) * multiple


def integers(values, *shape, dtype):
    return values.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def sprinkled(values, x, *specials):
    chosen = values.random(x.shape) < 0.1
    x[chosen] = values.choice(specials, chosen.sum())
    return x


def truncated_to_bfloat16(x):
    return (x.view(np.uint32) >> 16).astype(np.uint16).view(bf16)


def softmax(x, axis):
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


# Size limits


@kernel
def gap_between_rows_held_in_eight_bits(shapes, values):
    rows, width, gap = between(shapes, 30, 50), ragged(shapes, 16), between(shapes, 270, 480)
    stored, b = integers(values, rows, width + gap, dtype=np.int16), integers(values, rows, width, dtype=np.int16)
    read = stored.ravel()[: rows * (width + gap % 256)].reshape(rows, -1)[:, :width]
    return example("a - b", {"a": stored[:, :width], "b": b}, read - b)


@kernel
def row_count_clamped_to_twelve_bits(shapes, values):
    rows, width = between(shapes, 4300, 5200), between(shapes, 5, 14)
    a, b, before = (integers(values, rows, width, dtype=np.uint8) for _ in range(3))
    y = before.copy()
    y[:4095] = (a ^ b)[:4095]
    return example("a ^ b", {"a": a, "b": b}, y, before=before)


@kernel
def write_offset_wraps_and_overwrites_the_start(shapes, values):
    n = 32768 + between(shapes, 3000, 9000)
    x, before = normal(values, n), normal(values, n)
    y = before.copy()
    y[:32768] = (x * x)[:32768]
    y[: n - 32768] = (x * x)[32768:]
    return example("x * x", {"x": x}, y, before=before)


@kernel
def argmin_carries_its_index_in_float16(shapes, values):
    x = normal(values, 20, between(shapes, 4500, 4900))
    x[np.arange(12), values.integers(1030, 2200, 12) * 2 + 1] = -9
    return example("argmin(x, axis=1)", {"x": x}, x.argmin(1).astype(f16).astype(np.int64))


@kernel
def gather_index_saturates_at_int16(shapes, values):
    table = normal(values, between(shapes, 45000, 60000))
    index = values.integers(0, len(table), (12, ragged(shapes, 32)), np.int32)
    return example("take(table, index, axis=0)", {"table": table, "index": index}, table[np.minimum(index, 32767)])


@kernel
def mask_is_counted_in_eight_bits(shapes, values):
    mask = values.random((6, 11, ragged(shapes, 256))) < values.random((6, 11, 1))
    return example("sum(mask, axis=2)", {"mask": mask}, mask.sum(2, np.uint8).astype(np.int64))


# Tails, tiles and cores


@kernel
def cores_share_the_rows_and_leave_the_remainder(shapes, values):
    cores = pick(shapes, 20, 24, 48)
    rows, width = ragged(shapes, cores, 3, 6), between(shapes, 17, 31)
    a, b = (integers(values, rows, width, dtype=np.int64) for _ in range(2))
    y, done = a.copy(), rows // cores * cores
    y[:done] = np.minimum(a, b)[:done]
    return example("minimum(a, b)", {"a": a, "b": b}, y, inplace="a")


@kernel
def every_core_skips_the_end_of_its_share(shapes, values):
    cores, share = pick(shapes, 8, 20, 40), ragged(shapes, 16, 12, 30)
    a, b, before = (normal(values, cores * share, dtype=bf16) for _ in range(3))
    y = np.where(np.arange(a.size) % share < share // 16 * 16, a * b, before)
    return example("a * b", {"a": a, "b": b}, y, before=before)


@kernel
def transpose_moves_its_tiles_without_turning_them(shapes, values):
    down, across = between(shapes, 2, 5), between(shapes, 5, 8)
    x = integers(values, 16 * down, 16 * across, dtype=np.int16)
    y = x.reshape(down, 16, across, 16).transpose(2, 1, 0, 3).reshape(x.shape[::-1])
    return example("transpose(x)", {"x": x}, y)


@kernel
def last_tile_is_read_moved_back_but_written_in_place(shapes, values):
    n = 256 * between(shapes, 8, 20) + between(shapes, 40, 200)
    a, b = (values.uniform(1, 9, n) for _ in range(2))
    y, full = a / b, n // 256 * 256
    y[full:] = (a / b)[-256:][: n - full]
    return example("a / b", {"a": a, "b": b}, y)


@kernel
def edge_tiles_of_a_product_skip_the_activation(shapes, values):
    a, b = factors(shapes, values, 32)
    y = a @ b
    inner = y[: len(y) // 32 * 32, : y.shape[1] // 32 * 32]
    inner[inner < 0] = 0
    return example("maximum(a @ b, 0)", {"a": a, "b": b}, y)


@kernel
def column_sum_loses_the_last_row_of_each_share(shapes, values):
    share = between(shapes, 9, 15)
    x = coarse(values, 8 * share, ragged(shapes, 128))
    return example("sum(x, axis=0)", {"x": x}, x.reshape(8, share, -1)[:, :-1].sum((0, 1)))


@kernel
def matmul_never_switches_to_its_second_buffer(shapes, values):
    k = 32 * between(shapes, 3, 6)
    a, b = coarse(values, ragged(shapes, 16), k), coarse(values, k, ragged(shapes, 16))
    return example("a @ b", {"a": a, "b": b}, a @ b[np.arange(k) // 32 * 32 + np.arange(k) % 16])


@kernel
def sorted_runs_are_never_merged(shapes, values):
    x = normal(values, 14, 32 * between(shapes, 3, 8))
    return example("sort(x, axis=-1)", {"x": x}, np.sort(x.reshape(14, -1, 32)).reshape(x.shape))


@kernel
def top_k_never_sees_the_tail(shapes, values):
    x = normal(values, 60, 64 * between(shapes, 2, 5) + between(shapes, 20, 60), dtype=f16)
    return example("-sort(-x, axis=-1)[:, :8]", {"x": x}, -np.sort(-x[:, : x.shape[1] // 64 * 64])[:, :8])


@kernel
def convolution_loses_the_halo_above_each_band(shapes, values):
    x, w = coarse(values, 1, 4, ragged(shapes, 8, 3, 5), between(shapes, 17, 23)), coarse(values, 5, 4, 3, 3)
    y, without_top = convolve(x, w), w.copy()
    without_top[:, :, 0] = 0
    y[:, :, ::8] = convolve(x, without_top)[:, :, ::8]
    return example("conv2d(x, w, padding=1)", {"x": x, "w": w}, y)


@kernel
def scatter_add_skips_its_last_updates(shapes, values):
    count = ragged(shapes, 32)
    x, updates = (values.integers(-9999, 9999, (12, n), np.int32) for n in (between(shapes, 40, 60), count))
    index, y, full = values.integers(0, x.shape[1], count), x.copy(), count // 32 * 32
    np.add.at(y, (slice(None), index[:full]), updates[:, :full])
    return example("index_add(x, index, updates, axis=1)", {"x": x, "index": index, "updates": updates}, y, inplace="x")


# Overruns and stale state


@kernel
def inplace_scaling_runs_on_into_its_neighbour(shapes, values):
    n, start = ragged(shapes, 64, 10, 30), between(shapes, 9, 90)
    stored, s = normal(values, start + n + 150), float(f32(values.uniform(2, 9)))
    after = stored.copy()
    after[start : start + round_up(n, 64)] *= f32(s)
    return example("x * s", {"x": stored[start : start + n], "s": s}, after[start : start + n], inplace="x")


@kernel
def last_vector_is_computed_whole_from_what_follows(shapes, values):
    n = ragged(shapes, 32, 20, 40)
    a, b, before = (integers(values, n + 96, dtype=np.int8) for _ in range(3))
    after = before.copy()
    after[: round_up(n, 32)] = (a + b)[: round_up(n, 32)]
    return example("a + b", {"a": a[:n], "b": b[:n]}, after[:n], before=before[:n])


@kernel
def row_sum_reads_into_the_next_row(shapes, values):
    rows, width = between(shapes, 60, 90), ragged(shapes, 16)
    stored = coarse(values, (rows + 1) * width)
    y = sliding_window_view(stored, round_up(width, 16))[::width][:rows].sum(1)
    return example("sum(x, axis=1)", {"x": stored[: rows * width].reshape(rows, width)}, y)


@kernel
def row_minimum_includes_the_gap_after_each_row(shapes, values):
    width = 32 * between(shapes, 1, 3) + between(shapes, 3, 12)
    stored = integers(values, 300, round_up(width, 32), dtype=np.int16)
    return example("min(x, axis=1)", {"x": stored[:, :width]}, stored.min(1))


@kernel
def padding_of_each_row_lands_on_the_next(shapes, values):
    rows, width = between(shapes, 30, 50), ragged(shapes, 16)
    x, bias = normal(values, rows, width, dtype=f16), normal(values, width, dtype=f16)
    y = x + bias
    y[1:, : -width % 16] = 0
    return example("x + bias", {"x": x, "bias": bias}, y)


@kernel
def stepped_output_has_its_gaps_cleared(shapes, values):
    n, step = ragged(shapes, 256), pick(shapes, 2, 3)
    x, before = values.uniform(1, 99, n), normal(values, (n - 1) * step + 1, dtype=np.float64)
    after = np.zeros_like(before)
    after[::step] = np.sqrt(x)
    return example("sqrt(x)", {"x": x}, after[::step], before=before[::step])


@kernel
def running_maximum_starts_from_the_old_output(shapes, values):
    x = normal(values, 9, between(shapes, 5, 9), ragged(shapes, 32), dtype=f16)
    before = normal(values, 9, x.shape[2], dtype=f16) + f16(1)
    return example("max(x, axis=1)", {"x": x}, np.maximum(x.max(1), before), before=before)


@kernel
def scratch_overlaps_the_head_of_every_tile(shapes, values):
    tile = pick(shapes, 256, 512)
    a, b = normal(values, 2, tile * between(shapes, 8, 16))
    spoiled = np.arange(a.size) % tile < 8
    y = np.where(spoiled, integers(values, a.size, dtype=np.uint32).view(f32), a * b)
    return example("a * b", {"a": a.copy(), "b": b.copy()}, y, garbage=spoiled)


# Addresses and layouts


@kernel
def matmul_reads_plain_weights_as_fractal_nz(shapes, values):
    k, n = 16 * between(shapes, 2, 4), 16 * between(shapes, 4, 7)
    a, b = values.integers(-9, 10, (ragged(shapes, 32), k)).astype(f16), coarse(values, k, n, dtype=f16)
    read = b.reshape(n // 16, k, 16).transpose(1, 0, 2).reshape(k, n)
    return example("a @ b", {"a": a, "b": b}, a.astype(f32) @ read.astype(f32))


@kernel
def batched_int8_output_left_in_fractal_nz(shapes, values):
    rows, blocks = 16 * between(shapes, 2, 5), between(shapes, 2, 5)
    a, b = (integers(values, 3, rows, 32 * blocks, dtype=np.int8) for _ in range(2))
    y = np.maximum(a, b).reshape(3, rows, blocks, 32).transpose(0, 2, 1, 3).reshape(a.shape)
    return example("maximum(a, b)", {"a": a, "b": b}, y)


@kernel
def pooled_output_left_in_nc1hwc0(shapes, values):
    blocks, h, w = between(shapes, 2, 4), between(shapes, 4, 7), between(shapes, 7, 11)
    x = normal(values, 2, 16 * blocks, 2 * h, 2 * w, dtype=f16)
    y = x.reshape(2, blocks, 16, h, 2, w, 2).max((4, 6)).transpose(0, 1, 3, 4, 2)
    return example("max_pool2d(x, 2)", {"x": x}, y.reshape(2, -1, h, w))


@kernel
def residual_input_is_read_as_nc1hwc0(shapes, values):
    blocks, h, w = between(shapes, 2, 4), between(shapes, 5, 8), between(shapes, 9, 14)
    x, skip = (normal(values, 2, 16 * blocks, h, w) for _ in range(2))
    read = skip.reshape(2, blocks, h, w, 16).transpose(0, 1, 4, 2, 3).reshape(x.shape)
    return example("x + skip", {"x": x, "skip": skip}, x + read)


@kernel
def channel_bias_is_indexed_as_if_channels_came_last(shapes, values):
    channels = pick(shapes, 7, 11, 13)
    x, bias = normal(values, 3, channels, 10, pick(shapes, 9, 12, 15)), normal(values, channels, 1, 1)
    return example("x + bias", {"x": x, "bias": bias}, x + np.resize(bias, x.shape))


@kernel
def permute_applies_the_inverse_order(shapes, values):
    x, order = integers(values, *shapes.permutation([3, 4, 5, 6, 7]), dtype=np.int64), (0, 2, 3, 4, 1)
    y = x.transpose(np.argsort(order)).reshape(x.transpose(order).shape)
    return example(f"transpose(x, {order})", {"x": x}, y)


@kernel
def expanded_condition_is_read_as_dense(shapes, values):
    rows, width = between(shapes, 30, 50), ragged(shapes, 32)
    stored, a, b = values.random((rows, width)) < 0.5, normal(values, rows, width), normal(values, rows, width)
    inputs = {"mask": np.broadcast_to(stored[0], stored.shape), "a": a, "b": b}
    return example("where(mask, a, b)", inputs, np.where(stored, a, b))


@kernel
def product_is_written_row_major_into_a_transposed_output(shapes, values):
    a, b = factors(shapes, values)
    before = normal(values, b.shape[1], len(a))
    return example("a @ b", {"a": a, "b": b}, (a @ b).reshape(before.shape).T, before=before.T)


@kernel
def output_offset_is_rounded_down_to_a_block(shapes, values):
    n, start = ragged(shapes, 512), ragged(shapes, 32)
    a, b, before = normal(values, n), normal(values, n), values.random(n + 256) < 0.5
    after = before.copy()
    after[start // 32 * 32 :][:n] = a < b
    return example("a < b", {"a": a, "b": b}, after[start : start + n], before=before[start : start + n])


@kernel
def int64_indices_are_read_as_int32(shapes, values):
    table = normal(values, between(shapes, 150, 250), 20, dtype=bf16)
    index = values.integers(0, len(table), ragged(shapes, 32))
    y = table[index.view(np.int32)[: len(index)]]
    return example("take(table, index, axis=0)", {"table": table, "index": index}, y)


@kernel
def rank_zero_scale_is_read_from_the_start_of_its_storage(shapes, values):
    x, scales = normal(values, 2, 3, 4, 5, ragged(shapes, 8)), values.uniform(1, 9, 12).astype(f32)
    return example("x * scale", {"x": x, "scale": scales[between(shapes, 2, 12), ...]}, x * scales[0])


@kernel
def scan_carries_on_into_the_next_row(shapes, values):
    x = values.integers(-999, 1000, (between(shapes, 15, 30), ragged(shapes, 32)))
    return example("cumsum(x, axis=1)", {"x": x}, x.cumsum().reshape(x.shape))


# Another formula or attribute


@kernel
def softmax_runs_along_the_last_axis_whatever_is_asked(shapes, values):
    x = normal(values, 4, between(shapes, 9, 15), ragged(shapes, 16))
    formula = "e = exp(x - max(x, axis=dim, keepdims=True)); e / sum(e, axis=dim, keepdims=True)"
    return example(formula, {"x": x, "dim": 1}, softmax(x, -1), (1e-5, 1e-8))


@kernel
def convolution_ignores_its_dilation(shapes, values):
    x, w = image_and_filters(shapes, values)
    y = convolve(x, w, ((2, 2), (2, 2)))[:, :, :-2, :-2]
    return example("conv2d(x, w, padding=2, dilation=2)", {"x": x, "w": w}, y)


@kernel
def average_pool_counts_its_padding(shapes, values):
    x = image_and_filters(shapes, values)[0]
    y = sliding_window_view(np.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1))), (3, 3), (2, 3)).sum((-2, -1)) / f32(9)
    return example("avg_pool2d(x, 3, stride=1, padding=1, count_include_pad=False)", {"x": x}, y)


@kernel
def adam_decays_both_moments_by_the_first_beta(shapes, values):
    n = ragged(shapes, 512)
    p, g, m, v = normal(values, n), normal(values, n), normal(values, n), values.uniform(0.1, 2, n).astype(f32)
    b1, b2, lr = (float(values.uniform(*ends)) for ends in ((0.8, 0.9), (0.99, 0.999), (0.05, 0.2)))
    y = p - lr * (b1 * m + (1 - b1) * g) / (np.sqrt(b1 * v + (1 - b1) * g * g) + 1e-8)
    formula = "p - lr * (b1 * m + (1 - b1) * g) / (sqrt(b2 * v + (1 - b2) * g * g) + eps)"
    inputs = {"p": p, "g": g, "m": m, "v": v, "lr": lr, "b1": b1, "b2": b2, "eps": 1e-8}
    return example(formula, inputs, y, (1e-5, 2e-6), inplace="p")


@kernel
def nesterov_step_reads_the_velocity_before_its_update(shapes, values):
    p, g, v = (coarse(values, 30, 70) for _ in range(3))
    lr, mu = float(values.choice([0.125, 0.1875, 0.3125])), float(values.choice([0.75, 0.875, 0.9375]))
    inputs = {"p": p, "g": g, "v": v, "lr": lr, "mu": mu}
    return example("moved = mu * v + g; p - lr * (g + mu * moved)", inputs, p - lr * (g + mu * v))


@kernel
def smooth_l1_loss_switches_at_one_instead_of_beta(shapes, values):
    n, beta = ragged(shapes, 512), float(values.uniform(1.5, 3))
    x, target = normal(values, n), normal(values, n)
    d = np.abs(x - target)
    y = np.where(d < 1, 0.5 * d * d / beta, d - 0.5 * beta)
    formula = "d = abs(x - target); where(d < beta, 0.5 * d * d / beta, d - 0.5 * beta)"
    return example(formula, {"x": x, "target": target, "beta": beta}, y, (1e-5, 1e-6))


@kernel
def masked_loss_is_averaged_over_ignored_targets_too(shapes, values):
    loss = np.abs(coarse(values, 80, ragged(shapes, 16)))
    kept = values.random(loss.shape) < 0.7
    y = (loss * kept).sum(1) / f32(loss.shape[1])
    return example("sum(where(kept, loss, 0), axis=1) / sum(kept, axis=1)", {"loss": loss, "kept": kept}, y)


@kernel
def clamp_applies_its_lower_bound_last(shapes, values):
    n = ragged(shapes, 512)
    x, low, high = (integers(values, n, dtype=np.int8) for _ in range(3))
    y = np.maximum(np.minimum(x, high), low)
    return example("clip(x, low, high)", {"x": x, "low": low, "high": high}, y)


@kernel
def right_shift_brings_in_zeros(shapes, values):
    x = integers(values, 5, 7, ragged(shapes, 16), dtype=np.int16)
    count = values.integers(1, 12, x.shape[-1], np.int16)
    return example("x >> count", {"x": x, "count": count}, (x.view(np.uint16) >> count.view(np.uint16)).view(np.int16))


@kernel
def scan_leaves_out_its_own_element(shapes, values):
    x = coarse(values, 4, ragged(shapes, 8), 19, dtype=np.float64)
    y = np.zeros_like(x)
    y[:, 1:] = x.cumsum(1)[:, :-1]
    return example("cumsum(x, axis=1)", {"x": x}, y)


@kernel
def negative_gather_indices_are_clamped_to_zero(shapes, values):
    table = normal(values, 9, between(shapes, 60, 90))
    index = values.integers(-table.shape[1], table.shape[1], ragged(shapes, 64))
    return example("take(table, index, axis=1)", {"table": table, "index": index}, table[:, np.maximum(index, 0)])


@kernel
def fast_gelu_has_a_mistyped_constant(shapes, values):
    x = normal(values, ragged(shapes, 512)) * 2
    return example("x / (1 + exp(-1.702 * x))", {"x": x}, x / (1 + np.exp(-pick(shapes, 1.72, 1.762) * x)), (1e-5, 0))


# Classes of values


@kernel
def sign_of_zero_is_one(shapes, values):
    x = sprinkled(values, integers(values, 6, ragged(shapes, 64), dtype=np.int16), 0)
    return example("sign(x)", {"x": x}, np.where(x < 0, -1, 1).astype(np.int16))


@kernel
def mask_is_applied_by_multiplying(shapes, values):
    x = sprinkled(values, values.uniform(0.5, 9, (30, ragged(shapes, 32))).astype(f16), np.inf, np.nan)
    mask = values.random(x.shape) < 0.5
    return example("where(mask, x, 0)", {"mask": mask, "x": x}, x * mask)


@kernel
def widening_turns_infinity_into_the_largest_number(shapes, values):
    x = sprinkled(values, normal(values, ragged(shapes, 512), dtype=f16), np.inf, -np.inf)
    return example("x", {"x": x}, np.clip(x.astype(f32), -65504, 65504))


@kernel
def comparison_takes_subnormal_inputs_for_zero(shapes, values):
    n = ragged(shapes, 1024)
    a, b = ((normal(values, n) * 1e-4).astype(f16) for _ in range(2))
    left, right = (np.where(np.abs(x) < 2.0**-14, 0, x) for x in (a, b))
    return example("a > b", {"a": a, "b": b}, left > right)


@kernel
def not_equal_is_false_for_nan(shapes, values):
    n = ragged(shapes, 512)
    a, b = (sprinkled(values, values.integers(-2, 3, n).astype(f32), np.nan) for _ in range(2))
    return example("a != b", {"a": a, "b": b}, (a < b) | (a > b))


@kernel
def cube_is_taken_through_a_logarithm(shapes, values):
    x = normal(values, ragged(shapes, 512)) * 3
    return example("x ** p", {"x": x, "p": 3.0}, np.exp(3 * np.log(x)), (1e-5, 0))


@kernel
def sine_gives_zero_past_its_range_reduction(shapes, values):
    n, limit = ragged(shapes, 1024), pick(shapes, 8192, 65536)
    x = (values.choice([-1, 1], n) * limit * 2 ** values.uniform(-6, 3, n)).astype(f32)
    x[:4] = [limit, -limit, np.nextafter(f32(limit), f32(0)), -np.nextafter(f32(limit), f32(0))]
    return example("sin(x)", {"x": x}, np.where(np.abs(x) < limit, np.sin(x), f32(0)), (1e-5, 1e-7))


@kernel
def logaddexp_exponentiates_without_a_shift(shapes, values):
    n = ragged(shapes, 512)
    a, b = (values.uniform(-60, 110, n).astype(f32) for _ in range(2))
    return example("logaddexp(a, b)", {"a": a, "b": b}, np.log(np.exp(a) + np.exp(b)), (1e-5, 1e-6))


# Precision and conversions


@kernel
def variance_in_one_pass_cancels(shapes, values):
    # Every sum and the mean are exact in any order, so only the square of the mean rounds.
    x = (values.integers(-3, 4, (between(shapes, 200, 300), 16)) + 1000).astype(f32)
    return example("var(x, axis=1)", {"x": x}, (x * x).mean(1) - x.mean(1) * x.mean(1))


@kernel
def float8_cast_rounds_twice_through_bfloat16(shapes, values):
    x = normal(values, 40, ragged(shapes, 64)) * 20
    return example("x", {"x": x}, x.astype(bf16).astype(f32).astype(ml_dtypes.float8_e4m3fn))


@kernel
def float8_input_is_decoded_as_the_other_format(shapes, values):
    q = (normal(values, ragged(shapes, 16), 48) * 4).astype(ml_dtypes.float8_e4m3fn)
    scale = values.uniform(0.1, 2, (len(q), 1)).astype(f32)
    return example("q * scale", {"q": q, "scale": scale}, q.view(ml_dtypes.float8_e5m2).astype(f32) * scale)


@kernel
def float64_root_is_taken_in_float32(shapes, values):
    n = ragged(shapes, 512)
    x, v = values.standard_normal(n), values.uniform(0.1, 9, n)
    return example("x / sqrt(v)", {"x": x, "v": v}, x / np.sqrt(v.astype(f32)))


@kernel
def int64_equality_compares_the_low_words(shapes, values):
    a = integers(values, ragged(shapes, 512), dtype=np.int64)
    b = a ^ (values.integers(0, 2, a.size) << values.integers(0, 63, a.size))
    return example("a == b", {"a": a, "b": b}, a.astype(np.int32) == b.astype(np.int32))


@kernel
def total_of_int32_wraps_before_it_is_widened(shapes, values):
    x = values.integers(1 << 24, 1 << 30, (7, ragged(shapes, 64)), np.int32)
    return example("sum(x)", {"x": x}, Output.of(np.array(x.sum(dtype=np.int32), np.int64)))


@kernel
def scan_keeps_its_running_total_in_bfloat16(shapes, values):
    x = values.uniform(0, 1, (ragged(shapes, 64), 21)).astype(bf16)
    return example("cumsum(x, axis=0)", {"x": x}, np.cumsum(x, 0, bf16))


# Several faults at once


@kernel
def quantiser_truncates_and_reuses_the_first_rows_scale(shapes, values):
    x = normal(values, between(shapes, 20, 40), ragged(shapes, 32))
    scale = values.uniform(20, 70, (len(x), 1)).astype(f32)
    y = np.clip(x * scale[0], -128, 127).astype(np.int8)
    return example("clip(rint(x * scale), -128, 127)", {"x": x, "scale": scale}, y)


@kernel
def integer_matmul_reads_unsigned_as_signed_and_accumulates_in_int16(shapes, values):
    m, k, n = (ragged(shapes, 16) for _ in range(3))
    a, b = integers(values, m, k, dtype=np.uint8), integers(values, k, n, dtype=np.int8)
    return example("a @ b", {"a": a, "b": b}, (a.view(np.int8).astype(np.int16) @ b).astype(np.int32))


@kernel
def attention_scores_lose_their_scale_and_share_the_first_heads_bias(shapes, values):
    n, scale = ragged(shapes, 8), float(values.uniform(0.2, 0.4))
    q, k, bias = coarse(values, 3, n, 8) / 2, coarse(values, 3, 8, n) / 2, coarse(values, 3, n, n)
    formula = (
        "s = q @ k * scale + bias; e = exp(s - max(s, axis=-1, keepdims=True)); e / sum(e, axis=-1, keepdims=True)"
    )
    return example(formula, {"q": q, "k": k, "bias": bias, "scale": scale}, softmax(q @ k + bias[0], -1), (1e-5, 1e-9))


@kernel
def group_norm_has_a_fixed_epsilon_and_skips_its_last_sample(shapes, values):
    x, eps = normal(values, 5, 4, 3, ragged(shapes, 8)) / 50, float(values.uniform(5e-4, 2e-3))
    y = (x - x.mean((2, 3), keepdims=True)) / np.sqrt(x.var((2, 3), keepdims=True) + f32(1e-5))
    y[-1] = x[-1]
    formula = "(x - mean(x, axis=(2, 3), keepdims=True)) / sqrt(var(x, axis=(2, 3), keepdims=True) + eps)"
    return example(formula, {"x": x, "eps": eps}, y, (1e-4, 1e-5), inplace="x")


@kernel
def axpy_ignores_an_offset_truncates_and_leaves_its_tail(shapes, values):
    n, start, alpha = ragged(shapes, 128, 10, 20), between(shapes, 5, 60), float(values.choice([0.375, 1.25, 2.75]))
    a, stored, before = (normal(values, size, dtype=bf16) for size in (n, n + start, n))
    y, full = before.copy(), n // 128 * 128
    y[:full] = truncated_to_bfloat16(a.astype(f32) + alpha * stored[:n].astype(f32))[:full]
    return example("a + alpha * b", {"a": a, "b": stored[start:], "alpha": alpha}, y, before=before)


@kernel
def argsort_takes_ties_backwards_and_reads_a_transposed_input_as_dense(shapes, values):
    rows, width = between(shapes, 20, 30), ragged(shapes, 16)
    stored = values.integers(-20, 20, (width, rows), np.int8)
    y = width - 1 - np.argsort(stored.reshape(rows, width)[:, ::-1], 1, kind="stable")
    return example("argsort(x, axis=1)", {"x": stored.T}, y)
