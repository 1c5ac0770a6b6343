"""A formula as its author wrote it: the name of each assigned value, and the source line that made each step."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from workbench.formula.tree import Node, Program, users_of, walk

_DEEPEST_WRAPPING = 4  # steps that edits may put around a node, with that node


class SourceLine(NamedTuple):
    file: str
    number: int
    text: str  # the whole statement, as it stands in the file


@dataclass(frozen=True, eq=False)
class Listing:
    program: Program
    names: dict[Node, str] = field(default_factory=dict)  # in the order of their assignments; no two are the same
    lines: dict[Node, tuple[SourceLine, ...]] = field(default_factory=dict)  # a helper's line comes before its caller's
    rounded: dict[Node, str] = field(default_factory=dict)  # the 16-bit dtype in which the reference holds a value

    def names_in(self, edited: Program) -> dict[Node, str]:
        """The author's names, for the values that take the same places in an edited program."""
        found: dict[str, Node] = {}
        for output, tree in edited.items():
            originals, users = counterparts(tree, self.program.get(output, tree)), users_of(tree)
            for node in users:
                original = originals.get(node)
                if original in self.names and self.names[original] not in found:
                    # What an edit wraps around every use of a value belongs to that value's assignment.
                    while len(users[node]) == 1 and originals.get(users[node][0]) is original:
                        node = users[node][0]
                    found[self.names[original]] = node
        return {node: name for name, node in found.items()}


def counterparts(edited: Node, original: Node) -> dict[Node, Node]:
    """For the nodes of an edited tree, the original node whose place each one takes. Some new nodes have none."""
    known = set(walk(original))
    found = {node: node for node in walk(edited) if node in known}
    pairs = [(edited, original)]
    while pairs:
        new, old = pairs.pop()
        if new in found:
            continue
        path = max(_paths(new, _DEEPEST_WRAPPING), key=lambda path: _likeness(path, old, known))
        found |= {node: old for node in path if node not in found}
        if len(path[-1].args) == len(old.args):
            pairs += zip(path[-1].args, old.args)
    return found


def _paths(node: Node, length: int) -> Iterator[tuple[Node, ...]]:
    yield (node,)
    if length > 1:
        for arg in node.args:
            yield from ((node, *path) for path in _paths(arg, length - 1))


def _likeness(path: tuple[Node, ...], old: Node, known: set[Node]) -> tuple[int, ...]:
    """How well the end of a path fits as the step that `old` has become."""
    new = path[-1]
    same_step = new.op == old.op and len(new.args) == len(old.args) and new not in known
    same_operands = sum(a is b for a, b in zip(new.args, old.args)) if same_step else 0
    return new is old, same_step, same_operands, len(new.args) == len(old.args) and new not in known, -len(path)
