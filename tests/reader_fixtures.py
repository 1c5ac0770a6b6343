"""Files in other tools' formats, written from the formats' descriptions without the workbench's own writers."""

import ast
import base64
import csv
import io
import json
import struct
import zipfile

import numpy as np

import workbench as wb
from workbench.case import Scalar

STORAGES = {"float32": "Float", "float16": "Half", "int32": "Int", "int64": "Long", "bfloat16": "BFloat16"}


def write_table(path, *rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(key for row in rows for key in row)))
        writer.writeheader()
        writer.writerows(rows)
    return path


def write_raw(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".npy":
        np.save(path, array)
    else:
        path.write_bytes(np.asarray(array).tobytes())
    return path


def torch_archive(path, program, storage=b""):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("saved/data.pkl", program)
        archive.writestr("saved/data/0", storage)
    return path


def write_pt(path, array):
    def text(word):
        return b"X" + struct.pack("<I", len(word)) + word.encode()

    def numbers(*values):
        return b"".join(b"J" + struct.pack("<i", value) for value in values)

    array = np.array(array, order="C")
    kind = f"ctorch\n{STORAGES[array.dtype.name]}Storage\n".encode()
    storage = b"(" + text("storage") + kind + text("0") + text("cpu") + numbers(array.size) + b"tQ"
    view = numbers(0) + b"(" + numbers(*array.shape) + b"t(" + numbers(*(n // array.itemsize for n in array.strides))
    program = b"\x80\x02ctorch._utils\n_rebuild_tensor_v2\n(" + storage + view + b"t\x89}tR."
    return torch_archive(path, program, array.tobytes())


def write_msprobe(folder, calls):
    """`calls` maps an entry's name to its positional arguments, keywords and results."""
    (folder / "dump_tensor_data").mkdir(parents=True)

    def node(value, name):
        if isinstance(value, list):
            return [node(member, f"{name}.{number}") for number, member in enumerate(value)]
        if not isinstance(value, np.ndarray):
            return value if value is None or isinstance(value, dict) else {"type": type(value).__name__, "value": value}
        write_pt(folder / "dump_tensor_data" / f"{name}.pt", value)
        described = {"dtype": f"torch.{value.dtype.name}", "shape": value.shape, "Max": float("nan")}
        return {"type": "torch.Tensor", **described, "data_name": f"{name}.pt"}

    data = {
        name: {
            "input_args": node(args, f"{name}.input"),
            "input_kwargs": {key: node(value, f"{name}.kwargs.{key}") for key, value in keywords.items()},
            "output": node(results, f"{name}.output"),
        }
        for name, (args, keywords, results) in calls.items()
    }
    (folder / "dump.json").write_text(json.dumps({"task": "tensor", "dump_data_dir": "/elsewhere", "data": data}))
    return folder


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def field(number, value):
    if isinstance(value, bytes):
        return _varint(number * 8 + 2) + _varint(len(value)) + value
    return _varint(number * 8) + _varint(value) if value else b""


def write_cann(path, inputs, outputs, attributes=None):
    """Each tensor is (physical array, dtype code, format code, original shape), then any further header bytes."""

    def shape(sizes):
        return field(1, b"".join(map(_varint, sizes)))

    def described(tensor, shift):
        array, dtype, layout, original, *more = tensor
        start = field(1, dtype) + field(2, layout) + field(3, shape(array.shape))
        return start + field(5 + shift, array.nbytes) + field(6 + shift, shape(original)) + b"".join(more)

    header = field(1, b"2.0") + b"".join(field(3, described(tensor, 1)) for tensor in outputs)
    header += b"".join(field(4, described(tensor, 0)) for tensor in inputs)
    header += b"".join(field(7, field(1, k.encode()) + field(2, v.encode())) for k, v in (attributes or {}).items())
    payload = b"".join(tensor[0].tobytes() for tensor in (*inputs, *outputs))
    path.write_bytes(struct.pack("<Q", len(header)) + header + payload)
    return path


def blocked(logical, physical, place):
    """A device layout built one element at a time. Its padding is not zero, as on a device."""
    device = np.full(physical, 77, logical.dtype)
    for index in np.ndindex(logical.shape):
        device[place(*index)] = logical[index]
    return device


def as_nz(matrix, c0=16):
    rows, columns = matrix.shape
    return blocked(matrix, (-(-columns // c0), -(-rows // 16), 16, c0), lambda m, n: (n // c0, m // 16, m % 16, n % c0))


def write_atb(path, array, dtype=1):
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = ["$Version=1.0", "$Object.Count=1", f"$Object.Length={array.nbytes}", "format=2", f"dtype={dtype}"]
    lines += [f"dims={','.join(map(str, array.shape))}", f"$Object.data=0,{array.nbytes}", "$End=1", ""]
    path.write_bytes("\n".join(lines).encode() + array.tobytes())
    return path


def write_polygraphy(folder, feeds, runners):
    def encoded(array):
        np.save(buffer := io.BytesIO(), array)
        return {"array": base64.b64encode(buffer.getvalue()).decode(), "polygraphy_class": "ndarray"}

    def iteration(outputs):
        lazy = {key: {"values": encoded(array), "polygraphy_class": "LazyArray"} for key, array in outputs.items()}
        return {"outputs": lazy, "runtime": 0.1, "polygraphy_class": "IterationResult"}

    (folder / "inputs.json").write_text(json.dumps([{key: encoded(a) for key, a in feed.items()} for feed in feeds]))
    results = [[f"{name}-01/02/27-03:04:05", [iteration(run) for run in runs]] for name, runs in runners.items()]
    (folder / "outputs.json").write_text(json.dumps({"lst": results, "polygraphy_class": "RunResults"}))
    return folder / "outputs.json"


def contents(case):
    """Everything that a case holds, in a form that == compares bit for bit."""

    def plain(value):
        if isinstance(value, Scalar):
            return repr(value)
        return {
            key: (part.dtype.name, part.shape, part.tobytes()) if isinstance(part, np.ndarray) else part
            for key, part in vars(value).items()
        }

    arguments = [(name, plain(value)) for name, value in (*case.inputs.items(), *case.outputs.items())]
    keys = "formula", "op", "name", "lists", "emulated", "provenance", "lost", "standard"
    return arguments, {key: getattr(case, key) for key in keys}


def play_board(folder, kernel):
    """Do what TTK's aclnn mode does with a written folder, for one-output calls. `kernel(views, scalars, out)`."""
    ran = 0
    for row in csv.DictReader((folder / "cases.csv").open()):
        if row.get("is_enabled") == "False":
            continue
        keys = "view_shapes", "dtypes", "view_strides", "view_offsets", "storage_shapes"
        tensors = list(zip(*(ast.literal_eval(row[f"tensor_{key}"]) for key in keys)))
        (written,), data = ast.literal_eval(row["output_tensor_indexes"]), folder / "manual" / row["testcase_name"]
        storages, views = [], []
        for number, (shape, dtype, strides, offset, whole) in enumerate(tensors):
            fresh = number == written and not ast.literal_eval(row["output_inplace_indexes"])
            storage = (
                np.ones(whole, dtype).ravel() if fresh else np.fromfile(data / f"input_{number}_{dtype}.bin", dtype)
            )
            steps = [step * storage.itemsize for step in strides]
            storages.append(storage)
            views.append(np.lib.stride_tricks.as_strided(storage[offset:], shape, steps))
        scalars = [np.fromfile(file, file.stem.split("_", 2)[2]).item() for file in sorted(data.glob("scalar_*"))]
        kernel(views, scalars, views[written])
        write_raw(folder / "dump" / row["testcase_name"] / f"output_0_{tensors[written][1]}.bin", storages[written])
        ran += 1
    return ran


def refusal(path, **options):
    """The one line with which loading is refused."""
    try:
        wb.load(path, **options)
    except wb.InputError as error:
        assert "\n" not in str(error)
        return str(error)
    raise AssertionError("it loaded")
