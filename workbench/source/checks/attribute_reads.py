"""Tiling and other host code that fetches an attribute at the wrong index, or as the wrong type."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from workbench.source.cpp import SourceFile
from workbench.source.declarations import Attribute, Declaration
from workbench.source.files import folder_of, is_kernel
from workbench.source.hit import Remark, Severity
from workbench.source.operators import Operator, Tree
from workbench.source.reads import Read, reads

_NAMED = 0.6  # more than half of a name's words
Fault = tuple[Severity, str, str]  # with its message and remedy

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
                doubts.append((read, f"the index {read.expression} is computed"))
            elif not all(map(_is_known, operators)):
                doubts.append((read, "the attributes are declared by helpers, by macros or outside this folder"))
            elif faults[0] is None or None in faults or _is_excused(read, borrowers[folder_of(file)]):
                continue  # a read that suits any operator which the file serves is taken to be meant for that one
            elif stranger := _stranger(read, operators[0], tree):
                doubts.append((read, f"it does not suit this operator, but may be meant for {stranger}"))
            else:
                severity, message, remedy = faults[0]
                yield Remark(severity, operators[0].name, read.place, f"index {read.index} {message}", remedy)
        for read, cause in doubts[:1]:
            message = f"which attribute is read: {cause}"
            yield Remark("cannot tell", operators[0].name, read.place, message, "compare it with the OpDef by eye")


def _is_excused(read: Read, borrowers: list[Operator]) -> bool:
    suits_another = any(_at(one.opdef, read) in _named(read, one.opdef) for one in borrowers)
    return suits_another or not read.is_used or read.is_for_some_operators


def _stranger(read: Read, operator: Operator, tree: Tree) -> str | None:
    """Another operator, whose attributes are out of sight, that this code may be working for."""
    if "IMPL_OP" not in read.place.file.raw and any("AppendAttr" in file.raw for file in operator.files):
        return "a context that the tiling builds itself"
    strangers = (name for name in _shares_tiling_with(operator) if name not in tree.named)
    return next(strangers, None) if read.conditions else None


def _shares_tiling_with(operator: Operator) -> Iterator[str]:
    pattern = r"REGISTER_TILING_DATA_CLASS\s*\(\s*([A-Za-z0-9]+)(?<!Op)\s*,"  # XOp registers a nested structure
    names = (found[1] for file in operator.files for found in file.find("REGISTER_TILING_DATA_CLASS", pattern))
    return (name for name in names if name != operator.name)


def _is_known(operator: Operator) -> bool:
    """An OpDef with no attributes may only be adding a chip to an operator whose proto is elsewhere."""
    return "Attr" not in operator.opdef.unreadable and bool(operator.opdef.attributes or operator.proto)


def _fault(read: Read, earlier: list[Read], operator: Operator) -> Fault | None:
    if read.index is None or not _is_known(operator):
        return None
    opdef, proto = operator.opdef, operator.proto
    ours, theirs = _at(opdef, read), _at(proto, read)
    if proto and ours and theirs and ours.name != theirs.name:
        # Unless it is one attribute with two spellings.
        moved = proto.index(ours.name) is not None or opdef.index(theirs.name) is not None
        if moved:
            message = f"is {ours.name} in the OpDef but {theirs.name} in the proto, so one route reads the wrong one"
            return "error", message, "put the OpDef's attributes in the proto's order, and read at that index"
    path = read.place.file.path
    follows_proto = ours is None or "op_graph" in path.parts or "infer" in path.stem.rpartition("_")[2]
    declaration = proto if proto and theirs and follows_proto else opdef
    attribute, named = _at(declaration, read), _named(read, declaration)
    remedy = f"read index {declaration.index(named[0].name)}" if named else ""
    if attribute is None:
        if (read.is_optional and not named) or any("PrivateAttr" in file.raw for file in operator.files):
            return None
        message = f"is past the last attribute (there are {len(declaration.attributes)}), so it gives null"
        return "error", message, remedy or "declare the attribute, or drop the read"
    if named and _is_mistaken(read, attribute, named[0]):
        # A gradient's input is the forward operator's output, and its code uses either word.
        mirrored = attribute.name.replace("output", "input") == named[0].name.replace("output", "input")
        severity: Severity = "note" if mirrored and re.search("Grad|Backward", operator.name) else "error"
        return severity, f"is {attribute.name}, but the code takes it for {named[0].name}", remedy
    if _fits(read, attribute):
        return None
    message = f"is {attribute.name}, declared {attribute.type}, but it is read as {read.type}"
    remedy = f"read it as {attribute.type}, or correct the index: nothing converts the bytes"
    if (attribute.type, read.type) in _AGREE_WHEN_SMALL and _is_meant(read, attribute):
        return "note", f"{message}, which is right only for small values", remedy
    if _is_second_try(read, earlier, declaration):
        return "note", f"{message} if an earlier read gives nothing", "drop the second read"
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
    """The attributes that the code's own names, and the type it reads, best say it is after."""
    scores = {one: read.likeness(one.name) for one in declaration.attributes if _fits(read, one)}
    best = max([_NAMED, *scores.values()])
    return [attribute for attribute, score in scores.items() if score == best]


def _served(file: SourceFile, tree: Tree) -> list[Operator]:
    """The operators that the file registers, else those whose folder holds it."""
    owners = tree.owners.get(file, [])
    registered = dict.fromkeys(found[1] for found in file.find("IMPL_OP", r"IMPL_OP\w*\s*\(\s*(\w+)"))
    served = [[owner for owner in owners if owner.name == name] or tree.named.get(name, []) for name in registered]
    return [operator for operators in served for operator in operators] if registered else owners


def _borrowers(tree: Tree) -> dict[Path, list[Operator]]:
    """For each folder, the operators of other folders that include its headers or use its tiling data."""
    borrowers: dict[Path, list[Operator]] = defaultdict(list)
    for operator in tree.operators:
        hosts = [file for file in operator.files if not is_kernel(file) and "op_api" not in file.path.parts]
        for folder in {folder_of(header) for file in hosts for header in tree.files.includes(file)} - {operator.folder}:
            borrowers[folder].append(operator)
        borrowers[operator.folder] += [
            one for name in _shares_tiling_with(operator) for one in tree.named.get(name, [])
        ]
    return borrowers
