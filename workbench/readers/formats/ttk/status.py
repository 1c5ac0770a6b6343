"""What a row of a result table says about its run."""

from __future__ import annotations

import re

from workbench.readers.formats.ttk.cells import Cells

_NOTHING_COMPARED = re.compile(r"SUPPRESSED|DYN_INPUT_MISSING|MANUAL_DATA_PREPARED|\w+_(OFF|UNSUPPORTED|NOT_FOUND)|")
# The words for a failure are an open set, so it is the others that are listed.
_NO_CLAIM = re.compile(r"(SKIP|COMPILE_ONLY|NOT COMPARED|UNKNOWN|NONE|N/A)(:.*)?|", re.IGNORECASE | re.DOTALL)
_COMPARISON = re.compile(r"PASS|FAIL|UNSUPPORTED|GOLDEN_FAILURE|\d.*")
_PRECISION = r"(?!absolute_)(\w+_)?precision"
_OTHER_CHECKS = r"memory_oob_status|\w+_oob_result|deterministic_status"


def status_of(cells: Cells) -> str:
    """TTK's verdict. It reports PASS when it compared nothing, when another check failed, and when one build passed."""
    status = cells.text("precision_status")
    items = [item for _, item in _items(cells, _PRECISION)]
    if passed(status) is not False and _failed_checks(cells):
        return "FAIL"
    if passed(status) and items and all(map(_NOTHING_COMPARED.fullmatch, items)):
        return "NOT COMPARED"
    return "FAIL" if status.upper() == "FAIL" or passed(status) and "FAIL" in items else status


def passed(status: str) -> bool | None:
    """None for a status that says neither."""
    if _NO_CLAIM.fullmatch(status):
        return None
    return status.upper() in ("PASS", "OK")


def unseen_failure(cells: Cells) -> str | None:
    """A cell, as `column=value`, that reports what right values in a dump do not disprove: an overrun or a crash."""
    status = cells.text("precision_status")
    found = _failed_checks(cells)
    if status.upper() == "FAIL":
        words = [(column, item) for column, item in _items(cells, _PRECISION) if not _COMPARISON.fullmatch(item)]
        found += [f"{column}={word}" for column, word in words if _is_failure(word)]
    elif passed(status) is False:
        found.append(f"precision_status={status}")
    return found[0][:80] if found else None


def _failed_checks(cells: Cells) -> list[str]:
    return [f"{column}={item}" for column, item in _items(cells, _OTHER_CHECKS) if _is_failure(item)]


def _is_failure(item: str) -> bool:
    return passed(item) is False and not _NOTHING_COMPARED.fullmatch(item)


def _items(cells: Cells, pattern: str) -> list[tuple[str, str]]:
    """A cell has one item for each tensor."""
    columns = [column for column in cells.texts if re.fullmatch(pattern, column)]
    return [(column, item.strip()) for column in columns for item in cells.texts[column].split(",")]
