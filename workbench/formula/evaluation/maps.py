"""The values of a step that works element by element, in the narrowest type that gives the same result."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from workbench.case.dtypes import DTYPES, Kind, bit_width, bits_of, float_format, kind_of, widen
from workbench.errors import InputError
from workbench.formula.evaluation.selection import Selection, lengths, pick
from workbench.formula.language import FUNCTIONS, family
from workbench.formula.primitives.arithmetic import as_integers, as_real, held_exactly
from workbench.formula.primitives.convert import convert
from workbench.formula.primitives.elementwise import CONVERSIONS
from workbench.formula.primitives.function import Function
from workbench.formula.tree import Node, call, substitute, walk
from workbench.messages import tr

if TYPE_CHECKING:
    from workbench.formula.evaluation.evaluator import Evaluator

MISFITS = (ValueError, TypeError, IndexError, KeyError, OverflowError, ZeroDivisionError)
_FLOAT32, _FLOAT64 = DTYPES["float32"], DTYPES["float64"]
_CORRECTLY_ROUNDED = {"add", "subtract", "multiply", "divide", "sqrt", "square"}
_WORTH_A_TABLE = 1 << 20  # elements
_LOGICAL = {"logical_and", "logical_or", "logical_xor", "logical_not"}


def cannot_run(node: Node, error: Exception) -> InputError:
    return InputError(tr("{op} cannot run on these inputs ({error}); check its arguments", op=node.op, error=error))


def mapped(
    evaluator: Evaluator, node: Node, function: Function, selection: Selection, into: np.dtype | None
) -> np.ndarray:
    """`into` promises a default conversion to that dtype, which allows shortcuts."""
    own = evaluator.type(node)
    wrapping = into is not None and own.kind == "int" and into.kind in "iu"
    if node.op in CONVERSIONS:
        hints = [None if node.options else own.dtype]
    elif node.op == "where":
        hints = [None, into, into]
    else:
        hints = [into if wrapping and function.wraps else None] * len(node.args)
    operands = [evaluator.operand(arg, selection, hint) for arg, hint in zip(node.args, hints)]
    if wrapping and function.wraps:
        return function.run(*(convert(values, into) for values in operands))  # type: ignore[arg-type]
    if wrapping and node.op == "power":
        return function.run(*(convert(values, DTYPES["int64"]) for values in operands))
    if into is not None and node.op in _CORRECTLY_ROUNDED and (native := _native(evaluator, node, operands, into)):
        return function.run(*native)
    if node.op == "multiply" and (product := _short_product(evaluator, node, operands)) is not None:
        return product
    return applied(evaluator, node, operands)


def _short_product(evaluator: Evaluator, node: Node, operands: list[np.ndarray]) -> np.ndarray | None:
    """Two 16-bit floats multiply exactly in float32, unless that leaves its range."""
    dtypes = [evaluator.type(arg).dtype for arg in node.args]
    if not all(dtype is not None and dtype.itemsize <= 2 and kind_of(dtype) == "float" for dtype in dtypes):
        return None
    try:
        with np.errstate(over="raise", under="raise"):
            return operands[0] * operands[1]
    except FloatingPointError:
        return None


def _native(evaluator: Evaluator, node: Node, operands: list[np.ndarray], into: np.dtype) -> list[np.ndarray] | None:
    """The operands in a hardware type in which this one operation, then the conversion, rounds as if once."""
    if evaluator.type(node).kind != "float" or kind_of(into) != "float" or evaluator.real.kind == "O":
        return None
    if into in (_FLOAT32, _FLOAT64):
        return held_exactly(operands, into)
    alike = all(evaluator.type(arg).dtype == into for arg in node.args) and float_format(into).mantissa <= 10
    return operands if alike else None


def applied(evaluator: Evaluator, node: Node, operands: list[np.ndarray]) -> np.ndarray:
    """An elementwise node's function on any values of its operands."""
    function, own = FUNCTIONS[node.op], evaluator.type(node)
    try:
        if node.op == "bitcast":
            stored = evaluator.type(node.args[0]).dtype
            if stored is None or stored.itemsize != own.options["dtype"].itemsize:
                raise ValueError(tr("the operand must be an input or a conversion of the same width"))
            return function.run(convert(operands[0], stored), **own.options)
        if node.op in CONVERSIONS:
            return function.run(*operands, **own.options)
        if node.op in _LOGICAL:
            return function.run(*(values != 0 for values in operands))
        if node.op == "where":
            return function.run(operands[0] != 0, *_promoted(evaluator, operands[1:], function, own.kind))
        return function.run(*_promoted(evaluator, operands, function, own.kind))
    except InputError:
        raise
    except MISFITS as error:
        raise cannot_run(node, error) from error


def _promoted(evaluator: Evaluator, operands: list[np.ndarray], function: Function, kind: Kind) -> list[np.ndarray]:
    if kind == "float" or any(kind_held(values) == "float" for values in operands):
        narrow_enough = not function.ulps and evaluator.real.kind == "f" and held_exactly(operands, _FLOAT32)
        return narrow_enough or [as_real(values, evaluator.real) for values in operands]
    if kind == "bool" and all(values.dtype == bool for values in operands):
        return operands
    return as_integers(operands, function.growth)


def looked_up(evaluator: Evaluator, root: Node, selection: Selection) -> np.ndarray | None:
    """The stored values of a large block, from a table, if they depend on one input of 16 bits or fewer."""
    if evaluator.output.size < _WORTH_A_TABLE or math.prod(lengths(selection)[1:]) < _WORTH_A_TABLE // 32:
        return None
    if ("table", root) not in evaluator.memo:
        evaluator.memo["table", root] = _table(evaluator, root)
    if (found := evaluator.memo["table", root]) is None:
        return None
    table, values = found
    return table.take(bits_of(pick(values, selection)), mode="wrap")


def _table(evaluator: Evaluator, root: Node) -> tuple[np.ndarray, np.ndarray] | None:
    others = [node for node in walk(root) if family(node) != "map" and node.op != "constant"]
    inputs = [node for node in others if node.op != "variable" or evaluator.tensor(node)]
    tensor = evaluator.tensor(inputs[0]) if len(inputs) == 1 else None
    if tensor is None or tensor.shape != evaluator.output.shape or bit_width(tensor.dtype) not in (8, 16):
        return None
    every = np.arange(256**tensor.dtype.itemsize).astype(bits_of(tensor.storage).dtype).view(tensor.dtype)
    tree = substitute(root, {inputs[0]: call(tensor.dtype.name, evaluator.given(widen(every)))})
    try:
        return np.broadcast_to(evaluator.stored(tree, ()), every.shape), tensor.array
    except InputError:  # a value that the input does not hold may be out of a function's range
        return None


def kind_held(values: np.ndarray) -> Kind:
    if values.dtype == object:
        return "int" if isinstance(next(values.flat, 0), int) else "float"
    return kind_of(values.dtype)
