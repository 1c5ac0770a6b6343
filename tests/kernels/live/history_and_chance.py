"""Kernels whose result depends on earlier calls, or on chance."""

import numpy as np

from kernels.live.parts import Live, between, f32, live, normal, small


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
def first_scalar_kept_for_each_shape():
    compiled = {}

    def kernel(out, x, s):
        out[...] = x * f32(compiled.setdefault(x.shape, s))

    def draw(r, failing):
        x = normal(r, between(r, 100, 3000))
        compiled[x.shape] = 0.5
        return dict(x=x, s=float(between(r, 2, 90))), x.shape

    return Live("x * s", kernel, draw, {"history"})
