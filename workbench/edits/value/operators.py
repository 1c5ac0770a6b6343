"""A neighbouring operator, operand or attribute in place of the right one."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any

from workbench.edits.context import Edit, EditContext, Site
from workbench.edits.value.conversions import as_sound
from workbench.formula.language import FUNCTIONS, family, symbol_of
from workbench.formula.noise.opaque import has_opaque_step
from workbench.formula.parse import expression
from workbench.formula.primitives.elementwise import CONVERSIONS
from workbench.formula.text import to_text
from workbench.formula.tree import BEFORE, UNWRITTEN, Node, call, constant, variable, walk
from workbench.messages import later, tr

_ROUNDINGS = ("rint", "round_away", "floor", "ceil", "trunc")
_NEIGHBOURS = [
    ("greater", "greater_equal", "less", "less_equal", "equal", "not_equal"),
    ("add", "subtract", "multiply", "divide", "maximum", "minimum"),
    ("floor_divide", "trunc_divide", "divide"),
    ("mod", "fmod"),
    _ROUNDINGS,
    ("exp", "exp2", "expm1"),
    ("log", "log2", "log10", "log1p"),
    ("sqrt", "rsqrt", "square"),
    ("sin", "cos", "tan"),
    ("arcsin", "arccos", "arctan"),
    ("sinh", "cosh", "tanh", "sigmoid", "erf", "erfc"),
    ("abs", "negative", "sign"),
    ("isnan", "isinf", "isfinite"),
    ("bitwise_and", "bitwise_or", "bitwise_xor"),
    ("logical_and", "logical_or", "logical_xor"),
    ("left_shift", "right_shift"),
    ("sum", "mean", "max", "min", "prod"),
    ("any", "all"),
    ("argmax", "argmin"),
    ("index_add", "index_copy"),
    ("scatter_add", "scatter"),
]

_FLAGS = ("exclusive", "reverse", "descending", "count_include_pad", "ceil_mode")
_SHORT_FORMULA = 7  # nodes
_PADDING_MODES = ("zeros", "replicate", "reflect", "circular")
_RUNS_WITH = later("{subject} runs with {key}={value}")
_IGNORED = later("{subject} is ignored, and acts as {value}")

# An option, the values that it may wrongly take, the mechanism, and the summary.
_OPTIONS: list[tuple[str, tuple, str, str]] = [
    ("ties", ("first",), "tie-breaking", later("{subject} takes the first of equal values")),
    ("ties", ("last",), "tie-breaking", later("{subject} takes the last of equal values")),
    ("skip_nan", (True,), "special values", later("{subject} skips NaN")),
    ("duplicates", ("last",), "lost update", later("{subject} keeps only the last update of a repeated index")),
    ("duplicates", ("first",), "lost update", later("{subject} keeps only the first update of a repeated index")),
    ("duplicates", ("add",), "lost update", later("{subject} adds up the updates of a repeated index")),
    ("padding_mode", _PADDING_MODES, "padding included", later("{subject} is padded in {value} mode")),
    ("fill", (0, 1), "padding included", later("{subject} is padded with {value}")),
    *((flag, (True, False), "wrong attribute", _RUNS_WITH) for flag in _FLAGS),
    ("mode", ("clip", "wrap"), "wrong address", later("{subject} handles indexes out of range in {value} mode")),
]

# How an accumulator joins its start value, that value, the cost and the summary.
_STARTS = [
    ("add", BEFORE, 6, later("{subject} is added to the output's old contents")),
    ("add", call("multiply", BEFORE, 0), 7, later("{subject} starts from the output's old contents times zero")),
    *(
        (op, BEFORE, 9, later("{subject} starts from the old contents ({op})"))
        for op in ("maximum", "minimum", "multiply")
    ),
]


def neighbours(context: EditContext) -> Iterator[Edit]:
    summary = later("{subject} uses {other} in place of {op}")
    for node in context.nodes:
        for other in (other for group in _NEIGHBOURS if node.op in group for other in group if other != node.op):
            if node.op == "divide" and "_div" in other and context.kind(node.args[0]) == "float":
                continue  # that is a rounding of the quotient, which a conversion says better
            kept = {key: value for key, value in node.options if key in FUNCTIONS[other].options}
            near = other.startswith(node.op) or node.op.startswith(other) or "_div" in other
            near |= len(node.args) == 1 and family(node) == FUNCTIONS[other].family
            new = call(other, *node.args, **kept)
            mechanism = "rounding mode" if other in _ROUNDINGS else "wrong formula"
            names = {"other": symbol_of(other), "op": symbol_of(node.op)}
            yield context.edit(node, new, 6 if near else 7.5, mechanism, summary, **names)


def _dropped_operands(context: EditContext, node: Node) -> Iterator[Edit]:
    choices = {"where": node.args[1:], "clip": node.args[:1]}.get(node.op, node.args)
    for kept in dict.fromkeys(choices):
        if context.kind(node) == "bool" != context.kind(kept):  # a number in a condition's place is another mistake
            continue
        lost = [arg for arg in node.args if arg is not kept]
        ignores_scalars = len(node.args) > 1 and all(arg in context.scalars for arg in lost)
        # A scalar that is still used elsewhere did reach the kernel.
        never_used = ignores_scalars and all(context.users[arg] == [node] for arg in lost)
        mechanism = "wrong attribute" if never_used else "wrong formula"
        # To forget a number is likelier than to use it in another form, which may give the same output.
        forgets_numbers = len(node.args) > 1 and all(context.is_scalar(arg) for arg in lost)
        edit = functools.partial(context.edit, node, kept, 4.75 if forgets_numbers else 6.5, mechanism)
        if node.op == "where":
            summary = later("the choice by {condition} is not made, and always gives {value}")
            names = {"condition": context.name(node.args[0]), "value": context.name(kept)}
            yield context.edit(node, kept, 5.75, mechanism, summary, **names)
        elif len(lost) == 1:
            yield edit(later("{subject} leaves out {value}"), value=context.name(lost[0]))
        else:
            yield edit(later("{op} is not applied to {value}"), op=node.op, value=context.name(kept))


def _unmasked_branches(context: EditContext, node: Node) -> Iterator[Edit]:
    """A kernel may choose by adding two masked values, and forget one of the masks."""
    condition, *branches = node.args
    summary = later("{value} is added also where {condition} does not choose it")
    if context.kind(node) == "float" and not any(map(context.is_scalar, branches)):
        both = call("add", *branches)
        for value, chosen in zip(branches, ((branches[0], both), (both, branches[1]))):
            names = {"condition": context.name(condition), "value": context.name(value)}
            yield context.edit(node, node.with_args(condition, *chosen), 8, "wrong formula", summary, **names)


def _ignored_by_fold(context: EditContext, node: Node) -> Iterator[Edit]:
    _, factor, start = node.args
    ones = call("broadcast_to", 1, shape=context.shape(factor))
    yield context.edit(Site(factor, node), ones, 5.5, "wrong formula", _IGNORED, value=1)
    if start.op != "constant":
        yield context.edit(Site(start, node), constant(0), 5.5, "stale state", _IGNORED, value=0)


def operands(context: EditContext) -> Iterator[Edit]:
    """An operand or a step is dropped or repeated, or two operands change places."""
    for node in context.nodes:
        edit = functools.partial(context.edit, node)
        is_step = family(node) == "map" and node.op not in CONVERSIONS
        is_fitted_rule = node.op == "where" and node.args[0] in context.rules
        if is_step and not is_fitted_rule or family(node) == "move" or node.op == "index_add":
            yield from _dropped_operands(context, node)
        if len(node.args) > 1 and family(node) in ("map", "product") and not FUNCTIONS[node.op].commutative:
            swapped = node.with_args(*node.args[:-2], node.args[-1], node.args[-2])
            yield edit(swapped, 6.5, "wrong formula", later("{subject} has its operands swapped"))
        if node.op == "where" and not is_fitted_rule:
            yield from _unmasked_branches(context, node)
        if node.op == "fold":
            yield from _ignored_by_fold(context, node)
        if node.op == "clip":
            x, low, high = node.args
            yield edit(call("maximum", x, low), 7, "saturation", later("{subject} has no upper limit"))
            yield edit(call("minimum", x, high), 7, "saturation", later("{subject} has no lower limit"))
            yield edit(x, 5, "saturation", later("{subject} is not clamped"))
        if is_step and len(node.args) == 1:
            summary = later("{op} is applied twice to {value}")
            yield edit(node.with_args(node), 9, "applied twice", summary, op=node.op, value=context.name(node.args[0]))
        if node.op in ("add", "subtract", "multiply", "divide"):
            summary = later("{subject} applies {value} twice")
            for kept, again in (node.args, node.args[::-1]) if FUNCTIONS[node.op].commutative else (node.args,):
                cost = 8 if context.shape(kept) else 9
                yield edit(node.with_args(node, again), cost, "applied twice", summary, value=context.name(again))


def replaced_inputs(context: EditContext) -> Iterator[Edit]:
    """One input stands in for another, or an attribute takes another value."""
    numbers = context.given_numbers
    given = [variable(name) for name in context.evaluator.case.tensors]
    tensors = list(dict.fromkeys([*given, *context.tensors]))  # a traced reference may hold more
    read_from = later("{subject} is read from {name}")
    for site in context.sites:
        node = site.node
        if node in context.scalars:
            for other in numbers:
                yield context.edit(site, other, 5.5, "wrong attribute", read_from, name=other.get("name"))
            for value in range(-1, 4) if context.kind(node) != "float" else (0, 1):
                cost = 5.75 if context.kind(node) == "float" else 7.5
                yield context.edit(site, constant(value), cost, "wrong attribute", _IGNORED, value=value)
            for tensor in context.tensors if context.kind(node) == "float" else ():
                default = expression("rsqrt(size(-1, x))", x=tensor)
                yield context.edit(site, default, 6.5, "wrong attribute", _IGNORED, value=to_text(default))
            if any(user.op in ("minimum", "maximum", "clip") for user in context.users[node]):
                summary = later("{subject} is ignored, so it limits nothing")
                yield context.edit(site, constant(math.inf), 5.75, "wrong attribute", summary)
        elif node in context.tensors:
            place = tensors.index(node)
            for other in tensors[max(place - 3, 0) : place + 4]:
                yield context.edit(site, other, 8, "wrong address", read_from, name=other.get("name"))
            broadcasts = node in context.elementwise_path and not site.user
            summary = later("{subject} is read as {value}")
            for value in (0, 1):
                filler = constant(value) if broadcasts else call("broadcast_to", value, shape=context.shape(node))
                yield context.edit(site, filler, 8 + value, "wrong formula", summary, value=value)
    for inputs, cost, mechanism in ((context.scalars, 7, "wrong attribute"), (context.tensors, 8, "wrong formula")):
        for a, b in itertools.combinations(context.first(6, inputs), 2):
            summary = tr("{a} and {b} are swapped", a=context.name(a), b=context.name(b))
            yield context.edit_all({a: b, b: a}, cost, mechanism, summary)
    factors = [node for node in context.scalars if context.kind(node) == "float"]
    for a, b in itertools.combinations(context.first(6, factors), 2):
        summary = tr("{a} and {b} are both ignored, and act as 1", a=context.name(a), b=context.name(b))
        yield context.edit_all({a: constant(1), b: constant(1)}, 8, "wrong attribute", summary)
    for pairs, summary in (
        (zip(numbers[1:], numbers), later("every attribute is read one slot early")),
        (zip(numbers, numbers[1:]), later("every attribute is read one slot late")),
    ):
        yield Edit(context.replaced(dict(pairs)), 7, "wrong attribute", tr(summary))


def attributes(context: EditContext) -> Iterator[Edit]:
    """An attribute that sets an option, such as an axis or a stride, takes another value."""
    options = [value for node in context.nodes for _, value in node.options if isinstance(value, Node)]
    for node in walk(*options):
        if node.op == "variable" and node not in context.users and node.get("name") in context.evaluator.case.scalars:
            subject = tr("the attribute {name}", name=node.get("name"))
            for value in [
                *range(-1, 5),
                *{context.shape(tensor)[-1] for tensor in context.tensors if context.shape(tensor)},
            ]:
                summary = tr(_IGNORED, subject=subject, value=value)
                yield Edit(context.replaced({node: constant(value)}), 6 + (value > 1) / 2, "wrong attribute", summary)


def _other_geometry(node: Node, options: dict[str, Any], rank: int) -> Iterator[tuple[str, Any]]:
    if isinstance(options.get("axis"), int) and node.op not in ("remap", "pad"):
        yield from (("axis", axis) for axis in [*range(rank), None] if axis != options["axis"] % max(rank, 1))
    if isinstance(options.get("axis"), tuple):
        yield from (("axis", axis) for axis in options["axis"] if options.get("keepdims"))
    for key in ("stride", "dilation", "padding", "kernel_size"):
        if isinstance(options.get(key), tuple):
            yield key, options[key][::-1]
    if node.op.startswith("avg_pool"):
        yield "divisor_override", 1
        if options["divisor_override"]:
            yield "divisor_override", None
    if isinstance(options.get("axes"), tuple) and rank <= 5:
        yield from (("axes", axes) for axes in itertools.permutations(range(rank)))
    if isinstance(options.get("shift"), int):
        yield "shift", -options["shift"]


def _other_groups(context: EditContext) -> Iterator[Edit]:
    """A reshape cuts the last axis into groups of another size."""
    summary = later("{subject} has groups of {size}, not of {right}")
    for node in (node for node in context.nodes if node.op == "reshape" and len(context.shape(node)) > 1):
        *outer, count, right = context.shape(node)
        if context.shape(node.args[0])[-1:] == (count * right,):
            for size in sorted({count * right, count, 2 * right, max(right // 2, 1)} - {right}):
                new = node.with_options(shape=(*outer, -1, size))
                yield context.edit(node, new, 6.25, "wrong attribute", summary, size=size, right=right)


def options(context: EditContext) -> Iterator[Edit]:
    for node in context.nodes:
        if family(node) in ("leaf", "map", "source"):
            continue
        own = context.evaluator.type(node).options
        for key, values, mechanism, summary in _OPTIONS:
            for value in (value for value in values if key in own and value != own[key]):
                edit = context.edit(
                    node, node.with_options(**{key: value}), 6, mechanism, summary, key=key, value=value
                )
                yield as_sound(edit) if key == "ties" and own[key] == "any" else edit
        for key, value in _other_geometry(node, own, len(context.shape(node.args[0]))):
            new = node.with_options(**{key: value})
            new = call("reshape", new, shape=context.shape(node)) if key == "axes" else new
            yield context.edit(node, new, 8, "wrong attribute", _RUNS_WITH, key=key, value=value)
    yield from _other_groups(context)
    along = [node for node in context.nodes if family(node) != "source" and isinstance(node.get("axis"), int)]
    if len(along) > 1:
        for axis in range(len(context.shape(along[0].args[0]))):
            summary = tr("every reduction runs along axis {axis}", axis=axis)
            yield context.with_options(along, 7, "wrong attribute", summary, axis=axis)


def old_contents(context: EditContext) -> Iterator[Edit]:
    """The output keeps, or builds on, what it held before."""
    root = context.tree
    output = context.evaluator.output
    if output.before is not None:
        yield Edit(UNWRITTEN, 3, "unwritten", tr("the output is never written"))
        for node in context.elementwise_path:
            if node is root or family(node) in ("sum", "product", "extreme"):
                for op, start, cost, summary in _STARTS:
                    yield context.edit(node, call(op, start, node), cost, "stale state", summary, op=op)
    for node in context.first(4, context.tensors):
        if context.shape(node) == output.shape and root.args and not context.added:
            again = context.replaced({node: call(context.dtype.name, root)})
            cost = 5 if node.get("name") == output.inplace else 8
            summary = tr("the operation is applied twice to {value}", value=context.name(node))
            yield Edit(again, cost, "applied twice", summary)
    yield Edit(constant(0), 4.5, "zeroed", tr("the output is zero"))


def copies(context: EditContext) -> Iterator[Edit]:
    """The output is an input. In a short formula, that is said by the step that is left out."""
    if has_opaque_step(context.tree) or len(context.users) > _SHORT_FORMULA:
        for name, tensor in context.evaluator.case.tensors.items():
            if tensor.shape == context.evaluator.output.shape:
                yield Edit(variable(name), 4.5, "wrong formula", tr("the output is a copy of {name}", name=name))
