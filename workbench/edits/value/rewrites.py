"""Textbook rewrites and mistakes, as pairs of patterns. Each is written once, in the normal form."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from workbench.edits.context import Edit, EditContext, Site
from workbench.edits.mechanisms import INTEGER_THROUGH_FLOAT
from workbench.edits.value.steps import in_orders, stepwise, usual_orders, working_floats
from workbench.formula.match import filled, matches, pattern
from workbench.formula.noise.model import working_dtype
from workbench.formula.tree import Node, call, walk
from workbench.messages import later, tr

_VARIANCE = later("{subject} is computed as mean(x * x) - mean(x) ** 2")
_DROPS_ONE_NAN = later("{subject} drops NaN in one operand and keeps it in the other")
_TANH_GELU = later("{subject} is the tanh approximation of GELU")
_EXACT_GELU = later("{subject} is the exact GELU, not its tanh approximation")
_SIGMOID_GELU = later("{subject} is the sigmoid approximation of GELU")

_PYTHON_FLOOR = "r = fmod(a, b); q = (a - r) / b - ((r != 0) & ((r < 0) != (b < 0))); floor(q) + (q - floor(q) > 0.5)"

# Equal in real arithmetic, so they differ only once each step is rounded.
_IDENTITIES = [
    ("exp(a - max(a))", "exp(a)", later("the exponent is not shifted by the maximum")),
    ("a - max(a)", "a", later("{subject} leaves out the shift by the maximum")),
    ("log(sum(exp(a - max(a)))) + max(a)", "log(sum(exp(a)))", later("{subject} is not shifted by the maximum")),
    ("a - log(sum(exp(a)))", "log(exp(a) / sum(exp(a)))", later("{subject} is the logarithm of a softmax")),
    ("sum(square(a - mean(a))) / b", "(mean(a * a) - square(mean(a))) * (size(axis, a) / b)", _VARIANCE),
    ("mean(square(a - mean(a)))", "mean(a * a) - square(mean(a))", _VARIANCE),
    ("sum(square(a - mean(a)))", "sum(a * a) - sum(a) * mean(a)", _VARIANCE),
    ("log1p(a)", "log(1 + a)", later("{subject} is computed as log(1 + x)")),
    ("expm1(a)", "exp(a) - 1", later("{subject} is computed as exp(x) - 1")),
    ("tanh(a)", "(exp(2 * a) - 1) / (exp(2 * a) + 1)", later("{subject} is computed from exp(2x)")),
    ("tanh(a)", "(exp(a) - exp(-a)) / (exp(a) + exp(-a))", later("{subject} is computed from exp(x) and exp(-x)")),
    ("tanh(a)", "2 / (1 + exp(-2 * a)) - 1", later("{subject} is computed from a sigmoid")),
    ("sigmoid(a)", "exp(a) / (1 + exp(a))", later("{subject} is computed as exp(x) / (1 + exp(x))")),
    ("sigmoid(a)", "1 / (1 + exp(-a))", later("{subject} is computed as 1 / (1 + exp(-x))")),
    ("a * sigmoid(b)", "a * exp(b) / (1 + exp(b))", later("{subject} is computed from exp(x) / (1 + exp(x))")),
    ("sinh(a)", "(exp(a) - exp(-a)) / 2", later("{subject} is computed from exp(x) and exp(-x)")),
    ("cosh(a)", "(exp(a) + exp(-a)) / 2", later("{subject} is computed from exp(x) and exp(-x)")),
    ("arcsinh(a)", "log(a + sqrt(a * a + 1))", later("{subject} is computed as log(x + sqrt(x * x + 1))")),
    ("arccosh(a)", "log(a + sqrt(a * a - 1))", later("{subject} is computed as log(x + sqrt(x * x - 1))")),
    ("arctanh(a)", "0.5 * log((1 + a) / (1 - a))", later("{subject} is computed from a logarithm")),
    ("erfc(a)", "1 - erf(a)", later("{subject} is computed as 1 - erf(x)")),
    ("hypot(a, b)", "sqrt(a * a + b * b)", later("{subject} squares its operands")),
    ("logaddexp(a, b)", "log(exp(a) + exp(b))", later("{subject} is not shifted by the maximum")),
    ("maximum(a, 0) + log1p(exp(-abs(a)))", "log(1 + exp(a))", later("{subject} is computed as log(1 + exp(x))")),
    ("a ** b", "exp(b * log(a))", later("{subject} is computed as exp(b * log(a))")),
    ("sqrt(a)", "a * rsqrt(a)", later("{subject} is computed as x * rsqrt(x)")),
    ("rsqrt(a)", "1 / sqrt(a)", later("{subject} is computed as 1 / sqrt(x)")),
    ("a ** 3", "a * a * a", later("{subject} is computed by multiplying")),
    ("mean(a)", "sum(a) / size(axis, a)", later("{subject} divides a rounded sum")),
    ("a // b", _PYTHON_FLOOR, later("{subject} is computed from the remainder")),
    ("a / b", "a * (1 / b)", later("{subject} multiplies by a reciprocal")),
    ("a // b", "floor(a / b)", later("{subject} is the floor of a rounded quotient")),
    ("a // b", "floor(a * (1 / b))", later("{subject} is the floor of a product with a reciprocal")),
    ("a % b", "a - floor(a / b) * b", later("{subject} is computed from a rounded quotient")),
    ("fmod(a, b)", "a - trunc(a / b) * b", later("{subject} is computed from a rounded quotient")),
    ("(a + b) + c", "a + (b + c)", later("{subject} is grouped in another way")),
    ("(a * b) * c", "a * (b * c)", later("{subject} is grouped in another way")),
    ("(a * b) / c", "a * (b / c)", later("{subject} is grouped in another way")),
    ("a * (b / c)", "(a * b) / c", later("{subject} is grouped in another way")),
    ("(a / b) * c", "(a * c) / b", later("{subject} is grouped in another way")),
    ("(a - b) * c", "a * c - b * c", later("{subject} is computed with its brackets expanded")),
    ("(a - b) / c", "a / c - b / c", later("{subject} is computed with its brackets expanded")),
    ("(a + b) / c", "a / c + b / c", later("{subject} is computed with its brackets expanded")),
    ("(a + b) * c", "a * c + b * c", later("{subject} is computed with its brackets expanded")),
    ("a + b * (c - a)", "(1 - b) * a + b * c", later("{subject} is computed with its brackets expanded")),
]
# Equal only for finite values: 0 times NaN or infinity is NaN.
_MASKINGS = [
    ("where(a, b, 0)", "a * b", later("{subject} multiplies by its mask")),
    ("where(a, 0, b)", "(1 - a) * b", later("{subject} multiplies by its mask")),
    ("where(a, b, c)", "a * b + (1 - a) * c", later("{subject} multiplies by its mask")),
    ("maximum(a, 0)", "a * (a > 0)", later("{subject} multiplies by a mask")),
    ("maximum(a, 0)", "(a + abs(a)) / 2", later("{subject} is computed as (x + |x|) / 2")),
]

_FOR_EACH_MATCH = later("{subject} applies its factor once for each match, and not once in all")
_NAN, _FORMULA, _ROUNDING = "special values", "wrong formula", "rounding mode"
_MISTAKES = [
    ("maximum(a, b)", "fmax(a, b)", _NAN, later("{subject} drops NaN")),
    ("minimum(a, b)", "fmin(a, b)", _NAN, later("{subject} drops NaN")),
    ("maximum(a, b)", "where(a > b, a, b)", _NAN, _DROPS_ONE_NAN),
    ("minimum(a, b)", "where(a < b, a, b)", _NAN, _DROPS_ONE_NAN),
    ("fmax(a, b)", "maximum(a, b)", _NAN, later("{subject} propagates NaN")),
    ("fmin(a, b)", "minimum(a, b)", _NAN, later("{subject} propagates NaN")),
    ("clip(a, b, c)", "fmin(fmax(a, b), c)", _NAN, later("{subject} turns NaN into its lower limit")),
    ("clip(a, b, c)", "fmax(fmin(a, c), b)", _NAN, later("{subject} turns NaN into its upper limit")),
    ("clip(a, b, c)", "clip(a, -c, c)", "saturation", later("{subject} is clamped symmetrically")),
    ("clip(a, b, c)", "maximum(minimum(a, c), b)", _FORMULA, later("{subject} applies its upper limit first")),
    ("max(a)", "nanmax(a)", _NAN, later("{subject} drops NaN")),
    ("min(a)", "nanmin(a)", _NAN, later("{subject} drops NaN")),
    ("max(a)", "maximum(max(a), 0)", "padding included", later("{subject} starts from zero, or sees zero padding")),
    ("min(a)", "minimum(min(a), 0)", "padding included", later("{subject} starts from zero, or sees zero padding")),
    ("max(a)", "maximum(max(a), -65504)", "padding included", later("{subject} starts from the lowest float16")),
    ("a > b", "~(a <= b)", _NAN, later("{subject} is true for NaN")),
    ("a >= b", "~(a < b)", _NAN, later("{subject} is true for NaN")),
    ("a < b", "~(a >= b)", _NAN, later("{subject} is true for NaN")),
    ("a <= b", "~(a > b)", _NAN, later("{subject} is true for NaN")),
    ("a == b", "a - b == 0", _NAN, later("{subject} compares a difference with zero")),
    ("a != b", "(a < b) | (a > b)", _NAN, later("{subject} is false for NaN")),
    ("sign(a)", "(a > 0) - (a < 0)", _NAN, later("{subject} gives 0 for NaN")),
    ("sign(a)", "where(a < 0, -1, 1)", _FORMULA, later("{subject} gives 1 for zero")),
    ("sign(a)", "where(a > 0, 1, -1)", _FORMULA, later("{subject} gives -1 for zero")),
    ("sign(a)", "a / abs(a)", _NAN, later("{subject} gives NaN for zero")),
    ("-a", "0 - a", _NAN, later("{subject} subtracts from zero, which loses the sign of a zero")),
    ("abs(a)", "where(a < 0, -a, a)", _NAN, later("{subject} keeps the sign of a zero")),
    ("rint(a)", "floor(a + 0.5)", _ROUNDING, later("{subject} rounds ties up")),
    ("rint(a)", "ceil(a - 0.5)", _ROUNDING, later("{subject} rounds ties down")),
    ("rint(a)", "trunc(a + 0.5)", _ROUNDING, later("{subject} adds a half and truncates")),
    ("rint(a)", "copysign(ceil(abs(a) - 0.5), a)", _ROUNDING, later("{subject} rounds ties toward zero")),
    ("rint(a)", "sign(a) * floor(abs(a) + 0.5)", _ROUNDING, later("{subject} rounds ties away from zero")),
    ("a // b", "rint(a / b)", _ROUNDING, later("{subject} rounds its quotient to nearest")),
    ("a >> b", "trunc_divide(a, 1 << b)", _ROUNDING, later("{subject} rounds toward zero")),
    ("a >> b", "uint32(a) >> b", _FORMULA, later("{subject} shifts in zeros")),
    ("a ** b", "abs(a) ** b", _FORMULA, later("{subject} ignores the sign of its base")),
    ("a ** b", "a * b", _FORMULA, later("{subject} multiplies in place of raising to a power")),
    ("a - b", "abs(a - b)", _FORMULA, later("{subject} loses its sign")),
    ("a * b + c * d", "a * d + c * b", _FORMULA, later("{subject} has the weights of its two terms swapped")),
    ("where(any(a), b, c)", "where(any(a), c * (b / c) ** sum(a), c)", "applied twice", _FOR_EACH_MATCH),
    ("arctan2(a, b)", "arctan(a / b)", _FORMULA, later("{subject} ignores the quadrant")),
    ("sqrt(a + b)", "sqrt(maximum(a, b))", _FORMULA, later("{subject} takes a maximum in place of a sum")),
    ("rsqrt(a + b)", "rsqrt(maximum(a, b))", _FORMULA, later("{subject} takes a maximum in place of a sum")),
    ("rsqrt(a + b)", "1 / (sqrt(a) + b)", _FORMULA, later("{subject} adds after the square root, not before")),
    ("rsqrt(a + b)", "rsqrt(a) + b", _FORMULA, later("{subject} adds after the reciprocal root, not before")),
    ("mean(a)", "sum(a) / (size(axis, a) - 1)", "wrong constant", later("{subject} divides by the count minus 1")),
    ("mean(a)", "sum(a) / size(None, a)", "wrong constant", later("{subject} divides by the whole tensor's size")),
    ("mean(a)", "sum(a) // size(axis, a)", _ROUNDING, later("{subject} uses integer division")),
    ("erf(a)", "tanh(2 / sqrt(pi) * (a + 0.08943 * a ** 3))", _FORMULA, _TANH_GELU),
    ("tanh(b * (a + c * a ** 3))", "erf(a / sqrt(2))", _FORMULA, _EXACT_GELU),
    ("erf(a)", "2 * sigmoid(1.702 * sqrt(2) * a) - 1", _FORMULA, _SIGMOID_GELU),
    ("erf(a)", "2 * sigmoid(sqrt(2) * a) - 1", _FORMULA, later("{subject} is SiLU, not GELU")),
    ("sigmoid(a)", "softmax(a)", _FORMULA, later("{subject} is a softmax, not a sigmoid")),
    ("exp(a - max(a)) / sum(b)", "sigmoid(a)", _FORMULA, later("{subject} is a sigmoid, not a softmax")),
]
# Any of these may stand in another's place.
_ACTIVATIONS = {
    "sigmoid": "sigmoid(a)",
    "SiLU": "a * sigmoid(a)",
    "ReLU": "maximum(a, 0)",
    "ReLU²": "square(maximum(a, 0))",
    "GELU": "gelu(a)",
    "tanh-GELU": "0.5 * a * (1 + tanh(sqrt(2 / pi) * (a + 0.044715 * a ** 3)))",
    "softplus": "logaddexp(a, 0)",
    "tanh": "tanh(a)",
}


def _rewritten(context: EditContext, old: str, new: str) -> Iterator[tuple[Node, Node]]:
    """Each node that has the old form, as it is written or in its normal form, with the new form in its place."""
    wanted = pattern(old)
    forms, as_written = context.normal_forms, context.written_forms
    for node in context.nodes:
        # The normal form may have a step that is not written, as `a / sqrt(b)` has an `rsqrt`.
        unwritten = [arg for arg in forms[node].args if arg not in as_written]
        for form in dict.fromkeys([node, forms[node], *unwritten]):
            for found in matches(wanted, form):
                parts = {name: as_written.get(part, part) for name, part in found.parts.items()}
                replacement = filled(pattern(new), found if form is node else found._replace(parts=parts))
                if form in unwritten:
                    others = (replacement if arg is form else as_written.get(arg, arg) for arg in forms[node].args)
                    replacement = forms[node].with_args(*others)
                yield node, replacement


def _has_floats(context: EditContext, node: Node) -> bool:
    return any(context.kind(part) == "float" for part in (node, *node.args))


def wrong_rewrites(context: EditContext) -> Iterator[Edit]:
    for old, new, mechanism, summary in _MISTAKES:
        for node, replacement in _rewritten(context, old, new):
            if mechanism != _NAN or _has_floats(context, node):
                cost = 5 + min(replacement.depth - node.depth, 3) * 0.7
                # A pattern's step that lands on a lone number is a coincidence, not the textbook's mistake.
                new_steps = set(walk(replacement)) - set(walk(node))
                cost += 3 * any(
                    step.args and context.is_scalar(step) and step.op in ("sqrt", "abs") for step in new_steps
                )
                yield context.edit(node, replacement, cost, mechanism, summary)


def other_activations(context: EditContext) -> Iterator[Edit]:
    summary = later("{subject} is {other}, not {right}")
    for right, other in itertools.permutations(_ACTIVATIONS, 2):
        for node, replacement in _rewritten(context, _ACTIVATIONS[right], _ACTIVATIONS[other]):
            yield context.edit(node, replacement, 7.25, _FORMULA, summary, other=other, right=right)


def equal_forms(context: EditContext) -> Iterator[Edit]:
    """Forms that are equal in real arithmetic. They differ only once their steps are rounded."""
    for table, of_floats in ((_IDENTITIES, "unstable formula"), (_MASKINGS, _NAN)):
        for old, new, summary in table:
            for node, replacement in _rewritten(context, old, new):
                mechanism = of_floats if _has_floats(context, node) else INTEGER_THROUGH_FLOAT
                yield context.edit(node, replacement, 6.5, mechanism, summary)
    yield from _recovered_values(context)


def _recovered_values(context: EditContext) -> Iterator[Edit]:
    """A kernel keeps only a sum, and subtracts one term to get the other back."""
    summary = later("{subject} is recovered from {total} by subtraction")
    for total in (node for node in context.nodes if node.op == "add" and context.kind(node) == "float"):
        for kept, other in (total.args, total.args[::-1]):
            if not context.shape(kept) or context.shape(kept) != context.shape(total):
                continue
            for user in (user for user in context.users.get(kept, ()) if user is not total):
                new = call("subtract", total, other)
                yield context.edit(Site(kept, user), new, 6.5, "unstable formula", summary, total=context.name(total))


def identities(context: EditContext) -> Iterator[Edit]:
    wide, narrow = working_dtype(context.evaluator).name, working_floats(context)[0]
    for edit in equal_forms(context):
        rewritten = context.of(edit.tree)
        stepped = stepwise(rewritten, wide, inputs=True)
        yield edit.with_tree(stepped, sound=True)
        # Where a rewrite cancels, the order of its sums decides the result.
        for ordered in in_orders(context, stepped, usual_orders()[:2]):
            yield edit.with_tree(ordered.tree, cost=edit.cost + 2, sound=True)
        in_narrow = tr("{cause}, with every step in {dtype}", cause=edit.summary, dtype=narrow)
        yield Edit(stepwise(rewritten, narrow), 9, "unstable formula", in_narrow)
