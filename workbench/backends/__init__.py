"""Ways to run a case."""

from workbench.backends.base import Backend, Run
from workbench.backends.choose import backend, opened
from workbench.backends.emulator import Emulator, Fault

__all__ = ["Backend", "Emulator", "Fault", "Run", "backend", "opened"]
