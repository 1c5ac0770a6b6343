"""Kernels that fail on NaN, infinity, ties or one sign."""

import numpy as np

from kernels.live.parts import Live, between, f32, i32, live, normal, one_missing


@live
def maximum_sees_zero_padding():
    def kernel(out, x):
        out[...] = np.pad(x, ((0, 0), (0, -x.shape[1] % 32))).max(-1)

    def draw(r, failing):
        negative, ragged = one_missing(r, failing)
        x = normal(r, between(r, 4, 30), between(r, 32, 300, lambda n: (n % 32 != 0) == ragged))
        x[r.integers(len(x))] -= 9 * negative
        return dict(x=x), (len(x),)

    return Live("max(x, axis=-1)", kernel, draw, {"values", "shape"}, 1)


@live
def nan_dropped_from_first_operand():
    def kernel(out, a, b):
        out[...] = np.where(a > b, a, b)

    def draw(r, failing):
        a, b = normal(r, 2, between(r, 20, 900))
        (a if failing else b)[r.integers(len(a))] = np.nan
        a[r.integers(len(a)) * np.isfinite(a).all()] *= 1 if failing else np.inf
        return dict(a=a.copy(), b=b.copy()), a.shape

    return Live("maximum(a, b)", kernel, draw, {"values"}, 1)


@live
def argmax_takes_the_last_tie():
    def kernel(out, x):
        out[...] = x.shape[1] - 1 - x[:, ::-1].argmax(-1)

    def draw(r, failing):
        x = normal(r, between(r, 3, 20), between(r, 8, 200))
        x[1, r.choice(x.shape[1], 2, replace=False)] = 9 if failing else -9
        return dict(x=x), np.full(len(x), -777)

    return Live("argmax(x, axis=-1)", kernel, draw, {"values"}, 1)


@live
def tie_takes_the_other_operand():
    def kernel(out, a, b):
        out[...] = np.where(a >= b, a, 0)

    def draw(r, failing):
        a = normal(r, between(r, 30, 900))
        b = normal(r, a.size)
        if failing:
            i = r.integers(a.size, size=3)
            b[i] = a[i]
        return dict(a=a, b=b), a.shape

    return Live("where(a > b, a, 0)", kernel, draw, {"values"}, 1)


@live
def division_truncates():
    def kernel(out, a, b):
        out[...] = (a - np.fmod(a, b)) // b

    def draw(r, failing):
        n = between(r, 30, 500)
        return dict(a=r.integers(-999 * failing, 999, n, i32), b=r.integers(2, 99, n, i32)), (n,)

    return Live("a // b", kernel, draw, {"values"}, 1)


@live
def masked_row_becomes_nan():
    def kernel(out, x):
        e = np.exp(x.astype(f32) - x.max(-1, keepdims=True))
        out[...] = e / e.sum(-1, keepdims=True) + 0 * x.min(-1, keepdims=True)

    def draw(r, failing):
        x = normal(r, between(r, 2, 20), between(r, 8, 100))
        x[-1, -3:] = -np.inf if failing else -1e4
        return dict(x=x), x.shape

    return Live("softmax(x)", kernel, draw, {"values"}, 2)


@live
def nan_dropped_in_the_tail():
    def kernel(out, x):
        whole = x.size // 64 * 64
        out[:whole], out[whole:] = np.maximum(x[:whole], 0), np.fmax(x[whole:], 0)

    def draw(r, failing):
        x = normal(r, between(r, 128, 2000, lambda n: n % 64))
        whole = x.size // 64 * 64
        x[between(r, whole, x.size) if failing else r.integers(whole)] = np.nan
        return dict(x=x), x.shape

    return Live("maximum(x, 0)", kernel, draw, {"values", "shape"}, 1)
