"""The style that all plots share. Importing this does not import matplotlib."""

from __future__ import annotations

import io
import warnings
from typing import Any

from workbench.present.document import Figure

# Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
BLUE, VERMILION, GREEN, ORANGE, SKY, PURPLE = "#0072b2", "#d55e00", "#009e73", "#e69f00", "#56b4e9", "#cc79a7"
INK, GREY, PALE = "#1c2430", "#8791a0", "#e6eaef"
RIGHT, WRONG = BLUE, VERMILION
_WIDTH = 9.0
_STYLE: dict[Any, Any] = {
    "font.size": 9.5,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.axisbelow": True,
    "grid.color": PALE,
    "legend.frameon": False,
    "svg.fonttype": "none",  # the browser sets the text, so Chinese needs no font here
    "svg.hashsalt": "workbench",
}


def as_svg(figure: Figure) -> bytes:
    import matplotlib.figure
    import matplotlib.style
    from cycler import cycler

    colours = {"axes.prop_cycle": cycler(color=[BLUE, VERMILION, GREEN, ORANGE, SKY, PURPLE])}
    with matplotlib.style.context(["default", _STYLE | colours]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # not a message
        canvas = matplotlib.figure.Figure((_WIDTH, figure.height), layout="constrained")
        image = io.BytesIO()
        figure.draw(canvas)
        canvas.savefig(image, format="svg", dpi=160, metadata={"Date": None, "Creator": None})
    return image.getvalue()


def literal(text: object) -> str:
    """A user's text as a label: matplotlib would read what lies between dollar signs as mathematics."""
    return "".join(character for character in str(text) if character.isprintable()).replace("$", r"\$")
