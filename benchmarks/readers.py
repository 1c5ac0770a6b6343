"""Each reader on one operator's tensors, in files written without the workbench's own writers."""

import functools

import numpy as np
from fixtures import dump_files as write
from safetensors.numpy import save_file

import workbench as wb
from benchmarks.measure import row, seconds
from benchmarks.planted import drawn, write_manifest

_FLOAT32, _ND = 1, 2  # as CANN numbers them


def _case_folder(folder, x, y):
    view = {"dtype": "float32", "shape": x.shape}
    x_entry, y_entry = ({"file": write.write_raw(folder / n, a).name, **view} for n, a in (("x.bin", x), ("y.bin", y)))
    return write_manifest(folder, "abs(x)", {"x": x_entry}, y_entry)


def _ttk(folder, x, y):
    write.write_raw(folder / "m_input_tensor_0.npy", x)
    write.write_raw(folder / "m_output_0.npy", y)
    return write.write_table(folder / "cases.csv", _ttk_row("m", x.shape))


def _ttk_row(name, shape):
    return {
        "testcase_name": name,
        "api_name": "aclnnAbs",
        "tensor_view_shapes": str((shape, shape)),
        "tensor_dtypes": "('float32', 'float32')",
        "output_tensor_indexes": "(1,)",
    }


def _cann(folder, x, y):
    tensors = ([(array, _FLOAT32, _ND, array.shape)] for array in (x, y))
    return write.write_cann(folder / "Abs.a.1.2.1767225600000001", *tensors)


def _atb(folder, x, y):
    write.write_atb(folder / "before" / "intensor0.bin", x, dtype=0)
    write.write_atb(folder / "after" / "outtensor0.bin", y, dtype=0)
    return folder


def _sample(folder, x, y):
    write.write_raw(folder / "input" / "input_x.bin", x)
    write.write_raw(folder / "output" / "output_y.bin", y)
    return folder


def _loose(writer, suffix):
    return lambda folder, x, y: {n: str(writer(folder / f"{n}{suffix}", a)) for n, a in (("x", x), ("y", y))}


def _npz(folder, x, y):
    np.savez(folder / "all.npz", x=x, y=y)
    return folder / "all.npz"


def _safetensors(folder, x, y):
    save_file({"x": x, "y": y}, folder / "all.safetensors")
    return folder / "all.safetensors"


def _formats(shape):
    named = {"formula": "abs(x)"}
    return {
        "case folder": (_case_folder, {}),
        "TTK": (_ttk, {}),
        "msprobe": (lambda folder, x, y: write.write_msprobe(folder, {"Torch.abs.0.forward": ([x], {}, [y])}), {}),
        "CANN": (_cann, {}),
        "ATB": (_atb, {"formula": "abs(x0)"}),
        "Polygraphy": (lambda folder, x, y: write.write_polygraphy(folder, [{"x": x}], {"trt": [{"y": y}]}), named),
        "Ascend C sample": (_sample, named | {"dtype": "float32", "shape": shape}),
        ".npy": (_loose(write.write_raw, ".npy"), named),
        ".pt": (_loose(write.write_pt, ".pt"), named),
        ".npz": (_npz, named),
        ".safetensors": (_safetensors, named),
    }


def _holds(path, options, x, y):
    case = wb.load(path, **options)
    loaded = [tensor.array for tensor in (*case.tensors.values(), *case.outputs.values())]
    return len(loaded) == 2 and all(map(np.array_equal, loaded, (x, y)))


def readers(run):
    """open an input and an output of 2^22 float32 elements in each format, then read and check every element"""
    x = drawn(np.random.default_rng(run.seed), "float32", (16, 64) if run.quick else (1024, 4096))
    y = np.abs(x)
    row("", "open", "open and read", "rate")
    for name, (writer, options) in _formats(x.shape).items():
        (folder := run.folder / name.strip(".")).mkdir()
        path = writer(folder, x, y)
        opened = run.time(functools.partial(wb.load, path, **options))
        read = run.time(functools.partial(_holds, path, options, x, y))
        if not read.result:
            run.require(f"{name} loads what was written", "it differs", False)
        row(name, seconds(opened.wall), seconds(read.wall), f"{2 * x.nbytes / read.wall / 1e6:,.0f} MB/s")
    count = 20 if run.quick else 10_000
    table = write.write_table(
        run.folder / "table" / "cases.csv", *(_ttk_row(f"m{n}", (n + 1, 8)) for n in range(count))
    )
    listed = run.time(lambda: wb.cases(table))
    row(f"list a TTK table of {sum(not entry.error for entry in listed.result):,} rows", seconds(listed.wall))
