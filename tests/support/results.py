"""Compares what a project's tasks left under build/ with the independent runtimes."""

import numpy as np

import edgebuild
from tests.support.runtimes import assert_matches_runtime


def numbered_arrays(file, prefix):
    with np.load(file) as stored:
        count = sum(name.startswith(f"{prefix}_") for name in stored.files)
        return [stored[f"{prefix}_{position}"] for position in range(count)]


def sample_inputs(project, case):
    return numbered_arrays(project / f"build/reference/{case}/samples.npz", "input")


def board_outputs(project, case, board):
    return numbered_arrays(project / f"build/evaluate/{case}/{board}/outputs.npz", "output")


def assert_board_is_right(project, case, board, content):
    """Checks the outputs of `evaluate:CASE@BOARD` against the model whose bytes are `content`."""
    assert_matches_runtime(content, sample_inputs(project, case), board_outputs(project, case, board))


def assert_library_is_right(project, case, content):
    """Checks the library of `compile:CASE@host` against the model whose bytes are `content`."""
    model = edgebuild.load(project / f"build/compile/{case}/host")
    inputs = sample_inputs(project, case)
    results = [model.run(*row) for row in zip(*inputs, strict=True)]
    assert_matches_runtime(content, inputs, [np.stack(column) for column in zip(*results, strict=True)])
