"""A document as terminal text, Markdown or HTML, and a notebook as one page."""
