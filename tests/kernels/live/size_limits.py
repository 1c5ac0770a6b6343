"""Kernels that fail past a limit, or on a route that only some shapes take."""

from kernels.live.parts import Live, between, f16, f32, live, normal, one_missing, small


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
def fifth_axis_not_walked():
    def kernel(out, x):
        out[...] = -x if x.ndim < 5 else x

    def draw(r, failing):
        x = normal(r, *r.integers(2, 5, 5 if failing else between(r, 2, 5)))
        return dict(x=x), x.shape

    return Live("-x", kernel, draw, {"shape"}, 1)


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
def window_of_sizes():
    def kernel(out, x):
        out[...] = x.sum(-1, f32) if not (300 < x.shape[1] <= 700) else x[:, 1:].sum(-1, f32)

    def draw(r, failing):
        x = small(r, between(r, 2, 20), between(r, 2, 1500, lambda n: (300 < n <= 700) == failing))
        return dict(x=x), (len(x),)

    return Live("sum(x, axis=-1)", kernel, draw, {"shape"}, 1)


@live
def alpha_ignored_for_a_broadcast_row():
    def kernel(out, a, b, alpha):
        out[...] = a + b * f32(1 if len(b) < len(a) else alpha)

    def draw(r, failing):
        scaled, row = one_missing(r, failing)
        a = normal(r, between(r, 2, 30), between(r, 4, 90))
        b = normal(r, 1 if row else len(a), a.shape[1])
        return dict(a=a, b=b, alpha=between(r, 5, 40) / 4 if scaled else 1.0), a.shape

    return Live("a + alpha * b", kernel, draw, {"scalars", "shape"}, 2)
