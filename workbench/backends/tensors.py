"""A run's memory as torch tensors on the CPU."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

from workbench.backends.memory import GUARD_BYTE, Guarded, Memory
from workbench.backends.pytorch.formula import to_device
from workbench.case import Layout, Tensor


@contextlib.contextmanager
def torch_arguments(memory: Memory) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """The inputs and the outputs. Meanwhile `torch.empty` and its like give known contents.

    Otherwise the allocator would hand back the last run's results, which hide the elements that are never written.
    """
    case = memory.case

    def view(layout: Layout, block: Guarded) -> Any:
        return to_device(block.storage, "cpu").as_strided(layout.shape, layout.strides, layout.offset)

    def filled(made: Any) -> Any:
        if made.device.type == "cpu" and made.numel() and not made.is_complex() and made.dtype != torch.bool:
            tensor = Tensor.of(made)
            tensor.storage.view(np.uint8)[:] = GUARD_BYTE
            for output in case.outputs.values():
                if (output.dtype, output.size, output.inplace) == (tensor.dtype, tensor.size, None):
                    tensor.array[...] = output.over(np.asarray(output.before)).reshape(tensor.shape)
        return made

    def filling(allocate: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *arguments, **keywords: filled(allocate(*arguments, **keywords))

    inputs = memory.arguments() | {name: view(x, memory.inputs[name]) for name, x in case.tensors.items()}
    with contextlib.ExitStack() as stack:
        for owner, name in ((torch, "empty"), (torch, "empty_like"), (torch.Tensor, "new_empty")):
            stack.enter_context(patch.object(owner, name, filling(getattr(owner, name))))
        yield inputs, {name: view(y, memory.outputs[name]) for name, y in case.outputs.items()}
