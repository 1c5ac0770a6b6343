"""Recurrences and running statistics that are worked out a chunk at a time, with a fault between the chunks."""

import numpy as np

from kernels.parts import between, example, f32, faulty, normal, pick, ragged

SINGLE = (1e-4, 1e-4)
SELECTIVE_SCAN = "decay = exp(-dt[:, :, None] * a); h = fold(dt[:, :, None] * x, decay, h0[:, None], axis=1); h * c"
LINEAR_ATTENTION = (
    "g = cumsum(gate, axis=1); (tril(exp(g[:, :, None] - g[:, None, :])) * (q @ swapaxes(k, -1, -2))) @ v"
)


def chunked_scan(x, decay, state, size, carry=lambda state, whole, own: whole * state + own, enter=np.multiply):
    """Steps are along axis 1. A chunk is scanned from zero, and then given the state that enters it."""
    result = np.empty_like(x)
    for start in range(0, x.shape[1], size):
        own, whole = np.zeros_like(state), np.ones_like(state)
        for t in range(start, min(start + size, x.shape[1])):
            own, whole = own * decay[:, t] + x[:, t], whole * decay[:, t]
            result[:, t] = own + enter(whole, state)
        state = carry(state, whole, own)
    return result


def selective_scan(shapes, values, keeps_start=True, **faults):
    size = pick(shapes, 16, 32)
    n = ragged(shapes, size)
    x, c, h0 = normal(values, 3, n, 8), normal(values, 3, n, 8), normal(values, 3, 8)
    dt, a = values.uniform(0.01, 0.1, (3, n)).astype(f32), values.uniform(0.2, 1, 8).astype(f32)
    h = chunked_scan(dt[..., None] * x, np.exp(-dt[..., None] * a), h0 * keeps_start, size, **faults)
    return example(SELECTIVE_SCAN, {"x": x, "dt": dt, "a": a, "c": c, "h0": h0}, h * c, SINGLE)


@faulty("wrong merge")
def state_is_not_decayed_between_chunks(shapes, values):
    return selective_scan(shapes, values, carry=lambda state, whole, own: state + own)


@faulty("wrong merge")
def state_is_not_decayed_within_a_chunk(shapes, values):
    return selective_scan(shapes, values, enter=lambda whole, state: state)


@faulty("wrong merge")
def state_holds_only_the_last_chunk(shapes, values):
    return selective_scan(shapes, values, carry=lambda state, whole, own: own)


@faulty("stale state")
def initial_state_is_ignored(shapes, values):
    return selective_scan(shapes, values, keeps_start=False)


def linear_attention(shapes, values, decays_keys=True, decays_state=True):
    size = pick(shapes, 8, 16)
    q, k, v = (normal(values, 2, 4 * size, 8) for _ in range(3))
    gate = -values.uniform(0.01, 0.1, (2, 4 * size)).astype(f32)
    state, y = np.zeros((2, 8, 8), f32), np.empty_like(v)
    for part in (slice(start, start + size) for start in range(0, 4 * size, size)):
        g = np.cumsum(gate[:, part], 1)[..., None]
        within = np.tril(np.exp(g - g.swapaxes(1, 2))) * (q[:, part] @ k[:, part].swapaxes(1, 2))
        y[:, part] = within @ v[:, part] + q[:, part] * np.exp(g) @ state
        keys = k[:, part] * (np.exp(g[:, -1:] - g) if decays_keys else 1)
        state = state * (np.exp(g[:, -1:]) if decays_state else 1) + keys.swapaxes(1, 2) @ v[:, part]
    return example(LINEAR_ATTENTION, {"q": q, "k": k, "v": v, "gate": gate}, y, SINGLE)


@faulty("wrong merge")
def keys_are_not_decayed_to_the_end_of_their_chunk(shapes, values):
    return linear_attention(shapes, values, decays_keys=False)


@faulty("wrong merge")
def matrix_state_is_not_decayed(shapes, values):
    return linear_attention(shapes, values, decays_state=False)


def merged_variance(shapes, values, between_tiles):
    size = pick(shapes, 16, 32)
    x = normal(values, between(shapes, 40, 60), ragged(shapes, size))
    count, mean, squares = 0, f32(0), f32(0)
    for tile in np.split(x, range(size, x.shape[1], size), axis=1):
        n, delta = tile.shape[1], tile.mean(1) - mean
        squares = squares + tile.var(1) * n + between_tiles(delta, n)
        mean, count = mean + delta * n / (count + n), count + n
    return example("var(x, axis=1)", {"x": x}, squares / count, SINGLE)


@faulty("wrong merge")
def variances_are_merged_without_their_means(shapes, values):
    return merged_variance(shapes, values, lambda delta, n: 0)


@faulty("wrong merge")
def variances_are_merged_without_their_shares(shapes, values):
    return merged_variance(shapes, values, lambda delta, n: delta * delta * n)


def delta_rule(q, k, v, g, beta):
    state, outputs = np.zeros((2, 8, 8), f32), []
    for t in range(len(q)):
        state = state * np.exp(g[t])[:, None, None]
        change = (v[t] - np.einsum("hvk,hk->hv", state, k[t])) * beta[t][:, None]
        state = state + change[:, :, None] * k[t][:, None, :]
        outputs.append(np.einsum("hvk,hk->hv", state, q[t]))
    return np.stack(outputs)


@faulty("wrong formula or stale state")
def each_chunk_of_a_loop_starts_afresh(shapes, values):
    given = {name: normal(values, 40, 2, 8) / 3 for name in "qkv"}
    given |= {
        "g": -values.uniform(0.01, 0.2, (40, 2)).astype(f32),
        "beta": values.uniform(0.1, 0.9, (40, 2)).astype(f32),
    }
    y = np.concatenate([delta_rule(*(x[start : start + 8] for x in given.values())) for start in range(0, 40, 8)])
    return example(None, given, y, SINGLE, reference=delta_rule)


@faulty("padding included")
def last_chunk_decays_the_state_as_if_it_were_whole(shapes, values):
    size = pick(shapes, 16, 32)
    x, decay = normal(values, 40, ragged(shapes, size), 8), values.uniform(0.95, 0.99, (40, 1, 8)).astype(f32)
    padded = np.pad(x, ((0, 0), (0, -x.shape[1] % size), (0, 0)))
    states = chunked_scan(padded, np.broadcast_to(decay, padded.shape), np.zeros((40, 8), f32), size)
    return example("fold(x, decay, 0, axis=1)[:, -1]", {"x": x, "decay": decay}, states[:, -1], SINGLE)


@faulty("wrong merge")
def lanes_add_their_sums_without_a_rescale(shapes, values):
    lanes = pick(shapes, 16, 32)
    x = normal(values, 20, lanes * between(shapes, 3, 6))
    own = x.reshape(20, -1, lanes)
    total = np.exp(own - own.max(1, keepdims=True)).sum((1, 2))
    return example("softmax(x, axis=1)", {"x": x}, np.exp(x - x.max(1, keepdims=True)) / total[:, None], SINGLE)


@faulty("wrong merge")
def each_splits_maximum_is_scaled_again(shapes, values):
    x, scale = normal(values, 20, 32 * between(shapes, 2, 4)), float(values.uniform(0.4, 0.7))
    parts = (x * f32(scale)).reshape(20, -1, 32)
    top = parts.max(-1, keepdims=True)
    terms = (np.exp(parts - top) * np.exp(top * f32(scale))).reshape(x.shape)
    return example("softmax(x * scale, axis=1)", {"x": x, "scale": scale}, terms / terms.sum(1, keepdims=True), SINGLE)
