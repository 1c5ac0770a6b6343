"""pytest's entry point. Every test session imports it, so the rest is imported only for `--diagnose`."""

from __future__ import annotations

from typing import Any

from workbench.messages import tr


def pytest_addoption(parser: Any) -> None:
    add = parser.getgroup("workbench").addoption
    add("--diagnose", action="store_true", help=tr("say what the kernel computed when a comparison of arrays fails"))
    add("--diagnose-save", metavar="DIR", help=tr("the same, and keep each case with its report in this folder"))


def pytest_configure(config: Any) -> None:
    if config.getoption("diagnose") or config.getoption("diagnose_save"):
        from workbench.testing.failures import Diagnoser

        folder = config.getoption("diagnose_save")
        config.pluginmanager.register(Diagnoser(folder and config.invocation_params.dir / folder))
