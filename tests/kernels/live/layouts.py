"""Kernels that fail on some strides or offsets."""

import numpy as np

import workbench as wb
from kernels.live.parts import Live, between, f16, f32, live, normal, one_missing, small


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


@live
def sign_lost_on_the_strided_route():
    def kernel(out, x, s):
        out[...] = x * (s if x.flags.c_contiguous else abs(s))

    def draw(r, failing):
        negative, strided = one_missing(r, failing)
        x = normal(r, between(r, 20, 400), 2)[:, 0]
        return dict(x=x if strided else x.copy(), s=between(r, 1, 60) / (-4 if negative else 4)), x.shape

    return Live("x * s", kernel, draw, {"layout", "scalars"}, 2)
