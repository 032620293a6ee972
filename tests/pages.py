"""Opening reports in a real browser."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright


@contextmanager
def browser():
    if not (chromium := shutil.which("chromium")) and not os.environ.get("CI"):
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


def opened(browser, report, width=1100):
    page = browser.new_page(viewport={"width": width, "height": 900})
    page.set_default_timeout(300_000)  # a large report on a busy machine
    page.goto(report.absolute().as_uri())
    return page


def offered(page):
    """The language and the lines of each snippet, as a reader would copy them."""
    shown = page.locator(".snippet:visible code")
    return [(code.get_attribute("class"), code.inner_text()) for code in shown.all()]
