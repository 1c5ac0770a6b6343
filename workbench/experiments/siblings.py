"""Siblings: do related operators fail under the same conditions?"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping

import numpy as np

from workbench.case import Case
from workbench.experiments.lab import Lab, experiment
from workbench.experiments.recipe import Recipe
from workbench.experiments.scalars import scalar_like
from workbench.experiments.values import plain_fills
from workbench.formula.program import formula_of

Siblings = Iterable[str | Case] | Mapping[str, str | Case]


def _as_case(lab: Lab, sibling: str | Case) -> Case:
    if isinstance(sibling, Case):
        return sibling
    named = lab.case.with_inputs().replace(op=sibling, formula=None, reference=None)
    return named if sibling.isidentifier() and formula_of(named) else named.replace(op=None, formula=sibling)


def _under_the_same_conditions(lab: Lab, other: Lab) -> Recipe:
    """The sibling with this case's scalars, sizes and layouts, wherever its own arguments can take them."""
    own, recipe = lab.space.original, other.space.original
    numbers = {name: s.value for name, s in own.scalars.items() if type(s.value) in (int, float)}
    scalars = {name: scalar_like(s, numbers[name]) or s for name, s in recipe.scalars.items() if name in numbers}
    ranks = [{name: len(a.shape) for name, a in side.space.arguments.items()} for side in (lab, other)]
    shared = [name for name in ranks[1] if ranks[0].get(name) == ranks[1][name]]
    arrangements = {name: own.arrangements[name] for name in shared}
    for name in other.space.written.intersection(shared):
        steps = {axis: step for axis, step in arrangements[name].strides.items() if step}
        arrangements[name] = dataclasses.replace(arrangements[name], strides=steps)
    sizes = {name: n for name, n in own.sizes.items() if name in recipe.sizes}
    switches = {name: value for name, value in lab.anchor.switches.items() if name in recipe.switches}
    for changes in ({"scalars": scalars}, {"arrangements": arrangements}, {"sizes": sizes}, {"switches": switches}):
        recipe = recipe.but(**changes) if other.space.outline(recipe.but(**changes)) else recipe
    return recipe


@experiment("siblings")
def try_siblings(lab: Lab, siblings: Siblings) -> None:
    """Give each sibling this case's scalars, sizes and layouts. A sibling is a catalogue name, a formula or a case."""
    named = (
        siblings
        if isinstance(siblings, Mapping)
        else {s if isinstance(s, str) else s.op or s.name: s for s in siblings}
    )
    for name, sibling in named.items():
        other = Lab(_as_case(lab, sibling), lab.backend)
        recipe = _under_the_same_conditions(lab, other)
        seen = lab.observe(lab.run(other.space.build(recipe), recipe.switches), name, suspect="siblings").seen
        if seen.outcome == "cannot fail":
            lab.probes.pop()
            with np.errstate(all="ignore"):
                recipe = recipe.but(fills=plain_fills(other))
            lab.observe(lab.run(other.space.build(recipe), recipe.switches), name, suspect="siblings")
