"""The range of values that a sound kernel could give for a formula.

A sound kernel works in float32 or wider (float64 for float64 results), adds in any order, has library functions good to
a few ULP, and does integer arithmetic and copies exactly. Its error is carried as an interval through every function,
so `rint`, comparisons and `argmax` may go either way at a near tie.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.case.dtypes import DTYPES, bit_width, float_format, kind_of, widen
from workbench.formula.convert import convert
from workbench.formula.evaluate import Evaluator
from workbench.formula.language import FUNCTIONS
from workbench.formula.selection import Selection, lengths, narrow, pick, whole, with_rank
from workbench.formula.tree import Node, walk

_ADDITIONS = ("add", "subtract")
_DIVISIONS = ("divide", "floor_divide", "trunc_divide", "mod", "fmod")
_CANCELLING = ("gammaln", "digamma")  # near their zeros, libraries are accurate only in absolute terms
OPAQUE = ("golden", "reference")


@dataclass(frozen=True)
class Interval:
    """Both ends are NaN where the value must be NaN. `low is high` where there is no doubt at all."""

    low: np.ndarray
    high: np.ndarray
    maybe_nan: Any = False
    mass: np.ndarray | None = None  # for a chain of additions, the sum of its terms' sizes

    @property
    def size(self) -> np.ndarray:
        return np.maximum(abs(self.low), abs(self.high))


def sound_dtype(evaluator: Evaluator) -> np.dtype:
    """The narrowest float in which a sound kernel may work."""
    output, wide = evaluator.output.dtype, DTYPES["float64"]
    given_wide = any(tensor.dtype == wide for tensor in evaluator.case.tensors.values())
    return wide if output == wide or kind_of(output) != "float" and given_wide else DTYPES["float32"]


def has_library_noise(evaluator: Evaluator, root: Node) -> bool:
    """Whether the result is as wide as the working type, and so shows the error of a library function in it."""
    library = any(node.op in FUNCTIONS and FUNCTIONS[node.op].ulps > 2 for node in walk(root))
    return library and evaluator.output.dtype == sound_dtype(evaluator)


class Bounds:
    """With `typical`, a long sum may err by what real orders give, which is far less than the worst case."""

    def __init__(self, evaluator: Evaluator, *, typical: bool, working: np.dtype | None = None) -> None:
        """`working` bounds the error of an evaluation in that dtype, in place of a sound kernel's."""
        self.evaluator, self.typical = evaluator, typical
        self.dtype = sound_dtype(evaluator) if working is None else DTYPES["float64"]
        self.format = float_format(self.dtype)
        self.unit = float(np.finfo(working or self.dtype).eps) / (2 if working is None else 1)
        self._knows_exact_results = working is None
        self._known: dict[tuple[Node, Selection], Interval] = {}

    def admits(self, root: Node, selection: Selection, actual: np.ndarray) -> np.ndarray:
        """Where a sound evaluation of `root` could have stored `actual`. The sign of a zero is not judged."""
        span, dtype = self.operand(root, selection), actual.dtype
        low, high = (widen(convert(end, dtype)) for end in (span.low, span.high))
        got = widen(actual)
        if kind_of(dtype) == "float":
            # In a type without infinity, an end that overflows becomes NaN and then limits nothing.
            above = (got >= low) | np.isnan(low) & (span.low < 0)
            below = (got <= high) | np.isnan(high) & (span.high > 0)
            return np.where(np.isnan(got), span.maybe_nan | np.isnan(low) | np.isnan(high), above & below)
        if kind_of(dtype) == "bool":
            return (got == low) | (got == high) | (span.low < 0) & (span.high > 0)
        modulus = np.uint64((1 << bit_width(dtype)) - 1)
        got, low, high = (values.astype(np.uint64) for values in (got, low, high))
        undefined = span.maybe_nan | ~(_floats(span.high) - _floats(span.low) < float(modulus))
        return ((got - low) & modulus <= (high - low) & modulus) | undefined

    def operand(self, node: Node, selection: Selection) -> Interval:
        span = self.at(node, narrow(selection, self.evaluator.type(node).shape))
        return _each(span, lambda values: with_rank(values, len(selection)))

    def at(self, node: Node, selection: Selection) -> Interval:
        if (node, selection) not in self._known:
            function = FUNCTIONS.get(node.op)
            family = function.family if function else "source"
            rule = {"source": self._leaf, "map": self._map, "rank": self._rank, "sum": self._sum, "product": self._sum}
            self._known[node, selection] = rule.get(family, self._monotone)(node, selection)
        return self._known[node, selection]

    def _leaf(self, node: Node, selection: Selection) -> Interval:
        values = self.evaluator.at(node, selection)
        if values.dtype.kind != "f":
            return Interval(values, values)
        if node.op not in OPAQUE:
            return self._narrowed(Interval(values, values))
        # Its steps are unknown, so allow for some cancellation, and for its own rounding.
        everything = self.evaluator.full(node)
        spread = widen(everything.flat[:: everything.size // 4096 + 1]).astype(np.float64)
        scale = np.median(abs(spread[np.isfinite(spread)])) if np.isfinite(spread).any() else 0.0
        own = 2.0 ** -float_format(everything.dtype).mantissa * abs(values.astype(np.float64))
        return self._around(values, own + self.unit * (16 if self.typical else 256) * (abs(values) + scale))

    def _narrowed(self, span: Interval) -> Interval:
        """Allow for a wide float or integer being rounded to the working type."""
        if span.low.dtype.kind == "f" and span.low.itemsize <= self.dtype.itemsize or span.low.itemsize <= 2:
            return span
        low, high = (convert(end, self.dtype) for end in (span.low, span.high))
        real = self.evaluator.real
        if span.low is span.high and np.array_equal(low, span.low.astype(real), equal_nan=True):
            return span
        return Interval(
            np.minimum(span.low.astype(real), low), np.maximum(span.high.astype(real), high), span.maybe_nan
        )

    def _around(self, middle: np.ndarray, radius: Any, maybe_nan: Any = False) -> Interval:
        radius = np.where(np.isfinite(middle), np.where(np.isnan(radius), np.inf, radius), 0)
        return self._overflowing(middle - radius, middle + radius, maybe_nan)

    def _overflowing(self, low: np.ndarray, high: np.ndarray, maybe_nan: Any, mass: Any = None) -> Interval:
        largest = self.format.largest
        return Interval(np.where(low < -largest, -np.inf, low), np.where(high > largest, np.inf, high), maybe_nan, mass)

    def _map(self, node: Node, selection: Selection) -> Interval:
        evaluator, function = self.evaluator, FUNCTIONS[node.op]
        spans, real = [self.operand(arg, selection) for arg in node.args], evaluator.type(node).kind == "float"
        if real and function.ulps:
            spans = [self._narrowed(span) if span.low.dtype.kind != "f" else span for span in spans]
        by_zero = node.op in _DIVISIONS and (spans[1].low <= 0) & (spans[1].high >= 0)
        if real and node.op in _DIVISIONS:
            by_zero = by_zero & (spans[1].low != spans[1].high)
        certain = all(span.low is span.high for span in spans)
        if certain and not (real and function.ulps) and not np.any(by_zero):
            values = evaluator.at(node, selection)
            return Interval(values, values)
        choices = [_corners(span, with_zero=len(spans) == 1) for span in spans]
        results = [widen(evaluator.apply(node, list(corner))) for corner in itertools.product(*choices)]
        low, high = functools.reduce(np.fmin, results), functools.reduce(np.fmax, results).copy()
        maybe_nan = real and functools.reduce(np.logical_or, (result != result for result in results))
        if node.op in ("equal", "not_equal"):
            (a, b), doubt = spans, (spans[0].low != spans[0].high) | (spans[1].low != spans[1].high)
            doubt = doubt & (a.low <= b.high) & (b.low <= a.high)
            low, high = low & ~doubt, high | doubt
        if node.op in ("mod", "fmod") and real:
            jumped = high - low > abs(spans[1].low) / 2
            low, high = np.where(jumped, -spans[1].size, low), np.where(jumped, spans[1].size, high)
        if np.any(by_zero):
            far = np.inf if real else 2**62
            low, high = (
                np.where(by_zero, sign * far, end if real else end.astype(object))
                for sign, end in ((-4, low), (4, high))
            )
        shape = np.broadcast_shapes(low.shape, lengths(selection))
        span = Interval(np.broadcast_to(low, shape), np.broadcast_to(high, shape), maybe_nan)
        return self._rounded(node, span, spans) if real and function.ulps else span

    def _rounded(self, node: Node, span: Interval, operands: list[Interval]) -> Interval:
        ulps, mass = FUNCTIONS[node.op].ulps, None
        slack: Any = 0
        low, high = span.low.astype(self.evaluator.real), span.high.astype(self.evaluator.real)
        if node.op in _ADDITIONS:
            mass = np.add(*(_floats(part.size) if part.mass is None else part.mass for part in operands))
            if any(part.low is not part.high for part in operands):  # the chain may be grouped in another way
                slack = np.where(np.isfinite(mass), self.unit * mass, 0)
            # Inside `1 + erf(x)`, libraries use an erf whose error is small beside 1, not beside its own value.
            slack = slack + 12 * self.unit * any(arg.op == "erf" for arg in node.args)
        # Library functions often flush results that would be subnormal.
        tiny = 2.0**self.format.min_exponent * (1 if ulps > 2 else 4 * self.unit)
        tiny = 8 * self.unit if node.op in _CANCELLING else tiny
        ends = []
        for end, side in ((low, -1), (high, 1)):
            moved = end + side * (2 * ulps * self.unit * abs(end) + tiny)
            moved = np.where((moved * np.sign(end) <= 0) & (ulps <= 2), end * 0, moved)
            stays = ~np.isfinite(end) | (ulps == 0.5 and self._knows_exact_results) & (end.astype(self.dtype) == end)
            ends.append(np.where(stays, end, moved) + side * slack)
        return self._overflowing(ends[0], ends[1], span.maybe_nan, mass)

    def _rerun(self, node: Node, selection: Selection, part: Callable[[Interval], Any], **options: Any) -> np.ndarray:
        """The node's function, applied to some aspect of its operands' intervals."""

        def at(operand: Node, selection: Selection) -> np.ndarray:
            return part(self.at(operand, selection))

        def full(operand: Node) -> np.ndarray:
            return at(operand, whole(self.evaluator.type(operand).shape))[0, ...]

        call, function = self.evaluator.call(node, selection), FUNCTIONS[node.op]
        result = function.run(dataclasses.replace(call, at=at, full=full, options=call.options | options))
        return widen(pick(result, selection) if function.whole else result)

    def _certain(self, node: Node) -> bool:
        """Whether every sound kernel gives a node the same value."""
        return not any(map(self._varies, walk(node)))

    def _varies(self, node: Node) -> bool:
        function, own = FUNCTIONS.get(node.op), self.evaluator.type(node)
        if function is None and own.kind == "float":
            return node.op in OPAQUE or own.dtype is None or own.dtype.itemsize > self.dtype.itemsize
        return bool(function and own.kind == "float" and (function.ulps or function.family in ("sum", "product")))

    def _monotone(self, node: Node, selection: Selection) -> Interval:
        if self._certain(node) or node.op == "view" and (node.get("dtype") or not node.args[0].args):
            values = self.evaluator.at(node, selection)
            return self._narrowed(Interval(values, values)) if values.dtype.kind == "f" else Interval(values, values)
        low, high = self._rerun(node, selection, lambda s: s.low), self._rerun(node, selection, lambda s: s.high)
        return Interval(low, high.copy(), self._nan_reaches(node, selection))

    def _nan_reaches(self, node: Node, selection: Selection) -> Any:
        if self.evaluator.type(node).kind != "float" or all(self._certain(arg) for arg in node.args):
            return False
        return np.isnan(self._rerun(node, selection, lambda s: np.where(s.maybe_nan, np.nan, _floats(s.low))))

    def _rank(self, node: Node, selection: Selection) -> Interval:
        values = self.evaluator.at(node, selection)
        if self._certain(node):
            return Interval(values, values)
        # Tilting the operand from one end of its interval to the other, along the axis, finds every near tie.
        length = self.evaluator.terms(node)
        axes = [axis + 1 for axis in self.evaluator.call(node, selection).axes()]
        results = [values]
        for bit, side in itertools.product(range(max(length - 1, 1).bit_length()), (0, 1)):

            def tilted(span: Interval, bit: int = bit, side: int = side) -> np.ndarray:
                shape = [n if axis in axes else 1 for axis, n in enumerate(span.low.shape)]
                return np.where(np.arange(length).reshape(shape) >> bit & 1 == side, span.high, span.low)

            results.append(self._rerun(node, selection, tilted))
        return Interval(functools.reduce(np.minimum, results), functools.reduce(np.maximum, results))

    def _sum(self, node: Node, selection: Selection) -> Interval:
        evaluator, function = self.evaluator, FUNCTIONS[node.op]
        if evaluator.type(node).kind != "float" and (self._certain(node) or function.family == "sum"):
            return self._monotone(node, selection)
        middle = evaluator.at(node, selection).astype(evaluator.real)
        terms = max(evaluator.terms(node), 1)
        mass = self._rerun(
            node, selection, lambda s: abs(_floats(s.low)) if s.low is s.high else s.size, accumulate=None
        )
        inherited: Any = 0
        if not all(self._certain(arg) for arg in node.args):
            padded = self._rerun(node, selection, lambda s: _floats(s.size) + _width(s), accumulate=None)
            inherited = padded - mass
        roundings = terms + 3
        if self.typical and terms > 8:
            radius = self.unit * (2 * math.sqrt(roundings) * abs(middle) + 4 * mass)
        else:
            radius = math.expm1(min(roundings * self.unit, 50)) * mass
        if (accumulator := evaluator.type(node).options.get("accumulate")) is not None:
            # Noise in a term can tip one rounding of a narrow accumulator the other way.
            step = 2.0 ** -float_format(accumulator).mantissa if kind_of(accumulator) == "float" else 0
            radius = radius + step * (abs(middle) + 2 * mass / math.sqrt(terms))
        if evaluator.type(node).kind != "float":
            return Interval(middle - inherited, middle + inherited)
        underflow = terms * 2.0**self.format.min_exponent * (1 if node.op.endswith("prod") else self.unit)
        overflows = mass > self.format.largest  # in some order, a partial result is infinite
        radius = np.where(overflows, np.inf, radius + inherited + underflow * (mass > 0))
        return self._around(middle, radius, overflows & np.isfinite(middle) | self._nan_reaches(node, selection))


def _floats(values: np.ndarray) -> np.ndarray:
    return values if values.dtype.kind == "f" and values.itemsize >= 8 else values.astype(np.float64)


def _width(span: Interval) -> np.ndarray:
    return np.where(span.low == span.high, 0, _floats(span.high) - _floats(span.low))


def _each(span: Interval, change: Callable[[np.ndarray], np.ndarray]) -> Interval:
    low = change(span.low)
    maybe_nan = change(span.maybe_nan) if np.ndim(span.maybe_nan) else span.maybe_nan
    mass = None if span.mass is None else change(span.mass)
    return Interval(low, low if span.low is span.high else change(span.high), maybe_nan, mass)


def _corners(span: Interval, *, with_zero: bool) -> list[np.ndarray]:
    """The values at which a function of this operand may be largest or smallest."""
    if span.low is span.high:
        return [span.low]
    corners = [span.low, span.high]
    if with_zero and ((span.low < 0) & (span.high > 0)).any():
        corners.append(np.clip(0, span.low, span.high))
    if np.any(span.maybe_nan & (span.low == span.low)):
        corners.append(np.where(span.maybe_nan, np.nan, span.low))
    return corners
