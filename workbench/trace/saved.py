"""A trace as plain data in a case folder, so that the case opens without running anyone's code."""

from __future__ import annotations

import hashlib
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from workbench.case import Case, Tensor, folder
from workbench.case.case import SavedTrace
from workbench.case.dtypes import DTYPES, bytes_of
from workbench.errors import InputError
from workbench.formula.evaluation.evaluator import Evaluator
from workbench.formula.listing import Listing, SourceLine
from workbench.formula.parse import parse
from workbench.formula.program import formula_of, trace_of
from workbench.formula.text import to_text
from workbench.formula.tree import Node, variable, walk
from workbench.messages import tr
from workbench.trace.record import OpaqueStep, Trace, unused


def save(case: Case, path: str | Path) -> Path:
    """Write a case folder, with the formula of its reference. A folder that already holds anything is refused."""
    return folder.save(with_saved_trace(case), path)


def with_saved_trace(case: Case) -> Case:
    if formula_of(case) or (trace := trace_of(case)) is None:
        return case.replace(trace=None)
    listing, tensors = trace.listing, dict(trace.held)
    nodes = [node for node in walk(*listing.program.values()) if node.op not in ("variable", "constant")]
    labels = {node: variable(unused(f"t{number}", {*case.inputs, *tensors})) for number, node in enumerate(nodes)}
    lines = list(dict.fromkeys(line for own in listing.lines.values() for line in own))
    evaluator = Evaluator(case, next(iter(case.outputs)))
    with np.errstate(all="ignore"):
        tensors |= {labels[node].get("name"): Tensor.of(evaluator.full(node)) for node in nodes if node.op == "opaque"}

    def by_label(table: dict) -> dict[str, Any]:
        return {to_text(labels.get(node, node)): value for node, value in table.items() if node.op != "constant"}

    def text_of(node: Node) -> str:
        operands = () if node.op == "opaque" else node.args  # only its result is kept, since running it takes code
        return to_text(node.with_args(*(labels.get(operand, operand) for operand in operands)))

    entries = {
        "steps": by_label({node: text_of(node) for node in nodes}),
        "outputs": {name: to_text(labels.get(tree, tree)) for name, tree in listing.program.items()},
        "names": by_label(listing.names),
        "rounded": by_label(listing.rounded),
        "lines": by_label({node: list(map(lines.index, own)) for node, own in listing.lines.items()}),
        "source": lines,
        "looked": trace.looked,
        "inputs": _fingerprint(case, trace),
    }
    return case.replace(trace=SavedTrace(entries, tensors))


def restored(case: Case) -> Trace | None:
    """None if the case no longer has the inputs that the trace holds for."""
    try:
        trace = _unpacked(case, case.trace.entries, case.trace.tensors)
    except (KeyError, TypeError, ValueError, IndexError, AttributeError) as error:
        raise InputError(tr('the saved "trace" is damaged ({error!r}); save the case again', error=error)) from error
    return trace if case.trace.entries.get("inputs") == _fingerprint(case, trace) else None


def _unpacked(case: Case, entries: dict[str, Any], tensors: dict[str, Tensor]) -> Trace:
    outputs = {f"_output_{number}": entries["outputs"][name] for number, name in enumerate(case.outputs)}
    text = "\n".join(f"{label} = {formula}" for label, formula in (entries["steps"] | outputs).items())
    nodes = {name: variable(name) for name in (*case.inputs, *tensors)} | parse(text, case.inputs)
    source = [SourceLine(str(file), int(number), str(line)) for file, number, line in entries["source"]]
    program = {name: nodes[label] for name, label in zip(case.outputs, outputs)}
    used = set(walk(*program.values()))

    def by_node(key: str) -> list[tuple[Node, Any]]:
        return [(nodes[label], value) for label, value in entries[key].items() if nodes[label] in used]

    listing = Listing(
        program,
        {node: unused(name, ()) for node, name in by_node("names")},
        {node: tuple(source[number] for number in own) for node, own in by_node("lines")},
        {node: DTYPES[dtype].name for node, dtype in by_node("rounded")},
    )
    trace = Trace(listing, looked=bool(entries["looked"]))
    for label, tensor in tensors.items():
        if nodes[label].op == "opaque":
            step = OpaqueStep(partial(np.array, tensor.array), tensor.shape, tensor.dtype)
            trace.steps[nodes[label].get("step")] = step
        else:
            trace.held[label] = tensor
    return trace


def _fingerprint(case: Case, trace: Trace) -> str:
    """Of all that the formula depends on, without having it as an operand."""
    digest = hashlib.sha256()
    for name, value in sorted(case.inputs.items()):
        digest.update(
            repr((name, value.dtype.name, value.shape if isinstance(value, Tensor) else value.value)).encode()
        )
        if isinstance(value, Tensor) and (trace.looked or trace.steps):
            digest.update(bytes_of(value.array).data)
    return digest.hexdigest()[:16]
