"""New cases to test a rule on: random neighbours of known ones, and cases aimed at a value of one feature."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from workbench.case.dtypes import DTYPES, kind_of
from workbench.experiments.attributes import attribute_choices, numeric_scalars
from workbench.experiments.features import Feature, measure_outline
from workbench.experiments.fills import prefills_for
from workbench.experiments.lab import Lab
from workbench.experiments.recipe import Recipe
from workbench.experiments.scalars import LIMIT_BITS, ladder, scalar_groups, scalar_like
from workbench.experiments.values import ordinary_classes, plain_fills, special_classes
from workbench.formula.convert import convert

T = TypeVar("T")
Knob = tuple[str, int, Callable[[int], Recipe]]  # a name, its present setting, and the recipe for another


class Variation:
    def __init__(self, lab: Lab, purpose: str, matter: Collection[str] | None = None) -> None:
        """`matter` holds the suspects to vary widely. By default they are those that have made the failure go away."""
        matter = set(filter(lab.matters, ("scalars", "values"))) if matter is None else matter
        self.lab, self.space, self.random = lab, lab.space, lab.random(purpose)
        self.numbers, self.attributes = numeric_scalars(lab.case), attribute_choices(lab.case)
        self.groups = scalar_groups(lab.case)
        self.broadcasts = list(lab.space.broadcast_axes().items())
        self.ranks = sorted({p.recipe.dropped for p in lab.changes("shape") if p.recipe})
        self.scalars_matter = "scalars" in matter
        self.usual = max(1 << 12, min(2 * self.space.elements(lab.anchor), self.space.most_elements))
        plain = plain_fills(lab) if "values" in matter else {}
        self.fills = {
            name: [fill, *ordinary_classes(lab, name, fill), *special_classes(lab, name, fill)]
            for name, fill in list(plain.items())[:12]
        }

    def pick(self, choices: Sequence[T]) -> T:
        return choices[int(self.random.integers(len(choices)))]

    def chance(self, share: float) -> bool:
        return bool(self.random.random() < share)

    def spread(self, low: float, high: float) -> float:
        return math.exp(self.random.uniform(math.log(low), math.log(max(high, low))))

    def neighbour(self, recipe: Recipe, suspects: Collection[str]) -> Recipe | None:
        """A few random changes, within these suspects, and fresh values."""
        changes = {
            "shape": self._shape,
            "layout": self._layout,
            "scalars": self._scalar if self.numbers or self.attributes else None,
            "values": self._values if self.fills else None,
            "memory": self._memory,
            "switches": self._switch if self.lab.switches else None,
        }
        usable = [change for suspect, change in changes.items() if change and suspect in suspects]
        if "shape" in suspects and self.chance(0.5):
            recipe = self._every_size(recipe)
        for _ in range(self.random.integers(1, 4) if usable else 0):
            recipe = self.pick(usable)(recipe)
        return self.finish(recipe)

    def finish(self, recipe: Recipe, keep: str = "") -> Recipe | None:
        keep = keep or self.pick([*recipe.sizes, ""])
        recipe = recipe.but(seed=int(self.random.integers(1 << 30)))
        return self.space.fitted(recipe, keep, math.inf if self.chance(0.1) else self.usual)

    def _length(self, near: int, block: int = 0) -> int:
        ranges = [(max(near / 4, 1), 4 * near + 4)] * 3 + [(1, max(8 * near, 300))] * 2 + [(1, max(64 * near, 5000))]
        n = int(self.spread(*self.pick(ranges)))
        if block or self.chance(0.4):
            multiple = block or self.pick([m for m in (2, 4, 8, 16, 32, 64, 128, 256, 512, 1024) if m <= 2 * n])
            n = max(n // multiple, 1) * multiple + (0 if block else self.pick([0, 0, 0, 1, -1]))
        return max(n, 1)

    def _every_size(self, recipe: Recipe) -> Recipe:
        # Where any one ragged dimension is enough to fail, only aligning them all finds a pass.
        block = self.pick([16, 32, 64, 128]) if self.chance(0.15) else 0
        for name, n in self.pick([self.lab.anchor, self.space.original]).sizes.items():
            changed = recipe.but(sizes={name: self._length(n, block)})
            recipe = changed if len(recipe.sizes) < 4 or self.space.outline(changed) else recipe
        return recipe

    def _shape(self, recipe: Recipe) -> Recipe:
        if self.broadcasts and self.chance(0.3):
            axis, dimension = self.pick(self.broadcasts)
            kept = {other: name for other, name in recipe.expanded if other != axis}
            return replace(
                recipe, expanded=tuple((kept | ({} if axis in dict(recipe.expanded) else {axis: dimension})).items())
            )
        if len(self.ranks) > 1 and self.chance(0.4):
            return recipe.but(dropped=self.pick(self.ranks))
        if not recipe.sizes:
            return recipe
        name = self.pick(list(recipe.sizes))
        n = self.pick(list(recipe.sizes.values())) if self.chance(0.1) else self._length(self.lab.anchor.sizes[name])
        return recipe.but(sizes={name: n})

    def _layout(self, recipe: Recipe) -> Recipe:
        name = self.pick(list(recipe.arrangements))
        own, outline = recipe.arrangements[name], self.space.outline(recipe)
        shape = (outline.layouts if outline and not recipe.dropped else self.space.arguments)[name].shape
        variants = [view for _, view in own.variants(shape, written=name in self.space.written)]
        dumped, draw = self.lab.anchor.arrangements[name], self.random.random()
        if draw < 0.2:
            changed = replace(own, offset=self._length(dumped.offset or 16) * self.chance(0.8))
        elif draw < 0.45 and shape:
            axis = self.pick([axis for axis, step in own.strides.items() if step] or range(len(shape)))
            packed = replace(own, strides={}).place(recipe.dtypes[name], shape).strides[axis]
            changed = own.with_stride(axis, self._length(dumped.strides.get(axis) or 2 * packed))
        elif draw < 0.5:
            changed = replace(own, order=tuple(self.random.permutation(len(shape)).tolist()))
        else:
            changed = self.pick([*variants, variants[0], variants[0], dumped, dumped])
        return recipe.but(arrangements={name: changed})

    def _scalar(self, recipe: Recipe) -> Recipe:
        name = self.pick([*self.numbers, *self.attributes])
        own = self.lab.anchor.scalars[name]
        if name in self.attributes:
            return recipe.but(scalars={name: self.pick([own, *self.attributes[name]])})
        size, whole = abs(own.value) if 0 < abs(own.value) < 1e300 else 1, kind_of(own.dtype) == "int"
        value: Any = self.spread(size / 8, size * 8) * (-1 if own.value < 0 else 1)
        if self.scalars_matter:
            wide = self.spread(1, 2.0**40) if whole else self.spread(1e-3, 1e3)
            limit = 2 ** self.pick(LIMIT_BITS) + self.pick([-2, 0, 1, 2]) if whole else round(value)
            value = self.pick([value, value, wide, wide, limit, self.pick(sum(ladder(own), []))])
            if self.chance(0.3):
                value = float(convert(np.array(float(value)), DTYPES[self.pick(["float32", "float16", "bfloat16"])]))
            value *= self.pick([1, 1, 1, -1])
        scalar = scalar_like(own, value) if math.isfinite(value) else None
        scalar = scalar if scalar and (scalar.value or self.scalars_matter) else own
        together = [members for members in self.groups.values() if name in members[1:] and self.chance(0.7)]
        return recipe.but(scalars=dict.fromkeys(together[0] if together else [name], scalar))

    def _values(self, recipe: Recipe) -> Recipe:
        name = self.pick(list(self.fills))
        own, plain = self.lab.anchor.fills[name], self.fills[name][0]
        fill = self.pick([own, own, plain, plain, self.pick(self.fills[name]), self.pick(self.fills[name])])
        if fill.style != "dump" and self.chance(0.3):
            peak = fill.peak or max(recipe.sizes.values(), default=1)
            fill = replace(fill, peak=float(f"{self.spread(peak / 8, peak * 4):.4g}"))
        if fill.style != "dump" and name not in self.space.indexes and self.chance(0.15):
            fill = replace(fill, sign=self.pick(["mixed", "positive", "negative"]))
        if fill.planted is not None and not math.isfinite(fill.planted) and self.chance(0.5):
            fill = replace(fill, back=int(self.spread(1, 512)) - 1)  # a tail often has code of its own
        return recipe.but(fills={name: fill})

    def _memory(self, recipe: Recipe) -> Recipe:
        name = self.pick(list(recipe.memory))
        return recipe.but(memory={name: self.pick([*prefills_for(recipe.dtypes[name]), self.lab.anchor.memory[name]])})

    def _switch(self, recipe: Recipe) -> Recipe:
        name = self.pick(list(self.lab.switches))
        return recipe.but(switches={name: self.pick(self.lab.switches[name])})

    def knobs(self, recipe: Recipe, feature: Feature) -> list[Knob]:
        """The whole numbers that might move a feature of the shape or the layout."""
        knobs: list[Knob] = [(d, n, lambda n, d=d: recipe.but(sizes={d: n})) for d, n in recipe.sizes.items()]  # type: ignore[misc]
        self.random.shuffle(knobs)  # type: ignore[arg-type]
        if feature.suspect == "layout" and not recipe.dropped and (outline := self.space.outline(recipe)):
            name = feature.argument
            own = recipe.arrangements[name]
            moves: list[Knob] = [("", own.offset, lambda n: recipe.but(arrangements={name: replace(own, offset=n)}))]
            for axis, step in enumerate(outline.layouts[name].strides):
                moves.append(("", step, lambda n, a=axis: recipe.but(arrangements={name: own.with_stride(a, n)})))  # type: ignore[misc]
            knobs = moves + knobs if self.chance(0.8) else knobs + moves
        return knobs

    def measure(self, recipe: Recipe, feature: Feature) -> float | None:
        outline = self.space.outline(recipe)
        return measure_outline(outline, self.lab.dimensions).get(feature) if outline else None

    def solve(self, knob: Knob, feature: Feature, target: float) -> float | None:
        """The setting at which a feature meets the target, taking it to be linear in the knob; None if it is flat."""
        _, now, turned = knob
        here, there = self.measure(turned(now), feature), self.measure(turned(now + 2), feature)
        return None if here is None or there is None or there <= here else now + (target - here) * 2 / (there - here)

    def aim(self, recipe: Recipe, feature: Feature, target: float) -> Recipe | None:
        """The recipe, changed so that the feature comes as near to the target as it can."""
        name = feature.argument
        if feature.suspect == "scalars" and name in self.numbers:
            sign = -1 if feature.text != name and recipe.scalars[name].value < 0 else 1
            scalar = scalar_like(recipe.scalars[name], sign * target)
            return self.finish(recipe.but(scalars={name: scalar})) if scalar else None
        if feature.suspect == "values" and name in self.fills and target:
            fill = self.fills[name][0] if recipe.fills[name].style == "dump" else recipe.fills[name]
            planted = None if name in self.space.indexes else target
            peak = 8 * target if feature.text.startswith("the smallest") else target / self.space.pitch(recipe, feature)
            if planted and feature.text.startswith(("max(", "min(")) and self.chance(0.5):
                # An outlier among ordinary values tells a limit on one side from a limit on the magnitude.
                peak = min(abs(peak), self.fills[name][0].peak or 4)
                planted *= self.pick([1, -1]) if "abs(" in feature.text else 1
            return self.finish(recipe.but(fills={name: replace(fill, peak=abs(peak), planted=planted)}))
        for knob in self.knobs(recipe, feature) if feature.suspect in ("shape", "layout") else ():
            setting = self.solve(knob, feature, target)
            if setting is not None and (n := self.pick([math.floor, math.ceil])(setting)) >= (knob[1] > 0):
                aimed = knob[2](n).but(seed=int(self.random.integers(1 << 30)))
                small = self.space.fitted(aimed, knob[0], self.usual)
                return (
                    small
                    if small and self.measure(small, feature) == self.measure(aimed, feature)
                    else self.space.fitted(aimed, knob[0])
                )
        return None


def describe_change(lab: Lab, recipe: Recipe) -> str:
    return ", ".join(_differences(lab, recipe, lab.anchor)) or "fresh values"


def _differences(lab: Lab, recipe: Recipe, anchor: Recipe) -> Iterator[str]:
    outline = lab.space.outline(recipe)
    assert outline
    yield from (f"{name} = {n}" for name, n in recipe.sizes.items() if n != anchor.sizes[name])
    yield from [f"{recipe.dropped} fewer axes"] * (recipe.dropped > 0)
    for name, layout in outline.layouts.items():
        if recipe.arrangements[name] != anchor.arrangements[name]:
            yield f"{name} with strides {layout.strides}" + f" at offset {layout.offset}" * (layout.offset > 0)
        if recipe.dtypes[name] != anchor.dtypes[name]:
            yield f"{name} as {recipe.dtypes[name].name}"
        if recipe.fills.get(name) != anchor.fills.get(name):
            yield f"{name}: {recipe.fills[name]}"
        if recipe.memory[name] != anchor.memory[name]:
            yield f"{name}'s storage prefilled ({recipe.memory[name]})"
    yield from (f"{name} in full along axis {axis}" for (name, axis), _ in recipe.expanded)
    yield from (f"{name} = {s.value}" for name, s in recipe.scalars.items() if s != anchor.scalars[name])
    yield from (f"{name}={value}" for name, value in recipe.switches.items() if value != anchor.switches[name])
