"""report.html in headless Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from edgebuild.gate.judge import judge
from edgebuild.report import html
from edgebuild.report.results import Results
from edgebuild.report.rows import Row
from tests.support.networks import three_layers
from tests.support.project import REPOSITORY
from tests.support.reports import entry

HOSTILE = "<img src=x onerror=alert(1)>"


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


def column(page, number):
    return page.locator(f"#results tbody td:nth-child({number})").all_inner_texts()


def test_sorting_filtering_and_opening_a_case(project, page):
    digits = REPOSITORY / "cases/digits"
    project.write("cases/defaults.yml", "platforms: []\nboards: [qemu-m4]\nschedule: no")
    settings = f"data: {digits}/test.npz\nquantize: {digits}/test.npz\nschedule: yes"
    project.add_model("digits", settings, (digits / "float/digits.onnx").read_bytes())
    project.add_model(HOSTILE, "require: {ram: 1}", three_layers(900, "</script><b>"))
    project.add_model("small", content=three_layers(8))
    project.add_model("torn", content=three_layers(8)[:90])
    project.write("edgebuild.yml", "hosts: [a, b]")
    project.doit(status=1)
    page.goto((project / "build/report.html").as_uri())
    assert column(page, 1) == [HOSTILE, "torn", "digits", "digits", "small"]

    page.get_by_role("button", name="Flash").click()
    assert column(page, 1)[:3] == ["small", "digits", HOSTILE]
    page.get_by_role("button", name="Flash").click()
    assert column(page, 1)[:3] == [HOSTILE, "digits", "small"]
    page.get_by_label("Filter").fill("M4 passed")
    assert column(page, 1) == ["digits", "small"]

    page.get_by_role("link", name="digits").click()
    titles = ["Quantisation", "Pipeline schedule", "By layer", "The arena", "Memory", "Confusion matrix"]
    expect(page.locator("#detail h3")).to_contain_text(titles)
    assert sum(int(text) for text in page.locator(".matrix td").all_inner_texts() if text) == 360
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360

    page.go_back()
    page.get_by_label("Filter").fill("")
    page.get_by_role("link", name=HOSTILE).click()
    expect(page.locator("#detail h2").first).to_have_text(HOSTILE)
    expect(page.locator("#detail .bars")).to_contain_text("</script><b>")
    expect(page.locator("#detail pre").first).to_contain_text("over its budget of 1 B")
    page.get_by_role("link", name="All cases").click()
    page.locator("#notes summary", has_text="Log").first.click()
    expect(page.locator("#notes pre.faint").first).to_contain_text("failed: ")


def test_a_thousand_cases(tmp_path, page):
    rows = [
        Row(f"case{n}", "b", "board", "passed", verdicts=judge("b", entry(ram=n * 7 % 1000), {}, None, {}))
        for n in range(1000)
    ]
    (tmp_path / "report.html").write_text(html.page(Results(), rows), encoding="utf-8")
    page.goto((tmp_path / "report.html").as_uri())
    page.get_by_role("button", name="RAM").click()
    assert [text.strip() for text in column(page, 7)] == [f"{n} B" for n in range(1000)]
    page.get_by_label("Filter").fill("case99")
    expect(page.locator("#count")).to_have_text("11 of 1,000")
