"""A plot of what an output's storage holds."""

from __future__ import annotations

from typing import Any

import numpy as np

from workbench.case import Output
from workbench.case.dtypes import bits_of
from workbench.compare.gaps import in_view
from workbench.messages import later, sentences, tr
from workbench.present.document import Figure
from workbench.present.plots.style import GREY, ORANGE, PALE, SKY, WRONG

_WINDOW = 64
_MOST_VALUES = 16  # up to this many elements, the strip shows their values
_KINDS = {  # label, colour and hatching, by where an element lies and whether it changed (None if that is unknown)
    ("view", True): (later("view, changed"), SKY, ""),
    ("view", False): (later("view, as before"), ORANGE, ""),
    ("view", None): (later("view"), SKY, ""),
    ("gap", False): (later("gap"), PALE, ""),
    ("gap", None): (later("gap"), PALE, ""),
    ("guard", False): (later("guard"), "white", ""),
    ("guard", None): (later("guard"), "white", ""),
    ("gap", True): (later("gap, overwritten"), WRONG, "////"),
    ("guard", True): (later("guard, overwritten"), WRONG, "xxxx"),
}


def storage_strip(output: Output, around: int | None = None) -> Figure:
    """The start and end of an output's storage, and the neighbourhood of the place `around`."""
    assert output.storage is not None
    after, size = output.storage, output.storage.size
    length = min(size, _WINDOW)
    wanted = [0, *(place - length // 2 for place in (around, output.extent) if place is not None)]
    starts: list[int] = []
    for start in sorted(min(max(start, 0), size - length) for start in wanted):
        if not starts or start >= starts[-1] + length // 4:
            starts.append(start)

    def draw(figure: Any) -> None:
        legend = {}
        for axes, start in zip(figure.subplots(len(starts), squeeze=False)[:, 0], starts):
            places = np.arange(start, start + length)
            kinds = _kinds(output, places)
            for kind, (label, colour, hatch) in _KINDS.items():
                if chosen := [place for place, found in zip(places, kinds) if found == kind]:
                    style = {"color": colour, "hatch": hatch, "edgecolor": GREY, "linewidth": 0.5}
                    legend[tr(label)] = axes.bar(chosen, 1, 1, **style)
            if size <= _MOST_VALUES:
                for place, kind in zip(places, kinds):
                    hatched = _KINDS[kind][2]
                    box = {"facecolor": "white", "edgecolor": "none", "pad": 1} if hatched else None
                    axes.text(place, 0.5, f"{float(after[place]):.5g}", ha="center", va="center", size=8, bbox=box)
            ticks = places[:: 1 if size <= _MOST_VALUES else 8]
            axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
            axes.set(xlim=(start - 0.5, start + length - 0.5), ylim=(0, 1), yticks=[])
            axes.spines[:].set_visible(False)
        axes.set_xlabel(tr("index in the storage"))
        figure.legend(legend.values(), legend, loc="outside upper left", ncols=len(legend))  # not a message

    caption = sentences(
        tr("The output's storage after the run."),
        tr("Each strip shows {length} of its {size:,} elements.", length=length, size=size) if size > length else None,
        tr("Gaps lie between the view's elements, and guards before and after them."),
    )
    return Figure(draw, caption, 0.65 + 0.55 * len(starts))


def _kinds(output: Output, places: np.ndarray) -> list[tuple[str, bool | None]]:
    outside = np.where((places < output.offset) | (places >= output.extent), "guard", "gap")
    parts = np.where(in_view(output, places), "view", outside).tolist()
    if output.before is None or output.storage is None:
        return [(part, None) for part in parts]
    changed = bits_of(output.storage)[places] != bits_of(output.before)[places]
    return list(zip(parts, changed.tolist()))
