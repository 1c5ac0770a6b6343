"""PyTorch's calls on an NVIDIA GPU, with sizes at which cuBLAS and cuDNN choose their other kernels."""

import torch

from stock import pytorch
from stock.pytorch import DTYPES, call, elementwise, fn, small

__all__ = ["DTYPES", "case_of", "elementwise", "large", "small"]

if not torch.cuda.is_available():
    raise ModuleNotFoundError(name="a CUDA device")


def large(draw):
    real, unit = draw.real, draw.unit
    image = real(4, 64, 28, 28)
    return [
        *pytorch.large(draw),
        *(call("mm", real(m, k), real(k, n)) for m, k, n in ((256, 4096, 256), (8, 14336, 128), (1, 8192, 512))),
        call("mm", unit(128, 14336), unit(14336, 128)), call("mm", real(16, 65536), real(65536, 16)),
        call("bmm", real(8, 128, 512), real(8, 512, 128)), fn("linear", real(256, 1024), real(512, 1024), real(512)),
        fn("conv2d", image, real(64, 64, 3, 3), padding=1), fn("conv2d", image, real(32, 64, 1, 1)),
        fn("conv2d", image, real(32, 64, 5, 5), real(32), 2, 2), fn("conv2d", abs(image), unit(64, 64, 3, 3)),
        fn("conv2d", image, real(64, 1, 7, 7), groups=64), fn("conv3d", real(2, 16, 8, 14, 14), real(16, 16, 3, 3, 3)),
        fn("conv_transpose2d", image, real(64, 16, 4, 4), None, 2, 1),
        call("softmax", real(4, 151_936), 1), call("sum", unit(2**22)), call("cumsum", unit(2**18), 0),
    ]  # fmt: skip


def case_of(entry, dtype="float32"):
    """With the two settings that trade precision for speed turned off."""
    matmul = torch.backends.cuda.matmul
    matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    matmul.allow_fp16_reduced_precision_reduction = matmul.allow_bf16_reduced_precision_reduction = False
    return pytorch.case_of(entry, dtype, "cuda")
