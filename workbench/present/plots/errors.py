"""Plots of how large the errors are, and where they lie."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from workbench.case.dtypes import kind_of, widen
from workbench.compare.distance import ulps
from workbench.compare.geometry import Geometry
from workbench.compare.metrics import Metrics
from workbench.compare.tally import ULP_EDGES
from workbench.present.document import Figure
from workbench.present.plots.style import BLUE, INK, ORANGE, PALE, RIGHT, WRONG, literal

_LINE = 128  # cells in one line of a wrapped vector
_MOST_BOUNDARIES = 130
_MOST_RINGS = 24
_OTHERS = {"color": RIGHT, "marker": "o", "linewidths": 0, "alpha": 0.6, "label": "others"}
_MARKED = {"color": WRONG, "marker": "x", "linewidths": 0.9}
ULP_LABELS = (
    "0",
    *(f"{high:,}" if low + 1 == high else f"{low + 1:,}–{high:,}" for low, high in zip(ULP_EDGES, ULP_EDGES[1:])),
    f"over {ULP_EDGES[-1]:,}",
)


def error_map(geometry: Geometry, word: str = "wrong", tile: int | None = None, cores: int | None = None) -> Figure:
    """Without a `tile`, the one that the errors themselves suggest is drawn, if there is one."""
    grid, size = geometry.map, math.prod(geometry.shape)
    shares, (height, width), line = grid.counts / grid.capacity, grid.cell, grid.columns
    if grid.rows == 1 and shares.size > _LINE:
        shares = np.pad(shares[0], (0, -shares.size % _LINE), constant_values=np.nan).reshape(-1, _LINE)
        line = _LINE * width
    long_axes = [axis for axis, length in enumerate(geometry.shape) if length != 1]
    steps = {pattern.axis: pattern.tile for pattern in geometry.patterns if pattern.tile}
    if tile:
        steps = {long_axes[-1] if grid.rows > 1 and tile < grid.columns else None: tile}
    across = long_axes[-1] if grid.rows > 1 else -1  # tiles along this axis cut every row alike
    tiles = {
        axis: _tile_starts((grid.columns,), None, step) if axis == across else _tile_starts(geometry.shape, axis, step)
        for axis, step in steps.items()
    }
    share = -(-size // (cores * (tile or 1))) * (tile or 1) if cores else 0
    shares_of_cores = _tile_starts((size,), None, share)

    def draw(figure: Any) -> None:
        from matplotlib.colors import LinearSegmentedColormap
        from matplotlib.ticker import FuncFormatter, MaxNLocator

        axes, ramp = figure.subplots(), LinearSegmentedColormap.from_list("", [ORANGE, WRONG, "#8f2d00"])
        # Cells at the far edges are drawn full size, or a short tail would be thinner than a pixel.
        right, bottom = shares.shape[1] * width, len(shares) * height
        colours = ramp.with_extremes(under=PALE, bad="white")
        shown = np.where(shares == 0, -1, 100 * shares)
        image = axes.imshow(
            shown, colours, vmin=0, vmax=100, aspect="auto", interpolation="nearest", extent=(0, right, bottom, 0)
        )
        figure.colorbar(
            image, pad=0.02, label=f"% {word}", ticks=[0, 50, 100], format=lambda v, _: f"{v:g}" if v else ">0"
        )
        if len(marked := np.argwhere(shares > 0)) <= _MOST_RINGS and shares.size > 1024:
            rows, columns = (marked.T + 0.5) * [[height], [width]]
            axes.scatter(columns, rows, 130, facecolors="none", edgecolors=INK, linewidths=0.8, clip_on=False)
        for axis, starts in tiles.items():
            if axis == across:
                axes.vlines(starts, 0, bottom, BLUE, linewidths=0.7)
            else:
                _boundaries(axes, starts, line, color=BLUE, linewidth=0.7)
        _boundaries(axes, shares_of_cores, line, color=INK, linewidth=1, linestyle="--")
        per_row = line if grid.rows == 1 else 1
        for scale, factor in ((axes.xaxis, 1), (axes.yaxis, per_row)):
            scale.set_major_locator(MaxNLocator(8 if scale is axes.xaxis else 5, integer=True))
            scale.set_major_formatter(FuncFormatter(lambda value, _, factor=factor: f"{value * factor:,.0f}"))
        axes.set(xlim=(0, right), ylim=(bottom, 0))
        if grid.rows > 1:
            rows_are = f"index on axis {long_axes[0]}" if len(long_axes) == 2 else "row (leading axes, flattened)"
            axes.set(xlabel=f"index on axis {long_axes[-1]}", ylabel=rows_are)
        elif len(shares) > 1:
            axes.set(xlabel="position within the line", ylabel="line's first position")
        else:
            axes.set(xlabel="position", yticks=[])

    full = geometry.count == size
    caption = f"Error map. Every element is {word}." if full else f"Error map. Grey is free of {word} elements."
    if height * width > 1 and not full:
        cell = f"{height:,} × {width:,}" if grid.rows > 1 else f"{width:,}"
        caption += f" A cell covers {cell} elements, and one {word} element is enough to colour it."
    if drawn := " × ".join(f"{steps[axis]:,}" for axis, starts in tiles.items() if len(starts)):
        caption += f" Blue lines: tiles of {drawn}{'' if tile else ', as the errors suggest'}."
    elif tile and tile < size:
        caption += f" Tiles of {tile:,} are too many to draw."
    if len(shares_of_cores):
        caption += f" Dashed lines: {cores} cores, if each takes the next {share:,} elements."
    return Figure(draw, caption, 1.2 if len(shares) == 1 else 1.8 if full or len(shares) <= 8 else 3.0)


def _tile_starts(shape: tuple[int, ...], axis: int | None, step: int) -> np.ndarray:
    """The row-major positions at which a new tile starts; none if there are too many to draw."""
    parts = ((), shape, ()) if axis is None else (shape[:axis], shape[axis : axis + 1], shape[axis + 1 :])
    outer, length, inner = (math.prod(part) for part in parts)
    if not step or outer * -(-length // step) > _MOST_BOUNDARIES:
        return np.empty(0, int)
    return (np.add.outer(np.arange(outer) * length, np.arange(0, length, step)) * inner).ravel()[1:]


def _boundaries(axes: Any, starts: np.ndarray, line: int, **style: Any) -> None:
    for row, column in zip(*np.divmod(starts, line)):
        if starts[0] < line:
            axes.plot([column, column], [row, row + 1], **style)
        else:
            below = row + bool(column)
            axes.plot([0, column, column, line], [below, below, row, row], **style)


def ulp_histogram(metrics: Metrics) -> Figure:
    labels, counts = [*ULP_LABELS], [*metrics.ulp_histogram]
    if special := metrics.total - sum(counts):
        labels, counts = [*labels, "NaN or inf"], [*counts, special]

    def draw(figure: Any) -> None:
        axes = figure.subplots()
        bars = axes.bar(labels, [max(count, 0.5) - 0.5 for count in counts], bottom=0.5, color=BLUE, log=True)
        axes.bar_label(bars, [f"{count:,}" if count else "" for count in counts], padding=2)
        axes.set(xlabel=_distance_label(metrics), ylabel="elements", ylim=(0.5, max(2 * max(counts), 10) ** 1.2))
        axes.minorticks_off()
        axes.tick_params(axis="x", labelsize=8.5)

    return Figure(draw, "How far each element is from its expected value. The scale of counts is logarithmic.", 2.1)


def error_against_input(metrics: Metrics, inputs: Mapping[str, np.ndarray], word: str = "wrong") -> Figure:
    """`inputs` holds each input's values at the sampled elements; without any, the expected values stand in."""
    sample = metrics.sample
    against = dict([*inputs.items()][:3]) or {"expected value": sample.expected}

    def draw(figure: Any) -> None:
        distances = ulps(sample.actual, sample.expected)
        largest = max(distances[np.isfinite(distances)].max(initial=0), 2)
        panels = figure.subplots(1, len(against), sharey=True, squeeze=False)[0]
        for axes, (name, values) in zip(panels, against.items()):
            with np.errstate(invalid="ignore"):
                values = widen(values).astype(np.float64).clip(-1e300, 1e300)
            for chosen, style in ((~sample.marked, _OTHERS), (sample.marked, _MARKED | {"label": word})):
                if count := chosen.sum():
                    heights, size = np.minimum(distances[chosen], 4 * largest), 9 if count > 200 else 30
                    axes.scatter(values[chosen], heights, size, rasterized=True, clip_on=False, **style)
            sizes = np.abs(values[np.isfinite(values) & (values != 0)])
            if len(sizes) > 20 and sizes.max() > 1e3 * (middle := np.median(sizes)):
                axes.set_xscale(
                    "symlog", linthresh=10 ** max(np.floor(np.log10(middle)), np.log10(sizes.max()) // 1 - 30)
                )
                axes.xaxis.get_major_locator().set_params(numticks=7)
            axes.set(xlabel=literal(name), ylim=(0, 5 * largest))
            axes.set_yscale("symlog", linthresh=1)
            axes.yaxis.get_major_locator().set_params(numticks=6)
            axes.grid()
        panels[0].set_ylabel(_distance_label(metrics))
        panels[-1].legend(loc="upper left", bbox_to_anchor=(1, 1))

    caption = f"Error against {'input' if inputs else 'expected value'}"
    if len(sample.positions) < metrics.total:
        caption += f", for {len(sample.positions):,} elements: a random sample, plus the first and the worst"
    special = any("NaN" in name and "both" not in name for name in metrics.classes)
    return Figure(draw, caption + "." + " A NaN on one side only is drawn at the top." * special, 2.5)


def _distance_label(metrics: Metrics) -> str:
    return f"error (ULP of {metrics.dtype.name})" if kind_of(metrics.dtype) == "float" else "absolute error"
