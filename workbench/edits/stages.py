"""Every generator of edits, in the order in which the search tries them: cheap and common first."""

from __future__ import annotations

from workbench.edits import partial
from workbench.edits.address import addresses, indexes, lookup, orders, reads
from workbench.edits.address.windows import misplaced_windows
from workbench.edits.context import Generator, before_moves
from workbench.edits.fit.tables import solved_tables
from workbench.edits.reduction import merges, parts, terms, tiles
from workbench.edits.reduction.padding import padding
from workbench.edits.reduction.saved import saved_log_sum_exp
from workbench.edits.reduction.zero_points import in_correction_terms
from workbench.edits.value import constants, conversions, misplaced_steps, operators, rewrites, steps
from workbench.edits.value.other_values import other_lengths, other_sizes, other_values, swapped_slices
from workbench.edits.value.some_steps import some_steps
from workbench.edits.value.table_entries import for_some_entries

Stage = list[Generator]

# For a formula that is further from the output than noise explains.
WHOLE_FORMULA: Stage = [
    operators.old_contents,
    constants.filled,
    steps.narrow_evaluations,
    steps.in_float32,
    conversions.changed,
    operators.copies,
]
CONVERSIONS: Stage = [
    conversions.inserted,
    conversions.inserted_together,
    conversions.integers_in_floats,
    terms.accumulators,
    terms.accumulated_onto,
]
STEPS: Stage = [
    addresses.broadcasts,
    indexes.other_axes,
    indexes.other_tables,
    indexes.moved_slices,
    orders.shared_groups,
    orders.other_pairs,
    rewrites.wrong_rewrites,
    rewrites.other_activations,
    operators.neighbours,
    operators.copies,
    operators.operands,
    operators.options,
    operators.attributes,
    operators.replaced_inputs,
    misplaced_steps.exchanged_steps,
    misplaced_steps.moved_operands,
    misplaced_steps.extra_steps,
    misplaced_steps.unused_inputs,
    misplaced_steps.ignored_nans,
    other_values,
    swapped_slices,
    other_lengths,
    conversions.packed_signs,
    conversions.compared_as_integers,
    constants.related_scalars,
]
STORAGE: Stage = [conversions.reinterpreted, addresses.layouts]
IDENTITIES: Stage = [rewrites.identities]
MERGES: Stage = [merges.in_tiled_forms, merges.means_of_means, merges.ties_by_lane, merges.ties_counted_once]
OPERANDS: Stage = [addresses.common_operand_maps, parts.lost_parts, parts.skipped_parts]
# A mask that is read at a wrong place may have one value there. That it is left out has to be tried beside that.
LEFT_OUT: Stage = [operators.operands]
REDUCTIONS: Stage = [
    before_moves(terms.solved_miscounts),
    terms.miscounts,
    terms.carried_over,
    reads.shifted_reads,
    reads.running_reads,
    padding,
    in_correction_terms,
    tiles.scans,
    tiles.unmerged,
    tiles.shared_by_rows,
    indexes.local_indexes,
    indexes.lost_within_tiles,
    indexes.stored_at_the_start,
    misplaced_windows,
]
INDEX_MAPS: Stage = [addresses.index_maps, addresses.device_layouts, before_moves(lookup.moved_reads)]
RARE_OPERANDS: Stage = [addresses.other_operand_maps, saved_log_sum_exp]
SEVERAL_PLACES: Stage = [addresses.shared_axes, other_sizes]
FREE_CONSTANTS: Stage = [
    before_moves(constants.solved_scalars),
    before_moves(constants.solved_steps),
    before_moves(constants.solved_fills),
    solved_tables,
]
PARTIAL: Stage = [for_some_entries, partial.in_one_use, partial.in_a_part, partial.in_like_places]
SOME_STEPS: Stage = [some_steps]
RARE_PRECISIONS: Stage = [terms.split_accumulators, conversions.any_mantissa]

# For one that is already within noise, in search of every last bit.
SOUND: Stage = [steps.sound_evaluations]
ORDERS: Stage = [steps.sound_orders]
ROUNDINGS: Stage = [
    steps.narrow_evaluations,
    steps.sound_orders,
    conversions.changed,
    conversions.inserted,
    conversions.inserted_together,
    rewrites.identities,
    rewrites.wrong_rewrites,
    operators.neighbours,
    operators.copies,
    terms.accumulators,
]
HIDDEN_BY_LENGTH: Stage = [before_moves(terms.solved_miscounts), padding, conversions.any_mantissa]
# Where inner values are rounded to 16 bits, nothing can be exact, and only a bias can still be seen.
UNDER_NARROW_OPERANDS: Stage = [conversions.changed]
