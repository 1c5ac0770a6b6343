"""Kernels in plain NumPy that fail only under some condition, each with a way to draw cases on either side of it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import workbench as wb
from workbench.solve.soundness import reproduces

f16, f32, i32 = np.float16, np.float32, np.int32
LIVE = {}


@dataclass
class Live:
    formula: str
    kernel: Callable
    draw: Callable  # from a generator and whether to fail: the inputs, and the output view or its shape
    depends_on: set
    smallest: int | None = None  # output elements; None where failure is not a property of the case

    def case(self, random, failing):
        inputs, out = self.draw(random, failing)
        if isinstance(out, str):
            return wb.Case(self.formula, inputs, inputs[out], inplace=out).with_inputs()
        out = out if isinstance(out, np.ndarray) else np.full(out, -77, next(iter(inputs.values())).dtype)
        return wb.Case(self.formula, inputs, out, before=out).with_inputs()

    def dump(self, random):
        device = wb.backend(self.kernel)
        case = self.case(random, True)
        return next(run for run in (device.run(case).case for _ in range(300)) if not reproduces(run, self.formula))


def shortfalls(live, seed):
    random = np.random.default_rng(seed)
    found = wb.investigate(live.dump(random), live.kernel, seed=seed)
    # Many defects need a second row in order to show, and then the shape is named too.
    lenient = found.rule and any(condition.incidental for clause in found.rule.clauses for condition in clause)
    named = set(found.depends_on) - ({"shape"} - live.depends_on if lenient else set())
    problems = [f"depends on {found.depends_on}"] * (named != live.depends_on)
    problems += [f"{found.runs} runs"] * (found.runs > 500)
    if live.smallest is not None:
        elements = found.minimal.outputs["y"].size
        misses = sum(found.fails(live.case(random, n % 2 == 0)) != (n % 2 == 0) for n in range(40))
        problems += [f"shrunk to {elements}"] * (elements > live.smallest) + [f"{misses} mispredicted"] * bool(misses)
        problems += ["not confirmed"] * (not found.rule.confirmed)
        problems += ["the smallest case passes"] * (wb.diagnose(found.minimal, budget=2).verdict == "correct")
    return problems, found


def live(build):
    LIVE[build.__name__] = build
    return build


def between(r, low, high, wanted=lambda n: True):
    return next(n for n in iter(lambda: int(r.integers(low, high)), None) if wanted(n))


def normal(r, *shape, dtype=f32):
    return r.standard_normal(shape).astype(dtype)


def small(r, *shape):
    return r.integers(1, 9, shape).astype(f32) * r.choice(np.array([-1, 1], f32), shape)


def one_missing(r, failing, count=2):
    """Which of a conjunction's conditions hold: all of them, or all but one."""
    missing = -1 if failing else r.integers(count)
    return [n != missing for n in range(count)]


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
def leading_axis_summed_in_blocks():
    def kernel(out, x, axis):
        out[...] = (x[: len(x) // 4 * 4] if axis % x.ndim == 0 else x).sum(axis, f32)

    def draw(r, failing):
        leading, ragged = one_missing(r, failing)
        x, axis = small(r, between(r, 5, 40, lambda n: (n % 4 != 0) == ragged), 6, between(r, 3, 20)), between(r, 1, 3)
        return dict(x=x, axis=axis * (not leading)), x.sum(axis * (not leading)).shape

    return Live("sum(x, axis=axis)", kernel, draw, {"scalars", "shape"}, 1)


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
