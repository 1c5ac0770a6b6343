"""One signature gives the order, names and defaults: in reading a TTK row, in writing one, and in calling aclnn."""

import ast

import numpy as np
import pytest
from fixtures.dump_files import write_raw, write_table

import workbench as wb
from benchmarks import headers
from workbench.backends.aclnn.header import signatures
from workbench.backends.aclnn.matching import describe, match
from workbench.backends.base import Refusal
from workbench.formula import catalogue
from workbench.readers.formats.ttk.write import row_of

X = np.float32([0, 0.25, 1, 2])
IMAGE = np.ones((1, 2, 4, 4), np.float32)
TYPES = {"$": "aclScalar *", "@": "aclIntArray *", "#": "int64_t ", "*": "aclTensorList *"}
HEADERS = {
    "Adds": "self $other $alpha out",
    "Clamp": "self $clipValueMin $clipValueMax out",
    "LeakyRelu": "self $negativeSlope out",
    "Swish": "self $betaOptional out",
    "Slice": "self #dim #start #end #step out",
    "SliceV2": "self @starts @ends @axes @steps out",
    "Cos": "input out",
    "ArgMax": "self #dim #keepdim out",
    "Addmv": "self mat vec $alpha $beta out #cubeMathType",
    "Quantize": "x scales zeroPoints #dtype #axis out",
    "GroupNorm": "self gamma beta #N #C #HxW #group #eps out meanOut rstdOut",
    "InplaceAddRmsNorm": "x1Ref x2Ref gamma #epsilon rstdOut",
    "ForeachAddList": "*x1 *x2 alpha *out",
    "ForeachAddListV2": "*x1 *x2 $alpha *out",
    "OwnGrad": "x1 x2 target weightOptional zlossOptional lseOptional out",
    "OwnUpdate": "varRef grad countOut",
}


def header(name):
    parameters = [TYPES.get(word[0], "aclTensor *") + word.lstrip("$@#*") for word in HEADERS[name].split()]
    return next(signatures(f"aclnnStatus aclnn{name}GetWorkspaceSize({', '.join(parameters)}, int *a, int **b)"))


def called(name, inputs, outputs=X, **details):
    return describe(header(name), match(header(name), wb.Case(None, inputs, outputs, **details))).partition("(")[2][:-1]


def row(op, inputs, outputs=X):
    cells = row_of("case", wb.Case(None, inputs, outputs, op=op))
    return {column: ast.literal_eval(cell) for column, cell in list(cells.items())[2:]}


def test_operators_bind_with_and_without_their_optional_arguments():
    assert headers.check({f"aclnn{name}": header(name) for name in HEADERS}) == (28, [])


def test_a_header_that_differs_from_the_catalogue_is_noticed(monkeypatch):
    monkeypatch.setitem(HEADERS, "Addmv", "self mat vec $beta $alpha out #cubeMathType")
    assert "aclnnAddmv: beta gets beta" in headers.check({"aclnnAddmv": header("Addmv")})[1]


def test_defaults_come_from_the_signature_and_the_shapes():
    assert called("LeakyRelu", {"x": X}) == "self=x, negativeSlope=0.01, out=y"
    assert called("Quantize", {"x": X, "scales": X}, np.int8(X)).endswith("zeroPoints=NULL, dtype=2, axis=1, out=y")
    assert called("SliceV2", {"x": X, "starts": 1, "ends": 3}).endswith("axes=(0,), steps=(1,), out=y")
    assert "N=1, C=2, HxW=16" in called("GroupNorm", {"x": IMAGE, "group": 2}, dict.fromkeys(("y0", "y1", "y2"), X))


def test_numbered_inputs_keep_their_gaps():
    call = called("OwnGrad", dict.fromkeys(("x0", "x1", "x2", "x4", "x5"), X))
    assert call == "x1=x0, x2=x1, target=x2, weightOptional=NULL, zlossOptional=x4, lseOptional=x5, out=y"
    stated = {"tensor parameters": "x0 x1 x2 - - y0 x5"}
    call = called("OwnGrad", dict.fromkeys(("x0", "x1", "x2", "x5"), X), provenance=stated)
    assert call.endswith("zlossOptional=NULL, lseOptional=y, out=x5")
    assert called("Clamp", {"x0": X, "s1": 1.0}) == "self=x0, clipValueMin=NULL, clipValueMax=s1, out=y"


@pytest.mark.parametrize(
    ("name", "count", "lacking"), [("InplaceAddRmsNorm", 3, "rstdOut"), ("OwnUpdate", 2, "countOut")]
)
def test_an_in_place_output_never_stands_for_another(name, count, lacking):
    with pytest.raises(Refusal, match=f"needs {lacking}"):
        called(name, {f"x{number}": X for number in range(count)}, inplace="x0")


def test_a_replayed_row_has_exactly_the_headers_scalars_and_attributes():
    assert row("aclnnAdds", {"alpha": 2, "other": 3, "self": X})["scalar_data_ranges"] == ((3, 3), (2, 2))
    assert row("aclnnAdd", {"a": X, "b": X})["scalar_data_ranges"] == ((1, 1),)
    assert row("aclnnSoftmax", {"x": X, "axis": 0})["attributes"] == {"dim": 0}
    assert "scalar_dtypes" not in row("aclnnSlice", {"x": X, "dim": 0, "start": 0, "end": 4, "step": 1})
    assert row("aclnnSub", {"other": X[:1], "self": X})["tensor_view_shapes"] == ((4,), (1,), (4,))
    cells = row("aclnnConvolution", {"input": IMAGE, "weight": IMAGE, "stride": 2}, IMAGE)
    assert cells["tensor_formats"] == ("NCHW", "NCHW", "ND", "NCHW") and cells["attributes"]["stride"] == (2, 2)
    with pytest.raises(wb.InputError, match="order of its scalars is not known"):
        row("aclnnOwn", {"x": X, "alpha": 1, "beta": 2})


def test_a_foreach_number_is_replayed_as_a_tensor_unless_that_breaks_the_cases_formula():
    half = [X.astype(np.float16)]
    case = wb.Case(None, {"x": half, "s": 0.1}, half, op="aclnnForeachMulScalar")
    assert row_of("t", case)["tensor_dtypes"] == "(('float16',), 'float16', ('float16',))"
    with pytest.raises(wb.InputError, match="float16, which cannot hold"):
        row_of("t", case.replace(formula="x * s"))


def test_an_omitted_scalar_keeps_its_place_on_the_trip(tmp_path):
    case = wb.Case(None, {"x": X, "max": 0.5}, np.minimum(X, np.float32(0.5)), op="aclnnClamp")
    folder = wb.write_ttk(case, tmp_path / "trip")
    assert sorted(file.name for file in folder.glob("manual/*/scalar*")) == [
        "scalar_0_none.bin",
        "scalar_1_float64.bin",
    ]
    assert wb.diagnose(wb.load(folder)).verdict == "correct"


def test_scalar_files_are_in_the_headers_order(tmp_path):
    cells = {
        "testcase_name": "t", "api_name": "aclnnThreshold", "tensor_view_shapes": "((4,),(4,))",
        "tensor_dtypes": "('fp32',)", "scalar_dtypes": "('fp32','fp32')",
        "attributes": "{'value': 20, 'threshold': 0.5, 'only_for_the_golden': 1}",
    }  # fmt: skip
    files = {"input_0": X, "scalar_0": np.float32([0.5]), "scalar_1": np.float32([20])}
    for name, values in files.items():
        write_raw(tmp_path / f"manual/t/{name}_float32.bin", values)
    write_raw(tmp_path / "t_output_0.bin", np.float32([20, 20, 1, 2]))
    case = wb.load(write_table(tmp_path / "cases.csv", cells))
    assert wb.diagnose(case).verdict == "correct"
    assert row_of("t", case)["scalar_data_ranges"] == "((0.5, 0.5), (20.0, 20.0))"


def test_an_omitted_output_keeps_its_place(tmp_path):
    cells = {
        "api_name": "aclnnLayerNorm", "tensor_view_shapes": "((2,4),None,None,(2,4),None,(2,1))",
        "tensor_dtypes": "('fp32',)", "output_tensor_indexes": "(3,5)", "attributes": "{'normalizedShape': [4]}",
    }  # fmt: skip
    case = wb.load(write_table(tmp_path / "cases.csv", cells))
    rstd = 1 / np.sqrt(case.inputs["x0"].array.var(1) + 1e-5)
    assert np.allclose(wb.emulate(case)["y1"], rstd)


def test_a_pool_that_is_turned_channels_first_does_not_keep_its_default_format(tmp_path):
    cells = {
        "op_name": "max_pool", "input_shapes": "((1,4,4,2),)", "input_dtypes": "('fp32',)",
        "input_formats": "('NHWC',)",
        "output_shapes": "((1,2,2,2),)", "output_dtypes": "('fp32',)", "output_formats": "('NHWC',)",
        "attributes": "{'ksize': [1,2,2,1], 'strides': [1,2,2,1], 'padding': 'VALID'}",
    }  # fmt: skip
    case = wb.load(write_table(tmp_path / "cases.csv", cells))
    wanted = case.inputs["x0"].storage.reshape(2, 2, 2, 2, 2).max((1, 3))
    assert np.array_equal(wb.emulate(case)["y"], wanted.ravel())


def test_nested_paddings_are_numbers_and_tolerance_columns_choose_no_standard(tmp_path):
    cells = {
        "op_name": "pad", "input_shapes": "((2,3),(2,2))", "input_dtypes": "('fp32','int32')",
        "output_shapes": "((2,4),)", "output_dtypes": "('fp32',)", "attributes": "{'paddings': [[0, 0], [1, 0]]}",
        "precision_tolerances": "((0.5, 0.5),)",
    }  # fmt: skip
    case = wb.load(table := write_table(tmp_path / "cases.csv", cells))
    assert catalogue.formula_for(case)
    assert np.array_equal(wb.emulate(case)["y"], np.pad(case.inputs["x0"].array, ((0, 0), (1, 0))).ravel())
    assert case.standard["name"] == "mix_tolerance" and "outputs" not in case.standard
    assert wb.load(table, standard="isclose").standard["outputs"] == {"y": {"rtol": 0.5, "ptol": 0.5}}
