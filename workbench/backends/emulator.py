"""An emulated device: the right formula, with faults that switch on under stated conditions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from workbench.backends.base import NO_SWITCHES, Backend, Refusal, Run, Switches
from workbench.backends.memory import as_run, prefilled
from workbench.case import Case
from workbench.errors import InputError
from workbench.formula.evaluation.emulate import run_emulated
from workbench.formula.parse import expression, parse
from workbench.formula.program import bind, expected, format_program
from workbench.formula.tree import Node, Program, substitute, variable, walk
from workbench.messages import tr

Settings = Mapping[str, Any]


@dataclass(frozen=True)
class Fault:
    """One departure from the right formula. Faults that fire together are applied in order.

    Besides the case's inputs, the texts may use
      right                 the result without this fault, so that one fault fits every operator
      tile, lane, core      an output element's tile, its place in that tile, and the core that runs the tile
      tiles, tile_size, cores
      raced                 true in one tile, drawn anew at each call
      last_x                what the argument `x` held after the previous call, repeated or cut to fit; 0 at first
    """

    formula: str | Callable[[Case, Settings], str] = "right"
    when: Callable[[Case, Settings], Any] = lambda case, switches: True
    op: str | tuple[str, ...] = ()  # the operators (or formulas) that have it; all by default
    replace: Mapping[str, str] = field(default_factory=dict)  # parts of the formula: {"s": "int32(float32(s))"}
    chance: float = 1.0
    refuse: str = ""  # refuse the case with this message instead
    log: str = ""

    def __post_init__(self) -> None:
        for text in (self.formula, *self.replace, *self.replace.values()):
            if isinstance(text, str):
                parse(text)

    def applies(self, case: Case, settings: Settings) -> bool:
        operators = (self.op,) if isinstance(self.op, str) else self.op
        return (not operators or case.op in operators or case.formula in operators) and bool(self.when(case, settings))


class Emulator(Backend):
    """`Emulator()` is a correct device, and `Emulator("x * float32(s)")` always computes that formula.

    `cost` models a run's time in seconds, and `log` gives the lines that the device would print.
    """

    emulated = True

    def __init__(
        self,
        *faults: Fault | str,
        switches: Switches = NO_SWITCHES,
        tile: int = 256,
        cores: int = 8,
        seed: int = 0,
        cost: Callable[[Case, Settings], float] | None = None,
        log: Callable[[Case, Settings], str] | None = None,
        name: str = "emulator",
    ) -> None:
        if min(tile, cores) < 1:
            raise InputError(tr("tile={tile} and cores={cores} must both be at least 1", tile=tile, cores=cores))
        self.faults = [Fault(fault) if isinstance(fault, str) else fault for fault in faults]
        self.switches = switches
        self.tile = tile
        self.cores = cores
        self.seed = seed
        self.cost = cost
        self.log = log
        self.name = name
        self._random = np.random.default_rng(seed)
        self._last: dict[str, np.ndarray] = {}

    def run(self, case: Case, **switches: Any) -> Run:
        settings = self.settings(switches)
        firing = [f for f in self.faults if f.applies(case, settings) and self._random.random() < f.chance]
        log = [self.log(case, settings)] if self.log else []
        log += [fault.log for fault in firing if fault.log]
        if refusals := [fault.refuse for fault in firing if fault.refuse]:
            return Run("refused", case, refusals[0], log="\n".join(log))
        try:
            storages = self._compute(prefilled(case), firing, settings)
        except InputError as error:
            return Refusal.of(case, error)
        origin = {"time": tr("a cost model, not a measurement")} if self.cost else {}
        result = as_run(case, storages, self, **origin)
        self._last = {name: np.array(value.array) for name, value in (result.tensors | result.outputs).items()}
        return Run("ok", result, seconds=self.cost(case, settings) if self.cost else None, log="\n".join(log))

    def _compute(self, case: Case, faults: Iterable[Fault], settings: Settings) -> dict[str, np.ndarray]:
        right = expected(case) or dict.fromkeys(case.outputs, variable("right"))
        device = case
        for fault in faults:
            text = fault.formula if isinstance(fault.formula, str) else fault.formula(case, settings)
            if any("last_" in part for part in (text, *fault.replace.values())):
                device = self._with_stale_buffers(case)
            edits = [(_bind_each(device, old), _bind_each(device, new)) for old, new in fault.replace.items()]
            for name, tree in _bind_each(device, text).items():
                edited = substitute(right[name], {old[name]: new[name] for old, new in edits})
                tree = tree if "right" in case.inputs else substitute(tree, {variable("right"): edited})
                right[name] = substitute(tree, self._words(case, name))
        if variable("right") in walk(*right.values()) and "right" not in case.inputs:
            raise InputError(tr("the operator {op!r} is not in the catalogue; give the emulator a formula", op=case.op))
        outputs = run_emulated(device, format_program(device, right), seed=self.seed).outputs
        return {name: np.asarray(output.storage) for name, output in outputs.items()}

    def _words(self, case: Case, output: str) -> dict[Node, Node]:
        tiles = max(-(-case.outputs[output].size // self.tile), 1)
        tile = f"position() // {self.tile}"
        words = {
            "tile": tile,
            "lane": f"position() % {self.tile}",
            "core": f"{tile} // {-(-tiles // self.cores)}",  # each core takes a run of neighbouring tiles
            "raced": f"{tile} == {self._random.integers(tiles)}",
            "tiles": tiles,
            "tile_size": self.tile,
            "cores": self.cores,
        }
        return {variable(word): expression(str(text)) for word, text in words.items() if word not in case.inputs}

    def _with_stale_buffers(self, case: Case) -> Case:
        stale = {
            f"last_{name}": np.resize(self._last.get(name, np.zeros(1, value.dtype)), value.shape)
            for name, value in (case.tensors | case.outputs).items()
        }
        lists = {f"last_{name}": tuple(f"last_{member}" for member in members) for name, members in case.lists.items()}
        return case.replace(inputs=stale | case.inputs, lists=lists | case.lists)


def _bind_each(case: Case, text: str) -> Program:
    """Like `bind`, except that a bare expression stands for every output."""
    program: Program = {}
    for group in case.grouped(case.outputs):
        outputs = {name: case.outputs[name] for name in case.lists.get(group, (group,))}
        program |= bind(case.replace(outputs=outputs), text)
    return program
