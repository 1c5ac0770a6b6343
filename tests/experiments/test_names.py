"""Conclusions depend neither on what the arguments are called nor on how a feature is worded."""

import numpy as np
import pytest

import workbench as wb
from workbench.rules.properties import PROPERTIES


def investigated(tensor, scalar):
    def kernel(out, **inputs):
        x, s = inputs[tensor], inputs[scalar]
        out[...] = x.astype(np.float64) * (s if x.flags.c_contiguous else abs(s))

    x = np.random.default_rng(0).standard_normal((50, 2)).astype(np.float32)[:, 0]
    case = wb.Case(f"{tensor} * {scalar}", {tensor: x, scalar: -2.5}, wb.Output.blank("float32", x.shape))
    return wb.investigate(case, kernel, runs=300, max_elements=2000)


def conclusions(found):
    clauses = [[(each.feature.key, *each[1:]) for each in clause] for clause in found.rule.clauses]
    return found.depends_on, clauses, [link.status for link in found.chain], [s.outcome for s in found.observations]


@pytest.fixture(scope="module")
def plain():
    found = investigated("x", "s")
    assert found.depends_on == ("layout", "scalars") and found.rule.confirmed
    return conclusions(found)


def test_renaming_the_inputs_changes_nothing(plain):
    assert conclusions(investigated("broadcast_contiguous_offset", "accumulate_a_zero")) == plain


def test_rewording_every_feature_changes_nothing(plain, monkeypatch):
    for key, own in PROPERTIES.items():
        monkeypatch.setitem(PROPERTIES, key, own._replace(words="?", opposite="?"))
    assert conclusions(investigated("x", "s")) == plain
