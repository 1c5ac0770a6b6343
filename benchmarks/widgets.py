"""How long each view takes to answer, in the notebook's kernel."""

import statistics

import numpy as np

import workbench as wb
from benchmarks.measure import row, seconds


def _kernel(x, s):
    return x * np.float16(s)


def _measure(run, shape):
    walls = {}

    def timed(label, action, repeats=5):
        # Each repeat is another action, so the median counts.
        timings = [run.time(lambda number=number: action(number), rounds=1) for number in range(repeats)]
        walls[label] = statistics.median(timing.wall for timing in timings)
        return timings[-1].result

    x = np.random.default_rng(run.seed).standard_normal(shape, np.float32)
    case = wb.Case("x * s", {"x": x, "s": 0.1}, _kernel(x, 0.1))
    explorer = timed("explorer: open", lambda _: wb.MismatchExplorer(case), 1)
    timed("explorer: slice", lambda n: setattr(explorer.axes[-1], "value", (n % 2, shape[-1] - 2)))
    timed("explorer: next mismatch", lambda _: explorer._act(lambda: explorer._step(1)))
    bench = timed("bench: open", lambda _: wb.HypothesisBench(case), 1)
    timed("bench: toggle an edit", lambda n: setattr(bench.edits["s is rounded to float16"], "value", n % 2 == 0))
    timed("bench: type a formula", lambda n: setattr(bench.formula, "value", f"tanh(x) * s + {n}"))
    timed("bench: check every element", lambda _: bench._check.click(), 1)
    sweep = timed("sweep: open", lambda _: wb.SweepSlider(case, _kernel), 1)
    timed("sweep: move the slider", lambda n: setattr(sweep.slider, "index", n))
    if problem := explorer.problem or bench.problem or sweep.problem:
        run.require(f"the views work on {shape}", problem, False)
    return walls


def widgets(run):
    """the notebook views on 10^7 float32 elements"""
    shapes = [(25, 40)] if run.quick else [(2500, 4000), (10_000_000,), (2_500_000, 4)]
    columns = [_measure(run, shape) for shape in shapes]
    row("", *("x".join(map(str, shape)) for shape in shapes))
    for label in columns[0]:
        row(label, *(seconds(column[label]) for column in columns))
