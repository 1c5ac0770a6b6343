import json
import pickle

import ml_dtypes
import numpy as np
import pytest
from fixtures.dump_files import as_nz, refusal, torch_archive, write_raw

import workbench as wb
from workbench.cli import main
from workbench.readers.files.arrays import read_all, read_tensor
from workbench.readers.files.elements import pack

X = np.arange(6, dtype=np.float16).reshape(2, 3)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", X)
    (X * 3).tofile("out.bin")


def test_loose_files_make_a_case():
    named = {"x": "a.npy", "s": "3", "result": "out.bin:fp16:2x3", "golden": "out.bin", "before": "a.npy"}
    case = wb.load(named, formula="x * s")
    output = case.outputs["result"]
    assert case.scalars["s"] == wb.Scalar.of(3) and case.lost == ("strides",)
    assert output.array.tolist() == output.golden.tolist() == (X * 3).tolist()
    assert output.before.tolist() == X.ravel().tolist()


def test_the_command_line_takes_views_lists_and_unrecorded_scalars(capsys):
    main(["diagnose", "x=a.npy", "s=?", "y=out.bin:float16:2x3", "--formula", "x * s", "--json"])
    assert json.loads(capsys.readouterr().out)["scalars"] == {"s": pytest.approx(3, rel=1e-3)}
    views = ["x=a.npy:3:strides=2", "x=a.npy:3:offset=3", "y=out.bin:half:3:strides=2", "y=out.bin:half:3:offset=3"]
    assert main(["diagnose", *views, "--formula", "x * 3"]) == 0
    assert main(["diagnose", "x=a.npy", "y=out.bin:float16:2x3", "--formula", "x * 2"]) == 1


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"y": "out.bin"}, "give its dtype and shape"),
        ({"y": "out.bin:float16"}, "give its dtype and shape"),
        ({"y": "out.bin:float32:2x3"}, "holds 3 float32 elements"),
        ({"x": "a.npy:float32"}, "holds float16, not float32"),
        ({"x": "missing.npy"}, "missing.npy: cannot be read"),
        ({"s": "300:int8"}, "int8 cannot hold 300"),
    ],
)
def test_nothing_is_guessed(changes, words):
    assert words in refusal({"x": "a.npy", "s": 3, "y": "out.bin:float16:2x3"} | changes, formula="x * s")


def test_a_raw_device_layout_is_converted(tmp_path):
    write_raw(tmp_path / "nz.bin", as_nz(X))
    case = wb.load({"x": "nz.bin:float16:2x3:FRACTAL_NZ=1x1x16x16", "y": "a.npy"}, formula="x")
    assert case.inputs["x"].array.tolist() == X.tolist()


def test_archives_and_folders_of_arrays(tmp_path):
    from safetensors.numpy import save_file

    tensors = {"a": X, "b": X.astype(np.int16), "y": X * X}
    np.savez_compressed("c.npz", **tensors)
    save_file(tensors, "c.safetensors")
    for name, array in tensors.items():
        write_raw(tmp_path / "folder" / f"{name}.npy", array)
    for path in ("c.npz", "c.safetensors", "folder"):
        case = wb.load(path, formula="a * b")
        assert case.inputs["b"].dtype == np.int16 and case.outputs["y"].array.tolist() == (X * X).tolist()
    assert "choose one, as c.npz#NAME" in refusal({"x": "c.npz", "y": "a.npy"}, formula="x")
    assert wb.load({"x": "c.npz#y", "y": "a.npy"}, formula="x").inputs["x"].array[1, 2] == 25


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "int4"])
def test_npy_of_a_dtype_that_numpy_cannot_name(name):
    values = np.array([[1, -2, 3]]).astype(getattr(ml_dtypes, name))
    np.save("odd.npy", values)
    assert read_tensor("odd.npy", name).array.astype(int).tolist() == [[1, -2, 3]]


def test_npy_orders():
    np.save("f.npy", np.asfortranarray(X.astype(">f4")))
    assert read_tensor("f.npy").array.tolist() == X.tolist()


@pytest.mark.parametrize(("dtype", "values"), [("int4", [1, -1, 7]), ("float4_e2m1fn", [0.5, -6, 6])])
def test_four_bit_values_come_low_nibble_first(tmp_path, dtype, values):
    (tmp_path / "p.bin").write_bytes(b"\xf1\x07")
    array = read_tensor("p.bin", dtype, (3,)).array
    assert array.astype(float).tolist() == values and pack(array).tobytes() == b"\xf1\x07"


def test_files_from_torch_keep_their_strides(tmp_path):
    torch = pytest.importorskip("torch")
    base = torch.arange(400_000, dtype=torch.float32)
    saved = {
        "view": base[5:29].reshape(4, 6).t()[::2],
        "list": [torch.nn.Parameter(base[:3].bfloat16()), base[:4].to(torch.float8_e5m2), torch.tensor(True)],
        "state": torch.nn.Linear(2, 2).state_dict(),
    }
    torch.save(saved, "t.pt")
    found = read_all(tmp_path / "t.pt")
    assert (found["view"].strides, found["view"].offset, found["view"].storage.size) == ((2, 6), 5, 400_000)
    assert found["view"].array.tolist() == saved["view"].tolist()
    assert [found[f"list.{n}"].dtype.name for n in range(3)] == ["bfloat16", "float8_e5m2", "bool"]
    assert found["state.weight"].array.tolist() == saved["state"]["weight"].tolist()


class Touches:
    def __reduce__(self):
        return open, ("ran", "w")


@pytest.mark.parametrize(
    "program",
    [
        pickle.dumps(Touches(), 2),
        pickle.dumps(Touches(), 4),
        b"\x80\x02ctorch\nload\n.",
        b"\x80\x02Nr\xff\xff\xff\x7f.",  # a memo of two billion entries
        b"\x80\x02}N" + b"\x85" * 300_000 + b"Ns.",  # hashing a key this deep overflows the C stack
        b"\x80\x02}N" + b"N\x86" * 300_000 + b"Ns.",
        b"\x80\x02}Nq\x00" + b"h\x00\x86q\x00" * 200 + b"Ns.",  # and this one never ends
        b"\x80\x02]q\x00h\x00a.",  # a list that holds itself
    ],
    ids=range(8),
)
def test_a_hostile_pickle_runs_nothing(tmp_path, program):
    with pytest.raises(wb.InputError):
        read_tensor(torch_archive(tmp_path / "bad.pt", program))
    assert not (tmp_path / "ran").exists()


def test_pickled_npy_is_refused(tmp_path):
    np.save("objects.npy", np.array([Touches()]))
    with pytest.raises(wb.InputError, match="not numbers"):
        read_tensor("objects.npy")
    assert not (tmp_path / "ran").exists()


def test_a_reference_function_is_run_only_from_the_file_that_is_named(tmp_path):
    (tmp_path / "ref.py").write_text("def triple(x):\n    return x * 3\n")
    case = wb.load({"x": "a.npy", "y": "out.bin:float16:2x3"}, reference="ref.py:triple")
    assert wb.emulate(case)["y"].tolist() == (X * 3).ravel().tolist()
