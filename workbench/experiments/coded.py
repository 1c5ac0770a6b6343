"""Inputs that make an error legible: values that tell their own position, and a single nonzero term."""

from __future__ import annotations

import numpy as np

from workbench.case import Case
from workbench.case.dtypes import widen
from workbench.experiments.fills import Fill
from workbench.experiments.lab import Lab, experiment
from workbench.formula.emulate import emulate
from workbench.solve.soundness import wrong_elements


def _first_wrong(case: Case) -> str:
    right = emulate(case)
    for name, mask in wrong_elements(case).items():
        if mask.any():
            place, output = np.unravel_index(mask.argmax(), mask.shape), case.outputs[name]
            got, wanted = (widen(np.atleast_1d(v[place]))[0] for v in (output.array, output.over(right[name].data)))
            return f"{name}[{', '.join(map(str, place))}] is {got:.9g}, expected {wanted:.9g}"
    return ""


@experiment("coded inputs")
def code_inputs(lab: Lab) -> list[Case]:
    """Code one input at a time, with ones in the others. Gives back the runs that failed."""
    data, failing = [name for name in lab.case.tensors if name not in lab.space.indexes], []
    ones = dict.fromkeys(data, Fill("constant", planted=1))
    for name in data[:3] if lab.space.has_reference else ():
        for fill in (Fill("position", "positive"), Fill("one-hot", "positive")):
            probe = lab.probe(lab.anchor.but(fills=ones | {name: fill}), f"{name}: {fill}")
            if probe and probe.failed and lab.last and lab.last.status == "ok":
                failing.append(lab.last.case)
                probe.seen.note = "; ".join(filter(None, (_first_wrong(lab.last.case), probe.seen.note)))
            if probe:
                probe.recipe = None  # such values hide most defects, so they are no evidence about the trigger
    return failing
