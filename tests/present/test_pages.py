"""Pages as a browser lays them out: on a phone, in the dark and on paper."""

import re
import sys

import pytest

import workbench as wb
from workbench import demo
from workbench.solve.budget import Budget

LONG = "Module.model.layers.0.self_attn.q_proj.Linear.forward." * 3


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    case = demo.narrowed_scalar_measured()
    wb.save(case.replace(name=LONG[:150]), folder / "cases" / LONG[:150])
    triage = wb.triage(folder / "cases", jobs=1)
    plotted = wb.diagnose(demo.lost_write_back())
    results = {"triage": triage, "wide numbers": wb.diagnose(case), "plotted": plotted}
    return {name: result.report(folder / f"{name}.html") for name, result in results.items()}


@pytest.mark.parametrize(("width", "media"), [(390, "screen"), (700, "print"), (900, "screen")])
def test_every_cell_is_on_the_page_and_plots_stay_legible(browser, reports, width, media):
    page = browser.new_page(viewport={"width": width, "height": 800})
    page.emulate_media(media=media)
    for path in reports.values():
        page.goto(path.as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert max(page.locator("td").evaluate_all("all => all.map(td => td.getBoundingClientRect().right)")) <= width
    assert page.locator("figure img").first.bounding_box()["width"] >= 680
    page.close()


def lightness(page, selector, part):
    colour = page.locator(selector).first.evaluate(f"element => getComputedStyle(element).{part}")
    return sum(map(int, re.findall(r"\d+", colour)[:3])) / 3


def test_a_page_is_dark_on_a_dark_screen_but_not_on_paper(browser, reports):
    page = browser.new_page(color_scheme="dark")
    page.goto(reports["triage"].as_uri())
    assert lightness(page, "html", "backgroundColor") < 40
    assert min(lightness(page, "dd", "color"), lightness(page, ".wb-marked", "color")) > 150
    page.emulate_media(media="print")
    assert lightness(page, "dd", "color") < 60
    page.close()


def test_the_campaign_table_shows_whole_verdicts(browser, reports):
    page = browser.new_page(viewport={"width": 500, "height": 800})
    page.set_content(wb.CampaignTable(wb.triage(reports["triage"].parent / "cases", jobs=1)).picture())
    for width in (390, 620):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.locator(".wb-line .wb-marked").evaluate("word => word.scrollWidth <= word.clientWidth")
    page.close()


def test_in_a_notebook_the_progress_bar_is_text_that_clears_itself(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "ipykernel", None)
    budget = Budget(1, progress=True)
    budget.show_search()
    budget.close()
    out, err = capsys.readouterr()
    assert "searching" in out and not out.split("\r")[-2].strip() and not err
