"""Every parser, on damaged copies of a good file: it loads or is refused in one line, in bounded memory."""

import re
import tracemalloc
import zipfile

import numpy as np
import openpyxl
import pytest
from fixtures import dump_files as write
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import save_file

import workbench as wb
from workbench.readers.formats.ttk import build
from workbench.readers.formats.ttk.write import write_ttk

X = np.arange(6, dtype=np.float16).reshape(2, 3)
ROW = {
    "testcase_name": "m", "api_name": "aclnnMuls", "tensor_view_shapes": "((2,3),(2,3))", "tensor_dtypes": "('fp16',)",
    "tensor_view_strides": "((3,1),None)", "scalar_dtypes": "('float32',)", "attributes": "{'other': 2}",
    "output_tensor_indexes": "(1,)", "input_data_ranges": "((-1,1),)", "precision_tolerances": "((0.1,0.1),)",
}  # fmt: skip
TOKENS = [b"9" * 11, b"\xff" * 8, *b"""-1 0 None null () [] {} nan 'a' 1e999 , \"""".split()]


def table(folder):
    return write.write_table(folder / "t.csv", ROW), None


def kernel_table(folder):
    row = {"op_name": "abs", "input_shapes": "((1,1,16,16),)", "input_ori_shapes": "((2,3),)", "input_dtypes": "f16"}
    row |= {"input_formats": "FRACTAL_NZ", "output_shapes": "((2,3),)", "output_dtypes": "f16"}
    return write.write_table(folder / "t.csv", row | {"output_inplace_indexes": "(0,)"}), None


def ttk_dump(folder):
    write.write_raw(folder / "m_output_0.npy", X)
    return table(folder)[0], write.write_raw(folder / "m_input_tensor_0.npy", X)


def written_table(folder):
    return write_ttk(wb.Case("x", {"x": X, "s": 2}, X), folder / "trip", op="aclnnMuls") / "cases.csv", None


def workbook(folder):
    book = openpyxl.Workbook()
    book.active.append(list(ROW))
    book.active.append(list(ROW.values()))
    book.save(folder / "t.xlsx")
    return folder / "t.xlsx", None


def npz(folder):
    np.savez_compressed(folder / "t.npz", x=X, y=X, golden=X)
    return folder / "t.npz", None


def safetensors(folder):
    save_file({"x": X, "y": X, "golden": X}, folder / "t.safetensors")
    return folder / "t.safetensors", None


def msprobe(folder):
    return write.write_msprobe(folder, {"Torch.sum.0.forward": ([X, [1]], {"keepdim": True}, [X])}) / "dump.json", None


def pt(folder):
    return msprobe(folder)[0], folder / "dump_tensor_data" / "Torch.sum.0.forward.input.0.pt"


def cann(folder):
    tensors = [(X, 2, 2, X.shape)], [(write.as_nz(X, 4), 2, 29, X.shape)]
    return write.write_cann(folder / "Abs.a.1.2.1767225600000001", *tensors, {"axis": "1"}), None


def atb(folder):
    write.write_atb(folder / "before" / "intensor0.bin", X)
    return folder, write.write_atb(folder / "after" / "outtensor0.bin", X)


def polygraphy(folder):
    return write.write_polygraphy(folder, [{"x": X}], {"trt": [{"y": X}]}), None


@st.composite
def damaged(draw, good):
    """Cut short, or with a stretch or a word replaced, once or twice."""
    for _ in range(draw(st.integers(1, 2))):
        at = draw(st.integers(0, len(good)))
        spans = [(at, len(good)), (at, at + 1), (at, at + draw(st.integers(0, 8)))]
        words = [word.span() for word in re.finditer(rb"\w+", good)]
        start, end = draw(st.sampled_from(spans) | st.sampled_from(words or spans))
        good = good[:start] + draw(st.sampled_from(TOKENS) | st.binary(max_size=1)) + good[end:]
    return good


def survives(path):
    tracemalloc.start()
    try:
        for entry in wb.cases(path):
            entry.load()
    except wb.InputError as error:
        assert str(path.parent) in str(error) and "MemoryError" not in str(error)
        return False
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 64 << 20
    return True


@pytest.mark.parametrize(
    "make",
    [table, kernel_table, ttk_dump, written_table, workbook, npz, safetensors, msprobe, pt, cann, atb, polygraphy],
)
def test_damaged_files(tmp_path, monkeypatch, make):
    monkeypatch.setattr(build, "MAX_DRAWN_BYTES", 1 << 20)
    path, victim = make(tmp_path)
    victim, results = victim or path, []
    assert survives(path)

    @given(damaged(victim.read_bytes()))
    def read(contents):
        victim.unlink()  # the earlier file may still be mapped
        victim.write_bytes(contents)
        results.append(survives(path))

    read()
    assert not all(results)


def test_damaged_pickles_inside_a_sound_archive(tmp_path):
    """Damage to the archive itself is mostly caught by its checksums, before the pickle is reached."""
    (path, victim), results = pt(tmp_path), []

    @settings(max_examples=4 * settings().max_examples)
    @given(damaged(zipfile.ZipFile(victim).read("saved/data.pkl")))
    def read(program):
        write.torch_archive(victim, program, X.tobytes())
        results.append(survives(path))

    read()
    assert any(results) and not all(results)
