"""The combinations of dtypes that an operator's kernel is built for, as its DTYPE_ macros."""

from __future__ import annotations

import json
import re

from workbench.source.declarations import Argument
from workbench.source.files import Files, read
from workbench.source.operators import SourceOperator
from workbench.source.templates import SPELLINGS, Binding


def macro(argument: str) -> str:
    return f"DTYPE_{argument.upper()}"


def builds(operator: SourceOperator, files: Files) -> list[Binding]:
    """From the OpDef. Where it computes a list in a way that cannot be followed, from the binaries' configuration."""
    arguments = (operator.opdef.inputs | operator.opdef.outputs).values()
    columns = {macro(argument.name): argument.dtypes or _mapped(argument, files) for argument in arguments}
    if not all(columns.values()) and (configured := _configured(operator, files)):
        return configured
    count = max(map(len, columns.values()), default=0)
    whole = {name: dtypes for name, dtypes in columns.items() if len(dtypes) == count}
    return [{name: SPELLINGS.get(dtypes[k]) for name, dtypes in whole.items()} for k in range(count)]


def _mapped(argument: Argument, files: Files) -> tuple[str, ...]:
    """A list filled by passing each dtype of another through a function that is a `switch`."""
    file = argument.place.file
    vector = re.compile(r"[^;]*?\.\s*DataType\s*\(\s*(\w+)\s*\)").match(file.code, argument.place.position)
    loop = vector and re.search(
        rf"(?:for_each\s*\(|for\s*\([^;:]*(?:::[^;:]*)*:)\s*(\w+)[^;]*\b{vector[1]}\.push_back\((\w+)\(", file.code
    )
    source = loop and re.search(rf"\b{loop[1]}\s*=?\s*\{{([^;]*);", file.code)
    if not loop or not source:
        return ()
    for header in files.with_includes([file]):
        for function in header.find(loop[2], rf"\b{loop[2]}\s*\([^()]*\)\s*\{{"):
            body = header.code[function.end() : header.closing(function.end() - 1)]
            cases = dict(re.findall(r"case\s+[\w:]*(DT_\w+)\s*:(?=[^;]*return\s+[\w:]*(DT_\w+)\s*;)", body))
            return tuple(cases.get(dtype, "") for dtype in re.findall(r"\bDT_\w+", source[1]))
    return ()


def _configured(operator: SourceOperator, files: Files) -> list[Binding]:
    found: list[Binding] = []
    for path in sorted((files.root / operator.folder).glob("op_host/config/*/*_binary.json")):
        try:
            for binary in json.loads(read(path))["op_list"]:
                # A tensor list is a list of one.
                arguments = (one[0] if isinstance(one, list) else one for one in binary["inputs"] + binary["outputs"])
                found.append({macro(one["name"]): SPELLINGS.get(one["dtype"]) for one in arguments if one})
        except (ValueError, LookupError, TypeError):
            return []  # the check then says that it cannot tell
    return found
