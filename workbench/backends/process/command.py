"""Any program that reads a case folder and writes the outputs into it."""

from __future__ import annotations

import dataclasses
import json
import math
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from workbench.backends.base import NO_SWITCHES, Backend, Refusal, Run, Switches
from workbench.backends.memory import Memory
from workbench.backends.process.worker import MAX_LOG_BYTES, ending, with_last_line
from workbench.case import Case
from workbench.case.folder import map_file, read_folder, save
from workbench.errors import InputError, blaming
from workbench.messages import tr

FOLDER = "{case}"
_SHELL_SIGNALS = 128  # a wrapper script reports its child's signal as 128 + n, and ssh a lost connection as 255


class Command(Backend):
    """Runs the program with the folder in place of `{case}`, or as its last argument. No shell is involved.

    The program writes each output's whole storage to `NAME.bin`, and may write its own time to `seconds.txt`.
    """

    def __init__(
        self, command: str | Sequence[str], *, switches: Switches = NO_SWITCHES, emulated: bool = False
    ) -> None:
        try:
            words = shlex.split(command) if isinstance(command, str) else [str(word) for word in command]
        except ValueError as error:
            message = tr("command {command!r}: {error}; check its quotes", command=command, error=str(error))
            raise InputError(message) from error
        program = shutil.which(os.path.expanduser(words[0])) if words else None
        if program is None:
            message = tr(
                "command {program}: not found or not executable; write command:PROGRAM ...",
                program=shlex.join(words[:1]),
            )
            raise InputError(message)
        self.name = f"command {shlex.join(words)}"
        self.switches = switches
        self.emulated = emulated
        self.words = [program, *words[1:]]
        if not any(FOLDER in word for word in words):
            self.words.append(FOLDER)

    def run(self, case: Case, **switches: Any) -> Run:
        settings = self.settings(switches)
        memory = Memory(case)
        with tempfile.TemporaryDirectory() as scratch:
            folder = save(memory.case, Path(scratch) / "case")
            (folder / "switches.json").write_text(json.dumps(settings))
            words = [word.replace(FOLDER, str(folder)) for word in self.words]
            with tempfile.TemporaryFile() as errors:  # not a pipe, which a process left in the background holds open
                code = subprocess.run(words, stderr=errors).returncode
                errors.seek(max(errors.tell() - MAX_LOG_BYTES, 0))
                log = errors.read().decode(errors="replace")
            if code:
                status: Any = "refused" if 0 < code <= _SHELL_SIGNALS else "crashed"
                cause = tr("{label}: {text}", label=self.name, text=ending(code))
                return Run(status, case, with_last_line(cause, log), log=log)
            try:
                _collect(folder, memory)
                return memory.finished(self, _seconds(folder / "seconds.txt"), log)
            except (Refusal, InputError) as error:
                return dataclasses.replace(Refusal.of(case, error), log=log)


def _collect(folder: Path, memory: Memory) -> None:
    left = read_folder(folder)
    for name, block in memory.inputs.items():
        _fill(block.storage, left.tensors[name].storage, name)
    for name, output in left.outputs.items():
        written = output.storage  # if the program has named the file in case.json
        if written is None:
            file = folder / f"{name}.bin"
            if file.parent != folder or not file.is_file():
                message = tr(
                    "the command succeeded but wrote no {name}.bin; write the output's whole storage there", name=name
                )
                raise Refusal(message)
            with blaming(file.name):
                written = map_file(file, output.dtype)
        _fill(memory.outputs[name].storage, written, name)


def _fill(storage: np.ndarray, written: np.ndarray, name: str) -> None:
    if (written.size, written.dtype) != (storage.size, storage.dtype):
        message = tr(
            "the command left {count:,} {dtype} elements for {name}, whose whole storage holds {stored:,} "
            "{stored_dtype}",
            count=written.size,
            dtype=written.dtype.name,
            name=name,
            stored=storage.size,
            stored_dtype=storage.dtype.name,
        )
        raise Refusal(message)
    storage[:] = written


def _seconds(file: Path) -> float | None:
    if not file.exists():
        return None
    try:
        seconds = float(file.read_text("utf-8-sig"))
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise Refusal(tr("{file} must hold one number, the kernel's time in seconds", file=file.name))
    return seconds
