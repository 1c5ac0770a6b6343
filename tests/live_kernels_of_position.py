"""Kernels whose failure depends on shapes and layouts."""

import numpy as np
from live_kernels import Live, between, f16, f32, live, normal, one_missing, small

import workbench as wb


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
def batch_offset_in_14_bits():
    def kernel(out, a, b):
        out[...] = a @ (b[:1] if b[0].nbytes >= 1 << 14 else b)

    def draw(r, failing):
        several, large = one_missing(r, failing)
        k, batch, m = between(r, 30, 120), between(r, 2, 5) if several else 1, between(r, 2, 20)
        n = between(r, 8, 200, lambda n: (k * n >= 4096) == large)
        return dict(a=small(r, batch, m, k), b=small(r, batch, k, n)), (batch, m, n)

    return Live("a @ b", kernel, draw, {"shape"}, 2)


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
def address_rounded_down_to_32_bytes():
    def kernel(out, x):
        tensor = wb.Tensor.of(x)
        offset = tensor.offset * x.itemsize // 32 * 32 // x.itemsize
        out[...] = -wb.Tensor(x.dtype, x.shape, tensor.strides, offset, tensor.storage).array

    def draw(r, failing):
        dtype, n = (f16, f32)[r.integers(2)], between(r, 10, 900)
        offset = between(r, 0, 200, lambda n: (n * dtype().itemsize % 32 != 0) == failing)
        return dict(x=normal(r, offset + n, dtype=dtype)[offset:]), (n,)

    return Live("-x", kernel, draw, {"layout"}, 1)


@live
def either_operand_transposed():
    def kernel(out, a, b):
        a, b = (t.T.reshape(t.shape) if 0 < t.strides[0] < t.strides[1] else t for t in (a, b))
        out[...] = a - b

    def draw(r, failing):
        m, n, which = between(r, 3, 40), between(r, 3, 40), r.integers(2)
        views = [normal(r, m, n + 4)[:, :n] if r.random() < 0.5 else normal(r, m, n) for _ in "ab"]
        views[which] = normal(r, n, m).T if failing else views[which]
        return dict(zip("ab", views)), (m, n)

    return Live("a - b", kernel, draw, {"layout"}, 4)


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
def byte_count_in_16_bits():
    def kernel(out, x):
        count = x.nbytes % 65536 // x.itemsize
        out.flat[:count] = x.flat[:count]

    def draw(r, failing):
        dtype, rows = (f16, f32)[r.integers(2)], between(r, 40, 120)
        columns = between(r, 20, 1200, lambda n: (rows * n * dtype().itemsize > 65535) == failing)
        return dict(x=normal(r, rows, columns, dtype=dtype)), (rows, columns)

    return Live("x", kernel, draw, {"shape"}, 32768)


@live
def large_tensors_with_odd_rows():
    def kernel(out, a, b):
        out[...] = a * b
        out[:, -1] = out[:, -1] if a.size <= 3000 or a.shape[1] % 2 == 0 else 0

    def draw(r, failing):
        large, odd = one_missing(r, failing)
        n = between(r, 30, 200, lambda n: n % 2 == odd)
        m = between(r, 2, 200, lambda m: (m * n > 3000) == large)
        return dict(a=normal(r, m, n), b=normal(r, m, n)), (m, n)

    return Live("a * b", kernel, draw, {"shape"}, 3001)


@live
def broadcast_row_restarts_with_each_tile():
    def kernel(out, x, bias):
        out[...] = x + bias
        if bias.strides[0] == 0:
            out[64:] = x[64:]

    def draw(r, failing):
        broadcast, tall = one_missing(r, failing)
        x = normal(r, between(r, 65, 200) if tall else between(r, 2, 65), between(r, 4, 30))
        bias = np.broadcast_to(normal(r, x.shape[1]), x.shape)
        return dict(x=x, bias=bias if broadcast else bias.copy(order="C")), x.shape

    return Live("x + bias", kernel, draw, {"layout", "shape"}, 65)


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
def float16_rows_past_a_limit():
    def kernel(out, x):
        out[...] = x * x
        if x.dtype == f16 and x.shape[1] > 200:
            out[:, 200:] = 0

    def draw(r, failing):
        half, long = one_missing(r, failing)
        x = normal(
            r, between(r, 2, 20), between(r, 201, 900) if long else between(r, 5, 201), dtype=f16 if half else f32
        )
        return dict(x=x), x.shape

    return Live("x * x", kernel, draw, {"shape"}, 201)


@live
def tail_holds_fresh_garbage():
    chance = np.random.default_rng(3)

    def kernel(out, x):
        whole = x.size // 32 * 32
        out[:whole], out[whole:] = -x[:whole], chance.standard_normal(x.size - whole)

    def draw(r, failing):
        x = normal(r, between(r, 64, 3000, lambda n: (n % 32 != 0) == failing))
        return dict(x=x), x.shape

    return Live("-x", kernel, draw, {"shape"}, 1)


@live
def fifth_axis_not_walked():
    def kernel(out, x):
        out[...] = -x if x.ndim < 5 else x

    def draw(r, failing):
        x = normal(r, *r.integers(2, 5, 5 if failing else between(r, 2, 5)))
        return dict(x=x), x.shape

    return Live("-x", kernel, draw, {"shape"}, 1)


@live
def write_runs_on_to_the_end_of_its_block():
    def kernel(out, x):
        tensor = wb.Tensor.of(out)
        out[...] = x * x
        tensor.storage[tensor.extent : tensor.extent + -x.size % 16] = 0

    def draw(r, failing):
        n = between(r, 20, 900, lambda n: (n % 16 != 0) == failing)
        return dict(x=normal(r, n)), np.full(n + 64, -777, f32)[:n]

    return Live("x * x", kernel, draw, {"shape"}, 1)


@live
def matmul_unaligned_in_either_way():
    def kernel(out, a, b):
        unaligned = wb.Tensor.of(b).offset % 8 or b.strides[0] // b.itemsize % 8
        out[...] = a.astype(f32) @ (np.roll(b, 1, 0) if unaligned and len(b) > 1 else b).astype(f32)

    def draw(r, failing):
        odd = [(1, 0), (0, 1)][r.integers(2)] if failing else (0, 0)
        offset, pitch = (between(r, low, 120, lambda n, o=o: (n % 8 != 0) == o) for low, o in zip((0, 48), odd))
        m, k, n = between(r, 2, 20), between(r, 4, 30), between(r, 4, 40)
        b = small(r, offset + k * pitch)[offset:].reshape(k, pitch)[:, :n]
        return dict(a=small(r, m, k), b=b), (m, n)

    return Live("a @ b", kernel, draw, {"layout"}, 1)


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
def offset_in_16_bits():
    def kernel(out, x):
        t = wb.Tensor.of(x)
        out[...] = wb.Tensor(t.dtype, t.shape, t.strides, t.offset % 65536, t.storage).array * 2

    def draw(r, failing):
        o = between(r, 65536, 200000) if failing else between(r, 0, 65536)
        n = between(r, 4, 300)
        return dict(x=normal(r, o + n)[o:]), (n,)

    return Live("x * 2", kernel, draw, {"layout"}, 1)


@live
def square_only():
    def kernel(out, a, b):
        out[...] = a.astype(f32) @ (b.T if b.shape[0] == b.shape[1] and len(a) > 1 else b).astype(f32)

    def draw(r, failing):
        k = between(r, 4, 80)
        n = k if failing else between(r, 4, 80, lambda n: n != k)
        m = between(r, 2, 40)
        return dict(a=small(r, m, k), b=small(r, k, n)), (m, n)

    return Live("a @ b", kernel, draw, {"shape"}, 4)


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
def window_of_sizes():
    def kernel(out, x):
        out[...] = x.sum(-1, f32) if not (300 < x.shape[1] <= 700) else x[:, 1:].sum(-1, f32)

    def draw(r, failing):
        x = small(r, between(r, 2, 20), between(r, 2, 1500, lambda n: (300 < n <= 700) == failing))
        return dict(x=x), (len(x),)

    return Live("sum(x, axis=-1)", kernel, draw, {"shape"}, 1)


@live
def three_conditions():
    def kernel(out, a, b):
        out[...] = a.astype(f32) @ b.astype(f32)
        if len(a) > 32 and len(b) % 8 and not b.flags.c_contiguous:
            out[32:] = 0

    def draw(r, failing):
        p, q, t = one_missing(r, failing, 3)
        m, k, n = (
            between(r, 33, 90) if p else between(r, 2, 33),
            between(r, 8, 90, lambda n: (n % 8 != 0) == q),
            between(r, 2, 40),
        )
        return dict(a=small(r, m, k), b=small(r, n, k).T if t else small(r, k, n)), (m, n)

    return Live("a @ b", kernel, draw, {"layout", "shape"}, 66)
