"""A backend for a board that is elsewhere: runs are queued in a folder for TTK, and answered once it comes back."""

from __future__ import annotations

import csv
import hashlib
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from workbench.backends.base import Backend, Run
from workbench.backends.memory import as_run
from workbench.case import Case, Scalar
from workbench.case.dtypes import bytes_of
from workbench.errors import InputError
from workbench.messages import tr
from workbench.readers import CaseEntry, cases
from workbench.readers.formats.ttk import write
from workbench.readers.guard import reading

# A column that keeps TTK's report of a refusal or an overrun, since each trip overwrites result.csv.
_REFUSAL = "refusal"
_RAN = ("", "PASS", "FAIL", "NOT COMPARED", "SKIP")


class TtkReplay(Backend):
    """Take `folder` to the board, run its run.sh, bring it back, and repeat the same call to resume.

    `op` is TTK's name for the operator, if the cases have another.
    """

    name = "TTK replay"
    recorded = True  # TTK runs each case by itself, so the effect of earlier calls cannot be tested

    def __init__(self, folder: str | Path, *, op: str | None = None) -> None:
        self.folder = Path(folder)
        self.op = op
        self.repeats: Counter[str] = Counter()
        self.rows: dict[str, dict[str, str]] = {}
        self.answers: dict[str, CaseEntry] = {}
        if (table := self.folder / write.TABLE).exists():
            self._read_back(table)

    def _read_back(self, table: Path) -> None:
        with reading(table), table.open(newline="", encoding="utf-8-sig") as file:
            self.rows = {row["testcase_name"]: row for row in csv.DictReader(file)}
        if not all(_REFUSAL in row for row in self.rows.values()):
            raise InputError(tr("{table}: was not written by a replay; name a new folder", table=table))
        self.answers = {entry.name.partition(":")[0]: entry for entry in reversed(cases(table)) if entry.dumped}
        if (results := self.folder / write.RESULTS).exists():
            for entry in cases(results):
                if entry.name in self.rows and entry.status not in _RAN:
                    self.rows[entry.name][_REFUSAL] = entry.status
                elif (name := entry.name.partition(":")[0]) in self.answers and entry.unseen_failure:
                    self.rows[name][_REFUSAL] = entry.unseen_failure
        for name, row in self.rows.items():
            row["is_enabled"] = str(name not in self.answers and not row[_REFUSAL])
        write.write_table(self.folder, list(self.rows.values()))

    @property
    def pending(self) -> int:
        """How many runs wait for the next trip."""
        return sum(row["is_enabled"] == "True" for row in self.rows.values())

    def run(self, case: Case, **switches: Any) -> Run:
        self.settings(switches)
        op = self.op or write.operator_of(case)
        queued = _as_ttk_starts(case, keeps_contents=write.mode_of(op) != "kernel")
        digest = _digest(queued, op)
        self.repeats[digest] += 1
        name = f"probe_{digest}_{self.repeats[digest]}"
        if name in self.answers:
            return self._answer(queued, self.answers[name], self.rows[name][_REFUSAL])
        if name not in self.rows:
            try:
                row = write.write_case(self.folder, name, queued, op)
            except InputError as error:
                return Run("refused", case, str(error))
            self.rows[name] = row | {"is_enabled": "True", _REFUSAL: ""}
            write.write_table(self.folder, list(self.rows.values()))
        if status := self.rows[name][_REFUSAL]:
            return Run("crashed" if "CRASH" in status else "refused", case, tr("TTK reported {status}", status=status))
        message = tr(
            "pending: run {script} on the machine with the board, then copy the folder back",
            script=self.folder / write.SCRIPT,
        )
        return Run("refused", case, message, pending=True)

    def _answer(self, case: Case, entry: CaseEntry, failure: str) -> Run:
        try:
            outputs = entry.load().outputs
        except InputError as error:
            return Run("refused", case, str(error))
        if outputs.keys() != case.outputs.keys():
            return Run("refused", case, tr("this TTK dumps only a list's first member; use lists of one tensor"))
        storages = {name: output.storage for name, output in outputs.items() if output.storage is not None}
        overruns = (tr("TTK reported {status}", status=failure),) if failure else ()
        return Run("ok", as_run(case, storages, self), overruns=overruns)


def _as_ttk_starts(case: Case, keeps_contents: bool) -> Case:
    """The case before its run. An output holds ones unless TTK can be given other contents."""
    outputs = {}
    for name, output in case.outputs.items():
        kept = output.inplace or keeps_contents and output.before is not None
        before = output.before if kept else np.ones(output.storage_size, output.dtype)
        outputs[name] = replace(output, storage=None, before=before)
    return case.replace(outputs=outputs)


def _digest(case: Case, op: str) -> str:
    digest = hashlib.sha256(repr((op, case.lists)).encode())
    for name, value in (*case.inputs.items(), *case.outputs.items()):
        if isinstance(value, Scalar):
            digest.update(repr((name, value)).encode())
            continue
        storage: Any = getattr(value, "before", value.storage)
        view = [int(number) for number in (*value.shape, *value.strides, value.offset)]
        digest.update(repr((name, value.dtype.name, view, getattr(value, "inplace", None))).encode())
        digest.update(bytes_of(storage).data)
    return digest.hexdigest()[:20]
