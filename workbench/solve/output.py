"""Solve one output: survey it, search, verify the best candidate on every element, and resume if that fails."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from workbench.case import Layout
from workbench.case.dtypes import bit_width
from workbench.compare.gaps import gaps_of
from workbench.edits.scene import Edit
from workbench.edits.steps import sound_evaluations, without_idle_roundings
from workbench.edits.stores import overruns, stored_through
from workbench.errors import InputError
from workbench.formula.evaluate import Evaluator
from workbench.formula.spell import spell
from workbench.formula.stepwise import abbreviated
from workbench.formula.tree import Node, walk
from workbench.solve.clock import Clock
from workbench.solve.diagnosis import Fit, Verdict
from workbench.solve.placement import placements, storage_fit, stray_writes
from workbench.solve.sample import Sample, Trial
from workbench.solve.scope import scene_of
from workbench.solve.search import Search
from workbench.solve.verify import Check, verify

MOST_ALTERNATIVES = 8
_ROUNDS = 5
_FEW = 16
_DECISIVE_BITS = 2  # saved on each element
_RIVAL_COST = 5.5  # bits by which an alternative may be longer than the finding


@dataclass(frozen=True)
class Answer:
    tree: Node
    edits: tuple[Edit, ...]
    fit: Fit
    matched: int
    total: int


@dataclass
class Outcome:
    verdict: Verdict
    answers: list[Answer] = field(default_factory=list)  # the finding, then its alternatives
    search: Search | None = None
    strays: int = 0  # writes outside the view that nothing explains


def solve_output(evaluator: Evaluator, tree: Node, clock: Clock, extra: Sequence[Edit] = ()) -> Outcome:
    output = evaluator.output
    if not output.size:
        strays = gaps_of(output).changed
        return (
            Outcome("unexplained", strays=strays) if strays else Outcome("correct", [Answer(tree, (), "exact", 0, 0)])
        )
    outcomes = []
    evaluator.pinned = set(walk(tree))
    for layout, misplaced in placements(evaluator, tree):
        assert output.storage is not None
        outcome = _solve_view(evaluator, tree, layout.over(output.storage), clock, extra)
        stray = stray_writes(output, layout)
        if misplaced or len(stray):
            outcome = _with_store(evaluator, tree, outcome, layout, misplaced, stray)
        if outcome.verdict != "unexplained":
            return outcome
        outcomes.append((layout is not output, outcome))
    return min(outcomes, key=lambda entry: entry[0])[1]


def _solve_view(evaluator: Evaluator, tree: Node, observed: np.ndarray, clock: Clock, extra: Sequence[Edit]) -> Outcome:
    examples, fallback = np.empty(0, int), None
    for _ in range(_ROUNDS):
        root = Trial(Sample.survey(evaluator, observed, tree, examples), tree)
        # A survey that holds only a few wrong elements says little about where the others are.
        sparse = not (root.sample.complete or len(examples))
        if sparse and evaluator.work(tree) > 1 and 0 < root.wrong.sum() < _FEW:
            examples = _check(root, clock).positions()
            continue
        search = Search(root, clock, extra).run()
        ranked = _ranked(search)
        if not ranked and root.wrong.any():
            if not sparse or search.timed_out or search.nearest.bad.mean() > 0.05:
                return Outcome("unexplained", search=search)
            examples = np.concatenate(
                [search.root.sample.positions[root.bad], _check(search.nearest, clock).positions()]
            )
            continue
        best = _as_a_kernel_would(ranked[0]) if ranked else root
        if sparse and best.garbage.any():  # no check can show that a region of garbage is drawn too large
            examples = _check(root, clock).positions()
            continue
        check = _check(best, clock)
        if not check.wrong:
            as_written = all(edit.mechanism == "evaluation order" for edit in best.edits)
            verdict: Verdict = "correct" if as_written or best.sound and not root.wrong.any() else "defect"
            answers = [_answer(best, check, observed.size), *_alternatives(best, ranked[1:])]
            fallback = Outcome(verdict, answers if verdict == "defect" or not check.inexact else [], search)
            if root.sample.complete or not check.bad and (not check.inexact or not best.exact.all() or len(examples)):
                return fallback
        examples = np.concatenate([examples, check.positions()])
    return fallback or Outcome("unexplained", search=search)


def _ranked(search: Search) -> list[Trial]:
    """The solutions that the evidence supports, the best first."""
    root, found = search.root, sorted(search.solutions, key=lambda trial: (not trial.exact.all(), trial.cost))
    if root.wrong.any():
        supported = [trial for trial in found if trial.far_nearer(root) and not _far_fetched(trial, root)]
    else:
        sound = [trial for trial in found if trial.sound]
        nearest = min(sound or [root], key=lambda trial: trial.loss.sum())
        if nearest.exact.all():
            return [trial for trial in sound if trial.exact.all()]
        supported = [trial for trial in found if not trial.sound and trial.far_nearer(nearest)]
        if not root.bad.any():  # within the usual noise, a slightly better fit may be luck with the order
            supported = [t for t in supported if t.exact.all() or (nearest.loss - t.loss).mean() >= _DECISIVE_BITS]
    exact = [trial for trial in supported if trial.exact.all()]
    # An exact fit that needs a much longer description has to earn it.
    earned = [t for t in exact if not any(o.cost + 2 * _RIVAL_COST < t.cost and not t.far_nearer(o) for o in supported)]
    near = [t for t in supported if not any(o is not t and o.far_nearer(t) for o in supported)]
    return list(dict.fromkeys([*earned, *near]))


def _far_fetched(trial: Trial, root: Trial) -> bool:
    """Whether a fit leans on its own error bounds being wide, or on one value that also occurs elsewhere."""
    gross = int((trial.loss > max(bit_width(trial.predicted.dtype) / 2, 2)).sum())
    moved = any(edit.mechanism == "wrong address" for edit in trial.edits)
    return gross > root.bad.sum() / 100 + len(trial.loss) / 2000 or moved and root.bad.sum() == 1 < len(root.bad)


def _as_a_kernel_would(trial: Trial) -> Trial:
    """Where the dump allows, evaluate a finding in float32 steps: that is what will hold on other inputs."""
    if not trial.edits or not trial.exact.all():
        return trial
    positions, stored = trial.sample.positions, trial.sample.actual.dtype.name
    stepped = trial.then(next(sound_evaluations(scene_of(trial, positions))))
    candidate = stepped if stepped.exact.all() else trial
    trees = [without_idle_roundings(scene_of(candidate, positions), steps=steps) for steps in (True, False)]
    plain = min(trees, key=lambda tree: len(spell(abbreviated(tree, stored))))
    tidied = trial if plain is trial.tree else dataclasses.replace(candidate, tree=plain, memo={})
    return tidied if tidied.exact.all() else candidate


def _check(trial: Trial, clock: Clock) -> Check:
    sample = trial.sample
    if not sample.complete:
        return verify(sample.evaluator, trial.tree, sample.observed, clock.verifying())
    return Check(int((~trial.exact).sum()), int(trial.garbage.sum()), int(trial.bad.sum()), int(trial.wrong.sum()))


def _answer(trial: Trial, check: Check, total: int) -> Answer:
    fit: Fit = "region" if check.garbage else "close" if check.inexact else "exact"
    return Answer(trial.tree, trial.edits, fit, total - check.garbage, total)


def _alternatives(best: Trial, others: list[Trial]) -> list[Answer]:
    """Other explanations, each checked on the survey. One that only adds to a cheaper one is not listed."""
    listed, answers = [{edit.summary for edit in best.faults}], []
    for trial in others:
        causes = {edit.summary for edit in trial.faults}
        if trial.cost <= best.cost + _RIVAL_COST and not any(known <= causes for known in listed):
            listed.append(causes)
            trial = _as_a_kernel_would(trial)
            answers.append(_answer(trial, Check(int((~trial.exact).sum()), int(trial.garbage.sum())), len(trial.exact)))
    return answers[:MOST_ALTERNATIVES]


def _with_store(
    evaluator: Evaluator, tree: Node, outcome: Outcome, layout: Layout, misplaced: Edit | None, stray: np.ndarray
) -> Outcome:
    """Add to each answer where it was written, keeping those that then account for the whole storage."""
    output = evaluator.output
    inner = outcome.answers or (
        [Answer(tree, (), "close", output.size, output.size)] if outcome.verdict == "correct" else []
    )
    answers = []
    for answer in inner[:3]:
        edits = (*answer.edits, misplaced) if misplaced else answer.edits
        stores = [(stored_through(answer.tree, layout.strides, layout.offset, output), edits)]
        if len(stray) and outcome.search:
            scene = scene_of(outcome.search.root, stray).of(answer.tree)
            found = sorted(overruns(scene, layout, stray), key=lambda edit: edit.cost)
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
        return Outcome("unexplained", search=outcome.search, strays=gaps_of(output).changed or 0)
    return Outcome("defect", answers[: MOST_ALTERNATIVES + 1], outcome.search)
