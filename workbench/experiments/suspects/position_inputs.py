"""Inputs that make an error easy to read: values that tell their own position, and a single nonzero term."""

from __future__ import annotations

import numpy as np

from workbench.case import Case
from workbench.case.dtypes import widen
from workbench.check.cases import wrong_elements
from workbench.experiments.cases.fills import Fill
from workbench.experiments.judge import FAILS
from workbench.experiments.runner import ExperimentResult, Runner
from workbench.experiments.suspects.experiment import Results, experiment
from workbench.formula.evaluation.emulate import emulate
from workbench.messages import later, tr

_MOST_INPUTS = 3


@experiment(later("coded inputs"))
def code_inputs(runner: Runner) -> Results:
    """Give one input at a time such values, with ones in the others."""
    if not runner.builder.has_reference:
        return
    ones = dict.fromkeys(runner.builder.data, Fill("constant", planted=1))
    for name in runner.builder.data[:_MOST_INPUTS]:
        for fill in (Fill("position", "positive"), Fill("one-hot", "positive")):
            if (probe := runner.probe(runner.baseline.but(fills=ones | {name: fill}), f"{name}: {fill}")) is None:
                continue
            probe.is_evidence = False  # such values hide most defects
            if probe.failed and probe.seen.outcome == FAILS:
                probe.seen.add_note(_first_wrong_element(runner.log.last_case))
                yield ExperimentResult(examples=(runner.log.last_case,))


def _first_wrong_element(case: Case) -> str:
    right = emulate(case)
    for name, mask in wrong_elements(case).items():
        if mask.any():
            output = case.outputs[name]
            place = np.unravel_index(mask.argmax(), mask.shape)
            got, wanted = (widen(np.atleast_1d(v[place]))[0] for v in (output.array, output.over(right[name].data)))
            element = f"{name}[{', '.join(map(str, place))}]"
            return tr("{element} is {got:.9g}, expected {wanted:.9g}", element=element, got=got, wanted=wanted)
    return ""
