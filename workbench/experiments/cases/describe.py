"""How one spec differs from another, in words."""

from __future__ import annotations

from collections.abc import Iterator

from workbench.experiments.cases.builder import CaseBuilder
from workbench.experiments.cases.spec import CaseSpec


def describe_change(builder: CaseBuilder, baseline: CaseSpec, spec: CaseSpec) -> str:
    return ", ".join(_differences(builder, baseline, spec)) or "fresh values"


def describe_sizes(spec: CaseSpec) -> str:
    return ", ".join(f"{name} = {n}" for name, n in spec.sizes.items())


def listed(names: list[str], most: int) -> str:
    return ", ".join(names if len(names) <= most else [*names[:most], "..."])


def _differences(builder: CaseBuilder, baseline: CaseSpec, spec: CaseSpec) -> Iterator[str]:
    yield from (f"{name} = {n}" for name, n in spec.sizes.items() if n != baseline.sizes[name])
    if spec.dropped:
        yield f"{spec.dropped} fewer axes"
    for name, layout in builder.layouts(spec).items():
        if spec.views[name] != baseline.views[name]:
            offset = f" at offset {layout.offset}" if layout.offset else ""
            yield f"{name} with strides {layout.strides}{offset}"
        if spec.dtypes[name] != baseline.dtypes[name]:
            yield f"{name} as {spec.dtypes[name].name}"
        if spec.fills.get(name) != baseline.fills.get(name):
            yield f"{name}: {spec.fills[name]}"
        if spec.memory[name] != baseline.memory[name]:
            yield f"{name}'s storage prefilled ({spec.memory[name]})"
    yield from (f"{name} in full along axis {axis}" for (name, axis), _ in spec.expanded)
    yield from (f"{name} = {s.value}" for name, s in spec.scalars.items() if s != baseline.scalars[name])
    yield from (f"{name}={value}" for name, value in spec.switches.items() if value != baseline.switches[name])
