"""The mismatch explorer: slice and zoom an output's error map, and read one element's inputs and bits."""

from __future__ import annotations

import re
from collections.abc import Iterator

import ipywidgets as ui
import numpy as np

from workbench.case import Case
from workbench.case.dtypes import kind_of
from workbench.check.cases import check, likeliest
from workbench.check.elements import Element
from workbench.compare.distance import ulps
from workbench.compare.gaps import gaps_of
from workbench.errors import InputError
from workbench.formula.evaluation.emulate import emulate
from workbench.formula.program import format_program
from workbench.messages import clauses, later, tr
from workbench.present.describe.comparison import BitRow, bit_table, inputs_at
from workbench.present.describe.provenance import title_of
from workbench.present.document import Code, Document, Facts, Marked, Status, Text
from workbench.present.phrases import part_of_elements
from workbench.present.plots.memory import storage_strip
from workbench.present.widgets.error_picture import EQUAL, MISTAKEN, OPEN, ROUNDED, error_picture
from workbench.present.widgets.view import Piece, View, judgeable, show_if
from workbench.solve.diagnosis import Diagnosis

_STATES = {Element.EXACT: EQUAL, Element.NOISE: ROUNDED, Element.UNKNOWN: OPEN, Element.WRONG: MISTAKEN}
_MEANINGS: dict[int, tuple[str, Status]] = {
    EQUAL: (later("equal, bit for bit"), "good"),
    ROUNDED: (later("differs, within rounding error"), "neutral"),
    OPEN: (later("not judged: the formula has no definite value here"), "undecided"),
    MISTAKEN: (later("wrong: the error is too large to be rounding error"), "bad"),
}


class MismatchExplorer(View):
    """Every element is judged once, when the view is made. So its counts are exact, and no mismatch is hidden."""

    title = later("Mismatch explorer")

    def __init__(self, subject: Case | Diagnosis) -> None:
        super().__init__()
        self.case = case = judgeable(subject, tr("the explorer"))
        program = likeliest(case)[0].program
        storages = emulate(case, format_program(case, program))
        self._expected = {name: case.outputs[name].over(storage.data) for name, storage in storages.items()}
        state_of = np.array([_STATES[element] for element in Element], np.uint8)
        self._states = {name: np.asarray(state_of[classes]) for name, classes in check(case, program).items()}
        self._gaps = {name: gaps_of(output) for name, output in case.outputs.items()}
        worst = {name: MISTAKEN if self._gaps[name].changed else s.max(initial=0) for name, s in self._states.items()}
        worst_first = sorted(worst, key=worst.__getitem__, reverse=True)
        self.output = self._watch(ui.Dropdown(options=worst_first, description=tr("output")), self._open)
        self.element = self._watch(ui.Text(description=tr("element"), continuous_update=False), self._typed)
        self.axes: list[ui.IntRangeSlider] = []
        self._sliders = ui.VBox()
        self._open()
        buttons = [
            self._button(tr("Previous mismatch"), lambda: self._step(-1)),
            self._button(tr("Next mismatch"), lambda: self._step(1)),
            self._button(tr("Zoom in"), lambda: self._zoom(1 / 4)),
            self._button(tr("Zoom out"), lambda: self._zoom(4)),
        ]
        self._start(show_if(self.output, len(worst_first) > 1), self._sliders, ui.HBox([self.element, *buttons]))

    @property
    def _all(self) -> np.ndarray:
        return self._states[self.output.value]

    @property
    def _window(self) -> np.ndarray:
        spans: tuple = (*(slice(axis.lower, axis.upper + 1) for axis in self.axes), ...)
        return self._all[spans]

    def _open(self) -> None:
        lasts = [max(length - 1, 0) for length in self._all.shape]
        self.axes = [
            ui.IntRangeSlider(value=(0, last), max=last, description=tr("axis {n}", n=n), layout={"width": "98%"})
            for n, last in enumerate(lasts)
        ]
        self._sliders.children = [show_if(self._watch(axis), axis.max) for axis in self.axes]
        if self._all.size:
            self._choose(np.unravel_index(self._all.argmax(), self._all.shape))

    def _choose(self, index: tuple) -> None:
        self._chosen = tuple(map(int, index))
        self.element.value = ", ".join(map(str, index))

    def _typed(self) -> None:
        words = re.findall(r"[^\s,，()\]]+", self.element.value.rpartition("[")[2])
        shape = self._all.shape
        index = [int(word) for word in words if re.fullmatch(r"-?\d{1,18}", word)]
        if not len(words) == len(index) == len(shape) or not all(-n <= i < n for i, n in zip(index, shape)):
            problem = later("there is no element [{index}]; give one index for each axis of {shape}")
            raise InputError(tr(problem, index=self.element.value, shape=shape))
        self._chosen = tuple(i % n for i, n in zip(index, shape))

    def _step(self, direction: int) -> None:
        """To the next element in the window that is as bad as its worst, going round at the end."""
        window = self._window
        origin = [axis.lower for axis in self.axes]
        if not window.any():
            return
        inner = [i - start for i, start in zip(self._chosen, origin)]
        here = int(np.ravel_multi_index(inner, window.shape, "clip"))
        marks = (window == window.max()).tobytes()
        near = marks.find(1, here + 1) if direction > 0 else marks.rfind(1, 0, here)
        place = near if near >= 0 else marks.find(1) if direction > 0 else marks.rfind(1)
        self._choose(tuple(start + i for start, i in zip(origin, np.unravel_index(place, window.shape))))

    def _zoom(self, factor: float) -> None:
        if not self._all.size:
            return
        for axis, centre in zip(self.axes, self._chosen):
            length = min(max(round((axis.upper + 1 - axis.lower) * factor), 1), axis.max + 1)
            start = min(max(centre - length // 2, 0), axis.max + 1 - length)
            axis.value = start, start + length - 1

    def _draw(self) -> Iterator[Piece]:
        name = self.output.value
        window = self._window
        if not window.size:
            yield Document(title_of(self.case), "", tr("`{name}` has no elements", name=name), "neutral", [])
            return
        outside = self._gaps[name].changed
        wrong, rounded, unknown = (int(np.count_nonzero(window == state)) for state in (MISTAKEN, ROUNDED, OPEN))
        part = f"{name}[{', '.join(f'{axis.lower}:{axis.upper + 1}' for axis in self.axes)}]"
        headline = clauses(
            tr("{elements} wrong in `{part}`", elements=part_of_elements(wrong, window.size), part=part),
            tr("{count:,} within rounding error", count=rounded) if rounded else None,
            tr("{count:,} not judged", count=unknown) if unknown else None,
            tr("{count:,} outside the view changed", count=outside) if outside else None,
        )
        yield Document(title_of(self.case), "", headline, "bad" if outside else _MEANINGS[window.max()][1], [])
        yield error_picture(window, [axis.lower for axis in self.axes], self._chosen)
        if outside:
            yield storage_strip(self.case.outputs[name], self._gaps[name].first or 0)
        yield from self._details(name, self._chosen)

    def _details(self, name: str, index: tuple[int, ...]) -> Iterator[Piece]:
        output = self.case.outputs[name]
        position = np.array([np.ravel_multi_index(index, self._all.shape)])
        wanted, actual = (np.array([array[index]]) for array in (self._expected[name], output.array))
        inputs = inputs_at(self.case, name, position, most=None)
        scalars = ", ".join(f"{label} = {scalar.value}" for label, scalar in self.case.scalars.items())
        steps = ulps(actual, wanted)[0]
        floats = kind_of(output.dtype) == "float"
        distance = f"{steps:,.0f} ULP" if floats else f"{abs(int(actual[0]) - int(wanted[0])):,}"
        meaning, status = _MEANINGS[self._all[index]]
        yield Facts(
            [
                (f"`{name}{list(index)}`", Marked(tr(meaning), status)),
                (tr("difference"), distance if 0 < steps < np.inf else None),
                (tr("storage index"), output.offset + sum(i * step for i, step in zip(index, output.strides))),
                (tr("scalars"), Code(scalars) if scalars else None),
            ]
        )
        alike = {label: t.array for label, t in self.case.tensors.items() if t.shape == output.shape}
        beside = {f"{label}{list(index)}": np.array([array[index]]) for label, array in alike.items()}
        rows: list[BitRow] = [(label, values, None) for label, values in (inputs or beside).items()]
        if output.before is not None and not output.inplace:
            rows.append((tr("before the run"), np.array([output.over(output.before)[index]]), None))
        rows += [(tr("expected"), wanted, None), (tr("actual"), actual, wanted)]
        if output.golden is not None:
            rows.append((tr("golden"), np.array([output.golden[index]]), wanted))
        yield bit_table(rows, f"{name}{list(index)}")
        if self.case.tensors and not inputs:
            note = tr("This output is not elementwise, so the inputs that went into it are not all listed.")
            yield Text(note, quiet=True)
