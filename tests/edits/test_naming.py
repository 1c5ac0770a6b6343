"""A step whose code is too long to show still gets a short name."""

import numpy as np

import workbench as wb
from workbench.edits.context import EditContext
from workbench.formula.evaluation.evaluator import Evaluator
from workbench.formula.program import bind


def test_a_long_call_of_a_reference_is_named():
    def reference(first_measurements, second_measurements):
        return first_measurements + second_measurements

    inputs = {"first_measurements": np.ones(4), "second_measurements": np.ones(4)}
    case = wb.Case(None, inputs, np.ones(4), reference=reference)
    formula = "2 * reference(first_measurements=first_measurements, second_measurements=second_measurements)"
    tree = bind(case, formula)["y"]
    context = EditContext(Evaluator(case, "y"), tree, np.ones(4), np.empty(0, int))
    assert str(context.name(tree.args[1])) == "the reference"
