"""Memory: does it matter what the output and the storage around the inputs held, and is any of that overwritten?"""

from __future__ import annotations

from dataclasses import replace

from workbench.experiments.arrangement import GUARD
from workbench.experiments.fills import prefills_for
from workbench.experiments.judge import CANNOT_FAIL, OVERRUN
from workbench.experiments.lab import Lab, experiment

_WORDS = {
    "sentinel": "a sentinel",
    "zero": "zeros",
    "nan": "NaN",
    "inf": "infinity",
    "huge": "a huge number",
    "lowest": "a huge negative number",
}


def _excuse_hidden_overruns(lab: Lab) -> None:
    """A stray write goes unseen where the memory already holds what is written."""
    probes = lab.changes("memory")
    notes = [probe.seen.note for probe in probes if probe.failed]
    for probe in probes if notes and all(OVERRUN in note for note in notes) else ():
        if probe.failed is False:
            probe.failed, probe.seen.outcome, probe.seen.note = None, CANNOT_FAIL, "it hides the stray write"


@experiment("prefill")
def vary_memory(lab: Lab) -> None:
    """Prefill the outputs, and the gaps in the inputs' storage, then put a guard band on each side of every tensor."""
    if not lab.backend.keeps_layout:
        lab.skip("any prefill", "this backend sees only dense copies", suspect="memory")
        return
    start, outline = lab.anchor, lab.space.outline(lab.anchor)
    assert outline
    outputs = [name for name in lab.space.arguments if name not in lab.case.inputs]
    gapped = [n for n in lab.case.tensors if start.arrangements[n].storage_size(a := outline.layouts[n]) > a.size]
    for subject, names in (("the output", outputs), ("the storage around the inputs", gapped)):
        base, failing = lab.anchor, []
        for fill in prefills_for(base.dtypes[names[0]]) if names else ():
            recipe = base.but(memory=dict.fromkeys(names, fill))
            if lab.fails(recipe, f"{subject} holds {_WORDS[fill]}", suspect="memory"):
                failing.append(recipe)
        _excuse_hidden_overruns(lab)
        # A uniform prefill carries over to any shape, which the dump's own contents may not.
        lab.anchor = failing[0] if failing else base
    for side, change in (("after", {"room": GUARD}), ("on both sides of", {"room": GUARD, "offset": GUARD})):
        guarded = {
            name: replace(arrangement, **{key: getattr(arrangement, key) + n for key, n in change.items()})  # type: ignore[arg-type]
            for name, arrangement in lab.anchor.arrangements.items()
        }
        sentinels = {
            name: "sentinel" for name, fill in lab.anchor.memory.items() if fill == "dump" and name not in outputs
        }
        lab.probe(lab.anchor.but(arrangements=guarded, memory=sentinels), f"a guard band {side} every tensor")
