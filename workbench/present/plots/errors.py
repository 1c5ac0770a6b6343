"""Plots of how large the errors are, and where they lie."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from workbench.case.dtypes import kind_of, widen
from workbench.compare.distance import ulps
from workbench.compare.geometry import Geometry
from workbench.compare.metrics import Metrics
from workbench.compare.tally import ULP_EDGES
from workbench.messages import sentences, tr
from workbench.present.document import Figure
from workbench.present.plots.style import BLUE, GREY, INK, ORANGE, PALE, RIGHT, SKY, WRONG, literal

_LINE = 128  # cells in one line of a wrapped vector
_MOST_BOUNDARIES = 130
_MOST_RINGS = 24
_DOT = {"marker": "o", "linewidths": 0, "alpha": 0.6}
_CROSS = {"color": WRONG, "marker": "x", "linewidths": 0.9}
ULP_LABELS = (
    "0",
    *(f"{high:,}" if low + 1 == high else f"{low + 1:,}–{high:,}" for low, high in zip(ULP_EDGES, ULP_EDGES[1:])),
    f"over {ULP_EDGES[-1]:,}",
)


def error_map(geometry: Geometry, wrong: bool = True, tile: int | None = None, cores: int | None = None) -> Figure:
    """The marked elements are `wrong`, or only differ. Without a `tile`, one that the errors suggest is drawn."""
    grid = geometry.map
    size = math.prod(geometry.shape)
    shares = grid.counts / grid.capacity
    height, width = grid.cell
    line = grid.columns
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
    tile_colour = BLUE if wrong else WRONG

    def draw(figure: Any) -> None:
        from matplotlib.colors import LinearSegmentedColormap
        from matplotlib.ticker import FuncFormatter, MaxNLocator

        axes = figure.subplots()
        ramp = LinearSegmentedColormap.from_list("", [ORANGE, WRONG, "#8f2d00"] if wrong else [SKY, BLUE])
        # Cells at the far edges are drawn full size, or a short tail would be thinner than a pixel.
        right, bottom = shares.shape[1] * width, len(shares) * height
        colours = ramp.with_extremes(under=PALE, bad="white")
        shown = np.where(shares == 0, -1, 100 * shares)
        image = axes.imshow(
            shown, colours, vmin=0, vmax=100, aspect="auto", interpolation="nearest", extent=(0, right, bottom, 0)
        )
        label = tr("% wrong") if wrong else tr("% differing")
        figure.colorbar(image, pad=0.02, label=label, ticks=[0, 50, 100], format=lambda v, _: f"{v:g}" if v else ">0")
        if len(marked := np.argwhere(shares > 0)) <= _MOST_RINGS and shares.size > 1024:
            rows, columns = (marked.T + 0.5) * [[height], [width]]
            axes.scatter(columns, rows, 130, facecolors="none", edgecolors=INK, linewidths=0.8, clip_on=False)
        for axis, starts in tiles.items():
            if axis == across:
                axes.vlines(starts, 0, bottom, tile_colour, linewidths=0.7)
            else:
                _boundaries(axes, starts, line, color=tile_colour, linewidth=0.7)
        _boundaries(axes, shares_of_cores, line, color=INK, linewidth=1, linestyle="--")
        per_row = line if grid.rows == 1 else 1
        for scale, factor in ((axes.xaxis, 1), (axes.yaxis, per_row)):
            scale.set_major_locator(MaxNLocator(8 if scale is axes.xaxis else 5, integer=True))
            scale.set_major_formatter(FuncFormatter(lambda value, _, factor=factor: f"{value * factor:,.0f}"))
        axes.set(xlim=(0, right), ylim=(bottom, 0))
        if grid.rows > 1:
            axes.set_xlabel(tr("index on axis {axis}", axis=long_axes[-1]))
            first_axis = tr("index on axis {axis}", axis=long_axes[0])
            axes.set_ylabel(first_axis if len(long_axes) == 2 else tr("row (leading axes, flattened)"))
        elif len(shares) > 1:
            axes.set(xlabel=tr("position within the line"), ylabel=tr("line's first position"))
        else:
            axes.set(xlabel=tr("position"), yticks=[])

    caption = [tr("Error map."), *_meaning_of_colours(geometry, wrong)]
    if drawn := " × ".join(f"{steps[axis]:,}" for axis, starts in tiles.items() if len(starts)):
        suggested = tr("Solid lines: tiles of {size}, as the errors suggest.", size=drawn)
        caption.append(tr("Solid lines: tiles of {size}.", size=drawn) if tile else suggested)
    elif tile and tile < size:
        caption.append(tr("Tiles of {size:,} are too many to draw.", size=tile))
    if len(shares_of_cores):
        caption.append(tr("Dashed lines: {cores} cores, if each takes the next {n:,} elements.", cores=cores, n=share))
    inches = 1.2 if len(shares) == 1 else 1.8 if geometry.count == size or len(shares) <= 8 else 3.0
    return Figure(draw, sentences(*caption), inches)


def _meaning_of_colours(geometry: Geometry, wrong: bool) -> Iterator[str]:
    if geometry.count == math.prod(geometry.shape):
        yield tr("Every element is wrong.") if wrong else tr("Every element differs.")
        return
    yield tr("Grey cells have no wrong element.") if wrong else tr("Grey cells have no differing element.")
    height, width = geometry.map.cell
    if height * width > 1:
        cell = f"{height:,} × {width:,}" if geometry.map.rows > 1 else f"{width:,}"
        yield tr("A cell covers {size} elements, and one is enough to colour it.", size=cell)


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
    labels = [*ULP_LABELS[:-1], tr("over {count:,}", count=ULP_EDGES[-1])]
    counts = list(metrics.ulp_histogram)
    if special := metrics.total - sum(counts):
        labels.append(tr("NaN or inf"))
        counts.append(special)

    def draw(figure: Any) -> None:
        axes = figure.subplots()
        bars = axes.bar(labels, [max(count, 0.5) - 0.5 for count in counts], bottom=0.5, color=BLUE, log=True)
        axes.bar_label(bars, [f"{count:,}" if count else "" for count in counts], padding=2)
        axes.set(xlabel=_distance_label(metrics), ylabel=tr("elements"), ylim=(0.5, max(2 * max(counts), 10) ** 1.2))
        axes.minorticks_off()
        axes.tick_params(axis="x", labelsize=8.5)

    caption = tr("How far each element is from its expected value. The scale of counts is logarithmic.")
    return Figure(draw, caption, 2.1)


def error_against_input(metrics: Metrics, inputs: Mapping[str, np.ndarray], wrong: bool = True) -> Figure:
    """`inputs` holds each input's values at the sampled elements; without any, the expected values stand in."""
    sample = metrics.sample
    against = dict([*inputs.items()][:3]) or {tr("expected value"): sample.expected}
    others = _DOT | {"color": RIGHT if wrong else GREY, "label": tr("others")}
    marked = _CROSS | {"label": tr("wrong")} if wrong else _DOT | {"color": BLUE, "label": tr("differing")}

    def draw(figure: Any) -> None:
        distances = ulps(sample.actual, sample.expected)
        largest = max(distances[np.isfinite(distances)].max(initial=0), 2)
        panels = figure.subplots(1, len(against), sharey=True, squeeze=False)[0]
        for axes, (name, values) in zip(panels, against.items()):
            with np.errstate(invalid="ignore"):
                values = widen(values).astype(np.float64).clip(-1e300, 1e300)
            for chosen, style in ((~sample.marked, others), (sample.marked, marked)):
                if count := chosen.sum():
                    heights = np.minimum(distances[chosen], 4 * largest)
                    size = 9 if count > 200 else 30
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

    caption = [tr("Error against input.") if inputs else tr("Error against expected value.")]
    if (shown := len(sample.positions)) < metrics.total:
        caption.append(tr("It shows {count:,} elements: a random sample, plus the first and the worst.", count=shown))
    if not metrics.classes.keys().isdisjoint(("unexpected NaN", "missing NaN")):
        caption.append(tr("A NaN on one side only is drawn at the top."))
    return Figure(draw, sentences(*caption), 2.5)


def _distance_label(metrics: Metrics) -> str:
    if kind_of(metrics.dtype) == "float":
        return tr("error (ULP of {dtype})", dtype=metrics.dtype.name)
    return tr("absolute error")
