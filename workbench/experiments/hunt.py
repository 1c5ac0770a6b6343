"""`hunt`: from one example, search for a call that fails, and investigate it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.case import Case, Output, Tensor
from workbench.case.dtypes import kind_of, widen
from workbench.check.output_dtype import lost_in_dtype
from workbench.errors import InputError
from workbench.experiments.cases.axes import alike_axes
from workbench.experiments.cases.example import as_the_kernel_returns, example_case
from workbench.experiments.cases.spec import CaseSpec
from workbench.experiments.cases.stress import StressCases
from workbench.experiments.cases.value_classes import in_domain
from workbench.experiments.chain import Link
from workbench.experiments.investigate import call_of, investigated, started
from workbench.experiments.investigation import Investigation, spelled
from workbench.experiments.judge import CANNOT_FAIL, FAILS, NOT_TESTED, PASSES, flat, flat_wrong, judge
from workbench.experiments.planner import Planner
from workbench.experiments.probes import CRASHED, REFUSED, TIMED_OUT, Observation, Probe, ProbeLog
from workbench.experiments.runner import OutOfRuns, Runner
from workbench.experiments.suspects.preconditions import PreconditionFinder, kept_in_words
from workbench.formula.evaluation.emulate import emulate
from workbench.formula.primitives.convert import convert
from workbench.messages import clauses, later, listed, tr, tr_count
from workbench.solve.diagnose import diagnose
from workbench.solve.diagnosis import Diagnosis

HUNT_RUNS = 300
_LARGE = 1e4  # stands in for an infinity or a NaN
_SEARCHED = ("shape", "values", "layout", "scalars", "memory")


def hunt(
    kernel: Any,
    reference: Callable[..., Any] | str | None,
    inputs: Mapping[str, Any] | Case,
    *,
    runs: int = HUNT_RUNS,
    seed: int = 0,
    generate: Callable[..., Mapping[str, Any]] | None = None,
    max_elements: int | None = None,
    control: Any = None,
    progress: Callable[[Observation], object] | None = None,
) -> Investigation:
    """Vary the example's sizes, values and layouts until the kernel fails, then shrink, diagnose and investigate that.

    `kernel` is a function or any backend, and `reference` a function or a formula. The options are `investigate`'s.
    The outcome is "reproduced", or "passes" with what was covered in the chain.
    """
    case = example_case(reference, inputs)
    options = {"runs": runs, "seed": seed, "generate": generate, "max_elements": max_elements, "control": control}
    with started(case, kernel, progress, **options) as runner:
        found = _Search(runner).result()
    return replace(found, call=call_of("hunt", [spelled(kernel), spelled(reference), "inputs"], options))


class _Search:
    def __init__(self, runner: Runner) -> None:
        self._failure: Case | None = None
        self._caveats: list[str] = []
        self._runs = runner.limit
        self._runner = replace(runner, experiment=later("hunt"), limit=max(2 * runner.limit // 3, 2))
        self._log = runner.log
        self._too_long: dict[str, int] = {}  # by dimension, a length that Triton's interpreter gave up on
        self._wraps = False  # an integer output could not hold what the reference gave
        self._diagnosis: Diagnosis | None = None  # of the failure, or until then of the example

    def result(self) -> Investigation:
        try:
            self._search()
        except OutOfRuns:
            self._caveats.append(tr("the search stopped before it had tried every size, value and layout"))
        except KeyboardInterrupt:
            return replace(self._without_a_failure(), outcome="not reproduced", interrupted=True)
        return self._investigation() if self._failure else self._without_a_failure()

    def _search(self) -> None:
        kernel_writes = self._run_the_example()
        if self._failure:
            return
        valid = self._runner.builder.valid
        if not valid.control:
            self._runner = self._runner.keeping(replace(valid, tied_axes=alike_axes(self._runner.case)))
        self._runner = self._runner.keeping(PreconditionFinder(self._runner).find())
        cases = StressCases(self._runner.builder, written=kernel_writes, slow=self._log.interpreted)
        self._runner = replace(self._runner, baseline=cases.base)
        seen = {repr(None)}
        for suspect, choices in cases:
            for spec in choices:
                if repr(spec) in seen and spec or self._answers(spec, suspect):
                    seen.add(repr(spec))
                    break
            if self._failure:
                return
        random = self._runner.random_cases("hunt", matter=())
        for _ in range(self._runs):
            if self._log.runs < self._runs // 2 and not self._failure:
                self._answers(random.neighbour(cases.base, ["shape"]), "shape")

    def _run_the_example(self) -> bool:
        """Returns whether the kernel writes into outputs that it is given."""
        runner = self._runner
        run = runner.run(runner.case, runner.baseline.switches)
        if run.status == REFUSED or run.pending:
            raise InputError(tr("the kernel does not run the example: {why}", why=run.message))
        if (case := as_the_kernel_returns(runner.case, run)) is not runner.case:
            self._runner = runner = runner.keeping(runner.builder.valid, case)
            run = runner.run(case, runner.baseline.switches)
        if runner.builder.valid.control and not runner.control_passes(runner.case):
            raise InputError(tr("the control does not pass the example; give a kernel that is known to be right"))
        probe = runner.record(run, judge(run), tr("the example"))
        self._diagnosis = diagnose(run.case) if run.status == "ok" else None
        if self._diagnosis is None or self._diagnosis.verdict in ("defect", "unexplained") or probe.wrote_outside:
            self._failure = run.case
        self._log.first_failure = None
        return not run.returned

    def _answers(self, spec: CaseSpec | None, suspect: str) -> bool:
        """Run the case if it is a valid call. Returns whether the kernel took it."""
        runner = self._runner
        if spec is None or any(spec.sizes[name] >= n for name, n in self._too_long.items()):
            return False
        if not runner.builder.accepts(spec) or not in_domain(runner.builder, spec, special_too=True):
            return False
        probe = runner.probe(spec, suspect=suspect)
        if probe and probe.seen.outcome == REFUSED and self._log.last_run and self._log.last_run.interpreted:
            longer = {name: n for name, n in spec.sizes.items() if n > runner.baseline.sizes[name]}
            if len(longer) == 1:
                self._too_long |= longer
        if probe and probe.seen.outcome in (FAILS, CRASHED):
            self._confirm(probe, self._log.last_case)
        if probe and probe.seen.outcome == PASSES and (why := lost_in_dtype(self._log.last_case)):
            probe.seen.outcome = NOT_TESTED
            probe.seen.add_note(why)
            self._wraps |= bool(np.isfinite(flat(self._log.last_case)).all())  # a float would have overflowed
        return probe is not None and probe.seen.outcome not in (REFUSED, NOT_TESTED)

    def _confirm(self, probe: Probe, case: Case) -> None:
        if probe.seen.outcome == CRASHED:
            self._failure, self._diagnosis = case, None
        elif not probe.wrote_outside and _only_spreads_nan_less(case):
            probe.seen.outcome = PASSES
        elif (diagnosis := diagnose(case)).verdict in ("defect", "unexplained") or probe.wrote_outside:
            self._failure, self._diagnosis = case, diagnosis
        else:
            probe.seen.outcome = PASSES if diagnosis.verdict == "correct" else NOT_TESTED
            probe.seen.add_note(diagnosis.summary)

    def _investigation(self) -> Investigation:
        assert self._failure
        runner = self._runner.keeping(self._runner.builder.valid, self._failure)
        log = ProbeLog(self._log.on_probe, runs=self._log.runs)
        runner = replace(runner, log=log, limit=max(self._runs, log.runs + 1), experiment="")
        example_fails = len(self._log.probes) == 1
        found = investigated(Planner(runner, self._diagnosis, found_by=self._log.probes[-1].seen.suspect))
        before = [replace(probe.seen, suspect="") for probe in self._log.probes]
        how = tr("the example passes; the first failure was with {change}", change=before[-1].change)
        caveats = found.caveats if example_fails else [how, *found.caveats]
        return replace(found, observations=before + found.observations, caveats=caveats)

    def _without_a_failure(self) -> Investigation:
        runner = self._runner
        counts = Counter(probe.seen.outcome for probe in self._log.probes if probe.seen.experiment == "hunt")
        passes = counts.pop(PASSES, 0) + counts.pop(CANNOT_FAIL, 0)
        parts = [tr_count("{count} case passes", "{count} cases pass", passes), *_tallies(counts)]
        left_open = counts[TIMED_OUT] or self._wraps or self._log.hazards
        decided = self._diagnosis is not None and self._diagnosis.verdict == "correct" and not left_open
        return Investigation(
            case=self._diagnosis.case if self._diagnosis else runner.case,
            backend=runner.backend_name,
            outcome="passes" if decided and passes > 1 else "not reproduced",
            summary=tr("no failure was found: {counts}", counts=listed(parts)),
            diagnosis=self._diagnosis,
            chain=[self._coverage(suspect) for suspect in _SEARCHED if self._log.changing(suspect)],
            observations=[probe.seen for probe in self._log.probes],
            emulated=runner.backend.emulated,
            seed=runner.seed,
            runs=self._log.runs,
            caveats=[*self._caveats, *self._not_covered(), *kept_in_words(runner.builder)],
        )

    def _coverage(self, suspect: str) -> Link:
        probes = self._log.changing(suspect)
        passed = [probe for probe in probes if probe.seen.outcome == PASSES]
        others = Counter(probe.seen.outcome for probe in probes if probe not in passed)
        parts: list[str] = [tr_count("{count} case passes", "{count} cases pass", len(passed)), *_tallies(others)]
        if suspect == "shape" and passed:
            for name, own in self._runner.baseline.sizes.items():
                lengths = [own, *(probe.spec.sizes[name] for probe in passed if probe.spec)]
                parts.append(tr("{name} from {low:,} to {high:,}", name=name, low=min(lengths), high=max(lengths)))
        return Link(suspect, tr("hunt"), clauses(*parts), "ruled out" if passed else "not tested")

    def _not_covered(self) -> Iterator[str]:
        yield from self._log.hazards
        yield from self._log.caveats
        yield tr("the dtypes and the number of axes stayed as in the example")
        builder = self._runner.builder
        varied = {axis for axes in builder.axes.values() for axis in axes}
        axes = [(name, axis) for name, tensor in builder.case.tensors.items() for axis in range(len(tensor.shape))]
        if fixed := [f"{name}.shape[{axis}]" for name, axis in axes if (name, axis) not in varied]:
            yield tr("these lengths could not be varied: {axes}", axes=listed(fixed))
        for outcome in (REFUSED, TIMED_OUT, NOT_TESTED):
            if probe := next(
                (each for each in self._log.probes if each.seen.outcome == outcome and each.seen.suspect), None
            ):
                yield tr("not every case gave an answer, such as {probe}", probe=probe.seen.in_words())


def _tallies(counts: Counter) -> list[str]:
    return [tr("{count} {outcome}", count=count, outcome=tr(outcome)) for outcome, count in counts.items()]


def _only_spreads_nan_less(case: Case) -> bool:
    """A reference multiplies a NaN by the zeros of a mask, and a kernel that skips them does better.

    Such results are right whatever numbers stand in place of the NaNs and infinities.
    """
    wrong = flat_wrong(case)
    if not np.isnan(flat(case, emulate(case))[wrong]).all() or not np.isfinite(flat(case)[wrong]).all():
        return False
    return not any(flat_wrong(_with_finite_inputs(case, nan))[wrong].any() for nan in (_LARGE, -_LARGE))


def _with_finite_inputs(case: Case, nan: float) -> Case:
    floats = {name: tensor for name, tensor in case.tensors.items() if kind_of(tensor.dtype) == "float"}
    finite = {}
    for name, tensor in floats.items():
        values = np.nan_to_num(widen(tensor.array), nan=nan, posinf=_LARGE, neginf=-_LARGE)
        finite[name] = Tensor.of(convert(values, tensor.dtype, saturate=True))
    outputs = {name: Output.blank(y.dtype, y.shape).holding(y.array.ravel()) for name, y in case.outputs.items()}
    return case.replace(inputs=case.inputs | finite, outputs=outputs)
