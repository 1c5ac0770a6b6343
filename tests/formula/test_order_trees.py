import math
from fractions import Fraction

import numpy as np
import pytest
from kernels import summing as kernels

from workbench.errors import MAX_FORMULA_LENGTH, InputError
from workbench.experiments.summation_order.trees import SumTree, common_orders, in_words, shortest, tree_of
from workbench.formula.primitives.order import Accumulator, ordered_dot, ordered_sum

SINGLE, DOUBLE = (Accumulator(np.dtype(name), False) for name in ("float32", "float64"))
X = np.random.default_rng(0).standard_normal((40, 77)).astype(np.float32)


def random_tree(terms, seed):
    random, loose, pairs = np.random.default_rng(seed), list(range(terms)), []
    while len(loose) > 1:
        pairs.append([loose.pop(random.integers(len(loose))) for _ in range(2)])
        loose.append(terms + len(pairs) - 1)
    return SumTree.of(terms, pairs)


@pytest.mark.parametrize(
    ("order", "kernel"),
    [
        ("numpy", lambda x: x.sum(-1)),
        ("kahan", kernels.kahan),
        (("bisect", 1, "sequential"), kernels.bisected),
        (("steps", 4, "exact"), lambda x: kernels.exact_adder(x, 4)),
        (("first", 72, ("lanes", 8, "sequential", "pairwise"), "sequential"), lambda x: kernels.in_lanes(x, 8)),
        (("split", 50, "sequential", "sequential"), lambda x: kernels.partial_sums(x, 50).sum(-1)),
        (("in", "float16", "sequential"), lambda x: kernels.sequential(x.astype(np.float16))),
        (("terms", "float16", "sequential"), lambda x: kernels.sequential(x.astype(np.float16).astype(np.float32))),
    ],
)
def test_an_order_adds_as_a_plain_kernel_does(order, kernel):
    assert np.array_equal(ordered_sum(X.astype(np.float64), SINGLE, order), kernel(X))


def test_a_tree_adds_and_rounds_where_it_says():
    a, b, c, d = X[:, :4].T
    wanted = (a + c).astype(np.float16).astype(np.float32) + (b + d)
    assert np.array_equal(ordered_sum(X[:, :4].astype(np.float64), SINGLE, ("tree", "0 2+h 1 3++")), wanted)


def test_exact_survives_cancellation():
    terms = np.array([[2.0**100, 1, -(2.0**100), 2.0**-30], [np.inf, 1, 2, 3]])
    assert ordered_sum(terms, DOUBLE, "exact").tolist() == [math.fsum(terms[0]), np.inf]


def test_a_fused_float64_product_is_not_rounded():
    a, b = np.random.default_rng(1).standard_normal((2, 200, 9))
    fused = ordered_dot(a, b, Accumulator(DOUBLE.dtype, True), "sequential")
    assert fused.tolist() == [kernels.fused_dot64(*pair) for pair in zip(a, b)]
    assert np.array_equal(ordered_dot(a, b, DOUBLE, "sequential"), kernels.sequential(a * b))
    exact = [float(sum(Fraction(x) * Fraction(y) for x, y in zip(*pair))) for pair in zip(a, b)]
    assert ordered_dot(a, b, Accumulator(DOUBLE.dtype, True), "exact").tolist() == exact


@pytest.mark.parametrize("terms", [2, 3, 9, 100, 3000])
def test_any_tree_has_a_spelling(terms):
    tree = random_tree(terms, terms)
    assert tree_of(shortest(tree), terms) == tree


def test_a_random_tree_of_twelve_thousand_terms_fits_in_a_formula():
    assert len(random_tree(12_000, 0).spelled()[1]) < MAX_FORMULA_LENGTH - 1000


@pytest.mark.parametrize("terms", [64, 77])
def test_regular_trees_are_spelled_briefly(terms):
    for order in list(common_orders(terms))[::5]:
        spelled = shortest(tree := tree_of(order, terms))
        assert tree_of(spelled, terms) == tree
        assert len(str(spelled)) < 130, order


def test_numpy_reads_as_lanes_and_blocks():
    assert in_words(shortest(tree_of("numpy", 1024))) == "8 lanes, blocks of 128, then pairwise"


@pytest.mark.parametrize(
    "text", ["0 1+", "0 1 2+", "0 1+1+", "0 1+2++", "0 1+3+", "0 1+2*", "h", "", "z!!", "zAAAA", 7]
)
def test_a_tree_that_is_not_the_sum_is_refused(text):
    with pytest.raises(InputError, match="tree"):
        ordered_sum(np.ones((2, 3)), SINGLE, ("tree", text))
