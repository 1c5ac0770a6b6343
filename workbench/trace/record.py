"""What a recording leaves."""

from __future__ import annotations

import itertools
import keyword
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from workbench.case import Shape, Tensor
from workbench.formula.listing import Listing


class Untraceable(Exception):
    """The reference has no formula. The message is the reason, as a clause."""


class OpaqueStep(NamedTuple):
    """An operation that the formula language lacks. `opaque("name", a, b)` runs it."""

    run: Callable[..., np.ndarray]  # takes each operand's values, in any dtype
    shape: Shape
    dtype: np.dtype


@dataclass(eq=False)
class Trace:
    listing: Listing
    held: dict[str, Tensor] = field(default_factory=dict)  # tensors that are not inputs, such as a module's weights
    steps: dict[str, OpaqueStep] = field(default_factory=dict)
    looked: bool = False  # Python saw values of tensors, so other values may give another formula
    took_floats: bool = False  # some of those values became Python floats


def unused(name: str, taken: Collection[str]) -> str:
    """The name as a formula can spell it, with a number if it is taken."""
    name = re.sub(r"\W", "_", name)
    name = name if name.isidentifier() and not keyword.iskeyword(name) else f"t_{name}"
    numbered = (f"{name}_{number}" for number in itertools.count(2))
    return next(other for other in itertools.chain([name], numbered) if other not in taken)
