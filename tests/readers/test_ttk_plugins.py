import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from fixtures.dump_files import write_table

import workbench as wb

ROW = {
    "testcase_name": "odd_1", "op_name": "odd", "input_shapes": "((4,3),(2,))", "input_dtypes": "('fp32','int32')",
    "output_shapes": "((2,3),)", "output_dtypes": "('fp32',)", "input_data_ranges": "((-1,1),(50,90))",
}  # fmt: skip
DECLARED = "import numpy as np\n__golden__ = {'kernel': {'odd': 'golden'}}\n"
GATHER = DECLARED + "def golden(table, rows, **rest): return table[rows]\n"
GENERATOR = """import numpy as np
__input__ = {
    "kernel": {"odd": "valid"},
}
def valid(table, rows, **rest): return [table, np.random.randint(0, 4, rows.shape)]
"""


def loaded(folder, source, row=ROW, **options):
    (folder / "golden.py").write_text(source)
    return wb.load(write_table(folder / "cases.csv", row), **{"plugin": folder} | options)


def test_a_folder_gives_the_generator_and_runs_no_other_operators_file(tmp_path):
    (tmp_path / "input.py").write_text(GENERATOR)
    (tmp_path / "other.py").write_text("__golden__ = {'kernel': {'even': 'odd_golden'}}\nname = 'odd'\n1 / 0")
    state = np.random.get_state()[1].copy()
    case, again = loaded(tmp_path, GATHER), loaded(tmp_path, GATHER)
    table, rows = case.inputs["table"].array, case.inputs["rows"].array
    assert rows.dtype == np.int32 and rows.tolist() == again.inputs["rows"].array.tolist()
    assert (case.outputs["y"].golden == table[rows]).all() and (np.random.get_state()[1] == state).all()
    with pytest.raises(wb.InputError, match="IndexError"):  # a named file does not bring its neighbours
        loaded(tmp_path, GATHER, plugin=tmp_path / "golden.py")


def test_attributes_arrive_as_written_and_fix_the_input_of_their_name(tmp_path):
    source = DECLARED + (
        "def golden(y, rows, *, mode, widths, nan_in__):\n"
        "    return np.pad(y[rows.astype(int)], widths, mode)[1:] + nan_in__\n"
    )
    attributes = "{'rows': [3, 0], 'mode': 'edge', 'widths': [[1, 0], [0, 0]], 'nan_in__': 2.0}"
    case = loaded(tmp_path, source, ROW | {"attributes": attributes, "input_dtypes": "('fp32','fp32')"})
    assert list(case.tensors) == ["y_in", "rows"]
    assert np.array_equal(wb.emulate(case)["y"], case.inputs["y_in"].array[[3, 0]].ravel() + 2)


def test_a_formula_keeps_the_numbered_names(tmp_path):
    case = loaded(tmp_path, GATHER, ROW | {"attributes": "{'rows': [3, 0]}"}, formula="x0[x1]")
    assert np.array_equal(wb.emulate(case)["y"], case.outputs["y"].golden.ravel())


def test_an_omitted_input_keeps_its_place_on_a_replay(tmp_path):
    row = ROW | {"input_shapes": "((2,3),None,(3,))", "input_dtypes": "('fp32',)", "input_data_ranges": ""}
    case = loaded(tmp_path, DECLARED + "def golden(x, bias, yscale): return x * yscale", row)
    wb.write_ttk([case], tmp_path / "trip")
    assert "((2, 3), None, (3,))" in next((tmp_path / "trip").glob("*.csv")).read_text()


def test_narrow_floats_are_passed_and_taken_in_ttks_own_types(tmp_path):
    pytest.importorskip("en_dtypes")
    source = DECLARED + (
        "import en_dtypes\n"
        "def golden(x):\n"
        "    assert x.dtype == en_dtypes.float4_e2m1\n"
        "    return np.exp2(np.floor(x.astype('f4'))).astype(en_dtypes.float8_e8m0)\n"
    )
    types = {"input_shapes": "((2,3),)", "input_dtypes": "('float4_e2m1',)", "output_dtypes": "('float8_e8m0',)"}
    case = loaded(tmp_path, source, ROW | types | {"input_data_ranges": "((-6,6),)"})
    assert np.array_equal(wb.emulate(case)["y"].astype("f4"), 2 ** np.floor(case.inputs["x"].storage.astype("f4")))


@pytest.mark.parametrize(("dtype", "library"), [("int8", "torch"), ("int4", "numpy"), ("float8_e8m0", "numpy")])
def test_an_aclnn_golden_gets_all_of_its_tensors_in_one_library(tmp_path, dtype, library):
    pytest.importorskip("torch")
    source = (
        "__golden__ = {'aclnn': {'aclnnOdd': 'golden'}}\n"
        "def golden(x, codes, out, *, use_torch):\n"
        f"    assert {{type(part).__module__ for part in (x, codes, out)}} == {{{library!r}}}\n"
        f"    assert use_torch is {library == 'torch'}\n"
        "    return -x"
    )
    row = {"api_name": "aclnnOdd", "tensor_view_shapes": "((2,),(2,),(2,))", "tensor_dtypes": f"(fp32,{dtype},fp32)"}
    case = loaded(tmp_path, source, row)
    assert np.array_equal(case.outputs["y"].golden, -case.inputs["x"].array)


def test_a_golden_that_cannot_take_bfloat16_gets_float32(tmp_path):
    pytest.importorskip("torch")
    source = DECLARED + "import torch\ndef golden(x):\n    x += 1\n    return (torch.from_numpy(x) * 2).numpy()"
    row = ROW | {"input_shapes": "((2,3),)", "input_dtypes": "('bf16',)", "output_dtypes": "('bf16',)"}
    case = loaded(tmp_path, source, row)
    x = case.inputs["x"].storage
    right = (x.astype("f4") + 1) * 2
    assert np.array_equal(case.outputs["y"].golden.ravel(), right)
    assert wb.diagnose(case.with_results({"y": right.astype(x.dtype)})).verdict == "correct"
    assert wb.diagnose(case.with_results({"y": (right + 2).astype(x.dtype)})).verdict == "defect"


def test_an_output_that_the_golden_leaves_out_is_not_called_correct(tmp_path):
    row = ROW | {"output_shapes": "((4,3),(2,))", "output_dtypes": "('fp32','fp32')"}
    case = loaded(tmp_path, DECLARED + "def golden(x, rows): return -x, None", row)
    assert case.undumped == ("y1",)
    assert wb.diagnose(case.with_results({"y0": -case.inputs["x"].storage})).verdict == "undecided"


def test_the_operators_definition_names_the_input_that_an_attribute_fixes(tmp_path):
    (assets := tmp_path / "tests" / "assets").mkdir(parents=True)
    (tmp_path / "op_host").mkdir()
    (tmp_path / "op_host" / "odd_def.cpp").write_text('this->Input("x"); this->Input("picks"); this->Output("y");')
    case = loaded(assets, GATHER, ROW | {"attributes": "{'picks': [3, 0]}"})
    assert case.inputs["rows"].array.tolist() == [3, 0]


@pytest.mark.parametrize(("shape", "number"), [("()", "factor[0]"), ("(1,)", "int(factor)"), ("()", "int(factor)")])
def test_one_number_is_both_a_vector_and_a_number(tmp_path, shape, number):
    source = DECLARED + f"def golden(x, factor):\n    x += 1\n    return x * np.float32({number})"
    case = loaded(tmp_path, source, ROW | {"input_shapes": f"((2,3),{shape})"})
    right = (case.inputs["x"].storage + 1) * np.float32(case.inputs["factor"].storage[0])
    assert np.array_equal(case.outputs["y"].golden.ravel(), right)
    assert wb.diagnose(case.with_results({"y": right})).verdict == "correct"
    assert wb.diagnose(case.with_results({"y": -right})).verdict == "defect"


def test_a_plugin_that_needs_the_devices_blocks_gets_them(tmp_path):
    source = DECLARED + (
        "__input__ = {'kernel': {'odd': 'valid'}}\n"
        "def valid(x): return [abs(x[:, :, :, :, :])]\n"
        "def golden(x, *, input_formats):\n"
        "    assert input_formats == ['NC1HWC0'] and not x[:, 1, :, :, 4:].any()\n"
        "    return x + np.arange(32, dtype='f4').reshape(2, 1, 1, 16)"
    )
    sides = {"shapes": "((1,2,3,5,16),)", "ori_shapes": "((1,3,5,20),)", "formats": "('NC1HWC0',)"}
    sides |= {"ori_formats": "('NHWC',)", "dtypes": "('fp32',)", "data_ranges": ""}
    row = ROW | {f"{side}_{column}": text for column, text in sides.items() for side in ("input", "output")}
    case = loaded(tmp_path, source, row)
    x = case.inputs["x"].array
    assert x.shape == (1, 3, 5, 20) and x.min() >= 0
    right = x + np.arange(20, dtype="f4")
    assert np.array_equal(case.outputs["y"].golden, right)
    assert wb.diagnose(case.with_results({"y": right.ravel()})).verdict == "correct"


def test_a_generator_may_give_the_members_of_a_list_flat(tmp_path):
    source = DECLARED + (
        "__input__ = {'kernel': {'odd': 'valid'}}\n"
        "def valid(parts, rows): return [np.full_like(x, n) for n, x in enumerate([*parts, rows])]\n"
        "def golden(parts, rows): return np.stack(parts)"
    )
    case = loaded(tmp_path, source, ROW | {"input_shapes": "(((3,),(3,)),(2,))"})
    assert [tensor.array.tolist() for tensor in case.tensors.values()] == [[0, 0, 0], [1, 1, 1], [2, 2]]


def test_a_generator_may_turn_a_vector_into_a_scalar(tmp_path):
    source = DECLARED + (
        "__input__ = {'kernel': {'odd': 'valid'}}\n"
        "def valid(x, count): return x, np.array(2)\n"
        "def golden(x, count): return x[:count]"
    )
    case = loaded(tmp_path, source, ROW | {"input_shapes": "((4,3),(1,))"})
    assert np.array_equal(case.outputs["y"].golden, case.inputs["x"].array[:2])


def test_a_kernels_output_takes_the_goldens_shape_unless_it_is_in_place(tmp_path):
    source, row = DECLARED + "def golden(x, rows): return x.sum(0)", ROW | {"output_shapes": "((4,3),)"}
    assert loaded(tmp_path, source, row).outputs["y"].shape == (3,)
    empty = {"input_shapes": "((4,0,3),(2,))", "output_shapes": "((0,6),)"}
    assert loaded(tmp_path, source, row | empty).outputs["y"].shape == (0, 3)
    with pytest.raises(wb.InputError, match=r"the shape \(3,\), and the row \(4, 3\)"):
        loaded(tmp_path, source, row | {"output_inplace_indexes": "(0,)"})


@pytest.mark.parametrize(
    ("folder", "cells", "chip"),
    [
        ("arch35", {"soc": "Ascend910B2"}, "Ascend910B"),
        ("st", {"soc": "Ascend950DT_9582"}, "Ascend950"),
        ("st", {"soc_series": "('Ascend910_93',)"}, "Ascend910_93"),
        ("st", {"soc_series": "('-Ascend950',)"}, None),
        ("st", {"soc_series": "('Ascend910B', 'Ascend950')"}, None),
        ("arch35", {}, "Ascend950"),
    ],
)
def test_a_plugin_is_told_the_chip_where_only_one_is_meant(tmp_path, folder, cells, chip):
    (tmp_path / folder).mkdir()
    source = f"def golden(x, rows, short_soc_version=None): return np.full(6, short_soc_version == {chip!r})"
    assert loaded(tmp_path / folder, DECLARED + source, ROW | cells).outputs["y"].golden.all()


@pytest.mark.skipif(sys.platform != "linux", reason="the worker's limits are Linux's")
def test_the_upstream_benchmark_shortens_long_axes_and_leaves_out_small_rows(tmp_path):
    (assets := tmp_path / "tests" / "assets").mkdir(parents=True)
    source = "def golden(x, rows, *, length):\n    assert x.shape == (length, 3) == (259, 3)\n    return x[rows]"
    (assets / "golden.py").write_text(DECLARED + source)
    long = {"testcase_name": "odd_2", "input_shapes": f"(({2**30 + 3},3),(2,))", "attributes": {"length": 2**30 + 3}}
    long |= {"input_data_ranges": f"((-1,1),(0,{2**30 + 2}))"}
    write_table(assets.parent / "cases.csv", ROW | {"attributes": ""}, ROW | long)
    options = ["--least", "100", "--elements", "1000", "--shorten"]
    command = [sys.executable, "-m", "benchmarks", "upstream", str(tmp_path), *options]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert "1 were tried\n  1 of those were shortened\n       1  trace               correct" in done.stdout


@pytest.mark.skipif(sys.platform != "linux", reason="the worker's limits are Linux's")
def test_the_upstream_benchmark_names_an_accused_row(tmp_path):
    for op, result in (("add", "a + b"), ("sub", "a - b"), ("mul", "a * b + 1")):
        (assets := tmp_path / op / "tests" / "assets").mkdir(parents=True)
        (assets / "golden.py").write_text(DECLARED.replace("odd", op) + f"def golden(a, b): return {result}")
        row = {"testcase_name": f"{op}_1", "op_name": op, "input_shapes": "((2,3),(2,3))", "input_dtypes": "('fp32',)"}
        write_table(assets.parent / "cases.csv", ROW | row)
    journal = tmp_path / "rows.jsonl"
    earlier = {"table": str(tmp_path / "add/tests/cases.csv"), "name": "add_1", "outcome": "raises", "why": "earlier"}
    journal.write_text(json.dumps(earlier) + "\n")
    command = [sys.executable, "-m", "benchmarks", "upstream", str(tmp_path), "--json", str(journal)]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 1 and "Accused: 1 rows\n  cases.csv mul_1" in done.stdout
    assert "add_1: raises: earlier" in done.stdout and len(journal.read_text().splitlines()) == 3
