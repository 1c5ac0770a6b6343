"""Static checks on Ascend operator sources."""

from workbench.source.hit import Hit
from workbench.source.report import SourceReport, check_source
from workbench.source.siblings import Leads, leads

__all__ = ["Hit", "Leads", "SourceReport", "check_source", "leads"]
