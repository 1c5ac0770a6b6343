"""TTK's plugins: goldens as reference functions, and input generators. Only files that the user names are run."""

from __future__ import annotations

import functools
import pkgutil
import random
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from workbench.case import Case, Output, Tensor
from workbench.compare.standards import standard_named
from workbench.errors import InputError
from workbench.formula.catalogue.arguments import TENSOR_ORDER
from workbench.formula.primitives.convert import convert
from workbench.formula.program import formula_of
from workbench.messages import tr
from workbench.python_file import run_file
from workbench.readers.device_layouts import channels_first
from workbench.readers.entry import Options, flattened, numbered
from workbench.readers.files.elements import element_type
from workbench.readers.formats.ttk import notes
from workbench.readers.formats.ttk.build import Builder, first_members
from workbench.readers.formats.ttk.cells import Cells
from workbench.readers.formats.ttk.plugin_call import (
    as_array,
    as_logical,
    as_ttk_holds,
    as_we_hold,
    called,
    positional_names,
    uses_torch,
)
from workbench.readers.formats.ttk.row import Slot, Spec, TtkRow
from workbench.trace.numpy.watch import followed

_DECLARATION = re.compile(r"^__(?:golden|input|spec)__\b.*?(?=^\w|\Z)", re.MULTILINE | re.DOTALL)
_run_once = functools.cache(lambda path, modified: run_file(path))


@functools.cache
def _declarations(folder: Path) -> dict[Path, str]:
    files = sorted(file for file in folder.rglob("[!_]*.py") if file.is_file())
    return {file: "".join(_DECLARATION.findall(file.read_text("utf-8", "replace"))) for file in files}


def files_for(op: str, path: Path) -> list[Path]:
    """The named file or, of a folder, the files that declare something for the operator. None of them is run."""
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise InputError(tr("{path}: no such file or folder; name the plugin's golden.py, or its folder", path=path))
    return [file for file, text in _declarations(path).items() if f'"{op}"' in text or f"'{op}'" in text]


@dataclass(frozen=True)
class Plugin:
    """The plugin of one row. As a function, it takes the case's inputs as keywords and gives its outputs by name."""

    path: Path
    row: TtkRow
    names: tuple[str, ...] = ()  # of the row's inputs in the case, if they are not x0, x1, ...

    def _declared(self, attribute: str, table: str = "") -> Any:
        """An attribute of the operator's class in `__spec__`, or else the function that a table names."""
        row = self.row
        files = [_run_once(file, file.stat().st_mtime_ns) for file in files_for(row.op, self.path)]
        specs = [names.get((names.get("__spec__") or {}).get(row.op, "")) for names in files]
        functions = [names.get(names.get(table, {}).get(row.mode, {}).get(row.op, "")) for names in files]
        found = next(filter(None, [*(getattr(spec, attribute, None) for spec in specs), *functions]), None)
        return pkgutil.resolve_name(found) if isinstance(found, str) else found

    @property
    def golden(self) -> Callable[..., Any]:
        if not callable(golden := self._declared("golden", "__golden__")):
            message = tr(
                "{path}: declares no {mode} golden for {op}; add it to __golden__ or __spec__",
                path=self.path,
                mode=self.row.mode,
                op=self.row.op,
            )
            raise InputError(message)
        return golden

    def _tensors(self, inputs: dict[str, Any]) -> list[Any]:
        names = self.names or [f"x{number}" for number in range(len(self.row.inputs))]
        owns = [slot.members[0].own if slot.members else "" for slot in self.row.inputs]
        return [as_ttk_holds(inputs.get(name), uses_torch(self.row), own) for name, own in zip(names, owns)]

    def __call__(self, /, **inputs: Any) -> dict[str, Any]:
        row = self.row
        results, _ = called(followed(self.golden), row, self._tensors(inputs), inputs)
        if row.returns:  # the table does not describe what an e2e call returns
            return numbered("y", flattened(results))
        return {
            name: as_we_hold(as_logical(value, spec), element_type(spec.dtype), spec.own)
            for (name, spec), value in _paired(numbered("y", row.outputs), results)
        }

    def _defined_inputs(self) -> list[str]:
        """The names in the operator's definition, if the plugin lies in its source tree. Goldens mostly repeat them."""
        files = [folder / "op_host" / f"{self.row.op}_def.cpp" for folder in self.path.absolute().parents[:3]]
        text = next((file.read_text("utf-8", "replace") for file in files if file.is_file()), "")
        return list(dict.fromkeys(re.findall(r'\bInput\("(\w+)"\)', text))) or positional_names(self.golden)

    def with_valid_inputs(self, case: Case, seed: int) -> Case:
        """Drawn inputs as TTK goes on to change them: by an attribute of the same name, then by the generator."""
        inputs = dict(case.inputs)
        for number, name in enumerate(self._defined_inputs() if self.row.mode == "kernel" else ()):
            tensor, stated = case.tensors.get(f"x{number}"), np.asarray(self.row.attributes.get(name))
            if tensor and stated.dtype.kind in "biuf" and stated.size == tensor.size:
                inputs[f"x{number}"] = _holding(tensor, stated)
        case = case.replace(inputs=inputs)
        if (generator := self._declared("customize_inputs", "__input__")) is None:
            return case
        given = _arguments(case)
        with _seeded(seed), _blaming(self.path):
            results, tensors = called(generator, self.row, self._tensors(given), given)
        # An aclnn generator changes its arguments in place.
        results = tensors if results is None or self.row.mode != "kernel" else results
        for (name, spec), value in _paired({f"x{n}": slot for n, slot in enumerate(self.row.inputs)}, results):
            tensor = case.tensors[name]
            values = as_array(as_logical(value, spec), tensor.dtype, spec.own)
            if not values.shape and all(output.inplace != name for output in case.outputs.values()):
                tensor = Tensor.of(np.zeros((), tensor.dtype))  # the golden may insist on a scalar
            inputs[name] = _holding(tensor, values)
        return case.replace(inputs=inputs)

    def with_expectations(self, case: Case) -> Case:
        """The case with the plugin's standard, and with its golden where none was dumped."""
        dtype = next(iter(case.outputs.values())).dtype.name
        tolerance = dict((self._declared("tolerance") or {}).get(dtype, {}))
        if "standard" in tolerance and tolerance["standard"] != "cross_check":
            case = case.replace(standard={"name": standard_named(tolerance.pop("standard"))} | tolerance)
        if "scalars" in case.lost or any(output.golden is not None for output in case.outputs.values()):
            return case
        with _blaming(self.path):
            results = self(**_arguments(case))
        outputs = dict(case.outputs)
        for name in outputs.keys() & results.keys():
            output, golden = outputs[name], as_array(results[name], outputs[name].dtype)
            fits = golden.size == output.size > 0 or golden.shape == output.shape
            if not fits and self.row.mode == "kernel" and not (case.has_run or output.inplace):
                output = Output.blank(output.dtype, golden.shape)  # as TTK does, whatever the row says
            if golden.size != output.size:
                message = tr(
                    "{path}: the golden gives {name} the shape {shape}, and the row {stated}; correct one of them",
                    path=self.path,
                    name=name,
                    shape=golden.shape,
                    stated=output.shape,
                )
                raise InputError(message)
            outputs[name] = replace(output, golden=golden.reshape(output.shape))
        return case.replace(outputs=outputs)

    def as_only_reference(self, case: Case) -> Case:
        """For an operator with no formula: the inputs take the golden's names, and only what it gives is judged."""
        given = {name: output for name, output in case.outputs.items() if output.golden is not None} or case.outputs
        missing = [name for name in case.outputs if name not in given]
        lists = {name: members for name, members in case.lists.items() if not set(members) & set(missing)}
        case = case.replace(outputs=given, lists=lists, undumped=(*case.undumped, *missing))
        names = self._input_names(case)
        return _renamed(case, names).replace(reference=replace(self, names=tuple(names.values())))

    def _input_names(self, case: Case) -> dict[str, str]:
        row = self.row
        plain = [f"x{number}" for number in range(len(row.inputs))]
        names = positional_names(self.golden)
        if row.mode == "aclnn":
            names = [name for name in names if name not in row.attributes]
        taken = {*case.outputs, *case.lists} - set(plain)
        names = [f"{name}_in" if name in taken or re.fullmatch(r"y\d*", name) else name for name in names]
        leading = list(row.order[: len(plain)]) in ([], plain)
        fits = row.mode != "e2e" and leading and len(names) >= len(plain)
        return dict(zip(plain, names if fits else plain))


def with_plugin(builder: Builder, table: Path, options: Options, provenance: dict[str, str]) -> Case:
    """The builder's case with the plugin as its reference."""
    row = replace(builder.row, attributes=_chip(builder.cells, table) | builder.row.attributes)
    plugin = Plugin(Path(str(options.plugin)).expanduser(), row)
    _ = plugin.golden  # a plugin that lacks one is refused, even if the golden was dumped
    case = builder.as_stated().replace(provenance=provenance)
    if not builder.dump.inputs:
        case = plugin.with_valid_inputs(case, options.seed)
    case = plugin.with_expectations(case)
    turned = channels_first(case, builder.orders)
    described = options.formula or options.op or options.reference or builder.cells.text(notes.COLUMN)
    if not described and formula_of(turned) is None:
        return plugin.as_only_reference(first_members(case))
    is_turned = any(value is not case.inputs[name] for name, value in turned.tensors.items())
    return first_members(turned).replace(reference=None if is_turned else plugin)


def _paired(slots: dict[str, Slot], results: Any) -> list[tuple[tuple[str, Spec], Any]]:
    """Each tensor's name and description, with what the plugin gave for it. Lists may come nested or flat."""
    places = [place for prefix, slot in slots.items() for place in slot.named(prefix).items() or [(prefix, None)]]
    if len(results := flattened(results)) < len(places):  # nothing stands for an omitted tensor
        places = [(name, spec) for name, spec in places if spec]
    return [((name, spec), value) for (name, spec), value in zip(places, results) if spec and value is not None]


def _chip(cells: Cells, table: Path) -> dict[str, str]:
    """The chip as TTK names it to a plugin: the one that ran the row, or the only one that the row is for."""
    named = cells.text("soc") or cells.text("soc_series") or ("Ascend950" if "arch35" in table.parts else "")
    chips = [] if "-" in named else re.findall(r"((Ascend(?:950|910_9\d|\d+[BP]?))\w*)", named)
    return dict(zip(("full_soc_version", "short_soc_version"), chips[0])) if len(chips) == 1 else {}


def _renamed(case: Case, names: dict[str, str]) -> Case:
    """An attribute that has the name of a tensor only stood for that tensor, so it goes."""
    names = names | {
        member: names[name] + member.removeprefix(name) for name in names for member in case.lists.get(name, ())
    }
    tensors = {names[name]: tensor for name, tensor in case.tensors.items()}
    order = " ".join(names.get(name, name) for name in case.provenance.get(TENSOR_ORDER, "").split())
    return case.replace(
        inputs=tensors | {name: value for name, value in case.scalars.items() if name not in names.values()},
        outputs={name: replace(out, inplace=names.get(out.inplace or "")) for name, out in case.outputs.items()},
        carried={names.get(name, name): dtype for name, dtype in case.carried.items()},
        lists={names.get(name, name): tuple(names.get(m, m) for m in members) for name, members in case.lists.items()},
        provenance=case.provenance | ({TENSOR_ORDER: order} if order else {}),
    )


def _arguments(case: Case) -> dict[str, Any]:
    return case.grouped({name: x.array if isinstance(x, Tensor) else x.value for name, x in case.inputs.items()})


def _holding(tensor: Tensor, values: np.ndarray) -> Tensor:
    values = convert(values, tensor.dtype)
    if values.size != tensor.size:
        return Tensor.of(np.array(values, order="C"))
    tensor = replace(tensor, storage=tensor.storage.copy())
    tensor.array[...] = values.reshape(tensor.shape)
    return tensor


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Generators draw from the libraries' shared state."""
    torch = sys.modules.get("torch")
    states = np.random.get_state(), random.getstate()
    with torch.random.fork_rng(devices=[]) if torch else nullcontext():
        np.random.seed(seed % 2**32)
        random.seed(seed)
        if torch:
            torch.default_generator.manual_seed(seed)
        try:
            yield
        finally:
            np.random.set_state(states[0])
            random.setstate(states[1])


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):
            yield
    except Exception as error:
        message = tr("{path}: the plugin raised {error}; check it on this case", path=path, error=repr(error))
        raise InputError(message) from error
