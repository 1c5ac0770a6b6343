"""Pieces of HTML in the report's style, for views and pages that are not one document."""

from __future__ import annotations

from collections.abc import Iterable
from html import escape

from workbench.present.document import Block, filled
from workbench.present.html import _PAGE, _blocks, _style
from workbench.present.text import printable


def as_fragment(blocks: Iterable[Block]) -> str:
    return printable(
        f'<div class="wb tex2jax_ignore"><style>{_style()}</style>{_blocks(filled(blocks), True, 2)}</div>'
    )


def page(title: str, body: str, more_style: str) -> str:
    return printable(_PAGE.format(title=escape(title), style=_style() + more_style, body=body))
