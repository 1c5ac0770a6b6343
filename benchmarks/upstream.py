"""Judge the goldens of real TTK rows as if a kernel had written them. None should be accused.

This runs the plugins in the source trees that you name, such as checkouts of ops-nn and ops-math. Each runs in a worker
with limits on time and memory, the smallest rows first. A plugin that opens a connection or starts a program is
not run.
"""

import argparse
import ast
import csv
import json
import math
import multiprocessing
import os
import re
import signal
import sys
import tempfile
import time
import warnings
from collections import Counter, defaultdict
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from pathlib import Path

import numpy as np

import workbench as wb
from workbench.formula.primitives.convert import convert
from workbench.formula.program import formula_of
from workbench.readers.formats.ttk.plugin import files_for
from workbench.trace.run import attempt_for

REACHES_OUT = re.compile(r"^\s*(import|from) +(socket|subprocess)\b", re.MULTILINE)
NUMBER = re.compile(r"(?<![\w.-])\d+(?![\w.])")
FORBIDDEN = ("socket.connect", "socket.bind", "socket.getaddrinfo", "subprocess.Popen", "os.system")
FULL_SOLVER = ("formula", "trace", "partial trace")


def arguments(argv):
    parser = argparse.ArgumentParser("python -m benchmarks upstream", description=__doc__)
    parser.add_argument("trees", nargs="+", type=Path, metavar="TREE")
    parser.add_argument("--rows", type=int, help="of each table, chosen at random (default: all)")
    parser.add_argument("--elements", type=int, default=100_000, help="the most in a row's tensors (default: 100,000)")
    parser.add_argument("--least", type=int, default=0, metavar="ELEMENTS", help="leave out rows with fewer")
    parser.add_argument("--shorten", action="store_true", help="run larger rows with their longest axes shortened")
    parser.add_argument("--only", default="", metavar="PATTERN", help="only tables whose path matches")
    parser.add_argument("--seconds", type=int, default=60, help="the most processor time for a row (default: 60)")
    parser.add_argument("--gigabytes", type=int, default=4, help="the most memory for the worker (default: 4)")
    parser.add_argument("--no-catalogue", action="store_true", help="judge every row by its plugin alone")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--json", type=Path, metavar="FILE", help="add a line for each row, and skip the rows it has")
    return parser.parse_args(argv)


def confine(gigabytes, folder):
    import resource

    def refuse(event, _):
        if event in FORBIDDEN:
            raise PermissionError(f"a plugin may not use {event}")

    resource.setrlimit(resource.RLIMIT_DATA, (gigabytes << 30, gigabytes << 30))
    os.chdir(folder)
    sys.dont_write_bytecode = True
    sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    warnings.simplefilter("ignore")
    sys.addaudithook(refuse)


def judge(entry, seconds, no_catalogue):
    """Runs in the worker, which either timer ends."""
    signal.setitimer(signal.ITIMER_PROF, seconds)
    signal.alarm(20 * seconds)  # for a plugin that waits
    try:
        case = entry.load()
    except Exception as error:
        return {"outcome": "does not load", "why": str(error.__cause__ or error)}
    outputs = {name: output for name, output in case.outputs.items() if output.golden is not None}
    if not outputs:
        return {"outcome": "does not load", "why": "the plugin gives no golden"}
    case = case.replace(outputs=outputs)
    storages = {}
    for name, output in outputs.items():
        storages[name] = np.zeros(output.storage_size, output.dtype) if output.before is None else output.before.copy()
        output.over(storages[name])[...] = convert(output.golden, output.dtype)
    if no_catalogue and case.reference:
        case = case.replace(op=None)
    # Whatever a reference computes is permitted, so it would hide a mistake in the catalogue.
    case = case.with_inputs().with_results(
        storages, undumped=(), reference=None if formula_of(case) else case.reference
    )
    try:
        found = wb.diagnose(case, budget=1, progress=False)
    except Exception as error:
        return {"outcome": "raises", "why": repr(error)}
    untraced = attempt_for(case).reason if found.evidence == "reference function" else ""
    return {"outcome": found.verdict, "evidence": found.evidence, "why": found.summary, "untraced": untraced}


def assets_of(table):
    return next((folder / "assets" for folder in table.parents if folder.name == "tests"), table.parent)


def elements(case):
    return sum(math.prod(tensor.shape) for tensor in (*case.tensors.values(), *case.outputs.values()))


def shortened(entry, args, folder):
    """The row with its longest axes cut until it fits. Equal lengths stay equal, and keep their last partial tile."""
    cells, table = ast.literal_eval(entry.spec), Path(entry.path)
    shapes = [column for column in cells if re.search("shapes$|^stc_(ori_)?(in|out)puts$", column)]
    lengths = {int(word) for column in shapes for word in NUMBER.findall(cells[column])}
    copy = Path(folder, table.parent.name, table.name)  # a table's folder may name its chip
    copy.parent.mkdir(exist_ok=True)
    for tile in (1 << power for power in range(24, 0, -1)):
        new = {n: tile + n % tile for n in lengths if n >= 2 * tile}
        last_indexes = {n - 1: cut - 1 for n, cut in new.items()}
        changes = dict.fromkeys([*shapes, "attributes"], new) | {"input_data_ranges": last_indexes | new}
        row = {column: with_numbers(text, changes.get(column, {})) for column, text in cells.items()}
        with copy.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([row, row.values()])
        entry = wb.cases(copy, plugin=assets_of(table), seed=args.seed)[0]
        if elements(entry.outline()) <= args.elements:
            break
    return entry


def with_numbers(text, changes):
    return NUMBER.sub(lambda word: str(changes.get(int(word[0]), word[0])), text)


def survey(table, args):
    """Each row of a table: its entry, whether the catalogue has its formula, and whether its plugin may run."""
    assets = assets_of(table)
    try:
        entries = wb.cases(table, plugin=assets, seed=args.seed)
    except wb.InputError:
        return
    for entry in entries:
        files = files_for(entry.op, assets) if entry.op and assets.is_dir() else []
        row = {"table": str(table), "name": entry.name, "op": entry.op, "plugin": str(files[0]) if files else ""}
        try:
            outline = (entry.outline or entry.load)()
            safe = not any(REACHES_OUT.search(file.read_text("utf-8", "replace")) for file in files)
            row |= {
                "formula": formula_of(outline) is not None,
                "elements": elements(outline),
                "usable": bool(files) and safe,
            }
        except wb.InputError as error:
            row |= {"unreadable": str(error)}
        yield entry, row


def chosen(surveyed, args):
    """The usable rows to try, the smallest first, so that a run that is stopped early leaves the largest."""
    picked, most = [], math.inf if args.shorten else args.elements
    for table in surveyed:
        usable = [(entry, row) for entry, row in table if row.get("usable") and args.least <= row["elements"] <= most]
        picked += [usable[number] for number in np.random.default_rng(args.seed).permutation(len(usable))[: args.rows]]
    return sorted(picked, key=lambda pair: pair[1]["elements"])


class Worker:
    def __init__(self, args, folder):
        self.args, self.folder, self.pool = args, folder, None
        self.context = multiprocessing.get_context("forkserver")
        # Importing these takes longer than most rows do, so a new process inherits them.
        self.context.set_forkserver_preload([__name__, "torch", "torch._dynamo", "tensorflow"])

    def outcome(self, entry):
        is_new = self.pool is None
        self.pool = self.pool or ProcessPoolExecutor(1, self.context, confine, (self.args.gigabytes, self.folder))
        try:
            found = self.pool.submit(judge, entry, self.args.seconds, self.args.no_catalogue).result()
        except BrokenExecutor:
            self.stop()
            return {"outcome": "over the limits", "why": "its worker was ended"}
        if "evidence" in found or is_new:
            return found
        self.stop()  # an earlier plugin may be to blame, as when it turns off TensorFlow's eager mode
        return self.outcome(entry)

    def stop(self):
        if self.pool:
            self.pool.shutdown()
        self.pool = None


def sweep(picked, args, folder):
    """Add its outcome to each row, from the journal if that has it."""
    journal = args.json or Path(folder, "rows.jsonl")
    journal.touch()
    done = {(row["table"], row["name"]): row for row in map(json.loads, journal.read_text().splitlines())}
    worker = Worker(args, folder)
    for entry, row in picked:
        if earlier := done.get((row["table"], row["name"])):
            row |= earlier
            continue
        started = time.monotonic()
        row["shortened"] = row["elements"] > args.elements
        try:
            row |= worker.outcome(shortened(entry, args, folder) if row["shortened"] else entry)
        except wb.InputError as error:
            row |= {"outcome": "cannot be shortened", "why": str(error)}
        with journal.open("a") as file:
            print(json.dumps(row | {"seconds": round(time.monotonic() - started, 2)}), file=file)
    worker.stop()


def share_with_full_solver(rows):
    """Rows that were not tried count as the tried ones of their table did. With none tried, they count as untraced."""
    tables = defaultdict(list)
    for row in rows:
        if row.get("formula") is False and row["plugin"]:
            tables[row["table"], row["op"]].append(row)
    traced = 0.0
    for members in tables.values():
        tried = [row.get("evidence") in FULL_SOLVER for row in members if "outcome" in row]
        traced += len(members) * sum(tried) / max(len(tried), 1)
    return sum(row.get("formula", False) for row in rows) / len(rows), traced / len(rows)


def report(rows):
    tried = [row for row in rows if "outcome" in row]
    accused = [row for row in tried if row["outcome"] in ("defect", "unexplained")]
    failed = [row for row in tried if "evidence" not in row]
    undecided = [row for row in tried if row["outcome"] == "undecided"]
    for title, listed in (("Not judged", failed), ("Undecided", undecided), ("Accused", accused)):
        print(f"\n== {title}: {len(listed)} rows")
        for row in listed:
            print(f"  {Path(row['table']).name} {row['name']}: {row['outcome']}: {row['why'][-200:]}")
    print("\n== Not traced")
    for (op, why), count in Counter((row["op"], row["untraced"]) for row in tried if row.get("untraced")).items():
        print(f"  {op}, {count} rows: {why[:200]}")
    unreadable = sum("unreadable" in row for row in rows)
    print(f"\n== {len(rows):,} rows, of which {unreadable:,} cannot be read and {len(tried):,} were tried")
    print(f"  {sum(row.get('shortened', False) for row in tried):,} of those were shortened")
    for (evidence, outcome), count in sorted(Counter((r.get("evidence", "-"), r["outcome"]) for r in tried).items()):
        print(f"  {count:6,}  {evidence:20}{outcome}")
    ran = {row["plugin"] for row in tried if row.get("evidence") not in (None, "formula")}
    untraced = {row["plugin"] for row in tried if row.get("untraced")}
    print(f"{len(ran - untraced)} of the {len(ran)} plugins that were the only reference were traced on every row.")
    formulas, traces = share_with_full_solver(rows)
    print(f"The full solver gets {formulas:.1%} of all rows by a formula, and an estimated {traces:.1%} by a trace.")
    return int(bool(accused))


def main(argv):
    args = arguments(argv)
    tables = sorted(table.resolve() for tree in args.trees for table in tree.rglob("*.csv"))
    surveyed = [list(survey(table, args)) for table in tables if re.search(args.only, str(table))]
    rows = [row for table in surveyed for _, row in table]
    if not rows:
        sys.exit("no TTK table was found; name the root of a source tree")
    picked = chosen(surveyed, args)
    print(f"{len(picked):,} rows to try, of {sum(bool(row['plugin']) for row in rows):,} with a plugin", flush=True)
    with tempfile.TemporaryDirectory(prefix="workbench-upstream-") as folder:
        sweep(picked, args, folder)
    return report(rows)
