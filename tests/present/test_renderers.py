import pytest

import workbench as wb
from workbench.present.document import Code, Document, Facts, Figure, Grid, Items, Section, Text
from workbench.present.report import render

HOSTILE = "<script>alert(1)</script> | *加法* [a](b) \x1b[2J"


def document(*blocks):
    return Document("title", "defect", "headline", "bad", blocks)


@pytest.mark.parametrize(
    ("block", "lines"),
    [
        (Facts([("proof", "exact"), ("empty", None), ("count", 65344)]), ["proof     exact", "count     65,344"]),
        (Facts([("computed", Code("y = x", "a note"))]), ["computed  y = x       a note"]),
        (Items(["one", "two"], numbered=True), ["1. one", "2. two"]),
        (Grid(["名字", "n"], [["a", 1000], ["b", 7]]), ["名字      n", "a     1,000", "b         7"]),
        (Section("Shown", [Text("text")]), ["", "Shown", "  text"]),
        (Section("Empty", [Items([])]), []),
        (Text("\x1b[2J"), ["\\x1b[2J"]),
    ],
)
def test_terminal_text(block, lines):
    assert render(document(block)).split("\n") == ["defect: headline", *(f"  {line}".rstrip() for line in lines)]


def test_terminal_text_does_no_costly_work():
    def costly(*_):
        raise AssertionError("worked out for the terminal")

    assert render(document(Section("Detail", costly, detail=True), Figure(costly, "plot"))) == "defect: headline"


def everywhere(text):
    blocks = [Text(text), Code(text), Facts([(text, Code(text, text))]), Items([text]), Grid([text], [[text]], text)]
    return Document(text, text, text, "bad", [*blocks, Section(text, [Text(f"`{text}`"), Grid(["a"], [[Code(text)]])])])


@pytest.mark.parametrize("medium", ["html", "notebook"])
def test_text_stays_text_in_html(medium):
    page = render(everywhere(HOSTILE), medium)
    assert "<script" not in page and "\x1b" not in page and "&lt;script&gt;" in page


@pytest.mark.parametrize("text", [HOSTILE, "a ``` b\n```\n<b>c</b>", "# a\n- b", "`<b>", "[a]: b", "![a](b) _c_ __d__"])
def test_text_stays_text_in_markdown(text):
    mistune = pytest.importorskip("mistune")
    page = mistune.create_markdown(escape=False, plugins=["table"])(render(everywhere(text), "markdown"))
    assert not any(tag in page for tag in ("<script", "<b>", "<em>", "<a ", "<img"))
    assert (page.count("<h1>"), page.count("<td>"), page.count("<pre>")) == (1, 2, 1)


def test_a_report_is_written_whole_or_not_at_all(tmp_path):
    def fails(figure):
        raise KeyboardInterrupt

    path = wb.report(document(Text("first")), tmp_path / "report.HTML")
    with pytest.raises(KeyboardInterrupt):
        wb.report(document(Figure(fails, "plot")), path)
    assert "first" in path.read_text(encoding="utf-8") and list(tmp_path.iterdir()) == [path]
    with pytest.raises(wb.InputError, match=r"\.html or \.md"):
        wb.report(document(), tmp_path / "report.pdf")
