"""Write small dumps from an NVIDIA GPU: python dumps/make_gpu.py [FOLDER]

It needs the `triton` extra. Another version or GPU may compute differently, so each case records both.
"""

import argparse
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import torch
import triton
from torch.nn.attention import SDPBackend, sdpa_kernel

import workbench as wb

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from kernels import on_a_gpu  # noqa: E402

ATTENTION = "softmax(where(position(1, s) >= position(2, s), s, -inf), axis=-1) @ v"
ATTENTION = f"s = q @ swapaxes(k, -1, -2) * 0.125; {ATTENTION}"
TORCH = {"library": "PyTorch", "version": str(torch.__version__)}
TRITON = {"library": "Triton", "version": triton.__version__}


def details(name: str, library: dict[str, str], call: str) -> dict:
    return {"name": name, "provenance": library | {"device": torch.cuda.get_device_name(), "call": call}}


def randn(*shape: int) -> torch.Tensor:
    return torch.randn(shape, device="cuda")


def products() -> Iterator[wb.Case]:
    a, b = randn(32, 256), randn(256, 32)
    torch.backends.cuda.matmul.allow_tf32 = True
    yield wb.Case("a @ b", {"a": a, "b": b}, a @ b, **details("gpu_cublas_tf32", TORCH, "a @ b, with allow_tf32"))
    a, b = randn(16, 1024).to(torch.float8_e4m3fn), randn(32, 1024).to(torch.float8_e4m3fn).T
    one = torch.ones((), device="cuda")
    y = torch._scaled_mm(a, b, one, one, out_dtype=torch.bfloat16)
    yield wb.Case("a @ b", {"a": a, "b": b}, y, **details("gpu_cublas_float8", TORCH, "torch._scaled_mm"))


def attentions() -> Iterator[wb.Case]:
    inputs = {name: randn(1, 128, 64).bfloat16() for name in "qkv"}
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        y = torch.nn.functional.scaled_dot_product_attention(*(x[None] for x in inputs.values()), is_causal=True)
    yield wb.Case(ATTENTION, inputs, y[0], **details("gpu_flash_attention", TORCH, "flash attention, causal"))
    about = details("gpu_triton_attention", TRITON, "causal attention with a planted fault: its output is not rescaled")
    yield wb.Case(ATTENTION, inputs, on_a_gpu.attention(**inputs, fault="rescale"), **about)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path(__file__).parent)
    folder = parser.parse_args().folder
    torch.manual_seed(0)
    for case in (*products(), *attentions()):
        if (folder / case.name / "case.json").is_file():
            shutil.rmtree(folder / case.name)
        print(wb.save(case, folder / case.name))
