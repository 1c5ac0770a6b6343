"""Reruns that isolate when a kernel fails."""
