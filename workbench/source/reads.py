"""The places where host code fetches an attribute, and what the code around each makes of it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from workbench.source.constants import integer
from workbench.source.cpp import Block, SourceFile, bracketed, squashed, words
from workbench.source.files import Files
from workbench.source.hit import Place

_READ = (
    r"(?:->|\.)\s*(?:template\s+)?"
    r"Get(?:AttrPointer\s*<(?P<pointee>[^();]*)>|(?P<kind>(?:List)*(?:Int|Float|Bool)|Str))\s*\("
)
# What a pointer's type makes of the bytes. Reading the low half of a 64-bit Int is usual, and harmless in practice.
_POINTEES = (
    (r"ContinuousVectorVector", "ListListInt"),
    (r"TypedContinuousVector<.*int", "ListInt"),
    (r"TypedContinuousVector<.*float", "ListFloat"),
    (r"ContinuousVector", "List"),
    (r"\b(u?int(32_t|64_t)?|size_t|long|DataType)\b", "Int"),
    (r"\bu?int8_t\b", "byte"),
    (r"\bfloat\b", "Float"),
    (r"\bdouble\b", "double"),
    (r"\bbool\b", "Bool"),
    (r"\bchar\b", "String"),
)
_FILLER = {"attr", "attrs", "attribute", "idx", "index", "pos", "ptr", "pointer", "p", "of", "get", "const"}
_OPERATOR_TEST = re.compile(
    r"GetNodeType|GetComputeNode(In|Out)putNum|(?i:(op|node)_?type|op_?name_?\s*[!=]=|\bis_?\w*v\d|\b(op_?)?version)"
)
_ONLY_REPORTS = re.compile(r"\b\w*(?:LOG|_NULL|NOTNULL|REPORT)\w*\s*\(")


@dataclass(frozen=True)
class Read:
    place: Place
    expression: str  # the index, as written
    index: int | None
    type: str  # as an OpDef says it; or "List" for any list, "byte" or "double"; empty if unknown
    variable: str  # that receives the result, if any
    dereferenced: bool  # on the spot
    function: Block
    rest: str  # of the function

    @cached_property
    def labels(self) -> list[list[str]]:
        """What the code calls the attribute: the words of its variable and of its index's name, less ptr and such."""
        names = (self.variable, "".join(re.findall(r"[A-Za-z_]\w*", self.expression)[-1:]))
        bare = (words(re.sub(r"^k(?=[A-Z][a-z])", "", name)) for name in names)
        return [[word for word in name if word not in _FILLER] for name in bare]

    def likeness(self, attribute: str) -> float:
        """From 0 to 1: how much of an attribute's name is in those labels, abbreviated or not."""
        if any("".join(label) == squashed(attribute) for label in self.labels):
            return 1
        ours = [word for label in self.labels for word in label]
        found = [any(_is_same_word(word, other) for other in ours) for word in words(attribute)]
        return sum(found) / max(len(found), 1)

    def spells(self, attribute: str) -> bool:
        """Whether a label says nothing beyond the attribute's name, as kvNumHeads does beyond num_heads."""
        theirs = [*words(attribute), squashed(attribute)]
        spelt = (
            all(any(_is_same_word(word, other) for other in theirs) for word in label) for label in self.labels if label
        )
        return any(spelt) or any("".join(label) == theirs[-1] for label in self.labels)

    @property
    def is_used(self) -> bool:
        """False for a pointer that is only checked for null, or only logged."""
        statement = self.place.file.code[self.place.file.statement_start(self.place.position) : self.place.position]
        if self.dereferenced or not self.variable:
            only_checked = re.match(r"\s*[!=]=|\s*\)\s*\{", self.rest) or _ONLY_REPORTS.search(statement)
            return self.dereferenced or not only_checked
        code = self.rest
        while call := _ONLY_REPORTS.search(code):
            code = code[: call.start()] + code[bracketed(code, call.end() - 1)[1] :]
        code = re.sub(rf'\b{self.variable}\s*[!=]=\s*(?:nullptr|NULL)|"[^"\n]*"', "", code)
        return not self._is_local or re.search(rf"\b{self.variable}\b", code) is not None

    @property
    def _is_local(self) -> bool:
        before = self.place.file.code[self.function.start : self.place.position]
        return re.search(rf"(?:\*|\bauto\b|\bconst\b)\s*{self.variable}\s*[=;]", before) is not None

    @property
    def is_optional(self) -> bool:
        """Whether the code carries on when there is no such attribute."""
        file = self.place.file
        name = self.variable
        if "GetAttrNum" in file.code[self.function.start : self.place.position]:
            return True
        if self.dereferenced:
            heads = [block.head for block in file.blocks_around(self.place.position)]
            tests = [*heads, file.code[file.statement_start(self.place.position) : self.place.position]]
            return any(f"({self.expression})" in test for test in tests)
        tested = rf"\b{name}\s*!=|!=\s*{name}\b|if\s*\(\s*{name}\s*[)&]|\b{name}\b[^;,]*\?"
        defaulted = rf"if\s*\([^;{{]*\b{name}\b[^;{{]*\{{(?![^}}]*FAILED)"
        return not name or bool(re.match(r"\s*\)?\s*!=", self.rest) or re.search(f"{tested}|{defaulted}", self.rest))

    @property
    def conditions(self) -> list[str]:
        """The tests that decide whether the read happens at all, other than those which fail the call."""
        file = self.place.file
        position = self.place.position
        blocks = [block for block in file.blocks_around(position) if block.start > self.function.start]
        heads = [branch.head for block in blocks for branch in file.branches_up_to(block)]
        inline = file.code[file.statement_start(position) : position].rpartition("?")[0]
        before = file.code[self.function.start : position]
        exits = re.findall(r"\bif\s*\(([^;{]*)\)\s*\{?\s*return(?![^;]*(?:FAIL|false))", before)
        return [test for test in (*heads, inline, *exits) if test.strip()]

    @property
    def fewest_attributes(self) -> int:
        """How many there must be for the read to happen at all."""
        file = self.place.file
        heads = [block.head for block in file.blocks_around(self.place.position) if "||" not in block.head]
        tests = re.findall(r"GetAttrNum\(\)\s*>(=?)\s*(\d+)", " ".join(heads))
        return max((int(count) + (not equal) for equal, count in tests), default=0)

    @property
    def is_for_some_operators(self) -> bool:
        """One tiling often serves several versions of an operator, and asks which it has."""
        return any(_OPERATOR_TEST.search(test) for test in self.conditions)


def _is_same_word(first: str, second: str) -> bool:
    short, long = sorted((first, second), key=len)
    return short == long or (len(short) >= 3 and long.startswith(short) and long[len(short) :].isalpha())


def reads(file: SourceFile, files: Files) -> Iterator[Read]:
    for found in file.find("Attrs", _READ):
        arguments, end = bracketed(file.code, found.end() - 1)
        if len(arguments) != 1 or arguments[0].startswith('"'):
            continue
        place = Place(file, found.start())
        function = file.function_around(found.start())
        before = file.code[file.statement_start(found.start()) : found.start()]
        rest = file.code[end : function.end]
        assigned = re.search(r"(\w+)\s*=(?!=)[^=]*$", before)
        variable = assigned[1] if assigned else ""
        starred = re.search(r"\*[\s(]*(?:\w|->|\.|\(\))+$", before) is not None
        kind = next((kind for pattern, kind in _POINTEES if re.search(pattern, found["pointee"] or "")), "")
        if kind == "String" and (starred or (variable and re.search(rf"=\s*\*{variable}\b", rest))):
            kind = "byte"
        yield Read(
            place=place,
            expression=" ".join(arguments[0].split()),
            index=integer(arguments[0], place, files),
            type="String" if found["kind"] == "Str" else found["kind"] or kind,
            variable=variable,
            dereferenced=starred or re.match(r"\s*(->|\[)", rest) is not None,
            function=function,
            rest=rest,
        )
