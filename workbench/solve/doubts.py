"""Reasons why a case cannot carry the verdict that its search gave, so that it is undecided."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from workbench.case import Output
from workbench.case.carried import VALUES
from workbench.case.dtypes import DTYPES, bits_of, kind_of, widen
from workbench.check.decisions import contradicts, errs_only_at_free_ties, lies_between_indexes
from workbench.check.elements import Checker, Element, by_estimate
from workbench.check.output_dtype import lost_in_dtype
from workbench.check.sample import Sample
from workbench.check.tally import all_classes
from workbench.compare.distance import same_bits, ulps
from workbench.compare.gaps import gaps_of
from workbench.formula.evaluation.leaves import attempt_for
from workbench.formula.noise.model import Practice
from workbench.formula.noise.opaque import OPAQUE, term_size
from workbench.formula.primitives.convert import convert
from workbench.formula.tree import BEFORE, UNJUDGED, UNWRITTEN, walk
from workbench.messages import later, listed, tr
from workbench.solve.diagnosis import Diagnosis
from workbench.solve.findings import FindingBuilder
from workbench.solve.output import Solved

_NARROW_NOISE = 2.0**-7  # the relative error of a deep formula with 16-bit steps
_WIDE_NOISE = 2.0**-14  # and of one with float32 steps
_LARGE_DRIFT = 2.0**-10  # of the largest result
_FAR_BEYOND = 8  # times the largest result

Doubt = Callable[[Diagnosis, FindingBuilder], str | None]


def weighed(diagnosis: Diagnosis, builder: FindingBuilder, scalar_source: str) -> Diagnosis:
    """The diagnosis, or an undecided one whose finding is only a lead."""
    checks = _DOUBTS + _ABOUT_SCALARS if diagnosis.scalars and scalar_source == "output" else _DOUBTS
    for doubt in checks:
        if (reason := doubt(diagnosis, builder)) is not None:
            lead = diagnosis.finding if diagnosis.verdict == "defect" else diagnosis.partial
            diagnosis = replace(diagnosis, verdict="undecided", summary=reason, finding=None, partial=lead)
            scalars = {} if doubt in _ABOUT_SCALARS else diagnosis.scalars
            diagnosis = replace(diagnosis, alternatives=[], ruled_out=[], scalars=scalars)
            break
    caveats = [_solved_scalar(diagnosis, name, scalar_source) for name in diagnosis.scalars]
    return replace(diagnosis, caveats=diagnosis.caveats + caveats)


def _solved_scalar(diagnosis: Diagnosis, name: str, source: str) -> str:
    value, limits = diagnosis.scalars[name], diagnosis.case.scalars[name].limits
    if limits is not None and value in limits:
        template = later("{name} was not recorded; {value!r} is the nearest value in its range, {low} to {high}.")
        return tr(template, name=name, value=value, low=limits[0], high=limits[1])
    if source == "golden":
        return tr("{name} was not recorded; the golden gives {value!r}.", name=name, value=value)
    return tr("{name} was not recorded; the output gives {value!r}.", name=name, value=value)


def agrees_with_golden_against_catalogue(diagnosis: Diagnosis) -> bool:
    case = diagnosis.case
    if diagnosis.verdict == "correct" or diagnosis.evidence != "formula" or case.formula or not case.has_run:
        return False
    return all(_is_its_golden(output) for output in case.outputs.values())


def _is_its_golden(output: Output) -> bool:
    if output.golden is None or gaps_of(output).changed:
        return False
    return bool(same_bits(output.array, convert(output.golden, output.dtype)).all())


def _catalogue_is_suspect(diagnosis: Diagnosis, builder: FindingBuilder) -> str | None:
    if not agrees_with_golden_against_catalogue(diagnosis):
        return None
    return tr("the kernel and the golden agree bit for bit, so the catalogue's formula may be wrong; give --formula")


def _needs_old_contents(diagnosis: Diagnosis, builder: FindingBuilder) -> str | None:
    for name, tree in builder.program.items():
        if builder.case.outputs[name].before is None and not {BEFORE, UNWRITTEN}.isdisjoint(walk(tree)):
            return tr("the formula uses what {name} held before the run, which the dump did not record", name=name)
    return None


def _partly_dumped(diagnosis: Diagnosis, builder: FindingBuilder) -> str | None:
    missing = listed(diagnosis.case.undumped)
    if diagnosis.verdict == "correct" and diagnosis.case.undumped:
        return tr("what was judged is correct, but the case lacks {missing}", missing=missing)
    return None


def _partly_judged(diagnosis: Diagnosis, builder: FindingBuilder) -> str | None:
    left = [name for name, tree in builder.program.items() if tree is UNJUDGED]
    if diagnosis.verdict == "correct" and left:
        return tr("what was judged is correct, but the formula does not give {names}", names=listed(left))
    return None


def _partly_given(diagnosis: Diagnosis, builder: FindingBuilder) -> str | None:
    if diagnosis.verdict != "correct" or diagnosis.evidence == "formula" or builder.case.reference is None:
        return None
    if not attempt_for(builder.case).spare_results:
        return None
    return tr("what was given is correct, but the reference has more results; give them all, or return only these")


def _dtype_loses_the_result(diagnosis: Diagnosis, builder: FindingBuilder) -> str | None:
    return lost_in_dtype(builder.case) if diagnosis.verdict == "correct" else None


def _too_many_unknown(diagnosis: Diagnosis, builder: FindingBuilder) -> str | None:
    for name, solved in builder.solved_outputs.items():
        output = builder.case.outputs[name]
        # Random integers often divide by zero, where any result is right.
        share = 1 / 1000 if kind_of(output.dtype) == "float" else 1 / 2
        if diagnosis.verdict == "correct" and solved.unknown > share * output.size:
            return tr(
                "on these inputs the formula has no definite value for {unknown:,} elements of {name}",
                unknown=solved.unknown,
                name=name,
            )
    return None


def _unknown_but_huge(diagnosis: Diagnosis, builder: FindingBuilder) -> str | None:
    """Noise may leave a few elements open, but that does not excuse a value far beyond all that are expected."""
    for name, solved in builder.solved_outputs.items():
        output = builder.case.outputs[name]
        if diagnosis.verdict != "correct" or not (solved.unknown and solved.search) or kind_of(output.dtype) != "float":
            continue
        root = solved.search.root
        unknown = all_classes(root.checker) == Element.UNKNOWN
        if not unknown.any():
            continue
        expected = Sample(root.sample.evaluator, output.array, np.flatnonzero(unknown)).predict(root.tree)
        largest = np.fmax.reduce(abs(widen(np.concatenate([expected, root.predicted]))))
        if (abs(widen(output.array[unknown])) > _FAR_BEYOND * largest).any():
            template = later("{name} holds huge values where the formula has no definite value; check those inputs")
            return tr(template, name=name)
    return None


def _drift_hides_too_much(diagnosis: Diagnosis, builder: FindingBuilder) -> str | None:
    """A sum of nearly equal terms drifts far in some orders. Unless one of them gives the output, that excuses much."""
    if diagnosis.verdict != "correct" or diagnosis.finding is not None:
        return None
    for solved in builder.solved_outputs.values():
        if solved.search is None or Practice.LONG_CHAINS not in solved.practices:
            continue
        root = solved.search.root
        got, wanted = widen(root.sample.actual), widen(root.predicted)
        large = abs(got - wanted) > _LARGE_DRIFT * np.fmax.reduce(abs(wanted))
        large &= ulps(root.sample.actual, root.predicted) > 1
        if not large.any():
            continue
        drifts = root.sample.each(root.tree, partial(by_estimate, root.checker.noise)) == Element.WRONG
        if (drifts & large).any():
            return tr("a long sum of such equal terms can drift this far, but lost terms can too; try random values")
    return None


def _checkers(builder: FindingBuilder) -> dict[str, Checker]:
    return {name: solved.search.root.checker for name, solved in builder.solved_outputs.items() if solved.search}


def _outputs_disagree(diagnosis: Diagnosis, builder: FindingBuilder) -> str | None:
    if diagnosis.verdict != "correct":
        return None
    checkers = _checkers(builder)
    plain = {name for name, solved in builder.solved_outputs.items() if solved.answers and not solved.answers[0].edits}
    for shown, other in itertools.permutations(checkers, 2):
        if not {shown, other} <= plain and contradicts(checkers[shown], checkers[other]):
            template = later("{other} and {shown} are each right alone, but they settle the same near ties differently")
            return tr(template, other=other, shown=shown)
    return None


def _index_of_no_tie(diagnosis: Diagnosis, builder: FindingBuilder) -> str | None:
    for name, checker in _checkers(builder).items() if diagnosis.verdict == "correct" else ():
        if not builder.solved_outputs[name].answers and lies_between_indexes(checker):
            template = later("{name} differs only at near ties, but not as they would make it; judge the plain indexes")
            return tr(template, name=name)
    return None


def _ties_are_free(diagnosis: Diagnosis, builder: FindingBuilder) -> str | None:
    if diagnosis.verdict != "unexplained" or any(solved.strays for solved in builder.solved_outputs.values()):
        return None
    wrong = [
        checker for name, checker in _checkers(builder).items() if builder.solved_outputs[name].verdict != "correct"
    ]
    if not wrong or not all(map(errs_only_at_free_ties, wrong)):
        return None
    return tr("it differs only in rows where equal values may be taken in any order; try inputs without ties")


def _truncation_hides_too_much(diagnosis: Diagnosis, builder: FindingBuilder) -> str | None:
    """In a long product, a truncating accumulator errs as much as TF32, and only the search tells them apart."""
    wide = all(tensor.dtype.itemsize >= DTYPES["float32"].itemsize for tensor in builder.case.tensors.values())
    needed = any(Practice.TRUNCATING_PRODUCTS in solved.practices for solved in builder.solved_outputs.values())
    if diagnosis.verdict == "correct" and diagnosis.timed_out and wide and needed:
        return tr("the errors are large for float32, and the search reached its budget before it could say why")
    return None


def _may_be_noise(diagnosis: Diagnosis, builder: FindingBuilder) -> str | None:
    """Without a formula, the noise is only guessed."""
    if diagnosis.evidence in ("formula", "trace") or diagnosis.verdict == "correct":
        return None
    finding = diagnosis.finding
    # Reading the terms of a hidden sum in another order can give every bit, and is no fault.
    if finding and finding.fit != "close" and {cause.mechanism for cause in finding.causes} != {"wrong address"}:
        return None
    size = _WIDE_NOISE if finding or diagnosis.has_formula else _NARROW_NOISE
    if not all(_differs_little(solved, size) for solved in builder.solved_outputs.values()):
        return None
    return tr("the differences are small, and without a formula they may be rounding error")


def _differs_little(solved: Solved, size: float) -> bool:
    if solved.verdict == "correct" or solved.search is None or solved.strays:
        return solved.verdict == "correct"
    root = solved.search.root
    if not (opaque := [node for node in walk(root.tree) if node.op in OPAQUE]):
        return False
    actual, predicted = root.sample.actual[root.bad], root.predicted[root.bad]
    got, wanted = widen(actual).astype(np.float64), widen(predicted).astype(np.float64)
    small = ulps(actual, predicted) <= 1
    evaluator = root.sample.evaluator
    if (own := evaluator.case.carried.get(evaluator.name)) in VALUES:
        steps = np.unique(VALUES[own])
        small = abs(np.searchsorted(steps, got) - np.searchsorted(steps, wanted)) <= 1
    if kind_of(actual.dtype) == "float":
        scale = max(term_size(root.sample.evaluator, node) for node in opaque)
        small |= abs(got - wanted) <= size * (abs(wanted) + scale)
    return bool(root.bad.any() and (small & np.isfinite(got - wanted)).all())


def _no_scalar_fits(diagnosis: Diagnosis, builder: FindingBuilder) -> str | None:
    if diagnosis.verdict != "unexplained":
        return None
    return tr(
        "no value of {names}, which the dump did not record, accounts for the output", names=listed(diagnosis.scalars)
    )


def _any_output_fits(diagnosis: Diagnosis, builder: FindingBuilder) -> str | None:
    """A free scalar can give any one value, an output of zeros, or an in-place output that has not changed."""
    if diagnosis.verdict != "correct":
        return None
    distinct = 0
    for output in builder.case.outputs.values():
        values = output.array.flat[:: output.size // 4096 + 1]
        if output.before is not None:
            values = values[~same_bits(values, output.over(output.before).flat[:: output.size // 4096 + 1])]
        distinct += len(np.unique(bits_of(values[widen(values) != 0])))
    enough = 1 if all(kind_of(output.dtype) == "bool" for output in builder.case.outputs.values()) else 2
    if distinct >= enough * len(diagnosis.scalars):
        return None
    return tr(
        "the dump did not record {names}, and some value would fit a wrong output like this",
        names=listed(diagnosis.scalars),
    )


_DOUBTS: list[Doubt] = [
    _needs_old_contents,
    _catalogue_is_suspect,
    _partly_dumped,
    _partly_judged,
    _partly_given,
    _dtype_loses_the_result,
    _too_many_unknown,
    _unknown_but_huge,
    _drift_hides_too_much,
    _outputs_disagree,
    _index_of_no_tie,
    _ties_are_free,
    _truncation_hides_too_much,
    _may_be_noise,
]
_ABOUT_SCALARS: list[Doubt] = [_no_scalar_fits, _any_output_fits]
