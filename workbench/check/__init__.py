"""The one check of an output against a formula: each element is exact, noise, wrong or unknown."""
