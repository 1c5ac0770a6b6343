"""Kernels of language models, whose faults lie under several reductions."""

import numpy as np

from kernels.parts import between, bf16, coarse, example, f16, f32, faulty, normal, pick, ragged, softmax

SCORES = "s = q @ swapaxes(k, -1, -2) * scale; "
ATTENTION = SCORES + "softmax(s, axis=-1) @ v"
HALF = (2.0**-9, 2e-3)
SINGLE = (2e-5, 2e-5)


def heads(values, rows, keys, count=3, shared=None):
    q, k, v = (normal(values, *shape, 16, dtype=f16) for shape in ((count, rows), *[(shared or count, keys)] * 2))
    return {"q": q, "k": k, "v": v, "scale": float(values.uniform(0.2, 0.3))}


def scores(q, k, scale):
    return q.astype(f32) @ k.astype(f32).swapaxes(-1, -2) * f32(scale)


def weighted(weights, v):
    """A matrix unit takes the weights in 16 bits."""
    return weights.astype(f16).astype(f32) @ v.astype(f32)


def online(s, v, tile, rescale_total=True, rescale_output=True):
    top, total, out = np.full((*s.shape[:-1], 1), -np.inf, f32), f32(0), f32(0)
    for start in range(0, s.shape[-1], tile):
        part = s[..., start : start + tile]
        higher = np.maximum(top, part.max(-1, keepdims=True))
        weights, factor = np.exp(part - higher), np.exp(top - higher)
        total = total * (factor if rescale_total else 1) + weights.sum(-1, keepdims=True)
        out = out * (factor if rescale_output else 1) + weighted(weights, v[..., start : start + tile, :])
        top = higher
    return (out / total).astype(f16)


@faulty("wrong merge")
def attention_output_is_not_rescaled(shapes, values):
    tile = pick(shapes, 16, 32)
    given = heads(values, 10, ragged(shapes, tile))
    y = online(scores(given["q"], given["k"], given["scale"]), given["v"], tile, rescale_output=False)
    return example(ATTENTION, given, y, HALF)


@faulty("wrong merge")
def causal_attention_total_is_not_rescaled(shapes, values):
    given = heads(values, 50, 50, count=2)
    s = np.where(np.tri(50, dtype=bool), scores(given["q"], given["k"], given["scale"]), f32(-np.inf))
    formula = SCORES + "softmax(where(position(2, s) <= position(1, s), s, -inf), axis=-1) @ v"
    return example(formula, given, online(s, given["v"], 16, rescale_total=False), HALF)


@faulty("wrong merge")
def split_keys_are_merged_in_the_wrong_base(shapes, values):
    given = heads(values, 10, 90)
    parts = np.split(scores(given["q"], given["k"], given["scale"]), 3, -1)
    outs = np.stack([weighted(softmax(s, -1), v) for s, v in zip(parts, np.split(given["v"], 3, 1))])
    logs = np.stack([np.log2(np.exp(s).sum(-1, keepdims=True)) for s in parts])
    return example(ATTENTION, given, (softmax(logs, 0) * outs).sum(0).astype(f16), HALF)


@faulty("wrong address")
def grouped_heads_take_turns(shapes, values):
    given = heads(values, 9, 40, count=6, shared=3)
    chosen = np.arange(6) % 3
    y = online(scores(given["q"], given["k"][chosen], given["scale"]), given["v"][chosen], 16)
    formula = "s = q @ swapaxes(repeat(k, 2, axis=0), -1, -2) * scale; softmax(s, axis=-1) @ repeat(v, 2, axis=0)"
    return example(formula, given, y, HALF)


@faulty("wrong formula or wrong constant or wrong attribute")
def sliding_window_is_one_too_wide(shapes, values):
    given, window = heads(values, 40, 40), between(shapes, 7, 15)
    distance = np.arange(40)[:, None] - np.arange(40)
    s = np.where((distance >= 0) & (distance <= window), scores(given["q"], given["k"], given["scale"]), -np.inf)
    formula = SCORES + "d = position(1, s) - position(2, s); softmax(where((d >= 0) & (d < w), s, -inf), axis=-1) @ v"
    return example(formula, given | {"w": window}, weighted(softmax(s, -1), given["v"]).astype(f16), HALF)


@faulty("terms miscounted")
def attention_skips_the_last_keys(shapes, values):
    given = heads(values, 10, ragged(shapes, 16))
    whole = given["k"].shape[1] // 16 * 16
    y = online(scores(given["q"], given["k"][:, :whole], given["scale"]), given["v"][:, :whole], 16)
    return example(ATTENTION, given, y, HALF)


@faulty("wrong address")
def rotation_pairs_neighbours_for_halves(shapes, values):
    x, c, s = coarse(values, 3, 11, 24), coarse(values, 11, 12), coarse(values, 11, 12)
    y = np.empty_like(x)
    y[..., ::2], y[..., 1::2] = x[..., ::2] * c - x[..., 1::2] * s, x[..., 1::2] * c + x[..., ::2] * s
    formula = "a = x[..., :12]; b = x[..., 12:]; concatenate([a * c - b * s, b * c + a * s], axis=-1)"
    return example(formula, {"x": x, "c": c, "s": s}, y)


@faulty("wrong formula")
def norm_gradient_sums_before_the_weight(shapes, values):
    x, dy, w = normal(values, 12, 70), normal(values, 12, 70), normal(values, 70)
    rstd = 1 / np.sqrt((x * x).mean(-1, keepdims=True))
    y = rstd * (dy * w - x * rstd * (dy * x * rstd).mean(-1, keepdims=True))
    formula = "r = rsqrt(mean(x * x, axis=-1, keepdims=True)); g = dy * w; h = x * r; "
    formula += "r * (g - h * mean(g * h, axis=-1, keepdims=True))"
    return example(formula, {"x": x, "dy": dy, "w": w}, y, SINGLE)


@faulty("wrong address")
def group_scales_take_turns(shapes, values):
    x, scales = coarse(values, 9, 64, dtype=bf16), coarse(values, 4, 20, dtype=bf16)
    w = values.integers(-8, 8, (64, 20)).astype(np.int8)
    y = x.astype(f32) @ (w * scales.astype(f32)[np.arange(64) % 4])
    return example("x @ (w * repeat(scales, 16, axis=0))", {"x": x, "w": w, "scales": scales}, y, SINGLE)


@faulty("wrong merge")
def mean_of_the_means_of_tiles(shapes, values):
    x = normal(values, 30, ragged(shapes, 32))
    y = np.mean([x[:, start : start + 32].mean(-1) for start in range(0, x.shape[1], 32)], axis=0)
    return example("mean(x, axis=-1)", {"x": x}, y, SINGLE)


@faulty("wrong merge")
def scan_carries_only_the_previous_tile(shapes, values):
    x = coarse(values, 6, ragged(shapes, 16, 3, 5))
    tiles = [np.cumsum(x[:, start : start + 16], -1) for start in range(0, x.shape[1], 16)]
    y = np.hstack([tiles[0], *(tile + last[:, -1:] for last, tile in zip(tiles, tiles[1:]))])
    return example("cumsum(x, axis=-1)", {"x": x}, y)


@faulty("tie-breaking")
def argmax_breaks_ties_by_lane(shapes, values):
    x = values.integers(0, 9, (120, 64)).astype(f32)
    lanes = x.reshape(120, 8, 8)
    lane = lanes.max(1).argmax(-1)
    return example("argmax(x, axis=-1)", {"x": x}, lanes[np.arange(120), :, lane].argmax(-1) * 8 + lane)


@faulty("wrong address")
def every_tile_is_stored_at_the_start(shapes, values):
    x = coarse(values, 7, ragged(shapes, 32))
    y = np.zeros_like(x)
    for start in range(0, x.shape[1], 32):
        tile = x[:, start : start + 32] * 3
        y[:, : tile.shape[1]] = tile
    return example("x * 3", {"x": x}, y)


@faulty("lost update")
def updates_are_lost_within_a_tile(shapes, values):
    x, index, updates = coarse(values, 20, 12), values.integers(0, 20, 90), coarse(values, 90, 12)
    y = x.copy()
    for start in range(0, 90, 16):
        y[index[start : start + 16]] += updates[start : start + 16]
    return example("index_add(x, index, updates)", {"x": x, "index": index, "updates": updates}, y)


@faulty("wrong address")
def rows_are_gathered_by_the_inverse_permutation(shapes, values):
    x, order = coarse(values, 30, 14), values.permutation(30)
    y = np.empty_like(x)
    y[order] = x
    return example("take(x, order, axis=0)", {"x": x, "order": order}, y)


@faulty("wrong address")
def bias_is_cut_from_the_wrong_end(shapes, values):
    x, w, table = coarse(values, 11, 24), coarse(values, 24, 30), coarse(values, 70)
    y = softmax(x @ w / 8 + table[:30], -1)
    return example("softmax(x @ w / 8 + table[-30:])", {"x": x, "w": w, "table": table}, y, SINGLE)


@faulty("dtype mismatch")
def nibbles_are_read_as_signed(shapes, values):
    x, packed = coarse(values, 9, 32), values.integers(0, 256, (32, 20)).astype(np.uint8)
    low = (packed & 15).astype(np.int8)
    return example("x @ (packed & 15)", {"x": x, "packed": packed}, x @ np.where(low > 7, low - 16, low).astype(f32))


@faulty("dtype mismatch")
def maximum_compares_bit_patterns(shapes, values):
    x = normal(values, 200, 6) - 1
    return example("max(x, axis=-1)", {"x": x}, x.view(np.int32).max(-1).view(f32))


@faulty("terms miscounted")
def four_rows_share_one_scale(shapes, values):
    x = normal(values, 24, 40)
    largest = np.repeat(abs(x).reshape(6, -1).max(-1), 4)[:, None]
    return example("x / max(abs(x), axis=-1, keepdims=True)", {"x": x}, x / largest, SINGLE)


@faulty("wrong attribute")
def both_cache_scales_are_ignored(shapes, values):
    given = heads(values, 8, 40) | {"ks": float(values.uniform(0.3, 0.5)), "vs": float(values.uniform(1.5, 2))}
    y = online(scores(given["q"], given["k"], given["scale"]), given["v"], 16)
    return example("softmax(q @ swapaxes(k * ks, -1, -2) * scale, axis=-1) @ (v * vs)", given, y, HALF)


@faulty("wrong constant")
def block_exponent_is_taken_after_a_division(shapes, values):
    x = (normal(values, 500, 8) * np.exp2(values.uniform(-3, 3, (500, 1)))).astype(bf16)
    y = np.frexp(abs(x.astype(np.float64)).max(-1) / 6)[1] + 126
    return example("floor(log2(max(abs(x), axis=-1))) + 125", {"x": x}, y.astype(np.uint8))


def query_gradient(shapes, values, channels=24, sink_in_outer=True):
    """The row sums come from the forward pass, so a fault in the backward one does not reach them."""
    given = heads(values, 12, ragged(shapes, 16))
    given |= {"v": normal(values, *given["k"].shape[:2], 24, dtype=f16), "do": normal(values, 3, 12, 24, dtype=f16)}
    given["sink"] = values.uniform(1, 3, (3, 1, 1)).astype(f32)
    e, extra = np.exp(scores(given["q"], given["k"], given["scale"])), np.exp(given["sink"])
    row_sums = (e / (e.sum(-1, keepdims=True) + extra) * scores(given["do"], given["v"], 1)).sum(-1, keepdims=True)
    dp = scores(given["do"][..., :channels], given["v"][..., :channels], 1)
    ds = e / (e.sum(-1, keepdims=True) + extra * sink_in_outer) * (dp - row_sums)
    formula = SCORES + (
        "p = exp(s) / (sum(exp(s), axis=-1, keepdims=True) + exp(sink)); dp = do @ swapaxes(v, -1, -2); "
        "(p * (dp - sum(p * dp, axis=-1, keepdims=True))) @ k"
    )
    return example(formula, given, weighted(ds, given["k"]).astype(f16), (2.0**-8, 2e-2))


@faulty("terms miscounted")
def backward_pass_drops_the_last_channels(shapes, values):
    return query_gradient(shapes, values, channels=16)


@faulty("wrong formula")
def backward_pass_forgets_the_sink(shapes, values):
    return query_gradient(shapes, values, sink_in_outer=False)


@faulty("wrong formula")
def window_spares_the_new_tokens(shapes, values):
    given, window = heads(values, 22, 60), int(values.integers(7, 15))
    distance = np.arange(38, 60)[:, None] - np.arange(60)
    keep = (distance >= 0) & ((distance < window) | (np.arange(60) >= 38))
    s = np.where(keep, scores(given["q"], given["k"], given["scale"]), -np.inf)
    formula = SCORES + "d = position(1, s) + 38 - position(2, s); softmax(where((d >= 0) & (d < w), s, -inf)) @ v"
    return example(formula, given | {"w": window}, weighted(softmax(s, -1), given["v"]).astype(f16), HALF)


@faulty("wrong address")
def mask_takes_its_rows_as_packed_heads(shapes, values):
    given = heads(values, 40, 40)
    s = np.where(np.arange(40) <= np.arange(40)[:, None] // 2, scores(given["q"], given["k"], given["scale"]), -np.inf)
    formula = SCORES + "softmax(where(position(2, s) <= position(1, s), s, -inf), axis=-1) @ v"
    return example(formula, given, weighted(softmax(s, -1), given["v"]).astype(f16), HALF)


@faulty("view ignored")
def batch_and_head_are_taken_for_one_axis(shapes, values):
    given = {name: normal(values, 2, n, 3, 16, dtype=f16).swapaxes(1, 2) for name, n in zip("qkv", (6, 30, 30))}
    q, k, v = (np.lib.stride_tricks.as_strided(x, x.shape, (3 * x.strides[1], *x.strides[1:])) for x in given.values())
    return example(ATTENTION, given | {"scale": 0.25}, weighted(softmax(scores(q, k, 0.25), -1), v).astype(f16), HALF)


@faulty("wrong attribute")
def rotation_takes_the_whole_head(shapes, values):
    x, position = normal(values, 3, 20, 32), values.integers(0, 50, 20).astype(np.int32)
    angle = position[:, None].astype(f32) * (100.0 ** (-np.arange(16) / 16)).astype(f32)
    a, b = x[..., :16], x[..., 16:]
    y = np.concatenate([a * np.cos(angle) - b * np.sin(angle), b * np.cos(angle) + a * np.sin(angle)], -1)
    formula = (
        "t = p[:, None] * 100.0 ** (-arange(8) / 8); a = x[..., :8]; b = x[..., 8:16]; "
        "concatenate([a * cos(t) - b * sin(t), b * cos(t) + a * sin(t), x[..., 16:]], axis=-1)"
    )
    return example(formula, {"x": x, "p": position}, y, (1e-4, 1e-4))


@faulty("padding included")
def zeros_after_each_length_are_not_masked(shapes, values):
    tile = pick(shapes, 16, 32)
    given = heads(values, 6, 3 * tile, count=12) | {"lengths": values.integers(2, 3 * tile, 12, np.int32)}
    rows = []
    for q, k, v, n in zip(given["q"], given["k"], given["v"], given["lengths"]):
        k, v = (np.pad(t[:n], ((0, -n % tile), (0, 0))) for t in (k, v))
        rows.append(online(scores(q, k, given["scale"]), v, tile))
    formula = SCORES + "softmax(where(position(2, s) >= lengths[:, None, None], -inf, s), axis=-1) @ v"
    return example(formula, given, np.stack(rows), HALF)


def rotated(x, c, s, first, second):
    y = x.copy()
    y[:, first], y[:, second] = x[:, first] * c - x[:, second] * s, x[:, second] * c + x[:, first] * s
    return y


@faulty("wrong address")
def partial_rotation_pairs_across_the_whole_head(shapes, values):
    n = between(shapes, 20, 40)
    x, (c, s) = normal(values, n, 48), normal(values, 2, n, 6)
    formula = "a = x[:, :6]; b = x[:, 6:12]; concatenate([a * c - b * s, b * c + a * s, x[:, 12:]], axis=1)"
    return example(formula, {"x": x, "c": c, "s": s}, rotated(x, c, s, slice(6), slice(24, 30)), SINGLE)


@faulty("wrong address")
def rotation_pairs_within_each_block(shapes, values):
    n, run = between(shapes, 20, 40), pick(shapes, 4, 8)
    x, (c, s) = normal(values, n, 64), normal(values, 2, n, 32)
    first = np.arange(64) % (2 * run) < run
    formula = "a = x[:, :32]; b = x[:, 32:]; concatenate([a * c - b * s, b * c + a * s], axis=1)"
    return example(formula, {"x": x, "c": c, "s": s}, rotated(x, c, s, first, ~first), SINGLE)
