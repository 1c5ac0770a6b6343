"""What a formula says about a case from its shapes alone: output shapes, index bounds and the lengths of sums."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from workbench.case import Case, Output, Scalar, Shape, Tensor
from workbench.case.dtypes import kind_of
from workbench.errors import InputError
from workbench.formula.evaluation.evaluator import Evaluator
from workbench.formula.language import FUNCTIONS
from workbench.formula.program import expected
from workbench.formula.tree import Node, walk
from workbench.messages import tr
from workbench.rules.features.positions import holds_positions, positions_for
from workbench.trace.reference import results_of

_MAX_EXPONENT = 1100
Sizes = Mapping[str, int]


@dataclass
class Inferred:
    outputs: dict[str, Shape] = field(default_factory=dict)
    bounds: dict[str, int] = field(default_factory=dict)  # for each tensor of indexes, the length that it indexes
    pitches: dict[str, tuple[int, int]] = field(default_factory=dict)  # elements and bytes that one index steps over
    terms: int = 1  # the most terms that go into one result
    searched: dict[str, tuple[int, bool]] = field(default_factory=dict)  # axis of a max or min, and if it is a min
    sums: list[int] = field(default_factory=list)  # the terms of each reduction
    sizes: list[int] = field(default_factory=list)  # the elements of each step's value


def infer(case: Case, shapes: Mapping[str, Shape], scalars: Mapping[str, Scalar]) -> Inferred | None:
    """What the formula makes of inputs of these shapes, without their data; None if they do not fit."""
    inputs = {
        name: Tensor(value.dtype, shapes[name], (0,) * len(shapes[name]), 0, np.zeros(1, value.dtype))
        if isinstance(value, Tensor)
        else scalars[name]
        for name, value in case.inputs.items()
    }
    for name in case.tensors if case.reference else ():
        if holds_positions(case, name):  # a function may slice by them
            drawn = np.resize(case.tensors[name].array, shapes[name])
            if (values := positions_for(case, name, shapes, drawn)) is None:
                return None
            inputs[name] = Tensor.of(values.astype(drawn.dtype))
    outputs = {name: Output.blank(output.dtype, output.shape) for name, output in case.outputs.items()}
    skeleton = case.replace(inputs=inputs, outputs=outputs)
    found = Inferred()
    try:
        with np.errstate(all="ignore"):
            if (program := expected(skeleton)) is None:
                return None
            for name, tree in program.items():
                evaluator = Evaluator(skeleton, name)
                if tree.op == "reference":
                    found.outputs[name] = _reference_shape(skeleton, name)
                    continue
                found.outputs[name] = evaluator.type(tree).shape
                for node in walk(tree):
                    _inspect(evaluator, node, found)
    except InputError:
        return None
    return found


def _reference_shape(case: Case, name: str) -> Shape:
    given = {key: value.array if isinstance(value, Tensor) else value.value for key, value in case.inputs.items()}
    return results_of(case, given)[1][name].shape


def _inspect(evaluator: Evaluator, node: Node, found: Inferred) -> None:
    if (function := FUNCTIONS.get(node.op)) is None:
        return
    call = evaluator.call(node, ())
    found.sizes.append(math.prod(evaluator.type(node).shape))
    if node.op in ("power", "left_shift", "right_shift") and node.args[1].op == "variable":
        amount = evaluator.case.scalars.get(node.args[1].get("name"))
        if amount and amount.value is not None and abs(amount.value) > _MAX_EXPONENT:
            raise InputError(tr("the exact result would be too long to work out"))
    if "index" in function.operands:
        length = np.prod(call.shapes[0]) if call.options["axis"] is None else call.shapes[0][call.axis()]
        for leaf in walk(node.args[1]):
            if (tensor := evaluator.tensor(leaf)) and kind_of(tensor.dtype) == "int":
                found.bounds[leaf.get("name")] = min(int(length), found.bounds.get(leaf.get("name"), 1 << 62))
                if node.op == "take" and (table := evaluator.tensor(node.args[0])):
                    pitch = 1 if call.options["axis"] is None else math.prod(table.shape[call.axis() + 1 :])
                    found.pitches[leaf.get("name")] = pitch, pitch * table.dtype.itemsize
        if node.op != "take":
            evaluator.full(node)  # only running these shows whether their operands fit together
    elif function.terms:
        found.sums.append(function.terms(call))
        found.terms = max(found.terms, found.sums[-1])
        if function.family in ("extreme", "rank") and "keepdims" in call.options and call.axes():
            for leaf in walk(node.args[0]):
                if (tensor := evaluator.tensor(leaf)) and tensor.shape == call.shapes[0] and tensor.size:
                    found.searched[leaf.get("name")] = call.axes()[-1], "min" in node.op


def infer_own(case: Case) -> Inferred | None:
    """The same for the case's own shapes and scalars."""
    return infer(case, {name: tensor.shape for name, tensor in case.tensors.items()}, case.scalars)


class Growth:
    """How a reference function's shapes grow with each dimension.

    Only running the function shows its shapes. Planning looks at thousands of cases, and some of them would fill the
    memory, so it works from this estimate: each length is a product of powers of the dimensions.
    """

    def __init__(self, sizes: Sizes, own: Inferred, infer_at: Callable[[Sizes], Inferred | None]) -> None:
        self._sizes = {name: n for name, n in sizes.items() if n}
        self._own = own
        self._doubled = [infer_at({**sizes, name: 2 * n}) or own for name, n in self._sizes.items()]
        trials = [{**sizes, name: 3 * n} for name, n in self._sizes.items()]
        self.is_exact = all(_same(infer_at(each), self.at(each)) for each in trials)

    def at(self, sizes: Sizes) -> Inferred:
        own = self._own
        return replace(
            own,
            outputs={name: self._grown(sizes, lambda each, name=name: each.outputs[name]) for name in own.outputs},
            bounds=dict(zip(own.bounds, self._grown(sizes, lambda each: list(each.bounds.values())))),
            terms=max(self._grown(sizes, lambda each: each.sums), default=1),
        )

    def largest(self, sizes: Sizes) -> int:
        """The elements of the largest value that the function makes."""
        return max(self._grown(sizes, lambda each: each.sizes), default=0)

    def _grown(self, sizes: Sizes, numbers_of: Callable[..., Sequence[int]]) -> tuple[int, ...]:
        lists = [numbers_of(each) for each in (self._own, *self._doubled)]
        if len(set(map(len, lists))) > 1:  # a loop in the function runs more often
            lists = [[max(numbers, default=1)] for numbers in lists]
        own, *doubled = np.maximum(np.array(lists, float), 1)
        grown = own
        for (name, n), numbers in zip(self._sizes.items(), doubled):
            grown = grown * (numbers / own) ** math.log2(max(sizes[name], 1) / n)
        return tuple(map(round, grown.tolist()))


def _same(real: Inferred | None, estimate: Inferred) -> bool:
    return real is not None and (real.outputs, real.bounds) == (estimate.outputs, estimate.bounds)
