"""The types that a kernel's templates are really used with, followed down from its entry point."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from workbench.source.cpp import SourceFile, bracketed
from workbench.source.hit import Place

Binding = dict[str, str | None]  # template parameters and DTYPE_ macros -> a key of TYPES; None where unknown


@dataclass(frozen=True)
class CppType:
    dtype: str
    digits: int  # bits of a whole number that it holds exactly
    size: int
    aliases: tuple[str, ...] = ()


_WIDTHS = (8, 16, 32, 64)
TYPES = {
    "half": CppType("DT_FLOAT16", 11, 2, ("float16_t", "float16")),
    "bfloat16_t": CppType("DT_BF16", 8, 2, ("bfloat16",)),
    "float": CppType("DT_FLOAT", 24, 4, ("float32_t", "float32")),
    "double": CppType("DT_DOUBLE", 53, 8),
    "bool": CppType("DT_BOOL", 1, 1),
    **{f"int{bits}_t": CppType(f"DT_INT{bits}", bits, bits // 8, (f"int{bits}",)) for bits in _WIDTHS},
    **{f"uint{bits}_t": CppType(f"DT_UINT{bits}", bits, bits // 8, (f"uint{bits}",)) for bits in _WIDTHS},
}
SPELLINGS = {spelling: name for name, kind in TYPES.items() for spelling in (name, kind.dtype, *kind.aliases)}
SPELLINGS |= {"int": "int32_t", "long": "int64_t"}
_QUALIFIER = re.compile(r"\b(?:typename|const|__gm__)\b|\b(?:std|AscendC|Std)\s*::")
_MAX_DEPTH = 8


@dataclass(frozen=True)
class Template:
    name: str  # of the class, for a member that is defined outside it
    parameters: tuple[tuple[str, str], ...]  # each name with its default
    file: SourceFile
    extent: range
    is_entry: bool

    @property
    def code(self) -> str:
        return self.file.code[self.extent.start : self.extent.stop]


def templates(file: SourceFile) -> Iterator[Template]:
    """The outermost definitions."""
    end = 0
    for found in file.find("template", r"\btemplate\s*<"):
        if found.start() < end:
            continue
        declared, after = bracketed(file.code, found.end() - 1)
        head = re.compile(r"([^;{]*)\{").match(file.code, after)
        name = head and re.search(r"(?:class|struct)\s+(\w+)|(\w+)\s*<[^()]*>\s*::\s*\w+\s*\(|(\w+)\s*\(", head[1])
        if head and name:
            end = file.closing(head.end() - 1)
            halves = (text.partition("=") for text in declared)
            parameters = tuple(("".join(re.findall(r"\w+", left)[-1:]), default) for left, _, default in halves)
            yield Template(
                name[name.lastindex or 0], parameters, file, range(found.start(), end), "__global__" in head[1]
            )


class Kernel:
    """One operator's kernel files, with what they include. `builds` gives the DTYPE_ macros of each legal call."""

    def __init__(self, files: list[SourceFile], builds: list[Binding]) -> None:
        self.files = files
        self.builds = builds or [{}]
        self._bindings: dict[Template, list[Binding]] = {}

    @cached_property
    def templates(self) -> list[Template]:
        return [template for file in self.files for template in templates(file)]

    def template_around(self, place: Place) -> Template | None:
        return next((t for t in self.templates if t.file is place.file and place.position in t.extent), None)

    def bindings(self, place: Place) -> list[Binding]:
        """Each set of types with which the code at `place` is compiled."""
        template = self.template_around(place)
        if template and template not in self._bindings:
            self._bindings[template] = []  # templates may name each other
            found = self.builds if template.is_entry else self._instantiations(template)
            self._bindings[template] = list({tuple(binding.items()): binding for binding in found}.values())
        candidates = self._bindings[template] if template else self.builds
        return [binding for binding in candidates if self.reaches(place, binding)]

    def uses(self, template: Template) -> Iterator[tuple[Place, list[str]]]:
        """Where other code names the template, and with what arguments."""
        for file in self.files:
            for use in file.find(template.name, rf"\b{template.name}\s*<"):
                user = self.template_around(Place(file, use.start()))
                if user is None or user.name != template.name:
                    yield Place(file, use.start()), bracketed(file.code, use.end() - 1)[0]

    def _instantiations(self, template: Template) -> Iterator[Binding]:
        for place, arguments in self.uses(template):
            for outer in self.bindings(place):
                binding = {name: kind for name, kind in outer.items() if name.startswith("DTYPE_")}
                for number, (name, default) in enumerate(template.parameters):
                    text, known = (arguments[number], outer) if number < len(arguments) else (default, binding)
                    binding[name] = self.type_of(text, place, known)
                yield binding

    def nearest(self, pattern: str, place: Place) -> re.Match[str] | None:
        """A declaration as seen from `place`: the last before it in its function, else its class's, else its file's."""
        function = place.file.function_around(place.position)
        start = function.start - len(function.head)
        if local := list(re.finditer(pattern, place.file.code[start : place.position])):
            return local[-1]
        around = self.template_around(place)
        members = [template.code for template in self.templates if around and template.name == around.name]
        return next((found for code in (*members, place.file.code) if (found := re.search(pattern, code))), None)

    def type_of(self, text: str, place: Place, binding: Binding, depth: int = 0) -> str | None:
        text = _QUALIFIER.sub("", text).strip()
        if text in binding or text in SPELLINGS or depth > _MAX_DEPTH:
            return binding.get(text, SPELLINGS.get(text))
        if choice := re.match(r"[Cc]onditional(?:_t)?\s*<", text):
            parts = bracketed(text, choice.end() - 1)[0]
            chosen = self.holds(parts[0], place, binding, depth + 1) if len(parts) == 3 else None
            return None if chosen is None else self.type_of(parts[1 if chosen else 2], place, binding, depth + 1)
        alias = text.isidentifier() and self.nearest(rf"using\s+{text}\s*=([^;]+);|typedef([^;]+)\b{text}\s*;", place)
        return self.type_of(alias[1] or alias[2], place, binding, depth + 1) if alias else None

    def holds(self, condition: str, place: Place, binding: Binding, depth: int = 0) -> bool | None:
        """A condition on types; None for any other."""

        def same(found: re.Match[str]) -> str:
            first, second = (self.type_of(text, place, binding, depth + 1) for text in found.groups())
            return "?" if None in (first, second) else str(int(first == second))

        def integral(found: re.Match[str]) -> str:
            kind = self.type_of(found[2], place, binding, depth + 1)
            return "?" if kind is None else str(int(is_integer(kind) == (found[1] == "integral")))

        def sized(found: re.Match[str]) -> str:
            first, second = (self.type_of(text or "", place, binding, depth + 1) for text in found.group(1, 2))
            size = TYPES[second].size if second else int(found[3] or 0)
            return "?" if first is None or not size else str(int(TYPES[first].size == size))

        text = re.sub(r"\s|::\s*value\b", "", _QUALIFIER.sub("", condition))
        text = re.sub(r"(?:IsSameType|is_same(?:_v)?)<(\w+),(\w+)>(?:\(\))?", same, text)
        text = re.sub(r"is_(integral|floating_point)(?:_v)?<(\w+)>", integral, text)
        return _truth(re.sub(r"sizeof\((\w+)\)==(?:sizeof\((\w+)\)|(\d\b))", sized, text))

    def reaches(self, place: Place, binding: Binding) -> bool:
        """False under a branch that these types rule out, or under a compile-time choice that cannot be followed."""
        for block in place.file.blocks_around(place.position):
            for branch in place.file.branches_up_to(block):
                if test := re.search(r"\bif\s*(constexpr)?\s*(\(.*\))\s*$", branch.head, re.S):
                    taken = self.holds(test[2], place, binding)
                    if taken is (branch is not block) or (taken is None and test[1]):
                        return False
        return True


def is_integer(kind: str) -> bool:
    return "int" in kind


def _truth(text: str) -> bool | None:
    """Three-valued logic over 0, 1 and anything else, with !, &&, || and parentheses."""
    while inner := re.search(r"\(([^()]*)\)", text):
        value = _truth(inner[1])
        text = text[: inner.start()] + ("?" if value is None else str(int(value))) + text[inner.end() :]
    for mark, decisive in (("||", True), ("&&", False)):
        if mark in text:
            values = [_truth(part) for part in text.split(mark)]
            return decisive if decisive in values else None if None in values else not decisive
    return {"1": True, "!0": True, "0": False, "!1": False}.get(text)
