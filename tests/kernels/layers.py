"""Layers of language models with a wrong loop bound, a wrong table entry, or a step in the wrong place."""

import numpy as np

from kernels.deep import ATTENTION, HALF, SINGLE, heads, online, scores, weighted
from kernels.parts import between, example, f16, f32, faulty, normal, softmax, sprinkled


@faulty("terms miscounted")
def key_loop_of_full_attention_ends_at_the_diagonal_tile(shapes, values):
    given = heads(values, 80, 80, count=2)
    tile = np.arange(80) // 32
    s = np.where(tile <= tile[:, None], scores(given["q"], given["k"], given["scale"]), f32(-np.inf))
    return example(ATTENTION, given, online(s, given["v"], 32), HALF)


@faulty("terms miscounted")
def cached_keys_are_skipped(shapes, values):
    cached = between(shapes, 35, 45)
    given = heads(values, 11, cached + 11)
    s = scores(given["q"], given["k"][:, cached:], given["scale"])
    return example(ATTENTION, given, online(s, given["v"][:, cached:], 16), HALF)


@faulty("wrong address")
def keys_and_values_both_come_from_the_next_head(shapes, values):
    given = heads(values, 9, 40, count=5)
    k, v = (np.roll(given[name], -1, 0) for name in "kv")
    return example(ATTENTION, given, online(scores(given["q"], k, given["scale"]), v, 16), HALF)


@faulty("wrong address")
def decoding_takes_groups_of_another_size(shapes, values):
    """Its products have one row, and still take their operands in 16 bits."""
    given = heads(values, 1, 60, count=12, shared=2)
    chosen = np.arange(12) // 8
    y = weighted(softmax(scores(given["q"], given["k"][chosen], given["scale"]), -1), given["v"][chosen])
    formula = "p = softmax(einsum('hd,hnd->hn', q, repeat(k, 6, axis=0)) * scale); "
    formula += "einsum('hn,hnd->hd', p, repeat(v, 6, axis=0))"
    return example(formula, given | {"q": given["q"][:, 0]}, y[:, 0].astype(f16), HALF)


@faulty("wrong address")
def shift_is_read_past_the_end_of_its_row(shapes, values):
    x, table, rows = normal(values, 30, 20), normal(values, 50, 40), values.integers(0, 49, 30)
    places = rows[:, None] * 40 + np.arange(20)
    y = softmax(x * table.ravel()[places] + table.ravel()[places + 24], -1)
    formula = "t = take(table, rows, axis=0); softmax(x * t[:, :20] + t[:, 20:])"
    return example(formula, {"x": x, "table": table, "rows": rows}, y, SINGLE)


@faulty("wrong address")
def positions_do_not_restart_in_each_sequence(shapes, values):
    x, table = normal(values, 3, 10, 24), normal(values, 64, 24)
    y = softmax(x + table[5:35].reshape(3, 10, 24), -1)
    return example("softmax(x + table[5:15])", {"x": x, "table": table}, y, SINGLE)


@faulty("wrong formula")
def router_weight_goes_to_the_input_of_the_expert(shapes, values):
    x, up, down = normal(values, 20, 24), normal(values, 24, 40) / 4, normal(values, 40, 16)
    weight = values.uniform(0.2, 0.9, (20, 1)).astype(f32)
    y = np.tanh((x * weight) @ up) @ down
    return example("tanh(x @ up) @ down * weight", {"x": x, "up": up, "down": down, "weight": weight}, y, (1e-4, 1e-4))


@faulty("wrong formula")
def rms_norm_divides_by_the_deviation(shapes, values):
    x = normal(values, 20, 70) + normal(values, 20, 1)
    y = x / np.sqrt(x.var(-1, keepdims=True) + f32(1e-6))
    return example("x / sqrt(mean(x * x, axis=-1, keepdims=True) + 1e-6)", {"x": x}, y, SINGLE)


@faulty("wrong formula")
def epsilon_is_added_to_the_reciprocal_root(shapes, values):
    x = normal(values, 20, 70) * values.uniform(0.05, 1, (20, 1)).astype(f32)
    y = x * (1 / np.sqrt((x * x).mean(-1, keepdims=True)) + f32(0.01))
    return example("x / sqrt(mean(x * x, axis=-1, keepdims=True) + eps)", {"x": x, "eps": 0.01}, y, SINGLE)


@faulty("wrong formula")
def scale_keeps_only_its_exponent(shapes, values):
    a, b, scale = normal(values, 12, 48), normal(values, 48, 20), values.uniform(0.1, 3, (12, 3)).astype(f32)
    y = (a * np.ldexp(f32(0.5), np.frexp(scale)[1]).repeat(16, 1)) @ b
    return example("(a * repeat(scale, 16, axis=1)) @ b", {"a": a, "b": b, "scale": scale}, y, (1e-4, 1e-4))


@faulty("wrong formula")
def router_scores_with_a_softmax(shapes, values):
    x = normal(values, 20, 32)
    return example("sort(sigmoid(x), descending=True)[:, :4]", {"x": x}, -np.sort(-softmax(x, -1))[:, :4], SINGLE)


@faulty("special values")
def running_minimum_passes_over_nan(shapes, values):
    x = sprinkled(values, normal(values, 20, 50), np.nan)
    x[:, 0] = 1
    return example("cummin(x, axis=1)", {"x": x}, np.fmin.accumulate(x, 1))


@faulty("wrong merge")
def carry_includes_its_own_tile(shapes, values):
    x = values.integers(0, 50, (3, 8, 32)).astype(np.int32)
    y = x.cumsum(-1) + x.sum(-1, keepdims=True).cumsum(1)
    return example("cumsum(x, axis=1)", {"x": x.reshape(3, -1)}, y.reshape(3, -1).astype(np.int32))


@faulty("wrong constant")
def loss_is_divided_by_the_count_of_its_own_batch(shapes, values):
    x, mask = normal(values, 20, 30), (values.random((20, 30)) < 0.7).astype(f32)
    y = x * x * mask / (2 * mask.sum())
    return example("x * x * mask / total", {"x": x, "mask": mask, "total": 3000}, y, (1e-5, 0))


@faulty("padding included")
def product_with_a_transpose_runs_into_the_next_rows(shapes, values):
    a, b = normal(values, 21, 40), normal(values, 13, 40)
    left, right = (x.ravel()[np.arange(len(x) - 1)[:, None] * 40 + np.arange(64)] for x in (a, b))
    return example("a @ b.T", {"a": a[:-1], "b": b[:-1]}, left @ right.T, (1e-4, 1e-4))


@faulty("wrong address")
def pages_are_taken_to_be_consecutive(shapes, values):
    pages, table = normal(values, 20, 8, 12), values.permutation(16)[:12].reshape(4, 3)
    y = pages[table[:, :1] + np.arange(3)].sum((1, 2))
    return example("sum(take(pages, table, axis=0), axis=(1, 2))", {"pages": pages, "table": table}, y, SINGLE)


@faulty("wrong constant")
def slopes_of_the_heads_follow_another_series(shapes, values):
    given = heads(values, 30, 30, count=5)
    distance = np.abs(np.arange(30)[:, None] - np.arange(30)).astype(f32)
    s = scores(given["q"], given["k"], given["scale"]) - f32([0.4, 0.3, 0.05, 0.2, 0.1])[:, None, None] * distance
    formula = "s = q @ swapaxes(k, -1, -2) * scale; slope = exp2(-1.0 - position(0, s)); "
    formula += "softmax(s - slope * abs(position(1, s) - position(2, s))) @ v"
    return example(formula, given, online(s, given["v"], 16), (2.0**-8, 4e-3))
