"""Building cases like a given one. Nothing here runs a kernel."""
