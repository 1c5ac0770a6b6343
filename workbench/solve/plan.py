"""Which stages of edits a candidate is offered, and in which order."""

from __future__ import annotations

from workbench.check.calibrate import nested_reductions
from workbench.edits import stages
from workbench.edits.context import Edit
from workbench.edits.stages import Stage
from workbench.formula.language import FUNCTIONS
from workbench.formula.noise.model import Practice, working_dtype
from workbench.formula.noise.sums import SHORT_CHAIN, is_matrix_product, state_updates
from workbench.formula.tree import Node, walk
from workbench.solve.accept import MOST_FAULTS
from workbench.solve.candidate import Candidate
from workbench.solve.score import MARGIN

LIKELY_STAGES = 3  # of a deep formula
_NARROW = Practice.NARROW_OPERANDS | Practice.REFERENCE_STEPS
_ROUNDINGS = {"intermediate precision", "reduced mantissa", "flushed subnormals", "unstable formula"}
_LONG_SUM = 8192  # in a shorter sum, one term more or less stands out from the noise


def stages_for(candidate: Candidate, extra: Stage) -> list[Stage]:
    """`extra` edits the whole formula, and comes from outside."""
    if not candidate.bad.any():
        return _for_the_last_bits(candidate)
    if len(candidate.faults) >= MOST_FAULTS:
        return []
    roundings = [*([] if candidate.edits else stages.SOUND), *stages.WHOLE_FORMULA, *extra, *stages.CONVERSIONS]
    return _in_small_stages(candidate, roundings) if candidate.is_deep else _in_large_stages(roundings)


def _in_large_stages(roundings: Stage) -> list[Stage]:
    """Where edits are quick to try, rivals are tried together, so that the shortest of them wins."""
    return [
        roundings + stages.STORAGE + stages.IDENTITIES + stages.STEPS,
        stages.SOME_STEPS + stages.REDUCTIONS + stages.MERGES,
        stages.OPERANDS,
        stages.INDEX_MAPS + stages.SEVERAL_PLACES,
        stages.FREE_CONSTANTS + stages.RARE_PRECISIONS + stages.PARTIAL,
    ]


def _in_small_stages(candidate: Candidate, roundings: Stage) -> list[Stage]:
    """The size of the errors says whether a rounding is the likelier cause."""
    mistakes = [stages.STEPS, stages.OPERANDS, stages.MERGES]
    if candidate.bad.mean() < 0.9:  # what spares many elements is most often a matter of position
        mistakes = [stages.OPERANDS + stages.LEFT_OUT, stages.STEPS, stages.MERGES]
    return [
        *([roundings, *mistakes] if candidate.has_small_errors else [*mistakes, roundings]),
        stages.STORAGE,
        stages.FREE_CONSTANTS,
        (stages.SOME_STEPS if candidate.has_small_errors else []) + stages.REDUCTIONS,
        stages.RARE_OPERANDS + stages.SEVERAL_PLACES,
        stages.INDEX_MAPS,
        stages.PARTIAL,
        stages.IDENTITIES,
        stages.RARE_PRECISIONS + ([] if candidate.has_small_errors else stages.SOME_STEPS),
    ]


def _for_the_last_bits(candidate: Candidate) -> list[Stage]:
    evaluator, tree = candidate.sample.evaluator, candidate.tree
    if nested_reductions(evaluator, tree) > 2 and Practice.NARROW_OPERANDS in candidate.practices:
        return [stages.UNDER_NARROW_OPERANDS]
    # No evaluation gives every bit of a sum of a library's results. A fault can then hide only behind a practice.
    summed = [arg for node in walk(tree) if evaluator.terms(node) > 1 for arg in node.args]
    can_be_exact = not _has_library_function(summed)
    # Nor is it worth seeking the order of a long sum that only tips a few roundings of a correct, narrow output.
    is_narrow = evaluator.output.dtype != working_dtype(evaluator)
    only_tips = is_narrow and not candidate.edits and evaluator.work(tree) > SHORT_CHAIN
    if (only_tips or not can_be_exact) and not candidate.practices:
        return []
    found = [stages.SOUND] if can_be_exact else []
    if candidate.is_deep and candidate.edits:
        # Where a formula cancels, only the right order of its sums proves it.
        cancels = candidate.edits[-1].mechanism == "unstable formula"
        return [*found, stages.ORDERS] if cancels else found
    # In an output of full width, a library function's error hides any rounding that stays within the noise.
    hidden = _has_library_function([tree]) and evaluator.output.dtype == working_dtype(evaluator)
    hidden = hidden and Practice.NARROW_OPERANDS not in candidate.practices
    if not hidden and candidate.loss.sum() >= MARGIN:
        found.append(stages.ROUNDINGS)
    if evaluator.work(tree) >= _LONG_SUM and len(candidate.edits) < 2:
        found.append(stages.HIDDEN_BY_LENGTH)
    return found


def without_permitted_roundings(candidate: Candidate, edits: list[Edit]) -> list[Edit]:
    """Where a correct kernel rounds to 16 bits, a rounding of that size on the way there is not held against it."""
    if candidate.bad.any() or not any(practice in _NARROW for practice in candidate.practices):
        return edits
    tree = candidate.tree
    operands = [arg for node in filter(is_matrix_product, walk(tree)) for arg in node.args]
    operands += state_updates(candidate.sample.evaluator, tree)
    permitted = set(walk(tree) if Practice.REFERENCE_STEPS in candidate.practices else walk(*operands))
    return [
        edit
        for edit in edits
        if edit.mechanism not in _ROUNDINGS or edit.changes and permitted.isdisjoint(edit.changes)
    ]


def _has_library_function(trees: list[Node]) -> bool:
    return any(node.op in FUNCTIONS and FUNCTIONS[node.op].ulps > 2 for node in walk(*trees))
