"""Before it is edited, a tiled form gives what the step that it stands for gives."""

import numpy as np
import pytest

import workbench as wb
from workbench.edits.context import EditContext
from workbench.edits.reduction.tiled_forms import BETWEEN_TILES, FORMS, STAND_INS, STEP_NAMES, steps_of
from workbench.formula.evaluation.evaluator import Evaluator
from workbench.formula.parse import RESULT
from workbench.formula.program import bind

FORMULAS = [
    "softmax(x, axis=1)",
    "softmax(where(position(1, x) >= 2 * position(0, x), x, -inf), axis=1) @ x.T",
    "m = maximum(max(x, axis=0, keepdims=True), 1); exp2((x - m) * 0.7)",
    "var(x, axis=1)",
    "mean((x - mean(x, axis=0, keepdims=True)) ** 2, axis=0)",
    "cumsum(x, axis=1, exclusive=True) + cummax(x, axis=0) + cumprod(x, axis=1)",
    "fold(x, sigmoid(x), x[:, :1], axis=1) + fold(x, 0.9, 0, axis=0)",
    "g = cumsum(x, axis=1); tril(exp(g[:, :, None] - g[:, None, :]))",
]


def rewrites(formula):
    """Each form that applies, with its steps, and the formula's values without and with it."""
    case = wb.Case(formula, {"x": np.random.default_rng(0).normal(size=(11, 36))}, wb.Output.blank("float32", ()))
    evaluator, tree = Evaluator(case, "y"), bind(case, formula)["y"]
    context = EditContext(evaluator, tree, np.zeros(()), np.empty(0, int))
    for form in FORMS:
        for place in form.places(context):
            length = context.shape(place.node)[place.axis]
            for size in (size for size in (1, 4, 10) if length % size == 0 or not form.by_lanes):
                steps = steps_of(form, place, size, length)
                yield form, steps, evaluator.full(tree), evaluator.full(context.replaced({place.node: steps[RESULT]}))


@pytest.mark.parametrize("formula", FORMULAS)
@np.errstate(all="ignore")
def test_a_form_changes_nothing(formula):
    found = list(rewrites(formula))
    assert found
    for form, _, plain, tiled in found:
        np.testing.assert_allclose(tiled, plain, rtol=1e-10, atol=1e-12, err_msg=form.body)


@np.errstate(all="ignore")
def test_every_form_and_every_name_is_used():
    found = [entry for formula in FORMULAS for entry in rewrites(formula)]
    assert {form for form, *_ in found} == set(FORMS)
    assert (
        {*BETWEEN_TILES, *sum(STAND_INS, ())} <= STEP_NAMES.keys() <= {name for _, steps, *_ in found for name in steps}
    )
