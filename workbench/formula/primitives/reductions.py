"""Reductions and the matrix product."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.case import Shape
from workbench.case.dtypes import kind_of
from workbench.errors import InputError
from workbench.formula.evaluation.selection import (
    MOST_VALUES,
    Selection,
    blocks,
    lengths,
    narrow,
    whole,
    with_rank,
)
from workbench.formula.primitives.arithmetic import as_integers, as_real, magnitude
from workbench.formula.primitives.convert import convert
from workbench.formula.primitives.function import Call, Function
from workbench.formula.primitives.order import Accumulator, ordered_dot, ordered_sum
from workbench.messages import tr

ACCUMULATION = {"times": None, "accumulate": None, "order": "sequential", "fused": False}
_MAX_PRODUCT_BITS = 20_000
_REDUCING = {"axis": None, "keepdims": False}

Fold = Callable[[Call, np.ndarray], np.ndarray]  # reduces terms along the last axis


def counted(call: Call, length: int) -> np.ndarray | slice:
    """Which terms are used, each as often as the rule `times` says."""
    if call.options.get("times") is None:
        return slice(None)
    index = np.arange(length)
    return np.repeat(index, np.clip(call.evaluator.rule(call.options["times"], index, length), 0, 8))


def numbers(call: Call, operands: list[np.ndarray], growth: Callable[..., float]) -> list[np.ndarray]:
    if all(values.dtype.kind in "biu" for values in operands) or call.evaluator.type(call.node).kind == "int":
        return operands if any(values.dtype.kind == "f" for values in operands) else as_integers(operands, growth)
    return [as_real(values, call.evaluator.real) for values in operands]


def total(call: Call, terms: np.ndarray) -> np.ndarray:
    """Sum along the last axis: exactly, unless an accumulator is named."""
    dtype = call.options.get("accumulate")
    if dtype is None and terms.dtype == np.float32 and call.evaluator.real.kind == "f":
        return terms.sum(-1, dtype=call.evaluator.real)
    if dtype is not None and kind_of(dtype) == "int" and call.options["order"] == "saturating":
        return _saturating_sum(as_integers([terms], lambda largest: largest * terms.shape[-1])[0], dtype)
    if dtype is None or kind_of(dtype) == "int":
        exact = numbers(call, [terms], lambda largest: largest * terms.shape[-1])[0].sum(-1)
        return exact if dtype is None else convert(exact, dtype)
    accumulator = Accumulator(dtype, call.options["fused"])
    return accumulator.rounded(ordered_sum(terms.astype(np.float64), accumulator, call.options["order"]))


def _saturating_sum(terms: np.ndarray, dtype: np.dtype) -> np.ndarray:
    result = np.zeros(terms.shape[:-1], terms.dtype)
    for term in np.moveaxis(terms, -1, 0):
        result = convert(result + term, dtype, saturate=True).astype(terms.dtype)
    return result


def contract(call: Call, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The matrix product of stacks of matrices, honouring the accumulation options."""
    used = counted(call, a.shape[-1])
    a, b = numbers(call, [a[..., used], b[..., used, :]], lambda x, y: x * y * a.shape[-1])
    if (dtype := call.options["accumulate"]) is not None:
        rows, columns = a[..., :, None, :], b.swapaxes(-1, -2)[..., None, :, :]
        if kind_of(dtype) != "float":
            return total(call, rows * columns)
        accumulator = Accumulator(dtype, call.options["fused"])
        return accumulator.rounded(ordered_dot(rows, columns, accumulator, call.options["order"]))
    if a.dtype == np.int64 and magnitude(a) * magnitude(b) * a.shape[-1] < 2.0**53:
        return (a.astype(np.float64) @ b.astype(np.float64)).astype(np.int64)  # exact, and BLAS is far faster
    return a @ b


def _reduced_shape(call: Call) -> Shape:
    axes, keep = call.axes(), call.options["keepdims"]
    return tuple(1 if axis in axes else n for axis, n in enumerate(call.shapes[0]) if keep or axis not in axes)


def _reduced_length(call: Call) -> int:
    return math.prod(call.shapes[0][axis] for axis in call.axes())


def reduced_terms(call: Call, part: Selection | None = None) -> np.ndarray:
    """The terms of each selected result, along the last axis. `part` selects along the reduced axes."""
    shape, axes = call.shapes[0], call.axes()
    part = whole(tuple(shape[axis] for axis in axes)) if part is None else part
    reduced = iter(part)
    kept = (span for axis, span in enumerate(call.selection) if not (call.options["keepdims"] and axis in axes))
    values = call.at(call.node.args[0], tuple(next(reduced if axis in axes else kept) for axis in range(len(shape))))
    terms = np.moveaxis(values, [axis + 1 for axis in axes], range(-len(axes), 0))
    return terms.reshape(len(values), *lengths(call.selection)[1:], math.prod(lengths(part)))


def _reduction(family: Any, fold: Fold, fold_part: Fold | None = None, **details: Any) -> Function:
    """With `fold_part`, a very long reduction is done a part at a time, and `fold` joins the parts' results."""

    def run(call: Call) -> np.ndarray:
        length = _reduced_length(call)
        if fold_part and length > MOST_VALUES and not (call.options["times"] or call.options.get("accumulate")):
            parts = blocks(tuple(call.shapes[0][axis] for axis in call.axes()), MOST_VALUES)
            return fold(call, np.stack([fold_part(call, reduced_terms(call, part)) for _, part in parts], -1))
        return fold(call, reduced_terms(call)[..., counted(call, length)])

    options = _REDUCING | {"times": None} | details.pop("options", {})
    return Function(family, run, options=options, shape=_reduced_shape, terms=_reduced_length, **details)


def _mean(call: Call, terms: np.ndarray) -> np.ndarray:
    return as_real(total(call, terms), call.evaluator.real) / _reduced_length(call)


def factors(lines: np.ndarray) -> np.ndarray:
    """Integers whose products along the last axis are small enough to work out exactly."""
    sizes = np.log2(np.maximum(np.abs(lines.astype(np.float64)), 1)) * np.logical_and.accumulate(lines != 0, axis=-1)
    if (bits := sizes.sum(-1).max(initial=0)) > _MAX_PRODUCT_BITS:
        raise InputError(
            tr(
                "an integer product exceeds {most_product_bits:,} bits; use a shorter one",
                most_product_bits=_MAX_PRODUCT_BITS,
            )
        )
    return lines.astype(np.int64 if bits < 62 and magnitude(lines) < 2.0**62 else object)


def _product(call: Call, terms: np.ndarray) -> np.ndarray:
    if call.evaluator.type(call.node).kind == "int" and terms.dtype.kind != "f":
        return factors(np.where((terms == 0).any(-1, keepdims=True), terms * 0, terms)).prod(-1)
    if call.options["accumulate"] is not None:
        accumulator = Accumulator(call.options["accumulate"], fused=False, operation=np.multiply)
        return accumulator.rounded(ordered_sum(terms.astype(np.float64), accumulator, call.options["order"]))
    return as_real(terms, call.evaluator.real).prod(-1)


def _index_of(find: Callable, worst: float) -> Function:
    def fold(call: Call, terms: np.ndarray) -> np.ndarray:
        used = np.arange(_reduced_length(call))[counted(call, _reduced_length(call))]
        if call.options["skip_nan"] and terms.dtype.kind == "f":
            terms = np.where(terms != terms, worst, terms)
        return used[::-1][find(terms[..., ::-1], -1)] if call.options["ties"] == "last" else used[find(terms, -1)]

    return _reduction("rank", fold, kind="int", options={"ties": "first", "skip_nan": False})


def _extreme(ufunc: np.ufunc) -> Function:
    def fold(call: Call, terms: np.ndarray) -> np.ndarray:
        return ufunc.reduce(terms, axis=-1)

    return _reduction("extreme", fold, fold, kind="same")


def _matmul_shape(call: Call) -> Shape:
    a, b = call.shapes
    if not a or not b or a[-1] != b[-min(2, len(b))]:
        raise InputError(
            tr("shapes {a} and {b} do not fit a matrix product; check the shapes and transposes", a=a, b=b)
        )
    return (*np.broadcast_shapes(a[:-2], b[:-2]), *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))


def matmul_operands(call: Call) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns that meet in the selected results, as two stacks of matrices."""
    (a_shape, b_shape), batch = call.shapes, list(call.selection)
    columns = (batch.pop(),) if len(b_shape) > 1 else ()
    rows = (batch.pop(),) if len(a_shape) > 1 else ()
    inner = range(a_shape[-1])
    a = call.at(call.node.args[0], (*narrow(tuple(batch), a_shape[:-2]), *rows, inner))
    b = call.at(call.node.args[1], (*narrow(tuple(batch), b_shape[:-2]), inner, *columns))
    return with_rank(a, len(batch) + 2), with_rank(b if columns else b[..., None], len(batch) + 2)


def _matmul(call: Call) -> np.ndarray:
    product = contract(call, *matmul_operands(call))
    return product.reshape(len(product), *lengths(call.selection)[1:])


REDUCTIONS: dict[str, Function] = {
    "sum": _reduction("sum", total, total, options=ACCUMULATION),
    "mean": _reduction("sum", _mean, total, options=ACCUMULATION, kind="float"),
    "prod": _reduction("product", _product, options={"accumulate": None, "order": "sequential"}),
    "max": _extreme(np.maximum),
    "min": _extreme(np.minimum),
    "nanmax": _extreme(np.fmax),
    "nanmin": _extreme(np.fmin),
    "any": _reduction("extreme", lambda call, terms: (terms != 0).any(-1), kind="bool"),
    "all": _reduction("extreme", lambda call, terms: (terms != 0).all(-1), kind="bool"),
    "argmax": _index_of(np.argmax, -np.inf),
    "argmin": _index_of(np.argmin, np.inf),
    "matmul": Function("product", _matmul, ("a", "b"), ACCUMULATION, _matmul_shape, terms=lambda c: c.shapes[0][-1]),
}
