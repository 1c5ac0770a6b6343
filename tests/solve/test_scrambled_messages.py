"""No verdict or finding depends on the words of a message."""

import gettext

import pytest
from kernels import FAULTY
from kernels.prediction import draw
from kernels.sound import corrupted_case, sound_case

import workbench as wb
from workbench.messages import translated_by


class Meaningless(gettext.NullTranslations):
    def gettext(self, message):
        return "?"

    def ngettext(self, singular, plural, count):
        return "?"


def conclusion(case):
    diagnosis = wb.diagnose(case)
    findings = [finding for finding in (diagnosis.finding, diagnosis.partial, *diagnosis.alternatives) if finding]
    causes = [[(cause.mechanism, cause.sound) for cause in finding.causes] for finding in findings]
    formulas = [finding.formula for finding in findings]
    return diagnosis.verdict, formulas, causes, diagnosis.ruled_out, len(diagnosis.clues), len(diagnosis.next_steps)


def assert_unchanged(case):
    with translated_by(Meaningless()):
        assert set(wb.diagnose(case, budget=0).summary) == {"?"}
        scrambled = conclusion(case)
    assert scrambled == conclusion(case)


@pytest.mark.parametrize("kernel", FAULTY[::5], ids=lambda kernel: kernel.name)
def test_a_defect(kernel):
    assert_unchanged(draw(kernel, kernel.seed, 1).case)


@pytest.mark.parametrize("seed", range(4))
def test_a_correct_and_a_damaged_output(seed):
    assert_unchanged(sound_case(seed))
    assert_unchanged(corrupted_case(seed))
