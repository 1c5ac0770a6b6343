"""The value of a formula on any selection of its elements: integers exactly, real numbers in a wide working type."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from workbench.case import Case, Scalar, Shape, Tensor
from workbench.case.dtypes import DTYPES, kind_of, widen
from workbench.errors import MAX_ELEMENTS, MAX_HELD_ELEMENTS, InputError
from workbench.formula.evaluation.leaves import leaf_values, named_value, opaque_step
from workbench.formula.evaluation.maps import MISFITS, cannot_run, kind_held, looked_up, mapped
from workbench.formula.evaluation.pieces import (
    BLAS_SPEED,
    Recent,
    halves,
    is_cheaper_in_part,
    is_cheaper_whole,
    is_huge,
)
from workbench.formula.evaluation.selection import Selection, lengths, narrow, pick, whole, with_rank
from workbench.formula.evaluation.sources import moved_part
from workbench.formula.language import FUNCTIONS
from workbench.formula.primitives.convert import convert
from workbench.formula.primitives.elementwise import CONVERSIONS
from workbench.formula.primitives.function import DTYPE_OPTIONS, LAZY_OPTIONS, Call, Type
from workbench.formula.primitives.windows import WINDOWED
from workbench.formula.tree import Node, call, constant, substitute, walk
from workbench.messages import tr

_CACHE_BYTES = 48 << 20
_BLOCK = 1 << 16
_SHORT_AXIS = 4096  # a rule is worked out once for all of it
_CALL_WORK = 10_000  # one call from Python takes as long as this many values
_ROUNDED_WORK = 2
_serial = itertools.count()


class Evaluator:
    """Evaluates trees for one output of a case, remembering recent values so that similar trees share work."""

    def __init__(self, case: Case, output: str, real: Any = None) -> None:
        self.case, self.name, self.output = case, output, case.outputs[output]
        self.real = np.dtype(real or _working_type(case, self.output.dtype))
        self._types: dict[Node, Type] = {}
        self._wholes: dict[Node, np.ndarray] = {}
        self._values: Recent[np.ndarray] = Recent(2 * _CACHE_BYTES)
        self._work: dict[Node, int] = {}
        self._terms: dict[Node, int] = {}
        self.memo: dict[tuple, Any] = {}  # facts about whole nodes, for other modules
        self._given: dict[Node, np.ndarray] = {}
        self._held = 0
        self._refuses_huge = False
        self.pinned: set[Node] = set()  # nodes whose whole values are never removed from the cache
        self.spent = 0  # work done so far, counted in values, so that it does not depend on the machine

    def fork(self) -> Evaluator:
        """An evaluator for another block or thread. It shares whole tensors, and nothing that a block leaves."""
        twin = Evaluator(self.case, self.name, self.real)
        twin._types, twin._wholes, twin._work, twin._terms = self._types, self._wholes, self._work, self._terms
        twin.memo = self.memo
        return twin

    def spend(self, values: int, calls: int = 1) -> None:
        self.spent += values + calls * _CALL_WORK

    def spend_on(self, node: Node, selection: Selection) -> None:
        """Count the terms of a function that has been run. Its results are counted where they are kept."""
        terms = math.prod(lengths(selection)) * (1 if FUNCTIONS[node.op].scans else self.terms(node))
        by_blas = len(node.args) == 2 and lengths(selection)[0] == 1
        if node.get("accumulate"):  # each addition is rounded, and a fused one takes a call of its own
            self.spend(_ROUNDED_WORK * terms, calls=self.terms(node) if node.get("fused") else 1)
        else:
            self.spend(terms // BLAS_SPEED if by_blas else terms)

    def tensor(self, node: Node) -> Tensor | None:
        """The tensor that a node names: an input, or one that the traced reference holds."""
        value = named_value(self.case, node.get("name")) if node.op == "variable" else None
        return value if isinstance(value, Tensor) else None

    def given(self, values: np.ndarray, shape: Shape = ()) -> Node:
        """A leaf that has one value for each point of a selection, for trying many constants in one evaluation."""
        node = Node("given", (), (("serial", next(_serial)),))
        self._given[node], self._types[node] = values, Type(shape, kind_held(values), per_point=True)
        return node

    def holding(self, values: np.ndarray) -> Node:
        """A leaf that is this whole tensor, for solving for the values of a step."""
        node = Node("held", (), (("serial", next(_serial)),))
        self._wholes[node], self._types[node] = values, Type(values.shape, kind_held(values))
        return node

    def type(self, node: Node) -> Type:
        found = self._types.get(node)
        if found is None:
            operands = [self.type(arg) for arg in node.args]
            try:
                found = self._infer(node, operands) if node.op in FUNCTIONS else self._leaf_type(node)
            except InputError:
                raise
            except MISFITS as error:
                shapes = " and ".join(str(operand.shape) for operand in operands)
                raise InputError(
                    tr(
                        "{op} does not fit shapes {shapes} ({error}); check the formula",
                        op=node.op,
                        shapes=shapes,
                        error=error,
                    )
                ) from error
            if any(operand.per_point for operand in operands):
                found = dataclasses.replace(found, per_point=True)
            self._types[node] = found
        return found

    def _infer(self, node: Node, operands: list[Type]) -> Type:
        function, options = FUNCTIONS[node.op], FUNCTIONS[node.op].options.copy()
        for key, value in node.options:
            options[key] = (
                DTYPES[value] if key in DTYPE_OPTIONS else value if key in LAZY_OPTIONS else self.plain(value)
            )
        if function.shape:
            shape = tuple(int(n) for n in function.shape(Call(self, node, options, self.at, self.full)))
        else:
            shapes = {operand.shape for operand in operands if operand.shape}
            shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
        if math.prod(shape) > MAX_ELEMENTS or min(shape, default=0) < 0:
            raise InputError(
                tr(
                    "{op} gives shape {shape}; a tensor may have {most_elements:,} elements",
                    op=node.op,
                    shape=shape,
                    most_elements=MAX_ELEMENTS,
                )
            )
        data = [t for t, name in zip(operands, function.operands * len(operands)) if name not in ("index", "condition")]
        dtype = DTYPES[node.op] if node.op in CONVERSIONS else options.get("dtype")
        if dtype is None and function.kind == "same" and len({operand.dtype for operand in data}) == 1:
            dtype = data[0].dtype
        kinds = {operand.kind for operand in data}
        if dtype is not None:
            return Type(shape, kind_of(dtype), dtype, options)
        if function.kind not in ("number", "same"):
            return Type(shape, function.kind, None, options)  # type: ignore[arg-type]
        if "float" in kinds or options.get("accumulate") is not None and kind_of(options["accumulate"]) == "float":
            return Type(shape, "float", None, options)
        return Type(shape, "bool" if kinds == {"bool"} and function.kind == "same" else "int", None, options)

    def _leaf_type(self, node: Node) -> Type:
        if node.op in ("unwritten", "before", "reference"):
            return Type(self.output.shape, kind_of(self.output.dtype), None if node.args else self.output.dtype)
        if node.op == "opaque":
            step = opaque_step(self.case, node)
            return Type(step.shape, kind_of(step.dtype))
        if node.op in ("garbage", "unjudged"):
            return Type((), "int")
        values = self.full(node)
        return Type(values.shape, kind_held(values), None if node.op == "constant" else values.dtype)

    def plain(self, value: Any) -> Any:
        """An option's value as plain Python, with any scalar inputs and sizes in it worked out."""
        if not isinstance(value, Node):
            return value
        if value.op in ("tuple", "span"):
            members = tuple(self.plain(member) for member in value.args)
            return members if value.op == "tuple" else slice(*members)
        scalar = self.case.inputs.get(value.get("name")) if value.op == "variable" else None
        if isinstance(scalar, Scalar) or value.op == "constant":
            return scalar.value if isinstance(scalar, Scalar) else value.get("value")
        values = self.full(value)
        return tuple(values.tolist()) if values.ndim else values.item()

    def full(self, node: Node) -> np.ndarray:
        """The whole tensor. An input, or a view of one, is not copied and keeps its dtype."""
        found = self._wholes.get(node)
        if found is None:
            function = FUNCTIONS.get(node.op)
            if function is None:
                found = leaf_values(self, node)
            elif (math.prod(shape := self.type(node).shape) > MAX_HELD_ELEMENTS and function.family != "move") or (
                self._refuses_huge and is_huge(self, node)
            ):
                raise InputError(
                    tr(
                        "{op} needs over {most_held_elements:,} elements at once; use a smaller case",
                        op=node.op,
                        most_held_elements=MAX_HELD_ELEMENTS,
                    )
                )
            else:
                found = self._run(node, whole(shape)) if function.whole else self.at(node, whole(shape))[0, ...]
            if function is not None and found.shape != shape:
                raise InputError(tr("{op}: its operands do not fit together; check their shapes", op=node.op))
            self._keep_whole(node, found, found.nbytes if function else 0)
        return found

    def at(self, node: Node, selection: Selection, into: np.dtype | None = None) -> np.ndarray:
        """The values on a selection. `into` promises a default conversion to that dtype, which allows shortcuts."""
        function = FUNCTIONS.get(node.op)
        key = (node, selection, into if function and function.family == "map" else None)
        found = self._values.get(key)
        if found is None:
            if node.op == "given":
                found = self._given[node].reshape(-1, *(1,) * len(selection))
                found = np.broadcast_to(found, (len(found), *lengths(selection)[1:]))
            elif node not in self._wholes and is_cheaper_in_part(self, node, selection):
                found = moved_part(self, node, selection, self.at, {})
            elif function is None or function.whole or function.terms and is_cheaper_whole(self, node, selection):
                found = pick(self.full(node), selection)
            elif (cut := halves(self, node, selection)) is not None:
                found = np.concatenate([self.spread_over(node, half, into) for half in cut[1]], cut[0])
            elif function.family == "map":
                found = mapped(self, node, function, selection, into)
            else:
                found = self._run(node, selection)
            found = widen(found)
            self._values.put(key, found, found.nbytes)
            self.spend(found.size)
        return found

    @contextlib.contextmanager
    def refusing_huge_nodes(self) -> Iterator[None]:
        """While edits are tried, one that needs a huge node whole is left out."""
        self._refuses_huge = True
        try:
            yield
        finally:
            self._refuses_huge = False

    def spread_over(self, node: Node, selection: Selection, into: np.dtype | None = None) -> np.ndarray:
        """The values on a selection, with its full shape."""
        return np.broadcast_to(self.at(node, selection, into), lengths(selection))

    def _keep_whole(self, node: Node, values: np.ndarray, size: int) -> None:
        self._held += min(size, _CACHE_BYTES // 8)
        if self._held > _CACHE_BYTES:
            self._wholes = {
                other: kept for other, kept in self._wholes.items() if other in self.pinned or not other.args
            }
            self._held = 0
        self._wholes[node] = values

    def _run(self, node: Node, selection: Selection) -> np.ndarray:
        self.spend_on(node, selection)
        try:
            return np.asarray(FUNCTIONS[node.op].run(self.call(node, selection)))
        except InputError:
            raise
        except MISFITS as error:
            raise cannot_run(node, error) from error

    def call(self, node: Node, selection: Selection) -> Call:
        return Call(self, node, self.type(node).options, self.at, self.full, selection)

    def operand(self, node: Node, selection: Selection, into: np.dtype | None = None) -> np.ndarray:
        """An operand's values, ready to broadcast against the selection."""
        return with_rank(self.at(node, narrow(selection, self.type(node).shape), into), len(selection))

    def rule(self, rule: Node, index: np.ndarray, length: int) -> np.ndarray:
        """An index rule's value for each of these indexes, which lie in an axis of this length."""
        if length > _SHORT_AXIS:
            return self._rule_at(rule, index, length)
        if ("rule", rule, length) not in self.memo:
            self.memo["rule", rule, length] = self._rule_at(rule, np.arange(length), length)
        return self.memo["rule", rule, length][index]

    def _rule_at(self, rule: Node, index: np.ndarray, length: int) -> np.ndarray:
        # Each call makes new nodes, whose types would otherwise pile up over the blocks of a long proof.
        scratch = self.fork()
        scratch._types = {}
        words = {call("index"): scratch.given(index.ravel()), call("length"): constant(length)}
        values = scratch.at(substitute(rule, words), ())
        return np.broadcast_to(values, index.size).astype(np.int64).reshape(index.shape)

    def stored(self, root: Node, selection: Selection) -> np.ndarray:
        """The values as the output holds them: rounded once, or wrapped."""
        if (values := looked_up(self, root, selection)) is not None:
            return values
        dtype = self.output.dtype
        values = convert(self.operand(root, selection, dtype), dtype)
        shape = lengths(selection)
        return values if values.shape == shape else np.broadcast_to(values, np.broadcast_shapes(values.shape, shape))

    def terms(self, node: Node) -> int:
        """How many terms go into each of a node's elements."""
        function = FUNCTIONS.get(node.op)
        if function is None or function.terms is None:
            return 1
        if node not in self._terms:
            self._terms[node] = function.terms(self.call(node, ()))
        return self._terms[node]

    def work(self, root: Node) -> int:
        """Roughly how many values it takes to work out one element on its own."""
        cost = self._work
        for node in () if root in cost else walk(root):
            function, below = FUNCTIONS.get(node.op), max((cost[arg] for arg in node.args), default=1)
            terms = self.terms(node) if function and not function.whole else 1
            cost[node] = max(terms, below)
        return max(cost[root], 1)

    def block_size(self, root: Node) -> int:
        """How many elements to work out at a time: few enough to stay in cache, or enough to keep BLAS busy."""
        reductions = [node for node in walk(root) if self.terms(node) > 1 and not FUNCTIONS[node.op].whole]
        if not reductions:
            # Larger blocks keep threads from waiting for the interpreter, but each node holds one.
            return 4 * _BLOCK if len(walk(root)) <= 16 else _BLOCK
        spread = max(self._values_held(node) for node in reductions) // max(math.prod(self.type(root).shape), 1)
        return 8 * _BLOCK if spread <= 1 else max(32 * _BLOCK // spread, 1)

    def _values_held(self, node: Node) -> int:
        """How many values a reduction would have in memory if it were worked out whole."""
        shape, terms = self.type(node).shape, self.terms(node)
        if FUNCTIONS[node.op].scans or node.op == "matmul" and not node.get("accumulate"):
            return math.prod(shape)
        if node.op.startswith("conv") and not node.get("accumulate"):
            return math.prod(shape) * terms // max(shape[1], 1)  # the filters share each window
        return (
            math.prod(shape) * terms
            if node.op in WINDOWED or node.args[1:]
            else math.prod(self.type(node.args[0]).shape)
        )


def _working_type(case: Case, dtype: np.dtype) -> type:
    """float64 is far finer than any narrower float result; float64 and wide integer results need more."""
    wide_inputs = any(kind_of(value.dtype) == "int" and value.dtype.itemsize >= 4 for value in case.tensors.values())
    return np.longdouble if dtype == np.float64 or kind_of(dtype) == "int" and wide_inputs else np.float64
