"""Check every element of an output, a block at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from workbench.check.elements import Checker, Element
from workbench.check.quick import QuickCheck
from workbench.compare.parallel import in_parallel
from workbench.formula.evaluation.selection import Selection, blocks, pick
from workbench.formula.noise.sums import is_matrix_product
from workbench.formula.tree import walk

_EXAMPLES = 16  # from each block
_MOST_EXAMPLES = 2048


@dataclass
class Tally:
    noise: int = 0
    wrong: int = 0
    unknown: int = 0
    examples: list[np.ndarray] = field(default_factory=list)  # positions of wrong elements, and of their neighbours

    @staticmethod
    def of(classes: np.ndarray) -> Tally:
        if not classes.any():
            return Tally()
        noise, wrong, unknown = (int(np.count_nonzero(classes == kind)) for kind in list(Element)[1:])
        return Tally(noise, wrong, unknown)

    def positions(self) -> np.ndarray:
        every = np.concatenate([np.empty(0, int), *self.examples])
        if len(every) <= _MOST_EXAMPLES:
            return every
        quarter = _MOST_EXAMPLES // 4
        return np.concatenate([every[:quarter], every[:: len(every) // (2 * quarter)], every[-quarter:]])


def block_classes(checker: Checker, block: Selection, quick: QuickCheck | None = None) -> np.ndarray:
    return (quick or checker).fork().classes(block, pick(checker.survey.observed, block)).ravel()


def _blocks(checker: Checker) -> list[tuple[int, Selection]]:
    observed = checker.survey.observed
    return list(blocks(observed.shape, checker.evaluator.block_size(checker.tree))) if observed.size else []


def _each_block(checker: Checker, function: Callable) -> Iterator:
    threads = not any(map(is_matrix_product, walk(checker.tree)))  # BLAS has threads of its own
    return in_parallel(function, ((checker, *block) for block in _blocks(checker)), threads=threads)


def all_classes(checker: Checker) -> np.ndarray:
    """An `Element` for each element, in the output's shape."""
    parts = _each_block(checker, lambda checker, start, block: block_classes(checker, block))
    return np.concatenate([np.empty(0, np.int8), *parts]).reshape(checker.survey.observed.shape)


def tally(checker: Checker, advance: Callable[[float], object] = lambda share: None, *, exactly: bool = False) -> Tally:
    """`advance` is told each further share that is checked. Without `exactly`, exact elements may count as noise."""
    total, count = Tally(), len(_blocks(checker))
    for part in _each_block(checker, partial(_tally_block, None if exactly else QuickCheck.of(checker))):
        total.noise += part.noise
        total.wrong += part.wrong
        total.unknown += part.unknown
        total.examples += part.examples
        advance(1 / count)
    return total


def _tally_block(quick: QuickCheck | None, checker: Checker, start: int, block: Selection) -> Tally:
    classes = block_classes(checker, block, quick)
    counted = Tally.of(classes)
    if not counted.wrong and (quick or not counted.noise):
        return counted
    shown = (
        np.flatnonzero(classes == Element.WRONG) if counted.wrong else np.array([(classes == Element.NOISE).argmax()])
    )
    breaks = np.flatnonzero(np.diff(shown) > 1)[:_EXAMPLES]
    firsts, lasts = shown[np.r_[0, breaks + 1]], shown[np.r_[breaks, -1]]
    spread = shown[:: len(shown) // (4 * _EXAMPLES) + 1]
    near = start + np.concatenate([firsts - 1, firsts, lasts, lasts + 1, spread])
    counted.examples.append(np.unique(np.clip(near, 0, checker.survey.observed.size - 1)))
    return counted
