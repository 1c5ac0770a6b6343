"""How a reference function's shapes grow with each dimension.

Only running the function shows its shapes. Planning looks at thousands of cases, and some of them would fill the
memory, so it works from this estimate: each length is a product of powers of the dimensions.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from workbench.rules.features.inference import Inferred

Sizes = Mapping[str, int]


class Growth:
    def __init__(self, sizes: Sizes, own: Inferred, infer_at: Callable[[Sizes], Inferred | None]) -> None:
        self._sizes = {name: n for name, n in sizes.items() if n}
        self._own = own
        self._doubled = [infer_at({**sizes, name: 2 * n}) or own for name, n in self._sizes.items()]
        trials = [{**sizes, name: 3 * n} for name, n in self._sizes.items()]
        self.is_exact = all(_same(infer_at(each), self.at(each)) for each in trials)

    def at(self, sizes: Sizes) -> Inferred:
        own = self._own
        return replace(
            own,
            outputs={name: self._grown(sizes, lambda each, name=name: each.outputs[name]) for name in own.outputs},
            bounds=dict(zip(own.bounds, self._grown(sizes, lambda each: list(each.bounds.values())))),
            terms=max(self._grown(sizes, lambda each: each.sums), default=1),
        )

    def largest(self, sizes: Sizes) -> int:
        """The elements of the largest value that the function makes."""
        return max(self._grown(sizes, lambda each: each.sizes), default=0)

    def _grown(self, sizes: Sizes, numbers_of: Callable[..., Sequence[int]]) -> tuple[int, ...]:
        lists = [numbers_of(each) for each in (self._own, *self._doubled)]
        if len(set(map(len, lists))) > 1:  # a loop in the function runs more often
            lists = [[max(numbers, default=1)] for numbers in lists]
        own, *doubled = np.maximum(np.array(lists, float), 1)
        grown = own
        for (name, n), numbers in zip(self._sizes.items(), doubled):
            grown = grown * (numbers / own) ** math.log2(max(sizes[name], 1) / n)
        return tuple(map(round, grown.tolist()))


def _same(real: Inferred | None, estimate: Inferred) -> bool:
    return real is not None and (real.outputs, real.bounds) == (estimate.outputs, estimate.bounds)
