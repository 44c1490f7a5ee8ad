"""report.html on a laptop and on a phone, with a little and with much of everything."""

import os

import pytest
from playwright.sync_api import expect

from edgebuild.files import write_json
from edgebuild.gate.judge import judge
from edgebuild.project import layout
from edgebuild.report import html
from edgebuild.report.results import Outcome, Results
from edgebuild.report.rows import Row
from tests.support.reports import entry

SCREENS = {"laptop": {"width": 1366, "height": 650}, "phone": {"width": 390, "height": 750}}
PREFIX = "serving_default/functional_1/encoder_with_a_long_name"
# Each variant's AUC, latency and RAM.
VARIANTS = {"best": (0.9, 900, 5000), "small": (0.8, 950, 2000), "beaten": (0.7, 990, 6000)}


def row(case, status="passed", family="", limits=None, **figures):
    now = entry(**figures, **({"metrics": {"auc": True}} if "auc" in figures else {}))
    verdicts = judge("b", now, limits or {}, None, {})
    return Row(
        case,
        "b",
        "board",
        status,
        timing="measured",
        verdicts=verdicts,
        metrics=now.get("metrics", {}),
        family=family,
    )


def store(results, task, file, content):
    folder = layout.task_folder(*layout.split_task_name(task))
    os.makedirs(folder)
    write_json(f"{folder}/{file}", content)
    results.current.add(task)


def add_large_case(results):
    layers = [
        {
            "name": f"{PREFIX}/block_{at}/conv;{PREFIX}/bias",
            "op": ["conv", "add"][at % 2],
            "operations": at * 7 % 1000,
            "flash": at,
            "ram": 64,
        }
        for at in range(1000)
    ]
    buffers = [[64 * (at % 2), 64, at, at + 1] for at in range(-1, 1000)]
    store(
        results,
        "codegen:large@b",
        "layers.json",
        {"arena": 128, "state": 0, "layers": layers, "buffers": buffers, "tradeoffs": []},
    )
    confusion = [[label, (label + wrong) % 100, 9 - 8 * wrong] for label in range(100) for wrong in (0, 1)]
    charts = {
        "roc": [[0, 0], [0.1, 0.8], [1, 1]],
        "predictions": [[1, 1.5], [2, 2]],
        "worst": [{"sample": "a.wav", "found": "off"}],
    }
    store(results, "evaluate:large@b", "evaluation.json", {"confusion": confusion, **charts})
    stages = [
        {"host": name, "layers": [1, 2], "compute_s": 0.002, "transfer_s": 0.001, "transfer_bytes": 4096}
        for name in "ab"
    ]
    facts = {"bottleneck_s": 0.002, "optimal": True, "emulated_types": [], "estimated_types": []}
    store(results, "schedule:large", "schedule.json", {"stages": stages, **facts})
    return row("large", limits={"ram": 4000}, ram=3000)


@pytest.fixture(params=SCREENS)
def report(request, page, tmp_path, monkeypatch):
    """Returns what opens a page with so many failures."""

    def open_page(failures):
        monkeypatch.chdir(tmp_path)
        results = Results()
        for number in range(failures):
            results.add(
                Outcome(f"codegen:bad{number}@b", "failed", 0, "a long reason " * 30 + "\nand more\n" * 9)
            )
            results.add(Outcome(f"evaluate:bad{number}@b", "skipped", 0, f"codegen:bad{number}@b failed"))
        rows = [Row(f"bad{number}", "b", "board", "failed") for number in range(failures)]
        rows += [row(f"old{number}", "stale") for number in range(40)]
        rows += [
            row(f"v+{name}", family="v", auc=auc, latency=usec, ram=ram)
            for name, (auc, usec, ram) in VARIANTS.items()
        ]
        (tmp_path / "report.html").write_text(
            html.page(results, [*rows, add_large_case(results)]), encoding="utf-8"
        )
        page.set_viewport_size(SCREENS[request.param])
        page.goto((tmp_path / "report.html").as_uri())
        return page

    return open_page


def assert_fits_across(page):
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_the_first_screen_and_the_way_back(report):
    page = report(50)
    for shown in (
        *page.locator(".failure").all()[:3],
        page.get_by_text("45 more failures"),
        page.locator("#results tbody tr").first,
    ):
        expect(shown).to_be_in_viewport()
    assert_fits_across(page)
    page.get_by_text("Skipped: 50").click()
    expect(page.get_by_text("codegen:bad7@b failed")).to_be_visible()
    page.locator(".failure").nth(2).get_by_role("link").click()
    expect(page.locator("#detail h2").first).to_have_text("bad2")
    expect(page.locator("#detail pre").first).to_contain_text("and more")
    page.go_back()

    page.get_by_label("Filter").fill("budget measured")
    expect(page.locator("#count")).to_have_text("1 of 94")
    mark, bar = (page.locator(f"#results .gauge {part}").bounding_box() for part in ("b", "div"))
    assert bar["width"] / (mark["x"] - bar["x"]) == pytest.approx(3000 / 4000, abs=0.03)
    page.get_by_label("Filter").fill("")
    link = page.get_by_role("link", name="old33")
    link.focus()
    page.locator("#overview .scroll").evaluate("table => table.scrollLeft = 1000")
    expect(link).to_be_in_viewport()
    top = page.evaluate("scrollY")
    page.keyboard.press("Enter")
    expect(page.locator("#detail")).to_contain_text("What is stale has no charts")
    page.get_by_role("link", name="All cases").click()
    expect(link).to_be_focused()
    assert page.evaluate("scrollY") == top > 0


def test_a_large_case_and_variants(report):
    page = report(0)
    page.get_by_role("link", name="large").click()
    titles = [
        "Pipeline schedule",
        "By layer",
        "The arena",
        "Commonest confusions",
        "ROC curve",
        "Predicted",
        "The worst",
    ]
    expect(page.locator("#detail h3")).to_contain_text(titles)
    assert_fits_across(page)
    cells = page.locator(".layers > *")
    assert [cells.nth(at).inner_text() for at in (5, 6, 7)] == ["2", "add", "block_1"]
    cells.nth(7).click()
    expect(cells.nth(7)).to_have_text(f"{PREFIX}/block_1/conv;{PREFIX}/bias")
    for _ in range(2):
        page.get_by_role("button", name="Value").press("Enter")
    expect(cells.nth(4)).to_have_text("999")
    arena = page.locator(".card", has=page.locator(".arena"))
    expect(arena.locator(".up")).to_contain_text("128 B")
    for _ in range(2):
        arena.locator(".arena").press("ArrowRight")
    expect(arena.locator("output")).to_contain_text("64 B at 0, from layer 1 (conv")
    arena.locator(".arena").click(position={"x": 1, "y": 20})
    expect(arena.locator("output")).to_contain_text("64 B at 64")

    page.go_back()
    page.get_by_role("link", name="v+…").click()
    assert page.locator(".variants th").all_inner_texts() == ["", "beaten", "best", "small"]
    assert page.locator(".variants tr").last.locator("td").all_inner_texts()[1:] == [
        "best",
        "nothing",
        "nothing",
    ]
    for title, expected in (("AUC against Latency", ["best"]), ("AUC against RAM", ["best", "small"])):
        chart = page.locator(".card", has=page.locator("h3", has_text=title))
        assert chart.locator(".plot i[style*='--best']").all_text_contents() == expected
    assert_fits_across(page)
