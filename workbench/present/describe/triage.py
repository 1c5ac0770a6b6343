"""A campaign's failures, by cause."""

from __future__ import annotations

import dataclasses
import shlex
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from workbench.campaign import Group, Outcome, Triage
from workbench.campaign.separate import Separation
from workbench.messages import clauses, first_few, labelled, listed, sentences, tr, tr_count
from workbench.present.describe.diagnosis import claim
from workbench.present.describe.provenance import provenance
from workbench.present.describe.steps import command_section, command_words
from workbench.present.document import Block, Cell, Code, Document, Facts, Figure, Grid, Items, Section, Text
from workbench.present.phrases import case_count, data_row, marked, marked_if_emulated, status_of, term
from workbench.present.plots import style
from workbench.present.render.text import folded

_LISTED, _GROUPS_SHOWN, _FIGURES, _ROWS = 8, 12, 6, 5000


def _is_unjudged(outcome: Outcome) -> bool:
    """A test's own pass does not count, because a standard can pass a wrong output."""
    return outcome.verdict in ("undecided", "error", "not run")


def _verdict(triage: Triage) -> str:
    if any(group.kind in ("defect", "unexplained") for group in triage.groups):
        return triage.groups[0].kind
    if triage.groups:
        return "failures"
    if any(map(_is_unjudged, triage.outcomes)) or "correct" not in triage.counts:
        return "undecided"
    return "correct"


def _headline(triage: Triage) -> str:
    total = len(triage.outcomes)
    if failing := len({name for group in triage.groups for name in group.names}):
        groups = tr_count("{count:,} group", "{count:,} groups", len(triage.groups))
        if all(group.explanation.mechanisms for group in triage.groups):
            groups = tr_count("{count:,} cause", "{count:,} causes", len(triage.groups))
        return tr_count(
            "{count:,} of {cases} fails, in {groups}",
            "{count:,} of {cases} fail, in {groups}",
            failing,
            cases=case_count(total),
            groups=groups,
        )
    if not (judged := triage.counts.get("correct", 0)):
        return tr("none of {cases} could be judged", cases=case_count(total))
    unjudged = sum(map(_is_unjudged, triage.outcomes))
    rest = tr("{count:,} could not be judged", count=unjudged) if unjudged else None
    return clauses(tr("no fault in {cases}", cases=case_count(judged)), rest)


def describe(triage: Triage) -> Document:
    verdict = _verdict(triage)
    emulated = any(outcome.emulated for outcome in triage.outcomes)
    causes = [
        (n, _shortened(group.summary), len(group.cases), first_few(group.operators, 3))
        for n, group in enumerate(triage.groups, 1)
    ]
    blocks: list[Block] = [Facts(list(_overview(triage, emulated)))]
    if len(causes) > 1:
        blocks.append(Grid(("#", tr("cause"), tr("cases"), tr("operators")), causes))
    for number, group in enumerate(triage.groups, 1):
        title = f"{number}. {group.summary}"
        contents = list(_group(triage, group, number <= _FIGURES))
        blocks.append(Section(title, contents, detail=number > _GROUPS_SHOWN, folded=number > _GROUPS_SHOWN))
    facts: list[tuple[str, Cell]] = [(tr("read from"), Code(triage.path)), data_row(emulated)]
    blocks += [
        Section(tr("Not judged"), _not_judged(list(filter(_is_unjudged, triage.outcomes)))),
        Section(tr("Every case"), partial(_every_case, triage), detail=True, folded=True),
        command_section(_words(triage, "triage", *([f"--backend={triage.backend}"] if triage.backend else []))),
        provenance(None, dict(facts)),
    ]
    title = marked_if_emulated(tr("Triage of {path}", path=triage.path), emulated)
    return Document(title, term(verdict), _headline(triage), "bad" if triage.groups else status_of(verdict), blocks)


def _shortened(text: str) -> str:
    first, *rest = folded(text, 72) or [""]
    return f"{first} ..." if rest else first


def _overview(triage: Triage, emulated: bool) -> Iterator[tuple[str, Cell]]:
    counts = (tr("{count:,} {verdict}", count=count, verdict=term(name)) for name, count in triage.counts.items())
    yield tr("cases"), marked_if_emulated(listed(counts), emulated)
    if first := triage.first_faulty:
        yield tr("first faulty"), labelled(first.name, first.summary)
    if cleared := [outcome.name for outcome in triage.outcomes if outcome.inherits and outcome.verdict == "correct"]:
        yield (
            tr("cleared"),
            tr(
                "{names}: correct for the inputs that they got; the error comes from an earlier operator",
                names=first_few(cleared, _LISTED),
            ),
        )
    if triage.resumed:
        yield tr("resumed"), tr("{count:,} outcomes were kept from an interrupted run", count=triage.resumed)


def _words(triage: Triage, command: str, *more: str) -> list[str]:
    budget = None if triage.budget == 10 else float(triage.budget)  # 10 is the default
    options = {**triage.options, "allow": list(triage.allow), "budget": budget}
    return command_words(command, triage.path, options, *more)


def _group(triage: Triage, group: Group, with_figure: bool) -> Iterator[Block]:
    found = group.explanation
    example = group.cases[0]
    proof = found.fit and tr("{claim} in {case}", claim=claim(found.fit, found.matched, found.total), case=example.name)
    unnoticed = sum(outcome.passed is True for outcome in group.cases)
    remedy = tr("Run these again with --dump in,out,golden.") if example.verdict == "not run" else ""
    reason = {"reported": example.summary, "standard": example.standard}.get(group.kind, "")
    yield Facts(
        [
            (tr("cases"), first_few(group.names, _LISTED)),
            (tr("operator"), first_few(group.operators, _LISTED)),
            (tr("expected"), found.expected and Code(found.expected)),
            (tr("computed"), found.computed and Code(found.computed)),
            (tr("detail"), found.detail or reason),
            (tr("proof"), proof),
            (
                tr("standard"),
                tr("{count:,} of these pass the test's own standard", count=unnoticed) if unnoticed else "",
            ),
            (tr("fails when"), _rule(group.separation) if group.separation else ""),
            (tr("next"), remedy or Code(shlex.join(_words(triage, "diagnose", f"--case={example.name}")))),
        ]
    )
    if group.separation is not None and group.separation.suspects:
        yield from _suspects(group.separation, len(group.cases), with_figure)
    yield Items(example.caveats)


def _suspects(separation: Separation, failing: int, with_figure: bool) -> Iterator[Block]:
    common = tr("nothing special")
    rows = [
        (term(one.family), marked(one.standing), one.shared or common, one.passing if one.shared else None)
        for one in separation.suspects
    ]
    yield Grid((tr("suspect"), tr("status"), tr("the failing cases share"), tr("passing cases that share it")), rows)
    if with_figure and separation.rule and len(rows) > 1:
        caption = tr("What the failing cases share, and how many passing cases share it too.")
        yield Figure(partial(_draw, separation), caption, 0.9 + 0.32 * sum(bool(s.shared) for s in separation.suspects))
    compared = tr_count(
        "This compares {count:,} failing case with {passing:,} that passed.",
        "This compares {count:,} failing cases with {passing:,} that passed.",
        failing,
        passing=separation.passing,
    )
    meaning = tr(
        "A cleared suspect cannot cause the failure alone. `workbench investigate` tests whether it plays a part."
    )
    yield Text(sentences(compared, meaning), quiet=True)


def _rule(separation: Separation) -> str:
    if not separation.rule:
        return tr("nothing that was recorded distinguishes these cases from those that pass")
    if separation.exceptions:
        return tr("{rule}, though {exceptions:,} of {passing:,} passing cases match that too", **vars(separation))
    if rivals := [term(one.family) for one in separation.suspects if one.standing == "separates too"]:
        names = listed(rivals)
        return tr(
            "{rule}; no passing case matches that, but these would fit as well: {names}",
            rule=separation.rule,
            names=names,
        )
    return tr("{rule}; no passing case matches that", rule=separation.rule)


def _draw(separation: Separation, figure: Any) -> None:
    shown = [suspect for suspect in separation.suspects if suspect.shared]
    axes = figure.subplots()
    bars = axes.barh(range(len(shown)), [suspect.passing for suspect in shown], 0.6, color=style.RIGHT)
    texts = [labelled(str(suspect.passing or tr("none")), term(suspect.standing)) for suspect in shown]
    labels = axes.bar_label(bars, texts, padding=4)
    for label, suspect in zip(labels, shown):
        label.set_color(style.INK if suspect.standing == "cleared" else style.WRONG)
    axes.set_yticks(range(len(shown)), [style.literal(suspect.shared[:70]) for suspect in shown])
    axes.set_xlim(0, separation.passing * 1.2)
    axes.set_xlabel(tr("passing cases that share it, of {total:,}", total=separation.passing))
    axes.locator_params(axis="x", integer=True)
    axes.invert_yaxis()


def _not_judged(outcomes: Sequence[Outcome]) -> list[Block]:
    reasons: dict[tuple[str, str], list[str]] = {}
    for outcome in outcomes:
        reasons.setdefault((outcome.verdict, outcome.summary), []).append(outcome.name)
    ordered = sorted(reasons.items(), key=lambda item: item[0][0] != "error")
    lines = [labelled(first_few(names, 3), reason) for (_, reason), names in ordered]
    blocks: list[Block] = [Items(lines[: 2 * _GROUPS_SHOWN])]
    if rest := lines[2 * _GROUPS_SHOWN :]:
        blocks.append(
            Text(tr("{count:,} more reasons are in the CSV and under Every case.", count=len(rest)), quiet=True)
        )
    return blocks


def _every_case(triage: Triage) -> Iterator[Block]:
    records = sorted(triage.records(), key=lambda record: (record["cause"] is None, record["verdict"] == "correct"))
    rows = [(r["name"], r["inputs"], marked(r["verdict"]), r["cause"], _remark(r)) for r in records[:_ROWS]]
    caption = tr("The first {count:,}; the CSV has them all.", count=_ROWS) if len(records) > _ROWS else ""
    yield Grid((tr("case"), tr("inputs"), tr("verdict"), tr("cause"), tr("summary")), rows, caption)


def _remark(record: dict[str, Any]) -> str:
    if record["verdict"] == "correct" and record["golden"]:
        return tr("the golden is wrong: {summary}", summary=record["golden"])
    if record["verdict"] == "correct":
        return tr("inherits the error of {name}", name=record["inherits_from"]) if record["inherits_from"] else ""
    return record["summary"]


def data(triage: Triage) -> dict[str, Any]:
    causes = [
        dataclasses.asdict(group.explanation)
        | {"kind": group.kind, "summary": group.summary, "cases": group.names, "operators": group.operators}
        | {"separation": group.separation and dataclasses.asdict(group.separation)}
        for group in triage.groups
    ]
    first = triage.first_faulty
    return {
        "verdict": _verdict(triage),
        "summary": _headline(triage),
        "counts": triage.counts,
        "first_faulty": first and first.name,
        "causes": causes,
        "cases": triage.records(),
    }
