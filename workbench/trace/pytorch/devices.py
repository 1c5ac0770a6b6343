"""Run code that was written for an accelerator on the CPU."""

from __future__ import annotations

from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only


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
