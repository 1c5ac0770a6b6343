"""Formulas: parsing, printing, evaluation, error bounds and the operator catalogue."""
