"""The one interface through which a case is run."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np

from workbench.case import Case


@dataclass(frozen=True)
class Run:
    """One observation. A refusal, a crash or a hang is a result like any other, not an exception."""

    status: Literal["ok", "refused", "crashed", "timed out"]
    case: Case  # when "ok", each output holds its whole storage as the kernel left it
    message: str = ""
    changed_inputs: dict[str, np.ndarray] = field(default_factory=dict)  # storages of read-only inputs that changed
    seconds: float | None = None  # the kernel's own time, where the backend can measure it
    log: str = ""


class Backend(ABC):
    name: str
    emulated: bool = False
    switches: Mapping[str, tuple[Any, ...]] = {}  # the settings that `run` takes, each with its values, default first

    @abstractmethod
    def run(self, case: Case, **switches: Any) -> Run:
        """Run the case on copies of its storages. An output starts as its `before`, or as zeros if it has none."""

    def close(self) -> None:  # noqa: B027
        """Release any worker process."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
