"""An investigation as a folder: the record as JSON, and each case as a case folder."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_type_hints

import numpy as np

from workbench.case import Case, Scalar
from workbench.case.dtypes import dtype_named
from workbench.case.folder import inside, read_folder
from workbench.errors import MAX_HEADER_BYTES, InputError, blaming
from workbench.experiments.cases.builder import CaseBuilder
from workbench.experiments.fix.regression import rebuilt
from workbench.experiments.saved_version_1 import upgrade
from workbench.formula.evaluation.emulate import emulate
from workbench.formula.program import formula_of
from workbench.messages import later, tr
from workbench.trace.saved import save

if TYPE_CHECKING:
    from cattrs import Converter

    from workbench.experiments.investigation import Investigation


VERSION = 2
MANIFEST = "investigation.json"
_MOST_BUILT_BYTES = 256 << 20


def _converter() -> Converter:
    from cattrs.preconf.json import make_converter

    converter = make_converter(detailed_validation=False)
    converter.register_unstructure_hook(np.dtype, lambda dtype: dtype.name)
    converter.register_structure_hook(np.dtype, lambda name, _: dtype_named(name))
    converter.register_structure_hook(Scalar, lambda entry, _: Scalar.of(entry["value"], entry["dtype"]))
    # A whole number stays one, since a float cannot hold every int64.
    converter.register_structure_hook(float, lambda value, _: value if isinstance(value, int) else float(value))

    # cattrs does not resolve the postponed annotations of a named tuple.
    def named_tuple(members: list, kind: Any) -> Any:
        return kind(*map(converter.structure, members, get_type_hints(kind).values()))

    converter.register_structure_hook_func(lambda kind: hasattr(kind, "_fields"), named_tuple)
    return converter


def write_record(found: Investigation, folder: Path) -> None:
    savable = found.valid_calls.without_functions(found.case)
    if _has_only_a_function(found.case) or savable is not found.valid_calls:
        found = dataclasses.replace(_with_built_failures(found), valid_calls=savable)
    places = {id(case): place for place, case in reversed(list(_cases(found)))}
    written: set[str] = set()

    def write_case(case: Case) -> str:
        place = places.setdefault(id(case), f"other/{len(places)}")
        if place not in written:
            written.add(place)
            save(_with_golden(case) if _has_only_a_function(case) else case, folder / place)
        return place

    converter = _converter()
    converter.register_unstructure_hook(Case, write_case)
    entries = {"version": VERSION, **converter.unstructure(found)}
    text = json.dumps(entries, indent=1, default=lambda number: number.item())
    (folder / MANIFEST).write_text(text + "\n", encoding="utf-8")


def _cases(found: Investigation) -> Iterator[tuple[str, Case]]:
    """The cases that a user may look for, with the names of their folders."""
    yield "case", found.case
    if found.minimal:
        yield "minimal", found.minimal
    for number, each in enumerate(found.regression):
        yield f"regression/{number}", each.case


def _has_only_a_function(case: Case) -> bool:
    return case.reference is not None and not formula_of(case)


def _with_golden(case: Case) -> Case:
    """A reference function cannot be saved, so its results are."""
    right = emulate(case)
    outputs = {name: dataclasses.replace(out, golden=out.over(right[name].data)) for name, out in case.outputs.items()}
    return case.replace(outputs=outputs)


def _with_built_failures(found: Investigation) -> Investigation:
    """Failed probes cannot be rebuilt without the reference function, so they are saved whole, up to a limit."""
    builder = CaseBuilder(found.case, found.switches, found.valid_calls)
    built = list(found.built_failures)
    left = []
    size = 0
    for failure in found.failures:
        if size < _MOST_BUILT_BYTES and (each := rebuilt(builder, failure)):
            built.append(each)
            size += sum(t.storage.nbytes for case in (each.case, *each.earlier) for t in case.tensors.values())
        else:
            left.append(failure)
    return dataclasses.replace(found, built_failures=built, failures=left)


def read_record(path: str | Path, kind: type[Investigation], reference: Callable[..., Any] | None) -> Investigation:
    from cattrs.errors import CattrsError

    manifest = Path(path) / MANIFEST if Path(path).is_dir() else Path(path)

    def read_case(name: str) -> Case:
        case = read_folder(inside(manifest.parent, name, tr("the investigation's folder")))
        return case.replace(reference=reference) if reference else case

    converter = _converter()
    converter.register_structure_hook(Case, lambda name, _: read_case(name))
    with blaming(manifest):
        if manifest.stat().st_size > MAX_HEADER_BYTES:
            raise InputError(
                tr("is larger than {size} MiB; it is not a saved investigation", size=MAX_HEADER_BYTES >> 20)
            )
        try:
            entries = json.loads(manifest.read_bytes())
            version = entries.pop("version")
            if version == 1:
                upgrade(entries, read_case)
            elif version != VERSION:
                template = later("has version {version} and this workbench reads version {own}; upgrade it")
                raise InputError(tr(template, version=version, own=VERSION))
            return converter.structure(entries, kind)
        except InputError:
            raise
        except (CattrsError, ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
            raise InputError(tr("is not a saved investigation ({error}); save it again", error=repr(error))) from error
