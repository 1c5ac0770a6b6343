"""The order and accumulator of a sum, dot product or matmul, found by probes and proved on fresh data."""

from workbench.experiments.summation_order.result import OrderRegion, SummationOrder
from workbench.experiments.summation_order.search import MAX_RUNS, summation_order

__all__ = ["MAX_RUNS", "OrderRegion", "SummationOrder", "summation_order"]
