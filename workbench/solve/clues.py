"""What an unexplained output still shows, and which experiment would show more."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from workbench.case.dtypes import bits_of, kind_of, widen
from workbench.check.sample import Sample
from workbench.compare.distance import same_bits, ulps
from workbench.formula.evaluation.selection import scattered
from workbench.solve import special_values
from workbench.solve.candidate import Candidate
from workbench.solve.scope import bad_region, context_of, rules_for

REPEAT = "Run the same case several times and compare the bits: a race moves between runs."
PREFILL = "Prefill the output, and the bytes around the inputs, with NaN and then with zeros: stale state follows them."
SIZES = "Sweep each dimension across block and tile multiples, with inputs that encode their own positions."
VALUES = "Sweep the size of the inputs logarithmically, and bisect to where the error starts."
MORE_DATA = "Run a case with more output elements, or run several cases: a cause has to hold on all of them."
ORDER = "Recover the order and width of the sum with `summation_order`."

Clue = tuple[str, str]  # an observation, and the experiment that it suggests


def clues(candidate: Candidate) -> Iterator[Clue]:
    """About the elements that the nearest candidate still misses."""
    sample, bad = candidate.sample, candidate.bad
    if not bad.any():
        return
    count, actual, predicted = int(bad.sum()), sample.actual[bad], candidate.predicted[bad]
    among = f"{len(bad):,} {'elements' if sample.complete else 'sampled elements'}"
    runs = 1 + int((np.diff(sample.positions[bad]) > 1).sum())
    first, last = (tuple(map(int, np.unravel_index(p, sample.observed.shape))) for p in sample.positions[bad][[0, -1]])
    yield f"{count:,} of {among} are not reproduced, in {runs:,} runs from index {first} to {last}.", ""
    if rules := bad_region(candidate):
        yield f"The errors lie {rules[0].words}.", VALUES if rules[0].words.startswith("where") else SIZES
    elif rules := _gross_rules(candidate):
        yield f"The largest errors lie {rules[0].words}.", VALUES
    elif count < len(bad) / 2:
        yield "No short rule of position or value says where they are.", REPEAT
    if (before := sample.evaluator.output.before) is not None:
        old = Sample(sample.evaluator, sample.evaluator.output.over(before), sample.positions[bad]).actual
        if same_bits(actual, old).mean() > 0.5:
            yield "Most of them still hold what the output held before the run.", REPEAT
    values, counts = np.unique(bits_of(actual), return_counts=True)
    if counts.max() > max(count / 2, 1):
        yield f"{counts.max():,} of them hold {widen(values[[counts.argmax()]].view(actual.dtype)).item()!r}.", PREFILL
    elif actual.itemsize >= 4 and np.isin(bits_of(actual), bits_of(candidate.predicted)).mean() > 0.5:
        yield "Most of them are right values that belong elsewhere in the output.", SIZES
    yield from _sizes(candidate, actual, predicted)


def _gross_rules(candidate: Candidate) -> list:
    gross = candidate.loss > candidate.loss.max() * 0.7
    return rules_for(candidate, gross, ~candidate.bad) if (candidate.bad & ~gross).any() else []


def _sizes(candidate: Candidate, actual: np.ndarray, predicted: np.ndarray) -> Iterator[Clue]:
    got, wanted = widen(actual).astype(np.float64), widen(predicted).astype(np.float64)
    if lost := int((~np.isfinite(got) & np.isfinite(wanted)).sum()):
        yield f"{lost:,} are NaN or infinite where the result is finite.", VALUES
        root = context_of(candidate, candidate.sample.positions[candidate.bad])
        yield from ((lead, PREFILL) for lead in special_values.leads(root))
    relative = abs(got - wanted) / abs(wanted)
    if not np.isfinite(relative).any():
        return
    steps, typical = ulps(actual, predicted), float(np.median(relative[np.isfinite(relative)]))
    unit = "ULP" if kind_of(actual.dtype) == "float" else "units"
    text = f"The median error is {np.median(steps):,.0f} {unit}, or {typical:.2g} of the value."
    has_sums = candidate.sample.evaluator.work(candidate.tree) > 1
    yield text, PREFILL if typical > 0.25 else ORDER if has_sums else VALUES
    sample = candidate.sample
    chosen = np.arange(0, len(candidate.bad), len(candidate.bad) // 4096 + 1)
    context, selection = context_of(candidate, chosen), scattered(sample.observed.shape, sample.positions[chosen])
    errors = ulps(sample.actual[chosen], candidate.predicted[chosen])
    for node in (node for node in context.elementwise_path if node in context.tensors):
        sizes = np.broadcast_to(abs(context.evaluator.operand(node, selection).ravel().astype(np.float64)), len(chosen))
        parts = np.array_split(errors[np.argsort(sizes)], 4)
        small, large = (float(np.median(part)) if len(part) > 3 else np.nan for part in (parts[0], parts[-1]))
        if max(small, large) > 8 * (min(small, large) + 1):
            ends = f"{small:,.0f} {unit} for its smallest quarter and {large:,.0f} for its largest"
            yield f"The error follows the size of {context.name(node)}: {ends}.", VALUES
