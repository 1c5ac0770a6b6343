"""Kernels that compute another formula, or misread an attribute."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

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
    softmax,
)


@faulty("wrong attribute")
def convolution_puts_all_its_padding_at_the_end(shapes, values):
    x, w = image_and_filters(shapes, values)
    return example("conv2d(x, w, stride=2, padding=1)", {"x": x, "w": w}, convolve(x, w, ((0, 2), (0, 2)), 2))


@faulty("wrong attribute or wrong address")
def permute_applies_the_inverse_order(shapes, values):
    x, order = integers(values, *shapes.permutation([3, 4, 5, 6, 7]), dtype=np.int64), (0, 2, 3, 4, 1)
    y = x.transpose(np.argsort(order)).reshape(x.transpose(order).shape)
    return example(f"transpose(x, {order})", {"x": x}, y)


@faulty("padding included or wrong constant")
def average_pool_divides_overhanging_windows_by_the_whole_kernel(shapes, values):
    size = 3 * int(shapes.integers(2, 6)) + 1
    x = coarse(values, 2, 6, size, size)
    windows = sliding_window_view(np.pad(x, ((0, 0), (0, 0), (0, 1), (0, 1))), (2, 2), (2, 3))[:, :, ::3, ::3]
    return example("avg_pool2d(x, 2, stride=3, ceil_mode=True)", {"x": x}, windows.sum((-2, -1)) / 4)


@faulty("padding included")
def max_pool_pads_with_zero(shapes, values):
    x = image_and_filters(shapes, values)[0] - 2
    windows = sliding_window_view(np.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1))), (3, 3), (2, 3))[:, :, ::2, ::2]
    return example("max_pool2d(x, 3, stride=2, padding=1)", {"x": x}, windows.max((-2, -1)))


@faulty("wrong attribute")
def variance_ignores_its_correction(shapes, values):
    x = normal(values, 70, ragged(shapes, 16))
    return example("var(x, axis=1, ddof=correction)", {"x": x, "correction": 1}, x.var(1), (1e-5, 0))


@faulty("wrong formula")
def gemm_scales_the_addend_by_alpha_too(shapes, values):
    a, b = factors(shapes, values)
    c, alpha, beta = coarse(values, len(a), b.shape[1]), *(values.permutation([1.25, 1.5, 1.75, 2.5, 3.5])[:2].tolist())
    inputs = {"a": a, "b": b, "c": c, "alpha": alpha, "beta": beta}
    return example("alpha * (a @ b) + beta * c", inputs, alpha * (a @ b + beta * c))


@faulty("wrong attribute")
def eltwise_reads_its_input_count_as_the_mode(shapes, values):
    n = ragged(shapes, 256)
    x = [normal(values, n, dtype=f16) for _ in range(2)]
    return example(None, {"x": x, "N": 2, "mode": 0}, np.maximum(*x), op="eltwise")


@faulty("wrong attribute")
def softmax_runs_along_the_last_axis_whatever_is_asked(shapes, values):
    x = normal(values, 4, between(shapes, 9, 15), ragged(shapes, 16))
    formula = "e = exp(x - max(x, axis=dim, keepdims=True)); e / sum(e, axis=dim, keepdims=True)"
    return example(formula, {"x": x, "dim": 1}, softmax(x, -1), (1e-5, 1e-8))


@faulty("wrong attribute")
def convolution_ignores_its_dilation(shapes, values):
    x, w = image_and_filters(shapes, values)
    y = convolve(x, w, ((2, 2), (2, 2)))[:, :, :-2, :-2]
    return example("conv2d(x, w, padding=2, dilation=2)", {"x": x, "w": w}, y)


@faulty("padding included or wrong attribute")
def average_pool_counts_its_padding(shapes, values):
    x = image_and_filters(shapes, values)[0]
    y = sliding_window_view(np.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1))), (3, 3), (2, 3)).sum((-2, -1)) / f32(9)
    return example("avg_pool2d(x, 3, stride=1, padding=1, count_include_pad=False)", {"x": x}, y)


@faulty("wrong attribute or wrong formula")
def adam_decays_both_moments_by_the_first_beta(shapes, values):
    n = ragged(shapes, 512)
    p, g, m, v = normal(values, n), normal(values, n), normal(values, n), values.uniform(0.1, 2, n).astype(f32)
    b1, b2, lr = (float(values.uniform(*ends)) for ends in ((0.8, 0.9), (0.99, 0.999), (0.05, 0.2)))
    y = p - lr * (b1 * m + (1 - b1) * g) / (np.sqrt(b1 * v + (1 - b1) * g * g) + 1e-8)
    formula = "p - lr * (b1 * m + (1 - b1) * g) / (sqrt(b2 * v + (1 - b2) * g * g) + eps)"
    inputs = {"p": p, "g": g, "m": m, "v": v, "lr": lr, "b1": b1, "b2": b2, "eps": 1e-8}
    return example(formula, inputs, y, (1e-5, 2e-6), inplace="p")


@faulty("wrong formula")
def nesterov_step_reads_the_velocity_before_its_update(shapes, values):
    p, g, v = (coarse(values, 30, 70) for _ in range(3))
    lr, mu = float(values.choice([0.125, 0.1875, 0.3125])), float(values.choice([0.75, 0.875, 0.9375]))
    inputs = {"p": p, "g": g, "v": v, "lr": lr, "mu": mu}
    return example("moved = mu * v + g; p - lr * (g + mu * moved)", inputs, p - lr * (g + mu * v))


@faulty("wrong constant or wrong attribute")
def smooth_l1_loss_switches_at_one_instead_of_beta(shapes, values):
    n, beta = ragged(shapes, 512), float(values.uniform(1.5, 3))
    x, target = normal(values, n), normal(values, n)
    d = np.abs(x - target)
    y = np.where(d < 1, 0.5 * d * d / beta, d - 0.5 * beta)
    formula = "d = abs(x - target); where(d < beta, 0.5 * d * d / beta, d - 0.5 * beta)"
    return example(formula, {"x": x, "target": target, "beta": beta}, y, (1e-5, 1e-6))


@faulty("wrong formula or terms miscounted")
def masked_loss_is_averaged_over_ignored_targets_too(shapes, values):
    loss = np.abs(coarse(values, 80, ragged(shapes, 16)))
    kept = values.random(loss.shape) < 0.7
    y = (loss * kept).sum(1) / f32(loss.shape[1])
    return example("sum(where(kept, loss, 0), axis=1) / sum(kept, axis=1)", {"loss": loss, "kept": kept}, y)


@faulty("wrong formula")
def clamp_applies_its_lower_bound_last(shapes, values):
    n = ragged(shapes, 512)
    x, low, high = (integers(values, n, dtype=np.int8) for _ in range(3))
    y = np.maximum(np.minimum(x, high), low)
    return example("clip(x, low, high)", {"x": x, "low": low, "high": high}, y)


@faulty("dtype mismatch or wrong formula")
def right_shift_brings_in_zeros(shapes, values):
    x = integers(values, 5, 7, ragged(shapes, 16), dtype=np.int16)
    count = values.integers(1, 12, x.shape[-1], np.int16)
    return example("x >> count", {"x": x, "count": count}, (x.view(np.uint16) >> count.view(np.uint16)).view(np.int16))


@faulty("wrong attribute or terms miscounted")
def scan_leaves_out_its_own_element(shapes, values):
    x = coarse(values, 4, ragged(shapes, 8), 19, dtype=np.float64)
    y = np.zeros_like(x)
    y[:, 1:] = x.cumsum(1)[:, :-1]
    return example("cumsum(x, axis=1)", {"x": x}, y)


@faulty("wrong formula or wrong address")
def negative_gather_indices_are_clamped_to_zero(shapes, values):
    table = normal(values, 9, between(shapes, 60, 90))
    index = values.integers(-table.shape[1], table.shape[1], ragged(shapes, 64))
    return example("take(table, index, axis=1)", {"table": table, "index": index}, table[:, np.maximum(index, 0)])


@faulty("wrong constant")
def fast_gelu_has_a_mistyped_constant(shapes, values):
    x = normal(values, ragged(shapes, 512)) * 2
    return example("x / (1 + exp(-1.702 * x))", {"x": x}, x / (1 + np.exp(-pick(shapes, 1.72, 1.762) * x)), (1e-5, 0))


@faulty("wrong formula or saturation", seed=3)
def exponent_is_clamped(shapes, values):
    x = normal(values, 5000) * 20
    return example("exp(x)", {"x": x}, np.exp(np.clip(x, -30, 30)), (1e-5, 0))


@faulty("wrong formula or wrong constant", seed=3)
def divisor_has_an_epsilon(shapes, values):
    a, b = normal(values, 5000), normal(values, 5000) * f32(1e-3)
    return example("a / b", {"a": a, "b": b}, a / (b + f32(1e-8)), (1e-5, 0))


@faulty("padding included or wrong constant", seed=3)
def convolution_pads_with_a_constant(shapes, values):
    x, w = image_and_filters(shapes, values)
    padded = np.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1)), constant_values=-3)
    return example("conv2d(x, w, padding=1)", {"x": x, "w": w}, convolve(padded, w, ((0, 0), (0, 0))))
