"""Views and writes are found from addresses alone, so plain NumPy arrays can test them."""

import numpy as np
import pytest

from workbench import Case
from workbench.case import Tensor
from workbench.formula.evaluation.evaluator import Evaluator
from workbench.formula.parse import expression
from workbench.formula.text import to_text
from workbench.trace.recorder import Recorder


def recording(shape):
    x = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    recorder, array = Recorder(), x.copy()
    recorder.input("x", array, Tensor.of(x))
    return recorder, array, x


def values_of(recorder, array, x):
    trace = recorder.trace({"y": array})
    return Evaluator(Case(None, {"x": x}, x, trace=trace), "y").full(expression_of(trace))


def expression_of(trace):
    tree = trace.listing.program["y"]
    assert expression(to_text(tree)) is tree
    return tree


def random_view(array, random):
    for _ in range(random.integers(1, 4)):
        match random.integers(5):
            case 0:
                array = array.transpose(random.permutation(array.ndim))
            case 1 if array.ndim:
                axis = random.integers(array.ndim)
                start = random.integers(array.shape[axis])
                array = array[(slice(None),) * axis + (slice(start, None, random.choice([1, 1, 2, 3, -1])),)]
            case 2 if array.ndim:
                array = array[..., random.integers(array.shape[-1])]
            case 3 if array.flags.c_contiguous:
                array = array.reshape(2 - array.size % 2, 1, -1)
            case _:
                array = array[None]
    return array


@pytest.mark.parametrize("seed", range(4))
def test_random_views_and_writes_give_what_memory_holds(seed):
    random = np.random.default_rng(seed)
    for _ in range(40):
        recorder, array, x = recording((4, 1, 5, 6))
        for _ in range(random.integers(4)):
            part = random_view(array, random)
            node = recorder.formula("2 * part + 1", part=part)
            part[...] = 2 * part + 1
            recorder.bind(part, node)
        view = random_view(array, random)
        np.testing.assert_array_equal(values_of(recorder, view, x), view, strict=False)


@pytest.mark.parametrize(
    ("view", "text"),
    [
        (lambda x: x.T.T[:], "x"),
        (lambda x: x[..., 2:][..., :2], "x[..., 2:4]"),
        (lambda x: x[1], "x[1]"),
        (lambda x: x[:, None], "expand_dims(x, axis=1)"),
        (lambda x: x.reshape(-1).reshape(20, 6), "reshape(x, (20, 6))"),
        (lambda x: x.swapaxes(0, 1).swapaxes(1, 2), "transpose(x, axes=(1, 2, 0))"),
        (lambda x: x.view(np.int32).view(np.float32), "x"),
    ],
)
def test_views_read_as_one_step(view, text):
    recorder, array, _ = recording((4, 5, 6))
    assert to_text(recorder.node_of(view(array))) == text


def test_writes_in_a_loop_are_one_concatenation():
    recorder, array, _ = recording((3, 4))
    out = np.zeros((3, 4), np.float32)
    for row in range(3):
        recorder.bind(out[row], recorder.formula("exp(row)", row=array[row]))
    tree = recorder.node_of(out)
    assert (tree.op, len(tree.args)) == ("concatenate", 3)


def test_values_get_the_names_and_lines_of_their_code():
    recorder, array, _ = recording((3,))
    weights = np.array([1, 2, 4], np.float16)
    scaled = np.empty(3, np.float16)
    recorder.bind(scaled, recorder.formula("a * b", a=array, b=weights))
    trace = recorder.trace({"y": scaled})
    tree = expression_of(trace)
    assert (to_text(tree), list(trace.held)) == ("x * weights", ["weights"])
    assert (trace.listing.names, trace.listing.rounded) == ({tree: "scaled"}, {tree: "float16"})
    assert trace.listing.lines[tree][0].text.lstrip().startswith("recorder.bind(scaled")
