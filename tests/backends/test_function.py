import functools

import ml_dtypes
import numpy as np
import pytest

import workbench as wb

X = np.arange(12, dtype=np.float32)


def case(**details):
    return wb.Case("x * s", {"x": X[1::3], "s": 2}, wb.Output.blank("float32", (4,)), **details)


def values(run, name="y"):
    assert run.status == "ok", run.message
    return run.case.outputs[name].array.tolist()


def test_a_wrapped_kernel_gets_out_and_python_numbers():
    def kernel(out, x, s):
        assert type(s) is int and x.strides == (12,)
        out[...] = x * s

    @functools.wraps(kernel)
    def counted(**arguments):
        kernel(**arguments)

    assert values(wb.backend(counted).run(case())) == [2, 8, 14, 20]


@pytest.mark.parametrize("kernel", [lambda x, s: x * s, lambda **a: (a["x"] * a["s"]).tolist(), np.multiply])
def test_other_ways_to_give_the_result(kernel):
    assert values(wb.backend(kernel).run(case())) == [2, 8, 14, 20]


def test_reads_and_writes_outside_the_view_behave_as_in_memory():
    def ignores_strides(out, x, s):
        dense = functools.partial(np.lib.stride_tricks.as_strided, strides=(4,))
        dense(out)[...] = dense(x) * s
        x[0] = 99

    out = np.full(8, -777, np.float32)[::2]
    run = wb.backend(ignores_strides).run(wb.Case("x * s", {"x": X[1::3], "s": 2}, out, before=out))
    assert run.case.outputs["y"].storage.tolist() == [2, 4, 6, 8, -777, -777, -777, -777]
    assert run.changed_inputs["x"][1] == 99
    assert X[1] == 1 and (out == -777).all()


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_the_storage_is_behind_the_view_and_an_overrun_is_caught(dtype):
    def writes_a_whole_block(out, x):
        assert type(x) is np.ndarray and x.base.tolist() == X.tolist() and x.base.base is None
        np.lib.stride_tricks.as_strided(out, (8,))[...] = 1

    run = wb.backend(writes_a_whole_block).run(wb.Case("x", {"x": X.astype(dtype)[2:7]}, wb.Output.blank(dtype, (5,))))
    assert values(run) == [1] * 5
    assert run.overruns == (f"wrote up to {3 * np.dtype(dtype).itemsize} bytes past the end of y",)


def test_lists_in_place_and_several_outputs():
    def double(x):
        for member in x:
            member *= 2

    run = wb.backend(double).run(wb.Case("x * 2", {"x": [X[:2], X[2:4]]}, {"y": [X[:2], X[2:4]]}, inplace="x"))
    assert (values(run, "y_0"), values(run, "y_1"), run.changed_inputs) == ([0, 2], [4, 6], {})

    def into_tuple(x, out):
        out[0][...], out[1][...] = x.min(), x.max()

    def by_name(x, high, low):
        into_tuple(x, (low, high))

    blank = wb.Output.blank("float32", ())
    pair = wb.Case("low = min(x); high = max(x)", {"x": X}, {"low": blank, "high": blank})
    for kernel in (into_tuple, by_name, lambda x: (x.min(), x.max()), lambda x: {"high": x.max(), "low": x.min()}):
        run = wb.backend(kernel).run(pair)
        assert (values(run, "low"), values(run, "high")) == (0, 11)


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (lambda x, s: 1 / 0, "ZeroDivisionError"),
        (lambda x, s: None, "returned nothing"),
        (lambda x, s: x.reshape(2, 2), "shape (2, 2)"),
        (lambda x, s: (x, x), "returned 2 results"),
        (lambda a, b: a, "unexpected keyword argument 'x'"),
    ],
)
def test_refusals(kernel, message):
    run = wb.backend(kernel).run(case())
    assert run.status == "refused" and message in run.message


@pytest.mark.parametrize("shape", [(2, 2), (2, 4), (1, 4), (0, 3)])
def test_a_result_of_another_length_fails_even_if_the_output_is_right(shape):
    zeros = wb.Case("x * 0", {"x": X[:6].reshape(2, 3)}, wb.Output.blank("float32", (2, 3)))
    found = wb.investigate(zeros, lambda x: np.zeros(shape, np.float32), runs=1)
    assert (found.outcome, found.symptom) == ("reproduced", "fails")
    assert f"has shape {shape}" in found.observations[0].note


def test_switches_arrive_as_keywords_and_unknown_ones_are_named():
    device = wb.backend(lambda x, s, fused: x * s + fused, switches={"fused": (0, 1)})
    assert (values(device.run(case()))[0], values(device.run(case(), fused=1))[0]) == (2, 3)
    with pytest.raises(wb.InputError, match=r"no switch fused=2; its switches: fused in \(0, 1\)"):
        device.run(case(), fused=2)


def test_a_result_says_where_it_came_from_and_keeps_what_the_operator_means():
    dump = case(emulated=True, provenance={"device": "old", "framework": "onnx"})
    result = wb.backend(lambda x, s: x, name="mine").run(dump).case
    assert not result.emulated and result.provenance == {"backend": "mine", "framework": "onnx"}


@pytest.mark.parametrize("spec", ["", "tensorflow", "command:", "python", "emulator:x +"])
def test_unusable_specs(spec):
    with pytest.raises(wb.InputError):
        wb.backend(spec)


def test_a_kernel_runs_on_the_device_of_its_case(monkeypatch):
    """`cpu:0` stands in for an accelerator."""
    torch = pytest.importorskip("torch")
    faults = []

    def kernel(x):
        if faults:
            raise RuntimeError(faults[0])
        return torch.neg(x)

    case = wb.Case("-x", {"x": torch.ones(3)}, wb.Output.blank("float32", (3,)), device="cpu:0")
    backend = wb.backend(kernel)
    assert backend.run(case.with_inputs(x=np.zeros(3, np.float32))).case.provenance["device"] == "cpu:0"
    faults.append("illegal access")
    monkeypatch.setattr("workbench.backends.tensors.is_alive", lambda device: False)
    assert [backend.run(case).status for _ in range(2)] == ["crashed", "refused"]
