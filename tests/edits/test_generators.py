"""Each general edit is found in a form that no kernel of the corpus has, and named by the right mechanism."""

import numpy as np
import pytest
from kernels.parts import coarse, f32, integers, normal
from numpy.lib.stride_tricks import sliding_window_view

import workbench as wb
from workbench.compare.distance import same_bits


def assert_found(formula, kernel, shapes, mechanism, summary, make=coarse):
    """The finding has this one cause, and predicts the kernel on other inputs."""

    def case(seed):
        random = np.random.default_rng(seed)
        inputs = {name: make(random, *shape) for name, shape in shapes.items()}
        return wb.Case(formula, inputs, np.ascontiguousarray(kernel(**inputs)))

    diagnosis = wb.diagnose(case(0))
    assert diagnosis.verdict == "defect", diagnosis.summary
    causes = [(cause.mechanism, cause.summary) for cause in diagnosis.finding.causes if not cause.sound]
    assert causes == [(mechanism, summary)]
    fresh = case(1)
    assert same_bits(wb.emulate(fresh, diagnosis.finding.formula)["y"], fresh.outputs["y"].storage).all()


@pytest.mark.parametrize(
    ("moved", "how"),
    [
        (lambda x: x.reshape(-1, 4, 8)[:, ::-1], "with the 4 parts of each 32 elements in reverse order"),
        (lambda x: x.reshape(-1, 4, 8).swapaxes(1, 2), "with the 4 parts of each 32 elements interleaved"),
        (lambda x: x.reshape(-1, 4, 16)[:, [0, 0, 0, 0]], "always from the first of 4 buffers of 16 elements"),
    ],
)
def test_a_digit_of_an_index_is_moved_or_lost(moved, how):
    shapes = {"x": (1024,), "b": (1024,)}
    assert_found("x + b", lambda x, b: moved(x).ravel() + b, shapes, "wrong address", f"x is read {how}")


def test_a_region_lies_on_the_diagonal_of_any_two_axes():
    def kernel(x):
        first, _, last = np.indices(x.shape)
        return np.where(first == last, x, -x)

    summary = "negative is not applied to x where position(2) - position(0) == 0"
    assert_found("-x", kernel, {"x": (24, 3, 24)}, "wrong formula", summary)


@pytest.mark.parametrize("start", [-30000.0, -10000.0])
def test_a_maximum_starts_from_a_solved_constant(start):
    def rows(random, *shape):
        return normal(random, *shape) - f32(1e5) * (random.random((shape[0], 1)) < 0.3)

    summary = f"the max starts from {start}"
    assert_found(
        "max(x, axis=1)", lambda x: x.max(1, initial=start), {"x": (60, 40)}, "padding included", summary, rows
    )


def test_old_contents_times_zero_reach_an_inner_sum():
    x = coarse(np.random.default_rng(0), 200, 16)
    before = np.random.default_rng(1).choice(f32([1, 2, np.inf]), 200)
    with np.errstate(invalid="ignore"):
        y = np.fmax(before * 0 + x.sum(1), -1)
    diagnosis = wb.diagnose(wb.Case("fmax(sum(x, axis=1), -1)", {"x": x}, y, before=before))
    assert diagnosis.finding.summary == "sum(x, axis=1) starts from the output's old contents times zero"


@pytest.mark.parametrize("shape", [(3, 20), (1, 4, 5, 9)])
def test_a_window_of_any_rank_reads_the_neighbouring_row(shape):
    rank = len(shape) - 1

    def kernel(x, w):
        rows = sliding_window_view(np.pad(x.ravel(), 1), 3).reshape(*shape, 3)
        return np.einsum("c...k,ock->o...", rows, w.reshape(2, -1, 3))[None]

    formula = f"conv{rank}d(x, w, padding={(0, 0, 1) if rank == 3 else 1})"
    shapes = {"x": (1, *shape), "w": (2, shape[0], *(1, 1, 3)[-rank:])}
    summary = "the convolution reads the neighbouring row in place of padding"
    assert_found(formula, kernel, shapes, "padding included", summary)


def test_the_output_is_one_constant():
    assert_found("x * x", lambda x: np.full_like(x, 7), {"x": (300,)}, "wrong constant", "the output is 7.0")


def test_a_mean_divides_by_a_padded_length():
    summary = "size(1, x) acts as -(-size(1, x) // 16) * 16"
    assert_found(
        "sum(x, axis=1) / size(1, x)", lambda x: x.sum(1) / f32(64), {"x": (90, 51)}, "wrong constant", summary
    )


def test_an_index_lacks_the_start_of_its_tile():
    summary = "the argmax gives an index within its 32-element tile"
    assert_found("argmax(x, axis=1)", lambda x: x.argmax(1) % 32, {"x": (90, 200)}, "wrong address", summary, normal)


def test_integers_are_computed_in_floats_throughout():
    def large(random, *shape):
        return random.integers(1 << 25, 1 << 29, shape, np.int32)

    def kernel(a, b):
        return (a.astype(f32) + b.astype(f32)).astype(np.int32)

    summary = "the integers are computed in float32"
    assert_found("a + b", kernel, {"a": (500,), "b": (500,)}, "integer through float", summary, large)


def test_the_result_keeps_an_unusual_number_of_bits():
    def kernel(x):
        return ((x * x).view(np.uint32) >> 9 << 9).view(f32)

    def short(random, *shape):
        return normal(random, *shape, dtype=np.float16).astype(f32)

    summary = "the result is rounded toward zero to 14 mantissa bits"
    assert_found("x * x", kernel, {"x": (900,)}, "intermediate precision", summary, short)


def test_integers_are_never_said_to_mishandle_nan():
    random = np.random.default_rng(0)
    x, low, high = (integers(random, 500, dtype=np.int8) for _ in range(3))
    y = np.maximum(np.minimum(x, high), low)
    diagnosis = wb.diagnose(wb.Case("clip(x, low, high)", {"x": x, "low": low, "high": high}, y))
    findings = [diagnosis.finding, *diagnosis.alternatives]
    assert "special values" not in {cause.mechanism for finding in findings for cause in finding.causes}
