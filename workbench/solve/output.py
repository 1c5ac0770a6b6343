"""Solve one output: survey it, search, verify the best candidate on every element, and resume if that fails."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass, field

import numpy as np

from workbench.case import Layout
from workbench.check.cases import confirm_empty
from workbench.check.sample import Sample
from workbench.check.storage import storage_fit
from workbench.check.tally import Tally, tally
from workbench.compare.gaps import gaps_of
from workbench.edits.address.stores import overruns, stored_through
from workbench.edits.context import Edit
from workbench.edits.value.steps import sound_evaluations, without_idle_roundings
from workbench.errors import InputError
from workbench.formula.evaluation.evaluator import Evaluator
from workbench.formula.noise.model import Practice, working_dtype
from workbench.formula.noise.sums import is_matrix_product
from workbench.formula.stepwise import abbreviated
from workbench.formula.text import to_text
from workbench.formula.tree import Node, walk
from workbench.messages import tr
from workbench.solve.budget import Budget
from workbench.solve.candidate import Candidate
from workbench.solve.diagnosis import Fit, Verdict
from workbench.solve.placement import placements, stray_writes
from workbench.solve.scope import context_of
from workbench.solve.search import Search, Settings
from workbench.solve.special_values import first_overflow

MOST_ALTERNATIVES = 8
_ROUNDS = 5
_EVALUATIONS = 4  # of a whole formula with reductions, which a search may spend beyond its budget
_FEW = 16
_RIVAL_COST = 5.5  # bits by which an alternative may be longer than the finding


@dataclass(frozen=True)
class Answer:
    tree: Node
    edits: tuple[Edit, ...]
    fit: Fit
    matched: int
    total: int


@dataclass
class Solved:
    """What became of one output."""

    verdict: Verdict
    answers: list[Answer] = field(default_factory=list)  # the finding, then its alternatives
    search: Search | None = None
    strays: int = 0  # writes outside the view that nothing explains
    practices: list[Practice] = field(default_factory=list)  # that the noise needs
    unknown: int = 0  # elements of a correct output that rounding errors leave open


def solve_output(evaluator: Evaluator, tree: Node, settings: Settings) -> Solved:
    output = evaluator.output
    if not output.size:
        confirm_empty(evaluator, tree)
        if strays := gaps_of(output).changed:
            return Solved("unexplained", strays=strays)
        return Solved("correct", [Answer(tree, (), "exact", 0, 0)])
    results = []
    evaluator.pinned = set(walk(tree))
    if not settings.only_if_correct and evaluator.work(tree) > 1:
        settings.budget.add(_EVALUATIONS * sum(math.prod(evaluator.type(node).shape) for node in evaluator.pinned))
    for layout, misplaced in placements(evaluator, tree):
        assert output.storage is not None
        # Where the writes lie is evidence enough that the reads have the same mistake.
        shown = {misplaced.mechanism} if misplaced else set()
        survey = Sample.survey(evaluator, layout.over(output.storage), tree)
        solved = _solve_view(survey, tree, settings._replace(allowed=settings.allowed | shown))
        stray = stray_writes(output, layout)
        if misplaced or len(stray):
            solved = _with_store(evaluator, tree, solved, layout, misplaced, stray)
        if solved.verdict != "unexplained":
            return solved
        results.append((layout is not output, solved))
    return min(results, key=lambda entry: entry[0])[1]


def _solve_view(survey: Sample, tree: Node, settings: Settings) -> Solved:
    budget = settings.budget
    examples, fallback = np.empty(0, int), None
    search: Search | None = None
    for _ in range(_ROUNDS):
        root = Candidate(survey.including(examples), tree)
        if settings.only_if_correct and root.bad.any():
            return Solved("unexplained")
        # A survey that holds only a few wrong elements says little about where the others are.
        sparse = not (survey.complete or len(examples))
        if sparse and survey.evaluator.work(tree) > 1 and 0 < root.bad.sum() < _FEW:
            examples = _tally(root, budget).positions()
            continue
        search = search.resumed(root) if search and fallback else Search(root, settings).run()
        ranked = search.ranked()
        if not ranked and root.bad.any():
            if not sparse or search.stopped or search.nearest.bad.mean() > 0.05:
                return Solved("unexplained", search=search)
            examples = np.concatenate([root.sample.positions[root.bad], _tally(search.nearest, budget).positions()])
            continue
        best = _in_float32_steps(ranked[0]) if ranked else root
        if sparse and best.garbage.any():  # no check can show that a region of garbage is drawn too large
            examples = _tally(root, budget).positions()
            continue
        counts = _tally(best, budget)
        if not counts.wrong:
            fallback = _verified(search, best, ranked[1:], counts)
            may_become_exact = counts.noise and counts.examples and best.exact.all() and not len(examples)
            if survey.complete or not may_become_exact:
                return fallback
        examples = np.concatenate([examples, counts.positions()])
    return fallback or Solved("unexplained", search=search)


def _verified(search: Search, best: Candidate, others: list[Candidate], counts: Tally) -> Solved:
    root, total = search.root, best.sample.observed.size
    answer = _answer(best, counts, total)
    correct = best.sound and not root.bad.any()
    if root.bad.any() and best.sound:
        # A real evaluation of the formula as written outranks the estimate of its noise, unless it overflows.
        overflow = _overflow(root)
        correct = overflow is None and all(edit.mechanism == "evaluation order" for edit in best.edits)
        if overflow is not None:
            answer, others = dataclasses.replace(answer, edits=(overflow,)), []
    if not correct:
        return Solved("defect", [answer, *_alternatives(best, others)], search, practices=best.practices)
    answers = [] if counts.noise or counts.unknown else [answer]
    return Solved("correct", answers, search, practices=best.practices, unknown=counts.unknown)


def _overflow(root: Candidate) -> Edit | None:
    context, dtype = context_of(root, root.sample.positions[root.bad]), working_dtype(root.sample.evaluator)
    if (found := first_overflow(context, dtype)) is None:
        return None
    summary = tr("{subject} overflows {dtype}", subject=context.name(found[0]), dtype=dtype.name)
    return Edit(root.tree, 0, "unstable formula", summary)


def _in_float32_steps(candidate: Candidate) -> Candidate:
    """Where the dump allows, evaluate a finding as a kernel would: that is what will hold on other inputs."""
    if not candidate.edits or not candidate.exact.all():
        return candidate
    positions, stored = candidate.sample.positions, candidate.sample.actual.dtype.name
    stepped = candidate.then(next(sound_evaluations(context_of(candidate, positions))))
    chosen = stepped if stepped.exact.all() else candidate
    trees = [without_idle_roundings(context_of(chosen, positions), steps=steps) for steps in (True, False)]
    plain = min(trees, key=lambda tree: len(to_text(abbreviated(tree, stored))))
    tidied = candidate if plain is candidate.tree else dataclasses.replace(chosen, tree=plain, memo={})
    return tidied if tidied.exact.all() else chosen


def _tally(candidate: Candidate, budget: Budget) -> Tally:
    if candidate.sample.complete:
        return Tally.of(candidate.classes)
    # A fault is proved bit for bit where it can be. A correct output needs no such proof, and a large matrix product
    # whose order is not known never has one.
    has_free_order = any(is_matrix_product(node) and not node.get("accumulate") for node in walk(candidate.tree))
    exactly = bool(candidate.faults) and candidate.exact.all() and not has_free_order
    return tally(candidate.checker, budget.verifying(), exactly=exactly)


def _answer(candidate: Candidate, counts: Tally, total: int) -> Answer:
    if candidate.garbage.any():
        return Answer(candidate.tree, candidate.edits, "region", total - counts.unknown, total)
    return Answer(candidate.tree, candidate.edits, "close" if counts.noise or counts.unknown else "exact", total, total)


def _alternatives(best: Candidate, others: list[Candidate]) -> list[Answer]:
    """Other explanations, each checked on the survey. One that only adds to a cheaper one is not listed."""
    shown, answers = [{edit.summary.key for edit in best.faults}], []
    for other in others:
        causes = {edit.summary.key for edit in other.faults}
        if other.cost <= best.cost + _RIVAL_COST and not any(known <= causes for known in shown):
            shown.append(causes)
            other = _in_float32_steps(other)
            counts = Tally(noise=int((~other.exact).sum()), unknown=int(other.garbage.sum()))
            answers.append(_answer(other, counts, len(other.exact)))
    return answers[:MOST_ALTERNATIVES]


def _with_store(
    evaluator: Evaluator, tree: Node, solved: Solved, layout: Layout, misplaced: Edit | None, stray: np.ndarray
) -> Solved:
    """Add to each answer where it was written, keeping those that then account for the whole storage."""
    output = evaluator.output
    inner = solved.answers
    if not inner and solved.verdict == "correct":
        inner = [Answer(tree, (), "close", output.size, output.size)]
    answers = []
    for answer in inner[:3]:
        edits = (*answer.edits, misplaced) if misplaced else answer.edits
        stores = [(stored_through(answer.tree, layout.strides, layout.offset, output), edits)]
        if len(stray) and solved.search:
            context = context_of(solved.search.root, stray).of(answer.tree)
            found = sorted(overruns(context, layout, stray), key=lambda edit: edit.cost)
            stores = [(edit.tree, (*edits, edit)) for edit in found]
        fitting: list[Answer] = []
        for store, causes in stores:
            try:
                fits, exact, garbage = storage_fit(evaluator, store)
            except InputError:
                continue
            if fits and not (garbage and fitting):
                fit: Fit = "region" if garbage else "exact" if exact else "close"
                fitting.append(Answer(store, causes, fit, answer.matched, answer.total))
        answers += fitting[:3]
    if not answers:
        return Solved("unexplained", search=solved.search, strays=gaps_of(output).changed or 0)
    return Solved("defect", answers[: MOST_ALTERNATIVES + 1], solved.search)
