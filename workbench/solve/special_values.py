"""Which steps of a formula can make a NaN or an infinity, and from which inputs.

Such a value says almost nothing about its cause, so these are leads and never findings.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from workbench.case.dtypes import DTYPES, float_format
from workbench.edits.scene import Scene, family
from workbench.formula.noise.model import working_dtype
from workbench.formula.selection import blocks
from workbench.formula.spell import spell
from workbench.formula.tree import Node, call, constant, substitute, walk

_MOST_BLOCKS = 64  # of one step that are examined
_MOST_LEADS = 4
_EDGES = {
    "divide": "its divisor becomes zero",
    "rsqrt": "its operand becomes zero or negative",
    "sqrt": "its operand becomes negative",
    "log": "its operand becomes zero or negative",
    "power": "its base becomes negative",
    "arccos": "its operand passes 1",
    "arcsin": "its operand passes 1",
    "arctanh": "its operand reaches 1",
}


def _steps(scene: Scene) -> list[Node]:
    steps = (node for node in scene.nodes if family(node) in ("map", "sum", "product"))
    return [node for node in steps if scene.kind(node) == "float"]


def _values(scene: Scene, node: Node, most_blocks: int = _MOST_BLOCKS) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
    """A block at a time: the step's values and, if it works element by element, its operands'."""
    evaluator = scene.evaluator
    for _, block in itertools.islice(blocks(scene.shape(node), evaluator.block_size(node)), most_blocks):
        operands = [evaluator.operand(arg, block) for arg in node.args] if family(node) == "map" else []
        values, *operands = np.broadcast_arrays(evaluator.at(node, block), *operands)
        yield values, operands


def _example(scene: Scene, node: Node, operands: list[np.ndarray], where: np.ndarray) -> str:
    pairs = [(arg, values[where][0]) for arg, values in zip(node.args, operands) if arg.op != "constant"]
    given = " and ".join(dict.fromkeys(f"{scene.name(arg)} is {float(value):.6g}" for arg, value in pairs))
    return f" where {given}" if given else ""


def _name(scene: Scene, node: Node) -> str:
    """A step's own text where that is short, since "the result" would not say which step it is."""
    text = spell(node)
    return text if len(text) <= 60 and ";" not in text else scene.name(node)


def first_overflow(scene: Scene, dtype: np.dtype) -> tuple[Node, str] | None:
    """The first step whose real value is too large for a dtype, and an example of its operands."""
    for node in _steps(scene):
        for values, operands in _values(scene, node):
            if (over := np.isfinite(values) & (abs(values) > float_format(dtype).largest)).any():
                return node, _example(scene, node, operands, over)
    return None


def _first_special(scene: Scene, node: Node, most_blocks: int) -> tuple[float, str] | None:
    """A NaN or an infinity that this step makes, and does not only pass on."""
    for values, operands in _values(scene, node, most_blocks):
        made = ~np.isfinite(values)
        for operand in operands:
            made &= np.where(np.isnan(values), operand == operand, np.isfinite(operand))
        if operands and made.any():
            return float(values[made][0]), _example(scene, node, operands, made)
    return None


def _inputs(scene: Scene, node: Node) -> str:
    return ", ".join(part.get("name") for part in walk(node) if part in scene.tensors)


def _leads(scene: Scene) -> Iterator[str]:
    evaluator = scene.evaluator
    for node in scene.tensors:
        if any(not np.isfinite(values).all() for values, _ in _values(scene, node)):
            yield f"The input {scene.name(node)} holds NaN or infinity, and 0 times either is NaN."
    own = {tensor.dtype for tensor in evaluator.case.tensors.values()} & {DTYPES["float16"]}
    for dtype in (working_dtype(evaluator), *own):
        if (found := first_overflow(scene, dtype)) is not None:
            yield f"{_name(scene, found[0])} overflows {dtype.name}{found[1]}."
            break
    made = {node: special for node in _steps(scene) if (special := _first_special(scene, node, _MOST_BLOCKS))}
    for node, (value, example) in reversed(made.items()):
        yield f"{_name(scene, node)} is {value}{example}. The formula does not use that value, but a kernel might."
    yield from _from_padding(scene)
    for node in _steps(scene):
        if node.op in _EDGES and node not in made and (inputs := _inputs(scene, node.args[node.op == "divide"])):
            yield f"{_name(scene, node)} is not finite if {_EDGES[node.op]}, by rounding or a bad read of {inputs}."


def _from_padding(scene: Scene) -> Iterator[str]:
    """Lanes past the end of a tensor usually hold zeros, and a reduction spreads what they compute."""
    zeros = {node: call("broadcast_to", constant(0.0), shape=scene.shape(node)) for node in scene.tensors}
    reduced = set(walk(*(node for node in scene.nodes if scene.evaluator.terms(node) > 1)))
    made = {}
    for node in _steps(scene):
        if node in reduced and _inputs(scene, node):
            padded = substitute(node, zeros)
            if (found := _first_special(scene.of(padded), padded, 1)) is not None:
                made[node] = found[0]
    if made:
        steps = ", and ".join(f"{_name(scene, node)} is {value}" for node, value in list(made.items())[:2])
        yield f"If padding lanes hold 0 in place of {_inputs(scene, list(made)[:2][-1])}, then {steps} there."


def leads(scene: Scene) -> list[str]:
    return list(itertools.islice(_leads(scene), _MOST_LEADS))
