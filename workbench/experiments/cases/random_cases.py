"""Random neighbours of known cases."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from workbench.backends.base import Switches
from workbench.case import Scalar
from workbench.case.dtypes import DTYPES, kind_of
from workbench.experiments.cases import scalars
from workbench.experiments.cases.builder import CaseBuilder
from workbench.experiments.cases.fills import Fill, prefills_for
from workbench.experiments.cases.spec import CaseSpec
from workbench.experiments.cases.value_classes import ordinary_classes, plain_fills, special_classes
from workbench.formula.primitives.convert import convert
from workbench.rules.priors import EXACT_BITS, TILE_SIZES

T = TypeVar("T")
_MOST_FILLED = 12  # inputs whose values are varied


class RandomCases:
    """Scalars and values are varied widely only if they are among the suspects that `matter`.

    `ranks` holds the numbers of leading axes that may be dropped.
    """

    def __init__(
        self,
        builder: CaseBuilder,
        baseline: CaseSpec,
        random: np.random.Generator,
        *,
        switches: Switches,
        matter: Collection[str],
        ranks: Sequence[int] = (),
    ) -> None:
        self.builder = builder
        self.baseline = baseline
        self.random = random
        self.numbers = scalars.numeric_scalars(builder.case)
        self.attributes = scalars.attribute_choices(builder.case)
        self.usual_elements = max(1 << 12, min(2 * builder.elements(baseline), builder.most_elements))
        self.fills: dict[str, list[Fill]] = {}  # the plain fill comes first
        if "values" in matter:
            for name, plain in list(plain_fills(builder, baseline).items())[:_MOST_FILLED]:
                classes = ordinary_classes(builder, name, plain) + special_classes(builder, name, plain)
                self.fills[name] = [plain, *classes]
        self._switches = switches
        self._ranks = ranks
        self._scalar_groups = scalars.scalar_groups(builder.case)
        self._scalars_matter = "scalars" in matter
        self._expandable = list(builder.expandable_axes().items())

    def pick(self, choices: Sequence[T]) -> T:
        return choices[int(self.random.integers(len(choices)))]

    def chance(self, share: float) -> bool:
        return bool(self.random.random() < share)

    def log_uniform(self, low: float, high: float) -> float:
        return math.exp(self.random.uniform(math.log(low), math.log(max(high, low))))

    def redrawn(self, spec: CaseSpec) -> CaseSpec:
        return spec.but(seed=int(self.random.integers(1 << 30)))

    def neighbour(self, spec: CaseSpec, suspects: Collection[str]) -> CaseSpec | None:
        """A few random changes within these suspects, and fresh values."""
        changes: dict[str, Callable[[CaseSpec], CaseSpec] | None] = {
            "shape": self._shape,
            "layout": self._layout,
            "scalars": self._scalar if self.numbers or self.attributes else None,
            "values": self._values if self.fills else None,
            "memory": self._memory,
            "switches": self._switch if self._switches else None,
        }
        usable = [change for suspect, change in changes.items() if change and suspect in suspects]
        if "shape" in suspects and self.chance(0.5):
            spec = self._every_size(spec)
        if usable:
            for _ in range(self.random.integers(1, 4)):
                spec = self.pick(usable)(spec)
        return self.finished(spec)

    def finished(self, spec: CaseSpec) -> CaseSpec | None:
        """With fresh values, and most often cut down to the usual size."""
        keep = self.pick([*spec.sizes, ""])
        spec = self.redrawn(spec)
        return self.builder.reduced(spec, keep, math.inf if self.chance(0.1) else self.usual_elements)

    def _length(self, near: int, block: int = 0) -> int:
        close = max(near / 4, 1), 4 * near + 4
        wide = 1, max(8 * near, 300)
        very_wide = 1, max(64 * near, 5000)
        n = int(self.log_uniform(*self.pick([close, close, close, wide, wide, very_wide])))
        if block:
            return max(n // block, 1) * block
        if self.chance(0.4):
            tile = self.pick([size for size in TILE_SIZES if size <= 2 * n])
            n = max(n // tile, 1) * tile + self.pick([0, 0, 0, 1, -1])
        return max(n, 1)

    def _every_size(self, spec: CaseSpec) -> CaseSpec:
        # If any one unaligned dimension is enough to fail, only aligning them all finds a pass.
        block = self.pick([16, 32, 64, 128]) if self.chance(0.15) else 0
        for name, n in self.pick([self.baseline, self.builder.original]).sizes.items():
            changed = spec.but(sizes={name: self._length(n, block)})
            if len(spec.sizes) < 4 or self.builder.outline(changed):
                spec = changed
        return spec

    def _shape(self, spec: CaseSpec) -> CaseSpec:
        if self._expandable and self.chance(0.3):
            return spec.but(expanded=tuple(sorted({*spec.expanded} ^ {self.pick(self._expandable)})))
        if len(self._ranks) > 1 and self.chance(0.4):
            return spec.but(dropped=self.pick(self._ranks))
        if not spec.sizes:
            return spec
        name = self.pick(list(spec.sizes))
        n = self.pick(list(spec.sizes.values())) if self.chance(0.1) else self._length(self.baseline.sizes[name])
        return spec.but(sizes={name: n})

    def _layout(self, spec: CaseSpec) -> CaseSpec:
        name = self.pick(list(spec.views))
        own = spec.views[name]
        start = self.baseline.views[name]
        outline = self.builder.outline(spec)
        shape = (outline.layouts if outline and not spec.dropped else self.builder.arguments)[name].shape
        draw = self.random.random()
        if draw < 0.2:
            offset = self._length(start.offset or 16)
            changed = replace(own, offset=offset if self.chance(0.8) else 0)
        elif draw < 0.45 and shape:
            axis = self.pick([axis for axis, step in own.strides.items() if step] or range(len(shape)))
            packed = replace(own, strides={}).place(spec.dtypes[name], shape).strides[axis]
            changed = own.with_stride(axis, self._length(start.strides.get(axis) or 2 * packed))
        elif draw < 0.5:
            changed = replace(own, order=tuple(self.random.permutation(len(shape)).tolist()))
        else:
            variants = own.variants(shape, written=name in self.builder.written).values()
            changed = self.pick([*variants, own.packed(), own.packed(), start, start])
        return spec.but(views={name: changed})

    def _scalar(self, spec: CaseSpec) -> CaseSpec:
        name = self.pick([*self.numbers, *self.attributes])
        own = self.baseline.scalars[name]
        if name in self.attributes:
            return spec.but(scalars={name: self.pick([own, *self.attributes[name]])})
        value = self._number(own)
        scalar = scalars.scalar_like(own, value) if math.isfinite(value) else None
        if scalar is None or not (scalar.value or self._scalars_matter):
            scalar = own
        lists = [members for members in self._scalar_groups.values() if name in members[1:] and self.chance(0.7)]
        return spec.but(scalars=dict.fromkeys(lists[0] if lists else [name], scalar))

    def _number(self, own: Scalar) -> float:
        size = abs(own.value) if 0 < abs(own.value) < 1e300 else 1
        near = self.log_uniform(size / 8, size * 8) * (-1 if own.value < 0 else 1)
        if not self._scalars_matter:
            return near
        if kind_of(own.dtype) == "int":
            wide = self.log_uniform(1, 2.0**40)
            edge = 2 ** self.pick(EXACT_BITS) + self.pick([-2, 0, 1, 2])
        else:
            wide = self.log_uniform(1e-3, 1e3)
            edge = round(near)
        value: Any = self.pick([near, near, wide, wide, edge, self.pick(sum(scalars.probe_values(own), []))])
        if self.chance(0.3):
            value = float(convert(np.array(float(value)), DTYPES[self.pick(["float32", "float16", "bfloat16"])]))
        return value * self.pick([1, 1, 1, -1])

    def _values(self, spec: CaseSpec) -> CaseSpec:
        name = self.pick(list(self.fills))
        own = self.baseline.fills[name]
        classes = self.fills[name]
        fill = self.pick([own, own, classes[0], classes[0], self.pick(classes), self.pick(classes)])
        if fill.style != "dump" and self.chance(0.3):
            peak = fill.peak or max(spec.sizes.values(), default=1)
            fill = replace(fill, peak=float(f"{self.log_uniform(peak / 8, peak * 4):.4g}"))
        if fill.style != "dump" and name not in self.builder.indexes and self.chance(0.15):
            fill = replace(fill, sign=self.pick(["mixed", "positive", "negative"]))
        if fill.planted is not None and not math.isfinite(fill.planted) and self.chance(0.5):
            fill = replace(fill, back=int(self.log_uniform(1, 512)) - 1)  # a tail often has code of its own
        return spec.but(fills={name: fill})

    def _memory(self, spec: CaseSpec) -> CaseSpec:
        name = self.pick(list(spec.memory))
        return spec.but(memory={name: self.pick([*prefills_for(spec.dtypes[name]), self.baseline.memory[name]])})

    def _switch(self, spec: CaseSpec) -> CaseSpec:
        name = self.pick(list(self._switches))
        return spec.but(switches={name: self.pick(self._switches[name])})
