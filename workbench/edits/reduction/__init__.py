"""Edits that change which terms a reduction counts, or how it accumulates them."""
