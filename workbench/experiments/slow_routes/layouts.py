"""What makes an operand slow to read, in four numbers, and cases that sweep those numbers."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from workbench.case import Case, Output, Shape, Tensor, dense_strides
from workbench.case.dtypes import kind_of
from workbench.formula.language import FUNCTIONS
from workbench.formula.program import expected
from workbench.formula.tree import walk

_FACTORS = (1, 4, 16, 64, 128, 256, 512, 1024)
_COUNTS = (32, 128, 256, 512, 1024, 2048, 4096, 16384, 1 << 17, 1 << 20)
_RUNS = (1, 2, 4, 16, 32, 128)
_GAPS = (1, 3, 7, 15, 31, 64, 128)  # elements skipped after each run
_LARGEST_SWEPT = 1 << 21  # elements of the output


class Operand(NamedTuple):
    name: str
    factor: int  # how often broadcasting reads it again; an axis that is already expanded does not count
    numel: int
    run: int  # neighbouring elements, taking the axes in the order of their strides
    gather: int  # the stride at which that run breaks; 0 if it never does

    @staticmethod
    def of(name: str, shape: Shape, strides: Shape, result: Shape) -> Operand:
        """`result` is the shape of all the operands broadcast together."""
        own = (1,) * (len(result) - len(shape)) + tuple(shape)
        factor = math.prod(wide for n, wide in zip(own, result) if n == 1)
        run = 1
        gather = 0
        for stride, n in sorted((stride, n) for n, stride in zip(shape, strides) if n > 1 and stride):
            if stride != run:
                gather = stride
                break
            run *= n
        return Operand(name, factor, math.prod(shape), run, gather)


def describe_operands(case: Case) -> tuple[Operand, ...]:
    """Only an elementwise operator broadcasts its operands; in any other, each has a factor of 1."""
    result = next(iter(case.outputs.values())).shape if is_elementwise(case) else ()
    return tuple(Operand.of(name, tensor.shape, tensor.strides, result) for name, tensor in case.tensors.items())


def is_elementwise(case: Case) -> bool:
    if case.lists or not case.tensors or len(shapes := {output.shape for output in case.outputs.values()}) > 1:
        return False
    try:
        broadcast = np.broadcast_shapes(*(tensor.shape for tensor in case.tensors.values()))
    except ValueError:
        return False
    nodes = walk(*(expected(case) or {}).values())
    return shapes == {broadcast} and all(FUNCTIONS[node.op].family == "map" for node in nodes if node.op in FUNCTIONS)


def filled(dtype: np.dtype, shape: Shape, strides: Shape | None = None, offset: int = 0) -> Tensor:
    """A tensor of small positive values, on which no operator is slowed by subnormals, NaNs or overflow."""
    strides = dense_strides(shape) if strides is None else strides
    size = offset + 1 + sum((n - 1) * step for n, step in zip(shape, strides))
    values = np.random.default_rng(size).uniform(1, 7, 1009) / (8 if kind_of(dtype) == "float" else 1)
    return Tensor(dtype, shape, strides, offset, np.resize(values.astype(dtype), size))


def most_strided(operands: Sequence[Operand]) -> Operand:
    return max(reversed(operands), key=lambda each: (each.gather > 0, each.factor))


def layouts_near(case: Case) -> list[Operand]:
    """The case's most re-read strided operand, with one of its four numbers changed at a time."""
    own = _swept_operand(case)
    changes: dict[str, Any] = {
        "factor": (1, own.factor // 4),
        "numel": (own.numel // 8, own.numel // 64, own.numel // 512),
        "run": (own.run * 8,),
        "gather": (own.run + 1, own.gather // 8),
    }
    near = (own._replace(**{name: value}) for name, values in changes.items() for value in values)
    return [each for each in dict.fromkeys(near) if each != own and _can_build(each)]


def layouts_across(case: Case) -> list[Operand]:
    """That operand's layouts on a wide grid."""
    name = _swept_operand(case).name
    factors = _FACTORS if len(case.tensors) > 1 else (1,)
    grid = itertools.product(factors, _COUNTS, _RUNS, _GAPS)
    return list(filter(_can_build, (Operand(name, factor, n, run, run + gap) for factor, n, run, gap in grid)))


def _swept_operand(case: Case) -> Operand:
    operands = describe_operands(case)
    overwritten = {output.inplace for output in case.outputs.values()}
    return most_strided([each for each in operands if each.name not in overwritten] or operands)


def _can_build(layout: Operand) -> bool:
    _, factor, numel, run, gather = layout
    small = factor * numel <= _LARGEST_SWEPT and numel // run * gather <= 4 * _LARGEST_SWEPT
    return small and factor >= 1 and run < gather and run < numel and numel % run == 0


def laid_out(case: Case, layout: Operand) -> Case:
    """The case's operator on one operand with this layout, and dense others."""
    target, factor, numel, run, gather = layout
    shape = (factor, numel // run, run)
    inputs = {name: filled(tensor.dtype, shape) for name, tensor in case.tensors.items() if name != target}
    inputs[target] = filled(case.tensors[target].dtype, (1, *shape[1:]), (numel // run * gather, gather, 1))
    outputs = {}
    for name, output in case.outputs.items():
        strides = inputs[output.inplace].strides if output.inplace else dense_strides(shape)
        outputs[name] = Output(output.dtype, shape, strides, 0, inplace=output.inplace)
    label = f"{target}: factor {factor}, numel {numel}, run {run}, gather {gather}"
    return case.replace(inputs=case.inputs | inputs, outputs=outputs, name=label, path=None)
