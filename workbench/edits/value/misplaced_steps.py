"""A step is done at the wrong point of the formula, or one is done that belongs to another mode of the operator."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from workbench.case.dtypes import widen
from workbench.edits.context import Edit, EditContext, Site
from workbench.edits.value.constants import OFF_BY, SCALED
from workbench.formula.evaluation.selection import broadcasts_to
from workbench.formula.language import FUNCTIONS, family, symbol_of
from workbench.formula.parse import expression
from workbench.formula.primitives.elementwise import CONVERSIONS
from workbench.formula.text import to_text
from workbench.formula.tree import Node, call, variable, walk
from workbench.messages import Message, later, tr

_WRONG = "wrong formula"
_MOST_NODES = 12  # of the steps that are moved far, and of the places that they go to
_EXAMINED = 1 << 20  # elements of each input
_WITH_AN_OPERAND = ("add", "subtract", "multiply", "divide", "minimum", "maximum")
_IN_PLACE = later("{value} is applied to {place}, and not to {right}")
_AS_WELL = later("{value} is applied to {place}, as well as to {right}")
_NEUTRAL = {"sum": 0, "mean": 0, "prod": 1, "max": -math.inf, "min": math.inf}
_FUNCTIONS = ("exp(x)", "-exp(x)", "log(x)", "sqrt(x)", "rsqrt(x)", "square(x)", "1 / x", "sigmoid(x)", "log1p(exp(x))")
_EXTRA_STEPS = [
    ("x / sum(x, axis=-1, keepdims=True)", later("{subject} is normalised, so that each row sums to 1")),
    ("x - mean(x, axis=-1, keepdims=True)", later("{subject} is centred, so that each row has a mean of 0")),
    ("maximum(x, 0)", later("{subject} passes through a ReLU")),
    ("0 * x", later("{subject} is lost, and acts as 0")),
    ("abs(x)", later("{subject} loses its sign")),
    ("-x", later("{subject} has the wrong sign")),
    ("exp2(ceil(log2(x)))", later("{subject} is rounded up to a power of two")),
    ("exp2(floor(log2(x)))", later("{subject} is rounded down to a power of two")),
    *((form, later("{subject} has an extra step: {form}")) for form in _FUNCTIONS),
]


def _held_values(context: EditContext) -> list[Node]:
    """What an author thinks of: inputs, named values, the result, and what is summed or rounded."""
    real = [node for node in context.nodes if context.kind(node) == "float" and context.shape(node)]
    named = {context.tree, *context.tensors, *context.own_names}
    sums = [node for node in context.users if family(node) in ("sum", "product")]
    named |= {*sums, *(arg for node in sums for arg in node.args if family(arg) == "map")}
    named |= {node.args[0] for node in context.users if node.op in ("rint", *CONVERSIONS)}
    for node in real:  # a product may be reshaped before it is used, as by `einsum`
        if family(node) == "move" and node.args[0] in sums:
            named.add(node)
    return [node for node in real if node in named]


def extra_steps(context: EditContext) -> Iterator[Edit]:
    held = set(_held_values(context))
    for site in context.sites:
        if site.node in held and (site == Site(site.node) or site.node in context.tensors):
            for form, summary in _EXTRA_STEPS:
                yield context.edit(site, expression(form, x=site.node), 9, _WRONG, summary, form=form)


def unused_inputs(context: EditContext) -> Iterator[Edit]:
    """An input that this call should leave alone, such as an optional bias or an old state, is used."""
    used = set(walk(context.tree))
    unused = [variable(name) for name in context.evaluator.case.tensors if variable(name) not in used]
    for tensor in context.first(_MOST_NODES, unused):
        for node in _held_values(context):
            if broadcasts_to(context.shape(tensor), context.shape(node)):
                for op, summary in (("add", OFF_BY), ("multiply", SCALED["multiply"])):
                    yield context.edit(node, call(op, node, tensor), 8, _WRONG, summary, value=to_text(tensor))
        for node in (node for node in context.nodes if node.op == "extend"):
            inner, own, whole = (context.shape(part) for part in (node.args[0], tensor, node))
            for axis in range(len(whole)):
                if own == (*whole[:axis], whole[axis] - inner[axis], *whole[axis + 1 :]):
                    for parts in ((tensor, node.args[0]), (node.args[0], tensor)):
                        summary = later("{subject} is padded with {value}")
                        new = call("concatenate", *parts, axis=axis)
                        yield context.edit(node, new, 7, "stale state", summary, value=to_text(tensor))


def ignored_nans(context: EditContext) -> Iterator[Edit]:
    """A reduction or a scan passes over NaN, as if it were the value that changes nothing."""
    reductions = [node for node in context.nodes if node.op.removeprefix("cum") in _NEUTRAL]
    inputs = (context.evaluator.full(node) for node in context.tensors if context.kind(node) == "float")
    if reductions and any(np.isnan(widen(values.flat[:_EXAMINED])).any() for values in inputs):
        for node in reductions:
            (x,) = node.args
            new = node.with_args(call("where", call("isnan", x), _NEUTRAL[node.op.removeprefix("cum")], x))
            yield context.edit(node, new, 7.5, "special values", later("{subject} skips NaN"))


def exchanged_steps(context: EditContext) -> Iterator[Edit]:
    """Two neighbouring steps change order, as with an epsilon added outside a root or a bias added after ReLU."""
    summary = later("{subject} applies {inner} after {outer}, not before")
    steps = [node for node in context.nodes if family(node) != "leaf" and node.op not in CONVERSIONS]
    for outer in steps:
        for place, inner in enumerate(outer.args):
            if inner in steps and family(inner) in ("map", "sum", "extreme"):
                for slot, value in enumerate(inner.args):
                    if not context.is_scalar(value):
                        first = outer.with_args(*outer.args[:place], value, *outer.args[place + 1 :])
                        second = inner.with_args(*inner.args[:slot], first, *inner.args[slot + 1 :])
                        words = {"inner": _step_name(context, inner, slot), "outer": _step_name(context, outer, place)}
                        yield context.edit(outer, second, 8.5, _WRONG, summary, **words)


def _step_name(context: EditContext, step: Node, main: int) -> Message:
    """A step that brings in one more value is known by that value, as "the bias" is."""
    if step.op in _WITH_AN_OPERAND:
        return context.name(step.args[1 - main])
    return tr("{code}", code=symbol_of(step.op))


def moved_operands(context: EditContext) -> Iterator[Edit]:
    """A weight, a scale or a bias goes to an earlier or a later value, as a router's weight to an expert's input."""
    places = context.first(_MOST_NODES, _held_values(context)[::-1])
    for step, kept, moved in context.first(_MOST_NODES, list(_steps_with_an_operand(context))[::-1]):
        for place in places:
            is_in_line = place in walk(kept) or step in walk(place)
            fits = broadcasts_to(context.shape(moved), context.shape(place))
            if not (is_in_line and fits) or place in (step, kept) or place in walk(moved):
                continue
            words = {"value": context.name(moved), "place": context.name(place), "right": context.name(kept)}
            again = {place: call(step.op, place, moved)}
            yield context.edit_all(again | {step: kept}, 9, _WRONG, tr(_IN_PLACE, **words))
            yield context.edit_all(again, 9.5, "applied twice", tr(_AS_WELL, **words))


def _steps_with_an_operand(context: EditContext) -> Iterator[tuple[Node, Node, Node]]:
    """Each step, its main operand, and an operand that is not worked out from that one."""
    for step in (node for node in context.nodes if node.op in _WITH_AN_OPERAND and context.kind(node) == "float"):
        for kept, moved in (step.args, step.args[::-1])[: 1 + FUNCTIONS[step.op].commutative]:
            if context.shape(kept) == context.shape(step) != () and kept not in walk(moved):
                yield step, kept, moved
