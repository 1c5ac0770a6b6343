"""Functions whose results depend on a whole line of their operand: scans, the fold and sorting.

With `block`, a scan or a fold takes that many terms in one step, and each of them gets the state after that step.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.case import Shape
from workbench.formula.evaluation.selection import Selection, coordinates, narrow, with_rank
from workbench.formula.primitives.arithmetic import as_real
from workbench.formula.primitives.convert import convert
from workbench.formula.primitives.function import Call, Function
from workbench.formula.primitives.reductions import factors, numbers
from workbench.formula.tree import Node
from workbench.messages import tr

_STEPS = {"exclusive": False, "reverse": False, "restart": None, "accumulate": None, "block": 1}
_STEPS_PER_CALL = 8  # of a loop in Python, which take as long as one call of the evaluator


def line_axis(call: Call) -> int:
    return np.lib.array_utils.normalize_axis_index(call.options["axis"], len(call.shape))


def lines_through(call: Call, axis: int) -> Selection:
    return (*call.selection[:axis], range(call.shape[axis]), *call.selection[axis + 1 :])


def selected(call: Call, lines: np.ndarray, axis: int) -> np.ndarray:
    """The values on the call's selection, from whole lines that lie along the last axis."""
    return np.take_along_axis(np.moveaxis(lines, -1, axis + 1), coordinates(call.selection)[axis], axis + 1)


def _along_axis(
    family: Any, apply: Callable[[Call, np.ndarray], np.ndarray], options: dict, flattens: bool = False, **details: Any
) -> Function:
    """`apply` works on the last axis."""

    def operand(call: Call) -> tuple[Node, int]:
        # NumPy's scans run over the flattened tensor unless they are given an axis.
        if not call.shapes[0] or flattens and len(call.shapes[0]) > 1 and call.node.get("axis") is None:
            return Node("reshape", call.node.args, (("shape", (-1,)),)), 0
        return call.node.args[0], call.axis()

    def shape(call: Call) -> Shape:
        _check_steps(call)
        return call.evaluator.type(operand(call)[0]).shape

    def run(call: Call) -> np.ndarray:
        source, axis = operand(call)
        lines = np.moveaxis(call.at(source, lines_through(call, axis)), axis + 1, -1)
        return selected(call, apply(call, lines), axis)

    options = {"axis": -1} | options
    details["terms"] = lambda call: shape(call)[operand(call)[1]]
    return Function(family, run, ("x",), options, shape, scans=True, **details)


def _check_steps(call: Call) -> None:
    block, restart = call.options.get("block", 1), call.options.get("restart")
    if not isinstance(block, int) or block < 1 or restart and restart % block:
        raise ValueError(tr("`block` must be a positive whole number that divides `restart`"))


def _step_sizes(options: dict[str, Any], length: int) -> np.ndarray:
    """How many terms each step takes. The short block lies at the end of the axis, whichever way the scan runs."""
    sizes = np.diff([*range(0, length, options["block"]), length])
    return sizes[:: -1 if options["reverse"] else 1]


def _by_steps(options: dict[str, Any], lines: np.ndarray, ufunc: np.ufunc | None) -> np.ndarray:
    """One value for each step, in their order: its terms joined by the ufunc or, without one, the first of them."""
    lines = lines[..., :: -1 if options["reverse"] else 1]
    if options["block"] == 1 or not lines.shape[-1]:
        return lines
    sizes = _step_sizes(options, lines.shape[-1])
    starts = np.cumsum(sizes) - sizes
    return lines[..., starts] if ufunc is None else ufunc.reduceat(lines, starts, axis=-1, dtype=lines.dtype)


def _by_terms(options: dict[str, Any], states: np.ndarray, start: Any, length: int) -> np.ndarray:
    """For each term, the state after its step or, if the scan is exclusive, before it."""
    if options["exclusive"]:
        states = np.roll(states, 1, axis=-1)
        states[..., :: _period(options, length)] = start
    if options["block"] > 1 and length:
        states = np.repeat(states, _step_sizes(options, length), axis=-1)
    return states[..., :: -1 if options["reverse"] else 1]


def _period(options: dict[str, Any], length: int) -> int:
    """The steps from one fresh start to the next."""
    return options["restart"] // options["block"] if options["restart"] else max(length, 1)


def _scan(family: Any, ufunc: np.ufunc, start: float, growth: Callable[[float, int], float]) -> Function:
    def apply(call: Call, lines: np.ndarray) -> np.ndarray:
        options, length = call.options, lines.shape[-1]
        (lines,) = numbers(call, [lines], lambda x: growth(x, length))
        if ufunc is np.multiply and call.evaluator.type(call.node).kind == "int" and lines.dtype.kind != "f":
            factors(_by_steps(options | {"block": 1}, lines, None))
        if options["accumulate"] is not None:
            lines = convert(lines, options["accumulate"])
        steps, period = _by_steps(options, lines, ufunc), _period(options, length)
        parts = np.split(steps, range(period, steps.shape[-1], period), axis=-1)
        states = np.concatenate([ufunc.accumulate(part, axis=-1, dtype=part.dtype) for part in parts], axis=-1)
        return _by_terms(options, states, start, length)

    return _along_axis(family, apply, _STEPS, flattens=True)


def _fold_shape(call: Call) -> Shape:
    _check_steps(call)
    shape = np.broadcast_shapes(*call.shapes)
    np.lib.array_utils.normalize_axis_index(call.options["axis"], len(shape))
    return shape


def folded(call: Call, x: np.ndarray, factor: np.ndarray, start: np.ndarray, **options: Any) -> np.ndarray:
    """`state = factor * state + x` along the last axis."""
    options = call.options | options
    x, factor, start = np.broadcast_arrays(*(as_real(part, call.evaluator.real) for part in (x, factor, start)))
    length, period = x.shape[-1], _period(options, x.shape[-1])
    terms, scales, start = _by_steps(options, x, np.add), _by_steps(options, factor, None), start[..., :1]
    states = np.empty((terms.shape[-1], *terms.shape[:-1]), terms.dtype)
    for step, (term, scale) in enumerate(zip(np.moveaxis(terms, -1, 0), np.moveaxis(scales, -1, 0))):
        state = scale * (states[step - 1] if step % period else start[..., 0]) + term
        states[step] = state if options["accumulate"] is None else convert(state, options["accumulate"])
    call.evaluator.spend(x.size, calls=len(states) // _STEPS_PER_CALL)
    return _by_terms(options, np.moveaxis(states, 0, -1), start, length)


def _fold(call: Call) -> np.ndarray:
    axis = line_axis(call)
    lines = lines_through(call, axis)
    operands = [call.at(arg, narrow(lines, shape)) for arg, shape in zip(call.node.args, call.shapes)]
    operands = [np.moveaxis(with_rank(values, len(lines)), axis + 1, -1) for values in operands]
    return selected(call, folded(call, *operands), axis)


def _argsort(call: Call, line: np.ndarray) -> np.ndarray:
    descending, last = call.options["descending"], call.options.get("ties") == "last"
    backward = descending != last
    order = np.argsort(line[..., :: -1 if backward else 1], axis=-1, kind="stable")
    return (line.shape[-1] - 1 - order if backward else order)[..., :: -1 if descending else 1]


def _sort(call: Call, line: np.ndarray) -> np.ndarray:
    return np.take_along_axis(line, _argsort(call, line), -1)


SCANS: dict[str, Function] = {
    "cumsum": _scan("sum", np.add, 0, lambda largest, n: largest * n),
    "cumprod": _scan("product", np.multiply, 1, lambda largest, n: 2.0**64),
    "cummax": _scan("extreme", np.maximum, -np.inf, lambda largest, n: largest),
    "cummin": _scan("extreme", np.minimum, np.inf, lambda largest, n: largest),
    "fold": Function(
        "fold",
        _fold,
        ("x", "factor", "start"),
        {"axis": -1} | _STEPS,
        _fold_shape,
        "float",
        scans=True,
        terms=lambda call: call.shape[line_axis(call)],
    ),
    "sort": _along_axis("extreme", _sort, {"descending": False}, kind="same"),
    "argsort": _along_axis("rank", _argsort, {"descending": False, "ties": "first"}, kind="int"),
}
