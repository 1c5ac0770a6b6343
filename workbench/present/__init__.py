"""One description of each result, rendered as terminal text, a notebook cell, an HTML page and Markdown."""
