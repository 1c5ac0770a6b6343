"""Common operators as formulas, under their aclnn, CANN kernel, PyTorch and ONNX names.

A wrong formula would accuse a correct kernel, so a case that is not fully understood gets none.
A case can say whose operator it is with a prefix (`torch.gelu`, `onnx.Div`, `cann.gelu`) or in
`provenance["framework"]`. With "attributes" in `case.lost`, a missing attribute is not taken to have its default.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from workbench.case import Case
from workbench.formula.catalogue.arguments import Declined, match_inputs, with_lists
from workbench.formula.catalogue.entry import FRAMEWORKS, Entry, Parameter
from workbench.formula.catalogue.names import OPERATORS, entries
from workbench.formula.catalogue.writing import write
from workbench.messages import listed, tr

__all__ = [
    "FRAMEWORKS", "OPERATORS", "Entry", "Parameter",
    "entries", "formula_for", "lookup", "neighbours", "obstacle", "permitted_forms", "permitted_formulas", "resolve",
]  # fmt: skip
_SETTINGS = (
    ("none", "mean", "sum", "batchmean", "add", "tanh"),
    ("round", "floor", "ceil", "trunc"),
    ("constant", "reflect", "replicate", "edge", "circular", "symmetric"),
    ("same", "same_upper", "same_lower", "valid"),
)


def lookup(name: str, framework: str | None = None) -> Entry | None:
    """The likeliest meaning of an operator's name, or None if the catalogue does not have it."""
    return next(iter(entries(name, framework)), None)


def formula_for(case: Case) -> str | None:
    """The formula of `case.op` in the case's own names, or None where the catalogue cannot be sure of it."""
    return next(iter(permitted_formulas(case)), None)


def permitted_formulas(case: Case) -> list[str]:
    """Every behaviour that the operator's contract permits, the usual one first: HF32 or not, under `cubeMathType`."""
    return list(permitted_forms(case))


def permitted_forms(case: Case) -> dict[str, str]:
    """Each permitted formula, with the standard practice that it follows, if any."""
    try:
        return _understood(case)[1]
    except Declined:
        return {}


def neighbours(case: Case) -> list[tuple[str, Any, str]]:
    """What the operator would compute had it read one switch differently: the argument, that value, the formula."""
    found, own = [], formula_for(case)
    if not own or case.formula:
        return []
    for name, scalar in case.scalars.items():
        for value in _other_settings(scalar.value):
            text = formula_for(case.with_inputs(**{name: value}))
            found += [(name, value, text)] if text not in (None, own) else []
    return found  # type: ignore[return-value]


def _other_settings(value: Any) -> Sequence[Any]:
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, str):
        return next((words for words in _SETTINGS if value.lower() in words), ())
    return range(-1, 4) if isinstance(value, int) and -1 <= value <= 4 else ()


def obstacle(case: Case) -> str | None:
    """Why the catalogue has no formula for a case, or None if it has one."""
    try:
        _understood(case)
    except Declined as reason:
        return str(reason)
    return None


def resolve(case: Case) -> tuple[Entry, dict[str, str]] | None:
    """The form of the operator that a case calls, and the case's name for each parameter that it gives."""
    try:
        entry = _understood(case)[0]
    except Declined:
        return None
    return entry, match_inputs(entry, with_lists(entry, case))


def _understood(case: Case) -> tuple[Entry, dict[str, str]]:
    if not case.op:
        raise Declined(tr("the case names no operator"))
    readings: dict[str, tuple[Entry, dict[str, str]]] = {}
    reasons = []
    for entry in entries(case.op, str(case.provenance.get("framework"))):
        try:
            if entry.framework not in readings:
                readings[entry.framework] = entry, write(entry, case)
        except Declined as reason:
            reasons.append(f"{case.op}: {reason}")
    if len({next(iter(formulas)) for _, formulas in readings.values()}) > 1:
        spellings = " or ".join(f"{framework}.{case.op}" for framework in readings)
        raise Declined(
            tr("frameworks differ on what {op} means here; name it as {spellings}", op=case.op, spellings=spellings)
        )
    if not readings:
        raise Declined(reasons[0] if reasons else _why_absent(case.op))
    return next(iter(readings.values()))


def _why_absent(op: str) -> str:
    if others := dict.fromkeys(entry.framework for framework in FRAMEWORKS for entry in entries(op, framework)):
        return tr("the catalogue has {op!r} only for {frameworks}", op=op, frameworks=listed(others))
    return tr("the operator {op!r} is not in the catalogue", op=op)
