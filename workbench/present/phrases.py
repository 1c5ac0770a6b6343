"""Words and phrases that several descriptions share."""

from __future__ import annotations

from workbench.messages import Message, later, tr, tr_count
from workbench.present.document import Marked, Status

# Identifiers stay in English in attributes, JSON and CSV. Reports translate them, and colour them as listed here.
_IDENTIFIERS: dict[Status, tuple[str, ...]] = {
    "good": (
        later("correct"), later("passes"), later("ruled out"), later("cleared"), later("recovered"),
        later("no gain"), later("no difference"), later("faster"), later("works"),
    ),
    "bad": (
        later("defect"), later("unexplained"), later("fails"), later("crashed"), later("timed out"),
        later("reproduced"), later("implicated"), later("failures"), later("blamed"), later("separates too"),
        later("contributes"), later("values differ"), later("wrong values"), later("slow route"), later("slower"),
        later("no fixed order"),
    ),
    "undecided": (
        later("undecided"), later("cannot fail"), later("refused"), later("pending"), later("not run"),
        later("error"), later("not reproduced"), later("inconclusive"), later("refuses"),
    ),
    "neutral": (
        later("not tested"), later("disabled"), later("exact"), later("close"), later("region"), later("partial"),
        later("identical"), later("within rounding"), later("differ"), later("wrong"), later("not checked"),
    ),
}  # fmt: skip
# Other identifiers that reach `term`: suspects, origins and what a dump lacks. The mechanisms do too.
_NAMES = (
    later("golden"), later("route"), later("siblings"), later("setting"), later("switches"), later("format"),
    later("framework"), later("node"), later("build"), later("library"), later("version"), later("device"),
    later("call"), later("modelled on"), later("TTK reported"), later("rounds"), later("timings"), later("strides"),
    later("before"), later("attributes"), later("network"), later("remark"), later("tiling key"),
    later("package"), later("time"),
)  # fmt: skip


def status_of(identifier: str) -> Status:
    return next((status for status, names in _IDENTIFIERS.items() if identifier in names), "undecided")


def marked(identifier: str) -> Marked:
    return Marked(term(identifier), status_of(identifier))


def term(identifier: str) -> str:
    """An identifier, such as a verdict or a mechanism, in the reader's language."""
    return identifier if isinstance(identifier, Message) or {"{", "}"} & set(identifier) else tr(identifier)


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
