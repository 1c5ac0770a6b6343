"""What an unexplained output still shows, and which experiment would show more."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from workbench.case.dtypes import bits_of, kind_of, widen
from workbench.check.sample import Sample
from workbench.compare.distance import same_bits, ulps
from workbench.formula.evaluation.selection import scattered
from workbench.messages import later, listed, tr, tr_count
from workbench.solve import special_values
from workbench.solve.candidate import Candidate
from workbench.solve.locate import located
from workbench.solve.scope import bad_region, context_of, rules_for
from workbench.solve.score import MARGIN, saved_bits
from workbench.solve.search import Search

REPEAT = later("Run the same case several times and compare the outputs. If they differ, look for a race.")
PREFILL = later(
    "Fill the output and the memory around the inputs with NaN and run, then with zeros and run. "
    "If the results differ, the kernel reads old memory."
)
SIZES = later("Sweep each dimension across block and tile multiples, with inputs that encode their own positions.")
VALUES = later("Scale the input values by powers of ten, and find the magnitude at which the error starts.")
ORDER = later("Use `summation_order` to find the order and the dtype of the sum.")
INSIDE = later("Print that step inside the kernel for one wrong row, and compare it with the reference's.")
MORE_DATA = later("Run a case with more output elements, or run several cases: a cause has to hold on all of them.")


class Clue(NamedTuple):
    observation: str
    experiment: str = ""  # the template of what it suggests running


def clues(candidate: Candidate) -> Iterator[Clue]:
    """About the elements that the nearest candidate still misses."""
    if candidate.bad.any():
        if step := located(candidate):
            yield Clue(step, INSIDE)
        for kind in (_places, _values, _special_values, _sizes, _followed_inputs):
            yield from kind(candidate)


def too_little_evidence(search: Search) -> Iterator[Clue]:
    best = max(search.solutions, key=lambda candidate: saved_bits(candidate, search.root), default=None)
    rounded = [found for found in search.solutions if found.exact.all() and _only_rounds(found)]
    if best is not None and saved_bits(best, search.root) <= MARGIN / 2:
        best = min(rounded, key=lambda candidate: candidate.cost, default=None)
    if best is not None and best.faults:
        causes = listed((edit.summary for edit in best.faults), later("; "))
        text = tr("This would give the output, but so few values could also match by chance: {causes}.", causes=causes)
        yield Clue(text, MORE_DATA)


def _only_rounds(candidate: Candidate) -> bool:
    """Early rounding is by far the commonest cause of an error of a few steps, so it is worth naming as a lead."""
    finite = np.isfinite(widen(candidate.predicted)).all()
    return bool(finite) and {edit.mechanism for edit in candidate.faults} <= {
        "intermediate precision",
        "narrow accumulator",
    }


def _places(candidate: Candidate) -> Iterator[Clue]:
    sample, bad = candidate.sample, candidate.bad
    positions = sample.positions[bad]
    first, last = (tuple(map(int, np.unravel_index(place, sample.observed.shape))) for place in positions[[0, -1]])
    runs = tr_count("1 stretch", "{count:,} stretches", 1 + int((np.diff(positions) > 1).sum()))
    template = later("{wrong:,} of {total:,} elements are not reproduced, in {runs} from index {first} to {last}.")
    if not sample.complete:
        template = later(
            "{wrong:,} of {total:,} sampled elements are not reproduced, in {runs} from {first} to {last}."
        )
    yield Clue(tr(template, wrong=len(positions), total=len(bad), runs=runs, first=first, last=last))
    gross = candidate.loss > candidate.loss.max() * 0.7
    if rules := bad_region(candidate):
        template = (
            later("The errors lie everywhere {place}.") if rules[0].inverted else later("The errors lie {place}.")
        )
        yield Clue(tr(template, place=rules[0].words), VALUES if rules[0].by_value else SIZES)
    elif (bad & ~gross).any() and (rules := rules_for(candidate, gross, ~bad)):
        yield Clue(tr("The largest errors lie {place}.", place=rules[0].words), VALUES)
    elif rows := _whole_rows(candidate):
        yield Clue(tr("They fill {count:,} whole rows along the last axis, and spare the others.", count=rows), SIZES)
    elif len(positions) < len(bad) / 2:
        yield Clue(tr("Their positions follow no simple rule."), REPEAT)


def _whole_rows(candidate: Candidate) -> int:
    """How many rows are mostly wrong, if those hold nearly all the errors and some other rows hold none."""
    sample = candidate.sample
    if not sample.complete or sample.observed.ndim < 2 or sample.observed.shape[-1] < 8:
        return 0
    shares = candidate.bad.reshape(-1, sample.observed.shape[-1]).mean(1)
    full = shares > 0.5
    return int(full.sum()) if shares[full].sum() > 0.9 * shares.sum() and (shares == 0).any() else 0


def _values(candidate: Candidate) -> Iterator[Clue]:
    sample, output = candidate.sample, candidate.sample.evaluator.output
    actual = sample.actual[candidate.bad]
    if output.before is not None:
        old = Sample(sample.evaluator, output.over(output.before), sample.positions[candidate.bad]).actual
        if same_bits(actual, old).mean() > 0.5:
            yield Clue(tr("Most of them still hold what the output held before the run."), REPEAT)
    patterns, counts = np.unique(bits_of(actual), return_counts=True)
    if counts.max() > max(len(actual) / 2, 1):
        value = widen(patterns[[counts.argmax()]].view(actual.dtype)).item()
        yield Clue(tr("{count:,} of them hold {value!r}.", count=counts.max(), value=value), PREFILL)
    elif actual.itemsize >= 4 and (candidate.times_predicted(actual) > 0).mean() > 0.5:
        yield Clue(tr("Most of them are right values that belong elsewhere in the output."), SIZES)


def _special_values(candidate: Candidate) -> Iterator[Clue]:
    lost = ~np.isfinite(widen(candidate.sample.actual)) & np.isfinite(widen(candidate.predicted))
    if lost.any():
        yield Clue(tr("{count:,} are NaN or infinite where the result is finite.", count=lost.sum()), VALUES)
        for lead in special_values.leads(context_of(candidate, candidate.sample.positions[lost])):
            yield Clue(lead, PREFILL)


def _unit(candidate: Candidate) -> str:
    return "ULP" if kind_of(candidate.predicted.dtype) == "float" else tr("units")


def _sizes(candidate: Candidate) -> Iterator[Clue]:
    actual, predicted = candidate.sample.actual[candidate.bad], candidate.predicted[candidate.bad]
    wanted = widen(predicted).astype(np.float64)
    relative = abs(widen(actual) - wanted) / abs(wanted)
    if not np.isfinite(relative).any():
        return
    share = float(np.median(relative[np.isfinite(relative)]))
    template = later("The median error is {steps:,.0f} {unit}, or {share:.2g} of the value.")
    text = tr(template, steps=np.median(ulps(actual, predicted)), unit=_unit(candidate), share=share)
    has_sums = candidate.sample.evaluator.work(candidate.tree) > 1
    yield Clue(text, PREFILL if share > 0.25 else ORDER if has_sums else VALUES)


def _followed_inputs(candidate: Candidate) -> Iterator[Clue]:
    sample = candidate.sample
    chosen = np.arange(0, len(candidate.bad), len(candidate.bad) // 4096 + 1)
    context = context_of(candidate, sample.positions[chosen])
    selection = scattered(sample.observed.shape, sample.positions[chosen])
    errors = ulps(sample.actual[chosen], candidate.predicted[chosen])
    template = later(
        "The error follows the size of {name}: {small:,.0f} {unit} for its smallest quarter and {large:,.0f} for its "
        "largest."
    )
    for node in (node for node in context.elementwise_path if node in context.tensors):
        sizes = np.broadcast_to(abs(context.evaluator.operand(node, selection).ravel().astype(np.float64)), len(chosen))
        parts = np.array_split(errors[np.argsort(sizes)], 4)
        small, large = (float(np.median(part)) if len(part) > 3 else np.nan for part in (parts[0], parts[-1]))
        if max(small, large) > 8 * (min(small, large) + 1):
            yield Clue(tr(template, name=context.name(node), small=small, large=large, unit=_unit(candidate)), VALUES)
