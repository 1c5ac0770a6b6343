"""A failing case that stands alone.

    python THIS_FILE                    shows the recorded failure
    python THIS_FILE FILE.py:FUNCTION   runs a kernel on it; the exit status is 1 while it still fails

The kernel gets the inputs as keywords. It writes into a parameter `out`, or returns its results.
It fails if a result is wrong, if it writes outside an output's view, or if it changes an input.
A kernel that works in place on dense tensors must do so on views too, whatever it returns.
"""

import base64
import copy
import importlib
import inspect
import json
import runpy
import sys
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

RECORD = "{}"
GUARD_BYTES = 4096  # on each side of every storage
GUARD_VALUE = 0xFE


def load(text: str, dtype: Any) -> np.ndarray:
    if isinstance(dtype, str) and not hasattr(np, dtype):
        dtype = getattr(importlib.import_module("ml_dtypes"), dtype)
    return np.frombuffer(zlib.decompress(base64.b64decode(text)), dtype).copy()


def view(storage: np.ndarray, entry: dict) -> np.ndarray:
    strides = [step * storage.itemsize for step in entry["strides"]]
    start = 0 if 0 in entry["shape"] else entry["offset"] * storage.itemsize
    return np.ndarray(entry["shape"], storage.dtype, storage.view(np.uint8), start, strides)


class GuardedStorage:
    """A storage between two guard bands, which show a write outside it."""

    def __init__(self, entry: dict) -> None:
        self.before = load(entry["data"], entry["dtype"])
        band = bytes([GUARD_VALUE]) * GUARD_BYTES
        self.memory = bytearray(band + self.before.tobytes() + band)
        self.values = np.frombuffer(self.memory, self.before.dtype, self.before.size, GUARD_BYTES)

    # not a message: this script cannot import the translations
    def damage(self, name: str, written: list[dict]) -> Iterator[str]:
        """`written` holds the views that the kernel may write."""
        if set(self.memory[:GUARD_BYTES] + self.memory[-GUARD_BYTES:]) != {GUARD_VALUE}:
            yield f"{name}: the kernel wrote outside the storage"
        bits = f"u{self.values.itemsize}"
        changed = self.values.view(bits) != self.before.view(bits)
        for entry in written:
            view(changed, entry)[...] = False
        if changed.any():
            yield f"{name}: storage element {changed.argmax()} was changed, and is not part of an output"


def grouped(call: dict, values: dict) -> dict:
    """The members of each tensor list, gathered under the list's name."""
    owners = {member: name for name, members in call["lists"].items() for member in members}
    result: dict = {}
    for name, value in values.items():
        if name in owners:
            result.setdefault(owners[name], []).append(value)
        else:
            result[name] = value
    return result


def flattened(results: Any) -> list:
    if isinstance(results, list | tuple):
        return [leaf for member in results for leaf in flattened(member)]
    return [] if results is None else [results]


def named(call: dict, results: Any, outputs: dict) -> dict:
    """What the kernel returned, by output. Results for in-place outputs may be left out."""
    if isinstance(results, dict):
        results = [results[name] for name in grouped(call, outputs) if name in results]
    results = flattened(results)
    fresh = [name for name, entry in call["outputs"].items() if entry["storage"] not in call["tensors"]]
    return dict(zip(fresh if len(results) == len(fresh) else outputs, results, strict=True))


def store(name: str, result: Any, output: np.ndarray) -> None:
    if np.squeeze(result).shape != np.squeeze(output).shape:
        # not a message
        raise ValueError(f"{name} has shape {output.shape}, but the result has shape {np.shape(result)}")
    output[...] = np.reshape(result, output.shape)


def run(kernel: Callable, call: dict) -> tuple[dict[str, GuardedStorage], dict]:
    """The storages as the kernel left them, and the results that it returned."""
    storages = {name: GuardedStorage(entry) for name, entry in call["storages"].items()}
    tensors = {name: view(storages[name].values, entry) for name, entry in call["tensors"].items()}
    outputs = {name: view(storages[entry["storage"]].values, entry) for name, entry in call["outputs"].items()}
    scalars = {name: tuple(value) if isinstance(value, list) else value for name, value in call["scalars"].items()}
    inputs = grouped(call, tensors | scalars)
    parameters = inspect.signature(kernel).parameters
    targets = grouped(call, outputs)
    given = {name: target for name, target in targets.items() if name in parameters and name not in inputs}
    if "out" in parameters and "out" not in inputs | given:
        given = {"out": tuple(targets.values()) if len(targets) > 1 else next(iter(targets.values()))}
    switches = call["switches"]
    if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters.values()):
        switches = {name: value for name, value in switches.items() if name in parameters}
    results = kernel(**inputs, **given, **switches)
    return storages, {} if given else named(call, results, outputs)


def written_in_place(kernel: Callable, call: dict) -> Iterator[str]:
    """The outputs that the kernel both returns and writes itself."""
    try:
        storages, results = run(kernel, call)
    except Exception:  # a kernel need not take dense tensors
        return
    for name, result in results.items():
        entry = call["outputs"][name]
        storage = storages[entry["storage"]]
        left = storage.values.tobytes()
        store(name, result, view(storage.values, entry))
        if storage.before.tobytes() != left == storage.values.tobytes():
            yield name


def wrong_values(name: str, entry: dict, answer: dict, storage: np.ndarray) -> Iterator[str]:
    actual = view(storage, entry).ravel()
    keys = ("expected", "lowest", "highest", "recorded")
    expected, lowest, highest, recorded = (load(answer[key], actual.dtype) for key in keys)
    a, right, low, high, old = (each.astype(np.longdouble) for each in (actual, expected, lowest, highest, recorded))
    accepted = (low <= a) & (a <= high) | np.isnan(a) & np.isnan(right)
    accepted &= ~load(answer["signed"], bool) | (np.signbit(a) == np.signbit(right))
    accepted |= load(answer["unknown"], bool)
    # Some defects are smaller than the accepted range. Then the total error must be well below the recorded one.
    if answer["within_range"] and accepted.all():
        error, recorded_error = (np.nan_to_num(abs(each - right), posinf=0) for each in (a, old))
        if error.sum() > recorded_error.sum() / 2:
            accepted = error == 0
    places = view(np.arange(storage.size), entry).ravel()
    for number in np.flatnonzero(~accepted)[:8]:
        yield f"{name}: storage element {places[number]} is {actual[number]}, expected {expected[number]}"


def problems(kernel: Callable, record: dict) -> Iterator[str]:
    for earlier in record["earlier"]:
        run(kernel, earlier)
    call = record["call"]
    storages, results = run(kernel, call)
    results = copy.deepcopy(results)  # the kernel may use their memory again
    own = set(written_in_place(kernel, record["dense"])) if results and record["dense"] else set()
    for name, entry in call["outputs"].items():
        if name in results and name not in own:
            store(name, results[name], view(storages[entry["storage"]].values, entry))
        yield from wrong_values(name, entry, record["answers"][name], storages[entry["storage"]].values)
    for name, storage in storages.items():
        yield from storage.damage(name, [entry for entry in call["outputs"].values() if entry["storage"] == name])


def recorded_problems(record: dict) -> Iterator[str]:
    for name, entry in record["call"]["outputs"].items():
        storage = GuardedStorage(record["call"]["storages"][entry["storage"]]).values
        answer = record["answers"][name]
        view(storage, entry)[...] = load(answer["recorded"], storage.dtype).reshape(entry["shape"])
        yield from wrong_values(name, entry, answer, storage)


def main() -> int:
    record = json.loads(RECORD)
    print(*record["about"], sep="\n")
    if len(sys.argv) == 1:
        print(*recorded_problems(record), "fails", sep="\n")
        return 1
    file, _, function = sys.argv[1].rpartition(":")
    kernel = runpy.run_path(file)[function]
    for _ in range(record["tries"]):
        if found := list(problems(kernel, record)):
            print(*found, "fails", sep="\n")
            return 1
    print("passes")
    return 0


if __name__ == "__main__":
    with np.errstate(all="ignore"):
        sys.exit(main())
