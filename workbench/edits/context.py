"""An edit, and what a generator of edits may look at."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, wraps
from typing import Any, TypeVar

import numpy as np

from workbench.case import Shape
from workbench.check.reference_roundings import listing_for
from workbench.edits.mechanisms import ADDRESSING
from workbench.edits.naming import node_name, site_name
from workbench.errors import InputError
from workbench.formula.evaluation.evaluator import Evaluator
from workbench.formula.language import family
from workbench.formula.listing import Listing, counterparts
from workbench.formula.normal_form import normal_forms
from workbench.formula.parse import make_room_for
from workbench.formula.stepwise import unconverted
from workbench.formula.tree import Node, call, substitute, variable, walk
from workbench.messages import Message, later, listed, tr

_MOST_USERS = 6  # of a value that is also edited for one of them at a time
_REARRANGEMENTS = ("transpose", "swapaxes", "moveaxis", "reshape", "expand_dims", "squeeze", "flip", "roll")
_MOST_WORK = 1 << 31
_MOST_HELD = 1 << 23  # elements of an intermediate that an edit may need whole

Item = TypeVar("Item")


@dataclass(frozen=True, eq=False)
class Edit:
    formula: Node  # the whole formula, with `changes` still to be made
    cost: float  # bits to describe it; commoner mechanisms are cheaper
    mechanism: str  # one of `MECHANISMS`
    summary: Message
    sound: bool = False  # harmless, as long as the result stays within rounding error
    scalar: tuple[Node, Node] | None = None  # a scalar that it changes, before and after
    arbitrary: float = 0  # the bits of its cost that give its place by number, if nothing natural does
    choice: float = 0  # further bits to pick it from the edits that were tried with it
    changes: Mapping[Node, Node] = field(default_factory=dict)
    places: tuple[Node, ...] = ()  # the steps of the author's formula that it concerns, the likeliest first

    @cached_property
    def tree(self) -> Node:
        """The whole formula after the edit. Most edits of a deep formula are rejected before this is needed."""
        tree = substitute(self.formula, self.changes) if self.changes else self.formula
        make_room_for(tree.depth)  # an edit of every pass of a loop makes it much deeper
        return tree

    def with_tree(self, tree: Node, **details: Any) -> Edit:
        return replace(self, formula=tree, changes={}, **details)


@dataclass(frozen=True)
class Site:
    """A node in all its uses, in one user only, or only inside or outside the reductions."""

    node: Node
    user: Node | None = None
    reduced: bool | None = None


@dataclass
class EditContext:
    evaluator: Evaluator
    tree: Node
    observed: np.ndarray  # the kernel's whole result
    wrong: np.ndarray  # row-major positions of some elements that `tree` does not reproduce
    rules: frozenset[Node] = frozenset()  # fitted conditions inside the tree, which are not edited again
    names: dict[Node | Site, Message] = field(default_factory=dict)
    focus: set[Node] | None = None  # the nodes that are worth editing, if not all
    added: frozenset[Node] = frozenset()  # the steps of earlier faults; to edit them too would fit anything
    leads: Callable[[], list[Edit]] = list  # the edits tried so far whose effect is most like the error
    _next_steps: dict[tuple, list[Node]] = field(default_factory=dict, init=False)
    left_out: bool = False  # a generator skipped a node, because the formula or the node is too large

    def of(self, tree: Node) -> EditContext:
        """The same evidence, with another formula."""
        return EditContext(self.evaluator, tree, self.observed, self.wrong, self.rules)

    @cached_property
    def users(self) -> dict[Node, list[Node]]:
        """Each editable node, operands first, with the nodes that use it."""
        users: dict[Node, list[Node]] = {}

        def visit(node: Node, user: Node | None) -> None:
            if node not in users:
                for arg in node.args[node.op == "where" and node.args[0] in self.rules :]:
                    visit(arg, node)
                users[node] = []
            if user is not None and user not in users[node]:
                users[node].append(user)

        visit(self.tree, None)
        return users

    @cached_property
    def nodes(self) -> list[Node]:
        nodes = [node for node in self.users if node.op not in ("unwritten", "garbage") and node not in self.added]
        return nodes if self.focus is None else [node for node in nodes if node in self.focus]

    @cached_property
    def listing(self) -> Listing:
        return listing_for(self.evaluator)

    @cached_property
    def originals(self) -> dict[Node, Node]:
        """The node of the author's formula whose place each node takes."""
        return counterparts(self.tree, self.listing.program.get(self.evaluator.name, self.tree))

    @cached_property
    def own_names(self) -> dict[Node, str]:
        """The author's names."""
        names = self.listing.names
        return {node: names[original] for node, original in self.originals.items() if original in names and node.args}

    def may_round(self, node: Node, dtype: str) -> bool:
        """Whether the reference itself rounds this value so."""
        return self.listing.rounded.get(self.originals.get(node, node)) == dtype

    @cached_property
    def sites(self) -> list[Site]:
        nodes = set(self.nodes)
        shared = {node: [user for user in self.users[node] if user in nodes] for node in self.nodes}
        shared = {
            node: users for node, users in shared.items() if len(self.users[node]) > 1 and len(users) <= _MOST_USERS
        }
        inner = set(walk(*(arg for node in self.elementwise_path if family(node) != "map" for arg in node.args)))
        both = [node for node in self.elementwise_path if node in inner and self.shape(node)]
        return [
            *map(Site, self.nodes),
            *(Site(node, user) for node, users in shared.items() for user in users),
            *(Site(node, reduced=reduced) for node in both for reduced in (False, True)),
        ]

    @cached_property
    def tensors(self) -> list[Node]:
        return [node for node in self.nodes if self.evaluator.tensor(node)]

    @cached_property
    def scalars(self) -> list[Node]:
        return [node for node in self.nodes if node.op == "variable" and not self.evaluator.tensor(node)]

    @cached_property
    def given_numbers(self) -> list[Node]:
        """The case's numeric scalars, whether or not the formula uses them."""
        scalars = self.evaluator.case.scalars
        return [variable(name) for name in scalars if isinstance(scalars[name].value, int | float)]

    @cached_property
    def elementwise_path(self) -> list[Node]:
        """The nodes that reach the result element by element, so that each result sees one value of them."""
        reached = {self.tree}
        for node in reversed(self.users):
            if node in reached and family(node) == "map":
                reached.update(node.args)
        return [node for node in self.nodes if node in reached]

    @cached_property
    def normal_forms(self) -> dict[Node, Node]:
        return normal_forms(self.evaluator, self.tree)

    @cached_property
    def written_forms(self) -> dict[Node, Node]:
        return {normal: written for written, normal in self.normal_forms.items()}

    @cached_property
    def before_moves(self) -> EditContext:
        """The same evidence for the part of the formula whose result is only rearranged to give the output."""
        inner = self.tree
        while inner.op in _REARRANGEMENTS:
            inner = inner.args[0]
        if inner is self.tree or math.prod(self.shape(inner)) != self.observed.size or not self.can_hold(inner):
            return self
        places = self.evaluator.full(self.replaced({inner: call("position", of=inner)})).ravel()
        observed = np.empty(self.observed.size, self.observed.dtype)
        observed[places] = self.observed.ravel()
        return EditContext(
            self.evaluator, inner, observed.reshape(self.shape(inner)), np.sort(places[self.wrong]), self.rules
        )

    @property
    def dtype(self) -> np.dtype:
        return self.evaluator.output.dtype

    @cached_property
    def itemsize(self) -> int:
        """Of the data that the kernel tiles."""
        return self.evaluator.full(self.tensors[0]).itemsize if self.tensors else self.dtype.itemsize

    def shape(self, node: Node) -> Shape:
        return self.evaluator.type(node).shape

    def kind(self, node: Node) -> str:
        return self.evaluator.type(node).kind

    def is_scalar(self, node: Node) -> bool:
        """Whether a host could work the node out, with no tensor."""
        return not self.shape(node) and all(not self.shape(part) for part in walk(node))

    def can_hold(self, node: Node, effort: int = _MOST_WORK) -> bool:
        """Whether it is affordable to work the whole node out."""
        size = math.prod(self.shape(node))
        affordable = not node.args or size <= _MOST_HELD and size * self.evaluator.work(node) <= effort
        self.left_out |= not affordable
        return affordable

    def first(self, count: int, nodes: list[Item]) -> list[Item]:
        """Some of the nodes, for a generator that would take too long on all of them."""
        self.left_out |= len(nodes) > count
        return nodes[:count]

    def at_each(self, nodes: list[Node], edits_at: Callable[[EditContext, Node], Iterator[Edit]]) -> Iterator[Edit]:
        """A node at which trial values do not fit the case, as with an index out of range, must not hide the others."""
        for node in nodes:
            try:
                yield from edits_at(self, node)
            except InputError:
                self.left_out = True

    def name(self, where: Node | Site) -> Message:
        """A node as a sentence's subject."""
        if where not in self.names:
            self.names[where] = site_name(self, where) if isinstance(where, Site) else node_name(self, where)
        return self.names[where]

    def replaced(self, changes: Mapping[Node, Node]) -> Node:
        return substitute(self.tree, changes)

    def with_options(self, nodes: list[Node], cost: float, mechanism: str, summary: Message, **options: object) -> Edit:
        return self.edit_all({node: node.with_options(**options) for node in nodes}, cost, mechanism, summary)

    def edit(self, where: Node | Site, new: Node, cost: float, mechanism: str, summary: str, **arguments: Any) -> Edit:
        """Put `new` in a node's place. `summary` is a template, in which `{subject}` is that node."""
        site = where if isinstance(where, Site) else Site(where)
        if self.users.get(site.node) == [site.user]:
            site = Site(site.node)
        changes = {site.node: new}
        if site.user is not None:
            changes = {site.user: site.user.with_args(*(changes.get(arg, arg) for arg in site.user.args))}
        elif site.reduced is not None:
            borders = [node for node in self.elementwise_path if family(node) != "map"]
            inside = {node: node.with_args(*(substitute(arg, changes) for arg in node.args)) for node in borders}
            changes = inside if site.reduced else dict(zip(borders, borders)) | changes
        plain = unconverted(site.node)
        scalar = (plain, new) if plain in self.scalars else None
        cost += 2 * (site != Site(site.node))
        message = tr(summary, subject=self.name(site), **arguments)
        # A wrong address is a mistake of the step that reads, and so is anything that happens to an input.
        readers = self._readers(site.node, site.user)
        is_read = site.user or not site.node.args or mechanism in ADDRESSING
        steps = [*readers[:1], site.node, *readers[1:]] if is_read else [site.node, *readers]
        places = tuple(self.originals[step] for step in steps if step in self.originals)
        return Edit(self.tree, cost, mechanism, message, scalar=scalar, changes=changes, places=places)

    def _readers(self, node: Node, user: Node | None) -> list[Node]:
        """The next few steps that compute with a value, the nearest first."""
        if (node, user) not in self._next_steps:
            steps = [user] if user else self.users.get(node, [])[:]
            for step in itertools.islice(steps, _MOST_USERS):
                steps += self.users[step]
            self._next_steps[node, user] = sorted(steps[:_MOST_USERS], key=lambda step: family(step) == "move")
        return self._next_steps[node, user]

    def edit_all(self, changes: Mapping[Node, Node], cost: float, mechanism: str, summary: Message) -> Edit:
        """One mistake that shows in several places."""
        steps = [step for node in changes for step in ([node] if node.args else self._readers(node, None)[:1])]
        places = tuple(self.originals[step] for step in steps if step in self.originals)
        return Edit(self.tree, cost, mechanism, summary, changes=nested(changes), places=places)

    def edit_together(
        self, changes: Mapping[Node, Node], cost: float, mechanism: str, summary: str, **arguments: Any
    ) -> Edit:
        """As `edit_all`. `summary` is a template, in which `{subject}` is each of the nodes."""
        names = [self.name(node) for node in changes]
        subject = names[0] if len(names) == 1 else tr("each of {values}", values=listed(names, later(" and ")))
        return self.edit_all(changes, cost, mechanism, tr(summary, subject=subject, **arguments))


def used_by(users: list[Node], node: Node, new: Node) -> dict[Node, Node]:
    """The changes that give just these users a new operand."""
    return {user: user.with_args(*(new if arg is node else arg for arg in user.args)) for user in users}


def nested(changes: Mapping[Node, Node]) -> dict[Node, Node]:
    """With each change also made inside the others."""
    done: dict[Node, Node] = {}
    for node in walk(*changes):
        done[node] = node.with_args(*(done[arg] for arg in node.args))
        if node in changes:
            done[node] = substitute(changes[node], {part: done[part] for part in walk(node)})
    return {node: done[node] for node in changes}


Generator = Callable[[EditContext], Iterator[Edit]]


def before_moves(generator: Generator) -> Generator:
    """For a generator that works back from the output, so that a last transpose or reshape does not stop it."""

    @wraps(generator)
    def edits(context: EditContext) -> Iterator[Edit]:
        inner = context.before_moves
        for edit in generator(inner):
            if inner is context:
                yield edit
            else:
                yield replace(edit, formula=context.tree, changes=edit.changes or {inner.tree: edit.tree})
        context.left_out |= inner.left_out

    return edits


def literal_cost(value: float) -> float:
    """Bits to write a number down, in binary or in decimal."""
    if value == 0 or not math.isfinite(value):
        return 1
    numerator = abs(value.as_integer_ratio()[0])
    binary = (numerator // (numerator & -numerator)).bit_length()
    decimal = 3.3 * len(repr(abs(value)).split("e")[0].replace(".", "").strip("0"))
    return min(binary, decimal) + 1 + math.log2(1 + abs(math.log2(abs(value))))
