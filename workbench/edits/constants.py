"""Constants solved from the data, and explained where they can be: the explanation is what predicts other inputs."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator

import numpy as np

from workbench.case.dtypes import bits_of, widen
from workbench.edits.invert import modular, most_shared, observed_at, required, simplest
from workbench.edits.scene import Edit, Scene, family, literal_cost
from workbench.formula.parse import expression
from workbench.formula.selection import scattered
from workbench.formula.spell import spell
from workbench.formula.tree import Node, call, constant, variable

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
    low, high = required(scene, node, positions)
    start, end, votes_for = most_shared(low, high)
    if not votes_for:
        return [], ""
    limit = "" if start == end else f"any value from {start:.10g} to {end:.10g} fits"
    if scene.kind(node) != "float":
        return [int(min(max(0, start), end))], limit
    if votes_for < 0.9 * np.isfinite(low).sum():  # noise from other steps: the ranges only nearly meet
        middles, widths = ((low + high) / 2)[np.isfinite(low)], (high - low)[np.isfinite(low)]
        sharp = middles[widths <= np.median(widths)]
        centre = float(np.median(sharp))
        spread = float(np.median(abs(sharp - centre)))
        near = [*simplest(centre - spread, centre + spread), float(np.float32(centre))]
        return [*simplest(start, end), *near], f"to within about {spread:.2g}"
    single = float(np.float32((start + end) / 2))
    return [*simplest(start, end), *([single] if start <= single <= end else [])], limit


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
    for node in _numbers(scene)[:8]:
        if node is not scene.tree:
            in_floats = any(scene.kind(user) == "float" for user in scene.users[node]) and scene.kind(node) == "int"
            for value in dict.fromkeys(_solve_as_float(scene, node) if in_floats else solve_value(scene, node)[0]):
                words = f"acts as {value!r}"
                yield scene.edit(node, constant(value), 10 + literal_cost(value), "wrong constant", words)


def _solve_as_float(scene: Scene, node: Node) -> list[int | float]:
    stand_in = constant(float(scene.evaluator.full(node)) + 2.0**-20)
    return solve_value(scene.of(scene.replaced({node: stand_in})), stand_in)[0]


def scaled(scene: Scene) -> Iterator[Edit]:
    """The result, or a tensor that goes into it, is off by a constant factor or term."""
    for node in (node for node in scene.spine if node is scene.tree or family(node) != "map" and scene.shape(node)):
        if scene.kind(node) == "bool" or not scene.shape(node) and scene.observed.size < 2:
            continue
        for op, marker, words in (("multiply", 1.0009765625, "is multiplied by"), ("add", 0.0009765625, "is off by")):
            stand_in = constant(marker if scene.kind(node) == "float" else 1 << 70)
            inner = scene.of(scene.replaced({node: call(op, node, stand_in)}))
            for value in dict.fromkeys(solve_value(inner, stand_in)[0]):
                cost = 11 + literal_cost(value)
                yield scene.edit(node, call(op, node, value), cost, "wrong constant", f"{words} {value!r}")
                if (
                    op == "multiply"
                    and 0 < abs(value) < 1
                    and math.isclose(1 / value, whole := round(1 / value), rel_tol=1e-5)
                ):
                    cost = 11 + literal_cost(whole)
                    yield scene.edit(
                        node, call("divide", node, whole), cost, "wrong constant", f"is divided by {whole}"
                    )


def constant_steps(scene: Scene) -> Iterator[Edit]:
    """A reduction comes to one value everywhere, such as a count that is really a length."""
    for node in (node for node in scene.spine if node.args and family(node) != "map" and node is not scene.tree):
        shape = scene.shape(node.args[0])
        lengths = {n: call("size", axis=axis, of=node.args[0]) for axis, n in enumerate(shape)}
        for value in solve_value(scene, node)[0]:
            new, cost = (lengths[int(value)], 8.0) if value in lengths else (constant(value), 11 + literal_cost(value))
            yield scene.edit(node, new, cost, "wrong constant", f"acts as {value!r}")


def filled(scene: Scene) -> Iterator[Edit]:
    """The wrong elements hold one value."""
    values = observed_at(scene, scene.wrong)
    patterns, first, counts = np.unique(bits_of(values), return_index=True, return_counts=True)
    if 2 * counts.max() >= len(values):
        value = widen(values)[first[counts.argmax()]].item()
        cost = 7 + (2 if abs(value) in (1, math.inf) or value != value else literal_cost(value))
        yield Edit(constant(value), cost, "wrong constant", f"the output is {value!r}")
    predicted = scene.evaluator.stored(scene.tree, scattered(scene.observed.shape, scene.wrong)).ravel()
    if np.array_equal(widen(predicted), -widen(values).astype(np.float64)):
        yield scene.edit(scene.tree, call("negative", scene.tree), 7, "wrong formula", "has the wrong sign")
