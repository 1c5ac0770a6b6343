"""Which axes of a case must change together, and what the outputs' shapes then become."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from workbench.case import Case, Output, Scalar, Shape, Tensor
from workbench.case.dtypes import kind_of
from workbench.errors import InputError
from workbench.formula.evaluate import Evaluator
from workbench.formula.language import FUNCTIONS
from workbench.formula.program import expected
from workbench.formula.tree import Node, walk

Axis = tuple[str, int]
_MAX_TRIALS = 400
_MAX_EXPONENT = 1100


@dataclass
class Inferred:
    outputs: dict[str, Shape] = field(default_factory=dict)
    bounds: dict[str, int] = field(default_factory=dict)  # for each tensor of indexes, the length that it indexes
    pitches: dict[str, tuple[int, int]] = field(default_factory=dict)  # elements and bytes that one index steps over
    terms: int = 1  # the most terms that go into one result
    searched: dict[str, tuple[int, bool]] = field(default_factory=dict)  # axis of a max or min, and if it is a min


def infer(case: Case, shapes: Mapping[str, Shape], scalars: Mapping[str, Scalar]) -> Inferred | None:
    """What the formula makes of inputs of these shapes, without their data; None if they do not fit."""
    inputs = {
        name: Tensor(value.dtype, shapes[name], (0,) * len(shapes[name]), 0, np.zeros(1, value.dtype))
        if isinstance(value, Tensor)
        else scalars[name]
        for name, value in case.inputs.items()
    }
    outputs = {name: Output.blank(output.dtype, output.shape) for name, output in case.outputs.items()}
    skeleton, found = case.replace(inputs=inputs, outputs=outputs), Inferred()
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
    given = {key: v.array.copy() if isinstance(v, Tensor) else v.value for key, v in case.inputs.items()}
    try:
        result = case.reference(**case.grouped(given))  # type: ignore[misc]
    except Exception as error:
        raise InputError(f"the reference function raised {error!r}") from error
    if isinstance(result, list | tuple):
        result = dict(zip(case.outputs, result))
    return tuple(np.shape(result[name] if isinstance(result, dict) else result))


def _inspect(evaluator: Evaluator, node: Node, found: Inferred) -> None:
    if (function := FUNCTIONS.get(node.op)) is None:
        return
    call = evaluator.call(node, ())
    if node.op in ("power", "left_shift", "right_shift") and node.args[1].op == "variable":
        amount = evaluator.case.scalars.get(node.args[1].get("name"))
        if amount and amount.value is not None and abs(amount.value) > _MAX_EXPONENT:
            raise InputError("the exact result would be too long to work out")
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
        found.terms = max(found.terms, function.terms(call))
        if function.family in ("extreme", "rank") and "keepdims" in call.options and call.axes():
            for leaf in walk(node.args[0]):
                if (tensor := evaluator.tensor(leaf)) and tensor.shape == call.shapes[0] and tensor.size:
                    found.searched[leaf.get("name")] = call.axes()[-1], "min" in node.op


def tied_axes(case: Case) -> dict[str, tuple[Axis, ...]]:
    """The dimensions that can be changed, each with its axes. An axis whose length the formula fixes is in none."""
    shapes = {name: tensor.shape for name, tensor in case.tensors.items()}
    if (own := infer(case, shapes, case.scalars)) is None:
        return {}
    by_length: dict[int, list[Axis]] = {}
    for name, shape in shapes.items():
        for axis, length in enumerate(shape):
            by_length.setdefault(length, []).append((name, axis))

    def fits(group: tuple[Axis, ...], length: int) -> bool:
        changed = {
            name: tuple(length if (name, axis) in group else n for axis, n in enumerate(shape))
            for name, shape in shapes.items()
        }
        found = infer(case, changed, case.scalars)
        return found is not None and all(
            found.outputs[name] == changed[output.inplace]
            for name, output in case.outputs.items()
            if output.inplace and own.outputs[name] == output.shape
        )

    def free(group: tuple[Axis, ...], length: int) -> bool:
        if length < 2:
            return fits(group, next(n for n in itertools.count(3) if n not in by_length))
        larger = fits(group, 2 * length) or fits(group, length + 1)
        # A scatter accepts some operands that are too long, so those must also fit when shorter.
        return larger and (not own.bounds or length == 2 or fits(group, length - 1))

    groups: list[tuple[Axis, ...]] = []
    for length, axes in by_length.items():
        left = set(axes)
        for group in _subsets(axes, shapes, together_first=length == 1):
            if left.issuperset(group) and free(group, length):
                groups.append(group)
                left.difference_update(group)
            if not left:
                break
        if left and free(rest := tuple(axis for axis in axes if axis in left), length):
            groups.append(rest)
    groups.sort(key=lambda group: (list(shapes).index(group[0][0]), group[0][1]))
    letters = _matrix_letters(case)
    return {
        next((letters[a] for a in group if a in letters), "{}.shape[{}]".format(*group[0])): group for group in groups
    }


def _subsets(axes: list[Axis], shapes: Mapping[str, Shape], together_first: bool) -> Iterator[tuple[Axis, ...]]:
    """Likely groups first. Axes of length 1 broadcast against each other, so there the widest group is the true one."""
    aligned: dict[int, list[Axis]] = {}
    for name, axis in axes:
        aligned.setdefault(axis - len(shapes[name]), []).append((name, axis))
    if together_first:
        yield from map(tuple, aligned.values())
    by_size = itertools.chain.from_iterable(itertools.combinations(axes, size) for size in range(1, len(axes) + 1))
    yield from itertools.islice(by_size, _MAX_TRIALS if len(axes) <= 8 else len(axes))
    yield from map(tuple, aligned.values())
    yield from itertools.islice(by_size, _MAX_TRIALS)


def _matrix_letters(case: Case) -> dict[Axis, str]:
    """M, K and N, where the formula has one matrix product."""
    products = [node for node in walk(*(expected(case) or {}).values()) if node.op == "matmul"]
    letters: dict[Axis, str] = {}
    for operand, pair in zip(products[0].args, ("MK", "KN")) if len(products) == 1 else ():
        while len(operand.args) == 1 and (operand.op == "transpose" or FUNCTIONS[operand.op].family == "map"):
            operand, pair = operand.args[0], pair[::-1] if operand.op == "transpose" else pair
        tensor = case.tensors.get(operand.get("name"))
        if tensor and len(tensor.shape) > 1:
            letters |= {(operand.get("name"), len(tensor.shape) - 2 + n): pair[n] for n in (0, 1)}
    return letters if not set("MKN") & set(case.inputs) else {}
