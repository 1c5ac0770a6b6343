"""Plots of errors and of memory, in one style. matplotlib is imported only when one is drawn."""
