"""Headless Chromium, for the tests of report.html."""

import shutil

import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture
def page():
    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        opened, trouble = playwright.chromium.launch(executable_path=browser).new_page(), []
        opened.on("console", lambda message: trouble.append(message.text))
        opened.on("pageerror", trouble.append)
        opened.on("dialog", trouble.append)
        opened.on(
            "request", lambda request: request.url.endswith("report.html") or trouble.append(request.url)
        )
        yield opened
    assert trouble == []
