"""Defects, as edits to a formula. Each generator takes a `Scene` and proposes edits; `solve` tests them."""
