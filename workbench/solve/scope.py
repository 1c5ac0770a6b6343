"""Confine an edit to the region, or the class of values, in which it holds."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

import numpy as np

from workbench.case.dtypes import bit_width, kind_of, widen
from workbench.edits.context import Edit, EditContext
from workbench.edits.fit.coordinates import position_coordinates, value_coordinates
from workbench.edits.fit.regions import Rule, choice_bits, fit_rules
from workbench.formula.evaluation.pieces import is_huge
from workbench.formula.evaluation.selection import scattered
from workbench.formula.language import family
from workbench.formula.primitives.elementwise import CONVERSIONS
from workbench.formula.tree import GARBAGE, UNWRITTEN, Node, call, walk
from workbench.messages import tr
from workbench.solve.candidate import Candidate
from workbench.solve.score import has_only_special_errors

MOST_RULES = 3
_LABELS = 1500  # of each kind, in one fit
_PLAIN_RULE = 9  # a position rule this cheap needs no rival from the values
_MARGIN = 3


def context_of(candidate: Candidate, wrong: np.ndarray) -> EditContext:
    return EditContext(candidate.sample.evaluator, candidate.tree, candidate.sample.observed, wrong, candidate.rules)


def rules_for(base: Candidate, inside: np.ndarray, outside: np.ndarray) -> list[Rule]:
    """Rules that separate two sets of surveyed elements in far fewer bits than a list of them would take."""
    key = np.packbits([inside, outside]).tobytes()
    if key not in base.memo:
        base.memo[key] = _separating(base, inside, outside) if inside.any() and outside.any() else []
    return base.memo[key]


def _separating(base: Candidate, inside: np.ndarray, outside: np.ndarray) -> list[Rule]:
    sample, random = base.sample, np.random.default_rng(0)
    labelled = np.flatnonzero(inside | outside)
    allowance = choice_bits(len(labelled), int(inside.sum())) - _MARGIN
    changes = np.flatnonzero(np.diff(inside[labelled]))
    changes = np.concatenate([changes[: _LABELS // 4], changes[-_LABELS // 4 :]])
    chosen = [labelled[changes], labelled[changes + 1], labelled[[0, -1]]]
    chosen += [random.permutation(np.flatnonzero(side))[:_LABELS] for side in (inside, outside)]
    for _ in range(4):
        used = np.unique(np.concatenate(chosen))
        rules = [rule for rule in _fitted(base, sample.positions[used], inside[used]) if rule.cost <= allowance]
        missed = [np.flatnonzero(np.where(_holds(base, rule), outside, inside)) for rule in rules[:MOST_RULES]]
        if not missed or not len(missed[0]):
            return [rule for rule, misses in zip(rules, missed) if not len(misses)]
        chosen += [misses[:: len(misses) // 200 + 1] for misses in missed]
    return []


def _holds(base: Candidate, rule: Rule) -> np.ndarray:
    evaluator = base.sample.evaluator
    held = base.sample.each(
        rule.node, lambda at, actual: np.broadcast_to(evaluator.operand(rule.node, at), actual.shape)
    )
    return held != rule.inverted


def _fitted(base: Candidate, positions: np.ndarray, inside: np.ndarray) -> list[Rule]:
    context, shape = context_of(base, positions), base.sample.observed.shape
    context.evaluator.spend(400 * len(positions), calls=400)
    places = {side: list(position_coordinates(shape, positions, inside == side)) for side in (True, False)}

    def both_ways(values: list) -> list[Rule]:
        direct, complement = (
            fit_rules(places[side] + values, inside == side, context.dtype.itemsize) for side in places
        )
        turned = [
            dataclasses.replace(rule, cost=rule.cost + 1.5, words=tr("except {place}", place=rule.words), inverted=True)
            for rule in complement
            if rule.natural
        ]
        return sorted(direct + turned, key=lambda rule: rule.cost)

    rules = both_ways([])
    if rules and rules[0].cost <= _PLAIN_RULE:
        return rules
    selection, evaluator = scattered(shape, positions), context.evaluator
    inner = context.before_moves
    varying = [
        n
        for n in inner.elementwise_path
        if not inner.is_scalar(n) and n.op not in CONVERSIONS and family(n) != "source"
    ]
    cheap = [
        node for node in varying if evaluator.work(node) * len(positions) <= 1 << 22 and not is_huge(evaluator, node)
    ]
    subjects = {}
    for node in sorted(cheap, key=lambda node: (bool(node.args), node is not inner.tree))[:7]:
        if inner is context or context.shape(node) == context.shape(inner.tree):
            moved = context.replaced({inner.tree: node})
            values = np.broadcast_to(evaluator.operand(moved, selection).ravel(), len(positions))
            subjects[moved] = (inner.name(node), values)
    return both_ways(list(value_coordinates(subjects)))


def _joined(rule: Node, inside: Node, outside: Node) -> Node:
    """`where(rule, inside, outside)`, moved down to the part in which they differ."""
    differing = [i for i, (a, b) in enumerate(zip(inside.args, outside.args)) if a is not b]
    if (inside.op, inside.options) != (outside.op, outside.options) or family(inside) != "map" or len(differing) != 1:
        return call("where", rule, inside, outside)
    if inside.op == "bitcast" or inside.op.endswith("shift") or inside.op.startswith("bitwise"):
        return call("where", rule, inside, outside)
    (i,) = differing
    return inside.with_args(*inside.args[:i], _joined(rule, inside.args[i], outside.args[i]), *inside.args[i + 1 :])


def confined(base: Candidate, edit: Edit, rule: Rule) -> Candidate:
    branches = (base.tree, edit.tree) if rule.inverted else (edit.tree, base.tree)
    cause = tr("the output is not written") if edit.tree is UNWRITTEN else edit.summary
    summary = tr("{cause} {place}", cause=cause, place=rule.words)
    scoped = edit.with_tree(_joined(rule.node, *branches), cost=edit.cost + rule.cost, summary=summary)
    if not rule.natural or rule.cost > _PLAIN_RULE + 1:
        scoped = dataclasses.replace(scoped, arbitrary=rule.cost)
    return base.then(scoped, rule.node)


def scoped(base: Candidate, edited: Candidate) -> Iterator[Candidate]:
    """The last edit of `edited`, applied only where it helps."""
    inside, outside = base.bad & ~edited.bad, edited.bad & ~base.bad
    # Exactness places a boundary more sharply, but only noise-free candidates agree on it.
    sharp = inside | edited.exact & ~base.exact, outside | base.exact & ~edited.exact
    rules = rules_for(base, *sharp)
    if not rules and inside.any() and (sharp[0].sum(), sharp[1].sum()) != (inside.sum(), outside.sum()):
        rules = rules_for(base, inside, outside)
    if has_only_special_errors(base):  # any edit that makes NaN fits a region that is all NaN
        rules = [rule for rule in rules if not base.bad[_holds(base, rule)].all()]
    return (confined(base, edited.edits[-1], rule) for rule in rules)


def bad_region(base: Candidate) -> list[Rule]:
    """Rules for where a candidate fails, allowing for elements that are right there by chance."""
    if "region" not in base.memo:
        bad = base.bad
        lucky = ~bad & np.r_[True, bad[:-1]] & np.r_[bad[1:], True]
        rules = rules_for(base, bad, ~bad)
        if not rules and lucky.any() or not rules and bit_width(base.predicted.dtype) <= 16:
            near = ~bad & (np.r_[False, bad[:-1]] | np.r_[bad[1:], False])
            rules = rules_for(base, bad, ~bad & ~lucky) or rules_for(base, bad, ~bad & ~near)
        base.memo["region"] = [rule for rule in rules if bad[_holds(base, rule)].mean() >= 0.8]
    return base.memo["region"]


def as_garbage(base: Candidate) -> Iterator[Candidate]:
    """A region holds values that have nothing to do with the case."""
    bad = base.bad
    # After several faults, garbage would only hide what those fail to explain.
    if len(base.faults) > 1 or bad.sum() < 2 or bad.mean() > 0.9 or _related(base):
        return
    for rule in bad_region(base):
        # An arbitrary run of wrong elements is a list of two positions, not a rule.
        # Nor is a class of results: that is where some other formula happens to agree.
        if rule.cost <= 18 and (base.tree not in walk(rule.node) or not base.tree.args):
            yield confined(base, Edit(GARBAGE, 1, "garbage", tr("the output holds garbage")), rule)


def _related(base: Candidate) -> bool:
    """Whether the bad elements follow the right values or the inputs, and so come from some formula not yet found."""
    sample, bad = base.sample, np.flatnonzero(base.bad)[:2000]
    got, wanted = (widen(values[bad]).astype(np.float64) for values in (sample.actual, base.predicted))
    if np.mean(abs(got - wanted) <= abs(wanted) / 8) > 0.5:
        return True
    # Nor is it chance that they have the size which a sum gives the right values.
    if sample.evaluator.work(base.tree) > 1 and 1 / 2 < np.median(abs(got)) / np.median(abs(wanted)) < 2:
        return True
    context, selection = context_of(base, bad), scattered(sample.observed.shape, sample.positions[bad])
    inputs = [
        context.evaluator.operand(node, selection).ravel()
        for node in context.elementwise_path
        if node in context.tensors
    ]
    for other in (wanted, *(values.astype(np.float64) for values in inputs if len(values) == len(got))):
        for a, b in ((got, other), (abs(got), abs(other))):
            ranks = [np.unique(values, return_inverse=True)[1] for values in (a, b)]
            if min(rank.max() for rank in ranks) > 0 and abs(
                np.corrcoef(np.array(ranks, float))[0, 1]
            ) > 0.1 + 3.5 / np.sqrt(len(got)):
                return True
    # Values that belong elsewhere in the output were moved, not invented.
    known = np.unique(widen(base.predicted).astype(np.float64))
    telling = kind_of(sample.actual.dtype) != "bool" and sample.actual.itemsize >= 4 and len(known) > len(base.bad) / 2
    return bool(telling and np.isin(got, known).mean() > 0.5)
