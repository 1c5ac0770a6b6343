"""The choice of language changes the words, and nothing that a program reads."""

import base64
import gettext
import json
import os
import re
import shutil
import string
import subprocess
import sys
import unicodedata

import catalogues
import pytest

import workbench as wb
from workbench import demo, messages
from workbench.campaign import workers
from workbench.cli import main
from workbench.examples import lost_write_back, narrowed_scalar
from workbench.present.document import Document, Figure, Grid, Text

HAN = re.compile("[\u4e00-\u9fff]")


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "en"),
        ({"LANG": "zh_CN.UTF-8"}, "zh"),
        ({"LANG": "zh_CN.UTF-8", "LC_ALL": "C"}, "en"),
        ({"LANG": "de_DE", "LC_MESSAGES": "zh_SG"}, "zh"),
        ({"LANG": "en_US", "LANGUAGE": "zh_CN:en"}, "zh"),
        ({"LC_ALL": "zh_CN", "WORKBENCH_LANG": "en"}, "en"),
    ],
)
def test_the_default_is_the_locale(monkeypatch, settings, expected):
    monkeypatch.setattr(os, "environ", settings)
    assert messages.language() == expected


@pytest.mark.parametrize(("name", "word"), [("en", "defect"), ("zh", "缺陷")])
def test_only_chinese_loads_the_catalogue(name, word):
    code = "import sys; from workbench.messages import tr; print(ascii(tr('defect')), 'babel' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], env=os.environ | {"WORKBENCH_LANG": name}, capture_output=True)
    assert done.stdout.decode().split() == [ascii(word), str(name == "zh")]


def test_the_flag_changes_no_key_verdict_or_status(chinese, tmp_path, capsys):
    path = str(wb.save(demo.narrowed_scalar_measured(), tmp_path / "case"))
    results = {}
    for name in ("en", "zh"):
        assert main(["diagnose", path, "--json", "--lang", name]) == 1
        results[name] = json.loads(capsys.readouterr().out)
        assert (results[name]["verdict"], results[name]["finding"]["causes"][0]["mechanism"]) == (
            "defect",
            "narrowed scalar",
        )
        assert bool(HAN.search(results[name]["summary"])) == (name == "zh")
    assert results["en"].keys() == results["zh"].keys()
    assert main(["--lang=zh", "diagnose", path]) == 1
    assert capsys.readouterr().out.startswith("缺陷")
    with pytest.raises(SystemExit):
        main(["diagnose", "--help", "--lang", "zh"])
    assert capsys.readouterr().out.startswith("用法：workbench diagnose ")
    assert main(["diagnose", path, "--lang", "fr"]) == 2


def test_workers_use_the_same_language(chinese, tmp_path):
    wb.save(demo.narrowed_scalar_measured(), tmp_path / "case")
    assert HAN.search(wb.triage(tmp_path, jobs=1).outcomes[0].summary)
    wb.set_language("en")  # as on a cluster
    assert workers._in_language("zh", messages.tr, "defect") == "缺陷"


def test_a_plural_without_a_translation_stays_right(chinese):
    assert messages.tr_count("{count:,} run", "{count:,} runs", 1200) == "1,200 次运行"
    assert messages.tr_count("one zebra", "{count} zebras", 2) == "2 zebras"


def width(text):
    return sum(1 + (unicodedata.east_asian_width(character) in "WF") for character in text)


def test_wide_characters_align_and_wrap_in_a_terminal():
    prose = "尾块搬运，未按 32 字节对齐。" * 30
    table = Grid(("用例", "|"), [("非连续 x", "|"), ("a", "|")])
    lines = wb.render(Document("", "", "", "bad", [table, Text(prose)])).splitlines()[1:]
    assert len({width(line) for line in lines[:3]}) == 1
    assert "".join(lines[3:]).replace(" ", "") == prose.replace(" ", "")
    assert all(width(line) <= 118 and line.lstrip()[0] not in "，。" for line in lines)


@pytest.mark.filterwarnings("error")
def test_a_plot_holds_chinese_as_text_so_that_it_needs_no_font(chinese):
    figure = Figure(lambda figure: figure.subplots().set_xlabel(messages.tr("passes")), "")
    page = wb.render(Document("", "", "", "bad", [figure]), "html")
    assert ">通过</text>" in base64.b64decode(re.search(r'base64,([^"]+)', page)[1]).decode()
    assert 'lang="zh-CN"' in page


def test_updating_keeps_translations_and_adds_every_template(tmp_path):
    folder = shutil.copytree(messages.CATALOGUES / "zh", tmp_path / "zh")
    kept = catalogues.translations(folder)
    (folder / "old.po").write_text('msgid "no longer used"\nmsgstr "x"\n')
    missing = catalogues.update(folder)
    templates = catalogues.templates()
    assert catalogues.translations(folder) == {key: text for key, text in kept.items() if key in templates}
    assert sum(missing.values()) == len(templates.keys() - kept.keys()) and {"solve", "present"} <= missing.keys()


def fields_of(template):
    named = {(name, form, kind) for _, name, form, kind in string.Formatter().parse(template) if name is not None}
    return named | set(re.findall(r"%(?:\(\w+\))?[sr]", template))


def test_a_translation_has_the_fields_of_its_template():
    for template, text in catalogues.translations().items():
        assert fields_of(text) == fields_of(template if isinstance(template, str) else template[1]), template


def test_a_report_in_chinese_has_the_trackers_headings(chinese):
    text = wb.render(wb.diagnose(demo.narrowed_scalar_measured()), "markdown")
    assert re.findall("^## (.*)", text, re.MULTILINE) == ["问题描述", "环境信息", "重现步骤", "预期结果", "日志 / 截图"]


class Recorder(gettext.NullTranslations):
    def __init__(self):
        super().__init__()
        self.asked = set()

    def gettext(self, message):
        self.asked.add(message)
        return message


def test_every_word_that_is_shown_can_be_translated(tmp_path):
    wb.save(demo.narrowed_scalar_measured(), tmp_path / "case")
    with messages.translated_by(recorder := Recorder()):
        example = narrowed_scalar
        found = wb.investigate(example.case(), example.device(), routes=example.routes(), fix=example.fixed_device())
        for result in (found, found.diagnosis, wb.diagnose(lost_write_back.case()), wb.triage(tmp_path, jobs=1)):
            wb.render(result, "markdown")
    words = {text for text in recorder.asked if not isinstance(text, messages.Message)}
    assert sorted(words - catalogues.templates().keys() - {"", "{name}"}) == []  # those two have no words
