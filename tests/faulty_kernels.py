"""Forty faulty kernels in plain NumPy, after public bug reports and fixes. None of them uses the emulator.

Each takes two generators. `shapes` fixes the shapes and tile sizes and `values` draws the data, so that a finding made
on one draw can be checked on another.
"""

from dataclasses import dataclass

import ml_dtypes
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from workbench.case import Case, Output

f16, bf16, f32 = np.float16, ml_dtypes.bfloat16, np.float32
KERNELS = []


@dataclass
class Example:
    case: Case
    noise: tuple[float, float] | None = None  # (rtol, atol); None where a prediction must match bit for bit
    garbage: np.ndarray | None = None  # the elements of the output's storage that nothing can predict


def kernel(function):
    KERNELS.append(function)
    return function


def example(formula, inputs, y, noise=None, garbage=None, **details):
    result = y if isinstance(y, Output) or "before" in details else np.ascontiguousarray(y)
    return Example(Case(formula, inputs, result, **details), noise, garbage)


def ragged(shapes, tile, fewest=2, most=4):
    """A few whole tiles and a part of one."""
    return tile * int(shapes.integers(fewest, most + 1)) + int(shapes.integers(3, tile - 2))


def pick(shapes, *options):
    return options[shapes.integers(len(options))]


def coarse(values, *shape, dtype=f32):
    """Sixteenths, whose sums of products float32 holds exactly in any order."""
    return (values.integers(-48, 49, shape) / 16).astype(dtype)


def normal(values, *shape, dtype=f32):
    return values.standard_normal(shape).astype(dtype)


def factors(shapes, values, tile=16, dtype=f32):
    m, k, n = (ragged(shapes, tile) + step * tile for step in (0, 3, 1))
    return coarse(values, m, k, dtype=dtype), coarse(values, k, n, dtype=dtype)


def image_and_filters(shapes, values, channels=5):
    x = coarse(values, 2, channels, int(shapes.integers(11, 15)), int(shapes.integers(17, 23)))
    return x, coarse(values, 6, channels, 3, 3)


def convolve(x, w, pads=((1, 1), (1, 1)), stride=1):
    windows = sliding_window_view(np.pad(x, ((0, 0), (0, 0), *pads)), w.shape[2:], (2, 3))
    return np.einsum("nchwij,ocij->nohw", windows[:, :, ::stride, ::stride], w)


# Size limits


@kernel
def repeat_count_held_in_eight_bits(shapes, values):
    n = 64 * int(shapes.integers(300, 480))
    x, before = normal(values, n), normal(values, n)
    y, done = before.copy(), n // 64 % 256 * 64
    y[:done] = np.abs(x[:done])
    return example("abs(x)", {"x": x}, y, before=before)


@kernel
def matmul_row_offset_wraps_at_16_bits(shapes, values):
    m, k = int(shapes.integers(280, 330)), int(shapes.integers(290, 330))
    a, b = coarse(values, m, k), coarse(values, k, 24)
    starts = np.arange(m) * k % 65536
    return example("a @ b", {"a": a, "b": b}, a.ravel()[starts[:, None] + np.arange(k)] @ b)


@kernel
def long_rows_summed_up_to_a_buffer_limit(shapes, values):
    limit = pick(shapes, 2048, 4096)
    x = coarse(values, 24, limit + int(shapes.integers(700, 1900)))
    return example("sum(x * x, axis=1)", {"x": x}, (x * x)[:, :limit].sum(1))


# Tails and tiles


@kernel
def matmul_last_column_tile_is_zero(shapes, values):
    tile = pick(shapes, 16, 32)
    a, b = factors(shapes, values, tile)
    y = a @ b
    y[:, y.shape[1] // tile * tile :] = 0
    return example("a @ b", {"a": a, "b": b}, y)


@kernel
def matmul_k_tail_moved_back_and_counted_twice(shapes, values):
    a, b = factors(shapes, values)
    full = a.shape[1] // 16 * 16
    return example("a @ b", {"a": a, "b": b}, a[:, :full] @ b[:full] + a[:, -16:] @ b[-16:])


@kernel
def split_k_adds_the_bias_in_each_part(shapes, values):
    a, b = factors(shapes, values)
    bias, parts = coarse(values, b.shape[1]), np.array_split(np.arange(len(b)), pick(shapes, 2, 3, 4))
    return example("a @ b + bias", {"a": a, "b": b, "bias": bias}, sum(a[:, k] @ b[k] + bias for k in parts))


@kernel
def convolution_drops_the_last_channel_block(shapes, values):
    x, w = image_and_filters(shapes, values, channels=ragged(shapes, 16, 1, 2))
    full = x.shape[1] // 16 * 16
    return example("conv2d(x, w, padding=1)", {"x": x, "w": w}, convolve(x[:, :full], w[:, :full]))


@kernel
def scan_loses_its_carry_between_tiles(shapes, values):
    tile = pick(shapes, 64, 128, 256)
    x = coarse(values, 12, ragged(shapes, tile))
    y = np.concatenate([x[:, start : start + tile].cumsum(1) for start in range(0, x.shape[1], tile)], 1)
    return example("cumsum(x, axis=1)", {"x": x}, y)


@kernel
def softmax_sums_its_padded_tile(shapes, values):
    x = normal(values, 50, ragged(shapes, 32, 1, 2))
    padded = np.pad(x, ((0, 0), (0, -x.shape[1] % 32)))
    e = np.exp(padded - padded.max(1, keepdims=True))
    return example("softmax(x, axis=-1)", {"x": x}, (e / e.sum(1, keepdims=True))[:, : x.shape[1]], (1e-5, 1e-8))


# Overruns and stale state


@kernel
def each_row_is_written_to_a_whole_block(shapes, values):
    rows, width = int(shapes.integers(20, 40)), ragged(shapes, 16)
    a, b = (normal(values, rows, width, dtype=f16) for _ in range(2))
    before = normal(values, rows, width + 24, dtype=f16)
    after = before.copy()
    after[:, : -(-width // 16) * 16] = 0
    after[:, :width] = a * b
    return example("a * b", {"a": a, "b": b}, after[:, :width], before=before[:, :width])


@kernel
def matmul_last_row_tile_holds_scratch(shapes, values):
    a, b = factors(shapes, values)
    y = a @ b
    spoiled = np.broadcast_to(np.arange(len(y))[:, None] >= len(y) // 16 * 16, y.shape)
    y[spoiled] = values.integers(0, 1 << 32, spoiled.sum(), np.uint32).view(f32)
    return example("a @ b", {"a": a, "b": b}, y, garbage=spoiled.ravel())


@kernel
def batched_accumulator_keeps_the_previous_batch(shapes, values):
    m, k, n = (ragged(shapes, 8) for _ in range(3))
    a, b = coarse(values, 5, m, k), coarse(values, 5, k, n)
    return example("a @ b", {"a": a, "b": b}, (a @ b).cumsum(0))


# Addresses, views and broadcasts


@kernel
def batched_matmul_reuses_the_first_right_operand(shapes, values):
    m, k, n = (ragged(shapes, 8) for _ in range(3))
    a, b = coarse(values, 4, m, k), coarse(values, 4, k, n)
    return example("a @ b", {"a": a, "b": b}, a @ b[0])


@kernel
def matmul_takes_the_width_for_the_pitch(shapes, values):
    wide, b = factors(shapes, values)
    a, b = wide[:, :-7], b[:-7].copy()
    return example("a @ b", {"a": a, "b": b}, wide.ravel()[: a.size].reshape(a.shape) @ b)


@kernel
def matmul_into_a_column_slice_is_not_copied_back(shapes, values):
    a, b = factors(shapes, values)
    before = normal(values, len(a), b.shape[1] + 9)
    return example("a @ b", {"a": a, "b": b}, before.copy()[:, 4:-5], before=before[:, 4:-5])


@kernel
def convolution_swaps_the_filters_rows_and_columns(shapes, values):
    x, w = image_and_filters(shapes, values)
    return example("conv2d(x, w, padding=1)", {"x": x, "w": w}, convolve(x, w.swapaxes(2, 3)))


@kernel
def convolution_puts_all_its_padding_at_the_end(shapes, values):
    x, w = image_and_filters(shapes, values)
    return example("conv2d(x, w, stride=2, padding=1)", {"x": x, "w": w}, convolve(x, w, ((0, 2), (0, 2)), 2))


@kernel
def grouped_convolution_reads_the_first_group_only(shapes, values):
    x, w = image_and_filters(shapes, values, channels=8)
    w = w[:, :4].copy()
    return example("conv2d(x, w, padding=1, groups=2)", {"x": x, "w": w}, convolve(x[:, :4], w))


@kernel
def channel_scale_restarts_in_each_tile(shapes, values):
    tile = pick(shapes, 32, 64)
    n, k = ragged(shapes, tile), ragged(shapes, 16)
    a, b = values.integers(-128, 128, (30, k), np.int8), values.integers(-128, 128, (k, n), np.int8)
    scale = values.uniform(0.001, 0.01, n).astype(f32)
    y = (a.astype(np.int32) @ b).astype(f32) * scale[np.arange(n) % tile]
    return example("(a @ b) * scale", {"a": a, "b": b, "scale": scale}, y)


@kernel
def gather_reads_a_stepped_index_as_dense(shapes, values):
    rows, count = int(shapes.integers(150, 250)), int(shapes.integers(60, 90))
    table, stored = normal(values, rows, 24), values.integers(0, rows, 2 * count)
    return example("take(table, index, axis=0)", {"table": table, "index": stored[::2]}, table[stored[:count]])


@kernel
def layer_norm_shares_statistics_between_row_pairs(shapes, values):
    x = normal(values, 40, ragged(shapes, 32)) + normal(values, 40, 1)
    first = x[np.arange(40) // 2 * 2]
    y = (x - first.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + f32(1e-5))
    formula = "(x - mean(x, axis=-1, keepdims=True)) / sqrt(var(x, axis=-1, keepdims=True) + eps)"
    return example(formula, {"x": x, "eps": 1e-5}, y, (1e-4, 1e-5))


# Another formula or attribute


@kernel
def average_pool_divides_overhanging_windows_by_the_whole_kernel(shapes, values):
    size = 3 * int(shapes.integers(2, 6)) + 1
    x = coarse(values, 2, 6, size, size)
    windows = sliding_window_view(np.pad(x, ((0, 0), (0, 0), (0, 1), (0, 1))), (2, 2), (2, 3))[:, :, ::3, ::3]
    return example("avg_pool2d(x, 2, stride=3, ceil_mode=True)", {"x": x}, windows.sum((-2, -1)) / 4)


@kernel
def max_pool_pads_with_zero(shapes, values):
    x = image_and_filters(shapes, values)[0] - 2
    windows = sliding_window_view(np.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1))), (3, 3), (2, 3))[:, :, ::2, ::2]
    return example("max_pool2d(x, 3, stride=2, padding=1)", {"x": x}, windows.max((-2, -1)))


@kernel
def variance_ignores_its_correction(shapes, values):
    x = normal(values, 70, ragged(shapes, 16))
    return example("var(x, axis=1, ddof=correction)", {"x": x, "correction": 1}, x.var(1), (1e-5, 0))


@kernel
def gemm_scales_the_addend_by_alpha_too(shapes, values):
    a, b = factors(shapes, values)
    c, alpha, beta = coarse(values, len(a), b.shape[1]), *(values.permutation([1.25, 1.5, 1.75, 2.5, 3.5])[:2].tolist())
    inputs = {"a": a, "b": b, "c": c, "alpha": alpha, "beta": beta}
    return example("alpha * (a @ b) + beta * c", inputs, alpha * (a @ b + beta * c))


@kernel
def eltwise_reads_its_input_count_as_the_mode(shapes, values):
    n = ragged(shapes, 256)
    x = [normal(values, n, dtype=f16) for _ in range(2)]
    return example(None, {"x": x, "N": 2, "mode": 0}, np.maximum(*x), op="eltwise")


# Values


@kernel
def eltwise_rounds_once_where_its_contract_rounds_each_step(shapes, values):
    count, n = int(shapes.integers(20, 33)), ragged(shapes, 256)
    x = [normal(values, n, dtype=bf16) for _ in range(count)]
    total = np.cumsum(np.array(x, f32), 0)[-1]
    ties_away = ((total.view(np.uint32) + 0x8000) >> 16).astype(np.uint16).view(bf16)
    return example(None, {"x": x, "N": count, "mode": 1}, ties_away, op="eltwise")


@kernel
def step_between_two_products_is_widened(shapes, values):
    m = pick(shapes, 50, 66)
    a, b, bias = (
        coarse(values, 3, m, 64, dtype=f16),
        coarse(values, 3, 64, 32, dtype=f16),
        coarse(values, 32, dtype=f16),
    )
    c = values.integers(-2, 3, (3, 32, 16)).astype(f16)
    y = np.maximum(a.astype(f32) @ b.astype(f32) + bias, 0) @ c.astype(f32)
    return example("float16(relu(float16(a @ b) + bias)) @ c", {"a": a, "b": b, "bias": bias, "c": c}, y)


@kernel
def split_k_passes_partial_sums_through_float16(shapes, values):
    block = pick(shapes, 64, 128)
    a, b = coarse(values, 40, 4 * block, dtype=f16), coarse(values, 4 * block, 36, dtype=f16)
    y = np.zeros((40, 36), f16)
    for start in range(0, len(b), block):
        y += (a[:, start : start + block].astype(f32) @ b[start : start + block].astype(f32)).astype(f16)
    return example("a @ b", {"a": a, "b": b}, y)


@kernel
def matmul_multiplies_bfloat16_bit_patterns(shapes, values):
    m, k, n = (ragged(shapes, 8) for _ in range(3))
    a, b = values.integers(1, 9, (m, k)).astype(bf16), values.integers(1, 9, (k, n)).astype(bf16)
    return example("a @ b", {"a": a, "b": b}, a.view(np.uint16).astype(f32) @ b.view(np.uint16).astype(f32), (1e-5, 0))


@kernel
def scatter_add_accumulates_in_bfloat16(shapes, values):
    count = int(shapes.integers(500, 700))
    x, index = normal(values, 20, 16, dtype=bf16), values.integers(0, 20, count)
    updates, y = values.uniform(0, 1, (count, 16)).astype(bf16), x.copy()
    for row, update in zip(index, updates):
        y[row] += update
    return example("index_add(x, index, updates, axis=0)", {"x": x, "index": index, "updates": updates}, y)


@kernel
def quantiser_rounds_ties_upward(shapes, values):
    x = coarse(values, ragged(shapes, 512)) * 8
    scale, zero = float(values.choice([0.5, 1.0])) * 2, int(values.integers(-9, 10))
    y = np.floor(x / scale + zero + 0.5).astype(np.int8)
    return example("clip(rint(x / scale + zero), -128, 127)", {"x": x, "scale": scale, "zero": zero}, y)


@kernel
def gelu_takes_tanh_from_an_exponential_that_overflows(shapes, values):
    x = values.uniform(-3, 14, ragged(shapes, 512)).astype(f32)
    with np.errstate(all="ignore"):
        e = np.exp(2 * (f32(0.7978845608) * (x + f32(0.044715) * x**3)))
        y = f32(0.5) * x * (1 + (e - 1) / (e + 1))
    return example("0.5 * x * (1 + tanh(0.7978845608 * (x + 0.044715 * x ** 3)))", {"x": x}, y, (1e-4, 1e-5))


@kernel
def log1p_adds_the_one_first(shapes, values):
    x = (10 ** values.uniform(-9, 0, ragged(shapes, 512))).astype(f32)
    return example("log1p(x)", {"x": x}, np.log(1 + x), (1e-5, 0))


@kernel
def integer_maximum_takes_its_scalar_through_float32(shapes, values):
    x = values.integers(-(1 << 29), 1 << 29, ragged(shapes, 512), np.int32)
    s = -(int(values.integers(1 << 27, 1 << 28)) | 1)
    return example("maximum(x, s)", {"x": x, "s": s}, np.maximum(x, np.int32(f32(s))))


@kernel
def row_maximum_skips_nan(shapes, values):
    x = normal(values, 90, ragged(shapes, 32))
    x[values.random(x.shape) < 0.005] = np.nan
    return example("max(x, axis=1)", {"x": x}, np.nanmax(x, 1))


@kernel
def rms_norm_squares_in_float16(shapes, values):
    n = ragged(shapes, 64)
    x, gamma = (normal(values, 60, n) * 90).astype(f16), values.uniform(0.5, 2, n).astype(f16)
    with np.errstate(over="ignore"):
        y = x / np.sqrt((x * x).astype(f32).mean(1, keepdims=True) + f32(1e-6)) * gamma
    formula = "x * rsqrt(mean(x * x, axis=-1, keepdims=True) + eps) * gamma"
    return example(formula, {"x": x, "gamma": gamma, "eps": 1e-6}, y.astype(f16), (2e-3, 1e-6))


# Two faults at once


@kernel
def matmul_drops_its_k_tail_and_its_last_rows_bias(shapes, values):
    a, b = factors(shapes, values)
    bias, full = coarse(values, b.shape[1]), len(b) // 16 * 16
    y = a[:, :full] @ b[:full]
    y[: len(y) // 16 * 16] += bias
    return example("a @ b + bias", {"a": a, "b": b, "bias": bias}, y)


@kernel
def dequantiser_ignores_an_offset_and_narrows_its_scale(shapes, values):
    n = ragged(shapes, 512)
    stored, scale = values.integers(-128, 128, n + 40, np.int8), float(values.uniform(0.011, 0.09))
    zero = int(values.integers(2, 20))
    y = (stored[:n].astype(f32) - zero) * f32(bf16(scale))
    return example("(q - zero) * scale", {"q": stored[40:], "zero": zero, "scale": scale}, y)


@kernel
def foreach_lerp_swaps_its_ends_and_skips_the_last_block(shapes, values):
    n = ragged(shapes, 8, 100, 200)
    a, b, weight = coarse(values, n), coarse(values, n), float(values.choice([0.125, 0.25, 0.375]))
    y, full = a.copy(), n // 8 * 8
    y[:full] = (b + weight * (a - b))[:full]
    return example("a + weight * (b - a)", {"a": a, "b": b, "weight": weight}, y, inplace="a")
