"""A campaign of small emulated cases, of which one in twenty has a defect."""

import itertools

import numpy as np

import workbench as wb
from benchmarks.measure import row, seconds

FORMULAS = {
    "a + b": "a + where(position(-1) < size(-1) // 8 * 8, b, 0)",
    "a * b": "bfloat16(a * b)",
    "exp(a) - b": "exp(a) + b",
    "sum(a * b, axis=-1)": "sum((a * b)[:, :-1], axis=-1)",
    "a @ b.T": "a @ abs(b).T",
    "softmax(a + b, axis=-1)": "softmax(a, axis=-1)",
    "maximum(a, b)": "minimum(a, b)",
}


def _write_cases(folder, count, seed):
    """Gives the names of the faulty ones."""
    random, planted = np.random.default_rng(seed), set()
    for number, (formula, faulty) in zip(range(count), itertools.cycle(FORMULAS.items())):
        rows, columns = int(random.integers(8, 33)), int(random.integers(4, 16)) * 8 + 3
        dtype = ("float32", "float16")[number % 3 == 0]
        a, b = random.normal(size=(2, rows, columns)).astype(dtype)
        shape = (rows,) if formula.startswith("sum") else (rows, rows) if "@" in formula else a.shape
        case = wb.Case(formula, {"a": a, "b": b}, wb.Output.blank(dtype, shape), name=f"case_{number}")
        planted |= {case.name} if number % 20 == 7 else set()
        wb.save(wb.run_emulated(case, faulty if case.name in planted else None), folder / case.name)
    return planted


def triage(run):
    """1,000 small emulated cases with seven causes, on one worker for each core"""
    count = 10 if run.quick else 1000
    planted = _write_cases(run.folder, count, run.seed)
    timing = run.time(lambda: wb.triage(run.folder, progress=False), rounds=1)
    result = timing.result
    row(f"{count:,} cases", seconds(timing.wall), f"{count / timing.wall:.0f} cases/s")
    verdicts = {outcome.name: outcome.verdict for outcome in result.outcomes if outcome.verdict != "correct"}
    measured = f"{result.counts}, with {len(planted)} planted"
    run.require(
        "triage finds the planted defects and no others", measured, verdicts == dict.fromkeys(planted, "defect")
    )
    run.target(
        "triage gives one group for each cause", f"{len(result.groups)} groups", len(result.groups) == len(FORMULAS)
    )
