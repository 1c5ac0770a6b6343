"""Cases from arrays, and the case folder: what is saved comes back, and bad folders are refused."""

import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from workbench.case import Case, Output, Scalar, Tensor
from workbench.case.dtypes import DTYPES, bit_width
from workbench.case.folder import read_folder, save
from workbench.errors import InputError

BASE = np.arange(48, dtype=np.float32).reshape(6, 8)
VIEWS = {
    "dense": BASE, "stepped": BASE[1:, 2::3], "transposed": BASE.T, "broadcast": np.broadcast_to(BASE[2], (3, 8)),
    "empty": BASE[:0], "0-d": BASE[2, 3, ...], "reversed": BASE[::-1], "fortran": np.asfortranarray(BASE)[1:],
    "big-endian": BASE.astype(">f4"), "windows": np.lib.stride_tricks.sliding_window_view(BASE, 3, 1),
}  # fmt: skip


def reloaded(case, tmp_path):
    return read_folder(save(case, tmp_path / "case"))


def layout(tensor):
    return tensor.dtype, tensor.shape, tensor.strides, tensor.offset


@pytest.mark.parametrize("name", VIEWS)
def test_views_come_back_with_their_storage(name, tmp_path):
    view = VIEWS[name]
    case = Case("x", {"x": view}, view, golden=view.astype(np.float64), before=view)
    back = reloaded(case, tmp_path)
    x, y = back.inputs["x"], back.outputs["y"]
    assert layout(x) == layout(y) == layout(case.inputs["x"]) and y.golden.dtype == np.float64
    for values in (x.array, y.array, y.golden, y.over(y.before)):
        np.testing.assert_array_equal(values, view)
    assert x.storage.size == 48 and not x.storage.flags.writeable


def test_strides_and_offset_count_elements():
    assert layout(Tensor.of(VIEWS["stepped"])) == (np.float32, (5, 2), (8, 3), 10)


@pytest.mark.parametrize("name", DTYPES)
def test_every_dtype_keeps_its_bits(name, tmp_path):
    dtype = DTYPES[name]
    x = np.random.default_rng(0).integers(0, 2 ** min(bit_width(dtype), 8), 40 * dtype.itemsize, np.uint8).view(dtype)
    back = reloaded(Case("x", {"x": x}, x), tmp_path)
    assert back.inputs["x"].dtype == dtype and back.outputs["y"].array.tobytes() == x.tobytes()


@pytest.mark.parametrize(
    "value",
    [2**63 - 1, 2**64 - 1, 0.1, -0.0, -math.inf, math.nan, True, "mean", None, (1, 2), (0.5, math.inf), ()]
    + [np.float32(0.1), np.uint8(3), DTYPES["bfloat16"].type(0.1), (np.int64(1), np.int64(2))],
    ids=repr,
)
def test_scalars_stay_exact(value, tmp_path):
    case = Case("x", {"x": BASE, "s": value}, BASE)
    back = reloaded(case, tmp_path)
    assert repr(back.grouped(back.inputs)["s"]) == repr(case.grouped(case.inputs)["s"])
    json.loads((tmp_path / "case/case.json").read_text(), parse_constant=pytest.fail)


@given(st.integers(-(2**63), 2**64 - 1) | st.floats() | st.tuples(st.floats(), st.integers(-9, 9)))
def test_any_number_stays_exact(tmp_path_factory, value):
    back = reloaded(Case("x", {"x": BASE, "s": value}, BASE), tmp_path_factory.mktemp("number"))
    assert repr(back.inputs["s"].value) == repr(value)


def test_lists_in_place_and_details(tmp_path):
    inputs = {"x": [BASE, BASE[0]], "X": BASE + 1, "s": [Scalar.of(2), Scalar.of(0.5)]}
    details = {"op": "foreach_mul", "name": "名", "emulated": True, "provenance": {"seed": "1"}, "lost": ("before",)}
    back = reloaded(Case(None, inputs, {"x": [BASE * 2, (BASE / 2)[0]]}, inplace="x", **details), tmp_path)
    assert {key: getattr(back, key) for key in details} == details
    assert back.lists == {"x": ("x_0", "x_1"), "s": ("s_0", "s_1")} and back.outputs["x_1"].inplace == "x_1"
    np.testing.assert_array_equal(back.outputs["x_0"].before, BASE.ravel())
    np.testing.assert_array_equal(back.outputs["x_0"].array, BASE * 2)
    np.testing.assert_array_equal(back.inputs["X"].array, BASE + 1)


def test_a_case_that_has_not_run(tmp_path):
    back = reloaded(
        Case("x", {"x": BASE}, {"a": Output.blank("bf16", (6, 8)), "b": Output.blank("int8", ())}), tmp_path
    )
    assert not back.has_run and list(back.outputs) == ["a", "b"]


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "int64", "bool"])
def test_torch_tensors_keep_their_strides(dtype):
    torch = pytest.importorskip("torch")
    whole = torch.arange(48).reshape(6, 8).to(getattr(torch, dtype))
    for view in (whole[1:, 2::3].t(), whole[2].expand(3, 8), whole[1, 1], whole[:0]):
        tensor = Tensor.of(view)
        assert layout(tensor) == (DTYPES[dtype], tuple(view.shape), view.stride(), view.storage_offset())
        assert tensor.array.astype(np.float32).tolist() == view.float().tolist()


def test_a_folder_in_use_is_not_replaced(tmp_path):
    save(Case("x", {"x": BASE}, BASE), tmp_path / "case")
    with pytest.raises(InputError):
        save(Case("-x", {"x": BASE}, BASE), tmp_path / "case")
    assert read_folder(tmp_path / "case").formula == "x"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "outside.bin").write_bytes(BASE.tobytes())
    path = save(Case("x * s", {"x": BASE, "s": 2}, BASE, golden=BASE), tmp_path / "case")
    (path / "short.bin").write_bytes(bytes(100))
    (path / "odd.bin").write_bytes(bytes(193))
    (path / "link.bin").symlink_to(tmp_path / "outside.bin")
    return path


def edit(folder, keys, value):
    entries = place = json.loads((folder / "case.json").read_text())
    *parents, last = keys.split(".")
    for key in parents:
        place = place[key]
    place[last] = value
    (folder / "case.json").write_text(json.dumps(entries))


@pytest.mark.parametrize(
    ("keys", "value", "cause"),
    [
        ("version", 2, "version 2"), ("inputs.x.file", "gone.bin", "gone.bin"),
        ("inputs.x.file", "short.bin", "holds 25"),
        ("inputs.x.file", "odd.bin", "193 bytes"), ("inputs.x.file", "../outside.bin", "outside the case folder"),
        ("inputs.x.file", "/outside.bin", "outside the case folder"), ("inputs.x.dtype", "float17", "unknown dtype"),
        ("inputs.x.offset", 1, "needs 49"), ("inputs.x.strides", [8], "rank"),
        ("inputs.x.strides", [-8, 1], "negative"),
        ("inputs.x.shape", [10**9, 10**9], "smaller case"), ("inputs.x.shape", [6.5, 8], "whole numbers"),
        ("inputs.s.value", 2**63, "cannot hold"), ("inputs.s.value", 0.5, "cannot hold"), ("outputs", {}, "one output"),
        ("outputs.y.inplace", "s", "must be an input"), ("outputs.y.before", "short.bin", "short.bin"),
        ("outputs.y.golden_dtype", "float16", "golden_dtype"), ("outputs.y.Before", "x.bin", 'mean "before"'),
    ],
)  # fmt: skip
def test_a_bad_folder_names_the_file_and_the_cause(folder, keys, value, cause):
    edit(folder, keys, value)
    with pytest.raises(InputError, match=cause) as refusal:
        read_folder(folder)
    assert "case.json" in str(refusal.value) and "\n" not in str(refusal.value)


def test_any_value_in_any_place_loads_or_is_refused(folder):
    original, refused = (folder / "case.json").read_text(), 0
    top = "version formula op name lost provenance standard inputs outputs inputs.x inputs.s outputs.y inputs.s.value"
    inner = [
        f"{name}.{key}" for name in ("inputs.x", "outputs.y") for key in ("file", "dtype", "shape", "strides", "offset")
    ]
    for keys in [*top.split(), *inner, "inputs.s.dtype", "outputs.y.golden", "outputs.y.inplace"]:
        for value in (None, True, -1, 10**400, 1.5, math.nan, "", ".", "x" * 5000, "\ud800", [], [[]], [None], [0], {}):
            (folder / "case.json").write_text(original)
            edit(folder, keys, value)
            try:
                read_folder(folder)
            except InputError:
                refused += 1
    assert refused > 200


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_manifest_saved_by_a_windows_editor(folder, encoding):
    manifest = folder / "case.json"
    manifest.write_text(manifest.read_text(), encoding, newline="\r\n")
    assert read_folder(manifest).formula == "x * s"


def test_a_truncated_manifest(folder):
    (folder / "case.json").write_text('{"version": 1, "inputs": {')
    with pytest.raises(InputError, match="not valid JSON"):
        read_folder(folder)


def test_a_data_file_may_be_a_link(folder):
    (folder / "x.bin").unlink()
    (folder / "link.bin").rename(folder / "x.bin")
    assert read_folder(folder).inputs["x"].array.tolist() == BASE.tolist()


def test_a_negated_torch_view_has_its_own_values():
    torch = pytest.importorskip("torch")
    view = torch.tensor([1 + 2j, 3 - 4j]).conj().imag
    assert view.is_neg() and Tensor.of(view).array.tolist() == [-2, 4]
