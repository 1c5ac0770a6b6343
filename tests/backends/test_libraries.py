"""PyTorch and ONNX Runtime. Most tests skip the worker, which has its own, to import each library only once."""

import ml_dtypes
import numpy as np
import pytest

import workbench as wb

RANDOM = np.random.default_rng(5)
A, B = RANDOM.normal(size=(2, 4, 6)).astype(np.float32)
WHOLE = RANDOM.integers(-50, 50, (4, 6), np.int32)
INDEX = np.array([3, 0, 0, 2])
IMAGE, FILTERS = RANDOM.normal(size=(1, 2, 5, 5)).astype(np.float32), np.ones((3, 2, 2, 2), np.float32)
WINDOWS = np.lib.stride_tricks.sliding_window_view(IMAGE, (2, 2), (2, 3))
INPUTS = {"a": A, "b": B, "n": WHOLE, "i": INDEX, "s": 0.1, "image": IMAGE, "filters": FILTERS}
FORMULAS = {
    "a * b + s": A * B + np.float32(0.1),
    "exp(-a) / sqrt(abs(b) + 1)": np.exp(-A) / np.sqrt(abs(B) + 1),
    "where((a > b) & (n != 3), a, -b)": np.where((A > B) & (WHOLE != 3), A, -B),
    "softmax(a, axis=0)": np.exp(A) / np.exp(A).sum(0),
    "sum(a * a, axis=-1, keepdims=True)": (A * A).sum(-1, keepdims=True),
    "mean(a)": A.mean(),
    "sum(a, axis=())": A,
    "tile(a, (2, 1))": np.tile(A, (2, 1)),
    "prod(a, axis=0)": A.prod(0),
    "a @ b.T": A @ B.T,
    "argmax(a, axis=1)": A.argmax(1),
    "argmin(a)": A.argmin(),
    "cumsum(a, axis=0)": A.cumsum(0),
    "n * n % 7 - (n ^ 5)": WHOLE * WHOLE % 7 - (WHOLE ^ 5),
    "n / 4": (WHOLE / 4).astype(np.float32),
    "clip(a, -0.5, 0.5)": A.clip(-0.5, 0.5),
    "int32(a * 10)": (A * 10).astype(np.int32),
    "concatenate([a[::-1, 1:3], b[:, ::2]], axis=1)": np.concatenate([A[::-1, 1:3], B[:, ::2]], 1),
    "swapaxes(reshape(a, (2, 3, 4)), 0, 1)": A.reshape(2, 3, 4).swapaxes(0, 1),
    "roll(a, 2, axis=1) + flip(b, 0)": np.roll(A, 2, 1) + B[::-1],
    "take(a, i, axis=0)": A[INDEX],
    "take_along_axis(a, i[None], 1)": A[:, INDEX],
    "take_along_axis(a[:1], i[:, None], -1)": A[0, INDEX, None],
    "take_along_axis(a, i, None)": A.ravel()[INDEX],
    "tril(a)": np.tril(A),
    "conv2d(image, filters, stride=2)": np.einsum("nchwij,fcij->nfhw", WINDOWS[:, :, ::2, ::2], FILTERS),
    "max_pool2d(image, 2, stride=1)": WINDOWS.max((-1, -2)),
    "avg_pool2d(image, 2)": WINDOWS[:, :, ::2, ::2].mean((-1, -2)),
}


def opened(name):
    pytest.importorskip({"onnx": "onnxruntime"}.get(name, name))
    return wb.backend(name, isolate=False)


@pytest.fixture(params=["torch", "onnx"])
def library(request):
    return opened(request.param)


@pytest.fixture
def pytorch():
    return opened("torch")


def like(values):
    return wb.Output.blank(values.dtype, values.shape)


def result(run, name="y"):
    assert run.status == "ok", run.message
    return run.case.outputs[name].array


@pytest.mark.parametrize("formula", FORMULAS)
def test_formula_agrees_with_numpy(library, formula):
    run = library.run(wb.Case(formula, INPUTS, like(FORMULAS[formula])))
    np.testing.assert_allclose(result(run), FORMULAS[formula], rtol=1e-5, atol=1e-6)
    assert run.seconds > 0 and not run.case.emulated


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_translation_adds_no_rounding_of_its_own(library, dtype):
    a, b = A.astype(dtype), B.astype(dtype)
    wide_a, wide_b = a.astype(np.float32), b.astype(np.float32)
    for formula, wide in {"a * b + a": wide_a * wide_b + wide_a, "a * 0.1": wide_a * np.float32(0.1)}.items():
        assert np.array_equal(result(library.run(wb.Case(formula, {"a": a, "b": b}, like(a)))), wide.astype(dtype))


@pytest.mark.parametrize(
    "formula", ["sum(a, axis=0, accumulate=float16)", "where(a > 0, a, unwritten)[0]", "cbrt(a[0])"]
)
def test_what_cannot_be_translated_is_refused(library, formula):
    assert library.run(wb.Case(formula, {"a": A}, like(A[0]))).status == "refused"


@pytest.mark.parametrize(
    ("op", "inputs", "expected"),
    [
        ("aclnnAdd", {"self": A, "other": B, "alpha": 2}, A + 2 * B),
        ("aclnnMuls", {"self": WHOLE, "other": 3}, WHOLE * 3),
        ("aclnnReduceSum", {"x": A, "dims": (1,), "keepDims": True}, A.sum(1, keepdims=True)),
        ("aclnnCast", {"x": A}, A.astype(np.float16)),
        ("torch.div", {"x": WHOLE, "other": 7, "rounding_mode": "trunc"}, np.trunc(WHOLE / 7).astype(np.int32)),
        ("torch.softmax", {"x": A, "dim": 0}, np.exp(A) / np.exp(A).sum(0)),
        ("onnx.Div", {"A": WHOLE, "B": np.full((4, 6), 7, np.int32)}, np.trunc(WHOLE / 7).astype(np.int32)),
        ("onnx.Gemm", {"A": A, "B": B, "transB": 1, "alpha": 2.0}, 2 * A @ B.T),
        ("onnx.ReduceSum", {"data": A, "axes": (0,), "keepdims": 0}, A.sum(0)),
        ("onnx.Max", {"x0": A, "x1": B}, np.maximum(A, B)),
        ("torch.Tensor.where", {"x0": A, "x1": B > 0, "x2": B}, np.where(B > 0, A, B)),
        ("torch.Tensor.__rtruediv__", {"x0": A, "x1": 3}, 3 / A),
        ("onnx.Concat", {"inputs": [A, B], "axis": 1}, np.concatenate([A, B], 1)),
    ],
)
def test_an_operator_keeps_its_meaning_under_another_library(library, op, inputs, expected):
    run = library.run(wb.Case(None, inputs, like(expected), op=op))
    np.testing.assert_allclose(result(run), expected, rtol=1e-5, atol=1e-6)


def test_strided_output_keeps_its_gaps(library):
    out = np.full((4, 13), -777, np.float32)[:, 1::2]
    storage = library.run(wb.Case("a + b", {"a": A.T.copy().T, "b": B}, out, before=out)).case.outputs["y"].storage
    assert np.array_equal(storage.reshape(4, 13)[:, 1::2], A + B) and (storage.reshape(4, 13)[:, ::2] == -777).all()


def test_pytorch_function_sees_strides_offsets_and_the_contiguous_switch():
    pytest.importorskip("torch")
    x = np.arange(40, dtype=np.int64).reshape(5, 8)[1:, 2::3]

    def layout(x):
        return x.new_tensor([*x.stride(), x.storage_offset()])

    with wb.backend("torch:cpu", function=layout) as device:
        case = wb.Case(None, {"x": x}, wb.Output.blank("int64", (3,)))
        assert device.switches_for(case) == {"contiguous": (False, True)}
        assert result(device.run(case)).tolist() == [8, 3, 10]
        assert result(device.run(case, contiguous=True)).tolist() == [2, 1, 0]


@pytest.mark.parametrize("op", ["_foreach_mul_", "_foreach_mul", "aclnnForeachMulScalarList", None])
def test_every_route_of_a_foreach_operator_gives_the_product(pytorch, op):
    x = [A[:, ::2], B]
    outputs = {"outputs": {"y": x}, "inplace": "x"} if op != "_foreach_mul" else {"outputs": {"y": [A[:, :3], A]}}
    case = wb.Case(None if op else "x * s", {"x": x, "s": [np.float64(3), np.float64(0.5)]}, op=op, **outputs)
    assert pytorch.switches_for(case)["in_place"][0] == (op != "_foreach_mul")
    calls = set()
    for in_place, foreach, contiguous in np.ndindex(2, 2, 2):
        run = pytorch.run(case, in_place=bool(in_place), foreach=bool(foreach), contiguous=bool(contiguous))
        assert np.array_equal(result(run, "y_0"), A[:, ::2] * 3) and np.array_equal(result(run, "y_1"), B / 2)
        assert not run.changed_inputs
        calls.add(run.case.provenance["call"])
    assert calls == {"mul", "mul_", "_foreach_mul", "_foreach_mul_"}


def test_several_results_go_to_their_outputs(pytorch):
    outputs = {"indices": wb.Output.blank("int64", (4,)), "values": wb.Output.blank("float32", (4,))}
    run = pytorch.run(wb.Case(None, {"x": A, "dim": 1}, outputs, op="torch.max"))
    assert np.array_equal(result(run, "values"), A.max(1)) and np.array_equal(result(run, "indices"), A.argmax(1))


def test_operators_outside_the_catalogue_run_but_a_case_cannot_reach_files(pytorch, tmp_path):
    run = pytorch.run(wb.Case(None, {"x": A}, like(A), op="aten::sinc"))
    np.testing.assert_allclose(result(run), np.sinc(A), atol=1e-6)
    for op in ("save", "torch.save", "from_file"):
        assert pytorch.run(wb.Case(None, {"x": A, "f": str(tmp_path / "made")}, like(A), op=op)).status == "refused"
    assert not list(tmp_path.iterdir())


def test_onnx_runs_in_a_worker_at_each_optimisation_level():
    pytest.importorskip("onnxruntime")
    with wb.backend("onnx") as device:
        assert not device.keeps_layout
        for level in device.switches["optimization"]:
            run = device.run(wb.Case("a + b", {"a": A, "b": B}, like(A)), optimization=level)
            assert np.array_equal(result(run), A + B) and "ran Add" in run.log


@pytest.mark.parametrize("name", ["torch", "onnx"])
def test_an_absent_device_is_named(name):
    opened(name)
    with pytest.raises(wb.InputError, match="'abacus'"):
        wb.backend(f"{name}:abacus", isolate=False)
