import json

import numpy as np
import pytest
from fixtures.dump_files import (
    as_nz,
    blocked,
    field,
    refusal,
    write_atb,
    write_cann,
    write_msprobe,
    write_polygraphy,
    write_raw,
)

import workbench as wb
from workbench.compare.standards import judge
from workbench.formula.program import formula_of
from workbench.readers.device_layouts import to_logical

X = np.arange(12, dtype=np.float32).reshape(3, 4)
STAMP = "1767225600000001"


def test_msprobe_arguments(tmp_path):
    calls = {
        "Torch.add.0.forward": ([X, X], {"alpha": 2}, [X * 3]),
        "Tensor.mul_.0.forward": ([X, 2**40 + 1], {}, [X]),
        "Torch.cat.0.forward": ([[X, X]], {"dim": 1}, [np.hstack([X, X])]),
        "Torch.max.0.forward": ([X, 1], {}, [X.max(1), X.argmax(1)]),
        "Torch.exp.0.forward": ([X, {}], {}, [X]),
    }
    write_msprobe(tmp_path / "step0" / "rank0", calls)
    add, in_place, cat, largest, unrecorded = (entry.load() for entry in wb.cases(tmp_path))
    assert add.op == "Torch.add" and wb.emulate(add)["y"].tolist() == (X * 3).ravel().tolist()
    assert in_place.outputs["y"].inplace == "x0" and in_place.inputs["x1"].value == 2**40 + 1
    assert cat.lists == {"x0": ("x0_0", "x0_1")} and "strides" in cat.lost
    assert largest.outputs["y1"].array.tolist() == [3, 3, 3]
    assert formula_of(unrecorded) is None
    assert "5 cases; choose with --case NAME (Torch.add.0.forward," in refusal(tmp_path)
    assert wb.load(tmp_path, "cat").name == wb.load(tmp_path, 3).name == "Torch.cat.0.forward"


def test_msprobe_may_have_saved_only_a_slice(tmp_path):
    calls = {"Torch.sum.0.forward": ([X[:1], 0], {}, [X.sum(0)]), "Torch.abs.0.forward": ([X], {}, [X])}
    summed, each = (wb.diagnose(entry.load(), budget=0.5) for entry in wb.cases(write_msprobe(tmp_path, calls)))
    assert '"slice"' in " ".join(summed.caveats) and '"slice"' not in " ".join(each.caveats)


def test_msprobe_cannot_name_a_file_outside_its_dump(tmp_path):
    index = write_msprobe(tmp_path, {"Torch.abs.0.forward": ([X], {}, [X])}) / "dump.json"
    index.write_text(index.read_text().replace('"Torch.abs.0.forward.input', '"../Torch.abs.0.forward.input'))
    assert "lies outside" in refusal(index)
    index.write_text(index.read_text().replace("data_name", "md5"))
    assert "no tensor values" in wb.cases(index)[0].error


def test_cann_matmul_in_fractal_nz(tmp_path):
    a, b = np.random.default_rng(0).integers(-3, 4, (2, 18, 18)).astype(np.float16)
    a = a[:5]
    tensors = [(as_nz(matrix), 2, 29, matrix.shape) for matrix in (a, b, a @ b.T)]
    tiling = (np.zeros(8, np.uint8), 0, 2, (), field(11, 7))
    path = write_cann(
        tmp_path / f"MatMulV2.fc.1.2.{STAMP}", [*tensors[:2], tiling], tensors[2:], {"transpose_x2": "true"}
    )
    case = wb.load(tmp_path)
    assert list(case.tensors) == ["x0", "x1"] and case.inputs["x0"].array.tolist() == a.tolist()
    assert wb.emulate(case)["y"].tolist() == case.outputs["y"].storage.tolist() == (a @ b.T).ravel().tolist()
    path.write_bytes(path.read_bytes()[:-1])
    assert "cut short" in refusal(path)


def test_cann_convolution_comes_channels_first(tmp_path):
    random = np.random.default_rng(1)
    x, w = (random.integers(-2, 3, shape).astype(np.float16) for shape in ((1, 3, 5, 7), (2, 3, 1, 1)))
    y = np.einsum("nchw,oc->nohw", x, w[:, :, 0, 0])[:, :, ::2]

    def activation(t):
        device = blocked(t, (1, 1, *t.shape[2:], 16), lambda n, c, h, w: (n, 0, h, w, c))
        return device, 2, 3, t.transpose(0, 2, 3, 1).shape

    weights = blocked(w, (1, 1, 16, 16), lambda n, c, h, w: (0, 0, n, c)), 2, 4, (1, 1, 3, 2)
    named = {"strides": "[1, 2, 1, 1]", "pads": "[0, 0, 0, 0]", "data_format": "NHWC"}
    path = write_cann(tmp_path / f"Conv2D.c.1.2.{STAMP}", [activation(x), weights], [activation(y)], named)
    case = wb.load(path)
    assert case.inputs["x0"].array.tolist() == x.tolist() and case.inputs["strides"].value == (1, 1, 2, 1)


@pytest.mark.parametrize(
    ("layout", "logical", "physical", "place"),
    [
        ("FRACTAL_NZ", (2, 17, 9), (2, 2, 2, 16, 8), lambda b, m, n: (b, n // 8, m // 16, m % 16, n % 8)),
        ("FRACTAL_NZ", (9,), (2, 1, 16, 8), lambda n: (n // 8, 0, 0, n % 8)),
        ("NC1HWC0", (2, 5, 3, 2), (2, 2, 3, 2, 4), lambda n, c, h, w: (n, c // 4, h, w, c % 4)),
        (
            "FRACTAL_Z",
            (17, 5, 3, 2),
            (12, 2, 16, 4),
            lambda n, c, h, w: ((c // 4 * 3 + h) * 2 + w, n // 16, n % 16, c % 4),
        ),
        ("NDC1HWC0", (1, 5, 2, 3, 2), (1, 2, 2, 3, 2, 4), lambda n, c, d, h, w: (n, d, c // 4, h, w, c % 4)),
        (
            "FRACTAL_Z_3D",
            (3, 5, 2, 3, 2),
            (24, 1, 16, 4),
            lambda n, c, d, h, w: (((d * 2 + c // 4) * 3 + h) * 2 + w, 0, n, c % 4),
        ),
    ],
)
def test_device_layouts(layout, logical, physical, place):
    values = np.arange(np.prod(logical)).reshape(logical)
    assert to_logical(blocked(values, physical, place), layout, logical, "NCHW").tolist() == values.tolist()


def test_atb_operation(tmp_path):
    half = X.astype(np.float16)
    folder = tmp_path / "0_77" / "0" / "3_ElewiseOperation"
    write_atb(folder / "before" / "intensor0_hidden.bin", half)
    write_atb(folder / "after" / "outtensor0.bin", -half)
    case = wb.load(tmp_path, formula="-x0")
    assert case.op == "ElewiseOperation" and case.outputs["y"].array.tolist() == (-half).tolist()
    assert wb.emulate(case)["y"].tolist() == (-half).ravel().tolist()


def test_ascend_c_sample_needs_its_dtype_and_shape(tmp_path):
    for name, array in {
        "input/input_x": X,
        "input/input_y": X[0],
        "output/output_z": X + X[0],
        "output/golden": X,
    }.items():
        write_raw(tmp_path / f"{name}.bin", array)
    assert "--dtype and --shape" in refusal(tmp_path, formula="x + y")
    case = wb.load(tmp_path, formula="x + y", dtype="float32", shape="3x4", arguments={"y": "float32:4"})
    assert case.outputs["z"].golden.tolist() == X.tolist()
    assert wb.emulate(case)["z"].tolist() == case.outputs["z"].storage.tolist()


def test_polygraphy_pairs_iterations_and_compares_runners(tmp_path):
    runs = [{"out:0": X + 1, "other": X}, {"out:0": 2 * X + 1, "other": X}]
    path = write_polygraphy(tmp_path, [{"in/x": X}, {"in/x": 2 * X}], {"trt": runs, "onnxrt": [runs[0], runs[0]]})
    assert [entry.name for entry in wb.cases(tmp_path)] == ["trt.0", "trt.1", "onnxrt.0", "onnxrt.1"]
    case = wb.load(path, "trt.1", formula="out_0 = in_x + b", arguments={"b": 1})
    assert list(case.outputs) == ["out_0"] and wb.emulate(case)["out_0"].tolist() == (2 * X + 1).ravel().tolist()
    assert not judge(case).passed and judge(wb.load(path, "trt.0")).passed


def test_a_cann_dump_without_attributes_is_undecided_until_they_are_given(tmp_path):
    def verdict(axis):
        y = np.exp(X) / np.exp(X).sum(axis, keepdims=True)
        path = write_cann(tmp_path / f"SoftmaxV2.s{axis}.1.2.{STAMP}", [(X, 1, 2, X.shape)], [(y, 1, 2, X.shape)])
        return wb.diagnose(wb.load(path))

    usual, other = verdict(1), verdict(0)
    assert usual.verdict == other.verdict == "undecided" and "axes=VALUE" in usual.summary
    assert wb.diagnose(wb.load(usual.case.path, arguments={"axes": 0})).verdict == "defect"  # it ignores the attribute
    assert wb.diagnose(wb.load(other.case.path, arguments={"axes": 0})).verdict == "correct"


def test_msprobe_sizes_and_indexes_as_models_write_them(tmp_path):
    calls = {
        "Tensor.view.0.forward": ([X, 2, -1], {}, [X.reshape(2, -1)]),
        "Tensor.permute.0.forward": ([X, 1, 0], {}, [X.T.copy()]),
        "Tensor.__getitem__.0.forward": ([X, 0], {}, [X[..., None, 1::2].copy()]),
        "Tensor.__getitem__.1.forward": ([X, [0, 1]], {}, [X[[0, 1]]]),
        "Tensor.view.1.forward": ([X, "int32"], {}, [X.view(np.int32)]),
    }
    path = write_msprobe(tmp_path, calls) / "dump.json"
    index = json.loads(path.read_text())
    key = [{"type": "ellipsis", "value": "..."}, None, {"type": "slice", "value": [1, None, 2]}]
    index["data"]["Tensor.__getitem__.0.forward"]["input_args"][1] = key
    path.write_text(json.dumps(index))
    assert [wb.diagnose(entry.load()).verdict for entry in wb.cases(path)] == ["correct"] * 3 + ["undecided"] * 2


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_flash_attention_is_not_accused_for_its_rounded_weights(dtype):
    query, key, value = (part.astype(dtype) for part in np.random.default_rng(0).normal(size=(3, 2, 8, 16)))
    scores = query.astype(np.float32) @ key.astype(np.float32).swapaxes(1, 2) / 4
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    y = weights.astype(dtype).astype(np.float32) @ value.astype(np.float32) / weights.sum(-1, keepdims=True)
    inputs = {"query": query, "key": key, "value": value}
    assert wb.diagnose(wb.Case(None, inputs, y.astype(dtype), op="scaled_dot_product_attention")).verdict == "correct"
