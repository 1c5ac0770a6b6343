"""Parts of a result, so that a notebook can go through it one step at a time."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from workbench.experiments.fix.verify import FIX
from workbench.experiments.investigation import Investigation
from workbench.experiments.probes import Observation
from workbench.messages import Message, labelled, sentences, tr
from workbench.present.describe.investigation import regression_table, standing, sweep_figures
from workbench.present.document import Block, Document, Grid, Section, Text
from workbench.present.phrases import marked, marked_if_emulated, status_of, term
from workbench.present.render.html import as_cell, as_fragment
from workbench.present.render.text import as_text, filled
from workbench.present.report import describe

_MOST_PROBES = 6  # of each outcome


@dataclass(frozen=True, repr=False)
class Excerpt:
    documents: list[Document]  # one without a headline is shown without a header

    def __repr__(self) -> str:
        return "\n\n".join(as_text(document).strip("\n") for document in self.documents)

    def _repr_html_(self) -> str:
        return "".join(as_cell(part) if part.headline else as_fragment(part.blocks) for part in self.documents)


def conclusion(*results: Any) -> Excerpt:
    """What each result says, without its evidence."""
    documents = [describe(result) for result in results if result is not None]
    return Excerpt([dataclasses.replace(d, blocks=d.opening()) for d in documents])


def excerpt(result: Any, *titles: str) -> Excerpt:
    """The sections of a result's report whose titles start with these words, as shown or in English, opened."""
    sections = [block for block in describe(result).blocks if isinstance(block, Section)]
    blocks: list[Block] = []
    for title in titles:
        found = [
            (section.title, list(filled(section.contents()))) for section in sections if _is_titled(section, title)
        ]
        shown = [Section(name, contents) for name, contents in found if contents]
        blocks += shown or [Text(tr("This result has nothing under “{title}”.", title=title), quiet=True)]
    return Excerpt([Document("", "", "", "neutral", blocks)])


def _is_titled(section: Section, start: str) -> bool:
    title = section.title
    english = title.template.format_map(title.arguments) if isinstance(title, Message) else title
    return any(text.lower().startswith(start.lower()) for text in (title, english))


def evidence(found: Investigation, *suspects: str) -> Excerpt:
    """Where an investigation leaves each of these suspects, with the runs that changed it and nothing else."""
    return Excerpt([_about(found, suspect) for suspect in suspects])


def _about(found: Investigation, suspect: str) -> Document:
    link = next((link for link in found.chain if link.suspect == suspect), None)
    if link is None:
        headline = tr("{suspect}: not a suspect in this investigation", suspect=suspect)
        return Document("", tr("not tested"), headline, "neutral", [])
    own = [seen for seen in found.observations if seen.suspect == suspect]
    blocks = [*sweep_figures(dataclasses.replace(found, observations=own)), *_probes(own)]
    if suspect == FIX:
        blocks = [regression_table(found)]
    title = tr("experiment: {name}", name=term(link.experiment) if link.experiment else tr("none"))
    return Document(
        marked_if_emulated(title, found.emulated),
        standing(link),
        labelled(term(suspect), link.observation),
        status_of(link.status),
        [Section(tr("The runs"), blocks, folded=link.status != "implicated" and suspect != FIX)],
    )


def _probes(observations: list[Observation]) -> Iterator[Block]:
    groups: dict[str, dict[str, Observation]] = {}
    for seen in observations:
        groups.setdefault(seen.outcome, {}).setdefault(seen.change, seen)
    rows = [
        (seen.change, marked(outcome), _differing(seen), seen.note)
        for outcome, group in groups.items()
        for seen in list(group.values())[:_MOST_PROBES]
    ]
    remarks = []
    if any(seen.outcome == "passes" and seen.differing for seen in observations):
        remarks.append(tr("A run passes if its differences are within rounding error."))
    if len(rows) < len(observations):
        remarks.append(tr("{shown} of {total} runs; `probes()` lists all.", shown=len(rows), total=len(observations)))
    columns = [tr("change"), tr("outcome"), tr("elements that differ")]
    if any(note for *_, note in rows):
        columns.append(tr("note"))
    yield Grid(columns, [row[: len(columns)] for row in rows], sentences(*remarks))


def _differing(seen: Observation) -> str:
    if seen.outcome not in ("fails", "passes"):
        return ""
    return tr("{part:,} of {total:,}", part=seen.differing, total=seen.elements)
