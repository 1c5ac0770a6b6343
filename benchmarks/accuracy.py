"""How often the verdict is right, on the tests' plain NumPy kernels with data that the tests do not use."""

import functools
from collections import Counter
from dataclasses import dataclass, fields
from unittest import mock

import loky
from kernels import FAULTY
from kernels.prediction import draw, predicts
from kernels.sound import corrupted_case, is_plainly_damaged, sound_case

import workbench as wb
from workbench.edits import stages
from workbench.edits.context import Edit
from workbench.solve.findings import FindingBuilder

_STAGES = {name: stage for name, stage in vars(stages).items() if isinstance(stage, list)}
_SEED_STEP = 10_000


def _verdict(make, seed):
    return wb.diagnose(make(seed), progress=False).verdict


def _damage_verdict(seed):
    verdict = _verdict(corrupted_case, seed)
    return "missed" if verdict == "correct" and is_plainly_damaged(seed) else verdict


@dataclass(frozen=True, eq=False)
class _TaggedEdit(Edit):
    generator: str = ""


def _name(generator):
    return f"{generator.__module__.rpartition('.')[2]}.{generator.__name__}"


def _counted_diagnosis(case):
    """The diagnosis, how many edits each generator proposed, and how many of each are in the finding."""
    proposed = Counter()
    answers = {}
    build = FindingBuilder.finding

    def tagged(generator, context):
        for edit in generator(context):
            proposed[_name(generator)] += 1
            yield _TaggedEdit(**{own.name: getattr(edit, own.name) for own in fields(Edit)}, generator=_name(generator))

    def recorded(builder, given):
        finding = build(builder, given)
        answers.setdefault(finding.formula, given.values())
        return finding

    counting = {name: [functools.partial(tagged, generator) for generator in stage] for name, stage in _STAGES.items()}
    with mock.patch.multiple(stages, **counting), mock.patch.object(FindingBuilder, "finding", recorded):
        diagnosis = wb.diagnose(case, progress=False)
    edits = (
        [edit for answer in answers[diagnosis.finding.formula] for edit in answer.edits] if diagnosis.finding else []
    )
    return diagnosis, proposed, Counter(edit.generator for edit in edits if isinstance(edit, _TaggedEdit))


def _prediction(seed, number):
    kernel = FAULTY[number]
    diagnosis, proposed, won = _counted_diagnosis(draw(kernel, seed, 1).case)
    outcome = diagnosis.verdict
    if outcome == "defect":
        outcome = "predicts" if predicts(diagnosis.finding.formula, draw(kernel, seed, 2)) else "mispredicts"
    return outcome, proposed, won


def _print_generators(proposed, won):
    names = dict.fromkeys(_name(generator) for stage in _STAGES.values() for generator in stage)
    print(f"  {'generator':34}{'proposed':>10}{'won':>6}")
    for name in sorted(names, key=lambda name: -won[name]):
        print(f"  {name:34}{proposed[name]:>10,}{won[name]:>6}")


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
        outcomes, proposed, won = zip(*pool.map(functools.partial(_prediction, first), range(0, len(FAULTY), share)))
        _judge(run, "every faulty kernel's finding predicts fresh inputs", names, outcomes, {"predicts"})
    _print_generators(sum(proposed, Counter()), sum(won, Counter()))
