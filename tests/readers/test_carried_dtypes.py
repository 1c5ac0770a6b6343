"""Complex, HiFloat8 and float4_e1m2 tensors, which a case holds in another dtype."""

import ml_dtypes
import numpy as np
import pytest
from fixtures.dump_files import refusal, write_raw, write_table

import workbench as wb
from workbench.case.carried import CODED, VALUES, codes_of
from workbench.formula import catalogue
from workbench.readers.files.elements import pack

RANDOM = np.random.default_rng(0)
A, B = RANDOM.normal(size=(2, 8, 37, 2)).astype(np.float32).view(np.complex64)[..., 0]
REAL = np.ascontiguousarray(A.real)


def dumped(folder, op, inputs, output, dtypes, suffix=".bin", golden=None):
    row = {
        "testcase_name": "t", "op_name": op, "input_shapes": str((A.shape,) * len(inputs)),
        "input_dtypes": str(dtypes[:-1]), "output_shapes": str((A.shape,)), "output_dtypes": str(dtypes[-1:]),
    }  # fmt: skip
    files = {f"dyn_input_{number}": values for number, values in enumerate(inputs)} | {"dyn_output_0": output}
    for name, values in (files if golden is None else files | {"golden_0": golden}).items():
        write_raw(folder / f"t_{name}{suffix}", values)
    return write_table(folder / "cases.csv", row)


def complex_table(folder, op, output, **details):
    return dumped(folder, op, (A, B), output, ("complex64",) * 3, **details)


@pytest.mark.parametrize("name", CODED)
def test_every_code_and_every_rounding_agrees_with_en_dtypes(name):
    dtype = getattr(pytest.importorskip("en_dtypes"), name)
    codes = np.arange(len(VALUES[name]), dtype=np.uint8)
    np.testing.assert_array_equal(VALUES[name], codes.view(dtype).astype(np.float32))
    assert codes_of(VALUES[name], name).tolist() == codes.tolist()
    # bfloat16 holds every value and every midpoint between two.
    coarse = np.arange(1 << 16, dtype=np.uint16).view(ml_dtypes.bfloat16).astype(np.float32)
    with np.errstate(all="ignore"):
        x = np.concatenate([coarse, np.nextafter(coarse, np.float32(np.inf)), np.nextafter(coarse, np.float32(0))])
        wanted = x.astype(dtype).astype(np.float32)
    np.testing.assert_array_equal(wb.emulate(wb.Case(f"{name}(x)", {"x": x}, x))["y"], wanted)


@pytest.mark.parametrize("suffix", [".bin", ".npy"])
@pytest.mark.parametrize(("op", "result"), [("add", A + B), ("sub", A - B), ("mul", A * B), ("real_div", A / B)])
def test_complex_arithmetic_is_correct(tmp_path, op, result, suffix):
    case = wb.load(complex_table(tmp_path, op, result, suffix=suffix, golden=result.astype(np.complex128)))
    assert case.outputs["y"].shape == (8, 37, 2) and case.outputs["y"].golden[1, 2, 1] == result[1, 2].imag
    assert wb.diagnose(case).verdict == "correct"


def test_a_real_factor_scales_both_parts(tmp_path):
    for result, is_right in ((A * REAL, True), (REAL * REAL + 1j * A.imag, False)):
        table = dumped(tmp_path, "mul", (REAL, A), result, ("float32", "complex64", "complex64"))
        assert (wb.diagnose(wb.load(table), budget=0.5).verdict == "correct") == is_right


def test_a_product_taken_part_by_part_is_not_correct_whatever_gives_the_formula(tmp_path):
    table = complex_table(tmp_path, "mul", A.view(np.float32) * B.view(np.float32))
    saved = wb.save(wb.load(table, formula="x0 * x1"), tmp_path / "saved")
    for case in (wb.load(table), wb.load(saved)):
        assert wb.diagnose(case, budget=0.5).verdict in ("defect", "unexplained")
    assert "cannot take complex64" in refusal(table, reference=lambda x0, x1: x0 * x1)


def test_a_slip_in_one_part_is_found_and_its_formula_runs(tmp_path):
    wrong = A.real * B.real + A.imag * B.imag + 1j * (A * B).imag
    case = wb.load(complex_table(tmp_path, "mul", wrong))
    finding = wb.diagnose(case).finding
    assert wb.diagnose(case.replace(formula=finding.formula)).verdict == "correct"


def test_what_has_no_complex_form_is_declined_or_refused(tmp_path):
    case = wb.load(dumped(tmp_path, "exp", (A,), np.exp(A), ("complex64",) * 2))
    assert "exp of complex numbers is not supported" in catalogue.obstacle(case)
    with pytest.raises(wb.InputError, match="exp of complex"):
        wb.diagnose(case.replace(formula="exp(x0)"))
    with pytest.raises(wb.InputError, match="diagnosed but not run"):
        wb.write_ttk(case, tmp_path / "trip")
    with pytest.raises(wb.InputError, match="diagnosed but not run"):
        wb.backend(lambda x0: x0).run(case)


def test_a_plugin_gets_and_gives_complex_numbers(tmp_path):
    (tmp_path / "golden.py").write_text("__golden__ = {'kernel': {'own': 'f'}}\ndef f(a, b): return a * b.conj()")
    case = wb.load(complex_table(tmp_path, "own", A * B.conj()), plugin=tmp_path / "golden.py")
    assert wb.diagnose(case).verdict == "correct"


@pytest.mark.parametrize("name", CODED)
def test_coded_outputs_are_judged_on_their_own_grid(tmp_path, name):
    exact = REAL.astype(getattr(pytest.importorskip("en_dtypes"), name)).view(np.uint8)
    for codes, is_right in ((exact, True), (exact & 0xFE, False)):
        stored = pack(codes.view(CODED[name]))
        case = wb.load(dumped(tmp_path, "cast", (REAL,), stored, ("float32", name)))
        assert (wb.diagnose(case, budget=0.5).verdict == "correct") == is_right
    back = dumped(tmp_path, "cast", (stored,), VALUES[name][codes], (name, "float32"))
    assert wb.diagnose(wb.load(back)).verdict == "correct"
