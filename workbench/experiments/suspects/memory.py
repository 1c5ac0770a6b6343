"""Memory: does it matter what the output and the storage around the inputs held, and is any of that overwritten?"""

from __future__ import annotations

from dataclasses import replace

from workbench.experiments.cases.fills import prefills_for
from workbench.experiments.cases.spec import GUARD, CaseSpec
from workbench.experiments.judge import CANNOT_FAIL
from workbench.experiments.probes import Probe
from workbench.experiments.runner import Runner
from workbench.experiments.suspects.experiment import Results, experiment
from workbench.messages import later, tr

_WORDS = {
    "sentinel": later("a marker value"),
    "zero": later("zeros"),
    "nan": later("NaN"),
    "inf": later("infinity"),
    "huge": later("a huge number"),
    "lowest": later("a huge negative number"),
}


@experiment(later("prefill"), "memory")
def vary_memory(runner: Runner) -> Results:
    """Prefill the outputs, and the gaps in the inputs' storage. Then put a guard band on each side of every tensor."""
    if not runner.backend.keeps_layout:
        runner.skip(tr("any prefill"), tr("this backend gets only contiguous copies"), suspect="memory")
        return
    base = runner.baseline
    layouts = runner.builder.layouts(base)
    outputs = [name for name in layouts if name not in runner.case.inputs]
    with_gaps = [
        name for name in runner.case.tensors if base.views[name].storage_size(layouts[name]) > layouts[name].size
    ]
    for subject, names in ((tr("the output"), outputs), (tr("the storage around the inputs"), with_gaps)):
        if names and (failing := _try_prefills(runner, base, subject, names)):
            # A uniform prefill carries over to any shape, which the dump's own contents may not.
            base = failing
            yield {"baseline": base}
    sentinels = {name: "sentinel" for name, held in base.memory.items() if held == "dump" and name not in outputs}
    bands = {0: tr("a guard band after every tensor"), GUARD: tr("a guard band on both sides of every tensor")}
    for before, change in bands.items():
        views = {name: replace(v, room=v.room + GUARD, offset=v.offset + before) for name, v in base.views.items()}
        runner.probe(base.but(views=views, memory=sentinels), change)


def _try_prefills(runner: Runner, base: CaseSpec, subject: str, names: list[str]) -> CaseSpec | None:
    """Returns the first that fails."""
    probes = []
    for fill in prefills_for(base.dtypes[names[0]]):
        spec = base.but(memory=dict.fromkeys(names, fill))
        change = tr("{memory} holds {values}", memory=subject, values=tr(_WORDS[fill]))
        if probe := runner.probe(spec, change, suspect="memory"):
            probes.append(probe)
    failing = [probe for probe in probes if probe.failed]
    if failing and all(probe.wrote_in_gaps for probe in failing):
        _discount_passes(probes)
    return failing[0].spec if failing else None


def _discount_passes(probes: list[Probe]) -> None:
    """A stray write is not seen where the memory already holds what is written."""
    for probe in probes:
        if probe.failed is False:
            probe.failed = None
            probe.seen.outcome = CANNOT_FAIL
            probe.seen.note = tr("it hides the write outside the output")
