"""Reruns that isolate when a kernel fails. Each experiment can be called alone, as `vary_layout(case, backend)`."""

from workbench.experiments.suspects.comparisons import compare_routes, try_siblings
from workbench.experiments.suspects.history import repeat_runs, vary_history
from workbench.experiments.suspects.layout import layout_matrix, vary_layout
from workbench.experiments.suspects.memory import vary_memory
from workbench.experiments.suspects.settings import combine_switches, sweep_scalars, vary_attributes, vary_dtype
from workbench.experiments.suspects.sizes import sweep_sizes
from workbench.experiments.suspects.values import code_inputs, sweep_values

__all__ = [
    "code_inputs",
    "combine_switches",
    "compare_routes",
    "layout_matrix",
    "repeat_runs",
    "sweep_scalars",
    "sweep_sizes",
    "sweep_values",
    "try_siblings",
    "vary_attributes",
    "vary_dtype",
    "vary_history",
    "vary_layout",
    "vary_memory",
]
