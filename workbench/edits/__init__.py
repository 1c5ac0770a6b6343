"""Defects, as edits to a formula. Each generator takes a `EditContext` and proposes edits; `solve` tests them."""
