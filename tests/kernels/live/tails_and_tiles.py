"""Kernels that fail when a length does not fill its last block or tile."""

import numpy as np

from kernels.live.parts import Live, between, f32, live, normal, one_missing, small


def convolve(x, weight, padding):
    padded = np.pad(x, ((0, 0), (0, 0), (padding, padding), (padding, padding)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, weight.shape[2:], (2, 3))
    return np.einsum("nchwij,ocij->nohw", windows, weight, dtype=f32, casting="unsafe", optimize=True)


@live
def convolution_loses_last_channels():
    def kernel(out, x, weight):
        channels = x.shape[1] // 16 * 16 if x.shape[3] > 24 else x.shape[1]
        out[...] = convolve(x[:, :channels], weight[:, :channels], 1) if channels else 0

    def draw(r, failing):
        wide, ragged = one_missing(r, failing)
        c, w = between(r, 2, 50, lambda n: (n % 16 != 0) == ragged), between(r, 25, 40) if wide else between(r, 4, 25)
        h, o = between(r, 4, 9), between(r, 2, 5)
        return dict(x=small(r, 1, c, h, w), weight=small(r, o, c, 3, 3)), (1, o, h, w)

    return Live("conv2d(x, weight, padding=1)", kernel, draw, {"shape"}, 25)


@live
def last_block_added_twice_in_place():
    def kernel(x, s):
        x += s
        if x.size > 96:
            x[x.size - 8 : x.size // 8 * 8] += s if x.size % 8 else 0

    def draw(r, failing):
        long, ragged = one_missing(r, failing)
        n = between(r, *((97, 3000) if long else (1, 97)), lambda n: (n % 8 != 0) == ragged)
        return dict(x=normal(r, n), s=float(r.integers(1, 20)) / 4), "x"

    return Live("x + s", kernel, draw, {"shape"}, 97)


@live
def edge_tiles_not_written():
    def kernel(out, a, b):
        m, n = len(a) // 16 * 16, b.shape[1] // 32 * 32
        out[:m, :n] = a[:m].astype(f32) @ b[:, :n].astype(f32)

    def draw(r, failing):
        ragged = [(1, 0), (0, 1), (1, 1)][r.integers(3)] if failing else (0, 0)
        m, n = (between(r, 16, 130, lambda n, t=t, g=g: (n % t != 0) == g) for t, g in zip((16, 32), ragged))
        k = between(r, 4, 60)
        return dict(a=small(r, m, k), b=small(r, k, n)), (m, n)

    return Live("a @ b", kernel, draw, {"shape"}, 1)


@live
def maximum_skips_the_tail():
    def kernel(out, x):
        out[...] = x[:, : x.shape[1] // 64 * 64 if x.shape[1] > 128 else None].max(-1)

    def draw(r, failing):
        long, ragged = one_missing(r, failing)
        x = normal(
            r, between(r, 4, 30), between(r, *((129, 700) if long else (2, 128)), lambda n: (n % 64 != 0) == ragged)
        )
        x[0, -1] = 9
        return dict(x=x), (len(x),)

    return Live("max(x, axis=-1)", kernel, draw, {"shape"}, 1)


@live
def rows_left_over_by_twenty_cores():
    def kernel(out, x):
        rows = len(x) if len(x) < 20 else len(x) // 20 * 20
        out[:rows] = np.abs(x[:rows])

    def draw(r, failing):
        many, ragged = one_missing(r, failing)
        x = normal(
            r, between(r, 20, 400, lambda n: (n % 20 != 0) == ragged) if many else between(r, 1, 20), between(r, 2, 40)
        )
        return dict(x=x), x.shape

    return Live("abs(x)", kernel, draw, {"shape"}, 21)


@live
def odd_tile_left_in_its_buffer():
    def kernel(out, x):
        tiles = -(-x.size // 128)
        done = x.size if tiles % 2 == 0 or tiles == 1 else (tiles - 1) * 128
        out[:done] = -x[:done]

    def draw(r, failing):
        n = between(r, 1, 4000, lambda n: (n > 128 and -(-n // 128) % 2 == 1) == failing)
        return dict(x=normal(r, n)), (n,)

    return Live("-x", kernel, draw, {"shape"}, 257)


@live
def pooling_drops_an_odd_last_column():
    def kernel(out, x):
        padded = np.pad(x, ((0, 0), (0, 0), (0, x.shape[2] % 2), (0, x.shape[3] % 2)), constant_values=-np.inf)
        n, c, h, w = padded.shape
        columns = x.shape[3] // 2 if c > 8 else w // 2
        out[..., :columns] = padded.reshape(n, c, h // 2, 2, w // 2, 2).max((3, 5))[..., :columns]

    def draw(r, failing):
        odd, deep = one_missing(r, failing)
        c, h = between(r, 9, 30) if deep else between(r, 1, 9), between(r, 2, 12)
        w = between(r, 3, 30, lambda n: n % 2 == odd)
        return dict(x=normal(r, 2, c, h, w)), (2, c, -(-h // 2), -(-w // 2))

    return Live("max_pool2d(x, 2, ceil_mode=True)", kernel, draw, {"shape"}, 18)


@live
def norm_padded_mean():
    def kernel(out, x, w, eps):
        n = x.shape[1]
        n = -(-n // 16) * 16 if len(x) >= 48 else n
        x = x.astype(f32)
        out[...] = x / np.sqrt((x * x).sum(-1, keepdims=True) / n + f32(eps)) * w

    def draw(r, failing):
        a, b = one_missing(r, failing)
        x = normal(
            r, between(r, 48, 150) if a else between(r, 1, 48), between(r, 16, 300, lambda n: (n % 16 != 0) == b)
        )
        return dict(x=x, w=normal(r, x.shape[1]), eps=1e-5), x.shape

    return Live("x / sqrt(mean(x * x, axis=-1, keepdims=True) + eps) * w", kernel, draw, {"shape"}, 48)


@live
def one_past_a_tile():
    def kernel(out, x):
        out[...] = -x
        if x.size % 256 == 1 and x.size > 1:
            out.flat[-1] = 0

    def draw(r, failing):
        n = between(r, 1, 30) * 256 + (1 if failing else int(r.choice([0, 2, 65, 129, 255, 17])))
        return dict(x=normal(r, n)), (n,)

    return Live("-x", kernel, draw, {"shape"}, 257)


@live
def leading_axis_summed_in_blocks():
    def kernel(out, x, axis):
        out[...] = (x[: len(x) // 4 * 4] if axis % x.ndim == 0 else x).sum(axis, f32)

    def draw(r, failing):
        leading, ragged = one_missing(r, failing)
        x, axis = small(r, between(r, 5, 40, lambda n: (n % 4 != 0) == ragged), 6, between(r, 3, 20)), between(r, 1, 3)
        return dict(x=x, axis=axis * (not leading)), x.sum(axis * (not leading)).shape

    return Live("sum(x, axis=axis)", kernel, draw, {"scalars", "shape"}, 1)
