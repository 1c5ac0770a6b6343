"""The error of a golden or a reference function, whose steps are not known."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.case.dtypes import bit_width, float_format, widen
from workbench.formula.evaluation.evaluator import Evaluator
from workbench.formula.evaluation.leaves import run_opaque, trace_of
from workbench.formula.evaluation.selection import MOST_VALUES, Selection, blocks, pick, whole
from workbench.formula.noise.model import SIGMAS, Error, Practice, error_of
from workbench.formula.tree import Node, call, variable, walk

if TYPE_CHECKING:
    from workbench.formula.noise.propagate import Noise

OPAQUE = ("golden", "reference", "opaque")
_TRIALS = 4
_SHORT_FORMULA = 16  # the largest error of a few steps, in roundings of the result
_LONG_FORMULA = 64  # the same with sums, whose terms may be larger than the result


def has_opaque_step(tree: Node) -> bool:
    return any(node.op in OPAQUE for node in walk(tree))


def error(noise: Noise, node: Node, selection: Selection) -> Error:
    evaluator, model = noise.evaluator, noise.model
    everything, size = evaluator.full(node), abs(noise.values(node, selection))
    inherited = _inherited(noise, node, selection) if node.op == "opaque" else 0.0
    if evaluator.type(node).kind != "float":
        return error_of(0.0, inherited, inherited)
    size = np.where(np.isfinite(size), size, 0)
    steps = traced_tree(evaluator, node)
    traced = noise.of_tree(steps, noise.dtype).at(steps, selection) if steps else None
    form = float_format(everything.dtype)
    variance = traced.total if traced else (_guessed_radius(noise, node, size) / SIGMAS) ** 2
    half_step = 0.0
    if Practice.ROUNDED_GOLDEN in model and bit_width(everything.dtype) < bit_width(noise.dtype):
        exponent = np.maximum(np.frexp(np.maximum(size, 2.0**form.min_exponent))[1] - 1, form.min_exponent)
        half_step = np.ldexp(1 + 2.0**-20, exponent - form.mantissa - 1)
    below, above = traced.jumps if traced and traced.jumps else (0.0, 0.0)
    return error_of(variance + inherited**2, below + half_step, above + half_step)


def _guessed_radius(noise: Noise, node: Node, size: np.ndarray) -> np.ndarray:
    radius = _SHORT_FORMULA * noise.unit * size + 2.0**noise.format.min_exponent
    if Practice.LONG_CHAINS not in noise.model:
        return radius
    terms = size + term_size(noise.evaluator, node)
    return np.maximum(radius, _LONG_FORMULA * noise.unit * noise.model.level * terms)


def traced_tree(evaluator: Evaluator, node: Node) -> Node | None:
    """The trace of a call of the reference on its own inputs. Its errors then need no guess."""
    if node.op != "reference" or (trace := trace_of(evaluator.case)) is None:
        return None
    inputs = [arg.args[0] if arg.op in ("float32", "float64") else arg for arg in node.args]
    if inputs != [variable(name) for name in node.get("names")]:
        return None
    tree, shape = trace.listing.program[evaluator.name], evaluator.output.shape
    return tree if evaluator.type(tree).shape == shape else call("reshape", tree, shape=shape)


def _inherited(noise: Noise, node: Node, selection: Selection) -> Any:
    """How far an opaque step's results move when it runs on operands with typical errors."""
    evaluator = noise.evaluator
    inexact = [arg for arg in node.args if evaluator.type(arg).kind == "float" and not noise.is_exact(arg)]
    if not inexact:
        return 0.0
    key = ("inherited", node, noise.model.practices, noise.model.level, noise.strict)
    if key not in evaluator.memo:
        random, change = np.random.default_rng(0), np.zeros(evaluator.type(node).shape)
        sizes = {arg: np.sqrt(noise.at(arg, whole(evaluator.type(arg).shape)).smooth().total) for arg in inexact}
        for _ in range(_TRIALS):
            operands = [evaluator.full(arg) for arg in node.args]
            for place, arg in enumerate(node.args):
                if arg in sizes:
                    shift = sizes[arg] * random.choice([-1, 1], operands[place].shape)
                    operands[place] = operands[place] + np.nan_to_num(shift, posinf=0, neginf=0).reshape(
                        operands[place].shape
                    )
            moved = run_opaque(evaluator, node, operands).astype(np.float64)
            change = np.fmax(change, abs(moved - evaluator.full(node)))
        evaluator.memo[key] = change
    return pick(evaluator.memo[key], selection)


def term_size(evaluator: Evaluator, node: Node) -> float:
    """The size of the terms, if the small results come from terms that cancel by chance.

    Then one result in a hundred is below a hundredth of that size. If there are more small results than this, they
    are small for a reason, and each must be judged on its own scale. Large constants, such as masks, have no effect.
    """
    key = ("term size", node)
    if key not in evaluator.memo:
        evaluator.memo[key] = _term_size(evaluator.full(node))
    return evaluator.memo[key]


def _term_size(values: np.ndarray) -> float:
    counts = np.zeros(2200, np.int64)
    for _, block in blocks(values.shape, MOST_VALUES):
        part = widen(pick(values, block)).ravel()
        counts += np.bincount(np.frexp(part[np.isfinite(part) & (part != 0)])[1] + 1100, minlength=len(counts))
    (used,) = np.nonzero(counts)
    smaller = np.cumsum(counts)[used]
    if not len(used):
        return 0.0
    luck = 1 + 32 / smaller  # the few smallest results may be much smaller than expected
    sizes = np.ldexp(1.0, used - 1100)
    middle = sizes[np.searchsorted(smaller, smaller[-1] / 2)]
    return float(min((sizes * luck * smaller[-1] / smaller).min(), middle))
