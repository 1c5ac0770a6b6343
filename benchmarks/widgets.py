"""How long each view takes to answer on 10^7 elements, in the kernel: python benchmarks/widgets.py"""

import statistics
import time

import numpy as np

import workbench as wb


def report(label, action, repeats=5):
    times = []
    for number in range(repeats):
        wall, cpu = time.perf_counter(), time.process_time()
        result = action(number)
        times.append((time.perf_counter() - wall, time.process_time() - cpu))
    wall, cpu = (1000 * statistics.median(column) for column in zip(*times))
    print(f"  {label:<34}{wall:8.0f} ms{cpu:8.0f} ms CPU")
    return result


def kernel(x, s):
    return x * np.float16(s)


def measure(shape):
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    case = wb.Case("x * s", {"x": x, "s": 0.1}, kernel(x, 0.1))
    print(f"float32 {list(shape)}")
    explorer = report("explorer: open", lambda _: wb.MismatchExplorer(case), 1)
    report("explorer: slice", lambda n: setattr(explorer.axes[-1], "value", (n % 2, shape[-1] - 2)))
    report("explorer: next mismatch", lambda _: explorer._act(lambda: explorer._step(1)))
    bench = report("bench: open", lambda _: wb.HypothesisBench(case), 1)
    report("bench: toggle an edit", lambda n: setattr(bench.edits["s is rounded to float16"], "value", n % 2 == 0))
    report("bench: type a formula", lambda n: setattr(bench.formula, "value", f"tanh(x) * s + {n}"))
    report("bench: check every element", lambda _: bench._check.click(), 1)
    sweep = report("sweep: open", lambda _: wb.SweepSlider(case, kernel), 1)
    report("sweep: move the slider", lambda n: setattr(sweep.slider, "index", n))
    assert not (explorer.problem or bench.problem or sweep.problem)


if __name__ == "__main__":
    for shape in ((2500, 4000), (10_000_000,), (2_500_000, 4)):
        measure(shape)
