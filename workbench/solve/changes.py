"""A finding in the author's own words: the assignments that it changes, and the lines of the reference behind them."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence

from workbench.edits.context import Edit
from workbench.formula.listing import Listing, SourceLine, counterparts
from workbench.formula.text import assignments
from workbench.formula.tree import Node, walk
from workbench.solve.diagnosis import Change

_MOST_CHANGES = 4  # a loop repeats the same one


def lines_of(listing: Listing, edit: Edit) -> list[SourceLine]:
    """Where the mistake may stand, the likeliest first. A helper's own line comes before the line that calls it."""
    return list(dict.fromkeys(lines[0] for place in edit.places if (lines := listing.lines.get(place))))


def changes_of(listing: Listing, output: str, edits: Sequence[Edit]) -> Iterator[Change]:
    """Each assignment that the faults change. Nothing if one of them concerns the whole formula."""
    faults = [number for number, edit in enumerate(edits) if not edit.sound]
    if not faults or not all(edits[number].places for number in faults):
        return
    original = listing.program[output]
    before = edits[faults[0] - 1].tree if faults[0] else original
    after = edits[faults[-1]].tree
    old = assignments({output: before}, listing.names_in({output: before}))
    known = Listing({output: before}, {node: name for name, node, _ in old})
    new = {name: text for name, _, text in assignments({output: after}, known.names_in({output: after}))}
    added = [f"{name} = {text}" for name, text in new.items() if name not in known.names.values()]
    changed = [(name, node, text) for name, node, text in old if new.get(name) != text]
    originals = counterparts(before, original)
    places = [place for number in faults for place in edits[number].places]
    for name, node, text in changed[:_MOST_CHANGES]:
        steps = [originals.get(step, step) for step in _own_steps(node, set(known.names))]
        marked = [step for step in [*places, *steps] if step in steps and step in listing.lines]
        now = [*added, f"{name} = {new[name]}"] if name in new else []
        added = [] if now else added
        file, number, source = listing.lines[marked[0]][0] if marked else ("", 0, "")
        yield Change(f"{name} = {text}", "; ".join(now), file, number, textwrap.dedent(source))


def _own_steps(node: Node, named: set[Node]) -> list[Node]:
    """The steps of one assignment, the last first."""
    steps = {node: None}
    for step in walk(node)[::-1]:
        if step in steps:
            steps |= dict.fromkeys(arg for arg in step.args if arg not in named)
    return list(steps)
