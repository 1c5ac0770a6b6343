"""The emulated device: any formula, with any edits, run over real storage."""

from __future__ import annotations

import math

import numpy as np

from workbench.case import Case, Output
from workbench.errors import InputError
from workbench.formula.evaluation.evaluator import Evaluator
from workbench.formula.evaluation.exact import may_be_in_doubt, refine_exactly
from workbench.formula.evaluation.selection import addresses, blocks
from workbench.formula.evaluation.unknown import unknown
from workbench.formula.program import bind, expected, shaped_for_output
from workbench.formula.tree import Node
from workbench.messages import tr


def emulate(case: Case, formula: str | None = None, *, exactly: bool = True) -> dict[str, np.ma.MaskedArray]:
    """Each output's whole storage after running `formula` (by default the case's own) on the case's inputs.

    Elements are masked where they hold garbage, or old contents that the case does not record.
    With `exactly=False`, near ties are not settled with fractions, which is far quicker.
    """
    program = expected(case) if formula is None else bind(case, formula)
    if program is None:
        raise InputError(
            tr("{case}: the operator {op!r} is not in the catalogue; give a formula", case=case.name, op=case.op)
        )
    with np.errstate(all="ignore"):
        return {name: run_tree(Evaluator(case, name), tree, exactly) for name, tree in program.items()}


def run_emulated(case: Case, formula: str | None = None, *, seed: int = 0, exactly: bool = True) -> Case:
    """The case as a kernel that computes `formula` would leave it. Unpredictable elements get random bytes."""
    storages, random = {}, np.random.default_rng(seed)
    for name, result in emulate(case, formula, exactly=exactly).items():
        storage, mask = np.ma.getdata(result), np.ma.getmaskarray(result)
        noise = random.integers(0, 2 if storage.dtype == bool else 256, mask.sum() * storage.itemsize, np.uint8)
        storage[mask] = noise.view(storage.dtype)
        storages[name] = storage
    return case.with_results(storages, emulated=True)


def written_view(evaluator: Evaluator, root: Node) -> tuple[tuple[int, ...], tuple[int, ...], int]:
    """The shape, strides and offset with which a tree is stored."""
    output = evaluator.output
    if root.op != "store":
        return output.shape, output.strides, output.offset
    own = evaluator.type(root)
    strides, offset = own.options["strides"] or output.strides, own.options["offset"]
    shape = own.shape if len(own.shape) == len(strides) else output.shape
    if len(strides) != len(shape):
        raise InputError(
            tr("store: strides {strides} do not fit shape {shape}; give one per axis", strides=strides, shape=shape)
        )
    return shape, tuple(strides), output.offset if offset is None else offset


def run_tree(evaluator: Evaluator, root: Node, exactly: bool = True) -> np.ma.MaskedArray:
    output: Output = evaluator.output
    root = shaped_for_output(evaluator, root)
    storage = np.zeros(output.storage_size, output.dtype) if output.before is None else np.array(output.before)
    mask = np.full(storage.size, output.before is None)
    shape, strides, offset = written_view(evaluator, root)
    value = root.args[0] if root.op == "store" else root
    in_doubt = exactly and may_be_in_doubt(evaluator, root)
    parts = blocks(shape, evaluator.block_size(root)) if math.prod(shape) else []
    for start, block in parts:
        worker = evaluator.fork()
        values, hidden = worker.stored(value, block), unknown(worker, value, block)
        values = refine_exactly(worker, root, (start, block), values) if in_doubt else values
        if root.op == "store":
            places = np.broadcast_to(addresses(block, strides, offset), values.shape)
            inside = (places >= 0) & (places < storage.size)
            storage[places[inside]], mask[places[inside]] = values[inside], False if hidden is None else hidden[inside]
        else:
            spans: tuple = (..., *(slice(part.start, part.stop) for part in block if isinstance(part, range)))
            output.over(storage)[spans], output.over(mask)[spans] = values[0], False if hidden is None else hidden[0]
    return np.ma.MaskedArray(storage, mask if mask.any() else np.ma.nomask)
