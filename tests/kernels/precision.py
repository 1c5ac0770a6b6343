"""Kernels that use the wrong type, rounding or algebra, and so lose precision."""

import ml_dtypes
import numpy as np

from kernels.parts import (
    between,
    bf16,
    coarse,
    example,
    f16,
    f32,
    faulty,
    integers,
    normal,
    pick,
    ragged,
)
from workbench.case import Output


@faulty("intermediate precision", "rounding mode")
def eltwise_rounds_once_where_its_contract_rounds_each_step(shapes, values):
    count, n = int(shapes.integers(20, 33)), ragged(shapes, 256)
    x = [normal(values, n, dtype=bf16) for _ in range(count)]
    total = np.cumsum(np.array(x, f32), 0)[-1]
    ties_away = ((total.view(np.uint32) + 0x8000) >> 16).astype(np.uint16).view(bf16)
    return example(None, {"x": x, "N": count, "mode": 1}, ties_away, op="eltwise")


@faulty("intermediate precision")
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


@faulty("narrow accumulator")
def split_k_passes_partial_sums_through_float16(shapes, values):
    block = pick(shapes, 64, 128)
    a, b = coarse(values, 40, 4 * block, dtype=f16), coarse(values, 4 * block, 36, dtype=f16)
    y = np.zeros((40, 36), f16)
    for start in range(0, len(b), block):
        y += (a[:, start : start + block].astype(f32) @ b[start : start + block].astype(f32)).astype(f16)
    return example("a @ b", {"a": a, "b": b}, y)


@faulty("dtype mismatch")
def matmul_multiplies_bfloat16_bit_patterns(shapes, values):
    m, k, n = (ragged(shapes, 8) for _ in range(3))
    a, b = values.integers(1, 9, (m, k)).astype(bf16), values.integers(1, 9, (k, n)).astype(bf16)
    return example("a @ b", {"a": a, "b": b}, a.view(np.uint16).astype(f32) @ b.view(np.uint16).astype(f32), (1e-5, 0))


@faulty("dtype mismatch")
def int64_indices_are_read_as_int32(shapes, values):
    table = normal(values, between(shapes, 150, 250), 20, dtype=bf16)
    index = values.integers(0, len(table), ragged(shapes, 32))
    y = table[index.view(np.int32)[: len(index)]]
    return example("take(table, index, axis=0)", {"table": table, "index": index}, y)


@faulty("narrow accumulator")
def scatter_add_accumulates_in_bfloat16(shapes, values):
    count = int(shapes.integers(500, 700))
    x, index = normal(values, 20, 16, dtype=bf16), values.integers(0, 20, count)
    updates, y = values.uniform(0, 1, (count, 16)).astype(bf16), x.copy()
    for row, update in zip(index, updates):
        y[row] += update
    return example("index_add(x, index, updates, axis=0)", {"x": x, "index": index, "updates": updates}, y)


@faulty("rounding mode")
def quantiser_rounds_ties_upward(shapes, values):
    x = coarse(values, ragged(shapes, 512)) * 8
    scale, zero = float(values.choice([0.5, 1.0])) * 2, int(values.integers(-9, 10))
    y = np.floor(x / scale + zero + 0.5).astype(np.int8)
    return example("clip(rint(x / scale + zero), -128, 127)", {"x": x, "scale": scale, "zero": zero}, y)


@faulty("unstable formula")
def log1p_adds_the_one_first(shapes, values):
    x = (10 ** values.uniform(-9, 0, ragged(shapes, 512))).astype(f32)
    return example("log1p(x)", {"x": x}, np.log(1 + x), (1e-5, 0))


@faulty("narrowed scalar")
def integer_maximum_takes_its_scalar_through_float32(shapes, values):
    x = values.integers(-(1 << 29), 1 << 29, ragged(shapes, 512), np.int32)
    s = -(int(values.integers(1 << 27, 1 << 28)) | 1)
    return example("maximum(x, s)", {"x": x, "s": s}, np.maximum(x, np.int32(f32(s))))


@faulty("intermediate precision")
def rms_norm_squares_in_float16(shapes, values):
    n = ragged(shapes, 64)
    x, gamma = (normal(values, 60, n) * 90).astype(f16), values.uniform(0.5, 2, n).astype(f16)
    with np.errstate(over="ignore"):
        y = x / np.sqrt((x * x).astype(f32).mean(1, keepdims=True) + f32(1e-6)) * gamma
    formula = "x * rsqrt(mean(x * x, axis=-1, keepdims=True) + eps) * gamma"
    return example(formula, {"x": x, "gamma": gamma, "eps": 1e-6}, y.astype(f16), (2e-3, 1e-6))


@faulty("unstable formula")
def variance_in_one_pass_cancels(shapes, values):
    # Every sum and the mean are exact in any order, so only the square of the mean rounds.
    x = (values.integers(-3, 4, (between(shapes, 200, 300), 16)) + 1000).astype(f32)
    return example("var(x, axis=1)", {"x": x}, (x * x).mean(1) - x.mean(1) * x.mean(1))


@faulty("unstable formula", seed=3)
def variance_is_taken_in_one_pass(shapes, values):
    x = normal(values, 80, 260) + f32(300)
    return example("var(x, axis=-1)", {"x": x}, (x * x).mean(-1) - x.mean(-1) ** 2, (1e-4, 1e-5))


@faulty("intermediate precision")
def float8_cast_rounds_twice_through_bfloat16(shapes, values):
    x = normal(values, 40, ragged(shapes, 64)) * 20
    return example("x", {"x": x}, x.astype(bf16).astype(f32).astype(ml_dtypes.float8_e4m3fn))


@faulty("dtype mismatch")
def float8_input_is_decoded_as_the_other_format(shapes, values):
    q = (normal(values, ragged(shapes, 16), 48) * 4).astype(ml_dtypes.float8_e4m3fn)
    scale = values.uniform(0.1, 2, (len(q), 1)).astype(f32)
    return example("q * scale", {"q": q, "scale": scale}, q.view(ml_dtypes.float8_e5m2).astype(f32) * scale)


@faulty("intermediate precision")
def float64_root_is_taken_in_float32(shapes, values):
    n = ragged(shapes, 512)
    x, v = values.standard_normal(n), values.uniform(0.1, 9, n)
    return example("x / sqrt(v)", {"x": x, "v": v}, x / np.sqrt(v.astype(f32)))


@faulty("narrowed integer")
def int64_equality_compares_the_low_words(shapes, values):
    a = integers(values, ragged(shapes, 512), dtype=np.int64)
    b = a ^ (values.integers(0, 2, a.size) << values.integers(0, 63, a.size))
    return example("a == b", {"a": a, "b": b}, a.astype(np.int32) == b.astype(np.int32))


@faulty("narrowed integer or narrow accumulator")
def total_of_int32_wraps_before_it_is_widened(shapes, values):
    x = values.integers(1 << 24, 1 << 30, (7, ragged(shapes, 64)), np.int32)
    return example("sum(x)", {"x": x}, Output.of(np.array(x.sum(dtype=np.int32), np.int64)))


@faulty("narrow accumulator")
def scan_keeps_its_running_total_in_bfloat16(shapes, values):
    x = values.uniform(0, 1, (ragged(shapes, 64), 21)).astype(bf16)
    return example("cumsum(x, axis=0)", {"x": x}, np.cumsum(x, 0, bf16))


@faulty("integer through float", seed=3)
def integers_are_divided_as_floats(shapes, values):
    a, b = values.integers(1 << 25, 1 << 30, 4000, np.int32), values.integers(2, 9, 4000, np.int32)
    return example("a // b", {"a": a, "b": b}, np.floor(a.astype(f32) / b.astype(f32)).astype(np.int32))


@faulty("saturation")
def integer_sum_saturates_at_each_addition(shapes, values):
    x = values.integers(-20_000, 20_000, (60, 37)).astype(np.int16)
    y = np.zeros(60, np.int64)
    for column in x.T:
        y = np.clip(y + column, -32768, 32767)
    return example("sum(x, axis=1)", {"x": x}, y.astype(np.int32))


@faulty("narrow accumulator")
def product_in_two_float16_vectors_and_a_scalar_rest(shapes, values):
    x = (1 + values.standard_normal((40, ragged(shapes, 256))) / 50).astype(f16)
    whole = x.shape[1] // 64 * 64
    vectors = np.multiply.accumulate(x[:, :whole].reshape(40, -1, 2, 32), 1)[:, -1]
    y = np.multiply.accumulate(np.hstack([vectors[:, 0] * vectors[:, 1], x[:, whole:]]), 1)[:, -1]
    return example("prod(x, axis=-1)", {"x": x}, y)


@faulty("intermediate precision")
def folded_norm_saves_its_statistics_in_float16(shapes, values):
    x, bias = (values.standard_normal((24, ragged(shapes, 256))) + 30).astype(f16), normal(values, 24, 1, dtype=f16)
    mean = x.astype(f32).mean(-1, keepdims=True).astype(f16).astype(f32)
    scale = (1 / np.sqrt(np.square(x - mean).mean(-1, keepdims=True) + f32(1e-5))).astype(f16).astype(f32)
    y = x * scale + (bias - mean * scale)
    formula = "d = x - mean(x, -1, True); d * rsqrt(mean(square(d), -1, True) + 1e-5) + bias"
    return example(formula, {"x": x, "bias": bias}, y.astype(f16))


@faulty("narrow accumulator")
def partial_sums_are_added_onto_a_float16_bias(shapes, values):
    parts, bias = values.standard_normal((pick(shapes, 5, 7), 30, 40), f32), normal(values, 40, dtype=f16)
    y = np.broadcast_to(bias, (30, 40))
    for part in parts:
        y = (y + part.astype(np.float64)).astype(f16)
    return example("sum(parts, axis=0) + bias", {"parts": parts, "bias": bias}, y)
