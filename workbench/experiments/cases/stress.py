"""The cases on which a kernel that passes its example is likeliest to fail. Those nearest the example come first."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from workbench.case.dtypes import float_format, kind_of
from workbench.experiments.cases.builder import CaseBuilder
from workbench.experiments.cases.fills import Fill
from workbench.experiments.cases.scalars import numeric_scalars, scalar_like
from workbench.experiments.cases.spec import CaseSpec, ViewKind
from workbench.experiments.cases.value_classes import fills_like_its_own, ordinary_classes, plain_fills, special_classes

# Past the usual blocks, past a row that one block holds, and past 8-bit and 16-bit counts.
_LONG = (257, 4097, 1000, 129, 1025, 65537, 768, 8193, 2048, 32769)
# Squares and cubes of these fit in float32, as most kernels assume.
_PEAKS = (30, 1e-3, 300, 1e4, 1e-6)
_SPECIAL = (0.0, -math.inf, math.inf, math.nan)
# Several tiles along two axes at once, within the usual limit on elements.
_LONG_PAIRS = ((320, 320), (96, 1280), (1280, 96))
_MOST_PAIRS = 6
_USUAL_ELEMENTS = 1 << 14
Choices = Sequence[CaseSpec | None]  # a case, then others to try if the kernel or the reference refuses it


class StressCases:
    """With `written`, the kernel is given its outputs, so their layouts are varied too.

    With `slow`, a long dimension leaves the others short.
    """

    def __init__(self, builder: CaseBuilder, *, written: bool, slow: bool) -> None:
        self._builder = builder
        self._written = written
        self._slow = slow
        self._plain = plain_fills(builder, builder.original)
        self.base = builder.original.but(fills=fills_like_its_own(builder, self._plain))
        self._floats = [name for name in builder.data if kind_of(self.base.dtypes[name]) == "float"]

    def __iter__(self) -> Iterator[tuple[str, Choices]]:
        """Each with the suspect that it varies."""
        sizes = self.base.sizes.items()
        yield "values", [self.base]
        for turn in range(5):
            yield from (("shape", self._lengths(name, (n + 1, 3 * n, n - 1, 3, 1)[turn])) for name, n in sizes)
        yield from (("values", [spec]) for spec in self._ordinary_values())
        yield from (("scalars", [spec]) for spec in self._scalars())
        for length in _LONG[:6]:
            yield from (("shape", self._lengths(name, length)) for name, _ in sizes)
        yield from (("values", [spec]) for spec in self._magnitudes())
        yield from (("layout", [spec]) for spec in self._layouts())
        yield from (("values", [spec]) for spec in self._special_values())
        for length in _LONG[6:]:
            yield from (("shape", self._lengths(name, length)) for name, _ in sizes)
        yield from (("values", choices) for choices in self._long_and_extreme())
        if outputs := [name for name in self.base.memory if name not in self._builder.case.inputs]:
            yield "memory", [self.base.but(memory=dict.fromkeys(outputs, "nan"))]
        if not self._slow:
            yield from (("shape", choices) for choices in two_long_dimensions(self._builder, self.base))

    def _lengths(self, name: str, length: int) -> Choices:
        own = self.base.sizes[name]
        aligned = (math.ceil(length / step) * step for step in (1, 2, 16, own or 1))
        lengths = dict.fromkeys([*aligned, 1 << (length - 1).bit_length()])
        limit = max(_USUAL_ELEMENTS, 4 * self._builder.elements(self.base), 2 * length)
        if self._slow and length > 3 * own:
            limit = 3 * length
        return [self._builder.reduced(self.base.but(sizes={name: n}), name, limit) for n in lengths if 0 < n != own]

    def _long_and_extreme(self) -> Iterator[Choices]:
        """Long rows take a loop of their own, whose running maximum or sum meets these values in another way."""
        for dimension in list(self.base.sizes)[::-1]:
            name = self._builder.dimensions[dimension][0]
            if name in self._floats:
                plain = self._plain[name]
                for fill in (replace(plain, planted=-math.inf), replace(plain, sign="negative", peak=1e3)):
                    lengths = [*self._lengths(dimension, 65537), *self._lengths(dimension, 1025)]
                    yield [spec and spec.but(fills={name: fill}) for spec in lengths]

    def _ordinary_values(self) -> Iterator[CaseSpec]:
        yield self.base.but(fills={name: self._plain[name] for name in self._floats})
        # Beside floats, integers are often packed or quantised, and only the example shows their range.
        for name in [*(self._floats or self._builder.data), *self._builder.indexes]:
            fills = ordinary_classes(self._builder, name, self._plain[name])[:2]
            yield from (self.base.but(fills={name: fill}) for fill in fills)

    def _scalars(self) -> Iterator[CaseSpec]:
        for name in numeric_scalars(self._builder.case):
            own = self.base.scalars[name]
            if isinstance(own.value, float) and own.value and (other := scalar_like(own, own.value * 0.37)):
                yield self.base.but(scalars={name: other})

    def _magnitudes(self) -> Iterator[CaseSpec]:
        for peak in _PEAKS:
            for name in self._floats:
                form = float_format(self.base.dtypes[name])
                if 2.0**form.min_exponent < peak < form.largest:
                    yield self.base.but(fills={name: replace(self._plain[name], peak=peak)})
        for name in self._floats:
            yield self.base.but(fills={name: replace(self._plain[name], sign="negative", peak=1e3)})

    def _layouts(self) -> Iterator[CaseSpec]:
        for name, layout in self._builder.arguments.items():
            if self._written or name in self._builder.case.inputs:
                views = self.base.views[name].variants(layout.shape, written=name in self._builder.written)
                usual = (view for kind, view in views.items() if kind is not ViewKind.ALIGNED_OFFSET)
                yield from (self.base.but(views={name: view}) for view in usual)

    def _special_values(self) -> Iterator[CaseSpec]:
        for name in self._floats or self._builder.data:
            plain = self._plain[name]
            fills = [replace(plain, planted=value) for value in _SPECIAL]
            fills += [replace(plain, style="ties"), Fill("constant", planted=0.0)]
            for fill in fills if self._floats else special_classes(self._builder, name, plain):
                yield self.base.but(fills={name: fill})


def two_long_dimensions(builder: CaseBuilder, base: CaseSpec) -> Iterator[Choices]:
    """With a tail in each, or else with none. The other dimensions are as they were, or as short as they must be."""
    rests = [
        {name: min(n, most) for name, n in base.sizes.items()} for most in (max(base.sizes.values(), default=1), 1)
    ]
    pairs = itertools.combinations(list(base.sizes)[::-1], 2)  # the last axes are the likeliest to be tiled
    for pair, lengths in itertools.product(itertools.islice(pairs, _MOST_PAIRS), _LONG_PAIRS):
        long = [{name: n + tail for name, n in zip(pair, lengths)} for tail in (3, 0)]
        specs = ([base.but(sizes=rest | sizes) for rest in rests] for sizes in long)
        yield [next(filter(builder.outline, each), None) for each in specs]
