"""Elementwise cases of any size from faulty kernels in plain NumPy, written a block at a time."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np

f32, bf16 = np.float32, ml_dtypes.bfloat16
COLUMNS = 4096
_BLOCK = 1 << 22
_SCALAR = 1605116159


@dataclass(frozen=True)
class Kernel:
    dtype: str
    formula: str
    mechanism: str | None
    computed: Callable
    expected: Callable
    tensors: str = "ab"
    scalars: dict = field(default_factory=dict)


def _scale(a, s):
    return a.astype(f32) * f32(s)


def _truncated(values):
    return (values.view(np.uint32) >> 16).astype(np.uint16).view(bf16)


KERNELS = [
    Kernel("float32", "a * b", "intermediate precision", lambda a, b: (a * b).astype(bf16), np.multiply),
    Kernel(
        "float16",
        "a * s",
        "narrowed scalar",
        lambda a: _scale(a, bf16(1.2539)),
        lambda a: _scale(a, 1.2539),
        "a",
        {"s": {"value": 1.2539, "dtype": "float64"}},
    ),
    Kernel("bfloat16", "a * b", "rounding mode", lambda a, b: _truncated(a.astype(f32) * b), np.multiply),
    Kernel(
        "int32",
        "a * s",
        "narrowed scalar",
        lambda a: a * np.int32(f32(_SCALAR)),
        lambda a: a * np.int32(_SCALAR),
        "a",
        {"s": {"value": _SCALAR, "dtype": "int64"}},
    ),
]


def drawn(random, dtype, shape):
    if np.dtype(dtype).kind == "i":
        return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return random.standard_normal(shape, f32).astype(dtype)


def write_manifest(folder, formula, inputs, output):
    entries = {"version": 1, "formula": formula, "inputs": inputs, "outputs": {"y": output}}
    (folder / "case.json").write_text(json.dumps(entries))
    return folder


def write_case(folder, kernel, shape, seed, step=1):
    """Every tensor takes each `step`th element of its rows."""
    folder.mkdir()
    random, (rows, columns) = np.random.default_rng(seed), shape
    height = max(_BLOCK // columns, 1)
    for top in range(0, rows, height):
        block = min(height, rows - top), columns
        values = {name: drawn(random, kernel.dtype, block) for name in kernel.tensors}
        for name, array in (values | {"y": kernel.computed(**values).astype(kernel.dtype)}).items():
            storage = np.zeros((*block, step), array.dtype)
            storage[..., 0] = array
            with (folder / f"{name}.bin").open("ab") as file:
                storage.tofile(file)
    view = {"dtype": kernel.dtype, "shape": shape, "strides": [columns * step, step]}
    inputs = {name: {"file": f"{name}.bin", **view} for name in kernel.tensors}
    return write_manifest(folder, kernel.formula, inputs | kernel.scalars, {"file": "y.bin", **view})


def write_wrapped(folder, limit, seed):
    """`abs` of int8, by a kernel whose index for reading wraps at `limit`."""
    folder.mkdir()
    random, size = np.random.default_rng(seed), limit + limit // 64
    with (folder / "x.bin").open("wb") as file:
        for start in range(0, size, _BLOCK):
            file.write(random.bytes(min(_BLOCK, size - start)))
    x = np.memmap(folder / "x.bin", np.int8, "r")
    with (folder / "y.bin").open("wb") as file:
        for part in (x[:limit], x[: size - limit]):
            for start in range(0, len(part), _BLOCK):
                file.write(np.abs(part[start : start + _BLOCK]).tobytes())
    view = {"dtype": "int8", "shape": [size]}
    return write_manifest(folder, "abs(x)", {"x": {"file": "x.bin", **view}}, {"file": "y.bin", **view})
