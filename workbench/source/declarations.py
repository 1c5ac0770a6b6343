"""An operator's two declarations: the OpDef, which direct calls follow, and the proto, which graphs follow."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from workbench.source.cpp import ChainedCall, SourceFile, bracketed, chain
from workbench.source.hit import Place

_ATTRIBUTE_TYPE = re.compile(r"(List)*(Int|Float|Bool|String)")


@dataclass(frozen=True)
class Attribute:
    name: str
    type: str  # Int, Float, ListInt, ...; empty if it is not stated
    default: str | None
    place: Place


@dataclass(frozen=True)
class Argument:
    name: str
    dtypes: tuple[str, ...]  # "DT_FLOAT16", ...; entry k of every argument makes one legal call. Empty if unknown
    settings: frozenset[str]  # the calls chained to it, such as "AutoContiguous"
    place: Place


@dataclass
class Declaration:
    name: str
    place: Place
    inputs: dict[str, Argument] = field(default_factory=dict)
    outputs: dict[str, Argument] = field(default_factory=dict)
    attributes: list[Attribute] = field(default_factory=list)
    unreadable: set[str] = field(default_factory=set)  # of "Input", "Output", "Attr": some are not plainly written
    infers_dtypes: bool = False

    def index(self, attribute: str) -> int | None:
        return next((index for index, known in enumerate(self.attributes) if known.name == attribute), None)


def opdefs(file: SourceFile) -> Iterator[Declaration]:
    classes = list(file.find("OpDef", r"(?:class|struct)\s+(\w+)(?:\s+final)?\s*:\s*(?:public\s+)?[\w:]*\bOpDef\s*\{"))
    bodies = [range(found.end(), file.closing(found.end() - 1)) for found in classes]
    for found, body in zip(classes, bodies):
        opdef = Declaration(found[1], Place(file, found.start()))
        for call in file.find("(", r"\b(Input|Output|Attr)\s*\("):
            if call.start() in body or not any(call.start() in other for other in bodies):
                # A free function may be called at any point, or by any class of the file.
                _declare(opdef, call, in_order=call.start() in body)
        if _hands_itself_on(file, body):
            opdef.unreadable |= {"Input", "Output", "Attr"}
        opdef.infers_dtypes = "SetInferDataType" in file.code[body.start : body.stop] or (
            bool(opdef.outputs) and all("Follow" in output.settings for output in opdef.outputs.values())
        )
        yield opdef


def _hands_itself_on(file: SourceFile, body: range) -> bool:
    """Whether a macro, or a function of another file, may add to the definition."""
    code = file.code[body.start : body.stop]
    helpers = re.findall(r"(\w+)\s*\(\s*\*?this\s*[,)]", code)
    elsewhere = any(not re.search(rf"\b{name}\s*\([^()]*OpDef", file.code) for name in helpers)
    return elsewhere or re.search(r"[;{}]\s*[A-Z][A-Z0-9]*_[A-Z0-9_]+\s*[(;]", code) is not None


def _declare(opdef: Declaration, call: re.Match[str], in_order: bool) -> None:
    file = opdef.place.file
    kind = call[1]
    arguments, end = bracketed(file.code, call.end() - 1)
    name = re.fullmatch(r'"([^"]+)"', "".join(arguments))
    if name is None or (kind == "Attr" and not in_order):
        opdef.unreadable.add(kind)
        return
    place = Place(file, call.start())
    links = chain(file.code, end)
    if kind != "Attr":
        # A chip's configuration repeats the arguments. The first list of dtypes stands, and settings add up.
        known = opdef.inputs if kind == "Input" else opdef.outputs
        first = known.get(name[1], Argument(name[1], _dtypes(file, links), frozenset(), place))
        known[name[1]] = Argument(first.name, first.dtypes, first.settings | {link.name for link in links}, first.place)
    elif opdef.index(name[1]) is None:
        typed = next((link for link in links if _ATTRIBUTE_TYPE.fullmatch(link.name)), ChainedCall("", [], 0))
        opdef.attributes.append(Attribute(name[1], typed.name, ", ".join(typed.arguments) or None, place))


def _dtypes(file: SourceFile, links: list[ChainedCall]) -> tuple[str, ...]:
    listed = next((link.arguments[0] for link in links if link.name == "DataType" and link.arguments), "")
    if listed.isidentifier() and (vector := re.search(rf"\b{listed}\s*=?\s*\{{([^;]*);", file.code)):
        listed = vector[1]
    return tuple(re.findall(r"\bDT_\w+", listed))


def protos(file: SourceFile) -> Iterator[Declaration]:
    for found in file.find("REG_OP", r"\bREG_OP\s*\(\s*(\w+)\s*\)"):
        proto = Declaration(found[1], Place(file, found.start()))
        links = chain(file.code, found.end())
        if not any(link.name == "OP_END_FACTORY_REG" for link in links):
            proto.unreadable.add("Attr")
        for link in links:
            if link.name in ("ATTR", "REQUIRED_ATTR") and len(link.arguments) >= 2:
                name, kind, *default = link.arguments
                kind = kind.replace("Type", "Int")  # an OpDef has no other way to say it
                proto.attributes.append(Attribute(name, kind, ", ".join(default) or None, Place(file, link.position)))
        outputs = [link.arguments[-1] for link in links if link.name.endswith("OUTPUT") and link.arguments]
        proto.infers_dtypes = bool(outputs) and all(dtype.startswith('"') for dtype in outputs)
        yield proto
