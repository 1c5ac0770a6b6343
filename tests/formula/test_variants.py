"""A stack of variants on a block agrees with NumPy on each whole variant."""

import numpy as np
import pytest

import workbench as wb
from workbench.formula.evaluation.evaluator import Evaluator
from workbench.formula.evaluation.variants import Variants
from workbench.formula.parse import expression
from workbench.formula.tree import substitute

random = np.random.default_rng(3)
X, W, INDEX = random.standard_normal((6, 8)), random.standard_normal((8, 8)), random.integers(0, 6, 6)


def scattered(t):
    y = X.copy()
    np.add.at(y, INDEX, t)
    return y


AROUND = {
    "t @ w": lambda t: t @ W,
    "transpose(reshape(t, (8, 6)))": lambda t: t.reshape(8, 6).T,
    "concatenate([t[:, 5:], x[:, :2], -t[:, :3]], axis=1)": lambda t: np.hstack([t[:, 5:], X[:, :2], -t[:, :3]]),
    "take(t, index, axis=0) / sum(abs(t), axis=0)": lambda t: t[INDEX] / abs(t).sum(0),
    "cumsum(pad(t, ((0, 0), (2, 0)), constant_values=3), axis=1)[:, :8]": (
        lambda t: np.pad(t, ((0, 0), (2, 0)), constant_values=3).cumsum(1)[:, :8]
    ),
    "index_add(x, index, t)": scattered,
    "take(w, argmax(t, axis=1), axis=0)": lambda t: W[t.argmax(1)],
    "take_along_axis(x, argsort(t, axis=1), axis=1)": lambda t: np.take_along_axis(X, t.argsort(1), 1),
}
CHANGED = {"x * x": X * X, "flip(x, axis=0)": X[::-1], "x + position(1, x)": X + np.arange(8)}


@pytest.mark.parametrize("around", AROUND)
def test_variants_agree_with_numpy(around):
    site = expression("tanh(x)")
    tree, block = expression(around, t=site), (range(2, 5), range(1, 7))
    case = wb.Case(None, {"x": X, "w": W, "index": INDEX}, wb.Output.blank("float32", (6, 8)))
    variants = Variants(Evaluator(case, "y"), tree, block)
    changes = [{site: expression(text)} for text in CHANGED]
    wanted = np.stack([AROUND[around](t)[2:5, 1:7].ravel() for t in CHANGED.values()])
    assert all(map(variants.can_replace, changes))
    np.testing.assert_allclose(variants.stored(changes), wanted, rtol=1e-6)
    np.testing.assert_allclose(variants.stored_alone(substitute(tree, changes[1]))[0], wanted[1], rtol=1e-6)
