"""The error of a step that works element by element: what its operands bring, and its own rounding."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.case.dtypes import float_format, widen
from workbench.formula.evaluation.maps import applied
from workbench.formula.evaluation.selection import Selection
from workbench.formula.language import FUNCTIONS, family
from workbench.formula.noise.model import EXACT, ROUNDING, SIGMAS, Error, Practice, error_of
from workbench.formula.parse import expression
from workbench.formula.primitives.convert import convert
from workbench.formula.primitives.elementwise import CONVERSIONS
from workbench.formula.stepwise import unconverted
from workbench.formula.tree import Node, walk

if TYPE_CHECKING:
    from workbench.formula.noise.propagate import Noise

_ADDITIONS = ("add", "subtract")
_COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
WHOLE_DIVISIONS = ("floor_divide", "trunc_divide", "mod", "fmod")
_ZERO_CROSSING = ("gammaln", "digamma")  # near their zeros, libraries are accurate only in absolute terms
_NORMALISATIONS = (("multiply", "subtract", "rsqrt"), ("divide", "subtract", "sqrt"))
_PERIODIC = ("sin", "cos")
_ABSOLUTE_UNITS = 12  # the largest error of such a function, or of an activation, in rounding errors of 1
_NEGLIGIBLE = 2.0**-100  # a quotient this small may be lost because its divisor overflows

# Functions that libraries work out in steps, each with an error of its own.
_IN_STEPS = {"trunc_divide": "trunc(a / b)", "logaddexp": "maximum(a, b) + log1p(exp(-abs(a - b)))"}

# The slope by each operand, from the result and the operands. Other functions are tried at both ends of the error.
_SLOPES: dict[str, tuple[Callable[..., Any], ...]] = {
    "add": (lambda y, a, b: 1.0, lambda y, a, b: 1.0),
    "subtract": (lambda y, a, b: 1.0, lambda y, a, b: -1.0),
    "multiply": (lambda y, a, b: b, lambda y, a, b: a),
    "divide": (lambda y, a, b: 1 / b, lambda y, a, b: -y / b),
    "square": (lambda y, x: 2 * x,),
    "exp": (lambda y, x: y,),
    "sigmoid": (lambda y, x: y * (1 - y),),
    "tanh": (lambda y, x: 1 - y * y,),
}


def _for_operands(noise: Noise, node: Node) -> Noise:
    """Kernels reach a tie through a reciprocal as often as through a division, so a tie gets no special care."""
    kind = noise.evaluator.type(node).kind
    if node.op in ("rint", "round_away") or node.op in CONVERSIONS and (kind == "float" or node.get("round")):
        return noise if _keeps_every_bit(noise, node) else noise.twin(strict=False)
    if kind != "float" or node.op in ("floor", "ceil", "trunc", "sign", *WHOLE_DIVISIONS):
        return noise.twin(strict=True)
    return noise


def _keeps_every_bit(noise: Noise, node: Node) -> bool:
    """Whether a node converts to the working type, or to a wider one."""
    return node.op in ("float64", noise.dtype.name) and not node.options and not noise.of_evaluator


def error(noise: Noise, node: Node, selection: Selection) -> Error:
    evaluator = noise.evaluator
    real = evaluator.type(node).kind == "float"
    if node.op in _IN_STEPS and real:
        return noise.at(expression(_IN_STEPS[node.op], a=node.args[0], b=node.args[1]), selection)
    rounds = real and FUNCTIONS[node.op].ulps > 0
    operands = [_for_operands(noise, node).operand(arg, selection) for arg in node.args]
    if rounds:
        operands = [_as_real(noise, arg, selection, own) for arg, own in zip(node.args, operands)]
    if real and Practice.ABSOLUTE_ACTIVATIONS in noise.model and _is_hard_sigmoid(node):
        operands[0] = _joined([operands[0], _of_scaled_ramp(noise, node.args[0], selection)])
    if node.op in _COMPARISONS and not _chosen_among(node.args[0]).isdisjoint(_chosen_among(node.args[1])):
        # A value that meets a copy of itself, as the last of a top-k meets the threshold, has its error on both sides.
        others = noise.values(node.args[0], selection) != noise.values(node.args[1], selection)
        operands = [own if own is EXACT else Error(np.where(others, own.total, 0), jumps=own.jumps) for own in operands]
    inherited = _inherited(noise, node, selection, operands)
    if _is_softmax_shift(noise, node):  # the largest element is subtracted from itself, with its error
        others = noise.values(node, selection) != 0
        inherited = inherited.each(lambda part: np.where(others, part, 0))
    if node.op in WHOLE_DIVISIONS and not real:  # an integer division by zero is undefined
        by_zero = evaluator.operand(node.args[1], selection) == 0
        return _joined([inherited, error_of(np.where(by_zero, np.inf, 0))])
    if not rounds or noise.model.only_sums:
        return inherited
    values = noise.values(node, selection)
    if node is noise.root and inherited is EXACT and FUNCTIONS[node.op].ulps == 0.5 and not noise.of_evaluator:
        # One basic operation is correctly rounded, so its error is known.
        change = np.nan_to_num(values.astype(noise.dtype) - values, posinf=0, neginf=0)
        return error_of(0.0, np.maximum(-change, 0), np.maximum(change, 0))
    own = _rounding_variance(noise, node, selection, values, inherited)
    return _finite(_joined([inherited, error_of(own)]), values)


def rounded(noise: Noise, node: Node, selection: Selection, error: Error, dtype: np.dtype) -> Error:
    """With the error of a rounding that a kernel may or may not make."""
    form, values = float_format(dtype), noise.values(node, selection)
    change = np.nan_to_num(widen(convert(values, dtype)) - values, posinf=0, neginf=0)
    if error is EXACT:
        return error_of(0.0, np.maximum(-change, 0), np.maximum(change, 0))
    largest = np.maximum(abs(values), 2.0**form.min_exponent) * 2.0 ** -(form.mantissa + 1)
    is_exact = (error.total == 0) & (change == 0)
    return _finite(_joined([error, error_of(np.where(is_exact, 0, ROUNDING * largest) ** 2)]), values)


def _is_softmax_shift(noise: Noise, node: Node) -> bool:
    if node.op != "subtract" or all(user.op != "exp" for user in noise.users.get(node, ())):
        return False
    return any(part.op == "max" and part.args[0] is node.args[0] for part in walk(node.args[1]))


def _chosen_among(node: Node) -> set[Node]:
    """The computed values of which a node holds copies."""
    if family(node) in ("move", "extreme"):
        return _chosen_among(node.args[0])
    if node.op == "where":
        return _chosen_among(node.args[1]) | _chosen_among(node.args[2])
    return {node} if node.args else set()


def _as_real(noise: Noise, node: Node, selection: Selection, own: Error) -> Error:
    if noise.evaluator.type(node).kind == "float":
        return own.smooth()
    return _joined([own.smooth(), noise.narrowed(node, selection)])


def _inherited(noise: Noise, node: Node, selection: Selection, operands: list[Error]) -> Error:
    inexact = [place for place, operand in enumerate(operands) if operand is not EXACT]
    if not inexact:
        return EXACT
    if _keeps_every_bit(noise, node) and noise.evaluator.type(node.args[0]).kind == "float":
        return operands[0]
    if node.op not in _SLOPES or noise.evaluator.type(node).kind != "float":
        return _joined([_by_trial(noise, node, selection, place, operands[place]) for place in inexact])
    values = [noise.values(part, selection) for part in (node, *node.args)]
    parts = [_scaled(operands[place], _SLOPES[node.op][place](*values)) for place in inexact]
    if node.op == "square" or node.op == "multiply" and len(inexact) == 2:  # matters only where the operands are zero
        parts.append(_product_of_errors(operands[0], operands[-1]))
    if node.op == "divide" and 1 in inexact:
        may_be_zero = values[2] ** 2 < SIGMAS**2 * operands[1].total
        parts.append(error_of(np.where(may_be_zero, np.inf, 0)))
    return _joined(parts)


def _product_of_errors(a: Error, b: Error) -> Error:
    """A shared part times itself is a bias, which a later sum does not average away."""
    common = (source for source in a.shared if source in b.shared)
    return Error(a.total * b.total, {source: SIGMAS / 2 * a.shared[source] * b.shared[source] for source in common})


def _by_trial(noise: Noise, node: Node, selection: Selection, place: int, operand: Error) -> Error:
    """Move one operand to both ends of its error. Where the result moves evenly that is a slope, otherwise a jump."""
    evaluator = noise.evaluator
    if node.op == "where" and place:
        chosen = (evaluator.operand(node.args[0], selection) != 0) == (place == 1)
        return operand.each(lambda part: np.where(chosen, part, 0))
    operands = [evaluator.operand(arg, selection) for arg in node.args]
    middle, result = operands[place], noise.values(node, selection)
    below, above = operand.reach()

    def change_at(moved: np.ndarray) -> np.ndarray:
        there = widen(applied(evaluator, node, [*operands[:place], moved, *operands[place + 1 :]]))
        return there.astype(result.dtype, copy=False) - result

    ends = [_moved(middle, -below), _moved(middle, above)]
    down, up = (change_at(end) for end in ends)
    # One end may lie outside the function's domain.
    down, up = np.where(np.isnan(down), -up, down), np.where(np.isnan(up), -down, up)
    changes = [down, up]
    if node.op in ("equal", "not_equal"):
        changes.append(change_at(np.clip(operands[1 - place], *ends)))
    even = (down * up < 0) & (abs(down + up) <= abs(up - down) / 3) & (evaluator.type(node).kind == "float")
    if operand.jumps:
        even = even & (operand.jumps[0] + operand.jumps[1] == 0)
    slope = np.where(even, np.copysign(np.maximum(abs(down), abs(up)), up) / above, 0)
    parts = [_scaled(Error(operand.variance, operand.shared), slope)] if even.any() else []
    counted = ~even & np.isfinite(result)
    lowest = np.where(counted, np.fmin(np.fmin.reduce(np.broadcast_arrays(*changes)), 0), 0)
    highest = np.where(counted, np.fmax(np.fmax.reduce(np.broadcast_arrays(*changes)), 0), 0)
    unlimited = np.isinf(above) & (lowest < highest)
    return _joined([*parts, error_of(np.where(unlimited, np.inf, 0), -lowest, highest)])


def _moved(values: np.ndarray, distance: Any) -> np.ndarray:
    if values.dtype.kind == "f":
        return np.where(np.isfinite(values), values + distance, values)
    steps = np.clip(distance, -(2.0**40), 2.0**40).astype(np.int64)
    if values.dtype == bool:
        return values + steps > 0
    return values + steps.astype(object if values.dtype in (object, np.uint64) else np.int64)


def _scaled(operand: Error, slope: Any) -> Error:
    if isinstance(slope, float):
        return operand if slope > 0 else Error(operand.variance, {key: -part for key, part in operand.shared.items()})
    variance = operand.variance * (slope * slope) if np.ndim(operand.variance) else 0.0
    return Error(variance, {source: part * slope for source, part in operand.shared.items()})


def _joined(parts: list[Error]) -> Error:
    parts = [part for part in parts if part is not EXACT]
    if len(parts) < 2:
        return parts[0] if parts else EXACT
    variances = [part.variance for part in parts if np.ndim(part.variance)]
    shared: dict[Node, np.ndarray] = {}
    jumps = None
    for part in parts:
        for source, share in part.shared.items():
            shared[source] = shared[source] + share if source in shared else share
        if part.jumps:
            jumps = (jumps[0] + part.jumps[0], jumps[1] + part.jumps[1]) if jumps else part.jumps
    return Error(sum(variances[1:], variances[0]) if variances else 0.0, shared, jumps)


def _finite(error: Error, values: np.ndarray) -> Error:
    """NaN and the infinities have no error, and neither has an exact operand times an infinite slope."""

    def cleaned(part: np.ndarray) -> np.ndarray:
        return part if np.isfinite(part.sum()) else np.where(np.isfinite(values) & ~np.isnan(part), part, 0)

    return error.each(cleaned)


def _rounding_variance(noise: Noise, node: Node, selection: Selection, values: np.ndarray, inherited: Error) -> Any:
    ulps, unit, model = FUNCTIONS[node.op].ulps, noise.unit, noise.model
    squares = values * values
    size = squares
    if node.op in _ADDITIONS:  # a chain of additions may be grouped in another way
        terms = [term for arg in node.args if arg.op in _ADDITIONS for term in arg.args]
        size = sum((noise.values(term, selection) ** 2 for term in terms), squares)
    # Library functions often flush a subnormal result to zero.
    smallest = noise.evaluator.real.type(2.0**noise.format.min_exponent * (1 if ulps > 2 else 2 * unit))
    variance = (unit * max(ROUNDING, 2 * ulps / SIGMAS)) ** 2 * size + (smallest / SIGMAS) ** 2
    if node.op in _ZERO_CROSSING or Practice.ABSOLUTE_ACTIVATIONS in model and is_activation(node):
        absolute: Any = _ABSOLUTE_UNITS * unit / SIGMAS
        if node.op in _PERIODIC:  # the error comes from taking whole periods away, so a small operand has none
            absolute = np.where(abs(noise.values(node.args[0], selection)) > math.pi / 4, absolute, 0)
        variance += absolute**2
    if node.op == "exp" and Practice.FAST_EXP in model:
        exponent = noise.values(node.args[0], selection)  # its product with log2(e) is rounded
        variance += np.nan_to_num(squares * (exponent * (unit * model.level / 2)) ** 2)
    if node.op == "divide":
        overflows = abs(noise.values(node.args[1], selection)) > noise.format.largest
        if overflows.any():
            variance += np.where(overflows & (abs(values) < _NEGLIGIBLE), squares, 0)
    exact = _may_be_exact(noise, node, selection, values)
    if exact is not False and inherited is not EXACT:
        exact = exact & (inherited.total == 0)
    if np.any(exact):
        variance = np.where(exact, 0, variance)
    if Practice.FOLDED_NORMALISATION in model and is_normalisation(node):
        variance = variance + _of_folded_terms(noise, node, selection)
    return variance


def is_normalisation(node: Node) -> bool:
    return (node.op, *(unconverted(arg).op for arg in node.args)) in _NORMALISATIONS


def _of_folded_terms(noise: Noise, node: Node, selection: Selection) -> Any:
    centred, scale = node.args
    terms = (noise.values(node.with_args(term, scale), selection) for term in unconverted(centred).args)
    # The shift is rounded again when a bias is added to it.
    return 2 * (ROUNDING * noise.unit * noise.model.level) ** 2 * sum(term * term for term in terms)


def is_activation(node: Node) -> bool:
    """Whether a step gives values up to 1 or so, and libraries commonly keep only its absolute error small."""
    shifted_tanh = node.op == "add" and any(arg.op == "tanh" for arg in node.args)  # as in a GELU
    return node.op in ("sigmoid", "erf", *_PERIODIC) or shifted_tanh or _is_hard_sigmoid(node)


def _is_hard_sigmoid(node: Node) -> bool:
    """A ramp from 0 that is half way up at zero, as in `clip(x + 3, 0, 6)`."""
    if node.op != "clip" or node.args[0].op != "add":
        return False
    ramp, low, high = node.args
    return low.get("value") == 0 and any(2 * arg.get("value", math.nan) == high.get("value") for arg in ramp.args)


def _of_scaled_ramp(noise: Noise, ramp: Node, selection: Selection) -> Error:
    """A kernel may scale the terms before it adds them, as in `x / 6 + 0.5`, and that rounds each of them."""
    squares = sum(noise.values(term, selection) ** 2 for term in ramp.args)
    return _finite(error_of((ROUNDING * noise.unit) ** 2 * squares), noise.values(ramp, selection))


def _may_be_exact(noise: Noise, node: Node, selection: Selection, values: np.ndarray) -> Any:
    """Where every correct kernel gets the real result, given exact operands."""
    if FUNCTIONS[node.op].ulps == 0.5 or noise.strict and node.op not in ("sigmoid", "tanh", "erf"):
        return noise.holds(values)
    if node.op == "divide":
        by_power_of_two = abs(np.frexp(noise.values(node.args[1], selection))[0]) == 0.5
        return (by_power_of_two | (values == 0)) & noise.holds(values)
    return False
