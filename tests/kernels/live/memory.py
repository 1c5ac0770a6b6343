"""Kernels that read or write memory which is not theirs."""

import numpy as np

import workbench as wb
from kernels.live.parts import Live, between, f32, live, normal, one_missing, small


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
def split_sum_adds_to_old_output():
    def kernel(out, x):
        out[...] = x.sum(0, f32) + (out if len(x) > 100 else 0)

    def draw(r, failing):
        dirty, split = one_missing(r, failing)
        x = small(r, between(r, 101, 400) if split else between(r, 2, 101), between(r, 4, 60))
        return dict(x=x), small(r, x.shape[1]) * dirty

    return Live("sum(x, axis=0)", kernel, draw, {"memory", "shape"}, 1)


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
def max_starts_from_output():
    def kernel(out, x):
        out[...] = np.maximum(out, x.max(0))

    def draw(r, failing):
        x = normal(r, between(r, 2, 30), between(r, 4, 90))
        return dict(x=x), np.full(x.shape[1], r.uniform(10, 1000) * (1 if failing else -1), f32)

    return Live("max(x, axis=0)", kernel, draw, {"memory"}, 1)
