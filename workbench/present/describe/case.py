"""A case: its formula, and each argument's type and view."""

from __future__ import annotations

from typing import Any

from workbench.case import Case, Layout, Output, Scalar
from workbench.messages import clauses, labelled, listed, tr, tr_count
from workbench.present.describe.provenance import title_of
from workbench.present.document import Block, Cell, Code, Document, Facts, Grid
from workbench.present.phrases import term

_MOST_ARGUMENTS = 24
MOST_VALUES = 16


def describe(case: Case) -> Document:
    inputs = tr_count("{count:,} input", "{count:,} inputs", len(case.inputs))
    outputs = tr_count("{count:,} output", "{count:,} outputs", len(case.outputs))
    headline = labelled(title_of(case), clauses(listed([inputs, outputs]), None if case.has_run else tr("not run")))
    facts = Facts(
        [
            (tr("operator"), case.op),
            (tr("formula"), Code(case.formula) if case.formula else None),
            (tr("not kept"), listed(term(str(part)) for part in case.lost)),
        ]
    )
    return Document(tr("Case"), "", headline, "neutral", [facts, arguments(case)])


def data(case: Case) -> dict[str, Any]:
    def entry(value: Layout | Scalar) -> dict[str, Any]:
        keys = ("value",) if isinstance(value, Scalar) else ("shape", "strides", "offset")
        return {"dtype": value.dtype.name} | {key: getattr(value, key) for key in keys}

    return {key: getattr(case, key) for key in ("name", "path", "op", "formula", "emulated", "provenance")} | {
        "inputs": {name: entry(value) for name, value in case.inputs.items()},
        "outputs": {name: entry(value) for name, value in case.outputs.items()},
    }


def call(case: Case) -> list[Block]:
    """The arguments, and the values of the small ones. For a view with gaps, its whole storage before and after."""
    arrays: dict[str, Any] = {}
    for name, tensor in list(case.tensors.items())[:4]:
        arrays[name] = tensor.array
        if not tensor.contiguous:
            arrays[tr("{name}, its whole storage", name=name)] = tensor.storage
    for name, output in list(case.outputs.items())[:2]:
        if case.has_run and not output.contiguous:
            arrays[tr("{name}, its whole storage after the run", name=name)] = output.storage
    few = [(label, values(array)) for label, array in arrays.items() if array.size <= MOST_VALUES]
    return [arguments(case), Facts(few)]


def values(array: Any) -> Code:
    return Code(f"[{', '.join(map(str, array.flat))}]")


def arguments(case: Case) -> Grid:
    inputs, outputs = ([_row(*argument) for argument in group.items()] for group in (case.inputs, case.outputs))
    rows = inputs[:_MOST_ARGUMENTS] + outputs[:_MOST_ARGUMENTS]
    left_out = len(inputs) + len(outputs) - len(rows)
    caption = tr("and {count:,} more", count=left_out) if left_out else ""
    return Grid((tr("argument"), tr("role"), tr("dtype"), tr("shape or value"), tr("view")), rows, caption)


def _row(name: str, value: Layout | Scalar) -> tuple[Cell, ...]:
    if isinstance(value, Scalar):
        dtype = "" if isinstance(value.value, str) else value.dtype.name
        return Code(name), tr("scalar"), dtype, tr("not recorded") if value.value is None else repr(value.value), ""
    role = [tr("output") if isinstance(value, Output) else tr("input")]
    if isinstance(value, Output) and value.inplace:
        role.append(tr("in place of {name}", name=value.inplace))
    if isinstance(value, Output) and value.golden is not None:
        role.append(tr("with a golden"))
    return Code(name), listed(role), value.dtype.name, str(list(value.shape)), _view(value)


def _view(layout: Layout) -> str:
    view = tr("contiguous") if layout.contiguous else tr("strides {strides}", strides=list(layout.strides))
    return listed([view, tr("offset {offset}", offset=layout.offset)]) if layout.offset else view
