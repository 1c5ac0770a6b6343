"""Reruns that isolate when a kernel fails. Each experiment can be called alone, as `vary_layout(case, backend)`."""

from workbench.experiments.attributes import vary_attributes
from workbench.experiments.coded import code_inputs
from workbench.experiments.dtypes import vary_dtype
from workbench.experiments.history import vary_history
from workbench.experiments.layout import layout_matrix, vary_layout
from workbench.experiments.memory import vary_memory
from workbench.experiments.repeat import repeat_runs
from workbench.experiments.routes import compare_routes
from workbench.experiments.scalars import sweep_scalars
from workbench.experiments.siblings import try_siblings
from workbench.experiments.sizes import sweep_sizes
from workbench.experiments.switches import combine_switches
from workbench.experiments.values import sweep_values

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
