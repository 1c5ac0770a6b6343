"""Questions about a whole case that need no search: is its output correct, and does this formula give it?"""

from __future__ import annotations

from collections.abc import Container, Iterator

import numpy as np

from workbench.case import Case
from workbench.case.dtypes import float_format
from workbench.check.elements import Checker, Element
from workbench.check.permitted import Permitted, permitted
from workbench.check.sample import Sample
from workbench.check.storage import storage_fit
from workbench.check.tally import Tally, all_classes, tally
from workbench.compare.gaps import gaps_of
from workbench.errors import InputError
from workbench.formula.evaluation.evaluator import Evaluator
from workbench.formula.language import family
from workbench.formula.noise.model import working_dtype
from workbench.formula.parse import expression
from workbench.formula.program import bind, expected, shaped_for_output
from workbench.formula.tree import Node, Program, call, walk


def checker_of(case: Case, output: str, tree: Node) -> Checker:
    evaluator = Evaluator(case, output)
    tree = shaped_for_output(evaluator, tree)
    return Checker(Sample.survey(evaluator, case.outputs[output].array, tree), tree)


def _checkers(case: Case, program: Program) -> Iterator[Checker]:
    for name, tree in program.items():
        if case.outputs[name].size:
            yield checker_of(case, name, tree)
        else:
            confirm_empty(Evaluator(case, name), tree)


def confirm_empty(evaluator: Evaluator, tree: Node) -> None:
    """An empty output has no element to judge, but it is refused if the result should have some."""
    if shaped_for_output(evaluator, tree).op == "reference":
        evaluator.full(tree)


def _passes(case: Case, program: Program) -> bool:
    return not any(tally(checker).wrong for checker in _checkers(case, program))


@np.errstate(all="ignore")
def likeliest(case: Case, *, best: bool = False) -> list[Permitted]:
    """The permitted computation that accounts for the output. If none does, all of them, the nearest first.

    With `best`, one that gives every bit comes before an earlier one that is only within noise.
    """
    first, *others = permitted(case)
    if not others:
        return [first]
    misses, unverified = [], []
    left_open = 0
    for option in (first, *others):
        try:
            checkers = list(_checkers(case, option.program))
            tallies = [Tally.of(checker.classes_of(checker.survey)) for checker in checkers]
        except InputError:
            if option is first and case.reference is None:
                raise
            continue
        count = sum(counts.wrong for counts in tallies)
        if option is first:
            left_open = sum(counts.unknown for counts in tallies)
        elif sum(counts.unknown for counts in tallies) > left_open:
            continue  # a form in which rounding errors can give any value would account for every output
        is_exact = not any(counts.noise or counts.unknown for counts in tallies)
        if not count and all(checker.survey.complete for checker in checkers) and (is_exact or not best):
            return [option]
        misses.append((count, option))
        if not count:
            unverified.append(option)
    for option in unverified:
        if len(unverified) == 1 or _passes(case, option.program):
            return [option]
    return [option for _, option in sorted(misses, key=lambda entry: entry[0])] or [first]


@np.errstate(all="ignore")
def check(case: Case, program: Program | None = None) -> dict[str, np.ndarray]:
    """For each output, an `Element` for each element of its view. By default, against what the case should compute."""
    program = likeliest(case)[0].program if program is None else program
    classes = {name: np.zeros(case.outputs[name].shape, np.int8) for name in program}
    return classes | {checker.evaluator.name: all_classes(checker) for checker in _checkers(case, program)}


def wrong_elements(case: Case) -> dict[str, np.ndarray]:
    """For each output, in the shape of its view, the elements whose errors are not rounding noise."""
    return {name: np.asarray(classes == Element.WRONG) for name, classes in check(case).items()}


def _gaps_intact(case: Case, names: Container[str]) -> bool:
    return not any(gaps_of(output).changed for name, output in case.outputs.items() if name in names)


@np.errstate(all="ignore")
def is_sound(case: Case) -> bool:
    """Whether a correct kernel could have left the outputs' storages as they are."""
    return _gaps_intact(case, case.outputs) and _passes(case, likeliest(case)[0].program)


@np.errstate(all="ignore")
def reproduces(case: Case, formula: str) -> bool:
    """Whether a formula gives the outputs' whole storages, exactly or within noise."""
    program = bind(case, formula)
    plain = {name: tree for name, tree in program.items() if tree.op != "store"}
    stored = all(storage_fit(Evaluator(case, name), tree)[0] for name, tree in program.items() if name not in plain)
    return stored and _gaps_intact(case, plain) and _passes(case, plain)


@np.errstate(all="ignore")
def sums_may_overflow(case: Case) -> bool:
    """Whether some order of finite terms gives a partial sum that is too large for a kernel's working dtype."""
    for name, tree in (expected(case) or {}).items():
        evaluator = Evaluator(case, name)
        largest = float_format(working_dtype(evaluator)).largest
        for node in walk(tree):
            if family(node) in ("sum", "product") and all(evaluator.type(arg).kind == "float" for arg in node.args):
                sizes = (expression(f"where(abs(x) <= {largest!r}, abs(x), 0)", x=arg) for arg in node.args)
                total = call("sum", *sizes, **dict(node.options)) if node.op == "mean" else node.with_args(*sizes)
                if (evaluator.full(total) > largest).any():
                    return True
    return False
