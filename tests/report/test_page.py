"""report.html in headless Chromium."""

import re

import pytest
from playwright.sync_api import expect

from edgebuild.gate.judge import judge
from edgebuild.report import html
from edgebuild.report.results import Results
from edgebuild.report.rows import Row
from edgebuild.targets.chips import chips
from tests.pipelines.models import one_layer_each, with_a_skip
from tests.support import tflite_layers
from tests.support.images import bottleneck
from tests.support.networks import three_layers
from tests.support.project import REPOSITORY
from tests.support.reports import entry, page_data

HOSTILE = "<img src=x onerror=alert(1)>"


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
    page.locator("#notes .failure summary").first.click()
    page.locator("#notes summary", has_text="Log").first.click()
    expect(page.locator("#notes pre.faint").first).to_contain_text("failed: ")


def number(text):
    return float(re.search(r"-?[\d,]*\.?\d+", text)[0].replace(",", ""))


def open_case(page, case):
    page.evaluate("location.hash = ''")
    page.get_by_role("link", name=case).first.click()
    expect(page.locator("#detail h2").first).to_have_text(case)


def cards(page, title):
    return page.locator("#detail .card", has=page.locator("h3", has_text=title))


def bars(card):
    """Reads a bar chart's figures, after checking that each bar is as long as its figure says."""
    figures = [number(text) for text in card.locator(".bars .number").all_inner_texts()]
    widths = card.locator(".bars .track div").evaluate_all(
        "bars => bars.map(bar => parseFloat(bar.style.width))"
    )
    assert widths == pytest.approx([100 * max(figure, 0) / max(figures) for figure in figures], abs=0.5)
    return figures


def table_rows(page):
    """Reads the figures in the open case's table, by board."""
    headings = page.locator("#detail thead th").all_inner_texts()
    rows = {}
    for line in page.locator("#detail .scroll tbody tr").all():
        cells = dict(zip(headings, line.locator("td").all_inner_texts(), strict=True))
        if cells["RAM"]:
            rows[cells["Target"]] = {key: cells[key].splitlines()[0] for key in ("Flash", "RAM", "Accuracy")}
    return rows


def memory_parts(card, row):
    """Reads the memory card's parts, after checking that they make up the table's figures."""
    found = {}
    for label, key in zip(("Flash", "RAM"), card.locator(".legend").all(), strict=True):
        assert f"{label}: {row[label]}" in card.inner_text()
        legend = [text.rsplit(" ", 2) for text in key.locator("span").all_inner_texts()]
        found[label] = {name: number(amount) for name, amount, _ in legend}
        assert sum(found[label].values()) == number(row[label])
    return found


def drawn_bytes(card, layers):
    """Measures, for each layer, how many bytes of the arena the boxes above it cover."""
    arena = number(card.locator("h3").inner_text())
    boxes = card.locator(".arena div").evaluate_all(
        "(boxes, keys) => boxes.map(box => keys.map(key => parseFloat(box.style[key])))",
        ["left", "width", "bottom", "height"],
    )
    covered = [set() for _ in range(layers)]
    for left, width, bottom, height in boxes:
        start, end = round(bottom * arena / 100), round((bottom + height) * arena / 100)
        assert end <= arena
        for layer, addresses in enumerate(covered):
            if left < 100 * (layer + 1.5) / (layers + 2) < left + width:
                addresses.update(range(start, end))
    return [len(addresses) for addresses in covered]


def assert_board_charts_agree(page, position, row, evaluation):
    parts = memory_parts(cards(page, "Memory").nth(position), row)
    assert parts["RAM"]["stack"] == evaluation["stack"]
    arena = cards(page, "The arena").nth(position)
    assert number(arena.locator("h3").inner_text()) == parts["RAM"]["arena"] == evaluation["arena"]

    by_layer = cards(page, "By layer").nth(position)
    assert min(bars(by_layer)) > 0
    by_layer.get_by_label("Figure").select_option("flash")
    # The compiler may put a small table into the code that reads it.
    assert sum(bars(by_layer)) == pytest.approx(parts["Flash"]["weights"], abs=64)
    by_layer.get_by_label("Figure").select_option("ram")
    state = sum(number(text) for text in by_layer.locator("small", has_text="state").all_inner_texts())
    in_use = [amount + state for amount in bars(by_layer)]
    assert in_use == drawn_bytes(arena, len(in_use))
    assert max(in_use) <= evaluation["arena"]

    if row["Accuracy"] != "-":
        lines = cards(page, "Confusion").nth(position).locator("tr").all()[1:]
        matrix = [[int(text or 0) for text in line.locator("td").all_inner_texts()] for line in lines]
        right = sum(counts[truth] for truth, counts in enumerate(matrix))
        assert f"{100 * right / sum(map(sum, matrix)):.4g}%" == row["Accuracy"]


def test_every_charts_figures_agree_with_the_table(project, page):
    digits = REPOSITORY / "cases/digits"
    project.write("cases/defaults.yml", "platforms: []\nboards: [host, qemu-m4]\nschedule: no")
    project.write("edgebuild.yml", "hosts: [a, b]")
    settings = f"data: {digits}/test.npz\nquantize: {digits}/test.npz\nschedule: yes"
    project.add_model("digits", settings, (digits / "float/digits.onnx").read_bytes())
    project.add_model("stateful", "boards: [qemu-m4]", tflite_layers.layer("lstm", 0, "int8"))
    project.doit()
    page.goto((project / "build/report.html").as_uri())
    for case, boards in (("digits", ["host", "qemu-m4"]), ("stateful", ["qemu-m4"])):
        open_case(page, case)
        assert ("The model's state takes" in page.inner_text("#detail")) == (case == "stateful")
        rows = table_rows(page)
        assert list(rows) == boards
        for position, (board, row) in enumerate(rows.items()):
            evaluation = project.json(f"build/evaluate/{case}/{board}/evaluation.json")
            assert_board_charts_agree(page, position, row, evaluation)

    open_case(page, "digits")
    layers = project.json("build/quantize/digits/quantize.json")["layers"]
    assert bars(cards(page, "Quantisation")) == pytest.approx(
        [layer["snr_db"] for layer in layers], abs=0.051
    )
    schedule = cards(page, "Pipeline schedule")
    assert max(bars(schedule)) == number(schedule.locator("small").inner_text())


@pytest.mark.long
def test_a_pipelines_charts(project, page):
    project.write("edgebuild.yml", one_layer_each())
    project.add_model(
        "m", "boards: []\npipeline: {duration: 100 ms}\nrequire: {throughput: 5}", with_a_skip()
    )
    project.doit("pipeline:m")
    project.doit()
    page.set_viewport_size({"width": 390, "height": 700})
    page.goto((project / "build/report.html").as_uri())
    open_case(page, "m")
    record, throughput = project.json("build/pipeline/m/pipeline.json"), cards(page, "Pipeline throughput")
    assert list(map(number, throughput.locator(".number").all_inner_texts())) == pytest.approx(
        [record["measured_throughput"], record["predicted_throughput"]], rel=1e-3
    )
    assert "shared one machine" in throughput.inner_text()
    assert cards(page, "Each stage").locator(".track").count() == 2 * 8
    timeline = cards(page, "Timeline")
    assert timeline.locator(".lane div").count() == len(record["timeline"])
    timeline.locator(".timeline").press("ArrowRight")
    expect(timeline.locator("output")).to_contain_text("a: compute, microbatch 1")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


@pytest.mark.long
def test_the_plot_of_ram_against_time(project, page):
    settings = "platforms: []\nboards: [qemu-m4]\noptimize: fit\nrequire: {ram: 20 KiB}"
    project.add_model("m", settings, bottleneck())
    project.doit()
    page.goto((project / "build/report.html").as_uri())
    open_case(page, "m")
    layers, chart = project.json("build/codegen/m/qemu-m4/layers.json"), cards(page, "RAM against time")
    assert f"Chosen: {layers['arena']:,} B of arena" in chart.inner_text()
    boxes = [dot.bounding_box() for dot in chart.locator(".plot i").all()]
    assert len(boxes) == len(layers["tradeoffs"]) > 2
    for axis in "xy":  # less RAM lies to the left, and takes longer
        places = [box[axis] for box in boxes]
        assert places == sorted(places, reverse=True)
        assert places[0] > places[-1]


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


@pytest.mark.long
def test_the_chips_that_a_model_fits_are_plotted(project, page):
    project.write("edgebuild.yml", "boards: {tiny: {like: rp2040, flash: 8 KiB}}")
    project.add_model("m", "platforms: []\nboards: [stm32l4r5]\ntrials: 1", three_layers(200))
    output = project.doit("evaluate", "chips:m").output
    *fitting, lacking = project.json("build/chips/m/chips.json")["chips"]
    assert [chip["fits"] for chip in fitting] == [True] * len(chips())
    assert re.search(r"\ntiny .* does not fit: lacks at least [\d.]+ KiB of flash\n", output)
    (same,) = (chip for chip in fitting if chip["chip"] == "stm32l4r5")
    assert same["cycles"] == project.json("build/evaluate/m/stm32l4r5/evaluation.json")["cycles"]

    page.goto((project / "build/report.html").as_uri())
    expect(page.locator("#results")).to_contain_text(f"estimated, {chips()['stm32l4r5'].validation}")
    open_case(page, "m")
    card = cards(page, "Chips: estimated time")
    texts = card.locator(".bars .number").all_inner_texts()
    assert list(map(number, texts)) == pytest.approx([chip["latency"] / 1000 for chip in fitting], rel=1e-3)
    assert all(chip["validation"] in text for chip, text in zip(fitting, texts, strict=True))
    expect(card).to_contain_text(f"tiny does not fit: it lacks {lacking['lacks']}")

    assert not project.doit("chips:m").built
    project.add_model("m", content=three_layers(8))
    assert "chips:m is out of date, and its result is set aside" in project.doit().warnings
    assert "m" not in page_data(project)["cases"]
