"""The explorer's error map. It is drawn without matplotlib, which alone would use up the time that a view has."""

from __future__ import annotations

import base64
import io
from collections.abc import Sequence
from html import escape

import numpy as np
from PIL import Image, ImageColor

from workbench.compare.geometry import BLOCK, ErrorMap
from workbench.formula.evaluation.selection import blocks, pick
from workbench.messages import later, listed, sentences, tr, tr_count
from workbench.present.plots.style import GREY, INK, PALE, PURPLE, SKY, WRONG
from workbench.present.widgets.view import Markup

EQUAL, ROUNDED, OPEN, MISTAKEN = range(4)  # from the best to the worst
_KEY = (  # each state's colour, its label, and that label's distance from the right edge
    (PALE, later("equal"), 420),
    (SKY, later("differs by rounding"), 345),
    (PURPLE, later("not judged"), 180),
    (WRONG, later("wrong"), 62),
)
_LEFT, _TOP, _WIDTH, _TALLEST = 120, 26, 770, 192


def _pooled(states: np.ndarray) -> tuple[np.ndarray, ErrorMap]:
    """The worst state in each cell."""
    worst = np.zeros((), np.uint8)
    for state in (ROUNDED, OPEN, MISTAKEN):
        grid = ErrorMap.blank(states.shape)
        for start, block in blocks(states.shape, BLOCK):
            if (mask := (pick(states, block) == state).ravel()).any():
                grid.add(start, mask, False)
        worst = np.where(grid.counts, state, worst).astype(np.uint8)
    return worst, grid


def _as_png(cells: np.ndarray, width: int, height: int) -> str:
    colours = np.array([ImageColor.getrgb(colour) for colour, *_ in _KEY], np.uint8)
    encoded = io.BytesIO()
    Image.fromarray(colours[cells]).resize((width, height), Image.Resampling.NEAREST).save(
        encoded, "PNG", compress_level=1
    )
    return base64.b64encode(encoded.getvalue()).decode()


def _label(x: float, y: float, text: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(text)}</text>'


def _ticks(cells: int, most: int) -> range:
    return range(0, cells, 1 << ((cells - 1) // most).bit_length())


def error_picture(states: np.ndarray, origin: Sequence[int], chosen: Sequence[int]) -> Markup:
    """`states` is the part of an output that starts at the index `origin`. The element `chosen` gets a ring."""
    cells, grid = _pooled(states)
    joined = -(-cells.shape[1] // (_WIDTH // 3))  # so that a cell is at least three pixels wide
    cells = np.maximum.reduceat(cells, np.arange(0, cells.shape[1], joined), axis=1)
    cell_rows, cell_columns = grid.cell[0], grid.cell[1] * joined
    height = min(28 * len(cells), _TALLEST)
    across, down = _WIDTH / cells.shape[1], height / len(cells)
    long = [axis for axis, length in enumerate(states.shape) if length > 1]
    parts = [
        f'<image x="{_LEFT}" y="{_TOP}" width="{_WIDTH}" height="{height}" preserveAspectRatio="none" '
        f'href="data:image/png;base64,{_as_png(cells, 2 * _WIDTH, 2 * height)}"/>'
    ]
    for colour, meaning, distance in _KEY:
        x = _LEFT + _WIDTH - distance
        parts += [f'<rect x="{x}" y="5" width="12" height="12" fill="{colour}"/>', _label(x + 17, 15, tr(meaning))]
    if long:
        for column in _ticks(cells.shape[1], 8):
            x = _LEFT + (column + 0.5 * (cell_columns == 1)) * across
            parts.append(f'<path d="M{x:.1f} {_TOP + height}v4" stroke="{GREY}"/>')
            anchor = "end" if x > _LEFT + _WIDTH - 25 else "middle"
            parts.append(_label(x, _TOP + height + 17, f"{origin[long[-1]] + column * cell_columns:,}", anchor))
        parts.append(
            _label(_LEFT + _WIDTH / 2, _TOP + height + 35, tr("index on axis {axis}", axis=long[-1]), "middle")
        )
    if leading := long[:-1]:
        axes = tr_count("axis {axes}", "axes {axes}", len(leading), axes=listed(map(str, leading)))
        parts.append(_label(_LEFT - 8, 15, axes, "end"))
        for row in _ticks(len(cells), 7):
            index = np.unravel_index(row * cell_rows, [states.shape[axis] for axis in leading])
            text = ", ".join(str(origin[axis] + i) for axis, i in zip(leading, index))
            parts.append(_label(_LEFT - 8, _TOP + (row + 0.5) * down + 4, text, "end"))
    inner = [i - start for i, start in zip(chosen, origin)]
    if all(0 <= i < length for i, length in zip(inner, states.shape)):
        row, column = divmod(int(np.ravel_multi_index(inner, states.shape)), grid.columns)
        x, y = _LEFT + (column // cell_columns + 0.5) * across, _TOP + (row // cell_rows + 0.5) * down
        parts.append(f'<circle cx="{x:.1f}" cy="{y:.1f}" r="7" fill="none" stroke="{INK}" stroke-width="2"/>')
    picture = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 900 {_TOP + height + 42}" font-size="12.5" '
        f'font-family="sans-serif" fill="{INK}"><rect width="100%" height="100%" fill="#fff"/>{"".join(parts)}</svg>'
    )
    caption = tr("The ring marks the chosen element.")
    if (covered := cell_rows * cell_columns) > 1:
        pooling = tr("A cell covers up to {count:,} elements, and shows the worst of them.", count=covered)
        caption = sentences(caption, pooling)
    source = f"data:image/svg+xml;base64,{base64.b64encode(picture.encode()).decode()}"
    image = f'<img src="{source}" alt="{escape(tr("Error map"))}">'
    return Markup(f"<figure><div>{image}</div><figcaption>{escape(caption)}</figcaption></figure>")
