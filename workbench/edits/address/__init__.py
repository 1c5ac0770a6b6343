"""Edits that change where a value is read or written."""
