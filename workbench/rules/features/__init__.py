"""Measuring a case's features."""
