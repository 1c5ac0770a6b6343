"""Tiling and other host code that fetches an attribute at the wrong index, or as the wrong type."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from workbench.messages import Message, tr
from workbench.source.cpp import SourceFile
from workbench.source.declarations import Attribute, Declaration
from workbench.source.files import folder_of, is_kernel
from workbench.source.hit import Remark, Severity
from workbench.source.operators import SourceOperator, Tree
from workbench.source.reads import Read, reads

_NAMED = 0.6  # more than half of a name's words
Problem = tuple[Severity, Message, str]  # with its message and remedy

# Declared and read types that give the same value while it is small, as the low byte comes first.
_AGREE_WHEN_SMALL = {("Int", "Bool"), ("Bool", "Int"), ("Int", "byte")}


def search(tree: Tree) -> Iterator[Remark]:
    borrowers = _borrowers(tree)
    for file in tree.files.all:
        found = [] if is_kernel(file) else list(reads(file, tree.files))
        operators = _served(file, tree) if found else []
        if not operators:
            continue
        doubts: list[tuple[Read, str]] = []
        for number, read in enumerate(found):
            earlier = [one for one in found[:number] if one.function == read.function]
            faults = [_fault(read, earlier, operator) for operator in operators]
            if read.index is None:
                doubts.append((read, tr("the index {expression} is computed", expression=read.expression)))
            elif not all(map(_is_known, operators)):
                doubts.append((read, tr("the attributes are declared by helpers, by macros or outside this folder")))
            elif faults[0] is None or None in faults or _is_excused(read, borrowers[folder_of(file)]):
                continue  # a read that suits any operator which the file serves is taken to be meant for that one
            elif other := _other_user(read, operators[0], tree):
                doubts.append((read, tr("it does not suit this operator, but may be meant for {other}", other=other)))
            else:
                severity, message, remedy = faults[0]
                yield Remark(severity, operators[0].name, read.place, message, remedy)
        for read, cause in doubts[:1]:
            message = tr("cannot tell which attribute is read: {cause}", cause=cause)
            yield Remark(
                "cannot tell", operators[0].name, read.place, message, tr("compare it with the OpDef yourself")
            )


def _is_excused(read: Read, borrowers: list[SourceOperator]) -> bool:
    suits_another = any(_at(one.opdef, read) in _named(read, one.opdef) for one in borrowers)
    return suits_another or not read.is_used or read.is_for_some_operators


def _other_user(read: Read, operator: SourceOperator, tree: Tree) -> str | None:
    """Another operator that may use this code, and whose attributes are not in this folder."""
    if "IMPL_OP" not in read.place.file.raw and any("AppendAttr" in file.raw for file in operator.files):
        return tr("a context that the tiling builds itself")
    others = (name for name in _shares_tiling_with(operator) if name not in tree.named)
    return next(others, None) if read.conditions else None


def _shares_tiling_with(operator: SourceOperator) -> Iterator[str]:
    pattern = r"REGISTER_TILING_DATA_CLASS\s*\(\s*([A-Za-z0-9]+)(?<!Op)\s*,"  # XOp registers a nested structure
    names = (found[1] for file in operator.files for found in file.find("REGISTER_TILING_DATA_CLASS", pattern))
    return (name for name in names if name != operator.name)


def _is_known(operator: SourceOperator) -> bool:
    """An OpDef with no attributes may only be adding a chip to an operator whose proto is elsewhere."""
    return "Attr" not in operator.opdef.unreadable and bool(operator.opdef.attributes or operator.proto)


def _fault(read: Read, earlier: list[Read], operator: SourceOperator) -> Problem | None:
    if read.index is None or not _is_known(operator):
        return None
    opdef, proto = operator.opdef, operator.proto
    if read.fewest_attributes > max(len(one.attributes) for one in (opdef, proto) if one):
        return None
    ours, theirs = _at(opdef, read), _at(proto, read)
    if proto and ours and theirs and ours.name != theirs.name:
        # Unless it is one attribute with two spellings.
        moved = proto.index(ours.name) is not None or opdef.index(theirs.name) is not None
        if moved:
            message = tr(
                "index {index} is {name} in the OpDef but {proto_name} in the proto, so one route reads the wrong one",
                index=read.index,
                name=ours.name,
                proto_name=theirs.name,
            )
            return "error", message, tr("put the OpDef's attributes in the proto's order, and read at that index")
    path = read.place.file.path
    follows_proto = ours is None or "op_graph" in path.parts or "infer" in path.stem.rpartition("_")[2]
    declaration = proto if proto and theirs and follows_proto else opdef
    attribute = _at(declaration, read)
    named = _named(read, declaration)
    remedy = tr("read index {index}", index=declaration.index(named[0].name)) if named else ""
    if attribute is None:
        if (read.is_optional and not named) or any("PrivateAttr" in file.raw for file in operator.files):
            return None
        message = tr(
            "index {index} is past the last attribute (there are {count}), so it gives null",
            index=read.index,
            count=len(declaration.attributes),
        )
        return "error", message, remedy or tr("declare the attribute, or drop the read")
    if named and _is_mistaken(read, attribute, named[0]):
        # A gradient's input is the forward operator's output, and its code uses either word.
        mirrored = attribute.name.replace("output", "input") == named[0].name.replace("output", "input")
        severity: Severity = "note" if mirrored and re.search("Grad|Backward", operator.name) else "error"
        message = tr(
            "index {index} is {attribute}, but the code takes it for {meant}",
            index=read.index,
            attribute=attribute.name,
            meant=named[0].name,
        )
        return severity, message, remedy
    if _fits(read, attribute):
        return None
    message = tr(
        "index {index} is {attribute}, declared {type}, but it is read as {read_type}",
        index=read.index,
        attribute=attribute.name,
        type=attribute.type,
        read_type=read.type,
    )
    remedy = tr("read it as {type}, or correct the index: nothing converts the bytes", type=attribute.type)
    if (attribute.type, read.type) in _AGREE_WHEN_SMALL and _is_meant(read, attribute):
        return "note", tr("{fault}, which is right only for small values", fault=message), remedy
    if _is_second_try(read, earlier, declaration):
        return "note", tr("{fault} if an earlier read gives nothing", fault=message), tr("drop the second read")
    return "error", message, remedy


def _is_mistaken(read: Read, attribute: Attribute, named: Attribute) -> bool:
    likeness = read.likeness(attribute.name)
    return likeness < read.likeness(named.name) and (likeness == 0 or read.spells(named.name))


def _is_meant(read: Read, attribute: Attribute) -> bool:
    return read.likeness(attribute.name) > 0 or not any(len(word) > 2 for label in read.labels for word in label)


def _is_second_try(read: Read, earlier: list[Read], declaration: Declaration) -> bool:
    inside = read.place.file.blocks_around(read.place.position)[-1:]
    if earlier and read.variable and any(f"{read.variable} == nullptr" in block.head for block in inside):
        return True
    nothing_fits = not any(_fits(read, attribute) for attribute in declaration.attributes)
    return nothing_fits and any(one.index == read.index and one.type != read.type and one.is_used for one in earlier)


def _at(declaration: Declaration | None, read: Read) -> Attribute | None:
    return dict(enumerate(declaration.attributes)).get(read.index) if declaration and read.index is not None else None


def _fits(read: Read, attribute: Attribute) -> bool:
    loosely = (read.type == "List" and attribute.type.startswith("List")) or (
        read.type == "byte" and attribute.type in ("String", "Bool")
    )
    return loosely or not read.type or not attribute.type or read.type == attribute.type


def _named(read: Read, declaration: Declaration) -> list[Attribute]:
    """The attributes that best fit the names in the code and the type that it reads."""
    scores = {one: read.likeness(one.name) for one in declaration.attributes if _fits(read, one)}
    best = max([_NAMED, *scores.values()])
    return [attribute for attribute, score in scores.items() if score == best]


def _served(file: SourceFile, tree: Tree) -> list[SourceOperator]:
    """The operators that the file registers, else those whose folder holds it."""
    owners = tree.owners.get(file, [])
    registered = dict.fromkeys(found[1] for found in file.find("IMPL_OP", r"IMPL_OP\w*\s*\(\s*(\w+)"))
    served = [[owner for owner in owners if owner.name == name] or tree.named.get(name, []) for name in registered]
    return [operator for operators in served for operator in operators] if registered else owners


def _borrowers(tree: Tree) -> dict[Path, list[SourceOperator]]:
    """For each folder, the operators of other folders that include its headers or use its tiling data."""
    borrowers: dict[Path, list[SourceOperator]] = defaultdict(list)
    for operator in tree.operators:
        hosts = [file for file in operator.files if not is_kernel(file) and "op_api" not in file.path.parts]
        for folder in {folder_of(header) for file in hosts for header in tree.files.includes(file)} - {operator.folder}:
            borrowers[folder].append(operator)
        borrowers[operator.folder] += [
            one for name in _shares_tiling_with(operator) for one in tree.named.get(name, [])
        ]
    return borrowers
