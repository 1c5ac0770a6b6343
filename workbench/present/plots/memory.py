"""Plots of what memory holds: an output's storage, and one element's bits."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from workbench.case import Output
from workbench.case.dtypes import bit_width, bits_of, float_format, kind_of
from workbench.compare.gaps import in_view
from workbench.present.document import Figure
from workbench.present.plots.style import GREY, INK, ORANGE, PALE, SKY, WRONG, literal

_WINDOW = 64
_SPELLED = 16  # up to this many elements, the strip shows their values
_KINDS = {  # colour and hatching, by where an element lies and whether it changed
    "view, changed": (SKY, ""),
    "view, as before": (ORANGE, ""),
    "view": (SKY, ""),
    "gap": (PALE, ""),
    "guard": ("white", ""),
    "gap, overwritten": (WRONG, "////"),
    "guard, overwritten": (WRONG, "xxxx"),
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
            for kind, (colour, hatch) in _KINDS.items():
                if (chosen := kinds == kind).any():
                    style = {"color": colour, "hatch": hatch, "edgecolor": GREY, "linewidth": 0.5}
                    legend[kind] = axes.bar(places[chosen], 1, 1, **style)
            for place in places if size <= _SPELLED else ():
                backing = {"facecolor": "white", "edgecolor": "none", "pad": 1} if "over" in kinds[place] else None
                axes.text(place, 0.5, f"{float(after[place]):.5g}", ha="center", va="center", size=8, bbox=backing)
            ticks = places[:: 1 if size <= _SPELLED else 8]
            axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
            axes.set(xlim=(start - 0.5, start + length - 0.5), ylim=(0, 1), yticks=[])
            axes.spines[:].set_visible(False)
        axes.set_xlabel("place in the storage (elements)")
        figure.legend(legend.values(), legend, loc="outside upper left", ncols=len(legend))

    caption = "The output's storage after the run" + f", {length} of its {size:,} elements at a time" * (size > length)
    caption += ". Gaps lie between the view's elements, and guards before and after them."
    return Figure(draw, caption, 0.65 + 0.55 * len(starts))


def _kinds(output: Output, places: np.ndarray) -> np.ndarray:
    inside = in_view(output, places)
    kinds = np.where(inside, "view", np.where((places < output.offset) | (places >= output.extent), "guard", "gap"))
    if output.before is None or output.storage is None:
        return kinds
    changed = bits_of(output.storage)[places] != bits_of(output.before)[places]
    states = np.where(inside, np.where(changed, ", changed", ", as before"), np.where(changed, ", overwritten", ""))
    return np.char.add(kinds, states)


def bit_fields(values: Mapping[str, np.ndarray], subject: str) -> Figure:
    """Single values of one dtype, by label. Bits that differ from the first value's are coloured."""
    dtype = next(iter(values.values())).dtype
    width, patterns = bit_width(dtype), [int(bits_of(np.asarray(value)).item()) for value in values.values()]
    fields = {"": (0, width)}
    if kind_of(dtype) == "float":
        mantissa, signed = float_format(dtype).mantissa, "e8m0" not in dtype.name
        fields = {"mantissa": (0, mantissa), "exponent": (mantissa, width - signed), "sign": (width - signed, width)}

    def draw(figure: Any) -> None:
        axes, bits = figure.subplots(), range(width)
        for row, pattern in enumerate(patterns):
            differs = [(pattern ^ patterns[0]) >> bit & 1 for bit in bits]
            axes.bar(bits, 0.86, 1, row - 0.43, color=[WRONG if d else PALE for d in differs], edgecolor="white")
            for bit in bits:
                style = {"color": "white", "weight": "bold"} if differs[bit] else {"color": INK}
                axes.text(bit, row, str(pattern >> bit & 1), ha="center", va="center", **style)
        for name, (low, high) in fields.items():
            if name and high > low:
                axes.text((low + high - 1) / 2, -0.55, name, ha="center", va="bottom", color=INK)
                axes.vlines([low - 0.5] * bool(low), -0.5, len(patterns) - 0.5, INK, linewidths=1)
        axes.set_yticks(range(len(values)), [literal(label) for label in values])
        axes.set(xlim=(width - 0.5, -0.5), ylim=(len(values) - 0.5, -0.5), xlabel="bit")
        axes.set_xticks([*range(0, width - 1, 4), width - 1])
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)

    caption = f"The bits of {subject}, as {dtype.name}. Those that differ from the first row are coloured."
    return Figure(draw, caption, 0.5 + 0.2 * (len(fields) > 1) + 0.3 * len(values))
