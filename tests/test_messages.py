"""Every sentence is a template that a translator can find, and whose arguments are all given."""

import ast
import gettext
import pickle
import re
import string
from pathlib import Path

import pytest
from catalogues import TEMPLATES

import workbench
from workbench.messages import later, listed, tr, tr_count, translated_by

ROOT = Path(workbench.__file__).parent
PACKAGES = sorted({path.relative_to(ROOT).parts[0] for path in ROOT.rglob("*.py")})
PROSE = re.compile(r"(^|[\s(])[A-Za-z][a-z']* [a-z']+ [a-z']+([\s,.;:)]|$)")
NOT_FOR_USERS = "# not a message"


def problems(source):
    """Each line with prose outside a template, or with a template that does not fit its arguments."""
    tree, lines, exempt = ast.parse(source), source.splitlines(), set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):  # a docstring
            exempt.add(node.value)
        if isinstance(node, ast.stmt) and NOT_FOR_USERS in lines[node.lineno - 1] + lines[node.lineno - 2]:
            exempt.update(ast.walk(node))
        if isinstance(node, ast.Call) and (name := getattr(node.func, "id", None)) in TEMPLATES:
            templates = node.args[: TEMPLATES[name]]
            exempt.update(templates)
            if any(isinstance(template, ast.JoinedStr | ast.BinOp | ast.IfExp) for template in templates):
                yield node.lineno, "the template is not a literal"
            given = {keyword.arg for keyword in node.keywords} | ({"count"} if name == "tr_count" else set())
            for template in templates:
                if name != "later" and isinstance(template, ast.Constant) and None not in given:
                    fields = {field for _, field, _, _ in string.Formatter().parse(template.value) if field is not None}
                    if not fields <= given:
                        yield node.lineno, f"{fields - given} is not given"
    for node in ast.walk(tree):
        is_text = isinstance(node, ast.Constant) and isinstance(node.value, str)
        if is_text and node not in exempt and PROSE.search(node.value):
            yield node.lineno, node.value[:60]


@pytest.mark.parametrize("package", PACKAGES)
def test_all_prose_is_in_templates(package):
    files = [ROOT / package] if package.endswith(".py") else (ROOT / package).rglob("*.py")
    found = [f"{file}:{line}: {what}" for file in files for line, what in problems(file.read_text(encoding="utf-8"))]
    assert not found, "\n".join(found)


@pytest.mark.parametrize("source", ['f"{x} is too long"', 'tr(f"{x}")', 'tr("{name} fails", other=1)'])
def test_the_check_can_fail(source):
    assert list(problems(f"\ny = {source}"))


class Reversed(gettext.NullTranslations):
    def gettext(self, message):
        return " ".join(reversed(message.split(" ")))


def test_a_message_has_the_same_key_in_every_language():
    def sentence():
        return tr("{names} are {state}", names=listed(["a", tr("the sum")], later(" & ")), state="{odd}")

    with translated_by(Reversed()):
        other = sentence()
    assert (sentence(), other) == ("a & the sum are {odd}", "{odd} are a & sum the")
    assert pickle.loads(pickle.dumps(other)).key == sentence().key != tr("{names} are {state}", names=1, state=2).key


def test_plurals():
    assert [tr_count("one run", "{count:,} runs", count) for count in (1, 1200)] == ["one run", "1,200 runs"]
