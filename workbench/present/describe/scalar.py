"""The answer to "what value did this scalar act as?"."""

from __future__ import annotations

import dataclasses
from typing import Any

from workbench.messages import later, tr
from workbench.present.document import Code, Document, Facts, Status
from workbench.present.phrases import data_row
from workbench.solve.scalars import ActedAs


def describe(answer: ActedAs) -> Document:
    itself = answer.explanation == answer.name or answer.value == answer.recorded
    status, template = _headline(answer, itself)
    headline = tr(template, name=answer.name, value=answer.value, recorded=answer.recorded)
    found = answer.value is not None
    evidence = later("the best value reproduces {matched:,} of the {total:,} elements examined")
    if found:
        evidence = later("that value reproduces {matched:,} of the {total:,} elements examined")
    facts = Facts(
        [
            (tr("which is"), Code(answer.explanation) if found and answer.explanation and not itself else None),
            (tr("evidence"), tr(evidence, matched=answer.matched, total=answer.total)),
            (tr("not settled"), answer.limit if found else None),
            data_row(answer.emulated),
        ]
    )
    return Document(tr("The scalar {name}", name=answer.name), "", headline, status, [facts])


def _headline(answer: ActedAs, itself: bool) -> tuple[Status, str]:
    if answer.value is None:
        return "undecided", later("no single value of {name} explains the output; diagnose the whole case")
    if answer.matched < answer.total and (itself or answer.recorded is None):
        return "undecided", later("{name} acts as {value!r} in only part of the output; diagnose the whole case")
    if answer.recorded is None:
        return "neutral", later("{name}, which was not recorded, acts as {value!r}")
    if itself:
        return "good", later("{name} = {recorded!r} is used correctly")
    return "bad", later("{name} = {recorded!r} acts as {value!r}")


def data(answer: ActedAs) -> dict[str, Any]:
    return dataclasses.asdict(answer)
