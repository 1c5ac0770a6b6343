"""The start: a path box, a case picker and a backend picker, with the chosen case's diagnosis under them."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ipywidgets as ui

from workbench.backends.choose import KINDS
from workbench.case import Case
from workbench.errors import InputError
from workbench.experiments.investigate import investigate
from workbench.experiments.investigation import Investigation
from workbench.messages import later, listed, tr
from workbench.present.document import Text
from workbench.present.report import describe
from workbench.present.widgets.view import Piece, View, show_if, text_box
from workbench.readers import CaseEntry, cases, choose, load
from workbench.solve.diagnose import diagnose
from workbench.solve.diagnosis import Diagnosis

_NONE, _GIVEN = later("none"), later("the one given")


class DumpPicker(View):
    """`case`, `diagnosis` and `backend` follow the controls. Keywords beyond these are those of `wb.load`."""

    title = later("Dump picker")

    def __init__(
        self, path: str | Path = "", case: str | int | None = None, backend: Any = None, **options: Any
    ) -> None:
        super().__init__()
        self._given = {} if isinstance(backend, str | None) else {_GIVEN: backend}
        kind, _, argument = (_GIVEN if self._given else backend or _NONE).partition(":")
        if kind.lower() not in (kinds := [_NONE, *self._given, *KINDS]):
            raise InputError(tr("unknown backend {name!r}; use one of: {kinds}", name=backend, kinds=listed(KINDS)))
        self._options = options
        self._wanted = case
        self._wrote = ""
        self._entries: list[CaseEntry] = []
        self._diagnosis: Diagnosis | None = None
        self.investigation: Investigation | None = None
        self.path_box = text_box(tr("path"), str(path), tr("a dump, a table or a folder"))
        self.case_picker = self._watch(ui.Dropdown(description=tr("case"), layout={"width": "98%"}), self._diagnose)
        hint = tr("only if the dump lacks one, or names the wrong one: x * s")
        self.formula_box = text_box(tr("formula"), options.pop("formula", None) or "", hint)
        choices = [(name if name in KINDS else tr(name), name) for name in kinds]
        self.backend_picker = ui.Dropdown(options=choices, value=kind.lower(), description=tr("backend"))
        self.backend_box = ui.Text(argument, description=tr("with"), continuous_update=False, layout={"flex": "1"})
        self._watch(self.path_box, self._open)
        self._watch(self.formula_box, lambda: self._open(self.case_picker.index))
        for control in (self.backend_picker, self.backend_box):
            self._watch(control, self._change_backend)
        self._change_backend()
        buttons = [
            self._button(tr("Investigate"), self._investigate),
            self._button(tr("Write the report"), self._write),
        ]
        backends = ui.HBox([self.backend_picker, self.backend_box], layout={"width": "98%"})
        self._start(self.path_box, self.case_picker, self.formula_box, backends, ui.HBox(buttons))
        self._act(self._open)

    @property
    def diagnosis(self) -> Diagnosis:
        if self._diagnosis is None:
            raise InputError(self.problem or tr("no case is open; type a dump's path into the picker"))
        return self._diagnosis

    @property
    def case(self) -> Case:
        return self.diagnosis.case

    @property
    def comparable(self) -> bool:
        """Whether the open case has outputs, and something to compare them with."""
        return self._diagnosis is not None and self.case.has_run and self._diagnosis.evidence != "none"

    @property
    def backend(self) -> Any:
        """As `wb.investigate` takes it."""
        kind = self.backend_picker.value
        if kind not in KINDS:
            return self._given.get(kind)
        argument = self.backend_box.value.strip()
        return f"{kind}:{argument}" if argument else kind

    def result(self) -> Diagnosis | Investigation:
        """The investigation if a backend is picked, run now unless it already has been; otherwise the diagnosis."""
        if self.backend is not None and self.investigation is None:
            self.investigation = investigate(self.case, self.backend)
            self._act(lambda: None)
        return self.investigation or self.diagnosis

    def _open(self, index: int | None = None) -> None:
        self._entries = []
        self._diagnosis = self.investigation = None
        self.case_picker.options = []
        wanted, self._wanted = self._wanted, None
        path = self._path()
        options = self._options | {"formula": self.formula_box.value.strip() or None}
        if path:
            entries = cases(path, **options)
        elif loose := options.pop("arguments", None):
            entries = [CaseEntry(tr("loose files"), "", "", functools.partial(load, loose, **options))]
        else:
            return
        self._entries = entries
        self.case_picker.options = [(_label(entry), number) for number, entry in enumerate(entries)]
        if wanted is not None or not entries:
            index = entries.index(choose(entries, wanted, Path(path)))
        elif index is None or index >= len(entries):
            ranks = [(entry.error is not None, not entry.dumped, entry.status != "FAIL") for entry in entries]
            index = ranks.index(min(ranks))
        self.case_picker.index = index
        self._diagnose()

    def _path(self) -> str:
        """A path is often pasted with the quotes or spaces that came with it."""
        typed = self.path_box.value
        return typed if typed and Path(typed).exists() else typed.strip().strip("\"'")

    def _diagnose(self) -> None:
        entry = self._entries[self.case_picker.value]
        self._diagnosis = self.investigation = None
        self._say(tr("Diagnosing {name}", name=entry.name))
        self._diagnosis = diagnose(entry.load(), progress=False)

    def _change_backend(self) -> None:
        kind = KINDS.get(self.backend_picker.value)
        self.investigation = None
        self.backend_box.placeholder = kind.usage.replace("[:", ":[", 1).partition(":")[2] if kind else ""
        show_if(self.backend_box, kind)

    def _investigate(self) -> None:
        if self.backend is None:
            raise InputError(tr("experiments need something to run on; pick a backend"))
        self._say(tr("Running experiments on {name}", name=self.case.name))
        self.investigation = investigate(self.case, self.backend)

    def _write(self) -> None:
        name = re.sub(r"[^\w-]+", "_", self.case.name)[:60]
        path = (self.investigation or self.diagnosis).report(Path("reports", f"{name}.html"))
        self._wrote = tr("Wrote {path}", path=path.resolve())

    def _draw(self) -> Iterator[Piece]:
        wrote, self._wrote = self._wrote, ""
        yield Text(wrote)
        result = self.investigation or self._diagnosis
        yield describe(result) if result else Text(tr("Type a path, and press Enter."), quiet=True)


def _label(entry: CaseEntry) -> str:
    remark = tr("cannot be read") if entry.error else entry.status or ("" if entry.dumped else tr("not run"))
    return "  ·  ".join(filter(None, (entry.name, entry.op, entry.inputs, remark)))
