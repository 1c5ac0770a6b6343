"""A campaign's failures, by cause."""

from __future__ import annotations

import dataclasses
import shlex
import textwrap
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from workbench.campaign import Group, Outcome, Triage
from workbench.campaign.separate import Separation
from workbench.present.describe.diagnosis import STATUS
from workbench.present.describe.provenance import provenance
from workbench.present.document import (
    Block,
    Cell,
    Code,
    Document,
    Facts,
    Figure,
    Items,
    Marked,
    Section,
    Status,
    Table,
    Text,
    counted,
)
from workbench.present.plots import style

_STATUS: dict[str, Status] = {**STATUS, "disabled": "neutral"}
_FITS = {"exact": "bit for bit", "close": "within rounding noise", "region": "outside a region of garbage"}
_MEANING = "What is cleared is not enough to cause the failure; `workbench investigate` tests whether it is needed."
_LISTED, _GROUPS_SHOWN, _FIGURES, _ROWS = 8, 12, 6, 5000


def _is_unjudged(outcome: Outcome) -> bool:
    """A test's own pass does not count, because a standard can pass a wrong output."""
    return outcome.verdict in ("undecided", "error", "not run")


def _status(triage: Triage) -> tuple[str, Status]:
    if any(group.kind in ("defect", "unexplained") for group in triage.groups):
        return triage.groups[0].kind, "bad"
    if triage.groups:
        return "failures", "bad"
    if any(map(_is_unjudged, triage.outcomes)) or "correct" not in triage.counts:
        return "undecided", "undecided"
    return "correct", "good"


def _headline(triage: Triage) -> str:
    total, failing = counted(len(triage.outcomes), "case"), {name for group in triage.groups for name in group.names}
    if failing:
        groups = counted(
            len(triage.groups), "cause" if all(g.explanation.mechanisms for g in triage.groups) else "group"
        )
        return f"{len(failing):,} of {total} {'fails' if len(failing) == 1 else 'fail'}, in {groups}"
    judged = triage.counts.get("correct", 0)
    if not judged:
        return f"none of {total} could be judged"
    if unjudged := sum(map(_is_unjudged, triage.outcomes)):
        return f"no fault in {counted(judged, 'case')}; {unjudged:,} could not be judged"
    return f"no fault in {counted(judged, 'case')}"


def describe(triage: Triage) -> Document:
    verdict, status = _status(triage)
    emulated = any(outcome.emulated for outcome in triage.outcomes)
    mark = " (emulated)" if emulated else ""
    first = triage.first_faulty
    cleared = [outcome.name for outcome in triage.outcomes if outcome.inherits and outcome.verdict == "correct"]
    overview = [
        ("cases", ", ".join(f"{count:,} {name}" for name, count in triage.counts.items()) + mark),
        ("first faulty", f"{first.name}: {first.summary}" if first else ""),
        ("cleared", _some(cleared) and f"{_some(cleared)}: right on their own inputs, and only inherit the error"),
        ("resumed", f"{triage.resumed:,} outcomes were kept from an interrupted run" if triage.resumed else ""),
    ]
    causes = [
        (n, textwrap.shorten(group.summary, 72, placeholder=" ..."), len(group.cases), _some(group.operators, 3))
        for n, group in enumerate(triage.groups, 1)
    ]
    blocks: list[Block] = [Facts(overview)]
    if len(causes) > 1:
        blocks.append(Table(("#", "cause", "cases", "operators"), causes))
    for number, group in enumerate(triage.groups, 1):
        title = f"{number}. {group.summary[:1].upper()}{group.summary[1:]}"
        contents = list(_group(triage, group, number <= _FIGURES))
        blocks.append(Section(title, contents, detail=number > _GROUPS_SHOWN, folded=number > _GROUPS_SHOWN))
    unjudged = [outcome for outcome in triage.outcomes if _is_unjudged(outcome)]
    facts: dict[str, Cell] = {"read from": Code(triage.path)}
    if emulated:
        facts["data"] = "emulated: no device produced it"
    blocks += [
        Section("Not judged", _not_judged(unjudged)),
        Section("Every case", partial(_every_case, triage), detail=True, folded=True),
        provenance(None, facts),
    ]
    return Document(f"Triage of {triage.path}{mark}", verdict, _headline(triage), status, blocks)


def _some(names: Sequence[str], most: int = _LISTED) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def _command(triage: Triage, name: str) -> str:
    path = f"./{triage.path}" if triage.path.startswith("-") else triage.path
    words = ["workbench", "diagnose", path, f"--case={name}"]
    flags = {f"--{key}": value for key, value in triage.options.items() if key not in ("arguments", "seed")}
    for flag, value in (flags | triage.options.get("arguments", {})).items():
        parts = value if isinstance(value, list) else [value]
        words += [f"{flag}={part}" for part in parts]
    return shlex.join(words + [f"--allow={name}" for name in triage.allow])


def _group(triage: Triage, group: Group, with_figure: bool) -> Iterator[Block]:
    found, example, separation = group.explanation, group.cases[0], group.separation
    proof = f"reproduces {found.matched:,} of {found.total:,} elements {_FITS.get(found.fit)} in {example.name}"
    unnoticed = sum(outcome.passed is True for outcome in group.cases)
    remedy = "Run these again with --dump in,out,golden." if example.verdict == "not run" else ""
    reason = {"reported": example.summary, "standard": example.standard}.get(group.kind, "")
    yield Facts(
        [
            ("cases", _some(group.names)),
            ("operator", _some(group.operators)),
            ("expected", found.expected and Code(found.expected)),
            ("computed", found.computed and Code(found.computed)),
            ("detail", found.detail or reason),
            ("proof", proof if found.fit else ""),
            ("standard", f"{unnoticed:,} of these pass the test's own standard" if unnoticed else ""),
            ("fails when", _rule(separation) if separation else ""),
            ("fix", found.fix or remedy),
            ("next", Code(_command(triage, example.name)) if example.verdict != "not run" else None),
        ]
    )
    if separation is not None and separation.suspects:
        rows = [
            (
                one.family,
                Marked(one.standing, "good" if one.standing == "cleared" else "bad"),
                one.shared or "nothing that sets them apart",
                one.passing if one.shared else None,
            )
            for one in separation.suspects
        ]
        yield Table(("suspect", "standing", "the failing cases share", "passing cases that do too"), rows)
        if with_figure and separation.rule:
            caption = "What the failing cases share, and how many passing cases share it too."
            yield Figure(
                partial(_draw, separation), caption, 0.9 + 0.32 * sum(bool(s.shared) for s in separation.suspects)
            )
        note = f"This compares {counted(len(group.cases), 'failing case')} with {separation.passing:,} that passed"
        yield Text(f"{note}. {_MEANING}", quiet=True)
    yield Items(example.caveats)


def _rule(separation: Separation) -> str:
    if not separation.rule:
        return "no recorded trait sets these cases apart from those that pass"
    if separation.exceptions:
        return f"{separation.rule}, though {separation.exceptions:,} of {separation.passing:,} passing cases are so too"
    rivals = " or the ".join(one.family for one in separation.suspects if one.standing == "separates too")
    if rivals:
        return f"{separation.rule}; true of no passing case, but the {rivals} would fit as well"
    return f"{separation.rule}; true of no passing case"


def _draw(separation: Separation, figure: Any) -> None:
    shown = [suspect for suspect in separation.suspects if suspect.shared]
    axes = figure.subplots()
    bars = axes.barh(range(len(shown)), [suspect.passing for suspect in shown], 0.6, color=style.RIGHT)
    labels = axes.bar_label(bars, [f"{suspect.passing or 'none'}: {suspect.standing}" for suspect in shown], padding=4)
    for label, suspect in zip(labels, shown):
        label.set_color(style.INK if suspect.standing == "cleared" else style.WRONG)
    axes.set_yticks(range(len(shown)), [style.literal(suspect.shared[:70]) for suspect in shown])
    axes.set(
        xlim=(0, separation.passing * 1.2), xlabel=f"passing cases that share the trait, of {separation.passing:,}"
    )
    axes.invert_yaxis()


def _not_judged(outcomes: Sequence[Outcome]) -> list[Block]:
    reasons: dict[tuple[str, str], list[str]] = {}
    for outcome in outcomes:
        reasons.setdefault((outcome.verdict, outcome.summary), []).append(outcome.name)
    ordered = sorted(reasons.items(), key=lambda item: item[0][0] != "error")
    lines = [f"{_some(names, 3)}: {reason}" for (_, reason), names in ordered]
    blocks: list[Block] = [Items(lines[: 2 * _GROUPS_SHOWN])]
    if rest := lines[2 * _GROUPS_SHOWN :]:
        blocks.append(Text(f"{len(rest):,} more reasons are in the CSV and under Every case.", quiet=True))
    return blocks


def _every_case(triage: Triage) -> Iterator[Block]:
    records = sorted(triage.records(), key=lambda record: (record["cause"] is None, record["verdict"] == "correct"))
    rows = [
        (r["name"], r["inputs"], Marked(r["verdict"], _STATUS.get(r["verdict"], "undecided")), r["cause"], _remark(r))
        for r in records[:_ROWS]
    ]
    caption = f"The first {_ROWS:,}; the CSV has them all." if len(records) > _ROWS else ""
    yield Table(("case", "inputs", "verdict", "cause", "summary"), rows, caption)


def _remark(record: dict[str, Any]) -> str:
    if record["verdict"] == "correct":
        return f"inherits the error of {record['inherits_from']}" if record["inherits_from"] else ""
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
        "verdict": _status(triage)[0],
        "summary": _headline(triage),
        "counts": triage.counts,
        "first_faulty": first and first.name,
        "causes": causes,
        "cases": triage.records(),
    }
