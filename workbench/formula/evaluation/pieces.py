"""Keep memory bounded: a selection that needs too many values at once is worked out in halves."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import TYPE_CHECKING, Generic, TypeVar

from workbench.formula.evaluation.selection import MOST_VALUES, Points, Selection, lengths
from workbench.formula.evaluation.sources import has_sources, kept_axes
from workbench.formula.language import FUNCTIONS, family
from workbench.formula.tree import Node

if TYPE_CHECKING:
    from workbench.formula.evaluation.evaluator import Evaluator

BLAS_SPEED = 32  # terms of a matrix product that take as long as one value
_LARGE, _COSTLY, _HUGE = 1 << 18, 1 << 20, 1 << 25  # elements
Value = TypeVar("Value")


class Recent(Generic[Value]):
    """A cache that forgets its oldest entries. A very large entry counts as less, so that it can be used again."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._bytes = 0
        self._values: dict[Hashable, Value] = {}
        self._sizes: list[tuple[Hashable, int]] = []
        self.get = self._values.get

    def put(self, key: Hashable, value: Value, size: int) -> None:
        size = min(size + 400, self._most_bytes // 12)
        self._values[key] = value
        self._sizes.append((key, size))
        self._bytes += size
        if self._bytes > self._most_bytes:
            old = len(self._sizes) // 2
            for forgotten, freed in self._sizes[:old]:
                self._values.pop(forgotten, None)
                self._bytes -= freed
            del self._sizes[:old]


def lines_of(evaluator: Evaluator, node: Node) -> int:
    """How many separate sums, scans or sorts a node does."""
    size = math.prod(evaluator.type(node).shape)
    return size // max(evaluator.terms(node), 1) if FUNCTIONS[node.op].scans else size


def is_cheaper_whole(evaluator: Evaluator, node: Node, selection: Selection) -> bool:
    """Whether scattered points would work out, or gather, the same rows again and again."""
    points, *spans = lengths(selection)
    own, terms = evaluator.type(node), evaluator.terms(node)
    if points == 1 or terms == 1 or own.per_point:
        return False
    size = math.prod(own.shape)
    if node.op == "matmul" and not node.get("accumulate") and size <= 2 * MOST_VALUES:
        return size + size * terms // BLAS_SPEED < _values_needed(evaluator, node, points, spans)
    return points >= lines_of(evaluator, node)


def is_cheaper_in_part(evaluator: Evaluator, node: Node, selection: Selection) -> bool:
    """Whether this is a small block of a move that is too costly to work out whole, or that a search tries once."""
    if family(node) != "move":
        return False
    own = evaluator.type(node)
    if own.per_point:
        return False
    size, largest = math.prod(own.shape), largest_step(evaluator, node)
    if largest > _COSTLY and size > math.prod(lengths(selection)) and kept_axes(evaluator, node) is not None:
        return True
    is_block = all(isinstance(part, range) for part in selection)
    is_small = size >= max(_LARGE, 4 * math.prod(lengths(selection)))
    is_passing = bool(evaluator.pinned) and node not in evaluator.pinned
    return is_block and is_small and (is_passing or largest > _HUGE) and has_sources(evaluator, node)


def largest_step(evaluator: Evaluator, node: Node) -> int:
    """The elements of the largest value that has to be worked out for a node."""
    key = ("largest step", node)
    if key not in evaluator.memo:
        own = 0 if family(node) in ("move", "leaf") else math.prod(evaluator.type(node).shape)
        evaluator.memo[key] = max([own, *(largest_step(evaluator, arg) for arg in node.args)])
    return evaluator.memo[key]


def is_huge(evaluator: Evaluator, node: Node) -> bool:
    """Whether working a node out whole takes seconds."""
    return largest_step(evaluator, node) > _HUGE


def halves(evaluator: Evaluator, node: Node, selection: Selection) -> tuple[int, list[Selection]] | None:
    """The axis of the values along which to cut the selection, and its halves. None if it is small enough."""
    points, *spans = lengths(selection)
    if _values_needed(evaluator, node, points, spans) <= MOST_VALUES or evaluator.type(node).per_point:
        return None
    if points > 1:
        cuts = (slice(points // 2), slice(points // 2, None))
        return 0, [tuple(Points(p.indexes[cut]) if isinstance(p, Points) else p for p in selection) for cut in cuts]
    axes = [axis for axis, n in enumerate(spans) if n > 1]
    if FUNCTIONS[node.op].scans and axes:
        scanned = evaluator.call(node, selection).options["axis"] % len(spans)
        axes = [axis for axis in axes if axis != scanned]
    if not axes:
        return None
    axis = axes[0]
    if node.op == "matmul" and len(axes) == 2:
        axis = max(axes, key=spans.__getitem__)
    span, middle = selection[axis], spans[axis] // 2
    assert isinstance(span, range)
    return axis + 1, [(*selection[:axis], half, *selection[axis + 1 :]) for half in (span[:middle], span[middle:])]


def _values_needed(evaluator: Evaluator, node: Node, points: int, spans: list[int]) -> int:
    count, terms = points * math.prod(spans), evaluator.terms(node)
    if terms == 1 or not count:
        return count
    if FUNCTIONS[node.op].scans:
        return max(count, points * terms)
    if node.get("accumulate") or not node.op.startswith(("matmul", "conv")):
        return count * terms
    if node.op != "matmul":
        return count * terms // spans[1]  # the filters share each window
    rows, columns = [1, 1, *spans][-2:]
    operands = count * terms // rows + count * terms // columns
    return max(count, operands if points > 1 else operands // 4)  # BLAS is much faster on large blocks
