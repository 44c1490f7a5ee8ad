"""The modules of earlier releases stay importable."""

import importlib

import pytest

from edgebuild.moves import MOVES, successors


@pytest.mark.parametrize("old", MOVES)
def test_an_old_name_gives_what_its_successors_define(old):
    module = importlib.import_module(f"edgebuild.{old}")
    for name in successors(f"edgebuild.{old}"):
        defined = {
            key: value
            for key, value in vars(importlib.import_module(name)).items()
            if getattr(value, "__module__", None) == name and not key.startswith("_")
        }
        assert {key: getattr(module, key) for key in defined} == defined


def test_a_module_can_be_taken_from_its_old_package():
    from edgebuild.compiler.load import load_model
    from edgebuild.models import load
    from edgebuild.project import riot
    from edgebuild.targets import riot as moved

    assert load.load_model is load_model
    assert riot is moved


def test_a_renamed_class_keeps_its_old_name_in_its_old_module():
    from edgebuild.engine.cluster.remote_workers import RemoteWorkers
    from edgebuild.engine.cluster.roster import Roster

    assert Roster is RemoteWorkers


def test_a_name_that_never_existed_is_not_found():
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("edgebuild.models.nothing")
