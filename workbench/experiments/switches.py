"""Switches: the backend's settings, in combination."""

from __future__ import annotations

import itertools

from workbench.experiments.lab import Lab, experiment

_MOST = 32


@experiment("switches")
def combine_switches(lab: Lab) -> None:
    """Run every combination of the backend's switches, or those nearest to the present one if there are many."""
    base = lab.anchor
    others = [
        (name, value) for name, values in lab.switches.items() for value in values if value != base.switches[name]
    ]
    by_distance = itertools.chain.from_iterable(itertools.combinations(others, n) for n in range(len(lab.switches) + 1))
    combinations = (dict(chosen) for chosen in by_distance if len(dict(chosen)) == len(chosen))
    for changed in itertools.islice(combinations, _MOST if others else 0):
        recipe = base.but(switches=changed)
        lab.probe(recipe, ", ".join(f"{name}={value}" for name, value in recipe.switches.items()), suspect="switches")
