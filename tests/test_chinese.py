"""The Chinese catalogue is whole, and its sentences join well."""

import re
import string

import catalogues
import pytest

from workbench.messages import later, listed, tr


def placeholders(text):
    """With their formats. Those with % are argparse's."""
    fields = {tuple(parts) for _, *parts in string.Formatter().parse(text) if parts[0] is not None}
    return fields | set(re.findall(r"%(?:\(\w+\))?[sr]", text))


def test_every_message_is_translated_and_no_translation_is_obsolete():
    templates, translated = catalogues.templates().keys(), catalogues.translations().keys()
    assert not templates - translated, "run `make translations`, and fill in the empty entries of workbench/locale/zh"
    assert not translated - templates, "run `make translations` to remove these"


def test_a_translation_has_the_placeholders_of_its_template():
    for template, text in catalogues.translations().items():
        english = template[1] if isinstance(template, tuple) else template
        assert placeholders(text) == placeholders(english), english


@pytest.mark.parametrize("text", ["{count} %s", "{total:,} %s", "{count:,}"])
def test_a_changed_placeholder_is_noticed(text):
    assert placeholders(text) != placeholders("{count:,} %s")


def test_a_space_stays_only_beside_latin_text(chinese):
    def narrowed(subject):
        return tr("{subject} passes through {target}", subject=subject, target="float32")

    assert narrowed("x") == "x 经 float32 中转"
    assert narrowed(tr("the result")) == "结果经 float32 中转"
    assert narrowed("我的 张量") == "我的 张量经 float32 中转"
    assert listed(["x > 1", "y 连续", "原地调用"], later(" and ")) == "x > 1 且 y 连续且原地调用"
    assert listed(["有误。", "x 为 {0}。"], later(" ")) == "有误。x 为 {0}。"
