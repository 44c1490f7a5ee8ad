"""`optimize: fit` gives the quickest code within the budgets and the chip's memory."""

import re

import pytest

from tests.support.images import bottleneck

COMMON = "platforms: []\ntrials: 1\n"


def figures(project, case, board="qemu-m4"):
    evaluation = project.json(f"build/evaluate/{case}/{board}/evaluation.json")
    return evaluation["instructions"], evaluation["memory"] + evaluation["stack"]


@pytest.mark.long
def test_less_ram_costs_only_the_time_that_it_must(project):
    project.write("cases/defaults.yml", COMMON + "boards: [qemu-m4]\noptimize: fit")
    budgets = {"roomy": "require: {ram: 1 MiB}", "tight": "require: {ram: 24 KiB}"}
    for case, settings in {**budgets, "speed": "optimize: speed", "ram": "optimize: ram"}.items():
        project.add_model(case, settings, bottleneck())
    project.doit()
    roomy, tight, speed, ram = (figures(project, case) for case in ("roomy", "tight", "speed", "ram"))
    assert roomy == speed
    assert ram[1] < tight[1] <= 24 * 1024 < speed[1]
    assert speed[0] < tight[0] < ram[0]


@pytest.mark.long
def test_the_error_names_a_budget_that_works(project):
    settings = COMMON + "boards: [qemu-m4]\noptimize: fit\nrequire: {ram: %s}"
    project.add_model("m", settings % "2 KiB", bottleneck())
    reason = project.doit(status=1).reason("codegen:m@qemu-m4")
    least = re.search(r"the least RAM possible is ([\d,]+) bytes and the stack", reason)[1]
    project.write("cases/m/case.yml", settings % f"{int(least.replace(',', '')) + 512} B")
    assert "check:m@qemu-m4" in project.doit().built


@pytest.mark.long
def test_a_chips_memory_is_a_limit_too(project):
    chips = "boards:\n  small: {like: stm32l4r5, ram: 32 KiB}\n  tiny: {like: stm32l4r5, ram: 12 KiB}"
    project.write("edgebuild.yml", chips)
    project.add_model("m", COMMON + "boards: [small, tiny]\noptimize: fit", bottleneck())
    result = project.doit(status=1)
    assert result.failed == {"codegen:m@tiny"}
    assert "with the least that is possible, an arena of" in result.reason("codegen:m@tiny")
    assert figures(project, "m", "small")[1] <= 32 * 1024


@pytest.mark.long
def test_a_flash_budget_brings_the_code_for_flash(project):
    project.write("cases/defaults.yml", COMMON + "boards: [qemu-m4]")
    project.add_model("m", "optimize: flash", bottleneck())
    project.doit("firmware")
    least = project.json("build/firmware/m/qemu-m4/memory.json")["storage"]
    project.write("cases/m/case.yml", f"optimize: fit\nrequire: {{flash: {least} B}}")
    assert "check:m@qemu-m4" in project.doit().built
    project.write("cases/m/case.yml", f"optimize: fit\nrequire: {{flash: {least - 1} B}}")
    reason = project.doit(status=1).reason("codegen:m@qemu-m4")
    assert f"the least flash possible is {least:,} bytes" in reason
