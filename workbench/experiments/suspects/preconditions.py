"""Preconditions: what a kernel assumes of its inputs, and the reference does not.

The case's own values are rearranged at its own shape. That changes neither their distribution nor the kernel's path,
so if far more goes wrong, the kernel relies on how they were arranged.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from workbench.case import Case
from workbench.check.cases import wrong_elements
from workbench.experiments.cases.axes import Axis
from workbench.experiments.cases.builder import CaseBuilder
from workbench.experiments.cases.validity import PATTERNS, ValidCalls, holding, patterns_in, with_patterns
from workbench.experiments.judge import CANNOT_FAIL, FAILS, PASSES, judge
from workbench.experiments.runner import Runner
from workbench.messages import clauses, later, listed, tr

_SHUFFLES = 3  # that must all go wrong
_MARGIN = 0.1  # the share of further wrong elements that luck does not explain
_MOST_INPUTS = 8  # that are tried alone


class PreconditionFinder:
    def __init__(self, runner: Runner) -> None:
        self._runner = replace(runner, experiment=later("preconditions"))
        self._builder = runner.builder
        self._case = runner.case
        self._random = np.random.default_rng(runner.seed)
        failure = runner.log.first_failure
        self._too_wrong = {name: 2 * share + _MARGIN for name, share in _wrong_shares(failure).items()}

    def find(self) -> ValidCalls:
        valid = self._builder.valid
        if valid.generate:
            return valid
        free = [name for name in self._case.tensors if name not in self._builder.positions]
        seen = {name: keys for name in self._case.tensors if (keys := patterns_in(self._case.tensors[name]))}
        patterns = {name: keys for name, keys in seen.items() if name not in free or self._needs_its_pattern(name)}
        valid = replace(valid, patterns=patterns)
        data = [name for name in free if name not in self._builder.indexes]
        if not data or not self._shuffling_breaks(data, patterns):
            return valid
        alone = [name for name in data[:_MOST_INPUTS] if self._shuffling_breaks([name], patterns)]
        own_data = (*alone, *data[_MOST_INPUTS:]) if alone else tuple(data)
        tied = [axes for axes in self._builder.axes.values() if any(name in own_data for name, _ in axes)]
        fixed = tuple(axis for axes in tied if self._resampling_breaks(axes) for axis in axes)
        return replace(valid, own_data=own_data, fixed_axes=fixed)

    def _needs_its_pattern(self, name: str) -> bool:
        own = self._case.tensors[name].array
        values = {name: self._random.choice(own.ravel(), own.shape)}
        # Where the case is mostly wrong already, a run cannot be worse, so only a pass shows that there is no need.
        return self._breaks(values, tr("{name} without its pattern", name=name)) is not False

    def _shuffling_breaks(self, names: list[str], patterns: Mapping[str, Iterable[str]]) -> bool:
        def shuffled(name: str) -> np.ndarray:
            own = self._case.tensors[name].array
            return with_patterns(self._random.permutation(own.ravel()).reshape(own.shape), patterns.get(name, ()))

        change = tr("{names} shuffled", names=listed(names))
        return all(self._breaks({name: shuffled(name) for name in names}, change) for _ in range(_SHUFFLES))

    def _resampling_breaks(self, axes: tuple[Axis, ...]) -> bool:
        """Whether some slices can stand in for others, as they do when this dimension is cut or repeated."""
        values = {name: self._case.tensors[name].array for name, _ in axes}
        length = self._case.tensors[axes[0][0]].shape[axes[0][1]]
        chosen = self._random.integers((length + 1) // 2, size=length)
        for name, axis in axes:
            values[name] = values[name].take(chosen, axis)
        return self._breaks(values, tr("{name} rearranged along axis {axis}", name=name, axis=axis)) is not False

    def _breaks(self, values: Mapping[str, np.ndarray], change: str) -> bool | None:
        """None if the run cannot tell. Such a run is no evidence for a rule, and no failure to report."""
        case = holding(self._case, values)
        runner = self._runner
        if runner.builder.valid.control:
            return not runner.control_passes(case)
        run = runner.run(case, runner.baseline.switches)
        outcome = judge(run).outcome
        runner.skip(change, tr("it only tests what the kernel assumes"), outcome)
        if outcome != FAILS:
            return outcome not in (PASSES, CANNOT_FAIL)
        shares = _wrong_shares(run.case)
        if any(share > self._too_wrong.get(name, _MARGIN) for name, share in shares.items()):
            return True
        return False if 0 < max(self._too_wrong.values(), default=0) < 1 else None


def _wrong_shares(case: Case | None) -> dict[str, float]:
    return {name: float(mask.mean()) for name, mask in wrong_elements(case).items() if mask.size} if case else {}


def kept_in_words(builder: CaseBuilder) -> Iterator[str]:
    """Caveats: what the probes never varied."""
    valid = builder.valid
    if valid.generate:
        yield tr("the values that the generator gives were not varied in any other way")
    for pair in valid.tied_axes:
        first, second = (f"{name}.shape[{axis}]" for name, axis in pair)
        yield tr("{first} and {second} are equal in the example, and stayed equal", first=first, second=second)
    if builder.positions:
        yield tr(
            "the values of {names} look like lengths or positions, so they were only scaled with the shapes",
            names=listed(builder.positions),
        )
    kept = [tr(PATTERNS[key].words, name=name) for name, keys in valid.patterns.items() for key in keys]
    if valid.own_data:
        kept.append(tr("the values of {names} are cut from the case's own", names=listed(valid.own_data)))
    if kept:
        template = later(
            "the kernel seems to assume something of its inputs, so in every run {kept}; "
            "if it should not, give the reference as `control`"
        )
        yield tr(template, kept=clauses(*kept))
