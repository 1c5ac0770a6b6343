"""Attributes that differ between the proto and the OpDef.

Host code fetches attributes by index. A graph numbers them as the proto does, and a direct call as the OpDef does.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator

from workbench.messages import later, listed, tr
from workbench.source.declarations import Attribute, Declaration
from workbench.source.hit import Remark
from workbench.source.operators import Tree

_ALIGN = later("declare the same attributes in the same order in both, then update the indexes that the tiling reads")


def search(tree: Tree) -> Iterator[Remark]:
    for operator in tree.operators:
        opdef, proto = operator.opdef, operator.proto
        if proto is None:
            continue
        if "Attr" in opdef.unreadable | proto.unreadable:
            message = tr(
                "cannot tell whether the attributes match the proto's ({place}): helpers or macros may declare some",
                place=str(proto.place),
            )
            yield Remark("cannot tell", opdef.name, opdef.place, message, tr("compare the two lists yourself"))
            continue
        yield from _order(opdef, proto)
        for ours in opdef.attributes:
            if (index := proto.index(ours.name)) is not None:
                yield from _type_and_default(opdef.name, ours, proto.attributes[index])


def _order(opdef: Declaration, proto: Declaration) -> Iterator[Remark]:
    ours, theirs = ([attribute.name for attribute in side.attributes] for side in (opdef, proto))
    if ours == theirs:
        return
    lists = tr(
        "the OpDef declares ({opdef}) and the proto ({proto}) at {place}",
        opdef=listed(ours),
        proto=listed(theirs),
        place=str(proto.place),
    )
    moved = [known for index, known in enumerate(opdef.attributes) if proto.index(known.name) not in (index, None)]
    if moved:
        name = moved[0].name
        message = tr(
            "{name} is attribute {direct} in a direct call but {graph} in a graph: {lists}",
            name=name,
            direct=ours.index(name),
            graph=theirs.index(name),
            lists=lists,
        )
        yield Remark("error", opdef.name, moved[0].place, message, tr(_ALIGN))
    else:
        place = next((known.place for known in opdef.attributes if known.name not in theirs), opdef.place)
        message = tr("{lists}; no attribute that they share has moved", lists=lists)
        yield Remark("note", opdef.name, place, message, tr(_ALIGN))


def _type_and_default(operator: str, ours: Attribute, theirs: Attribute) -> Iterator[Remark]:
    if ours.type and ours.type != theirs.type:
        message = tr(
            "{name} is {type} in the OpDef but {proto_type} in the proto at {place}",
            name=ours.name,
            type=ours.type,
            proto_type=theirs.type,
            place=str(theirs.place),
        )
        yield Remark("error", operator, ours.place, message, tr("give it one type in both, and read it as that type"))
    elif _differ(ours.default, theirs.default):
        message = tr(
            "{name} defaults to {default} in the OpDef but {proto_default} at {place}",
            name=ours.name,
            default=ours.default,
            proto_default=theirs.default,
            place=str(theirs.place),
        )
        yield Remark("note", operator, ours.place, message, tr("give it one default in both"))


def _differ(ours: str | None, theirs: str | None) -> bool:
    """Only literals are compared: a named constant may be anything."""
    first, second = _literal(ours or ""), _literal(theirs or "")
    if isinstance(first, float) and isinstance(second, float):
        return not math.isclose(first, second, rel_tol=1e-6)
    return first is not None and second is not None and first != second


def _literal(text: str) -> float | str | None:
    if number := re.fullmatch(r"(-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)[fFlLuU]*", text):
        return float(number[1])
    return text if re.fullmatch(r'"[^"]*"', text) else {"true": 1.0, "false": 0.0}.get(text)
