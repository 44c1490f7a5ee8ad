"""ONNX's own node tests: each is right or refused, and none is wrong."""

import re

import pytest

from tests.support import node_cases
from tests.support.project import REPOSITORY

PARTS = 2


def first_of_each_operator():
    chosen = {}
    for name, case in sorted(node_cases.all_cases().items()):
        if "_expanded" not in name and node_cases.is_counted(case):
            chosen.setdefault(case.model.graph.node[0].op_type, case)
    return list(chosen.values())


def refusals(cases, folder, with_weights):
    found = {}
    for case in cases:
        (place := folder / case.name).mkdir()  # a library is loaded only once from one path
        try:
            found[case.name] = node_cases.check(case, place, with_weights)
        except AssertionError as error:
            pytest.fail(f"{case.name}: {error}")
    return {name: reason for name, reason in found.items() if reason}


@pytest.mark.parametrize("part", range(2))
def test_one_for_each_operator(tmp_path, part):
    cases = first_of_each_operator()[part::2]
    assert len(refusals(cases, tmp_path, with_weights=bool(part))) < 0.25 * len(cases)


@pytest.mark.long
def test_all_of_them_and_the_counts_in_the_docs(tmp_path):
    cases = node_cases.all_cases()
    refused = refusals(cases.values(), tmp_path, with_weights=False)
    counted = [name for name, case in cases.items() if node_cases.is_counted(case)]
    passed = sum(name not in refused for name in counted)
    assert passed >= 0.9 * len(counted)
    page = (REPOSITORY / "docs/models.md").read_text()
    if f"onnx {node_cases.onnx.__version__}" in page:
        assert re.search(f"{passed:,}\\s+of the\\s+{len(counted):,}", page)


@pytest.mark.long
@pytest.mark.parametrize("part", range(PARTS))
def test_all_of_them_with_constant_weights(tmp_path, part):
    cases = list(node_cases.all_cases().values())[part::PARTS]
    assert len(refusals(cases, tmp_path, with_weights=True)) < 0.3 * len(cases)
