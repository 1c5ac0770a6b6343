"""History: does an earlier call change this one's result?"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from workbench.case import Scalar
from workbench.case.dtypes import kind_of
from workbench.experiments.arrangement import Arrangement
from workbench.experiments.attributes import numeric_scalars
from workbench.experiments.fills import Fill
from workbench.experiments.lab import Lab, experiment
from workbench.experiments.recipe import Recipe
from workbench.experiments.repeat import Results, blame_chance

_CONFIRMATIONS, _NEW_SHAPES = 6, 4
Change = Callable[[Lab, Recipe], Recipe]


def _filled(fill: Fill) -> Change:
    def change(lab: Lab, recipe: Recipe) -> Recipe:
        data = [name for name in recipe.fills if name not in lab.space.indexes]
        fills = {n: fill for n in data if fill.planted == fill.planted or kind_of(recipe.dtypes[n]) == "float"}
        return recipe.but(fills=dict.fromkeys(lab.space.indexes, Fill()) | fills, seed=recipe.seed + 1)

    return change


def _resized(length: Callable[[int], int]) -> Change:
    def change(lab: Lab, recipe: Recipe) -> Recipe:
        for name, n in reversed(list(recipe.sizes.items())):
            changed = recipe.but(sizes={name: length(n)})
            recipe = changed if lab.space.outline(changed) else recipe
        return recipe

    return change


def _other_scalars(lab: Lab, recipe: Recipe) -> Recipe:
    scalars = {name: recipe.scalars[name] for name in numeric_scalars(lab.case)}
    others = {name: Scalar(s.value // 2 if abs(s.value) > 8 else s.value + 9, s.dtype) for name, s in scalars.items()}
    return recipe.but(scalars=others)


def _other_layout(lab: Lab, recipe: Recipe) -> Recipe:
    layouts = lab.space.arguments
    stepped = {name: Arrangement(strides={len(a.shape) - 1: 2}) for name, a in layouts.items() if a.contiguous}
    return recipe.but(arrangements=dict.fromkeys(layouts, Arrangement()) | stepped)


_LARGE, _ZEROS, _NANS = map(
    _filled, (Fill(sign="positive", peak=100), *(Fill("constant", planted=v) for v in (0, math.nan)))
)
# One short of a multiple fills the most of a last block; a multiple fills all of it.
_LONGER, _WHOLE, _SHORTER = map(_resized, (lambda n: n | 63, lambda n: (n | 255) + 1, lambda n: max(n // 2, 1)))
# Each entry is a sequence of calls, and each call a list of changes. NaN comes last, as it may never wash out.
_EARLIER: dict[str, list[list[Change]]] = {
    "a call with other values": [[_LARGE, _other_scalars]],
    "a longer call": [[_LARGE, _LONGER]],
    "a longer call of zeros": [[_ZEROS, _LONGER]],
    "a call of whole blocks": [[_LARGE, _WHOLE]],
    "a much longer call": [[_LARGE, _resized(lambda n: 2 * n | 255)]],
    "a shorter call": [[_LARGE, _SHORTER]],
    "a shorter call, then one with other values": [[_SHORTER], [_LARGE, _other_scalars]],
    "a shorter call, then one with other layouts": [[_SHORTER], [_other_layout]],
    "a call of zeros": [[_ZEROS]],
    "a longer call of NaN": [[_NANS, _LONGER]],
}


def _calls(lab: Lab, name: str, recipe: Recipe) -> list[Recipe]:
    calls = (functools.reduce(lambda r, change: change(lab, r), changes, recipe) for changes in _EARLIER[name])
    return [call for call in calls if lab.space.outline(call)]


def _first_call_is_kept(lab: Lab) -> bool:
    """No later call dislodges a cache that is filled once for each shape, so only new shapes show it."""
    for turn in range(_NEW_SHAPES if lab.space.has_reference else 0):
        own = _resized(lambda n, turn=turn: (n | 3) + 3 + 4 * turn)(lab, lab.anchor)  # type: ignore[misc]
        # Each goes first in turn, so that it is not the values themselves that fail.
        pair = [own, *_calls(lab, "a call with other values", own)][:: -1 if turn % 2 else 1]
        for recipe, change, expected in zip(pair, ("the first", "the second"), (False, True)):
            if (probe := lab.probe(recipe, f"{change} call at a new shape")) is None:
                return False
            probe.recipe = None  # no evidence for a rule, whichever way it went
            if probe.failed is not expected:
                return False
    return lab.space.has_reference


@experiment("history")
def vary_history(lab: Lab) -> None:
    """Run the case after other calls: longer and shorter ones, zeros, NaN, other scalars and other layouts."""
    if lab.recorded:
        lab.conclusions.setdefault("history", ("not tested", "this backend runs each case by itself"))
        return
    results = Results(lab)
    usual = results.next("after itself", "history")
    usually_fails = lab.probes[-1].failed

    def after(name: str) -> str:
        lab.precede(lab.anchor, functools.partial(_calls, lab, name))
        return results.next(f"after {name}", "history")

    for name in _EARLIER:
        if (result := after(name)) == usual:
            continue
        again = [after(name) for _ in range(_CONFIRMATIONS)]
        fails = [bool(probe.failed) for probe in lab.probes[-_CONFIRMATIONS - 1 :]]
        if set(again) != {result} and "history" not in lab.conclusions and not results.drifting:
            runs = sum(probe.seen.suspect in ("chance", "history") for probe in lab.probes)
            failures = sum(bool(probe.failed) for probe in lab.probes if probe.seen.suspect in ("chance", "history"))
            blame_chance(lab, failures, runs, f"the same calls give different results; {failures} of {runs} runs fail")
            return
        change = "passes" if not any(fails) else "gives other wrong values" if usually_fails else "fails"
        lab.conclusions["history"] = "implicated", f"after {name} the same case {change}, {len(fails)} times running"
        if all(fails):
            lab.prelude = functools.partial(_calls, lab, name)
            return
        usual, usually_fails = result, False
    if "history" not in lab.conclusions and usually_fails and _first_call_is_kept(lab):
        lab.conclusions["history"] = (
            "implicated",
            "at a new shape the first call passes and a different second one fails",
        )
        lab.prelude = functools.partial(_calls, lab, "a call with other values")
    lab.conclusions.setdefault("history", ("ruled out", f"the result is the same after {len(_EARLIER)} kinds of call"))
