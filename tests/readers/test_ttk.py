import json

import ml_dtypes
import numpy as np
import pytest
from fixtures.dump_files import as_nz, refusal, write_raw, write_table

import workbench as wb
from workbench.cli import main
from workbench.readers.formats.ttk.dumps import folder_name

X = np.arange(1, 7, dtype=np.float16).reshape(2, 3)
KERNEL = {
    "testcase_name": "add_1", "op_name": "add", "input_shapes": "((2,3),(2,3))", "input_dtypes": "('fp16')",
    "output_shapes": "ELEWISE", "output_dtypes": "['float16']",
}  # fmt: skip
MULS = {
    "testcase_name": "m", "api_name": "aclnnMuls", "tensor_view_shapes": "((2,3),(2,3))", "tensor_dtypes": "('fp16',)",
    "scalar_dtypes": "('float32',)", "scalar_data_ranges": "((2, 2),)",
}  # fmt: skip
STEPPED = {"tensor_storage_shapes": "((2,6),)", "tensor_view_strides": "((6,2),)", "tensor_view_offsets": "(1,)"}


def stepped(view, gap):
    storage = np.full((2, 6), gap, view.dtype)
    storage[:, 1::2] = view
    return storage.ravel()


def loaded(folder, row, files=None, **options):
    for name, array in (files or {}).items():
        write_raw(folder / name, array)
    return wb.load(write_table(folder / "cases.csv", row), **options)


@pytest.mark.parametrize("suffix", [".bin", ".npy"])
@pytest.mark.parametrize(
    "names",
    [
        ("add_1_dyn_input_0", "add_1_dyn_input_1", "add_1_dyn_output_0", "add_1_golden_0"),
        ("out/add_1_geir_input_0", "out/add_1_geir_input_1", "out/add_1_geir_output_0", "out/add_1_geir_golden_0"),
        [f"dump/add_1/{name}_float16" for name in ("input_dyn_0", "input_dyn_1", "output_dyn_0", "golden_0")],
    ],
)
def test_kernel_dumps_in_each_naming_scheme_with_a_wider_golden(tmp_path, names, suffix):
    arrays = X, 2 * X, (3 * X).ravel(), 3 * X.astype(np.float32)
    case = loaded(tmp_path, KERNEL, {name + suffix: array for name, array in zip(names, arrays)})
    output = case.outputs["y"]
    assert case.inputs["x1"].array.tolist() == (2 * X).tolist() and output.before.tolist() == [1] * 6
    assert output.array.tolist() == output.golden.tolist() == (3 * X).tolist() and output.golden.dtype == np.float32
    assert wb.load(tmp_path / (names[2] + suffix)).name == "add_1"


def test_each_build_is_a_case(tmp_path):
    for name in ("dyn_input_0", "dyn_input_1", "dyn_output_0", "cst_output_0"):
        write_raw(tmp_path / f"add_1_{name}.bin", X)
    assert [entry.name for entry in wb.cases(write_table(tmp_path / "t.csv", KERNEL))] == ["add_1:dyn", "add_1:cst"]


def test_aclnn_inputs_are_views_and_outputs_are_storage(tmp_path):
    row = MULS | STEPPED | {"scalar_data_ranges": "((0, 9),)"}
    case = loaded(tmp_path, row, {"m_input_tensor_0.bin": X, "m_output_0.bin": stepped(2 * X, 1)})
    assert (case.inputs["x0"].strides, case.inputs["x0"].array.tolist()) == ((6, 2), X.tolist())
    assert case.outputs["y"].array.tolist() == (2 * X).tolist()
    assert case.inputs["s0"] == wb.Scalar(None, np.dtype("float32"), (0, 9)) and set(case.lost) == {"gaps", "scalars"}
    told = wb.load(tmp_path, arguments={"s0": "2"})
    assert told.inputs["s0"] == wb.Scalar(2, np.dtype("float32")) and told.lost == ("gaps",)
    assert wb.emulate(told)["y"].tolist() == told.outputs["y"].storage.tolist()


@pytest.mark.parametrize(
    ("columns", "limits"),
    [
        ({"scalar_data_ranges": "((2, 5),)"}, (2, 5)),
        ({"scalar_data_ranges": "((5, 2, -inf),)"}, (-np.inf, 5)),
        ({"scalar_data_ranges": "((None, 5),)"}, (-2, 5)),
        ({"scalar_data_ranges": "((0.1, 1),)"}, (float(np.float32(0.1)), 1)),
        ({"scalar_data_ranges": "((2, 5, nan),)"}, None),
        ({"scalar_data_ranges": ""}, None),
        ({"scalar_data_ranges": "((2, 5),)", "scalar_dtypes": "('fp32', 'fp32')", "attributes": "{'alpha': 9}"}, None),
    ],
)
def test_an_unrecorded_scalar_keeps_its_range(tmp_path, columns, limits):
    case = loaded(tmp_path, MULS | columns, {"m_input_tensor_0.bin": X, "m_output_0.bin": 0 * X})
    assert case.inputs["s0"].limits == limits
    assert wb.load(wb.save(case, tmp_path / "saved")).inputs["s0"] == case.inputs["s0"]


def test_gaps_that_were_not_dumped_do_not_look_overwritten(tmp_path):
    row = MULS | STEPPED | {"api_name": "aclnnInplaceMuls", "tensor_view_shapes": "((2,3),)"}
    case = loaded(tmp_path, row, {"m_input_tensor_0.bin": X, "m_output_0.bin": stepped(2 * X, 55)})
    assert case.outputs["y"].inplace == "x0"
    assert wb.emulate(case)["y"].tolist() == case.outputs["y"].storage.tolist()


def test_a_transposed_input_is_a_view_in_a_dump_and_a_storage_in_manual_data(tmp_path):
    row = MULS | {"tensor_storage_shapes": "((3,2),None)", "tensor_view_strides": "((1,2),None)"}
    dumped = loaded(tmp_path / "a", row, {"m/input_0_float16.bin": X, "m/output_0_float16.bin": X})
    manual = loaded(tmp_path / "b", row, {"m/input_0_float16.bin": X.T, "m/scalar_0_float32.bin": np.float32(7)})
    assert dumped.inputs["x0"].array.tolist() == manual.inputs["x0"].array.tolist() == X.tolist()
    assert manual.inputs["s0"].value == 7 and not manual.has_run


def test_a_raw_output_that_may_be_the_view_or_the_storage_is_not_called_correct(tmp_path):
    row = MULS | {"tensor_view_shapes": "((3,3),(3,3))", "tensor_view_strides": "(None,(1,3))"}
    x = np.arange(9, dtype=np.float16).reshape(3, 3)
    # A correct kernel's storage, and also the view of a kernel that ignores the strides.
    files = {"m_input_tensor_0.bin": x, "m_output_0.bin": (2 * x).T.copy()}
    diagnosis = wb.diagnose(loaded(tmp_path / "raw", row, files))
    assert diagnosis.verdict == "undecided" and "order" in diagnosis.summary
    files = {"m/input_0_float16.bin": x, "m/output_0_float16.bin": (2 * x).T.copy()}
    assert wb.diagnose(loaded(tmp_path / "folder", row, files)).verdict == "correct"


def test_a_list_of_which_only_the_first_member_was_dumped(tmp_path):
    row = MULS | {
        "api_name": "aclnnForeachMulScalarList", "tensor_view_shapes": "(((2,3),(3,)),((2,3),(3,)))",
        "scalar_dtypes": "(('float32','float32'),)",
    }  # fmt: skip
    case = loaded(tmp_path, row, {"m_input_tensor_0.bin": X, "m_input_tensor_1.bin": X[0], "m_output_0.bin": 2 * X})
    assert list(case.outputs) == ["y_0"] and "first member" in case.lost[-1]
    assert case.undumped == wb.load(wb.save(case, tmp_path / "saved")).undumped == ("y_1",)
    assert wb.emulate(case)["y_0"].tolist() == (2 * X).ravel().tolist()


def test_attributes_fix_scalars_in_their_dtype(tmp_path):
    row = MULS | {"api_name": "aclnnAdd", "tensor_view_shapes": "((2,),(2,),(2,))", "attributes": "{'alpha': 0.1}"}
    assert loaded(tmp_path, row).scalars == {"alpha": wb.Scalar.of(np.float32(0.1))}


def test_an_e2e_result_takes_its_shape_from_the_formula(tmp_path):
    row = {"api_name": "torch.mm", "tensor_view_shapes": "((2,3),(3,2))", "tensor_dtypes": "('float16',)"}
    files = {"input_0_float16.bin": X, "input_1_float16.bin": X.T, "output_eager_0_float16.bin": X @ X.T}
    case = loaded(tmp_path, row, {f"auto_testcase_name_1/{name}": array for name, array in files.items()})
    assert case.outputs["y"].array.tolist() == (X @ X.T).tolist()


def test_an_e2e_result_of_another_kind_does_not_take_the_inputs_dtype(tmp_path):
    row = {"testcase_name": "q", "api_name": "torch.sqrt", "tensor_view_shapes": "((2,),)", "tensor_dtypes": "int32"}
    case = loaded(tmp_path, row, {"q_input_0.bin": np.int32([4, 9]), "q_output_0.bin": np.float32([2, 3])})
    assert case.outputs["y"].array.tolist() == [2, 3]


def test_a_dump_file_may_be_a_link(tmp_path):
    write_table(tmp_path / "run" / "cases.csv", MULS)
    for name in ("m_input_tensor_0.bin", "m_output_0.bin"):
        (tmp_path / "run" / name).symlink_to(write_raw(tmp_path / "store" / f"{len(name)}", X))
    assert wb.load(tmp_path / "run" / "m_output_0.bin").outputs["y"].array.tolist() == X.tolist()


def test_blocked_kernel_tensors_and_their_goldens_are_converted(tmp_path):
    row = KERNEL | {"op_name": "abs", "input_shapes": "((1,1,16,16),)", "output_shapes": "((1,1,16,16),)"}
    row |= {
        f"{side}_{key}": value
        for side in ("input", "output")
        for key, value in (("formats", "('FRACTAL_NZ',)"), ("ori_shapes", "((2,3),)"))
    }
    case = loaded(tmp_path, row, {f"add_1_{name}_0.bin": as_nz(X) for name in ("dyn_input", "dyn_output", "golden")})
    assert case.outputs["y"].array.tolist() == case.outputs["y"].golden.tolist() == X.tolist()


def test_an_output_whose_shape_depends_on_the_data(tmp_path):
    row = KERNEL | {"input_shapes": "((2,3),)", "output_shapes": "((6,),)", "output_shape_unknown_indexes": "(0,)"}
    words = np.array([1 | 1 << 31, 4, *[1] * 7], np.uint64)
    case = loaded(
        tmp_path, row, {"add_1_dyn_input_0.bin": X, "add_1_dyn_output_0.bin": X, "add_1_dyn_output_1.bin": words}
    )
    assert case.outputs["y"].array.tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("wide", [np.int64, np.float64])
def test_an_integer_operators_wide_golden(tmp_path, wide):
    files = {f"add_1_{name}.bin": (X - 3).astype(np.int32) for name in ("dyn_input_0", "dyn_input_1", "dyn_output_0")}
    row = KERNEL | {"input_dtypes": "s32", "output_dtypes": "s32"}
    assert loaded(tmp_path, row, files | {"add_1_golden_0.bin": (X - 3).astype(wide)}).outputs["y"].golden.dtype == wide


def test_a_row_without_a_dump_gets_drawn_inputs(tmp_path):
    row = KERNEL | {
        "input_shapes": "(((500,),(500,)),None,(500,))", "input_dtypes": "(('bf16',),'int8','int64')",
        "input_data_ranges": "((1, 2, nan, -0), None, (-inf, 9007199254740993))",
    }  # fmt: skip
    case = loaded(tmp_path, row)
    floats, whole = case.inputs["x0_1"].array.astype(np.float32), case.inputs["x2"].array
    assert list(case.inputs) == ["x0_0", "x0_1", "x2"] and case.inputs["x0_1"].dtype == ml_dtypes.bfloat16
    assert np.isnan(floats).any() and np.signbit(floats[floats == 0]).all() and np.nanmax(floats) == 2
    assert (whole.min(), whole.max()) == (-(2**63), 2**53 + 1) and not case.has_run
    assert (
        wb.load(tmp_path).inputs["x2"].array.tolist()
        == whole.tolist()
        != wb.load(tmp_path, seed=1).inputs["x2"].array.tolist()
    )


def test_legacy_columns_and_constant_inputs(tmp_path):
    row = {
        "op_name": "reduce_sum", "stc_inputs": "[[2,3],[2,3],[1]]", "stc_input_as_list_distribution": "[2, 0]",
        "stc_input_dtypes": "['float','float','int32']", "stc_input_formats": "ND", "stc_outputs": "REDUCE",
        "output_dtypes": "float", "other_runtime_params": "{'axes': [1], '#internal': 1}",
    }  # fmt: skip
    case = loaded(tmp_path, row)
    assert list(case.inputs) == ["x0_0", "x0_1", "x1", "axes"] and case.inputs["x1"].array.tolist() == [1]
    assert case.outputs["y"].shape == (2, 1)


def test_a_bad_row_costs_only_itself(tmp_path, capsys):
    rows = KERNEL, KERNEL | {"input_shapes": "(,)"}, KERNEL | {"op_name": "unheard_of", "input_dtypes": "uint1"}
    assert main(["list", str(write_table(tmp_path / "t.csv", *rows)), "--json"]) == 3
    good, bad, odd = json.loads(capsys.readouterr().out)
    assert (good["name"], bad["name"]) == ("add_1", "add_1_add_dup0") and "error" not in good
    assert bad["error"].startswith("row 3: input_shapes") and "uint1" in odd["note"]


def test_a_number_that_could_mean_two_cases_is_refused(tmp_path):
    table = write_table(tmp_path / "t.csv", *(KERNEL | {"testcase_name": f"add_0{number}"} for number in range(3)))
    assert [wb.load(table, wanted).name for wanted in ("01", 1, "3")] == ["add_01", "add_00", "add_02"]
    assert "(add_00, add_01)" in refusal(table, case="1")


def test_result_tables_add_status_and_standard(tmp_path):
    write_table(tmp_path / "cases.csv", KERNEL)
    reported = {"precision_status": "PASS", "dyn_precision": "SUPPRESSED", "cst_precision": "CST_OFF"}
    metrics = {"precision_metrics": "{0: {'standard': 'stat_rel_err'}}", "precision_tolerances": "((0.01, 0.5),)"}
    write_table(tmp_path / "result.csv", KERNEL | reported | metrics)
    (entry,) = wb.cases(tmp_path)
    assert entry.status == "NOT COMPARED" and entry.load().standard["name"] == "stat_rel_err"
    assert wb.load(tmp_path, standard="close").standard["outputs"] == {"y": {"rtol": 0.01, "ptol": 0.5}}


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"m_output_0.bin": X}, "--dump in,out,golden"),
        ({"m_input_tensor_0.bin": X[0], "m_output_0.bin": X}, "holds 3 float16 elements"),
        ({"m_input_tensor_0.bin": X, "a/m_output_0.bin": X, "b/m_output_0.bin": X}, "choose one with --dumps"),
    ],
)
def test_a_dump_that_does_not_fit_is_refused(tmp_path, files, words):
    with pytest.raises(wb.InputError, match=words):
        loaded(tmp_path, MULS, files)


def test_a_row_cannot_ask_for_unbounded_memory_or_outside_files(tmp_path):
    assert "GiB" in refusal(write_table(tmp_path / "t.csv", KERNEL | {"input_shapes": "((100000, 100000),)"}))
    assert "outside" in refusal(write_table(tmp_path / "t.csv", KERNEL | {"manual_input_binaries": "('../a', 'b')"}))


def test_names_that_ttk_cannot_use_for_a_folder():
    assert folder_name("a.b-1") == "a.b-1"
    assert folder_name("") == "case-e3b0c44298fc" and folder_name("a & b").startswith("a_b-")


@pytest.mark.parametrize(
    "declaration",
    [
        "def golden(a, b, *, input_dtypes): return a - b\n__golden__ = {'kernel': {'odd': 'golden'}}",
        "class Spec:\n    golden = 'numpy.subtract'\n__spec__ = {'odd': 'Spec'}",
    ],
)
def test_a_plugin_is_run_only_when_it_is_named(tmp_path, declaration):
    (plugin := tmp_path / "golden.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\n{declaration}")
    files = {"add_1_dyn_input_0.bin": 3 * X, "add_1_dyn_input_1.bin": X, "add_1_dyn_output_0.bin": X}
    assert loaded(tmp_path, KERNEL | {"op_name": "odd"}, files).reference is None and not (tmp_path / "ran").exists()
    case = wb.load(tmp_path, plugin=plugin)
    assert wb.emulate(case)["y"].tolist() == case.outputs["y"].golden.ravel().tolist() == (2 * X).ravel().tolist()


def test_an_aclnn_plugin_gets_every_c_parameter_as_torch(tmp_path):
    pytest.importorskip("torch")
    source = "def g(self, other, out, **rest): return self.float().mul(other) + out.numel()\n"
    (plugin := tmp_path / "golden.py").write_text(source + "__golden__ = {'aclnn': {'aclnnOdd': 'g'}}")
    files = {"m_input_tensor_0.bin": X, "m_output_0.bin": X}
    case = loaded(tmp_path, MULS | {"api_name": "aclnnOdd"}, files, plugin=plugin)
    assert case.outputs["y"].golden.tolist() == (2 * X + 6).tolist()


def test_the_only_dumped_row_needs_no_choosing(tmp_path):
    table = write_table(tmp_path / "cases.csv", KERNEL | {"testcase_name": "add_0"}, KERNEL)
    assert "holds 2 cases" in refusal(table)
    for role in ("input_0", "input_1", "output_0"):
        write_raw(tmp_path / f"add_1_dyn_{role}.bin", X)
    assert wb.load(table).name == "add_1"


def test_an_e2e_row_has_an_outline_for_triage_to_compare_with(tmp_path):
    row = {"api_name": "torch.matmul", "tensor_view_shapes": "((2,3),(3,4))", "tensor_dtypes": "('float16',)"}
    (entry,) = wb.cases(write_table(tmp_path / "cases.csv", row))
    assert entry.outline().outputs["y"].shape == (2, 4)
