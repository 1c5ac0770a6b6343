"""Constants solved from the data, and explained where they can be: the explanation is what predicts other inputs."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Iterator

import numpy as np

from workbench.case.dtypes import bits_of, widen
from workbench.edits.fit import fitted_ranges
from workbench.edits.invert import modular, most_shared, observed_at, required, simplest
from workbench.edits.scene import Edit, Scene, family, literal_cost
from workbench.formula.elementwise import CONVERSIONS
from workbench.formula.parse import expression
from workbench.formula.selection import blocks, scattered
from workbench.formula.spell import spell
from workbench.formula.tree import Node, call, constant, variable, walk
from workbench.formula.windows import WINDOWED

_WRONG = "wrong constant"
_MOST_STEPS = 24
_OWN_TERMS = 9.5
_FEWEST_VOTES = 3  # a free constant fits one element whatever happened to it
_SLIPS = ("-s", "1 / s", "s * s", "sqrt(s)", "2 * s", "s / 2", "s + 1", "s - 1", "1 - s", "abs(s)", "ceil(s)")
_PAIRS = ("s * t", "s + t", "s / t", "s - t")
_SIZE_SLIPS = ("s - 1", "s + 1", *(f"-(-s // {b}) * {b}" for b in (8, 16, 32, 64, 128)), "s // 16 * 16")


def solve_value(scene: Scene, node: Node) -> tuple[list[int | float], str]:
    """Values that a scalar node may have acted as, the plainest first, and what the dump leaves open about it."""
    positions = scene.wrong[:48]
    if scene.kind(node) == "int" and (solved := modular(scene, node, positions)) is not None:
        values, known = solved
        bits = int(known.max())
        votes = Counter(values[known == bits].tolist())
        limit = f"only its low {bits} bits show in this dump" if bits < 64 else ""
        return [value for value, _ in votes.most_common(1) if bits], limit
    if scene.kind(node) == "float" and _is_below_a_move(scene, node):
        start = float(scene.evaluator.full(node))
        return _voted(*fitted_ranges(scene, node, lambda number: number, start, positions), whole=False)
    return _voted(*required(scene, node, positions), whole=scene.kind(node) != "float")


def _is_below_a_move(scene: Scene, node: Node) -> bool:
    """There, a node cannot take another value for each element of the output, which bisection needs."""
    return node in walk(*(other for other in scene.nodes if family(other) == "move"))


def _voted(low: np.ndarray, high: np.ndarray, *, whole: bool) -> tuple[list[int | float], str]:
    """The plainest values that lie in most of these ranges."""
    start, end, votes = most_shared(low, high)
    if not votes:
        return [], ""
    limit = "" if start == end else f"any value from {start:.10g} to {end:.10g} fits"
    if whole:
        return [int(min(max(0, start), end))], limit
    known = np.isfinite(low + high)
    if votes < 0.9 * known.sum():  # noise from other steps: the ranges only nearly meet
        middles, widths = ((low + high) / 2)[known], (high - low)[known]
        sharp = middles[widths <= np.median(widths)]
        centre = float(np.median(sharp))
        spread = float(np.median(abs(sharp - centre)))
        near = [*simplest(centre - spread, centre + spread), float(np.float32(centre))]
        return list(dict.fromkeys([*simplest(start, end), *near])), f"to within about {spread:.2g}"
    single = float(np.float32((start + end) / 2))
    return list(dict.fromkeys([*simplest(start, end), *[single] * (start <= single <= end)])), limit


def _explanations(scene: Scene, node: Node) -> Iterator[tuple[Node, float]]:
    others = [
        variable(name) for name, scalar in scene.evaluator.case.scalars.items() if isinstance(scalar.value, int | float)
    ]
    yield from ((expression(slip, s=node), 8.5) for slip in (_SIZE_SLIPS if node.op == "size" else _SLIPS))
    for other in others[:6] if node in scene.scalars else ():
        yield from ((expression(pair, s=node, t=other), 10.5) for pair in _PAIRS if other is not node)


def _numbers(scene: Scene) -> list[Node]:
    return [n for n in scene.nodes if n in scene.scalars or n.op in ("constant", "size") if scene.kind(n) != "bool"]


def related_scalars(scene: Scene) -> Iterator[Edit]:
    """A scalar acts as a simple function of itself."""
    for node in _numbers(scene):
        for new, cost in _explanations(scene, node):
            mechanism = "wrong attribute" if node in scene.scalars else "wrong constant"
            yield scene.edit(node, new, cost + 2 * (node.op == "constant"), mechanism, f"acts as {spell(new)}")


def solved_scalars(scene: Scene) -> Iterator[Edit]:
    """A scalar or a constant has a value that nothing else in the case accounts for."""
    if len(scene.wrong) < _FEWEST_VOTES:
        return
    for node in scene.first(_MOST_STEPS, _numbers(scene)):
        if node is scene.tree:
            continue
        in_floats = any(scene.kind(user) == "float" for user in scene.users[node]) and scene.kind(node) == "int"
        values = _solve_as_float(scene, node) if in_floats else solve_value(scene, node)[0]
        for value in dict.fromkeys(values):
            yield scene.edit(node, constant(value), _cost(value), _WRONG, f"acts as {value!r}")


def _solve_as_float(scene: Scene, node: Node) -> list[int | float]:
    stand_in = constant(float(scene.evaluator.full(node)) + 2.0**-20)
    return solve_value(scene.of(scene.replaced({node: stand_in})), stand_in)[0]


def solved_steps(scene: Scene) -> Iterator[Edit]:
    """A value anywhere in the formula is scaled, offset, clamped, or one constant everywhere."""
    positions = scene.wrong[:48]
    if len(positions) < _FEWEST_VOTES:
        return
    varying = [node for node in scene.nodes if not scene.is_scalar(node) and node.op not in CONVERSIONS]
    varying.sort(key=lambda node: (node not in scene.spine, node is not scene.tree and family(node) == "map"))
    for node in scene.first(_MOST_STEPS, [node for node in varying if scene.kind(node) != "bool"]):
        if node in scene.spine:
            yield from _by_inversion(scene, node, positions)
        elif scene.kind(node) == "float" and (family(node) != "move" or node.op in ("take", "take_along_axis")):
            yield from _by_fitting(scene, node, positions)


def _by_inversion(scene: Scene, node: Node, positions: np.ndarray) -> Iterator[Edit]:
    """Each result sees one value of the node, so that value can be worked out from it."""
    low, high = required(scene, node, positions)
    selection = scattered(scene.observed.shape, positions)
    own = np.broadcast_to(scene.evaluator.operand(node, selection).ravel(), len(positions)).astype(np.float64)
    whole = scene.kind(node) != "float"
    for value in _voted(low, high, whole=whole)[0]:
        yield from _constant_at(scene, node, value)
    for value in _voted(low - own, high - own, whole=whole)[0]:
        yield from _offset(scene, node, value)
    ratios = np.sort([low / own, high / own], axis=0)
    for value in _voted(*np.where(np.isfinite(ratios), ratios, np.nan), whole=False)[0]:
        yield from _scaled(scene, node, int(value) if whole and value % 1 == 0 else value)


def _by_fitting(scene: Scene, node: Node, positions: np.ndarray) -> Iterator[Edit]:
    _, block = next(blocks(scene.shape(node), 4096))
    sizes = abs(scene.evaluator.at(node, block))
    inside = float(np.median(sizes[np.isfinite(sizes)])) if np.isfinite(sizes).any() else 1.0
    forms = [
        (functools.partial(call, "add", node), 0.0, _offset),
        (functools.partial(call, "multiply", node), 1.0, _scaled),
        (functools.partial(call, "minimum", node), inside, _constant_at),
        (functools.partial(call, "maximum", node), -inside, _constant_at),
    ]
    for change, start, edits in forms:
        for value in _voted(*fitted_ranges(scene, node, change, start, positions), whole=False)[0]:
            yield from edits(scene, node, value)


def _in_own_terms(scene: Scene, value: float, forms: tuple[str, ...]) -> Iterator[Node]:
    """Simple functions of the case's scalars that have about this value. They hold on other inputs too."""
    for name, scalar in scene.evaluator.case.scalars.items():
        if isinstance(scalar.value, int | float) and scalar.value not in (0, 1):
            for node in (expression(form, s=variable(name)) for form in forms):
                if math.isclose(scene.evaluator.full(node), value, rel_tol=0.02):
                    yield node


def _offset(scene: Scene, node: Node, value: float) -> Iterator[Edit]:
    yield scene.edit(node, call("add", node, value), _cost_at(scene, node, value), _WRONG, f"is off by {value!r}")
    for term in _in_own_terms(scene, value, ("s", "-s")):
        yield scene.edit(node, call("add", node, term), _OWN_TERMS, "wrong formula", f"is off by {spell(term)}")


def _scaled(scene: Scene, node: Node, factor: float) -> Iterator[Edit]:
    options = [("multiply", constant(factor), _cost_at(scene, node, factor), _WRONG)]
    if 0 < abs(factor) < 1 and math.isclose(1 / factor, divisor := round(min(1 / factor, 1e15)), rel_tol=1e-5):
        options.append(("divide", constant(divisor), _cost_at(scene, node, divisor), _WRONG))
    for op, value in (("multiply", factor), ("divide", 1 / factor if factor else math.inf)):
        options += [(op, term, _OWN_TERMS, "wrong formula") for term in _in_own_terms(scene, value, ("s", "sqrt(s)"))]
    for op, term, cost, mechanism in options:
        verb = "multiplied" if op == "multiply" else "divided"
        yield scene.edit(node, call(op, node, term), cost, mechanism, f"is {verb} by {spell(term)}")


def _cost_at(scene: Scene, node: Node, value: float) -> float:
    return _cost(value) + (0 if node is scene.tree else 0.5)


def solved_fills(scene: Scene) -> Iterator[Edit]:
    """A convolution or an average pads with a constant other than zero. The result is linear in that constant."""
    positions = scene.wrong[:48]
    selection = scattered(scene.observed.shape, positions)
    for node in (node for node in scene.spine if node.op in WINDOWED and family(node) != "extreme"):
        at_0, at_1 = (scene.evaluator.operand(node.with_options(fill=fill), selection).ravel() for fill in (0, 1))
        fills = np.sort([(end - at_0) / (at_1 - at_0) for end in required(scene, node, positions)], axis=0)
        named = {s.value: variable(name) for name, s in scene.evaluator.case.scalars.items()}
        for value in _voted(*np.where(np.isfinite(fills), fills, np.nan), whole=False)[0]:
            new, cost = node.with_options(fill=named.get(value, value)), 8 if value in named else _cost(value)
            yield scene.edit(node, new, cost, "padding included", f"is padded with {value!r}")


def _cost(value: float) -> float:
    return 10 + literal_cost(value)


def _constant_at(scene: Scene, node: Node, value: float) -> Iterator[Edit]:
    cost, size = _cost_at(scene, node, value) - 1, abs(value)
    yield scene.edit(node, call("minimum", node, value), cost, "saturation", f"is held at or below {value!r}")
    yield scene.edit(node, call("maximum", node, value), cost, "saturation", f"is held at or above {value!r}")
    yield scene.edit(
        node, call("clip", node, -size, size), cost + 0.5, "saturation", f"is held within {size!r} of zero"
    )
    if node.args and family(node) != "map":  # a count, say, that is really a length
        lengths = {n: call("size", axis=axis, of=node.args[0]) for axis, n in enumerate(scene.shape(node.args[0]))}
        new, cost = (lengths[int(value)], 8.0) if value in lengths else (constant(value), cost + 2)
        yield scene.edit(node, new, cost, _WRONG, f"acts as {value!r}")


def filled(scene: Scene) -> Iterator[Edit]:
    """The wrong elements hold one value."""
    values = observed_at(scene, scene.wrong)
    patterns, first, counts = np.unique(bits_of(values), return_index=True, return_counts=True)
    if 2 * counts.max() >= max(len(values), 4):  # one value, written down, explains nothing
        value = widen(values)[first[counts.argmax()]].item()
        cost = 7 + (2 if abs(value) in (1, math.inf) or value != value else literal_cost(value))
        yield Edit(constant(value), cost, "wrong constant", f"the output is {value!r}")
    predicted = scene.evaluator.stored(scene.tree, scattered(scene.observed.shape, scene.wrong)).ravel()
    if np.array_equal(widen(predicted), -widen(values).astype(np.float64)):
        yield scene.edit(scene.tree, call("negative", scene.tree), 7, "wrong formula", "has the wrong sign")
