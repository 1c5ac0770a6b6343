"""An edit, and what a generator of edits may look at."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, wraps
from typing import Any

import numpy as np

from workbench.case import Shape
from workbench.formula.evaluation.evaluator import Evaluator
from workbench.formula.language import FUNCTIONS
from workbench.formula.normal_form import normal_forms
from workbench.formula.primitives.elementwise import CONVERSIONS
from workbench.formula.text import to_text
from workbench.formula.tree import GOLDEN, Node, call, rebuild, substitute, variable, walk
from workbench.messages import Message, later, tr

_LONGEST_NAME = 40
_STEPS = {
    "matmul": later("the matrix product"),
    "conv": later("the convolution"),
    "max_pool": later("the pooling"),
    "avg_pool": later("the pooling"),
}
_REARRANGEMENTS = ("transpose", "swapaxes", "moveaxis", "reshape", "expand_dims", "squeeze", "flip", "roll")
_MOST_WORK = 1 << 31
_MOST_HELD = 1 << 23  # elements of an intermediate that an edit may need whole


@dataclass(frozen=True)
class Edit:
    tree: Node  # the whole formula after the edit
    cost: float  # bits to describe it; commoner mechanisms are cheaper
    mechanism: str  # a key of `mechanisms.FIXES`
    summary: Message
    sound: bool = False  # harmless, as long as the result stays within rounding error
    scalar: tuple[Node, Node] | None = None  # a scalar that it changes, before and after
    arbitrary: bool = False  # it holds in a place that has to be given by number
    choice: float = 0  # further bits to pick it from the edits that were tried with it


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
        return [node for node in self.users if node.op not in ("unwritten", "garbage")]

    @cached_property
    def sites(self) -> list[Site]:
        shared = [(node, users) for node in self.nodes if 1 < len(users := self.users[node]) <= 4]
        inner = set(walk(*(arg for node in self.elementwise_path if family(node) != "map" for arg in node.args)))
        both = [node for node in self.elementwise_path if node in inner and self.shape(node)]
        return [
            *map(Site, self.nodes),
            *(Site(node, user) for node, users in shared for user in users),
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

    def first(self, count: int, nodes: list[Node]) -> list[Node]:
        """Some of the nodes, for a generator that would take too long on all of them."""
        self.left_out |= len(nodes) > count
        return nodes[:count]

    def name(self, where: Node | Site) -> Message:
        """A node as a sentence's subject."""
        if where not in self.names:
            self.names[where] = self._site_name(where) if isinstance(where, Site) else self._node_name(where)
        return self.names[where]

    def _site_name(self, site: Site) -> Message:
        value = self.name(site.node)
        if site.user is not None:
            return tr("{value}, in {user},", value=value, user=self.name(site.user))
        if site.reduced is None:
            return value
        if site.reduced:
            return tr("{value}, inside the reductions,", value=value)
        return tr("{value}, outside the reductions,", value=value)

    def _node_name(self, node: Node) -> Message:
        plain = bare(node)
        is_root = node is self.tree and bool(node.args)
        if plain is GOLDEN or is_root and family(plain) in ("map", "move", "leaf"):
            return tr("the result")
        code = to_text(plain)
        if node in self.scalars:
            return tr("the scalar {name}", name=code)
        if not plain.args or not is_root and len(code) <= _LONGEST_NAME and ";" not in code:
            return tr("{code}", code=code)
        if family(plain) == "map":
            return tr("the {op} step", op=plain.op)
        step = _STEPS.get(plain.op.rstrip("123d"))
        return tr(step) if step else tr("the {op}", op=plain.op)

    def replaced(self, changes: Mapping[Node, Node]) -> Node:
        return substitute(self.tree, changes)

    def with_options(self, nodes: list[Node], **options: object) -> Node:
        """The tree with options set on several nodes, which may contain one another."""
        return rebuild(self.tree, lambda old, new: new.with_options(**options) if old in nodes else new)

    def edit(self, where: Node | Site, new: Node, cost: float, mechanism: str, summary: str, **arguments: Any) -> Edit:
        """Put `new` in a node's place. `summary` is a template, in which `{subject}` is that node."""
        site = where if isinstance(where, Site) else Site(where)
        changes = {site.node: new}
        if site.user is not None:
            changes = {site.user: site.user.with_args(*(changes.get(arg, arg) for arg in site.user.args))}
        elif site.reduced is not None:
            borders = [node for node in self.elementwise_path if family(node) != "map"]
            inside = {node: node.with_args(*(substitute(arg, changes) for arg in node.args)) for node in borders}
            changes = inside if site.reduced else dict(zip(borders, borders)) | changes
        scalar = (bare(site.node), new) if bare(site.node) in self.scalars else None
        cost += 2 * (site != Site(site.node))
        message = tr(summary, subject=self.name(where), **arguments)
        return Edit(self.replaced(changes), cost, mechanism, message, scalar=scalar)


Generator = Callable[[EditContext], Iterator[Edit]]


def before_moves(generator: Generator) -> Generator:
    """For a generator that works back from the output, so that a last transpose or reshape does not stop it."""

    @wraps(generator)
    def edits(context: EditContext) -> Iterator[Edit]:
        inner = context.before_moves
        for edit in generator(inner):
            yield edit if inner is context else replace(edit, tree=context.replaced({inner.tree: edit.tree}))
        context.left_out |= inner.left_out

    return edits


def family(node: Node) -> str:
    return FUNCTIONS[node.op].family if node.op in FUNCTIONS else "leaf"


def bare(root: Node) -> Node:
    """A tree without its conversions, for naming it."""
    return rebuild(root, lambda _, node: node.args[0] if node.op in CONVERSIONS else node)


def literal_cost(value: float) -> float:
    """Bits to write a number down, in binary or in decimal."""
    if value == 0 or not math.isfinite(value):
        return 1
    numerator = abs(value.as_integer_ratio()[0])
    binary = (numerator // (numerator & -numerator)).bit_length()
    decimal = 3.3 * len(repr(abs(value)).split("e")[0].replace(".", "").strip("0"))
    return min(binary, decimal) + 1 + math.log2(1 + abs(math.log2(abs(value))))
