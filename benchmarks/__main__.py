"""Time the workbench beside its peers, and say which targets it meets. Exit status 1 if any is missed."""

import argparse
import os
import platform
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import accuracy, commands, elementwise, operators, peers, readers, stock, triage, upstream, widgets
from benchmarks.attention import attention
from benchmarks.measure import Run
from benchmarks.real_operators import assertions, real_operators

SECTIONS = {
    "comparison": elementwise.comparison,
    "diagnosis": elementwise.diagnosis,
    "scaling": elementwise.scaling,
    "reductions": operators.reductions,
    "matmul": operators.matmul,
    "convolution": operators.convolution,
    "operators": real_operators,
    "assertions": assertions,
    "attention": attention,
    "readers": readers.readers,
    "triage": triage.triage,
    "report": commands.report,
    "start": commands.start,
    "widgets": widgets.widgets,
    "accuracy": accuracy.accuracy,
    "stock": stock.stock,
    "wrap": elementwise.wrap,
}


def arguments():
    listing = "\n".join(f"  {name:13}{section.__doc__}" for name, section in SECTIONS.items())
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        epilog=f"sections:\n{listing}\n\nFor real TTK rows and their goldens: python -m benchmarks upstream --help",
        formatter_class=argparse.RawTextHelpFormatter,
    )
    parser.add_argument("sections", nargs="*", metavar="SECTION", help="default: all but wrap")
    parser.add_argument("--large", action="store_true", help="also 3x10^8 elements, and wrap; needs 5 GB of disk")
    parser.add_argument("--quick", action="store_true", help="small inputs and no targets, to see that it all runs")
    parser.add_argument("--rounds", type=int, default=3, help="the best round counts (default: 3)")
    parser.add_argument("--seed", type=int, default=0, help="for all data (default: 0)")
    parser.add_argument("--scratch", metavar="DIR", help="where cases are written, and then deleted")
    args = parser.parse_args()
    if unknown := [name for name in args.sections if name not in SECTIONS]:
        parser.error(f"there is no section {unknown[0]!r}; choose from {', '.join(SECTIONS)}")
    if args.rounds < 1 or args.seed < 0:
        parser.error("--rounds must be positive, and --seed cannot be negative")
    return args


def main():
    if sys.argv[1:2] == ["upstream"]:
        return upstream.main(sys.argv[2:])
    args = arguments()
    load = f", load average {os.getloadavg()[0]:.1f}" if hasattr(os, "getloadavg") else ""
    print(f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores{load}; seed {args.seed}")
    print(f"Python {platform.python_version()}, NumPy {np.__version__}; {peers.versions()}")
    print(f"Times are wall-clock, the best of up to {args.rounds} rounds, with files in the page cache.")
    targets, started = [], time.perf_counter()
    for name in args.sections or [name for name in SECTIONS if name != "wrap" or args.large]:
        print(f"\n== {name}: {SECTIONS[name].__doc__}", flush=True)
        begun = time.perf_counter()
        with tempfile.TemporaryDirectory(prefix="workbench-bench-", dir=args.scratch) as folder:
            SECTIONS[name](Run(Path(folder), args.seed, args.rounds, args.large, args.quick, targets))
        print(f"  ({time.perf_counter() - begun:.0f} s)")
    print(
        f"\n== {sum(met for met, _ in targets)} of {len(targets)} targets met, in {time.perf_counter() - started:.0f} s"
    )
    for _, line in targets:
        print(line)
    return int(not all(met for met, _ in targets))


if __name__ == "__main__":
    sys.exit(main())
