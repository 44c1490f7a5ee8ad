"""The tests' own comparison fails on wrong values, even where edgebuild's would not."""

import numpy as np
import pytest

from edgebuild.compiler.reference.samples import Samples
from tests.support.comparison import assert_agrees
from tests.support.project import small_tflite
from tests.support.toolchain import Subject


@pytest.mark.parametrize(
    ("expected", "actual", "options"),
    [
        (np.int8([5, 9]), np.int8([6, 8]), {}),
        (np.float32([100, 1]), np.float32([100, 1.009]), {}),
        (np.float32([1, 1]), np.float32([1, 1.009]), {"slack": 0.01}),
        (np.float32([np.nan, np.inf]), np.float32([np.nan, np.inf]), {}),
    ],
)
def test_what_agrees(expected, actual, options):
    assert_agrees(actual, expected, **options)


@pytest.mark.parametrize(
    ("expected", "actual", "options"),
    [
        (np.int8([5, -128]), np.int8([5, -127]), {"exact": True}),
        (np.int8([5, 127]), np.int8([5, -128]), {}),
        (np.int64([2**62]), np.int64([2**62 + 1]), {"exact": True}),
        (np.array([True]), np.array([False]), {}),
        (np.float32([100, 1]), np.float32([100, 1.011]), {}),
        (np.float64([1, 0.5]), np.float64([1, 0.6]), {}),
        (np.float32([100, 1]), np.float32([100, np.nan]), {}),
        (np.float32([np.inf, 1]), np.float32([np.inf, 2]), {}),
        (np.float32([np.inf, 1]), np.float32([-np.inf, 1]), {}),
        (np.float32([1, 1]), np.float32([1]), {}),
        (np.float32([1]), np.float64([1]), {}),
    ],
)
def test_what_does_not(expected, actual, options):
    with pytest.raises(AssertionError):
        assert_agrees(actual, expected, **options)


@pytest.mark.parametrize(
    "run",
    [Subject.sanitized, Subject.compiled, lambda subject: subject.on_board("host")],
    ids=["sanitized", "compiled", "on_board"],
)
def test_one_wrong_bit_fails_although_edgebuild_passes_it(tmp_path, monkeypatch, run):
    subject = Subject(tmp_path, small_tflite())
    subject.samples.outputs[0][-1, 0, -1] ^= 1
    monkeypatch.setattr(Samples, "verify", lambda *arguments, **options: {"passed": True})
    with pytest.raises(AssertionError, match="output 0, against"):
        run(subject)
