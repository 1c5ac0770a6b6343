"""What a recording leaves."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from workbench.case import Shape, Tensor
from workbench.formula.listing import Listing


class Untraceable(Exception):
    """The reference has no formula. The message is the reason, as a clause."""


class Step(NamedTuple):
    """An operation that the formula language lacks. `opaque("name", a, b)` runs it."""

    run: Callable[..., np.ndarray]  # takes each operand's values, in any dtype
    shape: Shape
    dtype: np.dtype


@dataclass(eq=False)
class Trace:
    listing: Listing
    held: dict[str, Tensor] = field(default_factory=dict)  # tensors that are not inputs, such as a module's weights
    steps: dict[str, Step] = field(default_factory=dict)
    looked: bool = False  # Python saw values of tensors, so other values may give another formula
