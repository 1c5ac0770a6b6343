"""Inputs that were saved after the call had overwritten them."""

from __future__ import annotations

import numpy as np

from workbench.case import Case, Output, Tensor
from workbench.errors import InputError
from workbench.formula.program import expected
from workbench.formula.tree import Node, variable, walk
from workbench.messages import tr

_VIEWS = (
    "transpose", "swapaxes", "moveaxis", "reshape", "subscript", "broadcast_to", "expand_dims", "squeeze", "view",
    "bitcast", "windows",
)  # fmt: skip
_OVERLAP_WORK = 10**6  # past it, two views are taken to overlap


def check_inputs_survive(case: Case) -> None:
    """An output may lie in an input's memory only as a view of it. Otherwise the input's own values are gone."""
    shared = [
        (name, result)
        for name, tensor in case.tensors.items()
        for result, output in case.outputs.items()
        if _overlap(tensor, output)
    ]
    if not shared or (program := expected(case)) is None:
        return
    used = walk(*program.values())
    for name, result in shared:
        if variable(name) in used and not _is_view(program[result]):
            message = tr(
                "{name} and {result} share their storage, so the call overwrote {name}; "
                "save a clone of {name} from before the call",
                name=name,
                result=result,
            )
            raise InputError(message)


def _overlap(tensor: Tensor, output: Output) -> bool:
    if output.storage is None or not np.may_share_memory(tensor.storage, output.storage):
        return False
    return np.may_share_memory(tensor.array, output.array, max_work=_OVERLAP_WORK)  # type: ignore[arg-type]


def _is_view(tree: Node) -> bool:
    return tree.op == "variable" or tree.op in _VIEWS and _is_view(tree.args[0])
