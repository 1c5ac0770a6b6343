"""The one interface through which a case is run."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np

from workbench.case import Case
from workbench.compare.gaps import gaps_of
from workbench.errors import InputError
from workbench.messages import later, listed, tr

Switches = Mapping[str, tuple[Any, ...]]
NO_SWITCHES: Switches = {}


@dataclass(frozen=True)
class Run:
    """One observation. A refusal, a crash or a hang is a result like any other, not an exception."""

    status: Literal["ok", "refused", "crashed", "timed out"]
    case: Case  # when "ok", each output holds its whole storage as the kernel left it
    message: str = ""
    changed_inputs: dict[str, np.ndarray] = field(default_factory=dict)  # storages of read-only inputs that changed
    seconds: float | None = None  # the kernel's own time, where the backend can measure it
    log: str = ""
    overruns: tuple[str, ...] = ()  # writes to the guard bands around the storages, and results of the wrong length
    pending: bool = False  # a refusal for now: the case is queued, and a later call will have its answer
    returned: dict[str, np.ndarray] = field(default_factory=dict)  # results that the kernel made, in its own dtypes
    interpreted: bool = False  # it ran a kernel in Triton's interpreter
    # The storages of in-place outputs as the kernel left them, where storing what it returned has changed them.
    before_storing: dict[str, np.ndarray] = field(default_factory=dict)
    caveats: tuple[str, ...] = ()  # what this run could not show
    hazards: tuple[str, ...] = ()  # what it did that may give other results on a device

    @property
    def wrote_outside(self) -> bool:
        """Whether it changed an input, a guard band, or an output's storage outside its view."""
        outputs = self.case.outputs.values()
        return bool(self.changed_inputs or self.overruns) or any(gaps_of(output).changed for output in outputs)


class Refusal(Exception):
    """Raised inside a backend for a case that it cannot run; `run` returns it as an observation."""

    @staticmethod
    def of(case: Case, error: Exception) -> Run:
        plain = isinstance(error, Refusal | InputError)
        lines = (str(error) if plain else f"{type(error).__name__}: {error}").strip().splitlines()
        return Run("refused", case, " ".join(line.strip() for line in lines)[:600])


class Backend(ABC):
    name: str
    emulated: bool = False
    keeps_layout: bool = True  # False if the kernel sees only dense copies, so that no layout or memory probe can fail
    switches: Switches = NO_SWITCHES  # the settings that `run` takes, each with its values, default first

    @abstractmethod
    def run(self, case: Case, **switches: Any) -> Run:
        """Run the case on copies of its storages. An output starts as its `before`, or as zeros if it has none."""

    def settings(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Every switch's value: as given, or its default."""
        for key, value in given.items():
            if value not in self.switches.get(key, ()):
                each = (tr("{name} in {values}", name=name, values=values) for name, values in self.switches.items())
                offered = listed(each, later("; ")) or tr("none")
                message = tr(
                    "{backend} has no switch {key}={value!r}; its switches: {offered}",
                    backend=self.name,
                    key=key,
                    value=value,
                    offered=offered,
                )
                raise InputError(message)
        return {key: values[0] for key, values in self.switches.items()} | dict(given)

    def switches_for(self, case: Case) -> Switches:
        """The switches that can change how this case runs, so that no run is spent on the others."""
        return self.switches

    def close(self) -> None:  # noqa: B027
        """Release any worker process."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Backend {self.name}>"
