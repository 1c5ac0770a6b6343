"""Whether an output's dtype can hold what its reference or golden gives.

A formula says nothing of the output's dtype, so its values are converted. A reference or a golden has a dtype of its
own. If converting that loses the values, agreement with what is left says little about the kernel.
"""

from __future__ import annotations

import numpy as np

from workbench.case import Case
from workbench.case.dtypes import kind_of, widen
from workbench.check.reference_roundings import listing_for
from workbench.check.sample import Sample
from workbench.formula.evaluation.evaluator import Evaluator
from workbench.formula.evaluation.selection import Selection
from workbench.formula.primitives.convert import convert
from workbench.formula.program import expected, formula_of, shaped_for_output
from workbench.formula.tree import Node
from workbench.messages import later, tr


@np.errstate(all="ignore")
def lost_in_dtype(case: Case) -> str | None:
    """Why the case cannot show that its outputs are right. None if it can."""
    if formula_of(case):
        return None
    for name, tree in (expected(case) or {}).items():
        evaluator = Evaluator(case, name)
        output = evaluator.output
        is_lost = _mostly_overflows if kind_of(output.dtype) == "float" else _some_change
        if output.size and is_lost(evaluator, tree):
            template = later("{name} is {dtype}, which cannot hold the expected values; if that is meant, convert them")
            return tr(template, name=name, dtype=output.dtype.name)
    return None


def _mostly_overflows(evaluator: Evaluator, tree: Node) -> bool:
    """An infinity is the right rounding of a large value, so a few of them lose nothing."""
    output = evaluator.output
    some = output.array.flat[:: output.size // 4096 + 1]
    # A trace does not say whether its float32 steps overflow, but it does say where a reference rounds to 16 bits.
    if output.dtype.itemsize > 2 or tree in listing_for(evaluator).rounded or np.isfinite(widen(some)).mean() >= 0.5:
        return False
    tree = shaped_for_output(evaluator, tree)
    survey = Sample.survey(evaluator, output.array, tree)
    values = survey.each(tree, lambda selection, _: evaluator.operand(tree, selection)).astype(np.float64)
    return bool((np.isfinite(values) & ~np.isfinite(widen(survey.actual))).mean() > 0.5)


def _some_change(evaluator: Evaluator, tree: Node) -> bool:
    """Whether some values wrap, or lose a fraction."""
    output, own = evaluator.output, evaluator.type(tree)
    if own.kind == "bool" or own.dtype is not None and own.dtype == output.dtype:
        return False
    tree = shaped_for_output(evaluator, tree)

    def changes(selection: Selection, _: np.ndarray) -> np.ndarray:
        values = evaluator.operand(tree, selection)
        return widen(convert(values, output.dtype)) != values

    return bool(Sample(evaluator, output.array).each(tree, changes).any())
