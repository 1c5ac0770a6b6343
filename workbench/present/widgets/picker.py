"""The start: a path box, a case picker and a backend picker, with the chosen case's diagnosis under them."""

from __future__ import annotations

import functools
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ipywidgets as ui

from workbench.backends.choose import KINDS
from workbench.campaign.journal import stamp
from workbench.case import Case
from workbench.errors import InputError
from workbench.experiments.investigate import investigate
from workbench.experiments.investigation import Investigation
from workbench.files import files_named
from workbench.messages import later, listed, tr
from workbench.present.document import Text
from workbench.present.report import describe
from workbench.present.widgets.view import Piece, View, show_if, text_box
from workbench.readers import CaseEntry, cases, choose, load
from workbench.solve.diagnose import diagnose
from workbench.solve.diagnosis import Diagnosis

_NONE, _GIVEN = later("none"), later("the one given")


class DumpPicker(View):
    """`case`, `diagnosis` and `backend` follow the controls. Keywords beyond these are those of `wb.load`.

    `previous` is the picker that this one replaces. If it had the same arguments, what was typed there is kept.
    """

    title = later("Dump picker")

    def __init__(
        self,
        path: str | Path = "",
        case: str | int | None = None,
        backend: Any = None,
        *,
        previous: Any = None,
        **options: Any,
    ) -> None:
        super().__init__()
        self._arguments = re.sub(" at 0x[0-9a-f]+", "", repr((path, case, backend, options)))  # a function may be new
        if getattr(previous, "_arguments", None) == self._arguments:
            path = previous.path_box.value
            case = previous._entries[previous.case_picker.index or 0].name if previous._entries else None
            backend = previous.backend if isinstance(previous.backend, str | None) else backend
            options["formula"] = previous.formula_box.value
            if not callable(options.get("reference")):
                options["reference"] = previous.reference_box.value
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
        self._stamps: list[object] = []
        self.path_box = text_box(tr("path"), str(path), tr("a dump, a table or a folder"))
        self.path_box.on_msg(lambda *_: self._act(self._refresh))  # Enter, even if the text is the same
        self.case_picker = self._watch(ui.Dropdown(description=tr("case"), layout={"width": "98%"}), self._diagnose)
        hint = tr("only if the dump lacks one, or names the wrong one: x * s")
        self.formula_box = text_box(tr("formula"), options.pop("formula", None) or "", hint)
        named = "" if callable(options.get("reference")) else options.pop("reference", None) or ""
        hint = tr("or a NumPy or PyTorch function, as FILE.py:FUNCTION; the file is run")
        self.reference_box = text_box(tr("reference"), named, hint)
        choices = [(name if name in KINDS else tr(name), name) for name in kinds]
        self.backend_picker = ui.Dropdown(options=choices, value=kind.lower(), description=tr("backend"))
        self.backend_box = ui.Text(argument, description=tr("with"), continuous_update=False, layout={"flex": "1"})
        self._watch(self.path_box, self._open_another)
        for box in (self.formula_box, self.reference_box):
            self._watch(box, lambda: self._open(self.case_picker.index))
        for control in (self.backend_picker, self.backend_box):
            self._watch(control, self._change_backend)
        self._change_backend()
        buttons = [
            self._button(tr("Investigate"), self._investigate),
            self._button(tr("Write the report"), self._write),
        ]
        backends = ui.HBox([self.backend_picker, self.backend_box], layout={"width": "98%"})
        self._start(self.path_box, self.case_picker, self.formula_box, self.reference_box, backends, ui.HBox(buttons))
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
        if self._diagnosis is not None:
            self._act(self._refresh)
        if self.backend is not None and self.investigation is None:
            self.investigation = investigate(self.case, self.backend)
            self._act(lambda: None)
        return self.investigation or self.diagnosis

    def _open_another(self) -> None:
        """What was typed for one dump says nothing about the next."""
        self.formula_box.value = self.reference_box.value = ""
        self._open()

    def _refresh(self) -> None:
        """Open the dump again if its files have changed."""
        if self._diagnosis is None or self._stamps != _stamps(self._listed(), self._settings()):
            self._open(self.case_picker.index)

    def _settings(self) -> dict[str, Any]:
        typed = {"formula": self.formula_box.value.strip(), "reference": self.reference_box.value.strip()}
        return self._options | {name: text for name, text in typed.items() if text}

    def _listed(self) -> list[CaseEntry]:
        options = self._settings()
        if path := self._path():
            return cases(Path(path).expanduser().absolute(), **options)
        loose = options.pop("arguments", None)
        return [CaseEntry(tr("loose files"), "", "", functools.partial(load, loose, **options))] if loose else []

    def _open(self, index: int | None = None) -> None:
        self._entries = []
        self._diagnosis = self.investigation = None
        self.case_picker.options = []
        wanted, self._wanted = self._wanted, None
        self._entries = entries = self._listed()
        if not entries and not self._path():
            return
        self._stamps = _stamps(entries, self._settings())
        self.case_picker.options = [(_label(entry), number) for number, entry in enumerate(entries)]
        if wanted is not None or not entries:
            index = entries.index(choose(entries, wanted, self._path()))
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
        self._refresh()
        self._say(tr("Running experiments on {name}", name=self.case.name))
        self.investigation = investigate(self.case, self.backend)

    def _write(self) -> None:
        """Never over an earlier report, which may be of another dump with the same name."""
        self._refresh()
        name = re.sub(r"[^\w-]+", "_", self.case.name)[:60]
        names = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
        free = next(each for each in names if not any(Path("reports").glob(f"{each}.*")))
        result = self.investigation or self.diagnosis
        page, text = (result.report(Path("reports", free + suffix)).resolve() for suffix in (".html", ".md"))
        self._wrote = tr("Wrote {page}, and {text} for a bug tracker.", page=page, text=text)

    def _draw(self) -> Iterator[Piece]:
        wrote, self._wrote = self._wrote, ""
        yield Text(wrote)
        result = self.investigation or self._diagnosis
        hint = tr("Type a path, and press Enter. A relative path starts from {folder}.", folder=Path.cwd())
        yield describe(result) if result else Text(hint, quiet=True)


def _stamps(entries: list[CaseEntry], options: dict[str, Any]) -> list[object]:
    files = [file for entry in entries for file in (entry.path, *entry.files) if os.path.isfile(file)]
    return [stamp(file) for file in (*files, *files_named(options))]


def _label(entry: CaseEntry) -> str:
    remark = tr("cannot be read") if entry.error else entry.status or ("" if entry.dumped else tr("not run"))
    return "  ·  ".join(filter(None, (entry.name, entry.op, entry.inputs, remark)))
