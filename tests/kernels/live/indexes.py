"""Gathers and scatters that fail on some indexes."""

import numpy as np

from kernels.live.parts import Live, between, live, normal, small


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
