"""The Python names that edgebuild 0.1.0 offered."""

import importlib
import json
import subprocess
import sys

import pytest

from tests.compatibility import interface, stored

FILES = stored.files()
INTERFACE = json.loads(FILES["interface.json"])


def accepts_calls_of(new, old):
    """Says whether parameters take every call that the old ones took. Each is as `interface` writes it."""
    if len(new) < len(old):
        return False
    are_kept = all(now in (then, f"{then}=") for now, then in zip(new, old, strict=False))
    return are_kept and all(added.endswith("=") or added.startswith("*") for added in new[len(old) :])


def test_a_users_script_finds_what_it_found_then(old):
    printed = subprocess.check_output(
        [sys.executable, stored.USER / "script.py"], cwd=old.folder, env=old.env
    )
    assert json.loads(printed) == json.loads(FILES["script.json"])


def test_every_module_can_be_imported():
    missing = []
    for name in INTERFACE["modules"]:
        try:
            importlib.import_module(name)
        except ImportError as error:
            missing.append(f"{name}: {error}")
    assert missing == []


def test_every_name_takes_its_arguments():
    changed = {}
    for name, old in INTERFACE["parameters"].items():
        try:
            new = interface.parameters(name)
        except (AttributeError, ImportError):
            changed[name] = "gone"
            continue
        if not accepts_calls_of(new, old):
            changed[name] = f"took {old}, and takes {new}"
    assert changed == {}


@pytest.mark.parametrize(
    ("new", "accepts"),
    [
        (["a", "b="], True),
        (["a=", "b=", "c="], True),
        (["a"], False),
        (["a", "b"], False),
        (["a", "c="], False),
        (["a", "b=", "c"], False),
        (["a", "b (keyword only)="], False),
    ],
)
def test_which_changes_of_parameters_are_allowed(new, accepts):
    assert accepts_calls_of(new, ["a", "b="]) == accepts
