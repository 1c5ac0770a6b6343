"""The error of sums, scans, matrix products, convolutions and scatters.

Each is linear, so running it on the squares of its operands gives the sum of its terms' squares, and running it on
their variances gives the variance that it inherits.
"""

from __future__ import annotations

import dataclasses
import math
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.case.dtypes import bit_width, float_format, kind_of, widen
from workbench.formula.evaluation.evaluator import Evaluator
from workbench.formula.evaluation.selection import MOST_VALUES, Selection, lengths
from workbench.formula.language import FUNCTIONS
from workbench.formula.noise.choices import from_other_indexes
from workbench.formula.noise.model import ROUNDING, SIGMAS, Error, Practice, error_of, in_sequence
from workbench.formula.parse import expression
from workbench.formula.primitives.convert import convert
from workbench.formula.tree import Node, rebuild, walk

if TYPE_CHECKING:
    from workbench.formula.noise.propagate import Aspect, Noise

SHORT_CHAIN = 128  # the additions that one term passes through, in a kernel that sums in blocks or lanes
_TERMS_AT_ONCE = 4  # the fewest that a matrix unit adds before it truncates
_TRUNCATIONS = 64  # that are really carried out in order to measure all of them
_FEWEST_STEPS = 8  # like outer products, which show that a traced loop is a recurrence
_SCALES = (1, 1.17, 1.41, 1.73)  # a kernel may scale an operand before it rounds it
_NEARLY_ONE = (1.0003, 1.0011)
_ORDERS = (
    "sequential",
    "reverse",
    *(("lanes", count, "sequential", "sequential") for count in (4, 8, 32)),
    *(("blocks", size, "sequential", "sequential") for size in (16, 256)),
)


def is_matrix_product(node: Node) -> bool:
    return node.op in FUNCTIONS and FUNCTIONS[node.op].family == "product" and len(node.args) == 2


def operand_dtype(evaluator: Evaluator, product: Node) -> np.dtype | None:
    """The 16-bit float in which a matrix unit takes this product's operands. None if it takes them wider."""
    stated = [evaluator.type(operand).dtype for operand in product.args]
    if any(dtype is not None and kind_of(dtype) == "float" and bit_width(dtype) > 16 for dtype in stated):
        return None
    dtypes = [evaluator.type(node).dtype for node in walk(product) if evaluator.tensor(node)]
    if any(dtype is not None and 1 < bit_width(dtype) <= 8 for dtype in dtypes):
        dtypes.append(evaluator.output.dtype)
    narrow = [dtype for dtype in dtypes if dtype is not None and kind_of(dtype) == "float" and bit_width(dtype) == 16]
    return min(narrow, key=lambda dtype: float_format(dtype).mantissa, default=None)


def with_narrow_products(evaluator: Evaluator, tree: Node) -> Node:
    """A real evaluation, in which each matrix product's computed operands are scaled a little and then rounded."""

    def narrowed(old: Node, new: Node) -> Node:
        if not is_matrix_product(old) or (dtype := operand_dtype(evaluator, old)) is None:
            return new
        text = f"{dtype.name}(x * {_SCALES[1]}) / {_SCALES[1]}"
        return new.with_args(*(expression(text, x=arg) if arg.args else arg for arg in new.args))

    return rebuild(tree, narrowed)


def state_updates(evaluator: Evaluator, tree: Node) -> dict[Node, np.dtype]:
    """The outer products that a recurrence adds to its state, each with the 16-bit type of its operands.

    A chunked kernel adds a whole chunk of them with one matrix product, and rounds that product's operands.
    """

    def is_outer(node: Node) -> bool:
        sizes = [math.prod(evaluator.type(part).shape) for part in (node, *node.args)]
        is_product = node.op == "multiply" or node.op == "matmul" and evaluator.terms(node) == 1
        return is_product and evaluator.type(node).kind == "float" and 1 < min(sizes) <= max(sizes[1:]) < sizes[0]

    outer = [node for node in walk(tree) if is_outer(node)]
    folded = set(walk(*(node.args[0] for node in walk(tree) if node.op == "fold")))
    alike = Counter(evaluator.type(node).shape for node in outer)
    updates = [node for node in outer if node in folded or alike[evaluator.type(node).shape] >= _FEWEST_STEPS]
    return {node: dtype for node in updates if (dtype := operand_dtype(evaluator, node)) is not None}


def with_narrow_operands(noise: Noise, node: Node, selection: Selection, error: Error, dtype: np.dtype) -> Error:
    largest = np.nan_to_num(noise.values(node, selection), posinf=0, neginf=0) * 2.0 ** -(
        float_format(dtype).mantissa + 1
    )
    return dataclasses.replace(error, variance=error.variance + 2 * (ROUNDING * noise.model.level * largest) ** 2)


def error(noise: Noise, node: Node, selection: Selection) -> Error:
    real = noise.evaluator.type(node).kind == "float"
    total = _Total(noise, node, selection)
    if node.op.endswith("prod"):
        return error_of(total.of_factors() if real else 0.0)
    inherited = total.inherited()
    variance = inherited.variance if real else inherited.total
    below: Any = 0.0
    above: Any = 0.0
    if not real:
        below = above = np.floor(SIGMAS * np.sqrt(variance))
        variance = 0.0
    else:
        variance = variance + total.own(exact_operands=not np.any(inherited.total))
        if noise.model.measured and total.can_be_measured:
            below, above = total.measured(exact_operands=not np.any(inherited.total))
    if "index" in FUNCTIONS[node.op].operands:
        lower, higher = from_other_indexes(noise, node, selection)
        below, above = below + lower, above + higher
    own = error_of(*(total.where_finite(part) for part in (variance, below, above)))
    if not real or not inherited.shared:
        return own
    return Error(own.variance, inherited.each(total.where_finite).shared, own.jumps)


@dataclasses.dataclass
class _Total:
    noise: Noise
    node: Node
    selection: Selection

    def __post_init__(self) -> None:
        self.evaluator, self.model = self.noise.evaluator, self.noise.model
        self.options = self.evaluator.type(self.node).options
        self.values = self.noise.values(self.node, self.selection)
        self.terms = max(self.evaluator.terms(self.node), 1)
        averages = FUNCTIONS[self.node.op].kind == "float"
        self.weight = 1 / (self.options.get("divisor_override") or self.terms) if averages else 1.0
        self.is_product = is_matrix_product(self.node)

    def run(self, *aspects: Aspect) -> np.ndarray:
        return self.noise.rerun(self.node, self.selection, *aspects, accumulate=None, fill=0)

    def where_finite(self, part: Any) -> Any:
        return np.where(np.isfinite(self.values) & ~np.isnan(part), part, 0) if np.ndim(part) else part

    def _square(self, operand: Node, selection: Selection) -> np.ndarray:
        values = self.noise.values(operand, selection)
        return values * values

    def _is_not_zero(self, operand: Node, selection: Selection) -> np.ndarray:
        return (self.noise.values(operand, selection) != 0) * 1.0

    @cached_property
    def squares(self) -> np.ndarray:
        """The sum of the squares of each result's terms."""
        return self.run(self._square) * self.weight

    def inherited(self) -> Error:
        variance: Any = 0.0
        shared: dict[Node, np.ndarray] = {}
        places = range(2) if self.is_product else range(1)
        for place in places:
            operands = self.node.args[place : place + 1] if self.is_product else self.node.args
            if all(map(self.noise.is_exact, operands)) and not self._is_narrowed(place):
                continue
            together: dict[Node, None] = {}

            def independent(operand: Node, selection: Selection, place: int = place, together: dict = together) -> Any:
                error = self.noise.at(operand, selection).smooth()
                part = error.variance + self._narrowing(place, operand, selection)
                for source, share in error.shared.items():
                    repeats = self._repeats(source, place)
                    if repeats == self.terms > 1:
                        together[source] = None
                    else:
                        part = part + repeats * share * share
                return part

            variance = variance + self._with_other(place, independent, self._square) * self.weight
            for source in together:

                def signed(operand: Node, selection: Selection, source: Node = source) -> Any:
                    return self.noise.at(operand, selection).shared.get(source, 0.0)

                shared[source] = shared.get(source, 0.0) + self._with_other(place, signed, self.noise.values)
        # Where the axes stay in place, a later step can still cancel these parts, as in `t - mean(t)`.
        kept = Error(variance, shared)
        return kept if self.options.get("keepdims") else Error(kept.total)

    def _with_other(self, place: int, aspect: Aspect, other: Aspect) -> np.ndarray:
        """Run on an aspect of one operand and, in a product, on another aspect of the other operand."""
        if not self.is_product:
            return self.run(aspect)
        return self.run(other, aspect) if place else self.run(aspect, other)

    def _repeats(self, source: Node, place: int) -> int:
        """How many terms of one result have the same element of a shared source in them."""
        shape, own = self.evaluator.type(self.node.args[place]).shape, self.evaluator.type(source).shape
        own = (1,) * (len(shape) - len(own)) + own
        if math.prod(own) == 1:
            return self.terms
        if self.node.op == "matmul":
            axes: tuple[int, ...] = (-2 if place and len(shape) > 1 else -1,)
        elif self.node.op in ("sum", "mean", "cumsum"):
            axes = self.evaluator.call(self.node, ()).axes()
        else:
            return 1
        return math.prod(shape[axis] for axis in axes if own[axis] == 1)

    @cached_property
    def _narrow_dtype(self) -> np.dtype | None:
        if self.is_product and Practice.NARROW_OPERANDS in self.model:
            return operand_dtype(self.evaluator, self.node)
        return None

    @cached_property
    def _is_scaled_for_another_product(self) -> bool:
        """As in attention, where a kernel may multiply the query by the scale and round that."""
        scaled = any(user.op in ("multiply", "divide") for user in self.noise.users.get(self.node, ()))
        later = (node for node in self.noise.users if is_matrix_product(node) and node is not self.node)
        return scaled and self.node in walk(*later)

    def _is_narrowed(self, place: int) -> bool:
        """Whether a matrix unit has to round this operand. It takes an input, or a stated conversion, as it is."""
        if self._narrow_dtype is None:
            return False
        operand = self.node.args[place]
        stated = self.evaluator.type(operand).dtype is not None
        return not stated or place == 0 and self._is_scaled_for_another_product

    def _narrowing(self, place: int, operand: Node, selection: Selection) -> Any:
        """`operand` is the one at that place or, in a convolution, its windows."""
        if self._narrow_dtype is None or not self._is_narrowed(place):
            return 0.0
        form, values = float_format(self._narrow_dtype), self.noise.values(operand, selection)
        size = np.maximum(abs(values), 2.0**form.min_exponent * (values != 0))
        largest = np.minimum(size * 2.0 ** -(form.mantissa + 1), abs(values))
        if place or not self._is_scaled_for_another_product:
            is_held = widen(convert(values, self._narrow_dtype)) == values
            largest = np.where(is_held & (self.noise.at(operand, selection).total == 0), 0, largest)
        return (ROUNDING * self.model.level * largest) ** 2

    def own(self, *, exact_operands: bool) -> Any:
        """The variance of the roundings of the products and the partial sums."""
        noise, model, squares, values = self.noise, self.model, self.squares, self.values
        accumulator = self.options.get("accumulate")
        if accumulator is not None and bit_width(accumulator) < bit_width(noise.dtype):
            if kind_of(accumulator) == "float" and "index" in FUNCTIONS[self.node.op].operands:
                return self._of_atomic_additions(accumulator)
            # The formula states each rounding, but a small change in a term can tip one of them the other way.
            # So can a fused addition, which a kernel works out in float32 before it is stored.
            can_tip = not exact_operands or self.is_product or self.options.get("fused")
            if kind_of(accumulator) != "float" or not can_tip:
                return 0.0
            return (2.0 ** -float_format(accumulator).mantissa / 2) ** 2 * (values * values + squares)
        count: Any = self.terms
        if count > SHORT_CHAIN or not self.is_product:  # adding a zero does not round
            count = self.run(self._is_not_zero) / self.weight
        chain = np.minimum(count, SHORT_CHAIN)
        if Practice.LONG_CHAINS in model:
            chain = chain + (count - chain) * model.level**2
        # The partial sums rise evenly to the total, and wander around that line.
        partial_sums = np.maximum(chain - 1, 0) * (values * values / 3 + squares / 2)
        single_steps = (
            squares * self.is_product + values * values * (count > 1) + values * values * 2 * (self.weight != 1)
        )
        variance = (ROUNDING * noise.unit) ** 2 * (partial_sums + single_steps)
        if self.is_product:
            variance = variance + count * (self.evaluator.real.type(2.0**noise.format.min_exponent) * noise.unit) ** 2
        if self.is_product and Practice.TRUNCATING_PRODUCTS in model:
            # These errors do not cancel. Their total is nearly a multiple of the result, so less margin is needed.
            drift = 2 * noise.unit * model.level * count / _TERMS_AT_ONCE / SIGMAS
            variance = variance + drift**2 * (values * values / 4 + squares)
        if exact_operands and self.weight == 1 and noise.holds(values).mean() > 0.5:
            variance = np.where(self._never_rounds(), 0, variance)
        return variance

    def _of_atomic_additions(self, accumulator: np.dtype) -> np.ndarray:
        """They come in any order, which matters from three terms on. The formula's own order rounds as much."""
        count = self.run(self._is_not_zero)
        partial_sums = np.where(count > 2, count - 1, 0) * (self.values**2 / 3 + self.squares / 2)
        return 2 * (ROUNDING * 2.0 ** -(float_format(accumulator).mantissa + 1)) ** 2 * partial_sums

    def _never_rounds(self) -> np.ndarray:
        """Where all terms are multiples of one step, and no partial sum has more steps than the working type holds."""

        def fineness(operand: Node, selection: Selection) -> np.ndarray:
            fraction, exponent = np.frexp(self.noise.values(operand, selection).astype(np.float64))
            whole = np.ldexp(np.nan_to_num(fraction, posinf=0, neginf=0), 53).astype(np.int64)
            step = np.ldexp((whole & -whole).astype(np.float64), exponent - 53)
            return np.where(step > 0, step**-8.0, 0)  # in a sum of high powers, the finest step is nearly all

        finest = self.run(fineness)
        size = self.run(lambda operand, selection: abs(self.noise.values(operand, selection)))
        return (size * finest ** (1 / 8) * self.noise.unit < 1) & (finest > 0) | (size == 0)

    def of_factors(self) -> np.ndarray:
        """The variance of `prod` or `cumprod`: the relative errors of the factors add."""
        noise = self.noise

        def relative(operand: Node, selection: Selection) -> np.ndarray:
            inherited = noise.at(operand, selection).smooth().total / self._square(operand, selection)
            return np.nan_to_num(inherited, posinf=0) + (ROUNDING * noise.unit) ** 2

        as_sum = Node(self.node.op.replace("prod", "sum"), self.node.args, self.node.options)
        shares = noise.rerun(as_sum, self.selection, relative, accumulate=None)
        underflow = self.evaluator.real.type(2.0**noise.format.min_exponent)
        return self.where_finite(shares * self.values**2 + underflow**2)

    @property
    def can_be_measured(self) -> bool:
        affordable = math.prod(lengths(self.selection)) * self.terms <= 8 * MOST_VALUES or self.node.op == "cumsum"
        return affordable and self.options.get("accumulate") is None

    def measured(self, *, exact_operands: bool) -> tuple[np.ndarray, np.ndarray]:
        """How far real evaluations lie below and above the value. Equal or sorted terms do not err at random."""
        noise = self.noise

        def error_in(order: Any) -> np.ndarray:
            return self._error_of_order(order, noise.values, self.values)

        errors = [error_in(order) for order in (_ORDERS if "order" in self.options else _ORDERS[:1])]
        usual = 3 * np.median(np.abs(errors), axis=0) if len(errors) > 1 else abs(errors[0])
        if not exact_operands:  # the kernel's terms differ in their last bits, and their errors may drift the other way
            others = [self._error_of_order(_ORDERS[0], terms, self.run(terms)) for terms in self._other_terms()]
            usual = np.maximum(usual, 2 * np.max(np.abs(errors + others), axis=0))
        if self.is_product and Practice.TRUNCATING_PRODUCTS in self.model and self.model.level == 1:
            group = -(-self.terms // _TRUNCATIONS)
            errors.append(2 * group * error_in(("steps", group, ("aligned", 52, "zero"))))
        for place in range(2 if self.is_product else 0):
            if self._is_narrowed(place):
                for factor in _SCALES:
                    usual = np.maximum(usual, 2 * abs(self._narrowed_by(place, factor) - self.values))
        below, above = np.maximum(-np.min(errors, axis=0), usual), np.maximum(np.max(errors, axis=0), usual)
        return below * self.model.level, above * self.model.level

    def _error_of_order(self, order: Any, terms: Aspect, total: np.ndarray) -> np.ndarray:
        return self.noise.rerun(self.node, self.selection, terms, accumulate=self.noise.dtype, order=order) - total

    def _other_terms(self) -> Iterator[Aspect]:
        """The terms as other correct kernels may hold them: from real steps, and all a little larger."""
        noise = self.noise
        yield lambda operand, selection: noise.values(in_sequence(self.evaluator, operand), selection)
        for factor in _NEARLY_ONE:
            yield lambda operand, selection: noise.values(operand, selection) * factor  # noqa: B023

    def _narrowed_by(self, place: int, factor: float) -> np.ndarray:
        def rounded(operand: Node, selection: Selection) -> np.ndarray:
            assert self._narrow_dtype is not None
            return widen(convert(self.noise.values(operand, selection) * factor, self._narrow_dtype)) / factor

        return self._with_other(place, rounded, self.noise.values)
