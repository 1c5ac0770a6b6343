"""Kernels for quantised data, routers and gates, each with a fault in how a step is carried out."""

import ml_dtypes
import numpy as np

from kernels.parts import between, bf16, example, f32, faulty, normal, pick, softmax

SINGLE = (2e-5, 2e-5)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


@faulty("wrong formula")
def zero_point_correction_lacks_the_row_scale(shapes, values):
    n = between(shapes, 20, 40)
    x, scale = normal(values, 12, 32), values.uniform(0.5, 2, (12, 32)).astype(f32)
    codes = values.integers(0, 16, (32, n), np.uint8)
    y = (x * scale) @ codes.astype(f32) - 8 * x.sum(1, keepdims=True)
    return example("(x * scale) @ (codes - 8)", {"x": x, "scale": scale, "codes": codes}, y, (1e-4, 1e-3))


@faulty("dtype mismatch")
def subnormal_codes_get_a_leading_one(shapes, values):
    codes = values.integers(0, 24, between(shapes, 400, 800), np.uint8)
    x = normal(values, len(codes))
    decoded = np.exp2((codes >> 3).astype(f32) - 7) * (1 + (codes & 7).astype(f32) / 8)
    return example("x * scale", {"x": x, "scale": codes.view(ml_dtypes.float8_e4m3fn)}, x * decoded)


@faulty("narrow accumulator")
def partial_sums_are_stored_in_16_bits(shapes, values):
    size = pick(shapes, 16, 32)
    x = normal(values, 300, 4 * size, dtype=bf16)
    parts = x.astype(np.float64).reshape(300, 4, size).sum(-1).astype(bf16)
    return example("sum(x, axis=1)", {"x": x}, parts.astype(f32).sum(1), SINGLE)


@faulty("wrong address")
def rows_step_by_one_split(shapes, values):
    size = pick(shapes, 24, 40)
    x, w = normal(values, 5, 4 * size), normal(values, 4 * size, 30)
    rows = np.stack([x.ravel()[row * size :][: 4 * size] for row in range(5)])
    return example("x @ w", {"x": x, "w": w}, rows @ w, (1e-4, 1e-4))


@faulty("tie-breaking")
def top_two_masks_every_copy_of_the_best(shapes, values):
    x = values.integers(0, 30, (between(shapes, 200, 300), 16)).astype(f32)
    best = x.max(1, keepdims=True)
    y = np.concatenate([best, np.where(x == best, -np.inf, x).max(1, keepdims=True)], 1)
    return example("sort(x, axis=1, descending=True)[:, :2]", {"x": x}, y.astype(f32))


@faulty("unstable formula")
def router_subtracts_its_bias_again(shapes, values):
    p = values.uniform(1e-6, 1e-4, (between(shapes, 40, 80), 16)).astype(f32)
    bias = values.permutation(16).astype(f32) + 8
    chosen = np.argsort(-(p + bias), 1)[:, :4]
    formula = "take_along_axis(p, argsort(p + bias, axis=1, descending=True)[:, :4], axis=1)"
    return example(formula, {"p": p, "bias": bias}, np.take_along_axis(p + bias - bias, chosen, 1))


@faulty("wrong formula")
def gate_is_silu_in_place_of_sigmoid(shapes, values):
    x, z = normal(values, 2, between(shapes, 500, 900))
    return example("x * sigmoid(z)", {"x": x, "z": z}, x * z * sigmoid(z), SINGLE)


@faulty("wrong formula")
def an_optional_bias_is_always_added(shapes, values):
    x, w, bias = normal(values, between(shapes, 10, 20), 24), normal(values, 24, 30), normal(values, 30)
    return example("tanh(x @ w)", {"x": x, "w": w, "bias": bias}, np.tanh(x @ w + bias), SINGLE)


@faulty("wrong formula or wrong constant")
@np.errstate(all="ignore")
def weights_that_underflow_are_divided_without_an_epsilon(shapes, values):
    g = normal(values, between(shapes, 60, 90), 8)
    g[values.random(len(g)) < 0.2] -= 150
    w = sigmoid(g)
    formula = "w = sigmoid(g); w / (sum(w, axis=1, keepdims=True) + 1e-20)"
    return example(formula, {"g": g}, w / w.sum(1, keepdims=True), SINGLE)


@faulty("intermediate precision")
def gate_is_rounded_after_a_product_of_16_bit_inputs(shapes, values):
    n = between(shapes, 20, 40)
    state, k, gate = normal(values, n, 24), normal(values, 24, 16, dtype=bf16), normal(values, n, 16, dtype=bf16)
    y = (state * f32(0.9)) @ k.astype(f32) * sigmoid(gate.astype(f32)).astype(bf16).astype(f32)
    return example("(state * 0.9) @ k * sigmoid(gate)", {"state": state, "k": k, "gate": gate}, y, SINGLE)


@faulty("dtype mismatch")
def codes_with_an_offset_are_read_as_signed(shapes, values):
    n = between(shapes, 20, 40)
    x, packed = normal(values, 6, 32), values.integers(0, 256, (16, n), np.uint8)
    signed = np.concatenate([(packed << 4).view(np.int8) >> 4, packed.view(np.int8) >> 4])
    formula = "x @ (int32(concatenate([packed & 15, packed >> 4], axis=0)) - 8)"
    return example(formula, {"x": x, "packed": packed}, x @ signed.astype(f32), (1e-4, 1e-4))


def routed(shapes, values):
    """The inputs of a layer of experts, and each chosen expert's result."""
    n = between(shapes, 30, 50)
    x, w, p = normal(values, n, 12), normal(values, 6, 12, 12), values.uniform(0.2, 1, (n, 3)).astype(f32)
    ids = values.integers(0, 6, (n, 3), np.int32)
    return {"x": x, "w": w, "ids": ids, "p": p}, np.einsum("ti,tkio->tko", x, w[ids])


EXPERTS = "out = einsum('ti,tkio->tko', x, take(w, ids, axis=0)); "


@faulty("wrong formula")
def skipped_slots_also_run_their_expert(shapes, values):
    given, out = routed(shapes, values)
    y = ((out + (given["ids"] == 5)[..., None] * given["x"][:, None]) * given["p"][..., None]).sum(1)
    formula = EXPERTS + "sum(where(ids[:, :, None] == 5, x[:, None, :], out) * p[:, :, None], axis=1)"
    return example(formula, given, y, SINGLE)


@faulty("wrong formula")
def later_experts_lack_their_activation(shapes, values):
    given, out = routed(shapes, values)
    y = (np.where((given["ids"] < 4)[..., None], np.tanh(out), out) * given["p"][..., None]).sum(1)
    return example(EXPERTS + "sum(tanh(out) * p[:, :, None], axis=1)", given, y, SINGLE)


@faulty("wrong formula")
def one_expert_is_not_weighted(shapes, values):
    given, out = routed(shapes, values)
    y = (out * np.where(given["ids"] == between(shapes, 0, 5), 1, given["p"])[..., None]).sum(1)
    return example(EXPERTS + "sum(out * p[:, :, None], axis=1)", given, y, SINGLE)


@faulty("wrong formula")
def a_flag_that_clears_the_state_is_ignored(shapes, values):
    """The first flag is set, so a read of that one for every row gives the same output."""
    state, k = normal(values, 2, 8, 16, 16)
    flags = np.array([1, *values.permutation([0, 0, 0, 1, 1, 1, 1])], np.int32)
    formula = "softmax(where(flags[:, None, None] != 0, state, 0) @ k, axis=-1) @ k"
    return example(formula, {"state": state, "k": k, "flags": flags}, softmax(state @ k, -1) @ k, (1e-4, 1e-4))


@faulty("wrong constant")
def codes_with_their_own_zeros_also_lose_eight(shapes, values):
    n = between(shapes, 20, 40)
    x, codes = normal(values, 8, 32), values.integers(0, 16, (n, 32), np.uint8)
    scales, zeros = values.uniform(0.5, 2, (2, n)).astype(f32)
    y = x @ ((codes.T.astype(f32) - 8) * scales + zeros)
    given = {"x": x, "codes": codes, "scales": scales, "zeros": zeros}
    return example("w = transpose(codes) * scales + zeros; x @ w", given, y, (1e-4, 1e-3))


@faulty("wrong address")
def gate_and_value_change_places(shapes, values):
    x, w, down = normal(values, between(shapes, 20, 40), 12), normal(values, 12, 48), normal(values, 16, 12)
    h = x @ w
    y = (sigmoid(h[:, 16:32]) * h[:, :16] + h[:, 32:]) @ down
    formula = "h = x @ w; (sigmoid(h[:, :16]) * h[:, 16:32] + h[:, 32:]) @ down"
    return example(formula, {"x": x, "w": w, "down": down}, y, (1e-4, 1e-4))


@faulty("wrong constant")
def a_number_is_right_as_a_stride_but_wrong_as_a_divisor(shapes, values):
    x = normal(values, between(shapes, 60, 120), 40)
    formula = "exp(take(x, arange(8) * step, axis=1) / step)"
    return example(formula, {"x": x, "step": 5}, np.exp(x[:, ::5] / f32(37)), SINGLE)
