"""The evaluator against NumPy, Python's integers and fractions, on blocks and on scattered points."""

import math
import operator
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from workbench.case import Case, Output
from workbench.errors import InputError
from workbench.formula.evaluation.emulate import emulate
from workbench.formula.evaluation.evaluator import Evaluator
from workbench.formula.evaluation.selection import blocks, scattered
from workbench.formula.program import bind

RANDOM = np.random.default_rng(0)
X, V = RANDOM.normal(size=(3, 4, 10))[:, :, ::2], RANDOM.normal(size=5)
M, ROWS = RANDOM.normal(size=(6, 5)).T, np.array([2, 0, 2, -1])
EMPTY, POINT, FLAGS = np.zeros((3, 0)), np.array(2.5), X > 0
INPUTS = {"x": X, "v": V, "m": M, "rows": ROWS, "empty": EMPTY, "point": POINT, "flags": FLAGS, "s": 0.3, "k": 1}


def run(formula, inputs, dtype, shape, **details):
    case = Case(formula, inputs, Output.blank(dtype, shape), **details)
    return emulate(case)["y"].data.reshape(shape)


def added(x, index, updates):
    x = x.copy()
    np.add.at(x, index, updates)
    return x


LIKE_NUMPY = {
    "x * v + s": X * V + 0.3,
    "-x ** 2 // 0.25 % 3": -(X**2) // 0.25 % 3,
    "where(x > v, x, np.maximum(v, 0))": np.where(X > V, X, np.maximum(V, 0)),
    "clip(x, -0.5, v * v)": np.clip(X, -0.5, V * V),
    "x.clip(max=0)": X.clip(max=0),
    "round(x * 9, 1)": np.round(X * 9, 1),
    "(0 < x < 1) + flags": ((X > 0) & (X < 1)) * 1 + FLAGS,
    "sum(x)": X.sum(),
    "x.sum(k)": X.sum(1),
    "sum(flags, axis=(0, -1), keepdims=True)": FLAGS.sum((0, -1), keepdims=True),
    "sum(x, axis=())": X,
    "sum(x * 9, dtype=int8)": (X * 9).sum(dtype=np.int8),
    "mean(x, 0) * prod(x, axis=0)": X.mean(0) * X.prod(0),
    "max(x, axis=(1, 2)) - min(x)": X.max((1, 2)) - X.min(),
    "var(x, 1, ddof=1) + std(x)": X.var(1, ddof=1) + X.std(),
    "argmax(x) + argmin(x, axis=1)": X.argmax() + X.argmin(1),
    "any(flags, 0) & ~all(flags, 0)": FLAGS.any(0) & ~FLAGS.all(0),
    "count_nonzero(flags, 2)": np.count_nonzero(FLAGS, 2),
    "cumsum(x, 1) + cumprod(x, 0)": X.cumsum(1) + X.cumprod(0),
    "cumsum(x)": np.cumsum(X),
    "cummax(flags, 1)": np.maximum.accumulate(FLAGS, 1),
    "cumsum(v, reverse=True, exclusive=True)": V[::-1].cumsum()[::-1] - V,
    "sort(x, 0) + argsort(x)": np.sort(X, 0) + np.argsort(X),
    "x @ m": X @ M,
    "v @ m + (x @ v).sum()": V @ M + (X @ V).sum(),
    "v @ v": V @ V,
    "m.T @ swapaxes(x, 1, 2)": M.T @ X.swapaxes(1, 2),
    "x[:, None] @ swapaxes(x, 1, 2)": X[:, None] @ X.swapaxes(1, 2),
    "outer(v, rows)": np.outer(V, ROWS),
    "transpose(x, (2, 0, 1))": X.transpose(2, 0, 1),
    "x.transpose(2, 0, 1).reshape(-1, 6)": X.transpose(2, 0, 1).reshape(-1, 6),
    "moveaxis(x, 0, -1)": np.moveaxis(X, 0, -1),
    "x[1, ::-2, 1:]": X[1, ::-2, 1:],
    "x[..., k]": X[..., 1],
    "x[rows]": X[ROWS],
    "x[:, rows]": X[:, ROWS],
    "flip(x, 1) + roll(x, 2, 2)": np.flip(X, 1) + np.roll(X, 2, 2),
    "concatenate([x, flags], axis=1)": np.concatenate([X, FLAGS], 1),
    "stack([v, v * 2], dim=1)": np.stack([V, V * 2], 1),
    "take(x, rows, axis=1)": X.take(ROWS, 1),
    "take(x, rows)": X.take(ROWS),
    "take_along_axis(x, argsort(x, 1), 1)": np.sort(X, 1),
    "index_add(x, rows, s, 0)": added(X, ROWS, 0.3),
    "tril(x, 1) - triu(x)": np.tril(X, 1) - np.triu(X),
    "tile(m, (2, 1, 3))": np.tile(M, (2, 1, 3)),
    "repeat(x, 3, axis=1)": X.repeat(3, 1),
    "repeat(m, 2)": M.repeat(2),
    "pad(m, ((1, 2), (0, 3)), constant_values=s)": np.pad(M, ((1, 2), (0, 3)), constant_values=0.3),
    "pad(v, 2)": np.pad(V, 2),
    **{f"pad(m, (7, 12), {mode!r})": np.pad(M, (7, 12), mode) for mode in ("edge", "wrap", "reflect", "symmetric")},
    "pad(v, 9, multiple=4)": np.pad(V, (0, 3), constant_values=9),
    "dilate(v, 2)": np.insert(V, [1, 2, 3, 4], 0),
    "einsum('abk,kn->nab', x, m)": np.einsum("abk,kn->nab", X, M),
    "einsum('abk,ack->abc', x, x)": np.einsum("abk,ack->abc", X, X),
    "einsum('abk,k,kn->a', x, v, m)": np.einsum("abk,k,kn->a", X, V, M),
    "softmax(x, 1)": np.exp(X) / np.exp(X).sum(1, keepdims=True),
    "logsumexp(x, 1)": np.log(np.exp(X).sum(1)),
    "logsumexp(v - inf)": -np.inf,
    "v[[0, 3]] * [1, s]": V[[0, 3]] * [1, 0.3],
    "sum(empty, 1) + prod(empty, 1)": np.ones(3),
    "empty @ empty.T": np.zeros((3, 3)),
    "cumsum(empty, 1) * 2": EMPTY,
    "sum(point) * point": np.array(6.25),
    "t = x + 1; u = t * t; u - t": (X + 1) ** 2 - (X + 1),
}  # fmt: skip


@pytest.mark.parametrize("formula", LIKE_NUMPY)
def test_whole_blocks_and_points_agree_with_numpy(formula):
    expected = np.asarray(LIKE_NUMPY[formula], np.float64)
    np.testing.assert_allclose(run(formula, INPUTS, "float64", expected.shape), expected, rtol=1e-12, atol=1e-13)
    check_selections(Case(formula, INPUTS, Output.blank("float64", expected.shape)), expected)


def check_selections(case, expected):
    tree = bind(case, case.formula)["y"]
    assert Evaluator(case, "y").type(tree).shape == expected.shape
    if expected.size and expected.shape:
        with np.errstate(all="ignore"):
            positions = RANDOM.integers(0, expected.size, 7)
            at_points = Evaluator(case, "y").stored(tree, scattered(expected.shape, positions))
            in_blocks = [Evaluator(case, "y").stored(tree, block).ravel() for _, block in blocks(expected.shape, 7)]
        np.testing.assert_allclose(at_points.ravel(), expected.ravel()[positions], rtol=1e-12, atol=1e-13)
        np.testing.assert_allclose(np.concatenate(in_blocks), expected.ravel(), rtol=1e-12, atol=1e-13)


@pytest.mark.parametrize("seed", range(25))
def test_random_windows_agree_with_pytorch(seed):
    torch, random = pytest.importorskip("torch"), np.random.default_rng(seed)
    rank, groups = seed % 3 + 1, int(random.integers(1, 3))
    kernel, stride, dilation = (tuple(random.integers(1, top, rank).tolist()) for top in (4, 4, 3))
    x = random.normal(size=(2, 2 * groups, *random.integers(5, 8, rank)))
    w, bias = random.normal(size=(2 * groups, 2, *kernel)), random.normal(size=2 * groups)
    window = {"stride": stride, "padding": tuple(int(random.integers(0, k // 2 + 1)) for k in kernel)}
    pool = window | {"kernel_size": kernel, "ceil_mode": bool(seed % 2)}
    filtering = window | {"dilation": dilation, "groups": groups}
    for name, operands, options in [
        ("conv", {"x": x, "w": w, "bias": bias}, filtering),
        ("max_pool", {"x": x}, pool | {"dilation": dilation}),
        ("avg_pool", {"x": x}, pool | {"count_include_pad": bool(seed % 4 > 1)}),
    ]:
        expected = getattr(torch.nn.functional, f"{name}{rank}d")(*map(torch.from_numpy, operands.values()), **options)
        formula = f"{name}{rank}d({', '.join([*operands, *(f'{key}={value}' for key, value in options.items())])})"
        check_selections(Case(formula, operands, Output.blank("float64", expected.shape)), expected.numpy())


def wrapped(n, dtype):
    info = np.iinfo(dtype)
    return (n - info.min) % (info.max - info.min + 1) + info.min


INTEGER_FORMULAS = {
    "a * b + a": lambda a, b: a * b + a,
    "a * b // 7": lambda a, b: a * b // 7,
    "(a + b) >> 1": lambda a, b: (a + b) >> 1,
    "a % (b | 1) - a // (b | 1)": lambda a, b: a % (b | 1) - a // (b | 1),
    "trunc_divide(a, b | 1)": lambda a, b: math.trunc(Fraction(a, b | 1)),
    "fmod(a, b | 1)": lambda a, b: a - math.trunc(Fraction(a, b | 1)) * (b | 1),
    "a ** 3 % 1000003": lambda a, b: a**3 % 1000003,
    "a ** 5": lambda a, b: a**5,
    "abs(a) > -b": lambda a, b: abs(a) > -b,
    "maximum(a - b, 0) ^ ~a": lambda a, b: max(a - b, 0) ^ ~a,
    "(a << (b & 63)) >> 60": lambda a, b: (a << (b & 63)) >> 60,
    "gcd(a, b)": math.gcd,
    "clip(a * 3, -100, b)": lambda a, b: min(max(a * 3, -100), b),
    "int8(a) * b // 2": lambda a, b: wrapped(a, np.int8) * b // 2,
    "where(a < b, a * a, b) // 3 + sign(a)": lambda a, b: (a * a if a < b else b) // 3 + (a > 0) - (a < 0),
}


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.int64, np.uint64])
def test_integers_are_exact_until_stored(dtype):
    info = np.iinfo(dtype)
    edges = np.array([info.min, info.max, 0, 1, info.max - 1], dtype)
    a, b = (
        np.concatenate([e, RANDOM.integers(info.min, info.max, 25, dtype)])
        for e in (edges.repeat(5), np.tile(edges, 5))
    )
    for formula, exact in INTEGER_FORMULAS.items():
        expected = [wrapped(int(exact(p, q)), dtype) for p, q in zip(a.tolist(), b.tolist())]
        assert run(formula, {"a": a, "b": b}, dtype, a.shape).tolist() == expected, formula
    totals = {"sum(a) // 3": sum(a.tolist()) // 3, "(a @ b) >> 9": sum(map(operator.mul, a.tolist(), b.tolist())) >> 9}
    totals |= {"prod(a | 1)": math.prod((a | 1).tolist()), "cumprod(a | 1)[-1]": math.prod((a | 1).tolist())}
    for formula, exact in (totals | {"cumsum(a)[-1] // 5": sum(a.tolist()) // 5}).items():
        assert run(formula, {"a": a, "b": b}, dtype, ()).item() == wrapped(exact, dtype), formula


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16, np.float32])
def test_real_arithmetic_is_rounded_once(dtype):
    a, b, c = RANDOM.normal(size=(3, 300)).astype(dtype)
    for formula, exact in {"a * b + c": lambda a, b, c: a * b + c, "(a - b) / c": lambda a, b, c: (a - b) / c}.items():
        result = run(formula, {"a": a, "b": b, "c": c}, dtype, a.shape)
        others = [np.nextafter(result, dtype(side)) for side in (-np.inf, np.inf)]
        for row in zip(a, b, c, result, *others):
            *operands, ours, below, above = (Fraction(float(value)) for value in row)
            truth = exact(*operands)
            assert abs(ours - truth) <= min(abs(below - truth), abs(above - truth))


def test_a_float_stored_as_an_integer_truncates():
    assert run("x / 2", {"x": np.int32([-7, 7, 2**31 - 1])}, "int32", (3,)).tolist() == [-3, 3, 2**30 - 1]


STORAGE, OLD = np.arange(12, dtype=np.float32), np.full(12, -1, np.float32)
N = None  # not predictable
EDITS = {
    "view(a, strides=(3, 1))": [1, 2, 3, -1, 4, 5, 6, -1],
    "view(a, offset=8)": [8, 9, 10, -1, N, N, N, -1],
    "remap(a, index() // 2 * 2, axis=1)": [1, 1, 3, -1, 7, 7, 9, -1],
    "store(a, strides=(3, 1))": [1, 2, 3, 7, 8, 9, -1, -1],
    "store(pad(a, 0, multiple=4))": [1, 2, 3, 0, 7, 8, 9, 0],
    "where(position(-1) < size(-1) // 2 * 2, a, unwritten)": [1, 2, -1, -1, 7, 8, -1, -1],
    "where(position() == 4, garbage, a + before)": [0, 1, 2, -1, 6, N, 8, -1],
    "sum(a, axis=1, keepdims=True, times=index() < length() - 1)": [3, 3, 3, -1, 15, 15, 15, -1],
    "bitcast(a, int32) >> 23": [127, 128, 128, -1, 129, 130, 130, -1],
    "sum(a * 0 + [2048, 1, 1], 1, True, accumulate=float16)": [2048, 2048, 2048, -1] * 2,
    "sum(a * 0 + [2048, 1, 1], 1, True, accumulate=float16, order='reverse')": [2050, 2050, 2050, -1] * 2,
}


@pytest.mark.parametrize("formula", EDITS)
def test_spellings_of_edits(formula):
    old = OLD[:8].copy().reshape(2, 4)[:, :3]
    case = Case("a", {"a": STORAGE.reshape(2, 6)[:, 1:4]}, old, before=old)
    assert emulate(case, formula)["y"].tolist() == EDITS[formula]


@pytest.mark.parametrize(
    "formula",
    ["x + m", "x @ x", "sum(x, 3)", "take(v, rows * 9)", "take(v, v)", "reshape(x, (7,))", "max(empty, 1)", "z", "x"],
)
def test_a_formula_that_does_not_fit_is_refused(formula):
    with pytest.raises(InputError):
        run(formula, INPUTS, "float32", (4,) if "take" in formula else (3,))
