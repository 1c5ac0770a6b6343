"""Edits that change what is computed: a conversion, a step, an operator or a constant."""
