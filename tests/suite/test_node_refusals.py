"""The list of refused node tests fails when it is wrong, and can be brought up to date."""

from types import SimpleNamespace

import onnx
import pytest

from tests.support import node_cases
from tests.support.node_refusals import Refusals

LIST = """
onnx: 1.0.0
opset: 20
in_both_modes: {Too odd: [odd, odder]}
only_as_they_are: {Needs weights: [variable]}
only_with_constant_weights: {}
"""


@pytest.fixture
def refusals(tmp_path, monkeypatch):
    def case(opset):
        return SimpleNamespace(model=onnx.ModelProto(opset_import=[onnx.helper.make_opsetid("", opset)]))

    cases = {"plain": case(20), "variable": case(20), "novel": case(21)}
    monkeypatch.setattr(node_cases, "all_cases", lambda: cases)
    (tmp_path / "list.yml").write_text(LIST)
    return Refusals(tmp_path / "list.yml")


def test_a_new_refusal_fails_and_the_message_says_what_to_do(refusals):
    refusals.check({"plain": None, "odd": "no"}, with_weights=False)
    with pytest.raises(AssertionError, match="plain is not listed, but is refused: why") as failure:
        refusals.check({"plain": "why", "odd": "no"}, with_weights=False)
    assert "The list is of onnx 1.0.0" in str(failure.value)
    assert "python -m tests.support.node_refusals" in str(failure.value)


def test_a_listed_test_that_is_accepted_fails(refusals):
    with pytest.raises(AssertionError, match="odd is listed as refused, but is accepted"):
        refusals.check({"odd": None}, with_weights=True)


def test_each_mode_has_its_own_list(refusals):
    refusals.check({"variable": "no"}, with_weights=False)
    with pytest.raises(AssertionError, match="variable is not listed"):
        refusals.check({"variable": "no"}, with_weights=True)


def test_the_refusal_of_a_later_opset_only_warns(refusals):
    with pytest.warns(UserWarning, match="novel is newer than list.yml"):
        refusals.check({"novel": "no"}, with_weights=False)


def test_an_update_keeps_the_reasons(refusals):
    refusals.update({"odd", "plain"}, {"odd", "plain", "novel"})
    assert Refusals(refusals.file).content == {
        "onnx": onnx.__version__,
        "opset": onnx.defs.onnx_opset_version(),
        "in_both_modes": {"Too odd": ["odd"], "UNSORTED": ["plain"]},
        "only_as_they_are": {},
        "only_with_constant_weights": {"UNSORTED": ["novel"]},
    }
