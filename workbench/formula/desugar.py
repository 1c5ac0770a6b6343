"""NumPy idioms that the parser writes out in plainer functions, so that edits reach their steps."""

from __future__ import annotations

import re
from collections.abc import Sequence

from workbench.errors import InputError
from workbench.formula.tree import Node, call, constant, substitute, walk
from workbench.messages import tr

_NOTHING, _ELLIPSIS = constant(None), constant(...)  # type: ignore[arg-type]
_EVERYTHING = Node("span", (_NOTHING,) * 3)


def as_tensor(node: Node) -> Node:
    """A list that stands as an operand, as in `x * [1, 2]`, is its members stacked."""
    return stack(node, 0) if node.op == "tuple" else node


def members_of(name: str, node: Node) -> list[Node]:
    if node.op != "tuple" or not node.args:
        raise InputError(tr("{name} takes a list that is written out, such as [a, b]", name=name))
    return [as_tensor(member) for member in node.args]


def stack(members: Node, axis: object) -> Node:
    return call("concatenate", *(call("expand_dims", x, axis=axis) for x in members_of("stack", members)), axis=axis)


def subscript(x: Node, key: Node) -> Node:
    """`x[index]`, `x[:, index]` and `x[..., index]` are `take`; any other subscript only slices."""
    *before, last = key.args if key.op == "tuple" and key.args else (key,)
    from_end = before == [_ELLIPSIS]
    if last.op not in ("constant", "span", "tuple") and (from_end or all(part is _EVERYTHING for part in before)):
        return call("take", x, last, axis=-1 if from_end else len(before))
    return call("subscript", x, key=key)


def index_map(x: Node, index: Node, axis: object) -> Node | None:
    """`take(x, position(0) // 32 * 32, axis=0)` picks one element for each position, which is `remap`."""
    leaves = {node for node in walk(index) if not node.args and node.op != "constant"}
    words = {call("position", axis=axis): call("index"), call("size", axis=axis): call("length")}
    if axis is None or call("position", axis=axis) not in leaves or not leaves <= words.keys():
        return None
    return call("remap", x, source=substitute(index, words), axis=axis)


def einsum(subscripts: object, operands: Sequence[Node]) -> Node:
    """Matrix products from left to right, then a sum over what is left."""
    form = re.fullmatch(r"([a-zA-Z,]*)->([a-zA-Z]*)", str(subscripts).replace(" ", ""))
    terms, wanted = (form[1].split(","), form[2]) if form else ([], "")
    repeats = any(len(set(letters)) < len(letters) for letters in (*terms, wanted))
    if not terms or len(terms) != len(operands) or repeats or not set(wanted) <= set("".join(terms)):
        raise InputError(
            tr("einsum takes subscripts such as 'bik,bkj->bij', without '...' or diagonals, then its operands")
        )
    result, letters = operands[0], terms[0]
    for place in range(1, len(terms)):
        needed = wanted + "".join(terms[place + 1 :])
        result, letters = _contract(result, letters, operands[place], terms[place], needed)
    if summed := tuple(axis for axis, letter in enumerate(letters) if letter not in wanted):
        result = call("sum", result, axis=summed)
    return _arranged(result, "".join(letter for letter in letters if letter in wanted), wanted)


def _contract(a: Node, left: str, b: Node, right: str, needed: str) -> tuple[Node, str]:
    every = "".join(dict.fromkeys(left + right))
    inner = "".join(letter for letter in left if letter in right and letter not in needed)[-1:]
    rows = "".join(letter for letter in left if letter not in right)[-1:]
    columns = "".join(letter for letter in right if letter not in left)[-1:]
    if not (inner and (rows or columns)):
        return call("multiply", _arranged(a, left, every), _arranged(b, right, every)), every
    batch = "".join(letter for letter in every if letter not in inner + rows + columns)
    a, b = _arranged(a, left, batch + rows + inner), _arranged(b, right, batch + inner + columns)
    if not rows:
        return call("squeeze", call("matmul", call("expand_dims", a, axis=-2), b), axis=-2), batch + columns
    if not columns:
        return call("squeeze", call("matmul", a, call("expand_dims", b, axis=-1)), axis=-1), batch + rows
    return call("matmul", a, b), batch + rows + columns


def _arranged(x: Node, letters: str, wanted: str) -> Node:
    """`x` with its axes in the wanted order, ready to broadcast along those that it lacks."""
    axes = tuple(letters.index(letter) for letter in wanted if letter in letters)
    x = x if axes == tuple(sorted(axes)) else call("transpose", x, axes=axes)
    from_first = wanted[min(map(wanted.index, letters), default=len(wanted)) :]
    missing = tuple(axis for axis, letter in enumerate(from_first) if letter not in letters)
    return call("expand_dims", x, axis=missing) if missing else x
