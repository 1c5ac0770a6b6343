"""Kernels that are wrong for one class of values, such as NaN, zero or very large ones."""

import numpy as np

from kernels.parts import (
    example,
    f16,
    f32,
    faulty,
    integers,
    normal,
    pick,
    ragged,
    sprinkled,
)


@faulty("unstable formula")
def gelu_takes_tanh_from_an_exponential_that_overflows(shapes, values):
    x = values.uniform(-3, 14, ragged(shapes, 512)).astype(f32)
    with np.errstate(all="ignore"):
        e = np.exp(2 * (f32(0.7978845608) * (x + f32(0.044715) * x**3)))
        y = f32(0.5) * x * (1 + (e - 1) / (e + 1))
    return example("0.5 * x * (1 + tanh(0.7978845608 * (x + 0.044715 * x ** 3)))", {"x": x}, y, (1e-4, 1e-5))


@faulty("special values")
def row_maximum_skips_nan(shapes, values):
    x = normal(values, 90, ragged(shapes, 32))
    x[values.random(x.shape) < 0.005] = np.nan
    return example("max(x, axis=1)", {"x": x}, np.nanmax(x, 1))


@faulty("special values or wrong formula")
def sign_of_zero_is_one(shapes, values):
    x = sprinkled(values, integers(values, 6, ragged(shapes, 64), dtype=np.int16), 0)
    return example("sign(x)", {"x": x}, np.where(x < 0, -1, 1).astype(np.int16))


@faulty("special values")
def mask_is_applied_by_multiplying(shapes, values):
    x = sprinkled(values, values.uniform(0.5, 9, (30, ragged(shapes, 32))).astype(f16), np.inf, np.nan)
    mask = values.random(x.shape) < 0.5
    return example("where(mask, x, 0)", {"mask": mask, "x": x}, x * mask)


@faulty("saturation or special values")
def widening_turns_infinity_into_the_largest_number(shapes, values):
    x = sprinkled(values, normal(values, ragged(shapes, 512), dtype=f16), np.inf, -np.inf)
    return example("x", {"x": x}, np.clip(x.astype(f32), -65504, 65504))


@faulty("flushed subnormals")
def comparison_takes_subnormal_inputs_for_zero(shapes, values):
    n = ragged(shapes, 1024)
    a, b = ((normal(values, n) * 1e-4).astype(f16) for _ in range(2))
    left, right = (np.where(np.abs(x) < 2.0**-14, 0, x) for x in (a, b))
    return example("a > b", {"a": a, "b": b}, left > right)


@faulty("special values")
def not_equal_is_false_for_nan(shapes, values):
    n = ragged(shapes, 512)
    a, b = (sprinkled(values, values.integers(-2, 3, n).astype(f32), np.nan) for _ in range(2))
    return example("a != b", {"a": a, "b": b}, (a < b) | (a > b))


@faulty("unstable formula or special values")
def cube_is_taken_through_a_logarithm(shapes, values):
    x = normal(values, ragged(shapes, 512)) * 3
    return example("x ** p", {"x": x, "p": 3.0}, np.exp(3 * np.log(x)), (1e-5, 0))


@faulty("zeroed")
def sine_gives_zero_past_its_range_reduction(shapes, values):
    n, limit = ragged(shapes, 1024), pick(shapes, 8192, 65536)
    x = (values.choice([-1, 1], n) * limit * 2 ** values.uniform(-6, 3, n)).astype(f32)
    x[:4] = [limit, -limit, np.nextafter(f32(limit), f32(0)), -np.nextafter(f32(limit), f32(0))]
    return example("sin(x)", {"x": x}, np.where(np.abs(x) < limit, np.sin(x), f32(0)), (1e-5, 1e-7))


@faulty("unstable formula")
def logaddexp_exponentiates_without_a_shift(shapes, values):
    n = ragged(shapes, 512)
    a, b = (values.uniform(-60, 110, n).astype(f32) for _ in range(2))
    return example("logaddexp(a, b)", {"a": a, "b": b}, np.log(np.exp(a) + np.exp(b)), (1e-5, 1e-6))
