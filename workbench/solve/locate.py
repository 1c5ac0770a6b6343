"""Where in the formula an unexplained error enters, found by solving for the values of one step.

Solved values describe one dump and predict no other, so they are clues and never a finding.
"""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Iterator

import numpy as np

from workbench.case.dtypes import widen
from workbench.edits.context import EditContext
from workbench.edits.fit.tables import solved_values
from workbench.edits.fit.thresholds import block_sizes
from workbench.errors import InputError
from workbench.formula.primitives.reductions import matmul_operands
from workbench.formula.tree import Node
from workbench.messages import Message, first_few, later, listed, tr
from workbench.solve.candidate import Candidate
from workbench.solve.scope import context_of

_EQUATIONS = 8  # elements of the output for each value that is solved for
_MOST_WORK = 1 << 22
_MOST_STEPS = 8
_ROWS = 8
_MOST_TILES = 64
_FEW = 4  # terms
_LEFT = 1 / 16  # of a row's error, after which it counts as accounted for


def located(candidate: Candidate) -> Message | None:
    if "located" not in candidate.memo:
        candidate.memo["located"] = None
        context = context_of(candidate, candidate.sample.positions[candidate.bad])
        with contextlib.suppress(InputError), context.evaluator.refusing_huge_nodes():
            if context.kind(context.tree) == "float":
                statistic = next(_wrong_statistics(candidate, context), None)
                candidate.memo["located"] = statistic or _wrong_terms(context.before_moves)
    return candidate.memo["located"]


def _wrong_statistics(candidate: Candidate, context: EditContext) -> Iterator[Message]:
    """A small step, such as a row's sum, whose other values give the whole output. Later steps are tried first."""
    sample = candidate.sample
    if not sample.complete or context.evaluator.work(context.tree) * len(sample.positions) > _MOST_WORK:
        return
    most = len(sample.positions) // _EQUATIONS
    small = [
        node for node in context.nodes if context.kind(node) == "float" and 1 < math.prod(context.shape(node)) <= most
    ]
    last = [node for node in small if any(user not in small for user in context.users[node])]
    for node in last[::-1][:_MOST_STEPS]:
        right = widen(context.evaluator.full(node)).astype(np.float64)
        values = solved_values(context, node, sample.positions).reshape(right.shape)
        tree = context.replaced({node: context.evaluator.holding(values)})
        ratios = (values / right)[values != right]
        if len(ratios) and dataclasses.replace(candidate, tree=tree, memo={}).bad.sum() <= candidate.bad.sum() / 100:
            template = later(
                "The whole error can come from {subject}: the output fits if {count:,} of its {total:,} values are "
                "{low:.6g} to {high:.6g} times what they should be."
            )
            counts = {"count": len(ratios), "total": right.size}
            yield tr(template, subject=context.name(node), low=ratios.min(), high=ratios.max(), **counts)


def _wrong_terms(context: EditContext) -> Message | None:
    """In a last matrix product, a row of the output shows the weight of each of a few terms, or of each tile."""
    product, shape = context.tree, context.observed.shape
    if product.op != "matmul" or context.shape(product) != shape or len(shape) < 2:
        return None
    wrong = np.unique(context.wrong // shape[-1])
    rows = [tuple(map(int, np.unravel_index(row, shape[:-1]))) for row in wrong[:: len(wrong) // _ROWS + 1]]
    problems = {row: _terms_of_row(context, product, row) for row in rows}
    if not all(problems.values()):
        return None
    few = {row: _few_terms(*problem) for row, problem in problems.items()}
    if all(few.values()):
        template = later("{terms} in row {row}")
        places = [tr(template, terms=listed(map(str, terms)), row=row) for row, terms in few.items()]
        template = later(
            "In each wrong row that was examined, only these terms of {subject} have a wrong weight: {places}."
        )
        return tr(template, subject=context.name(product), places=first_few(places, 4, later("; ")))
    for size in block_sizes(8, context.evaluator.terms(product) - 1)[::-1]:
        factors = [_factors_of_tiles(size, *problem) for problem in problems.values()]
        if all(factors):
            template = later(
                "In each wrong row that was examined, the tiles of {size} terms of {subject} are right, but are added "
                "with wrong factors: {factors} in row {row}."
            )
            shown = first_few([f"{factor:.3g}" for factor in factors[0]], 8)
            return tr(template, size=size, subject=context.name(product), factors=shown, row=rows[0])
    return None


def _terms_of_row(context: EditContext, product: Node, row: tuple[int, ...]) -> list[np.ndarray]:
    """The row's weights, the vectors that they weigh, and what the kernel gave. Empty unless all are finite."""
    width = context.observed.shape[-1]
    if context.evaluator.terms(product) * width > _MOST_WORK or len(context.shape(product.args[1])) < 2:
        return []
    a, b = matmul_operands(context.evaluator.call(product, (*(range(i, i + 1) for i in row), range(width))))
    parts = [widen(part).astype(np.float64) for part in (a.ravel(), b.reshape(b.shape[-2:]), context.observed[row])]
    return parts if all(np.isfinite(part).all() for part in parts) else []


def _left_by(basis: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The factors of the basis rows that come nearest to the values, and what they leave."""
    factors = np.linalg.lstsq(basis.T, values.T)[0].T
    return factors, values - factors @ basis


def _few_terms(weights: np.ndarray, vectors: np.ndarray, actual: np.ndarray) -> list[int]:
    """Chosen one at a time. The row as a whole may be scaled too, since a softmax divides by its sum."""
    right, chosen = weights @ vectors, list[int]()
    while len(chosen) < min(len(actual) // _EQUATIONS, _FEW):
        basis = np.vstack([right, vectors[chosen]])
        directions, error = _left_by(basis, vectors)[1], _left_by(basis, actual)[1]
        likeness = abs(directions @ error) / (np.linalg.norm(directions, axis=1) + 1e-9 * np.linalg.norm(right))
        chosen.append(int(np.nanargmax(likeness)))
        if _is_accounted_for(np.vstack([right, vectors[chosen]]), actual, right):
            return sorted(chosen)
    return []


def _factors_of_tiles(size: int, weights: np.ndarray, vectors: np.ndarray, actual: np.ndarray) -> list[float]:
    tiles = np.add.reduceat(weights[:, None] * vectors, range(0, len(weights), size))
    if len(tiles) > min(len(actual) // 4, _MOST_TILES) or not _is_accounted_for(tiles, actual, weights @ vectors):
        return []
    return _left_by(tiles, actual)[0].tolist()


def _is_accounted_for(basis: np.ndarray, actual: np.ndarray, right: np.ndarray) -> bool:
    """A row that is only scaled has no direction of its own to account for, so that part of its error is left out."""
    error = _left_by(right[None], actual)[1]
    return bool(np.linalg.norm(_left_by(basis, actual)[1]) < _LEFT * np.linalg.norm(error))
