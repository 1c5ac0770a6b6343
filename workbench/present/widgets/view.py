"""What all the views share: controls above a result, redrawn when one changes, and a static picture of both."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from html import escape
from typing import Any

import ipywidgets as ui
import numpy as np
from IPython.display import display

from workbench.case import Case
from workbench.errors import InputError
from workbench.formula.program import expected
from workbench.messages import later, tr
from workbench.present.document import Block, Document
from workbench.present.render.html import as_cell, as_fragment
from workbench.present.render.text import printable
from workbench.present.widgets import PICTURE, widget_style
from workbench.solve.diagnosis import Diagnosis

WIDE_LABEL = {"description_width": "initial"}


class Markup(str):
    """HTML that a view made itself, with every text in it escaped."""


Piece = Document | Block | Markup


def html_of(pieces: Iterable[Piece]) -> str:
    def one(piece: Piece) -> str:
        if isinstance(piece, Markup):
            return f'<div class="wb tex2jax_ignore">{printable(piece)}</div>'
        return as_cell(piece) if isinstance(piece, Document) else as_fragment([piece])

    return "".join(map(one, pieces))


def notice(verdict: str, text: str) -> Document:
    return Document("", verdict, text, "undecided", [])


def case_of(case: Any, view: str) -> Case:
    """A diagnosis stands for its case, with the formula and the scalars that it settled on."""
    if isinstance(found := case, Diagnosis):
        case = found.solved_case.replace(formula=found.expected if found.evidence == "formula" else None)
    if not isinstance(case, Case):
        given = type(case).__name__
        raise InputError(tr("{view} needs a Case, not {type}; open a dump with `load` first", view=view, type=given))
    return case


def judgeable(subject: Any, view: str) -> Case:
    """The case, if it has outputs and something to compare them with."""
    case = case_of(subject, view)
    if not case.has_run:
        problem = later("{name}: has not run, so there is no output to look at; run it on a backend first")
    elif expected(case) is None:
        problem = later("{name}: nothing says what is right; give a formula, a reference or a golden")
    else:
        return case
    raise InputError(tr(problem, name=case.name))


class View:
    """A subclass builds its controls, passes them to `_start`, and says in `_draw` what they select."""

    title: str  # a template

    def __init__(self) -> None:
        self.panel = ui.HTML()
        self._busy = True  # until `_start`, setting a control does nothing
        self._saved: list[Any] = []
        self.problem = ""  # why the last action gave no result

    def _draw(self) -> Iterable[Piece]:
        raise NotImplementedError

    def _start(self, *rows: ui.Widget) -> None:
        self._controls = ui.VBox(rows)
        style = f"{widget_style()} .wb-saved-{self.panel.model_id} {{ display: none; }}"
        self.widget = ui.VBox([ui.HTML(f"<style>{style}</style>"), self._controls, self.panel])
        self.widget.add_class("wb-view")
        self._busy = False
        self._act(lambda: None)

    def _act(self, action: Callable[[], object]) -> None:
        """Run an action and redraw once, however many controls it sets. If it is refused, the result stays."""
        if self._busy:
            return
        self._busy = True
        self.problem = ""
        try:
            with self._noting_problems():
                action()
            drawn = ""
            with self._noting_problems():
                drawn = html_of(self._draw())
            refusal = html_of([notice(tr("cannot be used"), self.problem)]) if self.problem else ""
            self.panel.value = refusal + drawn
        except Exception as error:
            # Jupyter hides a callback's traceback in its log, and the old result would pass for the new one.
            self.panel.value = html_of([notice(tr("fault in the workbench"), repr(error))])
            raise
        finally:
            self._busy = False
            for output in self._saved:
                output.update(self._saved_picture(), raw=True)

    @contextmanager
    def _noting_problems(self) -> Iterator[None]:
        try:
            with np.errstate(all="ignore"):
                yield
        except InputError as error:
            self.problem = str(error)

    def _say(self, doing: str) -> None:
        """Shown while a slow action runs."""
        self.panel.value = html_of([Document("", tr("working"), doing, "neutral", [])])

    def _watch(self, control: Any, action: Callable[[], object] = lambda: None) -> Any:
        control.observe(lambda _: self._act(action), "value")
        return control

    def _button(self, label: str, action: Callable[[], object]) -> ui.Button:
        button = ui.Button(description=label)
        button.on_click(lambda _: self._act(action))
        return button

    def picture(self) -> str:
        """The view as it stands, as HTML without script."""
        text = tr("{view}: a static picture. Run the notebook to use it.", view=tr(self.title))
        note = f'<p class="wb-quiet">{escape(text)}</p>'
        frame = f'<div class="wb-still">{note}{printable(_still(self._controls))}{self.panel.value}</div>'
        return f'<div class="wb tex2jax_ignore"><style>{widget_style()}</style>{frame}</div>'

    def _saved_picture(self) -> dict[str, str]:
        """The live view hides it. In a notebook that is opened again, it hides the view that can no longer load."""
        return {
            PICTURE: "",
            "text/html": f'<div class="wb-saved wb-saved-{self.panel.model_id}">{self.picture()}</div>',
        }

    def _ipython_display_(self) -> None:
        """The latest picture has an output of its own, as updating the widget's would take the focus away."""
        display(self.widget._repr_mimebundle_() | {"text/plain": repr(self)}, raw=True)
        self._saved.append(display(self._saved_picture(), raw=True, display_id=True))

    def __repr__(self) -> str:
        return tr("<{view}: display it in JupyterLab>", view=tr(self.title))


def text_box(label: str, value: str, hint: str = "") -> ui.Text:
    """A box across the view, whose value changes when Enter is pressed."""
    return ui.Text(value, description=label, placeholder=hint, continuous_update=False, layout={"width": "98%"})


def show_if(control: ui.Widget, shown: object) -> ui.Widget:
    control.layout.display = None if shown else "none"
    return control


def _still(control: Any) -> str:
    if control.layout.display == "none":
        return ""
    match control:
        case ui.Box() if "wb-row" in control._dom_classes:
            return _still(control.children[-1])
        case ui.Box():
            return f"<div>{''.join(map(_still, control.children))}</div>"
        case ui.HTML():
            return control.value
        case ui.Button():
            return f'<span class="wb-control wb-button">{escape(control.description)}</span>'
        case ui.Checkbox():
            text = f"{'☑' if control.value else '☐'} {control.description}"
        case ui.IntRangeSlider():
            text = tr("{label}: {low:,} to {high:,}", label=control.description, low=control.lower, high=control.upper)
        case _:
            text = f"{control.description}: {getattr(control, 'label', control.value) or '–'}"
    return f'<span class="wb-control">{escape(text)}</span>'
