"""Fit the noise model to one output. A kernel is allowed only the errors that its output shows as a whole.

So a kernel that sums carefully cannot hide one wrong element behind the error of a careless one.
"""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from workbench.case.dtypes import bit_width, float_format, kind_of, widen
from workbench.check.reference_roundings import permitted_roundings, with_roundings
from workbench.check.sample import Sample
from workbench.compare.distance import ordinals
from workbench.formula.evaluation.evaluator import Evaluator
from workbench.formula.evaluation.pieces import lines_of
from workbench.formula.language import FUNCTIONS
from workbench.formula.noise.maps import is_activation, is_normalisation
from workbench.formula.noise.model import Model, Practice, in_sequence, working_dtype
from workbench.formula.noise.opaque import OPAQUE, has_opaque_step, traced_tree
from workbench.formula.noise.propagate import Noise
from workbench.formula.noise.sums import (
    SHORT_CHAIN,
    is_matrix_product,
    operand_dtype,
    state_updates,
    with_narrow_products,
)
from workbench.formula.parse import expression
from workbench.formula.tree import Node, call, rebuild, walk

SMALL_ERROR = 1 / 32  # of the usual size of a result; roundings to 16 bits stay below it
_OUTLIER = 8  # an error this many times the usual ones is not the same kernel's noise
_USUAL = 0.98  # the share of the errors that counts as usual
_LIKE = 1.5  # errors up to this many times the reference's own are of the same kind
_FEWEST = 8  # elements that show how large the usual errors are
_CERTAIN = 5  # standard deviations from an even split of signs
_DEEP = 5  # reductions inside one another, from which the estimate may also be too small
_REALLY_RUN = 256  # elements
_FLIP_BITS = 15  # float32 noise tips the rounding of about one value in 2^(this - mantissa bits)


def calibrated(survey: Sample, tree: Node) -> Noise:
    if steps := traced_tree(survey.evaluator, tree):
        model = _of_wide_steps(survey, steps).model
        practices = model.practices | _practices(survey, tree) & Practice.ROUNDED_GOLDEN
        return Noise(survey.evaluator, tree, dataclasses.replace(model, practices=practices))
    noise = _of_wide_steps(survey, tree)
    if roundings := permitted_roundings(survey.evaluator, tree):
        practices = noise.model.practices | Practice.REFERENCE_STEPS
        narrow = Noise(survey.evaluator, tree, Model(practices, roundings=roundings))
        if _rounds_like_the_reference(survey, noise, narrow):
            return narrow
    return noise


def _rounds_like_the_reference(survey: Sample, wide: Noise, narrow: Noise) -> bool:
    """Whether the errors as a whole need the reference's roundings, and are no larger than the reference's own."""
    tree = wide.root
    values, actual = _real_values(survey, tree), survey.actual
    if len(values) < 4 * _FEWEST:
        return _few_are_as_near(survey, narrow)
    own = survey.predict(with_roundings(tree, narrow.model.roundings))
    step = abs(np.spacing(actual).astype(np.float64)) if kind_of(actual.dtype) == "float" else 2.0
    allowed = _reach(survey, wide) + step / 2

    def beyond(results: np.ndarray) -> np.ndarray:
        if kind_of(actual.dtype) != "float":
            return results != survey.predict(tree)
        return abs(widen(results) - values) > allowed

    if beyond(actual).sum() < max(beyond(own).sum() / _OUTLIER, 1):
        return False
    scale = _reach(survey, narrow) + step
    got, usual = (np.nanmean(np.minimum(abs(widen(results) - values) / scale, 1)) for results in (actual, own))
    return bool(got <= _LIKE * usual)


def _few_are_as_near(survey: Sample, narrow: Noise) -> bool:
    """A few errors show no usual size. But large ones must be no larger than some of the roundings really give."""
    tree, roundings = narrow.root, narrow.model.roundings
    values = _real_values(survey, tree)

    def largest_error(results: np.ndarray) -> float:
        return float(np.fmax.reduce(abs(widen(results) - values), initial=0))

    got = largest_error(survey.actual)
    if kind_of(survey.actual.dtype) != "float" or got <= SMALL_ERROR * np.fmax.reduce(abs(values), initial=0):
        return True
    random = np.random.default_rng(0)
    halves = ({node: dtype for node, dtype in roundings.items() if random.random() < 0.5} for _ in range(_FEWEST))
    evaluations = (survey.predict(with_roundings(tree, some)) for some in (roundings, *halves))
    return any(got <= _LIKE * largest_error(results) for results in evaluations)


def _reach(survey: Sample, noise: Noise) -> np.ndarray:
    tree = noise.root
    return survey.each(tree, lambda selection, _: np.maximum(*noise.operand(tree, selection).reach(noise.model.gain)))


def _of_wide_steps(survey: Sample, tree: Node) -> Noise:
    evaluator, depth = survey.evaluator, nested_reductions(survey.evaluator, tree)
    practices = _practices(survey, tree)
    noise = Noise(evaluator, tree, Model(practices))
    adjustable = practices & ~(Practice.ABSOLUTE_ACTIVATIONS | Practice.ROUNDED_GOLDEN)
    if not adjustable and depth < 2 or evaluator.type(tree).kind != "float":
        return noise
    usual = _usual_share(survey, noise, survey.actual)
    if depth >= _DEEP or depth >= 2 and usual <= 1 and Practice.NARROW_OPERANDS not in practices:
        noise.model = dataclasses.replace(noise.model, gain=_gain(survey, tree))
        usual /= noise.model.gain
    if 1 < usual < math.inf:
        return noise
    is_wide = survey.actual.dtype == noise.dtype
    is_biased = adjustable and is_wide and usual <= 1 and _is_biased(survey, noise)
    level = 0.0 if is_biased else _OUTLIER * min(usual, _share_of_practices(survey, noise))
    if level >= 1:
        return noise
    noise = Noise(evaluator, tree, dataclasses.replace(noise.model, level=level))
    if depth >= 2:
        smaller = min(_OUTLIER * _usual_share(survey, noise, survey.actual), 1)
        noise.model = dataclasses.replace(noise.model, gain=noise.model.gain * smaller)
    return noise


def _share_of_practices(survey: Sample, noise: Noise) -> float:
    """An element whose estimate hardly depends on the practices does not show whether the kernel uses them."""
    if Practice.NARROW_OPERANDS in noise.model:  # every element depends on that
        return math.inf
    careful = Noise(survey.evaluator, noise.root, dataclasses.replace(noise.model, level=0.0))
    depends = _reach(survey, noise) > 2 * _reach(survey, careful)
    is_exact = (widen(survey.actual) == _real_values(survey, noise.root))[depends]
    if len(is_exact) >= _FEWEST and is_exact.mean() >= _USUAL and (~is_exact).sum() < _FEWEST:
        return 0.0
    return _usual_share(survey, noise, survey.actual, depends)


def share_shown(survey: Sample, noise: Noise) -> float:
    """How much of an estimate a lone error may use, going by the errors of a few elements."""
    if len(survey.positions) < _FEWEST:
        return 1.0
    few = survey.at_random(2 * _FEWEST)
    return min(_OUTLIER * _usual_share(few, noise, few.actual), 1.0)


def nested_reductions(evaluator: Evaluator, tree: Node) -> int:
    """How many reductions lie inside one another."""
    depths: dict[Node, int] = {}
    for node in walk(tree):
        depths[node] = max((depths[arg] for arg in node.args), default=0) + (evaluator.terms(node) > 1)
    return depths[tree]


def _practices(survey: Sample, tree: Node) -> Practice:
    """Those that could make a difference to this formula."""
    evaluator, found = survey.evaluator, Practice.NONE
    for node in walk(tree):
        if evaluator.type(node).kind != "float":
            continue
        if node.op in OPAQUE or _is_long_sum(evaluator, node):
            found |= Practice.LONG_CHAINS
        if node.op in OPAQUE and _has_own_rounding(survey, tree, node):
            found |= Practice.ROUNDED_GOLDEN
        if node.op == "exp":
            found |= Practice.FAST_EXP
        if node.op == "fold":
            found |= Practice.SUMMED_LOGARITHMS
        if is_activation(node):
            found |= Practice.ABSOLUTE_ACTIVATIONS
        if is_normalisation(node):
            found |= Practice.FOLDED_NORMALISATION
        if is_matrix_product(node) and operand_dtype(evaluator, node) is not None:
            found |= Practice.NARROW_OPERANDS | Practice.TRUNCATING_PRODUCTS
    if state_updates(evaluator, tree):
        found |= Practice.NARROW_OPERANDS
    if Practice.TRUNCATING_PRODUCTS not in found and _products_shrink(survey, tree):
        found |= Practice.TRUNCATING_PRODUCTS
    return found


def _is_long_sum(evaluator: Evaluator, node: Node) -> bool:
    return evaluator.terms(node) > SHORT_CHAIN and FUNCTIONS[node.op].family in ("sum", "product")


def _real_values(survey: Sample, tree: Node) -> np.ndarray:
    evaluator = survey.evaluator
    return survey.each(tree, lambda selection, _: evaluator.operand(tree, selection)).astype(evaluator.real)


def _usual_share(survey: Sample, noise: Noise, results: np.ndarray, among: np.ndarray | bool = True) -> float:
    """How much of the estimated error the results use, leaving out the worst few. Infinite if that cannot be told."""
    if kind_of(results.dtype) != "float":
        return math.inf
    tree = noise.root
    reach, values = _reach(survey, noise), _real_values(survey, tree)
    # A result may lie near its value by chance, so it shows no less than its own rounding.
    errors = np.maximum(abs(widen(results) - values), noise.unit * abs(values) / 2)
    if results.itemsize < noise.dtype.itemsize:  # its last rounding hides any smaller error
        errors = np.maximum(errors, abs(widen(np.spacing(results))) / 2)
    # An underflow shows nothing. Terms that cancel do, since the result then holds only their error.
    sizes = np.maximum(abs(values), abs(widen(results)))
    telling = among & (reach > 0) & (sizes * noise.unit > 2.0**noise.format.min_exponent)
    shares = (errors / reach)[telling & np.isfinite(reach) & np.isfinite(errors)]
    if len(shares) < _FEWEST:
        return math.inf
    rank = int(_USUAL * len(shares)) - 1
    return float(np.partition(shares, rank)[rank])


def _is_biased(survey: Sample, noise: Noise) -> bool:
    """Whether the errors that need a practice go one way, although the errors of real evaluations do not."""
    evaluator, tree, model = survey.evaluator, noise.root, noise.model
    values = _real_values(survey, tree)
    careful, really = dataclasses.replace(model, level=0.0), in_sequence
    if Practice.TRUNCATING_PRODUCTS in model:  # that goes one way, but narrow operands do not
        if Practice.NARROW_OPERANDS not in model or _lean(survey.actual, values) < 0.5:
            return False
        careful = dataclasses.replace(model, practices=model.practices & ~Practice.NARROW_OPERANDS)
        really = with_narrow_products
    large = abs(survey.actual - values) > _reach(survey, Noise(evaluator, tree, careful))
    # The results of one row can share the error of one sum, or of one folded shift.
    sums = [lines_of(evaluator, node) for node in walk(tree) if evaluator.terms(node) > 1]
    rows = [math.prod(survey.observed.shape[:-1])] if has_opaque_step(tree) and survey.observed.ndim > 1 else []
    shifts = [math.prod(evaluator.type(node.args[1]).shape) for node in walk(tree) if is_normalisation(node)]
    count = min([int(large.sum()), *sums, *rows, *shifts])
    if count < _CERTAIN**2 or _lean(survey.actual[large], values[large]) < max(0.8, _CERTAIN / math.sqrt(count)):
        return False
    return not sums or _lean(_real_values(survey, really(evaluator, tree))[large], values[large]) < 0.5


def _lean(results: np.ndarray, values: np.ndarray) -> float:
    """From 0 to 1: how far the errors agree in their sign, or in whether they go toward zero."""
    signs = np.sign(results - values)
    return max(abs(np.nanmean(signs)), abs(np.nanmean(signs * np.sign(values))))


def _products_shrink(survey: Sample, tree: Node) -> bool:
    """Whether the errors go the way that a truncating accumulator would send them, or are too few to tell."""
    evaluator = survey.evaluator
    products = {node for node in walk(tree) if is_matrix_product(node) and evaluator.type(node).kind == "float"}
    if not products or working_dtype(evaluator).itemsize > 4:
        return False
    if survey.actual.dtype != np.float32:
        return True
    smaller = rebuild(tree, lambda old, new: _truncated(new) if old in products else new)
    values = _real_values(survey, tree)
    agreement = np.sign(survey.actual - values) * np.sign(_real_values(survey, smaller) - values)
    agreement = agreement[abs(agreement) > 0]
    return len(agreement) < 4 * _FEWEST or agreement.mean() > 0.3


def _truncated(product: Node) -> Node:
    """Roughly. Each partial sum shrinks a little, and an early term is in more of them than a late one."""
    if product.op != "matmul":
        return call("multiply", product, 1 - 2.0**-20)
    a, b = product.args
    return product.with_args(expression("a * (1 - 2.0 ** -20 * (1 - position(-1, a) / size(-1, a)))", a=a), b)


def _has_own_rounding(survey: Sample, tree: Node, node: Node) -> bool:
    """Whether differences of one step may come from the rounding of the golden, and not from the kernel."""
    evaluator, stored = survey.evaluator, survey.actual.dtype
    own = evaluator.full(node).dtype
    if bit_width(own) != 16 or kind_of(stored) != "float":
        return False
    if own != stored:
        return True
    actual = ordinals(survey.actual)
    steps = actual - ordinals(survey.predict(tree))
    tipped = abs(steps) == 1
    count, chance = int(tipped.sum()), len(steps) * 2.0 ** (float_format(own).mantissa - _FLIP_BITS)
    lean = max(abs(steps[tipped].sum()), abs((steps * np.sign(actual))[tipped].sum()))
    return count <= chance + 2 * math.sqrt(chance) + 1 and lean <= _CERTAIN * math.sqrt(count)


def _gain(survey: Sample, tree: Node) -> float:
    """The estimate takes a sum's error to be independent of its terms'. Check that against a real evaluation."""
    evaluator, count = survey.evaluator, len(survey.positions)
    if count > _REALLY_RUN and not survey.parts:
        survey = survey.at_random(_REALLY_RUN)
    noise = Noise(evaluator, tree, Model(Practice.LONG_CHAINS))
    usual = _usual_share(survey, noise, _real_values(survey, in_sequence(evaluator, tree)))
    if not math.isfinite(usual):
        return 1.0
    return min(max(1.0, 3 * usual), _OUTLIER * usual)
