"""A run's memory as torch tensors, on any device."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

from workbench.backends.memory import GUARD_BYTE, GUARD_BYTES, Guarded, Memory
from workbench.backends.pytorch.formula import to_device, torch_dtype
from workbench.case import Layout


@contextlib.contextmanager
def torch_arguments(memory: Memory, device: Any) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """The inputs and the outputs, between their guard bands. Afterwards `memory` holds what the device left."""
    case = memory.case
    images = {block: to_device(block.image, device) for block in memory.blocks}
    storages = {block: image.untyped_storage()[GUARD_BYTES:-GUARD_BYTES] for block, image in images.items()}

    def view(layout: Layout, block: Guarded) -> Any:
        blank = torch.empty(0, dtype=torch_dtype(block.storage.dtype), device=device)
        return blank.set_(storages[block], layout.offset if layout.size else 0, layout.shape, layout.strides)

    inputs = memory.arguments() | {name: view(x, memory.inputs[name]) for name, x in case.tensors.items()}
    yield inputs, {name: view(y, memory.outputs[name]) for name, y in case.outputs.items()}
    for block, image in images.items():
        block.image[:] = image.cpu().numpy()


@contextlib.contextmanager
def known_contents(memory: Memory) -> Iterator[None]:
    """Inside, `torch.empty` and its like give what an output held before the run, or else the guard bytes.

    Otherwise the allocator would hand back the last run's results, which hide the elements that are never written.
    """

    def filled(made: Any) -> Any:
        if made.is_meta or not made.numel() or made.is_complex() or made.dtype == torch.bool:
            return made
        made.untyped_storage().fill_(GUARD_BYTE)
        for output in memory.case.outputs.values():
            if (torch_dtype(output.dtype), output.size, output.inplace) == (made.dtype, made.numel(), None):
                before = output.over(np.asarray(output.before)).flatten()
                made.detach().copy_(to_device(before, made.device).reshape(made.shape))
        return made

    def filling(allocate: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *arguments, **keywords: filled(allocate(*arguments, **keywords))

    with contextlib.ExitStack() as stack:
        for owner, name in ((torch, "empty"), (torch, "empty_like"), (torch.Tensor, "new_empty")):
            stack.enter_context(patch.object(owner, name, filling(getattr(owner, name))))
        yield


def is_alive(device: Any) -> bool:
    """After an illegal access or a device-side assertion, every later call in the process fails too."""
    try:
        torch.ones(1, device=device).cpu()
    except RuntimeError:
        return False
    return True
