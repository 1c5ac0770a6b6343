"""Words and phrases that several descriptions share."""

from __future__ import annotations

from workbench.messages import Message, later, listed, tr, tr_count

# Identifiers stay in English in attributes, JSON and CSV. They are marked here so that reports can translate them.
IDENTIFIERS = {
    "verdict": (later("correct"), later("defect"), later("unexplained"), later("undecided")),
    "fit": (later("exact"), later("close"), later("region"), later("partial")),
    "run": (later("passes"), later("fails"), later("cannot fail"), later("refused"), later("crashed")),
    "unfinished": (later("timed out"), later("pending"), later("not run"), later("disabled"), later("error")),
    "investigation": (later("reproduced"), later("not reproduced")),
    "link": (later("implicated"), later("ruled out"), later("not tested")),
    "triage": (later("failures"), later("blamed"), later("separates too"), later("contributes"), later("cleared")),
    "routes": (later("values differ"), later("wrong values"), later("slow route"), later("no gain")),
    "speed": (later("faster"), later("slower"), later("no difference"), later("inconclusive")),
    "agreement": (later("identical"), later("within rounding"), later("differ"), later("wrong"), later("not checked")),
    "order": (later("recovered"), later("no fixed order")),
    "backend": (later("works"), later("refuses")),
}


def term(identifier: str) -> str:
    """An identifier, such as a verdict or a mechanism, in the reader's language."""
    return identifier if isinstance(identifier, Message) or {"{", "}"} & set(identifier) else tr(identifier)


def labelled(label: str, text: object) -> str:
    return tr("{label}: {text}", label=label, text=text) if label and text else label or str(text)


def clauses(*parts: str | None) -> Message:
    """Those that are not empty, with semicolons between them."""
    return listed(filter(None, parts), later("; "))


def sentences(*parts: str | None) -> Message:
    """Those that are not empty, as a paragraph."""
    return listed(filter(None, parts), later(" "))


def elements(count: int) -> Message:
    return tr_count("{count:,} element", "{count:,} elements", count)


def part_of_elements(part: int, total: int) -> Message:
    return tr_count("{part:,} of {count:,} element", "{part:,} of {count:,} elements", total, part=part)


def case_count(count: int) -> Message:
    return tr_count("{count:,} case", "{count:,} cases", count)


def run_count(count: int) -> Message:
    return tr_count("{count:,} run", "{count:,} runs", count)


def marked_if_emulated(name: str, emulated: bool) -> str:
    return tr("{name} (emulated)", name=name) if emulated else name


def data_row(emulated: bool) -> tuple[str, str | None]:
    """A fact that is shown only for emulated data."""
    return tr("data"), tr("emulated, not from a device") if emulated else None
