"""Defects, as edits to a formula. Each generator takes an `EditContext` and proposes edits; `solve` tests them."""
