import base64
import dataclasses
import gettext
import hashlib
import io
import re
import shlex
import tracemalloc

import numpy as np
import pytest
from IPython.core.formatters import DisplayFormatter

import workbench as wb
from workbench import demo
from workbench.case.dtypes import DTYPES
from workbench.compare.geometry import geometry_of
from workbench.messages import translated_by
from workbench.present.describe.evidence import actual_against_expected
from workbench.present.document import Grid
from workbench.present.plots.errors import error_map
from workbench.present.plots.style import as_svg
from workbench.present.report import DESCRIBERS, render
from workbench.result import Result
from workbench.solve.diagnosis import Cause

NAME = "<script>alert(1)</script> 加法 $x$"


@pytest.fixture(scope="module")
def narrowed():
    return wb.diagnose(demo.narrowed_scalar())


def test_print_gives_the_conclusion(narrowed):
    first, expected, computed, proof, *rest = str(narrowed).splitlines()
    assert first == f"defect: {narrowed.summary}" and expected == "  expected   y = x * s"
    assert computed.startswith(f"  computed   {narrowed.finding.formula}") and "1605116160" in computed
    assert proof.startswith("  proof      reproduces 65,344 of 65,344 elements bit for bit")
    assert all(
        words in "\n".join(rest) for words in (narrowed.golden.finding.formula, "fails binary_equal", "emulated")
    )


def test_results_display_in_a_notebook():
    case = demo.lost_write_back()
    for result in (case, wb.comparison(case), wb.diagnose(case)):
        shown, _ = DisplayFormatter().format(result)
        assert shown["text/plain"] == str(result) and "foreach_log_inplace (emulated)" in shown["text/html"]


def test_markdown_fills_the_bug_trackers_form(narrowed):
    text = render(narrowed, "markdown")
    headings = ["Describe the current behavior", "Environment", "Steps to reproduce the issue"]
    headings += ["Describe the expected behavior", "Related log / screenshot"]
    assert re.findall("^## (.*)", text, re.MULTILINE) == headings
    assert hashlib.sha256(narrowed.case.inputs["x"].storage.tobytes()).hexdigest() in text
    assert "| 1 | 1605116159 | 1605116160 | 1605116160 |" in text


def test_the_command_in_a_report_survives_the_shell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = wb.save(demo.lost_write_back(), "it's $(a) case; b")
    text = render(wb.diagnose(wb.load(folder)), "markdown")
    (command,) = re.findall("^workbench diagnose.*", text, re.MULTILINE)
    assert shlex.split(command) == ["workbench", "diagnose", str(folder)]


def test_a_case_that_changed_since_loading_is_not_said_to_be_on_disk(tmp_path):
    case = wb.load(wb.save(demo.lost_write_back(), tmp_path / "dump"))
    assert "wb.save" in render(wb.diagnose(wb.run_emulated(case)), "markdown")
    assert "'--formula=exp(x)'" in render(wb.diagnose(case.replace(formula="exp(x)")), "markdown")


def test_lists_references_and_unrecorded_scalars_have_their_evidence():
    x = np.linspace(1, 2, 12, dtype=np.float32)
    listed = wb.Case("-x", {"x": [x, x + 1]}, [-x, x + 1])
    referred = wb.Case(None, {"x": x}, np.where(np.arange(12) < 8, -x, 0), reference=lambda x: -x)
    unrecorded = wb.Case("x * s", {"x": x, "s": wb.Scalar.of(None)}, x * 4, standard={"name": "binary_equal"})
    for case, words in ((listed, "Output y_1"), (referred, "4 of 12 elements"), (unrecorded, "passes binary_equal")):
        text = render(wb.diagnose(case, budget=1), "markdown")
        assert words in text and "| expected | actual |" in text


def test_the_page_opens_with_no_request_and_no_error(browser, narrowed, tmp_path):
    path = wb.report(wb.diagnose(narrowed.case.replace(name=NAME)), tmp_path / "report.html")
    page, requests, complaints = browser.new_page(viewport={"width": 800, "height": 600}), [], []
    page.on("request", lambda request: requests.append(request.url))
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda message: complaints.append(message))
    page.goto(path.as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()] and not complaints
    assert page.title() == page.inner_text(".wb-title") == f"{NAME} (emulated)"
    assert page.locator("script").count() == 0 and page.inner_text("h1").startswith("defect")
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) >= 3 and all(widths)
    assert page.evaluate("document.documentElement.scrollWidth") <= 800


@pytest.mark.parametrize(("shape", "index"), [((10_000, 10_001), (9_999, 10_000)), ((10**8,), 0)])
def test_one_wrong_element_in_a_hundred_million_is_painted(shape, index):
    from matplotlib.image import imread

    mask = np.zeros(shape, bool)
    mask[index] = True
    embedded = re.search(rb"base64,([^\"]*)", as_svg(error_map(geometry_of(mask))))[1]
    pixels = imread(io.BytesIO(base64.b64decode(embedded)))
    assert 9 <= np.count_nonzero(pixels[..., 0] - pixels[..., 2] > 0.5) < 300


@pytest.mark.parametrize(
    ("dtype", "shape"),
    [("bool", (40,)), ("uint64", (3, 2, 7)), ("int4", (33,)), ("float64", (50, 2)), ("float8_e5m2", (300,))]
    + [("bfloat16", ()), ("float32", (0, 3))],
)
def test_any_values_can_be_drawn(dtype, shape):
    random, size = np.random.default_rng(0), int(np.prod(shape)) * DTYPES[dtype].itemsize
    top = {"bool": 2, "int4": 16}.get(dtype, 256)
    actual, expected = (random.integers(0, top, size, np.uint8).view(DTYPES[dtype]).reshape(shape) for _ in range(2))
    result = wb.comparison(actual, expected, tile=8, cores=2)
    page = render(result, "html")
    assert f"{result.differing} of {actual.size} elements differ" in page
    assert ("<b>" in page) == (actual.size > 0 and dtype != "bool")
    assert ("<img" in page) == (actual.size > 1)


def test_an_unexplained_output_shows_its_errors_and_claims_no_proof():
    random = np.random.default_rng(0)
    x = random.normal(size=(20, 50)).astype(np.float32)
    y = np.where(random.random(x.shape) < 0.3, random.normal(size=x.shape), np.exp(x)).astype(np.float32)
    page = render(wb.diagnose(wb.Case("exp(x)", {"x": x}, y), budget=1), "html")
    assert ">unexplained<" in page and "Error map" in page and "<dt>proof" not in page


def test_an_undecided_case_still_gets_a_report():
    page = render(wb.diagnose(wb.Case(None, {"x": np.ones(3)}, np.ones(3), op="NoSuchOperator")), "html")
    assert ">undecided<" in page and "There is no comparison" in page


def test_the_evidence_takes_no_copy_of_a_large_output():
    x = np.broadcast_to(np.arange(1024, dtype=np.int64), (1 << 14, 1024))
    case, finding = wb.Case("x", {"x": x}, x + (x == 5)), wb.Finding("x + (x == 5)", "exact", x.size, x.size)
    tracemalloc.start()
    try:
        assert "from the formula found" in render(
            wb.Diagnosis(case, "defect", "planted", "x", finding=finding), "markdown"
        )
        assert tracemalloc.get_traced_memory()[1] < x.nbytes / 2
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("formula", ["store(-x, strides=(1, 3))", "where(position() < 8, -x, garbage)"])
def test_sample_rows_show_what_the_finding_predicts(formula):
    x = np.arange(1, 13, dtype=np.int32).reshape(3, 4)
    case = wb.run_emulated(wb.Case("-x", {"x": x}, wb.Output.blank("int32", x.shape)), formula)
    diagnosis = wb.Diagnosis(case, "defect", "planted", "-x", finding=wb.Finding(formula, "exact", 12, 12))
    table, _ = [block for block in actual_against_expected(diagnosis, case) if isinstance(block, Grid)]
    for row in (dict(zip(table.columns, row)) for row in table.rows):
        hidden = "garbage" in formula and row["index"].startswith("[2")
        assert row["from the formula found"] == ("unknown" if hidden else row["actual"])


def planted(verdict, **fields):
    x = np.arange(1, 13, dtype=np.float32)
    return wb.Diagnosis(wb.Case("x", {"x": x}, -x), verdict, "planted", "x", **fields)


NEGATED = wb.Finding("-x", "exact", 12, 12, (Cause("wrong operator", "the sign is flipped"),))


def test_a_defect_shows_its_practices():
    assert "accepted  long sums" in str(planted("defect", finding=NEGATED, practices=["long sums"]))


@pytest.mark.parametrize("fit", ["exact", "close"])
def test_a_whole_fit_under_an_undecided_verdict_reads_as_a_lead(fit):
    text = render(planted("undecided", partial=dataclasses.replace(NEGATED, fit=fit)), "markdown")
    assert "**hint:** `-x`" in text and "only a hint" in text and "the sign is flipped" in text
    assert "**proof:**" not in text and "**computed:**" not in text


def test_an_allowed_behaviour_is_known_by_its_causes_and_not_by_its_summary():
    golden = planted("defect", finding=NEGATED)
    assert str(planted("correct", finding=NEGATED, golden=golden)).startswith("correct: planted, but")
    assert str(planted("correct", golden=golden)).startswith("correct: the kernel is correct, but")


def test_no_element_of_a_correct_output_is_marked_wrong():
    x = np.random.default_rng(0).standard_normal((50, 300), np.float32)
    text = render(wb.diagnose(wb.Case("sum(x, axis=1)", {"x": x}, x.cumsum(axis=1)[:, -1].copy())), "markdown")
    assert "**correct" in text and "≠" in text and "✗" not in text


class Shouted(gettext.NullTranslations):
    def gettext(self, message):
        return f"¡{message}"


def test_an_excerpt_is_found_by_its_english_title_in_any_language(narrowed):
    with translated_by(Shouted()):
        assert "¡The call" in repr(wb.excerpt(narrowed, "the call"))


def test_every_class_of_result_has_a_describer():
    for name in wb.__all__:
        getattr(wb, name)
    assert {kind.__name__ for kind in Result.__subclasses__()} == DESCRIBERS.keys()
