"""Carry errors from a formula's leaves to its result, with one rule for each family of functions."""

from __future__ import annotations

import dataclasses
import math
from collections import Counter
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from workbench.case.dtypes import DTYPES, float_format, kind_of, widen
from workbench.formula.evaluation.evaluator import Evaluator
from workbench.formula.evaluation.pieces import Recent, halves, is_cheaper_in_part, is_cheaper_whole
from workbench.formula.evaluation.selection import Selection, lengths, narrow, pick, whole, with_rank
from workbench.formula.evaluation.sources import moved_part
from workbench.formula.language import FUNCTIONS, family
from workbench.formula.noise import choices, folds, maps, opaque, sums
from workbench.formula.noise.model import (
    EXACT,
    SIGMAS,
    Error,
    Model,
    Practice,
    error_of,
    is_float32_part,
    working_dtype,
)
from workbench.formula.primitives.convert import convert
from workbench.formula.primitives.function import ADDING
from workbench.formula.tree import Node, users_of

_CACHE_BYTES = 128 << 20
_MOST_SHARED = 3  # smaller shared parts are treated as independent
_EXAMINED = 256  # elements that show how large a part is
_RULES: dict[str, Callable[[Noise, Node, Selection], Error]] = {
    "map": maps.error,
    "move": choices.moved,
    "extreme": choices.extreme,
    "rank": choices.ranked,
    "sum": sums.error,
    "product": sums.error,
    "fold": folds.error,
}

Aspect = Callable[[Node, Selection], Any]  # something that is known of each element of an operand


class Noise:
    """The errors of one tree's nodes, on any selection."""

    def __init__(
        self,
        evaluator: Evaluator,
        root: Node,
        model: Model,
        *,
        of_evaluator: bool = False,
        dtype: np.dtype | None = None,
    ) -> None:
        """`of_evaluator` asks for the error of the evaluator's own arithmetic, in place of a kernel's."""
        self.evaluator, self.root, self.model, self.of_evaluator = evaluator, root, model, of_evaluator
        self.dtype = DTYPES["float64"] if of_evaluator else working_dtype(evaluator) if dtype is None else dtype
        self.format = float_format(self.dtype)
        self.unit = float(np.finfo(evaluator.real if of_evaluator else self.dtype).eps) / 2
        self._recent: Recent[Error] = Recent(_CACHE_BYTES)
        self._wholes: dict[tuple[Node, bool], Error] = {}
        self._twin: Noise | None = None
        self._others: dict[Node, Noise] = {}
        self.strict = kind_of(evaluator.output.dtype) != "float"  # storing an integer truncates

    def fork(self, evaluator: Evaluator) -> Noise:
        """For another block or thread. It shares the errors of whole tensors."""
        twin = Noise(evaluator, self.root, self.model, of_evaluator=self.of_evaluator, dtype=self.dtype)
        twin._wholes = self._wholes
        return twin

    def of_tree(self, root: Node, dtype: np.dtype) -> Noise:
        """The same model, for another tree and working type."""
        if root not in self._others:
            self._others[root] = Noise(self.evaluator, root, self.model, of_evaluator=self.of_evaluator, dtype=dtype)
        return self._others[root]

    @cached_property
    def users(self) -> dict[Node, list[Node]]:
        return users_of(self.root)

    def twin(self, *, strict: bool) -> Noise:
        """With `strict`, any step whose result the working type holds has no error.

        A library may miss an exact result by a step. But before a `floor` it must not: the logarithm of a power of
        two may not give the exponent below it.
        """
        if strict == self.strict:
            return self
        if self._twin is None:
            self._twin = self.fork(self.evaluator)
            self._twin.strict = strict
        return self._twin

    @cached_property
    def _sources(self) -> set[Node]:
        """The nodes whose error reaches more than one place."""
        size = {node: math.prod(self.evaluator.type(node).shape) for node in self.users}
        uses = Counter(arg for node in self.users for arg in node.args)
        return {
            node
            for node, users in self.users.items()
            if uses[node] > 1 or any(size[user] > size[node] for user in users)
        }

    def values(self, node: Node, selection: Selection) -> np.ndarray:
        """A node's values as real numbers, ready to broadcast against the selection."""
        return self.evaluator.operand(node, selection).astype(self.evaluator.real, copy=False)

    def operand(self, node: Node, selection: Selection) -> Error:
        """A node's error, ready to broadcast against the selection."""
        error = self.at(node, narrow(selection, self.evaluator.type(node).shape))
        return error.each(lambda part: with_rank(part, len(selection)))

    def at(self, node: Node, selection: Selection) -> Error:
        if self.is_exact(node):
            return EXACT
        found = self._recent.get((node, selection))
        if found is None:
            found = self._worked_out(node, selection)
            if node in self._roundings:
                found = maps.rounded(self, node, selection, found, DTYPES[self._roundings[node]])
            if node in self._state_updates:
                found = sums.with_narrow_operands(self, node, selection, found, self._state_updates[node])
            if node in self._sources and found is not EXACT:
                found = self._as_source(node, found)
            size = 0 if found is EXACT else math.prod(lengths(selection)) * (1 + len(found.shared))
            self._recent.put((node, selection), found, 8 * size)
            self.evaluator.spend(3 * size, calls=1 if found is EXACT else 4)
        return found

    def _as_source(self, node: Node, error: Error) -> Error:
        if self.model.measured and family(node) in ("sum", "product") and self.evaluator.type(node).kind == "float":
            error = error.smooth()  # the drift of a real sum reaches all its uses together
        shared, variance = dict(error.shared), error.variance

        def weight(source: Node) -> float:
            """A part that is broadcast adds up in a later sum."""
            some = np.asarray(shared[source]).flat[:_EXAMINED]
            return float(np.sum(some * some)) / max(len(some) * math.prod(self.evaluator.type(source).shape), 1)

        while len(shared) >= _MOST_SHARED:
            variance = variance + shared.pop(min(shared, key=weight)) ** 2
        return Error(0.0, shared | {node: np.sqrt(variance)} if np.ndim(variance) else shared, error.jumps)

    def _worked_out(self, node: Node, selection: Selection) -> Error:
        evaluator, function = self.evaluator, FUNCTIONS.get(node.op)
        if node.op in opaque.OPAQUE:
            return opaque.error(self, node, selection)
        if function is None:
            return self.narrowed(node, selection)
        if self.dtype.itemsize > 4 and not self.of_evaluator and is_float32_part(evaluator, node):
            inner = self.of_tree(node, DTYPES["float32"])
            return maps.rounded(self, node, selection, inner.at(node, selection), inner.dtype)
        if is_cheaper_in_part(evaluator, node, selection):
            return choices.moved(self, node, selection)
        if function.whole or is_cheaper_whole(evaluator, node, selection):
            key = (node, self.strict)
            if key not in self._wholes:
                everything = whole(evaluator.type(node).shape)
                self._wholes[key] = _spread_over(self._in_pieces(node, everything), everything)
            return self._wholes[key].each(lambda part: pick(part[0, ...], selection))
        return self._in_pieces(node, selection)

    def _in_pieces(self, node: Node, selection: Selection) -> Error:
        function = FUNCTIONS[node.op]
        cut = None if function.whole else halves(self.evaluator, node, selection)
        if cut is None:
            return _RULES[function.family](self, node, selection)
        axis, parts = cut
        errors = [self._in_pieces(node, part) for part in parts]
        if all(error is EXACT for error in errors):
            return EXACT

        def joined(arrays: list[Any]) -> np.ndarray:
            return np.concatenate([np.broadcast_to(array, lengths(part)) for array, part in zip(arrays, parts)], axis)

        variance = joined([error.total for error in errors])
        if not any(error.jumps for error in errors):
            return Error(variance)
        below, above = (joined([error.jumps[side] if error.jumps else 0.0 for error in errors]) for side in (0, 1))
        return Error(variance, jumps=(below, above))

    def is_exact(self, node: Node) -> bool:
        """Whether a node is exact whatever the values of the tensors are."""
        if node in self._after_roundings:
            return False
        key = ("is exact", node, self.dtype)
        if key not in self.evaluator.memo:
            self.evaluator.memo[key] = not self._has_own_error(node) and all(map(self.is_exact, node.args))
        return self.evaluator.memo[key]

    @cached_property
    def _roundings(self) -> dict[Node, str]:
        return self.model.roundings if Practice.REFERENCE_STEPS in self.model else {}

    @cached_property
    def _state_updates(self) -> dict[Node, np.dtype]:
        return sums.state_updates(self.evaluator, self.root) if Practice.NARROW_OPERANDS in self.model else {}

    @cached_property
    def _after_roundings(self) -> set[Node]:
        found = set(self._roundings)
        for node in self.users if found else ():
            if not found.isdisjoint(node.args):
                found.add(node)
        return found

    def _has_own_error(self, node: Node) -> bool:
        function, own = FUNCTIONS.get(node.op), self.evaluator.type(node)
        if own.kind != "float":
            return node.op in maps.WHOLE_DIVISIONS and node.args[1].op != "constant"
        if function is not None:
            return function.ulps > 0 or function.family in ADDING
        if node.op in opaque.OPAQUE:
            return True
        return self.narrowed(node, ()) is not EXACT if not own.shape else not self._holds_type(node)

    def _holds_type(self, node: Node) -> bool:
        dtype = self.evaluator.type(node).dtype
        if dtype is None:
            return False
        return dtype.itemsize <= self.dtype.itemsize // (1 if kind_of(dtype) == "float" else 2)

    def narrowed(self, node: Node, selection: Selection) -> Error:
        """The error of an input, or an integer, that the working type may not hold. It is rounded once, or not."""
        if self._holds_type(node) or self.evaluator.type(node).kind == "bool":
            return EXACT
        values = self.values(node, selection)
        change = convert(values, self.dtype) - values
        return error_of(np.where(np.isfinite(change), 2 * change / SIGMAS, 0) ** 2)

    def holds(self, values: np.ndarray) -> np.ndarray:
        """Where the working type holds a result exactly."""
        return (values.astype(self.dtype) == values) & (not self.of_evaluator)

    def rerun(self, node: Node, selection: Selection, *aspects: Aspect, index: Any = None, **options: Any) -> Any:
        """The node's function, on one aspect of all its operands, or on its own aspect of each of them."""
        evaluator, function = self.evaluator, FUNCTIONS[node.op]
        turns = iter(aspects)  # the two operands of a product may be one node, so they are told apart by order

        def at(operand: Node, selection: Selection) -> np.ndarray:
            aspect = aspects[0] if len(aspects) == 1 else next(turns)
            return np.broadcast_to(aspect(operand, selection), lengths(selection))

        def full(operand: Node) -> np.ndarray:
            return at(operand, whole(evaluator.type(operand).shape))[0, ...]

        if index is None and is_cheaper_in_part(evaluator, node, selection):
            return moved_part(evaluator, node, selection, at, {})
        call = evaluator.call(node, selection)
        options = {key: options.get(key, value) for key, value in call.options.items()}
        call = dataclasses.replace(call, at=at, full=full, index=index, options=options)
        result = widen(np.asarray(function.run(call)))
        evaluator.spend_on(node, selection)
        return pick(result, selection) if function.whole else result


def _spread_over(error: Error, selection: Selection) -> Error:
    return error.each(lambda part: np.broadcast_to(part, lengths(selection)))
