"""Constants solved from the data, and explained where they can be: the explanation is what predicts other inputs."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from workbench.case.dtypes import bits_of, widen
from workbench.edits.context import Edit, EditContext, Site, literal_cost, nested, used_by
from workbench.edits.fit.invert import modular, most_shared, observed_at, required, simplest
from workbench.edits.fit.newton import fitted_ranges, scanned
from workbench.edits.fit.thresholds import block_sizes
from workbench.formula.evaluation.selection import blocks, scattered
from workbench.formula.language import family
from workbench.formula.parse import expression
from workbench.formula.primitives.elementwise import CONVERSIONS
from workbench.formula.primitives.windows import WINDOWED
from workbench.formula.text import to_text
from workbench.formula.tree import Node, call, constant, variable, walk
from workbench.messages import later, tr
from workbench.rules import priors

_WRONG = "wrong constant"
_MOST_STEPS = 24
_OWN_TERMS = 9.5
_MOST_TIMES = 16
_FEWEST_VOTES = 3  # a free constant fits one element whatever happened to it
_OF_ITSELF = ("-s", "1 / s", "s * s", "sqrt(s)", "2 * s", "s / 2", "s + 1", "s - 1", "1 - s", "abs(s)", "ceil(s)")
_PAIRS = ("s * t", "s + t", "s / t", "s - t")
_OF_A_SIZE = ("s - 1", "s + 1", *(f"-(-s // {b}) * {b}" for b in block_sizes(8, 128)), "s // 16 * 16")


def solve_value(context: EditContext, node: Node) -> tuple[list[int | float], str]:
    """Values that a scalar node may have acted as, the plainest first, and what the dump leaves open about it."""
    positions = context.wrong[:48]
    if context.kind(node) == "int" and (solved := modular(context, node, positions)) is not None:
        values, known = solved
        bits = int(known.max())
        votes = Counter(values[known == bits].tolist())
        limit = tr("only its low {bits} bits show in this dump", bits=bits) if bits < 64 else ""
        return [value for value, _ in votes.most_common(1) if bits], limit
    is_in_an_angle = node in walk(*(other for other in context.nodes if other.op in ("sin", "cos")))
    if context.kind(node) == "float" and (is_in_an_angle or _is_below_a_move(context, node)):
        start = float(context.evaluator.full(node))
        if is_in_an_angle:
            start = scanned(context, node, start, positions)
        return _voted(*fitted_ranges(context, node, lambda number: number, start, positions), whole=False)
    return _voted(*required(context, node, positions), whole=context.kind(node) != "float")


def _is_below_a_move(context: EditContext, node: Node) -> bool:
    """There, a node cannot take another value for each element of the output, which bisection needs."""
    return node in walk(*(other for other in context.nodes if family(other) == "move"))


ACTS_AS = later("{subject} acts as {value}")
OFF_BY = later("{subject} is off by {value}")
SCALED = {"multiply": later("{subject} is multiplied by {value}"), "divide": later("{subject} is divided by {value}")}


def _voted(low: np.ndarray, high: np.ndarray, *, whole: bool) -> tuple[list[int | float], str]:
    """The plainest values that lie in most of these ranges."""
    start, end, votes = most_shared(low, high)
    if not votes:
        return [], ""
    limit = "" if start == end else tr("any value from {start:.10g} to {end:.10g} fits", start=start, end=end)
    if whole:
        return [int(min(max(0, start), end))], limit
    values = [*simplest(start, end)]
    known = np.isfinite(low + high)
    if votes < 0.9 * known.sum():  # noise from other steps: the ranges only nearly meet
        middles, widths = ((low + high) / 2)[known], (high - low)[known]
        sharp = middles[widths <= np.median(widths)]
        centre = float(np.median(sharp))
        spread = float(np.median(abs(sharp - centre)))
        values += [*simplest(centre - spread, centre + spread), float(np.float32(centre))]
        limit = tr("to within about {spread:.2g}", spread=spread)
    elif start <= (single := float(np.float32((start + end) / 2))) <= end:
        values.append(single)
    return list(dict.fromkeys(values)), limit


def _explanations(context: EditContext, node: Node) -> Iterator[tuple[Node, float]]:
    yield from ((expression(form, s=node), 8.5) for form in (_OF_A_SIZE if node.op == "size" else _OF_ITSELF))
    if node.op == "constant":
        yield constant(0), 4 if math.isinf(node.get("value")) else 6  # masks often fill with zero by mistake
    if node in context.scalars:
        for other in context.given_numbers[:6]:
            yield from ((expression(pair, s=node, t=other), 10.5) for pair in _PAIRS if other is not node)


def _numbers(context: EditContext) -> list[Node]:
    """The scalars and constants, and what a host works out from them."""
    single = [node for node in context.nodes if context.is_scalar(node) and context.kind(node) != "bool"]
    given = [node for node in single if node in context.scalars or node.op in ("constant", "size")]
    final = [node for node in single if any(context.shape(user) for user in context.users[node])]
    return list(
        dict.fromkeys([*given, *(node for node in final if family(node) == "map" and node.op not in CONVERSIONS)])
    )


def related_scalars(context: EditContext) -> Iterator[Edit]:
    """A scalar acts as a simple function of itself."""
    numbers = set(_numbers(context))
    for site in (site for site in context.sites if site.node in numbers):
        node = site.node
        for new, cost in _explanations(context, node):
            mechanism = "wrong attribute" if node in context.scalars else "wrong constant"
            cost += 2 * (node.op == "constant")
            value = (
                widen(context.evaluator.full(new)).item() if node.op == "constant" else to_text(new, context.own_names)
            )
            yield context.edit(site, new, cost, mechanism, ACTS_AS, value=value)


def solved_scalars(context: EditContext) -> Iterator[Edit]:
    """A scalar or a constant has a value that nothing else in the case accounts for."""
    if len(context.wrong) >= _FEWEST_VOTES:
        numbers = [node for node in _numbers(context) if node is not context.tree]
        yield from context.at_each(context.first(_MOST_STEPS, numbers), _solved_scalar)


def _solved_scalar(context: EditContext, node: Node) -> Iterator[Edit]:
    # A whole number in float arithmetic may act as any number there. Where it is also an index, it stays.
    users = [user for user in context.users[node] if family(user) == "map" and context.kind(user) == "float"]
    in_floats = context.kind(node) == "int" and bool(users)

    def changes(new: Node) -> dict[Node, Node]:
        return nested(used_by(users, node, new)) if in_floats else {node: new}

    if in_floats:
        stand_in = constant(float(context.evaluator.full(node)) + 2.0**-20)
        values = solve_value(context.of(context.replaced(changes(stand_in))), stand_in)[0]
    else:
        values = solve_value(context, node)[0]
    is_one_of_its_uses = in_floats and len(users) == 1 and len(context.users[node]) > 1
    site = Site(node, users[0]) if is_one_of_its_uses else Site(node)
    for value in dict.fromkeys(values):
        options = [(constant(value), _cost(value)), *((count, _OWN_TERMS + 1) for count in _counts(context, value))]
        for new, cost in options:
            yield replace(context.edit(site, new, cost, _WRONG, ACTS_AS, value=to_text(new)), changes=changes(new))


def _counts(context: EditContext, value: float) -> Iterator[Node]:
    """Small multiples of a mask's count that have this value. A loss is often divided by the wrong count."""
    for mask in (node for node in context.tensors if context.can_hold(node)):
        values = context.evaluator.full(mask)
        if (count := np.count_nonzero(values)) > _MOST_TIMES and count == np.count_nonzero(values == 1):
            times = round(min(abs(value) / count, 2 * _MOST_TIMES))
            if 1 <= times <= _MOST_TIMES and math.isclose(times * count, value, rel_tol=1e-4):
                yield call("sum", mask) if times == 1 else call("multiply", times, call("sum", mask))


def solved_steps(context: EditContext) -> Iterator[Edit]:
    """A value anywhere in the formula is scaled, offset, clamped, or one constant everywhere."""
    if len(context.wrong) < _FEWEST_VOTES:
        return
    varying = [node for node in context.nodes if not context.is_scalar(node) and node.op not in CONVERSIONS]
    varying.sort(
        key=lambda node: (node not in context.elementwise_path, node is not context.tree and family(node) == "map")
    )
    numeric = [node for node in varying if context.kind(node) != "bool"]
    yield from context.at_each(context.first(_MOST_STEPS, numeric), _solved_step)


def _solved_step(context: EditContext, node: Node) -> Iterator[Edit]:
    positions = context.wrong[:48]
    if node in context.elementwise_path and not _is_below_a_move(context, node):
        yield from _by_inversion(context, node, positions)
    elif context.kind(node) == "float" and (family(node) != "move" or node.op in ("take", "take_along_axis")):
        yield from _by_fitting(context, node, positions)
    elif context.kind(node) == "int" and _only_enters_floats(context, node):
        shifted = functools.partial(call, "add", node)
        for value in _voted(*fitted_ranges(context, node, shifted, 0.0, positions), whole=False)[0]:
            yield from _offset(context, node, int(value) if value % 1 == 0 else value)


def _only_enters_floats(context: EditContext, node: Node) -> bool:
    """As the codes of quantised data do."""
    return all(family(user) in ("map", "product") and context.kind(user) == "float" for user in context.users[node])


def _by_inversion(context: EditContext, node: Node, positions: np.ndarray) -> Iterator[Edit]:
    """Each result sees one value of the node, so that value can be worked out from it."""
    low, high = required(context, node, positions)
    selection = scattered(context.observed.shape, positions)
    own = np.broadcast_to(context.evaluator.operand(node, selection).ravel(), len(positions)).astype(np.float64)
    whole = context.kind(node) != "float"
    for value in _voted(low, high, whole=whole)[0]:
        yield from _constant_at(context, node, value)
    for value in _voted(low - own, high - own, whole=whole)[0]:
        yield from _offset(context, node, value)
    ratios = np.sort([low / own, high / own], axis=0)
    for value in _voted(*np.where(np.isfinite(ratios), ratios, np.nan), whole=False)[0]:
        yield from _scaled(context, node, int(value) if whole and value % 1 == 0 else value)
    if not whole and context.dtype.itemsize == 1:
        yield from _by_coarse_results(context, node, positions)


def _by_coarse_results(context: EditContext, node: Node, wrong: np.ndarray) -> Iterator[Edit]:
    """A result of 8 bits leaves a wide range for a factor, so the elements that are right have to narrow it too."""
    size = context.observed.size
    positions = np.union1d(wrong, np.arange(0, size, size // 512 + 1))
    own = context.evaluator.operand(node, scattered(context.observed.shape, positions)).ravel()
    divisors = np.sort([own / end for end in required(context, node, positions)], axis=0)
    for value in _voted(*np.where(np.isfinite(divisors), divisors, np.nan), whole=False)[0]:
        new = call("divide", node, value)
        yield context.edit(node, new, _cost_at(context, node, value), _WRONG, SCALED["divide"], value=value)


def _by_fitting(context: EditContext, node: Node, positions: np.ndarray) -> Iterator[Edit]:
    _, block = next(blocks(context.shape(node), 4096))
    sizes = abs(context.evaluator.at(node, block))
    inside = float(np.median(sizes[np.isfinite(sizes)])) if np.isfinite(sizes).any() else 1.0
    forms = [
        (functools.partial(call, "add", node), 0.0, _offset),
        (functools.partial(call, "multiply", node), 1.0, _scaled),
        (functools.partial(call, "minimum", node), inside, _constant_at),
        (functools.partial(call, "maximum", node), -inside, _constant_at),
    ]
    for change, start, edits in forms:
        for value in _voted(*fitted_ranges(context, node, change, start, positions), whole=False)[0]:
            yield from edits(context, node, value)


def _in_own_terms(context: EditContext, value: float, forms: tuple[str, ...]) -> Iterator[Node]:
    """Simple functions of the case's scalars that have about this value. They hold on other inputs too."""
    for scalar in context.given_numbers:
        if context.evaluator.full(scalar) not in (0, 1):
            for node in (expression(form, s=scalar) for form in forms):
                if math.isclose(context.evaluator.full(node), value, rel_tol=0.02):
                    yield node


def _offset(context: EditContext, node: Node, value: float) -> Iterator[Edit]:
    yield context.edit(node, call("add", node, value), _cost_at(context, node, value), _WRONG, OFF_BY, value=value)
    for term in _in_own_terms(context, value, ("s", "-s")):
        yield context.edit(node, call("add", node, term), _OWN_TERMS, "wrong formula", OFF_BY, value=to_text(term))


def _scaled(context: EditContext, node: Node, factor: float) -> Iterator[Edit]:
    is_added = family(node) in ("sum", "product") or any(user.op == "add" for user in context.users[node])
    # A whole multiple of what is added is usually that value added once by each part of the work.
    mechanism = "applied twice" if is_added and factor in priors.CORE_COUNTS else _WRONG
    options = [("multiply", constant(factor), _cost_at(context, node, factor), mechanism)]
    if 0 < abs(factor) < 1 and math.isclose(1 / factor, divisor := round(min(1 / factor, 1e15)), rel_tol=1e-5):
        options.append(("divide", constant(divisor), _cost_at(context, node, divisor), _WRONG))
    for op, value in (("multiply", factor), ("divide", 1 / factor if factor else math.inf)):
        options += [(op, term, _OWN_TERMS, "wrong formula") for term in _in_own_terms(context, value, ("s", "sqrt(s)"))]
    if math.isclose(abs(math.log(abs(factor) or 1)), -math.log(math.log(2)), rel_tol=1e-3):  # the wrong base
        options.append(("divide" if factor > 1 else "multiply", call("log", 2), _OWN_TERMS, "wrong formula"))
    for op, term, cost, mechanism in options:
        yield context.edit(node, call(op, node, term), cost, mechanism, SCALED[op], value=to_text(term))


def _cost_at(context: EditContext, node: Node, value: float) -> float:
    return _cost(value) + (0 if node is context.tree else 0.5)


def solved_fills(context: EditContext) -> Iterator[Edit]:
    """A convolution or an average pads with a constant other than zero. The result is linear in that constant."""
    positions = context.wrong[:48]
    selection = scattered(context.observed.shape, positions)
    for node in (node for node in context.elementwise_path if node.op in WINDOWED and family(node) != "extreme"):
        at_0, at_1 = (context.evaluator.operand(node.with_options(fill=fill), selection).ravel() for fill in (0, 1))
        fills = np.sort([(end - at_0) / (at_1 - at_0) for end in required(context, node, positions)], axis=0)
        named = {s.value: variable(name) for name, s in context.evaluator.case.scalars.items()}
        for value in _voted(*np.where(np.isfinite(fills), fills, np.nan), whole=False)[0]:
            new = node.with_options(fill=named.get(value, value))
            cost = 8 if value in named else _cost(value)
            yield context.edit(
                node, new, cost, "padding included", later("{subject} is padded with {value}"), value=value
            )


def _cost(value: float) -> float:
    return 10 + literal_cost(value)


def _constant_at(context: EditContext, node: Node, value: float) -> Iterator[Edit]:
    edit = functools.partial(context.edit, node, value=value)
    cost = _cost_at(context, node, value) - 1
    for op, reduction, summary in (
        ("minimum", "min", later("{subject} is clamped to at most {value}")),
        ("maximum", "max", later("{subject} is clamped to at least {value}")),
    ):
        if node.op == reduction:
            yield edit(call(op, node, value), cost - 1, "padding included", later("{subject} starts from {value}"))
        else:
            yield edit(call(op, node, value), cost, "saturation", summary)
    if value:
        summary = later("{subject} is clamped to between -{value} and {value}")
        yield edit(call("clip", node, -abs(value), abs(value)), cost + 0.5, "saturation", summary, value=abs(value))
    if node.args and family(node) != "map":
        lengths = {n: call("size", axis=axis, of=node.args[0]) for axis, n in enumerate(context.shape(node.args[0]))}
        if value in lengths:  # a count of some terms, say, that counts them all
            yield edit(lengths[int(value)], 8, "terms miscounted", ACTS_AS)
        else:
            yield edit(constant(value), cost + 2, _WRONG, ACTS_AS)


def filled(context: EditContext) -> Iterator[Edit]:
    """The wrong elements hold one value."""
    values = observed_at(context, context.wrong)
    patterns, first, counts = np.unique(bits_of(values), return_index=True, return_counts=True)
    # One value, written down, explains nothing. Zero is always proposed, by `old_contents`.
    if 2 * counts.max() >= max(len(values), 4) and patterns[counts.argmax()]:
        value = widen(values)[first[counts.argmax()]].item()
        cost = 7 + (2 if abs(value) in (1, math.inf) or value != value else literal_cost(value))
        yield Edit(constant(value), cost, "wrong constant", tr("the output is {value}", value=value))
    predicted = context.evaluator.stored(context.tree, scattered(context.observed.shape, context.wrong)).ravel()
    if np.array_equal(widen(predicted), -widen(values).astype(np.float64)):
        summary = later("{subject} has the wrong sign")
        yield context.edit(context.tree, call("negative", context.tree), 7, "wrong formula", summary)
