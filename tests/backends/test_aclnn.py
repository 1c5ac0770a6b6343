import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from fixtures.aclnn import Cann

import workbench as wb
from workbench.backends.aclnn.header import CParameter, Signature, signatures
from workbench.backends.aclnn.matching import describe, match

BIG = 1605116159


@pytest.fixture
def cann(monkeypatch, tmp_path):
    return Cann(monkeypatch, tmp_path)


def result(run, name="y"):
    assert run.status == "ok", run.message
    return run.case.outputs[name].array


def scalar_list_case(op="aclnnForeachMulScalarList"):
    x = [np.array([-1273774738, 9, -(2**31), 9, 2**31 - 1, 9, 1], np.int32)[::2], np.broadcast_to(np.int32(3), (2, 2))]
    inputs = {"x": x, "scalars": [np.int64(BIG), np.int64(5)]}
    return wb.Case(None, inputs, {"out": [np.zeros(4, np.int32), np.zeros((2, 2), np.int32)]}, op=op)


def sentinel_case():
    x = np.array([1, -777, 2, -777, 4, -777, 8, -777], np.float32)[::2]
    return wb.Case(None, {"x": [x]}, {"y": [x]}, inplace="x", op="ForeachLogInplace")


def unruly(how):
    inputs = {"x": np.arange(4, dtype=np.float32), "ratio": 0.5, "how": how, "level": -3, "weight": 0.1}
    return wb.Case("x", inputs, wb.Output.blank("float32", (4,)), op="aclnnUnruly")


def test_headers_give_names_and_types_whatever_the_spacing():
    text = """/* aclnnStatus aclnnOldGetWorkspaceSize(int a, uint64_t *s, aclOpExecutor **e); */
        ACLNN_API aclnnStatus
        aclnnNewGetWorkspaceSize (const aclTensor* const self, // the input, (any rank)
            aclIntArray * dimsOptional, const char *mode, int8_t, uint64_t* n, aclOpExecutor **executor);
        aclnnStatus aclnnNew(void *workspace, uint64_t size, aclOpExecutor *executor, aclrtStream stream);"""
    (signature,) = signatures(text)
    assert signature.name == "aclnnNew"
    assert signature.parameters == (
        CParameter("self", "aclTensor*", True),
        CParameter("dimsOptional", "aclIntArray*"),
        CParameter("mode", "char*", True),
        CParameter("", "int8_t"),
    )


def test_built_in_kernels_show_both_faults_and_the_vendor_package_neither(cann):
    with wb.backend("aclnn") as built_in, wb.backend(f"aclnn:{cann.vendor}") as vendor:
        faulty, fixed = built_in.run(scalar_list_case()), vendor.run(scalar_list_case())
        assert result(faulty, "out_0").tolist() == [-1554829824, 0, -1605116160, 1605116160]
        assert result(fixed, "out_0").tolist() == [-281055086, -(2**31), 542367489, BIG]
        assert result(faulty, "out_1").tolist() == [[15, 15], [15, 15]]
        assert faulty.case.provenance["library"].endswith("libopapi_nn.so") and "built-in build" in faulty.log
        assert fixed.case.provenance["library"].endswith("libcust_opapi.so") and "vendor build" in fixed.log
        assert faulty.seconds > 0 and not faulty.overruns and not faulty.changed_inputs
        dropped, written = (backend.run(sentinel_case()).case.outputs["y_0"].storage for backend in (built_in, vendor))
        assert dropped.tolist() == [1, -777, 2, -777, 4, -777, 8, -777]
        assert np.allclose(written, [0, -777, 0.693147, -777, 1.38629, -777, 2.07944, -777], rtol=1e-5)
        assert "searched: fixed" in vendor.run(unruly("copy")).message
    cann.assert_clean(2)


@pytest.mark.parametrize("how", ["variable", "config.ini"])
def test_installed_vendor_package_goes_first_but_only_for_its_own_operators(cann, monkeypatch, tmp_path, how):
    if how == "variable":
        monkeypatch.setenv("ASCEND_CUSTOM_OPP_PATH", f"{tmp_path / 'absent'}:{cann.vendor}")
    else:
        (tmp_path / "vendors").mkdir()
        (tmp_path / "vendors/fixed").symlink_to(cann.vendor)
        (tmp_path / "vendors/config.ini").write_text("load_priority=absent, fixed\r\n")
        monkeypatch.setenv("ASCEND_OPP_PATH", str(tmp_path))
    with wb.backend("aclnn") as usual, wb.backend("aclnn:built-in") as built_in:
        assert usual.run(scalar_list_case()).case.provenance["package"] == "fixed"
        assert usual.run(unruly("copy")).case.provenance["package"] == "built-in"
        assert built_in.run(scalar_list_case()).case.provenance["package"] == "built-in"
    cann.assert_clean(2)


def test_every_kind_of_argument_reaches_the_kernel(cann):
    a, b = np.arange(40, dtype=np.float32).reshape(5, 8)[1:4, 2:6], np.arange(4, dtype=np.float32) / 4
    out, dense = np.full((4, 6), -777, np.float32)[:, ::2].T, wb.Output.blank("float32", (3, 4))
    with wb.backend("aclnn") as device:
        run = device.run(wb.Case(None, {"alpha": 3, "other": b, "self": a}, out, before=out, op="aclnnAdd"))
        assert np.array_equal(result(run), a + 3 * b) and (run.case.outputs["y"].storage[1::2] == -777).all()
        run = device.run(wb.Case("a + b", {"a": a, "b": b}, dense))
        assert np.array_equal(result(run), a + b)
        assert run.case.provenance["call"] == "aclnnAdd(self=a, other=b, alpha=1, out=y)"
        for op in ("aclnnInplaceAdd", "aclnnAdd", "torch.add_"):
            run = device.run(wb.Case(None, {"a": a, "b": b}, a, inplace="a", op=op))
            assert np.array_equal(result(run), a + b) and not run.changed_inputs
        for shape in [(3,), (3, 1)]:
            case = wb.Case(None, {"x": a, "dims": (-1,)}, wb.Output.blank("float32", shape), op="aclnnReduceSum")
            assert np.array_equal(result(device.run(case)).ravel(), a.sum(-1))
        for dtype, s in [(np.float16, 0.5), (ml_dtypes.bfloat16, 0.1), (np.int32, 7), (np.int8, 2)]:
            x = np.arange(50).astype(dtype)
            case = wb.Case(None, {"x": [x], "s": s}, {"y": [x]}, inplace="x", op="ForeachMulScalarInplace")
            assert np.array_equal(result(device.run(case), "y_0"), (x.astype(np.float32) * s).astype(dtype))
        x, z = np.arange(6, dtype=np.float32), np.ones(12, np.float32)[::2]
        case = wb.Case(None, {"x1": [x], "x2": [z], "alpha": 2}, {"y": [x]}, inplace="x1", op="ForeachSubListInplace")
        assert np.array_equal(result(device.run(case), "y_0"), x - 2)
        empty = np.zeros((0, 4), np.float32)
        assert result(device.run(wb.Case("a + b", {"a": empty, "b": b}, empty))).shape == (0, 4)
    cann.assert_clean()


@pytest.mark.parametrize("shape", [(2, 1, 5), (2, 1, 3, 4), (1, 1, 2, 3, 4)])
def test_a_convolution_gets_its_format_and_one_stride_for_each_axis(cann, shape):
    x = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    inputs = {"input": x, "weight": np.full((1,) * x.ndim, 3, np.float32), "dilation": 1}
    with wb.backend("aclnn") as device:
        assert np.array_equal(result(device.run(wb.Case(None, inputs, x, op="aclnnConvolution"))), 3 * x)
    cann.assert_clean()


def test_a_number_that_must_be_passed_in_float16_is_not_held_against_the_kernel(cann):
    x = np.arange(500).astype(np.float16)
    case = wb.Case(None, {"x": [x], "s": 0.1}, {"y": [x]}, inplace="x", op="ForeachMulScalarInplace")
    with wb.backend("aclnn") as device:
        run = device.run(case.replace(op="aclnnForeachMulScalarInplace"))
        assert np.array_equal(result(run, "y_0"), x * np.float16(0.1))
        assert wb.diagnose(run.case).verdict == "correct"
        assert "float16, which cannot hold [0.1]" in device.run(case.replace(formula="x * s")).message


def test_refusals_say_why_and_leak_nothing(cann):
    x, many = np.ones(4, np.float32), [np.ones(1, np.float32)] * 51
    whole = x.astype(np.int32)
    refused = {
        "161002 (a dtype, shape, format or value is not supported): failed check": wb.Case(
            "a + b", {"a": whole, "b": whole}, whole
        ),
        "aclCreateTensorList gave NULL: more than 50": wb.Case(
            None, {"x": many}, {"y": many}, inplace="x", op="ForeachLogInplace"
        ),
        "a header and a library for aclnnAbsent": wb.Case(None, {"x": x}, x, op="aclnnAbsent"),
        "needs how": wb.Case("x", {"x": x}, x, op="aclnnUnruly"),
        "no parameter for the input extra": unruly("copy").with_inputs(extra=2),
        "int8, which cannot hold [300]": unruly("copy").with_inputs(level=300),
        "no parameter for the output": wb.Case(None, {"x": [x]}, {"y": [x]}, op="ForeachLogInplace"),
        "no aclnn operator is known": wb.Case("sin(x) * x + 1", {"x": x}, x),
    }
    with wb.backend("aclnn") as device:
        for message, case in refused.items():
            run = device.run(case)
            assert run.status == "refused" and message in run.message
    cann.assert_clean()


def test_misbehaving_kernels_are_observed_and_the_next_run_works(cann):
    with wb.backend("aclnn", timeout=3) as device:
        assert device.run(unruly("overrun")).overruns == ("wrote up to 12 bytes past the end of y",)
        assert device.run(unruly("input")).changed_inputs["x"].tolist() == [-777, 1, 2, 3]
        for how, status, message in [
            ("fault", "crashed", "507035 (a vector core raised an exception)"),
            ("segfault", "crashed", "signal 11"),
            ("hang", "timed out", "within 3 s"),
        ]:
            run = device.run(unruly(how))
            assert run.status == status and message in run.message
            assert result(device.run(unruly("copy"))).tolist() == [0, 1, 2, 3]
    cann.assert_clean()


def test_fixture_catches_a_leak_and_a_double_free(cann):
    script = f"""
from ctypes import *
acl = CDLL({str(cann.home / "lib64/libacl_rt.so")!r})
kept, freed = c_void_p(), c_void_p()
acl.aclInit(None), acl.aclrtSetDevice(0), acl.aclrtCreateEvent(byref(kept)), acl.aclrtCreateStream(byref(freed))
acl.aclrtDestroyStream(freed), acl.aclrtDestroyStream(freed), acl.aclrtResetDevice(0), acl.aclFinalize()"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert cann.ledger.read_text().splitlines()[:2] == ["breach: freed twice, or never created", "leak: event"]
    with pytest.raises(AssertionError):
        cann.assert_clean()


def test_missing_cann_device_or_package_says_what_to_do(cann, monkeypatch, tmp_path):
    with pytest.raises(wb.InputError, match=r"107001 \(there is no device with that number\)"):
        wb.backend("aclnn", device=3)
    with pytest.raises(wb.InputError, match="has no op_api/lib/libcust_opapi.so"):
        wb.backend(f"aclnn:{tmp_path}")
    monkeypatch.delenv("ASCEND_HOME_PATH")
    with pytest.raises(wb.InputError, match="install its toolkit.*set_env.sh"):
        wb.backend("aclnn")


@pytest.mark.parametrize(
    ("outputs", "call"),
    [
        (["y"], "out=y, meanOutOptional=NULL, rstdOutOptional=NULL"),
        (["y0", "y1", "y2"], "out=y0, meanOutOptional=y1, rstdOutOptional=y2"),
        (["rstd", "y"], "out=y, meanOutOptional=NULL, rstdOutOptional=rstd"),
    ],
)
def test_optional_outputs_are_matched_by_name_or_in_order(outputs, call):
    tensors = ("input", "biasOptional", "out", "meanOutOptional", "rstdOutOptional")
    signature = Signature("aclnnOwn", tuple(CParameter(name, "aclTensor*") for name in tensors))
    case = wb.Case(None, {"x": np.ones(2)}, dict.fromkeys(outputs, np.ones(2)))
    assert describe(signature, match(signature, case)) == f"aclnnOwn(input=x, biasOptional=NULL, {call})"
