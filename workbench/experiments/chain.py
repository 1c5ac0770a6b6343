"""The attribution chain: each suspect, the experiment that tried it, what was seen, and the suspect's status."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

LinkStatus = Literal["ruled out", "implicated", "not tested"]


@dataclass(frozen=True)
class Link:
    suspect: str
    experiment: str
    observation: str
    status: LinkStatus
