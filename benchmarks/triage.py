"""Time the triage of 1,000 small emulated cases, of which one in twenty has a defect."""

import argparse
import itertools
import resource
import tempfile
import time
from pathlib import Path

import numpy as np

import workbench as wb

FORMULAS = {
    "a + b": "a + where(position(-1) < size(-1) // 8 * 8, b, 0)",
    "a * b": "bfloat16(a * b)",
    "exp(a) - b": "exp(a) + b",
    "sum(a * b, axis=-1)": "sum((a * b)[:, :-1], axis=-1)",
    "a @ b.T": "a @ bfloat16(b).T",
    "softmax(a + b, axis=-1)": "softmax(a, axis=-1)",
    "maximum(a, b)": "minimum(a, b)",
}


def write_cases(folder: Path, count: int) -> int:
    random, planted = np.random.default_rng(0), 0
    for number, (formula, faulty) in zip(range(count), itertools.cycle(FORMULAS.items())):
        rows, columns = int(random.integers(8, 33)), int(random.integers(4, 16)) * 8 + 3
        dtype = ("float32", "float16")[number % 3 == 0]
        a, b = random.normal(size=(2, rows, columns)).astype(dtype)
        shape = (rows,) if formula.startswith("sum") else (rows, rows) if "@" in formula else a.shape
        case = wb.Case(formula, {"a": a, "b": b}, wb.Output.blank(dtype, shape))
        planted += (wrong := number % 20 == 7)
        wb.save(wb.run_emulated(case, faulty if wrong else None), folder / f"case_{number}")
    return planted


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=1000)
    parser.add_argument("--jobs", type=int, default=2)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        planted = write_cases(Path(folder), args.cases)
        start, own = time.perf_counter(), time.process_time()
        result = wb.triage(folder, jobs=args.jobs)
        wall, workers = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = time.process_time() - own + workers.ru_utime + workers.ru_stime
    print(f"{wall:.1f} s on {args.jobs} workers ({cpu:.1f} s of CPU): {result.counts}; {planted} defects planted")
    print(f"{len(result.groups)} causes; {len(FORMULAS)} planted")


if __name__ == "__main__":
    main()
