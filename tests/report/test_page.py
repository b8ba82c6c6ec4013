"""The page in a real browser."""

import os
import shutil

import pytest

BROWSER = os.environ.get("CHROMIUM") or next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)


@pytest.mark.skipif(not (BROWSER or os.environ.get("CI")), reason="needs Chromium on PATH")
@pytest.mark.parametrize("width", [1280, 360])
def test_the_page_works_offline_and_fits(store, report, tmp_path, width):
    from playwright.sync_api import sync_playwright

    releases = ["0.4.3", "0.4.13", "0.4.38", "0.7.2", "0.10.2"]
    broken = store("0.12.1", fixed={"status": "failed", "reason": "<b>it broke</b>"})
    report(*map(store, releases), broken, "-o", tmp_path / "page.html")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=BROWSER)
        page = browser.new_page(viewport={"width": width, "height": 800}, offline=True)
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: errors.append(message.text))
        page.goto((tmp_path / "page.html").as_uri())
        story = page.get_by_text("The story.")
        assert not story.is_visible()
        page.get_by_text("toy: A toy.").click()
        assert story.is_visible()
        assert page.get_by_text("<b>it broke</b>").is_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate("[...document.images].map(i => i.naturalWidth > 0)") == [True] * 4
        assert [url for url in requests if not url.startswith(("file:", "data:"))] == errors == []
        browser.close()
