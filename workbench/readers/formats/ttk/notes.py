"""What a TTK row cannot say about a case, kept in one more column, which TTK ignores."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any

from workbench.case import Case, Scalar
from workbench.case.dtypes import dtype_named
from workbench.readers.formats.ttk.cells import Cells
from workbench.readers.formats.ttk.dumps import Dump

COLUMN = "workbench"


def noted(case: Case, names: dict[str, str]) -> str:
    """The cell for a case. `names` gives each tensor's name as the reader of the row will have it."""
    details = {key: getattr(case, key) for key in ("formula", "op", "name", "lists", "emulated", "lost", "standard")}
    inputs = {
        name: [value.value, value.dtype.name] if isinstance(value, Scalar) else names[name]
        for name, value in case.inputs.items()
    }
    outputs = {
        name: [names[f"{name} out"], output.inplace, output.before is not None, output.golden is not None]
        for name, output in case.outputs.items()
    }
    return json.dumps(details | {"provenance": case.provenance, "inputs": inputs, "outputs": outputs})


def restored(case: Case, cells: Cells, dump: Dump) -> Case:
    """The case under its own names. Results that TTK dumped replace what the note says of the earlier run."""
    if not cells.text(COLUMN) or not dump.inputs and case.tensors:
        return case
    note: dict[str, Any] = json.loads(cells.text(COLUMN))
    fresh = bool(dump.outputs) and not dump.recorded
    inputs = {
        name: case.inputs.get(entry) if isinstance(entry, str) else Scalar.of(entry[0], dtype_named(entry[1]))
        for name, entry in note["inputs"].items()
    }
    outputs = {}
    for name, (theirs, inplace, had_before, had_golden) in note["outputs"].items():
        if (output := case.outputs.get(theirs)) is not None:
            before = output.before if had_before or fresh else None
            golden = output.golden if had_golden else None
            outputs[name] = replace(output, inplace=inplace, before=before, golden=golden)
    lists = {name: tuple(members) for name, members in note["lists"].items()}
    if len(outputs) < len(note["outputs"]):  # only first members came back
        later = {member for members in lists.values() for member in members[1:]}
        foreach = None in inputs.values()
        inputs = {name: value for name, value in inputs.items() if not (foreach and name in later)}
        lists = {name: tuple(m for m in members if m in inputs or m in outputs) for name, members in lists.items()}
    return case.replace(
        formula=note["formula"],
        op=note["op"],
        name=str(note["name"]),
        inputs=inputs,
        outputs=outputs,
        lists=lists,
        emulated=case.emulated if fresh else bool(note["emulated"]),
        lost=case.lost if fresh else tuple(note["lost"]),
        standard=dict(note["standard"]),
        provenance=case.provenance if fresh else dict(note["provenance"]),
    )
