"""A diagnosis's output beside the reference and the finding. It works in blocks and on samples, at any size."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from workbench.case import Case
from workbench.check.cases import checker_of, likeliest
from workbench.check.elements import Checker, Element
from workbench.check.tally import block_classes
from workbench.compare.metrics import comparison
from workbench.errors import InputError
from workbench.formula.evaluation.emulate import run_tree
from workbench.formula.evaluation.evaluator import Evaluator
from workbench.formula.evaluation.selection import Selection, pick, scattered
from workbench.formula.evaluation.unknown import unknown
from workbench.formula.program import bind, shaped_for_output
from workbench.formula.tree import Node
from workbench.messages import tr
from workbench.present.describe.comparison import Predictor, evidence
from workbench.present.document import Block, Text
from workbench.solve.diagnosis import Diagnosis

_LARGEST_REPLAYED = 1 << 24  # elements; a misplaced store can only be predicted by running all of it


def actual_against_expected(diagnosis: Diagnosis, case: Case) -> Iterator[Block]:
    """`case` is the diagnosis's, with a value for every scalar."""
    if diagnosis.evidence == "formula" and diagnosis.expected:
        case = case.replace(formula=diagnosis.expected)
    try:
        program = likeliest(case)[0].program if diagnosis.verdict in ("defect", "unexplained") else None
        markers = {name: partial(_wrong, checker_of(case, name, tree)) for name, tree in (program or {}).items()}
        compared = comparison(case, marked=markers)
        if markers and not any(metrics.geometry.count for metrics in compared.outputs.values()):
            markers = {}
            compared = comparison(case)
        predictors = _predictors(case, diagnosis.finding.formula) if diagnosis.finding else {}
    except InputError as error:
        yield Text(tr("There is no comparison: {error}.", error=error))
        return
    if any(metrics.differing != metrics.geometry.count for metrics in compared.outputs.values()):
        key = tr("An element is wrong (✗) if its error is too large to be rounding error; others may differ (≈).")
        yield Text(key, quiet=True)
    elif diagnosis.verdict == "correct" and compared.differing:
        yield Text(tr("These differences from the exact result (≠) are not defects."), quiet=True)
    yield from evidence(compared, bool(markers), predictors)


@np.errstate(all="ignore")
def _wrong(checker: Checker, block: tuple[int, Selection], differs: np.ndarray) -> np.ndarray:
    return (block_classes(checker, block[1]) == Element.WRONG).reshape(differs.shape) & differs


def _predictors(case: Case, formula: str) -> dict[str, Predictor]:
    return {
        name: partial(_predicted, Evaluator(case, name), tree)
        for name, tree in bind(case, formula).items()
        if tree.op != "store" or case.outputs[name].storage_size <= _LARGEST_REPLAYED
    }


@np.errstate(all="ignore")
def _predicted(evaluator: Evaluator, tree: Node, positions: np.ndarray) -> np.ndarray:
    output = evaluator.output
    root = shaped_for_output(evaluator, tree)
    selection = scattered(output.shape, positions)
    hidden: np.ndarray | None
    if root.op == "store":
        storage = run_tree(evaluator, root)
        values, hidden = (pick(output.over(part), selection) for part in (storage.data, np.ma.getmaskarray(storage)))
    else:
        values = evaluator.stored(root, selection)
        hidden = unknown(evaluator, root, selection)
    return np.ma.MaskedArray(values.ravel(), False if hidden is None else hidden.ravel())
