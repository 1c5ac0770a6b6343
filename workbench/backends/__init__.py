"""Ways to run a case."""
