"""One plain-NumPy kernel for each edit that the larger sets of faulty kernels do not reach."""

import numpy as np
import pytest
from faulty_kernels import coarse, convolve, example, f16, f32, image_and_filters, normal
from prediction import draw, predicts

import workbench as wb


def exponent_is_clamped(shapes, values):
    x = normal(values, 5000) * 20
    return example("exp(x)", {"x": x}, np.exp(np.clip(x, -30, 30)), (1e-5, 0))


def divisor_has_an_epsilon(shapes, values):
    a, b = normal(values, 5000), normal(values, 5000) * f32(1e-3)
    return example("a / b", {"a": a, "b": b}, a / (b + f32(1e-8)), (1e-5, 0))


def variance_is_taken_in_one_pass(shapes, values):
    x = normal(values, 80, 260) + f32(300)
    return example("var(x, axis=-1)", {"x": x}, (x * x).mean(-1) - x.mean(-1) ** 2, (1e-4, 1e-5))


def integers_are_divided_as_floats(shapes, values):
    a, b = values.integers(1 << 25, 1 << 30, 4000, np.int32), values.integers(2, 9, 4000, np.int32)
    return example("a // b", {"a": a, "b": b}, np.floor(a.astype(f32) / b.astype(f32)).astype(np.int32))


def diagonal_tiles_are_added_twice(shapes, values):
    a, b = coarse(values, 96, 70), coarse(values, 70, 96)
    rows, columns = np.indices((96, 96)) // 16
    return example("a @ b", {"a": a, "b": b}, (a @ b) * np.where(rows == columns, f32(2), f32(1)))


def softmax_is_not_rescaled_between_tiles(shapes, values):
    x = normal(values, 30, 4, 64)
    e = np.exp(x - x.max(-1, keepdims=True)).reshape(30, -1)
    return example("softmax(x)", {"x": x.reshape(30, -1)}, e / e.sum(-1, keepdims=True), (1e-5, 0))


def halves_of_a_vector_are_interleaved(shapes, values):
    x = normal(values, 30, 2, 64, dtype=f16)
    return example("abs(x)", {"x": x.ravel()}, np.abs(x).transpose(0, 2, 1).ravel())


def mask_bits_are_reversed(shapes, values):
    mask, a, b = values.random(4096) < 0.5, normal(values, 4096), normal(values, 4096)
    y = np.where(mask.reshape(-1, 8)[:, ::-1].ravel(), a, b)
    return example("where(mask, a, b)", {"mask": mask, "a": a, "b": b}, y)


def sum_starts_late(shapes, values):
    stored = coarse(values, 60 * 131 + 40)
    x, read = (stored[start : start + 60 * 131].reshape(60, 131) for start in (0, 24))
    return example("sum(x, axis=-1)", {"x": x}, read.sum(-1))


def convolution_pads_with_a_constant(shapes, values):
    x, w = image_and_filters(shapes, values)
    padded = np.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1)), constant_values=-3)
    return example("conv2d(x, w, padding=1)", {"x": x, "w": w}, convolve(padded, w, ((0, 0), (0, 0))))


def convolution_pads_with_the_next_row(shapes, values):
    x, w = image_and_filters(shapes, values)
    padded = np.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1)))
    padded[:, :, 2:-1, 0], padded[:, :, 1:-2, -1] = x[:, :, :-1, -1], x[:, :, 1:, 0]
    return example("conv2d(x, w, padding=1)", {"x": x, "w": w}, convolve(padded, w, ((0, 0), (0, 0))))


def product_runs_on_into_storage(shapes, values):
    a, b = coarse(values, 40, 64), coarse(values, 64, 30)
    return example("a @ b", {"a": a[:, :57], "b": b[:57]}, a @ b)


def every_share_of_a_large_output_ends_early(shapes, values):
    x = normal(values, 1_000_003)
    y = np.where(np.arange(x.size) % 25001 < 24992, -x, 1)
    return example("-x", {"x": x}, y, before=np.ones_like(y))


@pytest.mark.parametrize(
    "kernel",
    [
        exponent_is_clamped,
        divisor_has_an_epsilon,
        variance_is_taken_in_one_pass,
        integers_are_divided_as_floats,
        diagonal_tiles_are_added_twice,
        softmax_is_not_rescaled_between_tiles,
        halves_of_a_vector_are_interleaved,
        mask_bits_are_reversed,
        sum_starts_late,
        convolution_pads_with_a_constant,
        convolution_pads_with_the_next_row,
        product_runs_on_into_storage,
        every_share_of_a_large_output_ends_early,
    ],
)
def test_a_finding_predicts_fresh_inputs(kernel):
    diagnosis = wb.diagnose(draw(kernel, 3, 1).case, budget=120)
    assert diagnosis.verdict == "defect"
    assert predicts(diagnosis.finding.formula, draw(kernel, 3, 2)), diagnosis.finding.formula


def test_a_sound_sum_in_lanes_is_reproduced_bit_for_bit():
    x = normal(np.random.default_rng(0), 60, 256)
    lanes = np.cumsum(x.reshape(60, -1, 16), axis=1)[:, -1]
    diagnosis = wb.diagnose(wb.Case("sum(x, axis=-1)", {"x": x}, np.cumsum(lanes, axis=1)[:, -1].copy()))
    assert (diagnosis.verdict, diagnosis.finding.fit) == ("correct", "exact")


def test_ties_broken_in_lane_order_are_not_called_garbage():
    x, order = np.random.default_rng(0).integers(0, 6, (200, 128)).astype(f16), np.arange(128).reshape(-1, 8).T.ravel()
    case = wb.Case("argmax(x, axis=-1)", {"x": x}, order[x[:, order].argmax(-1)])
    assert wb.diagnose(case, budget=120).verdict == "unexplained"
