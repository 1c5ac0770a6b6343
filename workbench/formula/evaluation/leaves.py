"""The values that a formula takes from its case: inputs, constants, old contents, the golden and the reference."""

from __future__ import annotations

import contextlib
import itertools
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.case import Case, Scalar, Tensor
from workbench.case.dtypes import DTYPES, bit_width, kind_of
from workbench.errors import InputError
from workbench.formula.primitives.convert import convert
from workbench.formula.tree import Node
from workbench.messages import later, tr

if TYPE_CHECKING:
    from workbench.formula.evaluation.evaluator import Evaluator
    from workbench.trace.record import OpaqueStep, Trace
    from workbench.trace.run import Attempt


def attempt_for(case: Case) -> Attempt:
    """Tracing needs the evaluator, so it is imported late."""
    from workbench.trace import run

    return run.attempt_for(case)


def trace_of(case: Case) -> Trace | None:
    """The recording of the case's reference, if it has one that can be traced."""
    return None if case.reference is None and case.trace is None else attempt_for(case).trace


def named_value(case: Case, name: str) -> Tensor | Scalar | None:
    if name in case.inputs:
        return case.inputs[name]
    return trace.held.get(name) if (trace := trace_of(case)) else None


def opaque_step(case: Case, node: Node) -> OpaqueStep:
    step = trace.steps.get(node.get("step")) if (trace := trace_of(case)) else None
    if step is None:
        raise InputError(tr("only the reference function can run the step {name}; give it", name=node.get("step")))
    return step


def leaf_values(evaluator: Evaluator, node: Node) -> np.ndarray:
    output = evaluator.output
    value = named_value(evaluator.case, node.get("name")) if node.op == "variable" else None
    match node.op:
        case "constant":
            return _number(node.get("value"))
        case "variable" if isinstance(value, Tensor):
            return value.array
        case "variable" if isinstance(value, Scalar) and value.value is not None:
            return convert(_number(value.value), value.dtype)
        case "variable" if isinstance(value, Scalar):
            raise InputError(tr("the scalar {name} was not recorded; give it a value", name=node.get("name")))
        case "variable":
            known = ", ".join(evaluator.case.inputs) or "none"
            raise InputError(
                tr(
                    "the formula uses {name!r}, which is not an input; the inputs are {known}",
                    name=node.get("name"),
                    known=known,
                )
            )
        case "unwritten" | "before" if output.before is not None:
            return output.over(output.before)
        case "unwritten" | "before":
            return np.broadcast_to(np.zeros((), output.dtype), output.shape)
        case "garbage" | "unjudged":
            return np.zeros((), np.int8)
        case "golden" if output.golden is not None:
            return output.golden
        case "opaque":
            return run_opaque(evaluator, node, [evaluator.full(arg) for arg in node.args])
        case "reference" if evaluator.case.reference is not None:
            return _reference(evaluator, node)
    raise InputError(tr("the formula uses {op}, which this case does not have or which cannot stand there", op=node.op))


def run_opaque(evaluator: Evaluator, node: Node, operands: list[np.ndarray]) -> np.ndarray:
    step = opaque_step(evaluator.case, node)
    try:
        values = np.asarray(step.run(*operands)).reshape(step.shape)
    except Exception as error:
        message = tr("{op} cannot run on these inputs ({error}); check its arguments", op=node.get("step"), error=error)
        raise InputError(message) from error
    evaluator.spend(values.size + sum(operand.size for operand in operands), calls=8)
    return values


@contextlib.contextmanager
def _charging_a_run(evaluator: Evaluator) -> Iterator[None]:
    """A reference that loops in Python is slow whatever its size, so its calls are counted on one run."""
    key, profiler, events = ("reference_calls",), sys.getprofile(), itertools.count()
    # The first run may import modules, and a profiler that is running cannot be put back.
    counts = evaluator.memo.get(key) == 0 and profiler is None
    if counts:
        sys.setprofile(lambda *_: next(events))
    try:
        yield
    finally:
        if counts:
            sys.setprofile(None)
    calls = evaluator.memo[key] = evaluator.memo.get(key) or next(events) // 8
    evaluator.spend(16 * sum(tensor.size for tensor in evaluator.case.tensors.values()), calls=calls)


def _reference(evaluator: Evaluator, node: Node) -> np.ndarray:
    from workbench.trace.reference import fits_shape, results_of

    case = evaluator.case
    arguments = {name: x.array if isinstance(x, Tensor) else x.value for name, x in case.inputs.items()}
    for name, arg in zip(node.get("names"), node.args):
        tensor = evaluator.case.tensors.get(name)
        if tensor is None:
            arguments[name] = evaluator.plain(arg)
        elif evaluator.type(arg).shape in (tensor.shape, ()):
            widened = arg.op in ("float32", "float64") and kind_of(tensor.dtype) == "float"
            dtype = max(tensor.dtype, DTYPES[arg.op], key=bit_width) if widened else tensor.dtype
            arguments[name] = np.broadcast_to(convert(evaluator.full(arg), dtype), tensor.shape)
        else:
            raise InputError(
                tr(
                    "the reference takes {name} with shape {shape}, not {other_shape}",
                    name=name,
                    shape=tensor.shape,
                    other_shape=evaluator.type(arg).shape,
                )
            )
    with _charging_a_run(evaluator):
        values = results_of(case, arguments)[1][evaluator.name]
    if not fits_shape(values.shape, evaluator.output.shape):
        template = later("the reference function gives shape {shape}, not {other_shape}; correct it")
        raise InputError(tr(template, shape=values.shape, other_shape=evaluator.output.shape))
    return values.reshape(evaluator.output.shape)


def _number(value: Any) -> np.ndarray:
    values = np.array(value)
    if values.dtype.kind not in "biuf" and not isinstance(value, int):
        raise InputError(tr("{value!r} is used as a number; give a number there", value=value))
    return values
