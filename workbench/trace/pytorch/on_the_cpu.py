"""Run code that was written for an accelerator on the CPU."""

from __future__ import annotations

from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

_PRODUCTS = {"__matmul__", "matmul", "mm", "bmm", "addmm", "baddbmm", "linear", "einsum", "conv1d", "conv2d", "conv3d"}
_NARROW = (torch.float16, torch.bfloat16)


class OnTheCpu(TorchFunctionMode):
    """Inside, every device that a call names is the CPU. With `copies`, tensors that live elsewhere are copied too."""

    def __init__(self, copies: bool) -> None:
        super().__init__()
        self._copies = copies

    def __torch_function__(self, function: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if self._copies:
            args, kwargs = tree_map_only(torch.Tensor, _on_the_cpu, (args, kwargs))
        if name in ("cuda", "npu", "xpu"):
            return args[0]
        if name == "to":
            args = tuple("cpu" if isinstance(each, str | torch.device) else each for each in args)
        if str(kwargs.get("device")) not in ("None", "meta"):
            kwargs = {**kwargs, "device": "cpu"}
        return function(*args, **kwargs)


def _on_the_cpu(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor.is_meta else tensor.cpu()


class FastProducts(TorchFunctionMode):
    """Inside, a 16-bit product runs in float32 and is rounded once. On most CPUs that is a hundred times as fast."""

    def __torch_function__(self, function: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs = kwargs or {}
        if getattr(function, "__name__", "") not in _PRODUCTS or kwargs.keys() & {"out", "out_dtype"}:
            return function(*args, **kwargs)
        dtypes = {each.dtype for each in tree_leaves((args, kwargs)) if torch.is_tensor(each)}
        if len(dtypes) != 1 or (dtype := dtypes.pop()) not in _NARROW:
            return function(*args, **kwargs)
        args, kwargs = tree_map_only(torch.Tensor, torch.Tensor.float, (args, kwargs))
        return function(*args, **kwargs).to(dtype)
