"""Where experiments run: one case, one backend, a budget of runs and the record of every probe."""

from __future__ import annotations

import dataclasses
import functools
import re
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.backends import Backend, Run, opened
from workbench.case import Case
from workbench.errors import InputError
from workbench.experiments.chain import Status
from workbench.experiments.features import Feature, measure_data, measure_outline
from workbench.experiments.judge import CANNOT_FAIL, FAILS, NOT_TESTED, PASSES, Suspected, judge, shows
from workbench.experiments.recipe import Recipe, Space
from workbench.experiments.rule import SHOWS
from workbench.formula.program import expected

if TYPE_CHECKING:
    import pandas as pd

RUNS = 500
FINDING = "finding"  # measured like a suspect: whether the diagnosed defect would show
_MOST_HANGS = 4


@dataclass
class Observation:
    experiment: str
    change: str  # from the case that the experiment started with
    outcome: str  # "fails", "passes", "cannot fail", "not tested", "refused", "crashed" or "timed out"
    differing: int = 0  # output elements that are not the correctly rounded result
    elements: int = 0
    note: str = ""
    suspect: str = ""  # set where nothing else changed
    factor: str = ""  # the size, stride or scalar that a sweep moved
    setting: float | None = None


@dataclass(eq=False)
class Probe:
    seen: Observation
    failed: bool | None  # like the case under investigation; None where the run says nothing either way
    recipe: Recipe | None = None
    weak: bool = False
    retested: bool = False
    features: dict[Feature, float] = field(default_factory=dict)
    measured: set[str] = field(default_factory=set)

    @staticmethod
    def planned(recipe: Recipe) -> Probe:
        return Probe(Observation("", "", NOT_TESTED), None, recipe)


@dataclass(frozen=True)
class FailedProbe:
    """Enough to run a probe again, after the investigation has been saved."""

    name: str
    recipe: Recipe
    earlier: tuple[Recipe, ...] = ()  # calls to make first


class OutOfRuns(Exception):
    pass


class Lab:
    def __init__(
        self,
        case: Case,
        backend: Backend,
        *,
        runs: int = RUNS,
        seed: int = 0,
        switches: Mapping[str, Any] | None = None,
        progress: Callable[[Observation], object] | None = None,
    ) -> None:
        if runs < 1 or seed < 0:
            raise InputError(f"runs={runs} must be at least 1, and seed={seed} at least 0")
        if expected(case) is None:
            raise InputError(f"{case.name}: nothing says what is right; give a formula, a reference or a golden")
        if unrecorded := [name for name, scalar in case.scalars.items() if scalar.value is None and case.lost]:
            raise InputError(f"{case.name}: the dump lacks the scalar {unrecorded[0]}; give it a value to run the case")
        self.case, self.backend, self.seed, self.progress = case, backend, seed, progress
        self.switches = dict(backend.switches_for(case))
        settings = backend.settings({name: values[0] for name, values in self.switches.items()} | dict(switches or {}))
        self.space = Space(case, {name: settings[name] for name in [*self.switches, *(switches or {})]})
        self.dimensions = {
            n: (*axes[0], len(case.tensors[axes[0][0]].shape)) for n, axes in self.space.dimensions.items()
        }
        self.anchor = self.space.original  # what experiments vary; the planner moves it to a plainer failing case
        self.limit, self.runs, self.experiment = runs, 0, ""
        self.probes: list[Probe] = []
        self.failures: dict[str, FailedProbe] = {}  # each recipe once
        self.symptom, self.refusal = FAILS, ""  # the outcome that counts as this failure
        self.suspected: Suspected | None = None
        self.watched = {*list(case.tensors)[:3], *self.space.indexes}  # the inputs whose values a rule may be about
        self.recorded = bool(getattr(backend, "recorded", False))  # answers come in batches, from a board elsewhere
        self.garbage = False  # the wrong values vary, though the failure does not
        self.tries = 1  # runs before a probe counts as a pass, where failure is a matter of chance
        self.prelude: Callable[[Recipe], list[Recipe]] | None = None  # the earlier calls that the failure needs
        self.conclusions: dict[str, tuple[Status, str]] = {}  # by suspect, where counting passes does not settle it
        self.boundaries: dict[str, tuple[float, float]] = {}  # by factor: a passing setting and its failing neighbour
        self.last: Run | None = None

    def random(self, purpose: str) -> np.random.Generator:
        """A stream of its own, so that one experiment's length does not change the next one's cases."""
        return np.random.default_rng([self.seed, zlib.crc32(purpose.encode())])

    def run(self, case: Case, switches: Mapping[str, Any], backend: Backend | None = None) -> Run:
        hangs = sum(probe.seen.outcome == "timed out" for probe in self.probes)
        if self.runs >= self.limit or hangs >= _MOST_HANGS * (3 if self.symptom == "timed out" else 1):
            raise OutOfRuns
        self.runs += 1
        self.last = (backend or self.backend).run(case, **switches)
        return self.last

    def observe(self, run: Run, change: str, recipe: Recipe | None = None, **labels: Any) -> Probe:
        outcome, differing, note, weak = judge(run, self.suspected)
        elements = sum(output.size for output in run.case.outputs.values())
        seen = Observation(self.experiment, change, outcome, differing, elements, note, **labels)
        probe = Probe(seen, self.failure(outcome, note), recipe, weak)
        self.probes.append(probe)
        if self.progress:
            self.progress(seen)
        return probe

    def failure(self, outcome: str, note: str) -> bool | None:
        if outcome == self.symptom and (outcome != "refused" or gist(note) == self.refusal):
            return True
        # Where the failure is a refusal or a crash, any run that finishes is free of it.
        return False if outcome == PASSES or outcome in (FAILS, CANNOT_FAIL) and self.symptom != FAILS else None

    def rerun(self, change: str, **labels: Any) -> Probe:
        """The case itself, byte for byte."""
        return self.observe(self.run(self.case, self.anchor.switches), change, **labels)

    def probe(self, recipe: Recipe | None, change: str, **labels: Any) -> Probe | None:
        """Run a recipe; None if the formula or the size limit does not allow it."""
        if recipe is None or self.space.outline(recipe) is None:
            return None
        case = self.space.build(recipe)
        # One pass is enough to implicate a suspect, so under chance it has to be far past luck.
        decides = self.tries > 1 and labels.get("suspect") not in (None, "shape")
        for attempt in range(self.tries * (1 + decides), 0, -1):
            self.precede(recipe, self.prelude)
            run = self.run(case, recipe.switches)
            if attempt == 1 or judge(run, self.suspected).outcome != PASSES:
                break
        if labels.get("suspect") == "memory" and run.status == "ok" and not same_start(case, run.case):
            run = Run("refused", case, "this backend cannot set what the output holds beforehand")
        probe = self.observe(run, change, recipe, **labels)
        if probe.failed:
            earlier = tuple(self.prelude(recipe)) if self.prelude else ()
            self.failures.setdefault(repr(recipe), FailedProbe(change, recipe, earlier))
        return probe

    def precede(self, recipe: Recipe, prelude: Callable[[Recipe], list[Recipe]] | None) -> None:
        for earlier in prelude(recipe) if prelude else ():
            self.run(self.space.build(earlier), earlier.switches)

    def fails(self, recipe: Recipe | None, change: str, **labels: Any) -> bool | None:
        probe = self.probe(recipe, change, **labels)
        return probe.failed if probe else None

    def skip(self, change: str, why: str, outcome: str = CANNOT_FAIL, **labels: Any) -> None:
        """Record a probe that is not worth a run."""
        self.probes.append(Probe(Observation(self.experiment, change, outcome, note=why, **labels), None))

    def bisect(
        self, factor: str, passing: int, failing: int, fails: Callable[[int], bool | None], step: int = 1
    ) -> None:
        """Narrow to a passing setting and its failing neighbour. Steps of `step` first keep the failing residue."""
        if self.recorded and abs(failing - passing) > 1:
            return  # each step would be a trip to the board; the rule's batches close in instead
        for stride in dict.fromkeys((step, 1)):
            while (steps := (abs(failing - passing) - 1) // stride) > 0:
                middle = failing + (steps + 1) // 2 * stride * (1 if passing > failing else -1)
                if (outcome := fails(middle)) is None:
                    return
                passing, failing = (passing, middle) if outcome else (middle, failing)
        self.boundaries[factor] = passing, failing

    def features(self, probe: Probe, suspects: Iterable[str]) -> dict[Feature, float]:
        """Measured on demand, since most investigations never need a pass over the data."""
        assert probe.recipe
        if not probe.features and (outline := self.space.outline(probe.recipe)):
            probe.features = measure_outline(outline, self.dimensions)
        if needed := {"values", "memory", FINDING}.intersection(suspects) - probe.measured:
            case = self.space.build(probe.recipe)
            probe.features |= measure_data(case, needed, self.watched)
            if self.suspected and FINDING in needed:
                # A failure is taken on trust; a rule that leans on this is then tested on cases measured beforehand.
                probe.features[SHOWS] = bool(probe.failed) or shows(case, self.suspected)
            probe.measured |= needed
        return probe.features

    def changes(self, suspect: str) -> list[Probe]:
        return [probe for probe in self.probes if probe.seen.suspect == suspect]

    def matters(self, suspect: str) -> bool:
        """Whether changing only this has made the failure go away."""
        return any(probe.failed is False and not probe.weak for probe in self.changes(suspect))

    @property
    def pending(self) -> int:
        return sum(p.seen.outcome == NOT_TESTED and p.seen.note.startswith("pending") for p in self.probes)


def same_start(asked: Case, ran: Case) -> bool:
    pairs = ((asked.outputs[name].before, output.before) for name, output in ran.outputs.items())
    return all(a is None or b is None or a.tobytes() == b.tobytes() for a, b in pairs)


def gist(message: str) -> str:
    """A refusal without the numbers that differ from case to case."""
    return re.sub(r"[\d\W]+", " ", message).strip()


def table(observations: Sequence[Observation]) -> pd.DataFrame:
    import pandas as pd

    columns = [column.name for column in dataclasses.fields(Observation)]
    return pd.DataFrame([vars(seen) for seen in observations], columns=columns)


class Experiment:
    """Makes a function of a `Lab` callable alone: `experiment(case, backend)` returns its probes as a table."""

    def __init__(self, name: str, function: Callable[..., object]) -> None:
        self.name, self.function = name, function
        functools.update_wrapper(self, function)
        del self.__wrapped__  # type: ignore[attr-defined]

    def on(self, lab: Lab, *arguments: Any, **options: Any) -> Any:
        lab.experiment = self.name
        return self.function(lab, *arguments, **options)

    def __call__(
        self,
        case: Case,
        backend: Any,
        *arguments: Any,
        runs: int = RUNS,
        seed: int = 0,
        switches: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> pd.DataFrame:
        with opened(backend) as device:
            lab, stopped = Lab(case, device, runs=runs, seed=seed, switches=switches), ""
            try:
                self.on(lab, *arguments, **options)
            except (OutOfRuns, KeyboardInterrupt) as stop:
                stopped = "out of runs" if isinstance(stop, OutOfRuns) else "interrupted"
                lab.skip("the remaining probes", stopped, NOT_TESTED)
        result = table([probe.seen for probe in lab.probes])
        result.attrs |= {"boundaries": lab.boundaries, "conclusions": lab.conclusions, "emulated": device.emulated}
        return result.drop(
            columns=["experiment", "suspect", *(["factor", "setting"] if result.setting.isna().all() else [])]
        )


def experiment(name: str) -> Callable[[Callable[..., object]], Experiment]:
    return functools.partial(Experiment, name)
