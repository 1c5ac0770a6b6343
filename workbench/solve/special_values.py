"""Which steps of a formula can make a NaN or an infinity, and from which inputs.

Such a value says almost nothing about its cause, so these are leads and never findings.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from workbench.case.dtypes import DTYPES, float_format
from workbench.edits.context import EditContext
from workbench.formula.evaluation.selection import blocks
from workbench.formula.language import family
from workbench.formula.noise.model import working_dtype
from workbench.formula.text import to_text
from workbench.formula.tree import Node, call, constant, substitute, walk
from workbench.messages import later, listed, tr

_MOST_BLOCKS = 64  # of one step that are examined
_MOST_LEADS = 4
_BELOW_ZERO = later("{step} is NaN if its operand becomes negative, by rounding or by a wrong read of {inputs}.")
_AT_ZERO = later(
    "{step} is not finite if its operand becomes zero or less, by rounding or by a wrong read of {inputs}."
)
_PAST_ONE = later("{step} is not finite if its operand passes 1, by rounding or by a wrong read of {inputs}.")
_EDGES = {
    "divide": later("{step} is not finite if its divisor becomes zero, by rounding or by a wrong read of {inputs}."),
    **dict.fromkeys(("sqrt", "power"), _BELOW_ZERO),
    **dict.fromkeys(("rsqrt", "log", "log2", "log10"), _AT_ZERO),
    **dict.fromkeys(("arccos", "arcsin", "arctanh"), _PAST_ONE),
}


def _steps(context: EditContext) -> list[Node]:
    steps = (node for node in context.nodes if family(node) in ("map", "sum", "product"))
    return [node for node in steps if context.kind(node) == "float"]


def _values(
    context: EditContext, node: Node, most_blocks: int = _MOST_BLOCKS
) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
    """A block at a time: the step's values and, if it works element by element, its operands'."""
    evaluator = context.evaluator
    for _, block in itertools.islice(blocks(context.shape(node), evaluator.block_size(node)), most_blocks):
        operands = [evaluator.operand(arg, block) for arg in node.args] if family(node) == "map" else []
        values, *operands = np.broadcast_arrays(evaluator.at(node, block), *operands)
        yield values, operands


def _example(context: EditContext, node: Node, operands: list[np.ndarray], where: np.ndarray) -> str:
    """The operands' values at one element, as in `x = 95`."""
    given = {arg: float(values[where][0]) for arg, values in zip(node.args, operands) if arg.op != "constant"}
    examples = [f"{_name(context, arg)} = {value:.6g}" for arg, value in given.items()]
    return listed(examples) if examples else tr("its terms are large")


def _name(context: EditContext, node: Node) -> str:
    """A step's own text where that is short, since "the result" would not say which step it is."""
    text = to_text(node)
    return text if len(text) <= 60 and ";" not in text else context.name(node)


def first_overflow(context: EditContext, dtype: np.dtype) -> tuple[Node, str] | None:
    """The first step whose real value is too large for a dtype, and an example of its operands."""
    for node in _steps(context):
        for values, operands in _values(context, node):
            if (over := np.isfinite(values) & (abs(values) > float_format(dtype).largest)).any():
                return node, _example(context, node, operands, over)
    return None


def _first_special(context: EditContext, node: Node, most_blocks: int) -> tuple[float, str] | None:
    """A NaN or an infinity that this step makes, and does not only pass on."""
    for values, operands in _values(context, node, most_blocks):
        made = ~np.isfinite(values)
        for operand in operands:
            made &= np.where(np.isnan(values), operand == operand, np.isfinite(operand))
        if operands and made.any():
            return float(values[made][0]), _example(context, node, operands, made)
    return None


def _inputs(context: EditContext, node: Node) -> list[str]:
    return [part.get("name") for part in walk(node) if part in context.tensors]


def _leads(context: EditContext) -> Iterator[str]:
    evaluator = context.evaluator
    for node in context.tensors:
        if any(not np.isfinite(values).all() for values, _ in _values(context, node)):
            yield tr("The input {name} holds NaN or infinity, and 0 times either is NaN.", name=context.name(node))
    own = {tensor.dtype for tensor in evaluator.case.tensors.values()} & {DTYPES["float16"]}
    for dtype in (working_dtype(evaluator), *own):
        if (found := first_overflow(context, dtype)) is not None:
            step = _name(context, found[0])
            yield tr("{step} overflows {dtype} where {example}.", step=step, dtype=dtype.name, example=found[1])
            break
    made = {node: special for node in _steps(context) if (special := _first_special(context, node, _MOST_BLOCKS))}
    unused = later("{step} is {value} where {example}. The formula does not use that value, but a kernel might.")
    for node, (value, example) in reversed(made.items()):
        yield tr(unused, step=_name(context, node), value=value, example=example)
    yield from _from_padding(context)
    for node in _steps(context):
        if node.op in _EDGES and node not in made and (inputs := _inputs(context, node.args[node.op == "divide"])):
            yield tr(_EDGES[node.op], step=_name(context, node), inputs=listed(inputs))


def _from_padding(context: EditContext) -> Iterator[str]:
    """Lanes past the end of a tensor usually hold zeros, and a reduction spreads what they compute."""
    zeros = {node: call("broadcast_to", constant(0.0), shape=context.shape(node)) for node in context.tensors}
    reduced = set(walk(*(node for node in context.nodes if context.evaluator.terms(node) > 1)))
    results: list[str] = []
    inputs: list[str] = []
    for node in _steps(context):
        if node in reduced and _inputs(context, node) and len(results) < 2:
            padded = substitute(node, zeros)
            if (found := _first_special(context.of(padded), padded, 1)) is not None:
                results.append(tr("{step} is {value}", step=_name(context, node), value=found[0]))
                inputs = _inputs(context, node)
    if results:
        template = later("If padding lanes hold 0 in place of {inputs}, then in those lanes {results}.")
        yield tr(template, inputs=listed(inputs), results=listed(results))


def leads(context: EditContext) -> list[str]:
    return list(itertools.islice(_leads(context), _MOST_LEADS))
