"""Backends that run in another process: a worker for any backend, and an external command."""
