"""What the tests of the gate and of the reports share."""

import csv

import junitparser

SETTINGS = "platforms: []\nboards: [qemu-m4]\ntrials: 2\n"


def junit_cases(project):
    (suite,) = junitparser.JUnitXml.fromfile(str(project / "build/junit.xml"))
    cases = {case.name: case for case in suite}
    assert suite.tests == len(cases)
    assert suite.failures == sum(
        isinstance(result, junitparser.Failure) for case in suite for result in case.result
    )
    return cases


def rows_in(project):
    with open(project / "build/report.csv", newline="", encoding="utf-8") as file:
        return {(row["case"], row["target"]): row for row in csv.DictReader(file)}


def entry(**changes):
    figures = {"instructions": 1000, "latency": 100, "flash": 500, "ram": 200, "accuracy": 0.9}
    return {
        **figures,
        "interval": [90, 110],
        "timing": "measured",
        "machine": "x",
        "toolchain": {"compiler": "12"},
        **changes,
    }
