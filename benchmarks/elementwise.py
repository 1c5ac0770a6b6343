"""Comparison and diagnosis of elementwise outputs, beside the peers and at every size."""

import functools
import itertools
import json
import os
import shutil
import sys

import numpy as np

import workbench as wb
from benchmarks import peers
from benchmarks.measure import diagnosed_by_command, row, seconds, times
from benchmarks.planted import COLUMNS, KERNELS, drawn, write_case, write_wrapped

_MOST_MEGABYTES = 300


def _with_nan(values):
    return np.where(np.random.default_rng(0).random(values.shape, np.float32) < 0.01, values.dtype.type("nan"), values)


OUTPUTS = {
    "dense": lambda values: values,
    "every other": lambda values: values.repeat(2, axis=1)[:, ::2],
}
# Timed in float32 only, to keep the run short.
FLOAT32_OUTPUTS = {
    "padded rows": lambda values: np.pad(values, ((0, 0), (0, 24)))[:, :COLUMNS],
    "transposed": np.asfortranarray,
    "two columns": lambda values: values.reshape(-1, 2),
    "1% NaN": _with_nan,
    "garbage": lambda values: drawn(np.random.default_rng(0), "int32", values.shape).view(np.float32),
}


def _shape(run):
    return (2**16 if run.quick else 2**25) // COLUMNS, COLUMNS


def _beside(ours, theirs):
    return "not installed" if theirs is None else f"{seconds(theirs)} {theirs / ours.wall:5.1f}x"


def _faster(run, what, least, ratios):
    claim = f"{what} at least {least}x faster than assert_close"
    if not ratios:
        return run.target(claim, "not measured, because torch is not installed", False)
    (low, slowest), (high, _) = min(ratios), max(ratios)
    return run.target(claim, f"{low:.1f}x ({slowest}) to {high:.1f}x", low >= least)


def comparison(run):
    """all metrics of 2^25 failing elements in memory, and how many times as long each peer takes"""
    row("", "workbench", "its CPU time", *peers.PEERS)
    ratios = {True: [], False: []}
    for dtype in (kernel.dtype for kernel in KERNELS):
        values = drawn(np.random.default_rng(run.seed), dtype, _shape(run))
        for name, arrange in (OUTPUTS | FLOAT32_OUTPUTS if dtype == "float32" else OUTPUTS).items():
            # Unrelated values are the slowest kind of failure: signs differ, and distances fill every bin.
            actual = arrange(np.roll(values, 1))
            expected, label = values.reshape(actual.shape), f"{dtype}, {name}"
            ours = run.time(functools.partial(wb.comparison, actual, expected))
            if ours.result.differing < 0.99 * values.size:
                run.require(f"{label} is found to differ", f"{ours.result.differing:,} elements", False)
            # The slower peers would take minutes over every layout.
            names = list(peers.PEERS) if name == "dense" else ["assert_close"]
            theirs = [peers.timed(run, peer, actual, expected) for peer in names]
            row(label, *times(ours), *(_beside(ours, time) for time in theirs))
            ratios[name in OUTPUTS] += [(theirs[0] / ours.wall, label)] if theirs[0] else []
    _faster(run, "comparison, dense and strided,", 5, ratios[True])
    _faster(run, "comparison of awkward layouts and values", 5, ratios[False])


def diagnosis(run):
    """load, diagnose and verify 2^25 elements from a case folder, beside assert_close on tensors in memory"""
    row("", "workbench", "its CPU time", "assert_close")
    ratios = []
    for kernel, (layout, step) in itertools.product(KERNELS, {"dense": 1, "strided": 2}.items()):
        label = f"{kernel.dtype}, {layout}"
        folder = write_case(run.folder / label, kernel, _shape(run), run.seed, step)
        ours = run.diagnose(folder, kernel.mechanism)
        case = ours.result.case
        expected = kernel.expected(*(tensor.array for tensor in case.tensors.values())).astype(kernel.dtype)
        theirs = peers.timed(
            run, "assert_close", np.array(case.outputs["y"].storage).reshape(-1, COLUMNS, step)[..., 0], expected
        )
        row(f"{label}: {kernel.mechanism}", *times(ours), _beside(ours, theirs))
        ratios += [(theirs / ours.wall, label)] if theirs else []
        shutil.rmtree(folder)
    _faster(run, "load, diagnosis and proof", 8, ratios)


def _memory(run, folder):
    """Of the whole command, which also compares and prints."""
    if sys.platform != "linux":
        return 0
    printed, megabytes = diagnosed_by_command(folder)
    if (verdict := json.loads(printed)["verdict"]) != "defect":
        run.require(f"`workbench diagnose` finds the defect in {folder.name}", verdict, False)
    return megabytes


def _memory_target(run, what, megabytes):
    measured = f"{megabytes:.0f} MB" if megabytes else "not measured, because that needs Linux"
    run.target(f"under {_MOST_MEGABYTES} MB beyond the mapped files, {what}", measured, 0 < megabytes < _MOST_MEGABYTES)


def scaling(run):
    """the same diagnoses from 10^3 elements up, and the command's peak memory beyond the mapped files"""
    sizes = [10**3, 10**4] if run.quick else [10**3, 3 * 10**4, 3 * 10**5, 3 * 10**6, 3 * 10**7]
    sizes += [3 * 10**8] * run.large
    row("elements", *(f"{size:,}" for size in sizes), "peak memory")
    growths, peaks = [], []
    for kernel in KERNELS:
        walls = {}
        for size in sizes:
            shape = (size // 1000, 1000) if size > 1000 else (25, 40)
            folder = write_case(run.folder / f"{kernel.dtype} of {size:,}", kernel, shape, run.seed)
            os.sync()  # or the disk is still taking gigabytes while the diagnosis is timed
            run.diagnose(folder, kernel.mechanism, rounds=1)  # brings back any pages that the system has dropped
            walls[size] = run.diagnose(folder, kernel.mechanism).wall
            peaks += [_memory(run, folder)] if size == sizes[-1] else []
            shutil.rmtree(folder)
        row(kernel.dtype, *map(seconds, walls.values()), f"{peaks[-1]:.0f} MB")
        growths += [(walls[10 * size] / walls[size], kernel.dtype, size) for size in sizes if 10 * size in walls]
    growth, dtype, size = max(growths)
    run.target(
        "ten times the data takes at most 12 times as long", f"{growth:.1f}x ({dtype}, from {size:,})", growth <= 12
    )
    _memory_target(run, f"at {sizes[-1]:,} elements", max(peaks))


def wrap(run):
    """an int8 case past 2^31 elements, whose index wraps there (writes 4.4 GB)"""
    limit = 2**16 if run.quick else 2**31
    folder = write_wrapped(run.folder / "the wrapped index", limit, run.seed)
    ours = run.diagnose(folder, "size limit", rounds=1)
    finding = ours.result.finding
    row("", "workbench", "its CPU time")
    row(f"{ours.result.case.outputs['y'].size:,} elements", *times(ours))
    met = finding is not None and finding.fit == "exact"
    run.require("an index that wraps is diagnosed", f"{finding.formula if finding else ours.result.summary}", met)
    _memory_target(run, "past 2^31 elements", _memory(run, folder))
