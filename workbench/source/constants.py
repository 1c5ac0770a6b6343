"""The value of an integer expression made of literals, constants, enumerators and a counter."""

from __future__ import annotations

import re
from collections.abc import Iterator

from workbench.source.cpp import SourceFile, bracketed
from workbench.source.files import Files
from workbench.source.hit import Place

_CAST = re.compile(r"static_cast\s*<[^<>]*>|\b(?:std::)?(?:u?int\d*(?:_t)?|size_t)\b(?=\s*[()])")
_LITERAL = re.compile(r"(0[xX][0-9a-fA-F]{1,16}|\d{1,20})[uUlL]*")
_MAX_DEPTH = 8


def integer(expression: str, place: Place, files: Files, depth: int = 0) -> int | None:
    """None unless the source leaves one possible value."""
    expression = re.sub(r"[()\s]", "", _CAST.sub("", expression))
    if depth > _MAX_DEPTH:
        return None
    if literal := _LITERAL.fullmatch(expression):
        return int(literal[1], 16 if "x" in expression.lower() else 10)
    if counter := re.fullmatch(r"(\w+)\+\+", expression):
        return _counter(counter[1], place)
    if name := re.fullmatch(r"(?:(\w+)::)*(\w+)", expression):
        return _constant(name[2], name[1], place, files, depth)
    if "+" in expression:
        terms = [integer(term, place, files, depth + 1) for term in expression.split("+")]
        return None if None in terms else sum(term or 0 for term in terms)
    return None


def _constant(name: str, scope: str | None, place: Place, files: Files, depth: int) -> int | None:
    function = place.file.function_around(place.position)
    if re.search(rf"\b{name}\s*[,)=]", function.head):
        return None  # a parameter
    for file in files.with_includes([place.file]):
        found = list(_definitions(name, scope, file))
        local = [item for item in found if file is place.file and function.start < item[1] < function.end]
        visible = local or [item for item in found if _is_global(file, item[1])]
        if values := {integer(text, Place(file, position), files, depth + 1) for text, position in visible}:
            return values.pop() if len(values) == 1 else None
    return _counter(name, place)


def _is_global(file: SourceFile, position: int) -> bool:
    return "(" not in file.function_around(position).head


def _definitions(name: str, scope: str | None, file: SourceFile) -> Iterator[tuple[str, int]]:
    for found in file.find(name, rf"(?:const(?:expr)?\s[\w:\s]*?\b{name}\s*[={{]([^;}}]+)|define\s+{name}[ \t]+(.+))"):
        yield found[1] or found[2], found.start()
    enums = list(file.find(name, r"enum\b(?:\s+(?:class|struct))?\s*(\w*)[\w:\s]*\{"))
    for enum in [enum for enum in enums if enum[1] == scope] or enums:
        base, step = "0", 0
        for member in bracketed(file.code, enum.end() - 1)[0]:
            member_name, _, value = member.partition("=")
            if value:
                base, step = value, 0
            if member_name.strip() == name:
                yield f"{base} + {step}", enum.start()
            step += 1


def _counter(name: str, place: Place) -> int | None:
    """A local that starts at a literal and is only ever stepped by `name++`, never under a condition or in a loop."""
    file = place.file
    function = file.function_around(place.position)
    before = file.code[: place.position]
    start = re.compile(rf"\w\s+{name}\s*=\s*(\d{{1,9}})[uUlL]*\s*;").search(before, function.start)
    if start is None:
        return None
    blocks = file.blocks_around(start.end())
    uses = list(re.compile(rf"\b{name}\b(\s*\+\+)?").finditer(before, start.end()))
    if not all(use[1] and file.blocks_around(use.start()) == blocks for use in uses):
        return None
    in_loop = re.search(r"\b(for|while)\b", before[file.statement_start(start.start()) : start.end()])
    return None if in_loop or file.blocks_around(place.position) != blocks else int(start[1]) + len(uses)
