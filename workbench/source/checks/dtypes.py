"""Where dtypes come from. None of these changes a result by itself, so all are notes."""

from __future__ import annotations

import re
from collections.abc import Iterator

from workbench.messages import tr
from workbench.source.builds import macro
from workbench.source.cpp import bracketed, chain
from workbench.source.files import folder_of
from workbench.source.hit import Place, Remark
from workbench.source.operators import SourceOperator, Tree

_FLOAT_NAMES = {"DT_FLOAT16": "FP16|FLOAT16|HALF", "DT_BF16": "BF16|BFLOAT16", "DT_FLOAT": "FP32|FLOAT32|FLOAT"}


def missing_inference(tree: Tree) -> Iterator[Remark]:
    registrations = _registrations(tree)
    for operator in tree.operators:
        opdef, proto = operator.opdef, operator.proto
        if not opdef.outputs or opdef.infers_dtypes or (proto and proto.infers_dtypes):
            continue
        found = registrations.get(operator.name, [])
        if len(tree.named[operator.name]) > 1:
            found = [(place, links) for place, links in found if folder_of(place.file) == operator.folder]
        if any("InferDataType" in links for _, links in found):
            continue
        place = next((place for place, links in found if "InferShape" in links), None)
        code = f"IMPL_OP({operator.name}).InferDataType(...)"
        if place or proto or "SetInferShape" in opdef.place.file.code:
            message = tr("no data-type inference is registered, so a graph is not told the outputs' dtypes")
            yield Remark("note", operator.name, place or opdef.place, message, tr("register one: {code}", code=code))
        else:
            message = tr(
                "cannot tell whether data types are inferred: neither a proto nor any inference is in this folder"
            )
            remedy = tr("if graphs use the operator, register one: {code}", code=code)
            yield Remark("cannot tell", operator.name, opdef.place, message, remedy)


def _registrations(tree: Tree) -> dict[str, list[tuple[Place, set[str]]]]:
    registrations: dict[str, list[tuple[Place, set[str]]]] = {}
    for file in tree.files.all:
        for found in file.find("IMPL_OP", r"IMPL_OP\w*\s*\(\s*(\w+)\s*\)"):
            links = {link.name for link in chain(file.code, found.end())}
            registrations.setdefault(found[1], []).append((Place(file, found.start()), links))
    return registrations


def in_tiling_key(tree: Tree) -> Iterator[Remark]:
    for operator in tree.operators:
        for field, argument, place in dtype_fields(operator):
            message = tr("the tiling key's field {field} encodes a dtype that the OpDef already supplies", field=field)
            remedy = tr("drop the field, and use {macro} in the kernel", macro=_macro(argument))
            yield Remark("note", operator.name, place, message, remedy)


def in_kernel(tree: Tree) -> Iterator[Remark]:
    for operator in tree.operators:
        fields = {field: argument for field, argument, _ in dtype_fields(operator)}
        for file in operator.kernel_files:
            for entry in file.find("__global__", r"template\s*<([^<>;]*)>[^;{(]*__global__"):
                for parameter in re.finditer(r"(\w+)\s+(\w+)\s*(?:[,=]|$)", entry[1]):
                    kind, name = parameter.groups()
                    if name in fields or kind in ("typename", "class"):
                        message = tr(
                            "the kernel's template parameter {name} is a dtype that the OpDef already supplies",
                            name=name,
                        )
                        remedy = tr("drop the parameter, and use {macro}", macro=_macro(fields.get(name)))
                        yield Remark("note", operator.name, Place(file, entry.start()), message, remedy)


def dtype_fields(operator: SourceOperator) -> Iterator[tuple[str, str | None, Place]]:
    """Each field of the tiling key that holds a dtype: its name, the argument whose dtype it is, and its place."""
    arguments = {"INPUT": list(operator.opdef.inputs), "OUTPUT": list(operator.opdef.outputs)}
    for file in operator.files:
        for found in file.find("TYPE_DECL", r"ASCENDC_TPL_(DATATYPE|DTYPE)_DECL\s*\("):
            field, *values = bracketed(file.code, found.end() - 1)[0] or [""]
            argument = _argument_with(values, operator)
            if stated := re.search(r"TPL_(INPUT|OUTPUT)\s*\(\s*(\d{1,4})", " ".join(values)):
                argument = dict(enumerate(arguments[stated[1]])).get(int(stated[2]))
            # The older DTYPE form is also used for modes, and for index widths that follow from the shape.
            if found[1] == "DATATYPE" or argument:
                yield field, argument, Place(file, found.start())


def _argument_with(values: list[str], operator: SourceOperator) -> str | None:
    """The first input that takes all the float dtypes which the values are named after, if there are several."""
    named = {
        dtype for dtype, names in _FLOAT_NAMES.items() if any(re.search(rf"(^|_)({names})$", value) for value in values)
    }
    inputs = operator.opdef.inputs.values()
    return next((argument.name for argument in inputs if len(named) > 1 and named <= set(argument.dtypes)), None)


def _macro(argument: str | None) -> str:
    return macro(argument) if argument else tr("the argument's DTYPE_ macro")
