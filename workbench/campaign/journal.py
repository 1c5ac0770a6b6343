"""Outcomes as they arrive, so that an interrupted triage resumes. It is kept in the user's cache, never in a dump."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

import workbench
from workbench.campaign.outcome import Explanation, Outcome
from workbench.readers import CaseEntry
from workbench.rules.condition import Feature


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:32]


def stamp(file: str | Path) -> object:
    try:
        status = os.stat(file)
    except (OSError, ValueError):
        return None
    # Copying and unpacking can restore the time of modification, but not the time of the change itself.
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def _is_plain(value: object) -> bool:
    """Whether a setting's text says all that there is to it, as that of a function or an array does not."""
    if isinstance(value, Mapping | list | tuple):
        return all(map(_is_plain, value.values() if isinstance(value, Mapping) else value))
    return value is None or isinstance(value, str | Path | int | float)


class Journal:
    """An outcome is reused only if its files, the settings and the workbench itself are unchanged.

    What a backend ran is never reused, because the kernel may have been rebuilt since.
    """

    def __init__(self, path: str | Path, entries: Sequence[CaseEntry], settings: object, files: Sequence[str]) -> None:
        self.file = user_cache_path("workbench") / f"triage-{_digest((os.path.realpath(path), settings))}.jsonl"
        code = sorted(map(str, Path(workbench.__file__).parent.rglob("*.py")))
        shared = _digest([stamp(file) for file in (*code, *files)])
        self.keys = {
            number: _digest((shared, entry, entry.spec, [*map(stamp, entry.files)]))
            for number, entry in enumerate(entries)
            if entry.dumped and _is_plain(settings)
        }

    def read(self) -> dict[int, Outcome]:
        numbers = {key: number for number, key in self.keys.items()}
        found = {}
        with suppress(OSError):
            for line in self.file.read_bytes().splitlines():
                with suppress(ValueError, KeyError, TypeError):  # stale, or cut short by the interruption
                    key, fields, traits = json.loads(line)
                    parts = {role: fields[role] and Explanation(**fields[role]) for role in ("kernel", "golden")}
                    parts["traits"] = {Feature(k, name, tuple(more), of): x for (k, name, more, of), x in traits}
                    found[numbers[key]] = Outcome(**fields | parts)
        return found

    def add(self, number: int, outcome: Outcome) -> None:
        """A case that hit an error is tried again. A cache that cannot be written costs only the ability to resume."""
        if outcome.verdict != "error" and number in self.keys:
            fields = dataclasses.asdict(outcome)
            traits = list(fields.pop("traits").items())  # a feature cannot be a key in JSON
            with suppress(OSError):
                self.file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                with self.file.open("a", encoding="ascii") as file:
                    file.write("\n" + json.dumps([self.keys[number], fields, traits]))

    def remove(self) -> None:
        with suppress(OSError):
            self.file.unlink()
