"""`workbench notebook` and `workbench export`."""

import json
from pathlib import Path

import nbformat
import numpy as np
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

import workbench as wb
from workbench import demo
from workbench.cli import main
from workbench.present.notebook import notebook_for, only_reads

NAME = '<script>window.ran = 1</script> $x$ ![](a.png) 算子"""\n# `b`'
FOLDER = "it's \"a\" {dump}\\ \n'''; open('ran', 'w') #"
# Relative addresses: were one fetched, it would be a file in the test's own folder.
MARKUP = """<script>window.ran = 1</script><img src="a.png" onerror="window.ran = 1"><iframe src="a.html"></iframe>
<link rel="stylesheet" href="a.css"><style>@import "a.css";</style><meta http-equiv="refresh" content="0; url=a.html">
<div style="background: url(a.png); position: fixed">kept</div><a href="javascript:window.ran = 1">link</a>
<svg onload="window.ran = 1"><image href="a.png"/></svg><video poster="a.png"></video><form action="a.html"></form>
<object data="a.svg"></object><base href="a/"><img srcset="a.png 1x"></main></div><table><tr><td><!--"""


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def opened(browser, path):
    """The page, once it is known to have asked for nothing, run nothing and logged nothing."""
    page, trouble, url = browser.new_page(), [], Path(path).resolve().as_uri()
    page.on("request", lambda request: trouble.append(request.url))
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", trouble.append)
    page.goto(url)
    assert [entry for entry in trouble if not str(entry).startswith("data:")] == [url]
    assert page.evaluate("window.ran") is None
    assert page.evaluate("[...document.querySelectorAll('img[src]')].every(image => image.naturalWidth > 0)")
    return page


def refused(capsys, *arguments):
    assert main(list(arguments)) == 2
    (line,) = capsys.readouterr().err.splitlines()
    return line


def test_from_a_dump_with_hostile_names_to_an_offline_page(browser):
    wb.save(demo.lost_write_back().replace(name=NAME), FOLDER)
    assert main(["notebook", FOLDER, "--out", "elsewhere/mine.ipynb"]) == 0
    nbformat.validate(nbformat.read("elsewhere/mine.ipynb", 4))
    Path("elsewhere/workbench.py").write_text("raise SystemExit")
    assert main(["export", "elsewhere/mine.ipynb"]) == 0
    page = opened(browser, "elsewhere/mine.html")
    assert page.inner_text("h1") == page.title() == " ".join(NAME.split())
    assert "never written; gaps intact" in page.inner_text("h1 + div header")
    assert page.locator(".wb-still").count() == 3 and page.locator("img[alt='Error map']").is_visible()
    assert not list(Path().rglob("ran"))


def test_loose_files_and_options_reach_the_notebook(capsys, monkeypatch):
    x = np.arange(1, 9, dtype=np.float32)
    np.save("x.npy", x)
    (x * 4).tofile("y.bin")
    assert main(["notebook", "x=x.npy", "s=3", "y=y.bin:float32:8", "--formula", "x * s", "--json"]) == 0
    notebook, names = nbformat.read(json.loads(capsys.readouterr().out)["notebook"], 4), {}
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    for cell in notebook.cells:
        exec(cell.source * (cell.cell_type == "code"), names)
    assert names["result"].verdict == "defect"


def test_a_case_that_has_not_run_gets_an_undecided_page():
    wb.save(demo.lost_write_back().with_inputs(), "dump")
    assert main(["notebook", "dump", "--out", "unrun.ipynb"]) == main(["export", "unrun.ipynb"]) == 0
    assert "the case has not run" in Path("unrun.html").read_text()


def test_notebook_refuses_bad_input_and_keeps_an_existing_file(capsys):
    wb.save(demo.lost_write_back(), "dump")
    assert "nowhere" in refused(capsys, "notebook", "nowhere")
    assert "unknown backend" in refused(capsys, "notebook", "dump", "--backend", "abacus")
    assert ".ipynb" in refused(capsys, "notebook", "dump", "--out", "dump/case.json")
    assert not list(Path().glob("*.ipynb"))
    Path("foreach_log_inplace.ipynb").write_text("my notes")
    assert "already exists" in refused(capsys, "notebook", "dump")
    assert Path("foreach_log_inplace.ipynb").read_text() == "my notes"
    assert main(["notebook", "dump", "--force"]) == 0


def test_saved_markup_cannot_fetch_or_run_anything(browser):
    picture = '<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"><script>window.ran = 1</script></svg>'
    bundles = [
        {"text/html": MARKUP},
        {"text/markdown": MARKUP},
        {"application/javascript": "window.ran = 1", "text/plain": "<b>as text</b>"},
        {"image/svg+xml": picture},
        {"application/vnd.jupyter.widget-view+json": {"model_id": "1"}, "text/plain": "IntSlider(value=7)"},
    ]
    outputs = [new_output("display_data", bundle) for bundle in bundles]
    outputs += [new_output("stream", text="10%\r\x1b[1mdone\x1b[0m\n"), new_output("error", ename="E", evalue=MARKUP)]
    cells = [
        new_markdown_cell(
            "![gone](a.png) ![here](attachment:p.svg)", attachments={"p.svg": {"image/svg+xml": picture}}
        ),
        new_markdown_cell(MARKUP),
        new_code_cell("open('ran', 'w')  # </pre>" + MARKUP, outputs=outputs, execution_count=1),
        new_markdown_cell("the last cell"),
    ]
    Path("saved.ipynb").write_text("\ufeff" + nbformat.writes(new_notebook(cells=cells)), encoding="utf-8")
    assert main(["export", "saved.ipynb"]) == 0
    # Without the page's policy, which is only the second line of defence.
    Path("bare.html").write_text(Path("saved.html").read_text().replace("Content-Security-Policy", "Nothing"))
    for name in ("saved.html", "bare.html"):
        page = opened(browser, name)
        for text in ("kept", "<b>as text</b>", "IntSlider(value=7)", "\ndone\n", "the last cell", "as saved"):
            assert text in page.inner_text("main")
        assert page.locator("img[src]").count() == 2
        assert page.locator("script, iframe, object, form, base, a[href], [http-equiv=refresh]").count() == 0
    assert not Path("ran").exists()


def test_export_runs_other_code_only_when_told_to(capsys):
    cells = [new_code_cell("open('ran', 'w').close(); print(6 * 7)")]
    nbformat.write(new_notebook(cells=cells), "other.ipynb")
    before = Path("other.ipynb").read_bytes()
    assert "--run" in refused(capsys, "export", "other.ipynb") and not Path("ran").exists()
    assert main(["export", "other.ipynb", "--run"]) == 0
    assert ">42<" in Path("other.html").read_text() and Path("other.ipynb").read_bytes() == before
    nbformat.write(new_notebook(cells=[new_code_cell("1 / 0")]), "broken.ipynb")
    assert "ZeroDivisionError" in refused(capsys, "export", "broken.ipynb", "--run")
    assert not Path("broken.html").exists()


def test_export_keeps_a_report_of_the_same_name_and_shows_latex(capsys):
    output = new_output("display_data", {"text/latex": "$x^2$", "text/plain": "<IPython.core.display.Latex object>"})
    nbformat.write(new_notebook(cells=[new_code_cell("x", outputs=[output], execution_count=1)]), "tail.ipynb")
    report = wb.comparison(np.ones(1), np.ones(1)).report("tail.html")
    assert "--out" in refused(capsys, "export", "tail.ipynb") and "equal" in report.read_text()
    report.unlink()
    assert main(["export", "tail.ipynb"]) == main(["export", "tail.ipynb"]) == 0
    assert "$x^2$" in report.read_text() and "Latex object" not in report.read_text()


def test_a_generated_notebook_that_names_or_gains_code_is_not_run_unasked(tmp_path):
    assert only_reads(notebook_for("t", str(tmp_path), "1", options={"formula": "x"}))
    assert not only_reads(notebook_for("t", str(tmp_path), backend="python:k.py:f"))
    assert not only_reads(notebook_for("t", str(tmp_path), options={"reference": "k.py:f"}))
    for place, line in [
        (0, "\nimport os"),
        (0, "\nCASE = print()"),
        (0, "\nwb = 1"),
        (0, "\n!ls"),
        (0, "  # \u2028!ls"),
        (-1, "\nprint()"),
    ]:
        notebook = notebook_for("t", str(tmp_path))
        notebook.cells[place].source += line
        assert not only_reads(notebook)


@pytest.mark.parametrize(
    "contents",
    [
        b"",
        b"[]",
        b"{}",
        b"\xff\xfe\x00",
        b'{"nbformat": 9}',
        b'{"nbformat": 4, "metadata": {}, "cells": [1]}',
        b"[" * 10**5,
    ],
    ids=range(7),
)
def test_export_names_a_file_that_is_not_a_notebook(contents, capsys):
    Path("bad.ipynb").write_bytes(contents)
    assert "bad.ipynb: is not a notebook" in refused(capsys, "export", "bad.ipynb")
