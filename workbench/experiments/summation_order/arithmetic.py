"""The arithmetic that may go with a tree, and the formula that states it."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from workbench.experiments.summation_order.harness import SumHarness
from workbench.experiments.summation_order.trees import Order, SumTree, forms, in_words, tree_of
from workbench.formula.language import family
from workbench.formula.parse import expression
from workbench.formula.primitives import postfix
from workbench.formula.tree import Node, call, rebuild, substitute, walk
from workbench.messages import later, listed, tr

_ACCUMULATORS = ("float32", "float16", "bfloat16", "float64")
_16_BITS = ("float16", "bfloat16")
_FLUSHED = "float16(x, flush=True)"
_NARROWED = {
    _FLUSHED: later("float16, with subnormals flushed to zero"),
    "float16(x)": "float16",
    "bfloat16(x)": "bfloat16",
    'float32(x, round="even", mantissa=10)': later("TF32 (even)"),
    'float32(x, round="away", mantissa=10)': later("TF32 (away)"),
    'float32(x, round="zero", mantissa=10)': later("TF32 (zero)"),
}
# How what follows the sum, such as a mean's division or a bias, may be rounded.
ENDINGS = ("once", "each step", "by reciprocal", "stored first")


@dataclass(frozen=True)
class SumArithmetic:
    order: Order
    accumulate: str
    fused: bool = False
    operands: str = ""  # a conversion of `x` that each operand goes through
    precision: str = ""  # in words, for a tree that states each node's own
    narrow_nodes: bool = False  # such a tree rounds some partial sum to 16 bits

    @property
    def loses_precision(self) -> bool:
        """Whether operands or partial sums are kept in fewer bits than float32 has."""
        return bool(self.operands) or self.narrow_nodes or _names_16_bits((self.accumulate, self.order))

    def words(self, products: bool) -> str:
        if self.order == "exact" and self.accumulate == "float64":
            template = later("exactly: no addition is seen to round, so no order shows")
        elif self.fused and products and not self.precision:
            template = later("{order}; accumulated in {dtype} with fused multiply-add")
        else:
            template = later("{order}; accumulated in {dtype}")
        words = tr(template, order=in_words(self.order), dtype=self.precision or self.accumulate)
        if self.operands:
            return tr("{sum}; operands rounded to {dtype}", sum=words, dtype=tr(_NARROWED[self.operands]))
        return words


def _names_16_bits(order: Order) -> bool:
    if not isinstance(order, tuple):
        return order in _16_BITS
    # Terms that are rounded to the inputs' own type are not partial sums.
    return any(map(_names_16_bits, order[2:] if order[0] == "terms" else order))


def uniform(harness: SumHarness, order: Order) -> Iterator[SumArithmetic]:
    """One accumulator throughout."""
    products = len(harness.factors) > 1
    narrow = harness.probed_operand.dtype.name
    if order[0] == "steps" and order[2][0] == "aligned":  # probes show neither how many bits it keeps, nor its rounding
        adders = (("aligned", bits, rounding) for bits in range(23, 28) for rounding in ("zero", "even"))
        yield from (SumArithmetic((*order[:2], adder), "float32", True) for adder in adders)
        return
    for dtype in _ACCUMULATORS:
        yield SumArithmetic(order, dtype)
        if products or dtype != "float64":
            yield SumArithmetic(order, dtype, True)
        if products and dtype != narrow:
            yield SumArithmetic(("terms", narrow, order), dtype)


def narrowed(harness: SumHarness, order: Order) -> Iterator[SumArithmetic]:
    """Operands that lose bits on the way in."""
    if harness.probed_operand.dtype.itemsize >= 4:
        yield from (SumArithmetic(order, "float32", fused, text) for text in _NARROWED for fused in (False, True))
    elif harness.probed_operand.dtype == np.float16:
        yield SumArithmetic(order, "float32", False, _FLUSHED)


def mixed(tree: SumTree, letters: Mapping[int, str]) -> Iterator[SumArithmetic]:
    """Regular orders with two precisions, and then the tree with each node's own."""
    n = tree.terms
    seen = {postfix.DTYPES[letter or "d"] for node, letter in letters.items() if node >= n}
    outers = sorted(seen | {"float32"})
    rounding = [node for node in range(n, 2 * n - 2) if letters[node] in ("b", "h", "s")]
    if len(seen) == 1 and tree == tree_of("sequential", n):
        yield from _fused_or_not(("steps", 1, ("in", "float32", "sequential")), min(seen))
    if rounding and "float64" in seen:
        size = tree.spans[rounding[0]][2]
        for inner in ("exact", ("in", "float64", "sequential"), ("in", "float64", "numpy")):
            yield SumArithmetic(("steps", size, inner), postfix.DTYPES[letters[rounding[0]]], True)
    for form in forms(tree):
        if form[0] in ("blocks", "lanes"):
            for inner, outer in ((inner, outer) for inner in sorted(seen) for outer in outers if inner != outer):
                yield from _fused_or_not((*form[:2], ("in", inner, form[2]), form[3]), outer)
                yield from _fused_or_not((*form[:3], ("terms", inner, form[3])), outer)
    dtypes = listed(sorted(seen)) or tr("one step")
    precision = tr("{dtypes}, rounded as the tree marks", dtypes=dtypes)
    narrow_nodes = any(letters[node] in ("b", "h") for node in rounding)
    wider_letters = [("s",), ("s", "d", "")] if seen.intersection(_16_BITS) else [("s",)]
    for wider in wider_letters:
        for root in "dshb":
            marks = _marks(tree, {**letters, 2 * n - 2: root}, wider)
            yield SumArithmetic(tree.spelled(marks), "float64", True, precision=precision, narrow_nodes=narrow_nodes)


def _fused_or_not(order: Order, accumulate: str) -> list[SumArithmetic]:
    return [SumArithmetic(order, accumulate, fused) for fused in (False, True)]


def _marks(tree: SumTree, letters: Mapping[int, str], wider: Sequence[str]) -> dict[int, str]:
    """A 16-bit node with a `wider` operand is added in float32 and then stored, which rounds twice."""
    marks = {term: letters[term] for term in range(tree.terms)}
    for node, pair in enumerate(tree.pairs, tree.terms):
        own = letters[node]
        twice = own in ("b", "h") and any(letters[half] in wider for half in pair)
        addition = "+s" if twice else "+"
        marks[node] = addition + own.replace("d", "") if own else "&"
    return marks


def computed(harness: SumHarness, arithmetic: SumArithmetic, ending: str) -> Node:
    """The case's formula with the arithmetic's order."""
    total = _summed(harness, arithmetic)
    if ending == "once":
        return substitute(harness.root, {harness.node: total})
    working = "float64" if harness.output.dtype == np.float64 else "float32"

    def rounded(original: Node, node: Node) -> Node:
        if original is harness.node:
            return call(harness.output.dtype.name if ending == "stored first" else working, total)
        if family(node) != "map" or harness.node not in walk(original):
            return node
        if ending == "by reciprocal" and node.op == "divide":
            node = expression(f"x * {working}(1 / n)", x=node.args[0], n=node.args[1])
        return call(working, node)

    return rebuild(harness.root, rounded)


def _summed(harness: SumHarness, arithmetic: SumArithmetic) -> Node:
    node = harness.node
    if arithmetic.operands:
        read = [each for each in walk(node) if harness.evaluator.tensor(each)]
        node = substitute(node, {each: expression(arithmetic.operands, x=each) for each in read})
    options = {"accumulate": arithmetic.accumulate, "order": arithmetic.order, "fused": arithmetic.fused or None}
    terms = node.args[0]
    in_float64 = "float64" in (arithmetic.accumulate, harness.probed_operand.dtype.name)
    if node.op == "sum" and terms.op == "multiply" and in_float64:
        if not arithmetic.fused:
            return node.with_args(call("float64", terms)).with_options(**options)
        if all(harness.evaluator.type(each).shape == (harness.terms,) for each in terms.args):
            return call("matmul", *terms.args, **options)
        # Only a matmul keeps the whole of a float64 product.
        shape = harness.evaluator.type(terms).shape
        axes = harness.evaluator.call(harness.node, ()).axes()
        last = (*(axis for axis in range(len(shape)) if axis not in axes), *axes)
        a, b = (call("transpose", call("broadcast_to", each, shape=shape), axes=last) for each in terms.args)
        a = call("reshape", a, shape=(-1, 1, harness.terms))
        b = call("reshape", b, shape=(-1, harness.terms, 1))
        return call("reshape", call("matmul", a, b, **options), shape=harness.evaluator.type(harness.node).shape)
    return node.with_options(**options)


def region(mask: np.ndarray, axis: int = 0) -> str:
    """A condition on the output's position that holds where the mask does.

    This is no learned rule: the condition must be exact for any set of outputs, however irregular.
    """
    if not mask.ndim:
        return ""
    slices, kinds = np.unique(mask.reshape(len(mask), -1), axis=0, return_inverse=True)
    parts = []
    for kind, pattern in enumerate(slices):
        if pattern.any():
            both = (_along(kinds.ravel() == kind, axis), region(pattern.reshape(mask.shape[1:]), axis + 1))
            parts.append(_joined(" & ", both))
    return _joined(" | ", parts)


def _along(chosen: np.ndarray, axis: int) -> str:
    def within(mask: np.ndarray, index: str) -> str:
        edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2).tolist()
        bounds = ((f"{index} >= {a}" if a else "", f"{index} < {b}" if b < len(mask) else "") for a, b in edges)
        return _joined(" | ", [_joined(" & ", pair) for pair in bounds])

    position = f"position({axis})"
    first, last = np.flatnonzero(chosen)[[0, -1]].tolist()
    indexes = np.arange(len(chosen))
    texts = [within(chosen, position)]
    extent = (first <= indexes) & (indexes <= last)
    for period in range(2, min((last - first) // 2, 256) + 1):
        pattern = np.bincount(indexes[chosen] % period, minlength=period) > 0
        if np.array_equal(pattern[indexes % period] & extent, chosen):
            texts.append(_joined(" & ", [within(extent, position), within(pattern, f"{position} % {period}")]))
    return min(texts, key=len)


def _joined(operator: str, parts: Sequence[str]) -> str:
    parts = [part for part in parts if part]
    return parts[0] if len(parts) == 1 else operator.join(f"({part})" for part in parts)


def piecewise(trees: Sequence[Node], conditions: Sequence[str]) -> Node:
    """The first tree wherever no other's condition holds."""
    others = zip(trees[1:], conditions[1:])
    return functools.reduce(lambda rest, own: call("where", expression(own[1]), own[0], rest), others, trees[0])
