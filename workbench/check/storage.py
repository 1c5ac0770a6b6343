"""Check a formula that says where its result is stored against the output's whole storage."""

from __future__ import annotations

import numpy as np

from workbench.check.elements import Checker, Element
from workbench.check.sample import Sample
from workbench.check.tally import all_classes
from workbench.compare.distance import same_bits
from workbench.formula.evaluation.emulate import run_tree, written_view
from workbench.formula.evaluation.evaluator import Evaluator
from workbench.formula.evaluation.selection import addresses, whole
from workbench.formula.tree import Node


def storage_fit(evaluator: Evaluator, store: Node) -> tuple[bool, bool, int]:
    """Whether a store reproduces the whole storage within noise, whether exactly, and how much garbage it leaves."""
    output = evaluator.output
    assert output.storage is not None
    result = run_tree(evaluator, store)
    hidden = np.ma.getmaskarray(result)
    same = same_bits(np.ma.getdata(result), output.storage) | hidden
    exact, garbage = bool(same.all()), int(hidden.sum()) if output.before is not None else 0
    if garbage and output.before is not None and same_bits(output.storage, output.before)[hidden].mean() > 0.5:
        return False, False, garbage
    if not exact and store.op == "store":
        shape, strides, offset = written_view(evaluator, store)
        places = np.broadcast_to(addresses(whole(shape), strides, offset), (1, *shape))[0, ...]
        inside, value = places < len(same), store.args[0]
        written = np.where(inside, output.storage[places * inside], evaluator.stored(value, whole(shape))[0, ...])
        classes = all_classes(Checker(Sample.survey(evaluator, written, value), value))
        same[places[inside & (classes != Element.WRONG)]] = True
    return bool(same.all()), exact, garbage
