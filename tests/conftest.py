import os
import shutil

import hypothesis
import pytest

# Test processes already fill the cores; a pool of threads in each would only wait for the others.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["WORKBENCH_LANG"] = "en"  # tests read English, whatever the locale

# The same few examples on every run. For a longer search: pytest --hypothesis-profile=thorough
hypothesis.settings.register_profile(
    "quick",
    max_examples=40,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.register_profile("thorough", hypothesis.settings.get_profile("quick"), max_examples=1000)
hypothesis.settings.load_profile("quick")


@pytest.fixture
def chinese():
    from workbench import set_language

    set_language("zh")
    yield
    set_language("en")


@pytest.fixture
def blank_plots(monkeypatch):
    """For a test that reads only a page's text. Drawing takes most of a report's time."""
    monkeypatch.setattr("workbench.present.plots.style.as_svg", lambda figure: b"")


@pytest.fixture(scope="module")
def browser():
    """Headless Chromium. It lasts one module, since Playwright's event loop keeps notebooks from running."""
    playwright = pytest.importorskip("playwright.sync_api")
    if (path := shutil.which("chromium") or shutil.which("chromium-browser")) is None:
        pytest.skip("chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])
