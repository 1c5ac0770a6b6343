"""Kernels in plain NumPy that `investigate` can run, and that fail only under a known condition."""

from kernels.live import (  # noqa: F401
    history_and_chance,
    indexes,
    layouts,
    memory,
    precision,
    size_limits,
    special_values,
    tails_and_tiles,
)
from kernels.live.parts import LIVE

__all__ = ["LIVE"]
