"""The answer to "what value did this scalar act as?"."""

from __future__ import annotations

import dataclasses
from typing import Any

from workbench.present.describe.provenance import EMULATED
from workbench.present.document import Code, Document, Facts, Status
from workbench.solve.scalars import ActedAs


def describe(answer: ActedAs) -> Document:
    name, itself = answer.name, answer.explanation == answer.name or answer.value == answer.recorded
    status: Status
    if answer.value is None:
        status, headline = "undecided", f"no one value of {name} accounts for the output; diagnose the whole case"
    elif answer.matched < answer.total and (itself or answer.recorded is None):
        status = "undecided"
        headline = f"{name} acts as {answer.value!r} in only part of the output; diagnose the whole case"
    elif answer.recorded is None:
        status, headline = "neutral", f"{name}, which was not recorded, acts as {answer.value!r}"
    elif itself:
        status, headline = "good", f"{name} = {answer.recorded!r} acts as itself"
    else:
        status, headline = "bad", f"{name} = {answer.recorded!r} acts as {answer.value!r}"
    count = f"{answer.matched:,} of the {answer.total:,} elements examined"
    found = answer.value is not None
    facts = Facts(
        [
            ("which is", Code(answer.explanation) if found and answer.explanation and not itself else None),
            ("evidence", f"that value reproduces {count}" if found else f"the best value reproduces {count}"),
            ("left open", answer.limit if found else None),
            ("data", EMULATED * answer.emulated),
        ]
    )
    return Document(f"The scalar {name}", "", headline, status, [facts])


def data(answer: ActedAs) -> dict[str, Any]:
    return dataclasses.asdict(answer)
