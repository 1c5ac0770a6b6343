"""Where in its storage the kernel put an output, and whether it touched anything else."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from workbench.case import Layout, Output
from workbench.case.dtypes import bit_width, bits_of
from workbench.check.sample import Sample
from workbench.compare.distance import same_bits
from workbench.compare.gaps import gaps_of
from workbench.edits.address.addresses import Misreading, other_layouts, shift_words
from workbench.edits.context import Edit, literal_cost
from workbench.formula.evaluation.evaluator import Evaluator
from workbench.formula.tree import Node
from workbench.messages import tr
from workbench.solve.candidate import loss_of

_PROBES = 256


def stray_writes(output: Output, layout: Layout) -> np.ndarray:
    """The places in storage that changed although the layout does not cover them."""
    if output.before is None or output.storage is None or layout is output and not gaps_of(output).changed:
        return np.empty(0, int)
    changed = bits_of(output.storage) != bits_of(output.before)
    layout.over(changed)[...] = False
    return np.flatnonzero(changed)


def _solved_layouts(output: Output) -> Iterator[Misreading]:
    """The offset, or the outermost pitch, at which a view would just cover what changed."""
    assert output.before is not None and output.storage is not None
    changed = np.flatnonzero(bits_of(output.storage) != bits_of(output.before))
    shift = int(changed[0]) - output.offset
    yield output.strides, int(changed[0]), 7 + literal_cost(shift) / 2, "wrong address", shift_words(shift)
    if len(output.shape) > 1 and output.shape[0] > 1:
        pitch = output.strides[0] + (int(changed[-1]) + 1 - output.extent) // (output.shape[0] - 1)
        words = tr("with a stride of {pitch}, not {stride}", pitch=pitch, stride=output.strides[0])
        yield (pitch, *output.strides[1:]), output.offset, 7 + literal_cost(pitch) / 2, "wrong address", words


def placements(evaluator: Evaluator, tree: Node) -> list[tuple[Layout, Edit | None]]:
    """The views through which the result may have been written, the likeliest first."""
    output = evaluator.output
    assert output.storage is not None
    storage, disturbed = output.storage, bool(gaps_of(output).changed)
    if not disturbed and output.contiguous and not output.offset:
        return [(output, None)]
    count = min(max((1 << 18) // evaluator.work(tree), 8), _PROBES)
    positions = np.unique(np.random.default_rng(0).integers(0, output.size, count))
    predicted = Sample(evaluator, output.array, positions).predict(tree)

    def misfit(layout: Layout) -> float:
        actual = Sample(evaluator, layout.over(storage), positions).actual
        untouched = 0.0
        if disturbed and output.before is not None:
            untouched = same_bits(actual, Sample(evaluator, layout.over(output.before), positions).actual).mean()
        return float(loss_of(predicted, actual).mean() / bit_width(output.dtype) + untouched)

    own = misfit(output)
    ranked: dict[tuple, tuple[float, Layout, Edit | None]] = {(output.strides, output.offset): (own, output, None)}
    lengths = {n for tensor in evaluator.case.tensors.values() for n in (*tensor.shape, *tensor.strides)}
    options = [*other_layouts(output, lengths), *(_solved_layouts(output) if disturbed else ())] if own > 0.1 else []
    for strides, offset, cost, mechanism, words in sorted(options, key=lambda option: option[2]):
        if min((*strides, offset)) >= 0 and (strides, offset) not in ranked:
            layout = Layout(output.dtype, output.shape, strides, offset)
            if layout.extent <= storage.size and (score := misfit(layout)) < own * (1 if disturbed else 0.6):
                edit = Edit(tree, cost, mechanism, tr("the output is written {how}", how=words))
                ranked[strides, offset] = (score + cost / 200, layout, edit)
    return [(layout, edit) for _, layout, edit in sorted(ranked.values(), key=lambda entry: entry[0])[:3]]
