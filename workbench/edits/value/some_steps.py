"""Some of a formula's steps are kept in the 16-bit type of its tensors, as when a kernel is built from smaller ones."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from workbench.compare.distance import ulps
from workbench.edits.context import Edit, EditContext
from workbench.edits.fit.invert import observed_at
from workbench.edits.value.rewrites import equal_forms
from workbench.edits.value.steps import changes, rounds, working_floats
from workbench.formula.evaluation.selection import scattered
from workbench.formula.tree import Node, call, rebuild
from workbench.messages import listed, tr

_TRY_ALL = 6  # steps, up to which every subset is tried
_MOST_STEPS = 16
_MOST_TIED = 4  # a few rounded statistics cannot show which roundings came before them


def some_steps(context: EditContext) -> Iterator[Edit]:
    dtype = working_floats(context)[0]
    if all(tensor.dtype.name != dtype for tensor in context.evaluator.case.tensors.values()):
        return
    for form in (Edit(context.tree, 0, "", tr("")), *equal_forms(context)):
        rewritten = context.of(form.tree)
        steps = [node for node in rewritten.nodes if _can_be_narrowed(rewritten, node, dtype)]
        steps = context.first(_MOST_STEPS, steps)
        for rank, chosen in enumerate(_best_subsets(rewritten, steps, dtype)):
            names = listed(rewritten.name(step) for step in steps if step in chosen)
            summary = tr("these are rounded to {dtype}: {steps}", dtype=dtype, steps=names)
            if form.cost:
                summary = tr("{cause}, and {other}", cause=form.summary, other=summary)
            cost = 4 + form.cost / 2 + len(steps) + rank / 4  # one bit says whether each step is rounded
            yield Edit(_rounded(form.tree, chosen, dtype), cost, "intermediate precision", summary)


def _can_be_narrowed(context: EditContext, node: Node, dtype: str) -> bool:
    if node.op == "size" or node in context.scalars:
        return any(rounds(context, user) for user in context.users[node]) and changes(context, node, dtype)
    return rounds(context, node) and node is not context.tree


def _rounded(tree: Node, chosen: frozenset[Node], dtype: str) -> Node:
    return rebuild(tree, lambda old, new: call(dtype, new) if old in chosen else new)


def _best_subsets(context: EditContext, steps: list[Node], dtype: str) -> list[frozenset[Node]]:
    """The sets of steps whose rounding gives the most elements exactly, if that is nearly all; the smallest first."""
    others = np.random.default_rng(0).integers(0, context.observed.size, len(context.wrong) + 32)
    positions = np.union1d(context.wrong, others)
    selection, actual = scattered(context.observed.shape, positions), observed_at(context, positions)
    misses: dict[frozenset[Node], tuple[float, int]] = {}

    def misfit(chosen: frozenset[Node]) -> tuple[float, int]:
        if chosen not in misses:
            predicted = context.evaluator.stored(_rounded(context.tree, chosen, dtype), selection).ravel()
            misses[chosen] = float((ulps(predicted, actual) > 0).mean()), len(chosen)
        return misses[chosen]

    if len(steps) <= _TRY_ALL:
        sizes = range(len(steps) + 1)
        starts = [min((frozenset(some) for n in sizes for some in itertools.combinations(steps, n)), key=misfit)]
    else:
        starts = [frozenset(), frozenset(steps)]
    for best in starts:
        previous = None
        while best != previous:
            previous = best
            best = min([best, *(best ^ {step} for step in steps)], key=misfit)
    fewest = min(share for share, _ in misses.values())
    tied = [chosen for chosen in sorted(misses, key=misfit) if misses[chosen][0] == fewest <= 0.1]
    return tied[:_MOST_TIED] if all(tied) else []
