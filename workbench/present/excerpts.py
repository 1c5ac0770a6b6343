"""Parts of a result, so that a notebook can go through it one step at a time."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from workbench.experiments.investigation import Investigation
from workbench.experiments.probes import Observation
from workbench.present.describe.investigation import sweep_figures
from workbench.present.document import Block, Document, Marked, Section, Status, Table, Text, filled
from workbench.present.render.html import as_cell, as_fragment
from workbench.present.render.text import as_text
from workbench.present.report import describe

_STATUS: dict[str, Status] = {"implicated": "bad", "ruled out": "good", "fails": "bad", "passes": "good"}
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
    documents = [describe(result) for result in results]
    return Excerpt([dataclasses.replace(d, blocks=[b for b in d.blocks if type(b) is not Section]) for d in documents])


def excerpt(result: Any, *titles: str) -> Excerpt:
    """The sections of a result's report whose titles start with these words, opened."""
    sections, blocks = [block for block in describe(result).blocks if isinstance(block, Section)], list[Block]()
    for title in titles:
        found = [(s.title, s.contents()) for s in sections if s.title.lower().startswith(title.lower())]
        shown = [Section(name, contents) for name, contents in found if contents]
        blocks += shown or [Text(f"This result has nothing under “{title}”.", quiet=True)]
    return Excerpt([Document("", "", "", "neutral", blocks)])


def evidence(found: Investigation, *suspects: str) -> Excerpt:
    """Where an investigation leaves each of these suspects, with the runs that changed it and nothing else."""
    return Excerpt([_about(found, suspect) for suspect in suspects])


def _about(found: Investigation, suspect: str) -> Document:
    link = next((link for link in found.chain if link.suspect == suspect), None)
    if link is None:
        return Document("", "not tested", f"{suspect}: not a suspect in this investigation", "neutral", [])
    own = [seen for seen in found.observations if seen.suspect == suspect]
    blocks = filled([*sweep_figures(dataclasses.replace(found, observations=own)), *_probes(own)])
    return Document(
        f"experiment: {link.experiment or 'none'}" + " (emulated)" * found.emulated,
        link.status,
        f"{suspect}: {link.observation}",
        _STATUS.get(link.status, "neutral"),
        [Section("The runs", blocks, folded=link.status != "implicated")],
    )


def _probes(observations: list[Observation]) -> Iterator[Block]:
    groups: dict[str, dict[str, Observation]] = {}
    for seen in observations:
        groups.setdefault(seen.outcome, {}).setdefault(seen.change, seen)
    rows = [
        (seen.change, Marked(outcome, _STATUS.get(outcome, "neutral")), _differing(seen), seen.note)
        for outcome, group in groups.items()
        for seen in list(group.values())[:_MOST_PROBES]
    ]
    caption = f"{len(rows)} of {len(observations)} probes; `probes()` lists all." * (len(rows) < len(observations))
    if any(seen.outcome == "passes" and seen.differing for seen in observations):
        caption = f"A run passes if its differences are within a sound kernel's error. {caption}".strip()
    columns = ("change", "outcome", "elements that differ", "note")[: 3 + any(row[3] for row in rows)]
    yield Table(columns, [row[: len(columns)] for row in rows], caption)


def _differing(seen: Observation) -> str:
    return f"{seen.differing:,} of {seen.elements:,}" if seen.outcome in ("fails", "passes") else ""
