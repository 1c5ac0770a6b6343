"""A part of a formula as the subject of a sentence, in its author's names where it has them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from workbench.formula.language import family
from workbench.formula.match import matches, pattern
from workbench.formula.stepwise import unconverted
from workbench.formula.text import to_text
from workbench.formula.tree import GOLDEN, Node, variable
from workbench.messages import Message, later, tr

if TYPE_CHECKING:
    from workbench.edits.context import EditContext, Site

_LONGEST_NAME = 40
_DEEPEST_SHOWN = 4
_STEPS = {
    "matmul": later("the matrix product"),
    "conv": later("the convolution"),
    "max_pool": later("the pooling"),
    "avg_pool": later("the pooling"),
}
_KNOWN_FORMS = [
    ("exp(a - max(b))", later("the exponential of the softmax")),
    ("sum(exp(a - max(b)))", later("the denominator of the softmax")),
    ("exp(a - max(b)) / sum(c)", later("the softmax")),
]
# For a step whose code is too long to show. `{value}` is its operand `x`.
_LONG_FORMS = [
    ("where(a, x, -inf)", later("the masked form of {value}")),
    ("where(a, -inf, x)", later("the masked form of {value}")),
    ("swapaxes(x, -1, -2)", later("the transpose of {value}")),
]


def site_name(context: EditContext, site: Site) -> Message:
    value = context.name(site.node)
    if site.user is not None:
        return tr("{value} (as {user} uses it)", value=value, user=context.name(site.user))
    if site.reduced is None:
        return value
    if site.reduced:
        return tr("{value} (inside the reductions)", value=value)
    return tr("{value} (outside the reductions)", value=value)


def node_name(context: EditContext, node: Node) -> Message:
    plain, names = unconverted(node), context.own_names
    is_root = node is context.tree and bool(node.args)
    if plain is GOLDEN or is_root and family(plain) in ("map", "move", "leaf"):
        return tr("the result")
    if plain.op == "broadcast_to" and plain.args[0].op == "constant":
        return context.name(plain.args[0])
    if plain in names:
        return tr("{code}", code=names[plain])
    for form, words in _KNOWN_FORMS:
        if any(matches(pattern(form), plain)):
            return tr(words)
    code = _short_code(plain, names)
    if node in context.scalars:
        return tr("the scalar {name}", name=code)
    if not plain.args and code or not is_root and 0 < len(code) <= _LONGEST_NAME:
        return tr("{code}", code=code)
    for form, words in _LONG_FORMS:
        for found in matches(pattern(form), plain):
            return tr(words, value=context.name(found.parts[variable("x")]))
    if known := _STEPS.get(plain.op.rstrip("123d")):
        step = tr(known)
    elif not is_root and (code := _shortened_code(plain, names)):
        step = tr("{code}", code=code)
    elif family(plain) == "move" and len(plain.args) == 1:
        step = tr("the {op} of {value}", op=plain.op, value=context.name(plain.args[0]))
    else:
        step = tr("the {op} step", op=plain.op) if family(plain) == "map" else tr("the {op}", op=plain.op)
    while node not in names and context.users.get(node):
        node = context.users[node][0]
    return tr("{step} in {name}", step=step, name=names[node]) if node in names else step


def _short_code(node: Node, names: dict[Node, str]) -> str:
    """The node without its conversions. Empty if that is long."""
    room = _LONGEST_NAME // 2

    def plain(part: Node) -> Node:
        nonlocal room
        room -= 1
        part = unconverted(part)
        if part in names:
            return variable(names[part])
        return part.with_args(*map(plain, part.args)) if room > 0 else part

    short = plain(node)
    return to_text(short, names) if room > 0 else ""


def _shortened_code(node: Node, names: dict[Node, str]) -> str:
    """As much of a long step as fits, with dots for the rest. Empty if nothing of its operands would show."""

    def cut(part: Node, depth: int) -> Node:
        part = unconverted(part)
        if part in names:
            return variable(names[part])
        if part.args and not depth:
            return variable("...")
        # A move says nothing without its options, and a step outside the language cannot be printed without them.
        needs_options = not part.args or family(part) in ("move", "leaf")
        return Node(part.op, tuple(cut(arg, depth - 1) for arg in part.args), part.options if needs_options else ())

    for depth in range(_DEEPEST_SHOWN, 0, -1):
        short = cut(node, depth)
        if len(code := to_text(short, names)) <= _LONGEST_NAME and set(short.args) != {variable("...")}:
            return code
    return ""
