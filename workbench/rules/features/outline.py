"""A case without its data."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.case import Case, Layout, Output, Scalar, Tensor
from workbench.rules.condition import Feature
from workbench.rules.features.inference import infer_own

Dimensions = Mapping[str, tuple[str, int, int]]  # each one's tensor, axis and that tensor's rank
Measured = Iterator[tuple[Feature, float]]


@dataclass(frozen=True)
class Outline:
    layouts: Mapping[str, Layout]
    rooms: Mapping[str, int]  # elements of storage after each view's last
    scalars: Mapping[str, Scalar]
    switches: Mapping[str, Any]
    terms: int  # the most terms that go into one result
    written: frozenset[str]

    @staticmethod
    def of(case: Case, switches: Mapping[str, Any]) -> Outline:
        arguments = arguments_of(case)
        rooms = {name: storage_size(argument) - argument.extent for name, argument in arguments.items()}
        inferred = infer_own(case)
        return Outline(arguments, rooms, case.scalars, switches, inferred.terms if inferred else 1, written_by(case))


def arguments_of(case: Case) -> dict[str, Tensor | Output]:
    """Every tensor once: an input that is overwritten stands for its output too."""
    return {**case.tensors, **{name: output for name, output in case.outputs.items() if not output.inplace}}


def members_by_group(case: Case, names: Iterable[str]) -> dict[str, list[str]]:
    """The arguments as a caller sees them: a list with its members, and any other argument with itself."""
    groups = case.grouped({name: name for name in names})
    return {name: members if isinstance(members, list) else [name] for name, members in groups.items()}


def written_by(case: Case) -> frozenset[str]:
    return frozenset(output.inplace or name for name, output in case.outputs.items())


def storage_size(argument: Tensor | Output) -> int:
    return argument.storage_size if isinstance(argument, Output) else argument.storage.size


def outside(tensor: Tensor) -> np.ndarray:
    """The elements of the storage that the view leaves out."""
    if tensor.contiguous:
        return np.concatenate([tensor.storage[: tensor.offset], tensor.storage[tensor.extent :]])
    mask = np.ones(tensor.storage.size, bool)
    tensor.over(mask)[...] = False
    return tensor.storage[mask]
