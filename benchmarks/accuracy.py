"""How often the verdict is right, on the tests' plain NumPy kernels with data that the tests do not use."""

import functools
from collections import Counter

import loky
from kernels import FAULTY
from kernels.prediction import draw, predicts
from kernels.sound import corrupted_case, is_plainly_damaged, sound_case

import workbench as wb

_SEED_STEP = 10_000


def _verdict(make, seed):
    return wb.diagnose(make(seed), progress=False).verdict


def _damage_verdict(seed):
    verdict = _verdict(corrupted_case, seed)
    return "missed" if verdict == "correct" and is_plainly_damaged(seed) else verdict


def _prediction(seed, number):
    kernel = FAULTY[number]
    diagnosis = wb.diagnose(draw(kernel, seed, 1).case, progress=False)
    if diagnosis.verdict != "defect":
        return diagnosis.verdict
    return "predicts" if predicts(diagnosis.finding.formula, draw(kernel, seed, 2)) else "mispredicts"


def _judge(run, claim, names, outcomes, good):
    outcomes = list(outcomes)
    failed = [f"{name} ({outcome})" for name, outcome in zip(names, outcomes) if outcome not in good]
    counts = ", ".join(f"{count:,} {outcome}" for outcome, count in Counter(outcomes).most_common())
    run.require(claim, counts, not failed)
    if failed:
        print(f"        look at: {', '.join(failed[:12])}")


def accuracy(run):
    """1,000 sound cases, 200 damaged at random, and the faulty kernels whose findings must predict fresh inputs"""
    first, share = (run.seed + 1) * _SEED_STEP, 50 if run.quick else 1
    sound, damaged = range(first, first + 1000, share), range(first, first + 200, share)
    with loky.ProcessPoolExecutor(env={"OPENBLAS_NUM_THREADS": "1"}) as pool:
        verdicts = pool.map(functools.partial(_verdict, sound_case), sound, chunksize=10)
        _judge(run, "every sound case is called correct", sound, verdicts, {"correct"})
        # Damage may leave a value as it was, or within a sound kernel's error.
        verdicts = pool.map(_damage_verdict, damaged)
        _judge(run, "random damage is given no cause", damaged, verdicts, {"unexplained", "correct"})
        names = [kernel.name for kernel in FAULTY[::share]]
        outcomes = pool.map(functools.partial(_prediction, first), range(0, len(FAULTY), share))
        _judge(run, "every faulty kernel's finding predicts fresh inputs", names, outcomes, {"predicts"})
