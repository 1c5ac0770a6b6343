"""Where the values are right and the time is wrong: which of two routes is faster, when, and a rule that says so."""

from workbench.experiments.slow_routes.result import FITTED, RouteStudy
from workbench.experiments.slow_routes.rules import RoutingRule
from workbench.experiments.slow_routes.study import EVIDENCE, ROUNDS, SWEEP, study_routes
from workbench.experiments.slow_routes.timing import Route

__all__ = ["EVIDENCE", "FITTED", "ROUNDS", "SWEEP", "Route", "RouteStudy", "RoutingRule", "study_routes"]
