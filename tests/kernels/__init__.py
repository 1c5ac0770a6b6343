"""Kernels in plain NumPy, which share no code with the solver or the emulator. The faulty ones are filed by family.

A faulty kernel takes two generators. `shapes` fixes the shapes and tile sizes and `values` draws the data, so that a
finding made on one draw can be checked on another. Its name seeds both.
"""

from kernels import (
    addresses,
    deep,
    formulas_and_attributes,
    layers,
    overruns_and_stale_state,
    precision,
    recurrences,
    routers_and_codes,
    several_faults,
    size_limits,
    special_values,
    tails_and_tiles,
)
from kernels.parts import FaultyKernel

_FAMILIES = (
    size_limits,
    tails_and_tiles,
    overruns_and_stale_state,
    addresses,
    formulas_and_attributes,
    special_values,
    precision,
    recurrences,
    routers_and_codes,
    several_faults,
    deep,
    layers,
)
FAULTY = [kernel for family in _FAMILIES for kernel in vars(family).values() if isinstance(kernel, FaultyKernel)]
