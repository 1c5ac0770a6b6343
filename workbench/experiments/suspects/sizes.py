"""Shape: one dimension at a time, across blocks, tiles and the limits of 8-bit and 16-bit fields."""

from __future__ import annotations

import math
from collections.abc import Sequence

from workbench.experiments.cases.factors import size_factor
from workbench.experiments.runner import Runner
from workbench.experiments.suspects.experiment import Results, boundary_result, experiment, refuse_unknown
from workbench.messages import later, tr
from workbench.rules.priors import LENGTH_LIMITS
from workbench.rules.sweep import Boundary, Sweep

_MOST_DIMENSIONS = 10
_MOST_EXPANDED = 4
_BLOCK = 64  # elements: a multiple of every usual vector block


@experiment(later("size sweep"), "shape")
def sweep_sizes(
    runner: Runner, dimensions: Sequence[str] | None = None, *, lengths: Sequence[int] | None = None
) -> Results:
    """Sweep each dimension, and bisect to where the failure starts. Axes that the formula ties change together."""
    known = list(runner.builder.dimensions)
    refuse_unknown(dimensions, known, later("{name!r} is not a dimension that can change; use one of: {known}"))
    thorough = len(dimensions or known) <= 3 and runner.tries == 1
    for name in dimensions or known[:_MOST_DIMENSIONS]:
        own = runner.baseline.sizes[name]
        yield boundary_result(name, _sweep(runner, name, lengths or _usual_lengths(own, thorough)))
    if dimensions is None:
        if len(known) > _MOST_DIMENSIONS:
            yield {"partly_tried": {"shape"}}
        _expand_axes(runner)
        _change_all_at_once(runner)
        _lower_the_rank(runner)


def _usual_lengths(own: int, thorough: bool) -> list[int]:
    block = _BLOCK if own > 16 else 16
    lengths = [1, 3, own, own + 1, math.ceil(own / block) * block, 2 * own]
    return [*lengths, own // _BLOCK * _BLOCK, *LENGTH_LIMITS] if thorough else lengths


def _sweep(runner: Runner, name: str, lengths: Sequence[int]) -> Boundary | None:
    factor = size_factor(runner.baseline, name)

    def fails(length: float) -> bool | None:
        spec = factor.at(length)
        if spec and length > factor.own and not runner.builder.outline(spec):
            # Past the size limit the other dimensions must shrink, so the probe is no longer part of this sweep.
            change = tr("{name} = {length}, the rest smaller", name=name, length=length)
            runner.probe(runner.builder.reduced(spec, keep=name), change)
            return None
        return runner.fails_at(factor, length)

    sweep = Sweep(fails)
    sweep.over(sorted(set(map(int, lengths))))
    failing = min((n for n, failed in sweep.outcomes.items() if failed), default=0)
    passing = [n for n, failed in sweep.outcomes.items() if failed is False and n < failing]
    if not passing:
        return None
    # Start from the shortest pass, since one just below the failure may pass for its remainder and not for its size.
    return sweep.bisect(min(passing), failing, step=_BLOCK, most_runs=0 if runner.in_batches else math.inf)


def _expand_axes(runner: Runner) -> None:
    for (name, axis), dimension in list(runner.builder.expandable_axes().items())[:_MOST_EXPANDED]:
        spec = runner.baseline.but(expanded=(((name, axis), dimension),))
        runner.probe(spec, tr("{name} in full along axis {axis}", name=name, axis=axis), suspect="shape")


def _change_all_at_once(runner: Runner) -> None:
    """If either of two things is enough to fail, a case that has both passes only when both are gone."""
    base = runner.baseline
    if len(base.sizes) > 1:
        for block in (128, 32):
            aligned = {name: block for name, n in base.sizes.items() if n > 7 or len(base.sizes) < 4}
            runner.probe(base.but(sizes=aligned), tr("every dimension {block}", block=block), suspect="shape")
        short = {name: min(n, 4) for name, n in base.sizes.items()}
        runner.probe(base.but(sizes=short), tr("every dimension short"), suspect="shape")
    if any(not layout.contiguous or layout.offset for layout in runner.builder.layouts(base).values()):
        plain = base.with_packed_views().but(sizes=dict.fromkeys(base.sizes, _BLOCK))
        runner.probe(plain, tr("contiguous, and every dimension {block}", block=_BLOCK))


def _lower_the_rank(runner: Runner) -> None:
    """The rank matters only if a case passes without its first axes, and fails with them at length 1."""
    rank = max((len(tensor.shape) for tensor in runner.case.tensors.values()), default=0)
    for dropped in range(1, min(rank - 1, 4)):
        leading = [name for name, (_, axis, own) in runner.builder.dimensions.items() if rank - own + axis < dropped]
        ones = runner.baseline.but(sizes=dict.fromkeys(leading, 1))
        if (probe := runner.probe(ones.but(dropped=dropped), tr("{count} axes", count=rank - dropped))) is None:
            continue
        change = tr("the first {count} of its axes at length 1", count=dropped)
        if probe.failed is False and runner.fails(ones, change):
            probe.seen.suspect = "shape"
        else:
            probe.is_evidence = False


@experiment(later("shrink"))
def halve_while_failing(runner: Runner) -> Results:
    """Halve each dimension while the case still fails. Each length keeps its last few bits, which decide its tail."""
    any_shape_fails = runner.known_defect and runner.known_defect.about_values and not runner.in_batches
    small_enough = 1 << 12 if any_shape_fails else 1 << 16
    base = runner.baseline
    for name in sorted(base.sizes, key=base.sizes.__getitem__, reverse=True):
        while runner.builder.elements(base) > small_enough and (n := base.sizes[name]) > 3:
            period = 256 if n > 1024 else 16 if n > 64 else 1
            halved = base.but(sizes={name: n // 2 // period * period + n % period})
            if not runner.fails(halved, f"{name} = {halved.sizes[name]}"):
                break
            base = halved
            yield {"baseline": base}
