"""Metrics, pass standards and the geometry of errors."""
