"""Time the comparison, with all its metrics, beside torch.testing.assert_close: python benchmarks/comparison.py"""

import argparse
import contextlib
import functools
import timeit

import torch

import workbench as wb

COLUMNS = 4096
LAYOUTS = {
    "dense": lambda values: values,
    "every other": lambda values: values.repeat_interleave(2, dim=1)[:, ::2],
    "padded rows": lambda values: torch.nn.functional.pad(values, (0, 24))[:, :COLUMNS],
    "transposed": lambda values: values.T.contiguous().T,
}


def assert_close(actual, expected):
    with contextlib.suppress(AssertionError):
        torch.testing.assert_close(actual, expected)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--power", type=int, default=25, help="compare 2^POWER elements")
    parser.add_argument("--rounds", type=int, default=3, help="the best round counts")
    args = parser.parse_args()
    values = torch.randn(2**args.power // COLUMNS, COLUMNS, generator=torch.Generator().manual_seed(0))
    print(f"{'dtype':10}{'layout':13}{'workbench':>11}{'assert_close':>14}{'ratio':>8}")
    for name in ("float32", "float16", "bfloat16", "int32"):
        expected = (values * (1e8 if name == "int32" else 1)).to(getattr(torch, name))
        for layout, arrange in LAYOUTS.items():
            # Unrelated values are the slowest kind of failure: signs differ, and distances fill every bin.
            actual = arrange(expected.roll(1))
            ours, theirs = (
                min(timeit.repeat(functools.partial(compare, actual, expected), number=1, repeat=args.rounds))
                for compare in (wb.comparison, assert_close)
            )
            print(f"{name:10}{layout:13}{ours:9.3f} s{theirs:12.3f} s{theirs / ours:7.1f}x", flush=True)


if __name__ == "__main__":
    main()
