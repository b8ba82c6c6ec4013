"""The page in a real browser."""

import os
import shutil

import pytest

from helpers import cli

BROWSER = os.environ.get("CHROMIUM") or next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)


@pytest.mark.skipif(not (BROWSER or os.environ.get("CI")), reason="needs Chromium on PATH")
@pytest.mark.parametrize("width", [1280, 360])
def test_the_page_works_offline_and_fits(store, report, tmp_path, width):
    from playwright.sync_api import sync_playwright

    releases = ["0.4.3", "0.4.13", "0.4.38", "0.7.2", "0.10.2"]
    broken = store("0.4.1", fixed={"status": "failed", "reason": "<b>it broke</b>"})
    report(*map(store, releases), broken, "-o", tmp_path / "page.html")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=BROWSER)
        page = browser.new_page(viewport={"width": width, "height": 800}, offline=True)
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: errors.append(message.text))
        page.goto((tmp_path / "page.html").as_uri())
        if width > 1000:
            for text in ("loses most per step", "fixed buys", "What changed between releases"):
                assert page.get_by_text(text).bounding_box()["y"] < 800
        story = page.get_by_text("The story.")
        assert not story.is_visible()
        page.get_by_text("toy: A toy.").click()
        assert story.is_visible()
        page.get_by_text("JAX 0.4.1", exact=True).click()
        assert page.get_by_text("<b>it broke</b>").is_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate("[...document.images].map(i => i.naturalWidth > 0)") == [True] * 4
        assert [url for url in requests if not url.startswith(("file:", "data:"))] == errors == []
        browser.close()


@pytest.mark.skipif(not (BROWSER or os.environ.get("CI")), reason="needs Chromium on PATH")
def test_the_page_of_why_has_a_timeline(tmp_path):
    from playwright.sync_api import sync_playwright

    source = "import jax\nfor tag in ('<b>', '<i>'):\n    jax.jit(lambda x: x + ord(tag[1]))(1)"
    (tmp_path / "train.py").write_text(source)
    assert cli("why", "--html", "page.html", "train.py", cwd=tmp_path).returncode == 0
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=BROWSER)
        page = browser.new_page(viewport={"width": 360, "height": 800}, offline=True)
        page.goto((tmp_path / "page.html").as_uri())
        first, second = (bar.bounding_box() for bar in page.locator(".lane .compile").all())
        assert 0 < first["x"] < second["x"] < 360
        assert page.get_by_text("in tag: '<b>' -> '<i>'").is_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        browser.close()
