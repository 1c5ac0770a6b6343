"""Quick questions that need no search: could a sound kernel, or this formula, have given the output?"""

from __future__ import annotations

from collections.abc import Container

import numpy as np

from workbench.case import Case
from workbench.compare.gaps import gaps_of
from workbench.errors import InputError
from workbench.formula import catalogue
from workbench.formula.evaluate import Evaluator
from workbench.formula.program import bind, expected, fitted
from workbench.formula.selection import blocks
from workbench.formula.tree import Program
from workbench.solve.placement import storage_fit
from workbench.solve.verify import inexact_in, outside_bounds


def permitted_programs(case: Case) -> list[Program]:
    """Each behaviour that the operator's contract permits; only one, if it accounts for the output."""
    if (program := expected(case)) is None:
        raise InputError(f"{case.name}: there is nothing to judge it by; give a formula, a reference or a golden")
    texts = catalogue.permitted_formulas(case) if case.formula is None and case.op else []
    if len(texts) < 2 or any(scalar.value is None for scalar in case.scalars.values()):
        return [program]
    programs = [bind(case, text) for text in texts]
    for typical in (True, False):
        for program in programs:
            if not any(mask.any() for mask in _outside(case, program, typical).values()):
                return [program]
    return programs


def _outside(case: Case, program: Program, typical: bool) -> dict[str, np.ndarray]:
    masks = {}
    with np.errstate(all="ignore"):
        for name, tree in program.items():
            evaluator, observed = Evaluator(case, name), case.outputs[name].array
            tree, mask = fitted(evaluator, tree), np.zeros(observed.size, bool)
            for block in blocks(observed.shape, evaluator.block_size(tree)) if observed.size else ():
                worker = evaluator.fork()
                inexact, _ = inexact_in(worker, tree, observed, block[1])
                mask[block[0] + outside_bounds(worker, tree, observed, block, inexact, typical)] = True
            masks[name] = mask.reshape(observed.shape)
    return masks


def wrong_elements(case: Case) -> dict[str, np.ndarray]:
    """For each output, in the shape of its view, the elements that no sound kernel gives."""
    return _outside(case, permitted_programs(case)[0], typical=False)


def _gaps_intact(case: Case, names: Container[str]) -> bool:
    return not any(gaps_of(output).changed for name, output in case.outputs.items() if name in names)


def is_sound(case: Case) -> bool:
    """Whether a sound kernel could have left the outputs' storages as they are."""
    return _gaps_intact(case, case.outputs) and not any(mask.any() for mask in wrong_elements(case).values())


def reproduces(case: Case, formula: str) -> bool:
    """Whether a formula gives the outputs' whole storages, exactly or within the usual noise."""
    program = bind(case, formula)
    plain = {name: tree for name, tree in program.items() if tree.op != "store"}
    with np.errstate(all="ignore"):
        stored = all(storage_fit(Evaluator(case, name), tree)[0] for name, tree in program.items() if name not in plain)
    return stored and _gaps_intact(case, plain) and not any(mask.any() for mask in _outside(case, plain, True).values())
