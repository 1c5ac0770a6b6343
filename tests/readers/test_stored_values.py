"""What people save beside their tensors: it opens, and it is used if it is an argument."""

import argparse
import collections
import json

import ml_dtypes
import numpy as np
import pytest
from fixtures.dump_files import refusal, write_cann, write_polygraphy, write_raw
from safetensors.numpy import save_file

import workbench as wb
from workbench.cli import main
from workbench.readers.files.arrays import read_all

A = np.linspace(-2, 2, 24, dtype=np.float32).reshape(4, 6)
B = A[::-1] ** 2


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def as_pt(folder, tensors, values):
    torch = pytest.importorskip("torch")
    torch.save({name: torch.from_numpy(array) for name, array in tensors.items()} | values, folder / "c.pt")
    return folder / "c.pt"


def as_nested_pt(folder, tensors, values):
    return as_pt(folder, tensors, {"kwargs": values})


def as_npz(folder, tensors, values):
    np.savez(folder / "c.npz", **tensors, **values)
    return folder / "c.npz"


def as_nested_npz(folder, tensors, values):
    return as_npz(folder, tensors, {"attrs": values})


def as_safetensors(folder, tensors, values):
    texts = {name: value if isinstance(value, str) else repr(value) for name, value in values.items()}
    save_file(tensors, folder / "c.safetensors", texts | {"format": "pt"})
    return folder / "c.safetensors"


def as_folder(folder, tensors, values):
    for name, array in tensors.items():
        write_raw(folder / "c" / f"{name}.npy", array)
    np.savez(folder / "c" / "settings.npz", attrs=values)
    return folder / "c"


BUNDLES = [as_pt, as_nested_pt, as_npz, as_nested_npz, as_safetensors, as_folder]
# The operator, its inputs, its other arguments, the right result, and the result under the defaults.
CALLS = {
    "float": ("torch.add", {"a": A, "b": B}, {"alpha": 2.0}, A + 2 * B, A + B),
    "int": ("torch.roll", {"x": A}, {"shifts": 1, "dims": 1}, np.roll(A, 1, 1), np.roll(A, 1)),
    "bool": ("onnx.CumSum", {"x": B}, {"axis": 0, "reverse": True}, B[::-1].cumsum(0)[::-1].copy(), B.cumsum(0)),
    "text": ("torch.div", {"a": A, "b": B}, {"rounding_mode": "floor"}, np.floor(A / B), A / B),
    "list": ("torch.roll", {"x": A}, {"shifts": [1, 2], "dims": [0, 1]}, np.roll(A, (1, 2), (0, 1)), np.roll(A, 3)),
    "None": ("torch.clamp", {"x": A}, {"min": None, "max": 1.0}, np.minimum(A, 1), A),
    "none": ("torch.l1_loss", {"x": A, "target": B}, {"reduction": "none"}, abs(A - B), A - B),
}


@pytest.mark.parametrize("save", BUNDLES)
@pytest.mark.parametrize("kind", CALLS)
def test_saved_arguments_replace_the_defaults(tmp_path, save, kind):
    op, tensors, values, right, wrong = CALLS[kind]
    case = wb.load(save(tmp_path, tensors | {"y": wrong}, values | {"seed": 7, "note": "run 3"}), op=op)
    np.testing.assert_allclose(wb.emulate(case)["y"].reshape(right.shape), right, rtol=1e-6)
    assert case.provenance["seed"] == "7" and "scalars" not in case.lost


def test_a_kernel_that_ignores_a_saved_argument_fails(tmp_path):
    for y, status in ((A + 2 * B, 0), (A + B, 1)):
        path = as_pt(tmp_path, {"a": A, "b": B, "y": y}, {"alpha": 2})
        assert main(["diagnose", str(path), "--op", "torch.add"]) == status
    assert main(["diagnose", "c.pt", "alpha=1", "--op", "torch.add"]) == 0
    assert main(["diagnose", "a=c.pt#a", "b=c.pt#b", "alpha=c.pt#alpha", "y=c.pt#y", "--op", "torch.add"]) == 1


def test_a_value_that_the_operator_does_not_know_is_never_dropped_unasked(tmp_path):
    as_npz(tmp_path, {"a": A, "b": B, "y": A + B}, {"factor": 2.0})
    assert main(["diagnose", "c.npz", "--op", "torch.add"]) == 3
    assert main(["diagnose", "c.npz", "factor=None", "--op", "torch.add"]) == 0
    as_npz(tmp_path, {"a": A, "b": B, "y": A + B}, {"config": {"rate": 2.0, "layers": 3}})
    assert main(["diagnose", "c.npz", "config=None", "--op", "torch.add"]) == 0


@pytest.mark.parametrize("save", [as_safetensors, as_folder])
def test_operands_are_not_matched_in_an_order_that_was_not_saved(tmp_path, save):
    path = save(tmp_path, {"x": A, "w": B, "y": B - A}, {})
    assert "nothing gives the order of w, x" in refusal(path, op="torch.sub")
    for names in ("input=x other=w", "a=x b=w"):
        assert main(["diagnose", str(path), *names.split(), "--op", "torch.sub"]) == 1


def test_a_reference_gets_what_it_takes(tmp_path):
    def reference(x, bias, step=1):
        return x * step if bias is None else x + bias

    case = wb.load(as_pt(tmp_path, {"x": A, "y": A}, {"bias": None, "step": 4, "rank": 0}), reference=reference)
    assert wb.emulate(case)["y"].tolist() == (4 * A).ravel().tolist() and case.provenance["rank"] == "0"
    case = wb.load(tmp_path / "c.pt", reference=lambda x, steps=1: x * steps)
    assert "rank" in case.scalars


def test_arguments_are_added_to_a_bundle_that_was_saved_as_a_case_folder(tmp_path):
    case = wb.load(as_npz(tmp_path, {"x": A, "y": A}, {}), formula="x * s", arguments={"s": 2})
    assert wb.load(wb.save(case, "saved"), arguments={"s": 3}).scalars["s"].value == 3


@pytest.mark.parametrize("protocol", [2, 4])
def test_a_pt_file_with_everything_else_in_it(tmp_path, torch, protocol):
    x, pairs = torch.from_numpy(A), torch.tensor([1 + 2j, 3 - 4j])
    saved = {
        "x": x, "y": x * 2, "v": torch.__version__, "on": x.device, "dtype": x.dtype, "shape": x.shape,
        "s": np.float32(2), "narrow": ml_dtypes.bfloat16(0.5), "word": np.str_("mean"), "empty": np.zeros((0, 2)),
        "array": np.asfortranarray(B.astype(">f4")), "top": torch.max(x, 1), "negated": pairs.conj().imag,
        "conjugated": pairs.clone().conj(), "settings": argparse.Namespace(lr=1), "where": tmp_path, "bytes": b"ab",
        "tags": {"a"}, "recent": collections.deque([1]),
    }  # fmt: skip
    torch.save(saved, "c.pt", pickle_protocol=protocol)
    found = read_all(tmp_path / "c.pt")
    assert found["negated"].array.tolist() == [-2, 4] and found["array"].array.tolist() == B.tolist()
    assert found["top.0"].array.tolist() == A.max(1).tolist() and found["top.1"].array.tolist() == [5] * 4
    assert [found[name].value for name in ("dtype", "shape", "narrow", "word")] == ["float32", (4, 6), 0.5, "mean"]
    assert found["s"] == wb.Scalar.of(np.float32(2)) and found["empty"].shape == (0, 2)
    assert main(["diagnose", "c.pt", "--formula", "x * s"]) == 0
    assert "complex64 tensors are not supported" in refusal("c.pt", formula="x * conjugated")
    assert "=None" in refusal("c.pt", op="torch.mul")


def test_an_npz_file_with_remarks_in_any_language(tmp_path):
    remarks = {
        "seed": 3,
        "备注": "第三次",
        "名称": [b"a", "é".encode()],
        "tags": {"a"},
        "when": np.datetime64("2027-01-02"),
    }
    case = wb.load(as_npz(tmp_path, {"x": A, "y": A}, remarks), formula="x")
    assert [case.scalars[name].value for name in ("备注", "名称")] == ["第三次", "a, é"]
    assert list(wb.load(as_npz(tmp_path, {"x": A, "result": A}, {"seed": 3}), formula="x").outputs) == ["result"]


def test_a_saved_tuple_gives_the_outputs_in_order(torch):
    x = torch.from_numpy(A)
    torch.save({"x": x, "dim": 1, "out": torch.max(x, 1), "torch": torch.__version__, "dtype": x.dtype}, "c.pt")
    assert main(["diagnose", "c.pt", "--op", "torch.max"]) == 0


def test_the_only_tensor_of_a_file_needs_no_name(torch):
    torch.save({"values": torch.from_numpy(A), "step": 3}, "x.pt")
    assert wb.read_tensor("x.pt").array.tolist() == A.tolist()


def test_an_output_that_cannot_be_read_is_not_replaced_by_another_tensor(tmp_path):
    path = as_npz(tmp_path, {"x": A, "result": A.astype(ml_dtypes.bfloat16), "other": A}, {})
    assert "'result': does not record the dtype" in refusal(path, formula="x")


@pytest.mark.parametrize("name", ["12:30:01.npy", "1:2#3.npy", "a#1.npy", "3:float32.npy", "lr=0.1.npy"])
def test_odd_file_names(tmp_path, name, capsys):
    np.save(name, A)
    A.tofile("12:30:02")
    words = [f"x={name}:float32", "y=12:30:02:float32:4x6", f"golden={name}", "--formula", "x"]
    assert main(["diagnose", *words]) == 0
    assert main(["diagnose", f"x={name}", f"y={name}", "--formula", "x + 1"]) == 1
    assert main(["notebook", *words, "-o", "n.ipynb"]) == 0
    cells = json.loads((tmp_path / "n.ipynb").read_text())["cells"]
    assert f"{tmp_path}/{name}:float32" in "".join(line for cell in cells for line in cell["source"])
    assert "9:00.npy: cannot be read" in refusal({"x": "9:00.npy:float32", "y": name}, formula="x")


def test_the_word_none_stays_an_attribute_of_a_cann_dump(tmp_path):
    tensor = A, 1, 2, A.shape
    path = write_cann(tmp_path / "MseLoss.a.1.2.1767225600000001", [tensor] * 2, [tensor], {"reduction": "none"})
    assert wb.load(path).scalars["reduction"].value == "none"


def test_two_tensors_that_would_get_one_name_are_refused(tmp_path):
    path = write_polygraphy(tmp_path, [{"x": A}], {"trt": [{"a/b": B, "a:b": A}]})
    assert "both be called a_b" in refusal(path, formula="a_b = x")
    assert "both be called y_0" in refusal(as_npz(tmp_path, {"x": A, "y.0": B, "y_0": A}, {}), formula="x")


@pytest.mark.parametrize(
    ("values", "verdict"),
    [
        ({"layout": "BSND"}, "undecided"),
        ({"qkv_format": "bshd"}, "undecided"),
        ({"format": "NHWC"}, "undecided"),
        ({"reduce_op": "add"}, "undecided"),
        ({"mask_name": "causal"}, "undecided"),
        ({"layout": "torch.strided", "data_format": "NCHW", "op_name": "add", "global_step": 3}, "correct"),
    ],
)
def test_a_setting_is_not_taken_for_a_remark(tmp_path, values, verdict):
    path = as_npz(tmp_path, {"a": A, "b": B, "y": A + B}, values)
    assert wb.diagnose(wb.load(path, op="torch.add")).verdict == verdict


@pytest.mark.parametrize(
    ("name", "verdict"), [("actual", "undecided"), ("y_npu", "undecided"), ("out_1", "undecided"), ("y_ref", "correct")]
)
def test_a_second_result_is_not_passed_over(tmp_path, name, verdict):
    path = as_npz(tmp_path, {"x": A, "y": -A, name: B}, {})
    found = wb.diagnose(wb.load(path, formula="-x"))
    assert found.verdict == verdict and any(name in caveat for caveat in found.caveats)
    assert wb.diagnose(wb.load(path, formula="-x", arguments={name: "None"})).verdict == "correct"


def test_an_input_that_the_call_overwrote_is_refused(torch):
    x = torch.tensor(A)
    torch.save({"x": x, "y": x.abs_()}, "c.pt")
    assert "share their storage" in refusal("c.pt", op="torch.relu_")
    assert "share their storage" in refusal({"x": "c.pt#x", "y": "c.pt#y"}, formula="x * 2")


def test_a_view_or_a_neighbour_may_share_a_storage(torch):
    x = torch.tensor(A)
    torch.save({"x": x, "y": x.t()}, "view.pt")
    assert main(["diagnose", "view.pt", "--op", "torch.t"]) == 0
    x[:, 3:] = -x[:, :3]
    torch.save({"x": x[:, :3], "y": x[:, 3:]}, "halves.pt")
    assert main(["diagnose", "halves.pt", "--formula=-x"]) == 0
