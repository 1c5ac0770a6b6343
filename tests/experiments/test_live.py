"""A few kernels run by default. `LIVE_SEEDS=1,2,3 pytest tests/experiments/test_live.py` runs all, on those seeds."""

import os

import live_kernels_of_position  # noqa: F401
import live_kernels_of_value  # noqa: F401
import numpy as np
import pytest
from live_kernels import LIVE, shortfalls

SEEDS = [int(seed) for seed in os.environ.get("LIVE_SEEDS", "").split(",") if seed]
QUICK = (
    "address_rounded_down_to_32_bytes", "either_operand_transposed", "byte_count_in_16_bits", "maximum_skips_the_tail",
    "odd_tile_left_in_its_buffer", "tail_holds_fresh_garbage", "write_runs_on_to_the_end_of_its_block",
    "integers_through_float32", "sum_reads_past_the_end", "scalar_cached_by_shape", "total_carried_between_calls",
    "rare_lost_update",
)  # fmt: skip


@pytest.mark.parametrize("seed", SEEDS or [1])
@pytest.mark.parametrize("name", LIVE if SEEDS else QUICK)
def test_trigger_is_named_shrunk_and_predicted(name, seed):
    with np.errstate(all="ignore"):
        problems, found = shortfalls(LIVE[name](), seed)
    assert not problems, found.summary
