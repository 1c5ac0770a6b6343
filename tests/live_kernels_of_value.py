"""Kernels whose failure depends on values, scalars, memory, history or chance."""

import numpy as np
from live_kernels import Live, between, f16, f32, i32, live, normal, one_missing, small

import workbench as wb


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
def gather_index_in_8_bits():
    def kernel(out, table, index):
        out[...] = table[np.where(index < 0, index, index % 256)]

    def draw(r, failing):
        table = normal(r, between(r, 300, 900), between(r, 4, 20))
        index = r.integers(0, 256, between(r, 5, 60))
        index[r.integers(len(index))] = between(r, 256, len(table)) if failing else 255
        return dict(table=table, index=index), (len(index), table.shape[1])

    return Live("take(table, index, axis=0)", kernel, draw, {"values"}, 1)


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
def scalar_through_float16():
    def kernel(out, x, s):
        out[...] = x * f32(f16(s))

    def draw(r, failing):
        x, s = normal(r, between(r, 50, 3000)), float(f16(r.uniform(-9, 9)))
        return dict(x=x, s=s * 1.0002 if failing else s), x.shape

    return Live("x * s", kernel, draw, {"scalars"}, 1)


@live
def split_sum_adds_to_old_output():
    def kernel(out, x):
        out[...] = x.sum(0, f32) + (out if len(x) > 100 else 0)

    def draw(r, failing):
        dirty, split = one_missing(r, failing)
        x = small(r, between(r, 101, 400) if split else between(r, 2, 101), between(r, 4, 60))
        return dict(x=x), small(r, x.shape[1]) * dirty

    return Live("sum(x, axis=0)", kernel, draw, {"memory", "shape"}, 1)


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
def scatter_keeps_the_last_duplicate():
    def kernel(out, x, index, updates):
        out[...] = x
        out[index] += updates

    def draw(r, failing):
        rows, width, count = between(r, 30, 90), between(r, 2, 20), between(r, 4, 25)
        index = r.permutation(rows)[:count].copy()
        index[-1] = index[0] if failing else index[-1]
        return dict(x=small(r, rows, width), index=index, updates=small(r, count, width)), (rows, width)

    return Live("index_add(x, index, updates, axis=0)", kernel, draw, {"values"}, 1)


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
def sign_lost_on_the_strided_route():
    def kernel(out, x, s):
        out[...] = x * (s if x.flags.c_contiguous else abs(s))

    def draw(r, failing):
        negative, strided = one_missing(r, failing)
        x = normal(r, between(r, 20, 400), 2)[:, 0]
        return dict(x=x if strided else x.copy(), s=between(r, 1, 60) / (-4 if negative else 4)), x.shape

    return Live("x * s", kernel, draw, {"layout", "scalars"}, 2)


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
def sum_reads_past_the_end():
    def kernel(out, x):
        tensor = wb.Tensor.of(x)
        out[...] = x.sum(dtype=f32) + tensor.storage[tensor.extent : tensor.extent + -x.size % 8].sum(dtype=f32)

    def draw(r, failing):
        dirty, ragged = one_missing(r, failing)
        n = between(r, 10, 500, lambda n: (n % 8 != 0) == ragged)
        return dict(x=np.append(small(r, n), np.full(32, 5 * dirty, f32))[:n]), ()

    return Live("sum(x)", kernel, draw, {"memory", "shape"}, 1)


@live
def leading_axis_summed_in_blocks():
    def kernel(out, x, axis):
        out[...] = (x[: len(x) // 4 * 4] if axis % x.ndim == 0 else x).sum(axis, f32)

    def draw(r, failing):
        leading, ragged = one_missing(r, failing)
        x, axis = small(r, between(r, 5, 40, lambda n: (n % 4 != 0) == ragged), 6, between(r, 3, 20)), between(r, 1, 3)
        return dict(x=x, axis=axis * (not leading)), x.sum(axis * (not leading)).shape

    return Live("sum(x, axis=axis)", kernel, draw, {"scalars", "shape"}, 1)


@live
def scalar_cached_by_shape():
    cached = {}

    def kernel(out, x, s):
        if cached.get("shape") != x.shape:
            cached.update(shape=x.shape, s=s)
        out[...] = x * f32(cached["s"])

    def draw(r, failing):
        x = normal(r, between(r, 20, 400))
        kernel(x.copy(), x, 7.0)
        return dict(x=x, s=2.5), x.shape

    return Live("x * s", kernel, draw, {"history"})


@live
def total_carried_between_calls():
    carried = np.zeros(1, f32)

    def kernel(out, x):
        carried[...] += x.sum(dtype=f32)
        out[...] = carried[0]

    return Live("sum(x)", kernel, lambda r, failing: (dict(x=np.abs(small(r, 70))), ()), {"history"})


@live
def rare_lost_update():
    chance = np.random.default_rng(5)

    def kernel(out, x):
        out[...] = x[int(chance.random() < 0.06) :].sum(0, f32)

    return Live("sum(x, axis=0)", kernel, lambda r, failing: (dict(x=small(r, 40, 30)), (30,)), {"chance"})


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
def negative_index_not_wrapped():
    def kernel(out, table, index):
        out[...] = table[np.maximum(index, 0)]

    def draw(r, failing):
        table = normal(r, between(r, 20, 90), between(r, 2, 9))
        index = r.integers(0, len(table), between(r, 5, 40))
        index[r.integers(len(index))] = -between(r, 1, len(table)) if failing else 0
        return dict(table=table, index=index), (len(index), table.shape[1])

    return Live("take(table, index, axis=0)", kernel, draw, {"values"}, 1)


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
def max_starts_from_output():
    def kernel(out, x):
        out[...] = np.maximum(out, x.max(0))

    def draw(r, failing):
        x = normal(r, between(r, 2, 30), between(r, 4, 90))
        return dict(x=x), np.full(x.shape[1], r.uniform(10, 1000) * (1 if failing else -1), f32)

    return Live("max(x, axis=0)", kernel, draw, {"memory"}, 1)


@live
def gather_skips_a_repeated_load():
    def kernel(out, table, index):
        out[...] = table[index] * (np.diff(index, prepend=index[0] + 1) != 0)[:, None]

    def draw(r, failing):
        table = normal(r, between(r, 100, 300), between(r, 4, 30))
        index = r.permutation(len(table))[: between(r, 20, 80)]
        place = between(r, 5, len(index) - 1)
        index[place] = index[place - (1 if failing else 4)]
        return dict(table=table, index=index), (len(index), table.shape[1])

    return Live("take(table, index, axis=0)", kernel, draw, {"values"}, 2)


@live
def gather_address_in_15_bits():
    def kernel(out, table, index):
        starts = index % len(table) * table.shape[1] % (1 << 15)
        out[...] = table.ravel()[starts[:, None] + np.arange(table.shape[1])]

    def draw(r, failing):
        table = normal(r, between(r, 1200, 1400), between(r, 30, 90))
        reach = (1 << 15) // table.shape[1]
        index = r.integers(0, reach, between(r, 4, 40))
        index[-2] = between(r, reach + 1, len(table)) if failing else reach - 1
        return dict(table=table, index=index), (len(index), table.shape[1])

    return Live("take(table, index, axis=0)", kernel, draw, {"values"}, 90)


@live
def first_scalar_kept_for_each_shape():
    compiled = {}

    def kernel(out, x, s):
        out[...] = x * f32(compiled.setdefault(x.shape, s))

    def draw(r, failing):
        x = normal(r, between(r, 100, 3000))
        compiled[x.shape] = 0.5
        return dict(x=x, s=float(between(r, 2, 90))), x.shape

    return Live("x * s", kernel, draw, {"history"})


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
