"""Shape: one dimension at a time, across block, tile, 255 and 65,535 limits."""

from __future__ import annotations

from collections.abc import Sequence

from workbench.errors import InputError
from workbench.experiments.arrangement import Arrangement
from workbench.experiments.lab import Lab, experiment

_LIMITS = (255, 256, 257, 1024, 1025, 65535, 65536, 65537)


@experiment("size sweep")
def sweep_sizes(lab: Lab, dimensions: Sequence[str] | None = None, *, lengths: Sequence[int] | None = None) -> None:
    """Sweep each dimension, and bisect to where the failure starts. Axes that the formula ties change together."""
    known = list(lab.space.dimensions)
    if unknown := [name for name in dimensions or () if name not in known]:
        raise InputError(f"{unknown[0]!r} is not a dimension that can change; use one of: {', '.join(known)}")
    for name in dimensions or known[:10]:
        _sweep(lab, name, lengths, thorough=len(dimensions or known) <= 3 and lab.tries == 1)
    for (name, axis), dimension in list(lab.space.broadcast_axes().items())[:4] if dimensions is None else ():
        lab.probe(
            lab.anchor.but(expanded=(((name, axis), dimension),)), f"{name} in full along axis {axis}", suspect="shape"
        )
    if dimensions is None:
        _all_at_once(lab)
        _lower_the_rank(lab)


def _all_at_once(lab: Lab) -> None:
    """Where either of two things is enough to fail, a case that has both passes only when both are gone."""
    base = lab.anchor
    if len(base.sizes) > 1:
        for block in (128, 32):
            aligned = base.but(sizes={name: block for name, n in base.sizes.items() if n > 7 or len(base.sizes) < 4})
            lab.probe(aligned, f"every dimension {block}", suspect="shape")
        lab.probe(
            base.but(sizes={name: min(n, 4) for name, n in base.sizes.items()}),
            "every dimension short",
            suspect="shape",
        )
    dense = {name: Arrangement(room=own.room) for name, own in base.arrangements.items()}
    outline = lab.space.outline(base)
    if outline and any(not layout.contiguous or layout.offset for layout in outline.layouts.values()):
        lab.probe(
            base.but(sizes=dict.fromkeys(base.sizes, 64), arrangements=dense), "contiguous, and every dimension 64"
        )


def _lower_the_rank(lab: Lab) -> None:
    """The rank matters only if a case passes without its first axes and fails with them at length 1."""
    rank = max((len(tensor.shape) for tensor in lab.case.tensors.values()), default=0)
    for dropped in range(1, min(rank - 1, 4)):
        dimensions = lab.dimensions.items()
        ones = lab.anchor.but(sizes={name: 1 for name, (_, axis, own) in dimensions if rank - own + axis < dropped})
        probe = lab.probe(ones.but(dropped=dropped), f"{rank - dropped} axes")
        if probe and probe.failed is False and lab.fails(ones, f"the first {dropped} of its axes at length 1"):
            probe.seen.suspect = "shape"
        elif probe:
            probe.recipe = None


def _sweep(lab: Lab, name: str, lengths: Sequence[int] | None, thorough: bool) -> None:
    base, own = lab.anchor, lab.anchor.sizes[name]
    outcomes: dict[int, bool | None] = {}

    def fails(n: int) -> bool | None:
        if n not in outcomes:
            recipe = base.but(sizes={name: n})
            if lab.space.outline(recipe):
                outcomes[n] = lab.fails(recipe, f"{name} = {n}", suspect="shape", factor=name, setting=n)
            else:
                # It is past the size limit, so other dimensions give way, and this is no longer a sweep of one.
                lab.probe(lab.space.fitted(recipe, keep=name) if n > own else None, f"{name} = {n}, the rest smaller")
                outcomes[n] = None
        return outcomes[n]

    block = 64 if own > 16 else 16
    usual = {1, 3, own, own + 1, -(-own // block) * block, 2 * own, *([own // 64 * 64, *_LIMITS] if thorough else [])}
    for n in sorted(set(lengths or usual) - {0}):
        fails(n)
    failing = min((n for n, failed in outcomes.items() if failed), default=0)
    if passing := [n for n, failed in outcomes.items() if failed is False and n < failing]:
        # Start from the shortest pass: one just below may pass for its residue rather than its size.
        lab.bisect(name, min(passing), failing, fails, step=64)
