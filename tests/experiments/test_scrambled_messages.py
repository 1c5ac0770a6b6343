"""No conclusion depends on the text of a message, so a translation cannot change one."""

import functools
import gettext
import hashlib
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from workbench.backends import Emulator, Fault
from workbench.examples import lost_write_back, race, strided_mul
from workbench.messages import translated_by


class Scrambled(gettext.NullTranslations):
    def __init__(self, text_for):
        super().__init__()
        self.gettext = text_for

    def ngettext(self, singular, plural, count):
        return self.gettext(plural)


CATALOGUES = {
    "all the same": Scrambled(lambda template: "?"),
    "each its hash": Scrambled(lambda template: hashlib.sha256(template.encode()).hexdigest()[:12]),
}


@pytest.fixture(params=CATALOGUES)
def catalogue(request):
    return CATALOGUES[request.param]


def dumped(formula, inputs, device):
    x = inputs["x"]
    return device.run(wb.Case(formula, inputs, wb.Output.blank(x.dtype, x.shape))).case, device


def scalar():
    x = np.random.default_rng(0).integers(-99, 99, 24, np.int32)
    return dumped("x * s", {"x": x, "s": 16777217}, Emulator(Fault(replace={"s": "int32(float32(s))"})))


def tail():
    x = np.random.default_rng(0).standard_normal(75, np.float32)
    return dumped("-x", {"x": x}, Emulator("where(position(-1) < size(-1) // 32 * 32, right, unwritten)"))


FAILURES = {
    "scalars": scalar,
    "layout": lambda: (lost_write_back.case(), lost_write_back.device()),
    "shape": tail,
    "history": lambda: (race.stale_case(), race.stale_device()),
    "chance": lambda: (race.case(), race.device()),
}


def investigated(suspect):
    return wb.investigate(*FAILURES[suspect](), runs=200, max_elements=2000)


in_english = functools.cache(investigated)


def conclusions(found):
    smallest = found.minimal
    return {
        "outcome": found.outcome,
        "rule": found.rule and (found.rule.clauses, found.rule.confirmed),
        "depends on": found.depends_on,
        "chain": [(link.suspect, link.status) for link in found.chain],
        "probes": [(seen.experiment, seen.outcome) for seen in found.observations],
        "finding": found.diagnosis.finding and found.diagnosis.finding.formula,
        "smallest tensors": [(t.shape, t.strides, t.offset, t.storage.tobytes()) for t in smallest.tensors.values()],
        "smallest scalars": smallest.scalars,
    }


@pytest.mark.parametrize("suspect", FAILURES)
def test_an_investigation_comes_to_the_same_conclusions(suspect, catalogue):
    english = in_english(suspect)
    assert suspect in english.depends_on
    with translated_by(catalogue):
        scrambled = investigated(suspect)
    assert scrambled.summary != english.summary
    assert conclusions(scrambled) == conclusions(english)


def test_a_rule_that_was_saved_as_english_text_still_opens(catalogue, tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "saved" / "investigation_0_1.zip", tmp_path)
    with translated_by(catalogue):
        found = wb.load_investigation(tmp_path)
    assert str(found.rule) == "fails when abs(s) > 16777216"


def test_a_fitted_routing_rule_stays_a_formula(catalogue):
    def fitted():
        return wb.study_routes(strided_mul.slow_cases()[1], backend=strided_mul.ModelledMul(), sweep=16).rule

    with translated_by(catalogue):
        scrambled = fitted()
    assert scrambled and scrambled == fitted()


@pytest.fixture(scope="module")
def campaign(tmp_path_factory):
    """The first third of the example, which holds one of its two failures."""
    folder = wb.write_campaign(tmp_path_factory.mktemp("scrambled") / "campaign")
    for table in folder.glob("*.csv"):
        table.write_text("".join(table.read_text().splitlines(keepends=True)[:34]))
    for dump in sorted((folder / "dump").iterdir())[33:]:
        shutil.rmtree(dump)
    return folder


def triaged(folder):
    with ThreadPoolExecutor(1) as executor:  # a worker process would not have the catalogue
        return wb.triage(folder, executor=executor, budget=120)


triaged_in_english = functools.cache(triaged)


def verdicts_and_groups(result):
    groups = [
        (group.kind, group.names, group.explanation.mechanisms, group.separation.blamed, group.separation.cleared)
        for group in result.groups
    ]
    return [outcome.verdict for outcome in result.outcomes], groups


def test_a_triage_gives_the_same_verdicts_and_groups(campaign, catalogue, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    english = triaged_in_english(campaign)
    with translated_by(catalogue):
        scrambled = triaged(campaign)
    assert scrambled.groups[0].separation.rule != english.groups[0].separation.rule
    assert verdicts_and_groups(scrambled) == verdicts_and_groups(english)
