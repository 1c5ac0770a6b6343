"""Checking a fix: the regression set, the search on the fixed backend, and the script that stands alone."""
