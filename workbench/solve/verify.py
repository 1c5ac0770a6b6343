"""Check a formula against every element of an output, a block at a time."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from workbench.case.dtypes import bits_of
from workbench.compare.distance import same_bits
from workbench.compare.parallel import in_parallel
from workbench.formula.bounds import Bounds, has_library_noise
from workbench.formula.evaluate import Evaluator
from workbench.formula.selection import Selection, blocks, pick, scattered
from workbench.formula.tree import GARBAGE, Node, walk
from workbench.formula.unknown import unknown

_EXAMPLES = 16  # from each block
_MOST_EXAMPLES = 2048
_LIBRARY_STEPS = 2


@dataclass
class Check:
    inexact: int = 0
    garbage: int = 0
    bad: int = 0  # beyond the usual noise
    wrong: int = 0  # beyond anything that a sound evaluation gives
    examples: list[np.ndarray] = field(default_factory=list)  # positions of bad elements, and of their neighbours

    def __iadd__(self, other: Check) -> Check:
        for count in ("inexact", "garbage", "bad", "wrong"):
            setattr(self, count, getattr(self, count) + getattr(other, count))
        self.examples += other.examples
        return self

    def positions(self) -> np.ndarray:
        every = np.concatenate([np.empty(0, int), *self.examples])
        if len(every) <= _MOST_EXAMPLES:
            return every
        quarter = _MOST_EXAMPLES // 4
        return np.concatenate([every[:quarter], every[:: len(every) // (2 * quarter)], every[-quarter:]])


def outside_bounds(
    evaluator: Evaluator,
    tree: Node,
    observed: np.ndarray,
    block: tuple[int, Selection],
    suspects: np.ndarray,
    typical: bool,
) -> np.ndarray:
    """Those of the suspects (flat indexes into a block) that a sound evaluation does not give."""
    start, selection = block
    bounds = Bounds(evaluator, typical=typical)
    if 3 * len(suspects) * evaluator.work(tree) > pick(observed, selection).size:
        return suspects[~bounds.admits(tree, selection, pick(observed, selection)).ravel()[suspects]]
    selection = scattered(observed.shape, start + suspects)
    return suspects[~bounds.admits(tree, selection, pick(observed, selection)).ravel()] if len(suspects) else suspects


def inexact_in(evaluator: Evaluator, tree: Node, observed: np.ndarray, selection: Selection) -> tuple[np.ndarray, int]:
    """Flat indexes of the elements that differ from the prediction, and how many have no prediction."""
    same, hidden = (
        same_bits(evaluator.stored(tree, selection), pick(observed, selection)),
        unknown(evaluator, tree, selection),
    )
    if hidden is not None:
        same |= hidden
    return np.empty(0, int) if same.all() else np.flatnonzero(~same), 0 if hidden is None else int(hidden.sum())


def _check_block(evaluator: Evaluator, tree: Node, observed: np.ndarray, block: tuple[int, Selection]) -> Check:
    evaluator = evaluator.fork()
    inexact, garbage = inexact_in(evaluator, tree, observed, block[1])
    if garbage and GARBAGE not in walk(tree):  # reads outside a storage, which explain nothing
        stray = np.flatnonzero(np.asarray(unknown(evaluator, tree, block[1])))
        return Check(len(stray), 0, len(stray), len(stray), [stray[:_EXAMPLES] + block[0]])
    if not len(inexact):
        return Check(garbage=garbage)
    suspects = inexact
    if has_library_noise(evaluator, tree):  # most elements are then a step or two out, which needs no bounds
        steps = bits_of(evaluator.stored(tree, block[1])) - bits_of(pick(observed, block[1])) + _LIBRARY_STEPS
        suspects = inexact[steps.ravel()[inexact] > 2 * _LIBRARY_STEPS]
    bad = outside_bounds(evaluator, tree, observed, block, suspects, typical=True)
    wrong = outside_bounds(evaluator, tree, observed, block, bad, typical=False) if evaluator.work(tree) > 1 else bad
    shown = bad if len(bad) else inexact[:1]
    breaks = np.flatnonzero(np.diff(shown) > 1)[:_EXAMPLES]
    firsts, lasts = shown[np.r_[0, breaks + 1]], shown[np.r_[breaks, -1]]
    near = (
        np.concatenate([firsts - 1, firsts, lasts, lasts + 1, shown[:: len(shown) // (4 * _EXAMPLES) + 1]]) + block[0]
    )
    return Check(len(inexact), garbage, len(bad), len(wrong), [np.unique(np.clip(near, 0, observed.size - 1))])


def verify(evaluator: Evaluator, tree: Node, observed: np.ndarray, advance: Callable[[float], object]) -> Check:
    """`advance` is told each further share of the elements that has been checked."""
    parts, total = list(blocks(observed.shape, evaluator.block_size(tree))), Check()
    jobs = ((evaluator, tree, observed, block) for block in parts)
    for check in in_parallel(_check_block, jobs, threads=evaluator.work(tree) == 1):  # BLAS has threads of its own
        total += check
        advance(1 / len(parts))
    return total
