"""The start-here notebook in real JupyterLab, worked with a mouse and a keyboard."""

import contextlib
import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

import workbench as wb
from workbench import demo
from workbench.cli import main

ROOT = Path(__file__).parents[2]
PATIENCE = 120  # seconds, on a busy machine
OFFLINE = [
    "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
]
SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "notebook-extension/tracker": {"windowingMode": "none"},
}


@pytest.fixture
def lab(tmp_path):
    """The address and token of a server on loopback, with settings of its own, over a copy of the notebooks."""
    for name in ("notebooks", "dumps"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("reports"))
    for name, values in SETTINGS.items():
        path = tmp_path / "config/lab/user-settings/@jupyterlab" / f"{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True)
        path.write_text(json.dumps(values))
    own = {f"JUPYTER_{name.upper()}_DIR": str(tmp_path / name) for name in ("config", "data", "runtime")}
    own |= {"IPYTHONDIR": str(tmp_path / "ipython"), "JUPYTER_TOKEN": (token := secrets.token_hex())}
    command = [
        sys.executable,
        "-m",
        "jupyterlab",
        "--no-browser",
        "--allow-root",
        "--ip=127.0.0.1",
        "--port=0",
        *OFFLINE,
    ]
    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | own) as server:
        try:
            deadline = time.monotonic() + PATIENCE
            while not (started := [path for path in tmp_path.glob("runtime/jpserver-*.json") if path.read_text()]):
                assert server.poll() is None and time.monotonic() < deadline, "JupyterLab did not start"
                time.sleep(0.2)
            yield f"127.0.0.1:{json.loads(started[0].read_text())['port']}", token
        finally:
            server.terminate()


def run_all(page, lab, notebook):
    address, token = lab
    page.set_default_timeout(PATIENCE * 1000)
    page.goto(f"http://{address}/lab/tree/notebooks/{notebook}?token={token}")
    page.locator(".jp-Notebook-ExecutionIndicator[data-status=idle]").wait_for()
    # JupyterLab drops a request that comes while it is still attaching the kernel.
    for _ in range(10):
        page.locator(".jp-InputPrompt").first.click()
        page.get_by_role("menuitem", name="Run", exact=True).click()
        page.locator(".lm-Menu [data-command='runmenu:run-all']").click()
        with contextlib.suppress(pytest.importorskip("playwright.sync_api").TimeoutError):
            page.locator(".jp-InputPrompt", has_text=re.compile(r"\d")).first.wait_for(timeout=15_000)
            return
    pytest.fail("the notebook did not start to run")


def test_make_lab_starts_as_root():
    assert "--allow-root" in subprocess.check_output(["make", "--dry-run", "lab"], cwd=ROOT, text=True)


def test_working_the_widgets_changes_their_results(browser, lab, tmp_path):
    page, requests = browser.new_page(viewport={"width": 1400, "height": 1000}), []
    page.on("request", lambda request: requests.append(request.url))
    run_all(page, lab, "00_start_here.ipynb")
    picker, explorer, bench = (page.locator(".wb-view").nth(number) for number in range(3))

    bench.get_by_text("65,344 of 65,344 elements match").wait_for()
    bench.get_by_label("start from").select_option(index=0)
    bench.get_by_text("0 of 65,344 elements match").wait_for()
    bench.get_by_label("s passes through float32", exact=True).check()
    bench.get_by_text("65,344 of 65,344 elements match").wait_for()

    explorer.get_by_role("button", name="Zoom in").click()
    explorer.get_by_text("4,080 of 4,080 elements wrong").wait_for()

    name = "<script>window.ran = 1</script><img src=x onerror='window.ran = 1'>"
    wb.save(demo.lost_write_back().replace(name=name), tmp_path / "other")
    picker.get_by_label("path").fill("../other")
    picker.get_by_label("path").press("Enter")
    picker.locator("header").get_by_text("never written; gaps intact").wait_for()
    assert name in picker.locator("header").inner_text() and page.evaluate("window.ran") is None

    (tmp_path / "other/case.json").write_text((tmp_path / "other/case.json").read_text().replace("log(x)", "x"))
    picker.get_by_label("path").press("Enter")
    picker.locator(".wb-verdict", has_text="correct").wait_for()
    assert not page.locator(".wb-saved").first.is_visible()

    with page.expect_response(lambda response: response.request.method == "PUT" and ".ipynb" in response.url):
        page.locator("[data-command='docmanager:save']").click()
    saved = tmp_path / "notebooks/00_start_here.ipynb"
    assert main(["export", str(saved)]) == 0
    exported = saved.with_suffix(".html").read_text()
    assert "4,080 of 4,080" in exported and "☑ s passes through float32" in exported and "<script" not in exported
    assert exported.count('class="wb-still"') == 3

    page.get_by_role("menuitem", name="Run", exact=True).click()
    page.locator(".lm-Menu [data-command='runmenu:run-all']").click()
    explorer.get_by_text("0 of 4 elements wrong").first.wait_for()
    assert picker.get_by_label("path").input_value() == "../other"

    # A copy has a kernel of its own, which knows none of the saved views.
    shutil.copy(saved, saved.with_name("reopened.ipynb"))
    page.goto(f"http://{lab[0]}/lab/workspaces/other/tree/notebooks/reopened.ipynb")
    page.locator(".wb-saved").get_by_text("4,080 of 4,080").wait_for()
    page.get_by_text("model not found").first.wait_for(state="attached")
    assert not page.get_by_text("model not found").filter(visible=True).count()
    page.evaluate("document.body.dataset.jpThemeLight = 'false'")
    assert page.locator(".wb-verdict").first.evaluate("word => getComputedStyle(word).color") == "rgb(20, 24, 30)"

    assert all(url.startswith((f"http://{lab[0]}/", "data:", "blob:")) for url in requests)
