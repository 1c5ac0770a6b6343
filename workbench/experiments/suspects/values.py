"""Values: does the failure need these numbers, a class of them, or no particular numbers?"""

from __future__ import annotations

import functools

import numpy as np

from workbench.case import Case
from workbench.case.dtypes import widen
from workbench.check.cases import wrong_elements
from workbench.experiments.cases.factors import magnitude_factor
from workbench.experiments.cases.fills import Fill
from workbench.experiments.cases.spec import CaseSpec
from workbench.experiments.cases.value_classes import (
    fills_like_its_own,
    in_domain,
    ordinary_classes,
    plain_fills,
    special_classes,
)
from workbench.experiments.judge import FAILS
from workbench.experiments.runner import Runner
from workbench.experiments.suspects.experiment import Results, boundary_result, experiment
from workbench.formula.evaluation.emulate import emulate
from workbench.messages import first_few, later, tr
from workbench.rules.sweep import Sweep

_MOST_REPLACED = 12  # inputs that are tried alone
_MOST_SEARCHED = 3  # inputs whose classes of values are tried


@experiment(later("value sweep"), "values")
def sweep_values(runner: Runner, *, brief: bool = False) -> Results:
    """Replace the data with ordinary values. If the failure goes, find the tensors and the class that bring it back.

    With `brief`, it is enough that the failure stays with other values like the case's own.
    """
    if not runner.builder.has_reference:
        return
    base = runner.baseline
    plain = plain_fills(runner.builder, base)
    alike = base.but(fills=fills_like_its_own(runner.builder, plain))
    draws = (alike, alike.redrawn())
    if brief and all(runner.fails(spec, tr("other values like its own"), suspect="values") for spec in draws):
        yield {"baseline": alike}
        return
    fails = runner.fails(base.but(fills=plain), tr("ordinary random values"), suspect="values")
    if fails is False:
        yield from _find_the_class(runner, plain)
        return
    if fails:
        base = base.but(fills=plain)
        yield {"baseline": base}
    yield from try_ordinary_classes(runner, base, plain)


def try_ordinary_classes(runner: Runner, base: CaseSpec, plain: dict[str, Fill]) -> Results:
    builder = runner.builder
    # Values that sum exactly show a single lost term however long the sum is, but they hide a rounding defect.
    outline = builder.outline(base)
    prefer_exact = outline and outline.terms > 1 and not (runner.known_defect and runner.known_defect.about_values)
    for group in filter(None, [builder.data, *([name] for name in builder.indexes)]):
        classes = {name: ordinary_classes(builder, name, plain[name]) for name in group}
        for number, fill in enumerate(classes[group[0]]):
            spec = base.but(fills={name: own[min(number, len(own) - 1)] for name, own in classes.items()})
            change = tr("{label}: {text}", label=first_few(group, 3), text=str(fill))
            if not in_domain(builder, spec) or (probe := runner.probe(spec, change, suspect="values")) is None:
                continue
            # One draw can hide a defect by luck, as when a lost term happens to be small.
            if probe.failed is False and runner.fails(spec.redrawn(), tr("{change}, redrawn", change=change)):
                probe.failed = None
            if probe.failed and fill.style == "exact" and prefer_exact:
                yield {"baseline": spec}


def _find_the_class(runner: Runner, plain: dict[str, Fill]) -> Results:
    base = runner.baseline
    names = list(plain)
    needed = []
    if len(names) > 1:
        for name in names[:_MOST_REPLACED]:
            spec = base.but(fills={name: plain[name]})
            if runner.fails(spec, tr("only {name}: ordinary random values", name=name), suspect="values"):
                base = spec
                yield {"baseline": base}
            else:
                needed.append(name)
    for name in (needed or names)[:_MOST_SEARCHED]:
        yield {"watched": {name}}
        if failing := try_special_classes(runner, base, name, plain[name]):
            base = base.but(fills={name: failing[0]})
            yield {"baseline": base}
            yield from _bisect_magnitude(runner, base, name, plain[name])


def try_special_classes(runner: Runner, base: CaseSpec, name: str, plain: Fill) -> list[Fill]:
    """Returns those that fail."""
    fills = special_classes(runner.builder, name, plain)
    return [fill for fill in fills if runner.fails(base.but(fills={name: fill}), f"{name}: {fill}", suspect="values")]


def _bisect_magnitude(runner: Runner, base: CaseSpec, name: str, plain: Fill) -> Results:
    fill = base.fills[name]
    differs_only_in_peak = fill.style == "random" and fill.planted is None and fill.sign == plain.sign
    if differs_only_in_peak and fill.peak and plain.peak:
        factor = magnitude_factor(base, name, fill)
        sweep = Sweep(functools.partial(runner.fails_at, factor))
        boundary = sweep.bisect(float(plain.peak), float(fill.peak), most_runs=3 if runner.in_batches else 10)
        yield boundary_result(factor.name, boundary)


@experiment(later("coded inputs"))
def code_inputs(runner: Runner) -> Results:
    """Make an error easy to read: one input holds its own positions or one nonzero term, and the others hold ones."""
    if not runner.builder.has_reference:
        return
    examples = []
    ones = dict.fromkeys(runner.builder.data, Fill("constant", planted=1))
    for name in runner.builder.data[:_MOST_SEARCHED]:
        for fill in (Fill("position", "positive"), Fill("one-hot", "positive")):
            if (probe := runner.probe(runner.baseline.but(fills=ones | {name: fill}), f"{name}: {fill}")) is None:
                continue
            probe.is_evidence = False  # such values hide most defects
            if probe.failed and probe.seen.outcome == FAILS:
                probe.seen.add_note(_first_wrong_element(runner.log.last_case))
                examples.append(runner.log.last_case)
    yield {"examples": tuple(examples)}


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
