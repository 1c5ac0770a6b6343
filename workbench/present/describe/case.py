"""A case: its formula, and each argument's type and view."""

from __future__ import annotations

from typing import Any

from workbench.case import Case, Layout, Output, Scalar
from workbench.present.describe.provenance import title_of
from workbench.present.document import Cell, Code, Document, Facts, Table, counted

_MOST_ARGUMENTS = 24


def describe(case: Case) -> Document:
    sizes = f"{counted(len(case.inputs), 'input')}, {counted(len(case.outputs), 'output')}"
    headline = f"{title_of(case)}: {sizes}{'' if case.has_run else '; not run'}"
    facts = Facts(
        [
            ("operator", case.op),
            ("formula", Code(case.formula) if case.formula else None),
            ("not kept", ", ".join(map(str, case.lost))),
        ]
    )
    return Document("Case", "", headline, "neutral", [facts, arguments(case)])


def data(case: Case) -> dict[str, Any]:
    def entry(value: Layout | Scalar) -> dict[str, Any]:
        keys = ("value",) if isinstance(value, Scalar) else ("shape", "strides", "offset")
        return {"dtype": value.dtype.name} | {key: getattr(value, key) for key in keys}

    return {key: getattr(case, key) for key in ("name", "path", "op", "formula", "emulated", "provenance")} | {
        "inputs": {name: entry(value) for name, value in case.inputs.items()},
        "outputs": {name: entry(value) for name, value in case.outputs.items()},
    }


def arguments(case: Case) -> Table:
    inputs, outputs = ([_row(*argument) for argument in group.items()] for group in (case.inputs, case.outputs))
    rows = inputs[:_MOST_ARGUMENTS] + outputs[:_MOST_ARGUMENTS]
    left_out = len(inputs) + len(outputs) - len(rows)
    caption = f"and {left_out:,} more" if left_out else ""
    return Table(("argument", "role", "dtype", "shape or value", "view"), rows, caption)


def _row(name: str, value: Layout | Scalar) -> tuple[Cell, ...]:
    if isinstance(value, Scalar):
        dtype = "" if isinstance(value.value, str) else value.dtype.name
        return Code(name), "scalar", dtype, "not recorded" if value.value is None else repr(value.value), ""
    role = "input"
    if isinstance(value, Output):
        role = "output" + f", in place of {value.inplace}" * bool(value.inplace)
        role += ", with a golden" * (value.golden is not None)
    view = "contiguous" if value.contiguous else f"strides {list(value.strides)}"
    view += f", offset {value.offset}" * bool(value.offset)
    return Code(name), role, value.dtype.name, str(list(value.shape)), view
