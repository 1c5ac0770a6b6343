"""Which of a framework's operators a case calls, or could call without changing its meaning."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from workbench.case import Case
from workbench.formula import catalogue
from workbench.formula.catalogue.arguments import with_lists
from workbench.formula.program import bind, formula_of

_FOREACH_OPERANDS = ("", "List", "Scalar", "ScalarList")


@dataclass(frozen=True)
class Form:
    entry: catalogue.Entry
    arguments: dict[str, str]  # the case's name for each parameter that it gives
    case: Case  # with its tensors gathered into a list, if the operator takes one
    named: bool  # the case names this very operator


def names_operator_of(case: Case, framework: str) -> bool:
    """Whether `case.op` is, as far as the catalogue can tell, one of this framework's own."""
    return any(entry.framework == framework for entry in _meanings(case))


def forms(case: Case, framework: str) -> Iterator[Form]:
    """The operator that the case names, or else each one whose formula for these arguments is the case's own."""
    if names_operator_of(case, framework):
        if found := catalogue.resolve(case.replace(provenance=case.provenance | {"framework": framework})):
            yield Form(*found, with_lists(found[0], case), named=True)
        return
    if (text := formula_of(case)) is None:
        return
    program = bind(case, text)
    alike = [*_meanings(case), *catalogue.entries(next(iter(program.values())).op, "torch")]
    names = [name for entry in alike for name in _spellings(entry, framework, case)]
    # An aclnn function usually has its kernel's name.
    for name in dict.fromkeys([case.op, *names] if case.op and framework == "aclnn" else names):
        trial = case.replace(op=f"aclnn{name}" if framework == "aclnn" else f"{framework}.{name}")
        same = any(bind(case, formula) == program for formula in catalogue.permitted_formulas(trial)[:1])
        if same and (found := catalogue.resolve(trial)):
            yield Form(*found, with_lists(found[0], case), named=False)


def _meanings(case: Case) -> tuple[catalogue.Entry, ...]:
    return catalogue.entries(case.op, str(case.provenance.get("framework"))) if case.op else ()


def _spellings(entry: catalogue.Entry, framework: str, case: Case) -> list[str]:
    names = [name.removeprefix("aclnn") for name in entry.names.get(framework, ())]
    in_place = any(output.inplace for output in case.outputs.values())
    if entry.foreach or case.grouped(case.outputs).keys() & case.lists.keys():
        base = entry.names.get("torch", ("",))[0]
        if framework == "torch":
            return [f"_foreach_{base}", *names]
        endings = itertools.product(_FOREACH_OPERANDS, ("Inplace", "") if in_place else ("",))
        return [f"Foreach{base.title()}{operand}{ending}" for operand, ending in endings if framework == "aclnn"]
    return [f"Inplace{name}" for name in names if in_place and framework == "aclnn"] + names
