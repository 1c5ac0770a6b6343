"""A case's sum, dot product or matmul as rows of terms that an experiment can set, whatever its axes and layout."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from workbench.backends.base import Backend
from workbench.case import Case, Tensor
from workbench.case.dtypes import kind_of
from workbench.errors import InputError
from workbench.formula.evaluation.evaluator import Evaluator
from workbench.formula.language import FUNCTIONS, family
from workbench.formula.primitives.convert import convert
from workbench.formula.primitives.elementwise import CONVERSIONS
from workbench.formula.program import expected, shaped_for_output
from workbench.formula.tree import Node, call, rebuild, walk
from workbench.messages import later, listed, tr

MAX_TERMS = 1 << 20
_RESHAPES = ("reshape", "squeeze", "expand_dims")


class OrderNotFound(Exception):
    """The experiment cannot go on; the message says why."""


@dataclass(frozen=True)
class SumOperand:
    """An input that the terms come from. A line is the run of its elements that one output uses."""

    name: str
    dtype: np.dtype
    places: np.ndarray  # in the storage, by line and term
    line: np.ndarray  # of each output, in row-major order


class SumHarness:
    """Runs the case with chosen terms. Its shapes and strides never change, since the order may depend on them."""

    def __init__(self, case: Case, backend: Backend, max_runs: int) -> None:
        self.case = case
        self.backend = backend
        self.max_runs = max_runs
        self.runs = 0
        program = expected(case) or {}
        if len(program) != 1:
            raise self._unsuitable(tr("has no formula, or more than one output"))
        ((self.name, root),) = program.items()
        self.output = case.outputs[self.name]
        self.evaluator = Evaluator(case, self.name)
        self.root = rebuild(shaped_for_output(self.evaluator, root), self._mean_as_sum)
        self.node = self._reduction()
        # One factor holds the probes, one in each of its lines. The other stays constant.
        self.factors = self._factors()
        self.probed_operand = max(self.factors, key=lambda factor: len(factor.places))
        self.terms = self.probed_operand.places.shape[1]
        self.others = [name for name in case.tensors if name not in {factor.name for factor in self.factors}]

    def _unsuitable(self, reason: str, remedy: str = "") -> InputError:
        usual = tr(
            "give a case whose formula is one sum, mean, dot product or matmul of its inputs, such as `sum(x, axis=-1)`"
        )
        return InputError(f"{self.case.name}: {listed([reason, remedy or usual], later('; '))}")

    def _mean_as_sum(self, original: Node, node: Node) -> Node:
        if node.op != "mean":
            return node
        count = math.prod(self.evaluator.type(node.args[0]).shape) // max(self._size(node), 1)
        return call("divide", Node("sum", node.args, node.options), count)

    def _size(self, node: Node) -> int:
        return math.prod(self.evaluator.type(node).shape)

    def _reduction(self) -> Node:
        found = [node for node in walk(self.root) if node.op in ("sum", "matmul")]
        if len(found) != 1:
            raise self._unsuitable(tr("has {count} sums in its formula", count=len(found)))
        after = [node for node in walk(self.root) if node is not found[0] and found[0] in walk(node)]
        keep_places = all(family(node) == "map" or node.op in _RESHAPES for node in after)
        if self._size(found[0]) != self.output.size or not keep_places:
            raise self._unsuitable(tr("does not store each sum in its own place"))
        terms = FUNCTIONS[found[0].op].terms(self.evaluator.call(found[0], ()))  # type: ignore[misc]
        if not self.output.size or not 2 <= terms <= MAX_TERMS:
            reason = tr("needs outputs that sum 2 to {most:,} terms", most=MAX_TERMS)
            raise self._unsuitable(reason, tr("use another shape"))
        return found[0]

    def _factors(self) -> list[SumOperand]:
        operands = [_unconverted(arg) for arg in self.node.args]
        if self.node.op == "sum" and operands[0].op == "multiply":
            operands = list(operands[0].args)
        names, places = zip(*map(self._places, operands))
        if len(set(names)) < len(names):
            raise self._unsuitable(tr("multiplies {name} by itself, so no term can cancel", name=names[0]))
        if self.node.op == "matmul":
            a, b = places
            b = b.swapaxes(-1, -2) if b.ndim > 1 else b[None]
            lined = [np.atleast_2d(a)[..., :, None, :], b[..., None, :, :]]
        else:
            axes = self.evaluator.call(self.node, ()).axes()
            moved = [np.moveaxis(each, axes, range(-len(axes), 0)) for each in np.broadcast_arrays(*places)]
            lined = [each.reshape(self.output.size, -1) for each in moved]
        shape = np.broadcast_shapes(*(each.shape[:-1] for each in lined))
        factors = []
        for name, each in zip(names, lined):
            _, firsts, line = np.unique(each[..., 0].ravel(), return_index=True, return_inverse=True)
            distinct = each.reshape(-1, each.shape[-1])[firsts]
            if np.bincount(distinct.ravel()).max() > 1:
                reason = tr("several terms share an element of {name}", name=name)
                raise self._unsuitable(reason, tr("make it contiguous"))
            lines = np.broadcast_to(line.reshape(each.shape[:-1]), shape).ravel()
            factors.append(SumOperand(name, self.case.tensors[name].dtype, distinct, lines))
        return factors

    def _places(self, operand: Node) -> tuple[str, np.ndarray]:
        """The input behind an operand, and the operand's value if each element of that input held its own address."""
        operand = _unconverted(operand)
        read = [node for node in walk(operand) if node.get("name") in self.case.tensors]
        if len(read) != 1 or any(family(node) not in ("leaf", "move") for node in walk(operand)):
            raise self._unsuitable(tr("computes its terms before it adds them"))
        tensor = self.case.tensors[name := read[0].get("name")]
        if kind_of(tensor.dtype) != "float" or kind_of(self.output.dtype) != "float":
            raise self._unsuitable(tr("works on integers, whose order cannot show"), tr("use a float dtype"))
        addresses = dataclasses.replace(tensor, dtype=np.dtype(np.int64), storage=np.arange(tensor.storage.size))
        return name, Evaluator(self.case.with_inputs(**{name: addresses}), self.name).full(operand)

    def arranged(self, carried: np.ndarray, other: np.ndarray) -> list[np.ndarray]:
        return [carried if factor is self.probed_operand else other for factor in self.factors]

    def holding(self, values: Sequence[np.ndarray], random: np.random.Generator | None = None) -> Case:
        """The case with each factor's lines set. Other tensors, such as a bias, are zero, or random if asked."""
        inputs: dict[str, Tensor] = {}
        for factor, lines in zip(self.factors, values):
            tensor = self.case.tensors[factor.name]
            storage = np.zeros(tensor.storage.size, tensor.dtype)
            storage[factor.places] = convert(lines, tensor.dtype)
            inputs[factor.name] = dataclasses.replace(tensor, storage=storage)
        for name in self.others:
            tensor = self.case.tensors[name]
            filling = random.standard_normal(tensor.storage.size) if random else np.zeros(tensor.storage.size)
            inputs[name] = dataclasses.replace(tensor, storage=convert(filling, tensor.dtype))
        return self.case.with_inputs(**inputs)

    def run(self, case: Case) -> np.ndarray:
        """The outputs in row-major order."""
        if self.runs >= self.max_runs:
            raise OrderNotFound(
                tr("{max_runs:,} runs were not enough; allow more, or give the case more rows", max_runs=self.max_runs)
            )
        self.runs += 1
        with np.errstate(all="ignore"):
            run = self.backend.run(case)
        if run.status != "ok":
            template = later("run {number:,} ended as {status}: {message}")
            raise OrderNotFound(tr(template, number=self.runs, status=tr(run.status), message=run.message))
        if run.wrote_outside:
            raise OrderNotFound(tr("run {runs:,} wrote outside its output; use `investigate` first", runs=self.runs))
        return run.case.outputs[self.name].array.flatten()


def _unconverted(tree: Node) -> Node:
    return rebuild(tree, lambda _, node: node.args[0] if node.op in CONVERSIONS else node)
