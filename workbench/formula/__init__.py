"""Formulas: parsing, printing, evaluation, rounding noise and the operator catalogue."""
