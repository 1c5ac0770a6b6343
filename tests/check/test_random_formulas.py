"""Random formulas, run in plain NumPy: every float32 order passes, and damage of 50 times the real error never does."""

import os

import ml_dtypes
import numpy as np
import pytest

import workbench as wb
from workbench.check.cases import is_sound
from workbench.compare.distance import ulps

f32, f64 = np.float32, np.float64
DTYPES = (f32, np.float16, ml_dtypes.bfloat16, f64, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, f32, f32)
FIRST = int(os.environ.get("FORMULA_SEED", 0))  # set it to try 300 other formulas
HARD = (1076, 3071, 3152, 3168, 3170, 3289, 3441, 3599, 5055, 5113, 5160, 6073, 6168, 6206, 7152, 8011)
HARD += (7358, 9175, 10301, 10398, 10495, 10535, 11264)
SEEDS = range(FIRST, FIRST + 300) if FIRST else [*range(96), *HARD]
ORDERS = ("sequential", "pairwise", "blocked", "truncating")


def total(x, order):
    if order in ("pairwise", "library"):
        return np.ascontiguousarray(x).sum(-1, keepdims=True)
    if order == "blocked":
        x = np.concatenate([np.cumsum(x[..., at : at + 96], -1)[..., -1:] for at in range(0, x.shape[-1], 96)], -1)
    return np.cumsum(x, -1)[..., -1:]


def product(a, b, order):
    if order == "library":
        return a @ b
    if order != "truncating" or a.dtype != f32:
        return total(a[:, None, :] * b.T, order)[..., 0]
    result = np.zeros((len(a), b.shape[1]), f32)
    for k in range(len(b)):  # a matrix unit's adder cuts each partial sum toward zero
        exact = result + np.outer(a[:, k].astype(f64), b[k])
        result = exact.astype(f32)
        result = np.where(abs(result) > abs(exact), np.nextafter(result, f32(0)), result)
    return result


def mean(x, order):
    return total(x, order) / x.shape[-1]


def softmax(x, order):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / total(e, order)


def layer_norm(x, order):
    d = x - mean(x, order)
    return d / np.sqrt(mean(d * d, order) + 1e-5)


def newton(x):
    x, y = 1.5 + np.tanh(x) / 4, 0.5
    for _ in range(10):
        y = y * (2 - x * y)
    return y


# Each step keeps the shape of `t`. `b` has that shape too, and `o` is the order.
STEPS = {
    "t + b": lambda t, b, o: t + b,
    "t * b": lambda t, b, o: t * b,
    "t * 0.37 - b": lambda t, b, o: t * 0.37 - b,
    "t + tanh(t)": lambda t, b, o: t + np.tanh(t),
    "t - 0.9 * t": lambda t, b, o: t - 0.9 * t,
    "t / (1 + abs(b))": lambda t, b, o: t / (1 + abs(b)),
    "sqrt(t * t + 1)": lambda t, b, o: np.sqrt(t * t + 1),
    "log1p(abs(t))": lambda t, b, o: np.log1p(abs(t)),
    "maximum(t, b)": lambda t, b, o: np.maximum(t, b),
    "(t + 300) - 300": lambda t, b, o: (t + 300) - 300,
    "t - mean(t, -1, True)": lambda t, b, o: t - mean(t, o),
    "abs(t) / mean(abs(t) + 0.01, -1, True)": lambda t, b, o: abs(t) / mean(abs(t) + 0.01, o),
    "t * rsqrt(mean(t * t, -1, True) + 1e-6)": lambda t, b, o: t * (1 / np.sqrt(mean(t * t, o) + 1e-6)),
    "(t - mean(t, -1, True)) / sqrt(var(t, -1, 0, True) + 1e-5)": lambda t, b, o: layer_norm(t, o),
    "softmax(t) * size(-1, t)": lambda t, b, o: softmax(t, o) * t.shape[-1],
    "1.5 + tanh(t) / 4; u = 0.5" + "; u = u * (2 - t * u)" * 10 + "; t = u": lambda t, b, o: newton(t),
}
ENDS = {
    "t": lambda t, w, o: t,
    "sum(t, -1)": lambda t, w, o: total(t, o)[:, 0],
    "mean(t * t, -1)": lambda t, w, o: mean(t * t, o)[:, 0],
    "cumsum(t, -1)": lambda t, w, o: np.cumsum(t, -1),
    "t @ w": lambda t, w, o: product(t, w, o),
    "softmax(t) @ w": lambda t, w, o: product(softmax(t, o), w, o),
}


class Problem:
    def __init__(self, seed):
        self.random = r = np.random.default_rng(seed)
        depth, length = [(1, 20000), (2, 4096), (4, 700), (8, 130), (14, 24), (1, 3000)][r.integers(6)]
        self.steps = list(r.choice(list(STEPS), r.integers(depth // 2, depth + 1)))
        while sum(";" in step for step in self.steps) > 2:
            self.steps.remove(list(STEPS)[-1])
        self.end, self.dtype = str(r.choice(list(ENDS))), np.dtype(DTYPES[seed % len(DTYPES)])
        self.formula = "; ".join(["t = a", *(f"t = {step}" for step in self.steps), self.end])
        stored = self.dtype if self.dtype.itemsize > 1 else f32
        a, b = r.standard_normal((2, 12, length)) * r.choice([0.05, 1, 3])
        a, w = a + r.choice([0, 0, 1, 50]), r.standard_normal((length, 6)) + r.choice([0, 1])
        self.inputs = {"a": a.astype(stored), "b": b.astype(stored), "w": w.astype(stored)}

    def run(self, a, b, w, order="pairwise"):
        t = a
        for step in self.steps:
            t = STEPS[step](t, b, order)
        return ENDS[self.end](t, w, order)

    def in_dtype(self, working, order="pairwise"):
        return self.run(*(x.astype(working) for x in self.inputs.values()), order)

    def reference(self, a, b, w):
        return self.run(*(x.astype(np.promote_types(f32, x.dtype)) for x in (a, b, w)), "library")

    def cases(self, y, exact):
        yield "formula", wb.Case(self.formula, self.inputs, y)
        yield "reference", wb.Case(None, self.inputs, y, reference=self.reference)
        yield "golden", wb.Case(None, self.inputs, y, golden=exact.astype(f64).astype(self.dtype))


@pytest.mark.parametrize("seed", SEEDS)
@np.errstate(all="ignore")
def test_every_order_passes_and_no_damage_does(seed):
    problem = Problem(seed)
    working = f64 if problem.dtype == f64 else f32
    exact = problem.in_dtype(np.longdouble)
    for order in ORDERS:
        y = np.ascontiguousarray(problem.in_dtype(working, order).astype(problem.dtype))
        assert is_sound(wb.Case(problem.formula, problem.inputs, y)), (order, problem.formula)
        if "(t + 300) - 300" not in problem.steps:  # a reference that does this may mean the rounding
            assert is_sound(wb.Case(None, problem.inputs, y, reference=problem.reference)), (order, problem.formula)

        errors = abs(y.astype(f64) - exact).astype(f64)
        finite = np.flatnonzero(np.isfinite(errors))
        step = 50 * errors.flat[finite].max(initial=0)
        if not step or abs(exact).max() < 1e-20:  # constant rows were cancelled, and this order happened to be exact
            continue
        damaged, place = y.copy(), problem.random.choice(finite)
        damaged.flat[place] = f64(y.flat[place]) + step * problem.random.choice([-1, 1])
        if ulps(damaged, y).max() > 1:  # one step may be the rounding of a golden
            for evidence, case in problem.cases(damaged, exact):
                assert not is_sound(case), (order, evidence, problem.formula)
