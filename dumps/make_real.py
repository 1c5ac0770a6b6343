"""Write dumps of real libraries on this machine's CPU: python dumps/make_real.py [FOLDER]

It needs the `torch` and `onnx` extras. Another version or processor may compute differently, so each case records both.
"""

import argparse
import platform
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch

import workbench as wb

SCALAR = 0.1234567
TORCH = {"library": "PyTorch", "version": str(torch.__version__), "vectors": torch.backends.cpu.get_cpu_capability()}
ONNX_RUNTIME = {"library": "ONNX Runtime", "version": onnxruntime.__version__}
NUMPY = {"library": "NumPy", "version": np.__version__}


def details(name: str, library: dict[str, str], call: str) -> dict:
    return {"name": name, "provenance": library | {"device": f"CPU ({platform.machine()})", "call": call}}


def torch_foreach_mul(random: np.random.Generator) -> wb.Case:
    x = [torch.from_numpy(random.normal(size=n).astype(np.float16)) for n in (1000, 77)]
    y = [member.clone() for member in x]
    torch._foreach_mul_(y, SCALAR)
    about = details("torch_foreach_mul_float16", TORCH, "torch._foreach_mul_(x, s)")
    return wb.Case(None, {"x": x, "s": SCALAR}, y, inplace="x", op="torch._foreach_mul_", **about)


def torch_add(random: np.random.Generator) -> wb.Case:
    a, b = (torch.from_numpy(random.normal(size=1023)).bfloat16() for _ in range(2))
    about = details("torch_add_bfloat16", TORCH, "torch.add(a, b, alpha=alpha)")
    return wb.Case(None, {"a": a, "b": b, "alpha": SCALAR}, torch.add(a, b, alpha=SCALAR), op="torch.add", **about)


def onnx_case(name: str, op: str, inputs: dict[str, np.ndarray], **attributes: int) -> wb.Case:
    helper = onnx.helper
    typed = [
        helper.make_tensor_value_info(key, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
        for key, value in inputs.items()
    ]
    node = helper.make_node(op, list(inputs), ["y"], **attributes)
    graph = helper.make_graph([node], name, typed, [helper.make_empty_tensor_value_info("y")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    (y,) = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"]).run(None, inputs)
    return wb.Case(None, inputs | attributes, y, op=f"onnx.{op}", **details(name, ONNX_RUNTIME, f"{op}, opset 21"))


def onnx_pow(_: np.random.Generator) -> wb.Case:
    """Powers that int64 holds, 3 ** 39 among them.

    Those of 54 bits are left out: they lie on a float64 tie, which the C library's `pow` may round either way.
    """
    pairs = [(base, n) for base in (3, -3, 5, 7, 11) for n in range(40)]
    pairs = [(base, n) for base, n in pairs if (bits := (base**n).bit_length()) < 64 and bits != 54]
    base, exponent = (np.array(column, np.int64) for column in zip(*pairs))
    return onnx_case("onnxruntime_pow_int64", "Pow", {"base": base, "exponent": exponent})


def onnx_reduce_sum(random: np.random.Generator) -> wb.Case:
    data = random.integers(-(2**30), 2**30, (96, 12), np.int32)
    return onnx_case("onnxruntime_reduce_sum_int32", "ReduceSum", {"data": data, "axes": np.array([1])}, keepdims=0)


def numpy_sum(random: np.random.Generator) -> wb.Case:
    x = random.uniform(0, 4, (200, 48)).astype(np.float16)
    return wb.Case("sum(x, axis=0)", {"x": x}, x.sum(axis=0), **details("numpy_sum_float16", NUMPY, "x.sum(axis=0)"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path(__file__).parent)
    folder = parser.parse_args().folder
    for make in (torch_foreach_mul, torch_add, onnx_pow, onnx_reduce_sum, numpy_sum):
        case = make(np.random.default_rng(0))
        if (folder / case.name / "case.json").is_file():
            shutil.rmtree(folder / case.name)
        print(wb.save(case, folder / case.name))
