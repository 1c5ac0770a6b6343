"""A neighbouring operator, operand or attribute in place of the right one."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from workbench.edits.context import Edit, EditContext, family
from workbench.formula.language import FUNCTIONS
from workbench.formula.primitives.elementwise import CONVERSIONS
from workbench.formula.tree import BEFORE, UNWRITTEN, Node, call, constant, variable, walk

_NEIGHBOURS = [
    ("greater", "greater_equal", "less", "less_equal", "equal", "not_equal"),
    ("add", "subtract", "multiply", "divide", "maximum", "minimum"),
    ("floor_divide", "trunc_divide", "divide"),
    ("mod", "fmod"),
    ("rint", "round_away", "floor", "ceil", "trunc"),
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

# An option, the values that it may wrongly take, the mechanism, and how that reads.
_OPTIONS: list[tuple[str, tuple, str, str]] = [
    ("ties", ("first", "last"), "tie-breaking", "takes the {} of equal values"),
    ("skip_nan", (True,), "special values", "skips NaN"),
    ("duplicates", ("last", "first", "add"), "lost update", "handles duplicate indexes by keeping: {}"),
    ("padding_mode", ("zeros", "replicate", "reflect", "circular"), "padding included", "is padded in {} mode"),
    ("fill", (0, 1), "padding included", "is padded with {}"),
    *(
        (flag, (True, False), "wrong attribute", f"runs with {flag}={{}}")
        for flag in ("exclusive", "reverse", "descending", "count_include_pad", "ceil_mode")
    ),
    ("mode", ("clip", "wrap"), "wrong address", "handles indexes out of range in {} mode"),
]


def neighbours(context: EditContext) -> Iterator[Edit]:
    for node in context.nodes:
        for other in (other for group in _NEIGHBOURS if node.op in group for other in group if other != node.op):
            kept = {key: value for key, value in node.options if key in FUNCTIONS[other].options}
            near = other.startswith(node.op) or node.op.startswith(other) or len(node.args) == 1 or "_div" in other
            words = f"uses {other} in place of {node.op}"
            yield context.edit(node, call(other, *node.args, **kept), 6 if near else 7.5, "wrong formula", words)


def operands(context: EditContext) -> Iterator[Edit]:
    """An operand or a step is dropped, or two operands change places."""
    for node in context.nodes:
        if family(node) == "map" and node.op not in CONVERSIONS or family(node) == "move" or node.op == "index_add":
            branch = node.op == "where"
            for kept in dict.fromkeys(node.args[branch:] if node.op != "clip" else node.args[:1]):
                if not (branch and node.args[0] in context.rules):
                    lost = [context.name(arg) for arg in node.args if arg is not kept]
                    words = f"leaves out {lost[0]}" if len(lost) == 1 else f"skips the {node.op} step"
                    words = f"is always {context.name(kept)}" if branch else words
                    ignored = all(arg in context.scalars for arg in node.args if arg is not kept) and node.args[1:]
                    yield context.edit(node, kept, 5.5 if ignored else 6.5, "wrong formula", words)
        if len(node.args) > 1 and family(node) in ("map", "product") and not FUNCTIONS[node.op].commutative:
            swapped = node.with_args(*node.args[:-2], node.args[-1], node.args[-2])
            yield context.edit(node, swapped, 6.5, "wrong formula", "has its operands swapped")
        if node.op == "clip":
            x, low, high = node.args
            yield context.edit(node, call("maximum", x, low), 7, "saturation", "has no upper limit")
            yield context.edit(node, call("minimum", x, high), 7, "saturation", "has no lower limit")
            yield context.edit(node, x, 5, "saturation", "is not clamped")
        if len(node.args) == 1 and family(node) == "map" and node.op not in CONVERSIONS:
            yield context.edit(node, node.with_args(node), 9, "applied twice", f"has {node.op} applied twice")
        if node.op in ("add", "subtract", "multiply", "divide"):
            for kept, again in (node.args, node.args[::-1]) if FUNCTIONS[node.op].commutative else (node.args,):
                words = f"applies {context.name(again)} twice"
                yield context.edit(
                    node, node.with_args(node, again), 8 + (not context.shape(kept)), "applied twice", words
                )


def moved_steps(context: EditContext) -> Iterator[Edit]:
    """Two neighbouring steps change order, as with an epsilon added outside a root or a bias added after ReLU."""
    for outer in context.nodes:
        for place, inner in enumerate(outer.args if family(outer) != "leaf" and outer.op not in CONVERSIONS else ()):
            if inner in context.users and family(inner) in ("map", "sum", "extreme") and inner.op not in CONVERSIONS:
                for slot, value in enumerate(inner.args):
                    if not context.is_scalar(value):
                        first = outer.with_args(*outer.args[:place], value, *outer.args[place + 1 :])
                        second = inner.with_args(*inner.args[:slot], first, *inner.args[slot + 1 :])
                        words = f"applies {inner.op} after {outer.op}, not before"
                        yield context.edit(outer, second, 8.5, "wrong formula", words)


def replaced_inputs(context: EditContext) -> Iterator[Edit]:
    """One input stands in for another, or an attribute takes another value."""
    case = context.evaluator.case
    numbers = [variable(name) for name, scalar in case.scalars.items() if isinstance(scalar.value, int | float)]
    tensors = [variable(name) for name in case.tensors]
    for site in context.sites:
        node = site.node
        if node in context.scalars:
            for other in numbers:
                yield context.edit(site, other, 5.5, "wrong attribute", f"is read from {other.get('name')}")
            for value in range(-1, 4) if context.kind(node) != "float" else (0, 1):
                cost = 5.75 if value == 1 and context.kind(node) == "float" else 7.5
                yield context.edit(site, constant(value), cost, "wrong attribute", f"is ignored, and acts as {value}")
        elif node in context.tensors:
            place = tensors.index(node)
            for other in tensors[max(place - 3, 0) : place + 4]:
                yield context.edit(site, other, 8, "wrong address", f"is read from {other.get('name')}")
            for value in (0, 1):
                filler = (
                    constant(value)
                    if node in context.elementwise_path and not site.user
                    else call("broadcast_to", value, shape=context.shape(node))
                )
                yield context.edit(site, filler, 8 + value, "wrong formula", f"is read as {value}")
    for a, b in itertools.combinations(context.first(6, context.scalars), 2):
        yield Edit(
            context.replaced({a: b, b: a}), 7, "wrong attribute", f"{context.name(a)} and {context.name(b)} are swapped"
        )
    for a, b in itertools.combinations(context.first(6, context.tensors), 2):
        yield Edit(
            context.replaced({a: b, b: a}), 8, "wrong address", f"{context.name(a)} and {context.name(b)} are swapped"
        )
    for words, pairs in (("early", zip(numbers[1:], numbers)), ("late", zip(numbers, numbers[1:]))):
        yield Edit(context.replaced(dict(pairs)), 7, "wrong attribute", f"every attribute is read one slot {words}")


def attributes(context: EditContext) -> Iterator[Edit]:
    """An attribute that sets an option, such as an axis or a stride, takes another value."""
    options = [value for node in context.nodes for _, value in node.options if isinstance(value, Node)]
    for node in (node for node in walk(*options) if node.op == "variable" and node not in context.users):
        for value in range(-1, 5) if node.get("name") in context.evaluator.case.scalars else ():
            summary = f"the attribute {node.get('name')} is ignored, and acts as {value}"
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
        yield from (("divisor_override", divisor) for divisor in {1, *([None] * bool(options["divisor_override"]))})
    if isinstance(options.get("axes"), tuple) and rank <= 5:
        yield from (("axes", axes) for axes in itertools.permutations(range(rank)))
    if isinstance(options.get("shift"), int):
        yield "shift", -options["shift"]


def options(context: EditContext) -> Iterator[Edit]:
    for node in context.nodes:
        if family(node) in ("leaf", "map", "source"):
            continue
        own = context.evaluator.type(node).options
        for key, values, mechanism, words in _OPTIONS:
            for value in (value for value in values if key in own and value != own[key]):
                yield context.edit(node, node.with_options(**{key: value}), 6, mechanism, words.format(value))
        for key, value in _other_geometry(node, own, len(context.shape(node.args[0]))):
            new = node.with_options(**{key: value})
            new = call("reshape", new, shape=context.shape(node)) if key == "axes" else new
            yield context.edit(node, new, 8, "wrong attribute", f"runs with {key}={value}")
    along = [node for node in context.nodes if family(node) != "source" and isinstance(node.get("axis"), int)]
    for axis in range(len(context.shape(along[0].args[0]))) if len(along) > 1 else ():
        yield Edit(
            context.with_options(along, axis=axis), 7, "wrong attribute", f"every reduction runs along axis {axis}"
        )


def old_contents(context: EditContext) -> Iterator[Edit]:
    """The output keeps, or builds on, what it held before."""
    root, output = context.tree, context.evaluator.output
    if output.before is not None:
        yield Edit(UNWRITTEN, 3, "unwritten", "the output is never written")
        for node in (node for node in context.elementwise_path if node is root or family(node) in ("sum", "product")):
            words = "is added to the output's old contents"
            yield context.edit(node, call("add", BEFORE, node), 6, "stale state", words)
        for op in ("maximum", "minimum", "multiply"):
            yield context.edit(root, call(op, BEFORE, root), 9, "stale state", f"starts from the old contents ({op})")
        cleared = call("add", call("multiply", BEFORE, 0), root)
        yield Edit(cleared, 7, "stale state", "the output is cleared by multiplying its old contents by zero")
    for node in context.first(4, context.tensors):
        if context.shape(node) == output.shape and root.args:
            again = context.replaced({node: call(context.dtype.name, root)})
            cost = 5 if node.get("name") == output.inplace else 8
            yield Edit(again, cost, "applied twice", f"the operation is applied twice to {context.name(node)}")
    yield Edit(constant(0), 6, "wrong constant", "the output is zero")
