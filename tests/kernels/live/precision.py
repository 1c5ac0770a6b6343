"""Kernels that fail on numbers which a narrower type cannot hold."""

import numpy as np

from kernels.live.parts import Live, between, f16, f32, i32, live, normal


@live
def softmax_overflows():
    def kernel(out, x):
        e = np.exp(x.astype(f32) - np.minimum(x.max(-1, keepdims=True), 0))
        out[...] = e / e.sum(-1, keepdims=True)

    def draw(r, failing):
        x = normal(r, between(r, 2, 20), between(r, 8, 200)) * 3
        x.flat[r.integers(x.size)] = r.uniform(95, 400) if failing else r.uniform(10, 60)
        return dict(x=x), x.shape

    return Live("softmax(x)", kernel, draw, {"values"}, 1)


@live
def scalar_through_float16():
    def kernel(out, x, s):
        out[...] = x * f32(f16(s))

    def draw(r, failing):
        x, s = normal(r, between(r, 50, 3000)), float(f16(r.uniform(-9, 9)))
        return dict(x=x, s=s * 1.0002 if failing else s), x.shape

    return Live("x * s", kernel, draw, {"scalars"}, 1)


@live
def integers_through_float32():
    def kernel(out, x):
        out[...] = np.abs(x.astype(f32).astype(np.int64))

    def draw(r, failing):
        limit = 1 << (between(r, 26, 31) if failing else between(r, 4, 25))
        x = r.integers(-limit, limit, between(r, 50, 900), i32)
        return dict(x=x), x.shape

    return Live("abs(x)", kernel, draw, {"values"}, 1)


@live
def integer_sum_saturates():
    def kernel(out, a, b):
        limits = np.iinfo(a.dtype)
        out[...] = np.clip(a.astype(np.int64) + b, limits.min, limits.max)

    def draw(r, failing):
        a, b = r.integers(-60, 60, (2, between(r, 20, 500)), np.int8)
        a[0], b[0] = (100, 100 if failing else -100) * r.choice([-1, 1], 1)
        return dict(a=a.copy(), b=b.copy()), a.shape

    return Live("a + b", kernel, draw, {"values"}, 1)


@live
def long_products_take_short_inputs():
    def kernel(out, a, b):
        if len(b) >= 1024:
            a, b = ((t.astype(f32).view(np.uint32) >> 13 << 13).view(f32) for t in (a, b))
        out[...] = a.astype(f32) @ b.astype(f32)

    def draw(r, failing):
        m, n, k = between(r, 4, 12), between(r, 4, 12), between(r, 1024, 3000) if failing else between(r, 8, 1024)
        return dict(a=normal(r, m, k), b=normal(r, k, n)), (m, n)

    return Live("a @ b", kernel, draw, {"shape", "values"}, 16)
