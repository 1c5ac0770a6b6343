"""Evaluation step by step in one float type: what correct kernels do in float32, and faulty ones in less."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from workbench.case.dtypes import DTYPES, bit_width, kind_of, widen
from workbench.check.reference_roundings import permitted_roundings, with_roundings
from workbench.edits.context import Edit, EditContext
from workbench.edits.fit.thresholds import block_sizes
from workbench.formula.evaluation.selection import blocks
from workbench.formula.language import FUNCTIONS, family
from workbench.formula.noise.model import working_dtype
from workbench.formula.noise.sums import is_matrix_product
from workbench.formula.primitives.convert import convert
from workbench.formula.stepwise import can_round
from workbench.formula.tree import Node, call, rebuild, substitute, walk
from workbench.messages import Message, later, tr
from workbench.rules import priors

_LONGEST_FUSED = 1024  # additions that are worth emulating one by one in Python
_MOST_ORDERED = 1 << 26  # terms; verifying more of them in a fixed order would dwarf the rest of a diagnosis
_MOST_ENDS = 6
_EXAMINED = 1 << 14


class Summation(NamedTuple):
    order: object  # the `order` option of a sum
    cost: float
    words: Message
    fused: bool = False  # terms are added before they are rounded

    def options(self, dtype: str) -> dict[str, Any]:
        order = None if self.order == "sequential" else self.order
        return {"accumulate": dtype, "order": order, "fused": self.fused or None}


def rounds(context: EditContext, node: Node) -> bool:
    """Whether a node is an arithmetic step with a real result."""
    return can_round(node) and context.kind(node) == "float"


def narrow_floats(context: EditContext) -> list[str]:
    """The types narrower than a correct kernel's that this one might use, those of its own tensors first."""
    own = [context.dtype, *(tensor.dtype for tensor in context.evaluator.case.tensors.values())]
    floats = [dtype for dtype in own if kind_of(dtype) == "float"]
    floats += [DTYPES[name] for name in ("float32", "float16", "bfloat16")]
    width = bit_width(working_dtype(context.evaluator))
    return list(dict.fromkeys(dtype.name for dtype in floats if bit_width(dtype) < width))


def working_floats(context: EditContext) -> list[str]:
    """Those of the narrow types that have arithmetic. The others are only stored."""
    return [name for name in narrow_floats(context) if bit_width(DTYPES[name]) >= 16]


def stepwise(
    context: EditContext,
    dtype: str,
    *,
    steps: bool = True,
    scalars: str | None = "each",
    fuse: int | None = None,
    inputs: bool = False,
    **how: Any,
) -> Node:
    """The tree with its values rounded to `dtype`.

    `scalars` is "each" to round them and every step among them, "host" to round only what they come to, or None.
    `fuse` leaves a product unrounded where it is that operand of an addition, or its only product.
    """
    fused = set()
    for node in context.users:
        products = [arg for arg in node.args if arg.op == "multiply"]
        if fuse is not None and products and node.op in ("add", "subtract"):
            fused.add(products[fuse])

    def wanted(node: Node) -> bool:
        users = context.users[node]
        if not how and (all(user.op == dtype for user in users) if users else context.dtype.name == dtype):
            return False
        in_float = context.kind(node) == "float" or any(rounds(context, user) for user in users)
        if context.is_scalar(node):
            final = not all(context.is_scalar(user) for user in users)
            return in_float and (scalars == "each" or scalars == "host" and final) and changes(context, node, dtype)
        if not node.args:
            return inputs and in_float and changes(context, node, dtype)
        return steps and rounds(context, node) and node not in fused

    editable = {node for node in context.users if node.op not in ("unwritten", "garbage")}
    return rebuild(context.tree, lambda old, new: call(dtype, new, **how) if old in editable and wanted(old) else new)


def changes(context: EditContext, node: Node, dtype: str) -> bool:
    """Whether rounding to the dtype changes a node's values, judging by the first of them."""
    _, first = next(blocks(context.shape(node), max(_EXAMINED // context.evaluator.work(node), 64)))
    values = context.evaluator.at(node, first)
    return not np.array_equal(widen(convert(values, DTYPES[dtype])), values, equal_nan=values.dtype.kind == "f")


def without_idle_roundings(context: EditContext, *, steps: bool) -> Node:
    """The tree less the float32 roundings that cannot matter, of scalars and, with `steps`, of other values."""
    dtype = working_dtype(context.evaluator).name

    def next_roundings(node: Node) -> set[str | None]:
        found: set[str | None] = {context.dtype.name} if node is context.tree else set()
        for user in context.users[node]:
            passes = family(user) == "move" or user.op == "where" and user.args[0] is not node
            found |= next_roundings(user) if passes else {user.op if user.op in DTYPES and not user.options else None}
        return found

    def idle(node: Node) -> bool:
        if node.op != dtype or node.options or node not in context.users:
            return False
        # A bitcast needs the conversion, since it says whose bits are read.
        if context.kind(step := node.args[0]) != "float" or any(user.op == "bitcast" for user in context.users[node]):
            return False
        following = next_roundings(node)
        if context.is_scalar(step) or not steps:
            return context.is_scalar(step) and None not in following
        alike = {getattr(context.evaluator.type(arg).dtype, "name", None) for arg in step.args}
        once = family(step) == "map" and FUNCTIONS[step.op].ulps <= 2 and following == alike
        exact = (
            step.get("accumulate")
            and step.op != "mean"
            or context.observed.size > 256
            and not changes(context, step, dtype)
        )
        return bool(following == {dtype} or once or exact)

    return rebuild(context.tree, lambda old, new: new.args[0] if idle(old) else new)


def sound_evaluations(context: EditContext) -> Iterator[Edit]:
    """The usual ways in which a correct kernel evaluates a formula, the likeliest first."""
    dtype = working_dtype(context.evaluator).name

    def edit(tree: Node, cost: float, summary: str) -> Edit:
        return Edit(tree, cost, "evaluation order", tr(summary, dtype=dtype), sound=True)

    plain = stepwise(context, dtype, inputs=True)
    yield edit(plain, 1, later("each step is in {dtype}"))
    if roundings := permitted_roundings(context.evaluator, plain):
        yield edit(with_roundings(plain, roundings), 1.25, later("each step is rounded as it is in the reference"))
    on_host = stepwise(context, dtype, scalars="host")
    yield edit(on_host, 1.5, later("each step is in {dtype}, after the host combines scalars"))
    yield edit(stepwise(context, dtype, steps=False), 2, later("scalars are {dtype}"))
    for side in (0, -1):
        yield edit(stepwise(context, dtype, fuse=side), 2, later("each step is in {dtype}, with fused multiply-add"))

    def reciprocals(tree: Node, inner: bool) -> Node:
        def change(_: Node, node: Node) -> Node:
            if node.op != "divide" or node.args[0].op == "constant":
                return node
            a, b = node.args
            return call("multiply", a, call(dtype, call("divide", 1, b.args[0] if b.op == dtype and not inner else b)))

        return rebuild(tree, change)

    for cost, inner in ((2, True), (2.5, False)):
        yield edit(reciprocals(plain, inner), cost, later("division multiplies by a {dtype} reciprocal"))
    means = rebuild(plain, lambda _, node: _mean_by_reciprocal(node, dtype) if node.op == "mean" else node)
    yield edit(means, 3.5, later("a mean multiplies by a {dtype} reciprocal"))
    yield from in_orders(context, plain, usual_orders())


def _mean_by_reciprocal(mean: Node, dtype: str) -> Node:
    count = call("size", axis=mean.get("axis"), of=mean.args[0])
    return call("multiply", call(dtype, Node("sum", mean.args, mean.options)), call(dtype, call("divide", 1, count)))


def usual_orders() -> list[Summation]:
    return [
        Summation("numpy", 3, tr("as NumPy does")),
        Summation("sequential", 3, tr("in sequence")),
        Summation("pairwise", 3, tr("pairwise")),
        Summation("reverse", 3, tr("backwards")),
    ]


def in_orders(context: EditContext, tree: Node, summations: Iterable[Summation]) -> Iterator[Edit]:
    dtype = working_dtype(context.evaluator).name
    options = {node: FUNCTIONS[node.op].options for node in walk(tree) if rounds(context, node)}
    sums = {node for node in options if "accumulate" in options[node] and not node.get("accumulate")}
    if not sums or any(math.prod(context.shape(node)) * context.evaluator.terms(node) > _MOST_ORDERED for node in sums):
        return
    if sum(map(is_matrix_product, sums)) > 1:  # a library gives each product an order of its own
        return
    for summation in summations:
        how = summation.options(dtype)
        settings = {node: {key: value for key, value in how.items() if key in options[node]} for node in sums}
        ordered = rebuild(tree, lambda old, new: new.with_options(**settings.get(old, {})))  # noqa: B023
        summary = tr("each step is in {dtype}, and sums run {order}", dtype=dtype, order=summation.words)
        yield Edit(ordered, summation.cost, "evaluation order", summary, sound=True)


def sound_orders(context: EditContext) -> Iterator[Edit]:
    """Sums in vector lanes or in blocks, and products that are fused into them."""
    n = context.evaluator.work(context.tree)
    orders = [Summation("halving", 4, tr("by halving"))]
    if n <= _LONGEST_FUSED:
        orders.append(Summation("sequential", 3.5, tr("in sequence, with fused multiply-add"), fused=True))
    for size in block_sizes(largest=min(n - 1, max(priors.VECTOR_WIDTHS))):
        for outer in ("sequential", "pairwise", "halving"):
            orders.append(Summation(("lanes", size, "sequential", outer), 4.5, tr("in {size} lanes", size=size)))
        if size in priors.VECTOR_WIDTHS:
            words = tr("in blocks of {size}", size=size)
            orders += [
                Summation(("blocks", size, inner, "sequential"), 4.5, words) for inner in ("sequential", "numpy")
            ]
    return in_orders(context, stepwise(context, working_dtype(context.evaluator).name, inputs=True), orders)


def narrow_evaluations(context: EditContext) -> Iterator[Edit]:
    """Every step rounded to a narrow type, or none of the roundings that the contract asks for."""

    def edit(dtype: str, cost: float, summary: str, mechanism: str = "intermediate precision", **how: Any) -> Edit:
        return Edit(stepwise(context, dtype, **how), cost, mechanism, tr(summary, dtype=dtype))

    narrow = working_floats(context)
    for rank, dtype in enumerate(narrow):
        cost = 5 + min(rank, 2)
        yield edit(dtype, cost + 0.5, later("every step is rounded to {dtype}"), scalars=None)
        yield edit(dtype, cost + 1, later("scalars and steps are all rounded to {dtype}"))
        yield edit(dtype, cost + 1.5, later("every step is rounded to {dtype}, and so are the scalars"), scalars="host")
        yield edit(dtype, cost + 2, later("inputs and steps are all in {dtype}"), inputs=True)
        cost += 1 if context.scalars else 3  # a number that is written in the code is seldom converted
        yield edit(dtype, cost, later("scalars pass through {dtype}"), "narrowed scalar", steps=False)
    yield edit(narrow[0], 9, later("every step is rounded to {dtype}, toward zero"), scalars=None, round="zero")
    yield edit(
        narrow[0], 9, later("every step is rounded to {dtype}, with ties away from zero"), scalars=None, round="away"
    )
    wide = working_dtype(context.evaluator).name
    summary = later("every step flushes subnormal results to zero")
    yield edit(wide, 9, summary, "flushed subnormals", scalars=None, flush=True)
    # A library function's own error leans as far as this, so beside one it cannot be told.
    if not any(node.op in FUNCTIONS and FUNCTIONS[node.op].ulps > 2 for node in context.users):
        yield edit(wide, 10, later("every step rounds toward zero"), "rounding mode", scalars=None, round="zero")
    stated = narrow_floats(context)
    widened = rebuild(context.tree, lambda old, new: new.args[0] if old.op in stated and old in context.users else new)
    summary = tr("the result is rounded once, though the specification rounds each step")
    yield Edit(widened, 5, "intermediate precision", summary)


def in_float32(context: EditContext) -> Iterator[Edit]:
    """A float64 kernel works in float32, to its end or nearly. Its order of summation and its library may be any."""
    wide = [node for node in context.tensors if context.evaluator.type(node).dtype == DTYPES["float64"]]
    ends = [node for node in context.nodes if node in context.elementwise_path and rounds(context, node)]
    for node in ends[::-1][:_MOST_ENDS] if wide else ():
        part = call("float32", substitute(node, {tensor: call("float32", tensor) for tensor in wide}))
        cost = 7.5 if node is context.tree else 8.5
        yield context.edit(node, part, cost, "intermediate precision", later("{subject} is computed in float32"))
