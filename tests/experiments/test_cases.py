import numpy as np
import pytest

import workbench as wb
from workbench.experiments.cases.axes import tied_axes
from workbench.experiments.cases.builder import CaseBuilder


def case_of(formula, out, **shapes):
    inputs = {name: np.ones(shape, int if name == "index" else np.float32) for name, shape in shapes.items()}
    return wb.Case(formula, inputs, wb.Output.blank("float32", out))


@pytest.mark.parametrize(
    "case, groups",
    [
        (case_of("a @ b", (8, 8), a=(8, 8), b=(8, 8)), ["a0", "a1 b0", "b1"]),
        (case_of("a @ transpose(b) + c", (8, 8), a=(8, 8), b=(8, 8), c=(8,)), ["a0", "a1 b1", "b0 c0"]),
        (case_of("a + b", (1, 5), a=(1, 5), b=(1, 5)), ["a0 b0", "a1 b1"]),
        (case_of("a + b", (4, 5), a=(4, 5), b=(1, 5)), ["a0", "a1 b1"]),
        (case_of("reshape(a, (6,))", (6,), a=(2, 3)), []),
        (case_of("index_add(x, index, u)", (4, 4), x=(4, 4), index=(4,), u=(4, 4)), ["x0", "x1 u1", "index0 u0"]),
        (
            case_of("conv2d(x, w)", (3, 3, 7, 7), x=(3, 3, 9, 9), w=(3, 3, 3, 3)),
            ["x0", "x1 w1", "x2", "x3", "w0", "w2", "w3"],
        ),
    ],
)
def test_tied_axes(case, groups):
    assert [" ".join(f"{name}{axis}" for name, axis in axes) for axes in tied_axes(case).values()] == groups


def test_a_reference_function_ties_axes_too():
    case = case_of(None, (3, 5), a=(3, 4), b=(4, 5)).replace(reference=lambda a, b: a @ b)
    assert list(tied_axes(case).values()) == [(("a", 0),), (("a", 1), ("b", 0)), (("b", 1),)]


@pytest.mark.parametrize("seed", range(20))
def test_the_original_spec_rebuilds_any_view(seed):
    random = np.random.default_rng(seed)
    x = random.standard_normal(random.integers(6, 12, 3)).astype(np.float32)
    x = x[tuple(slice(random.integers(2), None, random.integers(1, 3)) for _ in range(3))]
    x = x.transpose(random.permutation(3))
    x = np.broadcast_to(x[:1], x.shape) if seed % 4 == 0 else x
    case = wb.Case("-x", {"x": x}, wb.Output.blank("float32", x.shape))
    builder = CaseBuilder(case, {})
    rebuilt, original = builder.build(builder.original).tensors["x"], case.tensors["x"]
    assert (rebuilt.strides, rebuilt.offset) == (original.strides, original.offset)
    assert np.array_equal(rebuilt.array, x)
