"""Layout: one argument at a time, as each usual kind of view."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from workbench.case import Layout
from workbench.experiments.cases.factors import stride_factor
from workbench.experiments.cases.spec import GUARD, CaseSpec, ViewKind, ViewSpec
from workbench.experiments.runner import ExperimentResult, Runner
from workbench.experiments.suspects.experiment import Results, boundary_result, experiment, refuse_unknown
from workbench.messages import later, listed, tr
from workbench.rules.features.outline import members_by_group
from workbench.rules.priors import MOST_REPEATS
from workbench.rules.sweep import Sweep

_MOST_VARIED = 4  # further inputs are only made contiguous


@experiment(later("layout"), "layout")
def vary_layout(runner: Runner, arguments: Sequence[str] | None = None, *, brief: bool = False) -> Results:
    """Make everything contiguous, then vary each argument alone. Sweep the strides that are not packed."""
    base = runner.baseline
    layouts = runner.builder.layouts(base)
    groups = list(_groups(runner, arguments).values())
    if runner.backend.keeps_layout and sum(not _is_plain(layout) for layout in layouts.values()) > 1:
        runner.probe(base.with_packed_views(), tr("every tensor contiguous"), suspect="layout")
    for number, members in enumerate(groups):
        first = members[0]
        written = first in runner.builder.written
        kinds = list(base.views[first].variants(layouts[first].shape, written=written))
        if brief or number >= _MOST_VARIED and not written:
            kinds = [ViewKind.CONTIGUOUS]
        for kind in kinds:
            _try_view(runner, base, members, kind, "layout")
    if not brief:
        for first, *_ in groups[:_MOST_VARIED]:
            yield from (_sweep_stride(runner, first, axis) for axis, n in base.views[first].strides.items() if n > 2)


@experiment(later("layout matrix"))
def layout_matrix(runner: Runner) -> None:
    """The scenarios that tell a lost write from a bad read, with sentinels in the gaps."""
    names = list(runner.builder.arguments)
    base = runner.baseline.but(views=dict.fromkeys(names, ViewSpec()), memory=dict.fromkeys(names, "sentinel"))
    written = [name for name in names if name in runner.builder.written]
    read = [name for name in names if name not in written]
    _try_view(runner, base, written, ViewKind.STEPPED)
    if read:
        _try_view(runner, base, read, ViewKind.STEPPED)
        _try_view(runner, base, names, ViewKind.STEPPED)
    _try_view(runner, base, written, ViewKind.TRANSPOSED)


def _groups(runner: Runner, arguments: Sequence[str] | None = None) -> dict[str, list[str]]:
    """The arguments as a caller sees them: the members of a list change together."""
    groups = members_by_group(runner.case, runner.builder.arguments)
    refuse_unknown(arguments, groups, later("{name!r} is not a tensor of this case; use one of {known}"))
    return {name: groups[name] for name in arguments or groups}


def _is_plain(layout: Layout) -> bool:
    return layout.contiguous and not layout.offset


def _addressing(layout: Layout) -> tuple:
    return layout.offset, [step for n, step in zip(layout.shape, layout.strides) if n > 1]


def _try_view(runner: Runner, base: CaseSpec, names: list[str], kind: ViewKind, suspect: str = "") -> None:
    """Run with each named tensor as this kind of view, unless the shapes make that view contiguous."""
    old = runner.builder.layouts(base)
    views = {
        name: base.views[name].variants(old[name].shape, written=name in runner.builder.written).get(kind)
        for name in names
    }
    spec = base.but(views=views)
    if None in views.values() or (outline := runner.builder.outline(spec)) is None:
        return
    new = outline.layouts
    changed = [group for group, members in _groups(runner).items() if members[0] in names]
    change = listed(tr(kind.value, name=group, guard=GUARD) for group in changed)
    if not runner.backend.keeps_layout:
        runner.skip(change, tr("this backend gets only contiguous copies"), suspect=suspect)
    elif kind is not ViewKind.CONTIGUOUS and all(_is_plain(new[name]) for name in names):
        runner.skip(change, tr("at this shape that view is contiguous"), suspect=suspect)
    elif not suspect or any(_addressing(new[name]) != _addressing(old[name]) for name in names):
        probe = runner.probe(spec, change, suspect=suspect)
        if probe and kind in (ViewKind.BROADCAST_FIRST, ViewKind.BROADCAST_LAST):
            probe.weak = True  # equal rows hide a read from the wrong row


def _sweep_stride(runner: Runner, name: str, axis: int) -> ExperimentResult:
    view = runner.baseline.views[name]
    own = view.strides[axis]
    factor = stride_factor(runner.baseline, name, axis, own)
    outline = runner.builder.outline(runner.baseline.but(views={name: ViewSpec(view.order)}))
    packed = outline.layouts[name].strides[axis] if outline else own
    strides = {packed + 1, (own | 63) + 1, MOST_REPEATS, 256, 65535, 65536}
    sweep = Sweep(functools.partial(runner.fails_at, factor))
    sweep.over(stride for stride in sorted(strides) if stride > packed and stride != own)
    below = [stride for stride, failed in sweep.outcomes.items() if failed is False and stride < own]
    most_runs = 0 if runner.in_batches else math.inf
    return boundary_result(factor.name, sweep.bisect(max(below), own, step=64, most_runs=most_runs) if below else None)
