"""Brings a large case down to a size at which experiments are quick."""

from __future__ import annotations

from workbench.experiments.runner import ExperimentResult, Runner
from workbench.experiments.suspects.experiment import Results, experiment


@experiment("shrink")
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
            yield ExperimentResult(baseline=base)
